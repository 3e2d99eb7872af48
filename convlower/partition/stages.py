"""Which part each node goes to. Parts alternate between the two sides, and tensors only go forward, so none is cyclic.

Nodes that the NPU cannot run must be on the host, and those that multiply should be on the NPU. These fix the fewest
parts there can be. All other nodes are cheap: a minimum cut at the end of each part sends them where less data crosses.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from convlower.device.products import products_of
from convlower.graph.ir import Graph, Node
from convlower.partition.mincut import SINK, SOURCE, Network
from convlower.partition.source import Source, assumed_shape, elements
from convlower.profile import Target
from convlower.report.model import Side

_SPARED_SHARE = 0.02  # Of all multiplications: the most that is left to the host in order to save parts.
_PROHIBITIVE = 1 << 62  # The bytes of a tensor that cannot cross.
_TOO_LITTLE = "it does too little work to be worth an NPU part of its own"
_UNSIZED = "it reads a tensor whose type or sizes are known only at run time"
_FOLLOWS = "it does little work, and on the NPU it would cost another part or more copying"


@dataclass(frozen=True)
class Demands:
    host: Mapping[int, str]  # With the reason.
    npu: Collection[int] = ()  # Whatever it costs, unless they are among those of the host.
    cuts: Collection[str] = ()  # Tensors that their part gives, whether or not another reads them.


@dataclass(frozen=True)
class Stage:
    side: Side
    nodes: tuple[int, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Partition:
    stages: list[Stage]
    reasons: dict[int, str]  # Why each node of the host is there.
    needed: frozenset[int]  # Those of them that could not be anywhere else.


def multiplications(source: Source, standard: Graph) -> Counter[int]:
    """Of each source node that has any. `standard` is the source in standard form."""
    work = Counter[int]()
    for node, owner in source.owners(standard).items():
        work[owner] += 0 if source.is_copied(owner) else _multiplications(node)
    return +work


def _multiplications(node: Node) -> int:
    if node.domain or len(node.operands) < 2:
        return 0
    if node.op in ("Conv", "ConvInteger", "ConvTranspose", "DeformConv"):
        (x, weights), y = node.operands[:2], node.outputs[0]
        filters = (weights.shape or (1,))[0]
        return elements(x if node.op == "ConvTranspose" else y) * elements(weights) // max(filters, 1)
    sized = replace(node, inputs=[x and replace(x, shape=x.shape and assumed_shape(x)) for x in node.inputs])
    return sum(product.multiplications for product in products_of(sized))


def partition(source: Source, work: Mapping[int, int], demands: Demands, target: Target) -> Partition:
    host = dict(demands.host)
    while True:
        wanted = {each: work[each] for each in source.nodes if each in work and each not in host}
        sides: dict[int, Side] = dict.fromkeys([*wanted, *demands.npu], "npu")
        sides |= dict.fromkeys(host, "host")
        spared = _spare_parts(source, sides, wanted, demands.npu, target)
        stages = _with_tensors(source, _Schedule(source, sides).groups(), demands.cuts)
        if not (stranded := _stranded(source, stages)):
            reasons = dict.fromkeys(spared, _TOO_LITTLE) | host
            on_host = (node for stage in stages if stage.side == "host" for node in stage.nodes)
            return Partition(stages, {node: reasons.get(node, _FOLLOWS) for node in on_host}, frozenset(host))
        host |= stranded


def _spare_parts(
    source: Source, sides: dict[int, Side], work: Mapping[int, int], fixed: Collection[int], target: Target
) -> set[int]:
    """Take those nodes out of `sides` that need a part of their own, and save less than it costs to hand over to it."""
    spared, allowance = set[int](), _SPARED_SHARE * sum(work.values())

    def saving(island: list[int]) -> int:
        return sum(work[node] for node in island)  # On the host a product takes a cycle.

    def price(island: list[int]) -> float:
        crossing = sum(map(source.nbytes, (*source.operands[island[0]], *source.results(island[-1]))))
        return target.host_price + crossing * target.cost.host_cycles_per_byte

    while True:
        islands = [each for each in _Schedule(source, sides).islands() if not any(node in fixed for node in each)]
        poor = [each for each in islands if saving(each) <= allowance and saving(each) < price(each)]
        if not poor:
            return spared
        least = min(poor, key=saving)
        allowance -= saving(least)
        spared.update(least)
        for node in least:
            del sides[node]


class _Schedule:
    """The fewest stages that put the nodes of `sides` on theirs, with the first and last stage that each can be in."""

    def __init__(self, source: Source, sides: Mapping[int, Side]) -> None:
        self._source, self._sides = source, sides
        trials = [self._earliest(order) for order in (("npu", "host"), ("host", "npu"))]
        self._first, self._stages = min(trials, key=lambda trial: (trial[1].count("npu"), len(trial[1])))
        if not sides:
            self._stages = ["npu"]
        self._last: dict[int, int] = {}
        for node in reversed(source.nodes):
            stage = min((self._last[reader] for reader in source.after(node)), default=len(self._stages) - 1)
            self._last[node] = stage if self._may_be_on(node, self._stages[stage]) else stage - 1

    def _may_be_on(self, node: int, side: Side) -> bool:
        return self._sides.get(node, side) == side

    def _earliest(self, order: tuple[Side, Side]) -> tuple[dict[int, int], list[Side]]:
        first: dict[int, int] = {}
        for node in self._source.nodes:
            stage = max((first[maker] for maker in self._source.before(node)), default=0)
            first[node] = stage if self._may_be_on(node, order[stage % 2]) else stage + 1
        return first, [order[stage % 2] for stage in range(max(first.values(), default=0) + 1)]

    def islands(self) -> list[list[int]]:
        """For each NPU stage, the nodes that make it necessary."""
        by_stage: defaultdict[int, list[int]] = defaultdict(list)
        for node in self._source.nodes:
            if self._sides.get(node) == "npu" and self._first[node] == self._last[node]:
                by_stage[self._first[node]].append(node)
        return list(by_stage.values())

    def groups(self) -> list[tuple[Side, list[int]]]:
        placed: dict[int, Side] = {}
        for stage, side in enumerate(self._stages):
            ready: dict[int, Hashable] = {}  # Their vertices. Those that cannot wait are one with the network's source.
            for node in self._source.nodes:
                if node in placed or self._first[node] > stage or not self._may_be_on(node, side):
                    continue
                if all(maker in placed or maker in ready for maker in self._source.before(node)):
                    ready[node] = SOURCE if self._last[node] <= stage else node
            now, later = self._network(ready).cut()
            # Where it makes no difference to the data, a node goes to the NPU.
            taken = (node for node, vertex in ready.items() if vertex in now or (side == "npu" and vertex not in later))
            placed |= dict.fromkeys(taken, side)
        return [(side, sorted(nodes)) for side, nodes in groupby(placed, key=placed.__getitem__)]

    def _network(self, ready: Mapping[int, Hashable]) -> Network:
        """A cut pays once for each tensor that is made now and read later. The chain's own are passed anyway."""
        source, network = self._source, Network()
        for node, vertex in ready.items():
            for name in filter(source.readers.__contains__, source.results(node)):
                network.connect(vertex, name, source.nbytes(name) if source.can_enter_npu(name) else _PROHIBITIVE)
                for reader in source.readers[name]:
                    network.connect(name, ready.get(reader, SINK))
                    network.connect(ready.get(reader, SINK), vertex)  # No node runs before its operand is made.
        return network


