"""Two output frames from four 2-D Convs in place of six: Winograd's F(2,3) along depth.

With planes g0, g1, g2, and the frames a, b, c, d that the two outputs read:

    mean  = conv(b + c, (g0 + g1 + g2) / 2)        y0 = conv(c - a, -g0) + (mean + slope)
    slope = conv(c - b, (g0 - g1 + g2) / 2)        y1 = conv(b - d, -g2) + (mean - slope)

In float16 the frames and the weights are first divided by powers of two, so that no sum can overflow.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from convlower.build import Builder, Tensor, View
from convlower.build.sums import HARMLESS_HEADROOM
from convlower.device import Device
from convlower.geometry import Axis
from convlower.graph.intervals import Range
from convlower.graph.ir import Array
from convlower.layers import Conv
from convlower.layers.descriptions import LARGEST_HALF
from convlower.layers.filters import Filters
from convlower.rules import Plan, Stage, plan, window_pass

from .depth import frames, stack

_SPARSE = 0.75  # The share of weights that are not zero.


class Divisors(NamedTuple):
    """Powers of two. The weights take the part of each filter's that the frames do not."""

    of_frames: int
    of_results: Array  # One for each filter, so that a weak one does not lose its digits for a strong one's sake.


@window_pass(Conv, Stage.WEIGHTS)
def frames_in_pairs(conv: Conv, device: Device) -> Iterator[Plan]:
    """It trades multiplications for passes over the frames, which only fitted cycles can weigh."""
    if device.target.timing is None or not device.settings.optimize or device.settings.conv3d != "auto":
        return
    if len(conv.axes) != 3 or conv.transposed or not _paired_outputs(conv.axes[0]):
        return
    if conv.quantized or device.target.cost.single_sums or not conv.finite_input:
        return  # Its terms cancel, which neither 8 bits nor infinities allow.
    filters = conv.filters
    if filters is None or filters.values.dtype != np.float32 or filters.bias_scales is not None:
        return  # Sums of narrower weights would be rounded a second time.
    if np.count_nonzero(filters.values) <= _SPARSE * filters.values.size:
        return  # Sums of its planes would fill in the zeros that pruning made.
    if filters.gain + filters.largest_bias <= LARGEST_HALF and (divisors := _divisors(filters, conv.input_range)):
        yield plan("frames in pairs", _in_pairs, divisors)


def _paired_outputs(depth: Axis) -> range:
    """An even run of outputs, in each pair of which the two middle frames are not padding."""
    if (depth.kernel, depth.stride, depth.dilation) != (3, 1, 1):
        return range(0)
    first, stop = max(depth.pad_begin - 1, 0), min(depth.size + depth.pad_begin - 1, depth.out)
    return range(first, stop - (stop - first) % 2)


def _divisors(filters: Filters, x: Range | None) -> Divisors | None:
    """None if the frames or the weights would be divided by so much that they lose digits."""
    if x is None:
        return Divisors(1, np.ones(len(filters.values)))
    low, high = np.clip(x.low, -LARGEST_HALF, 0), np.clip(x.high, 0, LARGEST_HALF)

    def reach(*planes: Array) -> Array:
        """For each filter, the most that any of the terms can add up to, where each plane reads a frame of its own."""
        weights = np.concatenate(planes, axis=1).reshape(len(filters.values), -1)
        plus, minus = (np.maximum(each, 0).sum(axis=1, dtype=np.float64) for each in (weights, -weights))
        return np.asarray(np.maximum(plus * high - minus * low, minus * high - plus * low))

    # The outer Convs; and the mean plus or minus the slope, which reaches as far as either of them does alone.
    g0, g1, g2 = np.moveaxis(filters.values, 2, 0)
    inner = reach(g1, g0 + g2) + (0 if filters.bias is None else np.abs(filters.bias))
    of_results = _power_to_fit(np.max([reach(g0, -g0), reach(g2, -g2), inner], axis=0))
    of_frames = int(max(_power_to_fit(2 * max(-low, high)), of_results.max() / HARMLESS_HEADROOM))
    return Divisors(of_frames, np.maximum(of_results, of_frames)) if of_frames <= HARMLESS_HEADROOM else None


def _power_to_fit(magnitude: Array | float) -> Array:
    return np.asarray(2 ** np.ceil(np.log2(np.maximum(magnitude / LARGEST_HALF, 1))))


def _planes(conv: Conv, divisors: Divisors) -> list[Conv]:
    """The four 2-D layers. No part of their sums can overflow. The bias goes with the mean, which each output takes."""
    plane = replace(conv, axes=conv.axes[1:], tap_mask=None, headroom=1, input_range=None)
    if (old := conv.filters) is None:
        return [plane] * 4
    factors = (1 / divisors.of_results).astype(np.float32)
    g0, g1, g2 = np.moveaxis(old.values, 2, 0) * (factors * divisors.of_frames).reshape(-1, 1, 1, 1)
    weights = -g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, -g2
    biases = None, None if old.bias is None else old.bias * factors, None, None
    return [replace(plane, filters=Filters(old.name, w, bias=bias)) for w, bias in zip(weights, biases, strict=True)]


def _in_pairs(b: Builder, conv: Conv, x: Tensor, divisors: Divisors) -> Tensor:
    depth, paired = conv.axes[0], _paired_outputs(conv.axes[0])
    first, middle, slanted, last = _planes(conv, divisors)
    reads, outputs = frames(b, x, depth.outputs(paired)), []
    scaled = {
        frame: _times(b, frame, np.asarray(1 / divisors.of_frames))
        for frame in dict.fromkeys(frame for terms in reads for _, frame in terms)
    }
    for early, late in zip(map(dict, reads[::2]), map(dict, reads[1::2]), strict=True):
        left, right = scaled[early[1]], scaled[late[1]]
        mean = b.apply(middle, b.elementwise("Add", left, right))
        slope = b.apply(slanted, b.elementwise("Sub", right, left))
        for plane, inner, outer, op in (first, right, early.get(0), "Add"), (last, left, late.get(2), "Sub"):
            shared = b.elementwise(op, mean, slope)
            own = b.apply(plane, inner if outer is None else b.elementwise("Sub", inner, scaled[outer]))
            outputs.append(_times(b, b.elementwise("Add", own, shared), divisors.of_results))
    before, after = (_unpaired(b, conv, x, run) for run in (range(paired.start), range(paired.stop, depth.out)))
    return b.concat([*before, stack(b, conv, outputs), *after], 2)


def _unpaired(b: Builder, conv: Conv, x: Tensor, outputs: range) -> list[Tensor]:
    """These frames by another plan, which needs the planes as they were beside the four new ones."""
    if not outputs:
        return []
    depth = conv.axes[0].outputs(outputs)
    b.sink.note_copies(len(depth.live_taps()) * conv.out_channels * conv.group_in * prod(conv.kernel[1:]))
    return [b.apply(conv.on_axis(0, depth), x)]


def _times(b: Builder, frame: Tensor, factors: Array) -> Tensor:
    """By one factor, or by one for each channel."""
    if (factors == 1).all():
        return frame
    return b.elementwise("Mul", frame, View.of(b.constant(factors.reshape(1, -1, 1, 1), frame.dtype)))
