"""Operators that treat each channel apart, so that a channel can go from both sides of them at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from convlower.errors import Decline
from convlower.graph.ir import Array, Node, Shape, Value, is_static
from convlower.graph.ops import QDQ, RESHAPES, Trait, is_standard, ops_with
from convlower.layers import Pool, windows
from convlower.layers.quantization import quant_params

from .constants import NOT_FINITE, VARIES, Operand, channels_of, evaluated, is_float, quantized


class Coupling(NamedTuple):
    """The channels of `value` are the result's from `start` on, each of them `repeats` times."""

    value: Value
    start: int = 0
    repeats: int = 1

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + channels_of(self.value) * self.repeats)


@dataclass(frozen=True, eq=False)
class ChannelwiseOp:
    node: Node
    couplings: Sequence[Coupling]
    propagate: Callable[[list[Array], int], Array]  # The result's levels, from the coupled operands' and the opset.
    per_channel: Mapping[int, Operand] = field(default_factory=dict)  # By position among the inputs.
    shape_attribute: str = ""  # The one that holds the result's shape, if any does.
    makes_levels: bool = False  # Even where every channel that it reads varies.

    def narrowed(self, channels: Array) -> tuple[dict[int, Operand], dict[str, Any]]:
        """The operands that change, and the attributes, if the result has only these channels."""
        attrs = dict(self.node.attrs)
        if shape := attrs.get(self.shape_attribute):
            attrs[self.shape_attribute] = (shape[0], len(channels), *shape[2:])
        return {position: operand.taken(channels) for position, operand in self.per_channel.items()}, attrs


def as_channelwise(node: Node) -> ChannelwiseOp | None:
    describe, result = _DESCRIBERS.get(node.op), node.outputs[0]
    if describe is None or not is_standard(node) or len(node.outputs) > 1:
        return None
    if result.constant or not channels_of(result):
        return None
    if any(value.shape is None or value.dtype is None for value in node.operands):
        return None
    try:
        return describe(node, node.operands[0], result.shape or ())
    except Decline:
        return None


def _passing(node: Node, only: float | None = None, shape_attribute: str = "") -> ChannelwiseOp:
    """An operator that leaves constant channels as they are; with `only`, just those of that value."""

    def propagate(levels: list[Array], opset: int) -> Array:
        return levels[0] if only is None else np.where(levels[0] == only, only, VARIES)

    return ChannelwiseOp(node, [Coupling(node.operands[0])], propagate, shape_attribute=shape_attribute)


def _elementwise(node: Node, x: Value, shape: Shape) -> ChannelwiseOp | None:
    if None in node.inputs or not is_float(x):
        return None
    coupled: list[int] = []  # Each of these is by position among the operands.
    fixed_levels: dict[int, Array] = {}
    per_channel: dict[int, Operand] = {}
    for position, value in enumerate(node.operands):
        # Broadcasting lines the last axes up, so an operand of lower rank has its channels earlier, or has none.
        axis = 1 - (len(shape) - len(value.shape or ()))
        channels = value.shape[axis] if value.shape and axis >= 0 else 1
        if value.constant:
            operand = Operand.of(value, max(axis, 0))
            same_at_every_position = value.size == channels
            fixed_levels[position] = operand.real if same_at_every_position else np.full(1, VARIES)
            if channels > 1:
                per_channel[position] = operand
        elif axis == 1 and channels == shape[1]:
            coupled.append(position)
        elif channels == 1:
            fixed_levels[position] = np.full(1, VARIES)
        else:
            return None
    if not coupled:
        return None

    def propagate(levels: list[Array], opset: int) -> Array:
        by_position = fixed_levels | dict(zip(coupled, levels, strict=True))
        operands = [by_position[position] for position in range(len(node.inputs))]
        result = evaluated(node.op, node.attrs, operands, opset, np.result_type(x.dtype, np.float32))
        if node.op == "Mul":
            return np.where((operands[0] == 0) | (operands[1] == 0), 0, result)
        return np.where(operands[1] == 0, NOT_FINITE, result) if node.op == "Div" else result

    by_zero = node.op in ("Mul", "Div") and any((each == 0).any() for each in fixed_levels.values())
    couplings = [Coupling(node.operands[position]) for position in coupled]
    return ChannelwiseOp(node, couplings, propagate, per_channel, makes_levels=by_zero)


