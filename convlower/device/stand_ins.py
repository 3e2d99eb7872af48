"""The nodes that a vendor's compiler runs in place of one that it was given."""

from __future__ import annotations

from collections.abc import Collection
from math import prod

from convlower.geometry import Axis
from convlower.graph.ir import Node, Value
from convlower.graph.ops import Trait, has
from convlower.layers import Conv, windows
from convlower.profile.timing import Habit


def stand_ins(node: Node, habits: Collection[Habit]) -> list[Node]:
    """By default the node itself."""
    if "shuffle_as_conv" in habits and (conv := _shuffling_conv(node)):
        return [windows.example_node(conv)]
    if "patches_as_channels" in habits and node.op == "Conv" and (nodes := _folded_patches(node)):
        return nodes
    return [node]


def _folded_patches(node: Node) -> list[Node]:
    conv = windows.describe(node)
    if not isinstance(conv, Conv) or not conv.ordinary or conv.groups > 1 or conv.padded:
        return []
    block = conv.kernel[0]
    if block == 1 or not all(axis.kernel == axis.span == axis.stride == block for axis in conv.axes):
        return []
    axes = tuple(Axis(axis.out) for axis in conv.axes)
    pointwise = Conv(batch=conv.batch, groups=1, group_in=conv.group_in * block**2, group_out=conv.group_out, axes=axes)
    folded = Value("folded", None, pointwise.in_shape)
    return [Node("SpaceToDepth", [node.operands[0]], [folded], {"blocksize": block}), windows.example_node(pointwise)]


def _shuffling_conv(reshape: Node) -> Conv | None:
    """The 1x1 Conv that does the same, if the node merges two axes that a Transpose has just swapped."""
    transpose = reshape.operands[0].producer if has(reshape, Trait.RESHAPE) else None
    if transpose is None or transpose.op != "Transpose":
        return None
    before, after = (value.shape or () for value in (reshape.operands[0], reshape.outputs[0]))
    moved = [at for at, axis in enumerate(transpose.attrs.get("perm", ())) if at != axis]
    if len(moved) != 2 or moved[1] != moved[0] + 1 or min(before[at] for at in moved) == 1:
        return None
    outer, size = prod(before[: moved[0]]), prod(before[at] for at in moved)
    if not any(own == size and prod(after[:axis]) == outer for axis, own in enumerate(after)):
        return None
    return Conv(batch=1, groups=1, group_in=size, group_out=size, axes=(Axis(1), Axis(prod(after) // size)))
