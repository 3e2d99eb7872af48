"""Lists of sizes of which only some are known, such as the Shape of `[1, 64, time]`. The 64 is a constant."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from convlower.graph.ir import UNKNOWN, Array, Node, Shape, Value, is_static

# Stands for a size that is not known. Operators that only pick and arrange elements carry it along like any number.
_OPEN = np.iinfo(np.int64).min + 1
_PICK_FROM_FIRST = ("Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze")
_MOST_SIZES = 64


class PartialSizes:
    def __init__(self) -> None:
        self._lists: dict[Value, Array] = {}

    def follow(self, node: Node, evaluate: Callable[[Sequence[Array]], list[Array] | None]) -> list[Array] | None:
        """The node's results, if it picks only known sizes. `evaluate` runs the node on these operands."""
        results = self._results(node, evaluate)
        if results is None or all(_OPEN not in each for each in results):
            return results
        self._lists.update(zip(node.outputs, results, strict=True))
        return None

    def result_shape(self, node: Node) -> Shape | None:
        """Of a Reshape or ConstantOfShape that is given such a list."""
        if node.op not in ("Reshape", "ConstantOfShape") or (sizes := self._lists.get(node.operands[-1])) is None:
            return None
        return tuple(size if size > 0 else UNKNOWN for size in sizes.tolist()) if sizes.ndim == 1 else None

    def _results(self, node: Node, evaluate: Callable[[Sequence[Array]], list[Array] | None]) -> list[Array] | None:
        operands = node.operands
        if node.op == "Shape" and (shape := operands[0].shape) is not None:
            sizes = shape[node.attrs.get("start", 0) : node.attrs.get("end")]
            return [np.array([_OPEN if size == UNKNOWN else size for size in sizes], np.int64)]
        if not any(value in self._lists for value in operands):
            return None
        if not all(value.dtype == np.int64 and 0 < value.size <= _MOST_SIZES for value in node.outputs):
            return None
        if node.op == "Concat" and all(is_static(value.shape) for value in operands):
            return evaluate([self._as_list(value) for value in operands])
        rest = [value.data for value in operands[1:] if value.data is not None]
        if node.op in (*_PICK_FROM_FIRST, "Cast") and len(rest) == len(operands) - 1:
            return evaluate([self._lists[operands[0]], *rest])
        return None

    def _as_list(self, value: Value) -> Array:
        """A size that was computed from unknown ones is unknown too."""
        if value.data is not None:
            return value.data
        return self._lists.get(value, np.full(value.shape or (), _OPEN, np.int64))
