"""One graph as it is being rewritten. Each node is read as it is added, so the next one sees its types and values."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from convlower.graph.ir import Node, Value
from convlower.onnx_io.bodies import rename
from convlower.onnx_io.inference import densify
from convlower.onnx_io.ordering import needs
from convlower.onnx_io.reader import Scope, find
from convlower.onnx_io.replacement import Context, Replacement


@dataclass
class Shared:
    """What the drafts of one model have in common."""

    take: Callable[[NodeProto, Draft], None]  # Resolves a node, or keeps it.
    context: Context
    definitions: Counter[str]  # How many of the source's graphs define each name.
    sequences: dict[Value, list[str]] = field(default_factory=dict)  # Those whose tensors are known.
    unrolled_nodes: int = 0
    unrolled_bytes: int = 0


class Draft:
    def __init__(self, shared: Shared, scope: Scope, declared: dict[str, ValueInfoProto]) -> None:
        self.shared, self.scope, self.declared = shared, scope, declared
        self.nodes: list[Node] = []
        self.edited = False
        self._protos: list[NodeProto] = []
        self.aliases: dict[str, str] = {}  # For a result of a node that is gone, the tensor that it is.
        self._made: set[str] = set()  # The tensors that the graph did not have.

    def keep(self, proto: NodeProto, nodes: Iterable[Node]) -> None:
        self._protos.append(NodeProto.FromString(proto.SerializeToString()))
        self.nodes += nodes

    def value(self, name: str) -> Value:
        return find(name, self.scope, None)

    def emit(self, origin: NodeProto, op: str, *inputs: str, results: int = 1, **attrs: Any) -> list[str]:
        """Add a node that is named after `origin`."""
        new = Replacement(origin, [], self.scope, self.shared.context)
        first = new.emit(op, *inputs, **attrs)
        new.nodes[-1].output.extend(new.new_name(first) for _ in range(results - 1))
        for node in new.nodes:
            self._add(node)
        return list(new.nodes[-1].output)

    def constant(self, origin: NodeProto, value: Any, dtype: Any) -> str:
        return self.emit(origin, "Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))[0]

    def inline(
        self, body: GraphProto, nodes: Iterable[NodeProto], names: dict[str, str], trip: int | None = None
    ) -> None:
        """Add copies of these nodes of a body. `names` has the new names of the body's tensors, and gains theirs."""

        def new_name(name: str) -> str:
            if trip is None and self.shared.definitions[name] <= 1:
                return name
            return self.shared.context.names.claim(name if trip is None else f"{name}/{trip}")

        declared = {info.name: info for info in (*body.value_info, *body.output)}
        for node in nodes:
            if node.op_type == "Identity" and not node.domain:
                names[node.output[0]] = names.get(node.input[0], node.input[0])
                continue
            for name in filter(None, node.output):
                names[name] = new_name(name)
                if name in declared:
                    self.declared[names[name]] = ValueInfoProto(name=names[name], type=declared[name].type)
            copy = NodeProto.FromString(node.SerializeToString())
            rename(copy, names, new_name)
            if trip is not None:
                _number_nodes(copy, trip)
            self._add(copy)

    def give(self, origin: NodeProto, results: Sequence[str]) -> None:
        """Let these tensors stand for the results of a node that is gone."""
        self.edited = True
        for name, result in zip(origin.output, results, strict=True):
            if name:
                value = self.value(result)
                self.scope[name] = twin = replace(value, name=name)
                self.nodes.append(Node("Identity", [value], [twin]))
                self.aliases[name] = self.aliases.get(result, result)
                self._protos.append(helper.make_node("Identity", [self.aliases[name]], [name]))
                if value in self.shared.sequences:
                    self.shared.sequences[twin] = self.shared.sequences[value]

    def attempt(self) -> Draft:
        """A draft whose nodes count only if it is adopted."""
        return Draft(self.shared, self.scope.new_child(), ChainMap({}, self.declared))  # type: ignore[arg-type]

    def adopt(self, attempt: Draft) -> None:
        self.scope.update(attempt.scope.maps[0])
        self.declared.update({name: attempt.declared[name] for name in attempt._made if name in attempt.declared})
        self.nodes += attempt.nodes
        self._protos += attempt._protos
        self.aliases |= {name: self.aliases.get(each, each) for name, each in attempt.aliases.items()}
        self._made |= attempt._made

    def write_into(self, graph: GraphProto) -> None:
        """Replace the graph's nodes. Aliases are renamed: a copy would part a DequantizeLinear from its readers."""
        outputs = [info.name for info in graph.output]
        names = self._final_names(outputs)
        needed, kept = set(outputs), []
        for node in reversed(self._protos):
            is_alias = node.output[0] in self.aliases
            rename(node, names)
            if needed.intersection(node.output) and not (is_alias and node.input == node.output):
                needed.update(needs(node))
                kept.append(node)
        # onnx cannot infer the types of other domains' results, so their declarations are carried over.
        foreign = {name for node in kept if node.domain for name in node.output}
        for name in sorted(self._made.intersection(self.declared)):
            if (final := names.get(name, name)) in foreign:
                graph.value_info.add(name=final, type=self.declared[name].type)
        graph.ClearField("node")
        graph.node.extend(reversed(kept))

    def _final_names(self, outputs: Sequence[str]) -> Mapping[str, str]:
        """A new tensor takes the name of an alias, so that the graph's own names stay. Outputs have first call."""
        heirs: dict[str, str] = {}
        for alias in sorted(self.aliases, key=lambda name: (name not in outputs, name in self._made)):
            if self.aliases[alias] in self._made:
                heirs.setdefault(self.aliases[alias], alias)
        return heirs | {alias: heirs.get(each, each) for alias, each in self.aliases.items() if alias not in outputs}

    def _add(self, node: NodeProto) -> None:
        self._made.update(filter(None, node.output))
        self.shared.take(node, self)


def stored_in(body: GraphProto) -> list[NodeProto]:
    """Its initializers as Constant nodes, which can go wherever its other nodes go."""
    dense = [numpy_helper.from_array(densify(each), each.values.name) for each in body.sparse_initializer]
    return [helper.make_node("Constant", [], [each.name], value=each) for each in (*body.initializer, *dense)]


def _number_nodes(node: NodeProto, trip: int) -> None:
    node.name = node.name and f"{node.name}/{trip}"
    for inner in (inner for attribute in node.attribute for inner in attribute.g.node):
        _number_nodes(inner, trip)
