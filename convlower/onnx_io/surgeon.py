"""Running a pass written with onnx-graphsurgeon on the working graph.

The pass gets a freshly written copy, so it meets no local function, sparse constant or repeated name. Only nodes and
weights come back: the metadata that graphsurgeon drops is taken from the graph as it was.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from onnx import AttributeProto

from convlower.errors import InputError
from convlower.graph.ir import Graph, Node, Value
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import StoredModel
from convlower.profile import Target
from convlower.support.tracebacks import described, file_of

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs


class Surgery(NamedTuple):
    graph: Graph
    template: StoredModel  # With the domains that the graph now needs.
    outcomes: dict[str, str]  # For the reports: what became of the nodes that went into others, by name.


def operated(graph: Graph, template: StoredModel, edit: Callable[[gs.Graph, Target], Any], target: Target) -> Surgery:
    """What `edit` makes of the graph, which is not to be used afterwards."""
    from convlower.onnx_io.lending import Loan

    name = getattr(edit, "__name__", type(edit).__name__)
    if (reason := obstacle_to_surgery(graph)) is not None:
        raise InputError(f"the graphsurgeon pass {name} cannot run: graphsurgeon cannot hold {reason}")
    try:
        loan = Loan(graph, template)
        if isinstance(replacement := edit(loan.graph, target), type(loan.graph)):
            loan.graph = replacement
        model = loan.returned()
        edited = read_graph(model)
    except (Exception, SystemExit) as error:  # Another package's code may raise anything.
        raise InputError(f"the graphsurgeon pass {name} failed: {described(error, [file_of(edit)])}") from error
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
    return Surgery(edited, template, _folded(edited, graph))


def obstacle_to_surgery(graph: Graph) -> str | None:
    """What graphsurgeon would refuse or drop, if the graph has any such thing."""
    for each in (graph, *(body for node in graph.walk() for body in node.bodies)):
        for value in (*each.inputs, *each.outputs):
            kind = value.declared.type.WhichOneof("value") if value.declared is not None else None
            if kind not in (None, "tensor_type") and not _is_sequence_of_tensors(value):
                return f"the type of {value.name!r}"
    for node in graph.walk():
        for name, attribute in node.attrs.items():
            if isinstance(attribute, AttributeProto) and not _is_text(attribute):
                return f"the attribute {name!r} of {node.name}"
    return None


def _is_sequence_of_tensors(value: Value) -> bool:
    return value.declared is not None and value.declared.type.sequence_type.elem_type.HasField("tensor_type")


def _is_text(attribute: AttributeProto) -> bool:
    strings = [attribute.s] if attribute.type == AttributeProto.STRING else attribute.strings
    return bool(strings) and all(each.decode(errors="ignore").encode() == each for each in strings)


def _results(graph: Graph) -> dict[str, Value]:
    return {value.name: value for node in graph.walk() for value in node.outputs}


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
    return len(ours) == len(theirs) and all(a is b or np.array_equal(a, b) for a, b in zip(ours, theirs, strict=True))


def _folded(edited: Graph, graph: Graph) -> dict[str, str]:
    """A node that is gone was folded into the one that has taken over its result, if that was there before."""
    before, after = ({node.name for node in each.walk()} for each in (graph, edited))
    makers = {value.name: node.name for node in edited.walk() for value in node.outputs if node.name in before}
    outcomes = {}
    for node in reversed(list(graph.walk())):
        if node.name not in after and (maker := makers.get(node.outputs[0].name)):
            outcomes[node.name] = f"folded into {maker}"
            for value in node.operands:  # The nodes before it may have gone the same way.
                makers.setdefault(value.name, maker)
    return outcomes
