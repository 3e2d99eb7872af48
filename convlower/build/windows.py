"""The verbs of window rules: run a layer, apply its pads, and move positions into channels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from convlower.build.layouts import settle
from convlower.build.nodes import emit_unchecked, move
from convlower.build.quantization import apply_epilogue
from convlower.build.slices import can_slice
from convlower.errors import Decline, NeedsOperator, NeedsSizes
from convlower.geometry import Axis
from convlower.graph.forms import Tensor, View
from convlower.graph.ir import Array, DType, Shape, Value
from convlower.layers import Conv, Layer, Pool
from convlower.layers.filters import Filters, Scales
from convlower.layers.windows import attributes, blank_weights, swap_channel_axes

if TYPE_CHECKING:
    from convlower.build.builder import Builder


def apply(b: Builder, layer: Layer, x: Tensor) -> Tensor:
    """Run a layer that may still be illegal: other rules finish it."""
    _refuse_zeros_on_infinities(layer)
    if any(min(axis.pads) < 0 for axis in layer.axes):
        layer, x = _without_crops(b, layer, x)
    assert x.shape == layer.in_shape, f"{x.shape} is no input for {layer}"
    return b.sink.run(layer, settle(b, x))


def place(b: Builder, layer: Layer, x: Tensor) -> Tensor:
    """Emit a layer as the one node it is."""
    _refuse_zeros_on_infinities(layer)
    if not b.device.takes(layer):
        raise Decline(f"the target does not take a {layer.op} of kernel {list(layer.kernel)} here")
    value, attrs = b.value(x), attributes(layer)
    if layer.op == "MaxPool":
        return View.of(move(b, layer.op, [value], layer.out_shape, **attrs))
    if not isinstance(layer, Conv):
        y = b.emit(layer.op, [value], layer.out_shape, **attrs)
    elif b.device.op_limits(layer.op) is None:
        raise NeedsOperator(layer.op)
    else:
        # Plans are priced without weights, so none can be declined for them. What they break, the audit will say.
        y = emit_unchecked(b, layer.op, [value, *_weights(b, layer, x.dtype)], layer.out_shape, **attrs)
    return apply_epilogue(b, View.of(y), layer.epilogue)


def apply_pads(b: Builder, x: Tensor, axes: Sequence[Axis], layer: Layer | None = None) -> Tensor:
    """Apply the pads and crops of `axes` to the input itself, so that the `layer`'s windows need none."""
    pads = {2 + index: axis.pads for index, axis in enumerate(axes)}
    padded = [axis for axis in axes if max(axis.pads) > 0]
    if not isinstance(layer, Pool) or layer.kind == "mean" or not padded:
        return b.pad(x, pads)
    if layer.kind == "inner_mean" or any(axis.dilation > 1 for axis in padded):
        raise Decline("no value can stand in for this pool's padding")
    # A window that reaches the padding also holds the edge, so repeating the edge leaves its maximum alone.
    return b.pad(x, pads, "edge")


def subsample(b: Builder, x: Tensor, runs: Sequence[range]) -> Tensor:
    """Keep these positions of each spatial axis. Where Slice takes no such step, a MaxPool of one tap may."""
    if len(runs) == 2 and not x.dynamic and not all(can_slice(b, run) or len(run) == 1 for run in runs):
        axes = tuple(Axis(size - run.start, 1, run.step) for size, run in zip(x.shape[2:], runs, strict=True))
        pool = Pool(batch=x.shape[0], groups=x.shape[1], axes=axes, kind="max")
        if b.device.takes(pool) and b.device.runs("MaxPool") and x.dtype.kind == "f":
            shifted = b.pad(x, {axis: (-run.start, 0) for axis, run in enumerate(runs, 2)})
            return b.slice(place(b, pool, shifted), {axis: range(len(run)) for axis, run in enumerate(runs, 2)})
    return b.slice(x, dict(enumerate(runs, 2)))


