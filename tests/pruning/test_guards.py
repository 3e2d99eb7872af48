"""Where channels look idle and are not: each case is wrong, or fails to compile, if pruning goes through it."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from pruning.test_channels import conv
from support.harness import noise, run
from support.net import Net
from support.targets import target

import convlower
from convlower.device import Device, Settings
from convlower.device.cost import Cost
from convlower.graph.ir import QuantParams
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model
from convlower.onnx_io.writing import write_graph
from convlower.passes.pruning.channels import prune_channels
from convlower.passes.pruning.channelwise import as_channelwise
from convlower.passes.pruning.constants import quantized
from convlower.passes.pruning.linear import as_linear_layer

ANY = convlower.Target(name="any", conv1d={}, depthwise={}, conv_transpose={})
ZERO_FILTERS = [0, 1, 4, 6]  # They give 1, -2, 5 and 7.


def pruned(model, profile=ANY):
    """What this pass alone makes of the model."""
    stored = load_model(model)
    graph = read_graph(stored)
    graph.sweep()
    prune_channels.edit(graph, Device(profile, Settings(stored.opset, stored.opset)))
    graph.sweep()
    return write_graph(graph, stored, stored.opset).to_proto()


def weight_shapes(model):
    """The first two sizes of each layer's weights."""
    shapes = {tensor.name: tuple(tensor.dims[:2]) for tensor in model.graph.initializer}
    shapes |= {node.output[0]: shapes.get(node.input[0]) for node in model.graph.node}
    return [shapes.get(node.input[1]) for node in model.graph.node if node.op_type.startswith(("Conv", "Gemm", "Mat"))]


def assert_same_results(model, profile=ANY, tolerance=1e-5, **feed):
    """Infinities and NaNs must be where the source has them."""
    feed, result = noise(model, symbolic=5) | feed, pruned(model, profile)
    onnx.checker.check_model(result, full_check=True)
    got = run(result, feed)
    for name, want in run(model, feed).items():
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        assert (got[name].shape, got[name].dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got[name], want, rtol=0, atol=tolerance * float(largest))
    return result


def half_constant(net, *shape):
    return conv(net, net.input(*shape or (1, 3, 8, 8)), 8, 3, zero_filters=ZERO_FILTERS, rank=len(shape or "nchw") - 2)


def read_in_part(net, x, channels=8):
    """By a Conv that ignores channel 2, which varies, channel 4, which is constant, and the last."""
    return conv(net, x, 5, channels, kernel=1, pad=0, zero_channels=[2, 4, -1])


def with_output_shape(model, *shape):
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(model.graph.output[0].name, TensorProto.FLOAT, shape))
    return model


def zeroed(net, x):
    """Channel 1 becomes zero, and channel 2 too, which otherwise varies."""
    return net.Mul(x, np.array([1.0, 0, 0, 1, 1, 1, 1, 1]).reshape(8, 1, 1))


def with_indices(net, x):
    largest, indices = net.MaxPool(x, kernel_shape=[2, 2], outputs=2)
    net.Cast(indices, to=TensorProto.FLOAT, name="indices")
    return largest


