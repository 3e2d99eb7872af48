"""What a rewrite adds stays within float16's range wherever the source's own tensors do.

onnxruntime computes float16 in float32, and would hide an overflow. So each tensor of the result is looked at.
"""

import numpy as np
import onnx
import pytest
from support.harness import assert_close, lowered, ops, run
from support.net import Net
from support.targets import NPU, target

import convlower

LARGEST = float(np.finfo(np.float16).max)
SMALL = {"conv": {"kernel": {"max": 3}}, "pool": {"kernel": {"max": 2}}, "opset": {"max": 17}}
NO_VARIADICS = {"Sum": False, "Mean": False, "Celu": False, "LayerNormalization": False}


def edge(net, x, *shape):
    """Positive weights and then negative ones: on a flat input the parts are large, and the whole is nothing."""
    signs = np.where(np.arange(np.prod(shape)) < np.prod(shape) // 2, 1.0, -1.0)
    return net.Conv(x, signs.reshape(1, *shape))


CASES = {
    "mean along depth": ((1, 2, 8, 4, 4), lambda net, x: net.AveragePool(x, kernel_shape=[8, 2, 2])),
    "mean in pieces": ((1, 2, 9, 9), lambda net, x: net.AveragePool(x, kernel_shape=[7, 7], pads=[1] * 4)),
    "Mean": ((1, 2, 4, 4), lambda net, x: net.Mean(x, x, x)),
    "Sum": ((1, 2, 4, 4), lambda net, x: net.Sum(x, x, net.Neg(x))),
    "Gelu": ((1, 2, 4, 4), lambda net, x: net.Gelu(x)),
    "Celu": ((1, 2, 4, 4), lambda net, x: net.Celu(x, alpha=0.25)),
    "LayerNormalization": ((1, 2, 4, 4), lambda net, x: net.LayerNormalization(x, np.ones(4))),
    "kernel in pieces": ((1, 1, 8, 8), lambda net, x: edge(net, x, 1, 6, 3)),
    "planes": ((1, 1, 4, 4, 4), lambda net, x: edge(net, x, 1, 2, 3, 3)),
    "chunks of channels": ((1, 8, 4, 4), lambda net, x: edge(net, x, 8, 1, 1)),
}


def peaks(model, feed):
    """The largest magnitude in each float tensor that is not known to be a wide one of a float16 model."""
    model = onnx.shape_inference.infer_shapes(model)
    kind = model.graph.input[0].type.tensor_type.elem_type
    model.graph.output.extend(each for each in model.graph.value_info if each.type.tensor_type.elem_type == kind)
    return {name: float(np.abs(array).max()) for name, array in run(model, feed).items()}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", CASES)
def test_no_added_tensor_overflows(name, dtype):
    (shape, layer), net = CASES[name], Net(20, dtype=dtype)
    if name == "Celu" and dtype == np.float16:
        pytest.skip("Celu takes only float32 at this opset")
    model = net.model(layer(net, net.input(*shape)))
    conv = SMALL["conv"] | {"in_channels": {"max": 4}, "groups": [1]}
    on_device = "float16" if dtype == np.float32 else "float32"
    result = convlower.compile(model, target(**SMALL | {"conv": conv}, ops=NO_VARIADICS, float_type=on_device))
    x = np.full(shape, 40_000, dtype)
    x[..., 0] *= -1 if name == "LayerNormalization" else 1
    assert max(peaks(result.model, result.to_lowered({"x": x})).values()) <= LARGEST
    (got,), (want,) = run(result.model, result.to_lowered({"x": x})).values(), run(model, {"x": x}).values()
    assert_close(got.reshape(want.shape) + 1, want + 1, 4e-3)


@pytest.mark.parametrize("op, attrs, opset", [("Gelu", {"approximate": "tanh"}, 20), ("Swish", {"alpha": 4.0}, 24)])
def test_nor_does_the_argument_of_a_flat_curve(op, attrs, opset):
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip("the installed onnx lacks this opset")
    net = Net(opset, dtype=np.float16)
    result = convlower.compile(net.model(net.node(op, net.input(1, 2), **attrs)), NPU, verify=False)
    assert max(peaks(result.model, {"x": np.float16([[40_000, -40_000]])}).values()) == 40_000


def depthwise_ops(gain=2, before=lambda net, x: x, float_type="float16"):
    """In pieces it stays depthwise, and stacked it leaves the lanes idle. So the pieces are far cheaper."""
    net = Net()
    model = net.model(net.Conv(before(net, net.input(1, 8, 8, 8)), np.full((8, 1, 6, 3), gain / 18), group=8))
    array = {"input_lanes": 1, "output_lanes": 8, "depthwise": "channels"}
    profile = target(conv={"kernel": [3]}, depthwise={"kernel": [3]}, float_type=float_type, array=array)
    return ops(lowered(model, profile).model)


def test_sums_are_scaled_only_where_they_could_overflow():
    assert {"Add", "Mul"} <= depthwise_ops().keys()
    for safe in (
        depthwise_ops(0.99),
        depthwise_ops(float_type="float32"),
        depthwise_ops(2, lambda net, x: net.Tanh(x)),
    ):
        assert "Add" in safe and "Mul" not in safe


def test_a_sum_stays_in_one_conv_where_scaling_would_cost_the_weights_digits():
    assert "Add" in depthwise_ops(gain=30) and "Add" not in depthwise_ops(gain=32)
