"""Exact edits that let more of a graph stream, or let it stream with less state."""

from __future__ import annotations

import numpy as np

from convlower.graph.ir import Graph, Node, Value, is_static
from convlower.graph.ops import qualified_name
from convlower.layers import windows
from convlower.layers.quantization import rounded_from
from convlower.streaming.emitter import shape_of, with_size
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
    """concat(x[:1], ..., x[:1], x) = pad(x, mode="edge"), which is how causal video networks often spell it."""
    *copies, x = concat.operands
    if not copies or not all(is_static(value.shape) for value in concat.operands):
        return
    none, axis = (0,) * len(shape_of(x)), concat.attrs["axis"] % len(shape_of(x))
    if all(_repeats_first_position(copy, x, axis) for copy in copies):
        pads = (*with_size(none, axis, sum(shape_of(copy)[axis] for copy in copies)), *none)
        concat.op, concat.inputs, concat.attrs = "Pad", [x], {"pads": pads, "mode": "edge"}


def _repeats_first_position(copy: Value, x: Value, axis: int) -> bool:
    maker = copy.producer
    while maker and qualified_name(maker) in ("Expand", "Tile"):
        maker = maker.operands[0].producer
    if maker is None or qualified_name(maker) != "Slice" or maker.operands != [x]:
        return False
    return maker.outputs[0].shape == with_size(shape_of(x), axis, 1) and maker.attrs["starts"] == (0,)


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
