"""The forms that clips take where cycles were fitted."""

import numpy as np
import pytest
from costs.test_choices import plans
from support.harness import lowered, noise, ops, run_lowered
from support.net import Net
from support.targets import target

import convlower
from convlower.geometry import Axis
from convlower.layers import Conv
from convlower.layers.filters import Filters
from convlower.lowering import composition, pricing
from convlower.profile import OpLimits
from convlower.rules import Stage, plan, window_pass

WOVEN = "rows of the frames in turn"
DEAR_SUMS = {"ops": ["Add"], "cycles": {"start": 10**6}}
EACH_CONV = {"ops": ["Conv"], "cycles": {"start": 10**6}}
DEAR_DENSE = {"ops": ["Conv"], "when": {"input[1].shape[1]": {"min": 2}}, "cycles": {"start": 10**6}}


def depthwise(net, x, channels, *kernel, **attrs):
    return net.conv(x, channels, 1, *kernel, group=channels, **attrs)


@pytest.mark.parametrize(
    "kernel, attrs",
    [
        ((3, 3, 3), {"pads": [1] * 6}),
        ((3, 3, 3), {}),
        ((3, 2, 1), {"pads": [2, 0, 0, 0, 0, 0]}),
        ((2, 3, 2), {"pads": [1, 2, 0, 0, 1, 1], "strides": [2, 2, 1]}),
        ((2, 2, 3), {"pads": [1, 0, 1, 1, 3, 1], "dilations": [2, 3, 1]}),
    ],
)
def test_a_depthwise_layer_takes_each_frame_in_one_sum(timed, kernel, attrs):
    net = Net()
    model = net.model(depthwise(net, net.input(1, 4, 4, 7, 6), 4, *kernel, **attrs))
    result = lowered(model, timed(DEAR_SUMS, DEAR_DENSE))
    assert WOVEN in plans(result) and "Add" not in ops(result.model)


@pytest.mark.parametrize("frames, pads, is_woven", [(6, 1, True), (7, 1, False), (4, 3, False)])
def test_long_clips_are_not_woven_nor_those_with_a_frame_of_padding_alone(timed, frames, pads, is_woven):
    net = Net()
    model = net.model(depthwise(net, net.input(1, 4, frames, 5, 5), 4, 3, 3, 3, pads=[pads, 1, 1] * 2))
    assert (WOVEN in plans(lowered(model, timed(DEAR_SUMS, DEAR_DENSE)))) == is_woven


@pytest.mark.parametrize("is_also_an_output", [False, True])
def test_a_layer_leaves_the_form_that_its_only_reader_wants(is_also_an_output):
    net = Net()
    wide = net.Relu(net.conv(net.input(1, 96, 4, 10, 10), 216, 96, 1, 1, 1))
    model = net.model(depthwise(net, wide, 216, 3, 3, 3, pads=[1] * 6), *[wide] * is_also_an_output)
    first = lowered(model, convlower.load_target("rk3588")).report.layers[0]
    assert (WOVEN in first.outcome) != is_also_an_output


def test_a_layer_is_not_refused_for_the_steps_that_its_reader_takes(monkeypatch):
    net = Net()
    y = net.Relu(net.conv(net.input(1, 4, 3, 12, 12), 4, 4, 1, 1, 1))
    model = net.model(net.conv(y, 8, 4, 3, 7, 7, pads=[1, 3, 3] * 2))
    monkeypatch.setattr(pricing, "MAX_STEPS", 60)
    lowered(model, convlower.load_target("rk3588"), twice=False)


def factored(between=lambda net, y: y, before=lambda net, x: x, scale=1, filters=16, dtype=np.float32):
    """In space and then in time. With frames as channels, each is one Conv."""
    net = Net(dtype=dtype)
    y = net.Conv(before(net, net.input(1, 4, 2, 8, 8)), net.weights(8, 4, 1, 3, 3) * scale, net.weights(8))
    return net.model(net.Conv(between(net, y), net.weights(filters, 8, 2, 1, 1) * scale, net.weights(filters)))


def convs(model, timed, **options):
    one_at_a_time = {"ops": ["Conv"], "cycles": {"start": 1000, "compute": 1}}
    return ops(lowered(model, timed(one_at_a_time), **options).model)["Conv"]


def test_two_layers_with_nothing_between_them_become_one(timed):
    assert convs(factored(), timed) == 1


@pytest.mark.parametrize(
    "model",
    [
        factored(between=lambda net, y: net.Relu(y)),
        factored(before=lambda net, x: net.Exp(x)),
        factored(scale=np.float32(3000)),
        factored(scale=np.float32(1e-4)),
        factored(filters=256),
    ],
    ids=["an activation", "a possible infinity", "weights past float16", "weights below it", "dearer"],
)
def test_they_stay_two(timed, model):
    assert convs(model, timed) > 1


def test_weights_are_not_multiplied_for_a_layer_that_would_be_dearer(timed, monkeypatch):
    monkeypatch.delattr(composition, "_multiplied")
    assert convs(factored(filters=256), timed) > 1


def test_weights_in_float16_are_not_multiplied(timed):
    assert convs(factored(dtype=np.float16), timed, tolerance=2e-3) > 1


def test_layers_stay_two_without_optimization(timed):
    assert convs(factored(), timed, optimize=False) > 1


