"""Frames in pairs: where it is chosen, and what it keeps of float16's range and digits."""

import numpy as np
import onnx
import pytest
from costs.test_choices import plans
from lowering.test_half_range import LARGEST, peaks
from support.harness import assert_close, lowered, noise, ops, run, run_lowered
from support.net import Net

import convlower

PAIRS = "frames in pairs"
HALF = {"float_type": "float16"}
CHANNELS = 32
DEAR_CONVS = {"ops": ["Conv", "ConvTranspose"], "cycles": {"compute": 100}}


@pytest.fixture
def profile_of(timed):
    """Next to a Conv, everything else is all but free."""
    return lambda *rates, **options: timed(*rates, DEAR_CONVS, **options)


def layer(weights=None, bias=None, frames=4, before=lambda net, x: x, dtype=np.float32, **attrs):
    net = Net(dtype=dtype)
    weights = net.weights(16, CHANNELS, 3, 1, 1) if weights is None else weights
    x = before(net, net.input(1, CHANNELS, frames, 4, 4))
    return net.model(net.Conv(x, weights, net.weights(len(weights)) if bias is None else bias, **attrs))


def of_planes(*planes, filters=16):
    """Each plane's weights are alike, and add up to the given number."""
    return np.ones((filters, CHANNELS, 1, 1, 1)) * np.reshape(planes, (3, 1, 1)) / CHANNELS


def is_paired(model, profile, **options):
    return PAIRS in plans(convlower.compile(model, profile, **options))


@pytest.mark.parametrize("sections", [{}, HALF], ids=["float32", "float16"])
@pytest.mark.parametrize(
    "frames, begin, end, convs", [(4, 0, 0, 4), (4, 1, 1, 8), (5, 0, 0, None), (4, 2, 0, None), (3, 3, 3, None)]
)
def test_two_frames_take_four_convs(profile_of, sections, frames, begin, end, convs):
    result = lowered(layer(frames=frames, pads=[begin, 0, 0, end, 0, 0]), profile_of(sections=sections))
    assert PAIRS in plans(result) and convs in (None, ops(result.model)["Conv"])


def test_a_batch_with_groups_and_strides_in_the_plane(profile_of):
    net = Net()
    y = net.Conv(net.input(2, 64, 4, 7, 6), net.weights(32, 32, 3, 3, 2) / 8, group=2, strides=[1, 2, 1], pads=[1] * 6)
    assert PAIRS in plans(lowered(net.model(y), profile_of(sections=HALF)))


def test_its_convs_may_be_cut_up_in_turn(profile_of):
    weights = Net().weights(16, CHANNELS, 3, 3, 1) / 2
    weights[:, :, 0, 0] = 0
    limited = profile_of(sections=HALF | {"conv": {"kernel": [1], "in_channels": {"max": CHANNELS}}})
    result = lowered(layer(weights, frames=8), limited)
    assert PAIRS in plans(result) and ops(result.model)["Mul"] == 8 + 6


def test_it_is_chosen_by_its_price(profile_of):
    assert not is_paired(layer(), profile_of({"ops": ["Sub"], "cycles": {"start": 10**4}}))


@pytest.mark.parametrize("frames", [4, 5])
def test_an_odd_frame_pays_for_its_own_copy_of_the_weights(profile_of, frames):
    slow_memory = profile_of(sections={"memory": {"bytes_per_cycle": 0.1}})
    assert is_paired(layer(frames=frames), slow_memory) == (frames == 4)


def test_rk3588_takes_it_for_a_wide_layer():
    net = Net()
    y = net.Conv(net.input(1, 64, 4, 14, 14), net.weights(64, 64, 3, 3, 3) / 64, pads=[1] * 6)
    assert is_paired(net.model(y), "rk3588", verify=False)


def with_integers(operand):
    net = Net()
    operands = [net.input(1, CHANNELS, 4, 4, 4), net.weights(16, CHANNELS, 3, 1, 1), net.weights(16)]
    if operand:
        operands[operand] = net.DequantizeLinear(operands[operand].astype([np.int8, np.int32][operand - 1]), 0.5)
    else:
        operands[0] = net.rounded(operands[0], 0.125)
    return net.model(net.Conv(*operands))


def transposed():
    net = Net()
    return net.model(net.ConvTranspose(net.input(1, CHANNELS, 6, 4, 4), net.weights(CHANNELS, 16, 3, 1, 1)))


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(layer(frames=9, strides=[2, 1, 1]), id="a stride"),
        pytest.param(layer(frames=8, dilations=[2, 1, 1]), id="a dilation"),
        pytest.param(layer(np.ones((16, CHANNELS, 4, 1, 1)), frames=7), id="four planes"),
        pytest.param(layer(frames=3), id="one output"),
        pytest.param(transposed(), id="transposed"),
        pytest.param(layer(before=lambda net, x: net.Exp(x)), id="a possible infinity"),
        pytest.param(layer(dtype=np.float16), id="float16 weights"),
        pytest.param(with_integers(0), id="quantized input"),
        pytest.param(with_integers(1), id="quantized weights"),
        pytest.param(with_integers(2), id="quantized bias"),
        pytest.param(layer(of_planes(1, 1, 1) * 5e4 * CHANNELS), id="weights whose sums pass float16"),
    ],
)
def test_layers_that_it_leaves(profile_of, model):
    assert not is_paired(model, profile_of())