AVERAGE = {"kernel_shape": [2, 2], "count_include_pad": 1}
KEEP_ASPECT = {"keep_aspect_ratio_policy": "not_larger"}
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}
BETWEEN = {
    "pad before the channels": (lambda net, x: net.Pad(x, [0, 2, 0, 0, 0, 0, 0, 0]), 10),
    "pad after the channels": (lambda net, x: net.Pad(x, [0, 0, 0, 0, 0, 2, 0, 0]), 10),
    "pad that shifts the channels": (lambda net, x: net.Pad(x, [0, 1, 0, 0, 0, -1, 0, 0]), 8),
    "pad with another value": (lambda net, x: net.Pad(zeroed(net, x), [0, 0, 1, 1] * 2, 3.0), 8),
    "pad with a computed value": (lambda net, x: net.Pad(zeroed(net, x), [0, 0, 1, 1] * 2, net.input(1)), 8),
    "concat on rows": (lambda net, x: net.Concat(x, net.Neg(x), axis=2), 8),
    "concat on the batch": (lambda net, x: net.Concat(x, net.Neg(x), axis=0), 8),
    "mean over channels": (lambda net, x: net.ReduceMean(net.Relu(x), [1], keepdims=0), None),
    "mean over the batch": (lambda net, x: net.ReduceMean(net.Relu(x), [0], keepdims=0), None),
    "sum over positions": (lambda net, x: net.ReduceSum(x, [2]), 8),
    "average of padding": (lambda net, x: net.AveragePool(x, **AVERAGE, pads=[1] * 4), 8),
    "average of SAME padding": (lambda net, x: net.AveragePool(x, **AVERAGE, auto_pad="SAME_UPPER"), 8),
    "pool with indices": (with_indices, 8),
    "resize of the channels": (lambda net, x: net.Resize(x, "", "", [1, 16, 8, 8]), 16),
    "resize that shifts the channels": (lambda net, x: net.Resize(x, "", [1, 1.12, 1, 1]), 8),
    "resize of some axes": (lambda net, x: net.Resize(x, "", "", [16, 16], axes=[2, 3]), 8),
    "resize that keeps its aspect": (lambda net, x: net.Resize(x, "", "", [1, 8, 9, 9], **KEEP_ASPECT), 8),
    "resize that extrapolates": (lambda net, x: net.Resize(x, [0.0, 0, 0, 0, 1, 1, 2, 2], "", [1, 8, 9, 9], **CROP), 8),
    "reshape that merges channels": (lambda net, x: net.Reshape(net.Pad(x, [0, 0, 0, 1] * 2), [1, 10, 8, 8]), 10),
    "reshape into the batch": (lambda net, x: net.Reshape(x, [2, 8, 4, 8]), 8),
    "cast through integers": (lambda net, x: net.Cast(net.Cast(net.Div(x, 4.0), to=TensorProto.INT32), to=1), 8),
    "a step function": (lambda net, x: net.Floor(net.Div(x, 4.0)), 8),
    "a computed value for each channel": (lambda net, x: net.Add(x, net.input(8, 1, 1)), 8),
    "a computed value for all channels": (lambda net, x: net.Add(x, net.input(1, 1, 8, 8)), 8),
    "a constant for each position": (lambda net, x: net.Add(x, net.weights(8, 8)), 8),
    "one channel spread over all": (lambda net, x: net.Add(net.ReduceMax(x, [1]), net.weights(8, 1, 1)), 8),
    "clip with a computed maximum alone": (lambda net, x: net.Clip(x, "", net.input()), 8),
    "a scale for each channel": (lambda net, x: net.rounded(x, np.arange(1, 9) / 3, [0] * 8), 8),
    "instance norm of a constant": (lambda net, x: net.InstanceNormalization(x, *net.weights(2, 8)), 8),
    "computed norm statistics": (lambda net, x: net.InstanceNormalization(x, net.input(8), net.weights(8)), 8),
}  # fmt: skip


@pytest.mark.parametrize("case", BETWEEN)
def test_an_operator_that_mixes_or_changes_channels(case):
    between, channels = BETWEEN[case]
    net = Net(19)
    x = between(net, half_constant(net))
    reader = read_in_part(net, x, channels) if channels else conv(net, x, 5, 8, 1, 0, zero_channels=[2], rank=1)
    assert_same_results(net.model(reader, *["indices_out"] * (between is with_indices)))


def test_a_window_that_holds_only_padding_does_not_give_the_constant():
    net = Net()
    x = net.MaxPool(half_constant(net, 1, 3, 1), kernel_shape=[2], dilations=[2], pads=[1, 1])
    assert weight_shapes(pruned(net.model(conv(net, x, 5, 8, 1, 0, rank=1)))) == [(8, 3), (5, 8)]


def test_a_squeeze_without_axes_would_drop_a_last_channel():
    net = Net()
    x = net.Squeeze(conv(net, net.input(2, 3, 1, 5), 2, 3))
    assert_same_results(net.model(conv(net, x, 3, 2, zero_channels=[1], rank=1)))


def test_a_computed_shape_counts_every_channel():
    net = Net()
    x, sizes = half_constant(net), net.Concat([1, 8], net.input(2, dtype=np.int64), axis=0)
    model = net.model(read_in_part(net, net.Reshape(x, sizes)))
    assert_same_results(with_output_shape(model, 1, 5, None, None), x1=np.array([4, 16]))


@pytest.mark.parametrize(("steps", "rounded"), [(0.4995, np.nan), (0.498, 0), (30000.49, np.nan), (30000.4, 30000)])
def test_how_near_a_tie_a_constant_may_be(steps, rounded):
    np.testing.assert_equal(quantized(np.array(steps), QuantParams(1.0, 0, np.dtype(np.int16))), rounded)


