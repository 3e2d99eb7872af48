"""Operators that treat each channel apart, so that a channel can go from both sides of them at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from convlower.errors import Decline
from convlower.graph.ir import Array, Node, Shape, Value, is_static
from convlower.graph.ops import QDQ, RESHAPES, Trait, ops_with
from convlower.layers import Pool, windows
from convlower.layers.quantization import quant_params

from .constants import VARIES, Operand, evaluated, quantized

# Operators with jumps are left out: float error could put a constant on the other side of one.
_ELEMENTWISE = ops_with(Trait.CONTINUOUS)


class Tie(NamedTuple):
    """The channels of `value` are the result's from `start` on, each of them `repeats` times."""

    value: Value
    start: int = 0
    repeats: int = 1

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + channels_of(self.value) * self.repeats)


@dataclass(frozen=True, eq=False)
class Link:
    node: Node
    ties: Sequence[Tie]
    carry: Callable[[list[Array], int], Array]  # The result's levels, from those of the ties and the opset.
    per_channel: Mapping[int, Operand] = field(default_factory=dict)  # By position among the inputs.
    counted_in: str = ""  # An attribute that holds the result's shape.
    makes_constants: bool = False  # Even where every channel that it reads varies.

    def narrowed(self, channels: Array) -> tuple[dict[int, Operand], dict[str, Any]]:
        """The operands that change, and the attributes, if the result has only these channels."""
        attrs = dict(self.node.attrs)
        if (shape := attrs.get(self.counted_in)) and shape[1] > 0:
            attrs[self.counted_in] = (shape[0], len(channels), *shape[2:])
        return {position: operand.taken(channels) for position, operand in self.per_channel.items()}, attrs


def channels_of(value: Value) -> int:
    """The size of axis 1, or 0 where that is not known."""
    return max(value.shape[1], 0) if value.shape is not None and len(value.shape) > 1 else 0


def link_of(node: Node) -> Link | None:
    make, result = _MAKERS.get(node.op), node.outputs[0]
    if make is None or len(node.outputs) > 1 or result.constant or not channels_of(result):
        return None
    if (node.domain and node.op not in QDQ) or any(v.shape is None or v.dtype is None for v in node.operands):
        return None
    try:
        return make(node, node.operands[0], result.shape or ())
    except Decline:
        return None


def _same(node: Node, only: float | None = None, counted_in: str = "") -> Link:
    """A link that leaves constants as they are; with `only`, just those of that value."""

    def carry(levels: list[Array], opset: int) -> Array:
        return levels[0] if only is None else np.where(levels[0] == only, only, VARIES)

    return Link(node, [Tie(node.operands[0])], carry, counted_in=counted_in)


def _elementwise(node: Node, x: Value, shape: Shape) -> Link | None:
    if None in node.inputs or x.dtype is None or x.dtype.kind != "f":
        return None
    tied, others = [], {}  # The positions of the operands that are tied, and the levels of the others.
    per_channel: dict[int, Operand] = {}
    for position, value in enumerate(node.operands):
        axis = len(value.shape or ()) - len(shape) + 1
        size = value.shape[axis] if value.shape and axis >= 0 else 1
        if not value.constant and axis == 1 and size == shape[1]:
            tied.append(position)
        elif value.constant:
            operand = Operand.of(value, max(axis, 0))
            per_channel |= {position: operand} if size > 1 else {}
            others[position] = operand.real if value.size == size else np.full(1, VARIES)
        elif size == 1:
            others[position] = np.full(1, VARIES)
        else:
            return None

    def carry(levels: list[Array], opset: int) -> Array:
        by_position = others | dict(zip(tied, levels, strict=True))
        operands = [by_position[position] for position in range(len(node.inputs))]
        result = evaluated(node.op, node.attrs, operands, opset)
        return np.where((operands[0] == 0) | (operands[1] == 0), 0, result) if node.op == "Mul" else result

    masks = node.op == "Mul" and any((each == 0).any() for each in others.values())
    ties = [Tie(node.operands[position]) for position in tied]
    return Link(node, ties, carry, per_channel, makes_constants=masks) if ties else None


