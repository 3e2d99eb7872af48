"""Which of two verdicts is better: that it builds, then least on the CPU, then cost."""

from __future__ import annotations

import re
from math import inf
from typing import NamedTuple

from convlower.vendors.verdict import Verdict

_RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "ExpandDims"})
_PRODUCTS = re.compile(r"Conv(?!ert)|MatMul|Gemm|FullyConnected|Einsum|Attention|LSTM|GRU|RNN", re.IGNORECASE)
_RESHAPE_PRICE = 1.05  # Tools put reshapes of their own on the CPU, at a model's edges. Each weighs as 5% of the cost.
_LEAST_GAIN = 1.01  # For less, the source is left alone.
_DEAREST_RELIEF = 2  # The factor in cost that taking light operators off the CPU is worth.
WRONG_DEVIATION = 0.5  # A simulator that is further than this from onnxruntime computes something else.


class Rank(NamedTuple):
    """Lower is better."""

    refused: bool
    flawed: bool
    products_on_cpu: int
    operators_on_cpu: int
    cost: float
    reshapes_on_cpu: int


def rank(verdict: Verdict) -> Rank:
    reshapes = sum(count for op, count in verdict.cpu_ops.items() if op in _RESHAPES)
    products = sum(count for op, count in verdict.cpu_ops.items() if _PRODUCTS.search(op))
    cost = inf if verdict.cost is None else verdict.cost * _RESHAPE_PRICE ** min(reshapes, 100)
    return Rank(
        not verdict.builds, not verdict.sound, products, sum(verdict.cpu_ops.values()) - reshapes, cost, reshapes
    )


def improves(verdict: Verdict, source: Verdict) -> bool:
    """Whether a model may take the source's place. Ranking above it is not enough: it must give up nothing much."""
    new, old = rank(verdict), rank(source)
    if new >= old or not verdict.builds:
        return False
    if (new.refused, new.flawed) != (old.refused, old.flawed):
        return True
    if new.products_on_cpu < old.products_on_cpu:
        return True  # The source's cost leaves out that arithmetic, which a CPU does far more slowly.
    if new.reshapes_on_cpu > old.reshapes_on_cpu + 1:
        return False
    if verdict.cost is None or source.cost is None:
        return sum(verdict.cpu_ops.values()) < sum(source.cpu_ops.values())
    if new.operators_on_cpu < old.operators_on_cpu:
        return verdict.cost <= source.cost * _DEAREST_RELIEF
    if (verdict.uncosted_ops or 0) > (source.uncosted_ops or 0):
        return False  # It may only seem cheaper.
    return new.cost * _LEAST_GAIN <= old.cost and verdict.cost <= source.cost