@pytest.mark.parametrize(
    "between",
    [
        lambda net, x: net.InstanceNormalization(x, *net.weights(2, 8)),
        lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], strides=[3, 3], ceil_mode=1, count_include_pad=1),
    ],
)
def test_a_constant_that_devices_may_not_agree_on_is_still_read(between):
    net = Net()
    assert weight_shapes(pruned(net.model(conv(net, between(net, half_constant(net)), 5, 8, 1, 0))))[1] == (5, 8)


def test_padding_whose_size_is_not_known_is_still_averaged():
    net = Net()
    x = net.AveragePool(half_constant(net, 1, 3, "h", "w"), **AVERAGE, auto_pad="SAME_UPPER", strides=[2, 2])
    assert_same_results(net.model(read_in_part(net, x)))


def image(net, *shape, dtype=None):
    return net.input(*shape or (1, 8, 4, 4), dtype=dtype)


def unranked(net):
    return net.Reshape(image(net), net.input("rank", dtype=np.int64))


NOT_FOLLOWED = {
    "weights": lambda net: net.DequantizeLinear(np.ones((4, 4), np.int8), 1.0),
    "no channel axis": lambda net: net.Identity(image(net, 8)),
    "an operand of unknown rank": lambda net: net.PRelu(image(net), unranked(net)),
    "integer arithmetic": lambda net: net.Div(image(net, dtype=np.int32), np.int32(3)),
    "nothing to couple": lambda net: net.Add(image(net, 1, 1, 4, 4), net.weights(8, 1, 1)),
    "an operand with unknown channels": lambda net: net.Add(image(net), image(net, 1, "c", 4, 4)),
    "a jump": lambda net: net.Floor(image(net)),
    "a cast from integers": lambda net: net.Cast(image(net, dtype=np.int32), to=TensorProto.FLOAT),
    "a cast to integers": lambda net: net.Cast(image(net), to=TensorProto.INT32),
    "a window of padding": lambda net: net.AveragePool(image(net), **AVERAGE, pads=[2] * 4),
    "a reduction without axes": lambda net: net.ReduceMax(image(net)),
    "a channel scale that keeps the count": lambda net: net.Resize(image(net), "", [1, 1.12, 2, 2]),
    "a resize to an aspect": lambda net: net.Resize(image(net), "", "", [1, 8, 9, 9], **KEEP_ASPECT),
    "a resize to a computed shape": lambda net: net.Resize(image(net), net.input(8), "", [1, 8, 9, 9]),
    "a reshape of unknown sizes": lambda net: net.Reshape(image(net, 1, 8, "h", 4), [1, 32, -1]),
    "a reshape to another's shape": lambda net: net.Reshape(image(net), net.Shape(image(net, 1, 8, "h", "w"))),
    "an empty part": lambda net: net.Concat(image(net), np.ones((1, 0, 4, 4)), axis=1),
    "an integer product": lambda net: net.MatMul(image(net, 2, 3, dtype=np.int32), np.ones((3, 4), np.int32)),
}  # fmt: skip


@pytest.mark.parametrize("case", NOT_FOLLOWED)
def test_channels_are_not_followed_through(case):
    net = Net(19)
    node = read_graph(load_model(net.model(NOT_FOLLOWED[case](net)))).nodes[-1]
    assert as_channelwise(node) is None and as_linear_layer(node) is None


def test_a_constant_on_a_rounding_tie_is_left_to_the_device():
    def channels_read(scale):
        net = Net()
        return weight_shapes(pruned(net.model(conv(net, net.rounded(half_constant(net), scale), 5, 8, pad=0))))[1][1]

    assert (channels_read(1), channels_read(2)) == (4, 7)


# Linear layers


def features(net):
    """Eight of them in each of eight rows, of which four are constant."""
    weights = net.weights(3, 8)
    weights[:, ZERO_FILTERS] = 0
    return net.Gemm(net.input(8, 3), weights, np.arange(1.0, 9))


@pytest.mark.parametrize("attrs", [{}, {"transB": 1}, {"alpha": 2.0}, {"beta": 2.0}, {"transA": 1}], ids=str)
def test_gemm_attributes(attrs):
    net = Net()
    result = assert_same_results(net.model(net.Gemm(features(net), net.weights(8, 8), net.weights(8), **attrs)))
    assert (weight_shapes(result)[0] == (3, 4)) == (attrs.keys() <= {"transB"})


