"""Exact edits that let more of a graph stream, or let it stream with less state."""

from __future__ import annotations

import numpy as np
from onnx import helper

from convlower.graph.forms import resized
from convlower.graph.ir import Graph, Node, Value, is_static
from convlower.graph.ops import qualified_name
from convlower.layers import windows
from convlower.layers.quantization import rounded_from
from convlower.streaming.emitter import shape_of
from convlower.streaming.time_rules.temporal import LENGTHS_INPUT, RECURRENT


def prepare(graph: Graph) -> None:
    graph.sweep()
    readers, nodes = graph.readers(), []
    for node in graph.nodes:
        nodes.append(node)
        if node.domain:
            continue
        if node.op == "Conv":
            _absorb_pad(node)
        elif node.op == "Concat":
            _as_edge_padding(node)
        elif node.op == "CastLike" and (dtype := node.outputs[0].dtype) is not None:  # It reads no position.
            node.op, node.inputs = "Cast", node.inputs[:1]
            node.attrs["to"] = helper.np_dtype_to_tensor_dtype(dtype)
        elif node.op in RECURRENT and node.outputs[1:] and readers[node.outputs[1]]:
            nodes += _last_of_sequence(node)
    graph.nodes = nodes
    graph.sweep()


def _absorb_pad(conv: Node) -> None:
    """conv(pad(x)) = conv(x) with wider pads. Otherwise the state would hold each frame's border of zeros."""
    x = conv.operands[0]
    unrounded = (x.producer and rounded_from(x.producer)) or x
    pad, layer = unrounded.producer, windows.describe(conv)
    if pad is None or pad.op != "Pad" or pad.domain or pad.operands[1:] or layer is None or layer.dynamic:
        return
    pads, rank = pad.attrs["pads"], len(layer.in_shape)
    is_zeros = pad.attrs.get("mode", "constant") == "constant" and not pad.attrs.get("value")
    if not is_zeros or min(pads) < 0 or any(pads[:2] + pads[rank : rank + 2]) or pad.operands[0].quant != x.quant:
        return
    attrs = windows.explicit_attributes(conv, layer)
    attrs["pads"] = tuple(own + more for own, more in zip(attrs["pads"], pads[2:rank] + pads[rank + 2 :], strict=True))
    conv.inputs[0], conv.attrs = pad.operands[0], attrs


def _as_edge_padding(concat: Node) -> None:
    """concat(x[:1], ..., x, x[-1:], ...) = pad(x, mode="edge"), which is how causal video networks often spell it."""
    parts = concat.operands
    if len(parts) < 2 or not all(is_static(part.shape) for part in parts):
        return
    none, axis = (0,) * len(shape_of(parts[0])), concat.attrs["axis"] % len(shape_of(parts[0]))
    for at, x in enumerate(parts):
        sides = {0: parts[:at], shape_of(x)[axis] - 1: parts[at + 1 :]}  # By the position that they must repeat.
        if len(sides) == 2 and all(_repeated(part, x, axis) == edge for edge, side in sides.items() for part in side):
            begin, end = (resized(none, axis, sum(shape_of(part)[axis] for part in side)) for side in sides.values())
            concat.op, concat.inputs, concat.attrs = "Pad", [x], {"pads": (*begin, *end), "mode": "edge"}
            return


def _repeated(copy: Value, x: Value, axis: int) -> int | None:
    """The one position of `x` that `copy` holds throughout, if there is one."""
    while maker := copy.producer:
        if qualified_name(maker) in ("Expand", "Tile"):
            copy = maker.operands[0]
        elif copy.quant == x.quant and (unrounded := rounded_from(maker)):
            copy = unrounded
        else:
            break
    if maker is None or qualified_name(maker) != "Slice" or maker.operands != [x] or maker.attrs["starts"][1:]:
        return None
    if copy.shape != resized(shape_of(x), axis, 1):
        return None
    return next(iter(range(shape_of(x)[axis])[maker.attrs["starts"][0] :]), None)


def _last_of_sequence(layer: Node) -> list[Node]:
    """Y_h = Y[-1]. The layer can then stream, and leave the choice of a position to the head."""
    x, (sequence, last) = layer.operands[0], layer.outputs[:2]
    if layer.attrs.get("direction", "forward") != "forward" or layer.attrs.get("layout") or layer.input(LENGTHS_INPUT):
        return []
    if not is_static(x.shape) or not is_static(last.shape):
        return []
    sequence.name = sequence.name or f"{layer.name}/sequence"
    sequence.dtype, sequence.shape = last.dtype, (shape_of(x)[0], *shape_of(last))
    layer.outputs[1] = Value("")
    index = Value.of(f"{layer.name}/last", np.array(-1, np.int64))
    return [Node("Gather", [sequence, index], [last], {}, layer.name, origin=layer.origin, rule="stream")]
