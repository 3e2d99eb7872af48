"""A model that is put before the vendor's compiler, and what is remembered of it afterwards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from convlower.compiler.attempts import Attempt
from convlower.compiler.pipeline import Compilation
from convlower.compiler.recipes import Recipe
from convlower.graph.ir import Graph
from convlower.lowering.plans import Treatment
from convlower.onnx_io.io_layout import to_lowered, to_source
from convlower.onnx_io.stored import StoredModel
from convlower.report import Report
from convlower.vendors import Verdict
from convlower.verification.feeds import Feed


class Decision(NamedTuple):
    """A source node that could have been treated otherwise."""

    node: str
    op: str
    label: str  # Of its plan.
    rewritten: bool
    has_rival: bool  # Whether another plan is known.
    estimate: int  # Of its cost, by the profile.


class Origins:
    """The source node behind each node and tensor of a model."""

    def __init__(self, graph: Graph, origins: Mapping[str, str]) -> None:
        self._by_name: dict[str, str] = {}
        for node in graph.walk():
            origin = origins.get(node.name, node.name)
            self._by_name |= dict.fromkeys([node.name, *(value.name for value in node.outputs)], origin)

    def of(self, name: str) -> str | None:
        """Tools name what they make by adding to a name of the model's, as in `conv0_split`."""
        stems = (name[:end] for end in range(len(name), 0, -1) if not name[end : end + 1].isalnum())
        return next((self._by_name[stem] for stem in stems if stem in self._by_name), None)


class Candidate:
    def __init__(self, compilation: Compilation) -> None:
        self.compilation = compilation
        self.model: StoredModel
        self.model, self.audited, attempt = compilation.lower_and_audit()
        self.origins = Origins(self.audited, attempt.origins if attempt else {})
        self.decisions = list(_decisions(attempt)) if attempt else []
        self.size = len(self.model.skeleton.graph.node)

    @property
    def feeds(self) -> list[Feed]:
        """The user's samples, as this model takes them."""
        return [to_lowered(self.model, to_source(self.compilation.source, feed)) for feed in self.compilation.feeds]


@dataclass(frozen=True, eq=False)
class Trial:
    """It holds no weights. A candidate that is wanted again is lowered again."""

    recipe: Recipe
    verdict: Verdict
    report: Report
    decisions: Sequence[Decision]
    origins: Origins

    def costs(self, bytes_per_cycle: float) -> Counter[str]:
        """By source node, as far as the tool's table has names that tell."""
        costs: Counter[str] = Counter()
        for layer in self.verdict.layers:
            if origin := self.origins.of(layer.name):
                costs[origin] += layer.cycles or round((layer.traffic_bytes or 0) / bytes_per_cycle)
        return costs

    def on_cpu(self) -> set[str]:
        return {origin for each in self.verdict.layers if each.on_cpu and (origin := self.origins.of(each.name))}


def _decisions(attempt: Attempt) -> Iterator[Decision]:
    for step in attempt.plan.walk():
        rewritten, has_rival = step.treatment in (Treatment.LAYER, Treatment.OPERATOR), len(step.considered) > 1
        if rewritten or has_rival:
            label, cost = (step.considered or [step.choice])[0].plan.label, step.choice.cost
            yield Decision(
                step.node.name, step.node.op, label, rewritten, has_rival, cost.cycles or cost.multiplications
            )
