"""`--vendor` with `--split`: each NPU part has a contest of its own, against the same cut of the source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import partial

from convlower.compiler.contest.candidates import Candidate
from convlower.compiler.contest.referee import Contest, Referee
from convlower.compiler.npu_parts import NpuPart, PartLowerer, Parts
from convlower.compiler.recipes import Recipe
from convlower.errors import NotLegalError
from convlower.onnx_io.io_layout import Layout, io_layouts
from convlower.partition.source import Source
from convlower.partition.stages import Stage


class PartContests:
    def __init__(self, source: Source, lowerer: PartLowerer, referee: Referee) -> None:
        self._source, self._lowerer, self._referee = source, lowerer, referee
        self._held: dict[tuple[object, ...], Contest] = {}

    def hold(self, parts: Parts) -> dict[Stage, Contest]:
        """A host part adapts to any layout. What two NPU parts have in common keeps the one that they agreed on."""
        users = Counter(name for stage in parts for name in {*stage.inputs, *stage.outputs})
        shared, contests = {name for name, count in users.items() if count > 1}, {}
        for done, (stage, part) in enumerate(parts.items()):
            if (key := (stage, *_among(io_layouts(part.model), shared).items())) not in self._held:
                self._referee.clock.share_between(len(parts) - done)
                # The chain is verified as a whole.
                self._held[key] = self._referee.hold(partial(self._lower, stage, part, shared), lambda candidate: None)
            contests[stage] = self._held[key]
        return contests

    def refused(self, contests: Mapping[Stage, Contest]) -> Iterator[tuple[int, str]]:
        """The source's nodes that keep a part from building in any form, each with why it belongs on the host."""
        for stage, contest in contests.items():
            if (fault := contest.search.fault) and not any(each.verdict.sound for each in contest.search.trials):
                position = self._source.positions.get(fault.node)
                if position is not None and position in stage.nodes:
                    yield position, f"the vendor's compiler fails on it: {fault.error}"

    def winners(self, parts: Parts, contests: Mapping[Stage, Contest]) -> Parts:
        return {
            stage: self._lowerer.part_of(stage, winner.candidate) if (winner := contests[stage].winner) else part
            for stage, part in parts.items()
        }

    def _lower(self, stage: Stage, part: NpuPart, shared: Collection[str], recipe: Recipe) -> Candidate:
        agreed = _among(io_layouts(part.model), shared)
        layouts = {**part.asked_layouts, **agreed} if recipe.lowered else agreed
        candidate = self._lowerer.candidate(stage, part.style, layouts, recipe)
        if _among(io_layouts(candidate.model), shared) != agreed:
            raise NotLegalError(f"{recipe} would change the layout of a tensor that another NPU part has too")
        return candidate


def _among(layouts: Mapping[str, Layout], names: Collection[str]) -> dict[str, Layout]:
    return {name: layout for name, layout in layouts.items() if name in names}
