"""The untouched source against the source with its control flow resolved.

The lowered model is then compared with the second, in which the layers of a branch or a trip can be seen one by one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from convlower.errors import VerificationError
from convlower.onnx_io.bodies import bodies_of, ifs_in, other_branch
from convlower.onnx_io.control_flow import Outcome, Resolution
from convlower.onnx_io.cutting import Cutter
from convlower.onnx_io.stored import StoredModel
from convlower.verification.branches import compare_branches, led_along
from convlower.verification.checks import output_checks
from convlower.verification.comparison import Difference, Standard
from convlower.verification.feeds import Feed, Inputs
from convlower.verification.modes import compare_models
from convlower.verification.reference import Reference
from convlower.verification.samples import Sample, for_guarded_branches, samples_for
from convlower.verification.stepper import Stepper
from convlower.verification.trial import Trial


def require_faithful(resolution: Resolution, inputs: Inputs | None, tolerance: float | None) -> None:
    """Raises VerificationError if the outputs differ, or if a branch that was dropped as unable to run does run."""
    if resolution.model is resolution.source:
        return
    ours = Reference(resolution.model)
    wanted = [
        replace(value, shape=resolution.shapes.get(value.name, value.shape)) if value.default is None else value
        for value in ours.inputs_for(resolution.model)
    ]
    samples = samples_for(ours, resolution.model, wanted, inputs)
    untouched, led = Reference(resolution.source), Reference(_led(resolution.source, resolution.outcomes))

    def trial(sample: Sample) -> Trial:
        # onnxruntime may be unable to load a branch that was dropped, and noise may ask for one that cannot run.
        theirs = untouched if not ifs or untouched.runs_on(sample.feed) else led
        source, resolved = theirs.sized_for(sample.feed), ours.sized_for(sample.feed)
        checks = output_checks(source.graph, theirs.source, ours.source)
        standard = replace(Standard.of(source.graph, tolerance), allows_nan=sample.adventurous)
        return Trial(source.cutter, source.graph, sample.feed, resolved.cutter, sample.feed, checks, standard)

    ifs = [each for each in resolution.outcomes if each.branch]
    for sample in samples:
        if not sample.adventurous or ours.runs_on(sample.feed):
            _require_none_wrong(filter(None, [compare_models(trial(sample), ()).first_wrong]))
    if any(ifs_in(resolution.model.skeleton.graph)):
        trials = [trial(sample) for sample in (samples[0], *for_guarded_branches(samples))]
        _require_none_wrong(compare_branches(trials, (), by_place=False)[0])
    for outcome in {each.place: each for each in ifs if each.reason}.values():
        others = [each for each in ifs if each.place != outcome.place]
        _require_unable(outcome, Reference(_led(resolution.source, others)).source, resolution.source, samples[0].feed)


def _require_none_wrong(differences: Iterable[Difference]) -> None:
    if wrong := next((each for each in differences if not each.passed), None):
        raise VerificationError(
            f"with its control flow resolved, the model diverges at {wrong.layer} (tensor {wrong.tensor!r}): {wrong}"
        )


def _led(source: StoredModel, outcomes: Sequence[Outcome]) -> StoredModel:
    """A copy in which each If that only ever took one branch has that branch on both sides."""
    taken: defaultdict[int, set[str]] = defaultdict(set)
    for outcome in outcomes:
        taken[outcome.place].add(outcome.branch)
    model = source.fork()
    for place, each in enumerate(list(ifs_in(model.skeleton.graph))):
        if len(taken[place]) == 1:
            (branch,), bodies = taken[place], bodies_of(each.node)
            bodies[other_branch(branch)].CopyFrom(bodies[branch])
    return model


def _require_unable(outcome: Outcome, model: StoredModel, source: StoredModel, feed: Feed) -> None:
    dropped = other_branch(outcome.branch)
    path = list(ifs_in(source.skeleton.graph))[outcome.place].path_to(dropped)
    results = list(filter(None, source.skeleton.graph.node[path[0][0]].output))
    try:
        Stepper(Cutter(led_along(model, path)), "source", [results], feed).advance()
    except VerificationError:
        return
    raise VerificationError(
        f"the {dropped} of {outcome.node} was dropped as unable to run, but onnxruntime runs it ({outcome.reason})"
    )
