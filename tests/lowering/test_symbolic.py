"""Sizes that are symbolic: no number is made up for them, and no limit is taken to hold for them."""

import pytest
from support.harness import assert_close, ops, run
from support.net import Net
from support.targets import NPU, TINY, target

import convlower
from convlower.layers import Conv
from convlower.rules import Stage, plan, window_pass

NO_BUFFERS = NPU.model_copy(update={"memory": NPU.memory.model_copy(update={"input_bytes": None})})
LAYERS = {
    "large kernel": lambda net, x: net.conv(x, 4, 4, 7, 5, pads=[3, 1, 0, 2]),
    "depthwise": lambda net, x: net.conv(x, 4, 1, 5, 5, group=4, pads=[2] * 4),
    "groups": lambda net, x: net.conv(x, 6, 2, 2, 2, group=2),
    "dilation": lambda net, x: net.conv(x, 4, 4, 3, 3, dilations=[2, 3], pads=[2, 3] * 2),
    "same": lambda net, x: net.conv(x, 4, 4, 4, 4, auto_pad="SAME_LOWER"),
    "max": lambda net, x: net.MaxPool(x, kernel_shape=[5, 5], pads=[2] * 4),
    "mean": lambda net, x: net.AveragePool(x, kernel_shape=[5, 4], pads=[1] * 4, count_include_pad=1),
}


def assert_equal_at(sizes, model, result):
    for size in sizes:
        feed = {"x": Net().weights(*size)}
        (got,), (want,) = run(result.model, feed).values(), run(model, feed).values()
        assert_close(got, want)


@pytest.mark.parametrize("profile", [NO_BUFFERS, TINY], ids=["array", "tiny"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_rewrite_holds_at_every_size(name, profile):
    net = Net()
    model = net.model(LAYERS[name](net, net.input(1, 4, "H", "W")))
    assert_equal_at([(1, 4, 5, 4), (1, 4, 9, 30), (1, 4, 731, 8)], model, convlower.compile(model, profile))


def test_one_known_axis_is_planned_as_any_other():
    net = Net()
    model = net.model(net.conv(net.input(1, 2, "L"), 2, 2, 7, pads=[3, 3]))
    assert_equal_at([(1, 2, 1), (1, 2, 50)], model, convlower.compile(model, NPU))


def test_channels_that_only_the_weights_tell():
    net = Net()
    model = net.model(net.conv(net.input(1, "C", 8, 8), 2, 2, 5, 5))
    assert_equal_at([(1, 2, 8, 8)], model, convlower.compile(model, NPU, verify=False))


def test_idle_lanes_are_filled_at_any_size():
    net = Net()
    result = convlower.compile(net.model(net.conv(net.input(1, 16, "H", "W"), 16, 1, 3, 3, group=16)), NO_BUFFERS)
    assert result.report.layers[0].outcome == "blocks of 8"


@pytest.mark.parametrize(
    "sections, limit",
    [
        ({"tensor": {"width": {"max": 8192}}}, "tensor.width"),
        ({"conv": {"input_h": {"max": 1024}}}, "conv.input_h"),
        ({"conv": {"output_w": {"min": 2}}}, "conv.output_w"),
        ({"conv": {"products": [{"of": ["input_w", "in_channels"], "max": 4096}]}}, "conv.products"),
        ({"memory": {"input_bytes": 10**6}}, "memory.input_bytes"),
    ],
)
def test_a_symbolic_size_does_not_pass_a_limit_on_size(sections, limit):
    net = Net()
    model, profile = net.model(net.conv(net.input(1, 2, "H", "W"), 2, 2, 3, 3)), target(**sections)
    found = convlower.check(model, profile, try_compile=True)
    assert {each.limit for each in found} == {limit}
    assert all("symbolic" in each.observed and "--input-shape" in each.reason for each in found)
    with pytest.raises(convlower.InputError, match="--input-shape"):
        convlower.compile(model, profile)
    assert ops(convlower.compile(model, profile, input_shapes={"x": (1, 2, 8, 8)}).model) == {"Conv": 1}


def test_nor_does_one_that_depends_on_the_data():
    net = Net()
    x = net.input(1, 2, 8, 8)
    y = net.Compress(x, net.Greater(net.ReduceMax(x, axes=[0, 1, 2], keepdims=0), 0.0), axis=3)
    with pytest.raises(convlower.NotLegalError, match="known only at run time"):
        convlower.compile(net.model(y), target(tensor={"width": {"max": 4096}}))


@pytest.mark.parametrize("stride", [3, 1000])
def test_a_stride_that_needs_the_size_asks_for_it(stride):
    net = Net()
    model = net.model(net.conv(net.input(1, 2, 1, "W"), 2, 2, 1, 3, strides=[1, stride], pads=[0, 1] * 2))
    with pytest.raises(convlower.InputError, match="--input-shape"):
        convlower.compile(model, NPU)


def test_a_rule_that_counts_from_a_symbolic_size_is_declined():
    @window_pass(Conv, Stage.REGROUP, any_size=True)
    def trimming(conv, device):
        yield plan("trimmed", lambda b, conv, x: b.apply(conv, b.slice(x, {2: range(x.shape[2] - 1)})))

    net = Net()
    model = net.model(net.conv(net.input(1, 2, "H", "W"), 2, 2, 5, 5))
    result = convlower.compile(model, TINY, passes=[trimming])
    assert "trimmed" not in result.report.layers[0].outcome