def _norm(node: Node, x: Value, shape: Shape) -> ChannelwiseOp | None:
    per_channel = {position: Operand.of(value) for position, value in enumerate(node.operands) if position}
    scale, shift, *statistics = (operand.real for operand in per_channel.values())
    epsilon = node.attrs.get("epsilon", 1e-5)
    # Where the variance is zero, only epsilon keeps the operator from dividing by it.
    least_variance = statistics[1] if statistics else 0
    defined = np.asarray(least_variance + epsilon > 0)

    def propagate(levels: list[Array], opset: int) -> Array:
        if statistics:
            mean, variance = statistics
            normal = (levels[0] - mean) / np.sqrt(variance + epsilon)
        else:
            # The spread of a constant is rounding error, which InstanceNormalization magnifies. Only zero has none.
            normal = np.where(levels[0] == 0, 0, VARIES)
        return np.where(defined, np.where(scale == 0, 0, normal * scale) + shift, NOT_FINITE)

    return ChannelwiseOp(node, [Coupling(x)], propagate, per_channel, makes_levels=not (scale.all() and defined.all()))


def _quantization(node: Node, x: Value, shape: Shape) -> ChannelwiseOp | None:
    if (quant := quant_params(node)) is None:
        return None
    if node.op == "QuantizeLinear":
        return ChannelwiseOp(node, [Coupling(x)], lambda levels, _: quantized(levels[0], quant))
    return ChannelwiseOp(node, [Coupling(x)], lambda levels, _: (levels[0] - quant.zero) * quant.scale)


def _cast(node: Node, x: Value, shape: Shape) -> ChannelwiseOp | None:
    return _passing(node) if is_float(x) and is_float(node.outputs[0]) else None


def _pool(node: Node, x: Value, shape: Shape) -> ChannelwiseOp | None:
    if not isinstance(pool := windows.describe(node), Pool):
        return None
    overhangs = pool.padded or pool.ceil or windows.pads_need_sizes(node, pool)
    if overhangs and any(axis.dilation > 1 or max(axis.pads) >= axis.kernel for axis in pool.axes):
        return None  # A window could hold nothing but padding.
    return _passing(node, only=0 if overhangs and pool.kind == "mean" else None)


def _reduction(node: Node, x: Value, shape: Shape) -> ChannelwiseOp | None:
    axes = node.attrs.get("axes")
    over_positions = axes and all(axis % len(x.shape or ()) > 1 for axis in axes)
    return _passing(node) if over_positions else None


def _pad(node: Node, x: Value, shape: Shape) -> ChannelwiseOp | None:
    if len(node.operands) > 1:
        return None  # Its pads or its value are computed.
    pads = node.attrs["pads"]
    if pads[1] or pads[1 + len(shape)]:
        return None
    fills = node.attrs.get("mode", "constant") == "constant"
    return _passing(node, only=node.attrs.get("value", 0) if fills else None)


def _resize(node: Node, x: Value, shape: Shape) -> ChannelwiseOp | None:
    attrs = node.attrs
    computed = len(node.operands) > 1
    sizes_as_given = "axes" not in attrs and attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    extrapolates = attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if computed or extrapolates or not sizes_as_given:
        return None
    channel_scale = attrs["scales"][1] if attrs.get("scales") else 1
    if channels_of(x) != shape[1] or channel_scale != 1:
        return None
    return _passing(node, shape_attribute="sizes")


def _reshape(node: Node, x: Value, shape: Shape) -> ChannelwiseOp | None:
    """One that keeps the batch, and leaves each channel whole or cuts it into several."""
    computed = len(node.operands) > 1
    drops_any_unit_axis = node.op == "Squeeze" and not node.attrs.get("axes")  # One channel left would go too.
    if computed or drops_any_unit_axis or x.shape is None or not is_static(x.shape) or not channels_of(x):
        return None
    repeats, rest = divmod(shape[1], x.shape[1])
    if x.shape[0] != shape[0] or rest:
        return None
    coupling = Coupling(x, repeats=repeats)
    return ChannelwiseOp(node, [coupling], lambda levels, _: levels[0].repeat(repeats), shape_attribute="shape")


def _concat(node: Node, x: Value, shape: Shape) -> ChannelwiseOp | None:
    counts = [channels_of(value) for value in node.operands]
    if node.attrs["axis"] % len(shape) != 1 or not all(counts):
        return None
    starts = accumulate(counts[:-1], initial=0)
    couplings = [Coupling(value, start) for value, start in zip(node.operands, starts, strict=True)]
    return ChannelwiseOp(node, couplings, lambda levels, _: np.hstack(levels))


_DESCRIBERS: dict[str, Callable[[Node, Value, Shape], ChannelwiseOp | None]] = {
    # Operators with jumps are left out: float error could put a constant on the other side of one.
    **dict.fromkeys(ops_with(Trait.CONTINUOUS), _elementwise),
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization"), _norm),
    **dict.fromkeys(QDQ, _quantization),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("ReduceMean", "ReduceMax", "ReduceMin"), _reduction),
    **dict.fromkeys(("Identity", "GlobalAveragePool", "GlobalMaxPool"), lambda node, x, shape: _passing(node)),
    **dict.fromkeys(RESHAPES, _reshape),
    "Cast": _cast,
    "Concat": _concat,
    "Pad": _pad,
    "Resize": _resize,
}
