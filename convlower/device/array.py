"""How a convolution fills the multiplier array."""

from __future__ import annotations

from dataclasses import replace
from math import prod

import numpy as np

from convlower.geometry import UNKNOWN, ceil_div
from convlower.graph.ir import Array
from convlower.layers import Conv
from convlower.profile import MacArray


def positions(conv: Conv) -> int:
    """How many times each tap is applied."""
    return conv.batch * prod((conv.in_shape if conv.transposed else conv.out_shape)[2:])


def at_one_position(conv: Conv) -> Conv:
    """The layer for one sample and one output along each symbolic axis: what its work is a multiple of."""
    axes = tuple(axis.strip(1) if axis.dynamic else axis for axis in conv.axes)
    if conv.transposed:
        axes = tuple(replace(axis, size=1) if axis.dynamic else axis for axis in conv.axes)
    return replace(conv, batch=1 if conv.batch == UNKNOWN else conv.batch, axes=axes)


def compute_cycles(conv: Conv, array: MacArray, nonzero: Array | None = None) -> int:
    """`nonzero` marks the weights that are not skipped, as `[out, in/groups, taps]`."""
    taps, own_lanes = prod(conv.kernel), conv.depthwise and array.depthwise != "one_lane"
    lanes = array.depthwise_lanes if own_lanes and array.depthwise_lanes else array.output_lanes
    if conv.depthwise and array.depthwise == "windows":
        weights = conv.groups * taps if nonzero is None else int(nonzero.sum())
        return weights * ceil_div(positions(conv), lanes)
    # Filters share a pass when they are of one group, or when depthwise channels take a lane each.
    groups = 1 if conv.depthwise and array.depthwise == "channels" else conv.groups
    filters = conv.out_channels // groups
    if nonzero is None:
        return groups * ceil_div(conv.group_in, array.input_lanes) * ceil_div(filters, lanes) * taps * positions(conv)
    # At each tap, the filters of a pass wait for the one with the most weights.
    steps = -(-nonzero.sum(axis=1).reshape(groups, filters, taps) // array.input_lanes)
    return int(np.maximum.reduceat(steps, range(0, filters, lanes), axis=1).sum()) * positions(conv)
