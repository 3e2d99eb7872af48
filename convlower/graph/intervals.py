"""Interval arithmetic that knows of infinities and NaN."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, isinf, isnan

from convlower.graph.ir import Array


@dataclass(frozen=True)
class Range:
    """Bounds on a tensor's values. A bound of `inf` means only that there is none."""

    low: float = -inf
    high: float = inf
    infinite: bool = False  # A value can be infinite, on a side that has no bound.
    nan: bool = False

    @classmethod
    def of(cls, data: Array) -> Range:
        if data.dtype.kind not in "fiub" or not data.size:
            return cls()
        low, high = float(data.min()), float(data.max())
        return ANYTHING if isnan(low) else cls(low, high, infinite=isinf(low) or isinf(high))

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def can_be_infinite(self) -> bool:
        return self.infinite and isinf(self.magnitude)

    @property
    def finite(self) -> bool:
        return not self.nan and not self.can_be_infinite

    def within(self, low: float, high: float) -> Range:
        """What a function with these bounds makes of the tensor. It passes NaN and infinity on."""
        return Range(low, high, self.can_be_infinite, self.nan)

    def __or__(self, other: Range) -> Range:
        infinite = self.can_be_infinite or other.can_be_infinite
        return Range(min(self.low, other.low), max(self.high, other.high), infinite, self.nan or other.nan)

    def __neg__(self) -> Range:
        return self.within(-self.high, -self.low)

    def __add__(self, other: Range) -> Range:
        either, low, high = self | other, self.low + other.low, self.high + other.high
        opposite_infinities = self.can_be_infinite and other.can_be_infinite and either.low < 0 < either.high
        bounds = -inf if isnan(low) else low, inf if isnan(high) else high
        return Range(*bounds, either.infinite, either.nan or opposite_infinities)

    def __mul__(self, other: Range) -> Range:
        corners = [a * b if a and b else 0 for a in (self.low, self.high) for b in (other.low, other.high)]
        zero_by_infinity = any(x.can_be_infinite and y.low <= 0 <= y.high for x, y in ((self, other), (other, self)))
        either = self | other
        return Range(min(corners), max(corners), either.infinite, either.nan or zero_by_infinity)


ANYTHING = Range(infinite=True, nan=True)
ZERO = Range(0, 0)
