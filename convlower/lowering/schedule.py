"""The order of the lowered graph's nodes."""

from __future__ import annotations

from collections import defaultdict

from convlower.graph.ir import Graph, Node


def delay_slices(graph: Graph) -> None:
    """A Slice of the source whose readers were rewritten goes just before the first of them.

    The rewrite may read it much later than the source did. So fewer copies are live at once; and a vendor's tool that
    matches neighbours in the list does not take a run of such Slices for a pattern.
    """
    readers, positions = graph.readers(), {node: position for position, node in enumerate(graph.nodes)}
    waiting: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        after = readers[node.outputs[0]] if node.op == "Slice" and node.source is not None else []
        if after and all(each and each.source is None for each in after):
            waiting[min(filter(None, after), key=positions.__getitem__)].append(node)
    delayed = {node for nodes in waiting.values() for node in nodes}
    graph.nodes = [each for node in graph.nodes if node not in delayed for each in (*waiting.get(node, ()), node)]
