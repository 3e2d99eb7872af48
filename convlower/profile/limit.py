"""A limit: the whole numbers that a device allows for one quantity."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Limit:
    """Either the listed `values`, or everything from `min` to `max`. With neither, anything."""

    values: tuple[int, ...] | None = None
    min: int | None = None
    max: int | None = None

    def __contains__(self, value: int) -> bool:
        if self.values is not None:
            return value in self.values
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)

    def __and__(self, other: Limit) -> Limit:
        if (listed := self.values if self.values is not None else other.values) is not None:
            return Limit(tuple(value for value in listed if value in self and value in other))
        return Limit(
            min=max((bound for bound in (self.min, other.min) if bound is not None), default=None),
            max=min((bound for bound in (self.max, other.max) if bound is not None), default=None),
        )

    def at_most(self, value: int) -> int | None:
        """The largest allowed number up to `value`."""
        if self.values is not None:
            return max((allowed for allowed in self.values if allowed <= value), default=None)
        nearest = value if self.max is None else min(value, self.max)
        return nearest if nearest in self else None

    def at_least(self, value: int) -> int | None:
        """The smallest allowed number from `value` on."""
        if self.values is not None:
            return min((allowed for allowed in self.values if allowed >= value), default=None)
        nearest = value if self.min is None else max(value, self.min)
        return nearest if nearest in self else None

    def __str__(self) -> str:
        if self.values is not None:
            return f"one of {list(self.values)}" if len(self.values) != 1 else f"only {self.values[0]}"
        if self.min is None:
            return "any" if self.max is None else f"at most {self.max}"
        return f"at least {self.min}" if self.max is None else f"{self.min} to {self.max}"


ANY = Limit()
