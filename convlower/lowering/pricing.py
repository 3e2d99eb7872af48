"""A plan is priced by running it into a sink that keeps no nodes, so no rule has a cost formula of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from math import inf
from operator import sub
from typing import NamedTuple, Protocol

from convlower.build import Builder, Constants, Joined, Tensor
from convlower.build.layouts import physical_shapes, settle
from convlower.device import Device
from convlower.device.cost import Cost, ranking
from convlower.errors import Decline, TooManyNodes
from convlower.graph.ir import Node, Value
from convlower.graph.ops import Trait, has
from convlower.layers import Layer
from convlower.lowering.plans import Choice, Subject, carry_out
from convlower.profile import Target
from convlower.rules import Plan, Stage

LeftToReaders = Callable[["Pricing", Sequence[Tensor]], Cost]  # What a plan's results will cost those that read them.
# These two keep the time for any one source node to seconds. A node budget above its default raises them in proportion.
MAX_NODES_FOR_ONE = 25_000
MAX_STEPS = 100_000  # Nodes and layers that are priced.
DEFAULT_MAX_NODES = 200_000
# The clean-up merges equal nodes, so a plan that is priced a little over the node budget may still end within it.
_BUDGET_SLACK = 10_000
_pending_scales = count(1)  # No two are alike, or a plan would take one rounding for another and skip it.


class Score(NamedTuple):
    """The lowest wins. An exact plan wins at any price, and then one with less on the host."""

    inexact_sums: int
    host_ops: int
    price: tuple[int, ...]


@dataclass(frozen=True)
class Objective:
    """What makes one plan better than another."""

    target: Target
    max_nodes: int
    fewest_nodes: bool = False  # Nodes come before work, for a model that would otherwise pass the budget.

    def score(self, cost: Cost, inexact_sums: int) -> Score:
        price = ranking(cost, self.target)
        return Score(inexact_sums, cost.host_ops, (cost.nodes, *price) if self.fewest_nodes else price)

    def score_of(self, choice: Choice) -> Score:
        return self.score(choice.full_cost, choice.inexact_sums)

    def left_of(self, bound: Score, spent: Cost, inexact_sums: int) -> Score:
        """The most that the rest of a plan may score. Each term of a score adds up over a plan's parts."""
        used = self.score(spent, inexact_sums)
        price = tuple(map(sub, bound.price, used.price))
        return Score(bound.inexact_sums - used.inexact_sums, bound.host_ops - used.host_ops, price)

    def is_worth_it(self, rewrite: Choice, kept: Choice) -> bool:
        """For a node that is legal on the host: to move it off is worth its price, but not any price."""
        ours, theirs = self.score_of(rewrite), self.score_of(kept)
        return ours < theirs and ours.price < theirs.price

    def out_of_reach(self, nodes: int) -> bool:
        return nodes > self.max_nodes + _BUDGET_SLACK

    def in_proportion(self, limit: int) -> int:
        return max(limit, limit * self.max_nodes // DEFAULT_MAX_NODES)


class Outpriced(Decline):
    """A plan has already cost more than one that is known."""


class Effort:
    """Counts the work of choosing for one source node. Past the limit every further plan is declined."""

    def __init__(self, objective: Objective) -> None:
        self._limit, self._steps = objective.in_proportion(MAX_STEPS), 0

    @property
    def exhausted(self) -> bool:
        return self._steps > self._limit

    def restart(self) -> None:
        self._steps = 0

    def step(self) -> None:
        self._steps += 1
        if self._steps > self._limit:
            raise TooManyNodes(f"no plan for it was found in {self._limit:,} steps")


class Planner(Protocol):
    """Finds the plans of the layers that a plan derives."""

    device: Device
    objective: Objective
    effort: Effort

    def best(
        self, layer: Layer, x: Tensor, stage: int, elementwise_after: int, bound: Score | None
    ) -> tuple[Choice, Tensor]: ...

    def cost_of_run(self, layers: tuple[Layer, ...], x: Tensor) -> Cost: ...


def nothing_left(pricing: Pricing, results: Sequence[Tensor]) -> Cost:
    return Cost()


class Pricing:
    """The sink for one plan. It gives up as soon as the plan has cost more than `bound`."""

    def __init__(
        self,
        planner: Planner,
        origin: str = "",
        stage: int = Stage.FORM,
        elementwise_after: int = 0,
        bound: Score | None = None,
        least_of_parts: Cost | None = None,
        keeps_source: bool = False,
    ) -> None:
        self._keeps_source = keeps_source  # Whether the plan only places a layer of the source as it is.
        self.constants, self.origin, self.rule = Constants(), origin, ""
        self._planner, self._objective, self._bound = planner, planner.objective, bound
        self._stage, self._elementwise_after = stage, elementwise_after
        self._most_nodes = self._objective.in_proportion(MAX_NODES_FOR_ONE)
        self._builder = Builder(planner.device, self)
        self._parts: list[Choice] = []
        self._cost = self._weight_copies = Cost()
        self._least_of_parts = least_of_parts  # Until the first part is priced: what they must come to together.
        self._inexact_sums, self._calibrated = 0, False
        self._rewritten_op, self._copies_on_host = "", 0

    def price(
        self, plan: Plan, subject: Subject, operands: Sequence[Tensor], left_to_readers: LeftToReaders = nothing_left
    ) -> Choice:
        """Raises Decline if the plan does."""
        self.rule, self._rewritten_op = plan.label, subject.op
        self._planner.effort.step()
        results = carry_out(self._builder, plan, subject, operands)
        costliest = max(self._parts, key=self._objective.score_of, default=None)
        labels = () if plan.build is Builder.place else (plan.label, *(costliest.labels if costliest else ()))
        # The plan's own account is closed here, and its readers' starts from nothing.
        parts, cost, self._cost, self._least_of_parts = tuple(self._parts), self._cost, Cost(), None
        choice = Choice(
            plan, parts, results, cost, labels, self._inexact_sums, self._calibrated, self._weight_copies,
            left_to_readers(self, results),
        )  # fmt: skip
        if self._bound is not None and self._objective.score_of(choice) > self._bound:
            raise Outpriced
        return choice

    def cost_of_reading(self, results: Iterable[Tensor], next_layers: tuple[Layer, ...] = ()) -> Cost:
        """What lazy results leave to their readers: a node for each part to each elementwise one, and the moves that
        materialise them to the next after those. Raises Decline if the target has no such moves.
        """
        b = self._builder
        for y in results:
            if self._elementwise_after and b.device.stopwatch and y.quant is None:
                self._charge_for_a_pass("Relu", y)  # It is free only where it is fused with a convolution.
            if next_layers and y.quant is None and (cost := self._cost_of(next_layers, y)):
                self._charge(cost)
            elif b.device.stopwatch and b.device.fits(y.shape) and not y.dynamic:
                b.value(y)  # The source's own form is open to it, so a rewrite must win with the way back paid.
            elif isinstance(y, Joined):
                self._charge(Cost(nodes=(len(y.parts) - 1) * self._elementwise_after))
            elif b.device.holds(y.shape):
                settle(b, y)
            elif b.device.stopwatch and len(y.shape) == 5:
                # Most layers take a clip frame by frame, so one that joins the frames must pay for their next cut.
                self._charge_for_a_pass("Split", b.contiguous(y), axis=2)
            elif not y.factors and not y.materialised:
                b.value(y, next(physical_shapes(b, y.shape), y.value.shape))
        return self._cost

    def record(self, node: Node) -> None:
        if node.outputs[0].constant:
            return
        cost = self._planner.device.cost(node)
        if cost.doubt:
            cost = self._in_favour_of_the_source(cost, node)
        if cost.multiplications:
            self._least_of_parts = None
        self._charge(cost)
        if cost.host_ops and node.op == self._rewritten_op and not has(node, Trait.SELECTS):
            self._copies_on_host += 1
            if self._copies_on_host > 1:
                raise Decline(f"its rewrite would put several {node.op} on the host in place of one")

    def run(self, layer: Layer, x: Tensor) -> Tensor:
        self._least_of_parts = None
        left = self._bound and self._objective.left_of(self._bound, self._cost, self._inexact_sums)
        part, y = self._planner.best(layer, x, self._stage, self._elementwise_after, left)
        self._parts.append(part)
        self._inexact_sums += part.inexact_sums
        self._calibrated |= part.calibrated
        if part.weight_copies.bytes_moved:
            self._weight_copies = self._weight_copies.plus(part.weight_copies)
        self._charge(part.cost)
        return y

    def reserve(self, nodes: int) -> None:
        self._require_hope(Cost(nodes=nodes))

    def note_inexact_sum(self, calibrated: bool) -> None:
        self._inexact_sums += 1
        self._calibrated |= calibrated
        self._require_hope(Cost())

    def next_pending_scale(self) -> int:
        return next(_pending_scales)

    def note_copies(self, weights: int) -> None:
        memory = self._objective.target.memory
        copied = weights * memory.element_bytes
        cost = Cost(cycles=int(copied // (memory.bytes_per_cycle or inf)), bytes_moved=copied)
        self._weight_copies = self._weight_copies.plus(cost)

    def _cost_of(self, layers: tuple[Layer, ...], x: Tensor) -> Cost | None:
        """None if the first has no plan."""
        try:
            return self._planner.cost_of_run(layers, x)
        except Decline:
            return None

    def _charge_for_a_pass(self, op: str, y: Tensor, **attrs: object) -> None:
        """The cycles of one such node on each of the tensor's values."""
        for value in (view.value for view in y.views()):
            node = Node(op, [value], [Value("y", value.dtype, value.shape)], attrs)
            self._charge(Cost(cycles=self._planner.device.cost(node).cycles))

    def _in_favour_of_the_source(self, cost: Cost, node: Node) -> Cost:
        """A new node is taken at its dearest and the source's own at its cheapest, so a gain must pass both errors."""
        if not self._planner.device.settings.cautious:
            return cost._replace(doubt=0)
        if node.source is not None or (self._keeps_source and node.op == self._rewritten_op):
            return cost._replace(doubt=cost.cycles**2 // (cost.cycles + cost.doubt) - cost.cycles)
        return cost

    def _charge(self, cost: Cost) -> None:
        self._planner.effort.step()
        self._cost = self._cost.plus(cost)
        self._check(self._cost if self._least_of_parts is None else self._cost.plus(self._least_of_parts))

    def _require_hope(self, still_to_come: Cost) -> None:
        self._check(self._cost.plus(still_to_come))

    def _check(self, cost: Cost) -> None:
        if self._bound is not None and self._objective.score(cost, self._inexact_sums) > self._bound:
            raise Outpriced
        if cost.nodes > self._most_nodes or self._objective.out_of_reach(cost.nodes):
            most = min(self._most_nodes, self._objective.max_nodes)
            raise TooManyNodes(f"it alone would take more than {most:,} nodes")
