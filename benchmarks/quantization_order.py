"""The error of an int8 model that is quantized and then lowered, beside one that is lowered and then quantized.

    python benchmarks/quantization_order.py MODEL.onnx ... [--target npu]

Inputs are seeded noise: one set calibrates, and another measures. Exits with 1 if either order is not legal.
"""

from __future__ import annotations

import argparse
import logging
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

import convlower
from convlower.onnx_io.reading import modernised, read_graph
from convlower.onnx_io.runtime import Session
from convlower.onnx_io.stored import load_model
from convlower.verification.feeds import Feed

SAMPLES = 4
PER_CHANNEL_OPSET = 13


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def noise(model: onnx.ModelProto, seed: int) -> list[Feed]:
    rng, inputs = np.random.default_rng(seed), read_graph(load_model(model)).inputs
    return [{each.name: rng.standard_normal(each.shape, np.float32) for each in inputs} for _ in range(SAMPLES)]


def quantized(model: onnx.ModelProto, feeds: Sequence[Feed]) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        calibration = Calibration(convlower.to_lowered(model, feed) for feed in feeds)
        quantization.quantize_static(source, result, calibration, per_channel=True)
        return onnx.load(result)


def outputs(model: onnx.ModelProto, feeds: Sequence[Feed]) -> np.ndarray:
    """Every output on every feed, in the source's order, as one vector."""
    stored = load_model(model)
    session = Session(stored, [info.name for info in model.graph.output])
    results = (convlower.to_source(stored, session.run(convlower.to_lowered(stored, feed))) for feed in feeds)
    return np.concatenate([array.ravel() for result in results for array in result.values()])


def orders(source: onnx.ModelProto, target: str, feeds: Sequence[Feed]) -> Iterator[tuple[str, onnx.ModelProto, bool]]:
    """Each order's name and model, and whether that should be legal."""
    first = quantized(source, feeds)
    yield "quantized only", first, False
    data = {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}
    yield "quantized, then lowered", convlower.compile(first, target, inputs=data, verify=False).model, True
    yield "lowered, then quantized", quantized(convlower.compile(source, target, verify=False).model, feeds), True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="npu")
    arguments, legal = parser.parse_args(), True
    logging.disable(logging.WARNING)  # The quantizer advises pre-processing on every call.
    print("| Model | Order | RMS error | Largest error | Limits broken | Nodes |\n|---|---|---|---|---|---|")
    for path in arguments.models:
        source = modernised(load_model(path), PER_CHANNEL_OPSET).to_proto()
        feeds = noise(source, seed=1)
        want = outputs(source, feeds)
        for order, model, lowered in orders(source, arguments.target, noise(source, seed=0)):
            error, broken = outputs(model, feeds) - want, len(convlower.check(model, arguments.target))
            rms, largest = np.linalg.norm(error) / np.linalg.norm(want), np.abs(error).max() / np.abs(want).max()
            nodes = len(model.graph.node)
            print(f"| `{path.stem}` | {order} | {rms:.2%} | {largest:.2%} | {broken} | {nodes:,} |", flush=True)
            legal &= not (lowered and broken)
    return 0 if legal else 1


if __name__ == "__main__":
    sys.exit(main())
