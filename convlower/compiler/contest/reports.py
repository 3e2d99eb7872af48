"""Putting the vendor's verdicts in the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, repeat
from typing import Any

from convlower.compiler.contest.candidates import Trial
from convlower.device.placement import HostOperator
from convlower.report import Report
from convlower.vendors import Judge, Verdict

_UNNAMED = "(not named by the tool)"
_FIGURES = ("cost", "cycles", "milliseconds", "traffic_bytes", "uncosted_bytes", "uncosted_ops", "weight_bytes")


def as_judged(report: Report, trial: Trial, judge: Judge) -> Report:
    """The tool overrules the profile: what it builds is legal, and what it leaves to the CPU is on the host."""
    reason = f"{judge.backend.package} puts it on the CPU"
    host = [HostOperator(node, op, reason) for node, op in _on_cpu(trial)]
    return replace(report, violations=[], host=host, unknown_place=[])


def _on_cpu(trial: Trial) -> Iterator[tuple[str, str]]:
    """Where the tool's table has no names, the nodes are those of that operator which the profile expects there."""
    expected = [*trial.report.host, *trial.report.unknown_place]
    for op, count in trial.verdict.cpu_ops.items():
        named = [trial.origins.of(each.name) for each in trial.verdict.layers if each.on_cpu and each.op == op]
        nodes = list(filter(None, named)) or [each.node for each in expected if each.op.lower() == op.lower()]
        yield from ((node, op) for node in islice(chain(nodes, repeat(_UNNAMED)), count))


def total(verdicts: Sequence[Verdict]) -> Verdict:
    """Of the NPU parts of a chain."""
    if len(verdicts) == 1:
        return verdicts[0]
    if failed := next((each for each in verdicts if not each.builds), None):
        return failed

    def given(name: str) -> list[Any]:
        return [value for each in verdicts if (value := getattr(each, name)) is not None]

    sums: dict[str, Any] = {name: sum(given(name)) for name in _FIGURES if given(name)}
    return Verdict(
        builds=True,
        error="; ".join(dict.fromkeys(filter(None, given("error")))),
        cpu_ops=dict(sum(map(Counter, given("cpu_ops")), Counter())),
        layers=[layer for each in verdicts for layer in each.layers],
        cosine=min(given("cosine"), default=None),
        deviation=max(given("deviation"), default=None),
        simulator_error=next(filter(None, given("simulator_error")), ""),
        seconds=sum(given("seconds")),
        **sums,
    )
