"""Each threshold lets pass what lies just within it, and no more."""

import numpy as np
import pytest
from support.net import Net
from verification.sabotage import plus, refused, with_constant, with_record

import convlower
from convlower.verification.comparison import Comparison, Standard


@pytest.mark.parametrize(("dtype", "within", "beyond"), [(np.float32, 1e-4, 4e-4), (np.float16, 2e-3, 1.2e-2)])
def test_the_float_tolerances(dtype, within, beyond):
    source = plus(0, (40, 40), dtype)
    assert convlower.verify(source, plus(0, (40, 40), dtype, gain=1 + within)).passed
    refused(source, plus(0, (40, 40), dtype, gain=1 + beyond))


def moved(places, by=1, step=1.0, shape=(400, 20)):
    want = np.random.default_rng(0).integers(-100, 100, shape).astype(np.int8)
    got = want.copy()
    got[places] += by
    return Comparison("y", "layer", got, want, Standard(2e-4, step=step)).difference


def scattered(count):
    return np.arange(count), np.arange(count) % 20


def test_the_share_of_quantized_values_that_may_move():
    assert moved(scattered(38)).passed
    assert not moved(scattered(42)).passed


def test_no_quantized_value_may_move_by_two_steps():
    assert not moved(scattered(1), by=2).passed


def test_most_of_a_quantized_channel_may_not_move():
    assert moved((7, slice(9))).passed
    assert "most of its slice [7]" in str(moved((7, slice(11))))
    assert moved((7, slice(8)), shape=(400, 8)).passed


def test_the_share_of_labels_that_may_differ():
    assert moved(scattered(8), step=None).passed
    assert not moved(scattered(9), step=None).passed


def test_values_that_were_never_rounded_are_not_within_a_step():
    want = np.arange(100, dtype=np.float32)
    assert not Comparison("y", "layer", want + 0.3, want, Standard(2e-4, step=1)).difference.passed


def partial_sums(partial_scale=None, rounds_last=False):
    """`round(a + b)`. A lowering also rounds `a`, or the finished sum, to a scale that it calls calibrated."""
    net = Net()

    def partial(value):
        operands = net.constant(np.float32(partial_scale), "partial"), net.constant(np.int8(0))
        return net.DequantizeLinear(net.QuantizeLinear(value, *operands), *operands)

    x = net.rounded(net.input(1, 4, 16, 16), 0.05)
    a, b = net.Mul(x, 0.71), net.Mul(x, 0.33)
    total = net.Add(partial(a) if partial_scale and not rounds_last else a, b)
    operands = np.float32(0.05), np.int8(0)
    integers = net.QuantizeLinear(partial(total) if rounds_last else total, *operands)
    model = net.model(net.DequantizeLinear(integers, *operands, name="y"))
    return with_record(model, lambda record: record["calibrated"].append("partial")) if partial_scale else model


def test_the_error_that_calibration_may_cost():
    (cost,) = convlower.verify(partial_sums(), partial_sums(0.4)).calibrated
    assert 0.03 < cost.error < 0.1
    (cost,) = refused(partial_sums(), partial_sums(1.2)).calibrated
    assert 0.1 < cost.error < 0.2


def test_a_calibrated_layer_must_be_exact_without_its_roundings():
    refused(partial_sums(), with_constant(partial_sums(0.4), "c2", lambda weight: weight * 1.03))


def test_a_finished_sum_is_not_calibrated_whatever_the_record_says():
    assert not refused(partial_sums(), partial_sums(0.4, rounds_last=True)).calibrated
