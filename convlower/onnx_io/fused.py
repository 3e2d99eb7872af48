"""The operators that onnxruntime's optimiser saves, in terms of the ONNX operators that it fused.

Those of its blocked layout (the domain com.microsoft.nchwc) and its attention operators are left as they are.
"""

from __future__ import annotations

from collections.abc import Callable
from math import pi, sqrt

import numpy as np
from onnx import NodeProto

from convlower.errors import Decline
from convlower.graph.ir import DType
from convlower.graph.ops import CONTRIB
from convlower.onnx_io import limits
from convlower.onnx_io.replacement import Replacement
from convlower.onnx_io.schemas import domain_of, schema

_SKIP_NORM_EPSILON = 1e-12
_NORM_EPSILON = 1e-5
_QUICK_GELU_ALPHA = 1.702
# The activations that are ONNX's, with their parameters in the order of FusedConv's `activation_params`.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}

Expansion = Callable[[Replacement], list[NodeProto]]
_EXPANSIONS: dict[str, Expansion] = {}


def is_fused(node: NodeProto, opset: int) -> bool:
    return node.op_type in _EXPANSIONS and domain_of(node, opset) == CONTRIB


def unfuse(new: Replacement) -> list[NodeProto] | None:
    return _EXPANSIONS[new.node.op_type](new) if is_fused(new.node, new.opset) else None


def _expands(*ops: str) -> Callable[[Expansion], Expansion]:
    def register(expansion: Expansion) -> Expansion:
        _EXPANSIONS.update(dict.fromkeys(ops, expansion))
        return expansion

    return register


@_expands("FusedConv")
def _fused_conv(new: Replacement) -> list[NodeProto]:
    """activation(conv(x, w, b) + z)"""
    geometry = new.attributes_except("activation", "activation_params")
    sums = _plus(new, new.emit_main("Conv", new.node.input[:3], geometry), new.optional_input(3))
    activation, parameters = new.attribute("activation", ""), new.attribute("activation_params", list[float]())
    names = ("min", "max") if activation == "Clip" else _ACTIVATIONS.get(activation, ())
    if len(parameters) < len(names):
        raise new.invalid(f"its {activation} takes {len(names)} parameters, and has {len(parameters)}")
    return new.finish(_activated(new, sums, activation, dict(zip(names, parameters, strict=False))))


@_expands("FusedGemm")
def _fused_gemm(new: Replacement) -> list[NodeProto]:
    given = [each.name for each in new.node.attribute if each.name.startswith("activation_")]
    sums = new.emit_main("Gemm", new.node.input, new.attributes_except("activation", *given))
    parameters = {name.removeprefix("activation_"): new.attribute(name, 0.0) for name in given}
    return new.finish(_activated(new, sums, new.attribute("activation", ""), parameters))


def _activated(new: Replacement, x: str, activation: str, parameters: dict[str, float]) -> str:
    if not activation:
        return x
    if activation in _ACTIVATIONS:
        return new.emit(activation, x, **parameters)
    if activation == "Clip" and parameters.keys() == {"min", "max"}:
        return new.emit("Clip", x, *(new.constant(parameters[bound], new.dtype(0, 1)) for bound in ("min", "max")))
    if activation == "Silu":
        return new.emit("Mul", x, new.emit("Sigmoid", x))
    if activation == "HardSwish":
        return new.emit("Mul", x, new.emit("HardSigmoid", x, alpha=1 / 6, beta=0.5))
    raise Decline(f"its activation {activation!r} is not known")


@_expands("FusedMatMul", "TransposeMatMul")
def _fused_matmul(new: Replacement) -> list[NodeProto]:
    product = new.emit_main("MatMul", [_transposed(new, 0, "A"), _transposed(new, 1, "B")])
    alpha = new.attribute("alpha", 1.0)
    return new.finish(product if alpha == 1 else new.emit("Mul", product, new.constant(alpha, new.dtype(0, 1))))


def _transposed(new: Replacement, position: int, side: str) -> str:
    """`transBatch` says that the rows come before the batch axes; `trans` then swaps rows and columns."""
    rows_first, swapped = new.attribute(f"transBatch{side}", 0), new.attribute(f"trans{side}", 0)
    if not (rows_first or swapped) or (rank := new.rank(position)) < 2:
        return new.input(position)
    *batch, rows, columns = (*range(1, rank - 1), 0, rank - 1) if rows_first else range(rank)
    perm = [*batch, columns, rows] if swapped else [*batch, rows, columns]
    return new.emit("Transpose", new.input(position), perm=perm)


@_expands("QuickGelu")
def _quick_gelu(new: Replacement) -> list[NodeProto]:
    """x * sigmoid(alpha * x). With an alpha of 1, it is how a SiLU is saved."""
    x, alpha = new.input(0), new.attribute("alpha", _QUICK_GELU_ALPHA)
    scaled = x if alpha == 1 else new.emit("Mul", x, new.constant(alpha, new.dtype(0)))
    return new.finish(new.emit("Mul", x, new.emit_main("Sigmoid", [scaled])))


