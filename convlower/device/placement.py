"""Where each legal node runs: on the NPU, or on the host, where the vendor's runtime takes it to a CPU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from convlower.device.cost import Cost, node_cost
from convlower.device.fusions import fused_with
from convlower.device.legality import Constraints, attribute_violations
from convlower.device.quantities import unmet
from convlower.device.timing import Stopwatch
from convlower.graph.ir import UNKNOWN, Graph, Node
from convlower.graph.ops import Trait, has, qualified_name
from convlower.layers import windows
from convlower.units import LimitViolation


@dataclass(frozen=True)
class HostOperator:
    """An operator that does not run on the NPU. `node` is the source's node that it is, or that it was made for."""

    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class Placement:
    """The operators of a model that are not known to run on the NPU."""

    host: Sequence[HostOperator]
    unknown: Sequence[HostOperator]  # The profile does not say where they run.


class OffNpu(NamedTuple):
    reason: str
    known: bool = True  # Otherwise the profile does not say, and rewrites keep clear of it as of the host.


class Placer(Constraints):
    def off_npu(self, node: Node) -> OffNpu | None:
        """Why a node does not run on the NPU, whether or not it is legal."""
        op = qualified_name(node)
        limits, named = self.op_limits(op), op in self.target.ops
        if limits is None or node.outputs[0].constant or (not named and has(node, Trait.FREE)):
            return None  # Vendors' tools fold these away.
        if fused_with(node, self.target.fuses):
            return None
        if limits.unknown:
            return OffNpu(f"the profile does not say where {op} runs", known=False)
        if limits.host:
            return OffNpu(f"the NPU has no {op}")
        if broken := next(self._broken_on_npu(node), None):
            return OffNpu(f"on the NPU, {broken.limit} allows {broken.allowed}, found {broken.observed}")
        return None

    def cost(self, node: Node) -> Cost:
        """With the vendor's cycles, where the profile has them."""
        on_host = self.off_npu(node) is not None
        cost = node_cost(node, self.target, on_host)
        if self.stopwatch and not on_host and (estimate := self.stopwatch.estimate(node)):
            return cost._replace(cycles=estimate.cycles, doubt=estimate.doubt)
        return cost

    @cached_property
    def stopwatch(self) -> Stopwatch | None:
        return Stopwatch(self.target) if self.target.timing else None

    def placement(self, graph: Graph) -> Placement:
        """A node that is illegal runs nowhere, and one whose body is on the host stands for all of that."""
        host, unknown = list[HostOperator](), list[HostOperator]()
        nodes = list(self._outermost(graph))
        fused = {each for node in nodes for each in fused_with(node, self.target.fuses)}
        for node in nodes:
            if node not in fused and (off := self.off_npu(node)) and not self.node_violations(node):
                entry = HostOperator(node.name, node.op, off.reason)
                (host if off.known else unknown).append(entry)
        return Placement(host, unknown)

    def _outermost(self, graph: Graph) -> Iterator[Node]:
        for node in graph.nodes:
            yield node
            for body in self.bodies_on_npu(node):
                yield from self._outermost(body)

    def _broken_on_npu(self, node: Node) -> Iterator[LimitViolation]:
        """The limits whose breach sends a node to the host."""
        target, op = self.target, qualified_name(node)
        if limits := target.ops.get(op):
            of_attributes = attribute_violations(node, limits) if limits.otherwise == "host" else ()
            broken = (*of_attributes, *unmet(node, limits.npu_if))
            yield from (each._replace(limit=f"{op}'s {each.limit}") for each in broken)
        if target.other_windows == "host" and node.op != "LpPool" and (layer := windows.describe(node)):
            yield from self.layer_violations(layer)
        tensors = [value for value in (*node.operands, *node.outputs) if value.name]
        if target.tensor.otherwise == "host":
            yield from (each for value in tensors for each in self.shape_violations(value))
        if target.tensor.unknown_sizes == "host":
            unsized: Iterable[str] = (value.name for value in tensors if value.shape is None or UNKNOWN in value.shape)
            yield from (LimitViolation("tensor.unknown_sizes", "none", f"some in {name}") for name in unsized)
