"""What choosing gives: for each source node a tree of plans, with its price."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import reduce

from convlower.build import Builder, Site, Tensor, View
from convlower.device.cost import Cost
from convlower.errors import Decline
from convlower.graph.ir import Graph, Node, Value
from convlower.layers import Layer
from convlower.onnx_io.io_layout import Layout
from convlower.rules import Plan

Subject = Layer | Node  # What a plan computes.


@dataclass(frozen=True, eq=False)
class Choice:
    """A plan that has been priced. The layers that it derives have their own, in the order in which it asks."""

    plan: Plan
    parts: Sequence[Choice]
    results: Sequence[Tensor]  # The forms that it leaves.
    cost: Cost  # Of the nodes that it and its parts emit.
    labels: tuple[str, ...]  # The plan's, and then those of its costliest part.
    inexact_sums: int = 0  # Partial sums that lose precision.
    calibrated: bool = False  # Some of those are rounded to integers, at scales that only real data can give.
    weight_copies: Cost = field(default_factory=Cost)  # What it costs to load the weights that it stores twice.
    left_to_readers: Cost = field(default_factory=Cost)  # What those forms will cost the nodes that read them.

    @property
    def label(self) -> str:
        return ", then ".join(self.labels) or self.plan.label

    @property
    def full_cost(self) -> Cost:
        """What plans are compared by."""
        return self.cost.plus(self.weight_copies).plus(self.left_to_readers)

    def lines(self) -> Iterator[str]:
        yield f"{self.plan.label}: {_shown(self.cost)}"
        for part, count in Counter(self.parts).items():
            first, *others = part.lines()
            yield f"  {count} x {first}"
            yield from (f"  {line}" for line in others)


class Treatment(Enum):
    KEPT = auto()  # The node stays as it is.
    LAYER = auto()  # Window rules rewrite it.
    OPERATOR = auto()  # An operator pass does.
    ROUNDING = auto()  # It ends a QuantizeLinear and DequantizeLinear pair, which is applied to each part.
    ABSORBED = auto()  # A neighbour's plan does its work, and it only hands its operand on.


@dataclass(frozen=True)
class Step:
    """What is to be done for one source node."""

    node: Node
    treatment: Treatment
    choice: Choice
    subject: Subject
    reads: Sequence[Value]  # The source values that the plan gets.
    considered: Sequence[Choice] = ()  # Where plans competed: the best, and the runner-up if there is one.
    refusal: Decline | None = None  # Why it is kept although the target refuses it.
    bodies: Mapping[str, GraphPlan] = field(default_factory=dict)  # By the name of the attribute.
    rounded_next: bool = False  # Whether the source quantizes its result next, after any activations.
    finished: bool = False  # Whether the plan applies those activations and that rounding itself.


@dataclass(frozen=True)
class GraphPlan:
    source: Graph
    steps: Sequence[Step]
    layouts: Mapping[Value, Layout]  # Of the inputs and outputs that change shape.
    outputs: Mapping[Value, Choice]  # How each is put together.

    def walk(self) -> Iterator[Step]:
        """Every step, those of bodies included."""
        for step in self.steps:
            yield step
            for body in step.bodies.values():
                yield from body.walk()

    @property
    def cost(self) -> Cost:
        """That of the nodes which `emit` makes of it, apart from those that only dequantize constants."""
        own = [choice.cost for choice in (*(step.choice for step in self.steps), *self.outputs.values())]
        bodies = [body.cost for step in self.steps for body in step.bodies.values()]
        return reduce(Cost.plus, own + bodies, Cost())

    def __str__(self) -> str:
        lines = []
        for step in self.walk():
            first, *others = step.choice.lines()
            lines += [f"{step.node.name} ({step.node.op}): {first}", *others]
        return "\n".join([*lines, f"in all: {_shown(self.cost)}"])


def carry_out(b: Builder, plan: Plan, subject: Subject, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Run a plan: to price it or to emit it, as the builder's sink has it."""
    if isinstance(subject, Node):
        results = plan.build(b, subject, operands)
        return results if isinstance(results, Sequence) else [results]
    (x,), b.site = operands, Site.of(subject)
    if isinstance(x, View) and x.dynamic:
        # A Conv's weights tell its rank and channels, even where nothing else does.
        x = View(x.value, subject.in_shape)
        if not x.dynamic:
            x = View.of(b.value(x))
    y = plan.build(b, subject, x)
    assert not isinstance(y, Sequence) and y.shape == subject.out_shape, f"{plan.label} does not compute {subject}"
    return [y]


def _shown(cost: Cost) -> str:
    return f"{cost.nodes:,} nodes, {cost.multiplications:,} multiplications, {cost.cycles:,} cycles"
