"""New nodes. Those that only move quantized values are wrapped in QDQ on the same grid, and so stay in integers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from convlower.graph.forms import resized
from convlower.graph.ir import Array, DType, Node, QuantParams, Shape, Value


def shape_of(value: Value) -> Shape:
    assert value.shape is not None
    return value.shape


class Emitter:
    """Hands each node to `add`. They are named after `origin`, the source node that is being worked on."""

    def __init__(self, add: Callable[[Node], None]) -> None:
        self.add, self.origin = add, ""

    def node(
        self, op: str, inputs: Sequence[Value], shape: Shape, dtype: DType | None = None, /, **attrs: Any
    ) -> Value:
        return self.results(op, inputs, [shape], dtype or inputs[0].dtype, attrs)[0]

    def results(
        self, op: str, inputs: Sequence[Value], shapes: Sequence[Shape], dtype: DType | None, attrs: dict[str, Any]
    ) -> list[Value]:
        name = f"{self.origin}/{op}"
        results = [Value(name, dtype, shape) for shape in shapes]
        self.add(Node(op, list(inputs), results, attrs, name, origin=self.origin, rule="stream"))
        return results

    def on_grid(self, op: str, inputs: Sequence[Value], shape: Shape, /, **attrs: Any) -> Value:
        """An operator whose results lie on the grid of its first operand."""
        return self.rounded(self.node(op, inputs, shape, **attrs), inputs[0].quant)

    def rounded(self, x: Value, quant: QuantParams | None) -> Value:
        return x if quant is None else self.dequantized(self.quantized(x, quant), quant, x.dtype)

    def quantized(self, x: Value, quant: QuantParams) -> Value:
        return self._convert("QuantizeLinear", x, quant, x.dtype, Value("", quant.dtype, x.shape))

    def integers_of(self, x: Value) -> Value:
        """Those that a result of `rounded` was made from."""
        assert x.producer is not None
        return x.producer.operands[0]

    def dequantized(self, x: Value, quant: QuantParams, dtype: DType | None) -> Value:
        result = Value("", dtype, x.shape, quant=quant)
        return self._convert("DequantizeLinear", x, quant, dtype, result)

    def _convert(self, op: str, x: Value, quant: QuantParams, floats: DType | None, result: Value) -> Value:
        result.name = f"{self.origin}/{op}"
        scale, zero = np.array(quant.scale, floats), np.array(quant.zero, quant.dtype)
        inputs: list[Value | None] = [x, self.constant(scale), self.constant(zero)]
        self.add(Node(op, inputs, [result], {}, result.name, quant.domain, self.origin, "stream"))
        return result

    def constant(self, data: Array) -> Value:
        return Value.of(f"{self.origin}/constant", data)

    def rearranged(self, x: Value, move: Callable[[Array], Array]) -> Value:
        """A constant with its stored numbers moved. If they are integers, their scales stay as they are."""
        if x.data is not None:
            return Value.of(x.name, move(x.data))
        assert x.producer is not None
        integers = self.rearranged(x.producer.operands[0], move)
        result = replace(x, shape=integers.shape)
        self.add(replace(x.producer, inputs=[integers, *x.producer.inputs[1:]], outputs=[result]))
        return result

    def cast(self, x: Value, dtype: DType) -> Value:
        return self.node("Cast", [x], shape_of(x), dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def slice(self, x: Value, axis: int, kept: range) -> Value:
        if kept == range(shape_of(x)[axis]):
            return x
        bounds = {"starts": (kept.start,), "ends": (kept[-1] + 1,), "axes": (axis,), "steps": (kept.step,)}
        return self.on_grid("Slice", [x], resized(shape_of(x), axis, len(kept)), **bounds)

    def split(self, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
        if len(sizes) == 1:
            return [x]
        shapes = [resized(shape_of(x), axis, size) for size in sizes]
        pieces = self.results("Split", [x], shapes, x.dtype, {"axis": axis, "split": tuple(sizes)})
        return [self.rounded(piece, x.quant) for piece in pieces]

    def concat(self, xs: Sequence[Value], axis: int) -> Value:
        if len(xs) == 1:
            return xs[0]
        size = sum(shape_of(x)[axis] for x in xs)
        return self.on_grid("Concat", xs, resized(shape_of(xs[0]), axis, size), axis=axis)

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if shape == x.shape else self.on_grid("Reshape", [x], shape, shape=shape)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        if list(perm) == sorted(perm):
            return x
        return self.on_grid("Transpose", [x], tuple(shape_of(x)[axis] for axis in perm), perm=tuple(perm))
