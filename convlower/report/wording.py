"""A report in words and rounded numbers, for the terminal and the page alike."""

from __future__ import annotations

import reprlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from convlower.device.legality import Violation
from convlower.device.placement import HostOperator, Placement
from convlower.report import stream_wording, vendor_wording
from convlower.report.model import (
    Alternative,
    ControlFlow,
    Cut,
    Figures,
    IoChange,
    LayerReport,
    LossyPruning,
    PartReport,
    Report,
    StreamVerification,
)
from convlower.report.phrases import Comparison, Remark, Tone, amount, change, counted, shape, share, size
from convlower.verification import Difference, Verification

_LAYERS_NAMED = 3
_OF_A_RUN = ("cycles", "compute_cycles", "utilisation")


def verdict(report: Report) -> tuple[str, Tone]:
    if report.status != "done":
        failures = {"not_legal": "not legal", "over_budget": "over budget", "not_verified": "failed verification"}
        return f"{failures[report.status]} for {report.target}", "bad"
    legal = f"lowered for {report.target} but NOT legal" if report.violations else f"legal for {report.target}"
    if report.vendor:
        legal = vendor_wording.headline(report.vendor, report.target)
    parts = [legal, "verified" if report.verification else "UNVERIFIED"]
    if report.stream:
        parts.append("as a stream with sliding means" if report.stream.window else "as a stream")
    parts += ["after lossy pruning"] * (report.lossy_pruning is not None)
    parts += ["not exact"] * any(layer.calibrated for layer in report.layers)
    if report.parts[1:]:
        parts.append(f"in {len(report.parts)} parts")
    if _is_all_host(report):
        parts.append("nothing on the NPU")
    is_refused = report.violations or (report.vendor and not report.vendor.result.builds)
    if not is_refused or report.host or report.unknown_place:
        parts.append(whereabouts(Placement(report.host, report.unknown_place)))
    return ", ".join(parts), "caution" if any(caveats(report)) else "good"


def _is_all_host(report: Report) -> bool:
    return {part.runs_on for part in report.parts} == {"host"}


def part(report: Report, each: PartReport) -> str:
    """Where it runs, and how much of the model it is."""
    figures, work = each.figures, report.after.multiplications if report.after else 0
    of_work = f", {share(figures.multiplications / work)} of the Conv work" if work else ""
    return f"on the {'NPU' if each.runs_on == 'npu' else 'host'}: {counted(figures.nodes, 'node')}{of_work}"


def cut(each: Cut) -> str:
    """All but the tensor's name."""
    sizes = shape(["?" if size < 0 else size for size in each.shape])
    readers = _first_few(each.readers)
    return f"{each.dtype} {sizes}, after node {each.node}" + (f", before {readers}" if readers else "")


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:_LAYERS_NAMED]) + (", ..." if len(names) > _LAYERS_NAMED else "")


def whereabouts(placement: Placement) -> str:
    return ", ".join(off_npu(placement)) or "wholly on the NPU"


def off_npu(placement: Placement) -> dict[str, Sequence[HostOperator]]:
    """The lists that have entries, each under its title."""
    lists = {"on the host": placement.host, "of unknown placement": placement.unknown}
    return {f"{counted(len(entries), 'operator')} {where}": entries for where, entries in lists.items() if entries}


def grouped_by_reason(operators: Sequence[HostOperator]) -> dict[str, list[str]]:
    """The source's nodes, under a heading for each reason. The commonest come first."""
    groups: defaultdict[str, list[HostOperator]] = defaultdict(list)
    for each in operators:
        # What was found differs from node to node, and the rule that it breaks does not.
        groups[each.reason.partition(", found ")[0]].append(each)
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
    return {
        f"{_tally(each.op for each in members)}: {reason}": list(dict.fromkeys(each.node for each in members))
        for reason, members in ordered
    }


def _tally(ops: Iterable[str]) -> str:
    return ", ".join(f"{number:,} {op}" for op, number in Counter(ops).most_common())


def caveats(report: Report) -> Iterator[str]:
    """What the user of a model that was written must know, even if they asked for silence."""
    yield from (f"{each.topic}: {each.text}" for each in remarks(report) if each.tone == "caution")
    yield from off_npu(Placement(report.host, report.unknown_place))
    if report.violations:
        yield f"not legal for {report.target}: {counted(len(report.violations), 'violation')} left"


def source_has_cost(report: Report) -> bool:
    """A model that the device cannot run takes no cycles on it, so nothing is gained or lost beside it."""
    return report.vendor.source.builds if report.vendor else not report.source_violations


def cost_before(report: Report, figures: Figures, measure: str) -> float | None:
    """One of the source's figures, unless it is of a run that cannot take place."""
    return None if measure in _OF_A_RUN and not source_has_cost(report) else getattr(figures, measure)


