"""Reductions as pools whose windows are whole axes. The rules for pools then fit those to the device."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import groupby
from math import prod
from typing import TYPE_CHECKING

from convlower.build.declines import RoundedSteps
from convlower.build.floats import are_powers_of_two, is_single_or_half, keeps_digits
from convlower.build.nodes import quantized_number
from convlower.build.quantization import apply_epilogue
from convlower.errors import Decline
from convlower.geometry import Axis
from convlower.graph.forms import Tensor, View
from convlower.graph.ir import Shape
from convlower.layers import Epilogue, Pool, PoolKind

if TYPE_CHECKING:
    from convlower.build.builder import Builder

POOLED = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")


def reduce_by_pool(b: Builder, op: str, x: Tensor, axes: Collection[int], epilogue: Epilogue | None = None) -> Tensor:
    """The axes are kept. A minimum is `-max(-x)`, and a sum is a multiple of the mean."""
    count = prod(x.shape[axis] for axis in axes)
    if not is_single_or_half(x):
        raise Decline("pools take float32 and float16 only")
    if count == 1:
        return apply_epilogue(b, x, epilogue)
    if op == "ReduceMean":
        return _pooled(b, "mean", x, axes, epilogue)
    if op == "ReduceSum":
        last_bit_lost = b.site.jumps_next and not are_powers_of_two(count)  # A count of 3 could be cast to 2.
        if b.site.quantized or last_bit_lost or not keeps_digits(b, x, count):
            raise Decline("as a mean times a count, the sum would lose digits")
        return b.elementwise("Mul", _pooled(b, "mean", x, axes, None), count)
    if op == "ReduceMax":
        return apply_epilogue(b, _pooled(b, "max", x, axes, None), epilogue)
    return apply_epilogue(b, _negated(b, _pooled(b, "max", _negated(b, x), axes, None)), epilogue)


def _negated(b: Builder, x: Tensor) -> Tensor:
    if x.quant is None:
        return b.elementwise("Neg", x)
    minus_one = View.of(quantized_number(b, -1, x.quant, x.dtype))
    return b.fake_quantize(b.elementwise("Mul", x, minus_one), x.quant.mirrored())


def _pooled(b: Builder, kind: PoolKind, x: Tensor, axes: Collection[int], epilogue: Epilogue | None) -> Tensor:
    steps = list(_steps(x.shape, axes))
    if kind == "mean" and len(steps) > 1 and b.site.quantized:
        raise RoundedSteps
    reduced = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    for step in steps:
        (batch, channels, *sizes), kernel = step
        pool = Pool(
            batch=batch,
            groups=channels,
            axes=tuple(map(Axis, sizes, kernel)),
            kind=kind,
            quantized=x.quant is not None,
            finite_input=b.site.data.finite,
            epilogue=epilogue if step is steps[-1] else None,
        )
        x = b.apply(pool, b.reshape(x, pool.in_shape))
    return b.reshape(x, reduced)


def _steps(shape: Shape, axes: Collection[int]) -> Iterator[tuple[Shape, Shape]]:
    """The input's shape and the kernel of each pool: one over a map's own axes, or one for each run of axes."""
    if min(axes) >= 2:
        yield shape, tuple(size if axis in axes else 1 for axis, size in enumerate(shape))[2:]
        return
    outer, inner = 1, prod(shape)
    for is_reduced, run in groupby((axis for axis, size in enumerate(shape) if size > 1), lambda axis: axis in axes):
        length = prod(shape[axis] for axis in run)
        inner //= length
        if is_reduced:
            yield (1, outer, length, inner), (length, 1)
        else:
            outer *= length
