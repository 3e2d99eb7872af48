"""Matrices whose rows each read a short run of inputs, and the sliding windows that some of them are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from convlower.geometry import Axis, ceil_div
from convlower.graph.ir import Array

Border = Literal["constant", "edge"]

_LONGEST_PERIOD = 16  # In outputs, after which the rows repeat.
_LONGEST_SKIP = 16  # The most unread inputs at one end that zero taps may cover.
# A Resize finds its weights from float32 coordinates, so they drift from their pattern as the position grows.
_DRIFT_PER_POSITION = 2.0**-22
_LARGEST_DRIFT = 2.0**-13  # Past this the pattern's results are no longer the runtime's, but for rounding.


@dataclass(frozen=True)
class Window:
    """Each step gives the outputs of one period."""

    axis: Axis
    taps: Array  # `[period, kernel]`
    border: Border = "constant"

    def uncropped(self) -> Window:
        """With taps of zero on the few inputs that it skips at either end, where it would otherwise crop them."""
        before, after = (-pad if -_LONGEST_SKIP <= pad < 0 else 0 for pad in self.axis.pads)
        axis = replace(self.axis, kernel=self.axis.kernel + before + after)
        axis = axis.with_pads(axis.pad_begin + before, axis.pad_end + after)
        return Window(axis, np.pad(self.taps, [(0, 0), (before, after)]), self.border)


@dataclass(frozen=True, eq=False)
class Band:
    """Output `i` is the product of `weights[i]` and the inputs from `starts[i]` on."""

    inputs: int
    starts: Array
    weights: Array  # `[outputs, width]`

    @classmethod
    def of(cls, matrix: Array) -> Band:
        return cls(matrix.shape[1], np.zeros(len(matrix), np.int64), matrix)

    @classmethod
    def picking(cls, positions: Array, inputs: int) -> Band:
        return cls(inputs, positions.astype(np.int64) % inputs, np.ones((len(positions), 1)))

    @property
    def outputs(self) -> int:
        return len(self.starts)

    @cached_property
    def picks(self) -> Array | None:
        """The input that each output is, if none is anything else."""
        if (np.count_nonzero(self.weights, axis=1) != 1).any() or (self.weights.max(axis=1) != 1).any():
            return None
        return np.asarray(self.starts + self.weights.argmax(axis=1))

    def matrix(self, rows: slice = slice(None)) -> Array:
        """With all its zeros: `[outputs, inputs]`."""
        matrix = np.zeros((len(self.starts[rows]), self.inputs))
        np.put_along_axis(matrix, self._places[rows], self.weights[rows], axis=1)
        return matrix

    @cached_property
    def window(self) -> Window | None:
        """The one of the shortest period, if the rows repeat."""
        for period in range(1, min(_LONGEST_PERIOD, self.outputs // 2) + 1):
            step = self._pattern_step(period)
            for stride in self._likely_strides(period, step * period):
                for border in ("constant", "edge"):
                    if self._repeats(period, step, stride, border):
                        return self._as_window(period, step, stride, border)
        return None

    @cached_property
    def _places(self) -> Array:
        return np.asarray(self.starts[:, None] + np.arange(self.weights.shape[1]))

    @cached_property
    def _drift(self) -> Array:
        """For each row, how far its weights may be from the pattern's."""
        of_coordinates = np.minimum((self._places[:, -1:] + 1) * _DRIFT_PER_POSITION, _LARGEST_DRIFT)
        steepness = np.minimum(2 * np.abs(self.weights).max(axis=1, keepdims=True), 1)  # A wide filter is flat.
        return np.asarray(of_coordinates * steepness)

    @cached_property
    def _taps(self) -> Array:
        """The weights, without those that are a drifted zero."""
        return np.where(np.abs(self.weights) > self._drift, self.weights, 0)

    def _pattern_step(self, period: int) -> int:
        """The first that is clear of the border, since it has drifted the least; or else the middle one."""
        on_border = np.flatnonzero((self.starts == 0) & (self.weights[:, 0] != 0))
        return min(ceil_div(int(on_border.max(initial=-1)) + 1, period), (self.outputs // period - 1) // 2)

    def _likely_strides(self, period: int, row: int) -> list[int]:
        """That of the whole axis, as for a Resize; and the way from one row to its repeat, as for a Slice."""
        strides = {period * self.inputs // self.outputs, ceil_div(period * self.inputs, self.outputs)}
        strides.add(int(self.starts[row + period] - self.starts[row]))
        return sorted(each for each in strides if each > 0)

    def _repeats(self, period: int, step: int, stride: int, border: Border) -> bool:
        """Whether every row is the pattern's row of its phase, shifted."""
        steps, phases = np.divmod(np.arange(self.outputs), period)
        pattern = step * period + phases
        places = self._places[pattern] + ((steps - step) * stride)[:, None]
        inside = places.clip(0, self.inputs - 1)
        taps = self._taps[pattern] * (border == "edge" or places == inside)
        columns, width = inside - self.starts[:, None], self.weights.shape[1]
        if not taps.any() or taps[(columns < 0) | (columns >= width)].any():
            return False
        entries = np.arange(self.outputs)[:, None] * width + columns.clip(0, width - 1)
        expected = np.bincount(entries.ravel(), taps.ravel(), self.weights.size).reshape(self.weights.shape)
        return bool((np.abs(expected - self.weights) <= self._drift).all())

    def _as_window(self, period: int, step: int, stride: int, border: Border) -> Window:
        rows = Band(self.inputs, self.starts, self._taps).matrix(slice(step * period, (step + 1) * period))
        first, last = (int(each) for each in np.flatnonzero(rows.any(axis=0))[[0, -1]])
        axis = Axis(self.inputs, last + 1 - first, stride, pad_begin=step * stride - first)
        return Window(axis.with_outputs(ceil_div(self.outputs, period)), rows[:, first : last + 1], border)
