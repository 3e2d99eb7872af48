"""The report as one page that needs no network."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from convlower import __version__
from convlower.device.placement import Placement
from convlower.report import phrases, wording
from convlower.report.model import Report
from convlower.report.vendor_wording import trial_cells
from convlower.support.text import printable

_CHART_HEIGHT = 1000


@dataclass(frozen=True)
class Chart:
    """One measure, with a pair of bars for each layer that has it. A series is one SVG path, however many bars."""

    title: str
    top: str
    before: str
    after: str
    bars: list[tuple[int, str]]  # The layer's row in the table, and what a pointer over its bars is told.


def render_html(report: Report, title: str) -> str:
    """`title` names the model."""
    environment = Environment(
        loader=PackageLoader("convlower.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    cost = "multiplications" if report.before.cycles is None else "cycles"
    charts = [
        _chart(report, cost, "Estimated cycles" if cost == "cycles" else "Multiplications", phrases.amount),
        _chart(report, "utilisation", "Utilisation of the array", phrases.share, top=1),
        _chart(report, "weight_bytes", "Weight bytes", phrases.size),
    ]
    return environment.get_template("page.html.j2").render(
        report=report,
        title=title,
        version=__version__,
        cost=cost,
        reshaped=[change for change in report.io if change.shape != change.source_shape],
        off_npu=wording.off_npu(Placement(report.host, report.unknown_place)),
        charts=[chart for chart in charts if chart.bars],
        chart_height=_CHART_HEIGHT,
        trials=list(map(trial_cells, report.vendor.trials)) if report.vendor else [],
        say=wording,
    )


def _chart(report: Report, measure: str, title: str, show: Callable[[float], str], top: float | None = None) -> Chart:
    every = [
        (wording.cost_before(report, layer.before, measure) or 0, getattr(layer.after, measure) or 0)
        for layer in report.layers
    ]
    pairs = {row: pair for row, pair in enumerate(every) if any(pair)}
    scale = top or max(map(max, pairs.values()), default=1)

    def series(side: int) -> str:
        # Each layer is 10 units wide: a gap, the two bars of 4, and a gap.
        heights = (round(pair[side] / scale * _CHART_HEIGHT) for pair in pairs.values())
        return "".join(f"M{10 * i + 1 + 4 * side} {_CHART_HEIGHT}v-{high}h4v{high}z" for i, high in enumerate(heights))

    had = wording.cost_before(report, report.before, measure) is not None
    bars = [(row, f"{show(before)} → " * had + show(after)) for row, (before, after) in pairs.items()]
    return Chart(title, show(scale), series(0), series(1), bars)


def _visible(value: object) -> object:
    """Escaping keeps a name from being markup. This keeps it from hiding or reordering the text around it."""
    return printable(value) if type(value) is str else value
