"""`--split`: rewrite first, then cut.

At first the whole model is one NPU part. The nodes that lowering leaves illegal or off the NPU go to the host, the rest
is shared out again, and so on until every NPU part is clean. The host only ever gains nodes, so this ends.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from convlower.compiler.chain_report import chain_report, cuts_of
from convlower.compiler.contest.parts import PartContests
from convlower.compiler.contest.referee import Contest, Referee, builds
from convlower.compiler.enforcement import refuse_overspending, refuse_violations
from convlower.compiler.npu_parts import PartLowerer, Parts, Samples
from convlower.compiler.options import Options
from convlower.compiler.pipeline import Compilation
from convlower.compiler.result import Result
from convlower.errors import InputError, VerificationError
from convlower.onnx_io.input_values import VALUES_KEY
from convlower.onnx_io.io_layout import Layout, io_layouts
from convlower.onnx_io.stored import StoredModel
from convlower.partition import joins, requests
from convlower.partition.adapting import adapted
from convlower.partition.chain import Chain
from convlower.partition.manifest import VERSION, Manifest, Part
from convlower.partition.source import Source
from convlower.partition.stages import Partition, Stage, multiplications, partition
from convlower.partition.verifying import verify_chain
from convlower.profile import Target
from convlower.verification.feeds import Feed
from convlower.verification.reference import Reference
from convlower.verification.samples import noise_samples
from convlower.verification.stepper import Results, Stepper

_VENDOR_ROUNDS = 5


class Splitting:
    def __init__(self, original: StoredModel, target: Target, options: Options, referee: Referee | None) -> None:
        if io_layouts(original):
            raise InputError("this model's inputs or outputs were rearranged by a compile; split the original instead")
        self._original, self._target, self._options = original, target, options
        self._whole = Compilation(original, target, options)
        self._source = Source(self._whole.source, options.input_shapes)
        self._reference = Reference(self._whole.source)
        self._work = multiplications(self._source, self._whole.graph)
        self._cuts = requests.named_tensors(self._source, options.cut_at)
        self._lowerer = PartLowerer(self._source, target, options, self._samples_of)
        self._referee = referee
        if referee:
            referee.require_usable(self._whole)

    def run(self) -> Result:
        whole, options, referee = self._whole, self._options, self._referee
        with whole.reporting():
            host = dict(self._behind_coarse_joins())
            found, on_npu, contests = self._judged(host, referee) if referee else (*self._settle(host), {})
            chain = self._chain(found, on_npu)
            reports = {stage: part.report for stage, part in on_npu.items()}
            whole.report = chain_report(whole, self._source, found, chain, reports, self._target)
            by_file = {
                part.file: contests[stage]
                for stage, part in zip(found.stages, chain.manifest.parts, strict=True)
                if stage in contests
            }
            if referee:
                whole.report = replace(whole.report, vendor=referee.report(whole, by_file) if by_file else None)
                referee.refuse_losses(by_file)
            if not options.allow_violations:
                refuse_violations(whole.report)
            refuse_overspending(whole.report, options)
            if options.verify:
                whole.verify(lambda: verify_chain(whole.source, chain, options.inputs, options.tolerance))
        graphs = [part.audited for part in on_npu.values()]
        return Result(chain, graphs, self._target, whole.report, self._original.files, builds(by_file))

    def _judged(self, host: dict[int, str], referee: Referee) -> tuple[Partition, Parts, dict[Stage, Contest]]:
        """Each NPU part in the form that the vendor's compiler finds best. What that fails on goes to the host too."""
        held = PartContests(self._source, self._lowerer, referee)
        for _ in range(_VENDOR_ROUNDS):
            found, parts = self._settle(host)
            contests = held.hold(parts)
            if not (refused := dict(held.refused(contests))):
                break
            host |= refused
        return found, held.winners(parts, contests), contests

    def _settle(self, host: dict[int, str]) -> tuple[Partition, Parts]:
        """`host` holds the nodes that must be there, with the reasons. It gains those that are found here."""
        source = self._source
        while True:
            demands = requests.demands_for(source, self._cuts, self._work, host)
            found = partition(source, self._work, demands, self._target)
            parts = self._lowerer.lower([stage for stage in found.stages if stage.side == "npu"])
            doubts = [part.doubt for part in parts.values() if part.doubt is not None]
            if not doubts:
                requests.require_made(source, self._cuts, found)
                return found, parts
            for part in parts.values():
                if part.doubt is min(doubts):
                    host |= part.faults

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
                span = f"{coarse.tensor} would span {coarse.steps:.2g} of the 255 quantization steps"
                yield position, f"it joins very different ranges: in 8 bits {span}"

    def _samples_of(self, names: Sequence[str]) -> Samples | None:
        if not self._whole.feeds:
            return None
        samples = self._values(names, self._whole.feeds)
        if uneven := [name for name in names if len({each[name].shape for each in samples}) > 1]:
            raise InputError(f"--inputs: the samples give {uneven[0]!r} several shapes, and an NPU part takes one")
        return {name: np.stack([each[name] for each in samples]) for name in names}

    def _values(self, names: Sequence[str], feeds: Sequence[Feed]) -> list[Results]:
        """The source's tensors for each feed."""
        return [Stepper(self._reference.sized_for(feed).cutter, "source", [names], feed).advance() for feed in feeds]

    def _chain(self, found: Partition, on_npu: Parts) -> Chain:
        source = self._source
        layouts: dict[str, Layout] = {n: each for part in on_npu.values() for n, each in io_layouts(part.model).items()}
        parts, models, calibration = [], [], {}
        for index, stage in enumerate(found.stages):
            stem, lowered = f"{stage.side}_{index}", on_npu.get(stage)
            part = Part(f"{stem}.onnx", stage.side, list(stage.inputs), list(stage.outputs))
            if lowered and lowered.calibration:
                part = replace(part, calibration=f"{stem}.calibration.npz")
                calibration[f"{stem}.calibration.npz"] = lowered.calibration
            parts.append(part)
            models.append(lowered.model if lowered else adapted(source.stretch(stage.inputs, stage.outputs), layouts))
        if values := source.model.metadata.get(VALUES_KEY):
            for model in models:
                model.annotate(VALUES_KEY, values)
        manifest = Manifest(
            version=VERSION,
            inputs=source.inputs,
            outputs=[info.name for info in source.model.skeleton.graph.output],
            io={name: layouts[name] for name in (*source.inputs, *source.outputs) if name in layouts},
            parts=parts,
            cuts=list(cuts_of(source, found.stages, layouts)),
            optional_inputs=[value.name for value in source.graph.inputs if value.default is not None],
        )
        return Chain(manifest, models, calibration)
