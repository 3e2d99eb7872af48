"""The third stage: the plans are run again, with their weights. Nothing is chosen here, and nothing can fail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import count

from convlower.build import Builder, Constants, Tensor, View
from convlower.device import Device
from convlower.device.cost import Cost
from convlower.graph.ir import Graph, Node, Value
from convlower.layers import Layer
from convlower.lowering import basic
from convlower.lowering.plans import Choice, GraphPlan, Step, Subject, Treatment, carry_out


@dataclass
class Lowered:
    graph: Graph
    tensors: dict[Value, Tensor]  # The rewritten source values that verification can compare, and where they are now.
    pending_scales: list[Value]  # Those that calibration has yet to set.
    finite_layers: set[str]  # The source's layers whose input cannot be infinite or NaN.


def emit(plan: GraphPlan, device: Device) -> Lowered:
    """The source is only read, so a plan can be emitted again."""
    emission = _Emission(device)
    graph = emission.graph(plan)
    finite = {step.node.name for step in plan.walk() if isinstance(step.subject, Layer) and step.subject.finite_input}
    return Lowered(graph, emission.comparable, list(emission.constants.pending_scales.values()), finite)


def built_cost(choice: Choice, layer: Layer, x: Tensor, device: Device) -> Cost:
    """The cost of one layer's nodes with their own weights in them."""
    emission = _Emission(device)
    emission.run(choice, layer, [x], origin="")
    costs = (device.cost(node) for node in emission.nodes if not node.outputs[0].constant)
    return reduce(Cost.plus, costs, Cost())


@dataclass
class _Emission:
    device: Device
    nodes: list[Node] = field(default_factory=list)  # Of the graph that is being made.
    constants: Constants = field(default_factory=Constants)
    tensors: basic.Tensors = field(default_factory=basic.Tensors)
    comparable: dict[Value, Tensor] = field(default_factory=dict)
    scale_numbers: Iterator[int] = field(default_factory=lambda: count(1))

    def graph(self, plan: GraphPlan) -> Graph:
        source, outer_nodes, self.nodes = plan.source, self.nodes, []
        inputs = {value: basic.as_input(value, plan.layouts.get(value)) for value in source.inputs}
        self.tensors.update(inputs)
        for step in plan.steps:
            self._step(step)
        outputs = {value: self._output(value, choice) for value, choice in plan.outputs.items()}
        graph = Graph(self.nodes, [x.value for x in inputs.values()], list(map(outputs.__getitem__, source.outputs)))
        graph.name, self.nodes = source.name, outer_nodes
        return graph

    def run(self, choice: Choice, subject: Subject, operands: Sequence[Tensor], origin: str) -> Sequence[Tensor]:
        return carry_out(Builder(self.device, _Recorder(self, choice, origin)), choice.plan, subject, operands)

    def _step(self, step: Step) -> None:
        node = step.node
        results = self.run(step.choice, step.subject, [self.tensors[value] for value in step.reads], node.name)
        if step.bodies:
            kept = self.nodes[-1]
            kept.attrs |= {name: self.graph(body) for name, body in step.bodies.items()}
        for value, result in zip(node.outputs, results, strict=False):
            self.tensors[value] = result
            stands_in = step.treatment is Treatment.KEPT and any(map(self._is_unnamed_rewrite, step.reads))
            if stands_in or _is_worth_comparing(step, value, result):
                self.comparable[value] = result
                if isinstance(result, View) and result.materialised and _is_made_for(node, result):
                    result.value.name = value.name

    def _is_unnamed_rewrite(self, value: Value) -> bool:
        """One that the user's file lacks, such as the sum inside a FusedConv, is compared at its reader."""
        return value.counterpart is None and value in self.comparable

    def _output(self, value: Value, choice: Choice) -> Value:
        origin = value.producer.name if value.producer else value.name
        (result,) = self.run(choice, Node("output", [value], []), [self.tensors[value]], origin)
        assert isinstance(result, View)
        return result.value


class _Recorder:
    """The sink for one plan. Its layers take the plans that were chosen for them, in turn."""

    def __init__(self, emission: _Emission, choice: Choice, origin: str) -> None:
        self.constants, self.origin, self.rule = emission.constants, origin, choice.plan.label
        self._emission, self._parts = emission, iter(choice.parts)

    def record(self, node: Node) -> None:
        self._emission.nodes.append(node)

    def run(self, layer: Layer, x: Tensor) -> Tensor:
        return self._emission.run(next(self._parts), layer, [x], self.origin)[0]

    def reserve(self, nodes: int) -> None:
        """The plan has won already."""

    def note_inexact_sum(self, calibrated: bool) -> None:
        """It has been paid for."""

    def next_pending_scale(self) -> int:
        return next(self._emission.scale_numbers)

    def note_copies(self, weights: int) -> None:
        """The copies are in the graph, for anyone to count."""


def _is_worth_comparing(step: Step, value: Value, result: Tensor) -> bool:
    if step.treatment is Treatment.KEPT:
        # It can differ only if a graph pass changed it; but a quantized model is judged at each rounding.
        return value.quant is not None or bool(step.node.rule)
    rounded = [view for view in result.views() if view.quant is not None]
    if value.quant is not None or not rounded:
        return True
    # Rounded values that stand for an unrounded one are compared where the source rounds them.
    return not step.rounded_next and all(_is_made_for(step.node, view) for view in rounded)


def _is_made_for(node: Node, view: View) -> bool:
    return view.value.producer is not None and view.value.producer.origin == node.name
