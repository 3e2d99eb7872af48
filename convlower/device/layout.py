"""What the vendor's compiler can tell of a value from the nodes before it: above all, whether it lies in tiles."""

from __future__ import annotations

from collections.abc import Hashable

from convlower.graph.ir import Node, Value
from convlower.graph.ops import Trait, has, maker

_CUTS_AND_JOINS = ("Concat", "Pad", "Slice", "Split")
_MOST_MOVES = 8  # That are looked past, so that a long chain of them takes no quadratic time.


def origin(value: Value) -> Hashable:
    """All that a reader's cycles may depend on, of how the value came about."""
    if (node := value.producer) is None:
        return None
    made = maker(value)
    return node.op, repr(node.attrs.get("perm")), made and made.op, joined_channels(value), is_rearranged(value)


def joined_channels(value: Value) -> tuple[int, ...]:
    """The channels of each part, if a Concat joined the value on channels."""
    concat = value.producer
    if concat is None or concat.op != "Concat" or concat.attrs.get("axis") != 1:
        return ()
    return tuple((part.shape or (0, 0))[1] for part in concat.operands)


def is_folded(node: Node) -> bool:
    """Whether it leaves every element where it is, in a device that keeps channels together."""
    if not has(node, Trait.RESHAPE):
        return has(node, Trait.FREE)
    before, after = (value.shape or () for value in (node.operands[0], node.outputs[0]))
    return (
        len(before) != len(after) and before[:2] == after[:2] and _rows_and_columns(before) == _rows_and_columns(after)
    )


def is_rearranged(value: Value) -> bool:
    """Whether it is a Reshape's result, or has been cut and joined from such results or from an input."""
    is_cut = False
    for _ in range(_MOST_MOVES):
        if (node := value.producer) is None or not node.operands:
            return is_cut and not value.constant
        is_cut |= node.op in _CUTS_AND_JOINS
        if node.op not in _CUTS_AND_JOINS and not is_folded(node):
            return has(node, Trait.RESHAPE)
        value = node.operands[0]
    return False


def _rows_and_columns(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, 1, 1, *shape[2:])[-3:]
