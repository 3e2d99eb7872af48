"""The verdict over all samples and branches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from convlower.errors import VerificationError
from convlower.onnx_io.control_flow import Resolution
from convlower.onnx_io.cutting import Cutter
from convlower.onnx_io.input_values import recorded_values
from convlower.onnx_io.stored import ModelLike, StoredModel, load_model
from convlower.verification import variants
from convlower.verification.branches import compare_branches
from convlower.verification.checks import layer_checks, output_checks, rearrange
from convlower.verification.comparison import (
    FLOAT32_TOLERANCE,
    Difference,
    Standard,
    require_valid_tolerance,
    worst_of_each,
)
from convlower.verification.feeds import Inputs
from convlower.verification.interface import require_same_names, require_same_types, require_true_declarations
from convlower.verification.modes import Findings, compare_models, end_to_end
from convlower.verification.probes import records_between
from convlower.verification.reference import Reference
from convlower.verification.resolution import require_faithful
from convlower.verification.samples import Sample, for_guarded_branches, samples_for
from convlower.verification.stepper import Stepper
from convlower.verification.trial import Trial


@dataclass(frozen=True)
class Verification:
    passed: bool
    tolerance: float
    samples: int = 0
    own_data: bool = False  # The user's inputs, and not noise.
    quantized: bool = False  # Then layers are judged, and `outputs` only reports the end-to-end difference.
    outputs: Sequence[Difference] = field(default_factory=list)
    layers: Sequence[Difference] = field(default_factory=list)
    calibrated: Sequence[Difference] = field(default_factory=list)  # The measured cost of rounded partial sums.
    message: str = ""
    branches: int = 0  # If nodes in the source.
    uncompared_branches: Sequence[str] = field(default_factory=list)  # Such as "else_branch of if0".
    input_values: Mapping[str, Any] = field(default_factory=dict)  # What the source was given for the fixed inputs.


def verify(
    source: ModelLike | StoredModel,
    lowered: ModelLike | StoredModel,
    *,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
) -> Verification:
    """Raises VerificationError, which holds the `verification`, unless both models ran and agree."""
    require_valid_tolerance(tolerance)
    try:
        result = _Pair(load_model(source), load_model(lowered), inputs, tolerance).verdict()
    except VerificationError as error:
        error.verification = Verification(
            False, FLOAT32_TOLERANCE if tolerance is None else tolerance, message=str(error)
        )
        raise
    if not result.passed:
        failure = VerificationError(result.message)
        failure.verification = result
        raise failure
    return result


def through_resolution(
    resolution: Resolution, comparison: Callable[[], Verification], inputs: Inputs | None, tolerance: float | None
) -> Verification:
    """Carry a `comparison` with the resolved model on to the untouched source."""
    found = replace(comparison(), input_values=recorded_values(resolution.source))
    try:
        require_faithful(resolution, inputs, tolerance)
    except VerificationError as error:
        error.verification = replace(found, passed=False, message=str(error))
        raise
    return found


def output_distances(source: StoredModel, changed: StoredModel, inputs: Inputs | None) -> list[Difference]:
    """How far apart the outputs of two models are, which are not expected to agree."""
    pair, found = _Pair(source, changed, inputs, None), []
    for trial in (pair.trial(sample) for sample in pair.samples if not sample.adventurous):
        ours = Stepper(trial.lowered, "changed model", [pair.reference.outputs], trial.lowered_feed).advance()
        findings = Findings(source_outputs=pair.reference.results(trial.feed), lowered_outputs=ours)
        found += end_to_end(trial, findings, explained=False)
    return [replace(each, passed=True) for each in worst_of_each(found, by_layer=True)]


class _Pair:
    def __init__(
        self, source: StoredModel, lowered: StoredModel, inputs: Inputs | None, tolerance: float | None
    ) -> None:
        self.reference, self._lowered = Reference(source), variants.seeded(lowered)
        require_same_names(self.reference.source, lowered)
        self._records, self._tolerance, self._own_data = records_between(source, lowered), tolerance, inputs is not None
        self._calibrated_scales = {name for record in self._records for name in record.calibrated}
        self._cutter, wanted = Cutter(self._lowered), self.reference.inputs_for(lowered)
        self.samples = samples_for(self.reference, lowered, wanted, inputs)

    def trial(self, sample: Sample) -> Trial:
        source, sized = self.reference.source, self.reference.sized_for(sample.feed)
        checks = layer_checks(sized.graph, sized.cutter, self._cutter, self._records)
        checks += output_checks(sized.graph, source, self._lowered)
        standard = replace(Standard.of(sized.graph, self._tolerance), allows_nan=sample.adventurous)
        lowered_feed = rearrange(sample.feed, source, self._lowered)
        return Trial(sized.cutter, sized.graph, sample.feed, self._cutter, lowered_feed, checks, standard)

    def verdict(self) -> Verification:
        first = self.trial(self.samples[0])
        found = [self._compared(first)]
        for sample in self.samples[1:]:
            if found[-1].first_wrong is None and (findings := self._tried(sample)) is not None:
                found.append(findings)
        samples, uncompared = len(found), list[str]()
        ifs = sum(node.op_type == "If" for node in self.reference.source.nodes())
        if ifs and found[-1].first_wrong is None:
            trials = [first, *map(self.trial, for_guarded_branches(self.samples))]
            in_branches, uncompared = compare_branches(trials, self._calibrated_scales)
            found.append(Findings(layers=in_branches))
        total = Findings(
            outputs=worst_of_each((each for findings in found for each in findings.outputs), by_layer=True),
            layers=worst_of_each((each for findings in found for each in findings.layers), by_layer=True),
            calibrated=worst_of_each((each for findings in found for each in findings.calibrated), by_layer=True),
        )
        wrong = total.first_wrong
        return Verification(
            passed=wrong is None,
            tolerance=first.standard.tolerance,
            samples=samples,
            own_data=self._own_data,
            quantized=bool(first.steps),
            outputs=total.outputs,
            layers=total.layers,
            calibrated=total.calibrated,
            message="" if wrong is None else _divergence(wrong),
            branches=ifs,
            uncompared_branches=uncompared,
        )

    def _tried(self, sample: Sample) -> Findings | None:
        """None for a sample of our own making that the source does not run on."""
        try:
            return self._compared(self.trial(sample))
        except VerificationError:
            if sample.adventurous and not self.reference.runs_on(sample.feed):
                return None
            raise

    def _compared(self, trial: Trial) -> Findings:
        findings = compare_models(trial, self._calibrated_scales)
        theirs, ours = trial.feed | findings.source_outputs, trial.lowered_feed | findings.lowered_outputs
        require_true_declarations(self.reference.source, theirs, self._lowered, ours)
        require_same_types(findings.source_outputs, findings.lowered_outputs)
        return findings


def _divergence(wrong: Difference) -> str:
    return f"the lowered model first diverges at {wrong.layer} (tensor {wrong.tensor!r}): {wrong}"