@_expands("Gelu", "BiasGelu", "FastGelu")
def _gelu(new: Replacement) -> list[NodeProto]:
    bias, by_tanh = new.optional_input(1), new.node.op_type == "FastGelu"
    x = _plus(new, new.input(0), bias)
    if schema("Gelu", new.opset):
        return new.finish(new.emit_main("Gelu", [x], approximate="tanh" if by_tanh else "none"))
    dtype = new.dtype(0, 1) if bias else new.dtype(0)

    def by(op: str, operand: str, number: float) -> str:
        return new.emit(op, operand, new.constant(number, dtype))

    if by_tanh:
        cubic = new.emit("Add", x, by("Mul", new.emit("Mul", new.emit("Mul", x, x), x), 0.044715))
        curve = new.emit_main("Tanh", [by("Mul", cubic, sqrt(2 / pi))])
    else:
        curve = new.emit_main("Erf", [by("Div", x, sqrt(2))])
    # Halving first keeps the product within float16 wherever x is.
    return new.finish(new.emit("Mul", by("Mul", x, 0.5), by("Add", curve, 1)))


@_expands("LayerNormalization", "SimplifiedLayerNormalization")
def _layer_norm(new: Replacement) -> list[NodeProto]:
    axis, epsilon = new.attribute("axis", -1), new.attribute("epsilon", _NORM_EPSILON)
    return new.finish(*_normalised(new, new.input(0), 1, new.optional_input(2), axis, epsilon, new.node.output[1:]))


@_expands("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_layer_norm(new: Replacement) -> list[NodeProto]:
    """norm(x + skip + bias). The last of its four outputs is that sum."""
    beta, bias = ("", 3) if "Simplified" in new.node.op_type else (new.optional_input(3), 4)
    total = _plus(new, new.emit("Add", new.input(0), new.input(1)), new.optional_input(bias))
    y, *_ = _normalised(new, total, 2, beta, -1, new.attribute("epsilon", _SKIP_NORM_EPSILON), [])
    return new.finish(y, "", "", total)


def _normalised(
    new: Replacement, x: str, scale_position: int, bias: str, axis: int, epsilon: float, statistics: list[str]
) -> list[str]:
    """The result; and then, if any of `statistics` is wanted, the mean (unless simplified) and 1 / deviation."""
    centred, scale = "Simplified" not in new.node.op_type, new.input(scale_position)
    op = "LayerNormalization" if centred else "RMSNormalization"
    if schema(op, new.opset) and not any(statistics):
        return [new.emit_main(op, [x, scale, bias] if bias else [x, scale], axis=axis, epsilon=epsilon)]
    dtype, result_dtype = new.dtype(0, scale_position), new.dtype(scale_position, 0)
    wide: DType = dtype if dtype == np.float64 else np.dtype(np.float32)  # Squares overflow in float16.
    first = axis if axis < 0 else axis - new.rank(0)
    if not -limits.MAX_RANK <= first < 0:
        raise new.invalid(f"its input has no axis {axis}")
    axes = list(range(first, 0))
    x = x if wide == dtype else new.cast(x, wide)
    means = [new.emit("ReduceMean", x, axes=axes)] if centred else []
    x = new.emit("Sub", x, *means) if centred else x
    variance = new.emit("ReduceMean", new.emit("Pow", x, new.constant(2, wide)), axes=axes)
    deviation = new.emit("Sqrt", new.emit("Add", variance, new.constant(epsilon, wide)))
    y = new.emit_main("Div", [x, deviation])
    y = _plus(new, new.emit("Mul", y if wide == result_dtype else new.cast(y, result_dtype), scale), bias)
    return [y, *means, new.emit("Reciprocal", deviation)] if any(statistics) else [y]


@_expands("DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(new: Replacement) -> list[NodeProto]:
    integers = new.emit("DynamicQuantizeLinear", new.input(0))
    scale, zero = (new.new_name(f"{integers}.{part}") for part in ("scale", "zero"))
    new.nodes[-1].output.extend([scale, zero])
    operands = [integers, new.input(1), zero, new.optional_input(3)]
    return new.finish(_scaled_product(new, operands, [scale, new.input(2)], new.optional_input(4)))


@_expands("MatMulIntegerToFloat")
def _matmul_integer_to_float(new: Replacement) -> list[NodeProto]:
    operands = [new.input(0), new.input(1), new.optional_input(4), new.optional_input(5)]
    return new.finish(_scaled_product(new, operands, [new.input(2), new.input(3)], new.optional_input(6)))


def _scaled_product(new: Replacement, operands: list[str], scales: list[str], bias: str) -> str:
    sums = new.cast(new.emit_main("MatMulInteger", operands), new.dtype(2))
    return _plus(new, new.emit("Mul", sums, new.emit("Mul", *scales)), bias)


def _plus(new: Replacement, x: str, optional: str) -> str:
    return new.emit("Add", x, optional) if optional else x
