"""The multiplier array. It is loaded with some weights of one tap, and then takes one position a cycle."""

from __future__ import annotations

import numpy as np

from convlower import profile
from convlower.graph.ir import Array
from convlower.layers import Conv
from convlower.simulator.streams import Stream

_IDLE = -1  # The input channel of a lane that holds no weight.


class Lanes:
    """The array at work on one layer. `weights` is a stream of those not skipped, or `[out, in/groups, taps]`."""

    def __init__(self, conv: Conv, array: profile.MacArray, weights: Array | Stream) -> None:
        self._conv, self._array = conv, array
        self._weights = weights if isinstance(weights, Stream) else np.ascontiguousarray(weights.transpose(2, 0, 1))
        self.multiplications = self.cycles = 0

    def multiply(self, tap: int, inputs: Array) -> Array:
        """The `[filters, positions]` of sums that one tap makes from `[channels, positions]`."""
        if isinstance(self._weights, Stream):
            filters, channels, values = self._weights.at(tap)
            if self._conv.depthwise:
                return self._depthwise(filters, values, inputs)
            return self._skipping(filters, channels, values, inputs)
        if self._conv.depthwise:
            return self._depthwise(np.arange(len(inputs)), self._weights[tap].ravel(), inputs)
        return self._dense(self._weights[tap], inputs)

    def _dense(self, weights: Array, inputs: Array) -> Array:
        """A pass takes one tile of a group's filters by channels. One matmul does the tiles of all passes."""
        groups, positions = self._conv.groups, inputs.shape[1]
        tiles = _in_lanes(weights.reshape(groups, -1, weights.shape[1]), 2, self._array.input_lanes)
        tiles = _in_lanes(tiles, 1, self._array.output_lanes)
        operands = _in_lanes(inputs.reshape(groups, -1, positions), 1, self._array.input_lanes)
        _, output_passes, _, input_passes, channels = tiles.shape
        sums = tiles.reshape(groups, -1, input_passes * channels) @ operands.reshape(groups, -1, positions)
        self.cycles += groups * output_passes * input_passes * positions
        self.multiplications += weights.size * positions
        return sums[:, : self._conv.group_out].reshape(-1, positions)

    def _skipping(self, filters: Array, channels: Array, values: Array, inputs: Array) -> Array:
        """Each filter deals its weights to its input lanes, and each weight picks its own input channel."""
        conv, positions = self._conv, inputs.shape[1]
        lanes = min(self._array.input_lanes, conv.group_in)
        step, lane = np.divmod(np.arange(len(filters)) - np.searchsorted(filters, filters), lanes)
        loaded = np.zeros((step.max(initial=-1) + 1, conv.out_channels, lanes), inputs.dtype)
        picked = np.full(loaded.shape, _IDLE)
        loaded[step, filters, lane] = values
        picked[step, filters, lane] = filters // conv.group_out * conv.group_in + channels
        every_filter = np.arange(conv.out_channels)
        pass_of = every_filter - every_filter % conv.group_out % self._array.output_lanes
        inputs = np.concatenate([inputs, np.zeros_like(inputs[:1])])  # Idle lanes read zeros.
        sums = np.zeros((conv.out_channels, positions), inputs.dtype)
        for weights, reads in zip(loaded, picked, strict=True):
            busy = np.flatnonzero(reads[:, 0] != _IDLE)
            sums[busy] += (weights[busy, None] @ inputs[reads[busy]])[:, 0]
            self.cycles += len(np.unique(pass_of[busy])) * positions
            self.multiplications += int(np.count_nonzero(reads != _IDLE)) * positions
        return sums

    def _depthwise(self, channels: Array, weights: Array, inputs: Array) -> Array:
        """One weight for each of `channels`; the others are skipped."""
        array, operands, positions = self._array, inputs[channels], inputs.shape[1]
        sums, lanes = np.zeros(inputs.shape, inputs.dtype), array.depthwise_lanes or array.output_lanes
        if array.depthwise == "windows":
            # Each cycle one weight goes to all lanes, and each lane has a window and an accumulator of its own.
            windows = _in_lanes(operands, 1, lanes)
            _, turns, used = windows.shape
            sums[channels] = (weights[:, None, None] * windows).reshape(-1, turns * used)[:, :positions]
            self.cycles += len(windows) * turns
        else:
            sums[channels] = weights[:, None] * operands
            passes = np.unique(channels // lanes) if array.depthwise == "channels" else channels
            self.cycles += len(passes) * positions
        self.multiplications += operands.size
        return sums


def _in_lanes(values: Array, axis: int, lanes: int) -> Array:
    """With `axis` cut into `[passes, lanes]`. Lanes left over in the last pass hold zeros."""
    before, (size, *after) = values.shape[:axis], values.shape[axis:]
    lanes = min(lanes, size)  # Lanes that are idle in every pass need no zeros.
    if idle := -size % lanes:
        values = np.concatenate([values, np.zeros((*before, idle, *after), values.dtype)], axis)
    return values.reshape(*before, (size + idle) // lanes, lanes, *after)
