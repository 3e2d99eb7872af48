"""Patterns that vendors' compilers fuse into one NPU operator, though a part of one would run on the host alone.

Each is matched backwards from a node, since one that a rewrite has just made has no readers yet.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import isclose, sqrt

from convlower.graph.ir import Node
from convlower.graph.ops import qualified_name
from convlower.profile.schema import Fusion

_SCALING_OR_MASKING = ("Mul", "Div", "Add")
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_SPACE_TO_DEPTH_ENDS = (2, 4)


def fused_with(node: Node, fusions: Iterable[Fusion]) -> list[Node]:
    """The node and those before it that make up one of the patterns. Nothing if it is in none."""
    return next((nodes for name in fusions if (nodes := _PATTERNS[name](node))), [])


def _made_by(node: Node, *ops: str) -> Node | None:
    """The producer of the node's first operand, if it is one of these operators."""
    producer = node.operands[0].producer
    return producer if producer is not None and qualified_name(producer) in ops else None


def _gelu(node: Node) -> list[Node]:
    if qualified_name(node) != "Erf" or (division := _made_by(node, "Div")) is None:
        return []
    divisor = division.operands[1].data
    by_root_two = divisor is not None and divisor.size == 1 and isclose(divisor.item(), sqrt(2), rel_tol=1e-3)
    return [division, node] if by_root_two else []


def _attention(node: Node) -> list[Node]:
    op = qualified_name(node)
    if op == "Softmax":
        scores = node
        for _ in ("mask", "scale"):
            scores = _made_by(scores, *_SCALING_OR_MASKING) or scores
        product = _made_by(scores, "MatMul")
        return [product, node] if product and not product.operands[1].constant else []
    if op == "Transpose" and (product := _made_by(node, "MatMul")) and (softmax := _made_by(product, "Softmax")):
        return (before := _attention(softmax)) and [*before, product, node]
    return []


def _channel_norm(node: Node) -> list[Node]:
    op = qualified_name(node)
    if op == "LayerNormalization" and node.attrs.get("axis", -1) in (-1, 3):
        transpose = _made_by(node, "Transpose")
        return [transpose, node] if transpose and _moves(transpose, _CHANNELS_LAST) else []
    if op == "Transpose" and _moves(node, _CHANNELS_FIRST) and (norm := _made_by(node, "LayerNormalization")):
        return (before := _channel_norm(norm)) and [*before, node]
    return []


def _unit_axis(node: Node) -> list[Node]:
    if qualified_name(node) != "Reshape" or (transpose := _made_by(node, "Transpose")) is None:
        return []
    shape, perm = transpose.operands[0].shape or (), transpose.attrs.get("perm", ())
    if tuple(perm[-2:]) == _SPACE_TO_DEPTH_ENDS:
        return []
    droppable = len(shape) == 6 and any(shape[axis] == 1 and axis == place for place, axis in enumerate(perm))
    return [reshape, transpose, node] if droppable and (reshape := _made_by(transpose, "Reshape")) else []


def _moves(transpose: Node, perm: tuple[int, ...]) -> bool:
    return tuple(transpose.attrs.get("perm", ())) == perm


_PATTERNS: dict[Fusion, Callable[[Node], list[Node]]] = {
    "gelu": _gelu,
    "attention": _attention,
    "channel_norm": _channel_norm,
    "unit_axis": _unit_axis,
}
