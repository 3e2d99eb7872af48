"""A chain against its source. Each part must agree with its stretch of the source, on what the chain really gives it.

Parts may be of different opsets, so they cannot be joined into one model and judged as that.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from convlower.errors import VerificationError
from convlower.onnx_io.io_layout import record_layouts, to_source
from convlower.onnx_io.qlinear import unsaturated
from convlower.onnx_io.runtime import RunError
from convlower.onnx_io.stored import StoredModel
from convlower.partition.chain import Chain
from convlower.partition.source import Source
from convlower.verification import Difference, Inputs, Verification, variants, verifier
from convlower.verification.checks import quantization_steps
from convlower.verification.comparison import FLOAT32_TOLERANCE, Comparison, Standard, worst_of_each
from convlower.verification.feeds import Feed
from convlower.verification.interface import require_same_names
from convlower.verification.reference import Reference
from convlower.verification.samples import Sample, samples_for
from convlower.verification.stepper import Stepper, arrays_of, holds_nan


def verify_chain(source: StoredModel, chain: Chain, inputs: Inputs | None, tolerance: float | None) -> Verification:
    """Raises VerificationError, which holds the `verification`, unless both ran and agree."""
    try:
        return _ChainCheck(source, chain, inputs, tolerance).verdict()
    except VerificationError as error:
        found = error.verification or Verification(False, FLOAT32_TOLERANCE if tolerance is None else tolerance)
        error.verification = replace(found, message=str(error))
        raise


class _ChainCheck:
    def __init__(self, model: StoredModel, chain: Chain, inputs: Inputs | None, tolerance: float | None) -> None:
        self._manifest, self._tolerance, self._own_data = chain.manifest, tolerance, inputs is not None
        self._chain = Chain(chain.manifest, list(map(_repeatable, chain.models)))
        self._reference, interface = Reference(model), _interface(chain, model)
        require_same_names(model, interface)
        wanted = self._reference.inputs_for(interface)
        self._samples = samples_for(self._reference, model, wanted, inputs)
        fixed = {
            each.name: each.shape for each in wanted if each.shape and min(each.shape) > 0 and each.default is None
        }
        self._source = Source(model, fixed)
        self._stretches = [self._stretch(part.file, part.inputs, part.outputs) for part in chain.manifest.parts]

    def _stretch(self, file: str, inputs: Sequence[str], outputs: Sequence[str]) -> StoredModel:
        source = self._source
        if foreign := [name for name in (*inputs, *outputs) if name not in source.values]:
            raise VerificationError(f"{file} was not cut from this source, which has no tensor {foreign[0]!r}")
        stretch = source.stretch(inputs, outputs)
        read = {name for node in stretch.skeleton.graph.node for name in node.input}
        if lacking := [name for name in source.inputs if name in read and name not in inputs]:
            raise VerificationError(f"{file} was not cut from this source, where its outputs need {lacking[0]!r} too")
        return stretch

    def verdict(self) -> Verification:
        runs = list(self._runs())
        found = [each for index in range(len(self._stretches)) for each in self._of_part(index, runs)]
        outputs = [
            each for sample, passed in runs if not sample.adventurous for each in self._end_to_end(sample, passed)
        ]
        layers = [each for part in found for each in part.layers]
        at_cuts = [each for part in found for each in part.outputs if each.tensor not in self._manifest.outputs]
        return Verification(
            passed=True,
            tolerance=Standard.of(self._source.graph, self._tolerance).tolerance,
            samples=len(runs),
            own_data=self._own_data,
            quantized=any(part.quantized for part in found),
            outputs=worst_of_each(outputs),
            layers=worst_of_each([*layers, *(each for each in at_cuts if not each.excused)]),
            calibrated=worst_of_each(each for part in found for each in part.calibrated),
            branches=sum(node.op == "If" for node in self._source.graph.walk()),
            uncompared_branches=list(dict.fromkeys(name for part in found for name in part.uncompared_branches)),
        )

    def _runs(self) -> Iterator[tuple[Sample, dict[str, Any]]]:
        """What the chain passes on each sample. One of our own making counts only if the source gives numbers on it."""
        for sample in self._samples:
            if sample.adventurous and not self._is_defined_on(sample.feed):
                continue
            try:
                yield sample, self._chain.passed(sample.feed)
            except RunError as error:
                raise VerificationError(f"onnxruntime could not run {error}") from error

    def _is_defined_on(self, feed: Feed) -> bool:
        try:
            return not holds_nan(self._run_stretches(feed))
        except VerificationError:
            return False

    def _of_part(self, index: int, runs: Sequence[tuple[Sample, Mapping[str, Any]]]) -> Iterator[Verification]:
        part, model, stretch = self._manifest.parts[index], self._chain.models[index], self._stretches[index]
        feeds: list[Feed | None] = [None]  # The verifier makes the most of noise if it chooses that itself.
        if self._own_data or not set(part.inputs).issubset(self._source.inputs):
            feeds = [to_source(model, {n: passed[n] for n in part.inputs if n in passed}) for _, passed in runs]
        for feed in feeds:
            try:
                if feed and holds_nan(feed):
                    raise VerificationError("it is given NaN; pass --inputs on which the source gives numbers")
                yield verifier.verify(stretch, model, inputs=feed, tolerance=self._tolerance)
            except VerificationError as error:
                named = VerificationError(f"{part.file}: {error}")
                named.verification = error.verification
                raise named from error

    def _end_to_end(self, sample: Sample, passed: Mapping[str, Any]) -> list[Difference]:
        """Since every part agrees, a difference is rounding that has grown, provided that the stretches add up."""
        want, io = self._reference.results(sample.feed), self._manifest.io
        got = {name: io[name].restore(passed[name]) if name in io else passed[name] for name in want}
        comparisons = self._compared(got, want)
        if not all(each.difference.passed for each in comparisons):
            for each in self._compared(self._run_stretches(sample.feed), self._stopping_at_cuts(sample.feed)):
                if not (wrong := each.difference).passed:
                    raise VerificationError(f"the chain diverges at {wrong.layer} (tensor {wrong.tensor!r}): {wrong}")
        return [each.accepted() for each in comparisons]

    def _stopping_at_cuts(self, feed: Feed) -> dict[str, Any]:
        """The source's outputs. onnxruntime rounds a float16 tensor only where it hands it out, as a chain must."""
        stops = [*(part.outputs for part in self._manifest.parts), self._manifest.outputs]
        stepper = Stepper(self._reference.sized_for(feed).cutter, "source", stops, feed)
        for _ in self._manifest.parts:
            stepper.advance()
        return stepper.advance()

    def _run_stretches(self, feed: Feed) -> dict[str, Any]:
        try:
            return Chain(replace(self._manifest, io={}), list(map(_repeatable, self._stretches))).passed(feed)
        except RunError as error:
            raise VerificationError(f"onnxruntime could not run the source of {error}") from error

    def _compared(self, got: Mapping[str, Any], want: Mapping[str, Any]) -> list[Comparison]:
        source, comparisons = self._source, []
        standard, steps = Standard.of(source.graph, self._tolerance), quantization_steps(source.graph)
        for name in want:
            layer = source.names[source.makers[name]] if name in source.makers else name
            ours, theirs = arrays_of(got[name]), arrays_of(want[name])
            if len(ours) != len(theirs) or not ours:  # Sequences.
                ours, theirs = [np.zeros(len(ours))], [np.zeros(len(theirs))]
            own = replace(standard, step=steps.get(name))
            comparisons += [Comparison(name, layer, *pair, own) for pair in zip(ours, theirs, strict=True)]
        return comparisons


def _repeatable(model: StoredModel) -> StoredModel:
    """As the reference is run: with seeds for random operators, and integer sums that do not saturate."""
    return variants.seeded(unsaturated(model))


def _interface(chain: Chain, source: StoredModel) -> StoredModel:
    """A model with no nodes, which declares the chain's inputs and outputs."""
    manifest, interface = chain.manifest, StoredModel(onnx.ModelProto())
    # An input that no part reads is as the source has it.
    declared = {info.name: info for model in (source, *chain.models) for info in model.skeleton.graph.input}
    graph = interface.skeleton.graph
    graph.input.extend(declared.get(name) or onnx.ValueInfoProto(name=name) for name in manifest.inputs)
    graph.initializer.extend(onnx.TensorProto(name=name) for name in manifest.optional_inputs)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in manifest.outputs)
    interface.skeleton.opset_import.extend(source.skeleton.opset_import)
    record_layouts(interface, manifest.io)
    return interface
