"""Detours that exporters take, removed where they would need a tensor that the target cannot hold."""

from __future__ import annotations

import numpy as np

from convlower.device import Device
from convlower.graph.ir import Graph, Node, Value, is_static
from convlower.graph.ops import ELEMENTWISE
from convlower.layers import windows
from convlower.layers.quantization import rounded_from
from convlower.rules import GraphPass


@GraphPass
def skip_detours(graph: Graph, device: Device) -> None:
    for node in graph.walk():
        shape = node.outputs[0].shape
        if node.domain or shape is None or not is_static(shape) or device.fits(shape):
            continue
        if node.op == "Conv":
            _absorb_padding(node)
        elif node.op == "Concat":
            node.inputs = [value for value in node.operands if 0 not in (value.shape or ())]
        elif node.op in ELEMENTWISE and node.op != "PRelu" and all(is_static(v.shape) for v in node.operands):
            _broadcast_implicitly(node)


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
