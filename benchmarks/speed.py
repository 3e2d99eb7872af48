"""Whole-process time and peak memory beside onnxslim and onnxsim, and onnxruntime latency of lowered over source.

    pip install onnxslim onnxsim
    python benchmarks/speed.py MODEL.onnx ... [--target rk3588] [--repeats 5]

The tools take turns, so that all meet the same machine. Times are medians. POSIX only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median


def measure(command):
    """Seconds, and peak resident megabytes. This process imports little, since a child starts from its size."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [Path(sys.executable).with_name(command[0]), *command[1:]], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(map(str, command))} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def process_rows(model, target, repeats, folder):
    ours, theirs = ["convlower", "compile", model, "--target", target, "-o", folder / model.name], folder / "peer.onnx"
    pairs = {
        "`compile --no-verify` / onnxslim": ([*ours, "--no-verify"], ["onnxslim", model, theirs]),
        "`compile` / onnxsim": (ours, ["onnxsim", model, theirs]),
    }
    for name, commands in pairs.items():
        runs = [[measure(command) for command in commands] for _ in range(repeats)]
        (seconds, memory), (peer_seconds, peer_memory) = (
            map(median, zip(*tool, strict=True)) for tool in zip(*runs, strict=True)
        )
        times = f"{seconds / peer_seconds:.2f}x ({seconds:.1f} / {peer_seconds:.1f} s)"
        yield f"| {model.stem} | {name} | {times} | {memory / peer_memory:.2f}x ({memory:.0f} / {peer_memory:.0f} MB) |"


def latency_ratio(source, lowered, repeats):
    import numpy as np
    import onnxruntime as ort

    sessions, rng = [ort.InferenceSession(path) for path in (source, lowered)], np.random.default_rng(0)

    def seconds(session):
        shapes = {each.name: [n if isinstance(n, int) else 1 for n in each.shape] for each in session.get_inputs()}
        feed, start = (
            {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()},
            time.perf_counter(),
        )
        session.run(None, feed)
        return time.perf_counter() - start

    runs = [[seconds(session) for session in sessions] for _ in range(repeats + 1)][1:]
    before, after = map(median, zip(*runs, strict=True))
    return after / before


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="rk3588")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print("| Network | Compared | Time | Peak memory |\n|---|---|---|---|")
        for model in args.models:
            print(*process_rows(model, args.target, args.repeats, Path(scratch)), sep="\n", flush=True)
        print(f"\n`convlower --help`: {median(measure(['convlower', '--help'])[0] for _ in range(args.repeats)):.2f} s")
        for model in args.models:
            ratio = latency_ratio(model, Path(scratch, model.name), args.repeats)
            print(f"{model.stem}: onnxruntime takes {ratio:.2f}x as long on the lowered model")


if __name__ == "__main__":
    main()
