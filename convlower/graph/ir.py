"""Values, nodes and graphs. Nodes are spelled the same at every opset: see `onnx_io.signatures`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from convlower.geometry import UNKNOWN as UNKNOWN

if TYPE_CHECKING:
    import onnx

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]


def is_static(shape: Shape | None) -> bool:
    """Whether every size is known, and the tensor is not empty."""
    return shape is not None and (not shape or min(shape) > 0)


def conforms(shape: Sequence[int], declared: Shape | None) -> bool:
    """Whether `shape` has the declared rank and sizes, as far as those are known."""
    if declared is None:
        return True
    return len(shape) == len(declared) and all(
        known in (UNKNOWN, size) for known, size in zip(declared, shape, strict=True)
    )


def common_shape(first: Shape | None, second: Shape | None) -> Shape | None:
    """What is known of a tensor that may have either shape."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(size if size == other else UNKNOWN for size, other in zip(first, second, strict=True))


@dataclass(frozen=True, slots=True)
class QuantParams:
    """The quantization parameters of an activation: `(integer - zero) * scale`."""

    scale: float
    zero: int
    dtype: DType
    domain: str = ""
    pending: int = 0  # If not 0, the number of a partial sum whose scale calibration has yet to find.

    def holds(self, number: float) -> bool:
        """Whether some integer stands for the number, as nearly as a float can tell."""
        level, bounds = number / self.scale + self.zero, np.iinfo(self.dtype)
        return bool(bounds.min <= np.rint(level) <= bounds.max and abs(level - np.rint(level)) < 1e-2)

    def mirrored(self) -> QuantParams:
        """Those that hold the negation of every value that these do."""
        bounds = np.iinfo(self.dtype)
        return replace(self, zero=int(bounds.min) + int(bounds.max) - self.zero)


@dataclass(frozen=True, slots=True)
class Counterpart:
    """The source tensor that a value must equal, so that verification can compare the two."""

    name: str
    channels: tuple[int, ...] | None = None  # Those that are left of it, where pruning removed some.
    quant: QuantParams | None = None  # Where the source holds the integers themselves.


@dataclass(eq=False, slots=True)
class Value:
    """A tensor. `name` is a wish until the graph is written; an omitted optional output has none."""

    name: str
    dtype: DType | None = None
    shape: Shape | None = None
    data: Array | None = field(default=None, repr=False)
    quant: QuantParams | None = None
    producer: Node | None = field(default=None, repr=False)
    declared: onnx.ValueInfoProto | None = field(default=None, repr=False)
    counterpart: Counterpart | None = None
    default: Array | None = field(default=None, repr=False)  # What a graph input is when the caller does not feed it.

    @classmethod
    def of(cls, name: str, data: Array) -> Value:
        return cls(name, data.dtype, data.shape, data)

    @property
    def size(self) -> int:
        """The number of elements, or 0 where that is unknown."""
        return prod(self.shape) if self.shape is not None and UNKNOWN not in self.shape else 0

    @property
    def constant(self) -> bool:
        """Whether this is stored data, directly or behind DequantizeLinear."""
        if self.data is not None:
            return True
        node = self.producer
        return node is not None and node.op == "DequantizeLinear" and all(v.data is not None for v in node.operands)


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: list[Value | None]
    outputs: list[Value]
    attrs: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""
    origin: str = ""  # The source node that this one stands for.
    rule: str = ""  # The rewrite that emitted it; empty for a node kept as it was.
    source: onnx.NodeProto | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for value in self.outputs:
            value.producer = self

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    @property
    def bodies(self) -> list[Graph]:
        return [attr for attr in self.attrs.values() if isinstance(attr, Graph)]

    def input(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def reads(self) -> list[Value]:
        """Its operands, and the outer values that its bodies use."""
        return [*self.operands, *(value for body in self.bodies for value in body.captured())]


Readers = Mapping[Value, Sequence[Node | None]]  # None stands for the graph's caller.


@dataclass(eq=False, slots=True)
class Graph:
    """Nodes in an order in which they can run. Constants are the values with `data`."""

    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    name: str = "graph"

    def walk(self) -> Iterator[Node]:
        """Every node, those of If, Loop and Scan bodies included."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.walk()

    def captured(self) -> list[Value]:
        """The values that it uses and does not define."""
        own = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        used = [*(value for node in self.nodes for value in node.reads()), *self.outputs]
        return [value for value in dict.fromkeys(used) if value not in own]

    def readers(self) -> defaultdict[Value, list[Node | None]]:
        """Who uses each value. `None` stands for the graph's caller."""
        readers: defaultdict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.reads():
                readers[value].append(node)
        for value in self.outputs:
            readers[value].append(None)
        return readers

    def sweep(self) -> None:
        """Drop the nodes that no output needs, and those whose results are already known."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if any(value in needed and value.data is None for value in node.outputs):
                for body in node.bodies:
                    body.sweep()
                needed.update(node.reads())
                kept.append(node)
        self.nodes = kept[::-1]


class Names:
    """Issues names that differ from each other, and from those that are `taken`.

    The second `x` is `x_v2`. It is not `x_1`, since Sophgo's compiler makes that name of `x` itself.
    """

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def claim(self, wish: str) -> str:
        name = wish
        while name in self._uses:
            self._uses[wish] += 1
            name = f"{wish}_v{self._uses[wish]}"
        self._uses[name] = 1
        return name
