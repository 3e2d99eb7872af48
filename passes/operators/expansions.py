"""Operators that the target or its opset lacks, by their definitions."""

from __future__ import annotations

from math import pi, sqrt

from convlower.build import Builder, Tensor
from convlower.build.floats import is_half
from convlower.graph.ir import Node
from convlower.rules import operator_pass

from .precision import saturated

# Past these, the curves equal their limits to the last digit of a float32.
_FLAT_GELU = 10.0
_FLAT_SIGMOID = _FLAT_EXP = 104.0


@operator_pass("Gelu", any_size=True)
def gelu(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """In an order that exporters write, which vendors' compilers fuse. Halving comes first, so nothing exceeds `x`."""
    (x,), op = xs, b.elementwise
    if node.attrs.get("approximate") == "tanh":
        t = saturated(b, x, _FLAT_GELU)
        cubic = op("Add", t, op("Mul", op("Pow", t, 3), 0.044715))
        curve = op("Tanh", op("Mul", cubic, sqrt(2 / pi)))
    else:
        curve = op("Erf", op("Div", x, sqrt(2)))
    return op("Mul", op("Mul", x, 0.5), op("Add", curve, 1))


@operator_pass("HardSwish", any_size=True)
def hard_swish(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.elementwise("Mul", xs[0], b.elementwise("HardSigmoid", xs[0], alpha=1 / 6, beta=0.5))


@operator_pass("Mish", any_size=True)
def mish(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.elementwise("Mul", xs[0], b.elementwise("Tanh", b.elementwise("Softplus", xs[0])))


@operator_pass("Swish", any_size=True)
def swish(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    (x,), alpha = xs, node.attrs.get("alpha", 1)
    argument = saturated(b, x, _FLAT_SIGMOID / abs(alpha)) if abs(alpha) > 1 else x
    if alpha != 1:
        argument = b.elementwise("Mul", argument, alpha)
    return b.elementwise("Mul", x, b.elementwise("Sigmoid", argument))


@operator_pass("Celu", any_size=True)
def celu(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    (x,), op, alpha = xs, b.elementwise, node.attrs.get("alpha", 1.0)
    if not is_half(b, x) or not 0 < alpha < 1:
        return op("Mul", op("Elu", op("Div", x, alpha)), alpha)
    # Dividing by alpha would overflow, so the straight part goes round it.
    curved = op("Clip", x, min=-_FLAT_EXP * alpha, max=0.0)
    return op("Add", op("Relu", x), op("Mul", op("Elu", op("Div", curved, alpha)), alpha))


@operator_pass("GreaterOrEqual", "LessOrEqual", any_size=True)
def or_equal(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    strictly, equal = (
        b.elementwise(op, *xs, dtype=node.outputs[0].dtype) for op in (node.op.removesuffix("OrEqual"), "Equal")
    )
    return b.elementwise("Or", strictly, equal)


@operator_pass("Sum", any_size=True)
def sum_of_many(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Some of the terms may add up to more than all do, so in float16 they are scaled down first."""
    if len(xs) <= 2 or not is_half(b, xs[0]):
        return b.combine("Add", xs)
    headroom = 1 << (len(xs) - 1).bit_length()
    return b.elementwise("Mul", b.combine("Add", [b.elementwise("Mul", x, 1 / headroom) for x in xs]), headroom)


@operator_pass("Mean", any_size=True)
def mean_of_many(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Each term is scaled before it is added, so no sum is larger than the largest term."""
    return b.combine("Add", [b.elementwise("Mul", x, 1 / len(xs)) for x in xs])
