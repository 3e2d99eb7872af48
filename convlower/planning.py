"""Rules propose, cost chooses. Plans are priced on descriptions, once for each distinct layer."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeVar

from convlower.build import Builder, Joined, Tensor, View
from convlower.build.emitter import Constants
from convlower.cost import Cost, node_cost, ranking
from convlower.device import Device
from convlower.errors import Decline, TooManyNodes
from convlower.graph.ir import Node, Shape, Value
from convlower.layers import Layer, Pool
from convlower.rules import Plan, Stage, WindowPass

T = TypeVar("T")
KEEP = Plan("kept", Builder.place)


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


class Planner:
    """`frugal` puts node count before cost, for a model that would otherwise pass the node budget."""

    def __init__(self, device: Device, passes: Sequence[WindowPass], max_nodes: int, frugal: bool = False) -> None:
        self.device, self.max_nodes, self._frugal, self._passes = device, max_nodes, frugal, passes
        self._offers: dict[Hashable, list[Choice | Decline]] = {}
        self._ranked: dict[Hashable, list[Choice] | Decline] = {}

    def ranked(self, layer: Layer, x: Tensor, stage: int) -> list[Choice]:
        """Every legal plan, the best first. Raises Decline if there is none."""
        key = (layer.blank(), x.form, stage)
        if stage == Stage.WEIGHTS or (found := self._ranked.get(key)) is None:
            offers = list(self._all_offers(layer, x, stage))
            choices = sorted((each for each in offers if isinstance(each, Choice)), key=self.order)
            found = self._ranked[key] = choices or self._why_not(layer, offers)
        if isinstance(found, Decline):
            raise found.with_traceback(None)
        return found

    def order(self, choice: Choice) -> tuple[int, ...]:
        roundings, *rest = ranking(choice.cost, self.device.target)
        return (roundings, choice.cost.nodes if self._frugal else 0, *rest, len(choice.steps))

    def _all_offers(self, layer: Layer, x: Tensor, stage: int) -> Iterator[Choice | Decline]:
        blank, form = layer.blank(), x.form
        if self.device.takes(layer) and not (isinstance(layer, Pool) and layer.disputed):
            if (key := (blank, form)) not in self._offers:
                self._offers[key] = [self._price(KEEP, blank, x, stage)]
            yield from self._offers[key]
            if not self.device.settings.optimize and isinstance(self._offers[key][0], Choice):
                return
        ordinary = layer.plain and layer.batch in self.device.target.tensor.batch
        for index, rule in enumerate(self._passes):
            own = next((each for each in rule.stages if each >= stage), None)
            if own is None or not isinstance(layer, rule.kind) or (own > Stage.FORM and not ordinary):
                continue
            if layer.open_sized and not rule.any_size:
                continue
            if own == Stage.WEIGHTS or (offered := self._offers.get((blank, form, index, own))) is None:
                plans = rule.propose(layer if own == Stage.WEIGHTS else blank, self.device)
                offered = [self._price(plan, blank, x, own + (not rule.again)) for plan in plans]
                self._offers[blank, form, index, own] = offered
            yield from offered

    def _price(self, plan: Plan, layer: Layer, x: Tensor, next_stage: int) -> Choice | Decline:
        sketch = _Sketch(self, next_stage, layer.open_sized)
        try:
            result = sketch.settled(plan.build(sketch, layer, x))
        except Decline as decline:
            return decline.with_traceback(None)
        assert result.shape == layer.out_shape, f"{plan.label} gives {result.shape} for {layer}"
        steps = () if plan is KEEP else (plan.label, *(sketch.costliest.steps if sketch.costliest else ()))
        return Choice(plan, next_stage, sketch.cost, result, steps)

    def _why_not(self, layer: Layer, offers: Sequence[Choice | Decline]) -> Decline:
        declines = [each for each in offers if isinstance(each, Decline)]
        if declines:
            return max(declines, key=lambda each: isinstance(each, TooManyNodes))
        misses = [
            f"{miss.limit} allows {miss.allowed}, not {miss.observed}" for miss in self.device.layer_misses(layer)
        ]
        return Decline(f"no rewrite gets past: {'; '.join(misses) or 'the limits on tensor shapes'}")


class _PlanBuilder(Builder):
    def __init__(self, planner: Planner, stage: int, constants: Constants | None = None) -> None:
        super().__init__(planner.device, constants)
        self.planner, self.stage = planner, stage

    def apply(self, layer: Layer, x: Tensor) -> Tensor:
        if any(min(axis.pads) < 0 for axis in layer.axes):
            # Crops happen here, so that no rule meets one. Pads stay with the window if some input is left for them.
            own = [(max(axis.pad_begin, 0), max(axis.pad_end, 0)) for axis in layer.axes]
            if self.open_sized or any(axis.padded <= sum(pads) for axis, pads in zip(layer.axes, own, strict=True)):
                own = [(0, 0)] * len(own)
            pairs = list(zip(layer.axes, own, strict=True))
            x = self.read(x, [axis.with_pads(axis.pad_begin - a, axis.pad_end - b) for axis, (a, b) in pairs], layer)
            layer = layer.on([axis.leaving_pads(*pads) for axis, pads in pairs])
        assert x.shape == layer.in_shape, f"{x.shape} is no input for {layer}"
        x = View.of(self.value(x)) if self._direct(x.shape) else x
        return self.carry_out(self.planner.ranked(layer, x, self.stage)[0], layer, x)

    def carry_out(self, choice: Choice, layer: Layer, x: Tensor) -> Tensor:
        raise NotImplementedError


class _Sketch(_PlanBuilder):
    """Adds up costs where a real builder would keep nodes, and looks up the price of each layer it is given."""

    def __init__(self, planner: Planner, stage: int, open_sized: bool) -> None:
        super().__init__(planner, stage)
        self.open_sized, self.cost = open_sized, Cost()
        self.costliest: Choice | None = None

    def record(self, node: Node) -> None:
        self._charge(node_cost(node, self.device.target))

    def next_partial(self, calibrated: bool) -> int:
        self._charge(Cost(roundings=1))
        return self.cost.roundings

    def carry_out(self, choice: Choice, layer: Layer, x: Tensor) -> Tensor:
        self._charge(choice.cost)
        if self.costliest is None or self.planner.order(choice) > self.planner.order(self.costliest):
            self.costliest = choice
        return _fresh(choice.result)

    def each(self, items: Sequence[T], parts: Sequence[Tensor], build: Callable[[T, Tensor], Tensor]) -> list[Tensor]:
        alike: dict[Hashable, list[int]] = {}
        for index, part in enumerate(parts):
            alike.setdefault(part.shape, []).append(index)
        results = {}
        for shape, (first, *others) in alike.items():
            before = self.cost
            results[shape] = self.settled(build(items[first], parts[first]))
            self._charge(self.cost.plus(before.times(-1)).times(len(others)))
        return [_fresh(results[part.shape]) for part in parts]

    def settled(self, y: Tensor) -> Tensor:
        """A result is paid for as a plain value, unless the target cannot take it as one."""
        return View.of(self.value(y)) if self._direct(y.shape) else y

    def _charge(self, cost: Cost) -> None:
        self.cost = self.cost.plus(cost)
        if self.cost.nodes > self.planner.max_nodes:
            raise TooManyNodes(f"it alone would take more than {self.planner.max_nodes:,} nodes")


class GraphBuilder(_PlanBuilder):
    """Carries plans out."""

    def __init__(self, planner: Planner, outer: GraphBuilder | None = None) -> None:
        super().__init__(planner, Stage.FORM, outer and outer.constants)
        self._partials: Iterator[int] = outer._partials if outer else count(1)
        self.spent: int = outer.spent if outer else 0

    def record(self, node: Node) -> None:
        self.reserve(1)
        self.spent += 1
        super().record(node)

    def reserve(self, nodes: int) -> None:
        if self.spent + nodes > self.planner.max_nodes:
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
        first, self.open_sized = len(self.nodes), True
        try:
            y = self.value(self.carry_out(choice, layer, View.of(stand_in)))
        finally:
            self.open_sized = False
        for node in self.nodes[first:]:
            node.inputs = [x if value is stand_in else value for value in node.inputs]
        y.shape = shape
        return View.of(x if y is stand_in else y)


def _fresh(x: Tensor) -> Tensor:
    """A tensor of the same form that shares no value with `x`."""
    if isinstance(x, Joined):
        return replace(x, parts=tuple(map(_fresh, x.parts)))
    return View(Value(x.value.name, x.value.dtype, x.value.shape, None, x.value.quant), x.shape, x.factors)
