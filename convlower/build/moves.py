"""Cutting, joining and padding tensors of any rank."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from convlower.build.layouts import Layouts, Storage
from convlower.errors import Decline
from convlower.geometry import ceil_div, chunks
from convlower.graph.forms import Joined, Tensor, View, inverse, resized
from convlower.graph.ir import Shape, Value
from convlower.graph.physical import axis_in
from convlower.profile import Limit
from convlower.profile.limit import ANY

_TO_THE_END = 2**31 - 1


class Moves(Layouts):
    def slice(self, x: Tensor, runs: Mapping[int, range]) -> Tensor:
        """Keep the given positions along each of some axes."""
        runs = {
            axis: range(run[0], run[0] + 1) if len(run) == 1 else run
            for axis, run in runs.items()
            if run != range(x.shape[axis])
        }
        if not runs:
            return x
        if isinstance(x, Joined) and x.axis in runs:
            along = runs.pop(x.axis)
            return self.slice(self._split_parts(x, [along])[0], runs)
        if isinstance(x, Joined):
            return self.concat([self.slice(part, runs) for part in x.parts], x.axis)
        if x.value.constant:
            kept = [runs.get(axis, range(size)) for axis, size in enumerate(x.shape)]
            value = self.changed_constant(
                self.plain(x).value, lambda data: data.reshape(x.shape)[np.ix_(*kept)].ravel()
            )
            return View(value, tuple(map(len, kept)))
        if len(runs) > 1 and self._direct(x.shape) and all(self._slices(run) for run in runs.values()):
            return View.of(self._slice(self.value(x), runs))
        y: Tensor = x
        for axis, run in runs.items():
            y = self.split(y, axis, [run])[0]
        return y

    def split(self, x: Tensor, axis: int, runs: Sequence[range]) -> list[Tensor]:
        """Each run of positions along one axis."""
        if list(runs) == [range(x.shape[axis])]:
            return [x]
        if isinstance(x, Joined) and x.axis != axis:
            columns = zip(*(self.split(part, axis, runs) for part in x.parts), strict=True)
            return [self.concat(column, x.axis) for column in columns]
        if isinstance(x, Joined):
            return self._split_parts(x, runs)
        if x.value.constant:
            return [self.slice(x, {axis: run}) for run in runs]
        if not self._direct(x.shape) and (storage := Storage.of(x)) and (at := storage.position(axis)) is not None:
            return [self.restored(part, storage) for part in self.split(self.as_stored(x, storage), at, runs)]
        if stepped := [run for run in runs if run.step != 1 and not self._slices(run)]:
            return [self._subsample(x, axis, run) if run in stepped else self.slice(x, {axis: run}) for run in runs]
        x = self.plain(x)
        # Where the value's rows are not the tensor's, one Reshape of the whole saves one of each part.
        stored = x.value.shape if len(runs) == 1 or (x.value.shape or ())[-1:] == x.shape[-1:] else None
        found = self._carrier(x.shape, axis, stored, whole=any(run.step != 1 for run in runs))
        carrier, at = found or ((prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])), 1)
        unit = carrier[at] // x.shape[axis]
        scaled = [range(run.start * unit, run.stop * unit, run.step) for run in runs]
        values = self._cut(self.value(x, carrier), at, scaled)
        return [View(value, resized(x.shape, axis, len(run))) for value, run in zip(values, runs, strict=True)]

    def take(self, x: Tensor, axis: int, positions: Sequence[int]) -> Tensor:
        """The given positions along one axis, in any order and with repeats."""
        runs: list[range] = []
        for at in positions:
            runs.append(range(runs.pop().start if runs and runs[-1].stop == at else at, at + 1))
        return self.concat(self.split(x, axis, runs), axis)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        """The parts stay apart if the target could not take the whole."""
        if len(parts) == 1:
            return parts[0]
        parts = [each for p in parts for each in (p.parts if isinstance(p, Joined) and p.axis == axis else [p])]
        shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self.join_now(parts, axis) if self._direct(shape) else Joined(tuple(parts), axis, shape)

    def join_now(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        limits = self.device.op_limits("Concat")
        if limits is None or (most := limits.inputs.at_most(len(parts))) is None or most < 2:
            raise Decline("the target has no Concat that could join the parts")
        if len(parts) > most:
            batches = [parts[run.start : run.stop] for run in chunks(len(parts), most)]
            return self.join_now([self.join_now(each, axis) if each[1:] else each[0] for each in batches], axis)
        views = [self.plain(part) for part in parts]
        first, total = views[0], sum(part.shape[axis] for part in parts)
        shape = resized(first.shape, axis, total)
        if len(arrays := [v.value.data.reshape(v.shape) for v in views if v.value.data is not None]) == len(views):
            return View(self.constant(np.concatenate(arrays, axis).ravel(), name=first.value.name), shape)
        if (found := self._carrier(shape, axis, _grown(first, axis, total), whole=False, allowed=limits.axis)) is None:
            return self._join_on_another_axis(views, axis, shape, limits.axis)
        carrier, at = found
        values = [self.value(view, resized(carrier, at, carrier[at] // total * view.shape[axis])) for view in views]
        return View(self.move("Concat", values, carrier, axis=at), shape)

    def pad(self, x: Tensor, pads: Mapping[int, tuple[int, int]], mode: str = "constant", fill: float = 0) -> Tensor:
        """Add to both ends of some axes. A negative pad crops."""
        grow = {axis: (max(begin, 0), max(end, 0)) for axis, (begin, end) in pads.items() if max(begin, end) > 0}

        def cropped(y: Tensor) -> dict[int, range]:
            return {axis: range(max(-begin, 0), y.shape[axis] + min(end, 0)) for axis, (begin, end) in pads.items()}

        if all(cropped(x).values()) and not self.dynamic:
            return self._grow(self.slice(x, cropped(x)), grow, mode, fill)
        x = self._grow(x, grow, mode, fill)
        return self.slice(x, cropped(x))

    def filled(self, like: Tensor, shape: Shape, fill: float) -> Tensor:
        """A constant of `like`'s type, and on its grid."""
        carrier = next(self.carriers(shape), (prod(shape),))
        if (quant := like.quant) is None:
            return View(self.constant(np.full(carrier, fill, like.dtype), name="fill"), shape)
        bounds = np.iinfo(quant.dtype)
        level = np.clip(np.rint(fill / quant.scale) + quant.zero, bounds.min, bounds.max)
        return View(
            self.dequantize(self.constant(np.full(carrier, level, quant.dtype), name="fill"), quant, like.dtype), shape
        )

    def swap_blocks(self, x: View, perm: Shape) -> Value:
        """Without Transpose, one axis is cut into single positions and joined again elsewhere."""
        if self.device.op_limits("Transpose"):
            return super().swap_blocks(x, perm)
        movable = (axis for axis in perm if (rest := [other for other in perm if other != axis]) == sorted(rest))
        axis = min(movable, key=lambda each: x.shape[each])
        pieces = [self.transpose(piece, perm) for piece in self.split(x, axis, chunks(x.shape[axis], 1))]
        return self.plain(self.concat(pieces, perm.index(axis))).value

    def _direct(self, shape: Shape) -> bool:
        return len(shape) <= 4 and self.device.fits(shape)

    def _carrier(
        self, shape: Shape, axis: int, stored: Shape | None, whole: bool, allowed: Limit = ANY
    ) -> tuple[Shape, int] | None:
        """A shape in which `axis` starts, or if `whole` is, one of the allowed axes; and that axis."""
        for carrier in self.carriers(shape, shape if len(shape) <= 4 else None, stored):
            at = axis_in(carrier, shape, axis, whole)
            if at is not None and (len(carrier) != 4 or at in allowed):
                return carrier, at
        return None

    def _slices(self, run: range) -> bool:
        limits = self.device.op_limits("Slice")
        return limits is not None and run.step in limits.step

    def _slice(self, value: Value, runs: Mapping[int, range]) -> Value:
        shape = value.shape or ()

        def end(axis: int, run: range) -> int:
            stop = run[-1] + (1 if run.step > 0 else -1)
            if self.dynamic and axis > 1:
                return stop - shape[axis] or _TO_THE_END
            return stop if stop >= 0 else -shape[axis] - 1

        attrs = {"starts": tuple(run.start for run in runs.values()), "ends": tuple(map(end, runs, runs.values()))}
        attrs |= {"axes": tuple(runs), "steps": tuple(run.step for run in runs.values())}
        return self.move(
            "Slice", [value], tuple(len(runs.get(a, range(size))) for a, size in enumerate(shape)), **attrs
        )

    def _cut(self, value: Value, axis: int, runs: Sequence[range]) -> list[Value]:
        """One Split where the runs tile the axis, and otherwise a Slice for each."""
        shape = value.shape or ()
        tiled = [0, *(run.stop for run in runs)] == [*(run.start for run in runs), shape[axis]]
        splits = self.device.runs("Split") or (self.device.op_limits("Split") and not self.device.runs("Slice"))
        if splits and tiled and all(run.step == 1 for run in runs) and not (self.dynamic and axis > 1):
            attrs = {"axis": axis, "split": tuple(map(len, runs))}
            parts = self.emit_many("Split", [value], [resized(shape, axis, len(run)) for run in runs], None, attrs)
            return [self.round_value(part, value.quant) for part in parts]
        if self.device.op_limits("Slice") or not splits or self.dynamic:
            return [self._slice(value, {axis: run}) for run in runs]
        around = ((range(run.start), run, range(run.stop, shape[axis])) for run in runs)
        return [self._cut(value, axis, list(filter(None, three)))[bool(three[0])] for three in around]

    def _subsample(self, x: Tensor, axis: int, run: range) -> Tensor:
        """With no strided Slice: fold the axis into rows of `step`, and take one column."""
        if run.step < 0 or len(run) == 1:
            return self.take(x, axis, run)
        first, length = run.start - run.start % run.step, len(run) * run.step
        if first + length > x.shape[axis] >= length:
            first = x.shape[axis] - length
        rows = self.pad(x, {axis: (-first, first + length - x.shape[axis])})
        folded = self.reshape(self.plain(rows), (*x.shape[:axis], len(run), run.step, *x.shape[axis + 1 :]))
        column = self.slice(folded, {axis + 1: range(run.start - first, run.start - first + 1)})
        return self.reshape(column, resized(x.shape, axis, len(run)))

    def _split_parts(self, x: Joined, runs: Sequence[range]) -> list[Tensor]:
        pieces: list[list[Tensor]] = [[] for _ in runs]
        for part, place in zip(x.parts, x.runs, strict=True):
            inside = {i: own for i, run in enumerate(runs) if (own := _within(run, place))}
            for i, piece in zip(inside, self.split(part, x.axis, list(inside.values())) if inside else (), strict=True):
                pieces[i].append(piece)
        return [
            self.concat(each if run.step > 0 else each[::-1], x.axis) for each, run in zip(pieces, runs, strict=True)
        ]

    def _join_on_another_axis(self, views: Sequence[View], axis: int, shape: Shape, allowed: Limit) -> Tensor:
        outer, inner = prod(shape[:axis]), prod(shape[axis + 1 :])
        flat = [View(view.value, (1, outer, view.shape[axis], inner)) for view in views]
        whole = (1, outer, shape[axis], inner)
        for perm in ((0, 2, 1, 3), (0, 1, 3, 2)) if self.device.op_limits("Transpose") else ():
            if perm.index(2) in allowed:
                values = [self.value(self.transpose(view, perm)) for view in flat]
                joined = self.move("Concat", values, tuple(whole[each] for each in perm), axis=perm.index(2))
                return self.reshape(self.transpose(View.of(joined), inverse(perm)), shape)
        return View(self.move("Concat", [self.value(view, view.shape[1:]) for view in flat], whole[1:], axis=1), shape)

    def _grow(self, x: Tensor, pads: Mapping[int, tuple[int, int]], mode: str, fill: float) -> Tensor:
        if not pads:
            return x
        if isinstance(x, Joined) and x.axis not in pads:
            return self.concat([self._grow(part, pads, mode, fill) for part in x.parts], x.axis)
        allowed = self._pad_axes(mode)
        shape = tuple(size + sum(pads.get(axis, ())) for axis, size in enumerate(x.shape))
        if self._direct(x.shape) and self._direct(shape) and all(axis in allowed for axis in pads):
            return View.of(self._pad(self.value(x), pads, mode, fill))
        if self.dynamic:
            raise Decline(f"the target has no such {mode} Pad")
        if y := self._pad_maps(x, pads, mode, fill):
            return y
        (axis, sides), *others = pads.items()
        if not self._direct(x.shape) and (storage := Storage.of(x)) and (at := storage.position(axis)) is not None:
            y = self.restored(self._grow(self.as_stored(x, storage), {at: sides}, mode, fill), storage)
        else:
            y = self._pad_in_carrier(x, axis, sides, mode, fill) or self._pad_by_concat(x, axis, sides, mode, fill)
        return self._grow(y, dict(others), mode, fill)

    def _pad_axes(self, mode: str) -> Limit:
        limits = self.device.op_limits("Pad")
        exists = mode != "wrap" or self.device.settings.opset >= 19
        return limits.axis if limits and exists and mode in (limits.modes or [mode]) else Limit(())

    def _pad_maps(self, x: Tensor, pads: Mapping[int, tuple[int, int]], mode: str, fill: float) -> Tensor | None:
        """Rows and columns take one Pad together, with all other axes as channels."""
        rows = len(x.shape) - 2
        if isinstance(x, Joined) or x.factors or rows not in pads or rows + 1 not in pads:
            return None
        maps = (1, prod(x.shape[:rows]), *x.shape[rows:])
        sizes = tuple(x.shape[axis] + sum(pads[axis]) for axis in (rows, rows + 1))
        if not all(axis in self._pad_axes(mode) for axis in (2, 3)) or not self.device.fits(maps[:2] + sizes):
            return None
        value = self._pad(self.value(x, maps), {2: pads[rows], 3: pads[rows + 1]}, mode, fill)
        others = {axis: sides for axis, sides in pads.items() if axis < rows}
        return self._grow(View(value, x.shape[:rows] + sizes), others, mode, fill)

    def _pad_in_carrier(self, x: Tensor, axis: int, sides: tuple[int, int], mode: str, fill: float) -> Tensor | None:
        if isinstance(x, Joined) or self._direct(x.shape):
            return None
        shape = resized(x.shape, axis, x.shape[axis] + sum(sides))
        if (
            found := self._carrier(shape, axis, _grown(x, axis, shape[axis]), mode != "constant", self._pad_axes(mode))
        ) is None:
            return None
        carrier, at = found
        unit = carrier[at] // shape[axis]
        value = self.value(x, resized(carrier, at, x.shape[axis] * unit))
        return View(self._pad(value, {at: (sides[0] * unit, sides[1] * unit)}, mode, fill), shape)

    def _pad_by_concat(self, x: Tensor, axis: int, sides: tuple[int, int], mode: Any, fill: float) -> Tensor:
        if mode != "constant":
            return self.take(x, axis, np.pad(np.arange(x.shape[axis]), sides, mode).tolist())
        before, after = ([self.filled(x, resized(x.shape, axis, n), fill)] if n else [] for n in sides)
        return self.concat([*before, x, *after], axis)

    def _pad(self, value: Value, pads: Mapping[int, tuple[int, int]], mode: str, fill: float) -> Value:
        sides = [pads.get(axis, (0, 0)) for axis in range(len(value.shape or ()))]
        shape = tuple(size + sum(side) for size, side in zip(value.shape or (), sides, strict=True))
        attrs = {"pads": tuple(side[end] for end in (0, 1) for side in sides), "mode": mode}
        return self.move("Pad", [value], shape, **attrs, **({"value": fill} if fill else {}))


def _grown(x: View, axis: int, size: int) -> Shape | None:
    """The shape that the value would have if the tensor's axis had that size."""
    stored = x.value.shape or ()
    at = axis_in(stored, x.shape, axis, whole=False)
    return None if at is None else resized(stored, at, stored[at] // x.shape[axis] * size)


def _within(run: range, place: range) -> range:
    """The part of `run` that falls in `place`, counted from the start of `place`."""
    if run.step < 0:
        return _within(run[::-1], place)[::-1]
    first, stop = (max(ceil_div(edge - run.start, run.step), 0) for edge in (place.start, place.stop))
    inside = run[first:stop]
    if len(inside) == 1:
        return range(inside.start - place.start, inside.start - place.start + 1)
    return range(inside.start - place.start, inside.stop - place.start, inside.step)
