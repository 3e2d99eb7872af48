"""The constants of a lowered graph."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from convlower.graph.forms import Tensor, View, read_through
from convlower.graph.ir import Array, DType, Value
from convlower.layers.quantization import dequantized

if TYPE_CHECKING:
    from convlower.build.builder import Builder

_SAMPLED_ELEMENTS = 64
_MOST_COMPARED = 4  # Sparse weights often agree in the sample, and comparing them all would take quadratic time.


class Constants:
    """Equal constants are one value."""

    def __init__(self) -> None:
        self._known: dict[Hashable, list[Value]] = {}
        self.pending_scales: dict[int, Value] = {}  # These are never shared, since calibration will change them.

    def share(self, name: str, data: Array) -> Value:
        sample = data.flat[:: max(data.size // _SAMPLED_ELEMENTS, 1)].tobytes()
        alike = self._known.setdefault((data.dtype, data.shape, sample), [])
        for value in alike[-_MOST_COMPARED:]:
            if value.data is data or (value.data is not None and value.data.tobytes() == data.tobytes()):
                return value
        alike.append(Value.of(name, data))
        return alike[-1]


def constant(b: Builder, data: Any, dtype: DType | None = None, name: str = "constant") -> Value:
    return b.sink.constants.share(name, np.asarray(data, dtype))


def data_of(x: Tensor) -> Array | None:
    """A constant's elements."""
    if not isinstance(x, View) or not x.value.constant:
        return None
    stored = dequantized(x.value.producer) if x.value.data is None and x.value.producer else x.value.data
    return None if stored is None else read_through(stored, x.factors, x.shape)


def number_of(x: Tensor) -> float | None:
    """The value of a finite constant of one element."""
    data = data_of(x) if set(x.shape) <= {1} else None
    return float(data.item()) if data is not None and np.isfinite(data).all() else None
