"""Pairs of nodes that undo each other, or that one node can stand for."""

from __future__ import annotations

from collections.abc import Callable

from convlower.device import Device
from convlower.device.cost import ranking
from convlower.geometry import consecutive
from convlower.graph.ir import Array, Node, Value, is_static
from convlower.graph.ops import RESHAPES, Trait, has, is_standard
from convlower.layers.quantization import rounded_from

Replacements = dict[Value, Value]
Peephole = Callable[[Node], Replacements]
_PEEPHOLES: dict[str, list[Peephole]] = {}


def already_computed(node: Node) -> Replacements:
    """For those of the node's results that some earlier value equals: that value."""
    if not is_standard(node) or (node.op != "Identity" and not _sizes_are_known(node)):
        return {}
    return next(filter(None, (peephole(node) for peephole in _PEEPHOLES.get(node.op, ()))), {})


def shortcut(node: Node, device: Device) -> None:
    """Let a Reshape or Transpose read the operand of another before it. Vendors' tools match the source's own pairs."""
    if node.op not in ("Reshape", "Transpose") or node.domain or len(node.inputs) > 1 or not _sizes_are_known(node):
        return
    first = _mover(node.operands[0], *(RESHAPES if node.op == "Reshape" else ["Transpose"]))
    if first is None or not (node.rule or first.rule):
        return
    attrs = {"shape": node.outputs[0].shape} if node.op == "Reshape" else {"perm": _composed(first, node)}
    before = node.inputs, node.attrs, device.cost(node)
    node.inputs, node.attrs = first.inputs[:1], attrs
    # The first may have other readers, and stay. So the one that is left must be no dearer than the second was.
    if device.objection(node) or ranking(device.cost(node), device.target) > ranking(before[2], device.target):
        node.inputs, node.attrs, _ = before


def zeros_added(add: Node) -> Replacements:
    """A plan is priced without weights, so it cannot know that a block of channels has none."""
    for term, other in (add.operands, add.operands[::-1]):
        conv = term.producer
        if conv is not None and conv.op == "Conv" and conv.origin == add.origin and other.shape == term.shape:
            stored = [value.data for value in conv.operands[1:]]
            if is_static(term.shape) and all(_is_zero(data) for data in stored):
                return {add.outputs[0]: other}
    return {}


def _is_zero(data: Array | None) -> bool:
    return data is not None and data.flat[0] == 0 and not data.any()


def _peephole(*ops: str) -> Callable[[Peephole], Peephole]:
    def register(peephole: Peephole) -> Peephole:
        for op in ops:
            _PEEPHOLES.setdefault(op, []).append(peephole)
        return peephole

    return register


def _sizes_are_known(node: Node) -> bool:
    return all(is_static(value.shape) for value in (*node.operands, *node.outputs))


def _unrounded(value: Value) -> Value:
    """Past a rounding that changes nothing, since it follows a move of values that were rounded so already."""
    moved = value.producer and rounded_from(value.producer)
    mover = moved and moved.producer
    if moved and mover and has(mover, Trait.SELECTS) and not mover.attrs.get("value"):
        return moved if all(each.quant == value.quant for each in mover.operands) else value
    return value


def _mover(value: Value, *ops: str) -> Node | None:
    """The node that gives the value, if it is one of these and all that it does is known."""
    node = _unrounded(value).producer
    if node is None or node.op not in ops or node.domain or not _sizes_are_known(node):
        return None
    return node if node.op == "Concat" or len(node.inputs) == 1 else None


def _perm(transpose: Node) -> tuple[int, ...]:
    return tuple(transpose.attrs.get("perm") or reversed(range(_rank(transpose))))


def _composed(first: Node, second: Node) -> tuple[int, ...]:
    return tuple(_perm(first)[axis] for axis in _perm(second))


def _rank(node: Node) -> int:
    return len(node.operands[0].shape or ())


def _axis(node: Node) -> int:
    return int(node.attrs.get("axis", 0)) % _rank(node)


