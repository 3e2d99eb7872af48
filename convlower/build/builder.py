"""The verbs of window rules: run a layer, read its input, add up its pieces, move positions into channels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import TypeVar

import numpy as np

from convlower.build.arithmetic import Arithmetic
from convlower.errors import Decline
from convlower.geometry import Axis
from convlower.graph.forms import Tensor, View
from convlower.graph.ir import Array, DType, QuantParams, Shape, Value
from convlower.layers import Conv, Epilogue, Layer, Pool, windows
from convlower.layers.filters import Filters, Scales

T = TypeVar("T")


class Builder(Arithmetic):
    """Some verbs are left to the planner's two builders: one prices plans, and one carries them out."""

    def apply(self, layer: Layer, x: Tensor) -> Tensor:
        """Run a layer that may still be illegal: other rules finish it."""
        raise NotImplementedError

    def next_partial(self, calibrated: bool) -> int:
        raise NotImplementedError

    def note_copies(self, weights: int) -> None:
        """A plan that stores some weights twice says how many, since each copy must be brought to the device."""

    def each(self, items: Sequence[T], parts: Sequence[Tensor], build: Callable[[T, Tensor], Tensor]) -> list[Tensor]:
        """`map(build, items, parts)`, where parts of one shape cost the same, so that one of each is priced."""
        return list(map(build, items, parts))

    def place(self, layer: Layer, x: Tensor) -> Tensor:
        """Emit a layer as the one node it is."""
        if not self.device.takes(layer):
            raise Decline(f"the target does not take a {layer.op} of kernel {list(layer.kernel)} here")
        value, attrs = self.value(x), windows.attributes(layer)
        if layer.op == "MaxPool":
            return View.of(self.move(layer.op, [value], layer.out_shape, **attrs))
        operands = self._weights(layer, x.dtype) if isinstance(layer, Conv) else []
        return self.finished(View.of(self.emit(layer.op, [value, *operands], layer.out_shape, **attrs)), layer.epilogue)

    def finished(self, y: Tensor, epilogue: Epilogue | None) -> Tensor:
        if epilogue is None:
            return y
        for op, attrs in epilogue.activations:
            y = self.elementwise(op, y, **attrs)
        return self.round(y, epilogue.quant)

    def partial(self, layer: Layer) -> Epilogue | None:
        """How a partial result of the layer is finished: in a quantized one, on a grid that calibration finds."""
        number = (
            self.next_partial(layer.epilogue is not None)
            if layer.quantized or self.device.target.cost.single_sums
            else 0
        )
        return Epilogue(_pending(layer.epilogue.quant, number)) if number and layer.epilogue else None

    def rounded_between(self, y: Tensor, like: QuantParams | None) -> Tensor:
        """The same for the result of one step of a quantized operator that takes several."""
        return self.round(y, like and _pending(like, self.next_partial(True)))

    def add_up(self, conv: Conv, pieces: Iterable[tuple[Conv, Tensor]]) -> Tensor:
        """The sum of convolutions that make up `conv`. The bias enters once, and pieces of zeros not at all."""
        pieces = list(pieces)
        (first, x), *others = [each for each in pieces if not each[0].is_zero] or pieces[:1]
        if not others:
            return self.apply(first, x)
        terms = [self.apply(replace(first, epilogue=self.partial(conv)), x)]
        terms += [self.apply(replace(piece, biased=False, epilogue=self.partial(conv)), x) for piece, x in others]
        return self.finished(self.tree("Add", terms, lambda: self.partial(conv)), conv.epilogue)

    def mix(self, pool: Pool, terms: Sequence[Tensor], shares: Sequence[float], epilogue: Epilogue | None) -> Tensor:
        """The maximum of the terms, or their sum with the given shares, as the pool's kind asks."""
        if pool.kind == "max":
            grid = Epilogue(terms[0].quant) if terms[0].quant else None
            return self.finished(self.tree("Max", list(dict.fromkeys(terms)), lambda: grid), grid)
        scaled = []
        for share in dict.fromkeys(shares):
            alike = [term for term, own in zip(terms, shares, strict=True) if own == share]
            total = self.tree("Add", alike, lambda: self.partial(pool))
            if share != 1:
                total = self.finished(total, self.partial(pool)) if alike[1:] else total
                total = self.elementwise("Mul", total, self._factor(share, total))
            scaled.append(self.finished(total, self.partial(pool)) if len(set(shares)) > 1 else total)
        return self.finished(self.tree("Add", scaled, lambda: self.partial(pool)), epilogue)

    def tree(self, op: str, terms: Sequence[Tensor], inner: Callable[[], Epilogue | None]) -> Tensor:
        """Combine in a balanced tree, which keeps half-precision sums accurate."""
        if len(terms) == 1:
            return terms[0]
        middle = (len(terms) + 1) // 2
        halves = (terms[:middle], terms[middle:])
        return self.elementwise(
            op, *(self.finished(self.tree(op, h, inner), inner() if h[1:] else None) for h in halves)
        )

    def read(self, x: Tensor, axes: Sequence[Axis], pool: Layer | None = None) -> Tensor:
        """Apply the pads and crops of `axes` to the input itself, so that the windows need none."""
        pads = {2 + index: axis.pads for index, axis in enumerate(axes)}
        padded = [axis for axis in axes if max(axis.pads) > 0]
        if not isinstance(pool, Pool) or pool.kind == "mean" or not padded:
            return self.pad(x, pads)
        if pool.kind == "inner_mean" or any(axis.dilation > 1 for axis in padded):
            raise Decline("no value can stand in for this pool's padding")
        # A window that reaches the padding also holds the edge, so repeating the edge leaves its maximum alone.
        return self.pad(x, pads, "edge")

    def subsample(self, x: Tensor, runs: Sequence[range]) -> Tensor:
        """Keep these positions of each spatial axis."""
        if len(runs) == 2 and not all(self._slices(run) or len(run) == 1 for run in runs):
            axes = tuple(Axis(size - run.start, 1, run.step) for size, run in zip(x.shape[2:], runs, strict=True))
            pool = Pool(batch=x.shape[0], groups=x.shape[1], axes=axes, kind="max")
            if self.device.takes(pool) and self.device.runs("MaxPool") and x.dtype.kind == "f":
                shifted = self.pad(x, {2 + index: (-run.start, 0) for index, run in enumerate(runs)})
                return self.slice(self.place(pool, shifted), {2 + i: range(len(run)) for i, run in enumerate(runs)})
        return self.slice(x, dict(enumerate(runs, 2)))

    def concat_groups(self, parts: Sequence[Tensor], groups: int) -> Tensor:
        """Join on channels, group by group."""
        if groups == 1 or len(parts) == 1:
            return self.concat(parts, 1)
        batch, _, *sizes = parts[0].shape
        rows = [self.reshape(part, (batch, groups, -1, sizes[-1])) for part in parts]
        return self.reshape(self.concat(rows, 2), (batch, -1, *sizes))

    def fold(self, x: Tensor, blocks: Sequence[int], groups: int) -> Tensor:
        """Move each block of positions into channels, which in each group become (phase, channel)."""
        batch, channels, *sizes = x.shape
        counts = [size // block for size, block in zip(sizes, blocks, strict=True)]
        fine = self.reshape(x, (batch, groups, channels // groups, *_woven(counts, blocks)))
        rank = len(fine.shape)
        moved = self.transpose(fine, (0, 1, *range(4, rank, 2), 2, *range(3, rank, 2)))
        return self.reshape(moved, (batch, channels * prod(blocks), *counts))

    def unfold(self, y: Tensor, blocks: Sequence[int], shape: Shape, phases_first: bool = False) -> Tensor:
        """Move phases from channels back to positions, and crop to `shape`. By default phases vary fastest."""
        (batch, channels), counts, rank = shape[:2], y.shape[2:], len(blocks)
        order = (*blocks, channels) if phases_first else (channels, *blocks)
        channel, first_phase = (rank + 1, 1) if phases_first else (1, 2)
        fine = self.reshape(y, (batch, *order, *counts))
        woven = _woven(range(rank + 2, 2 * rank + 2), range(first_phase, first_phase + rank))
        sizes = [count * block for count, block in zip(counts, blocks, strict=True)]
        return self.cropped(self.reshape(self.transpose(fine, (0, channel, *woven)), (batch, channels, *sizes)), shape)

    def cropped(self, y: Tensor, shape: Shape) -> Tensor:
        return self.slice(y, {axis: range(size) for axis, size in enumerate(shape)})

    def pattern(self, name: str, ones: Array, factor: float, like: Tensor) -> Filters:
        """Filters of zeros and ones times `factor`; for a quantized input, integers that hold them exactly."""
        if like.quant is None:
            return Filters(name, (ones * factor).astype(like.dtype))
        return Filters(name, ones.astype(np.int8), Scales(np.asarray(factor, like.dtype), np.zeros((), np.int8)))

    def _factor(self, share: float, like: Tensor) -> Tensor | float:
        if like.quant is None:
            return share
        grid = QuantParams(share, 0, like.quant.dtype, like.quant.domain)
        return View.of(self.dequantize(self.constant(1, grid.dtype), grid, like.dtype))

    def _weights(self, conv: Conv, dtype: DType) -> list[Value]:
        if (filters := conv.filters) is None:
            channels = (conv.in_channels, conv.group_out) if conv.transposed else (conv.out_channels, conv.group_in)
            return [Value("weights", dtype, (*channels, *conv.kernel))]
        values, scales = filters.stored_values, filters.scales
        if conv.transposed:
            values, scales = (
                windows.swap_channel_axes(values, conv.groups),
                scales and scales.select(slice(conv.group_out)),
            )
        operands = [self._stored(f"{filters.name}.part", values, scales, int(conv.transposed), dtype)]
        if conv.biased and filters.bias is not None:
            operands.append(self._stored(f"{filters.name}.bias", filters.bias, filters.bias_scales, 0, dtype))
        return operands

    def _stored(self, name: str, numbers: Array, scales: Scales | None, axis: int, dtype: DType) -> Value:
        value = self.constant(numbers, name=name)
        if scales is None:
            return value
        grid = [self.constant(scales.scale, name=f"{name}.scale"), self.constant(scales.zero, name=f"{name}.zero")]
        attrs = {"axis": axis} if scales.scale.ndim else {}
        return self.emit("DequantizeLinear", [value, *grid], numbers.shape, dtype, domain=scales.domain, **attrs)


def _pending(like: QuantParams, number: int) -> QuantParams:
    """Centred, so that the zero point is known before the scale is."""
    bounds = np.iinfo(like.dtype)
    return QuantParams(1.0, (int(bounds.min) + int(bounds.max) + 1) // 2, like.dtype, like.domain, pending=number)


def _woven(first: Iterable[int], second: Iterable[int]) -> list[int]:
    return [item for pair in zip(first, second, strict=True) for item in pair]
