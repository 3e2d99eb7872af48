"""Models in onnxruntime's QOperator format become QDQ, and are lowered as such."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from support.harness import assert_runs_in_integers, lowered, noise, ops, run
from support.net import Net
from support.targets import BATCHED, FLAT, NPU

import convlower
from convlower.errors import NotLegalError
from convlower.onnx_io.qlinear import as_qdq
from convlower.onnx_io.stored import load_model


class Samples(quantization.CalibrationDataReader):
    def __init__(self, model):
        self.feeds = (noise(model, seed) for seed in range(4))

    def get_next(self):
        return next(self.feeds, None)


def in_qoperator_format(model, folder, per_channel=True, dtype=quantization.QuantType.QUInt8):
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx", folder / "int8.onnx", Samples(model), quantization.QuantFormat.QOperator,
        per_channel=per_channel, activation_type=dtype,
    )  # fmt: skip
    return onnx.load(folder / "int8.onnx")


def network(rank, opset=17):
    net = Net(opset)

    def conv(x, filters, channels, kernel, **attrs):
        weights = net.rng.standard_normal((filters, channels, *[kernel] * rank)) / np.sqrt(channels * kernel**rank)
        return net.Conv(x, weights, net.rng.standard_normal(filters) / 4, pads=[kernel // 2] * 2 * rank, **attrs)

    x = net.Relu(conv(net.input(1, 3, *[8] * rank), 8, 3, 5))
    x = net.MaxPool(x, kernel_shape=[2] * rank, strides=[2] * rank)
    x = net.Add(x, net.LeakyRelu(conv(x, 8, 1, 3, group=8), alpha=0.2))
    x = net.Concat(net.Mul(x, net.Sigmoid(conv(x, 8, 8, 1))), conv(x, 4, 8, 3), axis=1)
    x = net.Pad(x, [0, 0, *[1] * rank, 0, 0, *[1] * rank])
    x = net.AveragePool(x, kernel_shape=[3] * rank, strides=[3] * rank)
    x = net.Reshape(net.GlobalAveragePool(conv(x, 8, 12, 1)), [1, 8])
    x = net.Gemm(x, net.rng.standard_normal((6, 8)), net.rng.standard_normal(6), transB=1)
    return net.model(net.Softmax(net.MatMul(x, net.rng.standard_normal((6, 5)) / 4)))


def integer_conv(op, kernel):
    net = Net()
    x, weights = net.input(1, 2, 9, 9, dtype=np.uint8), net.weights(4, 2, kernel, kernel).astype(np.int8)
    if op == "ConvInteger":
        return net.model(net.ConvInteger(x, weights))
    grids = [(np.float32(0.02), np.uint8(120)), (np.float32(0.1), np.int8(0)), (np.float32(0.173), np.uint8(128))]
    return net.model(net.QLinearConv(x, *grids[0], weights, *grids[1], *grids[2]))


@pytest.mark.parametrize(
    ("rank", "opset", "target", "per_channel", "dtype"),
    [
        (3, 17, FLAT, True, quantization.QuantType.QUInt8),
        (3, 17, BATCHED, False, quantization.QuantType.QInt8),
        (2, 17, NPU, True, quantization.QuantType.QInt8),
        (2, 12, NPU, True, quantization.QuantType.QUInt8),
        (2, 11, NPU, False, quantization.QuantType.QUInt8),
    ],
)
def test_a_qoperator_network_becomes_legal_qdq(tmp_path, rank, opset, target, per_channel, dtype):
    model = in_qoperator_format(network(rank, opset), tmp_path, per_channel, dtype)
    fused = {"Conv", "Add", "Mul", "Concat", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "MatMul"}
    assert {"QGemm", *(f"QLinear{op}" for op in fused)} <= ops(model).keys()
    result = convlower.compile(model, target)
    onnx.checker.check_model(result.model, full_check=True)
    assert_runs_in_integers(result.model)
    assert not any(node.domain or node.op_type.startswith("QLinear") for node in result.model.graph.node)
    compared = {each.layer for each in result.report.verification.layers}
    assert {node.name for node in model.graph.node if node.op_type == "QLinearConv"} <= compared
    assert result.report.verification.outputs[0].error < 0.02


def test_integer_inputs_and_outputs_stay_integers():
    model = integer_conv("QLinearConv", 5)
    feed = {"x": np.random.default_rng(0).integers(256, size=(1, 2, 9, 9), dtype=np.uint8)}
    result = lowered(model, NPU, feed, tolerance=0)
    assert_runs_in_integers(result.model)
    assert result.model.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8


@pytest.mark.parametrize("fill", [[], [np.uint8(7)]])
def test_a_pad_on_integers_keeps_its_fill(fill):
    net, grid = Net(), (np.float32(0.05), np.uint8(100))
    weights = net.weights(2, 2, 1, 1).astype(np.int8), np.float32(0.31), np.int8(0)
    y = net.QLinearConv(net.QuantizeLinear(net.input(1, 2, 4, 4), *grid), *grid, *weights, *grid)
    model = net.model(net.Pad(y, [0, 0, 1, 0, 0, 0, 0, 2], *fill))
    converted = as_qdq(load_model(model)).to_proto()
    np.testing.assert_equal(run(converted, noise(model)), run(model, noise(model)))
    assert_runs_in_integers(lowered(model, NPU, tolerance=0).model)


def test_the_largest_products_verify_on_any_processor():
    net, grid = Net(), (np.float32(1), np.uint8(0))
    x, weights = net.input(1, 32, 8, 8, dtype=np.uint8), np.full((16, 32, 5, 5), 127, np.int8)
    model = net.model(net.QLinearConv(x, *grid, weights, np.float32(1), np.int8(0), np.float32(127 * 2040), grid[1]))
    want = {model.graph.output[0].name: np.full((1, 16, 4, 4), 100)}
    lowered(model, NPU, {"x": np.full((1, 32, 8, 8), 255, np.uint8)}, want, tolerance=0)


def test_other_models_are_left_alone():
    model = load_model(network(2))
    assert as_qdq(model) is model


def test_conv_integer_is_named_when_it_breaks_a_limit():
    with pytest.raises(NotLegalError, match="ConvInteger is not a format that can be rewritten"):
        convlower.compile(integer_conv("ConvInteger", 5), NPU)
    assert ops(convlower.compile(integer_conv("ConvInteger", 3), NPU).model) == {"ConvInteger": 1}
