"""Operators that the target or its opset lacks, by their definitions."""

from __future__ import annotations

from math import pi, sqrt

from convlower.build import Builder, Tensor
from convlower.graph.ir import Node
from convlower.rules import operator_pass


@operator_pass("Gelu", any_size=True)
def gelu(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """In the order that exporters write it, which vendors' compilers recognise and fuse."""
    (x,), op = xs, b.elementwise
    if node.attrs.get("approximate") == "tanh":
        curve = op("Tanh", op("Mul", op("Add", x, op("Mul", op("Mul", op("Mul", x, x), x), 0.044715)), sqrt(2 / pi)))
    else:
        curve = op("Erf", op("Div", x, sqrt(2)))
    return op("Mul", op("Mul", x, op("Add", curve, 1)), 0.5)


@operator_pass("HardSwish", any_size=True)
def hard_swish(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.elementwise("Mul", xs[0], b.elementwise("HardSigmoid", xs[0], alpha=1 / 6, beta=0.5))


@operator_pass("Mish", any_size=True)
def mish(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.elementwise("Mul", xs[0], b.elementwise("Tanh", b.elementwise("Softplus", xs[0])))


@operator_pass("Swish", any_size=True)
def swish(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    (x,), alpha = xs, node.attrs.get("alpha", 1)
    return b.elementwise("Mul", x, b.elementwise("Sigmoid", x if alpha == 1 else b.elementwise("Mul", x, alpha)))


@operator_pass("Celu", any_size=True)
def celu(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    alpha = node.attrs.get("alpha", 1.0)
    return b.elementwise("Mul", b.elementwise("Elu", b.elementwise("Div", xs[0], alpha)), alpha)


@operator_pass("GreaterOrEqual", "LessOrEqual", any_size=True)
def or_equal(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    strictly, equal = (
        b.elementwise(op, *xs, dtype=node.outputs[0].dtype) for op in (node.op.removesuffix("OrEqual"), "Equal")
    )
    return b.elementwise("Or", strictly, equal)


@operator_pass("Sum", "Mean", any_size=True)
def sum_of_many(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    total = b.tree("Add", xs, lambda: None)
    return total if node.op == "Sum" else b.elementwise("Mul", total, 1 / len(xs))
