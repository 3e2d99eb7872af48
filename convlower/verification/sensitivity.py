"""Evidence that a difference is rounding: the source, when it rounds otherwise, moves as far at the same places.

This tells a wrong value from one that is tiny by cancellation, that lay on the edge of a threshold or on a tie, or
that a deep network magnified. Such a value moves when each operand and result is off in its last bits. A wrong one
does not.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from convlower.errors import VerificationError
from convlower.graph.ir import DType, Graph, Node
from convlower.graph.ops import Trait, has
from convlower.onnx_io.stored import StoredModel, nested_graphs
from convlower.verification.comparison import Comparison
from convlower.verification.stepper import holds_nan, run

_DRAWS = 32  # A value on an edge crosses it in about every second draw.
_FEW_VALUES, _LEAST_PROGRESS = 16, 0.9  # More values than these are given up when a draw leaves this share of them.
_EXACT = (
    "Abs", "Cast", "CastLike", "Ceil", "Clip", "Floor", "GlobalMaxPool", "Max", "Min", "Neg", "Range", "ReduceMax",
    "ReduceMin", "Relu", "Round", "Sign", "TopK", "Where",
)  # fmt: skip
# Near zero these are a difference from 1, so they are only as exact as numbers near 1 are.
_SATURATING = ("Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "Mish", "Selu", "Sigmoid", "Softplus", "Swish")
_NEAR_ONE = float(np.finfo(np.float32).eps)
# ONNX does not say what these make of NaN, and in onnxruntime it depends on the order of the values.
_UNDEFINED_ON_NAN = ("ArgMax", "ArgMin", "GlobalMaxPool", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin")


class Sensitivity:
    def __init__(self, source: Graph, rounding: float) -> None:
        self._rounding = rounding
        self._inexact = {
            node.source.output[0]: dtype
            for node in source.walk()
            if node.source is not None and (dtype := _rounded_type(node)) is not None
        }

    def excuse(self, comparison: Comparison, part: StoredModel, feed: Mapping[str, Any]) -> None:
        """`part` of the source computes the compared tensor from `feed`."""
        name, left = comparison.difference.tensor, None
        if comparison.difference.fault or not self._rounding or not any(map(self._is_inexact, part.nodes())):
            return
        for draw in range(_DRAWS):
            try:
                result = run(self._jittered(part, draw), "source", [name], feed)[name]
            except VerificationError:
                return  # Then there is no evidence.
            before, left = left, comparison.excuse(result)
            stalled = before is not None and left > max(_FEW_VALUES, _LEAST_PROGRESS * before)
            if comparison.difference.passed or stalled:
                return

    def _is_inexact(self, node: onnx.NodeProto) -> bool:
        return bool(node.output) and node.output[0] in self._inexact

    def _jittered(self, part: StoredModel, draw: int) -> StoredModel:
        """A copy in which the first operand and the result of each inexact node are off by up to `rounding`."""
        model, seeds = part.fork(), np.random.default_rng(draw)
        factors = 1 - self._rounding, 1 + self._rounding

        def noisy(op: str, name: str, result: str, dtype: DType, bounds: tuple[float, float]) -> list[onnx.NodeProto]:
            drawn, noise, seed = f"{result}#drawn", f"{result}#noise", float(seeds.integers(1, 1 << 24))
            span: dict[str, Any] = {"low": bounds[0], "high": bounds[1], "dtype": onnx.TensorProto.FLOAT}
            return [
                helper.make_node("RandomUniformLike", [name], [drawn], seed=seed, **span),
                helper.make_node("Cast", [drawn], [noise], to=helper.np_dtype_to_tensor_dtype(dtype)),
                helper.make_node(op, [name, noise], [result]),
            ]

        for graph in reversed(list(nested_graphs(model.skeleton.graph))):
            nodes = []
            for node in graph.node:
                if not self._is_inexact(node):
                    nodes.append(node)
                    continue
                operand, result = node.input[0], node.output[0]
                dtype, node.input[0], node.output[0] = self._inexact[result], f"{result}#operand", f"{result}#exact"
                op, bounds = ("Add", (-_NEAR_ONE, _NEAR_ONE)) if node.op_type in _SATURATING else ("Mul", factors)
                nodes += noisy("Mul", operand, node.input[0], dtype, factors)
                nodes += [node, *noisy(op, node.output[0], result, dtype, bounds)]
            replacement = onnx.GraphProto(node=nodes)
            del graph.node[:]
            graph.node.extend(replacement.node)
        return model


def is_undefined(part: StoredModel, feed: Mapping[str, Any]) -> bool:
    """Whether this part of the source takes the largest or smallest of values among which is NaN."""
    operands = [name for node in part.skeleton.graph.node if node.op_type in _UNDEFINED_ON_NAN for name in node.input]
    return any(operands) and holds_nan(run(part, "source", list(filter(None, operands)), feed))


def _rounded_type(node: Node) -> DType | None:
    """The float type in which the node rounds, if it does."""
    if node.op in _EXACT or node.bodies or not node.outputs or node.input(0) is None:
        return None
    if any(has(node, trait) for trait in (Trait.SELECTS, Trait.FREE, Trait.RANDOM)):
        return None
    operand, result = node.operands[0], node.outputs[0]
    if result.data is not None or result.dtype is None or operand.dtype is None or result.dtype.kind != "f":
        return None
    return result.dtype if result.dtype == operand.dtype else None
