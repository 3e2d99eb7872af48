"""Running the contest for a whole model, or for each NPU part of a chain."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from convlower.compiler.contest.candidates import Candidate, Trial
from convlower.compiler.contest.clock import Clock
from convlower.compiler.contest.finals import Finalist, Finals
from convlower.compiler.contest.reports import total
from convlower.compiler.contest.search import Search
from convlower.compiler.enforcement import refuse_overspending
from convlower.compiler.options import Options
from convlower.compiler.pipeline import Compilation
from convlower.compiler.recipes import DEFAULT, SOURCE, Recipe
from convlower.compiler.result import Result
from convlower.errors import InputError, NotLegalError, VerificationError
from convlower.onnx_io.stored import StoredModel
from convlower.profile import Target
from convlower.report.model import VendorReport, VendorTrial
from convlower.support.files import StrPath
from convlower.support.text import printable
from convlower.vendors import Judge
from convlower.vendors.ranking import WRONG_DEVIATION


@dataclass(frozen=True)
class Contest:
    """One that has ended."""

    search: Search
    finals: Finals
    winner: Finalist | None

    def trials(self, part: str) -> Iterator[VendorTrial]:
        for trial in self.search.trials:
            verdict = replace(self.finals.verdicts.get(trial, trial.verdict), layers=[])
            chosen = self.winner is not None and self.winner.trial is trial
            yield VendorTrial(str(trial.recipe), part, chosen, verdict, str(self.finals.objections.get(trial, "")))

    @property
    def default(self) -> Trial:
        return next((each for each in self.search.trials if each.recipe == DEFAULT), self.search.source)


class Referee:
    def __init__(self, judge: Judge, options: Options) -> None:
        self._judge, self._options, self.clock = judge, options, Clock(options.vendor_time)

    @classmethod
    @contextmanager
    def of(cls, target: Target, python: StrPath | None, options: Options) -> Iterator[Referee]:
        if target.vendor is None:
            raise InputError(f"--vendor needs a profile with a `vendor`, and {target.name} has none")
        with Judge(target.vendor, python) as judge:
            yield cls(judge, options)

    def compile(self, original: StoredModel, target: Target) -> Result:
        def lower(recipe: Recipe) -> Candidate:
            compilation = Compilation(original, target, replace(self._options, recipe=recipe))
            self.require_usable(compilation)
            return Candidate(compilation)

        contest = self.hold(lower, lambda candidate: candidate.compilation.verify_model(candidate.model))
        candidate = contest.winner.candidate if contest.winner else contest.search.candidate(contest.default.recipe)
        whole, contests = candidate.compilation, {"": contest}
        whole.report = replace(whole.report, vendor=self.report(whole, contests))
        with whole.reporting():
            self.refuse_losses(contests)
            if contest.winner is None:
                refuse_overspending(whole.report, self._options)
                whole.verify_model(candidate.model)
        return Result(candidate.model, [candidate.audited], target, whole.report, original.files, builds(contests))

    def require_usable(self, whole: Compilation) -> None:
        tool = self._judge.backend.package
        if whole.symbolic_inputs:
            names = printable(", ".join(whole.symbolic_inputs))
            raise InputError(f"{tool} needs fixed sizes; give those of {names} with --input-shape")
        if self._options.build and self._judge.calibrates(whole.source) and not whole.feeds:
            raise InputError(
                f"--build needs --inputs here: {tool} quantizes the model, and noise would give bad scales"
            )

    def hold(self, lower: Callable[[Recipe], Candidate], verify: Callable[[Candidate], None]) -> Contest:
        search = Search(lower, self._judge, self.clock, self._options)
        search.run()
        finals = Finals(search, self._judge, self.clock, self._options, verify)
        return Contest(search, finals, finals.winner())

    def report(self, whole: Compilation, contests: Mapping[str, Contest]) -> VendorReport:
        """`contests` go by the files of their parts, or by no name."""
        judge, held = self._judge, contests.values()
        winners = [each.winner for each in held if each.winner]
        return VendorReport(
            name=judge.backend.name,
            tool=judge.backend.package,
            version=judge.version,
            platform=judge.vendor.platform,
            source=total([each.finals.verdicts.get(each.search.source, each.search.source.verdict) for each in held]),
            result=total([each.winner.verdict if each.winner else each.default.verdict for each in held]),
            source_kept=len(winners) == len(held) and all(each.trial.recipe == SOURCE for each in winners),
            calibration=("inputs" if whole.feeds else "noise") if judge.calibrates(whole.source) else None,
            overruled=[violation for each in winners for violation in each.trial.report.violations],
            trials=[trial for part, each in contests.items() for trial in each.trials(part)],
            out_of_time=self.clock.ran_out,
        )

    def refuse_losses(self, contests: Mapping[str, Contest]) -> None:
        """Raises unless each has a winner that is fit for what the caller asked."""
        tool, options = self._judge.backend.package, self._options
        if options.build and not contests:
            raise NotLegalError("there is nothing to build, since no part runs on the NPU")
        for contest in contests.values():
            if contest.winner is None:
                if objection := next(iter(contest.finals.objections.values()), contest.search.lowering_error):
                    raise objection
                if options.build or not options.allow_violations:
                    raise NotLegalError("\n".join(map(printable, self._why_nothing_builds(contest))))
            elif options.build and (flaw := contest.winner.verdict.error):
                raise NotLegalError(printable(f"{tool} logs a flaw for every candidate that it builds: {flaw}"))
            elif options.build and (contest.winner.verdict.deviation or 0) > WRONG_DEVIATION:
                raise VerificationError(
                    f"{tool}'s simulator disagrees with onnxruntime on every candidate (at best, cosine "
                    f"{contest.winner.verdict.cosine:.3f}); try real data with --inputs, or pass --no-verify"
                )

    def _why_nothing_builds(self, contest: Contest) -> Iterator[str]:
        search = contest.search
        yield f"{self._judge.backend.package} builds neither the source nor any of its lowerings"
        for trial in dict.fromkeys([search.source, contest.default]):
            verdict = contest.finals.verdicts.get(trial, trial.verdict)
            yield f"{trial.recipe}: {verdict.error} (see {self._judge.memory.folder / verdict.log})"
        if search.fault:
            yield f"it fails at {search.fault.node}; --split leaves such nodes to the host"
        if self.clock.ran_out or any(each.verdict.timed_out for each in search.trials):
            yield "--vendor-time gives it longer"


def builds(contests: Mapping[str, Contest]) -> dict[str, bytes]:
    """What the device loads, for each contest that was asked for it."""
    return {part: each.winner.built for part, each in contests.items() if each.winner and each.winner.built}
