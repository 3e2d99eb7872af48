"""How long a tensor is along time, for any length of the input."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from math import prod

from convlower.geometry import Axis, TransposedAxis, ceil_div


@dataclass(frozen=True)
class Length:
    """Start from the length `n` of `input`. Each step `(a, b, c)` makes `(a*n + b) // c` of it."""

    input: str
    steps: tuple[tuple[int, int, int], ...] = ()

    @property
    def rate(self) -> Fraction:
        """Its positions for each position of the input."""
        return prod((Fraction(factor, divisor) for factor, _, divisor in self.steps), start=Fraction(1))

    def at(self, length: int) -> int:
        for factor, extra, divisor in self.steps:
            length = (factor * length + extra) // divisor
        return length

    def deciding(self, position: int) -> int:
        """The input position that must exist for this one to exist."""
        length = position + 1
        for factor, extra, divisor in reversed(self.steps):
            length = ceil_div(length * divisor - extra, factor)
        return length - 1

    def then(self, factor: int = 1, extra: int = 0, divisor: int = 1) -> Length:
        *earlier, (a, b, c) = self.steps or ((1, 0, 1),)
        if c == 1:
            steps = (*earlier, (a * factor, b * factor + extra, divisor))
        elif factor == 1:
            steps = (*earlier, (a, b + extra * c, c * divisor))
        else:
            steps = (*self.steps, (factor, extra, divisor))
        return Length(self.input, tuple(step for step in steps if step != (1, 0, 1)))

    def through(self, axis: Axis) -> Length:
        """Of the outputs of a window."""
        if isinstance(axis, TransposedAxis):
            return self.then(axis.stride, axis.span + axis.output_padding - axis.stride - sum(axis.pads))
        return self.then(1, sum(axis.pads) - axis.span + axis.stride, axis.stride)


def overhanging(axis: Axis) -> Axis:
    """The floor-mode axis that has the outputs of `ceil_mode` at every length."""
    return axis.with_pads(axis.pad_begin, min(axis.pad_end + axis.stride, axis.span) - 1)
