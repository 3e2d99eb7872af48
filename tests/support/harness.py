"""What must hold of every compile."""

from collections import Counter
from copy import deepcopy

import numpy as np
import onnx
import onnxruntime as ort

import convlower
from convlower.onnx_io.old_average_pool import AFFECTED_OPSETS, respell_average_pools
from convlower.onnx_io.stored import nested_graphs

HOST_ONLY = {"Einsum", "Gather", "GatherElements", "GatherND", "Gemm", "If", "Loop", "MatMul", "Scan", "ScatterND"}


def run(model, feed):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    options.intra_op_num_threads = 1
    if ort.__version__.startswith("1.26.") and any(e.version in AFFECTED_OPSETS for e in model.opset_import):
        model, options.enable_mem_reuse = deepcopy(model), False  # That release miscounts in some AveragePools.
        respell_average_pools(model.graph)
    session = ort.InferenceSession(model.SerializeToString(), options)
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))


def run_lowered(result, feed):
    return result.to_source(run(result.model, result.to_lowered(feed)))


def ops(model):
    return Counter(node.op_type for node in model.graph.node)


def noise(model, seed=1, symbolic=1):
    rng, feed = np.random.default_rng(seed), {}
    for info in model.graph.input:
        shape = [dim.dim_value or symbolic for dim in info.type.tensor_type.shape.dim]
        feed[info.name] = rng.standard_normal(shape).astype(
            onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        )
    return feed


def assert_close(got, want, tolerance=1e-5):
    assert got.shape == want.shape
    np.testing.assert_allclose(
        got.astype(float), want.astype(float), rtol=0, atol=tolerance * np.abs(want.astype(float)).max()
    )


def assert_runs_in_integers(model):
    makers = {name: node.op_type for node in model.graph.node for name in node.output}
    for node in model.graph.node:
        if node.op_type in ("Conv", "ConvTranspose", "Add", "Concat", "Slice", "Split", "Pad", "Transpose", "MaxPool"):
            operands = node.input if node.op_type in ("Conv", "ConvTranspose", "Add", "Concat") else node.input[:1]
            assert all(makers.get(name) == "DequantizeLinear" for name in operands), node.name


def lowered(model, target, feed=None, want=None, tolerance=1e-5, twice=True, **options):
    """Compile, and assert that the result is valid, legal, equal to `want` (or the source), and stable."""
    source = model.SerializeToString()
    result = convlower.compile(model, target, **options)
    assert model.SerializeToString() == source
    onnx.checker.check_model(result.model, full_check=True)
    assert convlower.check(result.model, target) == []
    own = {node.op_type for graph in nested_graphs(model.graph) for node in graph.node}
    assert not HOST_ONLY & (ops(result.model).keys() - own)
    feed = feed or noise(model)
    got = run_lowered(result, feed)
    for name, expected in (want or run(model, feed)).items():
        assert_close(got[name], expected, tolerance)
    if twice:
        assert convlower.compile(model, target, **options | {"verify": False}).model == result.model
        options = {key: value for key, value in options.items() if key not in ("input_shapes", "inputs")}
        assert convlower.compile(result.model, target, **options).model == result.model
    return result
