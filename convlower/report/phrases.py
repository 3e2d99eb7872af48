"""Numbers as people read them, and the shapes that a report's sentences come in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

Tone = Literal["good", "caution", "bad", "plain"]


class Remark(NamedTuple):
    topic: str
    text: str
    tone: Tone = "plain"


class Comparison(NamedTuple):
    measure: str
    before: str
    after: str
    change: str
    tone: Tone


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(number: float | None) -> str:
    """1,234 or 12.3 M."""
    return _scaled(number, 10_000, 1000, ("", " k", " M", " G", " T", " P"))


def size(number: float | None) -> str:
    return _scaled(number, 1024, 1024, (" B", " KiB", " MiB", " GiB", " TiB"))


def share(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def shape(sizes: Sequence[int | str]) -> str:
    return f"[{', '.join(map(str, sizes))}]"


def change(old: float | None, new: float | None) -> tuple[str, Tone]:
    """Of a measure of which less is better."""
    if not old or not new or (factor := max(old, new) / min(old, new)) < 1.005:
        return "", "plain"
    times = f"{factor:,.0f}x" if factor >= 100 else f"{factor:#.3g}x"
    return (f"{times} fewer", "good") if new < old else (f"{times} more", "plain")


def _scaled(number: float | None, exact_below: int, step: int, units: Sequence[str]) -> str:
    if number is None:
        return "-"
    if number < exact_below:
        return f"{number:,.0f}{units[0]}"
    power = next((power for power in range(1, len(units)) if number < 999.5 * step**power), len(units) - 1)
    return f"{number / step**power:#.3g}".rstrip(".") + units[power]
