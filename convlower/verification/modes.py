"""The ways in which two models are compared on one feed, one function each.

In all of them the lowered model runs freely, so what is judged is what a user gets.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convlower.errors import VerificationError
from convlower.onnx_io.cutting import Cutter
from convlower.verification import variants
from convlower.verification.checks import Check
from convlower.verification.comparison import Comparison, Difference
from convlower.verification.sensitivity import is_undefined
from convlower.verification.stepper import Results, Stepper, run
from convlower.verification.trial import Trial

_CALIBRATED_ERROR = 0.1  # Rounded partial sums may cost this share of a layer's largest value, and no more.


@dataclass
class Findings:
    outputs: list[Difference] = field(default_factory=list)
    layers: list[Difference] = field(default_factory=list)
    calibrated: list[Difference] = field(default_factory=list)
    source_outputs: Results = field(default_factory=dict)
    lowered_outputs: Results = field(default_factory=dict)

    @property
    def first_wrong(self) -> Difference | None:
        return next((each for each in (*self.layers, *self.calibrated, *self.outputs) if not each.passed), None)


def compare_models(trial: Trial, calibrated_scales: Collection[str]) -> Findings:
    """The cheapest mode that can decide. In a quantized model one tie grows into several steps, so no free run can."""
    if not trial.steps and (agreed := free_run(trial.thinned())) is not None:
        return agreed
    outputs = [check for check in trial.checks if check.is_output]
    source_outputs = trial.source_stepper([outputs]).advance()
    if trial.steps and (scales := _of_partial_sums(trial, calibrated_scales)):
        findings = with_calibration(trial, scales)
    else:
        findings = layer_by_layer(trial.anchored())
    findings.source_outputs = source_outputs
    findings.outputs = end_to_end(trial, findings, explained=findings.first_wrong is None)
    return findings


def free_run(trial: Trial) -> Findings | None:
    """Both models run freely. None if they differ, which may be a fault or may be rounding that has grown."""
    findings, stops = Findings(), [[check for layer in batch for check in layer] for batch in trial.batches]
    source, lowered = trial.source_stepper(stops), trial.lowered_batches()
    ours: Results = {}  # The lowered model's values of the source's tensors, while the source has use for them.

    def agree(checks: Sequence[Check], want: Results, got: Results) -> bool:
        for check in checks:
            if (own := check.gather(got, want[check.tensor])) is None and not check.is_output:
                continue
            comparison = trial.compare(check, own, want[check.tensor])
            difference = comparison.difference
            # A small channel may be all cancellation, or barely alive. Its own layer can tell.
            if difference.channel and _one_layer(trial, check, own, source.operands | want | ours).passed:
                difference = comparison.accepted()
            if not difference.passed:
                return False
            ours[check.tensor] = own
            (findings.outputs if check.is_output else findings.layers).append(difference)
            if check.is_output:
                findings.source_outputs[check.tensor] = want[check.tensor]
                findings.lowered_outputs |= {name: got[name] for name in check.reads}
        for name in ours.keys() - source.held.keys():
            del ours[name]
        return True

    return findings if all(agree(checks, source.advance(), next(lowered)) for checks in stops) else None


def layer_by_layer(trial: Trial, approximate: Collection[str] = ()) -> Findings:
    """The source follows the lowered model: after each layer its result is moved to the lowered one's, by rounding.

    So each layer is judged on equal operands, and a pass means that the source gives the lowered model's outputs if it
    only rounds otherwise. An error beyond rounding is not taken over, and shows where it grows. The `approximate`
    tensors are held to the bound for calibration, and are taken over whole.
    """
    findings = Findings()
    source = trial.source_stepper([layer for batch in trial.batches for layer in batch])
    try:
        for check, got, want in _side_by_side(trial, source):
            if check.is_output:
                findings.lowered_outputs |= {name: got[name] for name in check.reads}
            if (own := check.gather(got, want)) is None and not check.is_output:
                continue
            comparison = trial.compare(check, own, want)
            difference = comparison.difference
            if check.tensor in approximate:
                difference = replace(difference, passed=difference.badness[1] <= _CALIBRATED_ERROR, channel="")
            elif not difference.passed and isinstance(want, np.ndarray):
                difference = _with_evidence(trial, comparison, source.operands)
            if not check.is_anchor:
                findings.layers.append(difference)
            elif not difference.passed:
                continue
            if check.tensor in source.held and isinstance(want, np.ndarray) and comparison.same_form:
                # A wrong layer is taken over too, so that those behind it are judged on their own.
                whole = check.tensor in approximate or not comparison.difference.passed
                followed = own if whole else comparison.within_rounding()
                source.held[check.tensor] = followed.astype(want.dtype, copy=False).reshape(want.shape)
    except VerificationError:
        if findings.first_wrong is None:
            raise
    return findings


def with_calibration(trial: Trial, scales: Collection[str]) -> Findings:
    """Without the roundings of its partial sums the lowered model must be exact. With them it must be near."""
    exact = layer_by_layer(replace(trial, lowered=Cutter(variants.unrounded(trial.lowered.model, scales))))
    approximate = _behind_roundings(trial.lowered, trial.checks, scales)
    real = layer_by_layer(trial, approximate)
    costs = [each for each in real.layers if not each.passed or (each.tensor in approximate and each.error)]
    return Findings(layers=exact.layers, calibrated=costs, lowered_outputs=real.lowered_outputs)


def end_to_end(trial: Trial, findings: Findings, explained: bool) -> list[Difference]:
    """How far the outputs are from those of the source's own run. It is no fault if the layers `explained` it."""
    differences = []
    for check in trial.checks:
        if check.is_output and check.reads[0] in findings.lowered_outputs:
            want = findings.source_outputs[check.tensor]
            comparison = trial.compare(check, check.gather(findings.lowered_outputs, want), want)
            difference = comparison.accepted() if explained else comparison.difference
            differences.append(replace(difference, excused=False) if findings.calibrated else difference)
    return differences


