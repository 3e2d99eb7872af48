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
    made, is_of_an_input = maker(value), _before_moves(value)[0].producer is None
    layout = joined_channels(value), is_rearranged(value), is_of_an_input
    return node.op, repr(node.attrs.get("perm")), made and made.op, layout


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
    """Whether it is a Reshape's result, or was cut or joined from one or from an input. A Concat goes by its first."""
    start, is_cut = _before_moves(value)
    return not start.constant and (has(start.producer, Trait.RESHAPE) if start.producer else is_cut)


def _before_moves(value: Value) -> tuple[Value, bool]:
    """The value before any cuts, joins and folded nodes, and whether there was a cut or a join."""
    is_cut = False
    for _ in range(_MOST_MOVES):
        node = value.producer
        if node is None or not node.operands or (node.op not in _CUTS_AND_JOINS and not is_folded(node)):
            break
        value, is_cut = node.operands[0], is_cut or node.op in _CUTS_AND_JOINS
    return value, is_cut


def _rows_and_columns(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, 1, 1, *shape[2:])[-3:]
