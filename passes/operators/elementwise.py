"""Elementwise operators run on whatever form their operands have: per frame, or on merged axes."""

from __future__ import annotations

from typing import Any

from onnx import helper

from convlower.build import Builder, Tensor
from convlower.build.arithmetic import broadcast, one_operator
from convlower.build.identities import IDENTITIES, restated
from convlower.errors import Decline
from convlower.graph.ir import Node
from convlower.graph.ops import ELEMENTWISE, QDQ
from convlower.rules import operator_pass


@operator_pass(*ELEMENTWISE)
def elementwise(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    if None in node.inputs:
        raise Decline(f"a {node.op} with one computed bound is not handled")
    if node.op == "Clip":
        return _with_scalars(b, node, xs, node.attrs)
    return one_operator(b, node.op, *xs, dtype=node.outputs[0].dtype, **node.attrs)


@operator_pass(*IDENTITIES, any_size=True, substitute=True)
def by_identity(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return restated(b, node.op, xs, node.attrs)


@operator_pass(*QDQ)
def quantize(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    x, *params = xs
    dtype = node.outputs[0].dtype
    if node.operands[1].size == 1:
        attrs = {name: value for name, value in node.attrs.items() if name != "axis"}
        return _with_scalars(b, node, xs, attrs | {"domain": node.domain})
    if node.attrs.get("block_size"):
        raise Decline("block-quantized tensors are not handled")
    operands = [b.value(each) for each in params]
    return b.across(
        x,
        [node.attrs.get("axis", 1) % len(x.shape)],
        lambda value, axes: b.emit(
            node.op, [value, *operands], value.shape or (), dtype, domain=node.domain, **node.attrs | {"axis": axes[0]}
        ),
        whole=True,
    )


@operator_pass("CastLike", any_size=True)
def cast_like(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.elementwise(
        "Cast", xs[0], dtype=xs[1].dtype, to=helper.np_dtype_to_tensor_dtype(xs[1].dtype), **node.attrs
    )


def _with_scalars(b: Builder, node: Node, xs: list[Tensor], attrs: dict[str, Any]) -> Tensor:
    """For an operator whose later operands must be scalars, which may not be given the first one's rank."""
    scalars, dtype = [b.value(each) for each in xs[1:]], node.outputs[0].dtype
    return broadcast(b, xs[:1], lambda values, shape: b.emit(node.op, [*values, *scalars], shape, dtype, **attrs))
