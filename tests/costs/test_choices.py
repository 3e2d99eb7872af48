"""What is rewritten for a profile with fitted cycles, and what is left alone."""

import numpy as np
import pytest
from support.harness import lowered, ops
from support.net import Net

import convlower
from convlower.device import Device, Settings
from convlower.lowering import Chooser, Objective, annotate
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model
from convlower.rules import all_passes

SLOW_MOVES = {"ops": ["Concat", "DepthToSpace", "Slice", "SpaceToDepth", "Transpose"], "cycles": {"start": 10**6}}
SLOW_POOLS = {"ops": ["AveragePool", "MaxPool"], "unless": {"kernel_shape": {"max": 3}}, "cycles": {"start": 10**5}}

SLOW_RESHAPES = {"ops": ["Reshape"], "cycles": {"start": 10**6}}


def plans(result):
    return " / ".join(layer.outcome for layer in result.report.layers)


def stem(*tail):
    """Gathering its taps takes 5 + 5 passes in place of 25."""
    net = Net()
    y = net.conv(net.input(1, 3, 16, 16), 16, 3, 5, 5, pads=[2] * 4)
    for weights in tail:
        y = net.conv(y, *weights)
    return net.model(y)


@pytest.mark.parametrize(("error", "rewritten"), [(0.5, True), (0.7, False)])
def test_a_layer_must_gain_more_than_the_errors_of_both_forms(timed, error, rewritten):
    profile = timed(SLOW_MOVES, {"ops": ["Conv"], "cycles": {"compute": 1}, "error": error})
    assert ("gathered" in plans(lowered(stem(), profile))) == rewritten


@pytest.mark.parametrize(("error", "rewritten"), [(0.2, True), (0.3, False)])
def test_the_whole_network_must_gain_more_than_the_error(timed, error, rewritten):
    """With the second layer, 25 + 48 passes become 10 + 48."""
    assert ("gathered" in plans(lowered(stem((768, 16, 1, 1)), timed(SLOW_MOVES, error=error)))) == rewritten


def test_errors_do_not_hold_back_a_bold_choice(timed):
    profile = timed(SLOW_MOVES, {"ops": ["Conv"], "cycles": {"compute": 1}, "error": 9}, error=9)
    graph, device = read_graph(load_model(stem())), Device(profile, Settings(17, 17, cautious=False))
    plan = Chooser(graph, annotate(graph, device), device, all_passes(), Objective(profile, 100)).choose()
    assert plan.cost.cycles == 10 * 256


def test_rewrites_keep_clear_of_what_the_profile_avoids(timed):
    avoid = [{"ops": ["Conv"], "when": {"kernel_shape[0]": [1]}}, {"ops": ["Conv"], "when": {"kernel_shape[1]": [1]}}]
    result = lowered(stem((16, 16, 1, 1)), timed(SLOW_MOVES, sections={"avoid": avoid}))
    assert "5 rows" not in plans(result)
    assert "5 columns" not in plans(result)
    assert not result.report.host
    assert not result.report.unknown_place


@pytest.mark.parametrize("seed", range(20))
def test_gathered_taps_are_exact(timed, seed):
    net = Net(seed=seed)
    channels, kernel = int(net.rng.integers(1, 7)), net.rng.integers(4, 10, 2).tolist()
    attrs = {name: net.rng.integers(1, 3, 2).tolist() for name in ("strides", "dilations")}
    x = net.input(1, channels, 23, 20)
    y = net.conv(x, 64, channels, *kernel, pads=net.rng.integers(0, 6, 4).tolist(), **attrs)
    assert "gathered" in plans(lowered(net.model(y), timed(SLOW_MOVES), twice=False))


@pytest.mark.parametrize("attrs", [{"pads": [0, 3, 0, 3]}, {"pads": [0, 1, 0, 0], "dilations": [1, 2]}])
def test_neighbouring_taps_are_gathered_with_the_stride(timed, attrs):
    net = Net()
    model = net.model(net.conv(net.input(1, 3, 6, 41), 32, 3, 1, 7, strides=[1, 2], **attrs))
    assert "4 neighbouring columns" in plans(lowered(model, timed(SLOW_MOVES, least_passes=2)))


