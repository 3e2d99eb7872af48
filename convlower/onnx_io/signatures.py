"""How operators are spelled at each opset.

In the working graph, a constant operand that was ever an attribute (axes, pads, a shape) is an attribute. It is moved
there on reading, and put where the chosen opset wants it on writing.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import defs, helper

from convlower.graph.ir import Node, Value
from convlower.graph.ops import QDQ, REDUCTIONS, SOFTMAXES


class Operand(NamedTuple):
    name: str
    position: int
    input_from: int  # The first opset that takes it as an input.
    dtype: Any = np.int64  # None: one value, of the first input's type.


_OPERANDS: dict[str, tuple[Operand, ...]] = {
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
# Operators whose meaning changed at an opset in a way that no rewrite here makes up for.
_CHANGED_AT = {"DFT": 20, "GridSample": 20, "Resize": 11, "RoiAlign": 16}


@cache
def schema(op: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, opset)
    except defs.SchemaError:
        return None


def normalise(node: Node, opset: int) -> None:
    """Bring a node just read at `opset` into the working spelling."""
    if node.domain:
        return
    operands = _OPERANDS.get(node.op, ())
    given = [(operand, value) for operand in operands if (value := node.input(operand.position)) is not None]
    # Slice's operands must share one integer type, so they move together or not at all.
    if node.op != "Slice" or all(value.data is not None for _, value in given):
        for operand, value in given:
            if value.data is not None and (operand.dtype or value.data.size == 1):
                items = value.data.ravel().tolist()
                node.attrs[operand.name] = tuple(items) if operand.dtype else items[0]
                node.inputs[operand.position] = None
    while node.inputs and node.inputs[-1] is None:
        node.inputs.pop()
    shape = node.operands[0].shape if node.operands else None
    if node.op in SOFTMAXES:
        axis = node.attrs.setdefault("axis", 1 if opset < 13 else -1)
        if opset < 13 and not _last_axis(node, axis):
            node.attrs["flatten"] = 1
    elif node.op == "Split" and shape is not None and len(node.inputs) == 1:
        if "split" not in node.attrs and shape[axis := node.attrs.get("axis", 0)] > 0:
            node.attrs["split"] = tuple(value.shape[axis] for value in node.outputs if value.shape)
        if "split" in node.attrs:
            node.attrs.pop("num_outputs", None)
    elif node.op == "Pad" and shape is not None and {"axes", "pads"} <= node.attrs.keys():
        axes, pads, rank = node.attrs.pop("axes"), node.attrs["pads"], len(shape)
        place = {axis % rank: i for i, axis in enumerate(axes)}
        node.attrs["pads"] = tuple(
            pads[side * len(axes) + place[axis]] if axis in place else 0 for side in (0, 1) for axis in range(rank)
        )
    elif node.op == "Resize" and shape is not None and node.attrs.get("scales") and not node.attrs.get("roi"):
        pairs = zip(node.attrs.pop("axes", range(len(shape))), node.attrs["scales"], strict=False)
        scales = {axis % len(shape): scale for axis, scale in pairs}
        node.attrs["scales"] = tuple(scales.get(axis, 1.0) for axis in range(len(shape)))
    elif node.op == "Reshape" and 0 not in node.attrs.get("shape", (0,)):
        node.attrs.pop("allowzero", None)
    elif node.op == "Dropout" and not _training(node) and not any(value.name for value in node.outputs[1:]):
        node.op, node.inputs, node.outputs, node.attrs = "Identity", node.inputs[:1], node.outputs[:1], {}


def obstacle(node: Node, source_opset: int, opset: int) -> str | None:
    """Why the node cannot be written at `opset`, if it cannot."""
    if node.domain:
        return None
    wanted, had = schema(node.op, opset), schema(node.op, source_opset)
    if wanted is None or wanted.deprecated or (had is not None and had.deprecated):
        return f"{node.op} does not exist at opset {opset}"
    if node.op in SOFTMAXES and ("flatten" in node.attrs) != (opset < 13) and not _last_axis(node, node.attrs["axis"]):
        return f"{node.op} means something else at opset {opset}"
    if node.source is not None and source_opset == opset:
        return None
    if (change := _CHANGED_AT.get(node.op)) and (source_opset < change) != (opset < change):
        return f"{node.op} means something else at opset {opset}"
    if (node.attrs.get("mode") == "wrap" and opset < 19) or (node.op in QDQ and opset < 13 and _per_axis(node)):
        return f"this form of {node.op} does not exist at opset {opset}"
    known = {operand.name for operand in _OPERANDS.get(node.op, ()) if opset >= operand.input_from}
    for name, value in node.attrs.items():
        if name not in known and name not in _attribute_names(node.op, opset) and not _idle(node, name, value, had):
            return f"{node.op} has no `{name}` at opset {opset}"
    if len(node.inputs) > wanted.max_input:
        return f"{node.op} takes no computed operand {len(node.inputs) - 1} at opset {opset}"
    for position, operand in enumerate(node.inputs[:3]):
        if operand is not None and operand.dtype is not None and not _takes(node.op, opset, position, operand.dtype):
            return f"{node.op} takes no {operand.dtype} at opset {opset}"
    return None


def spell(node: Node, opset: int) -> tuple[list[Value | None], dict[str, Any]]:
    """The inputs and attributes that `node` has at `opset`."""
    inputs, attrs = list(node.inputs), dict(node.attrs)
    if node.domain:
        return inputs, attrs
    if node.op == "Resize" and opset < 13:
        attrs = {"roi": (), "scales": ()} | attrs
    if node.op == "Split" and opset >= 18 and len(inputs) == 1 and "split" not in attrs:
        attrs["num_outputs"] = len(node.outputs)
    for operand in _OPERANDS.get(node.op, ()):
        if operand.name in attrs and opset >= operand.input_from:
            data = np.array(attrs.pop(operand.name), operand.dtype or node.operands[0].dtype)
            inputs += [None] * (operand.position + 1 - len(inputs))
            inputs[operand.position] = inputs[operand.position] or Value.of(operand.name, data)
    names = _attribute_names(node.op, opset)
    return inputs, {name: value for name, value in attrs.items() if name in names and not _empty(value)}


def _empty(value: object) -> bool:
    return isinstance(value, tuple) and not value


def _last_axis(node: Node, axis: int) -> bool:
    shape = node.operands[0].shape
    return axis == -1 or (shape is not None and all(size == 1 for size in shape[axis % len(shape) + 1 :]))


def _training(dropout: Node) -> bool:
    mode = dropout.input(2)
    return mode is not None and (mode.data is None or bool(mode.data.any()))


def _per_axis(node: Node) -> bool:
    return node.operands[1].size != 1


def _idle(node: Node, name: str, value: Any, had: defs.OpSchema | None) -> bool:
    """Whether leaving the attribute out changes nothing."""
    if name == "flatten" or (node.op in QDQ and name == "axis" and not _per_axis(node)):
        return True
    if name in ("dilations", "steps"):
        return set(value) <= {1}
    if had is None or name not in had.attributes or not had.attributes[name].default_value.type:
        return False
    default = helper.get_attribute_value(had.attributes[name].default_value)
    return bool(value == (default.decode() if isinstance(default, bytes) else default))


@cache
def _attribute_names(op: str, opset: int) -> frozenset[str]:
    found = schema(op, opset)
    return frozenset(found.attributes if found else ())


@cache
def _takes(op: str, opset: int, position: int, dtype: np.dtype[Any]) -> bool:
    formals = defs.get_schema(op, opset).inputs
    name = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()
    return f"tensor({name})" in formals[min(position, len(formals) - 1)].types
