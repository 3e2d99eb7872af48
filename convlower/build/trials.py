"""Choosing among spellings of one verb, where the profile puts some operators on the host."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import itemgetter
from typing import TYPE_CHECKING, TypeVar

from convlower.device.cost import Cost, ranking
from convlower.errors import Decline
from convlower.graph.forms import Tensor
from convlower.graph.ir import Node, Value
from convlower.layers import Layer

if TYPE_CHECKING:
    from convlower.build.builder import Builder

T = TypeVar("T")
Spelling = Callable[["Builder"], T | None]  # None if it does not apply, and then it has emitted nothing.


def most_on_npu(b: Builder, spellings: Sequence[Spelling[T]]) -> T:
    """Run the first spelling that puts no node on the host, or else the first of those that put the fewest there.

    Spellings are not priced, so a verb lists them from the cheapest to the dearest.
    """
    if not b.device.is_conditional:
        return next(result for spelling in spellings if (result := spelling(b)) is not None)
    return by_trial(b, spellings)


def by_trial(
    b: Builder, spellings: Sequence[Spelling[T]], reason: Callable[[Sequence[Decline]], Decline] = itemgetter(0)
) -> T:
    """The same, for spellings that may decline on any device. If all do, so does this, with one of their reasons."""
    tried, declines = _tried(b, spellings, until_on_npu=True)
    if not tried:
        raise reason(declines)
    trial, result = min(tried, key=lambda each: each[0].on_host)
    trial.commit()
    return result


def cheapest(b: Builder, spellings: Sequence[Spelling[T]]) -> T | None:
    """Run the spelling that puts the fewest nodes on the host, and then costs least. None if none of them applies."""
    tried, declines = _tried(b, spellings, until_on_npu=False)
    if declines and not tried:
        raise declines[0]
    if not tried:
        return None
    fewest = min(trial.on_host for trial, _ in tried)
    rivals = [each for each in tried if each[0].on_host == fewest]
    trial, result = min(rivals, key=lambda each: each[0].price()) if rivals[1:] else rivals[0]
    trial.commit()
    return result


def _tried(
    b: Builder, spellings: Sequence[Spelling[T]], until_on_npu: bool
) -> tuple[list[tuple[_Trial, T]], list[Decline]]:
    """The spellings that apply, each with its result; and why others declined. Nothing reaches `b` yet."""
    tried: list[tuple[_Trial, T]] = []
    declines = []
    for spelling in spellings:
        trial = _Trial(b)
        try:
            result = spelling(trial.builder)
        except Decline as decline:
            declines.append(decline)
            continue
        if result is not None:
            tried.append((trial, result))
            if until_on_npu and not trial.on_host:
                break
    return tried, declines


class _Trial:
    """A sink that holds a spelling's nodes back until it has been chosen."""

    def __init__(self, outer: Builder) -> None:
        self.constants, self.origin, self.rule = outer.sink.constants, outer.sink.origin, outer.sink.rule
        self._outer, self._nodes, self.on_host = outer, list[Node](), 0
        self._emitted: dict[Hashable, list[Value]] = {}
        self.builder = type(outer)(outer.device, self)
        self.builder.site = outer.site
        self.builder.emitted = ChainMap(self._emitted, outer.emitted)

    def commit(self) -> None:
        self._outer.emitted.update(self._emitted)
        for node in self._nodes:
            self._outer.sink.record(node)

    def price(self) -> tuple[int, ...]:
        device = self._outer.device
        return ranking(reduce(Cost.plus, map(device.cost, self._nodes), Cost()), device.target)

    def record(self, node: Node) -> None:
        self._nodes.append(node)
        self.on_host += self._outer.device.off_npu(node) is not None

    def run(self, layer: Layer, x: Tensor) -> Tensor:
        raise NotImplementedError("a verb's spelling derives no layer")

    def reserve(self, nodes: int) -> None:
        """A spelling that loses must not end the plan."""

    def note_inexact_sum(self, calibrated: bool) -> None:
        raise NotImplementedError("a verb's spelling adds no sum")

    def next_pending_scale(self) -> int:
        raise NotImplementedError("a verb's spelling adds no sum")

    def note_copies(self, weights: int) -> None:
        """No spelling has weights."""
