"""The source as it is cut: its own nodes, the tensors between them, and models of stretches of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import prod

import onnx

from convlower.graph.ir import UNKNOWN, Graph, Names, Node, Shape, Value, is_static
from convlower.onnx_io.cutting import Cutter
from convlower.onnx_io.functions import flattened
from convlower.onnx_io.inference import write_type
from convlower.onnx_io.ordering import in_order
from convlower.onnx_io.reader import InputShapes
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.replacement import name_of
from convlower.onnx_io.stored import StoredModel

_ASSUMED_SIZE = 64  # Of an axis that is symbolic.


def assumed_shape(value: Value) -> Shape:
    return tuple(_ASSUMED_SIZE if size == UNKNOWN else size for size in value.shape or ())


def elements(value: Value) -> int:
    return prod(assumed_shape(value))


class Source:
    """Nodes go by their positions in the cutter.

    Only `nodes` are given to a part. The others make constants or dequantize, and are copied into each part that reads
    them. So weights never cross a cut, and a quantized model is cut at its integers.
    """

    def __init__(self, model: StoredModel, input_shapes: InputShapes | None) -> None:
        self.model = flattened(model).fork()
        proto = self.model.skeleton.graph
        _name_apart(proto, Names())
        self.cutter, self.graph = Cutter(self.model), read_graph(self.model, input_shapes)
        self.inputs = [value.name for value in self.graph.inputs]
        self.outputs = list(dict.fromkeys(info.name for info in proto.output))
        made = (value for node in self.graph.nodes for value in node.outputs)
        self.values = {value.name: value for value in (*self.graph.outputs, *self.graph.inputs, *made)}
        self.makers, self.names = self.cutter.makers, [name_of(node) for node in self.cutter.nodes]
        self.positions = {name: position for position, name in enumerate(self.names)}

        self._measured: set[str] = set()  # Constants that come from a computed tensor's shape.
        self._behind: dict[str, list[str]] = {}  # For a copied node's result, the computed tensors that it stands for.
        self.operands: dict[int, list[str]] = {}
        for position in range(len(self.names)):
            self._note(position)
        needed = self.cutter.between(self._measured, self.outputs)
        giving_outputs = {self.makers.get(name) for name in self.outputs if name not in self._measured}
        self.nodes = [each for each in needed if each in giving_outputs or not self.is_copied(each)]
        self.readers: defaultdict[str, list[int]] = defaultdict(list)
        for position in self.nodes:
            for name in self.operands[position]:
                self.readers[name].append(position)

    def _note(self, position: int) -> None:
        operands = list(dict.fromkeys(each for name in self.cutter.reads[position] for each in self.computed(name)))
        results = self.results(position)
        if all(self.values[name].data is not None for name in results):
            self._measured.update(results if operands else ())
            operands = []
        self.operands[position] = operands
        is_constant = all(self.values[name].constant for name in results)
        if is_constant or self.cutter.nodes[position].op_type == "DequantizeLinear":
            self._behind |= dict.fromkeys(results, operands)

    def computed(self, name: str) -> list[str]:
        """What a part must have in order to read this tensor: itself, its integers, or nothing for a constant."""
        return self._behind.get(name, [name] if name in self.makers or name in self.inputs else [])

    def is_copied(self, position: int) -> bool:
        return all(name in self._behind for name in self.results(position))

    def results(self, position: int) -> list[str]:
        return [name for name in self.cutter.nodes[position].output if name]

    def before(self, position: int) -> list[int]:
        return [self.makers[name] for name in self.operands[position] if name in self.makers]

    def after(self, position: int) -> list[int]:
        return [reader for name in self.results(position) for reader in self.readers.get(name, ())]

    def upstream(self, starts: Iterable[int]) -> set[int]:
        """These nodes, and all that they depend on."""
        found = set(starts)
        for position in reversed(self.nodes):
            found.update(self.before(position) if position in found else ())
        return found

    def downstream(self, starts: Iterable[int]) -> set[int]:
        """These nodes, and all that depend on them."""
        found = set(starts)
        for position in self.nodes:
            found.update(self.after(position) if position in found else ())
        return found

    def owners(self, graph: Graph) -> dict[Node, int]:
        """The source node that each node of an edited graph works for: by its name or origin, or by its result."""
        owners: dict[Node, int] = {}
        owner_of_reader: dict[Value, int] = {}
        for node in reversed(graph.nodes):
            candidates = [
                self.positions.get(node.name),
                self.positions.get(node.origin),
                *(self.makers.get(value.name) for value in node.outputs),
                *map(owner_of_reader.get, node.outputs),
            ]
            if (owner := next((each for each in candidates if each is not None), None)) is not None:
                owner_of_reader |= dict.fromkeys(node.reads(), owner)
                owners |= dict.fromkeys([node, *(inner for body in node.bodies for inner in body.walk())], owner)
        return owners

    def nbytes(self, name: str) -> int:
        value = self.values[name]
        return elements(value) * (value.dtype.itemsize if value.dtype else 1)

    def can_cross(self, name: str) -> bool:
        """Whether it can be an input or output: an array of numbers, of known type and rank."""
        value = self.values[name]
        return value.dtype is not None and value.dtype.kind in "fiub" and value.shape is not None

    def can_enter_npu(self, name: str) -> bool:
        """An NPU part cannot be compiled for sizes that depend on data, and an open first axis would be pinned to 1."""
        shape = self.values[name].shape or ()
        if not self.can_cross(name) or 0 in shape:
            return False
        is_symbolic = not all(is_static(value.shape) for value in self.graph.inputs)
        return UNKNOWN not in (shape[:1] if is_symbolic else shape)

    def stretch(self, inputs: Sequence[str], outputs: Sequence[str]) -> StoredModel:
        """The source's nodes between these tensors, as a model."""
        cutter, proto = self.cutter, self.model.skeleton.graph
        nodes = cutter.between({*inputs, *self._measured}, outputs)
        at_hand = {*inputs, *(name for position in nodes for name in self.results(position))}
        # A tensor does not cross a cut only to be measured.
        measured = [name for name in dict.fromkeys([*cutter.operands(nodes), *outputs]) if name in self._measured]
        absent = [name for name in measured if not at_hand.issuperset(cutter.reads[self.makers[name]])]
        nodes = sorted({*nodes, *(self.makers[name] for name in measured if name not in (*absent, *inputs))})
        part = cutter.cut(nodes, list(map(self._declared, inputs)), list(map(self._declared, outputs)))
        stored = {name: self.values[name].data for name in absent if name not in inputs}
        for name, data in (stored | {name: self.values[name].default for name in inputs}).items():
            if data is not None:
                part.add_initializer(name, data)
        inner = at_hand.difference(inputs, outputs)
        part.skeleton.graph.value_info.extend(info for info in (*proto.value_info, *proto.output) if info.name in inner)
        own_metadata = (each for each in self.model.skeleton.metadata_props if not each.key.startswith("convlower."))
        part.skeleton.metadata_props.extend(own_metadata)
        part.skeleton.ir_version = max(part.skeleton.ir_version, 4)  # Before it, weights had to be listed as inputs.
        return part

    def _declared(self, name: str) -> onnx.ValueInfoProto:
        """The source's declaration if it has one, with the sizes that are known."""
        value, info = self.values[name], onnx.ValueInfoProto(name=name)
        if value.declared is not None:
            info.MergeFrom(value.declared)
        # The labels of an input such as [time, batch] tell which axis is to be pinned.
        if value.dtype is None or value.shape is None or (name in self.inputs and UNKNOWN in value.shape[:1]):
            return info
        labels = [dim.dim_param for dim in info.type.tensor_type.shape.dim]
        info.type.CopyFrom(write_type(value))
        for dim, size, label in zip(info.type.tensor_type.shape.dim, value.shape, labels, strict=False):
            if size == UNKNOWN and label:
                dim.dim_param = label
        return info


def _name_apart(graph: onnx.GraphProto, names: Names) -> None:
    """Number repeated node names as the reader does, so that a name means one node in every part."""
    for node in in_order(graph.node):
        if (name := names.claim(name_of(node))) != name_of(node):
            node.name = name
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                _name_apart(attribute.g, names)
