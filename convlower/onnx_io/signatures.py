"""How operators are spelled at each opset.

In the working graph, a constant operand that was ever an attribute (axes, pads, a shape) is an attribute. It is moved
there on reading, and put where the chosen opset wants it on writing.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto

from convlower.graph.ir import UNKNOWN, Node, Shape, Value
from convlower.graph.ops import SOFTMAXES
from convlower.onnx_io.opsets import FIRST_ONE_AXIS_SOFTMAX, ends_at_axis
from convlower.onnx_io.schemas import ATTRIBUTE_OPERANDS, schema

_FIRST_OPTIONAL_SCALES = 13  # Of Resize.
_FIRST_COUNTED_SPLIT = 18
_FIRST_GRID_OF_ANY_RANK = 20  # From which "bilinear" and "bicubic" are "linear" and "cubic".


def normalise(node: Node, opset: int) -> None:
    """Bring a node just read at `opset` into the working spelling."""
    if node.domain:
        return
    if node.op in ATTRIBUTE_OPERANDS:
        _constants_to_attributes(node)
    while node.inputs and node.inputs[-1] is None:
        node.inputs.pop()
    if node.op in SOFTMAXES:
        _mark_flattening(node, flattens=opset < FIRST_ONE_AXIS_SOFTMAX)
    elif node.op == "Reshape" and 0 not in node.attrs.get("shape", (0,)):
        node.attrs.pop("allowzero", None)
    elif node.op == "MeanVarianceNormalization":
        node.attrs.setdefault("axes", (0, 2, 3))  # Its default, which onnx's checker cannot do without at opset 13.
    elif node.op == "Dropout" and _is_identity(node):
        node.op, node.inputs, node.outputs, node.attrs = "Identity", node.inputs[:1], node.outputs[:1], {}
    elif node.op in _SPELLED_OUT and (shape := node.operands[0].shape) is not None:
        _SPELLED_OUT[node.op](node, shape)


def _constants_to_attributes(node: Node) -> None:
    given = [(each, value) for each in ATTRIBUTE_OPERANDS[node.op] if (value := node.input(each.position)) is not None]
    # Slice's operands must share one integer type, so they move together or not at all.
    if node.op == "Slice" and any(value.data is None for _, value in given):
        return
    for operand, value in given:
        # A bound or a fill is written back in the first input's type, so that must be known.
        if value.data is not None and (operand.dtype or (value.data.size == 1 and node.operands[0].dtype is not None)):
            items = value.data.ravel().tolist()
            node.attrs[operand.name] = tuple(items) if operand.dtype else items[0]
            node.inputs[operand.position] = None


def _mark_flattening(softmax: Node, flattens: bool) -> None:
    axis = softmax.attrs.setdefault("axis", 1 if flattens else -1)
    if flattens and not ends_at_axis(softmax, axis):
        softmax.attrs["flatten"] = 1


def _is_identity(dropout: Node) -> bool:
    mode = dropout.input(2)
    may_train = mode is not None and (mode.data is None or bool(mode.data.any()))
    return not may_train and not any(value.name for value in dropout.outputs[1:])


def _sizes_of_split(node: Node, shape: Shape) -> None:
    if len(node.inputs) > 1:
        return
    if "split" not in node.attrs and shape[axis := node.attrs.get("axis", 0)] > 0:
        node.attrs["split"] = tuple(value.shape[axis] for value in node.outputs if value.shape)
    if "split" in node.attrs:
        node.attrs.pop("num_outputs", None)


def _pads_of_every_axis(node: Node, shape: Shape) -> None:
    pads, rank = node.attrs.get("pads"), len(shape)
    if pads is None or node.input(3):
        return
    axes = [axis % rank for axis in node.attrs.pop("axes", range(rank))]
    if len(pads) != 2 * len(axes):
        return
    before, after = [0] * rank, [0] * rank
    for axis, begin, end in zip(axes, pads, pads[len(axes) :], strict=False):
        size = shape[axis]
        if size != UNKNOWN and size + begin + end >= 0 and node.attrs.get("mode", "constant") == "constant":
            # A crop that goes past the data takes the rest from the other side's pad.
            excess = min(size + begin, 0) - min(size + end, 0)
            begin, end = begin - excess, end + excess
        before[axis], after[axis] = begin, end
    node.attrs["pads"] = (*before, *after)


def _scales_of_every_axis(node: Node, shape: Shape) -> None:
    if node.attrs.get("scales") and not node.attrs.get("roi") and not node.input(1):
        pairs = zip(node.attrs.pop("axes", range(len(shape))), node.attrs["scales"], strict=False)
        scales = {axis % len(shape): scale for axis, scale in pairs}
        node.attrs["scales"] = tuple(scales.get(axis, 1.0) for axis in range(len(shape)))


_SPELLED_OUT: dict[str, Callable[[Node, Shape], None]] = {
    "Pad": _pads_of_every_axis,
    "Resize": _scales_of_every_axis,
    "Split": _sizes_of_split,
}


def spell(node: Node, opset: int) -> tuple[list[Value | None], dict[str, Any]]:
    """The inputs and attributes that `node` has at `opset`."""
    inputs, attrs = list(node.inputs), dict(node.attrs)
    if node.domain:
        return inputs, attrs
    if node.op == "Resize" and opset < _FIRST_OPTIONAL_SCALES:
        attrs = {"roi": (), "scales": ()} | attrs
    if node.op == "GridSample" and attrs.get("mode", "nearest") != "nearest":
        attrs["mode"] = "bi" * (opset < _FIRST_GRID_OF_ANY_RANK) + attrs["mode"].removeprefix("bi")
    if node.op == "Split" and opset >= _FIRST_COUNTED_SPLIT and len(inputs) == 1 and "split" not in attrs:
        attrs["num_outputs"] = len(node.outputs)
    for operand in ATTRIBUTE_OPERANDS.get(node.op, ()):
        if operand.name in attrs and opset >= operand.input_from:
            data = np.array(attrs.pop(operand.name), operand.dtype or node.operands[0].dtype)
            inputs += [None] * (operand.position + 1 - len(inputs))
            inputs[operand.position] = inputs[operand.position] or Value.of(operand.name, data)
    defaults, written = _default_types(node.op, opset), {}
    for name, value in attrs.items():
        if name not in defaults:
            continue
        if not isinstance(value, tuple) or value:
            written[name] = value
        elif defaults[name]:  # Leaving an empty list out would ask for the default.
            written[name] = AttributeProto(name=name, type=defaults[name])
    return inputs, written


@cache
def _default_types(op: str, opset: int) -> dict[str, Any]:
    """For each of the operator's attributes, the type of its default, or 0 where it has none."""
    found = schema(op, opset)
    return {name: each.default_value.type for name, each in found.attributes.items()} if found else {}
