"""Adding up a graph's costs, in all and for each source node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from convlower.device.cost import Cost, node_cost, peak_memory
from convlower.device.legality import Violation
from convlower.device.placement import Placer
from convlower.graph.ir import Graph, Value
from convlower.layers import windows
from convlower.lowering.plans import Choice, Step, Treatment
from convlower.onnx_io.inference import read_type
from convlower.onnx_io.io_layout import Layout
from convlower.packing import WeightTensor, packed_size
from convlower.packing.weights import stored_weights
from convlower.profile import Target
from convlower.report.model import Alternative, Figures, IoChange, LayerReport


@dataclass
class _Tally:
    cost: Cost = field(default_factory=Cost)
    constants: dict[Value, int] = field(default_factory=dict)
    weights: dict[str, WeightTensor] = field(default_factory=dict)
    peak: int = 0


class Ledger:
    """The costs of a graph as it is now. Later edits to the graph do not change them."""

    def __init__(
        self, graph: Graph, target: Target, origins: Mapping[str, str] | None = None, on_host: bool = False
    ) -> None:
        self._target, self._total = target, _Tally()
        self.by_origin: defaultdict[str, _Tally] = defaultdict(_Tally)
        self.ops = {node.name: node.op for node in graph.walk() if not node.outputs[0].constant}
        self.uncounted = sum(not node.outputs[0].size for node in graph.walk() if windows.weight_of(node))
        peaks, placer = peak_memory(graph, target), Placer(target)
        for node in graph.walk():
            cost = node_cost(node, target, on_host=True) if on_host else placer.cost(node)
            weights = stored_weights(node)
            stored = (
                each
                for value in node.operands
                for each in (
                    value.producer.operands if value.constant and value.data is None and value.producer else [value]
                )
            )
            constants = {value: value.data.nbytes for value in stored if value.data is not None}
            for tally in (self._total, self.by_origin[(origins or {}).get(node.name, node.name)]):
                tally.cost, tally.peak = tally.cost.plus(cost), max(tally.peak, peaks.get(node, 0))
                tally.constants |= constants
                tally.weights |= {weights.name: weights} if weights else {}

    def figures(self, origin: str | None = None, source: Ledger | None = None) -> Figures:
        """`source` gives the multiplications that are real work."""
        tally = self._tally(origin)
        cost, timed = tally.cost, self._target.array is not None
        work = min(cost.multiplications, (source or self)._tally(origin).cost.multiplications or cost.multiplications)
        return Figures(
            cost.nodes, cost.multiplications, cost.compute_cycles if timed else None, cost.cycles if timed else None,
            cost.bytes_moved, cost._replace(multiplications=work).utilisation(self._target.array),
            sum(tally.constants.values()), tally.peak,
        )  # fmt: skip

    def _tally(self, origin: str | None) -> _Tally:
        return self._total if origin is None else self.by_origin.get(origin) or _Tally()


@dataclass(frozen=True)
class History:
    """What became of the source's nodes, by their names."""

    broken: Sequence[Violation]
    edits: Mapping[str, str]  # By passes on the whole graph.
    steps: Mapping[str, Step]
    refusals: Mapping[str, str]

    def outcome(self, name: str, remains: bool) -> str:
        if name in self.refusals:
            return f"kept: {self.refusals[name]}"
        step = self.steps.get(name)
        rewrite = step.choice.label if step and step.treatment is not Treatment.KEPT and step.choice.labels else None
        return ", then ".join(filter(None, (self.edits.get(name), rewrite))) or ("kept" if remains else "removed")


def layer_reports(before: Ledger, after: Ledger, history: History, target: Target) -> list[LayerReport]:
    limits: defaultdict[str, list[str]] = defaultdict(list)
    for violation in history.broken:
        limits[violation.node].append(f"{violation.limit} allows {violation.allowed}, found {violation.observed}")
    reports = []
    for name, op in before.ops.items():
        step, tally = history.steps.get(name), after.by_origin.get(name)
        plans = [_alternative(choice, target) for choice in step.considered] if step else []
        weights = list(tally.weights.values()) if tally else []
        report = LayerReport(
            name=name,
            op=op,
            outcome=history.outcome(name, remains=tally is not None),
            broken_limits=limits[name],
            before=before.figures(name),
            after=after.figures(name, before),
            choice=plans[0] if plans else None,
            runner_up=plans[1] if plans[1:] else None,
            sparsity=sum(map(_zeros, weights)) / sum(each.values.size for each in weights) if weights else None,
            packed_bytes=sum(packed_size(each, target.weights.format) for each in weights) if weights else None,
            calibrated=step is not None and step.choice.calibrated,
        )
        reports.append(report)
    return reports


def io_changes(source: Graph, layouts: Mapping[str, Layout]) -> list[IoChange]:
    changes = []
    for value in (*source.inputs, *source.outputs):
        if value.declared is None or value.shape is None:
            continue
        declared = [dim.dim_param or dim.dim_value or "?" for dim in value.declared.type.tensor_type.shape.dim]
        fixed = value in source.inputs and read_type(value.declared.type)[1] != value.shape
        if value.name in layouts or fixed:
            layout = layouts.get(value.name) or Layout(value.shape, tuple(range(len(value.shape))), value.shape)
            changes.append(
                IoChange(
                    value.name,
                    "input" if value in source.inputs else "output",
                    declared,
                    layout.source_shape,
                    layout.perm,
                    layout.shape,
                )
            )
    return changes


def _alternative(choice: Choice, target: Target) -> Alternative:
    """With what it leaves to its readers, since it was chosen or passed over for that too."""
    cost = choice.full_cost
    return Alternative(
        choice.label, cost.nodes, cost.multiplications, cost.cycles if target.array else None, cost.bytes_moved
    )


def _zeros(weights: WeightTensor) -> int:
    zero = 0 if weights.zero_points is None else weights.zero_points.reshape(-1, *[1] * (weights.values.ndim - 1))
    return int(np.count_nonzero(weights.values == zero))