def _norm(node: Node, x: Value, shape: Shape) -> Link | None:
    per_channel = {position: Operand.of(value) for position, value in enumerate(node.operands) if position}
    scale, shift, *statistics = (operand.real for operand in per_channel.values())

    def carry(levels: list[Array], opset: int) -> Array:
        # The spread of a constant is rounding error, which InstanceNormalization magnifies. Only zero has none.
        normal = np.where(levels[0] == 0, 0, VARIES)
        if statistics:
            normal = (levels[0] - statistics[0]) / np.sqrt(statistics[1] + node.attrs.get("epsilon", 1e-5))
        return np.asarray(np.where(scale == 0, 0, normal * scale) + shift)

    return Link(node, [Tie(x)], carry, per_channel, makes_constants=not scale.all())


def _rounding(node: Node, x: Value, shape: Shape) -> Link | None:
    if (grid := quant_params(node)) is None:
        return None
    if node.op == "QuantizeLinear":
        return Link(node, [Tie(x)], lambda levels, _: quantized(levels[0], grid))
    return Link(node, [Tie(x)], lambda levels, _: (levels[0] - grid.zero) * grid.scale)


def _cast(node: Node, x: Value, shape: Shape) -> Link | None:
    floats = all(value.dtype is not None and value.dtype.kind == "f" for value in (x, node.outputs[0]))
    return _same(node) if floats else None


def _pool(node: Node, x: Value, shape: Shape) -> Link | None:
    if not isinstance(pool := windows.describe(node), Pool):
        return None
    overhangs = pool.padded or pool.ceil or windows.pads_need_sizes(node, pool)
    if overhangs and any(axis.dilation > 1 or max(axis.pads) >= axis.kernel for axis in pool.axes):
        return None  # A window could hold nothing but padding.
    return _same(node, only=0 if overhangs and pool.kind == "mean" else None)


def _reduction(node: Node, x: Value, shape: Shape) -> Link | None:
    axes = node.attrs.get("axes")
    return _same(node) if axes and all(axis % len(x.shape or ()) > 1 for axis in axes) else None


def _pad(node: Node, x: Value, shape: Shape) -> Link | None:
    if len(node.operands) > 1 or any(node.attrs["pads"][1 :: len(shape)]):
        return None
    return _same(node, only=node.attrs.get("value", 0) if node.attrs.get("mode", "constant") == "constant" else None)


def _resize(node: Node, x: Value, shape: Shape) -> Link | None:
    attrs = node.attrs
    plain = len(node.operands) == 1 and not {"axes", "keep_aspect_ratio_policy"} & {
        name for name, value in attrs.items() if value != "stretch"
    }
    if not plain or attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    same_channels = channels_of(x) == shape[1] and (attrs.get("scales") or (1, 1))[1] == 1
    return _same(node, counted_in="sizes") if same_channels else None


def _reshape(node: Node, x: Value, shape: Shape) -> Link | None:
    if len(node.operands) > 1 or (node.op == "Squeeze" and not node.attrs.get("axes")):
        return None
    if x.shape is None or not is_static(x.shape) or not channels_of(x) or x.shape[0] != shape[0]:
        return None
    repeats, rest = divmod(shape[1], x.shape[1])
    if rest:
        return None
    return Link(node, [Tie(x, 0, repeats)], lambda levels, _: levels[0].repeat(repeats), counted_in="shape")


def _concat(node: Node, x: Value, shape: Shape) -> Link | None:
    counts = list(map(channels_of, node.operands))
    if node.attrs["axis"] % len(shape) != 1 or not all(counts):
        return None
    return Link(node, list(map(Tie, node.operands, accumulate(counts, initial=0))), lambda each, _: np.hstack(each))


_MAKERS: dict[str, Callable[[Node, Value, Shape], Link | None]] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization"), _norm),
    **dict.fromkeys(QDQ, _rounding),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("ReduceMean", "ReduceMax", "ReduceMin"), _reduction),
    **dict.fromkeys(("Identity", "GlobalAveragePool", "GlobalMaxPool"), lambda node, x, shape: _same(node)),
    **dict.fromkeys(RESHAPES, _reshape),
    "Cast": _cast,
    "Concat": _concat,
    "Pad": _pad,
    "Resize": _resize,
}
