"""The constants of a lowered graph."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from convlower.graph.ir import Array, DType, Value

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
