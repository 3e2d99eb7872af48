"""The kinds of pass, for the built-in ones and for those of other packages alike.

A package offers passes through the entry-point group `convlower.passes`, as one pass or as a sequence of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.errors import InputError
from convlower.graph.ir import Graph, Node
from convlower.layers import Layer
from convlower.profile import Target

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs

L = TypeVar("L", bound=Layer)
K = TypeVar("K")
P = ParamSpec("P")


class Stage(IntEnum):
    """The layers that a rule makes go on to later stages only, so the search ends."""

    WEIGHTS = 0  # Sees the weights, and so only a source layer.
    FORM = 10  # Reaches an ordinary 2-D window. Later stages see nothing else.
    POOL = 20
    REGROUP = 30
    STRIDE = 40
    KERNEL = 50
    SPREAD = 55
    FIT = 60
    PAD = 70
    BLOCKS = 80
    GROUPS = 90
    CHANNELS = 100
    GROW = 110
    STRIPS = 120
    BORDER = 130


@dataclass(frozen=True)
class Plan:
    """One way to compute a layer. It is run without weights to be priced, and again with them if it wins."""

    label: str
    build: Callable[[Builder, Any, Tensor], Tensor]


def plan(
    label: str, build: Callable[Concatenate[Builder, L, Tensor, P], Tensor], *args: P.args, **kwargs: P.kwargs
) -> Plan:
    return Plan(label, lambda b, layer, x: build(b, layer, x, *args, **kwargs))


def by(sizes: Iterable[int]) -> str:
    """For labels: `3x5`."""
    return "x".join(map(str, sizes))


@dataclass(frozen=True)
class WindowPass:
    """Offers plans for layers of one kind. It takes part in the first of its stages that a layer has not passed."""

    kind: type[Layer]
    stages: tuple[int, ...]
    propose: Callable[[Any, Device], Iterable[Plan]]
    again: bool = False  # Its layers stay in the stage. It must then make some measure of them smaller.
    any_size: bool = False  # Its plans hold for symbolic sizes.
    decisive: bool = False  # Its plan never loses, so where that is legal no later rule is asked.

    def suits(self, layer: Layer) -> bool:
        return isinstance(layer, self.kind) and (self.any_size or not layer.dynamic)

    def stage_from(self, stage: int) -> int | None:
        return next((own for own in self.stages if own >= stage), None)


def window_pass(
    kind: type[L], *stages: int, again: bool = False, any_size: bool = False, decisive: bool = False
) -> Callable[[Callable[[L, Device], Iterable[Plan]]], WindowPass]:
    return lambda propose: WindowPass(kind, stages, propose, again, any_size, decisive)


Lower = Callable[[Builder, Node, list[Tensor]], Tensor | Sequence[Tensor]]


@dataclass(frozen=True)
class OperatorPass:
    """Says an operator in the builder's verbs. It gets the node's operands as tensors, and gives its results."""

    ops: tuple[str, ...]
    lower: Lower
    any_size: bool = False


def operator_pass(*ops: str, any_size: bool = False) -> Callable[[Lower], OperatorPass]:
    return lambda lower: OperatorPass(ops, lower, any_size)


@dataclass(frozen=True)
class GraphPass:
    """Edits the whole source graph before it is lowered. A value whose contents change loses its `counterpart`."""

    edit: Callable[[Graph, Device], None]


@dataclass(frozen=True)
class SurgeonPass:
    """Edits the source with onnx-graphsurgeon, before any other pass. A tensor whose contents change is renamed."""

    edit: Callable[[gs.Graph, Target], None]
    applies: Callable[[Graph, Device], bool] = lambda graph, device: True  # If not, the round trip is spared.


Pass = WindowPass | OperatorPass | GraphPass | SurgeonPass


def installed(kind: type[K], first: Iterable[Pass] = ()) -> list[K]:
    """The passes of one kind. `first` are the caller's own."""
    return [each for each in (*first, *installed_passes()) if isinstance(each, kind)]


@cache
def installed_passes() -> tuple[Pass, ...]:
    """Other packages' passes by name, then the built-in ones."""
    from importlib.metadata import entry_points

    found: list[Pass] = []
    for entry in sorted(entry_points(group="convlower.passes"), key=lambda each: (each.name == "builtin", each.name)):
        try:
            loaded = entry.load()
        except Exception as error:
            raise InputError(f"cannot load the passes of {entry.value}: {error}") from error
        passes = list(loaded) if isinstance(loaded, Sequence) else [loaded]
        if not all(isinstance(each, Pass) for each in passes):
            raise InputError(f"{entry.value} is not a convlower pass, or a sequence of them")
        found += passes
    return tuple(found)
