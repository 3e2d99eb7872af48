"""One convolution node, computed the way the hardware does it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convlower import profile
from convlower.graph.ir import Array, Node
from convlower.layers import Conv, windows
from convlower.simulator.lanes import Lanes
from convlower.simulator.rounds import Sweep, sweep
from convlower.simulator.streams import Packed, Stream, weight_stream
from convlower.verification.comparison import peak

_ONE_MULTIPLIER = profile.MacArray(input_lanes=1, output_lanes=1)  # For a profile that describes no array.
# Where the integer operators have their input's zero point, their weights, and those weights' zero point.
_INTEGER_OPERANDS = {"ConvInteger": (2, 1, 3), "QLinearConv": (2, 3, 5)}


class Computed(NamedTuple):
    output: Array
    sweep: Sweep
    lanes: Lanes
    weights: int  # How many were loaded.
    largest_product: float


def convolve(
    node: Node, conv: Conv, operands: Sequence[Array | None], array: profile.MacArray | None, packed: Packed
) -> Computed:
    """`operands` are the node's inputs, by position."""
    given = {position: operand for position, operand in enumerate(operands) if operand is not None}
    x, dense = _factors(node, conv, given)
    array = array or _ONE_MULTIPLIER
    weights: Array | Stream = dense
    if (array.zero_skip or packed) and (stream := weight_stream(node, conv, packed)):
        weights = stream if array.zero_skip else stream.expanded(conv)
    lanes = Lanes(conv, array, weights)
    done = sweep(conv, x, lanes.multiply)
    output = np.ascontiguousarray(_finished(node, done.sums, given))
    return Computed(output, done, lanes, dense.size, peak(x) * peak(dense))


def _factors(node: Node, conv: Conv, given: dict[int, Array]) -> tuple[Array, Array]:
    """The input, and the weights as `[out, in/groups, taps]`, in the accumulator's type and with zero at 0."""
    x, weights = given[0], given[1]
    if node.op in _INTEGER_OPERANDS:
        x_zero, weight, weight_zero = _INTEGER_OPERANDS[node.op]
        # float64 holds a 32-bit accumulator exactly, and multiplies far faster than integers do.
        x = x.astype(np.float64) - given.get(x_zero, 0)
        weights = given[weight].astype(np.float64) - _by_filter(given.get(weight_zero, 0), x.ndim - 1)
    else:
        x, weights = np.asarray(x, np.float32), np.asarray(weights, np.float32)
    if conv.transposed:
        weights = windows.swap_channel_axes(weights, conv.groups)
    return x, weights.reshape(conv.out_channels, conv.group_in, -1)


def _finished(node: Node, sums: Array, given: dict[int, Array]) -> Array:
    """The accumulators with their bias, in the output's type."""
    spatial = sums.ndim - 2
    if node.op == "ConvInteger":
        return sums.astype(np.int32)
    if node.op != "QLinearConv":
        return np.asarray(sums + _by_filter(given.get(2, np.float32(0)), spatial), given[0].dtype)
    scale, zero = _by_filter(given[1] * given[4] / given[6], spatial), given[7]
    levels = np.rint((sums + _by_filter(given.get(8, 0), spatial)).astype(np.float32) * scale) + zero
    return np.asarray(levels.clip(np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max), zero.dtype)


def _by_filter(values: Array | float | np.generic, trailing_axes: int) -> Array:
    return np.reshape(values, (-1, *[1] * trailing_axes))
