"""Operators that work along some axes: the others merge, or stay apart as frames."""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from math import prod

from convlower.build import Builder, Tensor, View
from convlower.build.declines import DoesNotApply, RoundedSteps
from convlower.build.pooling import POOLED, reduce_by_pool
from convlower.build.trials import by_trial
from convlower.errors import Decline
from convlower.graph.forms import inverse, resized
from convlower.graph.ir import Node, Shape, Value
from convlower.graph.ops import REDUCTIONS, SOFTMAXES
from convlower.rules import operator_pass

from .precision import narrowed, widened
from .shapes import constant_operand, out_shape, require_no_computed_operands

_GLOBAL_POOLS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}


@operator_pass(*REDUCTIONS)
def reduce(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    if (axes := reduced_axes(node)) or not node.attrs.get("noop_with_empty_axes"):
        return b.reshape(b.reduce(node.op, xs[0], axes), out_shape(node))
    if node.op in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"):
        return xs[0]
    raise Decline(f"runtimes disagree on {node.op} with no axes")


@operator_pass(*POOLED, *_GLOBAL_POOLS, substitute=True, finishes=True)
def by_pool(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return _by_pool(b, node, xs[0])


@operator_pass("GlobalMaxPool", "ReduceMax", "ReduceMin", substitute=True, finishes=True)
def by_halving_pools(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Repeating the edge changes no extreme, and makes each axis a power of two, which small pools halve evenly."""
    sizes = {axis: xs[0].shape[axis] for axis in reduced_axes(node)}
    pads = {axis: (0, (1 << (size - 1).bit_length()) - size) for axis, size in sizes.items()}
    if not any(end for _, end in pads.values()):
        raise DoesNotApply
    return _by_pool(b, node, b.pad(xs[0], pads, "edge"))


def _by_pool(b: Builder, node: Node, x: Tensor) -> Tensor:
    op = _GLOBAL_POOLS.get(node.op, node.op)
    if node.op in ("ReduceMax", "ReduceMin") and not b.site.data.finite and b.device.op_limits(node.op) is not None:
        raise Decline("its input can be infinite, and some pools turn a window of -inf into a finite number")
    return b.reshape(reduce_by_pool(b, op, x, reduced_axes(node), b.site.epilogue), out_shape(node))


@operator_pass("ReduceL1", "ReduceL2", "ReduceSumSquare", substitute=True)
def norm_expanded(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """No square is larger than their sum, but the sum may be far larger than its root."""
    if b.site.quantized:
        raise RoundedSteps
    if xs[0].dtype.kind != "f" or not (axes := reduced_axes(node)):
        raise Decline(f"only a {node.op} of floats, over at least one axis, can be expanded")
    x = widened(b, xs[0]) if node.op == "ReduceL2" else xs[0]
    terms = b.elementwise("Abs", x) if node.op == "ReduceL1" else b.elementwise("Mul", x, x)
    total = b.reduce("ReduceSum", terms, axes)
    if node.op == "ReduceL2":
        total = narrowed(b, b.elementwise("Sqrt", total), xs[0])
    return b.reshape(total, out_shape(node))


def reduced_axes(node: Node) -> list[int]:
    require_no_computed_operands(node)
    rank = len(node.operands[0].shape or ())
    if node.op in _GLOBAL_POOLS:
        return list(range(2, rank))
    named = sorted({axis % rank for axis in node.attrs.get("axes", ())})
    return named if named or node.attrs.get("noop_with_empty_axes") else list(range(rank))


@operator_pass(*_GLOBAL_POOLS, "GlobalLpPool")
def global_pool(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.per_sample(
        xs[0], lambda maps: View.of(b.emit(node.op, [b.value(maps)], (*maps.shape[:2], 1, 1), **node.attrs))
    )


@operator_pass(*_GLOBAL_POOLS, substitute=True)
def as_reduction(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.reduce(_GLOBAL_POOLS[node.op], xs[0], reduced_axes(node))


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
    axis = int(constant_operand(node, 1).item()) if node.op == "CumSum" else node.attrs.get("axis", 0 if picks else -1)

    def compute(value: Value, axes: Shape) -> Value:
        shape = value.shape or ()
        if node.op == "CumSum":
            return b.emit(node.op, [value, b.constant(axes[0], name="axis")], shape, **node.attrs)
        attrs = node.attrs | {"axis": axes[0]} | ({"keepdims": 1} if picks else {})
        return b.emit(node.op, [value], resized(shape, axes[0], 1) if picks else shape, node.outputs[0].dtype, **attrs)

    return b.reshape(b.across(xs[0], [axis % len(xs[0].shape)], compute, whole=True), out_shape(node))


@operator_pass(*SOFTMAXES, *REDUCTIONS, "ArgMax", "ArgMin", substitute=True)
def on_another_axis(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Some NPUs work along the rows only, or the channels, or the columns."""
    (x, *_), is_reduction = xs, node.op in REDUCTIONS
    axes = reduced_axes(node) if is_reduction else [node.attrs.get("axis", 0) % len(x.shape)]
    flattens = node.op in SOFTMAXES and ("flatten" in node.attrs or b.device.settings.opset < 13)
    if not b.device.runs(node.op) or flattens or not axes or axes[-1] - axes[0] >= len(axes):
        raise DoesNotApply
    outer, length, inner = (prod(x.shape[a:z]) for a, z in pairwise([0, axes[0], axes[-1] + 1, len(x.shape)]))
    result_length = length if node.op in SOFTMAXES else 1

    def along(b: Builder, perm: Shape) -> Tensor:
        maps, axis = b.transpose(b.reshape(x, (1, outer, length, inner)), perm), perm.index(2)
        attrs = node.attrs | ({"axes": (axis,)} if is_reduction else {"axis": axis})
        attrs |= {} if node.op in SOFTMAXES else {"keepdims": 1}
        y = b.emit(node.op, [b.value(maps)], resized(maps.shape, axis, result_length), node.outputs[0].dtype, **attrs)
        return b.reshape(b.contiguous(b.transpose(View.of(y), inverse(perm))), out_shape(node))

    return by_trial(b, [partial(along, perm=perm) for perm in ((0, 1, 2, 3), (0, 2, 1, 3), (0, 1, 3, 2))])


@operator_pass("TopK")
def top_k(b: Builder, node: Node, xs: list[Tensor]) -> list[Tensor]:
    axis, k = node.attrs.get("axis", -1) % len(xs[0].shape), b.constant(constant_operand(node, 1), name="k")

    def output(index: int, value: Value, axes: Shape) -> Value:
        shape = resized(value.shape or (), axes[0], out_shape(node)[axis])
        results = b.emit_many(node.op, [value, k], [shape, shape], None, node.attrs | {"axis": axes[0]})
        results[index].dtype = node.outputs[index].dtype
        return results[index]

    return [b.across(xs[0], [axis], partial(output, index), whole=True) for index in range(2)]
