"""Compile each network of a folder for a target, and print what changed as Markdown.

python benchmarks/zoo.py ZOO_DIR TARGET [NAME ...]
"""

import sys
from pathlib import Path

import convlower


def row(path, target):
    try:
        report = convlower.compile(path, target).report
    except convlower.ConvlowerError as error:
        return [path.stem, str(error).splitlines()[0]]
    before, after = report.before, report.after
    timed = ["", "", ""]
    if after.cycles:
        timed = [
            f"{before.compute_cycles / after.compute_cycles:.2f}x fewer",
            f"{before.cycles / after.cycles:.2f}x fewer",
            f"{before.utilisation:.0%} to {after.utilisation:.0%}",
        ]
    return [
        path.stem,
        f"{before.nodes:,} to {after.nodes:,}",
        f"{after.multiplications / before.multiplications:.2f}x",
        f"{after.weight_bytes / before.weight_bytes:.2f}x",
        *timed,
        f"{max(each.error for each in report.verification.outputs):.0e}",
    ]


if __name__ == "__main__":
    folder, target, *names = sys.argv[1:]
    print("| Network | Nodes | Multiplications | Weights | Compute cycles | All cycles | Utilisation | Error |")
    print("|---" * 8 + "|")
    for path in [Path(folder, f"{name}.onnx") for name in names] or sorted(Path(folder).glob("*.onnx")):
        print(f"| {' | '.join(row(path, target))} |", flush=True)