@pytest.mark.parametrize("options", [{"optimize": False}, {"conv3d": "slices"}])
def test_options_that_rule_it_out(profile_of, options):
    assert not is_paired(layer(), profile_of(), **options)


def test_nor_is_it_for_ideal_devices_or_those_that_quantize(profile_of):
    profile = profile_of()
    quantizing = profile.cost.model_copy(update={"single_sums": True})
    assert not is_paired(layer(), profile.model_copy(update={"cost": quantizing}))
    assert not is_paired(layer(), profile.model_copy(update={"timing": None}))


@pytest.mark.parametrize(
    "planes, levels, bias",
    [
        pytest.param((0.1, 0.1, 0.1), (1, 1, 1, 1), 0, id="a sum of frames"),
        pytest.param((0.1, 0.1, 0.1), (1, -1, -1, 1), 0, id="a difference of frames"),
        pytest.param((1.4, 0.4, 0.1), (-0.6, 0.4, 1, -1), 0, id="the first Conv"),
        pytest.param((0.1, 0.4, 1.4), (-1, 1, 0.4, -0.6), 0, id="the last Conv"),
        pytest.param((1, 0.1, 1), (-1, 1, 1, -1), 0, id="the mean"),
        pytest.param((1, -0.1, 1), (-1, -1, 1, 1), 0, id="the slope"),
        pytest.param((0.9, 0.1, 0.9), (-1, 1, 1, -1), 30_000, id="the mean with the bias"),
    ],
)
def test_no_added_tensor_overflows(profile_of, planes, levels, bias):
    model = layer(of_planes(*planes), np.full(16, float(bias)))
    x = np.float32(np.ones((1, CHANNELS, 4, 4, 4)) * np.reshape(levels, (4, 1, 1)) * 65_000)
    result = lowered(model, profile_of(sections=HALF))
    assert PAIRS in plans(result) and max(peaks(model, {"x": x}).values()) <= LARGEST
    assert max(peaks(result.model, result.to_lowered({"x": x})).values()) <= LARGEST


def factors(result):
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in result.model.graph.initializer}
    muls = (constants[node.input[1]] for node in result.model.graph.node if node.op_type == "Mul")
    return {tuple(each.ravel().tolist()[:2]) for each in muls}


@pytest.mark.parametrize(
    "planes, before, wanted",
    [
        ((1, 1, 1), lambda net, x: net.Tanh(x), set()),
        ((3, 1, 1), lambda net, x: x, {(1 / 2,), (8, 8)}),
        ((3, -1, 1), lambda net, x: net.Relu(x), {(1 / 2,), (4, 4)}),
        ((1, -1, 3), lambda net, x: net.Neg(net.Relu(x)), {(1 / 2,), (4, 4)}),
        ((-1, -2, -1.5), lambda net, x: net.Relu(x), {(1 / 2,), (8, 8)}),
        ((0.1, 0.1, 0.1), lambda net, x: x, {(1 / 2,), (2, 2)}),
        ((128, 1, 1), lambda net, x: x, {(1 / 16,), (256, 256)}),
    ],
    ids=["bounded", "unbounded", "positive", "negative", "negative weights", "weak", "the most"],
)
def test_it_scales_no_more_than_it_must(profile_of, planes, before, wanted):
    result = lowered(layer(of_planes(*planes), np.zeros(16), before=before), profile_of(sections=HALF))
    assert PAIRS in plans(result) and factors(result) == wanted


def test_it_is_not_used_where_scaling_would_cost_digits(profile_of):
    assert not is_paired(layer(of_planes(129, 1, 1), np.zeros(16)), profile_of(sections=HALF))


def test_a_weak_filter_keeps_its_digits_beside_a_strong_one(profile_of):
    weights = of_planes(100, 1, 1)
    weights[0] = np.random.default_rng(0).uniform(1e-4, 2e-4, weights[0].shape)
    model = layer(weights, np.zeros(16))
    result, feed = lowered(model, profile_of(sections=HALF)), noise(model)
    for each in result.model.graph.initializer:
        if (array := onnx.numpy_helper.to_array(each)).dtype == np.float32:
            each.CopyFrom(onnx.numpy_helper.from_array(array.astype(np.float16).astype(np.float32), each.name))
    (got,), (want,) = run_lowered(result, feed).values(), run(model, feed).values()
    assert PAIRS in plans(result)
    assert_close(got[:, 0], want[:, 0], 5e-4)


@pytest.mark.parametrize(("zeros", "paired"), [(CHANNELS // 4 - 1, True), (CHANNELS // 4, False)])
def test_pruned_weights_keep_their_zeros(profile_of, zeros, paired):
    weights = Net().weights(16, CHANNELS, 3, 1, 1)
    weights[:, :zeros, 0], weights[:, zeros : 2 * zeros, 1], weights[:, 2 * zeros : 3 * zeros, 2] = 0, 0, 0
    assert is_paired(layer(weights), profile_of()) == paired
