"""Operators that compute, applied to a tensor in whatever form it has."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

from convlower.build.copies import Copies
from convlower.build.layouts import Storage
from convlower.errors import Decline
from convlower.geometry import chunks
from convlower.graph.forms import Joined, Tensor, View, inverse, resized
from convlower.graph.ir import UNKNOWN, DType, QuantParams, Shape, Value, is_static
from convlower.graph.physical import labels_in

_MOVES = ("Concat", "DepthToSpace", "Expand", "Pad", "Reshape", "Slice", "SpaceToDepth", "Tile", "Transpose")


class Arithmetic(Copies):
    def elementwise(self, op: str, *operands: Tensor | float, dtype: DType | None = None, **attrs: Any) -> Tensor:
        """An operator with NumPy's broadcasting. A number takes the type of the first tensor."""
        like = next(x for x in operands if isinstance(x, View | Joined))
        xs = [x if isinstance(x, View | Joined) else View.of(self.constant(x, like.dtype)) for x in operands]
        return self.zipped(xs, lambda values, shape: self.emit(op, values, shape, dtype, **attrs))

    def round(self, x: Tensor, quant: QuantParams | None) -> Tensor:
        """QuantizeLinear then DequantizeLinear, unless `x` is on that grid already."""
        if quant is None or x.quant == quant:
            return x
        return self.zipped([x], lambda values, _: self.round_value(values[0], quant))

    def round_early(self, x: Tensor, quant: QuantParams) -> Tensor:
        """`round`, but before the moves that rewrites made `x` with, so that those run in integers too."""
        if isinstance(x, Joined):
            return replace(x, parts=tuple(self.round_early(part, quant) for part in x.parts))

        @cache
        def rounded(value: Value) -> Value:
            node = value.producer
            if node is None or not node.rule or node.op not in _MOVES:
                return self.round_value(value, quant)
            return self.move(node.op, list(map(rounded, node.operands)), value.shape or (), **node.attrs)

        return replace(x, value=rounded(x.value))

    def zipped(self, xs: Sequence[Tensor], compute: Callable[[list[Value], Shape], Value]) -> Tensor:
        """Call `compute` on values that line up as `xs` do, with the shape that they broadcast to."""
        rank = max(len(x.shape) for x in xs)
        shapes = [(1,) * (rank - len(x.shape)) + x.shape for x in xs]
        shape = tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes, strict=True))
        if not is_static(shape) or (all(x.materialised for x in xs) and self._direct(shape)):
            result = compute([self.value(x) for x in xs], shape)
            result.shape = shape if all(view.value.shape is not None for x in xs for view in x.views()) else None
            return View.of(result)
        xs = [x if _is_scalar(x) else self.reshape(x, own) for x, own in zip(xs, shapes, strict=True)]
        large = [x for x in xs if x.shape == shape and not (isinstance(x, View) and x.value.constant)]
        if joined := _cut_to_follow(xs, large):
            return self._zipped_in_runs(xs, joined.axis, joined.runs, compute)
        if any(isinstance(x, Joined) for x in xs):
            return self.zipped([self.plain(x) if isinstance(x, Joined) else x for x in xs], compute)
        full = [x for x in large if isinstance(x, View)]
        if full and not (self._direct(shape) and any(not x.factors for x in full)) and (storage := Storage.of(full[0])):
            stored = [x if _is_scalar(x) else self.as_stored(x, storage) for x in xs]
            return self.restored(self.zipped(stored, compute), storage)
        views = [self.plain(x) for x in xs]
        labels = [tuple(own[axis] > 1 for own in shapes) for axis in range(rank)]
        held = [view.value.shape for view in views if view.shape == shape and not view.value.constant]
        for carrier in self.carriers(shape, *held):
            if (found := labels_in(carrier, shape, labels)) is not None:
                values = [self._operand(view, index, carrier, found) for index, view in enumerate(views)]
                return View(compute(values, carrier), shape)
        # The operands' broadcast patterns alternate too often for four axes, so one axis is taken apart.
        axis = min((each for each in range(rank) if shape[each] > 1), key=shape.__getitem__)
        return self._zipped_in_runs(views, axis, chunks(shape[axis], 1), compute)

    def across(self, x: Tensor, axes: Collection[int], compute: Callable[[Value, Shape], Value], whole: bool) -> Tensor:
        """Call `compute` on a value and those of its axes that hold `axes`. It keeps them, or reduces them to 1.

        With `whole`, there is one axis, which stays one axis of the value and may take any size.
        """
        if isinstance(x, Joined) and x.axis not in axes:
            return self.concat([self.across(part, axes, compute, whole) for part in x.parts], x.axis)
        if not self._direct(x.shape) and (storage := Storage.of(x)):
            places = [at for axis in axes if (at := storage.position(axis)) is not None]
            if len(places) == len(axes):
                return self.restored(self.across(self.as_stored(x, storage), places, compute, whole), storage)
        view, rank = self.plain(x), len(x.shape)
        if (found := self._carrier_across(view, axes, whole)) is None:
            order = [axis for axis in range(rank) if axis not in axes] + sorted(axes)
            if order == sorted(order):
                raise Decline(f"no tensor that the target allows can hold {list(x.shape)}")
            gathered = self.plain(self.transpose(view, order))
            return self.transpose(self.across(gathered, range(rank - len(axes), rank), compute, whole), inverse(order))
        result = compute(self.value(view, found[0]), found[1])
        if whole:
            return View(result, resized(x.shape, min(axes), (result.shape or ())[found[1][0]]))
        reduced = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return View(result, x.shape if result.size == prod(x.shape) else reduced)

    def reduce(self, op: str, x: Tensor, axes: Collection[int], **attrs: Any) -> Tensor:
        """A reduction that keeps its axes."""

        def compute(value: Value, own: Shape) -> Value:
            shape = tuple(1 if axis in own else size for axis, size in enumerate(value.shape or (UNKNOWN,)))
            return self.emit(op, [value], shape, axes=own, keepdims=1, **attrs)

        if not is_static(x.shape):
            return View.of(compute(self.value(x), tuple(axes)))
        return self.across(x, axes, compute, whole=False)

    def per_row(self, x: Tensor, compute: Callable[[Value, Shape], Value]) -> Tensor:
        """Call `compute` on values, and their shapes, whose last axis is `x`'s. It may change that axis's size."""
        *leading, length = x.shape
        if isinstance(x, Joined) and x.axis < len(leading):
            return self.concat([self.per_row(part, compute) for part in x.parts], x.axis)
        storage = Storage.of(x)
        if storage and not self._direct(x.shape) and storage.position(len(leading)) == len(storage.order) - 1:
            return self.restored(self.per_row(self.as_stored(x, storage), compute), storage)
        view = self.plain(x)
        fitting = (each for each in self.carriers(x.shape, view.value.shape) if each[-1:] == (length,))
        rows = next(fitting, (prod(leading), length))
        result = compute(self.value(view, rows), rows)
        return View(result, (*leading, result.size // prod(leading)))

    def per_position(self, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """Call `compute` on 4-D tensors that have `x`'s channels, and its positions in the order they are stored."""
        if isinstance(x, Joined) and x.axis != 1:
            return self.concat([self.per_position(part, compute) for part in x.parts], x.axis)
        if (storage := Storage.of(x)) and (at := storage.position(1)) is not None:
            stored = self.plain(self.as_stored(x, storage))
            if self.device.fits(maps := _as_maps(stored, at)):
                y = compute(self.reshape(stored, maps))
                return self.restored(self.reshape(y, resized(stored.shape, at, y.shape[1])), storage)
        return self.per_sample(x, compute)

    def per_sample(self, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """Call `compute` on `[N, C, rows, columns]` tensors that hold whole samples of `x`."""
        most = self.device.target.tensor.batch.at_most(x.shape[0]) or 1
        if most < x.shape[0]:
            return self.concat(
                [self.per_sample(part, compute) for part in self.split(x, 0, chunks(x.shape[0], most))], 0
            )
        view = self.plain(x)
        y = compute(self.reshape(view, _as_maps(view, 1)))
        spatial = x.shape[2:] if prod(y.shape[2:]) == prod(x.shape[2:]) else (1,) * (len(x.shape) - 2)
        return self.reshape(y, (*y.shape[:2], *spatial))

    def _zipped_in_runs(
        self, xs: Sequence[Tensor], axis: int, runs: Sequence[range], compute: Callable[[list[Value], Shape], Value]
    ) -> Tensor:
        columns = [[x] * len(runs) if _is_scalar(x) or x.shape[axis] == 1 else self.split(x, axis, runs) for x in xs]
        return self.concat([self.zipped(row, compute) for row in zip(*columns, strict=True)], axis)

    def _operand(self, view: View, index: int, carrier: Shape, labels: Sequence[Hashable]) -> Value:
        if _is_scalar(view):
            return self.value(view, view.shape if len(view.shape) <= 1 else (1,))
        shape = tuple(
            size if isinstance(label, tuple) and label[index] else 1
            for size, label in zip(carrier, labels, strict=True)
        )
        return self.value(view, shape)

    def _carrier_across(self, x: View, axes: Collection[int], whole: bool) -> tuple[Shape, Shape] | None:
        if whole:
            one = self._carrier(x.shape, min(axes), x.value.shape, whole=True)
            return one and (one[0], (one[1],))
        if self._direct(x.shape):
            return x.shape, tuple(sorted(axes))
        for carrier in self.carriers(x.shape, x.value.shape):
            if (found := labels_in(carrier, x.shape, [axis in axes for axis in range(len(x.shape))])) is not None:
                own = [axis for axis, label in enumerate(found) if label]
                if own := own or [axis for axis, label in enumerate(found) if label is None][-1:]:
                    return carrier, tuple(own)
        return None


def _cut_to_follow(operands: Sequence[Tensor], large: Sequence[Tensor]) -> Joined | None:
    """The operand whose parts to work on. Large ones are cut to match samples or frames, but no other pieces."""
    joined = sorted((x for x in operands if isinstance(x, Joined)), key=lambda x: len(x.parts))
    for x in joined:
        frames = len(x.parts) == x.shape[x.axis] and sum(size > 1 for size in x.shape) > 3
        if x.axis == 0 or frames:
            return x
    for x in joined:
        if all(isinstance(other, Joined) and (other.axis, other.runs) == (x.axis, x.runs) for other in large):
            return x
    return None


def _is_scalar(x: Tensor) -> bool:
    return isinstance(x, View) and x.value.constant and prod(x.shape) == 1


def _as_maps(x: View, channel_axis: int) -> Shape:
    """`[batch, channels, rows, columns]`, with the columns that the value has where that can be."""
    batch, channels, area = prod(x.shape[:channel_axis]), x.shape[channel_axis], prod(x.shape[channel_axis + 1 :])
    stored = x.value.shape or (1,)
    if len(stored) == 4 and stored[:2] == (batch, channels):
        return stored
    columns = next(size for size in (x.shape[-1] if len(x.shape) > 3 else stored[-1], area) if area % size == 0)
    return batch, channels, area // columns, columns
