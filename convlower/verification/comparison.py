"""Judging one tensor against the source's.

No axis is known to hold the channels: a detector's output is `[1, 84, 8400]` or `[1, 8400, 84]`. So every slice along
every axis counts as a channel, and is judged on the scale of its own largest value.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import inf, prod

import numpy as np

from convlower.errors import InputError
from convlower.graph.ir import Array, Graph

# Largest error over largest value. Correct layers stay far below these; one wrong tap gives 6e-3 or more.
FLOAT32_TOLERANCE, FLOAT16_TOLERANCE = 2e-4, 4e-3
# How far rounding may move an operand or a result: 32 units in the last place of float32, and one of float16.
FLOAT32_ROUNDING, FLOAT16_ROUNDING = 2.0**-18, 2.0**-10
# Another order of summation moves a value that lies on a rounding tie by one step, and flips a tied ArgMax.
_TIED_SHARE, _TIED_LABELS = 0.005, 0.001
_TIED_IN_ANY_CHANNEL = 8  # Beyond this many, ties do not explain that most of a channel moved.
_STEPS_IN_8_BITS = 256
_SAMPLING_MARGIN = 2  # A few random draws do not find the farthest that rounding can move a value.
_SMALLEST_SCALE, _SMALLEST_FLOAT16_SCALE = 1e-30, 2.0**-14  # Below these, underflow takes the precision.


@dataclass(frozen=True)
class Difference:
    """How far a lowered tensor is from the source's."""

    tensor: str
    layer: str
    passed: bool
    error: float | None  # The largest error over the largest value, at most 1; None if there is a `fault`.
    steps: float | None = None  # For a quantized tensor: the largest error, in quantization steps.
    moved: float | None = None  # For a quantized or integer tensor: the share of its values that differ.
    fault: str = ""
    channel: str = ""  # The slice that failed where the whole would pass, as `[:, 4]`. Then `error` is that slice's.
    excused: bool = False  # It is beyond tolerance, but rounding alone moves the source as far.

    def __str__(self) -> str:
        if self.fault:
            return self.fault
        if self.steps is not None:
            steps = f"{self.steps:.0f} step{'s' * (round(self.steps) != 1)}"
            return f"{self.moved:.2%} of its values moved, by up to {steps}" + (
                f", and most of its slice {self.channel}" if self.channel else ""
            )
        if self.moved is not None:
            return f"{self.moved:.2%} of its values differ"
        subject = f"its slice {self.channel}" if self.channel else "it"
        return f"{subject} is off by {self.error:.1e} of its largest value"

    @property
    def badness(self) -> tuple[bool, float]:
        return not self.passed, inf if self.error is None else self.error


@dataclass(frozen=True)
class Standard:
    """How closely a tensor must agree. All of it comes from the source or from the user."""

    tolerance: float
    rounding: float = 0
    step: float | None = None  # Of a quantized tensor.
    floor: float = 0  # No channel is judged on a smaller scale.
    allows_nan: bool = False  # Where the source's own value is not finite. Otherwise NaN never passes.

    @classmethod
    def of(cls, source: Graph, tolerance: float | None = None) -> Standard:
        # Weights that are only stored in float16 round nothing.
        half = any(value.dtype == np.float16 and value.data is None for node in source.walk() for value in node.outputs)
        if tolerance is None:
            tolerance = FLOAT16_TOLERANCE if half else FLOAT32_TOLERANCE
        rounding = min(FLOAT16_ROUNDING if half else FLOAT32_ROUNDING, tolerance)
        return cls(tolerance, rounding, floor=_SMALLEST_FLOAT16_SCALE if half else _SMALLEST_SCALE)


