"""The second stage: a plan for the whole graph. No node is made here, and no weight is moved.

Nodes are taken in order, each for the forms that its operands were left in. Where a later node cannot put such a form
together, the walk retreats to the node that left it, which takes its next plan, and in the end stays as it was. If
that is not enough, the layout of an input or output was in the way, and the walk starts again with its next layout.
Each retreat rules out a plan or a layout, so the walk ends.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce

from convlower.device import Device
from convlower.device.cost import Cost
from convlower.errors import Decline, TooManyNodes
from convlower.graph.ir import Graph, Node, Value, is_static
from convlower.layers import windows
from convlower.lowering import basic
from convlower.lowering.annotate import Annotations
from convlower.lowering.plans import Choice, GraphPlan, Step, Treatment
from convlower.lowering.pricing import Objective, Pricing
from convlower.lowering.search import Search
from convlower.lowering.steps import StepChooser, runs_as_it_is
from convlower.onnx_io.io_layout import IoLayout, Layout
from convlower.rules import OperatorPass, Pass, WindowPass


class Chooser:
    """It remembers the layers that it has searched, so choosing again is quick."""

    def __init__(
        self,
        graph: Graph,
        annotations: Annotations,
        device: Device,
        passes: Sequence[Pass],
        objective: Objective,
        io_layout: IoLayout = "same-bytes",
    ) -> None:
        self._graph, self._annotations, self._io_layout = graph, annotations, io_layout
        self._search = Search(device, [each for each in passes if isinstance(each, WindowPass)], objective)
        self._passes = [each for each in passes if isinstance(each, OperatorPass)]

    def choose(
        self, avoiding: Mapping[str, Collection[str]] | None = None, progress: Callable[[int], None] = lambda done: None
    ) -> GraphPlan:
        """`avoiding` gives, by a node's name, the labels of plans that it is not to have.

        Raises TooManyNodes if the graph as a whole is far past the node budget.
        """
        walk = partial(_Walk, self._search, self._passes, self._annotations, avoiding or {})
        plan, device = walk().graph(self._graph, self._io_layout, progress), self._search.device
        rewritten = (self._annotations[step.node] for step in plan.walk() if step.treatment is Treatment.LAYER)
        if not (device.settings.cautious and device.target.cost.error and any(map(runs_as_it_is, rewritten))):
            return plan
        plain = walk(only_if_needed=True).graph(self._graph, self._io_layout, _unseen)
        return plan if self._clearly_wins(plan, plain) else plain

    def _clearly_wins(self, plan: GraphPlan, plain: GraphPlan) -> bool:
        """Each layer has won alone. The whole must too, and by more than the cost model is off for whole networks."""
        device = self._search.device
        faults = [(sum(bool(step.refusal) for step in each.walk()), each.cost.host_ops) for each in (plan, plain)]
        if faults[0] != faults[1]:
            return faults[0] < faults[1]
        edges = device.stopwatch.edge_cycles(self._graph) if device.stopwatch else 0
        return (plan.cost.cycles + edges) * (1 + device.target.cost.error) < plain.cost.cycles + edges


class _Walk:
    def __init__(
        self,
        search: Search,
        passes: Sequence[OperatorPass],
        annotations: Annotations,
        avoiding: Mapping[str, Collection[str]],
        only_if_needed: bool = False,
    ) -> None:
        self._search = search
        self._tensors, self._steps = basic.Tensors(), dict[Node, Step]()
        self._chooser = StepChooser(search, passes, annotations, self._tensors, self._steps, only_if_needed)
        self._avoiding = avoiding
        self._failed_plans: dict[Node, dict[str, Decline]] = {}  # By their labels.
        self._failed_layouts: set[tuple[Value, Layout]] = set()
        self._nodes = 0

    def graph(self, source: Graph, io_layout: IoLayout | None, progress: Callable[[int], None]) -> GraphPlan:
        """A body, whose inputs and outputs must keep their shapes, has no `io_layout`."""
        positions, start = {node: position for position, node in enumerate(source.nodes)}, 0
        while True:
            options = self._layouts(source, io_layout)
            if start == 0:
                layouts = {value: own[0] for value, own in options.items()}
                for value in (value for value in source.inputs if value in options):
                    layouts[value] = self._cheapest(options[value], partial(self._as_input, source, value))
                self._tensors.update({value: basic.as_input(value, layouts.get(value)) for value in source.inputs})
            try:
                for position in range(start, len(source.nodes)):
                    self._choose_for(source.nodes[position])
                    progress(position + 1)
                for value in (value for value in source.outputs if value in options and value not in source.inputs):
                    layouts[value] = self._cheapest(options[value], partial(self._as_output, value))
                outputs = {value: self._output(value, layouts.get(value)) for value in source.outputs}
                return GraphPlan(source, [self._steps[node] for node in source.nodes], layouts, outputs)
            except basic.CannotMaterialise as stuck:
                value = self._left_lazy(stuck.value)
                if value.producer not in positions and value not in source.inputs:
                    raise  # It is an outer graph's.
                if value.producer and self._steps[value.producer].treatment is not Treatment.KEPT:
                    label, start = self._steps[value.producer].choice.plan.label, positions[value.producer]
                    self._failed_plans.setdefault(value.producer, {})[label] = stuck
                else:
                    edge, start = value if value in source.inputs and value in layouts else stuck.value, 0
                    self._failed_layouts.add((edge, layouts[edge]))
                    self._failed_plans.clear()

    def _layouts(self, source: Graph, style: IoLayout | None) -> dict[Value, list[Layout]]:
        """For each input and output, the first that has not failed, and then any that may be cheaper."""
        device, options = self._search.device, {}
        # Where moves have been measured, a clip's frames may as well be channels: the bytes are the same.
        is_open = device.stopwatch and style == "same-bytes" and device.settings.optimize
        for value in (*source.inputs, *source.outputs):
            if style and value.shape and is_static(value.shape):
                candidates = Layout.candidates(value.shape, style, device.fits)
                if left := [each for each in candidates if (value, each) not in self._failed_layouts]:
                    like = left[0].perm, value.shape[0], value.shape[-2:]
                    rivals = [each for each in left[1:] if (each.perm, each.shape[0], each.shape[2:]) == like]
                    options[value] = [left[0], *(rivals[:1] if is_open else ())]
        return options

    def _cheapest(self, layouts: Sequence[Layout], choices_with: Callable[[Layout], Iterable[Choice]]) -> Layout:
        if len(layouts) == 1:
            return layouts[0]
        scores = {}
        for layout in layouts:
            with suppress(Decline):
                choices = list(choices_with(layout))
                cost = reduce(Cost.plus, (each.full_cost for each in choices), Cost())
                scores[layout] = self._search.objective.score(cost, sum(each.inexact_sums for each in choices))
        return min(scores, key=scores.__getitem__, default=layouts[0])

    def _as_input(self, source: Graph, value: Value, layout: Layout) -> Iterator[Choice]:
        """The plans of the layers that read it."""
        self._tensors[value] = basic.as_input(value, layout)
        for node in source.nodes:
            if windows.is_window(node) and node.operands[0] is value:
                step = self._chooser.step(node, self._avoiding.get(node.name, ()))
                if step.refusal:
                    raise step.refusal
                yield step.choice

    def _as_output(self, value: Value, layout: Layout) -> list[Choice]:
        return [self._output(value, layout)]

    def _choose_for(self, node: Node) -> None:
        failed = self._failed_plans.get(node, {})
        step = self._chooser.step(node, {*self._avoiding.get(node.name, ()), *failed})
        if step.refusal and failed:
            step = replace(step, refusal=next(reversed(failed.values())))
        if node.bodies:
            bodies = {name: body for name, body in node.attrs.items() if isinstance(body, Graph)}
            step = replace(step, bodies={name: self.graph(body, None, _unseen) for name, body in bodies.items()})
        earlier = self._steps.get(node)
        self._steps[node] = step
        self._tensors.update(zip(node.outputs, step.choice.results, strict=False))
        self._nodes += step.choice.cost.nodes - (earlier.choice.cost.nodes if earlier else 0)
        if self._search.objective.out_of_reach(self._nodes):
            budget = self._search.objective.max_nodes
            raise TooManyNodes(f"{node.name} ({node.op}): with it the graph would pass {budget:,} nodes")

    def _output(self, value: Value, layout: Layout | None) -> Choice:
        self._search.effort.restart()
        plan = basic.as_output(value, layout)
        return Pricing(self._search).price(plan, Node("output", [value], []), [self._tensors[value]])

    def _left_lazy(self, value: Value) -> Value:
        """The value at which a form that cannot be materialised began. Operators hand their operands' forms on."""
        while (step := self._steps.get(value.producer) if value.producer else None) is not None:
            if step.treatment in (Treatment.ABSORBED, Treatment.ROUNDING):
                value = step.reads[0]
            elif step.treatment is Treatment.OPERATOR and (stuck := next(filter(self._is_stuck, step.reads), None)):
                value = stuck
            else:
                break
        return value

    def _is_stuck(self, value: Value) -> bool:
        try:
            self._output(value, None)
        except Decline:
            return True
        return False


def _unseen(done: int) -> None:
    """Progress is counted in the nodes of the main graph."""
