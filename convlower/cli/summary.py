"""Results, laid out for a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from convlower.cli.terminal import Line, Toned, table
from convlower.device.legality import Violation
from convlower.device.placement import Placement
from convlower.report import Report, wording
from convlower.report.phrases import Remark, amount, counted, share, size
from convlower.report.vendor_wording import trial_cells
from convlower.verification import Verification

if TYPE_CHECKING:
    from convlower.simulator import Counts, Simulation

_EXAMPLES = 3  # Of each group of violations.
_TOPIC_WIDTH = 12


def of_compile(report: Report, model: str, verbose: bool) -> Iterator[Line]:
    yield _headline(model, *wording.verdict(report))
    if verbose and report.layers:
        yield from [[], *_layers(report)]
    if verbose and report.vendor:
        trials = list(map(trial_cells, report.vendor.trials))
        yield from [[], *table([_headings(*trials[0]), *(list(each.values()) for each in trials)], right=(1,))]
    if report.after:
        rows: list[Line] = [_headings("", "before", "after", "")]
        for each in wording.comparisons(report):
            rows.append([each.measure, each.before, Toned(each.after, "strong"), Toned(each.change, each.tone)])
        yield from [[], *table(rows, right=(1, 2))]
    # Without --allow-violations they are the error, and that names the first few.
    if report.violations and (verbose or report.status != "not_legal"):
        yield from [[], [Toned(f"{counted(len(report.violations), 'violation')} left:", "caution")]]
        yield from _violations(report.violations, verbose)
    if report.parts:
        yield from [[], *_parts(report)]
    yield from _off_npu(Placement(report.host, report.unknown_place), verbose)
    yield from [[], *_remarks(wording.remarks(report))]


def of_files(paths: Sequence[Path]) -> Iterator[Line]:
    return _remarks(Remark("wrote", str(path)) for path in paths)


def of_check(
    violations: Sequence[Violation], placement: Placement, model: str, target: str, verbose: bool
) -> Iterator[Line]:
    if not violations:
        verdict = f"legal for {target}, {wording.whereabouts(placement)}"
        yield _headline(model, verdict, "caution" if placement.host or placement.unknown else "good")
        yield from _off_npu(placement, verbose)
        return
    yield _headline(model, f"not legal for {target}, {counted(len(violations), 'violation')}", "bad")
    yield from _violations(violations, verbose)
    yield from _off_npu(placement, verbose)
    yield []
    if stuck := sum(not each.mendable for each in violations):
        yield [Toned(f"`convlower compile` cannot mend {stuck:,} of the violations.", "bad")]
    else:
        yield [Toned("`convlower compile` mends every violation.", "good")]


def of_verify(verification: Verification, source: str, lowered: str, verbose: bool) -> Iterator[Line]:
    if verification.passed:
        yield _headline(lowered, f"verified against {source}", "good")
    else:
        yield _headline(lowered, f"failed verification against {source}", "bad")
    if verbose and verification.outputs:
        rows: list[Line] = [_headings("compared", "layer", "tensor", "error")]
        kinds = {"layer": verification.layers, "calibrated": verification.calibrated, "output": verification.outputs}
        for kind, differences in kinds.items():
            rows += (
                [kind, each.layer, each.tensor, Toned(wording.difference(each), "plain" if each.passed else "bad")]
                for each in differences
            )
        yield from [[], *table(rows)]
    remarks = [*wording.fixed_inputs(verification.input_values), *wording.verification_remarks(verification)]
    yield from [[], *_remarks(remarks)]


def of_simulation(simulation: Simulation, model: str, verbose: bool) -> Iterator[Line]:
    yield _headline(model, f"simulated on {simulation.target}, agrees with onnxruntime", "good")
    totals = _counts(simulation.totals)
    if verbose:
        rows = [_headings("layer", "op", "dataflow", *totals)]
        rows += ([each.name, each.op, each.dataflow or "", *_counts(each).values()] for each in simulation.layers)
        yield from [[], *table(rows, right=range(3, len(rows[0])))]
    yield from [[], *table([[name, Toned(text, "strong")] for name, text in totals.items()], right=(1,)), []]
    errors = [each.error for each in simulation.layers if each.error is not None]
    compared = f"{counted(len(errors), 'convolution')}: largest error {max(errors, default=0):.1e}"
    yield from _remarks([Remark("compared", compared), Remark("end to end", wording.largest(simulation.outputs))])


def _counts(counts: Counts) -> dict[str, str]:
    return {
        "multiplications": amount(counts.multiplications),
        "compute cycles": amount(counts.compute_cycles),
        "all cycles": amount(counts.cycles),
        "utilisation": share(counts.utilisation),
        "rounds": amount(counts.rounds),
        "bytes moved": size(counts.bytes_moved),
        "with im2col": size(counts.im2col_bytes),
    }


def _headline(subject: str, verdict: str, tone: str) -> Line:
    return [Toned(f"{subject}: ", "strong"), Toned(verdict, tone)]


def _headings(*names: str) -> Line:
    return [Toned(name, "faint") for name in names]


def _remarks(remarks: Iterable[Remark]) -> Iterator[Line]:
    for topic, text, tone in remarks:
        yield ["  ", Toned(topic.ljust(_TOPIC_WIDTH), "faint" if tone == "plain" else tone), " ", text]


def _violations(violations: Sequence[Violation], verbose: bool) -> Iterator[Line]:
    for heading, members in wording.grouped(violations).items():
        yield []
        yield ["  ", Toned(heading, "strong" if members[0].mendable else "bad")]
        shown = members if verbose or len(members) <= _EXAMPLES + 1 else members[:_EXAMPLES]
        for each, following in zip_longest(shown, shown[1:]):
            yield [f"    {each.node} ({each.op}): found {each.observed}"]
            if each.reason and (following is None or following.reason != each.reason):
                yield ["      ", Toned(f"cannot be mended: {each.reason}", "caution")]
        if hidden := len(members) - len(shown):
            yield ["    ", Toned(f"and {hidden:,} more; -v lists them", "faint")]


def _parts(report: Report) -> Iterator[Line]:
    for index, part in enumerate(report.parts):
        yield ["  ", Toned(part.file.ljust(_TOPIC_WIDTH), "strong"), " ", wording.part(report, part)]
        for cut in report.cuts:
            if cut.part == index:
                yield ["    ", Toned("cut at ", "faint"), f"{cut.tensor}: {wording.cut(cut)}"]


def _off_npu(placement: Placement, verbose: bool) -> Iterator[Line]:
    for title, operators in wording.off_npu(placement).items():
        yield from [[], [Toned(f"{title}:", "caution")]]
        for heading, nodes in wording.grouped_by_reason(operators).items():
            shown = nodes if verbose else nodes[:_EXAMPLES]
            more = f" and {len(nodes) - len(shown):,} more; -v lists them" if nodes[len(shown) :] else ""
            yield ["  ", Toned(heading, "strong")]
            yield [f"    {', '.join(shown)}", Toned(more, "faint")]


def _layers(report: Report) -> Iterator[Line]:
    cost = "multiplications" if report.before.cycles is None else "cycles"
    rows: list[Line] = [_headings("layer", "op", "nodes", cost, "after", "error", "choice", "runner-up")]
    for layer in report.layers:
        before, after = amount(wording.cost_before(report, layer.before, cost)), amount(getattr(layer.after, cost))
        wrong = layer.difference is not None and not layer.difference.passed
        error = Toned(wording.layer_error(layer), "bad" if wrong else "caution" if layer.calibrated else "plain")
        runner_up = Toned(wording.alternative(layer.runner_up), "faint")
        rows.append([layer.name, layer.op, f"{layer.after.nodes:,}", before, after, error, layer.outcome, runner_up])
    return table(rows, right=(2, 3, 4))