@pytest.mark.parametrize(
    "reader",
    [
        lambda net, x: net.MatMul(x, net.weights(8, 5)),
        lambda net, x: net.MatMul(x, net.weights(2, 8, 8)),
        lambda net, x: net.MatMul(net.Reshape(x, [8, 8, 1]), net.weights(1, 5)),
        lambda net, x: net.Gemm(x, net.weights(8, 5), net.weights(8, 5)),
        lambda net, x: net.Gemm(x, net.weights(8, 5), net.input(5)),
        lambda net, x: net.Gemm(x, net.input(8, 5)),
    ],
)
def test_products_that_have_no_bias_to_take_a_constant(reader):
    net = Net()
    assert_same_results(net.model(reader(net, features(net))))


def test_integer_products_are_left_alone():
    net = Net()
    weights = np.full((3, 4), 2**24 + 1, np.int32) * np.array([1, 0, 1, 0], np.int32)
    x = net.Add(net.MatMul(net.input(2, 3, dtype=np.int32), weights), np.int32(1))
    model = net.model(net.MatMul(x, np.ones((4, 2), np.int32)), net.MatMul("x", weights * 0))
    assert weight_shapes(pruned(model)) == weight_shapes(model)


@pytest.mark.parametrize(
    "reader",
    [
        lambda net, x: net.ConvTranspose(x, net.weights(8, 5, 3, 3)),
        lambda net, x: net.Conv(x, net.weights(5, 8, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2]),
        lambda net, x: net.Conv(x, net.weights(6, 4, 3, 3), group=2, pads=[1] * 4),
        lambda net, x: net.Conv(x, net.DequantizeLinear(net.weights(5, 8, 3, 3).astype(np.int8), 0.5), pads=[1] * 4),
        lambda net, x: net.Conv(x, net.weights(5, 8, 3, 3), net.DequantizeLinear(np.arange(5, dtype=np.int32), 7.0)),
    ],
)
def test_readers_whose_bias_cannot_take_a_constant(reader):
    net = Net()
    assert_same_results(net.model(reader(net, half_constant(net, 1, 3, "height", "width"))))


def test_padding_whose_size_is_not_known_is_still_read():
    net = Net()
    x = half_constant(net, 1, 3, "height", "width")
    assert_same_results(net.model(net.Conv(x, net.weights(5, 8, 2, 2), auto_pad="SAME_UPPER", strides=[2, 2])))


@pytest.mark.parametrize("quantized_layer", [False, True])
def test_a_bias_keeps_its_kind(quantized_layer):
    """A float one takes the constants even in a quantized layer. An integer one in a float layer does not."""
    net = Net()
    x, weights = net.rounded(half_constant(net), 1), net.weights(5, 8, 1, 1)
    if quantized_layer:
        y = net.Conv(x, net.DequantizeLinear(weights.astype(np.int8), 1.0), net.weights(5))
    else:
        y = net.Conv(x, weights, net.DequantizeLinear(np.arange(5, dtype=np.int32), 7.0))
    assert weight_shapes(assert_same_results(net.model(y)))[1] == (5, 4 if quantized_layer else 5)


def test_transposed_groups_that_share_their_scales():
    net = Net()
    numbers = net.weights(4, 4, 2, 2).astype(np.int8)
    y = net.ConvTranspose(net.input(1, 4, 3, 3), net.DequantizeLinear(numbers, [1.0, 2, 3, 4], axis=1), group=2)
    assert_same_results(net.model(conv(net, y, 3, 8, zero_channels=[0, 7])))


@pytest.mark.parametrize("sign", [1, -1])
def test_an_integer_bias_that_would_overflow(sign):
    net = Net()
    weights = net.DequantizeLinear(np.full((5, 8, 1, 1), sign, np.int8), 1.0)
    bias = net.DequantizeLinear(np.full(5, sign * (2**31 - 3), np.int32), 1.0)
    model = net.model(net.Conv(net.rounded(half_constant(net), 1), weights, bias))
    assert weight_shapes(assert_same_results(model))[1] == (5, 8)


@pytest.mark.parametrize("pad", [0, 1])
def test_half_precision_weights_that_would_overflow(pad):
    """The constants' terms come to more than float16 holds, and the varying channel's takes most of that away."""
    net = Net(dtype=np.float16)
    x = net.Conv(net.input(1, 1, 2, 2), np.array([0.0, 0, 1]).reshape(3, 1, 1, 1), [1.0, 1, 0])
    y = net.Conv(x, np.full((1, 3, 1, 1), 40000.0), pads=[pad] * 4)
    assert_same_results(net.model(y), tolerance=1e-3, x=np.full((1, 1, 2, 2), -1, np.float16))


