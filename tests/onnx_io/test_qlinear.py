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
from convlower.graph.ops import CONTRIB
from convlower.onnx_io.standard_form import standardised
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
    parameters = [(np.float32(0.02), np.uint8(120)), (np.float32(0.1), np.int8(0)), (np.float32(0.173), np.uint8(128))]
    return net.model(net.QLinearConv(x, *parameters[0], weights, *parameters[1], *parameters[2]))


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
    net, parameters = Net(), (np.float32(0.05), np.uint8(100))
    weights = net.weights(2, 2, 1, 1).astype(np.int8), np.float32(0.31), np.int8(0)
    y = net.QLinearConv(net.QuantizeLinear(net.input(1, 2, 4, 4), *parameters), *parameters, *weights, *parameters)
    model = net.model(net.Pad(y, [0, 0, 1, 0, 0, 0, 0, 2], *fill))
    converted = standardised(load_model(model)).to_proto()
    np.testing.assert_equal(run(converted, noise(model)), run(model, noise(model)))
    assert_runs_in_integers(lowered(model, NPU, tolerance=0).model)


def test_the_largest_products_verify_on_any_processor():
    net, parameters = Net(), (np.float32(1), np.uint8(0))
    x, weights = net.input(1, 32, 8, 8, dtype=np.uint8), np.full((16, 32, 5, 5), 127, np.int8)
    model = net.model(
        net.QLinearConv(x, *parameters, weights, np.float32(1), np.int8(0), np.float32(127 * 2040), parameters[1])
    )
    want = {model.graph.output[0].name: np.full((1, 16, 4, 4), 100)}
    lowered(model, NPU, {"x": np.full((1, 32, 8, 8), 255, np.uint8)}, want, tolerance=0)


def test_other_models_are_left_alone():
    model = load_model(network(2))
    assert standardised(model) is model


def test_conv_integer_is_named_when_it_breaks_a_limit():
    with pytest.raises(NotLegalError, match="ConvInteger is not a format that can be rewritten"):
        convlower.compile(integer_conv("ConvInteger", 5), NPU)
    assert ops(convlower.compile(integer_conv("ConvInteger", 3), NPU).model) == {"ConvInteger": 1}


@pytest.mark.parametrize("seed", range(30))
def test_an_average_with_ceil_mode_divides_as_onnxruntime_does(seed):
    net, parameters = Net(seed=seed), (np.float32(0.5), np.uint8(100))
    kernel, strides, sizes = (net.rng.integers(low, high, 2).tolist() for low, high in [(1, 5), (1, 4), (5, 9)])
    pads = [int(net.rng.integers(taps)) for taps in kernel * 2]
    x = net.input(1, 2, *(sizes if seed % 2 else "hw"), dtype=np.uint8)
    attrs = {
        "kernel_shape": kernel,
        "strides": strides,
        "pads": pads,
        "ceil_mode": 1,
        "count_include_pad": seed % 5 > 0,
    }
    model = with_contrib(net, net.QLinearAveragePool(x, *parameters, *parameters, domain=CONTRIB, **attrs))
    assert_same_integers(model, {"x": net.rng.integers(256, size=(1, 2, *sizes), dtype=np.uint8)})


def with_contrib(net, y):
    graph = onnx.helper.make_graph(net.nodes, "net", net.inputs, [onnx.ValueInfoProto(name=y)], net.constants)
    imports = [onnx.helper.make_opsetid("", net.opset), onnx.helper.make_opsetid(CONTRIB, 1)]
    return onnx.helper.make_model(graph, opset_imports=imports, ir_version=8)


def assert_same_integers(model, feed):
    standard = standardised(load_model(model)).to_proto()
    assert not any(node.domain for node in standard.graph.node)
    (got,), (want,) = run(standard, feed).values(), run(model, feed).values()
    assert got.shape == want.shape
    np.testing.assert_allclose(got.astype(int), want.astype(int), atol=1)  # Ties may round either way.


@pytest.mark.parametrize("own, opset", [(11, 17), (13, 12)])
def test_a_softmax_keeps_the_meaning_of_the_opset_that_it_names(own, opset):
    net = Net(opset)
    parameters = np.float32(0.02), np.uint8(0), np.float32(1 / 256), np.uint8(0)
    y = net.QLinearSoftmax(net.input(2, 3, 4, dtype=np.uint8), *parameters, axis=1, opset=own, domain=CONTRIB)
    assert_same_integers(with_contrib(net, y), {"x": net.rng.integers(256, size=(2, 3, 4), dtype=np.uint8)})


def test_where_on_integers():
    net, coarse, fine = Net(), (np.float32(0.5), np.uint8(100)), (np.float32(0.2), np.uint8(7))
    x = net.input(4, dtype=np.uint8)
    y = net.QLinearWhere([True, False] * 2, x, *coarse, x, *fine, *coarse, domain=CONTRIB)
    assert_same_integers(with_contrib(net, y), {"x": np.uint8([3, 90, 200, 255])})


def test_a_tensor_that_two_layers_read_is_dequantized_once():
    net, parameters = Net(), (np.float32(0.5), np.uint8(100))
    x = net.input(4, dtype=np.uint8), *map(net.constant, parameters)
    y = net.QLinearSigmoid(*x, *x[1:], domain=CONTRIB)
    model = with_contrib(net, net.QLinearAdd(*x, y, *x[1:], *x[1:], domain=CONTRIB))
    assert ops(standardised(load_model(model)).to_proto())["DequantizeLinear"] == 2


QUANTIZED_OPERANDS = {
    "Pad": lambda net, x: net.Pad(x, [0, 0, 1, 1, 1] * 2, net.DequantizeLinear(np.int8(5), 0.5, np.int8(2))),
    "rounded fill": lambda net, x: net.Pad(x, [0, 0, 1, 1, 1] * 2, net.rounded(-1.13, 0.25)),
    "cast fill": lambda net, x: net.Pad(x, [0, 0, 1, 1, 1] * 2, net.Squeeze(net.rounded([1.1], 0.25))),
    "Clip": lambda net, x: net.Clip(x, net.rounded(-0.3, 0.25), net.rounded(0.6, 0.25)),
    "Resize": lambda net, x: net.Resize(x, "", net.rounded([1.0, 1, 1, 2, 2], 0.5)),
}


@pytest.mark.parametrize("case", QUANTIZED_OPERANDS)
def test_constant_operands_behind_dequantize(case):
    net = Net()
    y = QUANTIZED_OPERANDS[case](net, net.rounded(net.input(1, 2, 3, 4, 4), 0.05))
    lowered(net.model(net.rounded(y, 0.05)), FLAT)
