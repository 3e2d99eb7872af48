"""The kinds of pass, for the built-in ones and for those of other packages alike.

A package offers passes through the entry-point group `convlower.passes`, as one pass or as a sequence of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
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
P = ParamSpec("P")
_BUILT_IN = "builtin"  # The name of convlower's own entry point.


class Stage(IntEnum):
    """The layers that a rule makes go on to later stages only, so the search ends."""

    WEIGHTS = auto()  # Sees the weights, and so only a source layer.
    FORM = auto()  # Reaches an ordinary 2-D window. Later stages see nothing else.
    POOL = auto()  # Takes a pool's axes apart.
    REGROUP = auto()  # Fills the array's lanes.
    STRIDE = auto()  # Removes a stride.
    KERNEL = auto()  # Cuts the kernel into pieces.
    SPREAD = auto()  # Adds a stride, for a unit that needs one.
    FIT = auto()  # Fills a small kernel with zeros.
    PAD = auto()  # Pads the input once, before it is cut up.
    BLOCKS = auto()  # Merges groups.
    GROUPS = auto()  # Takes groups apart.
    CHANNELS = auto()  # Cuts channels into chunks.
    GROW = auto()  # Adds idle channels.
    STRIPS = auto()  # Cuts the map into strips.
    BORDER = auto()  # Exchanges pads for ones that the unit takes.


@dataclass(frozen=True)
class Plan:
    """One way to compute a layer or a node. It is run without weights to be priced, and again with them if it wins."""

    label: str
    build: Callable[[Builder, Any, Any], Tensor | Sequence[Tensor]]
    finishes: bool = False  # For an operator: it applies the epilogue, as a layer's plan always does.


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
    """Rewrites an operator with the builder. It gets the node's operands as tensors, and gives its results."""

    ops: tuple[str, ...]  # One of another domain is written `com.example::Op`.
    lower: Lower
    any_size: bool = False  # It holds for symbolic sizes.
    last_resort: bool = False  # It is asked only if every other pass declines.
    substitute: bool = False  # It brings other operators, so is asked only if the NPU cannot run the node's own.
    finishes: bool = False  # It applies the epilogue of `b.site`, as a quantized layer does.
    built_in: bool = field(default=False, compare=False)  # Set as it is loaded. Substitutes give way to any other.

    @property
    def label(self) -> str:
        return self.lower.__name__.strip("_").replace("_", " ")


def operator_pass(
    *ops: str, any_size: bool = False, last_resort: bool = False, substitute: bool = False, finishes: bool = False
) -> Callable[[Lower], OperatorPass]:
    return lambda lower: OperatorPass(ops, lower, any_size, last_resort, substitute, finishes)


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


def all_passes(own: Iterable[Pass] = ()) -> list[Pass]:
    """The caller's own in their order, and then the installed ones, of which those with graphsurgeon go first."""
    return [*own, *sorted(installed_passes(), key=lambda each: not isinstance(each, SurgeonPass))]


@cache
def installed_passes() -> tuple[Pass, ...]:
    """Other packages' passes by name, then the built-in ones."""
    from importlib.metadata import entry_points

    found: list[Pass] = []
    for entry in sorted(entry_points(group="convlower.passes"), key=lambda each: (each.name == _BUILT_IN, each.name)):
        try:
            loaded = entry.load()
        except Exception as error:
            raise InputError(f"cannot load the passes of {entry.value}: {error}") from error
        passes = list(loaded) if isinstance(loaded, Sequence) else [loaded]
        if not all(isinstance(each, Pass) for each in passes):
            raise InputError(f"{entry.value} is not a convlower pass, or a sequence of them")
        found += map(_marked_built_in, passes) if entry.name == _BUILT_IN else passes
    return tuple(found)


def _marked_built_in(rule: Pass) -> Pass:
    return replace(rule, built_in=True) if isinstance(rule, OperatorPass) else rule
