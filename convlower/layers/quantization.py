"""Reading QDQ patterns: the quantization parameters of activations, and integer weights with their scales."""

from __future__ import annotations

import numpy as np
from onnx import helper

from convlower.errors import Decline
from convlower.graph.ir import Array, Node, QuantParams, Value
from convlower.layers.filters import Scales


def quant_params(node: Node) -> QuantParams | None:
    """Those of a QuantizeLinear or DequantizeLinear; None if they are per axis, computed or not of integers."""
    scale, zero = node.input(1), node.input(2)
    dtype = (node.outputs[0] if node.op == "QuantizeLinear" else node.operands[0]).dtype
    if scale is None or scale.data is None or scale.size != 1 or dtype is None or dtype.kind not in "iu":
        return None
    if zero is not None and (zero.data is None or zero.size != 1):
        return None
    offset = 0 if zero is None or zero.data is None else int(zero.data.item())
    return QuantParams(float(scale.data.item()), offset, dtype, node.domain)


def rounded_from(dequantize: Node) -> Value | None:
    """The value that this DequantizeLinear and the QuantizeLinear before it round, if they share their parameters."""
    if dequantize.op != "DequantizeLinear" or (params := dequantize.outputs[0].quant) is None:
        return None
    quantize = dequantize.operands[0].producer
    if quantize is None or quantize.op != "QuantizeLinear" or quant_params(quantize) != params:
        return None
    return quantize.operands[0] if quantize.operands[0].dtype == dequantize.outputs[0].dtype else None


def stored_form(value: Value, filter_axis: int) -> tuple[Array, Scales | None]:
    """A constant's stored numbers and, where they are integers, their scales. Raises Decline for anything else."""
    if value.data is not None:
        return value.data, None
    node = value.producer
    if node is None or not value.constant:
        raise Decline(f"{value.name!r} is computed at run time, and weights must be constant to be rewritten")
    numbers, scale, *rest = (operand.data for operand in node.operands if operand.data is not None)
    if numbers.dtype.kind not in "iu":
        name = helper.tensor_dtype_to_string(helper.np_dtype_to_tensor_dtype(numbers.dtype))
        raise Decline(f"weights of type {name.removeprefix('TensorProto.').lower()} are not handled")
    if node.attrs.get("block_size"):
        raise Decline("block-quantized weights are not handled")
    if scale.size != 1 and node.attrs.get("axis", 1) % numbers.ndim != filter_axis:
        raise Decline("weights with a scale per input channel or per tap are not handled")
    shape = () if scale.size == 1 else (-1,)
    zero = rest[0] if rest else np.zeros(scale.shape, numbers.dtype)
    return numbers, Scales(scale.reshape(shape), zero.reshape(shape), node.domain)


def dequantized(node: Node) -> Array:
    """The result of a DequantizeLinear of constants."""
    numbers, scale, *zero = (operand.data for operand in node.operands if operand.data is not None)
    axis, block = node.attrs.get("axis", 1) % max(numbers.ndim, 1), node.attrs.get("block_size")

    def spread(each: Array) -> Array:
        if block:
            return np.repeat(each, block, axis).take(range(numbers.shape[axis]), axis)
        return each.reshape(-1, *[1] * (numbers.ndim - axis - 1)) if each.size > 1 else each.reshape(())

    offsets = numbers.astype(np.float64) - (spread(zero[0]).astype(np.float64) if zero else 0)
    return np.asarray(offsets * spread(scale), node.outputs[0].dtype)
