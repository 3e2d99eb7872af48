"""The verdict over all feeds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from convlower.errors import InputError, VerificationError
from convlower.onnx_io.stored import ModelLike, StoredModel, load_model
from convlower.verification import variants
from convlower.verification.comparison import FLOAT32_TOLERANCE, Difference, tolerance_for
from convlower.verification.feeds import Inputs, load_feeds
from convlower.verification.interface import require_same_names
from convlower.verification.probes import TENSORS_KEY, Record
from convlower.verification.reference import Reference
from convlower.verification.trial import Trial

MAX_SAMPLES = 4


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
    branches: int = 0  # If nodes in the source. A branch that the inputs do not take is not compared.


def verify(
    source: ModelLike | StoredModel,
    lowered: ModelLike | StoredModel,
    *,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
) -> Verification:
    """Raises VerificationError, which holds the `verification`, unless both models ran and agree."""
    if tolerance is not None and not 0 <= tolerance < 1:
        raise InputError(f"--tolerance must be at least 0 and below 1, not {tolerance}")
    try:
        result = _judged(Reference(load_model(source)), variants.seeded(load_model(lowered)), inputs, tolerance)
    except VerificationError as error:
        error.verification = Verification(False, tolerance or FLOAT32_TOLERANCE, message=str(error))
        raise
    if not result.passed:
        failure = VerificationError(result.message)
        failure.verification = result
        raise failure
    return result


def _judged(reference: Reference, lowered: StoredModel, inputs: Inputs | None, tolerance: float | None) -> Verification:
    require_same_names(reference.source, lowered)
    record, wanted = Record.read(lowered), reference.inputs_for(lowered)
    if reference.source.metadata.get(TENSORS_KEY) == lowered.metadata.get(TENSORS_KEY):
        record = Record()  # Both were lowered from some earlier model, and the record is about that one.
    feeds = reference.noise(wanted) if inputs is None else load_feeds(inputs, wanted)[:MAX_SAMPLES]
    tolerance = tolerance_for(reference.graph(feeds[0])) if tolerance is None else tolerance
    trials = [Trial(reference, lowered, record, feed, tolerance).run() for feed in feeds]
    outputs = _worst_of_each(trial.outputs for trial in trials)
    layers = _worst_of_each(trial.layers for trial in trials)
    calibrated = _worst_of_each(trial.calibrated for trial in trials)
    wrong = next((each for each in (*layers, *calibrated, *outputs) if not each.passed), None)
    message = f"the lowered model first diverges at {wrong.layer} (tensor {wrong.tensor!r}): {wrong}" if wrong else ""
    return Verification(
        passed=not wrong,
        tolerance=tolerance,
        samples=len(feeds),
        own_data=inputs is not None,
        quantized=record.quantized,
        outputs=outputs,
        layers=layers,
        calibrated=calibrated,
        message=message,
        branches=sum(node.op == "If" for node in reference.graph(feeds[0]).walk()),
    )


def _worst_of_each(trials: Iterable[Sequence[Difference]]) -> list[Difference]:
    worst: dict[str, Difference] = {}
    for each in (difference for trial in trials for difference in trial):
        worst[each.tensor] = max(worst.get(each.tensor, each), each, key=lambda one: one.badness)
    return list(worst.values())
