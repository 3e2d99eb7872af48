"""Cutting a list into runs of bounded size."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def in_runs(items: Iterable[T], size_of: Callable[[T], int], most: int) -> list[list[T]]:
    """The items in order, each run as long as `most` allows. One that is larger than that has a run to itself."""
    runs: list[list[T]] = []
    filled = 0
    for item in items:
        size = size_of(item)
        if not runs or filled + size > most:
            runs.append([])
            filled = 0
        runs[-1].append(item)
        filled += size
    return runs
