"""Stored operands, and the values of channels that are the same at every position.

A tensor's *levels* are one float64 for each channel: its value if it is constant, `VARIES` if it is not, and
`NOT_FINITE` if it is known to hold infinities or NaNs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import DTypeLike

from convlower.errors import Decline
from convlower.graph.ir import Array, DType, Graph, Node, QuantParams, Value
from convlower.graph.ops import is_standard
from convlower.layers.filters import Scales
from convlower.layers.quantization import stored_form
from convlower.onnx_io.runtime import RunError, Session
from convlower.onnx_io.stored import StoredModel
from convlower.onnx_io.writing import write_graph

VARIES = np.nan
NOT_FINITE = np.inf
_NEAR_A_TIE = 1e-3  # In quantization steps. Float error could round such a value either way.


@dataclass(frozen=True)
class Operand:
    """A constant as it is stored. Where it has a scale for each channel, they lie along `axis`."""

    numbers: Array
    scales: Scales | None = None
    axis: int = 0

    @classmethod
    def of(cls, value: Value, axis: int = 0) -> Self:
        """Raises Decline if it is computed, or quantized along another axis."""
        if value.producer is not None and not is_standard(value.producer):
            raise Decline(f"{value.name!r} comes from an operator of another domain")
        return cls(*stored_form(value, axis), axis)

    @property
    def real(self) -> Array:
        """The values of an operand that has one for each channel, or one for all."""
        flat = self.numbers.ravel().astype(np.float64)
        return flat if self.scales is None else (flat - self.scales.zero) * self.scales.scale

    def taken(self, channels: Array) -> Operand:
        return Operand(self.numbers.take(channels, self.axis), self.scales and self.scales.select(channels), self.axis)

    def value(self, name: str, dtype: DType | None) -> Value:
        """A new constant. Its DequantizeLinear, if it has one, is not yet in any graph."""
        if self.scales is None:
            return Value.of(name, self.numbers)
        parts = {"quantized": self.numbers, "scale": self.scales.scale, "zero": self.scales.zero}
        inputs: list[Value | None] = [Value.of(f"{name}.{part}", data) for part, data in parts.items()]
        attrs = {"axis": self.axis} if self.scales.scale.ndim else {}
        result = Value(name, dtype, self.numbers.shape)
        Node("DequantizeLinear", inputs, [result], attrs, domain=self.scales.domain)
        return result


def channels_of(value: Value) -> int:
    """The size of axis 1, or 0 where that is not known."""
    return max(value.shape[1], 0) if value.shape is not None and len(value.shape) > 1 else 0


def is_float(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind == "f"


def evaluated(
    op: str, attrs: Mapping[str, Any], operands: Sequence[Array], opset: int, dtype: DTypeLike = np.float32
) -> Array:
    """The levels that an elementwise operator gives, as onnxruntime computes them in `dtype`."""
    known = np.isfinite(sum(operands))
    if not known.any():
        return np.full(known.shape, VARIES)
    inputs = [Value.of("operand", np.where(known, each, 1).astype(dtype)) for each in operands]
    result = Value("result", np.dtype(dtype), known.shape)
    node = Node(op, [*inputs], [result], dict(attrs), op)
    model = write_graph(Graph([node], [], [result]), StoredModel(onnx.ModelProto()), opset)
    try:
        levels = Session(model, [result.name], threads=1).run({})[result.name].astype(np.float64)
    except RunError:
        return np.full(known.shape, VARIES)
    return np.where(known, np.where(np.isfinite(levels), levels, NOT_FINITE), VARIES)


def quantized(levels: Array, quant: QuantParams) -> Array:
    """The integers that QuantizeLinear gives, where float error cannot change them."""
    steps, bounds = levels / quant.scale, np.iinfo(quant.dtype)
    margin = _NEAR_A_TIE + np.abs(steps) * 4 * np.finfo(np.float32).eps
    low, high = (np.clip(np.rint(steps + side) + quant.zero, bounds.min, bounds.max) for side in (-margin, margin))
    return np.where(low == high, low, VARIES)
