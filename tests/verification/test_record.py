"""The record says where to look, and cannot make a verdict milder."""

import numpy as np
import pytest
from support.net import Net
from support.targets import NPU
from verification.sabotage import copy, lower, network, plus, refused, with_record, with_wrong_tap

import convlower

SHAPE = (1, 4, 8, 8)


def probe(tensor, piece=None, step=None, channels=None, zero=None):
    return [tensor, "layer", [[piece or tensor, [], None, []]], step, channels, zero]


@pytest.mark.parametrize(
    "claim",
    [
        probe("sum_out", step=1e9),
        probe("sum_out", step=1e9, zero=0),
        probe("sum_out", "mul0_out", step=1.0),
        probe("sum_out", channels=[]),
        probe("sum_out", "nowhere"),
    ],
)
def test_no_probe_excuses_a_wrong_output(claim):
    lowered = with_record(plus(0.01, SHAPE), lambda record: record["probes"].append(claim))
    assert not refused(plus(0, SHAPE), lowered).quantized


def test_a_false_step_does_not_excuse_a_quantized_layer():
    def coarsen(record):
        for each in record["probes"]:
            each[3] = 1e9

    source = network("ArgMax", quantized=True)
    refused(source, with_record(with_wrong_tap(lower(source), "second"), coarsen), "first diverges at second ")


def test_a_float_model_has_no_calibrated_sums():
    net = Net()
    lowered = net.model(net.Add(net.rounded(net.input(*SHAPE), 0.05), 0.0, name="sum"))
    refused(plus(0, SHAPE), with_record(lowered, lambda record: record["calibrated"].append("c0")))


@pytest.mark.parametrize("head", [lambda net, y: net.ArgMax(y, axis=1), lambda net, y: net.Greater(y, 9.0)])
def test_what_a_head_hides_is_compared_without_any_probe(head):
    refused(plus(0, SHAPE, head=head), plus(0.1, SHAPE, head=head), "first diverges at sum ")


@pytest.mark.parametrize("kernel", [3, 7])
def test_a_changed_layer_is_compared_without_any_probe(kernel):
    net = Net()
    source = net.model(net.Mul(net.conv(net.input(*SHAPE), 4, 4, kernel, kernel, name="muted"), 0.0))
    lowered = with_record(lower(source, optimize=False), lambda record: record["probes"].clear())
    assert len(convlower.verify(source, lowered).layers) == (kernel == 7)
    refused(source, with_wrong_tap(lowered, "muted"), "first diverges at muted ")


@pytest.fixture(scope="module")
def chain():
    net = Net()
    x = net.Relu(net.conv(net.input(2, 4, 3, 6, 6), 4, 4, 3, 3, 3, pads=[1] * 6, name="volume"))
    source = net.model(net.ArgMax(net.Flatten(net.Min(x, -1.0)), axis=1), net.Neg(net.Mul(x, 0.0)))
    first = lower(source, "k230")
    return source, first, lower(first, "k210")


def test_each_model_of_a_chain_verifies_against_each_before_it(chain):
    source, first, second = chain
    assert "volume" in {each.layer for each in convlower.verify(source, second).layers}
    assert convlower.verify(first, second).layers


def test_a_fault_of_the_second_compile_is_traced_to_the_originals_layer(chain):
    source, _, second = chain
    refused(source, with_wrong_tap(copy(second), "volume"), "first diverges at volume ")


def test_two_lowerings_of_one_source_are_compared_by_their_outputs(chain):
    source, first, _ = chain
    assert convlower.verify(first, lower(source, NPU)).passed


def test_a_second_compile_by_version_0_1_keeps_its_probes(chain):
    _, first, second = chain
    older = with_record(second, lambda record: record.pop("earlier"))
    assert len(convlower.verify(first, older).layers) == len(convlower.verify(first, second).layers)
    assert np.any([each.layer.startswith("volume") for each in convlower.verify(first, older).layers])
