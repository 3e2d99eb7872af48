"""Rounding that the source magnifies is no fault. A fault that it magnifies is one."""

import numpy as np
import pytest
from support.net import Net
from support.targets import NPU
from verification.sabotage import copy, lower, plus, refused, with_record, with_wrong_tap

import convlower
from convlower.report import wording
from convlower.verification import sensitivity


def on_the_edge(tail):
    """Every sum is a whole number but for rounding, and a third of them lie on the edge of the tail."""
    net = Net()
    x = net.Mul(net.Round(net.input(1, 3, 24, 24)), 0.1)
    return net.model(tail(net, net.Conv(x, net.weights(4, 3, 7, 7) * 10 / 3, pads=[3] * 4, name="wide")))


TAILS = {
    "floor": lambda net, y: net.Floor(y),
    "mask": lambda net, y: net.Cast(net.Greater(y, 0.0), to=1),
    "labels": lambda net, y: net.Cast(y, to=6),
    "mask, then a layer": lambda net, y: net.conv(net.Sign(y), 2, 4, 5, 5),
}


@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS)
@pytest.mark.parametrize("probes", [True, False])
def test_values_on_the_edge_of_a_threshold_pass_and_a_wrong_tap_does_not(tail, probes):
    source = on_the_edge(tail)
    lowered = lower(source) if probes else with_record(lower(source), lambda record: record["probes"].clear())
    assert convlower.verify(source, lowered).outputs[0].excused
    refused(source, with_wrong_tap(lowered, "wide"))


@pytest.fixture(scope="module")
def chaotic():
    net = Net()
    x = net.input(1, 4, 10, 10)
    for index in range(12):
        x = net.Sin(net.Conv(x, net.rng.standard_normal((4, 4, 5, 5)) / 2, pads=[2] * 4, name=f"deep{index}_"))
    source = net.model(x)
    return source, convlower.compile(source, NPU)


def test_a_network_that_magnifies_rounding_passes_and_says_so(chaotic):
    verification = chaotic[1].report.verification
    assert verification.outputs[0].error > 0.01 and verification.outputs[0].excused
    verified, end_to_end = wording.verification_remarks(verification)
    assert "e-0" in verified.text.partition("largest error")[2][:9] and "rounding alone" in end_to_end.text


@pytest.mark.parametrize("layer", ["deep0_", "deep6_", "deep11_"])
def test_a_wrong_tap_in_such_a_network_is_caught_and_alone_blamed(chaotic, layer):
    source, result = chaotic
    verification = refused(source, with_wrong_tap(copy(result.model), layer), f"first diverges at {layer} ")
    assert [each.layer for each in verification.layers if not each.passed] == [layer]


def test_a_sensitive_stretch_that_was_left_alone_does_not_excuse_the_layer_behind_it():
    net = Net()
    x = net.conv(net.input(1, 4, 10, 10), 4, 4, 5, 5, pads=[2] * 4)
    for _ in range(16):
        x = net.Sin(net.Conv(x, net.rng.standard_normal((4, 4, 3, 3)), pads=[1] * 4))
    source = net.model(net.conv(x, 4, 4, 5, 5, name="last"))
    lowered = lower(source, optimize=False)
    assert convlower.verify(source, lowered).outputs[0].excused
    refused(source, with_wrong_tap(lowered, "last"), "first diverges at last ")


@pytest.mark.parametrize("probed", [True, False])
def test_an_error_within_tolerance_that_grows_beyond_it_is_caught(probed):
    """4e-5 of the sum is ten times what rounding accounts for."""

    def centred(net, y):
        return net.Sub(y, 1000.0, name="centred")

    def claim(record):
        record["probes"] += [["sum_out", "sum", [["sum_out", [], None, []]], None, None, None]] * probed

    source = plus(1000, (30, 30), head=centred)
    assert convlower.verify(source, with_record(plus(1000.002, (30, 30), head=centred), claim)).passed
    refused(source, with_record(plus(1000.04, (30, 30), head=centred), claim), "first diverges at centred ")


def test_float16_rounding_is_one_unit_in_the_last_place():
    def centred(net, y):
        return net.Sub(y, 64.0)

    source, near, far = (plus(offset, (30, 30), np.float16, centred) for offset in (64, 64.0625, 64.375))
    assert convlower.verify(source, near).passed
    refused(source, far)


def test_an_exact_operator_excuses_nothing():
    models = []
    for op in ("Greater", "GreaterOrEqual"):
        net = Net()
        models.append(net.model(net.node(op, net.Round(net.input(30, 30)), 1.0, name="y")))
    refused(*models)


def test_means_that_lie_on_ties_pass():
    net = Net()
    x = net.AveragePool(net.rounded(net.input(1, 4, 36, 36), 0.03), kernel_shape=[2, 3], strides=[2, 3], name="y")
    source = net.model(net.rounded(x, 0.03))
    net = Net()
    x = net.AveragePool(net.rounded(net.input(1, 4, 36, 36), 0.03), kernel_shape=[2, 3], strides=[2, 3])
    lowered = net.model(net.rounded(net.Mul(x, 1.000001), 0.03))
    lowered.graph.node[-1].output[0] = lowered.graph.output[0].name = source.graph.output[0].name
    assert convlower.verify(source, lowered).layers[-1].moved > 0.02


def test_the_search_for_evidence_gives_up_on_a_plain_fault(monkeypatch):
    draws, run = [], sensitivity.run
    monkeypatch.setattr(sensitivity, "run", lambda *arguments: draws.append(1) or run(*arguments))
    refused(plus(0, (30, 30)), plus(0.1, (30, 30)))
    assert len(draws) == 2
