"""A matrix along one axis of a tensor, and the convolutions that apply it.

dense   the axis becomes the channels of a 1x1 Conv
window  a matrix whose rows repeat, each time shifted, is a depthwise Conv with a filter for each row of a period
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np

from convlower.build import Builder, Tensor
from convlower.errors import Decline
from convlower.geometry import Axis, ceil_div
from convlower.graph.forms import inverse
from convlower.graph.ir import Array
from convlower.layers import Conv, Epilogue
from convlower.layers.filters import Filters, Scales
from convlower.layers.taps import TapMask

MOST_WEIGHTS = 1 << 22
_LONGEST_PERIOD = 16
_COORDINATE_ERROR = 2.0**-22  # A Resize finds its weights from float32 coordinates, so they drift with the position.
_LARGEST_INTEGER = 127


def require_small_matrix(*sizes: int) -> None:
    if prod(sizes) > MOST_WEIGHTS:
        raise Decline(f"as a convolution it would take more than {MOST_WEIGHTS:,} weights")


def filters_of(values: Array, like: Tensor, bias: Array | None = None) -> Filters:
    """Weights of `like`'s type. If that is quantized they are 8-bit integers, which must hold them exactly."""
    if like.quant is None:
        return Filters("weights", values.astype(like.dtype), bias=None if bias is None else bias.astype(like.dtype))
    sizes = np.unique(np.abs(values[values != 0])).astype(np.float64) if values.any() else np.ones(1)
    steps = (sizes[-1] / count for count in range(1, _LARGEST_INTEGER + 1))
    step = next((each for each in steps if np.allclose(sizes / each, np.rint(sizes / each), 0, 1e-4)), None)
    if step is None or (bias is not None and bias.any()):
        raise Decline("8-bit weights cannot hold its factors exactly")
    integers = np.rint(values / step).astype(np.int8)
    return Filters("weights", integers, Scales(np.asarray(step, like.dtype), np.zeros((), np.int8)))


def convolve(
    b: Builder, x: Tensor, axes: Sequence[Axis], filters: Filters, epilogue: Epilogue | None, own_zeros: bool = False
) -> Tensor:
    """Apply a new layer. Zeros among its weights are the rewrite's, unless they are the source's `own_zeros`."""
    if x.dtype.kind != "f":
        raise Decline("convolutions take floats only")
    outputs, group_in = filters.values.shape[:2]
    groups, finite = x.shape[1] // group_in, b.site.data.finite
    conv = Conv(
        batch=x.shape[0],
        groups=groups,
        group_in=group_in,
        group_out=outputs // groups,
        axes=tuple(axes),
        quantized=x.quant is not None,
        finite_input=finite,
        epilogue=epilogue,
        filters=filters,
        tap_mask=TapMask.of(filters.used_taps) if finite else None,
        zero_filled=not own_zeros and not filters.values.all(),
    )
    in_half = x.quant is None and b.device.computes_in_half(x.dtype)
    return b.apply(conv.with_headroom(b.site.data) if in_half else conv, x)


def dense(
    b: Builder, x: Tensor, axis: int, filters: Filters, epilogue: Epilogue | None, own_zeros: bool = False
) -> Tensor:
    """`filters` holds the matrix, `[outputs, inputs]`."""

    def on_maps(maps: Tensor) -> Tensor:
        return convolve(b, maps, [Axis(size) for size in maps.shape[2:]], filters.reshaped((1, 1)), epilogue, own_zeros)

    if axis == 1 and len(x.shape) > 2 and x.shape[0] in b.device.target.tensor.batch:
        return b.per_position(x, on_maps)
    order = (axis, *(other for other in range(len(x.shape)) if other != axis))
    first = b.transpose(x, order)
    y = b.per_position(b.reshape(first, (1, *first.shape, 1)[: max(len(order) + 1, 3)]), on_maps)
    return b.transpose(b.reshape(y, (len(filters.values), *first.shape[1:])), inverse(order))


@dataclass(frozen=True)
class Window:
    """A matrix as a sliding window, each step of which gives the outputs of one period."""

    axis: Axis
    taps: Array  # `[period, kernel]`
    border: Literal["constant", "edge"]

    @classmethod
    def of(cls, matrix: Array) -> Window:
        """The shortest period that gives the matrix. At worst that is the whole of it, in one step."""
        outputs, inputs = matrix.shape
        for period in range(1, min(_LONGEST_PERIOD, outputs // 2) + 1):
            for stride in {period * inputs // outputs, ceil_div(period * inputs, outputs)} - {0}:
                if window := cls._repeating(matrix, period, stride):
                    return window
        return cls(Axis(inputs, inputs), matrix, "constant")

    @classmethod
    def _repeating(cls, matrix: Array, period: int, stride: int) -> Window | None:
        """The middle period is the furthest from both borders, so it is taken as the pattern."""
        outputs, inputs = matrix.shape
        step = (outputs // period - 1) // 2
        rows, error = matrix[step * period :][:period], inputs * _COORDINATE_ERROR
        used = np.flatnonzero(np.abs(rows).max(axis=0) > error)
        if not used.size:
            return None
        taps = rows[:, used[0] : used[-1] + 1]
        axis = Axis(inputs, taps.shape[1], stride, 1, step * stride - int(used[0]))
        windows = (cls(axis.with_outputs(ceil_div(outputs, period)), taps, each) for each in ("constant", "edge"))
        return next((each for each in windows if np.allclose(each._matrix(outputs), matrix, 0, error)), None)

    def _matrix(self, outputs: int) -> Array:
        axis, rows = self.axis, np.arange(outputs)
        matrix = np.zeros((outputs, axis.size), self.taps.dtype)
        steps, phases = np.divmod(rows, len(self.taps))
        for tap in range(axis.kernel):
            places = steps * axis.stride + tap - axis.pad_begin
            inside = np.clip(places, 0, axis.size - 1)
            matrix[rows, inside] += self.taps[phases, tap] * (self.border == "edge" or places == inside)
        return matrix
