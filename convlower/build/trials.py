"""Choosing among spellings of one verb, where the profile puts some operators on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from convlower.build.constants import Constants
from convlower.errors import Decline
from convlower.graph.forms import Tensor
from convlower.graph.ir import Node
from convlower.layers import Layer

if TYPE_CHECKING:
    from convlower.build.builder import Builder

T = TypeVar("T")
Spelling = Callable[["Builder"], T | None]  # None if it does not apply, and then it has emitted nothing.


def most_on_npu(b: Builder, spellings: Sequence[Spelling[T]]) -> T:
    """Run the first spelling that puts no node on the host, or else the first of those that put the fewest there."""
    if not b.device.is_conditional:
        return next(result for spelling in spellings if (result := spelling(b)) is not None)
    best: tuple[int, Spelling[T]] | None = None
    declines = []
    for spelling in spellings:
        trial = _Trial(b)
        try:
            if spelling(type(b)(b.device, trial)) is None:
                continue
        except Decline as decline:
            declines.append(decline)
            continue
        if best is None or trial.on_host < best[0]:
            best = trial.on_host, spelling
        if not trial.on_host:
            break
    if best is None:
        raise declines[0]
    result = best[1](b)
    assert result is not None
    return result


class _Trial:
    """A sink that only counts the nodes which would run on the host."""

    def __init__(self, b: Builder) -> None:
        self.constants, self.origin, self.rule = Constants(), b.sink.origin, b.sink.rule
        self._device, self.on_host = b.device, 0

    def record(self, node: Node) -> None:
        self.on_host += self._device.off_npu(node) is not None

    def run(self, layer: Layer, x: Tensor) -> Tensor:
        raise NotImplementedError("a verb's spelling derives no layer")

    def reserve(self, nodes: int) -> None:
        """The spelling that is taken reserves them."""

    def partial_sum(self, calibrated: bool) -> int:
        raise NotImplementedError("a verb's spelling adds no sum")

    def note_copies(self, weights: int) -> None:
        """No spelling has weights."""
