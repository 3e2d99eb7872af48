"""Detours that exporters take: steps that change nothing, and those around a tensor that the target cannot hold."""

from __future__ import annotations

import numpy as np

from convlower.device import Device
from convlower.graph.ir import Graph, Node, Value, is_static
from convlower.graph.ops import ELEMENTWISE, RESHAPES
from convlower.layers import windows
from convlower.layers.quantization import rounded_from
from convlower.rules import GraphPass

_DROPPED = "dropped, since it changes nothing"


@GraphPass
def skip_detours(graph: Graph, device: Device) -> None:
    for node in graph.walk():
        shape = node.outputs[0].shape
        if (device.settings.optimize or device.objection(node)) and _changes_nothing(node):
            node.op, node.inputs, node.attrs, node.source, node.rule = "Identity", node.inputs[:1], {}, None, _DROPPED
        if node.domain or shape is None or not is_static(shape) or device.fits(shape):
            continue
        if node.op in RESHAPES:
            _put_bias_last(node.operands[0].producer)
        elif node.op == "Conv":
            _absorb_padding(node)
        elif node.op == "Concat":
            node.inputs = [value for value in node.operands if 0 not in (value.shape or ())]
        elif node.op in ELEMENTWISE and node.op != "PRelu" and all(is_static(v.shape) for v in node.operands):
            _broadcast_implicitly(node)


def _changes_nothing(node: Node) -> bool:
    """Such a node may go to the host, and some vendors' tools stumble over one."""
    if node.domain or node.op not in ("Cast", "Expand", "Slice", "Tile"):
        return False
    x, y = node.operands[0], node.outputs[0]
    if node.op == "Cast":
        return x.dtype is not None and x.dtype == y.dtype
    forward = node.op != "Slice" or (len(node.operands) == 1 and min(node.attrs.get("steps") or [1]) > 0)
    return forward and is_static(x.shape) and x.shape == y.shape


def _put_bias_last(add: Node | None) -> None:
    """The tensor will be cut in another way than the source's, and vendors' rules for that expect `x + bias`."""
    if add is not None and add.op == "Add" and not add.domain and add.operands[0].constant:
        add.inputs.reverse()


def _maker(value: Value, op: str) -> Node | None:
    """The node of that kind which gives the value, looking past a rounding that changes nothing."""
    unrounded = (value.producer and rounded_from(value.producer)) or value
    node = unrounded.producer
    if node is None or node.op != op or node.domain or len(node.operands) > 1:
        return None
    x = node.operands[0]
    return node if is_static(x.shape) and x.quant == value.quant else None


def _absorb_padding(conv: Node) -> None:
    """Zeros that a Pad puts around the input are the Conv's own padding, for which no frame has to be made."""
    pad = _maker(conv.operands[0], "Pad")
    if pad is None or pad.attrs.get("mode", "constant") != "constant" or pad.attrs.get("value"):
        return
    sides = np.reshape(pad.attrs["pads"], (2, -1))
    if sides[:, :2].any() or (sides < 0).any() or windows.auto_pad(conv) not in ("NOTSET", "VALID"):
        return
    conv.attrs.pop("auto_pad", None)
    conv.attrs["pads"] = tuple((sides[:, 2:].ravel() + conv.attrs.get("pads", 0)).tolist())
    conv.inputs[0] = pad.operands[0]


def _broadcast_implicitly(node: Node) -> None:
    """An Expand is not needed where the other operands give the result its shape."""
    for position, value in enumerate(node.inputs):
        if value is not None and (expand := _maker(value, "Expand")):
            inputs = [*node.inputs[:position], expand.operands[0], *node.inputs[position + 1 :]]
            if np.broadcast_shapes(*(each.shape or () for each in inputs if each)) == node.outputs[0].shape:
                node.inputs = inputs
