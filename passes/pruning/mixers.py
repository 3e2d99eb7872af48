"""Layers whose filters each mix several channels: Conv, ConvTranspose, and Gemm or MatMul on rows of features."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convlower.errors import Decline
from convlower.geometry import Axis
from convlower.graph.ir import Array, Node, Value
from convlower.layers import Conv, windows
from convlower.layers.filters import Scales

from .constants import VARIES, Operand
from .links import Tie, channels_of

_GLANCE = 4  # A few weights are enough to show that most filters and channels are in use.
_SAME_SCALE = 1e-6  # A stored product of two scales is only rounded.


def in_use(weights: Array, zero: Array | int = 0) -> Array:
    """For `[groups, rows, columns, taps]`, whether each row of each group holds anything but zeros."""
    zeros = np.broadcast_to(zero, weights.shape)
    used = (weights[:, :, :_GLANCE] != zeros[:, :, :_GLANCE]).any(axis=(2, 3))
    used[~used] = (weights[~used] != zeros[~used]).any(axis=(1, 2))
    return np.ravel(used)


@dataclass(frozen=True, eq=False)
class Mixer:
    """`numbers` are the stored weights, as `[groups, filters, channels, taps]`."""

    node: Node
    conv: Conv
    numbers: Array
    scales: Scales | None
    bias: Operand | None
    filter_axis: int  # In the node's own weights.
    folded: bool = False

    @property
    def x(self) -> Value:
        return self.node.operands[0]

    @property
    def ties(self) -> list[Tie]:
        return [Tie(self.x)] if self.conv.depthwise else []

    @cached_property
    def live_filters(self) -> Array:
        return in_use(self.numbers, self._zero)

    @cached_property
    def live_channels(self) -> Array:
        return in_use(self.numbers.swapaxes(1, 2), self._zero.swapaxes(1, 2))

    def channels_read_by(self, filters: Array) -> Array:
        """Both are masks."""
        return np.ravel((self._touches & filters.reshape(self.conv.groups, -1, 1)).any(axis=1))

    def levels(self) -> Array:
        return np.where(self.live_filters, VARIES, 0 if self.bias is None else self.bias.real)

    def without(self, levels: Array) -> Mixer:
        """The same function, with zero weights on as many of the constant input channels as can be done exactly."""
        fixed = np.where(np.isfinite(levels) & self.live_channels, levels, 0)
        gone, bias, carried = (levels == 0) & self.live_channels, self.bias, None
        if fixed.any() and self._reads_no_padding() and (shifted := self._bias_with(fixed)) is not None:
            gone, bias = gone | (fixed != 0), shifted
        elif np.count_nonzero(fixed) > 1 and self.scales is None and self.conv.groups == 1:
            # Constants differ from each other by a factor, at padded borders too, so one can stand for them all.
            carrier = int(np.abs(fixed).argmax())
            gone, carried = gone | (fixed != 0), self._response(fixed / fixed[carrier])
        if not gone.any():
            return self
        numbers = np.where(gone.reshape(self.conv.groups, 1, -1, 1), self._zero, self.numbers)
        if carried is not None:
            numbers[:, :, carrier] = carried
        return replace(self, numbers=numbers, bias=bias, folded=True)

    def narrowed(self, filters: Array, channels: Array) -> tuple[dict[int, Operand], dict[str, Any]]:
        """The operands and attributes with only these filters and channels, of which each group has equally many."""
        conv, attrs = self.conv, dict(self.node.attrs)
        if conv.depthwise:
            numbers, attrs["group"] = self.numbers[filters], len(filters)
        else:
            rows = (filters % conv.group_out).reshape(conv.groups, -1, 1)
            columns = (channels % conv.group_in).reshape(conv.groups, 1, -1)
            numbers = self.numbers[np.arange(conv.groups).reshape(-1, 1, 1), rows, columns]
        numbers = numbers.swapaxes(1, 2) if self.filter_axis else numbers
        kernel = conv.kernel if windows.is_window(self.node) else ()
        numbers = np.ascontiguousarray(numbers.reshape(-1, numbers.shape[2], *kernel))
        operands = {1: Operand(numbers, self.scales and self.scales.select(filters), self.filter_axis)}
        return operands | ({2: self.bias.taken(filters)} if self.bias else {}), attrs

    @cached_property
    def _zero(self) -> Array:
        zero = np.zeros((), self.numbers.dtype) if self.scales is None else self.scales.zero
        return zero.reshape(self.conv.groups if zero.ndim else 1, -1, 1, 1)

    @cached_property
    def _touches(self) -> Array:
        return np.asarray((self.numbers != self._zero).any(axis=3))

    def _reads_no_padding(self) -> bool:
        return not (self.conv.transposed or self.conv.padded or windows.pads_need_sizes(self.node, self.conv))

    def _response(self, levels: Array) -> Array:
        """What each tap of each filter makes of these input levels, before the weights' scale."""
        levels = levels.reshape(self.conv.groups, -1)
        total = np.einsum("gfct,gc->gft", self.numbers, levels, dtype=np.float64)
        return np.asarray(total - self._zero[..., 0] * levels.sum(axis=1).reshape(-1, 1, 1))

    def _bias_with(self, levels: Array) -> Operand | None:
        """The bias, plus the effect of these input levels. None if it cannot hold that exactly."""
        grid, bias, scales, dtype = self.x.quant, self.bias, self.scales, self.x.dtype
        if self.node.op == "MatMul":
            return None
        if grid is not None and scales is not None and (bias is None or bias.scales is not None):
            unit = np.asarray(grid.scale * scales.scale.astype(np.float64))
            bias = bias or Operand(
                np.zeros(self.conv.out_channels, np.int32),
                Scales(unit.astype(dtype), np.zeros(unit.shape, np.int32), scales.domain),
            )
            if bias.scales is None or not np.allclose(bias.scales.scale, unit, _SAME_SCALE, 0):
                return None
            total = bias.numbers + self._response(np.rint(levels / grid.scale)).sum(axis=2).ravel()
            bounds = np.iinfo(bias.numbers.dtype)
            fits = bounds.min <= total.min() and total.max() <= bounds.max
            return replace(bias, numbers=total.astype(bounds.dtype)) if fits else None
        if bias is not None and bias.scales is not None:
            return None
        total = self._response(levels).sum(axis=2).ravel() * (1 if scales is None else scales.scale)
        total = total + (0 if bias is None else bias.real)
        return Operand(total.astype(dtype)) if np.abs(total).max() < np.finfo(dtype or float).max else None


