"""Turning what the audit found into the error that stops a compile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from convlower.compiler.options import Options
from convlower.errors import BudgetError, Decline, InputError, NeedsSizes, NotLegalError, TooManyNodes
from convlower.report import Report
from convlower.report.phrases import counted
from convlower.report.refusals import broken_limit, refusal_lines
from convlower.support.text import printable


def refuse_mendable_by_options(report: Report, refusals: Mapping[str, Decline], symbolic_inputs: Sequence[str]) -> None:
    """A cause that an option removes goes before all others. The error's kind follows from the reason code."""
    violations = report.violations
    for each in violations:
        if isinstance(refusals.get(each.node), NeedsSizes):
            advice = f"the model has symbolic sizes; give those of {', '.join(symbolic_inputs)} with --input-shape"
            cause = f"{each.node} ({each.op}): {broken_limit(each.limit, each.allowed, each.observed)}"
            raise InputError(f"{printable(advice)}\n  {printable(cause)}")
    for each in violations:
        if isinstance(refusals.get(each.node), TooManyNodes):
            raise BudgetError(printable(f"{each.node} ({each.op}): {each.reason}; --max-nodes raises the budget"))


def refuse_violations(report: Report) -> None:
    if report.violations:
        raise NotLegalError("\n".join(map(printable, refusal_lines(report.violations, report.target))))


def refuse_overspending(report: Report, options: Options) -> None:
    """Budgets are held against the figures of the written model, however that came about."""
    figures = report.after
    assert figures is not None
    if figures.nodes > options.max_nodes:
        message = f"the lowered model takes {figures.nodes:,} nodes, and --max-nodes is {options.max_nodes:,}"
        if largest := max(report.layers, key=lambda each: each.after.nodes, default=None):
            message += f"; the most are for {largest.name} ({largest.op}), which takes {largest.after.nodes:,}"
        raise BudgetError(printable(message))
    # A budget promises, so an operator that may be on the host counts as if it were.
    off_npu = len(report.host) + len(report.unknown_place)
    budgets = (
        ("estimated cycle", "", figures.cycles, "--max-cycles", options.max_cycles),
        ("weight byte", "", figures.weight_bytes, "--max-weight-bytes", options.max_weight_bytes),
        ("operator", " on the host", off_npu, "--max-host-ops", options.max_host_ops),
    )
    for noun, where, figure, option, budget in budgets:
        if budget is not None and figure is not None and figure > budget:
            raise BudgetError(f"the lowered model has {counted(figure, noun)}{where}, and {option} is {budget:,}")
