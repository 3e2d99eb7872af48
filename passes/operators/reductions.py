"""Operators that work along some axes: the others merge, or stay apart as frames."""

from __future__ import annotations

from math import prod

from convlower.build import Builder, Joined, Tensor, View
from convlower.build.tensors import inverse, resized
from convlower.errors import Decline
from convlower.graph.ir import Node, Shape, Value
from convlower.graph.signatures import REDUCTIONS, SOFTMAXES
from convlower.rules import operator_pass

from .shapes import all_known, known, out_shape, tiled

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
    order = list(range(len(x.shape)))
    if b.device.settings.opset < 13:
        order.append(order.pop(axis))

    def compute(value: Value, axes: Shape) -> Value:
        return b.emit(node.op, [value], value.shape or (), axis=axes[0])

    moved = b.transpose(x, order)
    y = b.across(
        moved if order == sorted(order) and not isinstance(x, View) else b.plain(moved),
        [order.index(axis)],
        compute,
        whole=True,
    )
    return b.reshape(b.transpose(y, inverse(order)), out_shape(node))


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


@operator_pass("MatMul")
def matmul(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Leading axes merge: into rows where the right side is one matrix, and otherwise into one batch axis."""
    left, right = (
        b.reshape(x, shape) if len(x.shape) == 1 else x for x, shape in zip(xs, [(1, -1), (-1, 1)], strict=True)
    )
    inner, columns = right.shape[-2:]
    if prod(right.shape[:-2]) == 1:
        weights = b.value(right, (inner, columns))

        def product(x: Tensor) -> Tensor:
            if isinstance(x, Joined) and x.axis < len(x.shape) - 1:
                return b.concat(list(map(product, x.parts)), x.axis)
            rows = next((each for each in b.carriers(x.shape) if each[-1] == inner), (prod(x.shape[:-1]), inner))
            y = b.emit("MatMul", [b.value(x, rows), weights], (*rows[:-1], columns))
            return View(y, (*x.shape[:-1], columns))

        return b.reshape(product(left), out_shape(node))
    rank = max(len(left.shape), len(right.shape))
    leading = [(1,) * (rank - len(x.shape)) + x.shape[:-2] for x in (left, right)]
    batch = tuple(map(max, *leading))
    operands = [
        b.value(x, (1, 1, *x.shape[-2:]))
        if prod(own) == 1
        else b.value(tiled(b, x, batch + x.shape[-2:]), (1, prod(batch), *x.shape[-2:]))
        for x, own in zip((left, right), leading, strict=True)
    ]
    return View(b.emit("MatMul", operands, (1, prod(batch), left.shape[-2], columns)), out_shape(node))