def _box(node: Node) -> dict[int, range] | None:
    """The run that a Slice keeps of each axis that it shortens. None if it takes steps, or its bounds are computed."""
    if len(node.inputs) > 1 or set(node.attrs.get("steps") or [1]) != {1}:
        return None
    sizes, starts = node.operands[0].shape or (), node.attrs["starts"]
    bounds = zip(node.attrs.get("axes") or range(len(starts)), starts, node.attrs["ends"], strict=True)
    runs = {axis % len(sizes): range(sizes[axis])[start:end] for axis, start, end in bounds}
    return {axis: run for axis, run in runs.items() if len(run) < sizes[axis]}


def _places(values: list[Value], axis: int) -> list[range]:
    return consecutive((value.shape or ())[axis] for value in values)


@_peephole("Identity")
def _copy(node: Node) -> Replacements:
    return {node.outputs[0]: node.operands[0]}


@_peephole("DequantizeLinear")
def _rounded_twice(node: Node) -> Replacements:
    value = rounded_from(node)
    return {node.outputs[0]: value} if value and value.quant == node.outputs[0].quant else {}


@_peephole(*RESHAPES)
def _reshaped_back(node: Node) -> Replacements:
    x, first = node.operands[0], _mover(node.operands[0], *RESHAPES)
    for earlier in [first.operands[0], x] if first else [x]:
        if earlier.shape == node.outputs[0].shape:
            return {node.outputs[0]: earlier}
    return {}


@_peephole("Transpose")
def _transposed_back(node: Node) -> Replacements:
    in_order, first = tuple(range(_rank(node))), _mover(node.operands[0], "Transpose")
    if _perm(node) == in_order:
        return _copy(node)
    return {node.outputs[0]: first.operands[0]} if first and _composed(first, node) == in_order else {}


@_peephole("DepthToSpace", "SpaceToDepth")
def _unfolded_and_folded(node: Node) -> Replacements:
    first = _mover(node.operands[0], "SpaceToDepth" if node.op == "DepthToSpace" else "DepthToSpace")
    if first is None or len({(each.attrs["blocksize"], each.attrs.get("mode", "DCR")) for each in (first, node)}) > 1:
        return {}
    return {node.outputs[0]: first.operands[0]}


@_peephole("Concat")
def _split_and_joined(node: Node) -> Replacements:
    split = _mover(node.operands[0], "Split")
    if split is None or _axis(split) != _axis(node) or list(map(_unrounded, node.operands)) != split.outputs:
        return {}
    return {node.outputs[0]: split.operands[0]}


@_peephole("Split")
def _joined_and_split(node: Node) -> Replacements:
    concat = _mover(node.operands[0], "Concat")
    if concat is None or _axis(concat) != _axis(node):
        return {}
    parts = dict(zip(_places(concat.operands, _axis(node)), concat.operands, strict=True))
    places = zip(node.outputs, _places(node.outputs, _axis(node)), strict=True)
    return {value: parts[place] for value, place in places if place in parts}


@_peephole("Slice")
def _joined_and_sliced(node: Node) -> Replacements:
    concat = _mover(node.operands[0], "Concat")
    if concat is None:
        return {}
    box, axis = _box(node), _axis(concat)
    for part, place in zip(concat.operands, _places(concat.operands, axis), strict=True):
        if box == {axis: place}:
            return {node.outputs[0]: part}
    return {}


@_peephole("Slice")
def _padded_and_cropped(node: Node) -> Replacements:
    pad = _mover(node.operands[0], "Pad")
    if pad is None or min(pad.attrs["pads"]) < 0:
        return {}
    sides = zip(pad.operands[0].shape or (), pad.attrs["pads"], pad.attrs["pads"][_rank(pad) :], strict=False)
    inside = {axis: range(begin, begin + size) for axis, (size, begin, end) in enumerate(sides) if begin or end}
    return {node.outputs[0]: pad.operands[0]} if _box(node) == inside else {}
