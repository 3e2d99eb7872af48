"""Finding the nodes that a vendor's compiler fails on, by building ever smaller pieces of the model."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence

from convlower.compiler.contest.candidates import Candidate
from convlower.onnx_io.stored import StoredModel
from convlower.partition.source import Source
from convlower.vendors import Verdict

_MOST_BLAMED = 6


def culprits(candidate: Candidate, failure: Verdict, ask: Callable[[StoredModel], Verdict | None]) -> list[str]:
    """The source nodes that end the shortest run of nodes which fails alike. The last one sets the failure off.

    A large model that fails only as a whole has none. `ask` gives None once time is up.
    """
    model = Source(candidate.model, None)
    nodes = model.nodes

    def fails(start: int, end: int) -> bool:
        verdict = ask(piece) if (piece := _cut_out(model, nodes[start:end])) else None
        return verdict is not None and _symptom(verdict) == _symptom(failure)

    end = bisect_left(range(len(nodes)), True, lo=1, key=lambda end: fails(0, end))
    start = bisect_left(range(end), True, lo=1, key=lambda start: not fails(start, end)) - 1
    origins = (candidate.origins.of(model.names[each]) for each in reversed(nodes[start:end]))
    last_first = list(dict.fromkeys(filter(None, origins)))
    if end - start == len(nodes) and len(last_first) > _MOST_BLAMED:
        return []
    return last_first[:_MOST_BLAMED][::-1]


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
    """Without sizes, times and quoted names, which may differ in a piece."""
    return verdict.builds, re.sub(r"[\d,.]+|'[^']*'", "", verdict.error)
