"""Turning what the audit found into the error that stops a compile."""

from __future__ import annotations

from collections.abc import Sequence

from convlower.compiler.options import Options
from convlower.device.legality import Violation
from convlower.errors import BudgetError, InputError, NotLegalError
from convlower.lowering.walk import SYMBOLIC
from convlower.report import Figures
from convlower.support.text import printable

_SHOWN = 5


def refuse_violations(violations: Sequence[Violation], target: str, symbolic_inputs: Sequence[str]) -> None:
    needs_sizes = next((each for each in violations if SYMBOLIC in each.reason), None)
    if needs_sizes and symbolic_inputs:
        raise InputError(printable(f"{needs_sizes} (symbolic inputs: {', '.join(symbolic_inputs)})"))
    if violations:
        explained_first = sorted(violations, key=lambda each: not each.reason)
        lines = [printable(str(each)) for each in explained_first[:_SHOWN]]
        if len(violations) > _SHOWN:
            lines.append(f"and {len(violations) - _SHOWN} more")
        raise NotLegalError("\n  ".join([f"the model cannot be made legal for {target}:", *lines]))


def refuse_overspending(figures: Figures, options: Options) -> None:
    budgets = (
        ("estimated cycles", figures.cycles, "--max-cycles", options.max_cycles),
        ("weight bytes", figures.weight_bytes, "--max-weight-bytes", options.max_weight_bytes),
    )
    for what, figure, option, budget in budgets:
        if budget is not None and figure is not None and figure > budget:
            raise BudgetError(f"the lowered model takes {figure:,} {what}, and {option} is {budget:,}")
