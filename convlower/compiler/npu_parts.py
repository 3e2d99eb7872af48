"""Lowering the NPU parts of one partition, with their inputs and outputs in the layouts that suit them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from convlower.compiler.attempts import Attempt
from convlower.compiler.blame import Doubt, faults, is_move
from convlower.compiler.contest.candidates import Candidate
from convlower.compiler.enforcement import refuse_mendable_by_options
from convlower.compiler.options import Options
from convlower.compiler.pipeline import Compilation, nearest_opset
from convlower.compiler.recipes import Recipe
from convlower.device.placement import Placer
from convlower.graph.ir import Array, Graph, Node, Value, is_static
from convlower.graph.ops import Trait, has
from convlower.onnx_io.io_layout import IoLayout, Layout, io_layouts, to_lowered
from convlower.onnx_io.stored import StoredModel
from convlower.partition.adapting import adapted
from convlower.partition.source import Source
from convlower.partition.stages import Stage
from convlower.profile import Target
from convlower.report import Report
from convlower.verification.probes import TENSORS_KEY, Record, records_between

Samples = dict[str, Array]  # For each input, the samples of `--inputs` along a first axis.


@dataclass(frozen=True)
class NpuPart:
    model: StoredModel
    audited: Graph
    report: Report
    calibration: Samples | None
    faults: dict[int, str]  # The source's nodes that do not belong in it.
    doubt: Doubt | None  # Of those, which are only the surest. None if there are none.
    wishes: dict[str, Layout]  # The shapes at its edges that would spare it a Reshape on the host.
    style: IoLayout = "same-bytes"
    asked_layouts: Mapping[str, Layout] = field(default_factory=dict)  # The wishes that it was lowered with.


Parts = dict[Stage, NpuPart]


class PartLowerer:
    """`samples_of` gives the source's tensors on the user's data, if there is any."""

    def __init__(
        self, source: Source, target: Target, options: Options, samples_of: Callable[[Sequence[str]], Samples | None]
    ) -> None:
        self._source, self._target, self._samples_of = source, target, samples_of
        self._options = replace(options, input_shapes=None, prune_below=None, sparsity=None)
        self._clean: dict[tuple[object, ...], NpuPart] = {}

    def lower(self, stages: Sequence[Stage]) -> Parts:
        """Parts that pass a tensor must agree on its layout, so those are chosen for all of them at once."""
        self._clean = {key: part for key, part in self._clean.items() if key[0] in stages}
        style = self._options.io_layout
        parts = {stage: self._lowered(stage, style, {}) for stage in stages}
        if any(part.doubt is Doubt.NONE for part in parts.values()):
            return parts
        if style != "frames" and any(part.faults and io_layouts(part.model) for part in parts.values()):
            as_frames = {stage: self._lowered(stage, "frames", {}) for stage in stages}
            if _fault_count(as_frames) < _fault_count(parts):
                parts, style = as_frames, "frames"
        if wishes := {name: layout for part in parts.values() for name, layout in part.wishes.items()}:
            as_wished = {stage: self._lowered(stage, style, wishes) for stage in stages}
            if _fault_count(as_wished) < _fault_count(parts):
                parts = as_wished
        return parts

    def _lowered(self, stage: Stage, style: IoLayout, layouts: Mapping[str, Layout]) -> NpuPart:
        own = {name: layouts[name] for name in (*stage.inputs, *stage.outputs) if name in layouts}
        key = stage, style, *own.items()
        part = self._clean.get(key) or self._lower(stage, style, own)
        if not part.faults:
            self._clean[key] = part
        return part

    def candidate(self, stage: Stage, style: IoLayout, layouts: Mapping[str, Layout], recipe: Recipe) -> Candidate:
        """The part in another form, for the vendor's compiler."""
        given, compilation, _ = self._compilation(stage, style, layouts, recipe)
        candidate = Candidate(compilation)
        if layouts and recipe.lowered:
            _forget_probes(candidate.model, given, layouts)
        return candidate

    def part_of(self, stage: Stage, candidate: Candidate) -> NpuPart:
        calibration = _as_taken(candidate.model, self._samples_of(stage.inputs))
        return NpuPart(candidate.model, candidate.audited, candidate.compilation.report, calibration, {}, None, {})

    def _compilation(
        self, stage: Stage, style: IoLayout, layouts: Mapping[str, Layout], recipe: Recipe
    ) -> tuple[StoredModel, Compilation, Samples | None]:
        stretch, samples = self._source.stretch(stage.inputs, stage.outputs), self._samples_of(stage.inputs)
        given = adapted(stretch, layouts)  # Its reshapes cancel against those of the rewrites.
        options = replace(self._options, inputs=_as_taken(given, samples), io_layout=style, recipe=recipe)
        return given, Compilation(given, self._target, options), samples

    def _lower(self, stage: Stage, style: IoLayout, layouts: Mapping[str, Layout]) -> NpuPart:
        given, compilation, samples = self._compilation(stage, style, layouts, self._options.recipe)
        model, audited, attempt = compilation.lower_and_audit()
        assert attempt is not None
        if not self._options.allow_violations:
            refuse_mendable_by_options(compilation.report, attempt.refusals, compilation.symbolic_inputs)
        if layouts:
            _forget_probes(model, given, layouts)
        found = list(faults(compilation.report, attempt, nearest_opset(given.opset, self._target)))
        doubt = min((each.doubt for each in found), default=None)
        owners, blamed = self._source.owners(attempt.plan.source), dict[int, str]()
        for node, reason, _ in (each for each in reversed(found) if each.doubt is doubt):
            blamed |= dict.fromkeys(self._answering_for(owners.get(node), stage), reason)
        wishes = dict(self._wishes(attempt)) if found and doubt is not Doubt.NONE else {}
        calibration = _as_taken(model, samples)
        return NpuPart(model, audited, compilation.report, calibration, blamed, doubt, wishes, style, layouts)

    def _answering_for(self, position: int | None, stage: Stage) -> Sequence[int]:
        """A node that is copied into a part is there for those that read it."""
        cutter, own = self._source.cutter, set(stage.nodes)
        if position in own:
            return [position]
        elsewhere = {*stage.inputs, *(name for node in own for name in self._source.results(node))}
        return [node for node in own if position in cutter.between(elsewhere, cutter.reads[node])] or stage.nodes

    def _wishes(self, attempt: Attempt) -> Iterator[tuple[str, Layout]]:
        """A rewrite may begin or end with a Reshape, as that of a 1-D Conv does. At the edge a layout can do it."""
        graph, placer = attempt.lowered.graph, Placer(self._target)
        moves = {node.name for node in attempt.plan.source.nodes if is_move(node)}
        permuted = {value.name for value, each in attempt.plan.layouts.items() if each.perm != tuple(sorted(each.perm))}

        def is_in_the_way(node: Node | None) -> bool:
            return bool(node and has(node, Trait.RESHAPE) and node.origin not in moves and placer.off_npu(node))

        edges = [(_unrounded(node.operands[0]), node.outputs[0]) for node in filter(is_in_the_way, graph.nodes)]
        edges = [(outer, inner) for outer, inner in edges if outer in graph.inputs]
        for output in graph.outputs:
            if (node := _unrounded(output).producer) and is_in_the_way(node):
                edges.append((output, node.operands[0]))
        for outer, inner in edges:
            shape = self._source.values[outer.name].shape
            if shape and inner.shape and is_static(shape) and outer.name not in permuted:
                yield outer.name, Layout(shape, tuple(range(len(shape))), inner.shape)


def _unrounded(value: Value) -> Value:
    while value.producer is not None and (has(value.producer, Trait.QDQ) or value.producer.op == "Identity"):
        value = value.producer.operands[0]
    return value


def _fault_count(parts: Parts) -> int:
    return sum(
        len(part.report.violations) + len(part.report.host) + len(part.report.unknown_place) for part in parts.values()
    )


def _forget_probes(model: StoredModel, given: StoredModel, layouts: Mapping[str, Layout]) -> None:
    """Those of outputs that it was given in another shape than the source's. They are compared as outputs."""
    (record,) = records_between(given, model)
    model.annotate(TENSORS_KEY, "{}")
    Record([probe for probe in record.probes if probe.tensor not in layouts], record.calibrated).write(model)


def _as_taken(model: StoredModel, samples: Samples | None) -> Samples | None:
    if not samples:
        return None
    return {name: np.stack([to_lowered(model, {name: x})[name] for x in arrays]) for name, arrays in samples.items()}
