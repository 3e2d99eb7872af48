"""The vendor's verdicts in words."""

from __future__ import annotations

from collections.abc import Iterator

from convlower.report.model import VendorReport, VendorTrial
from convlower.report.phrases import Comparison, Remark, amount, change, counted
from convlower.vendors import Verdict
from convlower.vendors.ranking import WRONG_DEVIATION


def headline(vendor: VendorReport, target: str) -> str:
    if not vendor.result.builds:
        return f"lowered for {target} but NOT built by {vendor.tool}"
    return f"{'best left as it is' if vendor.source_kept else 'lowered'} for {target}, built by {vendor.tool}"


def comparisons(vendor: VendorReport) -> Iterator[Comparison]:
    source, result = vendor.source, vendor.result
    if result.cost is not None:
        unit = "milliseconds" if result.cycles is None else "cycles, with data movement"
        yield Comparison(f"vendor's est. {unit}", cost(source), cost(result), *change(source.cost, result.cost))
    before, after = (f"{sum(each.cpu_ops.values()):,}" if each.builds else "-" for each in (source, result))
    yield Comparison("operators that it puts on the CPU", before, after, "", "plain")


def remarks(vendor: VendorReport) -> Iterator[Remark]:
    source, result = vendor.source, vendor.result
    chosen = "; ".join(_name(each) for each in vendor.trials if each.chosen)
    judged = f"{vendor.tool} {vendor.version} judged {counted(len(vendor.trials), 'model')} for {vendor.platform}"
    yield Remark("vendor", f"{judged}{f'; the best: {chosen}' if chosen else ''}")
    if vendor.source_kept:
        yield Remark("source", "no rewrite beats it, so it is given back")
    elif source.timed_out and not source.builds:
        yield Remark(
            "source", f"got {source.error}, so there is no comparison; --vendor-time gives it longer", "caution"
        )
    elif source.error:
        yield Remark("source", f"{'is built, but' if source.builds else 'does not build:'} {source.error}")
    elif (source.deviation or 0) > (result.deviation or 0):
        yield Remark("source", f"is built, but is less accurate in the simulator: {agreement(source)}")
    if result.error:
        yield Remark("result", f"{'is built, but' if result.builds else 'does not build:'} {result.error}", "caution")
    if vendor.overruled:
        broken = counted(len(vendor.overruled), "violation")
        yield Remark("overruled", f"`convlower check` will find {broken} of the profile, which the tool builds anyway")
    if source.uncosted_ops or result.uncosted_ops:
        counts = f"{source.uncosted_ops or 0:,} operators before, and {result.uncosted_ops or 0:,} after"
        yield Remark("not counted", f"the vendor's estimate leaves out {counts}")
    if vendor.out_of_time:
        yield Remark("time", "ran out before all candidates were tried; a second run goes on from here")
    if result.deviation is not None:
        data = {"noise": ", in 8 bits calibrated on noise", "inputs": ", in 8 bits calibrated on --inputs", None: ""}
        is_wrong = result.deviation > WRONG_DEVIATION
        text = f"{'DISAGREES with' if is_wrong else 'against'} onnxruntime{data[vendor.calibration]}"
        yield Remark("simulator", f"{text}: {agreement(result)}", "caution" if is_wrong else "plain")
    if result.simulator_error:
        yield Remark("simulator", f"not compared: {result.simulator_error}", "caution")


def cost(verdict: Verdict) -> str:
    return f"{verdict.cost:,.3f}" if verdict.cycles is None and verdict.cost is not None else amount(verdict.cost)


def agreement(verdict: Verdict) -> str:
    return "" if verdict.deviation is None else f"cosine {verdict.cosine:.5f}, deviation {verdict.deviation:.1e}"


def trial_cells(trial: VendorTrial) -> dict[str, str]:
    """By the headings of their columns."""
    verdict = trial.verdict
    on_cpu = ", ".join(f"{count:,} {op}" for op, count in verdict.cpu_ops.items())
    notes = ["chosen" * trial.chosen, verdict.error, trial.objection.partition("\n")[0], agreement(verdict)]
    return {
        "candidate": _name(trial),
        "cost": cost(verdict),
        "on the CPU": on_cpu or ("nothing" if verdict.builds else "-"),
        "outcome": "; ".join(filter(None, notes)),
    }


def _name(trial: VendorTrial) -> str:
    return f"{trial.candidate} ({trial.part})" if trial.part else trial.candidate
