"""Choosing among the candidates that were built: the best one that keeps the budgets and computes what it should."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from convlower.compiler.contest.candidates import Candidate, Trial
from convlower.compiler.contest.clock import Clock
from convlower.compiler.contest.reports import as_judged
from convlower.compiler.contest.search import Search
from convlower.compiler.enforcement import refuse_overspending
from convlower.compiler.options import Options
from convlower.compiler.recipes import DEFAULT, SOURCE
from convlower.errors import BudgetError, ConvlowerError, VerificationError
from convlower.vendors import Judge, Verdict
from convlower.vendors.ranking import improves, rank

# Deviations that rounding alone gives in most networks. A network that magnifies it does so in every candidate.
_FLOAT_DEVIATION, _QUANTIZED_DEVIATION = 0.05, 0.25
_OVERRULING_SHARE = 0.2  # Of those, for a candidate that the profile forbids.
_AS_ACCURATE = 2  # Times the least deviation of any candidate.


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    candidate: Candidate
    verdict: Verdict  # With the simulator's comparison.
    built: bytes


class Finals:
    """`verify` raises VerificationError for a candidate that differs from the source."""

    def __init__(
        self, search: Search, judge: Judge, clock: Clock, options: Options, verify: Callable[[Candidate], None]
    ) -> None:
        self._search, self._judge, self._clock, self._options, self._verify = search, judge, clock, options, verify
        self.verdicts: dict[Trial, Verdict] = {}  # Of those that were simulated.
        self.objections: dict[Trial, ConvlowerError] = {}

    def winner(self) -> Finalist | None:
        """Candidates are examined until one is beyond doubt. The best that is about as accurate as any is kept."""
        examined: list[Finalist] = []
        for finalist in filter(None, map(self._examined, self._contenders())):
            examined.append(finalist)
            if not self._is_doubtful(finalist):
                break
        compared = [(each, each.verdict.deviation) for each in examined if each.verdict.deviation is not None]
        least = min((deviation for _, deviation in compared), default=0)
        accurate = [each for each, deviation in compared if deviation <= _AS_ACCURATE * least]
        unknown = [each for each in examined if each.verdict.deviation is None]
        is_confirmed = any(not self._deviates(each) for each in accurate)
        return next(iter(accurate if is_confirmed else [*unknown, *accurate]), None)

    def _contenders(self) -> Iterator[Trial]:
        """The best first. Those that lose to the source get a turn only if that turns out to be miscompiled."""
        source = self._search.source
        built = sorted((each for each in self._search.trials if each.verdict.builds), key=lambda t: rank(t.verdict))
        better = [each for each in built if improves(each.verdict, source.verdict)]
        yield from better
        if source.verdict.builds:
            yield source
            if source in self.verdicts:
                yield from (each for each in built if each is not source and each not in better)

    def _examined(self, trial: Trial) -> Finalist | None:
        options, clock = self._options, self._clock
        if self.verdicts and trial.recipe not in (SOURCE, DEFAULT) and clock.elapsed > clock.seconds:
            clock.ran_out = True
            return None
        try:
            refuse_overspending(as_judged(trial.report, trial, self._judge), options)
            candidate = self._search.candidate(trial.recipe)
            self._verify(candidate)
        except (BudgetError, VerificationError) as error:
            self.objections[trial] = error
            return None
        verdict, built = trial.verdict, b""
        options.progress("simulating" if options.verify else "building", 0, 0)
        if options.build:
            verdict, built = self._judge.build(
                candidate.model, candidate.feeds, simulate=options.verify, seconds=clock.longest
            )
        elif options.verify:
            verdict = self._judge.verdict(candidate.model, candidate.feeds, simulate=True, seconds=clock.longest)
        self.verdicts[trial] = verdict
        candidate.compilation.report = as_judged(
            candidate.compilation.report, replace(trial, verdict=verdict), self._judge
        )
        return Finalist(trial, candidate, verdict, built) if verdict.builds else None

    def _is_doubtful(self, finalist: Finalist) -> bool:
        """A profile may forbid what the tool builds wrongly, so overruling it takes the simulator's word."""
        overrules = bool(finalist.trial.report.violations)
        if finalist.verdict.simulator_error:
            return overrules
        return self._deviates(finalist, _OVERRULING_SHARE if overrules else 1)

    def _deviates(self, finalist: Finalist, share: float = 1) -> bool:
        nodes = finalist.candidate.model.skeleton.graph.node
        has_8_bits = self._judge.calibrates(finalist.candidate.model) or any("Quantize" in n.op_type for n in nodes)
        return (finalist.verdict.deviation or 0) > share * (_QUANTIZED_DEVIATION if has_8_bits else _FLOAT_DEVIATION)
