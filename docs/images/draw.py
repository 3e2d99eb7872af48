"""Draw the README's picture from a real compile.

python docs/images/draw.py models/zoo/x3d_xs.onnx npu > docs/images/before-after.svg
"""

import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

import convlower
from convlower.report import Report, wording

WIDTH, HEIGHT, MARGIN, PANEL = 880, 345, 24, 400
BASELINE, TALLEST = 305, 110


def text(x: float, y: float, words: str, size: int = 14, colour: str = "#1b2130", extra: str = "") -> str:
    return f'<text x="{x}" y="{y}" font-size="{size}" fill="{colour}" {extra}>{escape(words)}</text>'


def panel(report: Report, side: str, x: int, title: str, violations: int, colour: str) -> Iterator[str]:
    figures, first = getattr(report, side), report.io[0]
    yield text(x, 40, title, 15, extra='font-weight="bold"')
    facts = {
        "limits broken": f"{violations:,}",
        "input": wording.shape(first.source_shape if side == "before" else first.shape),
        "estimated cycles, with data movement": wording.amount(figures.cycles),
        "multipliers in use": wording.share(figures.utilisation),
        "nodes": f"{figures.nodes:,}",
    }
    for row, (name, value) in enumerate(facts.items()):
        yield text(x, 72 + 25 * row, name, colour="#636c80")
        yield text(x + PANEL, 72 + 25 * row, value, extra='font-weight="bold" text-anchor="end"')
    convs = [layer for layer in report.layers if layer.op == "Conv"]
    top, step = max(max(each.before.cycles, each.after.cycles) for each in convs), PANEL / len(convs)
    heights = [max(getattr(layer, side).cycles / top * TALLEST, 0.5) for layer in convs]
    bars = "".join(
        f"M{x + i * step:.1f} {BASELINE}v-{high:.1f}h{step * 0.8:.1f}v{high:.1f}z" for i, high in enumerate(heights)
    )
    yield f'<path fill="{colour}" d="{bars}"/>'
    yield text(x, BASELINE + 20, f"cycles of each of the {len(convs)} Conv layers, on one scale", 12, "#636c80")


def main(model: Path, target: str) -> None:
    report = convlower.compile(model, target).report
    broken, verdict = len(convlower.check(model, target)), wording.verdict(report)[0]
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="system-ui, sans-serif">',
        f'<rect x=".5" y=".5" width="{WIDTH - 1}" height="{HEIGHT - 1}" rx="10" fill="#fff" stroke="#d5d9e3"/>',
        f'<path d="M{WIDTH / 2} {MARGIN}V{HEIGHT - MARGIN}" stroke="#e1e4ec"/>',
        *panel(report, "before", MARGIN, f"Before: {model.name}", broken, "#98a2b6"),
        *panel(report, "after", WIDTH - MARGIN - PANEL, f"After: {verdict}", len(report.violations), "#2f63e0"),
        "</svg>",
    ]
    print("\n".join(parts))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