def fold(b: Builder, x: Tensor, blocks: Sequence[int], groups: int) -> Tensor:
    """Move each block of positions into channels, which in each group become (phase, channel)."""
    if x.dynamic:
        raise NeedsSizes
    batch, channels, *sizes = x.shape
    counts = [size // block for size, block in zip(sizes, blocks, strict=True)]
    pieces = b.reshape(x, (batch, groups, channels // groups, *_interleaved(counts, blocks)))
    rank = len(pieces.shape)
    phase_axes, count_axes = range(4, rank, 2), range(3, rank, 2)
    moved = b.transpose(pieces, (0, 1, *phase_axes, 2, *count_axes))
    return b.reshape(moved, (batch, channels * prod(blocks), *counts))


def unfold(b: Builder, y: Tensor, blocks: Sequence[int], shape: Shape, phases_first: bool = False) -> Tensor:
    """Move phases from channels back to positions, and crop to `shape`. By default phases vary fastest."""
    if y.dynamic:
        raise NeedsSizes
    (batch, channels), counts, rank = shape[:2], y.shape[2:], len(blocks)
    if phases_first:
        pieces, channel_axis, first_phase = (batch, *blocks, channels, *counts), rank + 1, 1
    else:
        pieces, channel_axis, first_phase = (batch, channels, *blocks, *counts), 1, 2
    phase_axes, count_axes = range(first_phase, first_phase + rank), range(rank + 2, 2 * rank + 2)
    moved = b.transpose(b.reshape(y, pieces), (0, channel_axis, *_interleaved(count_axes, phase_axes)))
    sizes = [count * block for count, block in zip(counts, blocks, strict=True)]
    return crop_to(b, b.reshape(moved, (batch, channels, *sizes)), shape)


def crop_to(b: Builder, y: Tensor, shape: Shape) -> Tensor:
    return b.slice(y, {axis: range(size) for axis, size in enumerate(shape)})


def pattern_filters(name: str, ones: Array, factor: float, like: Tensor) -> Filters:
    """Filters of zeros and ones times `factor`; for a quantized input, integers that hold them exactly."""
    if like.quant is None:
        return Filters(name, (ones * factor).astype(like.dtype))
    return Filters(name, ones.astype(np.int8), Scales(np.asarray(factor, like.dtype), np.zeros((), np.int8)))


def _refuse_zeros_on_infinities(layer: Layer) -> None:
    if isinstance(layer, Conv) and layer.zero_filled and not layer.finite_input:
        raise Decline("its input can be infinite or NaN, which weights filled with zeros would spread as NaN")


def _without_crops(b: Builder, layer: Layer, x: Tensor) -> tuple[Layer, Tensor]:
    """Crop the input, so that no rule meets a negative pad. Pads stay with the window if input is left for them."""
    kept = [(max(axis.pad_begin, 0), max(axis.pad_end, 0)) for axis in layer.axes]
    if any(axis.dynamic or axis.padded <= sum(pads) for axis, pads in zip(layer.axes, kept, strict=True)):
        kept = [(0, 0)] * len(kept)
    applied, windows = [], []
    for axis, (begin, end) in zip(layer.axes, kept, strict=True):
        applied.append(axis.with_pads(axis.pad_begin - begin, axis.pad_end - end))
        windows.append(axis.leaving_pads(begin, end))
    return layer.on(windows), apply_pads(b, x, applied, layer)


def _weights(b: Builder, conv: Conv, dtype: DType) -> list[Value]:
    filters = conv.filters
    if filters is None:
        return [blank_weights(conv, dtype)]
    values, scales = filters.stored_values, filters.scales
    if conv.transposed:
        values, scales = swap_channel_axes(values, conv.groups), scales and scales.select(slice(conv.group_out))
    operands = [_stored(b, f"{filters.name}.part", values, scales, int(conv.transposed), dtype)]
    if conv.biased and filters.bias is not None:
        operands.append(_stored(b, f"{filters.name}.bias", filters.bias, filters.bias_scales, 0, dtype))
    return operands


def _stored(b: Builder, name: str, numbers: Array, scales: Scales | None, axis: int, dtype: DType) -> Value:
    """Weights keep the form that the source gave them."""
    value = b.constant(numbers, name=name)
    if scales is None:
        return value
    operands = [value, b.constant(scales.scale, name=f"{name}.scale"), b.constant(scales.zero, name=f"{name}.zero")]
    attrs = {"axis": axis} if scales.scale.ndim else {}
    return emit_unchecked(b, "DequantizeLinear", operands, numbers.shape, dtype, domain=scales.domain, **attrs)


def _interleaved(first: Iterable[int], second: Iterable[int]) -> list[int]:
    return [item for pair in zip(first, second, strict=True) for item in pair]
