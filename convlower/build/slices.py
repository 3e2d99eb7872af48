"""Cutting tensors of any rank. A run is a `range` of positions along one axis."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from convlower.build.layouts import around, physical_axis, stored_axis
from convlower.build.nodes import move, move_constant, quantize_value
from convlower.build.trials import most_on_npu
from convlower.errors import NeedsOperator, NeedsSizes
from convlower.geometry import UNKNOWN, ceil_div, consecutive
from convlower.graph.forms import Joined, Tensor, View, resized
from convlower.graph.ir import Value

if TYPE_CHECKING:
    from convlower.build.builder import Builder


def slice_(b: Builder, x: Tensor, runs: Mapping[int, range]) -> Tensor:
    """Keep the given positions along each of some axes."""
    runs = {axis: _simplest(run) for axis, run in runs.items() if not _is_whole(run, x.shape[axis])}
    if not runs:
        return x
    if isinstance(x, Joined) and x.axis in runs:
        (part,) = _split_parts(b, x, [runs.pop(x.axis)])
        return slice_(b, part, runs)
    if isinstance(x, Joined):
        return b.rejoin(x, [slice_(b, part, runs) for part in x.parts])
    if x.value.constant:
        kept = [runs.get(axis, range(size)) for axis, size in enumerate(x.shape)]
        value = move_constant(b, b.contiguous(x).value, lambda data: data.reshape(x.shape)[np.ix_(*kept)].ravel())
        return View(value, tuple(map(len, kept)))
    if len(runs) > 1 and b.device.holds(x.shape) and all(can_slice(b, run) for run in runs.values()):
        return View.of(_slice_node(b, View(b.value(x), x.shape), runs))
    y: Tensor = x
    for axis, run in runs.items():
        (y,) = split(b, y, axis, [run])
    return y


def split(b: Builder, x: Tensor, axis: int, runs: Sequence[range]) -> list[Tensor]:
    """Each run of positions along one axis."""
    if len(runs) == 1 and _is_whole(runs[0], x.shape[axis]):
        return [x]
    if isinstance(x, Joined) and x.axis == axis:
        return _split_parts(b, x, runs)
    if isinstance(x, Joined):
        pieces = zip(*(split(b, part, axis, runs) for part in x.parts), strict=True)
        return [b.rejoin(x, each) for each in pieces]
    if x.dynamic:
        return list(map(View.of, _cut(b, x, axis, runs)))
    if x.value.constant:
        return [slice_(b, x, {axis: run}) for run in runs]
    if stored := stored_axis(b, x, axis):
        storage, at = stored
        return [storage.leave(b, part) for part in split(b, storage.enter(b, x), at, runs)]
    if stepped := {run for run in runs if run.step != 1 and not can_slice(b, run)}:
        return [_subsampled(b, x, axis, run) if run in stepped else slice_(b, x, {axis: run}) for run in runs]
    return _split_physically(b, b.contiguous(x), axis, runs)


def take(b: Builder, x: Tensor, axis: int, positions: Sequence[int]) -> Tensor:
    """The given positions along one axis, in any order and with repeats."""
    runs: list[range] = []
    for at in positions:
        start = runs.pop().start if runs and runs[-1].stop == at else at
        runs.append(range(start, at + 1))
    return b.concat(split(b, x, axis, runs), axis)


def can_slice(b: Builder, run: range) -> bool:
    limits = b.device.op_limits("Slice")
    return limits is not None and run.step in limits.step


def _is_whole(run: range, size: int) -> bool:
    if size != UNKNOWN:
        return run == range(size)
    if (run.start, run.stop, run.step) != (0, UNKNOWN, 1):
        raise NeedsSizes
    return True


def _simplest(run: range) -> range:
    """One position needs no step."""
    return range(run[0], run[0] + 1) if len(run) == 1 else run


def _split_physically(b: Builder, x: View, axis: int, runs: Sequence[range]) -> list[Tensor]:
    # Where the value's rows are not the tensor's, one Reshape of the whole saves one of each part.
    same_rows = (x.value.shape or ())[-1:] == x.shape[-1:]
    preferred = x.value.shape if len(runs) == 1 or same_rows else None
    found = physical_axis(b, x.shape, axis, preferred, whole=any(run.step != 1 for run in runs))
    physical, at = found or (around(x.shape, axis), 1)
    merged = physical[at] // x.shape[axis]  # The positions that later axes put into each of this one's.
    scaled = [range(run.start * merged, run.stop * merged, run.step) for run in runs]
    values = _cut(b, View.of(b.value(x, physical)), at, scaled)
    return [View(value, resized(x.shape, axis, len(run))) for value, run in zip(values, runs, strict=True)]


def _cut(b: Builder, x: View, axis: int, runs: Sequence[range]) -> list[Value]:
    """`x` is materialised. Each spelling takes no more nodes than the next."""
    if x.shape[axis] == UNKNOWN:
        raise NeedsSizes
    spellings = (_by_one_split, _by_slices, _by_a_split_for_each)
    return most_on_npu(b, [partial(spelling, x=x, axis=axis, runs=runs) for spelling in spellings])


def _by_one_split(b: Builder, x: View, axis: int, runs: Sequence[range]) -> list[Value] | None:
    sizes = tuple(map(len, runs))
    if not b.device.op_limits("Split") or sum(sizes) != x.shape[axis] or list(runs) != consecutive(sizes):
        return None
    shapes = [resized(x.shape, axis, size) for size in sizes]
    parts = b.emit_many("Split", [x.value], shapes, None, {"axis": axis, "split": sizes})
    return [quantize_value(b, part, x.quant) for part in parts]


def _by_slices(b: Builder, x: View, axis: int, runs: Sequence[range]) -> list[Value] | None:
    if not b.device.op_limits("Slice") and b.device.op_limits("Split"):
        return None
    return [_slice_node(b, x, {axis: run}) for run in runs]


def _by_a_split_for_each(b: Builder, x: View, axis: int, runs: Sequence[range]) -> list[Value]:
    """Into what comes before the run, the run, and what comes after."""
    values = []
    for run in runs:
        pieces = [each for each in (range(run.start), run, range(run.stop, x.shape[axis])) if each]
        if (parts := _by_one_split(b, x, axis, pieces)) is None:
            raise NeedsOperator("Slice")
        values.append(parts[pieces.index(run)])
    return values


def _slice_node(b: Builder, x: View, runs: Mapping[int, range]) -> Value:
    def end(axis: int) -> int:
        stop = runs[axis][-1] + (1 if runs[axis].step > 0 else -1)
        return stop if stop >= 0 else -x.shape[axis] - 1  # -1 would mean the last position.

    shape = tuple(len(runs[axis]) if axis in runs else size for axis, size in enumerate(x.shape))
    starts, steps = tuple(run.start for run in runs.values()), tuple(run.step for run in runs.values())
    return move(b, "Slice", [x.value], shape, starts=starts, ends=tuple(map(end, runs)), axes=tuple(runs), steps=steps)


def _subsampled(b: Builder, x: Tensor, axis: int, run: range) -> Tensor:
    """With no strided Slice: fold the axis into rows of `step`, and take one column."""
    if run.step < 0 or len(run) == 1:
        return take(b, x, axis, run)
    first, length = run.start - run.start % run.step, len(run) * run.step
    if first + length > x.shape[axis] >= length:
        first = x.shape[axis] - length  # Starting earlier saves padding the last row.
    rows = b.pad(x, {axis: (-first, first + length - x.shape[axis])})
    folded = b.reshape(b.contiguous(rows), (*x.shape[:axis], len(run), run.step, *x.shape[axis + 1 :]))
    column = slice_(b, folded, {axis + 1: range(run.start - first, run.start - first + 1)})
    return b.reshape(column, resized(x.shape, axis, len(run)))


def _split_parts(b: Builder, x: Joined, runs: Sequence[range]) -> list[Tensor]:
    """Along the axis on which the parts are joined: each run takes what falls to it from each part."""
    places = x.runs
    starts = [place.start for place in places]
    wanted: list[dict[int, range]] = [{} for _ in places]
    for index, run in enumerate(runs):
        first, last = (bisect_right(starts, at) - 1 for at in sorted((run[0], run[-1])))
        for at in range(first, last + 1):
            if inside := _within(run, places[at]):
                wanted[at][index] = inside
    pieces: list[list[Tensor]] = [[] for _ in runs]
    for part, own in zip(x.parts, wanted, strict=True):
        for index, piece in zip(own, split(b, part, x.axis, list(own.values())) if own else (), strict=True):
            pieces[index].append(piece)
    return [b.rejoin(x, each if run.step > 0 else each[::-1]) for each, run in zip(pieces, runs, strict=True)]


def _within(run: range, place: range) -> range:
    """The part of `run` that falls in `place`, counted from the start of `place`."""
    if run.step < 0:
        return _within(run[::-1], place)[::-1]
    first, stop = (max(ceil_div(edge - run.start, run.step), 0) for edge in (place.start, place.stop))
    inside = run[first:stop]
    return _simplest(range(inside.start - place.start, inside.stop - place.start, inside.step))
