"""The axes that an operator treats independently: along one, a part of the operands gives that part of the result."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from math import prod

from convlower.graph.forms import resized
from convlower.graph.ir import Node, Shape, Value, is_static
from convlower.graph.ops import ELEMENTWISE, QDQ, REDUCTIONS, RESHAPES, SOFTMAXES, is_standard

# For each such axis of the result: the axis of each operand that runs with it, or None if all of the operand is read.
FreeAxes = dict[int, tuple[int | None, ...]]
_Rule = Callable[[Node, list[Shape], Shape], FreeAxes]
_RULES: dict[str, _Rule] = {}


def free_axes(node: Node) -> FreeAxes:
    """They hold for all its results. There are none for an operator that is not known here, or has symbolic sizes."""
    tensors = (*node.operands, node.outputs[0])
    known = is_standard(node) and node.op in _RULES and all(is_static(value.shape) for value in tensors)
    if not known or None in node.inputs or (node.op != "Split" and any(value.name for value in node.outputs[1:])):
        return {}
    *operands, result = (value.shape or () for value in tensors)
    return {axis: own for axis, own in _RULES[node.op](node, operands, result).items() if result[axis] > 1}


def _rule(*ops: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _from_the_end(shape: Shape, axis: int, rank: int) -> int | None:
    """The axis that broadcasting lays on this one of the result."""
    own = axis - rank + len(shape)
    return own if own >= 0 and shape[own] > 1 else None


def _all_but(taken: Iterable[int], operands: list[Shape], result: Shape) -> FreeAxes:
    """The first operand's axes, but for those that the operator works along, which it keeps, drops or replaces."""
    rank = len(operands[0])
    busy = {axis % max(rank, 1) for axis in taken}
    free = [axis for axis in range(rank) if axis not in busy]
    if len(result) == len(free):
        places = list(range(len(free)))
    else:
        added = len(result) - rank  # As by the indices of a Gather.
        places = [axis + added if axis > min(busy, default=0) else axis for axis in free]
    return {place: (axis, *[None] * (len(operands) - 1)) for place, axis in zip(places, free, strict=True)}


@_rule(*ELEMENTWISE)
def _elementwise(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    return {axis: tuple(_from_the_end(each, axis, len(result)) for each in operands) for axis in range(len(result))}


@_rule("Transpose")
def _transposed(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    return {at: (axis,) for at, axis in enumerate(node.attrs.get("perm") or reversed(range(len(result))))}


@_rule(*RESHAPES)
def _reshaped(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    before = {(prod(operands[0][:axis]), size): axis for axis, size in enumerate(operands[0])}
    after = {axis: before.get((prod(result[:axis]), size)) for axis, size in enumerate(result)}
    if len(operands) > 1 or (node.op == "Squeeze" and not node.attrs.get("axes")):
        return {}  # That Squeeze would drop the axis of a part of one position.
    return {at: (axis,) for at, axis in after.items() if axis is not None}


@_rule(*REDUCTIONS, "Slice")
def _along_named_axes(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    unnamed = range(len(node.attrs.get("starts", operands[0])))
    return _all_but(node.attrs.get("axes") or unnamed, operands, result) if len(operands) == 1 else {}


@_rule("ArgMax", "ArgMin", "Gather", "LpNormalization", "Split")
def _along_one_axis(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    return _all_but([node.attrs.get("axis", -1 if node.op == "LpNormalization" else 0)], operands, result)


@_rule(*SOFTMAXES, "LayerNormalization", "RMSNormalization")
def _normalised(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    axis, to_the_end = node.attrs.get("axis", -1) % len(result), "flatten" in node.attrs or node.op not in SOFTMAXES
    if any(len(each) > len(result) - axis for each in operands[1:]):
        return {}
    return _all_but(range(axis, len(result)) if to_the_end else [axis], operands, result)


@_rule("Pad")
def _padded(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    pads = node.attrs["pads"] if len(operands) == 1 else [1] * 2 * len(result)
    return _all_but([axis for axis in range(len(result)) if any(pads[axis :: len(result)])], operands, result)


@_rule("Resize")
def _resized(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    plain = len(operands) == 1 and not node.attrs.keys() & {"axes", "keep_aspect_ratio_policy"}
    if not plain or node.attrs.get("coordinate_transformation_mode") in ("tf_crop_and_resize", "tf_half_pixel_for_nn"):
        return {}
    scales = node.attrs.get("scales") or [new / old for old, new in zip(operands[0], result, strict=True)]
    return _all_but([axis for axis, scale in enumerate(scales) if scale != 1], operands, result)


@_rule("Concat")
def _joined(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    return {axis: (axis,) * len(operands) for axis in range(len(result)) if axis != node.attrs["axis"] % len(result)}


@_rule(*QDQ)
def _rounded(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    return _all_but([], operands, result) if prod(operands[1]) == 1 else {}


@_rule("Conv")
def _convolved(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    pointwise = set(operands[1][2:]) == {1} and not any(node.attrs.get("pads", ())) and operands[0][2:] == result[2:]
    return _all_but([1] if pointwise else range(1, len(result)), operands, result)


@_rule("BatchNormalization", "InstanceNormalization", "GlobalAveragePool", "GlobalMaxPool")
def _by_channel(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    if node.attrs.get("training_mode") or len(result) < 2:
        return {}
    others = _all_but([1] if node.op == "BatchNormalization" else range(1, len(result)), operands, result)
    return others | {1: (1, *[0] * (len(operands) - 1))}


@_rule("MatMul")
def _multiplied(node: Node, operands: list[Shape], result: Shape) -> FreeAxes:
    (left, right), rank = operands, len(result)
    if min(len(left), len(right)) < 2:
        return {}
    return _elementwise(node, operands, result) | {rank - 2: (len(left) - 2, None), rank - 1: (None, len(right) - 1)}


def part_of(node: Node, axis: int, length: int) -> Node:
    """The node for so many positions of a free axis, on copies of its values."""

    def shortened(value: Value, own: int | None) -> Value:
        return value if own is None else replace(value, shape=resized(value.shape or (), own, length))

    operands: list[Value | None] = list(map(shortened, node.operands, free_axes(node)[axis]))
    results = [shortened(value, axis) if value.name else replace(value) for value in node.outputs]
    sizes = {key: results[0].shape for key in ("shape", "sizes") if node.attrs.get(key)}
    return replace(node, inputs=operands, outputs=results, attrs=node.attrs | sizes, source=None)


TILEABLE = tuple(op for op in _RULES if op not in (*RESHAPES, *QDQ, "Conv", "Split"))
