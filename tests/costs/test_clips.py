"""The forms that clips take where cycles were fitted."""

import numpy as np
import pytest
from costs.test_choices import plans
from support.harness import lowered, ops
from support.net import Net

import convlower

WOVEN = "rows of the frames in turn"
DEAR_SUMS = {"ops": ["Add"], "cycles": {"start": 10**6}}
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


def factored(between=lambda net, y: y, before=lambda net, x: x, scale=1, filters=16):
    """In space and then in time. With frames as channels, each is one Conv."""
    net = Net()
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
        factored(filters=256),
    ],
    ids=["an activation", "a possible infinity", "weights past float16", "dearer"],
)
def test_they_stay_two(timed, model):
    assert convs(model, timed) > 1