def test_double_precision_constants_keep_their_precision():
    net = Net(dtype=np.float64)
    assert_same_results(net.model(net.Gemm(net.Div(features(net), 3.0), net.weights(8, 5))), tolerance=1e-13)


# Infinities and NaNs

NOT_FINITE = {
    "division by a zero channel": lambda net, x: net.Div(net.input(1, 8, 8, 8), zeroed(net, x)),
    "division of a constant by a zero channel": lambda net, x: net.Div(1.0, zeroed(net, x)),
    "division by a stored zero": lambda net, x: net.Div(net.input(1, 8, 8, 8), np.arange(-2.0, 6).reshape(8, 1, 1)),
    "overflow": lambda net, x: net.Exp(net.Mul(x, np.array([0.0, 0, 0, 0, 99, 0, 0, 0]).reshape(8, 1, 1))),
    "root of a negative constant": lambda net, x: net.Sqrt(net.Sub(net.Abs(x), np.eye(8)[4].reshape(8, 1, 1) * 9)),
    "logarithm of a zero channel": lambda net, x: net.Log(zeroed(net, net.Add(net.Abs(x), 1.0))),
    "reciprocal of a zero channel": lambda net, x: net.Reciprocal(zeroed(net, x)),
    "a mask of -inf": lambda net, x: net.Add(x, np.where(np.arange(8) == 2, -np.inf, 0).reshape(8, 1, 1)),
    "a variance of zero": lambda net, x: net.BatchNormalization(
        net.input(1, 8, 8, 8), *net.weights(3, 8), 1 - np.eye(8)[2], epsilon=0.0
    ),
}


@pytest.mark.parametrize("case", NOT_FINITE)
@pytest.mark.parametrize("after", ["Neg", "Tanh"])
def test_a_channel_that_is_not_finite_is_still_read(case, after):
    """Zero weights turn it into NaN in the source, and a Tanh before them may make it finite again."""
    net = Net()
    x = net.node(after, NOT_FINITE[case](net, half_constant(net)))
    model = net.model(read_in_part(net, conv(net, x, 8, 8, zero_channels=[1, 2, 4])))
    assert weight_shapes(assert_same_results(model))[-2:] == [(8, 8), (5, 8)]


@pytest.mark.parametrize(
    "before",
    [lambda net, x: net.Softmax(NOT_FINITE["a mask of -inf"](net, x), axis=1), lambda net, x: net.Log(net.Abs(x))],
)
def test_pruning_goes_on_where_no_infinity_is_known(before):
    net = Net()
    x = before(net, net.input(1, 8, 8, 8))
    result = assert_same_results(net.model(read_in_part(net, conv(net, x, 8, 8))))
    assert weight_shapes(result) == [(5, 8), (5, 5)]


def test_a_constant_that_overflows_half_precision_is_not_folded():
    net = Net(dtype=np.float16)
    x = net.Mul(half_constant(net), 20000.0)
    model = net.model(net.Conv(x, net.weights(5, 8, 1, 1) / np.float16(1024)))
    assert weight_shapes(pruned(model)) == [(8, 3), (5, 8)]


def test_an_infinite_weight_does_not_spread():
    net = Net()
    weights = net.weights(5, 8, 1, 1)
    weights[0, 1] = weights[1, 3] = np.inf
    assert_same_results(net.model(net.Conv(zeroed(net, half_constant(net)), weights)))


# Other domains


@pytest.mark.parametrize("op", ["Conv", "Relu", "QuantizeLinear", "DequantizeLinear", "Concat"])
@pytest.mark.parametrize("last", [False, True])
def test_an_operator_of_another_domain_keeps_its_operands(op, last):
    net = Net()
    x = net.rounded(net.Relu(net.Concat(half_constant(net), axis=1)), 1)
    weights = net.weights(5, 8, 1, 1).astype(np.int8) * (np.arange(8) != 2).reshape(8, 1, 1)
    model = onnx.shape_inference.infer_shapes(net.model(net.Conv(x, net.DequantizeLinear(weights, 1.0))))
    [node for node in model.graph.node if node.op_type == op][-last].domain = "org.example"
    model.opset_import.append(helper.make_opsetid("org.example", 1))
    assert weight_shapes(pruned(model)) == [(8, 3), (5, 8)]