def _side_by_side(trial: Trial, source: Stepper) -> Iterator[tuple[Check, Results, Any]]:
    for batch, got in zip(trial.batches, trial.lowered_batches(), strict=True):
        for layer in batch:
            want = source.advance()
            yield from ((check, got, want[check.tensor]) for check in layer)


def _one_layer(trial: Trial, check: Check, own: Any, known: Results) -> Difference:
    """Judge a tensor against what the source's layer makes of the `known` operands."""
    if check.tensor not in trial.source.makers or not isinstance(own, np.ndarray):
        return trial.compare(check, own, known[check.tensor]).difference
    part, feed = trial.source_layer(check.tensor, known)
    comparison = trial.compare(check, own, run(part, "source", [check.tensor], feed)[check.tensor])
    return comparison.difference if comparison.difference.passed else _with_evidence(trial, comparison, known)


def _with_evidence(trial: Trial, comparison: Comparison, known: Results) -> Difference:
    """A failed comparison, once the source's layer has shown how sensitive it is on the `known` operands."""
    if (tensor := comparison.difference.tensor) in trial.source.makers:
        part, feed = trial.source_layer(tensor, known)
        if trial.standard.allows_nan and is_undefined(part, feed):
            return Difference(tensor, comparison.difference.layer, True, 0.0)
        trial.sensitivity.excuse(comparison, part, feed)
    return comparison.difference


def _of_partial_sums(trial: Trial, claimed: Collection[str]) -> set[str]:
    """The claimed scales, without those that round a finished result: one that is compared, or rounded again."""
    finished = {name for check in trial.checks for name in check.reads}
    finished.update(node.input[0] for node in trial.lowered.nodes if node.op_type == "QuantizeLinear")
    roundings = [node for node in trial.lowered.nodes if variants.rounds_with(node, claimed)]
    return {node.input[1] for node in roundings} - {node.input[1] for node in roundings if node.output[0] in finished}


def _behind_roundings(lowered: Cutter, checks: Sequence[Check], scales: Collection[str]) -> set[str]:
    """The compared tensors that have such a rounding between them and those compared before."""
    compared, touched = {name for check in checks for name in check.reads}, set[str]()
    for node, reads in zip(lowered.nodes, lowered.reads, strict=True):
        if variants.rounds_with(node, scales) or any(name in touched and name not in compared for name in reads):
            touched.update(node.output)
    return {check.tensor for check in checks if touched.intersection(check.reads)}
