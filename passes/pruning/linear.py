"""Linear layers, whose filters each mix several channels: Conv, ConvTranspose, and Gemm or MatMul on features."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convlower.errors import Decline
from convlower.geometry import Axis
from convlower.graph.ir import Array, Node, QuantParams, Value
from convlower.graph.ops import is_standard
from convlower.layers import Conv, windows
from convlower.layers.filters import Scales

from .channelwise import Coupling
from .constants import VARIES, Operand, channels_of, is_float

_SAMPLED_COLUMNS = 4  # A few weights are enough to show that most filters and channels are in use.
_SAME_SCALE = 1e-6  # A stored product of two scales is only rounded.


def in_use(weights: Array, zero: Array | int = 0) -> Array:
    """For `[groups, rows, columns, taps]`, whether each row of each group holds anything but zeros."""
    zeros = np.broadcast_to(zero, weights.shape)
    used = (weights[:, :, :_SAMPLED_COLUMNS] != zeros[:, :, :_SAMPLED_COLUMNS]).any(axis=(2, 3))
    used[~used] = (weights[~used] != zeros[~used]).any(axis=(1, 2))
    return np.ravel(used)


@dataclass(frozen=True, eq=False)
class LinearLayer:
    node: Node
    conv: Conv
    weights: Array  # As they are stored, but in the order `[groups, filters, channels, taps]`.
    scales: Scales | None
    bias: Operand | None
    filter_axis: int  # In the node's own weights.
    folded: bool = False  # Whether constant input channels have gone into the weights.

    @property
    def x(self) -> Value:
        return self.node.operands[0]

    @property
    def couplings(self) -> list[Coupling]:
        return [Coupling(self.x)] if self.conv.depthwise else []

    @cached_property
    def live_filters(self) -> Array:
        return in_use(self.weights, self._zero_point)

    @cached_property
    def live_channels(self) -> Array:
        return in_use(self.weights.swapaxes(1, 2), self._zero_point.swapaxes(1, 2))

    @property
    def has_idle_channels(self) -> bool:
        return not (self.live_filters.all() and self.live_channels.all())

    def channels_read_by(self, filters: Array) -> Array:
        """Both are masks."""
        reads = self._filter_reads_channel & filters.reshape(self.conv.groups, -1, 1)
        return np.ravel(reads.any(axis=1))

    def levels(self) -> Array:
        """Those of the result: a zero filter gives its bias."""
        return np.where(self.live_filters, VARIES, 0 if self.bias is None else self.bias.real)

    def with_constants_folded(self, levels: Array) -> LinearLayer:
        """The same function, with zero weights on as many of the constant input channels as can be done exactly."""
        constant = np.isfinite(levels) & self.live_channels
        if not constant.any() or not np.isfinite(self.weights).all():
            return self
        nonzero = np.where(constant, levels, 0)
        without_constants = self._ignoring(constant)
        if not nonzero.any():
            return without_constants
        if self._reads_no_padding() and (bias := self._bias_with(nonzero)) is not None:
            return replace(without_constants, bias=bias)
        if (weights := self._carried_by_one_channel(without_constants.weights, nonzero)) is not None:
            return replace(without_constants, weights=weights)
        zero = constant & (levels == 0)
        return self._ignoring(zero) if zero.any() else self

    def narrowed(self, filters: Array, channels: Array) -> tuple[dict[int, Operand], dict[str, Any]]:
        """The operands and attributes with only these filters and channels, of which each group has equally many."""
        conv, attrs = self.conv, dict(self.node.attrs)
        if conv.depthwise:
            weights, attrs["group"] = self.weights[filters], len(filters)
        else:
            groups = np.arange(conv.groups).reshape(-1, 1, 1)
            rows = (filters % conv.group_out).reshape(conv.groups, -1, 1)
            columns = (channels % conv.group_in).reshape(conv.groups, 1, -1)
            weights = self.weights[groups, rows, columns]
        operands = {1: Operand(self._as_stored(weights), self.scales and self.scales.select(filters), self.filter_axis)}
        if self.bias is not None:
            operands[2] = self.bias.taken(filters)
        return operands, attrs

    @cached_property
    def _zero_point(self) -> Array:
        zero = np.zeros((), self.weights.dtype) if self.scales is None else self.scales.zero
        return zero.reshape(self.conv.groups if zero.ndim else 1, -1, 1, 1)

    @cached_property
    def _filter_reads_channel(self) -> Array:
        return np.asarray((self.weights != self._zero_point).any(axis=3))

    def _as_stored(self, weights: Array) -> Array:
        weights = weights.swapaxes(1, 2) if self.filter_axis else weights
        kernel = self.conv.kernel if windows.is_window(self.node) else ()
        return np.ascontiguousarray(weights.reshape(-1, weights.shape[2], *kernel))

    def _ignoring(self, channels: Array) -> LinearLayer:
        weights = np.where(channels.reshape(self.conv.groups, 1, -1, 1), self._zero_point, self.weights)
        return replace(self, weights=weights, folded=True)

    def _reads_no_padding(self) -> bool:
        return not (self.conv.transposed or self.conv.padded or windows.pads_need_sizes(self.node, self.conv))

    def _response(self, levels: Array) -> Array:
        """What each tap of each filter makes of these input levels, before the weights' scale."""
        levels = levels.reshape(self.conv.groups, -1)
        total = np.einsum("gfct,gc->gft", self.weights, levels, dtype=np.float64)
        return np.asarray(total - self._zero_point[..., 0] * levels.sum(axis=1).reshape(-1, 1, 1))

    def _carried_by_one_channel(self, weights: Array, levels: Array) -> Array | None:
        """Constants differ from each other by a factor, at padded borders too, so the largest can stand for all."""
        if np.count_nonzero(levels) < 2 or self.scales is not None or self.conv.groups > 1:
            return None
        carrier = int(np.abs(levels).argmax())
        combined = self._response(levels / levels[carrier])
        if np.abs(combined).max() > np.finfo(weights.dtype).max:
            return None
        weights[:, :, carrier] = combined
        return weights

    def _bias_with(self, levels: Array) -> Operand | None:
        """The bias, plus the effect of these input levels. None if it cannot hold that exactly."""
        if self.node.op == "MatMul":
            return None
        has_float_bias = self.bias is not None and self.bias.scales is None
        if self.x.quant is not None and self.scales is not None and not has_float_bias:
            return self._integer_bias_with(levels, self.x.quant, self.scales)
        return self._float_bias_with(levels) if has_float_bias or self.bias is None else None

    def _integer_bias_with(self, levels: Array, quant: QuantParams, scales: Scales) -> Operand | None:
        """The bias must count in the unit of the sums, the input's scale times the weights'."""
        unit = np.asarray(quant.scale * scales.scale.astype(np.float64))
        in_units = Scales(unit.astype(self.x.dtype), np.zeros(unit.shape, np.int32), scales.domain)
        bias = self.bias or Operand(np.zeros(self.conv.out_channels, np.int32), in_units)
        if bias.scales is None or not np.allclose(bias.scales.scale, unit, rtol=_SAME_SCALE, atol=0):
            return None
        total = bias.numbers + self._response(np.rint(levels / quant.scale)).sum(axis=2).ravel()
        bounds = np.iinfo(bias.numbers.dtype)
        fits = bounds.min <= total.min() and total.max() <= bounds.max
        return replace(bias, numbers=total.astype(bounds.dtype)) if fits else None

    def _float_bias_with(self, levels: Array) -> Operand | None:
        effect = self._response(levels).sum(axis=2).ravel() * (1 if self.scales is None else self.scales.scale)
        total = effect + (0 if self.bias is None else self.bias.real)
        fits = np.abs(total).max() < np.finfo(self.x.dtype or float).max
        return Operand(total.astype(self.x.dtype)) if fits else None