class Comparison:
    def __init__(self, tensor: str, layer: str, got: Array, want: Array, standard: Standard) -> None:
        self._got, self._want, self._standard = np.atleast_1d(got), np.atleast_1d(want), standard
        self._labels = want.dtype.kind != "f" and standard.step is None
        self._excused: Array | None = None
        self.same_form = got.shape == want.shape and got.dtype.kind == want.dtype.kind
        if not self.same_form:
            fault = f"it is {got.dtype} {list(got.shape)}, and the source's is {want.dtype} {list(want.shape)}"
            self.difference = Difference(tensor, layer, False, None, fault=fault)
        else:
            errors, self._largest = self._errors(self._got)
            self.difference = self._judge(Difference(tensor, layer, False, None), errors, self._largest)

    def accepted(self) -> Difference:
        """The difference, once it has been shown to come from rounding."""
        found = self.difference
        if found.channel and found.steps is None:
            return replace(found, passed=True, error=self._largest / self._peak, channel="")
        return replace(found, passed=True, excused=not found.passed, channel="")

    def excuse(self, rounded_otherwise: Array) -> int:
        """Excuse each value that moves as far in this other run of the source. Gives the number that are left."""
        errors, other = self._errors(self._got)[0], np.atleast_1d(rounded_otherwise)
        if self._excused is None:
            self._excused = np.zeros(errors.shape, bool)
        allowed = 0 if self._labels else self._standard.tolerance * self._scales
        if other.shape == errors.shape:
            shifts = np.nan_to_num(self._errors(other)[0], copy=False, posinf=0)
            self._excused |= (errors <= allowed + _SAMPLING_MARGIN * shifts) & (errors > allowed)
        errors[self._excused] = 0
        if self._judge(self.difference, errors, float(errors.max(initial=0))).passed:
            self.difference = self.accepted()
        return int(np.count_nonzero(errors > allowed))

    def within_rounding(self) -> Array:
        """The source's tensor, moved towards the lowered one by no more than rounding accounts for."""
        if self._want.dtype.kind != "f" or self._standard.step is not None:
            return self._got
        reach = _SAMPLING_MARGIN * self._standard.rounding * self._scales
        with np.errstate(over="ignore", invalid="ignore"):
            nearest = np.clip(self._got, self._want - reach, self._want + reach).astype(self._want.dtype, copy=False)
        if self._excused is not None:
            np.copyto(nearest, self._got, where=self._excused)
        if self._standard.allows_nan:
            np.copyto(nearest, self._want, where=_infinite(self._want))
            np.copyto(nearest, self._got, where=np.isnan(self._want))
        return np.asarray(nearest)

    def _judge(self, named: Difference, errors: Array, largest: float) -> Difference:
        blank = Difference(named.tensor, named.layer, False, None)
        if not np.isfinite(largest):
            return replace(blank, fault=self._non_finite_fault())
        if self._labels:
            share = int(np.count_nonzero(errors)) / max(errors.size, 1)
            return replace(blank, passed=share <= _TIED_LABELS, error=share, moved=share)
        as_floats = self._judge_floats(blank, errors, largest)
        return as_floats if self._standard.step is None else self._judge_steps(as_floats, errors, largest)

    def _judge_floats(self, blank: Difference, errors: Array, largest: float) -> Difference:
        if not largest:
            return replace(blank, passed=True, error=0.0)
        tolerance, error = self._standard.tolerance, largest / max(self._peak, largest)
        if error > tolerance:
            return replace(blank, error=error)
        if largest > tolerance * min(float(peaks.min()) for peaks in self._peaks):
            slices = zip(_largest_in_slices(errors), self._peaks, strict=True)
            shares = [found / np.maximum(peaks, found) for found, peaks in slices]
            axis = int(np.argmax([each.max() for each in shares]))
            if (worst := float(shares[axis].max())) > tolerance:
                return replace(blank, error=worst, channel=_slice_name(axis, int(shares[axis].argmax())))
        return replace(blank, passed=True, error=error)

    def _judge_steps(self, as_floats: Difference, errors: Array, largest: float) -> Difference:
        tolerance, step = self._standard.tolerance, self._standard.step or 1
        moved = errors > min(step / 2, tolerance * self._peak) if largest else np.zeros(0, bool)
        count, size = int(np.count_nonzero(moved)), max(errors.size, 1)
        error = largest / max(self._peak, largest) if largest else 0.0
        measured = replace(as_floats, error=error, steps=round(largest / step, 2), moved=count / size, channel="")
        if as_floats.passed:
            return measured
        # The finer the steps, the more values lie within float error of a tie.
        fineness = max(self._peak / step / _STEPS_IN_8_BITS, 1) * max(tolerance / FLOAT32_TOLERANCE, 1)
        if largest >= 1.5 * step or count > max(2, _TIED_SHARE * fineness * size):
            return measured
        for axis, length in enumerate(moved.shape):
            counts = np.count_nonzero(moved, axis=_other_axes(moved, axis))
            if counts.max() > max(_TIED_IN_ANY_CHANNEL, size / length / 2):
                return replace(measured, channel=_slice_name(axis, int(counts.argmax())))
        return replace(measured, passed=True)

    def _errors(self, got: Array) -> tuple[Array, float]:
        """Of each value, and the largest."""
        want = self._want
        if self._labels:
            differs = np.asarray(got != want, np.float32)
            return differs, float(differs.max(initial=0))
        with np.errstate(invalid="ignore", over="ignore"):
            errors: Array = np.subtract(got, want, dtype=np.result_type(want.dtype, np.float32))
        np.abs(errors, out=errors)
        if not np.isfinite(largest := errors.max(initial=0)):
            errors[_infinite(want) & _infinite(got) & ((want > 0) == (got > 0))] = 0  # As in attention masks.
            if self._standard.allows_nan:
                errors[np.isnan(want) | (_infinite(want) & np.isnan(got))] = 0
            largest = errors.max()
        return errors, float(largest)

    def _non_finite_fault(self) -> str:
        if np.isnan(self._want).any() and not self._standard.allows_nan:
            return "the source's holds NaN"
        if (np.isfinite(self._want) & ~np.isfinite(self._got)).any():
            return "it holds NaN or infinity where the source's does not"
        return "it lacks an infinity that the source's holds"

    @cached_property
    def _peaks(self) -> list[Array]:
        """For each axis, the scale of each slice along it."""
        magnitudes = np.abs(self._want, dtype=np.result_type(self._want.dtype, np.float32))
        peaks = _largest_in_slices(magnitudes)
        if self._want.dtype.kind == "f" and not peaks[0].max(initial=0) < np.finfo(self._want.dtype).max:
            magnitudes[_infinite(self._want) | np.isnan(self._want)] = 0
            peaks = _largest_in_slices(magnitudes)
        return [np.maximum(each, max(self._standard.floor, _SMALLEST_SCALE)) for each in peaks]

    @cached_property
    def _peak(self) -> float:
        return float(self._peaks[0].max(initial=0))

    @cached_property
    def _scales(self) -> Array:
        """For each value, the smallest scale of the slices that it lies in."""
        return np.asarray(reduce(np.minimum, np.ix_(*self._peaks)))


