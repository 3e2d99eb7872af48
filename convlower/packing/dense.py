"""The `dense` format: every weight, in raster order."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convlower.errors import WeightFileError
from convlower.graph.ir import Array
from convlower.packing.tensor import Indices, Layout, WeightTensor


def size(tensor: WeightTensor) -> int:
    return tensor.values.nbytes


def encode(tensor: WeightTensor) -> list[bytes]:
    return [words.tobytes() for words, _ in tensor.word_blocks()]


def check(layout: Layout, payload: memoryview) -> None:
    if len(payload) != layout.nbytes:
        raise WeightFileError(f"its shape needs {layout.nbytes} bytes, but its payload has {len(payload)}")


def decode(layout: Layout, payload: memoryview) -> Iterator[tuple[slice, Indices, Array]]:
    rows = np.frombuffer(payload, layout.word).reshape(layout.filters, -1)
    for filters in layout.blocks():
        positions = np.flatnonzero(rows[filters] != layout.zeros(filters).view(layout.word)[:, None])
        yield filters, positions, rows[filters].take(positions)
