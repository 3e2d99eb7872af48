"""A convolution's weights and bias, and the ways to cut and move them. Integers are never requantized."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from math import prod
from typing import Concatenate, ParamSpec

import numpy as np

from convlower.geometry import NO_TAP, TapTable
from convlower.graph.ir import Array

_P = ParamSpec("_P")


@dataclass(frozen=True)
class Scales:
    """The scale and zero point of integer weights: one of each, or one for each filter."""

    scale: Array
    zero: Array
    domain: str = ""

    def select(self, filters: Array | slice) -> Scales:
        return Scales(self.scale[filters], self.zero[filters], self.domain) if self.scale.ndim else self

    def zero_for(self, weights: Array) -> Array:
        return self.zero.reshape(-1, *[1] * (weights.ndim - 1))


def _shared(derive: Callable[Concatenate[Filters, _P], Filters]) -> Callable[Concatenate[Filters, _P], Filters]:
    """Derive each result once, so that frames and strips that use the same weights get the same constant."""

    @wraps(derive)
    def remembered(self: Filters, /, *args: _P.args, **kwargs: _P.kwargs) -> Filters:
        if (key := (derive, args, *kwargs.items())) not in self._derived:
            self._derived[key] = derive(self, *args, **kwargs)
        return self._derived[key]

    return remembered


@dataclass(frozen=True, eq=False)
class Filters:
    """`values` is `[out, in/groups, *kernel]`. Integer weights are held less their zero point, so zero is 0."""

    name: str
    values: Array
    scales: Scales | None = None
    bias: Array | None = None
    bias_scales: Scales | None = None
    _derived: dict[Hashable, Filters] = field(default_factory=dict, repr=False)

    @classmethod
    def stored(
        cls, name: str, values: Array, scales: Scales | None, bias: Array | None, bias_scales: Scales | None
    ) -> Filters:
        if scales is not None and scales.zero.any():
            values = values.astype(f"i{2 * values.itemsize}") - scales.zero_for(values)
        return cls(name, values, scales, bias, bias_scales)

    @property
    def stored_values(self) -> Array:
        if self.scales is None or self.values.dtype == self.scales.zero.dtype:
            return self.values
        return np.asarray(self.values + self.scales.zero_for(self.values), self.scales.zero.dtype)

    @cached_property
    def used_taps(self) -> Array:
        """For each tap, whether any filter has a weight there."""
        first = np.asarray(self.values[0].any(axis=0))
        return first if first.all() else np.asarray(self.values.any(axis=(0, 1)))

    @cached_property
    def gain(self) -> float:
        """The most by which a filter can magnify its input: the largest sum of a filter's magnitudes."""
        sums = np.abs(self.values, dtype=np.float32).reshape(len(self.values), -1).sum(axis=1)  # int8 has no 128.
        return float(np.max(sums if self.scales is None else sums * np.abs(self.scales.scale)))

    @cached_property
    def largest_bias(self) -> float:
        if self.bias is None:
            return 0
        bias, scales = self.bias.astype(np.float64), self.bias_scales
        return float(np.abs(bias if scales is None else (bias - scales.zero) * scales.scale).max())

    @_shared
    def divided(self, divisor: int) -> Filters:
        """Weights and bias over a power of two. Integers stay as they are, and their scales shrink."""
        values, scales = _divided(self.values, self.scales, divisor)
        bias, bias_scales = (None, None) if self.bias is None else _divided(self.bias, self.bias_scales, divisor)
        return Filters(self.name, values, scales, bias, bias_scales)

    @_shared
    def select(self, filters: range, channels: range) -> Filters:
        rows = slice(filters.start, filters.stop)
        return self._with(self.values[rows, channels.start : channels.stop], rows)

    @_shared
    def repeated(self, times: int) -> Filters:
        rows = np.tile(np.arange(len(self.values)), times)
        return self._with(self.values[rows], rows)

    @_shared
    def reshaped(self, kernel: tuple[int, ...]) -> Filters:
        return self._with(self.values.reshape(*self.values.shape[:2], *kernel))

    @_shared
    def rearranged(self, tables: tuple[TapTable, ...]) -> Filters:
        """New kernels from a table for each axis. Filters become (filter, phase), and channels (phase, channel)."""
        indices = [np.array(table) for table in tables]
        values = self.values
        for axis in reversed(range(len(tables))):
            values = take_taps(values, indices[axis], 2 + axis)
        outs, ins, taps = (range(2 + part, values.ndim, 3) for part in range(3))
        phases = prod(index.shape[0] for index in indices)
        values = values.transpose(0, *outs, *ins, 1, *taps)
        values = values.reshape(len(values) * phases, -1, *(index.shape[2] for index in indices))
        return self._with(values, np.repeat(np.arange(len(self.values)), phases))

    @_shared
    def channels_transposed(self, outer: int) -> Filters:
        """For an input whose channels in each group are (inner, outer), where they were (outer, inner)."""
        by_outer = self.values.reshape(len(self.values), outer, -1, *self.values.shape[2:])
        return self._with(by_outer.swapaxes(1, 2).reshape(self.values.shape))

    @_shared
    def block_diagonal(self, groups: int, merged: int) -> Filters:
        """Each `merged` of the `groups` as one dense group."""
        filters, channels, *kernel = self.values.shape
        blocks = self.values.reshape(groups // merged, merged, filters // groups, channels, *kernel)
        dense = np.zeros((*blocks.shape[:3], merged, channels, *kernel), blocks.dtype)
        for group in range(merged):
            dense[:, group, :, group] = blocks[:, group]
        return self._with(dense.reshape(filters, merged * channels, *kernel))

    @_shared
    def grown(self, filters: int, channels: int) -> Filters:
        """With zeros up to this many filters and channels. The added filters' results mean nothing."""
        values = np.zeros((filters, channels, *self.values.shape[2:]), self.values.dtype)
        values[: len(self.values), : self.values.shape[1]] = self.values
        return self._with(values, np.minimum(np.arange(filters), len(self.values) - 1))

    def _with(self, values: Array, filters: Array | slice = slice(None)) -> Filters:
        bias = None if self.bias is None else self.bias[filters]
        scales, bias_scales = (each and each.select(filters) for each in (self.scales, self.bias_scales))
        return Filters(self.name, values, scales, bias, bias_scales)


def _divided(numbers: Array, scales: Scales | None, divisor: int) -> tuple[Array, Scales | None]:
    if scales is None:
        return numbers / numbers.dtype.type(divisor), None
    return numbers, Scales(np.asarray(scales.scale / divisor, scales.scale.dtype), scales.zero, scales.domain)


def take_taps(values: Array, index: Array, axis: int) -> Array:
    """`np.take`, giving zeros for NO_TAP, and a view where the taps are a plain run."""
    first, before = int(index.flat[0]), (slice(None),) * axis
    if first != NO_TAP and (index.ravel() == np.arange(first, first + index.size)).all():
        run = values[(*before, slice(first, first + index.size))]
        return run.reshape(*values.shape[:axis], *index.shape, *values.shape[axis + 1 :])
    taken = np.take(values, index, axis)
    taken[(*before, index == NO_TAP)] = 0
    return taken
