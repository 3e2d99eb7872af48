"""Channels that are idle in one layer, but that a residual Add, another reader or the caller still needs.

zero input channels  ->  Slice the others out, and convolve those
zero filters         ->  convolve with the others, Pad the gaps back in, and Add their constants
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product

import numpy as np

from convlower.build import Builder, Tensor, View
from convlower.build.nodes import dequantize
from convlower.device import Device
from convlower.geometry import consecutive
from convlower.graph.ir import Array
from convlower.layers import Conv
from convlower.layers.filters import Filters
from convlower.rules import Plan, Stage, plan, window_pass

from .constants import VARIES, Operand, evaluated, quantized
from .linear import in_use

SMALLEST_GAP = 1 / 16  # Of the channels. Each gap takes nodes, so shorter ones are computed.


@window_pass(Conv, Stage.WEIGHTS)
def skip_gaps(conv: Conv, device: Device) -> Iterator[Plan]:
    if conv.filters is None or conv.groups > 1 or not conv.finite_input or not device.settings.optimize:
        return
    weights = conv.filters.values.reshape(1, conv.out_channels, conv.in_channels, -1)
    levels = _levels(conv, conv.filters, in_use(weights), device.settings.source_opset)
    whole = (range(conv.out_channels),), (range(conv.in_channels),)
    cut = tuple(runs_in_use(np.isnan(levels))), tuple(runs_in_use(in_use(weights.swapaxes(1, 2))))
    for filters, channels in dict.fromkeys(product(*zip(whole, cut, strict=True))):
        if (filters, channels) != whole:
            label = f"zeros skipped, leaving {sum(map(len, filters))} filters on {sum(map(len, channels))} channels"
            yield plan(label, _skipping, filters, channels, levels)


def runs_in_use(used: Array) -> list[range]:
    """What is left of the channels without the gaps that are worth cutting: one channel at least."""
    edges = np.flatnonzero(np.diff(used, prepend=True, append=True)).reshape(-1, 2)
    gaps = edges[edges[:, 1] - edges[:, 0] >= SMALLEST_GAP * len(used)]
    bounds = [0, *gaps.ravel().tolist(), len(used)]
    return list(filter(None, map(range, bounds[::2], bounds[1::2]))) or [range(1)]


def _levels(conv: Conv, filters: Filters, live: Array, opset: int) -> Array:
    """What each zero filter gives; in a quantized layer, in steps from the zero point."""
    levels = np.where(live, VARIES, 0 if filters.bias is None else Operand(filters.bias, filters.bias_scales).real)
    if not conv.quantized:
        return levels
    if conv.epilogue is None:
        return np.full(len(live), VARIES)  # The gaps could only be filled in float.
    for op, attrs in conv.epilogue.activations:
        levels = evaluated(op, attrs, [levels], opset)
    return quantized(levels, conv.epilogue.quant) - conv.epilogue.quant.zero


def _skipping(
    b: Builder, conv: Conv, x: Tensor, filters: Sequence[range], channels: Sequence[range], levels: Array
) -> Tensor:
    rows, columns = (np.fromiter(chain(*runs), int) for runs in (filters, channels))
    narrow = replace(conv, group_out=len(rows), group_in=len(columns), filters=_taken(conv.filters, rows, columns))
    y = _spread(b, b.apply(narrow, b.concat(b.split(x, 1, channels), 1)), filters, conv.out_channels)
    missing = levels.copy()
    missing[rows] = 0
    if not missing.any():
        return y
    if (quant := y.quant) is None:
        value = b.constant(missing.reshape(1, -1, 1, 1), y.dtype, "constants")
    else:
        value = dequantize(b, b.constant(missing.reshape(1, -1, 1, 1) + quant.zero, quant.dtype), quant, y.dtype)
    constants = View(value, (1, len(missing), *[1] * len(conv.axes)))
    return b.fake_quantize(b.elementwise("Add", y, constants), quant)


def _taken(filters: Filters | None, rows: Array, columns: Array) -> Filters | None:
    if filters is None:
        return None
    scales, bias_scales = (each and each.select(rows) for each in (filters.scales, filters.bias_scales))
    bias = None if filters.bias is None else filters.bias[rows]
    return Filters.stored(filters.name, filters.stored_values[np.ix_(rows, columns)], scales, bias, bias_scales)


def _spread(b: Builder, y: Tensor, runs: Sequence[range], total: int) -> Tensor:
    """Put the channels of `y` at `runs`, with zeros between. Every other part takes the gaps on both its sides."""
    parts = b.split(y, 1, consecutive(map(len, runs)))
    gaps = np.diff([0, *(edge for run in runs for edge in (run.start, run.stop)), total])[::2].tolist()
    pads = [(0, 0) if index % 2 else (gaps[index], gaps[index + 1]) for index in range(len(runs))]
    pads[-1] = (pads[-1][0], gaps[-1])
    return b.concat([b.pad(part, {1: pad}) for part, pad in zip(parts, pads, strict=True)], 1)
