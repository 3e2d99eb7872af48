"""A tensor as every format sees it: a row of words for each filter, some of which mean zero."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convlower.errors import InputError
from convlower.graph.ir import Array

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

# Work goes block by block, so that the temporaries stay in the processor's cache.
BLOCK_WEIGHTS = 1 << 18


@dataclass(frozen=True, eq=False)
class WeightTensor:
    """Weights with their filters on axis 0. A quantized tensor has one zero point, or one for each filter."""

    name: str
    values: Array
    zero_points: Array | None = None

    def __post_init__(self) -> None:
        if self.values.ndim == 0:
            raise InputError(f"tensor {self.name!r} is a scalar, and has no filters")
        if (points := self.zero_points) is None:
            return
        if points.dtype != self.values.dtype:
            raise InputError(f"tensor {self.name!r} is {self.values.dtype}, but its zero points are {points.dtype}")
        if points.size not in (1, len(self.values)):
            raise InputError(f"tensor {self.name!r} has {len(self.values)} filters, but {points.size} zero points")

    @property
    def layout(self) -> Layout:
        return Layout(self.values.shape, self.values.dtype, self.zero_points)

    def blocks(self) -> Iterator[tuple[Array, Mask]]:
        """Yield a few filters at a time, one a row, with the mask of their zeros."""
        layout = self.layout
        for filters in layout.blocks():
            rows = self.values[filters].reshape(-1, layout.filter_size)
            if self.zero_points is not None:
                yield rows, rows == layout.zeros(filters)[:, None]
            elif rows.dtype == np.float16:  # NumPy compares these in software, which is slow.
                yield rows, rows.view(np.uint16) & 0x7FFF == 0
            else:
                yield rows, rows == 0

    def word_blocks(self) -> Iterator[tuple[Array, Mask]]:
        """As `blocks`, with each weight as the word that a file holds: -0.0 loses its sign."""
        word = self.layout.word
        for rows, is_zero in self.blocks():
            words = rows.view(word)
            yield (words * ~is_zero if rows.dtype.kind == "f" else words), is_zero


@dataclass(frozen=True, eq=False)
class Layout:
    """All there is to know of a tensor but its weights."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    zero_points: Array | None

    @property
    def filters(self) -> int:
        return self.shape[0]

    @property
    def filter_size(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def word(self) -> np.dtype[Any]:
        """The unsigned type as wide as a weight. Weights move as words, so that a NaN keeps its bits."""
        return np.dtype(f"<u{self.dtype.itemsize}")

    def blocks(self) -> Iterator[slice]:
        """Cut the filters into ranges. Each starts at a multiple of 8, and so at a whole byte of a bitmask."""
        step = 8 * max(1, BLOCK_WEIGHTS // (8 * self.filter_size))
        return (slice(start, min(start + step, self.filters)) for start in range(0, self.filters, step))

    def zeros(self, filters: slice) -> Array:
        """The value that means zero in each of `filters`."""
        if self.zero_points is None:
            return np.zeros(filters.stop - filters.start, self.dtype)
        if self.zero_points.size == 1:
            return self.zero_points.repeat(filters.stop - filters.start)
        return self.zero_points.reshape(-1)[filters]


def padded(size: int, multiple: int) -> int:
    return size + -size % multiple


def pad(data: bytes, multiple: int) -> bytes:
    return data.ljust(padded(len(data), multiple), b"\0")
