"""Throughput of packing and unpacking, and packed sizes beside zlib's and the entropy bound.

    python benchmarks/packing.py [MODEL.onnx ...]

Each model adds a row with the size of its Conv weights in each format.
"""

from __future__ import annotations

import argparse
import time
import timeit
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from convlower.packing import WeightTensor, pack, packed_size, unpack

SPARSITIES = (0.0, 0.5, 0.8, 0.9)
FORMATS = ("zero_run", "bitmask")
LAYER = (512, 512, 3, 3)
Row = list[str]


def weights(dtype: str, sparsity: float, shape: tuple[int, ...] = LAYER, count: int = 1) -> list[WeightTensor]:
    """Normal weights with the smallest set to zero. For int8, four deviations span the range, and none rounds to 0."""
    values = np.random.default_rng(0).standard_normal((count, *shape), np.float32)
    pruned = np.abs(values) < np.quantile(np.abs(values), sparsity)
    if dtype == "int8":
        values = np.copysign(np.ceil(np.abs(values) * 32).clip(1, 127), values)
    values[pruned] = 0
    return [WeightTensor(f"w{number}", layer) for number, layer in enumerate(values.astype(dtype))]


def seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=5))


def packed_sizes(tensors: list[WeightTensor], format: str) -> list[int]:
    return [packed_size(tensor, format) for tensor in tensors]


def throughput() -> Iterator[Row]:
    yield ["Weights", "Zeros", *(f"`{format}` {step}" for format in FORMATS for step in ("pack", "unpack", "size"))]
    cases = [(dtype, sparsity, LAYER, 4) for dtype in ("float32", "float16", "int8") for sparsity in (0.0, 0.5, 0.8)]
    cases += [(dtype, 0.8, shape, 2000) for shape in ((64, 64, 1, 1), (8, 8, 3, 3)) for dtype in ("float32", "int8")]
    for dtype, sparsity, shape, count in cases:
        tensors = weights(dtype, sparsity, shape, count)
        megabytes = sum(tensor.values.nbytes for tensor in tensors) / 1e6
        row = [f"{count} of {'x'.join(map(str, shape))} {dtype}", f"{sparsity:.0%}"]
        for format in FORMATS:
            data = pack(tensors, format)
            steps = partial(pack, tensors, format), partial(unpack, data), partial(packed_sizes, tensors, format)
            row += [f"{megabytes / seconds(step):.0f}" for step in steps]
        yield row


def int8_sizes() -> Iterator[Row]:
    yield ["Zeros", *(f"`{format}`" for format in FORMATS), "zlib, level 9", "Entropy bound"]
    for sparsity in SPARSITIES:
        tensors = weights("int8", sparsity)
        values = tensors[0].values
        shares = np.unique_counts(values).counts / values.size
        sizes = [len(pack(tensors, format)) for format in FORMATS]
        sizes += [len(zlib.compress(values.tobytes(), 9)), -(shares * np.log2(shares)).sum() / 8 * values.size]
        yield [f"{sparsity:.0%}", *(f"{size / values.nbytes:.3f}" for size in sizes)]


def model_sizes(paths: list[Path]) -> Iterator[Row]:
    yield ["Model", "Conv weights, MB", *(f"`{format}`" for format in FORMATS)]
    for path in paths:
        graph = onnx.load(path).graph
        names = {node.input[1] for node in graph.node if node.op_type == "Conv"}
        tensors = [WeightTensor(w.name, onnx.numpy_helper.to_array(w)) for w in graph.initializer if w.name in names]
        if plain := sum(tensor.values.nbytes for tensor in tensors):
            yield [path.stem, f"{plain / 1e6:.1f}", *(f"{len(pack(tensors, f)) / plain:.4f}" for f in FORMATS)]


def show(title: str, rows: Iterator[Row]) -> None:
    head = next(rows)
    print(f"\n{title}\n\n| {' | '.join(head)} |\n{'|---' * len(head)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure the .clw weight formats.")
    parser.add_argument("models", type=Path, nargs="*", help="float ONNX models whose Conv weights to pack")
    models = parser.parse_args().models
    show("MB of unpacked weights a second of processor time, best of 5", throughput())
    show("Size of int8 weights, as a share of their plain bytes", int8_sizes())
    if models:
        show("Size of the whole file, as a share of the plain weights", model_sizes(models))
