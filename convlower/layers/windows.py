"""Between window nodes (Conv, ConvTranspose, MaxPool, AveragePool) and their descriptions."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from convlower.errors import NeedsSizes
from convlower.geometry import Axis, TransposedAxis
from convlower.graph.ir import UNKNOWN, Array, DType, Node, Shape, Value
from convlower.layers.descriptions import Conv, Layer, Pool, PoolKind
from convlower.layers.filters import Filters
from convlower.layers.quantization import stored_form
from convlower.layers.taps import TapMask

LOWERABLE = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
_WEIGHT_INPUT = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "QLinearConv": 3}
_GEOMETRY = (
    "auto_pad", "ceil_mode", "count_include_pad", "dilations", "group", "kernel_shape", "output_padding",
    "output_shape", "pads", "strides",
)  # fmt: skip
_POOLS = ("MaxPool", "AveragePool", "LpPool")


def is_window(node: Node) -> bool:
    return not node.domain and (node.op in _WEIGHT_INPUT or node.op in _POOLS)


def auto_pad(node: Node) -> str:
    return str(node.attrs.get("auto_pad", "NOTSET"))


def weight_of(node: Node) -> Value | None:
    return node.input(_WEIGHT_INPUT[node.op]) if node.op in _WEIGHT_INPUT and not node.domain else None


def describe(node: Node) -> Layer | None:
    """The node's geometry, without its weights. None if it is no window, or if its kernel is not known."""
    if not is_window(node) or not node.operands:
        return None
    x, weight = node.operands[0], weight_of(node)
    if weight is not None and (weight.shape is None or UNKNOWN in weight.shape):
        return None
    attrs = tuple((name, node.attrs[name]) for name in _GEOMETRY if name in node.attrs)
    return _described(node.op, x.shape, weight.shape if weight else None, x.quant is not None, attrs)


@lru_cache(maxsize=4096)  # A lowered graph has thousands of windows, and few that differ.
def _described(
    op: str, shape: Shape | None, weights: Shape | None, quantized: bool, attributes: tuple[tuple[str, Any], ...]
) -> Layer:
    attrs = dict(attributes)
    kernel = weights[2:] if weights else attrs.get("kernel_shape", ())
    # No window can be laid on an empty axis, so that is treated as one of unknown size.
    batch, channels, *sizes = (size or UNKNOWN for size in shape or (UNKNOWN,) * (len(kernel) + 2))
    axes = tuple(_axis(op, attrs, index, len(kernel), size, kernel[index]) for index, size in enumerate(sizes))
    common: dict[str, Any] = {"batch": batch, "axes": axes, "quantized": quantized}
    if weights is None:
        kind: PoolKind = "max" if op == "MaxPool" else "mean" if attrs.get("count_include_pad") else "inner_mean"
        ceil = bool(attrs.get("ceil_mode")) and not attrs.get("auto_pad", "").startswith("SAME")
        return Pool(groups=channels, kind=kind, ceil=ceil, **common).simplified()
    groups, (first, second) = attrs.get("group", 1), weights[:2]
    group_in, group_out = (first // groups, second) if op == "ConvTranspose" else (second, first // groups)
    return Conv(groups=groups, group_in=group_in, group_out=group_out, **common)


def with_filters(node: Node, conv: Conv) -> Conv:
    """The description with the node's weights attached. Raises Decline if they cannot be rewritten."""
    values, scales = stored_form(node.operands[1], filter_axis=int(conv.transposed))
    bias, bias_scales = stored_form(node.operands[2], filter_axis=0) if node.input(2) else (None, None)
    if conv.transposed:
        values = swap_channel_axes(values, conv.groups)
        scales = scales and scales.select(np.tile(np.arange(conv.group_out), conv.groups))
    filters = Filters.stored(node.operands[1].name, values, scales, bias, bias_scales)
    return replace(conv, filters=filters, tap_mask=TapMask.of(filters.used_taps))


def swap_channel_axes(weights: Any, groups: int) -> Any:
    """Between Conv's `[out, in/groups, ...]` and ConvTranspose's `[in, out/groups, ...]`."""
    grouped = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    return grouped.reshape(-1, *grouped.shape[2:])


def attributes(layer: Layer) -> dict[str, Any]:
    """Every attribute of the layer's node, spelled out."""
    axes = layer.axes
    attrs: dict[str, Any] = {
        "kernel_shape": tuple(axis.kernel for axis in axes),
        "strides": tuple(axis.stride for axis in axes),
        "dilations": tuple(axis.dilation for axis in axes),
        "pads": (*(axis.pad_begin for axis in axes), *(axis.pad_end for axis in axes)),
    }
    if isinstance(layer, Pool):
        counting = {} if layer.kind == "max" else {"count_include_pad": int(layer.kind == "mean")}
        return attrs | {"ceil_mode": int(layer.ceil)} | counting
    if extra := tuple(axis.output_padding for axis in axes if isinstance(axis, TransposedAxis)):
        attrs["output_padding"] = extra
    return attrs | {"group": layer.groups}


def blank_weights(conv: Conv, dtype: DType | None) -> Value:
    """Constant weights of the right shape, all ones, which take no memory."""
    channels = (conv.in_channels, conv.group_out) if conv.transposed else (conv.out_channels, conv.group_in)
    shape = (*channels, *conv.kernel)
    return Value("weights", dtype, shape, _ones(shape))


@lru_cache(maxsize=1024)
def _ones(shape: Shape) -> Array:
    return np.broadcast_to(np.int8(1), shape)


def example_node(layer: Layer) -> Node:
    """A node that computes the layer, on tensors of no particular type. Like its plans, it knows of no bias."""
    weights = [blank_weights(layer, None)] if isinstance(layer, Conv) else []
    x, y = Value("x", None, layer.in_shape), Value("y", None, layer.out_shape)
    return Node(layer.op, [x, *weights], [y], attributes(layer))


def explicit_attributes(node: Node, layer: Layer) -> dict[str, Any]:
    """The node's attributes with numbers in place of `auto_pad` and `output_shape`."""
    if pads_need_sizes(node, layer):
        raise NeedsSizes("its pads depend on sizes that are not known")
    kept = {name: value for name, value in node.attrs.items() if name not in ("auto_pad", "output_shape")}
    return kept | {name: value for name, value in attributes(layer).items() if node.op != "LpPool" or name == "pads"}


def pads_need_sizes(node: Node, layer: Layer) -> bool:
    dynamic = [axis for axis in layer.axes if axis.dynamic]
    if layer.transposed:
        return bool(dynamic) and "output_shape" in node.attrs
    return auto_pad(node).startswith("SAME") and any(axis.stride > 1 for axis in dynamic)


def _axis(op: str, attrs: dict[str, Any], index: int, rank: int, size: int, kernel: int) -> Axis:
    padding = attrs.get("auto_pad", "NOTSET")
    stride, dilation = (attrs[name][index] if name in attrs else 1 for name in ("strides", "dilations"))
    pads = attrs["pads"][index::rank] if "pads" in attrs else (0, 0)
    if op != "ConvTranspose":
        axis = Axis(size, kernel, stride, dilation, *pads)
        return axis.same_padded(padding == "SAME_LOWER") if padding.startswith("SAME") else axis
    extra = attrs["output_padding"][index] if "output_padding" in attrs else 0
    spread = TransposedAxis(size, kernel, stride, dilation, pads[0], pads[1], extra)
    if "output_shape" in attrs and not spread.dynamic:
        return spread.sized(attrs["output_shape"][index - rank], padding != "SAME_UPPER")
    return spread.same_padded(padding == "SAME_LOWER") if padding.startswith("SAME") else spread
