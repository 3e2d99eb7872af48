"""Rules propose, cost chooses.

A plan is priced by running it on a builder that keeps no nodes and has no weights. The search is branch and bound:
a plan is dropped as soon as it has cost more than the best so far. Results are kept for each distinct layer.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import inf
from operator import sub
from typing import TypeVar

from convlower.build import Builder, Joined, Tensor, View
from convlower.build.emitter import Constants
from convlower.device import Device
from convlower.device.cost import Cost, least_cost, node_cost, ranking
from convlower.errors import Decline, TooManyNodes
from convlower.graph.ir import Node, QuantParams, Shape, Value
from convlower.layers import Layer, Pool
from convlower.rules import Plan, Stage, WindowPass

T = TypeVar("T")
Rank = tuple[int, ...]
KEEP = Plan("kept", Builder.place)
_OVERRIDING = 1 << 64
MAX_DEPTH = 48  # Of plans within plans.
MAX_STEPS = 200_000  # Nodes and layers priced for one source layer, unless the node budget is larger.


@dataclass(frozen=True)
class Choice:
    plan: Plan
    next_stage: int
    cost: Cost
    result: Tensor
    steps: tuple[str, ...]  # The plan's label, then those of its costliest part.

    @property
    def label(self) -> str:
        return ", then ".join(self.steps) or KEEP.label


class _TooDear(Decline):
    def __init__(self, bound: Rank) -> None:
        self.bound = bound


class Planner:
    """`frugal` puts node count before cost, for a model that would otherwise pass the node budget."""

    def __init__(self, device: Device, passes: Sequence[WindowPass], max_nodes: int, frugal: bool = False) -> None:
        self.device, self.max_nodes = device, max_nodes
        self._node_penalty = _OVERRIDING if frugal else device.target.cost.node_penalty or 0
        self._rules_from = {
            stage: sorted(
                ((own, rule) for rule in passes if (own := rule.stage_from(stage)) is not None),
                key=lambda each: (each[0], not each[1].decisive),
            )
            for stage in {
                Stage.WEIGHTS,
                Stage.FORM,
                *(s + step for rule in passes for s in rule.stages for step in (0, 1)),
            }
        }
        self._known: dict[Hashable, list[Choice] | Decline] = {}
        self._depth = self._steps = 0

    def two_best(self, layer: Layer, x: Tensor) -> list[Choice]:
        """The best plan for a source layer, and the runner-up if there is one. Raises Decline if there is none."""
        rules = (rule for at, rule in self._rules_from[Stage.WEIGHTS] if at == Stage.WEIGHTS and rule.suits(layer))
        own = [plan for rule in rules for plan in rule.propose(layer, self.device)]
        return self._search(layer.blank(), x, Stage.FORM, None, 2, own)

    def best(self, layer: Layer, x: Tensor, stage: int, bound: Rank | None = None) -> Choice:
        return self._search(layer.blank(), x, stage, bound, 1)[0]

    def step(self) -> None:
        """Past the limit every further plan is declined, so the best so far wins."""
        self._steps += 1
        if self._steps > (most := max(MAX_STEPS, self.max_nodes)):
            raise TooManyNodes(f"no plan for it was found in {most:,} steps")

    def rank(self, cost: Cost) -> Rank:
        roundings, work, *rest = ranking(cost, self.device.target)
        return (roundings, work + cost.nodes * self._node_penalty, *rest)

    def _search(
        self, layer: Layer, x: Tensor, stage: int, bound: Rank | None, keep: int, own: Sequence[Plan] = ()
    ) -> list[Choice]:
        key = (layer, x.form, stage, keep, *own)
        found = self._known.get(key)
        if found is None or (isinstance(found, _TooDear) and (bound is None or bound > found.bound)):
            if self._depth == MAX_DEPTH:
                raise Decline(f"it would take more than {MAX_DEPTH} rewrites, one within another")
            self._depth, self._steps = self._depth + 1, self._steps if self._depth else 0
            try:
                found = self._compare(layer, x, stage, bound, keep, own)
            finally:
                self._depth -= 1
            if not isinstance(found, Decline) or self._steps <= MAX_STEPS:
                self._known[key] = found
        if isinstance(found, Decline):
            raise found.with_traceback(None)
        return found

    def _compare(
        self, layer: Layer, x: Tensor, stage: int, bound: Rank | None, keep: int, own: Sequence[Plan]
    ) -> list[Choice] | Decline:
        if bound is not None and self.rank(least_cost(layer, self.device.target, stage <= Stage.REGROUP)) > bound:
            return _TooDear(bound)
        choices: list[Choice] = []
        declines: list[Decline] = []
        for plans, next_stage, decisive in self._proposals(layer, stage, own):
            for plan in plans:
                try:
                    bar = self.rank(choices[keep - 1].cost) if len(choices) >= keep else bound
                    choices.append(_Sketch(self, next_stage, layer.dynamic, bar).price(plan, layer, x))
                    choices.sort(key=lambda each: (self.rank(each.cost), len(each.steps)))
                except Decline as decline:
                    declines.append(decline.with_traceback(None))
                    if not isinstance(decline, _TooDear):
                        continue
                if decisive:
                    return choices[:keep] or _TooDear(bound or ())
        if not choices and bound is not None and any(isinstance(each, _TooDear) for each in declines):
            return _TooDear(bound)
        return choices[:keep] or self._why_not(layer, declines)

    def _proposals(self, layer: Layer, stage: int, own: Sequence[Plan]) -> Iterator[tuple[Sequence[Plan], int, bool]]:
        """Plans, the stage at which their layers go on, and whether a legal one ends the search."""
        if legal := self.device.takes(layer) and not (isinstance(layer, Pool) and layer.disputed):
            yield [KEEP], stage, not self.device.settings.optimize
        yield own, Stage.FORM, False
        if legal and len(layer.axes) > 2 and self.device.array is None:
            return  # Frames would save the multiplications on padding, at a price in traffic that nothing here weighs.
        ordinary = layer.plain and layer.batch in self.device.target.tensor.batch
        for at, rule in self._rules_from[stage]:
            if rule.suits(layer) and (ordinary or at <= Stage.FORM):
                yield list(rule.propose(layer, self.device)), at + (not rule.again), rule.decisive

    def _why_not(self, layer: Layer, declines: Sequence[Decline]) -> Decline:
        if declines:
            return max(declines, key=lambda each: isinstance(each, TooManyNodes))
        misses = [
            f"{miss.limit} allows {miss.allowed}, not {miss.observed}" for miss in self.device.layer_violations(layer)
        ]
        return Decline(f"no rewrite gets past this: {'; '.join(misses) or 'the limits on tensor shapes'}")


class _PlanBuilder(Builder):
    def __init__(self, planner: Planner, stage: int, constants: Constants | None = None) -> None:
        super().__init__(planner.device, constants)
        self.planner, self.stage = planner, stage

    def apply(self, layer: Layer, x: Tensor) -> Tensor:
        if any(min(axis.pads) < 0 for axis in layer.axes):
            # Crops happen here, so that no rule meets one. Pads stay with the window if some input is left for them.
            own = [(max(axis.pad_begin, 0), max(axis.pad_end, 0)) for axis in layer.axes]
            if self.dynamic or any(axis.padded <= sum(pads) for axis, pads in zip(layer.axes, own, strict=True)):
                own = [(0, 0)] * len(own)
            pairs = list(zip(layer.axes, own, strict=True))
            x = self.read(x, [axis.with_pads(axis.pad_begin - a, axis.pad_end - b) for axis, (a, b) in pairs], layer)
            layer = layer.on([axis.leaving_pads(*pads) for axis, pads in pairs])
        assert x.shape == layer.in_shape, f"{x.shape} is no input for {layer}"
        return self._planned(layer, self.settled(x))

    def settled(self, x: Tensor) -> Tensor:
        """As a plain value, unless the target cannot take it as one."""
        return View.of(self.value(x)) if self._direct(x.shape) else x

    def _planned(self, layer: Layer, x: Tensor) -> Tensor:
        raise NotImplementedError


class _Sketch(_PlanBuilder):
    """Adds up costs where a real builder would keep nodes, and looks up the price of each layer it is given."""

    def __init__(self, planner: Planner, stage: int, dynamic: bool, bound: Rank | None) -> None:
        super().__init__(planner, stage)
        self.dynamic, self._bound, self._cost = dynamic, bound, Cost()
        self._costliest: Choice | None = None

    def price(self, plan: Plan, layer: Layer, x: Tensor) -> Choice:
        self.planner.step()
        result = self.settled(plan.build(self, layer, x))
        if isinstance(result, View) and not result.materialised and not result.factors:
            # Most readers want it in its usual carrier.
            result = View(self.value(result, next(self.carriers(result.shape), result.value.shape)), result.shape)
        if isinstance(result, Joined):
            self._charge(Cost(nodes=len(result.parts) - 1))  # The activation after it will be a node for each part.
        assert result.shape == layer.out_shape, f"{plan.label} gives {result.shape} for {layer}"
        steps = () if plan is KEEP else (plan.label, *(self._costliest.steps if self._costliest else ()))
        return Choice(plan, self.stage, self._cost, result, steps)

    def record(self, node: Node) -> None:
        self._charge(node_cost(node, self.device.target))

    def round_value(self, value: Value, quant: QuantParams | None) -> Value:
        if quant is None or value.quant == quant:
            return value
        self._charge(Cost(nodes=2))
        return Value(value.name, value.dtype, value.shape, quant=quant)

    def note_copies(self, weights: int) -> None:
        memory = self.device.target.memory
        copied = weights * memory.element_bytes
        self._charge(Cost(cycles=int(copied // (memory.bytes_per_cycle or inf)), bytes_moved=copied))

    def next_partial(self, calibrated: bool) -> int:
        self._charge(Cost(roundings=1))
        return self._cost.roundings

    def each(self, items: Sequence[T], parts: Sequence[Tensor], build: Callable[[T, Tensor], Tensor]) -> list[Tensor]:
        alike: dict[Shape, list[int]] = {}
        for index, part in enumerate(parts):
            alike.setdefault(part.shape, []).append(index)
        results = {}
        for shape, (first, *others) in alike.items():
            before = self._cost
            results[shape] = self.settled(build(items[first], parts[first]))
            self._charge(self._cost.plus(before.times(-1)).times(len(others)))
        return [_fresh(results[part.shape]) for part in parts]

    def _planned(self, layer: Layer, x: Tensor) -> Tensor:
        rank = self.planner.rank
        left = None if self._bound is None else tuple(map(sub, self._bound, rank(self._cost)))
        choice = self.planner.best(layer, x, self.stage, left)
        self._charge(choice.cost)
        if self._costliest is None or rank(choice.cost) > rank(self._costliest.cost):
            self._costliest = choice
        return _fresh(choice.result)

    def _charge(self, cost: Cost) -> None:
        self.planner.step()
        self._cost = self._cost.plus(cost)
        if self._bound is not None and self.planner.rank(self._cost) > self._bound:
            raise _TooDear(self._bound)
        self.reserve(0)

    def reserve(self, nodes: int) -> None:
        if self._cost.nodes + nodes > self.planner.max_nodes:
            raise TooManyNodes(f"it alone would take more than {self.planner.max_nodes:,} nodes")


class GraphBuilder(_PlanBuilder):
    """Carries plans out."""

    def __init__(self, planner: Planner, outer: GraphBuilder | None = None) -> None:
        super().__init__(planner, Stage.FORM, outer.constants if outer else None)
        self._partials: Iterator[int] = outer._partials if outer else count(1)
        self._spent: int = outer._spent if outer else 0

    def record(self, node: Node) -> None:
        self.reserve(1)
        self._spent += 1
        super().record(node)

    def reserve(self, nodes: int) -> None:
        if self._spent + nodes > self.planner.max_nodes:
            raise TooManyNodes(f"with it the graph would pass {self.planner.max_nodes:,} nodes")

    def next_partial(self, calibrated: bool) -> int:
        if calibrated and not self.device.settings.has_data:
            raise Decline("no exact form is legal, and the scales of its partial sums need real data: pass --inputs")
        return next(self._partials)

    def carry_out(self, choice: Choice, layer: Layer, x: Tensor) -> Tensor:
        outer = self.stage, self.rule
        self.stage, self.rule = choice.next_stage, self.rule if choice.plan is KEEP else choice.plan.label
        try:
            return choice.plan.build(self, layer, x)
        finally:
            self.stage, self.rule = outer

    def carry_out_open(self, choice: Choice, layer: Layer, x: Value, stand_in: Value, shape: Shape | None) -> View:
        """For symbolic sizes: build on a stand-in of known shape, then put `x` in its place."""
        first, self.dynamic = len(self.nodes), True
        try:
            y = self.value(self.carry_out(choice, layer, View.of(stand_in)))
        finally:
            self.dynamic = False
        for node in self.nodes[first:]:
            node.inputs = [x if value is stand_in else value for value in node.inputs]
        y.shape = shape
        return View.of(x if y is stand_in else y)

    def _planned(self, layer: Layer, x: Tensor) -> Tensor:
        return self.carry_out(self.planner.best(layer, x, self.stage), layer, x)


def _fresh(x: Tensor) -> Tensor:
    """A tensor of the same form that shares no value with `x`."""
    if isinstance(x, Joined):
        return replace(x, parts=tuple(map(_fresh, x.parts)))
    return View(Value(x.value.name, x.value.dtype, x.value.shape, None, x.value.quant), x.shape, x.factors)
