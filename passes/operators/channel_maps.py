"""Operators that mix or scale channels, as convolutions with the same weights."""

from __future__ import annotations

from dataclasses import replace
from math import prod

import numpy as np

from convlower.build import Builder, Tensor
from convlower.build.constants import data_of
from convlower.build.declines import DoesNotApply
from convlower.build.floats import inverse_factors, keeps_digits
from convlower.errors import Decline
from convlower.geometry import Axis, TransposedAxis
from convlower.graph.ir import Array, Node, Shape, Value
from convlower.layers import Epilogue
from convlower.layers.filters import Filters
from convlower.layers.quantization import stored_form
from convlower.rules import operator_pass

from .matrices import NO_AXIS, convolve, dense, filters_of, require_small_matrix
from .norms import batch_norm_terms
from .shapes import out_shape

_MOST_MOVED_CHANNELS = 256  # A one-hot Conv does this many multiplications for each element that it moves.


@operator_pass("Gemm", "MatMul", substitute=True, finishes=True)
def product_as_conv(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """With a constant matrix on one side, the axis that is summed over is the channels of a 1x1 Conv."""
    left = _transposed(b, xs[0]) if node.attrs.get("transA") else xs[0]
    right = _transposed(b, xs[1]) if node.attrs.get("transB") else xs[1]
    if node.operands[1].constant:
        x, axis = left, len(left.shape) - 1
        filters = _matrix(node.operands[1], outputs_first=bool(node.attrs.get("transB")))
    elif node.operands[0].constant:
        x, axis = right, max(len(right.shape) - 2, 0)
        filters = _matrix(node.operands[0], outputs_first=not node.attrs.get("transA"))
    else:
        raise Decline("both of its operands are computed at run time, and a Conv's weights are constant")
    alpha, beta = node.attrs.get("alpha", 1), node.attrs.get("beta", 1)
    filters = replace(filters, values=_times(b, x, filters.values, alpha))

    def product(filters: Filters, epilogue: Epilogue | None) -> Tensor:
        return b.reshape(dense(b, x, axis, filters, epilogue, own_zeros=True), out_shape(node))

    if len(xs) < 3 or beta == 0:
        return product(filters, b.site.epilogue)
    addend, rank = node.operands[2], len(xs[2].shape)
    if addend.constant and node.operands[1].constant and prod(xs[2].shape[:-1]) == 1:
        numbers, scales = stored_form(addend, filter_axis=rank - 1)
        bias = np.resize(_times(b, x, numbers, beta), len(filters.values))
        return product(replace(filters, bias=bias, bias_scales=scales), b.site.epilogue)
    if b.site.quantized:
        raise Decline("in integers, what it adds must be one constant for each column")
    return b.elementwise("Add", product(filters, None), xs[2] if beta == 1 else b.elementwise("Mul", xs[2], beta))


def _transposed(b: Builder, x: Tensor) -> Tensor:
    """Its last two axes, if it has so many."""
    axes = list(range(len(x.shape)))
    return b.transpose(x, axes[:-2] + axes[-2:][::-1])


def _matrix(weights: Value, outputs_first: bool) -> Filters:
    shape = weights.shape or ()
    if set(shape[:-2]) - {1}:
        raise Decline("it has a matrix for each sample")
    if len(shape) == 1:
        values, scales = stored_form(weights, filter_axis=NO_AXIS)
        return Filters.stored(weights.name, values[None], scales, None, None)
    values, scales = stored_form(weights, filter_axis=len(shape) - (2 if outputs_first else 1))
    matrix = values.reshape(shape[-2:])
    return Filters.stored(weights.name, matrix if outputs_first else matrix.T, scales, None, None)


def _times(b: Builder, x: Tensor, numbers: Array, factor: float) -> Array:
    if factor == 1:
        return numbers
    scaled = numbers.astype(np.float64) * factor
    if numbers.dtype.kind != "f" or (scaled.any() and not keeps_digits(b, x, np.abs(scaled).max())):
        raise Decline("its alpha or beta cannot be multiplied into weights of this type without loss")
    return scaled.astype(numbers.dtype)


@operator_pass("Add", "BatchNormalization", "Div", "Mul", "Neg", "Sub", substitute=True, finishes=True)
def scale_as_conv(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """`x * gain + shift`, with one of each for a channel, is a depthwise Conv of one tap."""
    x, gain, shift = _affine(b, node, xs)
    if x.shape != out_shape(node) or len(x.shape) < 2 or not np.isfinite([gain.max(), gain.min(), shift.sum()]).all():
        raise DoesNotApply
    gain, shift = (np.resize(each, x.shape[1]) for each in (gain, shift))
    filters = filters_of(gain.reshape(-1, 1, 1, 1), x, shift if shift.any() else None)
    return b.per_position(
        x, lambda maps: convolve(b, maps, list(map(Axis, maps.shape[2:])), filters, b.site.epilogue, own_zeros=True)
    )


def _affine(b: Builder, node: Node, xs: list[Tensor]) -> tuple[Tensor, Array, Array]:
    one, zero = np.ones(1), np.zeros(1)
    if node.op == "Neg":
        return xs[0], -one, zero
    if node.op == "BatchNormalization":
        offset, gain, shift = batch_norm_terms(b, node, xs)
        if offset.any():
            raise Decline("its mean is too large to fold into a bias without losing digits")
        return xs[0], gain, shift
    constant_first = data_of(xs[0]) is not None
    x, other = reversed(xs) if constant_first else xs
    if (data := data_of(other)) is None or not _varies_by_channel_only(data.shape, len(x.shape)):
        raise DoesNotApply
    c = data.ravel().astype(np.float64)
    if node.op == "Div":
        if constant_first or (inverses := inverse_factors(b, x, c)) is None:
            raise DoesNotApply
        return x, inverses, zero
    if node.op == "Sub":
        return (x, -one, c) if constant_first else (x, one, -c)
    return (x, one, c) if node.op == "Add" else (x, c, zero)


def _varies_by_channel_only(shape: Shape, rank: int) -> bool:
    """When it is broadcast to a tensor of that rank."""
    return all(size == 1 or axis == 1 for axis, size in enumerate(shape, rank - len(shape)))


@operator_pass("Add", "Sub", substitute=True, finishes=True)
def sum_as_conv(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """x + y = conv(concat(x, y), [I I])"""
    x, y = xs
    if x.shape != y.shape or len(x.shape) < 2 or x.quant != y.quant:
        raise DoesNotApply
    require_small_matrix(2, x.shape[1], x.shape[1])
    identity = np.eye(x.shape[1])
    matrix = np.hstack([identity, -identity if node.op == "Sub" else identity])
    return dense(b, b.concat([x, y], 1), 1, filters_of(matrix, x), b.site.epilogue)


@operator_pass("DepthToSpace", "SpaceToDepth", substitute=True, finishes=True)
def by_one_hot_conv(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Each tap of a block goes to a channel of its own: by a Conv to the deep side, by a ConvTranspose from it."""
    (x,), block = xs, node.attrs["blocksize"]
    deep = max(x.shape[1], out_shape(node)[1])
    require_small_matrix(deep, deep)
    if node.attrs.get("mode") == "CRD":
        one_hot = np.eye(deep).reshape(deep, -1, block, block)
    else:
        one_hot = np.eye(deep).reshape(deep, block, block, -1).transpose(0, 3, 1, 2)
    if node.op == "SpaceToDepth":
        return convolve(b, x, [Axis(n, block, block) for n in x.shape[2:]], filters_of(one_hot, x), b.site.epilogue)
    axes = [TransposedAxis(size, block, block) for size in x.shape[2:]]
    return convolve(b, x, axes, filters_of(one_hot.swapaxes(0, 1), x), b.site.epilogue)


@operator_pass("Transpose", substitute=True, finishes=True)
def transpose_as_conv(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """If the last axes stay where they are, the others are channels that a one-hot Conv puts in their new order."""
    (x,), perm = xs, tuple(node.attrs.get("perm") or reversed(range(len(xs[0].shape))))
    moved = max((at + 1 for at, axis in enumerate(perm) if at != axis), default=0)
    channels = prod(x.shape[:moved])
    if not 1 < channels <= _MOST_MOVED_CHANNELS:
        raise DoesNotApply
    order = np.arange(channels).reshape(x.shape[:moved]).transpose(perm[:moved]).ravel()
    y = dense(b, b.reshape(x, (1, channels, -1)), 1, filters_of(np.eye(channels)[order], x), b.site.epilogue)
    return b.reshape(y, out_shape(node))