def comparisons(report: Report) -> list[Comparison]:
    """Measures that the profile cannot give are left out. So are its estimates, where the vendor has its own."""
    measures: dict[str, tuple[str, Callable[[float], str]]] = {
        "nodes": ("nodes", "{:,}".format),
        "multiplications": ("multiplications", amount),
        "compute_cycles": ("est. cycles, compute", amount),
        "cycles": ("est. cycles, with data movement", amount),
        "utilisation": ("utilisation", share),
        "weight_bytes": ("weight bytes", size),
    }
    rows = list(vendor_wording.comparisons(report.vendor)) if report.vendor else []
    for measure, (name, show) in measures.items():
        old, new = cost_before(report, report.before, measure), getattr(report.after, measure)
        if new is not None and not (report.vendor and measure in _OF_A_RUN):
            moved = _change(old, new, measure) if old and source_has_cost(report) else change(None, None)
            rows.append(Comparison(name, "-" if old is None else show(old), show(new), *moved))
    return rows


def remarks(report: Report) -> Iterator[Remark]:
    """All that is neither a figure nor a violation."""
    if report.vendor:
        yield from vendor_wording.remarks(report.vendor)
    elif report.source_violations and report.after:
        broken = counted(report.source_violations, "violation")
        illegal = f"is not legal for {report.target} ({broken}), so it has no cost there to compare with"
        yield Remark("source", f"as a step, {illegal}" if report.stream else illegal)
    if report.uncounted_layers:
        left_out = counted(report.uncounted_layers, "convolution")
        yield Remark("figures", f"leave out {left_out} of symbolic size; --input-shape fixes sizes")
    yield from (Remark(each.kind, _io_change(each)) for each in report.io)
    if frozen := report.frozen_inputs:
        named = _first_few(frozen)
        yield Remark("frozen", f"{counted(len(frozen), 'input')} with a default, used as weights or shapes: {named}")
    yield from fixed_inputs(report.input_values)
    yield from _control_flow(report.control_flow)
    if report.opset != report.source_opset:
        yield Remark("opset", f"{report.source_opset} -> {report.opset}")
    if _is_all_host(report):
        yield Remark("no NPU", "the NPU can run none of this model's layers, so all of it is one host part", "caution")
    for join in report.coarse_joins:
        text = f"the source quantizes {join.node} so coarsely that all of {join.tensor} spans {join.steps:.2g} steps"
        yield Remark("quantization", f"{text}; --split the float model, and quantize its NPU parts", "caution")
    if report.stream:
        yield from stream_wording.remarks(report, report.stream)
    if report.lossy_pruning:
        yield from _pruning(report.lossy_pruning)
    if report.verification:
        yield from verification_remarks(report.verification)
    elif report.status == "done":
        yield Remark("unverified", "the result was not compared with its source (--no-verify)", "caution")
        if calibrated := sum(layer.calibrated for layer in report.layers):
            yield Remark("calibrated", f"partial sums are rounded in {counted(calibrated, 'layer')}", "caution")


def fixed_inputs(values: Mapping[str, Any]) -> Iterator[Remark]:
    for name, value in values.items():
        yield Remark("fixed", f"{name} = {reprlib.repr(value)}")


def _control_flow(nodes: Sequence[ControlFlow]) -> Iterator[Remark]:
    if resolved := [each.op for each in nodes if each.resolved]:
        yield Remark("control flow", f"resolved: {_tally(resolved)}")
    staying = [each for each in nodes if not each.resolved]
    for each in staying[:_LAYERS_NAMED]:
        yield Remark("control flow", f"{each.op} {each.node} is not unrolled: {each.reason}")
    for each in [each for each in nodes if each.resolved and each.reason][:_LAYERS_NAMED]:
        text = f"{each.node} now always takes its {each.branch}, since the other cannot run at these sizes"
        yield Remark("control flow", f"{text}: {each.reason}", "caution")


def verification_remarks(verification: Verification) -> Iterator[Remark]:
    if isinstance(verification, StreamVerification):
        yield stream_wording.verification_remark(verification)
        return
    outputs, layers = verification.outputs, verification.layers
    if verification.passed and (missed := verification.uncompared_branches):
        named = _first_few(missed)
        yield Remark("branches", f"no sample let these be compared on their own: {named}", "caution")
    data = counted(verification.samples, "sample") + (" of --inputs" if verification.own_data else " of seeded noise")
    if not verification.passed:
        wrong = [each for each in (*layers, *verification.calibrated, *outputs) if not each.passed]
        text = f"{counted(len(wrong), 'tensor')} beyond tolerance, on {data}" if wrong else "it could not be run"
        yield Remark("verification", text, "bad")
        return
    if verification.quantized:
        steps = max((each.steps or 0 for each in layers), default=0)
        moved = max((each.moved or 0 for each in layers), default=0)
        agreement = (
            f"at most {counted(round(steps), 'step')} off, in at most {max(moved, 1e-5):.3%} of a layer's values"
        )
        yield Remark("verified", f"layer by layer, on {data}: {agreement if moved else 'all equal'}", "good")
        yield Remark("end to end", f"{largest(outputs)} (reported, not judged)")
    else:
        compared = counted(len(outputs), "output") + (f" and {counted(len(layers), 'layer')}" if layers else "")
        error = max((each.error or 0 for each in (*outputs, *layers) if not each.excused), default=0)
        text = f"{compared}, on {data}: largest error {error:.1e}, tolerance {verification.tolerance:.1e}"
        yield Remark("verified", text, "good")
        if magnified := [each for each in outputs if each.excused]:
            yield Remark("end to end", f"{largest(magnified)} (rounding alone moves the source as far)")
    worst = sorted(verification.calibrated, key=lambda each: each.badness, reverse=True)
    for each in worst[:_LAYERS_NAMED]:
        yield Remark("calibrated", f"{each.layer} rounds partial sums: {difference(each)}", "caution")
    if rest := worst[_LAYERS_NAMED:]:
        yield Remark("calibrated", f"{counted(len(rest), 'more layer')}, with smaller errors", "caution")


