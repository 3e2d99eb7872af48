"""Judging one tensor against the source's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from convlower.graph.ir import Array, Graph

# Largest error over largest value. Correct networks reach 7e-5 and 6e-4; one wrong tap gives 6e-3 or more.
FLOAT32_TOLERANCE, FLOAT16_TOLERANCE = 2e-4, 4e-3
# Another order of summation moves a value that lies on a rounding tie by one step, and flips a tied ArgMax.
_TIED_SHARE, _TIED_LABELS = 0.005, 0.001
_STEPS_IN_8_BITS = 256


@dataclass(frozen=True)
class Difference:
    """How far a lowered tensor is from the source's."""

    tensor: str
    layer: str
    passed: bool
    error: float | None  # The largest error over the largest value; None if there is a `fault`.
    steps: float | None = None  # For a quantized tensor: the largest error, in quantization steps.
    moved: float | None = None  # For a quantized or integer tensor: the share of its values that differ.
    fault: str = ""

    def __str__(self) -> str:
        if self.fault:
            return self.fault
        if self.steps is not None:
            return (
                f"{self.moved:.2%} of its values moved, by up to {self.steps:.0f} step{'s' * (round(self.steps) != 1)}"
            )
        if self.moved is not None:
            return f"{self.moved:.2%} of its values differ"
        return f"it is off by {self.error:.1e} of its largest value"

    @property
    def badness(self) -> tuple[bool, float]:
        return not self.passed, inf if self.error is None else self.error


def tolerance_for(graph: Graph) -> float:
    half = any(value.dtype == np.float16 for node in graph.walk() for value in node.outputs)
    return FLOAT16_TOLERANCE if half else FLOAT32_TOLERANCE


def peak(array: Array) -> float:
    """The largest finite magnitude."""
    top = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return top if np.isfinite(top) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def compare(
    tensor: str,
    layer: str,
    pairs: Sequence[tuple[Array, Array]],
    tolerance: float,
    step: float | None,
    floor: float = 0,
) -> Difference:
    """`pairs` are (lowered, source) parts of the tensor. Error is judged against at least `floor`."""
    largest = moved = count = 0.0
    for got, want in pairs:
        if got.shape != want.shape or got.dtype.kind != want.dtype.kind:
            fault = f"it is {got.dtype} {list(got.shape)}, and the source's is {want.dtype} {list(want.shape)}"
            return Difference(tensor, layer, False, None, fault=fault)
        errors = _errors(got, want)
        worst = float(errors.max(initial=0))
        if not np.isfinite(worst):
            whose = (
                "the source's holds NaN"
                if np.isnan(want).any()
                else "it holds NaN or infinity, and the source's does not"
            )
            return Difference(tensor, layer, False, None, fault=whose)
        largest, count = max(largest, worst), count + errors.size
        if step is not None or want.dtype.kind != "f":
            moved += int(np.count_nonzero(errors > (step or 1) / 2))
    if pairs[0][1].dtype.kind != "f" and step is None:
        return Difference(
            tensor, layer, moved <= _TIED_LABELS * count, moved / max(count, 1), moved=moved / max(count, 1)
        )
    scale = max(floor, *(peak(want) for _, want in pairs))
    error = largest / scale if scale else float(largest > 0)
    if step is None:
        return Difference(tensor, layer, error <= tolerance, error)
    # The finer the grid, the more values lie within float error of a tie.
    tied = _TIED_SHARE * max(scale / step / _STEPS_IN_8_BITS, 1) * max(tolerance / FLOAT32_TOLERANCE, 1)
    passed = error <= tolerance or (largest < 1.5 * step and moved <= max(2, tied * count))
    return Difference(tensor, layer, passed, error, round(largest / step, 2), moved / max(count, 1))


def _errors(got: Array, want: Array) -> Array:
    if want.dtype.kind not in "fiu":
        return np.asarray(got != want, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.atleast_1d(np.subtract(got, want, dtype=np.result_type(want.dtype, np.float32)))
    np.abs(errors, out=errors)
    if not np.isfinite(errors.max(initial=0)):
        errors[np.atleast_1d(got == want)] = 0  # Equal infinities, as in attention masks.
    return errors
