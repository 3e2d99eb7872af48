"""Joining tensors of any rank, and repeating them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from convlower.build import dynamic
from convlower.build.layouts import around, physical_axis
from convlower.build.nodes import move
from convlower.build.permutations import transposed_now
from convlower.build.trials import Spelling, most_on_npu
from convlower.errors import Decline, NeedsOperator, NeedsSizes
from convlower.geometry import chunks
from convlower.graph.forms import Joined, Tensor, View, inverse, resized
from convlower.graph.ir import Shape
from convlower.graph.physical import axis_in
from convlower.profile import Limit

if TYPE_CHECKING:
    from convlower.build.builder import Builder

_WIDEST_CONCAT_OF_COPIES = 8


def concat(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    """The parts stay apart if the target could not hold the whole."""
    if len(parts) == 1:
        return parts[0]
    if any(part.dynamic for part in parts):
        return concat_now(b, parts, axis)
    joined = _joined(parts, axis, tiles=False)
    return concat_now(b, joined.parts, axis) if b.device.holds(joined.shape) else joined


def as_tiles(parts: Sequence[Tensor], axis: int) -> Tensor:
    """The parts stay apart until a reader needs the whole."""
    return parts[0] if len(parts) == 1 else _joined(parts, axis, tiles=True)


def rejoin(b: Builder, like: Joined, parts: Sequence[Tensor], axis: int | None = None) -> Tensor:
    """What was made of `like`'s parts, on its axis unless another is given. Tiles stay tiles."""
    axis = like.axis if axis is None else axis
    return as_tiles(parts, axis) if like.tiles else concat(b, parts, axis)


def _joined(parts: Sequence[Tensor], axis: int, tiles: bool) -> Joined:
    flat: list[Tensor] = []
    for part in parts:
        flat += part.parts if isinstance(part, Joined) and part.axis == axis else [part]
    return Joined(tuple(flat), axis, resized(flat[0].shape, axis, sum(part.shape[axis] for part in flat)), tiles)


def concat_now(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join the parts in one value, by a tree of Concats where they are too many for one."""
    if len(parts) == 1:
        return parts[0]
    limits = b.device.op_limits("Concat")
    most = limits.inputs.at_most(len(parts)) if limits else None
    if limits is None:
        raise NeedsOperator("Concat")
    if most is None or most < 2:
        raise Decline("the target has no Concat that could join the parts")
    if len(parts) > most:
        batches = [concat_now(b, parts[run.start : run.stop], axis) for run in chunks(len(parts), most)]
        return concat_now(b, batches, axis)
    views = [b.contiguous(part) for part in parts]
    if any(view.dynamic for view in views):
        return dynamic.concat(b, views, axis)
    total = sum(view.shape[axis] for view in views)
    shape = resized(views[0].shape, axis, total)
    arrays = [view.value.data.reshape(view.shape) for view in views if view.value.data is not None]
    if len(arrays) == len(views):
        return View(b.constant(np.concatenate(arrays, axis).ravel(), name=views[0].value.name), shape)
    found = physical_axis(b, shape, axis, grown_storage(views[0], axis, total), whole=False, allowed=limits.axis)
    if found is None:
        return _concat_on_another_axis(b, views, axis, shape, limits.axis)
    physical, at = found
    merged = physical[at] // total
    values = [b.value(view, resized(physical, at, merged * view.shape[axis])) for view in views]
    return View(move(b, "Concat", values, physical, axis=at), shape)


def concat_groups(b: Builder, parts: Sequence[Tensor], groups: int) -> Tensor:
    """Join on channels, group by group."""
    if groups == 1 or len(parts) == 1:
        return concat(b, parts, 1)
    if parts[0].dynamic:
        raise NeedsSizes
    batch, _, *sizes = parts[0].shape
    rows = [b.reshape(part, (batch, groups, -1, sizes[-1])) for part in parts]
    return b.reshape(concat(b, rows, 2), (batch, -1, *sizes))


def tile(b: Builder, x: Tensor, shape: Shape, op: str | None = None) -> Tensor:
    """Copies of `x` side by side, up to `shape`. `op` is Tile or Expand, where the source had that operator."""
    x = b.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    for axis in reversed(range(len(shape))):
        copies = shape[axis] // x.shape[axis]
        if copies > 1 and _counts_maps(axis, len(shape)):
            b.sink.reserve(copies)
            x = concat(b, [x] * copies, axis)
        elif copies > 1:
            x = _repeated(b, x, axis, copies, op)
    return x


def grown_storage(x: View, axis: int, size: int) -> Shape | None:
    """The shape that the value would have if the tensor's axis had that size."""
    stored = x.value.shape or ()
    at = axis_in(stored, x.shape, axis, whole=False)
    return None if at is None else resized(stored, at, stored[at] // x.shape[axis] * size)


def _counts_maps(axis: int, rank: int) -> bool:
    """Whether the axis is of samples or of frames. Layers take those one by one, so copies of them need no node."""
    return (rank >= 4 and axis == 0) or (rank == 5 and axis == 2)


def _concat_on_another_axis(b: Builder, views: Sequence[View], axis: int, shape: Shape, allowed: Limit) -> Tensor:
    """Transpose the axis to where Concat may have it; or else use three axes, on which there is no limit."""
    flat = [View(view.value, (1, *around(view.shape, axis))) for view in views]
    whole = (1, *around(shape, axis))

    def transposed(b: Builder, x: View, perm: Shape) -> Tensor:
        # A move that is left for later may be spelled as Slices and a Concat, which would bring it back here.
        return b.transpose(x, perm) if b.device.always_runs("Transpose") else View.of(transposed_now(b, x, perm))

    def between_transposes(b: Builder, perm: Shape) -> Tensor:
        values = [b.value(transposed(b, view, perm)) for view in flat]
        joined = move(b, "Concat", values, tuple(whole[each] for each in perm), axis=perm.index(2))
        return b.reshape(transposed(b, View.of(joined), inverse(perm)), shape)

    def on_three_axes(b: Builder) -> Tensor:
        return View(move(b, "Concat", [b.value(view, view.shape[1:]) for view in flat], whole[1:], axis=1), shape)

    perms = ((0, 2, 1, 3), (0, 1, 3, 2)) if b.device.op_limits("Transpose") else ()
    spellings: list[Spelling[Tensor]] = [partial(between_transposes, perm=p) for p in perms if p.index(2) in allowed]
    return most_on_npu(b, [*spellings, on_three_axes])


def _repeated(b: Builder, x: Tensor, axis: int, copies: int, op: str | None) -> Tensor:
    if isinstance(x, Joined) and x.axis != axis:
        return b.rejoin(x, [_repeated(b, part, axis, copies, op) for part in x.parts])
    shape = resized(x.shape, axis, x.shape[axis] * copies)
    if op and b.device.runs(op) and (found := physical_axis(b, shape, axis, None, whole=op == "Expand")):
        physical, at = found
        value = b.value(x, resized(physical, at, physical[at] // copies))
        attrs = {"shape": physical} if op == "Expand" else {"repeats": resized((1,) * len(physical), at, copies)}
        return View(move(b, op, [value], physical, **attrs), shape)
    while copies > 1:
        width = next((n for n in range(_WIDEST_CONCAT_OF_COPIES, 1, -1) if copies % n == 0), copies)
        x, copies = concat_now(b, [x] * width, axis), copies // width
    return x
