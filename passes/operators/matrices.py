"""New layers that apply a matrix: their weights, and the Convs that hold them."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from convlower.build import Builder, Tensor
from convlower.build.floats import is_half, is_single_or_half
from convlower.errors import Decline
from convlower.geometry import Axis
from convlower.graph.forms import inverse
from convlower.graph.ir import Array
from convlower.layers import Conv, Epilogue
from convlower.layers.filters import Filters, Scales
from convlower.layers.taps import TapMask

_MOST_WEIGHTS = 1 << 22
NO_AXIS = -1  # For `stored_form`, where no one axis of the weights is that of the filters.
_LARGEST_INTEGER = 127
_ROUNDING = 2.0**-19  # Of the largest weight: what float32 arithmetic may have left in the others.


def require_small_matrix(*sizes: int) -> None:
    if prod(sizes) > _MOST_WEIGHTS:
        raise Decline(f"as a convolution it would take more than {_MOST_WEIGHTS:,} weights")


def filters_of(values: Array, like: Tensor, bias: Array | None = None) -> Filters:
    """Weights of `like`'s type. If that is quantized they are 8-bit integers, which must hold them exactly."""
    if like.quant is None:
        return Filters("weights", values.astype(like.dtype), bias=None if bias is None else bias.astype(like.dtype))
    if bias is not None and bias.any():
        raise Decline("in integers its bias would be rounded, so it cannot be added exactly")
    step = _common_step(np.unique(np.abs(values, dtype=np.float64)))
    integers = np.rint(values / step).astype(np.int8)
    return Filters("weights", integers, Scales(np.asarray(step, like.dtype), np.zeros((), np.int8)))


def _common_step(sizes: Array) -> float:
    """The largest of which all these are whole multiples, up to the largest integer."""
    largest = float(sizes.max()) or 1.0
    for count in range(1, _LARGEST_INTEGER + 1):
        multiples = sizes / largest * count
        if np.abs(multiples - np.rint(multiples)).max() <= count * _ROUNDING:
            return largest / count
    raise Decline("8-bit weights cannot hold its factors exactly")


def convolve(
    b: Builder, x: Tensor, axes: Sequence[Axis], filters: Filters, epilogue: Epilogue | None, own_zeros: bool = False
) -> Tensor:
    """Apply a new layer. Zeros among its weights are the rewrite's, unless they are the source's `own_zeros`."""
    if not is_single_or_half(x):
        raise Decline("convolutions take float32 and float16 only")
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
    return b.apply(conv.with_headroom(b.site.data) if is_half(b, x) else conv, x)


def dense(
    b: Builder, x: Tensor, axis: int, filters: Filters, epilogue: Epilogue | None, own_zeros: bool = False
) -> Tensor:
    """The axis becomes the channels of a 1x1 Conv. `filters` holds the matrix, `[outputs, inputs]`."""

    def on_maps(maps: Tensor) -> Tensor:
        return convolve(b, maps, [Axis(size) for size in maps.shape[2:]], filters.reshaped((1, 1)), epilogue, own_zeros)

    if axis == 1 and len(x.shape) > 2 and x.shape[0] in b.device.target.tensor.batch:
        return b.per_position(x, on_maps)
    order = (axis, *(other for other in range(len(x.shape)) if other != axis))
    first = b.transpose(x, order)
    positions = first.shape[1:] or (1,)
    y = b.per_position(b.reshape(first, (1, x.shape[axis], *positions)), on_maps)
    return b.transpose(b.reshape(y, (len(filters.values), *first.shape[1:])), inverse(order))