def mixer_of(node: Node) -> Mixer | None:
    if node.domain or node.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return None
    x, y, bias = node.operands[0], node.outputs[0], node.input(2)
    if not channels_of(x) or not channels_of(y) or x.dtype is None or x.dtype.kind != "f":
        return None
    conv = windows.describe(node) if windows.is_window(node) else _as_conv(node, x, y)
    if not isinstance(conv, Conv) or (bias is not None and bias.shape != (conv.out_channels,)):
        return None
    axis = int(node.op != "Conv" and not node.attrs.get("transB"))
    try:
        weights, offsets = Operand.of(node.operands[1], axis), None if bias is None else Operand.of(bias)
    except Decline:
        return None
    if conv.transposed and conv.groups > 1 and weights.scales is not None and weights.scales.scale.ndim:
        return None  # Its groups share their scales, so they cannot lose different filters.
    numbers = weights.numbers.reshape(conv.groups, len(weights.numbers) // conv.groups, weights.numbers.shape[1], -1)
    return Mixer(node, conv, numbers.swapaxes(1, 2) if axis else numbers, weights.scales, offsets, axis)


def _as_conv(node: Node, x: Value, y: Value) -> Conv | None:
    attrs = node.attrs
    plain = not attrs.get("transA") and attrs.get("alpha", 1) == attrs.get("beta", 1) == 1
    if not plain or any(len(value.shape or ()) != 2 for value in (x, node.operands[1])):
        return None
    return Conv(batch=1, groups=1, axes=(Axis(1),), group_in=channels_of(x), group_out=channels_of(y))
