"""Files that onnxruntime's optimiser saved."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper
from onnx_io.test_qlinear import in_qoperator_format, network
from support.harness import assert_close, lowered, noise, ops, run
from support.net import Net
from support.targets import NPU

import convlower
from convlower.graph.ops import CONTRIB
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.standard_form import mark_counterparts, standardised
from convlower.onnx_io.stored import load_model

ROWS, MAPS = (2, 3, 8), (1, 2, 7, 7)


def model_of(op, inputs, *constants, opset=17, dtype=np.float32, domain=CONTRIB, outputs=(0,), **attrs):
    """A tuple among the constants is the shape of random weights."""
    net = Net(opset, dtype=dtype)
    operands = [net.input(*shape) for shape in inputs]
    operands += [net.weights(*each) / 4 if isinstance(each, tuple) else each for each in constants]
    net.node(op, *operands, name="layer", domain=domain, **attrs)
    net.nodes[0].output[:] = [f"y{i}" if i in outputs else "" for i in range(max(outputs) + 1)]
    graph = helper.make_graph(net.nodes, "net", net.inputs, [], net.constants)
    graph.output.extend(onnx.ValueInfoProto(name=f"y{i}") for i in outputs)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid(CONTRIB, 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def assert_unfused(model, tolerance=1e-5, feed=None):
    standard, feed = standardised(load_model(model)).to_proto(), feed or noise(model)
    assert not any(node.domain for node in standard.graph.node)
    assert [node.name for node in standard.graph.node].count("layer") == 1
    got, as_read = run(standard, feed), read_graph(load_model(model))
    assert as_read.nodes[0].domain == CONTRIB
    for value, (name, want) in zip(as_read.outputs, run(model, feed).items(), strict=True):
        assert_close(got[name], want, tolerance)
        assert (value.dtype, value.shape) == (want.dtype, want.shape)
    return standard


@pytest.mark.parametrize("residual", [[], [(1, 4, 5, 5)]])
@pytest.mark.parametrize(
    "activation, parameters",
    [("Relu", None), ("Tanh", None), ("Sigmoid", None), ("LeakyRelu", [0.3]), ("Clip", [-0.5, 1.0]),
     ("HardSigmoid", [0.3, 0.4]), (None, None)],
)  # fmt: skip
def test_fused_conv(activation, parameters, residual):
    weights = (4, 2, 3, 3), (4,), *residual
    model = model_of("FusedConv", [MAPS], *weights, activation=activation, activation_params=parameters)
    assert_unfused(model)


@pytest.mark.parametrize(
    "activation, gate", [("Silu", lambda x: 1 / (1 + np.exp(-x))), ("HardSwish", lambda x: np.clip(x / 6 + 0.5, 0, 1))]
)
def test_fused_activations_that_not_every_onnxruntime_runs(activation, gate):
    fused, plain = (model_of("FusedConv", [MAPS], (4, 2, 3, 3), activation=each) for each in (activation, None))
    sums = run(plain, noise(plain))["y0"]
    assert_close(run(standardised(load_model(fused)).to_proto(), noise(plain))["y0"], sums * gate(sums))


@pytest.mark.parametrize(
    "activation, parameters",
    [("Relu", {}), ("Softsign", {}), ("Elu", {"alpha": 0.4}), ("Selu", {"alpha": 0.4, "gamma": 2.0})],
)
def test_fused_gemm(activation, parameters):
    attrs = {f"activation_{name}": value for name, value in parameters.items()}
    assert_unfused(model_of("FusedGemm", [(3, 8)], (5, 8), (5,), transB=1, alpha=2.0, activation=activation, **attrs))


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(flags):
    attrs = {name: flags >> bit & 1 for bit, name in enumerate(["transA", "transB", "transBatchA", "transBatchB"])}
    assert_unfused(model_of("FusedMatMul", [(3, 3, 3, 3)] * 2, alpha=0.5, **attrs))


@pytest.mark.parametrize("opset", [11, 17, 20])
@pytest.mark.parametrize(
    "op, bias, attrs",
    [("Gelu", [], {}), ("BiasGelu", [(8,)], {}), ("FastGelu", [], {}), ("FastGelu", [(8,)], {}), ("QuickGelu", [], {}),
     ("QuickGelu", [], {"alpha": 1.0})],
)  # fmt: skip
def test_activations(op, bias, attrs, opset):
    assert_unfused(model_of(op, [ROWS], *bias, opset=opset, **attrs))


@pytest.mark.parametrize("opset", [12, 18, 23])
@pytest.mark.parametrize("op, weights", [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)])
def test_skip_norms(op, weights, opset):
    assert_unfused(model_of(op, [ROWS, ROWS], *[(8,)] * weights, opset=opset, outputs=(0, 3), epsilon=0.1))


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-5), (np.float16, 2e-3)])
@pytest.mark.parametrize("op, weights", [("LayerNormalization", 2), ("SimplifiedLayerNormalization", 1)])
def test_norms_saved_in_the_default_domain(op, weights, dtype, tolerance):
    model = model_of(op, [ROWS], *[(3, 8)] * weights, opset=13, dtype=dtype, domain="", axis=1)
    assert op not in ops(assert_unfused(model, tolerance, {"x": noise(model)["x"] * dtype(300)}))
    assert convlower.compile(model, NPU).report.verification.passed


def test_a_norm_that_gives_its_statistics():
    assert_unfused(model_of("LayerNormalization", [ROWS], (8,), opset=13, domain="", outputs=(0, 1, 2)))


def test_dynamically_quantized_products():
    weights = np.arange(40, dtype=np.uint8).reshape(8, 5)
    assert_unfused(model_of("DynamicQuantizeMatMul", [ROWS], weights, (5,), np.full(5, 9, np.uint8), (5,)))


def test_a_fused_conv_is_lowered_under_its_name_and_its_inner_tensors_are_not_compared():
    source = load_model(model_of("FusedConv", [MAPS], (4, 2, 5, 5), activation="Relu"))
    graph = read_graph(standardised(source))
    mark_counterparts(graph, source)
    assert [node.outputs[0].counterpart and node.outputs[0].counterpart.name for node in graph.nodes] == [None, "y0"]
    assert "layer" in [layer.name for layer in lowered(source.to_proto(), NPU).report.layers]


def test_what_cannot_be_unfused_stays():
    for model in (
        model_of("FusedConv", [MAPS], (4, 2, 3, 3), activation="Novel"),
        model_of("SkipLayerNormalization", [ROWS, ROWS], (8,), outputs=(0, 1)),
    ):
        assert standardised(load_model(model)).to_proto() == model


@pytest.mark.parametrize(
    "constants, attrs, cause",
    [
        ([], {}, "takes at least 2"),
        ([(4, 2, 3, 3)], {"activation": "Clip"}, "its Clip takes 2 parameters, and has 0"),
        ([(4, 2, 3, 3)], {"activation": 3}, "'activation' is of the wrong type"),
        ([(4, 3, 3, 3)], {}, "its input has 2 channels"),
    ],
)
def test_a_malformed_node_is_named(constants, attrs, cause):
    with pytest.raises(convlower.InputError, match=f"node 'layer' .*{cause}"):
        convlower.compile(model_of("FusedConv", [MAPS], *constants, **attrs), NPU)


def test_numbers_that_do_not_suit_the_input_are_named():
    with pytest.raises(convlower.InputError, match="its input has no axis -9223372036854775808"):
        convlower.check(model_of("LayerNormalization", [ROWS], (8,), opset=13, domain="", axis=-(2**63)), NPU)
    with pytest.raises(convlower.InputError, match=r"node 'layer' .*uint8"):
        convlower.check(model_of("QuickGelu", [ROWS], dtype=np.uint8, alpha=300.0), NPU)


@pytest.mark.parametrize("quantized, level", [(False, "EXTENDED"), (True, "EXTENDED"), (True, "ALL")])
def test_what_onnxruntime_saves(tmp_path, quantized, level):
    model = in_qoperator_format(network(2), tmp_path) if quantized else network(2)
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 4
    ort.InferenceSession(model.SerializeToString(), options)
    assert any(node.domain for node in onnx.load(tmp_path / "saved.onnx").graph.node)
    result = convlower.compile(tmp_path / "saved.onnx", NPU)
    assert result.report.verification.passed
    assert not any(node.domain for node in result.model.graph.node)
