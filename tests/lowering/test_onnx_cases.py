"""ONNX's own window cases, from the installed onnx package, give their expected outputs on a tiny device."""

import warnings

import onnx
import pytest
from onnx import numpy_helper
from support.harness import lowered
from support.targets import TINY

import convlower

# A MaxPool that gives indices has no rewrite: they count positions of the whole, uncut input.
WITH_INDICES = ["test_maxpool_with_argmax_2d_precomputed_pads", "test_maxpool_with_argmax_2d_precomputed_strides"]
# onnxruntime, the reference, gives something other than the case expects even before lowering.
DISPUTED = ["test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case import node
        from onnx.backend.test.case.node import averagepool, conv, convtranspose, maxpool  # noqa: F401
    return {case.name: case for case in node._NodeTestCases}


def frozen(case):
    """The case's model with its weights as constants, its input, and its output."""
    model, (inputs, outputs) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    graph = model.graph
    graph.initializer.extend(
        numpy_helper.from_array(data, info.name) for info, data in zip(graph.input[1:], inputs[1:], strict=True)
    )
    del graph.input[1:]
    return model, {graph.input[0].name: inputs[0]}, {graph.output[0].name: outputs[0]}


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_expected_outputs(cases, op):
    own = [
        case
        for name, case in cases.items()
        if case.model.graph.node[0].op_type == op and name not in WITH_INDICES + DISPUTED
    ]
    assert len(own) >= 6
    for case in own:
        model, feed, want = frozen(case)
        # Some expected values are written to four decimals.
        lowered(model, TINY, feed, want, tolerance=max(case.rtol, 1e-5) if op == "AveragePool" else 1e-5, twice=False)


@pytest.mark.parametrize("name", WITH_INDICES)
def test_indices_are_refused_by_name(cases, name):
    with pytest.raises(convlower.NotLegalError, match="gives indices"):
        convlower.compile(frozen(cases[name])[0], TINY.model_copy(update={"pool": ()}))
