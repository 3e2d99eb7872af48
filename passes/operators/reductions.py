"""Operators that work along some axes: the others merge, or stay apart as frames."""

from __future__ import annotations

from functools import partial

from convlower.build import Builder, Tensor, View
from convlower.errors import Decline
from convlower.graph.forms import inverse, resized
from convlower.graph.ir import Node, Shape, Value
from convlower.graph.ops import REDUCTIONS, SOFTMAXES
from convlower.rules import operator_pass

from .shapes import all_known, known, out_shape

_GLOBAL_POOLS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}


@operator_pass(*REDUCTIONS)
def reduce(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    all_known(node)
    (x,), rank = xs, len(xs[0].shape)
    axes = {axis % rank for axis in node.attrs.get("axes", ())}
    if not axes and node.attrs.get("noop_with_empty_axes"):
        if node.op in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"):
            return x
        raise Decline(f"runtimes disagree on {node.op} with no axes")
    return b.reshape(b.reduce(node.op, x, axes or range(rank)), out_shape(node))


@operator_pass(*_GLOBAL_POOLS, "GlobalLpPool")
def global_pool(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    (x,) = xs
    if node.op in _GLOBAL_POOLS and not b.device.op_limits(node.op):
        return b.reduce(_GLOBAL_POOLS[node.op], x, range(2, len(x.shape)))
    return b.per_sample(
        x, lambda maps: View.of(b.emit(node.op, [b.value(maps)], (*maps.shape[:2], 1, 1), **node.attrs))
    )


@operator_pass(*SOFTMAXES)
def softmax(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Before opset 13 these take in every axis from `axis` on, so one that is not last is moved there."""
    (x,), axis = xs, node.attrs["axis"] % len(xs[0].shape)
    if "flatten" in node.attrs:
        x = b.reshape(x, (*x.shape[:axis], -1))
    if b.device.settings.opset >= 13:
        y = b.across(x, [axis], lambda value, at: b.emit(node.op, [value], value.shape or (), axis=at[0]), whole=True)
    else:
        order = [*range(axis), *range(axis + 1, len(x.shape)), axis]
        y = b.per_row(b.transpose(x, order), lambda rows, shape: b.emit(node.op, [rows], shape, axis=len(shape) - 1))
        y = b.transpose(y, inverse(order))
    return b.reshape(y, out_shape(node))


@operator_pass("ArgMax", "ArgMin", "LpNormalization", "CumSum")
def along_one_axis(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    picks = node.op.startswith("Arg")
    axis = int(known(node, 1).item()) if node.op == "CumSum" else node.attrs.get("axis", 0 if picks else -1)

    def compute(value: Value, axes: Shape) -> Value:
        shape = value.shape or ()
        if node.op == "CumSum":
            return b.emit(node.op, [value, b.constant(axes[0], name="axis")], shape, **node.attrs)
        attrs = node.attrs | {"axis": axes[0]} | ({"keepdims": 1} if picks else {})
        return b.emit(node.op, [value], resized(shape, axes[0], 1) if picks else shape, node.outputs[0].dtype, **attrs)

    return b.reshape(b.across(xs[0], [axis % len(xs[0].shape)], compute, whole=True), out_shape(node))


@operator_pass("TopK")
def top_k(b: Builder, node: Node, xs: list[Tensor]) -> list[Tensor]:
    axis, k = node.attrs.get("axis", -1) % len(xs[0].shape), b.constant(known(node, 1), name="k")

    def output(index: int, value: Value, axes: Shape) -> Value:
        shape = resized(value.shape or (), axes[0], out_shape(node)[axis])
        results = b.emit_many(node.op, [value, k], [shape, shape], None, node.attrs | {"axis": axes[0]})
        results[index].dtype = node.outputs[index].dtype
        return results[index]

    return [b.across(xs[0], [axis], partial(output, index), whole=True) for index in range(2)]