def difference(measured: Difference | None) -> str:
    if measured is None:
        return ""
    if measured.error is None:
        return measured.fault
    if not measured.error:
        return "equal"
    if measured.excused and measured.steps is None:
        return f"{measured.error:.1e}, from rounding"
    if measured.steps:
        return f"{counted(round(measured.steps), 'step')} in {measured.moved:.3%} of values, error {measured.error:.1e}"
    return f"{measured.moved:.3%} of values differ" if measured.moved else f"{measured.error:.1e}"


def largest(outputs: Sequence[Difference]) -> str:
    worst = max(outputs, key=lambda each: each.badness)
    return f"{worst.tensor}: {worst}" if worst.badness[1] else "the outputs are equal"


def layer_error(layer: LayerReport) -> str:
    return ", ".join(filter(None, ["calibrated" * layer.calibrated, difference(layer.difference)]))


def alternative(plan: Alternative | None) -> str:
    if plan is None:
        return ""
    cost = f"{amount(plan.multiplications)} multiplications" if plan.cycles is None else f"{amount(plan.cycles)} cycles"
    return f"{plan.plan} ({cost})"


def recipe(change: IoChange) -> str:
    """What the host does to an array, in NumPy."""
    perm, permuted = tuple(change.perm), tuple(change.source_shape[axis] for axis in change.perm)
    moved = perm != tuple(sorted(perm))
    if change.kind == "input":
        return f"lowered = source{f'.transpose{perm}' * moved}.reshape{tuple(change.shape)}"
    back = tuple(perm.index(axis) for axis in sorted(perm))
    return f"source = lowered.reshape{permuted}{f'.transpose{back}' * moved}"


def grouped(violations: Sequence[Violation]) -> dict[str, list[Violation]]:
    """Violations of one limit with one fate, under a heading. Those that cannot be mended come first."""
    groups: defaultdict[tuple[str, str, bool | None], list[Violation]] = defaultdict(list)
    for each in sorted(violations, key=lambda each: (bool(each.mendable), not each.reason)):
        groups[each.limit, each.allowed, each.mendable].append(each)
    headed = {}
    for (limit, allowed, mendable), members in groups.items():
        ops = _tally(each.op for each in members)
        rule = f"{limit}: not allowed" if allowed == "none" else f"{limit} allows {allowed}"
        headed[f"{rule} ({ops}){'; compile mends this' if mendable else ''}"] = members
    return headed


def _change(old: float, new: float, measure: str) -> tuple[str, Tone]:
    words, tone = change(old, new)
    if measure == "utilisation" and words:
        return f"{(new - old) * 100:+.1f} points", "good" if new > old else "plain"
    return words, tone


def _io_change(change: IoChange) -> str:
    notes, now = [], list[int | str](change.shape)
    if len(change.declared_shape) == len(change.source_shape):
        for axis, (declared, fixed) in enumerate(zip(change.declared_shape, change.source_shape, strict=True)):
            if fixed < 0:
                now[axis] = declared
            elif fixed != declared and change.kind == "input":  # An output's sizes only follow.
                notes.append(f"{f'axis {axis}' if declared == '?' else declared} pinned to {fixed}")
    if list(change.perm) != sorted(change.perm):
        notes.append(f"transpose by {shape(change.perm)}, then reshape")
    elif list(change.shape) != list(change.source_shape):
        notes.append("same bytes")
    return f"{change.name}: {shape(change.declared_shape)} -> {shape(now)} ({'; '.join(notes) or 'pinned'})"


def _pruning(pruning: LossyPruning) -> Iterator[Remark]:
    zeroed = f"{pruning.zeroed:,} of {pruning.weights:,} weights ({share(pruning.zeroed / max(pruning.weights, 1))})"
    yield Remark("lossy", f"pruning changed the network, so test its accuracy again: {zeroed} zeroed", "caution")
    yield Remark("zeroed", pruning.method)
    if pruning.outputs:
        yield Remark("its effect", largest(pruning.outputs))
        yield Remark("note", "verification compares with the pruned source, not with the original")
