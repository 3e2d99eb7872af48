"""ONNX's operator schemas, and the operands that were attributes in older ones."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, defs

from convlower.graph.ops import CONTRIB, ONNX_DOMAINS, REDUCTIONS

FIRST_16_BIT_QDQ = 21
_FIRST_LAYER_NORM = 17
RUNTIME_NORMS = ("LayerNormalization", "SimplifiedLayerNormalization")  # onnxruntime's, though in ONNX's domain.


class Operand(NamedTuple):
    name: str
    position: int
    input_from: int  # The first opset that takes it as an input.
    dtype: Any = np.int64  # None: one value, of the first input's type.


ATTRIBUTE_OPERANDS: dict[str, tuple[Operand, ...]] = {
    "Clip": (Operand("min", 1, 11, None), Operand("max", 2, 11, None)),
    "Expand": (Operand("shape", 1, 8),),
    "Pad": (Operand("pads", 1, 11), Operand("value", 2, 11, None), Operand("axes", 3, 18)),
    "Reshape": (Operand("shape", 1, 5),),
    "Resize": (Operand("roi", 1, 11, np.float32), Operand("scales", 2, 11, np.float32), Operand("sizes", 3, 11)),
    "Slice": (Operand("starts", 1, 10), Operand("ends", 2, 10), Operand("axes", 3, 10), Operand("steps", 4, 10)),
    "Split": (Operand("split", 1, 13),),
    "Squeeze": (Operand("axes", 1, 13),),
    "Tile": (Operand("repeats", 1, 6),),
    "Unsqueeze": (Operand("axes", 1, 13),),
} | {op: (Operand("axes", 1, 13 if op == "ReduceSum" else 18),) for op in REDUCTIONS}


@cache
def schema(op: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, opset)
    except defs.SchemaError:
        return None


def operand_names(op: str, opset: int) -> frozenset[str]:
    """The working graph's attributes that are inputs at this opset."""
    return frozenset(each.name for each in ATTRIBUTE_OPERANDS.get(op, ()) if opset >= each.input_from)


def operand_positions(op: str) -> list[int]:
    return [each.position for each in ATTRIBUTE_OPERANDS.get(op, ())]


def domain_of(node: NodeProto, opset: int) -> str:
    """Empty for ONNX's own operators. onnxruntime saves two of its own in that domain, at opsets that lack them."""
    if (domain := node.domain) not in ONNX_DOMAINS:
        return domain
    op = node.op_type
    is_onnx = op not in RUNTIME_NORMS or (op == "LayerNormalization" and opset >= _FIRST_LAYER_NORM)
    return "" if is_onnx else CONTRIB
