"""QDQ and half-precision models."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from support.harness import assert_close, assert_runs_in_integers, lowered, noise, ops, run, run_lowered
from support.net import Net
from support.targets import BATCHED, FLAT, NPU, TINY, target

import convlower

NARROW = target(conv={"in_channels": {"max": 8}})


def small_network(dtype=np.float32):
    net = Net(dtype=dtype)

    def conv(x, *shape, **attrs):
        return net.Conv(
            x, net.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape), net.rng.normal(0, 0.1, shape[0]), **attrs
        )

    x = net.Relu(conv(net.input(1, 3, 6, 20, 20), 8, 3, 3, 7, 7, strides=[1, 2, 2], pads=[1, 3, 3] * 2))
    x = net.MaxPool(x, kernel_shape=[3, 3, 3], strides=[1, 2, 2], pads=[1] * 6)
    x = net.Add(x, net.Relu(conv(x, 8, 1, 3, 3, 3, pads=[1] * 6, group=8)))
    x = net.Concat(x, net.Sigmoid(conv(x, 4, 8, 3, 1, 1, pads=[1, 0, 0] * 2)), axis=1)
    x = net.AveragePool(x, kernel_shape=[3, 2, 2], pads=[1, 0, 0] * 2)
    return net.model(net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.rng.normal(0, 1, (12, 5))))


def quantized(model, folder, convert=lambda feed: feed, like=None, **options):
    feeds = (convert(noise(like or model, seed)) for seed in range(4))
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda self: next(feeds, None)})
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "qdq.onnx", reader(), **options)
    return onnx.load(folder / "qdq.onnx")


def wide_layer():
    net = Net()
    weights = net.DequantizeLinear(net.rng.integers(-127, 128, (4, 24, 3, 3)).astype(np.int8), np.float32(0.001))
    return net.model(net.rounded(net.Conv(net.rounded(net.input(1, 24, 12, 12), 0.03), weights, name="wide"), 0.04))


KINDS = {
    "per channel": {"per_channel": True},
    "uint8": {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QUInt8},
    "int16": {"activation_type": quantization.QuantType.QInt16, "extra_options": {"UseQDQContribOps": True}},
    "float weights": {"per_channel": True, "extra_options": {"AddQDQPairToWeight": True}},
    "symmetric": {"extra_options": {"ActivationSymmetric": True, "DedicatedQDQPair": True}},
}


@pytest.mark.parametrize("device", [NPU, BATCHED], ids=["npu", "batched"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_calibrated_network_stays_exact_and_in_integers(kind, device, tmp_path):
    result = convlower.compile(quantized(small_network(), tmp_path, **KINDS[kind]), device)
    assert_runs_in_integers(result.model)
    assert convlower.check(result.model, device) == []
    verification = result.report.verification
    assert verification.quantized and not verification.calibrated and len(verification.layers) >= 7
    assert max(each.steps or 0 for each in verification.layers) <= 1


def test_integer_inputs_and_outputs():
    net = Net()
    x = net.DequantizeLinear(net.input(1, 2, 4, 6, 6, dtype=np.uint8), np.float32(0.5), np.uint8(100))
    weights = net.DequantizeLinear(net.weights(3, 2, 3, 5, 5).astype(np.int8), np.float32(0.25))
    model = net.model(net.QuantizeLinear(net.Conv(x, weights, pads=[1] * 6), np.float32(np.pi * 3), np.int8(-3)))
    lowered(model, NPU, {"x": net.rng.integers(256, size=(1, 2, 4, 6, 6), dtype=np.uint8)}, tolerance=0)


def test_a_quantized_constant_operand_stays_in_integers():
    net = Net()
    offsets = net.DequantizeLinear(net.weights(1, 2, 3, 1, 1).astype(np.int8), np.float32(0.1))
    result = lowered(
        net.model(net.rounded(net.Add(net.rounded(net.input(1, 2, 3, 4, 4), 0.03), offsets), 0.05)), FLAT, tolerance=0
    )
    assert_runs_in_integers(result.model)


def test_partial_sums_are_refused_without_data():
    with pytest.raises(convlower.NotLegalError, match=r"wide \(Conv\).*no exact form is legal.*--inputs"):
        convlower.compile(wide_layer(), NARROW)


def test_partial_sums_are_calibrated_on_data_and_marked():
    data = {"x": np.random.default_rng(0).standard_normal((6, 24, 12, 12))}
    result = convlower.compile(wide_layer(), NARROW, inputs=data)
    assert_runs_in_integers(result.model)
    (layer,) = (each for each in result.report.layers if each.calibrated)
    feed = {"x": data["x"][:1].astype(np.float32)}
    (got,), (want,) = run_lowered(result, feed).values(), run(wide_layer(), feed).values()
    assert layer.name == "wide"
    assert 0.5 < np.abs(got - want).max() / 0.04 <= layer.difference.steps + 0.01 <= 2.01


@pytest.mark.parametrize("axis, message", [(1, "scale per input channel"), (None, "computed at run time")])
def test_weight_formats_that_are_not_handled_are_named(axis, message):
    net = Net()
    x = net.input(1, 2, 8, 8)
    weights = (
        net.DequantizeLinear(np.ones((2, 2, 5, 5), np.int8), np.ones(2), axis=axis) if axis else net.input(2, 2, 5, 5)
    )
    model = net.model(net.Conv(x, weights))
    with pytest.raises(convlower.NotLegalError, match=message):
        convlower.compile(model, target(conv={"kernel": {"max": 3}}, tensor={}))


@pytest.mark.parametrize("device", [NPU, TINY], ids=["npu", "tiny"])
def test_a_lowered_float_model_can_be_quantized_and_stays_legal(device, tmp_path):
    source = small_network()
    result = convlower.compile(source, device)
    model = quantized(result.model, tmp_path, result.to_lowered, source, per_channel=True)
    assert convlower.check(model, device) == []
    feed = noise(source, 9)
    assert_close(*run(model, result.to_lowered(feed)).values(), *run(source, feed).values(), tolerance=0.05)


def test_half_precision_keeps_its_type():
    result = lowered(small_network(np.float16), NPU, tolerance=2e-3)
    assert "Cast" not in ops(result.model)
    assert {each.data_type for each in result.model.graph.initializer} == {
        onnx.TensorProto.FLOAT16,
        onnx.TensorProto.INT64,
    }


def test_sums_are_balanced_trees():
    net = Net(dtype=np.float16)
    result = lowered(
        net.model(net.conv(net.input(1, 16, 4, 4), 1, 16, 1, 1)), target(conv={"in_channels": [1]}), tolerance=2e-3
    )
    depth = {}
    for node in result.model.graph.node:
        depth[node.output[0]] = max(depth.get(name, 0) for name in node.input) + (node.op_type == "Add")
    assert max(depth.values()) == 4


def test_dtypes_tell_a_float_model_from_a_quantized_one():
    device, net = target(dtypes=["int8"]), Net()
    (violation,) = convlower.check(net.model(net.conv(net.input(1, 2, 4, 4), 2, 2, 3, 3)), device)
    assert (violation.limit, violation.allowed, violation.observed) == ("dtypes", "int8", "float32")
    assert convlower.check(wide_layer(), device) == []
