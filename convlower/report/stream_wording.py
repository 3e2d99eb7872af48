"""What `--stream` adds to a report, in words."""

from __future__ import annotations

from collections.abc import Iterator

from convlower.report.model import Report, StreamReport, StreamVerification
from convlower.report.phrases import Remark, amount, change, counted, size


def remarks(report: Report, stream: StreamReport) -> Iterator[Remark]:
    for x in stream.inputs:
        yield Remark("takes", f"{x.name}: {counted(x.chunk, 'position')} of axis {x.axis} in each step")
    for y in stream.outputs:
        delay = f"a delay of {y.delay:,}" if y.delay else "no delay"
        yield Remark("gives", f"{y.name}: {counted(y.chunk, 'position')} of axis {y.axis}, with {delay}")
    flags = f"; {', '.join(stream.end_flags)} marks the end" if stream.end_flags else ""
    yield Remark("state", f"{counted(stream.state_tensors, 'tensor')}, {size(stream.state_bytes)}{flags}")
    if report.after and stream.clip:
        measure, unit = ("cycles", "est. cycles") if report.after.cycles is not None else ("multiplications",) * 2
        step, clip = getattr(report.after, measure), getattr(stream.clip, measure)
        costs = f"{amount(step)} {unit}{' with its state traffic' * (measure == 'cycles')}"
        gain = f": {words}" if (words := change(clip, step)[0]) else ""
        yield Remark("a step", f"{costs}, against {amount(clip)} for a lowered clip of {stream.clip_length:,}{gain}")
    if stream.head_nodes:
        cut_off = f"{counted(len(stream.head_nodes), 'node')} cut off, from {stream.head_nodes[0]} on"
        yield Remark("head", f"{cut_off}; it takes the last results, as many as a clip of {stream.clip_length:,} gives")
    if stream.window:
        slides = f"means over time slide over the last {counted(stream.window, 'position')}"
        yield Remark("window", f"the results change, so test its accuracy again: {slides}", "caution")
    if stream.window_effect:
        worst = max(stream.window_effect, key=lambda each: each.badness)
        yield Remark("its effect", f"{worst.tensor}, at the end of one clip: {worst}")
    if stream.verification:
        yield verification_remark(stream.verification)


def verification_remark(found: StreamVerification) -> Remark:
    if not found.outputs:
        return Remark("streamed", "it could not be run", "bad")
    data = f"{counted(found.positions, 'position')} of {'--inputs' if found.own_data else 'seeded noise'}"
    against = "the source with sliding means" if found.window else "the source"
    if found.restated and not found.window:
        against += " resized to that length, and as it is on one clip"
    worst = max(found.outputs, key=lambda each: each.badness)
    if not found.passed:
        return Remark("streamed", f"{data}, against {against}: {worst.tensor}: {worst}", "bad")
    grown = " (rounding alone moves the source as far)" if worst.excused else ""
    return Remark(
        "streamed", f"{data}, first to last, against {against}: largest error {worst.error:.1e}{grown}", "good"
    )
