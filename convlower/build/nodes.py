"""Making nodes. Each is checked against the target, and knows the source node and the plan that it came from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto

from convlower.errors import Decline, NeedsSizes
from convlower.graph.ir import Array, DType, Node, QuantParams, Shape, Value
from convlower.layers.quantization import dequantized, quant_params

if TYPE_CHECKING:
    from convlower.build.builder import Builder


_UNHASHABLE = (list, np.ndarray, AttributeProto)


def emit(
    b: Builder, op: str, inputs: Sequence[Value | None], shape: Shape, dtype: DType | None = None, /, **attrs: Any
) -> Value:
    """A node with one result, by default of its first input's type. The keyword `domain` sets the node's."""
    return emit_many(b, op, inputs, [shape], dtype, attrs)[0]


def emit_many(
    b: Builder,
    op: str,
    inputs: Sequence[Value | None],
    shapes: Sequence[Shape],
    dtype: DType | None,
    attrs: dict[str, Any],
) -> list[Value]:
    """Raises Decline if the target would refuse the node."""
    key = (op, tuple(inputs), dtype, attribute_key(attrs))
    if (results := b.emitted.get(key)) is None:
        node = _node(b, op, inputs, shapes, dtype, attrs)
        _require_legal(b, node)
        b.sink.record(node)
        b.emitted[key] = results = node.outputs
    return results


def emit_unchecked(
    b: Builder, op: str, inputs: Sequence[Value], shape: Shape, dtype: DType | None = None, /, **attrs: Any
) -> Value:
    """A node that the graph needs to be whole, whatever the target thinks of it. The audit will say."""
    node = _node(b, op, inputs, [shape], dtype, attrs)
    b.sink.record(node)
    return node.outputs[0]


def move(b: Builder, op: str, inputs: Sequence[Value], shape: Shape, /, **attrs: Any) -> Value:
    """An operator that only moves data. If its inputs are quantized alike, so is its result."""
    quant = inputs[0].quant
    alike = all(value.quant == quant for value in inputs)
    return quantize_value(b, emit(b, op, inputs, shape, **attrs), quant if alike else None)


def quantize_value(b: Builder, value: Value, quant: QuantParams | None) -> Value:
    """QuantizeLinear and then DequantizeLinear, unless the value is quantized so already."""
    if quant is None or value.quant == quant:
        return value
    assert value.shape is not None
    operands = [value, *_scale_and_zero(b, quant, value.dtype)]
    integers = emit(b, "QuantizeLinear", operands, value.shape, quant.dtype, domain=quant.domain)
    return dequantize(b, integers, quant, value.dtype)


def dequantize(b: Builder, integers: Value, quant: QuantParams, dtype: DType | None) -> Value:
    assert integers.shape is not None
    operands = [integers, *_scale_and_zero(b, quant, dtype)]
    value = emit(b, "DequantizeLinear", operands, integers.shape, dtype, domain=quant.domain)
    value.quant = quant
    return value


def quantized_number(b: Builder, number: float, like: QuantParams, dtype: DType) -> Value:
    """A constant that is exact in integers: it is one step from the zero point, and the step is its magnitude."""
    quant = QuantParams(abs(number) or 1.0, int(number < 0), like.dtype, like.domain)
    return dequantize(b, b.constant(int(number > 0), quant.dtype), quant, dtype)


def move_constant(b: Builder, value: Value, rearrange: Callable[[Array], Array]) -> Value:
    """Move a constant's elements now, so that no node has to. One with a single scale stays in integers."""
    if value.data is not None:
        return b.constant(rearrange(value.data), name=value.name)
    assert value.producer is not None
    quant = value.quant or quant_params(value.producer)
    if quant is None:
        return b.constant(rearrange(dequantized(value.producer)), name=value.name)
    return dequantize(b, move_constant(b, value.producer.operands[0], rearrange), quant, value.dtype)


def attribute_key(attrs: dict[str, Any]) -> Hashable:
    """Equal for attributes that are surely the same."""
    return tuple((name, id(value) if isinstance(value, _UNHASHABLE) else value) for name, value in attrs.items())


def _node(
    b: Builder,
    op: str,
    inputs: Sequence[Value | None],
    shapes: Sequence[Shape],
    dtype: DType | None,
    attrs: dict[str, Any],
) -> Node:
    name, first, attrs = f"{b.sink.origin}/{op}", inputs[0], dict(attrs)
    assert first is not None
    outputs = [Value(f"{name}_out", dtype or first.dtype, shape) for shape in shapes]
    node = Node(op, list(inputs), outputs, attrs, name, attrs.pop("domain", ""), b.sink.origin, b.sink.rule)
    if op == "DequantizeLinear":
        outputs[0].quant = quant_params(node)
    return node


def _require_legal(b: Builder, node: Node) -> None:
    if objection := b.device.objection(node):
        raise objection
    for value in node.outputs:
        for broken in b.device.shape_violations(value):
            if broken.symbolic:
                raise NeedsSizes
            raise Decline(
                f"{broken.limit} allows {broken.allowed}, and a {node.op} to {list(value.shape or ())} is needed"
            )


def _scale_and_zero(b: Builder, quant: QuantParams, dtype: DType | None) -> list[Value]:
    zero = b.constant(quant.zero, quant.dtype, "zero_point")
    if not quant.pending:
        return [b.constant(quant.scale, dtype, "scale"), zero]
    scale = Value.of(f"{b.sink.origin}/partial_scale", np.asarray(quant.scale, dtype))
    return [b.sink.constants.pending_scales.setdefault(quant.pending, scale), zero]
