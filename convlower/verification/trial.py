"""Two models, one feed and the tensors to compare: what every mode of comparison needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convlower.graph.ir import Graph, Node
from convlower.graph.ops import Trait, has
from convlower.onnx_io.cutting import Cutter
from convlower.onnx_io.stored import StoredModel
from convlower.support.runs import in_runs
from convlower.verification.checks import Check, anchors, quantization_steps
from convlower.verification.comparison import Comparison, Standard
from convlower.verification.feeds import Feed
from convlower.verification.memory import within_bounds
from convlower.verification.sensitivity import Sensitivity
from convlower.verification.stepper import Results, Stepper, arrays_of, cut_to_run

BATCH_ELEMENTS = 1 << 21  # Of the source's tensors that are held for comparison at one time.
Layer = list[Check]  # Those on the results of one source node.


@dataclass(frozen=True)
class Trial:
    source: Cutter
    graph: Graph  # Of the source.
    feed: Feed
    lowered: Cutter
    lowered_feed: Feed
    checks: Sequence[Check]
    standard: Standard

    @cached_property
    def steps(self) -> dict[str, float]:
        return quantization_steps(self.graph)

    @cached_property
    def sensitivity(self) -> Sensitivity:
        return Sensitivity(self.graph, self.standard.rounding)

    @cached_property
    def batches(self) -> list[list[Layer]]:
        """The checks in the source's order, in runs that are small enough to hold."""
        by_node: defaultdict[int, Layer] = defaultdict(list)
        for check in self.checks:
            by_node[self.source.makers.get(check.tensor, len(self.source.nodes))].append(check)
        sizes = {value.name: value.size for node in self.graph.nodes for value in node.outputs}

        def elements(layer: Layer) -> int:
            return sum(sizes.get(name, 0) for name in {check.tensor for check in layer})

        return in_runs((layer for _, layer in sorted(by_node.items())), elements, BATCH_ELEMENTS)

    def thinned(self) -> Trial:
        """For a free run of a large model: without elementwise results whose errors go on into a compared Conv."""
        if len(self.batches) == 1:
            return self
        checked, readers = {check.tensor for check in self.checks}, self.graph.readers()
        passed_on: set[str] = set()

        def shows_errors(reader: Node | None) -> bool:
            if reader is None or reader.outputs[0].name not in checked:
                return False
            return reader.op == "Conv" or reader.outputs[0].name in passed_on

        for node in reversed(self.graph.nodes):
            users = readers[node.outputs[0]] if has(node, Trait.CONTINUOUS) else []
            if users and all(map(shows_errors, users)):
                passed_on.add(node.outputs[0].name)
        kept = [check for check in self.checks if check.is_output or check.tensor not in passed_on]
        return replace(self, checks=kept)

    def anchored(self) -> Trial:
        """For comparing layer by layer. In a quantized model every layer's operands are compared already."""
        added = [] if self.steps else anchors(self.graph, self.source, self.lowered, self.checks)
        return replace(self, checks=[*self.checks, *added])

    def source_stepper(self, stops: Sequence[Sequence[Check]]) -> Stepper:
        return Stepper(self.source, "source", [[check.tensor for check in stop] for stop in stops], self.feed)

    def lowered_batches(self) -> Iterator[Results]:
        """The lowered model's tensors for each batch. It always runs freely, on its own values."""
        wanted = [[name for layer in batch for check in layer for name in check.reads] for batch in self.batches]
        lowered = within_bounds(self.lowered, self.lowered_feed, set().union(*wanted), self.graph)
        stepper = Stepper(lowered, "lowered model", wanted, self.lowered_feed)
        for _ in wanted:
            yield stepper.advance()

    def compare(self, check: Check, got: Any, want: Any) -> Comparison:
        """A sequence is judged by the worst of its tensors."""
        standard = replace(self.standard, step=self.steps.get(check.tensor))
        ours, theirs = arrays_of(got), arrays_of(want)
        if len(ours) != len(theirs) or not ours:
            ours, theirs = [np.zeros(len(ours))], [np.zeros(len(theirs))]
        pairs = zip(ours, theirs, strict=True)
        comparisons = (Comparison(check.tensor, check.layer, *pair, standard) for pair in pairs)
        return max(comparisons, key=lambda each: each.difference.badness)

    def source_layer(self, tensor: str, known: Mapping[str, Any]) -> tuple[StoredModel, Results]:
        """The part of the source that computes a tensor from the nearest `known` ones, and its feed."""
        position = self.source.makers[tensor]
        nodes = [*self.source.between(known, self.source.reads[position]), position]
        return cut_to_run(self.source, nodes, [tensor], known)
