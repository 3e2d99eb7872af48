"""The order in which a file's nodes can run. Some converters save them in another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import AttributeProto, NodeProto

from convlower.errors import ModelError
from convlower.onnx_io.stored import nested_graphs


def needs(node: NodeProto) -> Iterator[str]:
    """The names of the node's operands, and of the outer tensors that its subgraphs read."""
    yield from node.input
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            graphs = list(nested_graphs(attribute.g))
            own = {name for graph in graphs for inner in graph.node for name in inner.output}
            own |= {each.name for graph in graphs for each in (*graph.input, *graph.initializer)}
            for graph in graphs:
                used = [*(name for inner in graph.node for name in inner.input), *(o.name for o in graph.output)]
                yield from (name for name in used if name not in own)


def in_order(protos: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """Each node after those it reads, and otherwise in the file's order."""
    nodes = list(protos)
    # The producer of each tensor that is still to come.
    awaited = {name: index for index, node in enumerate(nodes) for name in node.output[:] if name}
    started: set[int] = set()
    for first, node in enumerate(nodes):
        if first in started:
            continue
        started.add(first)
        stack = [(node, needs(node))]
        while stack:
            waiting, operands = stack[-1]
            missing = next(filter(awaited.__contains__, operands), None)
            if missing is None:
                stack.pop()
                for name in waiting.output[:]:
                    awaited.pop(name, None)
                yield waiting
            elif (producer := awaited[missing]) in started:
                raise ModelError(f"the graph has a cycle through tensor {missing!r}")
            else:
                started.add(producer)
                stack.append((nodes[producer], needs(nodes[producer])))
