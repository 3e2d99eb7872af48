"""Each channel is judged on its own scale, wherever its axis is."""

import numpy as np
import pytest
from support.net import Net
from support.targets import NPU
from verification.sabotage import lower, plus, refused, with_constant

import convlower
from convlower.verification import modes


@pytest.mark.parametrize(("dtype", "ratio"), [(np.float16, 640), (np.float32, 1e4), (np.float32, 1e9)])
@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 6, 50), 1), ((1, 50, 6), 2), ((1, 6), 1), ((6,), 0), ((1, 3, 4, 4, 6), 4), ((6, 9), 0)]
)
def test_a_small_channel_that_is_lost_is_caught(dtype, ratio, shape, axis):
    along = [-1 if each == axis else 1 for each in range(len(shape))]
    right, wrong = (np.reshape([ratio] * 4 + [1, last], along) for last in (1, 0))
    source, lowered = (plus(0, shape, dtype, gain=gain) for gain in (right, wrong))
    refused(source, lowered, rf"its slice \[{':, ' * axis}5\] is off by 1.0e\+00")


def test_a_small_channel_of_an_inner_tensor_is_caught():
    net = Net()
    weights = net.weights(4, 2, 5, 5) * np.float32([1e6, 1, 1, 1]).reshape(-1, 1, 1, 1)
    source = net.model(net.ReduceSum(net.Abs(net.Conv(net.input(1, 2, 12, 12), weights, name="wide"))))
    lowered = lower(source)
    name = next(node for node in lowered.graph.node if node.op_type == "Conv").input[1]
    halved = with_constant(lowered, name, lambda w: np.where(np.abs(w) > 10, w, w / 2))
    refused(source, halved, "first diverges at wide .* its slice")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_channels_that_are_dead_or_barely_alive_or_cancelled_pass(dtype):
    net = Net(dtype=dtype)
    x = net.input(1, 2, 5, 5)
    sample = net.rng.standard_normal((1, 2, 5, 5)).astype(dtype)
    weights = net.rng.standard_normal((64, 2, 5, 5)).astype(dtype)
    bias = -(weights.astype(np.float64) * sample).sum((1, 2, 3))
    bias[:8] += np.arange(8) - 4
    source = net.model(net.Relu(net.Conv(x, weights, bias)))
    assert convlower.compile(source, NPU, inputs={"x": sample}).report.verification.passed


def test_a_value_that_is_small_by_cancellation_costs_no_second_run_of_the_models(monkeypatch):
    monkeypatch.delattr(modes, "layer_by_layer")
    net = Net()
    source = net.model(net.Conv(net.input(1, 8, 5, 5), net.rng.standard_normal((4000, 8, 5, 5))))
    assert convlower.compile(source, NPU).report.verification.outputs[0].error < 1e-5


def test_a_float16_channel_that_underflows_passes():
    gains = [[1, 2e-7]], [[1, 2.4e-7]]
    source, lowered = (plus(0, (9, 2), np.float16, gain=gain) for gain in gains)
    assert convlower.verify(source, with_constant(lowered, "c1", lambda zero: zero + 6e-8)).passed


def test_the_tail_of_a_sigmoid_is_as_exact_as_numbers_near_one():
    def by_definition(net, y):
        return net.Reciprocal(net.Add(net.Exp(net.Neg(y)), 1.0), name="y")

    source = plus([[0, -22]], (50, 2), head=lambda net, y: net.Sigmoid(y, name="y"))
    assert convlower.verify(source, plus([[0, -22]], (50, 2), head=by_definition)).passed


def test_small_scores_behind_a_sigmoid_are_still_judged():
    source, lowered = (plus([[0, low]], (50, 2), head=lambda net, y: net.Sigmoid(y)) for low in (-11, -12))
    refused(source, lowered, r"its slice \[:, 1\]")