def require_valid_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < 1:
        raise InputError(f"--tolerance must be at least 0 and below 1, not {tolerance}")


def worst_of_each(differences: Iterable[Difference], by_layer: bool = False) -> list[Difference]:
    """One for each tensor; `by_layer`, for each layer that gives it too, as the branches of an If do."""
    worst: dict[tuple[str, str], Difference] = {}
    for each in differences:
        key = each.tensor, each.layer if by_layer else ""
        worst[key] = max(worst.get(key, each), each, key=lambda one: one.badness)
    return list(worst.values())


def peak(array: Array) -> float:
    """The largest finite magnitude."""
    top = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return top if np.isfinite(top) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _infinite(array: Array) -> Array:
    """onnxruntime's MaxPool gives the lowest finite number for a window of -inf, so that counts too."""
    return np.asarray(np.abs(array) >= np.finfo(array.dtype).max)


def _largest_in_slices(magnitudes: Array) -> list[Array]:
    """For each axis, the largest in each slice along it. Seen as a matrix, any rank takes just two passes."""
    shape = magnitudes.shape
    cut = min(range(len(shape) + 1), key=lambda at: prod(shape[:at]) + prod(shape[at:]))
    matrix = magnitudes.reshape(prod(shape[:cut]), prod(shape[cut:]))
    halves = matrix.max(1, initial=0).reshape(shape[:cut]), matrix.max(0, initial=0).reshape(shape[cut:])
    return [half.max(_other_axes(half, axis), initial=0) for half in halves for axis in range(half.ndim)]


def _other_axes(array: Array, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(array.ndim) if other != axis)


def _slice_name(axis: int, index: int) -> str:
    return f"[{':, ' * axis}{index}]"
