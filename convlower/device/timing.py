"""A node's cycles by the profile's `timing`: its work, at the first rate that suits it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from copy import copy
from itertools import filterfalse
from typing import NamedTuple

from convlower.device.layout import is_folded, origin
from convlower.device.quantities import matches
from convlower.device.stand_ins import stand_ins
from convlower.device.work import Work, Workshop
from convlower.graph.ir import Graph, Node, is_static
from convlower.graph.ops import qualified_name
from convlower.layers import Conv, windows
from convlower.profile import Target
from convlower.profile.timing import EDGES, OpRate


class Charge(NamedTuple):
    """Some work, and the rate at which it is paid."""

    rate: OpRate
    work: Work


class Estimate(NamedTuple):
    cycles: int
    doubt: int  # By how many they may be off.


class Stopwatch:
    def __init__(self, target: Target) -> None:
        assert target.timing and target.array
        self._timing = target.timing
        self._workshop = Workshop(target.timing, target.array, target.memory.element_bytes)
        self._rates: dict[str, list[OpRate]] = {}
        self._charges: dict[Hashable, tuple[Charge, ...]] = {}  # Of the many nodes in a search, few differ.

    def estimate(self, node: Node) -> Estimate | None:
        """None if no rate suits the node, or if some of its sizes are not known."""
        if not all(is_static(value.shape) for value in (*node.operands, *node.outputs) if value.name):
            return None
        if is_folded(node):
            return Estimate(0, 0)
        conv = self.fused_into(node)
        if not (charges := self.charges(conv or node)):
            return None
        if conv is None:
            return Estimate(sum(map(self.cycles, charges)), int(sum(self.cycles(c) * c.rate.error for c in charges)))
        added = self.cycles(self.with_fused(charges[-1], node)) - self.cycles(charges[-1])
        return Estimate(added, int(added * charges[-1].rate.error))

    def charges(self, node: Node) -> list[Charge]:
        """One for each node that runs in its place. Nothing if some of those have no rate."""
        key = _likeness(node)
        if (known := self._charges.get(key)) is None:
            found = [self._charge(each) for each in (*self._tilings(node), *stand_ins(node, self._timing.habits))]
            known = self._charges[key] = tuple(each for each in found if each) if all(found) else ()
        return list(known)

    def _tilings(self, node: Node) -> list[Node]:
        """What it takes to bring the node's operands back into tiles."""
        is_plain = self._workshop.is_plain
        return [] if is_plain(node.outputs[0]) else [Node("input", [x], []) for x in node.operands if is_plain(x)]

    def _charge(self, node: Node) -> Charge | None:
        op = qualified_name(node)
        if op not in self._rates:
            rates = self._timing.rates
            self._rates[op] = [rate for rate in rates if op in rate.ops or not (rate.ops or op in EDGES)]
        spelled_out = _spelled_out(node)
        rate = next((each for each in self._rates[op] if matches(spelled_out, each)), None)
        return Charge(rate, self._workshop.work(node)) if rate else None

    def at_the_edges(self, graph: Graph) -> Iterator[Charge]:
        """For bringing the inputs into the device's layout, and the outputs back."""
        is_plain, readers = self._workshop.is_plain, graph.readers()
        inputs = [x for x in graph.inputs if not any(each and is_plain(each.outputs[0]) for each in readers[x])]
        for op, values in zip(EDGES, (inputs, filterfalse(is_plain, graph.outputs)), strict=True):
            for value in values:
                if is_static(value.shape) and not value.constant and (charge := self._charge(Node(op, [value], []))):
                    yield charge

    def edge_cycles(self, graph: Graph) -> int:
        return sum(map(self.cycles, self.at_the_edges(graph)))

    def cycles(self, charge: Charge) -> int:
        prices, work = charge.rate.cycles, charge.work
        computing = work.compute * prices.compute
        moving = work.read * prices.read + work.write * prices.write + work.weight * prices.weight
        return round(
            work.start * prices.start + (max(computing, moving) if charge.rate.overlap else computing + moving)
        )

    def fused_into(self, node: Node) -> Node | None:
        """The convolution that applies the node to its own result. A dense one has room for one other tensor."""
        fused = self._timing.fused
        makers = _makers(node) if node.op in fused else []
        between = [each for each in makers if each.op in fused and not (_combines(node) and _combines(each))]
        candidates = (*makers, *(maker for each in between for maker in _makers(each)))
        for each in candidates:
            if isinstance(conv := windows.describe(each), Conv) and not (conv.depthwise and _combines(node)):
                return each
        return None

    def with_fused(self, conv: Charge, node: Node) -> Charge:
        """The convolution reads the other operand of a node that is fused into it."""
        operand = self._workshop.stored([node.outputs[0].shape or ()]) if _combines(node) else 0
        return Charge(conv.rate, conv.work._replace(read=conv.work.read + operand))


def _likeness(node: Node) -> Hashable:
    """All that a rate may depend on: everything about the node but the values of its constants."""
    operands = tuple(
        value and (value.shape, value.dtype, value.quant, value.constant, origin(value)) for value in node.inputs
    )
    attrs = repr({name: value for name, value in node.attrs.items() if not isinstance(value, Graph)})
    return node.domain, node.op, attrs, operands, tuple(value.shape for value in node.outputs)


def _spelled_out(node: Node) -> Node:
    """An attribute that a window leaves out would meet any condition."""
    if node.attrs.keys() >= {"kernel_shape", "strides", "dilations"} or not (layer := windows.describe(node)):
        return node
    return Node(node.op, node.inputs, list(map(copy, node.outputs)), node.attrs | windows.attributes(layer))


def _combines(node: Node) -> bool:
    return sum(not value.constant for value in node.operands) > 1


def _makers(node: Node) -> list[Node]:
    """Those of its operands that are not broadcast."""
    return [value.producer for value in node.operands if value.producer and value.shape == node.outputs[0].shape]
