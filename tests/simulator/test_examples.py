"""The worked examples of docs/cost-model.md."""

import numpy as np
import pytest
from simulator.cases import device, integers, layer

import convlower
from convlower.simulator import simulate


@pytest.mark.parametrize(("depthwise", "cycles"), [("one_lane", 288), ("channels", 144), ("windows", 36)])
def test_two_depthwise_channels_on_eight_lanes(depthwise, cycles):
    """A 6x6 channel has 16 windows of 9 taps: 144 cycles alone, and 18 when eight lanes take a window each."""
    model = layer((1, 2, 6, 6), integers(2, 1, 3, 3), group=2)
    totals = simulate(model, device(1, 8, depthwise)).totals
    assert (totals.compute_cycles, totals.multiplications) == (cycles, 288)


def test_regrouping_by_windows_fills_channel_lanes():
    target = device(1, 8, "channels")
    model, inputs = layer((1, 2, 6, 6), integers(2, 1, 3, 3), group=2), {"x": integers(1, 2, 6, 6)}
    result = convlower.compile(model, target)
    before, after = (simulate(each, target, inputs=inputs) for each in (model, result.model))
    assert result.report.layers[0].outcome.startswith("windows")
    assert (before.totals.compute_cycles, after.totals.compute_cycles) == (144, 36)
    np.testing.assert_array_equal(after.values["y"], before.values["y"])


def test_four_rounds_of_eighteen_units():
    (conv,) = simulate(layer((1, 1, 6, 6), integers(1, 1, 3, 3)), device()).layers
    weights_and_output = 9 + 16
    assert (conv.rounds, conv.round_units) == (4, 18)
    assert (conv.bytes_moved, conv.im2col_bytes) == (36 + weights_and_output, 144 + weights_and_output)


@pytest.mark.parametrize(("size", "dataflow"), [((6, 20), "columns"), ((20, 6), "rows")])
def test_rounds_go_the_way_that_holds_less(size, dataflow):
    (conv,) = simulate(layer((1, 2, *size), integers(4, 2, 3, 3)), device()).layers
    assert (conv.dataflow, conv.rounds, conv.round_units) == (dataflow, 18, 18)


def test_lines_between_windows_are_not_fetched():
    (conv,) = simulate(layer((1, 1, 7, 7), integers(1, 1, 1, 1), strides=[2, 2]), device()).layers
    assert conv.bytes_moved == 4 * 7 + 1 + 16


def test_a_pass_waits_for_its_fullest_filter():
    weights = np.zeros((2, 8, 1, 1), np.float32)
    weights[0, [0, 3, 4, 6, 7]], weights[1, 5] = 1, 2
    totals = simulate(layer((1, 8, 2, 2), weights), device(2, 2, zero_skip=True)).totals
    assert (totals.compute_cycles, totals.multiplications) == (3 * 4, 6 * 4)


def test_a_large_depthwise_kernel_beats_blocks_fourfold():
    target, channels, shape = device(32, 32), 32, (1, 32, 56, 56)
    weights = integers(channels, 1, 31, 31)
    blocks = layer(shape, weights * np.eye(channels, dtype=np.float32)[:, :, None, None], pads=[15] * 4)
    lowered = convlower.compile(layer(shape, weights, group=channels, pads=[15] * 4), target, verify=False).model
    as_blocks, compiled = (simulate(each, target, inputs={"x": integers(*shape)}) for each in (blocks, lowered))
    assert as_blocks.totals.compute_cycles == 56 * 56 * 31 * 31
    assert 4 * compiled.totals.compute_cycles <= as_blocks.totals.compute_cycles
    np.testing.assert_array_equal(compiled.values["y"], as_blocks.values["y"])
