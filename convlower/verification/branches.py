"""Comparing each branch of each If on its own, by forcing both models into it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convlower.errors import VerificationError
from convlower.onnx_io.bodies import BRANCHES, Path, PlacedIf, ifs_in
from convlower.onnx_io.cutting import Cutter
from convlower.onnx_io.stored import StoredModel
from convlower.verification.checks import Check
from convlower.verification.comparison import Difference
from convlower.verification.modes import compare_models
from convlower.verification.stepper import Results, holds_nan
from convlower.verification.trial import Trial

_MOST_TRIPS = 64  # A forced branch may be the reason that a Loop never ends.


def compare_branches(
    trials: Sequence[Trial], calibrated_scales: Collection[str], by_place: bool = True
) -> tuple[list[Difference], list[str]]:
    """The differences, and the branches that could not be compared. Each takes the first trial that suits it."""
    source, lowered = trials[0].source.model, trials[0].lowered.model
    theirs, ours = (list(ifs_in(model.skeleton.graph)) for model in (source, lowered))
    twins, needed = _twins(ours, theirs, by_place), _needed(theirs, source)
    # An If that is gone has had one branch chosen for it, or both computed, and samples may only ever reach one.
    missed = [f"{branch} of {each.name}" for each in needed if each not in twins for branch in BRANCHES]
    differences: list[Difference] = []
    for own, twin in zip(ours, twins, strict=True):
        for branch in BRANCHES:
            label = f"{branch} of {(twin or own).name}"
            if twin is None:
                missed.append(label)
                continue
            forced = (_forced(trial, twin.path_to(branch), own.path_to(branch), label) for trial in trials)
            trial, finite = _most_telling(forced)
            if not finite:
                missed.append(label)
            if trial is not None:
                findings = compare_models(trial, calibrated_scales)
                judged = [each for each in (*findings.layers, *findings.outputs) if each.layer == label]
                differences += [wrong] if (wrong := findings.first_wrong) else judged
    return differences, list(dict.fromkeys(missed))


def _needed(ifs: Sequence[PlacedIf], model: StoredModel) -> list[PlacedIf]:
    """Those that an output depends on."""
    cutter, graph = Cutter(model), model.skeleton.graph
    made = {name for at in cutter.between((), (info.name for info in graph.output)) for name in cutter.nodes[at].output}
    return [each for each in ifs if made.intersection(filter(None, graph.node[each.path_to("")[0][0]].output))]


def _twins(ours: Sequence[PlacedIf], theirs: Sequence[PlacedIf], by_place: bool) -> list[PlacedIf | None]:
    """For each lowered If, the source's: by its name, or else by its place."""
    uses = Counter(each.name for each in theirs)
    by_name = {each.name: each for each in theirs if uses[each.name] == 1}
    in_place: Sequence[PlacedIf | None] = theirs if by_place and len(theirs) == len(ours) else [None] * len(ours)
    return [by_name.get(own.name, placed) for own, placed in zip(ours, in_place, strict=True)]


def _most_telling(trials: Iterator[Trial]) -> tuple[Trial | None, bool]:
    """One in which the source runs, if possible without NaN; and whether it is without."""
    runs = None
    for trial in trials:
        try:
            results = trial.source_stepper([[check for check in trial.checks if check.is_output]]).advance()
        except VerificationError:
            continue  # The condition may be what guards it against such inputs.
        if not holds_nan(results):
            return trial, True
        runs = runs or trial
    return runs, False


def _forced(trial: Trial, theirs: Path, ours: Path, label: str) -> Trial:
    """The trial with the branch forced. It ends at the node that holds the branch, which nothing can then hide."""
    source, lowered = Cutter(led_along(trial.source.model, theirs)), Cutter(led_along(trial.lowered.model, ours))
    holder = trial.source.model.skeleton.graph.node[theirs[0][0]]
    own_holder = trial.lowered.model.skeleton.graph.node[ours[0][0]]
    if len(theirs) == len(ours) and len(holder.output) == len(own_holder.output):
        pairs = ((name, own) for name, own in zip(holder.output, own_holder.output, strict=True) if name and own)
        ends = [Check(name, label, [own], partial(_as_it_is, own), is_output=True) for name, own in pairs]
    else:  # The holder was an If with a known condition, and only the model's outputs are left to compare.
        ends = [replace(check, layer=label) for check in trial.checks if check.is_output]
    before = set(source.between((), (check.tensor for check in ends))) - {source.makers.get(c.tensor) for c in ends}
    checks = [check for check in trial.checks if not check.is_output and source.makers[check.tensor] in before]
    standard = replace(trial.standard, allows_nan=True)
    return replace(trial, source=source, lowered=lowered, checks=[*checks, *ends], standard=standard)


def _as_it_is(name: str, got: Results, _: Any) -> Any:
    return got[name]


def led_along(model: StoredModel, path: Path) -> StoredModel:
    """A copy in which each If on the path takes that way, and each Loop on it is short."""
    model = model.fork()
    graph = model.skeleton.graph
    for depth, (position, body) in enumerate(path):
        node, name = graph.node[position], f"#forced{depth}"
        if node.op_type == "If":
            added = [_constant(name, np.array(body == BRANCHES[0]))]
        elif node.op_type == "Loop" and node.input[0]:
            added = [
                _constant(f"{name}most", np.array(_MOST_TRIPS, np.int64)),
                helper.make_node("Less", [node.input[0], f"{name}most"], [f"{name}short"]),
                helper.make_node("Where", [f"{name}short", node.input[0], f"{name}most"], [name]),
            ]
        else:
            added = [_constant(name, np.array(_MOST_TRIPS, np.int64))] if node.op_type == "Loop" else []
        if added:
            node.input[0] = name
        for each in reversed(added):
            graph.node.insert(position, each)
        graph = next(each.g for each in graph.node[position + len(added)].attribute if each.name == body)
    return model


def _constant(name: str, value: Any) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