@pytest.mark.parametrize("op", ["Gemm", "MatMul"])
def test_a_product_of_another_domain_is_not_a_linear_layer(op):
    net = Net()
    model = with_output_shape(net.model(net.node(op, features(net), net.weights(8, 5))), 8, 5)
    model.graph.node[-1].domain = "org.example"
    model.opset_import.append(helper.make_opsetid("org.example", 1))
    assert weight_shapes(pruned(model)) == [(3, 8), (8, 5)]


# The selection


def residual_stream(net):
    """Two layers add into it, each with every other filter zero, so another order would be of use."""
    x = net.input(1, 3, 6, 6)
    return net.Add(*(conv(net, x, 8, 3, zero_filters=range(first, 8, 2)) for first in (0, 1)))


@pytest.mark.parametrize(
    "reader",
    [
        lambda net, x: net.Relu(x),
        lambda net, x: conv(net, x, 4, 4, group=2),
        lambda net, x: conv(net, net.Concat(x, conv(net, "x", 2, 3), axis=1), 4, 10),
        lambda net, x: conv(net, net.Add(x, net.input(1, 8, 6, 6)), 4, 8),
    ],
)
def test_channels_whose_order_matters_keep_it(reader):
    net = Net()
    assert_same_results(net.model(reader(net, residual_stream(net))))


@pytest.mark.parametrize(
    "limits", [{"tensor": {"channels": [3, 7, 8]}}, {"conv": {"groups": [1]}, "depthwise": {"in_channels": [7, 8]}}]
)
def test_a_legal_number_of_channels_stays_legal(limits):
    net = Net()
    model = net.model(read_in_part(net, conv(net, conv(net, net.input(1, 3, 6, 6), 8, 3), 8, 1, group=8)))
    profile = target(**{"depthwise": {}} | limits)
    assert weight_shapes(assert_same_results(model, profile)) == [(7, 3), (7, 1), (5, 7)]


@pytest.mark.parametrize("limit", [{"in_channels": [3, 7, 8]}, {"out_channels": [7, 8]}])
def test_each_side_of_a_layer_stays_legal(limit):
    net = Net()
    model = net.model(conv(net, half_constant(net), 5, 8, pad=0))
    assert weight_shapes(assert_same_results(model, target(conv=limit))) == [(7, 3), (5, 7)]


def test_a_tensor_that_was_illegal_anyway_is_pruned():
    net = Net()
    model = net.model(conv(net, half_constant(net, 2, 3, 6, 6), 5, 8, pad=0))
    assert weight_shapes(assert_same_results(model, target())) == [(4, 3), (5, 4)]


def untouched(model):
    graph = read_graph(load_model(model))
    prune_channels.edit(graph, Device(ANY, Settings(17, 17)))
    return not any(node.rule for node in graph.nodes)


def test_channels_are_not_reordered_for_a_gap_too_short_to_skip():
    net = Net()
    x = net.input(1, 3, 4, 4)
    assert untouched(net.model(conv(net, net.Add(conv(net, x, 32, 3, zero_filters=[9]), conv(net, x, 32, 3)), 2, 32)))


def test_a_layer_into_which_nothing_folds_is_untouched():
    net = Net()
    x = conv(net, net.input(1, 3, 4, 4), 8, 3, zero_filters=[0])
    assert untouched(net.model(x, conv(net, x, 5, 8, zero_channels=[5, 6])))


def test_constants_that_stay_in_a_tensor_are_folded_so_that_the_layer_can_skip_them():
    net = Net()
    x = half_constant(net)
    assert not untouched(net.model(x, conv(net, x, 5, 8, pad=0)))


def test_nothing_changes_if_it_would_cost_more(monkeypatch):
    net = Net()
    model = net.model(conv(net, half_constant(net), 5, 8))
    monkeypatch.setattr(Device, "cost", lambda device, node: Cost(nodes=100 - node.outputs[0].shape[1]))
    assert weight_shapes(pruned(model)) == [(8, 3), (5, 8)]


def test_channels_pruned_twice_are_still_compared_with_the_right_ones():
    net = Net()
    x = conv(net, net.input(1, 3, 6, 6), 8, 3, zero_filters=[0, 1], name="first")
    y = conv(net, x, 5, 8, pad=0, name="second")
    model = net.model(conv(net, y, 2, 5, zero_channels=[0]))
    graph = read_graph(load_model(model))
    device = Device(ANY, Settings(17, 17))
    prune_channels.edit(graph, device)
    graph.nodes[1].inputs[1].data[:, 0] = 0
    prune_channels.edit(graph, device)
    assert graph.nodes[0].outputs[0].counterpart.channels == (3, 4, 5, 6, 7)
