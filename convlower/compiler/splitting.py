"""`--split`: rewrite first, then cut.

At first the whole model is one NPU part. The nodes that lowering leaves illegal or off the NPU go to the host, the rest
is shared out again, and so on until every NPU part is clean. The host only ever gains nodes, so this ends.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from convlower.compiler.blame import faults
from convlower.compiler.chain_report import chain_report, cuts_of
from convlower.compiler.enforcement import refuse_mendable_by_options, refuse_overspending, refuse_violations
from convlower.compiler.options import Options
from convlower.compiler.pipeline import Compilation, nearest_opset
from convlower.compiler.result import Result
from convlower.errors import InputError, VerificationError
from convlower.graph.ir import Array, Graph
from convlower.onnx_io.io_layout import IoLayout, Layout, io_layouts, to_lowered
from convlower.onnx_io.stored import StoredModel
from convlower.partition import joins, requests
from convlower.partition.chain import Chain
from convlower.partition.hosts import adapted
from convlower.partition.manifest import VERSION, Manifest, Part
from convlower.partition.source import Source
from convlower.partition.stages import Partition, Stage, multiplications, partition
from convlower.partition.verifying import verify
from convlower.profile import Target
from convlower.report import Report
from convlower.verification.feeds import Feed
from convlower.verification.reference import Reference
from convlower.verification.samples import noise_samples
from convlower.verification.stepper import Results, Stepper


@dataclass(frozen=True)
class _NpuPart:
    model: StoredModel
    audited: Graph
    report: Report
    inputs: dict[str, Array] | None  # For each sample of `--inputs`, along a first axis.
    faults: dict[int, str]  # The source's nodes that do not belong in it.
    is_certain: bool  # Whether those are at fault in themselves.


class Splitting:
    def __init__(self, original: StoredModel, target: Target, options: Options) -> None:
        if io_layouts(original):
            raise InputError("this model's inputs or outputs were rearranged by a compile; split the original instead")
        self._original, self._target, self._options = original, target, options
        self._whole = Compilation(original, target, options)
        self._source = Source(self._whole.source, options.input_shapes)
        self._reference = Reference(self._whole.source)
        self._work = multiplications(self._source, self._whole.graph)
        self._cuts = requests.named_tensors(self._source, options.cut_at)
        self._lowered: dict[tuple[Stage, IoLayout], _NpuPart] = {}

    def run(self) -> Result:
        whole, options = self._whole, self._options
        with whole.reporting():
            found, on_npu = self._settle()
            chain = self._chain(found, on_npu)
            reports = {stage: part.report for stage, part in on_npu.items()}
            whole.report = chain_report(whole, self._source, found, chain, reports, self._target)
            if not options.allow_violations:
                refuse_violations(whole.report)
            refuse_overspending(whole.report, options)
            if options.verify:
                whole.verify(lambda: verify(whole.source, chain, inputs=options.inputs, tolerance=options.tolerance))
        graphs = [part.audited for part in on_npu.values()]
        data = [Path(options.inputs).resolve()] if isinstance(options.inputs, str | PathLike) else []
        return Result(chain, graphs, self._target, whole.report, (*self._original.files, *data))

    def _settle(self) -> tuple[Partition, dict[Stage, _NpuPart]]:
        host, layout = dict(self._behind_coarse_joins()), self._options.io_layout
        while True:
            demands = requests.demands_for(self._source, self._cuts, self._work, host)
            found = partition(self._source, self._work, demands, self._target)
            parts = self._lower_all(found, layout)
            if layout != "frames" and _may_gain_by_layout(parts.values()):
                as_frames = self._lower_all(found, "frames")
                if not any(part.faults for part in as_frames.values()):
                    parts = as_frames
            if not any(part.faults for part in parts.values()):
                requests.require_made(self._source, self._cuts, found)
                return found, parts
            for part in parts.values():
                host |= part.faults

    def _lower_all(self, found: Partition, layout: IoLayout) -> dict[Stage, _NpuPart]:
        stages = [stage for stage in found.stages if stage.side == "npu"]
        self._lowered = {key: part for key, part in self._lowered.items() if key[0] in stages}
        for stage in stages:
            if (stage, layout) not in self._lowered:
                self._lowered[stage, layout] = self._lower(stage, layout)
        return {stage: self._lowered[stage, layout] for stage in stages}

    def _lower(self, stage: Stage, layout: IoLayout) -> _NpuPart:
        inputs = _stacked(self._values(stage.inputs, self._whole.feeds)) if self._whole.feeds else None
        options = replace(
            self._options, input_shapes=None, inputs=inputs, io_layout=layout, prune_below=None, sparsity=None
        )
        compilation = Compilation(self._source.stretch(stage.inputs, stage.outputs), self._target, options)
        model, audited, attempt = compilation.lower_and_audit()
        assert attempt is not None
        refuse_mendable_by_options(compilation.report, attempt.refusals, self._whole.symbolic_inputs)
        found = list(faults(compilation.report, attempt, nearest_opset(compilation.source.opset, self._target)))
        certain = [each for each in found if each.in_itself]
        owners, blamed = self._source.owners(attempt.plan.source), dict[int, str]()
        for node, reason, _ in reversed(certain or found):
            blamed |= dict.fromkeys(self._answering_for(owners.get(node), stage), reason)
        return _NpuPart(model, audited, compilation.report, inputs, blamed, bool(certain))

    def _answering_for(self, position: int | None, stage: Stage) -> Sequence[int]:
        """A node that is copied into a part is there for those that read it."""
        cutter, own = self._source.cutter, set(stage.nodes)
        if position is None or position in own:
            return stage.nodes if position is None else [position]
        elsewhere = {*stage.inputs, *(name for node in own for name in self._source.results(node))}
        return [node for node in own if position in cutter.between(elsewhere, cutter.reads[node])] or stage.nodes

    def _behind_coarse_joins(self) -> Iterator[tuple[int, str]]:
        """On a device with 8 bits, the joins that would round an operand away, and all that follows them."""
        source = self._source
        candidates = joins.final_joins(source, self._work) if joins.has_8_bits(self._target) else {}
        if not candidates or self._cuts:
            return
        self._options.progress("measuring ranges", 0, 0)
        try:
            feeds = self._whole.feeds or [noise_samples(self._reference, source.model, source.graph.inputs)[0].feed]
            samples = self._values([name for names in candidates.values() for name in names], feeds)
        except VerificationError:
            if self._options.verify:
                raise
            return  # A model that onnxruntime cannot run may still be split, unverified.
        for position, operands in reversed(candidates.items()):
            if coarse := joins.measured_coarse(source.names[position], operands, samples):
                behind = f"it follows {coarse.node}, whose result does not fit 8 bits"
                yield from dict.fromkeys(source.downstream([position]), behind).items()
                yield position, f"it joins unlike ranges: in 8 bits {coarse.tensor} would span {coarse.steps:.2g} steps"

    def _values(self, names: Sequence[str], feeds: Sequence[Feed]) -> list[Results]:
        """The source's tensors for each feed."""
        return [Stepper(self._reference.sized_for(feed).cutter, "source", [names], feed).advance() for feed in feeds]

    def _chain(self, found: Partition, on_npu: Mapping[Stage, _NpuPart]) -> Chain:
        source = self._source
        layouts: dict[str, Layout] = {n: each for part in on_npu.values() for n, each in io_layouts(part.model).items()}
        parts, models, calibration = [], [], {}
        for index, stage in enumerate(found.stages):
            stem, lowered = f"{stage.side}_{index}", on_npu.get(stage)
            part = Part(f"{stem}.onnx", stage.side, list(stage.inputs), list(stage.outputs))
            if lowered and lowered.inputs:
                part = replace(part, calibration=f"{stem}.calibration.npz")
                calibration[f"{stem}.calibration.npz"] = _as_taken(lowered.model, lowered.inputs)
            parts.append(part)
            models.append(lowered.model if lowered else adapted(source.stretch(stage.inputs, stage.outputs), layouts))
        manifest = Manifest(
            version=VERSION,
            inputs=source.inputs,
            outputs=source.outputs,
            io={name: layouts[name] for name in (*source.inputs, *source.outputs) if name in layouts},
            parts=parts,
            cuts=list(cuts_of(source, found.stages, layouts)),
            optional_inputs=[value.name for value in source.graph.inputs if value.default is not None],
        )
        return Chain(manifest, models, calibration)


def _may_gain_by_layout(parts: Iterable[_NpuPart]) -> bool:
    """Whether all that is wrong may be the moves that put a 5-D tensor into its default layout."""
    faulty = [part for part in parts if part.faults]
    return bool(faulty) and all(not part.is_certain and io_layouts(part.model) for part in faulty)


def _stacked(samples: Sequence[Results]) -> dict[str, Array]:
    if uneven := [
        name for name, first in samples[0].items() if any(each[name].shape != first.shape for each in samples)
    ]:
        raise InputError(f"--inputs: the samples give {uneven[0]!r} different shapes, so they make no calibration data")
    return {name: np.stack([each[name] for each in samples]) for name in samples[0]}


def _as_taken(model: StoredModel, samples: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.stack([to_lowered(model, {name: x})[name] for x in arrays]) for name, arrays in samples.items()}
