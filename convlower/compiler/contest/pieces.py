"""Finding the nodes that a vendor's compiler fails on, by building ever smaller pieces of the model."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from convlower.compiler.contest.candidates import Candidate
from convlower.onnx_io.stored import StoredModel
from convlower.partition.source import Source
from convlower.vendors import Verdict

_TELLING_LENGTH = 48  # Further on, a message tends to name tensors.


def culprits(candidate: Candidate, failure: Verdict, ask: Callable[[StoredModel], Verdict | None]) -> list[str]:
    """The source nodes behind the smallest run of nodes that fails alike. `ask` gives None once time is up.

    None are blamed if no piece fails so, unless the model is so small that it is a piece itself.
    """
    model = Source(candidate.model, None)

    def origins(nodes: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(filter(None, (candidate.origins.of(model.names[each]) for each in nodes))))

    def fails(nodes: Sequence[int]) -> bool:
        verdict = ask(piece) if (piece := _cut_out(model, nodes)) else None
        return verdict is not None and _symptom(verdict) == _symptom(failure)

    nodes: Sequence[int] = model.nodes
    while len(origins(nodes)) > 1 and (smaller := next(filter(fails, _windows(nodes)), None)):
        nodes = smaller
    return origins(nodes) if len(nodes) < len(model.nodes) or len(origins(nodes)) <= 4 else []


def _windows(nodes: Sequence[int]) -> list[Sequence[int]]:
    """Halves, and then larger runs, since a fault is often a pattern of several nodes that a cut would break."""
    half, quarter = (len(nodes) + 1) // 2, max(len(nodes) // 4, 1)
    return [nodes[:half], nodes[half:], nodes[quarter:-quarter], nodes[:-quarter], nodes[quarter:]]


def _cut_out(model: Source, nodes: Sequence[int]) -> StoredModel | None:
    inside = set(nodes)
    read = dict.fromkeys(name for each in nodes for name in model.operands[each])
    inputs = [name for name in read if model.makers.get(name) not in inside]
    made = (name for each in nodes for name in model.results(each))
    outputs = [name for name in made if name in model.outputs or not inside.issuperset(model.readers.get(name, ()))]
    if not inputs or not all(map(model.can_enter_npu, inputs)) or not all(map(model.can_cross, outputs)):
        return None
    return model.stretch(inputs, outputs)


def _symptom(verdict: Verdict) -> tuple[bool, str]:
    return verdict.builds, re.sub(r"[\d,]+|'[^']*'", "", verdict.error)[:_TELLING_LENGTH]
