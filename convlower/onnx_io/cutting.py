"""The one graph cutter: models that hold some of another model's nodes, with the same names and shared weights.

cutter = Cutter(model)
nodes = cutter.between(known={"features"}, outputs=["scores"])
head = cutter.cut(nodes, inputs=[features_info], outputs=[scores_info])
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

import onnx

from convlower.onnx_io.ordering import in_order, needs
from convlower.onnx_io.stored import StoredModel, copy_fields


class Cutter:
    """Nodes go by their positions in `nodes`. A call takes time in proportion to the part, and not to the model."""

    def __init__(self, model: StoredModel) -> None:
        graph = model.skeleton.graph
        self.model = model
        self._index(graph.node)
        if any(self.makers.get(name, -1) >= position for position, names in enumerate(self.reads) for name in names):
            self._index(in_order(graph.node))
        self._dense = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}

    def _index(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Note what each node reads, in its bodies too, and which node makes each tensor."""
        self.nodes = list(nodes)
        self.reads = [tuple(dict.fromkeys(filter(None, needs(node)))) for node in self.nodes]
        self.makers = {name: position for position, node in enumerate(self.nodes) for name in node.output if name}

    def between(self, known: Container[str], outputs: Iterable[str]) -> list[int]:
        """The nodes that compute `outputs` from the `known` tensors, in an order in which they can run."""
        pending, found = list(outputs), set[int]()
        while pending:
            name = pending.pop()
            position = self.makers.get(name)
            if position is not None and position not in found and name not in known:
                found.add(position)
                pending += self.reads[position]
        return sorted(found)

    def operands(self, nodes: Sequence[int]) -> list[str]:
        """What these nodes read and do not make, initializers included."""
        inside = set(nodes)
        read = dict.fromkeys(name for position in nodes for name in self.reads[position])
        return [name for name in read if self.makers.get(name) not in inside]

    def cut(
        self, nodes: Sequence[int], inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> StoredModel:
        """A model of these nodes. Each of their `operands` must be among the `inputs`, or be an initializer."""
        part = onnx.ModelProto()
        copy_fields(self.model.skeleton, part, skip=("graph", "metadata_props"))
        part.graph.name = self.model.skeleton.graph.name
        part.graph.node.extend(self.nodes[position] for position in nodes)
        part.graph.input.extend(inputs)
        part.graph.output.extend(outputs)
        fed = {info.name for info in inputs}
        used = dict.fromkeys([*self.operands(nodes), *(info.name for info in outputs)])
        stored = [name for name in used if name not in fed]
        part.graph.initializer.extend(self._dense[name] for name in stored if name in self._dense)
        part.graph.sparse_initializer.extend(self._sparse[name] for name in stored if name in self._sparse)
        weights = self.model.weights
        return StoredModel(part, {name: weights[name] for name in stored if name in weights})
