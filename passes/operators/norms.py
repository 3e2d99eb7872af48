"""Normalisations. Instance and group statistics run across depth, so they take `[N, C, D*H, W]` and never frames."""

from __future__ import annotations

from collections.abc import Collection
from math import prod
from typing import NamedTuple

import numpy as np

from convlower.build import Builder, Tensor, View
from convlower.build.constants import data_of
from convlower.build.declines import RoundedSteps
from convlower.build.floats import is_half, is_single_or_half
from convlower.errors import Decline
from convlower.graph.ir import UNKNOWN, Array, Node
from convlower.rules import operator_pass

from .precision import can_widen, narrowed, widened

_EPSILON = 1e-5
_LARGEST_MEAN = 16  # In spreads. Taken away after the product, a larger one would cancel the result's digits.
_PER_CHANNEL_FROM = 21  # Before this opset, GroupNormalization has a scale for each group.


@operator_pass("BatchNormalization", "LRN")
def per_position(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    _require_single_output(node)
    y = b.per_position(_with_channels(b, xs[0]), lambda maps: _same_shape(b, node.op, [maps, *xs[1:]], node.attrs))
    return b.reshape(y, xs[0].shape)


@operator_pass("BatchNormalization", substitute=True)
def batch_norm_expanded(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    if b.site.quantized:
        raise RoundedSteps
    x = _with_channels(b, xs[0])
    terms = batch_norm_terms(b, node, xs)
    offset, gain, shift = (View.of(b.constant(each, x.dtype)) for each in terms)
    if terms.offset.any():
        x = b.elementwise("Add", x, _along_channels(b, offset, x))
    return b.reshape(_scaled_by_channel(b, x, gain, shift), xs[0].shape)


class BatchNormTerms(NamedTuple):
    """`(x + offset) * gain + shift`. The offset is zero where the shift can take the mean without loss."""

    offset: Array
    gain: Array
    shift: Array


def batch_norm_terms(b: Builder, node: Node, xs: list[Tensor]) -> BatchNormTerms:
    _require_single_output(node)
    given = [data.astype(np.float64) for data in map(data_of, xs[1:]) if data is not None]
    if len(given) < len(xs[1:]):
        raise Decline("its statistics are computed at run time")
    (scale, bias, mean, variance), epsilon = given, node.attrs.get("epsilon", _EPSILON)
    if (variance + epsilon <= 0).any():
        raise Decline("its variance gives no finite factor")
    spread = np.sqrt(variance + epsilon)
    offset, gain = -mean * (np.abs(mean) > _LARGEST_MEAN * spread), scale / spread
    terms = BatchNormTerms(offset, gain, bias - (mean + offset) * gain)
    if is_half(b, xs[0]) and np.abs(terms).max() > np.finfo(np.float16).max:
        raise Decline("its factor or its shift is past float16's range")
    return terms


@operator_pass("InstanceNormalization")
def instance_norm(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    def normalised(maps: Tensor) -> Tensor:
        # With the tensor's own rows, so that its readers can cut frames from the result without a Reshape.
        rows = (*maps.shape[:2], prod(maps.shape[2:]) // xs[0].shape[-1], xs[0].shape[-1])
        maps = b.reshape(maps, rows) if b.device.fits(rows) else maps
        return _same_shape(b, node.op, [maps, *xs[1:]], node.attrs)

    return b.per_sample(xs[0], normalised)


@operator_pass("InstanceNormalization")
def instance_norm_expanded(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    x, scale, bias = xs
    return _scaled_by_channel(b, _standardised(b, node, x, range(2, len(x.shape))), scale, bias)


@operator_pass("GroupNormalization")
def group_norm(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    (x, scale, bias), groups = xs, node.attrs["num_groups"]
    grouped = b.reshape(b.contiguous(x), (x.shape[0], groups, -1))
    if b.device.op_limits("InstanceNormalization") and is_single_or_half(x):
        plain = [View.of(b.constant(np.full(groups, fill), x.dtype)) for fill in (1, 0)]
        attrs = {"epsilon": node.attrs.get("epsilon", _EPSILON)}
        y = b.per_sample(grouped, lambda maps: _same_shape(b, "InstanceNormalization", [maps, *plain], attrs))
    else:
        y = _standardised(b, node, grouped, [2])
    per_channel = b.device.settings.source_opset >= _PER_CHANNEL_FROM
    return b.reshape(_scaled_by_channel(b, b.reshape(y, x.shape) if per_channel else y, scale, bias), x.shape)


@operator_pass("LayerNormalization")
def layer_norm(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    _require_single_output(node)
    (x, *affine), axis = xs, node.attrs.get("axis", -1) % len(xs[0].shape)
    rows = b.reshape(x, (*x.shape[:axis], -1))
    if any(np.prod(each.shape) != rows.shape[-1] or each.shape[-1:] != x.shape[-1:] for each in affine):
        raise Decline("its scale or bias has another shape than the axes that it normalises")
    operands = [b.value(each, rows.shape[-1:]) for each in affine]
    attrs = {"epsilon": _EPSILON} | node.attrs | {"axis": -1}  # Some vendors' tools know no defaults.
    return b.reshape(b.per_row(rows, lambda value, shape: b.emit(node.op, [value, *operands], shape, **attrs)), x.shape)


@operator_pass("LayerNormalization", "RMSNormalization", any_size=True)
def layer_norm_expanded(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    _require_single_output(node)
    (x, scale, *bias), axis = xs, node.attrs.get("axis", -1)
    axes = range(axis, 0) if UNKNOWN in x.shape and axis < 0 else range(axis % len(x.shape), len(x.shape))
    y = b.elementwise("Mul", _standardised(b, node, x, axes), scale)
    return b.elementwise("Add", y, *bias) if bias else y


def _require_single_output(node: Node) -> None:
    if any(value.name for value in node.outputs[1:]) or node.attrs.get("training_mode"):
        raise Decline("its statistics are outputs, as in training")


def _same_shape(b: Builder, op: str, xs: list[Tensor], attrs: dict[str, object]) -> Tensor:
    return View.of(b.emit(op, [b.value(x) for x in xs], xs[0].shape, **attrs))


def _standardised(b: Builder, node: Node, x: Tensor, axes: Collection[int]) -> Tensor:
    """Squares overflow float16 from 256 on. So it is widened as the operator itself does, or else scaled down."""
    centred, epsilon = node.op != "RMSNormalization", node.attrs.get("epsilon", _EPSILON)
    if is_half(b, x) and not can_widen(b):
        return _standardised_in_half(b, x, axes, centred, epsilon)
    op, wide = b.elementwise, widened(b, x)
    if centred:
        wide = op("Sub", wide, b.reduce("ReduceMean", wide, axes))
    variance = b.reduce("ReduceMean", op("Pow", wide, 2), axes)
    return narrowed(b, op("Div", wide, op("Sqrt", op("Add", variance, epsilon))), x)


def _standardised_in_half(b: Builder, x: Tensor, axes: Collection[int], centred: bool, epsilon: float) -> Tensor:
    """d / sqrt(mean(d^2) + eps) = u / sqrt(mean(u^2) + eps / s^2), where u = d / s is no larger than 1."""
    op = b.elementwise
    half = op("Mul", x, 0.5)  # A value less the mean can be twice the largest.
    if centred:
        half = op("Sub", half, b.reduce("ReduceMean", half, axes))
    half_scale = op("Max", b.reduce("ReduceMax", op("Abs", half), axes), 0.5)
    scaled, inverse_scale = op("Div", half, half_scale), op("Div", 0.5, half_scale)
    variance = b.reduce("ReduceMean", op("Mul", scaled, scaled), axes)
    scaled_epsilon = op("Mul", op("Mul", inverse_scale, epsilon), inverse_scale)
    return op("Div", scaled, op("Sqrt", op("Add", variance, scaled_epsilon)))


def _scaled_by_channel(b: Builder, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return b.elementwise("Add", b.elementwise("Mul", x, _along_channels(b, scale, x)), _along_channels(b, bias, x))


def _along_channels(b: Builder, numbers: Tensor, x: Tensor) -> Tensor:
    return b.reshape(numbers, (1, -1, *[1] * (len(x.shape) - 2)))


def _with_channels(b: Builder, x: Tensor) -> Tensor:
    """A tensor of one axis is samples of one channel."""
    return x if len(x.shape) > 1 else b.reshape(x, (-1, 1))
