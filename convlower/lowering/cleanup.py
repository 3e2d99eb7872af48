"""The last stage. Plans are made apart, so between them they repeat some work and undo some of each other's moves."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from convlower.build.nodes import attribute_key
from convlower.device import Device
from convlower.graph.forms import with_values
from convlower.graph.ir import Graph, Node, Value
from convlower.graph.ops import Trait, has
from convlower.lowering.composition import compose_convs
from convlower.lowering.emit import Lowered
from convlower.lowering.peepholes import already_computed, shortcut, zeros_added


def clean_up(lowered: Lowered, device: Device) -> None:
    """It adds no node, and no cost, so the graph costs at most what its plan was priced at."""
    cleaner = _Cleaner(device, lowered.finite_layers)
    cleaner.graph(lowered.graph)
    lowered.graph.sweep()
    compose_convs(lowered.graph, device, lowered.finite_layers)
    lowered.graph.sweep()
    lowered.tensors = {value: with_values(x, cleaner.survivor) for value, x in lowered.tensors.items()}
    used = {value for node in lowered.graph.walk() for value in node.operands}
    lowered.pending_scales = [scale for scale in lowered.pending_scales if scale in used]


class _Cleaner:
    def __init__(self, device: Device, finite_layers: Collection[str]) -> None:
        self._device, self._finite_layers = device, finite_layers
        self._replaced: dict[Value, Value] = {}

    def survivor(self, value: Value) -> Value:
        return self._replaced.get(value, value)

    def graph(self, graph: Graph) -> None:
        twins: dict[Hashable, Node] = {}
        outputs = set(graph.outputs)
        for node in graph.nodes:
            node.inputs = [value and self.survivor(value) for value in node.inputs]
            for body in node.bodies:
                self.graph(body)
            if node.outputs[0] in outputs:
                continue
            # The source's own nodes go only if the user asks for more than a legal graph.
            if node.rule or self._device.settings.optimize:
                shortcut(node, self._device)
                self._replaced |= already_computed(node)
            if node.op == "Add" and node.origin in self._finite_layers:  # Zero times an infinity is not zero.
                self._replaced |= zeros_added(node)
            if _is_made_by_a_plan(node) and node.outputs[0] not in self._replaced:
                twin = twins.setdefault(_signature(node), node)
                if twin is not node:
                    self._replaced.update(zip(node.outputs, map(self.survivor, twin.outputs), strict=True))
        _drop_output_copies(graph)


def _is_made_by_a_plan(node: Node) -> bool:
    return bool(node.rule) and node.source is None and not node.bodies and not has(node, Trait.RANDOM)


def _signature(node: Node) -> Hashable:
    results = tuple((value.dtype, bool(value.name)) for value in node.outputs)
    return node.domain, node.op, tuple(node.inputs), attribute_key(node.attrs), results


def _drop_output_copies(graph: Graph) -> None:
    """An output's name goes to the value that it copies, if this graph computes that and it is no other output."""
    nodes, named = set(graph.nodes), set[Value]()
    originals = {}
    for copy in dict.fromkeys(graph.outputs):
        assert copy.producer is not None
        (value,) = copy.producer.operands
        is_that_input = value in graph.inputs and value.name == copy.name
        if is_that_input or (value.producer in nodes and value.data is None and value not in named):
            named.add(value)
            originals[copy] = value
            if not is_that_input:
                value.name, value.declared = copy.name, copy.declared
    graph.outputs = [originals.get(copy, copy) for copy in graph.outputs]
