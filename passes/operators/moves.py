"""Chains of operators that only move data. They are run on the numbers of the elements, so spelling does not matter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from convlower.graph.ir import Array, Node, Readers, Value, is_static
from convlower.graph.ops import RESHAPES, is_standard
from convlower.layers.quantization import rounded_from

from .shapes import sliced_runs

REORDERING = ("Concat", "Gather", "Slice", "SpaceToDepth", "Split", "Transpose")
_MOVES = (*REORDERING, *RESHAPES, "Identity")
_LONGEST_CHAIN = 32


def chains_into(layer: Node, readers: Readers) -> Iterator[tuple[Value, list[Node]]]:
    """Each tensor from which moves alone make the layer's input, and nothing else; with those moves in order."""
    frontier, moves = {layer.operands[0]: None}, list[Node]()

    def is_done_with(node: Node | None) -> bool:
        """Whether all that reads its results has been followed."""
        after = (reader for value in (node.outputs if node else ()) for reader in readers[value])
        return node is not None and _is_a_move(node) and all(each is layer or each in moves for each in after)

    while len(moves) < _LONGEST_CHAIN:
        node = next(filter(is_done_with, (value.producer for value in frontier)), None)
        if node is None:
            return
        moves.insert(0, node)
        frontier = {value: None for value in frontier if value not in node.outputs}
        frontier |= dict.fromkeys(node.operands if node.op == "Concat" else node.operands[:1])
        if len(frontier) == 1 and node.op != "DequantizeLinear":
            yield next(iter(frontier)), list(moves)


def only_reshapes_before(move: Node, readers: Readers) -> tuple[Value, list[Node]] | None:
    """The tensor that reaches the move by reshapes alone, and those with the move; None if anything else reads it."""
    chain = [move]
    while _is_a_move(chain[0]) and len(readers[x := chain[0].operands[0]]) == 1:
        if x.producer is None or x.producer.op not in RESHAPES:
            return x, chain
        chain.insert(0, x.producer)
    return None


def _is_a_move(node: Node) -> bool:
    if not is_standard(node) or not all(is_static(value.shape) for value in (*node.operands, *node.outputs)):
        return False
    if node.op == "Gather":
        return node.operands[1].data is not None
    if node.op in ("QuantizeLinear", "DequantizeLinear"):
        return node.op == "QuantizeLinear" or rounded_from(node) is not None
    return node.op in _MOVES and (node.op == "Concat" or len(node.operands) == 1) and node.attrs.get("mode") is None


def followed(x: Value, moves: Sequence[Node]) -> dict[Value, Array]:
    """For each element of the moves' results, its number in `x`."""
    numbers = {x: np.arange(x.size, dtype=np.int32).reshape(x.shape or ())}
    for node in moves:
        first, axis = numbers[node.operands[0]], node.attrs.get("axis", 0)
        results = [first]
        if node.op == "Transpose":
            results = [first.transpose(node.attrs.get("perm"))]
        elif node.op == "Concat":
            results = [np.concatenate([numbers[each] for each in node.operands], axis)]
        elif node.op == "Split":
            results = np.split(first, np.cumsum([(each.shape or ())[axis] for each in node.outputs[:-1]]), axis)
        elif node.op == "Gather":
            results = [first.take(np.asarray(node.operands[1].data), axis)]
        elif node.op == "Slice":
            runs = sliced_runs(node)
            results = [first[np.ix_(*(runs.get(at, range(size)) for at, size in enumerate(first.shape)))]]
        elif node.op == "SpaceToDepth":
            (n, c, h, w), k = first.shape, node.attrs["blocksize"]
            results = [first.reshape(n, c, h // k, k, w // k, k).transpose(0, 3, 5, 1, 2, 4)]
        numbers |= {value: each.reshape(value.shape or ()) for value, each in zip(node.outputs, results, strict=True)}
    return numbers