def as_linear_layer(node: Node) -> LinearLayer | None:
    if node.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or not is_standard(node):
        return None
    x, y, bias = node.operands[0], node.outputs[0], node.input(2)
    if not channels_of(x) or not channels_of(y) or not is_float(x):
        return None
    conv = windows.describe(node) if windows.is_window(node) else _product_as_conv(node, x, y)
    if not isinstance(conv, Conv) or (bias is not None and bias.shape != (conv.out_channels,)):
        return None
    filter_axis = 0 if node.op == "Conv" or node.attrs.get("transB") else 1
    try:
        stored = Operand.of(node.operands[1], filter_axis)
        stored_bias = None if bias is None else Operand.of(bias)
    except Decline:
        return None
    scale_per_filter = stored.scales is not None and stored.scales.scale.ndim > 0
    if conv.transposed and conv.groups > 1 and scale_per_filter:
        return None  # Its groups share their scales, so they cannot lose different filters.
    rows, columns = stored.numbers.shape[:2]
    weights = stored.numbers.reshape(conv.groups, rows // conv.groups, columns, -1)
    weights = weights.swapaxes(1, 2) if filter_axis else weights
    return LinearLayer(node, conv, weights, stored.scales, stored_bias, filter_axis)


def _product_as_conv(node: Node, x: Value, y: Value) -> Conv | None:
    """A product of two matrices, unscaled, with a sample in each row of the first."""
    attrs = node.attrs
    if attrs.get("transA") or attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1:
        return None
    if any(len(value.shape or ()) != 2 for value in (x, node.operands[1])):
        return None
    return Conv(batch=1, groups=1, axes=(Axis(1),), group_in=channels_of(x), group_out=channels_of(y))