def in_each_frame(first=(8, 4, 1, 3, 3), second=(8, 8, 1, 1, 1), bias=0.0, is_also_read=False):
    """On one frame, so that each layer is one Conv in any form."""
    net = Net()
    y = net.Conv(net.Relu(net.input(1, 4, 1, 8, 8)), net.weights(*first), [bias] + [1.0] * 7, group=4 // first[1])
    z = net.conv(y, *second, group=8 // second[1])
    return net.model(z, *[y] * is_also_read)


@pytest.mark.parametrize(
    "model, count",
    [
        (in_each_frame(), 1),
        (in_each_frame(second=(8, 4, 1, 1, 1)), 1),
        (in_each_frame(first=(8, 2, 1, 3, 3)), 2),
        (in_each_frame(second=(8, 8, 1, 3, 1)), 2),
        (in_each_frame(bias=60000.0), 2),
    ],
    ids=["dense", "groups second", "groups first", "a window second", "a bias past float16"],
)
def test_a_dense_layer_takes_in_its_only_reader_if_that_is_pointwise(timed, model, count):
    assert ops(lowered(model, timed(EACH_CONV)).model)["Conv"] == count


def test_a_filter_of_zeros_is_no_underflow(timed):
    net = Net()
    y = net.conv(net.input(1, 4, 1, 8, 8), 8, 4, 1, 3, 3)
    model = net.model(net.Conv(y, net.weights(8, 8, 1, 1, 1) * np.arange(8, dtype=np.float32).reshape(8, 1, 1, 1, 1)))
    assert ops(lowered(model, timed(EACH_CONV)).model)["Conv"] == 1


def kernels(result):
    shapes = {each.name: tuple(each.dims[2:]) for each in result.model.graph.initializer}
    return [shapes[node.input[1]] for node in result.model.graph.node if node.op_type == "Conv"]


def test_a_layer_with_two_readers_is_computed_once(timed):
    assert kernels(lowered(in_each_frame(is_also_read=True), timed(EACH_CONV))) == [(3, 3), (1, 1)]


def test_a_layer_that_was_kept_is_left_alone(timed):
    net = Net()
    model = net.model(net.conv(net.conv(net.input(1, 32, 8, 8), 32, 32, 2, 2), 32, 32, 1, 1))
    assert kernels(lowered(model, timed(EACH_CONV, sections={"conv": {"kernel": [1, 3]}}))) == [(3, 3), (1, 1)]


def test_layers_stay_two_where_no_cycles_were_fitted():
    ideal = target(array={"input_lanes": 4, "output_lanes": 8}, tensor={"rank": {"max": 4}})
    assert kernels(lowered(in_each_frame(), ideal)) == [(3, 3), (1, 1)]


def test_an_infinite_bias_stays_in_its_own_group(timed):
    model = in_each_frame(second=(8, 4, 1, 1, 1), bias=np.inf)
    result = convlower.compile(model, timed(EACH_CONV))
    (y,) = run_lowered(result, noise(model)).values()
    assert np.isfinite(y[:, 4:]).all()


@pytest.mark.parametrize(
    "limits",
    [
        {"legal_if": [{"kernel_shape": [1]}, {"output.shape[1]": [8]}]},
        {"npu_if": [{"kernel_shape": [1]}, {"output.shape[1]": [8]}, {"input.producer": ["none"]}]},
        {"legal_if": [{"kernel_shape": [1]}, {"output.shape[1]": [8]}, {"input.producer": ["none"]}]},
        {"npu_if": {"input[1].value": {"min": -3, "max": 3}}},
    ],
    ids=["illegal", "on the host behind a Relu", "illegal behind a Relu", "on the host for its weights"],
)
def test_layers_stay_two_where_the_npu_would_not_run_the_one(timed, limits):
    model, profile = in_each_frame(second=(16, 8, 1, 1, 1)), timed(EACH_CONV)
    assert kernels(lowered(model, profile)) == [(3, 3)]
    limited = profile.model_copy(update={"ops": profile.ops | {"Conv": OpLimits.model_validate(limits)}})
    assert kernels(lowered(model, limited)) == [(3, 3), (1, 1)]


def test_a_gain_within_the_error_of_the_prices_is_not_taken(timed):
    rough = EACH_CONV | {"error": 0.5}
    assert ops(lowered(in_each_frame(), timed(rough)).model)["Conv"] == 2


def test_two_convs_of_one_plan_become_one_too(timed):
    def by_detour(b, conv, x):
        plane = conv.on(conv.axes[1:])
        y = b.apply(plane, b.reshape(x, plane.in_shape))
        copy = Filters("copy", np.eye(8, dtype=np.float32)[..., None, None], None, None, None)
        copying = Conv(batch=1, groups=1, group_in=8, group_out=8, axes=(Axis(6), Axis(6)), filters=copy)
        return b.reshape(b.apply(copying, y), conv.out_shape)

    @window_pass(Conv, Stage.FORM, decisive=True)
    def detour(conv, device):
        return [plan("detour", by_detour)] * (len(conv.axes) == 3)

    net = Net()
    model = net.model(net.conv(net.input(1, 4, 1, 8, 8), 8, 4, 1, 3, 3))
    result = lowered(model, timed(EACH_CONV), passes=[detour], twice=False)
    assert "detour" in plans(result) and kernels(result) == [(3, 3)]
