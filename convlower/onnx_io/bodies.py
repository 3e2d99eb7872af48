"""The subgraphs of If, Loop and Scan nodes: finding them, and copying their nodes under other names."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from onnx import AttributeProto, GraphProto, NodeProto

from convlower.graph.ops import ONNX_DOMAINS
from convlower.onnx_io.replacement import name_of

BRANCHES = ("then_branch", "else_branch")
Path = tuple[tuple[int, str], ...]  # From the main graph inwards: a node's position, and the name of its body.


@dataclass(frozen=True)
class PlacedIf:
    node: NodeProto
    within: Path
    position: int

    def path_to(self, branch: str) -> Path:
        return (*self.within, (self.position, branch))

    @property
    def name(self) -> str:
        return name_of(self.node)


def is_if(node: NodeProto) -> bool:
    return node.op_type == "If" and node.domain in ONNX_DOMAINS


def ifs_in(graph: GraphProto, within: Path = ()) -> Iterator[PlacedIf]:
    """Inner ones come before those that hold them."""
    for position, node in enumerate(graph.node):
        for name, body in bodies_of(node).items():
            yield from ifs_in(body, (*within, (position, name)))
        if is_if(node):
            yield PlacedIf(node, within, position)


def bodies_of(node: NodeProto) -> dict[str, GraphProto]:
    return {each.name: each.g for each in node.attribute if each.type == AttributeProto.GRAPH}


def other_branch(branch: str) -> str:
    return BRANCHES[branch == BRANCHES[0]]


def defined_in(graph: GraphProto) -> list[str]:
    """The tensors of this graph itself, without those of its subgraphs."""
    names = [each.name for each in (*graph.input, *graph.initializer)]
    names += [each.values.name for each in graph.sparse_initializer]
    return [*names, *(name for node in graph.node for name in node.output if name)]


def rename(node: NodeProto, names: Mapping[str, str], inner_name: Callable[[str], str] = str) -> None:
    """Give the node's tensors these names, in its bodies too. Those that a body defines get their `inner_name`."""
    for tensors in (node.input, node.output):
        tensors[:] = [names.get(name, name) for name in tensors]
    for body in bodies_of(node).values():
        own = {name: inner_name(name) for name in dict.fromkeys(defined_in(body))}
        visible = ChainMap(own, names)  # type: ignore[arg-type]
        sparse = (each.values for each in body.sparse_initializer)
        for entry in (*body.input, *body.output, *body.value_info, *body.initializer, *sparse):
            entry.name = visible.get(entry.name, entry.name)
        for inner in body.node:
            rename(inner, visible, inner_name)