def test_gathered_taps_are_exact_in_integers(timed):
    net = Net()
    weights = net.DequantizeLinear(net.weights(16, 3, 5, 5).astype(np.int8), np.float32(0.25))
    y = net.Conv(net.rounded(net.input(1, 3, 16, 16), 0.5, 3), weights, pads=[2] * 4)
    assert "gathered" in plans(lowered(net.model(net.rounded(y, 1)), timed(SLOW_MOVES), tolerance=0))


@pytest.mark.parametrize(("group", "strides"), [(1, [1, 1, 1]), (2, [2, 1, 2]), (4, [1, 2, 2])])
def test_a_thin_clip_has_its_depth_as_channels_from_input_to_output(timed, group, strides):
    net = Net()
    y = net.conv(net.input(1, 4, 4, 6, 6), 4, 4 // group, 3, 1, 1, pads=[1, 0, 0] * 2, group=group, strides=strides)
    result = lowered(net.model(y), timed(SLOW_MOVES))
    assert ops(result.model) == {"Conv": 1}
    assert [each.shape[1] for each in result.report.io] == [16, 16 // strides[0]]


@pytest.mark.parametrize(
    ("op", "attrs", "plan"),
    [
        ("MaxPool", {"kernel_shape": [5, 4], "pads": [2, 3, 1, 0], "strides": [2, 1]}, "two shorter pools"),
        ("MaxPool", {"kernel_shape": [7, 7], "pads": [3] * 4}, "two shorter pools"),
        ("AveragePool", {"kernel_shape": [9, 6], "pads": [4, 2, 3, 1], "count_include_pad": 1}, "means of 3x2"),
        ("AveragePool", {"kernel_shape": [9, 5], "strides": [1, 2]}, "means of 3x1"),
    ],
)
def test_slow_pools_are_shortened(timed, op, attrs, plan):
    net = Net()
    model = net.model(net.node(op, net.input(1, 16, 12, 11), **attrs))
    assert plan in plans(lowered(model, timed(SLOW_MOVES, SLOW_POOLS, SLOW_RESHAPES, largest_kernel=3)))


def test_a_large_mean_may_take_its_spread_taps_axis_by_axis(timed):
    net = Net()
    model = net.model(net.AveragePool(net.input(1, 16, 12, 11), kernel_shape=[9, 9], pads=[4] * 4, count_include_pad=1))
    profile = timed(SLOW_MOVES, SLOW_POOLS, SLOW_RESHAPES, largest_kernel=3)
    assert "then of those by axis" in plans(lowered(model, profile))


@pytest.mark.parametrize(("side", "expected"), [(64, (1, 16, 64, 64)), (65, (65, 65))])
def test_a_small_mean_has_border_factors_for_each_channel_where_broadcasting_is_dear(timed, side, expected):
    net = Net()
    model = net.model(net.AveragePool(net.input(1, 16, side, side), kernel_shape=[3, 3], pads=[1] * 4))
    broadcasts = {"ops": ["Mul"], "unless": {"broadcast": ["none"]}, "cycles": {"start": 10**6}}
    profile = timed(broadcasts, sections={"ops": {"AveragePool": {"legal_if": {"count_include_pad": True}}}})
    assert [tuple(each.dims) for each in lowered(model, profile).model.graph.initializer] == [expected]


def test_a_large_mean_goes_by_axes_where_each_tap_counts(timed):
    net = Net()
    model = net.model(net.AveragePool(net.input(1, 16, 12, 11), kernel_shape=[5, 7], pads=[2, 3, 1, 3]))
    profile = timed({"ops": ["AveragePool"], "cycles": {"compute": 1}}, largest_kernel=3)
    assert "columns, then rows" in plans(lowered(model, profile))


def test_a_slow_mean_is_one_conv_where_its_halves_would_be_rounded(timed):
    net = Net()
    model = net.model(net.AveragePool(net.input(1, 16, 12, 11), kernel_shape=[4, 6]))
    profile = timed(SLOW_MOVES, SLOW_POOLS, SLOW_RESHAPES, largest_kernel=3)
    rounding = profile.model_copy(update={"cost": profile.cost.model_copy(update={"single_sums": True})})
    assert len(lowered(model, profile).model.graph.node) > 1
    assert ops(lowered(model, rounding).model) == {"Conv": 1}


def test_a_rewrite_is_given_up_if_its_weights_would_not_fit_where_the_source_s_do():
    net = Net()
    model = net.model(net.conv(net.input(1, 16, 64, 64), 16, 1, 3, 3, group=16))
    roomy = convlower.Target(name="roomy", array={"input_lanes": 8, "output_lanes": 8})
    tight = convlower.Target(**roomy.model_dump(exclude_unset=True), memory={"total_weight_bytes": 160})
    assert lowered(model, roomy).report.after.weight_bytes > lowered(model, tight).report.after.weight_bytes


def test_a_slow_kernel_is_cut(timed):
    net = Net()
    model = net.model(net.conv(net.input(1, 32, 8, 8), 16, 32, 5, 5, pads=[2] * 4))
    slow = {"ops": ["Conv"], "when": {"kernel_shape": {"min": 4}}, "cycles": {"compute": 9}}
    assert "pieces of 3x3 added" in plans(lowered(model, timed(slow, largest_kernel=3)))
    assert plans(lowered(model, timed(slow))) == "kept"


def test_a_stride_that_the_vendor_would_overshoot_is_split(timed):
    net = Net()
    model = net.model(net.conv(net.input(1, 32, 8, 8), 16, 32, 4, 4, strides=[4, 4]))
    assert "stride phases" in plans(lowered(model, timed(largest_stride=2)))
    assert plans(lowered(model, timed())) == "kept"


@pytest.mark.parametrize("count_include_pad", [0, 1])
def test_a_mean_of_a_clip_needs_no_frames(timed, count_include_pad):
    net = Net()
    attrs = {"kernel_shape": [3, 3, 3], "pads": [1] * 6, "strides": [2, 1, 1], "count_include_pad": count_include_pad}
    model = net.model(net.AveragePool(net.input(1, 4, 5, 6, 6), **attrs))
    result = lowered(
        model,
        timed(
            SLOW_MOVES,
            {"ops": ["Conv"], "unless": {"kernel_shape": [1]}, "cycles": {"start": 999}},
            {"ops": ["Reshape"], "cycles": {"start": 999}},
        ),
    )
    assert "frames as channels" in plans(result)


def test_frames_are_not_joined_for_their_mean(timed):
    net = Net()
    y = net.GlobalAveragePool(net.conv(net.input(1, 32, 4, 6, 6), 32, 32, 3, 3, 3, pads=[1] * 6))
    assert "mean of parts" in plans(lowered(net.model(y), timed(), conv3d="slices"))


def test_the_cheaper_spelling_of_a_permutation_is_taken(timed):
    net = Net()
    pieces = net.Reshape(net.input(1, 32, 4, 4), np.array([1, 8, 2, 2, 4, 4]))
    model = net.model(net.Reshape(net.Transpose(pieces, perm=[0, 1, 4, 2, 5, 3]), np.array([1, 8, 8, 8])))
    assert "DepthToSpace" in ops(lowered(model, timed()).model)
    assert "DepthToSpace" not in ops(lowered(model, timed({"ops": ["DepthToSpace"], "cycles": {"start": 999}})).model)


@pytest.mark.parametrize("profile", ["rk3588", "rv1106"])
def test_sound_that_the_device_takes_is_left_alone(profile):
    net = Net()
    y = net.conv(net.Relu(net.conv(net.input(1, 1, 16000), 16, 1, 10, strides=[5])), 16, 16, 3, strides=[2])
    assert plans(convlower.compile(net.model(y), profile, verify=False)) == "kept / kept / kept"


def test_the_taps_of_a_clip_are_gathered_once_for_all_its_frames(timed):
    net = Net()
    y = net.conv(net.input(1, 3, 24, 9, 14), 64, 3, 3, 5, 7, pads=[1, 2, 3] * 2, strides=[1, 2, 2])
    no_pairs = timed({"ops": ["Sub"], "cycles": {"start": 10**6}}, habits=["concat_as_sum"])
    assert plans(lowered(net.model(y), no_pairs, twice=False)).startswith("7 columns gathered")
