"""Operators that work along some axes of a tensor, and treat the others alike. Those merge, or stay apart."""

from __future__ import annotations

from collections.abc import Callable, Collection
from math import prod
from typing import TYPE_CHECKING

from convlower.build.layouts import Storage, physical_axis, physical_shapes, stored_axis
from convlower.build.pooling import POOLED, reduce_by_pool
from convlower.errors import Decline
from convlower.geometry import UNKNOWN, chunks
from convlower.graph.forms import Joined, Tensor, View, inverse, resized
from convlower.graph.ir import Shape, Value
from convlower.graph.physical import labels_in

if TYPE_CHECKING:
    from convlower.build.builder import Builder


def across(
    b: Builder, x: Tensor, axes: Collection[int], compute: Callable[[Value, Shape], Value], whole: bool
) -> Tensor:
    """Call `compute` on a value and those of its axes that hold `axes`. It keeps them, or reduces them to 1.

    With `whole`, there is one axis, which stays one axis of the value and may take any size.
    """
    if isinstance(x, Joined) and x.axis not in axes:
        return b.rejoin(x, [across(b, part, axes, compute, whole) for part in x.parts])
    if not b.device.holds(x.shape) and (storage := Storage.of(x)):
        places = [at for axis in axes if (at := storage.position(axis)) is not None]
        if len(places) == len(axes):
            return storage.leave(b, across(b, storage.enter(b, x), places, compute, whole))
    view = b.contiguous(x)
    if (found := _physical_axes(b, view, axes, whole)) is None:
        return _across_moved_last(b, view, axes, compute, whole)
    physical, own = found
    result = compute(b.value(view, physical), own)
    if whole:
        return View(result, resized(x.shape, min(axes), (result.shape or ())[own[0]]))
    reduced = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return View(result, x.shape if result.size == prod(x.shape) else reduced)


def reduce(b: Builder, op: str, x: Tensor, axes: Collection[int]) -> Tensor:
    """A reduction that keeps its axes."""

    def compute(value: Value, own: Shape) -> Value:
        before = value.shape or (UNKNOWN,)
        shape = tuple(1 if axis in own or axis - len(before) in own else size for axis, size in enumerate(before))
        result = b.emit(op, [value], shape, axes=own, keepdims=1)
        result.shape = value.shape and shape
        return result

    if x.dynamic:
        return View.of(compute(b.value(x), tuple(axes)))
    if op in POOLED and not b.device.op_limits(op):
        return reduce_by_pool(b, op, x, axes)
    return across(b, x, axes, compute, whole=False)


def per_row(b: Builder, x: Tensor, compute: Callable[[Value, Shape], Value]) -> Tensor:
    """Call `compute` on values, and their shapes, whose last axis is `x`'s. It may change that axis's size."""
    *leading, length = x.shape
    if isinstance(x, Joined) and x.axis < len(leading):
        return b.rejoin(x, [per_row(b, part, compute) for part in x.parts])
    if stored := stored_axis(b, x, len(leading)):
        storage, at = stored
        if at == len(storage.order) - 1:
            return storage.leave(b, per_row(b, storage.enter(b, x), compute))
    view = b.contiguous(x)
    fitting = (each for each in physical_shapes(b, x.shape, view.value.shape) if each[-1:] == (length,))
    rows = next(fitting, (prod(leading), length))
    result = compute(b.value(view, rows), rows)
    return View(result, (*leading, result.size // prod(leading)))


def per_position(b: Builder, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """Call `compute` on 4-D tensors that have `x`'s channels, and its positions in the order they are stored."""
    if isinstance(x, Joined) and x.axis != 1:
        return b.rejoin(x, [per_position(b, part, compute) for part in x.parts])
    if (storage := Storage.of(x)) and (at := storage.position(1)) is not None:
        stored = b.contiguous(storage.enter(b, x))
        maps = _as_maps(stored, at)
        if b.device.fits(maps):
            y = compute(b.reshape(stored, maps))
            return storage.leave(b, b.reshape(y, resized(stored.shape, at, y.shape[1])))
    return per_sample(b, x, compute)


def per_sample(b: Builder, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """Call `compute` on `[N, C, rows, columns]` tensors that hold whole samples of `x`."""
    most = b.device.target.tensor.batch.at_most(x.shape[0]) or 1
    if most < x.shape[0]:
        return b.concat([per_sample(b, part, compute) for part in b.split(x, 0, chunks(x.shape[0], most))], 0)
    view = b.contiguous(x)
    y = compute(b.reshape(view, _as_maps(view, 1)))
    pooled = prod(y.shape[2:]) != prod(x.shape[2:])
    return b.reshape(y, y.shape[:2] + ((1,) * (len(x.shape) - 2) if pooled else x.shape[2:]))


def _physical_axes(b: Builder, x: View, axes: Collection[int], whole: bool) -> tuple[Shape, Shape] | None:
    """A physical shape in which `axes` merge with no others, and the axes that they become."""
    if whole:
        found = physical_axis(b, x.shape, min(axes), x.value.shape, whole=True)
        return found and (found[0], (found[1],))
    if b.device.holds(x.shape):
        return x.shape, tuple(sorted(axes))
    for physical in physical_shapes(b, x.shape, x.value.shape):
        labels = labels_in(physical, x.shape, [axis in axes for axis in range(len(x.shape))]) or ()
        own = [axis for axis, label in enumerate(labels) if label]
        singletons = [axis for axis, label in enumerate(labels) if label is None]
        if own or singletons:  # Axes that are all of size 1 may be any axis of that size.
            return physical, tuple(own or singletons[-1:])
    return None


def _across_moved_last(
    b: Builder, x: View, axes: Collection[int], compute: Callable[[Value, Shape], Value], whole: bool
) -> Tensor:
    """Axes that alternate with the others too often are first moved behind them."""
    rank = len(x.shape)
    order = [axis for axis in range(rank) if axis not in axes] + sorted(axes)
    if order == sorted(order):
        raise Decline(f"no tensor that the target allows can hold {list(x.shape)}")
    moved = b.contiguous(b.transpose(x, order))
    return b.transpose(across(b, moved, range(rank - len(axes), rank), compute, whole), inverse(order))


def _as_maps(x: View, channel_axis: int) -> Shape:
    """`[batch, channels, rows, columns]`, with the columns that the value has where that can be."""
    batch, channels, area = prod(x.shape[:channel_axis]), x.shape[channel_axis], prod(x.shape[channel_axis + 1 :])
    stored = x.value.shape or (1,)
    if len(stored) == 4 and stored[:2] == (batch, channels):
        return stored
    columns = x.shape[-1] if len(x.shape) > 3 else stored[-1]
    if area % columns:
        columns = area
    return batch, channels, area // columns, columns
