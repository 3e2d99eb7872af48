"""Lending the working graph to a pass written with onnx-graphsurgeon, and taking it back.

The pass gets a freshly written copy, so it meets no local function, sparse constant or repeated name. Only nodes and
weights come back: the metadata that graphsurgeon drops is taken from the graph as it was.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from convlower.errors import InputError
from convlower.graph.ir import UNKNOWN, Graph, Names, Node, Value
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import StoredModel, load_model
from convlower.onnx_io.writing import write_graph
from convlower.profile import Target

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs


def operated(
    graph: Graph, template: StoredModel, edit: Callable[[gs.Graph, Target], None], target: Target
) -> tuple[Graph, StoredModel]:
    """The graph that `edit` makes of this one, and `template` with the domains that it now needs."""
    import onnx_graphsurgeon as gs
    from onnx_graphsurgeon.logger import G_LOGGER

    name = edit.__name__
    try:
        with G_LOGGER.suppress():  # It prints a warning for each type that NumPy lacks.
            lent = gs.import_onnx(write_graph(graph, template, template.opset).to_proto())
        _give_types(lent, graph)
        originals = _tensors(lent)
        edit(lent, target)
        _name_apart(lent, originals)
        # The reader sorts the nodes, as graphsurgeon's recursive toposort cannot in a deep graph.
        model = load_model(gs.export_onnx(lent.cleanup(), do_type_check=False))
        edited = read_graph(model)
    except Exception as error:  # Another package's code may raise anything.
        raise InputError(f"the graphsurgeon pass {name} failed: {type(error).__name__}: {error}") from error
    for ours, theirs in ((graph.inputs, edited.inputs), (graph.outputs, edited.outputs)):
        if [value.name for value in ours] != [value.name for value in theirs]:
            raise InputError(f"the graphsurgeon pass {name} changed the model's inputs or outputs")
        for old, new in zip(ours, theirs, strict=True):
            new.declared = old.declared
    edited.sweep()
    _inherit(edited, graph, rule=name.replace("_", " "))
    template = template.fork()
    del template.skeleton.opset_import[:]
    template.skeleton.opset_import.extend(model.skeleton.opset_import)
    return edited, template


def _nodes(lent: gs.Graph) -> Iterator[gs.Node]:
    return (node for graph in (lent, *lent.subgraphs(recursive=True)) for node in graph.nodes)


def _tensors(lent: gs.Graph) -> list[gs.Tensor]:
    """By identity, where graphsurgeon's own list goes by name."""
    used = (tensor for node in _nodes(lent) for tensor in (*node.inputs, *node.outputs))
    return list({id(tensor): tensor for tensor in (*lent.inputs, *lent.outputs, *used) if tensor.name}.values())


def _results(graph: Graph) -> dict[str, Value]:
    return {value.name: value for node in graph.walk() for value in node.outputs}


def _give_types(lent: gs.Graph, graph: Graph) -> None:
    results = _results(graph)
    for tensor in _tensors(lent):
        if tensor.inputs and (value := results[tensor.name]).dtype is not None:
            tensor.dtype = value.dtype
            tensor.shape = None if value.shape is None else [None if n == UNKNOWN else n for n in value.shape]


def _name_apart(lent: gs.Graph, originals: list[gs.Tensor]) -> None:
    """graphsurgeon would merge tensors of one name. Outputs, and those that it was lent, keep theirs."""
    old, tensor_names, node_names = set(map(id, (*lent.outputs, *originals))), Names(), Names()
    for tensor in sorted(_tensors(lent), key=lambda each: id(each) not in old):
        tensor.name = tensor_names.claim(tensor.name)
    for node in _nodes(lent):
        node.name = node.name and node_names.claim(node.name)


def _inherit(edited: Graph, graph: Graph, rule: str) -> None:
    """Match nodes and tensors by name. Verification compares only the tensors that the source has too."""
    nodes, results = {node.name: node for node in graph.walk()}, _results(graph)
    for node in edited.walk():
        old = nodes.get(node.name)
        node.rule = old.rule if old and _computes_alike(node, old) else rule
        node.source = old.source if old and old.op == node.op else None
        for value in node.outputs:
            twin = results.get(value.name)
            same = twin is not None and (twin.dtype, twin.shape) == (value.dtype, value.shape)
            value.counterpart = twin.counterpart if twin and same else None


def _computes_alike(node: Node, old: Node) -> bool:
    def parts(each: Node) -> list[Any]:
        attrs = {name: value for name, value in each.attrs.items() if not isinstance(value, Graph)}
        operands = [value and (value.name if value.data is None else value.data) for value in each.inputs]
        return [each.op, sorted(attrs), *(attrs[name] for name in sorted(attrs)), *operands]

    ours, theirs = parts(node), parts(old)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
