"""How long simulation takes, and what zero skipping saves.

    python benchmarks/simulate.py MODEL.onnx ... [--target npu] [--zero-skip]

Each model is simulated as it is and once lowered. Time is also given as a multiple of onnxruntime's, for loading and
running the same model. With --zero-skip, both are simulated again on an array that skips zeros, from a .clw file.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import convlower
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model
from convlower.packing import pack
from convlower.packing.weights import conv_weights

COLUMNS = ("Model", "Convs", "Multiplications", "Compute cycles", "Cycles", "Error", "Seconds", "Over onnxruntime")


def runtime_seconds(model: onnx.ModelProto) -> float:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    feed = {value.name: np.ones(value.shape, value.dtype) for value in read_graph(load_model(model)).inputs}
    start = time.perf_counter()
    onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
    return time.perf_counter() - start


def row(label: str, model: onnx.ModelProto, target: convlower.Target, weights: bytes | None = None) -> list[str]:
    start = time.perf_counter()
    simulation = convlower.simulate(model, target, weights=weights)
    seconds, totals = time.perf_counter() - start, simulation.totals
    convs = sum(layer.dataflow is not None for layer in simulation.layers)
    counts = (f"{count:,}" for count in (convs, totals.multiplications, totals.compute_cycles, totals.cycles))
    error = max(output.error for output in simulation.outputs)
    return [label, *counts, f"{error:.0e}", f"{seconds:.1f}", f"{seconds / runtime_seconds(model):.0f}x"]


def rows(path: Path, target: convlower.Target, zero_skip: bool) -> Iterator[list[str]]:
    skipping = target.model_copy(update={"array": target.array.model_copy(update={"zero_skip": True})})
    forms = {path.stem: onnx.load(path), f"{path.stem}, lowered": convlower.compile(path, target, verify=False).model}
    for label, model in forms.items():
        yield row(label, model, target)
        if zero_skip:
            weights = pack(conv_weights(read_graph(load_model(model))), target.weights.format)
            yield row(f"{label}, zeros skipped", model, skipping, weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="npu", help="a profile with an `array`")
    parser.add_argument("--zero-skip", action="store_true")
    arguments = parser.parse_args()
    target = convlower.load_target(arguments.target)
    if target.array is None:
        parser.error(f"{target.name} has no `array`")
    print(f"| {' | '.join(COLUMNS)} |\n|---|{'---:|' * (len(COLUMNS) - 1)}")
    for path in arguments.models:
        for cells in rows(path, target, arguments.zero_skip):
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
