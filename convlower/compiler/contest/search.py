"""Which candidates are built: a few whole strategies, mended where they fail, and then changed layer by layer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, get_args

from convlower.compiler.contest.candidates import Candidate, Decision, Trial
from convlower.compiler.contest.clock import Clock
from convlower.compiler.contest.pieces import culprits
from convlower.compiler.options import Options
from convlower.compiler.recipes import BOLD, DEFAULT, SOURCE, Recipe
from convlower.device import Conv3dForm
from convlower.errors import NotLegalError
from convlower.onnx_io.stored import StoredModel
from convlower.vendors import Judge, Verdict
from convlower.vendors.judge import fingerprint
from convlower.vendors.ranking import Rank, improves, rank

_MENDING_ROUNDS = 4
_SINGLE_CHANGES = 12  # For one strategy.
_PLANS_IN_A_ROW = 3
_MISSES = 6  # After this many changes in a row that gain nothing, the strategy is given up.
_LEAST_SHARE = 0.03  # Of the cost. A layer with less is not worth a build, while its candidate wins.


class Fault(NamedTuple):
    node: str  # Of the source.
    error: str


class Search:
    def __init__(self, lower: Callable[[Recipe], Candidate], judge: Judge, clock: Clock, options: Options) -> None:
        self.candidate = lru_cache(maxsize=2)(lower)
        self._judge, self._clock, self._options = judge, clock, options
        self._by_content: dict[str, Trial] = {}
        self._by_recipe: dict[Recipe, Trial | None] = {}
        self.fault: Fault | None = None  # The last that was found.
        self.lowering_error: NotLegalError | None = None
        source = self._trial(SOURCE)
        assert source is not None
        self.source = source

    @property
    def trials(self) -> list[Trial]:
        """One for each distinct model, in the order in which they were built."""
        return list(self._by_content.values())

    def run(self) -> None:
        built: dict[Recipe, Trial] = {}
        for recipe in self._strategies():
            # Mending takes many builds. What mends the default, or defeats that, is likely to do so for the others.
            mended = built[DEFAULT].recipe if DEFAULT in built else DEFAULT
            trial = self._trial(replace(recipe, avoiding=mended.avoiding, keeping=mended.keeping))
            if trial and (recipe is DEFAULT or (recipe is BOLD and built)):
                trial = self._mended(trial)
            if trial and trial.verdict.sound:
                built[recipe] = trial
        leader = min(built, key=lambda recipe: self._standing(built[recipe]), default=BOLD)
        # The bold one has the most rewrites, so any mix of them is within its reach.
        for recipe in dict.fromkeys([leader, BOLD]):
            if recipe in built:
                self._refine(built[recipe])

    def _strategies(self) -> Iterator[Recipe]:
        """What the caller has fixed is not varied."""
        yield DEFAULT
        if self._options.optimize:
            yield BOLD
            yield Recipe("only what is illegal rewritten", optimize=False)
        nodes = self.candidate(SOURCE).audited.walk() if self._options.conv3d == "auto" else ()
        if any("Conv" in node.op and len(node.outputs[0].shape or ()) > 4 for node in nodes):
            yield from (Recipe(f"3-D as {form}", conv3d=form) for form in get_args(Conv3dForm) if form != "auto")
        yield Recipe("the fewest nodes", fewest_nodes=True)

    def _trial(self, recipe: Recipe) -> Trial | None:
        """None if there is no time for it, or no such model. There is always time for the source and the default."""
        optional = recipe not in (SOURCE, DEFAULT)
        if recipe not in self._by_recipe and (not optional or self._clock.allows_search()):
            try:
                self._by_recipe[recipe] = self._judged(recipe, self.candidate(recipe), optional)
            except NotLegalError as error:
                self._by_recipe[recipe], self.lowering_error = None, self.lowering_error or error
        return self._by_recipe.get(recipe)

    def _judged(self, recipe: Recipe, candidate: Candidate, optional: bool) -> Trial:
        if known := self._by_content.get(content := fingerprint(candidate.model)):
            return replace(known, recipe=recipe, decisions=candidate.decisions)
        self._tell(f"building {f'candidate {len(self._by_content)}' if recipe.lowered else 'the source'}")
        limit = self._clock.limit(candidate.size, optional=optional)
        verdict = self._judge.verdict(candidate.model, candidate.feeds[:1], seconds=limit)
        self._clock.note(verdict, candidate.size)
        trial = Trial(recipe, verdict, candidate.compilation.report, candidate.decisions, candidate.origins)
        return self._by_content.setdefault(content, trial)

    def _tell(self, doing: str) -> None:
        self._options.progress(doing, round(self._clock.elapsed), round(self._clock.seconds))

    def _standing(self, trial: Trial) -> tuple[bool, Rank]:
        return not improves(trial.verdict, self.source.verdict), rank(trial.verdict)

    def _changed(self, base: Trial, nodes: Collection[str], keep: bool) -> Trial | None:
        """With these nodes as the source has them; or on their next plans that make a difference to the tool."""
        if keep:
            return self._trial(replace(base.recipe, keeping=base.recipe.keeping.union(nodes)))
        trial: Trial | None = base
        for _ in range(_PLANS_IN_A_ROW):
            if trial and _is_alike(trial.verdict, base.verdict):
                plans = {(each.node, each.label) for each in trial.decisions if each.node in nodes}
                trial = self._trial(replace(trial.recipe, avoiding=trial.recipe.avoiding | plans))
        return trial

    # Candidates that fail

    def _mended(self, trial: Trial) -> Trial:
        """The nodes at fault take their next plans; and if they are blamed again, they stay as they are."""
        blamed: set[str] = set()
        for _ in range(_MENDING_ROUNDS):
            if trial.verdict.sound:
                break
            nodes = culprits(self.candidate(trial.recipe), trial.verdict, self._on_piece)
            if not nodes or not self._clock.allows_search():  # A search that was cut short may blame anything.
                break
            self.fault = Fault(nodes[-1], trial.verdict.error)
            at_fault = [each for each in trial.decisions if each.node in nodes]
            if blamed:  # A network repeats its blocks, and so its faults.
                kinds = {(each.op, each.label) for each in at_fault}
                at_fault = [each for each in trial.decisions if (each.op, each.label) in kinds]
            names = {each.node for each in at_fault}
            again = blamed.issuperset(names.intersection(nodes)) and any(each.rewritten for each in at_fault)
            changed = self._changed(trial, names, keep=again)
            if changed is None or changed.recipe == trial.recipe:
                break
            blamed, trial = blamed | names, changed
        return trial

    def _on_piece(self, piece: StoredModel) -> Verdict | None:
        if not self._clock.allows_search():
            return None
        self._tell("looking for the layer at fault")
        nodes = len(piece.skeleton.graph.node)
        verdict = self._judge.verdict(piece, seconds=self._clock.limit(nodes, is_piece=True))
        self._clock.note(verdict, nodes)
        return None if verdict.timed_out and not self._clock.allows_search() else verdict

    # Candidates that build

    def _refine(self, best: Trial) -> None:
        """Each change that the vendor confirms is kept. First all the layers that its table tells against, at once."""
        losing = self._losing_layers(best)
        changes = [(losing, True), (losing, False)] if losing else []
        singles = (([each], keep) for each in self._suspects(best) for keep in _remedies(each))
        misses = 0
        for decisions, keep in (*changes, *islice(singles, _SINGLE_CHANGES)):
            trial = self._changed(best, {each.node for each in decisions}, keep)
            if trial and self._standing(trial) < self._standing(best):
                best, misses = trial, 0
            elif trial and trial.verdict is not best.verdict:
                misses += 1
                if misses == _MISSES or trial.verdict.timed_out:
                    return

    def _losing_layers(self, trial: Trial) -> list[Decision]:
        """The rewrites that cost more than the source's layer, or that put it on the CPU."""
        rate = self._judge.backend.bytes_per_cycle
        before, after = self.source.costs(rate), trial.costs(rate)
        dearer = {node for node in before if after[node] > before[node]} - self.source.on_cpu()
        losing = dearer | (trial.on_cpu() - self.source.on_cpu())
        return [each for each in trial.decisions if each.rewritten and each.node in losing]

    def _suspects(self, trial: Trial) -> list[Decision]:
        """Those on the CPU, and then the dearest: by the tool's table, or else by the profile."""
        costs = trial.costs(self._judge.backend.bytes_per_cycle) or {d.node: d.estimate for d in trial.decisions}
        on_cpu, wins = trial.on_cpu(), improves(trial.verdict, self.source.verdict)
        least = _LEAST_SHARE * sum(costs.values())
        suspects = [
            each
            for each in trial.decisions
            if each.node in on_cpu or costs.get(each.node, 0) >= least or (each.rewritten and not wins)
        ]
        return sorted(suspects, key=lambda each: (each.node not in on_cpu, -costs.get(each.node, 0)))


def _remedies(decision: Decision) -> list[bool]:
    """Whether to keep the node as it is, or to take its next plan."""
    return [True] * decision.rewritten + [False] * decision.has_rival


def _is_alike(one: Verdict, other: Verdict) -> bool:
    return one is other or (one.sound and rank(one) == rank(other))