def _with_tensors(source: Source, groups: list[tuple[Side, list[int]]], cuts: Collection[str]) -> list[Stage]:
    groups = groups or [("host", [])]
    stage_of = {node: index for index, (_, nodes) in enumerate(groups) for node in nodes}
    # An output may be an input or a constant, which no node gives. The last host part does, if there is one.
    unmade = [name for name in source.outputs if source.makers.get(name) not in stage_of]
    giver = max(range(len(groups)), key=lambda index: (groups[index][0] == "host", index))
    stages = []
    for index, (side, nodes) in enumerate(groups):
        extra = unmade if index == giver else []
        read = dict.fromkeys([*(name for node in nodes for name in source.operands[node]), *extra])
        inputs = [name for name in source.inputs if name in read]
        inputs += [name for name in read if stage_of.get(source.makers.get(name, -1), index) != index]
        made = dict.fromkeys([*(name for node in nodes for name in source.results(node)), *extra])
        passed_on = [n for n in made if n in cuts or any(stage_of[r] > index for r in source.readers.get(n, ()))]
        outputs = dict.fromkeys([*(name for name in source.outputs if name in made), *passed_on])
        stages.append(Stage(side, tuple(nodes), tuple(inputs), tuple(outputs)))
    return stages


def _stranded(source: Source, stages: list[Stage]) -> dict[int, str]:
    """The NPU's nodes at a tensor that would have to cross, and cannot."""
    found: dict[int, str] = {}
    for stage in (each for each in stages if each.side == "npu"):
        for name in stage.inputs:
            if name in source.makers and not source.can_enter_npu(name):
                readers = set(source.readers[name]).intersection(stage.nodes)
                found |= dict.fromkeys(readers, _UNSIZED)
        for name in stage.outputs:
            read_later = not set(source.readers.get(name, ())).issubset(stage.nodes)
            if read_later and name in source.makers and not source.can_cross(name):
                found[source.makers[name]] = "its result cannot be passed to another part"
    for node in source.nodes:  # What these make in turn.
        if any(source.makers.get(name) in found and not source.can_enter_npu(name) for name in source.operands[node]):
            found.setdefault(node, _UNSIZED)
    return found
