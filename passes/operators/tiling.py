"""Operators on tensors that are too long or too large."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from convlower.build import Builder, Tensor
from convlower.build.declines import DoesNotApply
from convlower.build.tiles import in_tiles, mending_cuts
from convlower.device import Device
from convlower.graph.axes import TILEABLE, free_axes, part_of
from convlower.graph.forms import resized
from convlower.graph.ir import Graph, Node, Readers, Value, is_static
from convlower.graph.ops import Trait, has, qualified_name
from convlower.layers import windows
from convlower.layers.quantization import rounded_from
from convlower.rules import GraphPass, operator_pass

from .shapes import out_shape

_RULE = "on each part of the Concat before it"
_MOST_PARTS_PER_TILE = 4  # With more parts, fresh tiles take far fewer nodes.


@operator_pass(*TILEABLE, substitute=True)
def tiled(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    if not any(mending_cuts(node, b.device)):
        raise DoesNotApply
    return in_tiles(b, node.op, xs, out_shape(node), node.attrs, node.outputs[0].dtype)


@GraphPass
def keep_parts_apart(graph: Graph, device: Device) -> None:
    """f(concat(x, y)) = concat(f(x), f(y)), where the joined axis is too long for some step of `f`.

    A detector joins the anchors of all its levels before it decodes them. The levels are the tiles that it needs.
    """
    readers, done = graph.readers(), set[Node]()
    for node in list(graph.nodes):
        if node in done or node.op not in TILEABLE or not _is_to_be_mended(node, device):
            continue
        for cut in mending_cuts(node, device):
            concat, chain = _back_to_concat(_Link(node, node.outputs[0], cut.axis))
            if concat is None or len(concat.operands) > _MOST_PARTS_PER_TILE * cut.tiles:
                continue
            chain += _onward(chain[-1], readers)
            if device.objection(node) is None and not _can_end(chain, concat, readers, device):
                continue  # It is better on the host than refused.
            done.update(link.node for link in chain)
            _run_on_parts(graph, concat, chain)
            readers = graph.readers()
            break


def _is_to_be_mended(node: Node, device: Device) -> bool:
    return device.objection(node) is not None or (device.settings.optimize and device.off_npu(node) is not None)


class _Link(NamedTuple):
    """A node of a chain, the result that goes on, and the axis of that along which the parts lie."""

    node: Node
    result: Value
    axis: int

    @property
    def operand_axis(self) -> int | None:
        """If the parts come in by its first operand alone."""
        own = free_axes(self.node).get(self.axis, (None,))
        return own[0] if all(axis is None for axis in own[1:]) else None


def _back_to_concat(last: _Link) -> tuple[Node | None, list[_Link]]:
    """The Concat that made the axis, if there is one, and the chain from there."""
    chain = [last]
    while (axis := chain[0].operand_axis) is not None and (before := (x := chain[0].node.operands[0]).producer):
        if qualified_name(before) == "Concat" and before.attrs["axis"] % len(x.shape or ()) == axis:
            return before if all(is_static(each.shape) for each in before.operands) else None, chain
        chain.insert(0, _Link(before, x, axis))
    return None, chain


def _onward(link: _Link, readers: Readers) -> Iterator[_Link]:
    """The parts stay apart until the result has several readers, or one that needs it whole."""
    while len(after := readers[link.result]) == 1 and (node := after[0]) and len(node.outputs) == 1:
        links = (_Link(node, node.outputs[0], axis) for axis in free_axes(node))
        found = [each for each in links if each.operand_axis == link.axis and node.operands[0] is link.result]
        if not found:
            return
        yield (link := found[0])


def _can_end(chain: Sequence[_Link], concat: Node, readers: Readers, device: Device) -> bool:
    """Whether the parts go on to layers, which take them as they are, or may be joined."""
    _, result, axis = chain[-1]
    if all(each and windows.is_window(each) for each in readers[result]):
        return True
    lengths = ((part.shape or ())[concat.attrs["axis"]] for part in concat.operands)
    parts = [Value("part", result.dtype, resized(result.shape or (), axis, length)) for length in lengths]
    return device.objection(Node("Concat", list(parts), [replace(result)], {"axis": axis})) is None


def _run_on_parts(graph: Graph, concat: Node, chain: Sequence[_Link]) -> None:
    """The chain's last operator becomes a Concat of copies of the chain.

    A rounding after it is copied too, and also stays: rounding alike a second time changes nothing.
    """
    end = max(at for at, link in enumerate(chain) if not has(link.node, Trait.QDQ))
    last, rounding = chain[end], chain[end + 1 : end + 3]
    if rounding and rounded_from(rounding[-1].node) is last.result:
        last.result.counterpart = None
    else:
        rounding = []
    copies, parts = [], []
    for index, part in enumerate(concat.operands):
        length = (part.shape or ())[concat.attrs["axis"]]
        for link in (*chain[: end + 1], *rounding):
            copies.append(copy := _copy_for(link, part, length, f"/part{index}"))
            part = copy.outputs[link.node.outputs.index(link.result)]
        parts.append(part)
    source = last.node
    joined = Node("Concat", list(parts), [last.result], {"axis": last.axis}, source.name, "", source.origin, _RULE)
    at = graph.nodes.index(source)
    graph.nodes[at : at + 1] = [*copies, joined]


def _copy_for(link: _Link, part: Value, length: int, suffix: str) -> Node:
    copy = part_of(link.node, link.axis, length)
    copy.inputs[0], copy.name, copy.rule = part, copy.name + suffix, _RULE
    for value in copy.outputs:
        value.name, value.counterpart, value.declared = value.name and value.name + suffix, None, None
    return copy
