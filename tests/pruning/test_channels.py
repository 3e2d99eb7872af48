"""Channels that go from the whole graph, and those that one layer skips."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.harness import assert_runs_in_integers, lowered, noise, ops
from support.net import Net
from support.targets import BATCHED, FLAT, NPU, target

import convlower


def conv(net, x, filters, channels, kernel=3, pad=1, zero_filters=(), zero_channels=(), rank=2, **attrs):
    """Odd filters have a negative bias, and even ones a positive."""
    weights = net.weights(filters, channels, *[kernel] * rank)
    weights[list(zero_filters)] = -0.0
    weights[:, list(zero_channels)] = 0
    bias = np.arange(1, filters + 1) * (-1.0) ** np.arange(filters)
    return net.Conv(x, weights, bias, pads=[pad] * 2 * rank, **attrs)


def channel_counts(result):
    """The filters of each Conv, and the channels that each filter reads."""
    shapes = {tensor.name: tuple(tensor.dims[:2]) for tensor in result.model.graph.initializer}
    shapes |= {node.output[0]: shapes.get(node.input[0]) for node in result.model.graph.node}
    return [shapes[node.input[1]] for node in result.model.graph.node if node.op_type == "Conv"]


def chain(between=lambda net, x: net.Relu(x), shape=(1, 3, 6, 6), dtype=np.float32, **second):
    net = Net(dtype=dtype)
    x = between(net, conv(net, net.input(*shape), 8, 3, zero_filters=[0, 1, 4, 6]))
    return net.model(conv(net, x, 5, 8, **second))


def test_constants_go_into_the_bias_of_a_reader_without_padding():
    result = lowered(chain(pad=0), FLAT, tolerance=1e-6)
    assert channel_counts(result) == [(4, 3), (5, 4)]
    assert ops(result.model) == {"Conv": 2, "Relu": 1}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float16, 2e-3)])
def test_one_channel_carries_the_constants_to_a_padded_reader(dtype, tolerance):
    result = lowered(chain(dtype=dtype), FLAT, tolerance=tolerance)
    assert channel_counts(result)[1] == (5, 5)


def test_symbolic_sizes_do_not_stand_in_the_way():
    model = chain(shape=(1, 3, "height", "width"))
    assert channel_counts(lowered(model, FLAT, noise(model, symbolic=7))) == [(5, 3), (5, 5)]


@pytest.mark.parametrize(
    "between",
    [
        lambda net, x: net.Resize(x, "", [1.0, 1, 2, 2], mode="linear"),
        lambda net, x: net.Resize(x, "", "", [1, 8, 9, 9]),
        lambda net, x: net.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"),
        lambda net, x: net.Cast(net.Cast(x, to=11), to=1),
        lambda net, x: net.Reshape(x, [1, 8, 4, 9]),
        lambda net, x: net.Mul(x, net.Sigmoid(x)),
        lambda net, x: net.Sub(np.arange(8.0).reshape(8, 1, 1), x),
    ],
)
def test_constants_are_followed_through(between):
    assert channel_counts(lowered(chain(between, pad=0), FLAT)) == [(4, 3), (5, 4)]


@pytest.mark.parametrize(
    "between",
    [
        lambda net, x: net.Softmax(x, axis=1),
        lambda net, x: net.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]),
        lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
        lambda net, x: net.Add(x, net.weights(8, 6, 6)),
    ],
)
def test_a_constant_that_stops_being_one_is_still_read(between):
    assert channel_counts(lowered(chain(between, pad=0), FLAT))[-1] == (5, 8)


def test_a_channel_that_nobody_reads_is_not_computed():
    net = Net()
    x = net.InstanceNormalization(conv(net, net.input(1, 3, 6, 6), 8, 3), net.weights(8), net.weights(8))
    x = conv(net, conv(net, x, 8, 1, group=8), 5, 8, zero_channels=[1, 2, 7])
    assert channel_counts(lowered(net.model(x), FLAT)) == [(5, 3), (5, 1), (5, 5)]


def test_a_zero_batch_norm_scale_removes_its_filter():
    net = Net()
    scale, others = np.array([1.0, 0, 2, 0]), [np.full(4, 0.5)] * 3
    x = net.BatchNormalization(conv(net, net.input(1, 3, 6, 6), 4, 3), scale, *others)
    assert channel_counts(lowered(net.model(conv(net, x, 5, 4, pad=0)), FLAT)) == [(2, 3), (5, 2)]


def test_groups_lose_equally_many_channels():
    net = Net()
    x = net.Relu(conv(net, net.input(1, 3, 6, 6), 8, 3, zero_filters=[1, 3, 5]))
    counts = channel_counts(lowered(net.model(conv(net, x, 4, 4, group=2)), FLAT))
    assert counts[1] == (4, 3)


@pytest.mark.parametrize(("rank", "device"), [(2, FLAT), (3, FLAT), (3, BATCHED)])
def test_a_residual_add_gets_its_channels_back(rank, device):
    net = Net()
    x = net.input(1, 16, *[5] * rank)
    left = conv(net, x, 32, 16, zero_filters=range(0, 32, 2), rank=rank)
    right = conv(net, x, 32, 16, zero_filters=range(1, 32, 2), rank=rank)
    result = lowered(net.model(conv(net, net.Relu(net.Add(left, right)), 2, 32, 1, 0, rank=rank)), device)
    assert result.report.after.multiplications < 0.52 * result.report.before.multiplications
    if rank == 2:
        assert ops(result.model) == {"Conv": 3, "Pad": 2, "Add": 3, "Relu": 1}


def test_outputs_and_inputs_keep_their_channels_in_order():
    net = Net()
    y = conv(net, net.input(1, 8, 6, 6), 8, 8, zero_filters=[0, 1, 4, 5], zero_channels=[2, 3, 4, 5])
    assert channel_counts(lowered(net.model(y), FLAT)) == [(4, 4)]


def test_a_layer_of_nothing_but_zeros_gives_its_bias():
    net = Net()
    x = conv(net, conv(net, net.input(1, 3, 6, 6), 8, 3), 4, 8, zero_filters=range(4))
    assert channel_counts(lowered(net.model(x), FLAT, tolerance=0))[0] == (1, 3)


def test_a_tensor_that_a_branch_reads_keeps_its_channels():
    net = Net()
    x = conv(net, net.input(1, 3, 6, 6), 8, 3, zero_filters=[1, 2])
    info = helper.make_tensor_value_info("inner", 1, [1, 8, 6, 6])
    body = helper.make_graph([helper.make_node("Relu", [x], ["inner"])], "body", [], [info])
    branch = net.If(net.input(dtype=bool), then_branch=body, else_branch=body)
    lowered(net.model(branch, conv(net, x, 5, 8)), FLAT, twice=False)


def test_weights_that_two_layers_share_are_cut_for_each():
    net = Net()
    x, shared = net.input(1, 3, 6, 6), net.constant(net.weights(8, 3, 3, 3))
    first, second = (conv(net, net.Conv(x, shared), 5, 8, zero_channels=idle) for idle in ([0, 1], [5]))
    assert channel_counts(lowered(net.model(first, second), FLAT)) == [(6, 3), (5, 6), (7, 3), (5, 7)]


def test_a_legal_layer_stays_legal():
    device = target(conv=[{"in_channels": [3], "out_channels": [6, 8]}, {"in_channels": [6, 8], "out_channels": [5]}])
    result = lowered(chain(pad=0), device)
    assert channel_counts(result) == [(6, 3), (5, 6)]
    assert ops(result.model) == {"Conv": 2, "Relu": 1}


def test_nothing_is_pruned_without_optimisation():
    assert channel_counts(convlower.compile(chain(), FLAT, optimize=False)) == [(8, 3), (5, 8)]


def quantized_chain(pad, bias_scale):
    """Filters 0 and 1 give zero, and 2 and 3 other constants."""
    net, zero = Net(), np.arange(100, 108, dtype=np.uint8)

    def layer(x, weights, bias, bias_scale, **attrs):
        numbers = (weights + zero[: len(weights), None, None, None]).astype(np.uint8)
        weights = net.DequantizeLinear(numbers, np.full(len(weights), 0.25), zero[: len(weights)], axis=0)
        return net.Conv(x, weights, net.DequantizeLinear(np.array(bias, np.int32), bias_scale), **attrs)

    first = net.weights(8, 3, 3, 3) * (np.arange(8) > 3).reshape(8, 1, 1, 1)
    x = layer(net.rounded(net.input(1, 3, 6, 6), 0.125), first, [-9, 0, 40, 72, 1, 2, 3, 4], 1 / 32)
    x = net.rounded(net.Relu(x), 0.25, -128)
    return net.model(net.rounded(layer(x, net.weights(5, 8, 3, 3), range(5), bias_scale, pads=[pad] * 4), 0.5))


@pytest.mark.parametrize(("pad", "bias_scale", "channels"), [(0, 1 / 16, 4), (1, 1 / 16, 6), (0, 3.0, 6)])
def test_integer_weights_lose_only_what_can_go_exactly(pad, bias_scale, channels):
    model = quantized_chain(pad, bias_scale)
    result = lowered(model, FLAT, tolerance=0)
    assert_runs_in_integers(result.model)
    assert channel_counts(result) == [(4, 3), (5, channels)]
    source, ours = (
        next(numpy_helper.to_array(t) for t in each.graph.initializer if t.dims[0:1] == [5] and len(t.dims) == 4)
        for each in (model, result.model)
    )
    np.testing.assert_array_equal(ours, source[:, -channels:], strict=True)


def test_verification_compares_the_channels_that_are_left():
    net = Net()
    x = conv(net, net.input(1, 8, 9, 9), 16, 8, 5, 2, name="large")
    result = convlower.compile(net.model(conv(net, x, 8, 16, zero_channels=range(0, 16, 2))), NPU)
    assert channel_counts(result)[-1] == (8, 8)
    assert "large" in {each.layer for each in result.report.verification.layers}
