"""Joins of values with unlike ranges. In 8 bits they share one scale, and the smaller ones are rounded away.

A detector's boxes run to hundreds of pixels and its scores to 1: joined, every score is 0.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from convlower.graph.ir import Array, Graph, Value
from convlower.graph.ops import Trait, has
from convlower.layers.quantization import quant_params
from convlower.profile import Target
from convlower.report.model import CoarseJoin

if TYPE_CHECKING:
    from convlower.partition.source import Source

_STEPS = 255
_FEWEST_STEPS = 8  # An operand that spans fewer has lost five of its eight bits.
_WITHIN_ONE = ("HardSigmoid", "Sigmoid", "Softmax")


def has_8_bits(target: Target) -> bool:
    """Whether the device holds activations in 8 bits."""
    if target.dtypes is not None:
        return set(target.dtypes) <= {"int8", "uint8"}
    return target.memory.element_bytes == 1 and target.float_type != "float16"


def final_joins(source: Source, work: Mapping[int, int]) -> dict[int, list[str]]:
    """The float joins that no layer follows, with their operands. For a layer the result is quantized anyway."""
    before_layers, joins = source.upstream(work), {}
    for position in source.nodes:
        node = source.cutter.nodes[position]
        if node.op_type == "Concat" and position not in before_layers:
            values = [source.values[name] for name in source.operands[position] if name in node.input]
            if len(floats := [each.name for each in values if each.dtype and each.dtype.kind == "f"]) > 1:
                joins[position] = floats
    return joins


def measured_coarse(node: str, operands: Sequence[str], samples: Sequence[Mapping[str, Array]]) -> CoarseJoin | None:
    """`samples` hold the operands' values. A quantizer's range always takes in zero."""
    ranges = {}
    for name in operands:
        finite = [sample[name][np.isfinite(sample[name])] for sample in samples]
        low, high = min(float(x.min(initial=0)) for x in finite), max(float(x.max(initial=0)) for x in finite)
        if low < high:
            ranges[name] = low, high
    if not ranges:
        return None
    step = (max(high for _, high in ranges.values()) - min(low for low, _ in ranges.values())) / _STEPS
    return _narrowest(node, {name: high - low for name, (low, high) in ranges.items()}, step)


def quantized_coarse(graph: Graph) -> Iterator[CoarseJoin]:
    """Those that a quantized model has already, by its own scales."""
    for node in graph.nodes:
        join = node.operands[0].producer if node.op == "QuantizeLinear" else None
        if join is not None and join.op == "Concat" and (quant := quant_params(node)):
            spans = {value.name: span for value in join.operands if (span := _known_span(value)) < np.inf}
            if spans and (coarse := _narrowest(join.name, spans, abs(quant.scale))):
                yield coarse


def _narrowest(node: str, spans: Mapping[str, float], step: float) -> CoarseJoin | None:
    name = min(spans, key=spans.__getitem__)
    return CoarseJoin(node, name, spans[name] / step) if spans[name] < _FEWEST_STEPS * step else None


def _known_span(value: Value) -> float:
    """The narrowest range that the value was held to, through any roundings and moves."""
    span = np.inf
    while (node := value.producer) is not None:
        if value.quant is not None:
            span = min(span, abs(value.quant.scale) * (256**value.quant.dtype.itemsize - 1))
        if node.op in _WITHIN_ONE:
            return min(span, 1.0)
        if not (has(node, Trait.QDQ) or has(node, Trait.SELECTS)) or node.op in ("Concat", "Pad"):
            break
        value = node.operands[0]
    return span
