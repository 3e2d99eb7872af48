"""Telling verification where the source's tensors are to be found in the lowered graph."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from convlower.graph.forms import Joined, Tensor, resized
from convlower.graph.ir import Node, Shape, Value, is_static
from convlower.graph.ops import QDQ
from convlower.lowering.emit import Lowered
from convlower.verification.probes import Piece, Probe


def find_probes(lowered: Lowered) -> list[Probe]:
    """Call it once the lowered graph has its final names."""
    computed = {value for node in lowered.graph.nodes for value in node.outputs if not value.constant}
    probes = []
    for value, x in lowered.tensors.items():
        source, node = value.counterpart, value.producer
        if source is None or node is None or value.dtype is None or value.dtype.kind != "f":
            continue
        if pieces := list(_pieces(x, (0,) * len(x.shape), computed)):
            step = value.quant.scale if value.quant else None
            zero = source.quant.zero if source.quant else None
            probes.append(Probe(source.name, _layer_of(node).name, pieces, step, source.channels, zero))
    return probes


def _layer_of(node: Node) -> Node:
    """A rounding is named after the node whose result it rounds."""
    while node.op in QDQ and (before := node.operands[0].producer) is not None:
        node = before
    return node


def _pieces(x: Tensor, start: Shape, computed: Collection[Value]) -> Iterator[Piece]:
    if isinstance(x, Joined):
        for part, run in zip(x.parts, x.runs, strict=True):
            yield from _pieces(part, resized(start, x.axis, start[x.axis] + run.start), computed)
    elif x.value in computed:
        yield Piece(x.value.name, start, x.shape, x.factors) if is_static(x.shape) else Piece(x.value.name)
