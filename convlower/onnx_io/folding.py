"""Computing the nodes whose operands are constant, as a graph is read."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from onnx import NodeProto, helper

from convlower.graph.ir import UNKNOWN, Array, Node, Value
from convlower.graph.ops import RANDOM
from convlower.layers.quantization import dequantized
from convlower.onnx_io import limits, operands
from convlower.onnx_io.partial_sizes import PartialSizes
from convlower.onnx_io.runtime import RunError, Session, would_crash
from convlower.onnx_io.schemas import operand_positions, schema
from convlower.onnx_io.stored import StoredModel

_NEVER_FOLDED = frozenset((*RANDOM, "Dropout", "DequantizeLinear"))
_SHAPE_ELEMENTS = 64  # Only Split's list of sizes decides a shape and is longer than this.
_GROWN_ELEMENTS = 1 << 24  # Folding may not grow a constant past this.
_SIZED_BY_DATA = ("Compress", "NonZero", "Unique")  # Their results' sizes are unknown, but bounded by their operands'.
_FOLDS_PER_WEIGHT = 8  # Beyond the fixed allowance, folding may make this many times the bytes of the stored weights.
_SURE_OPSET = 21  # One that every supported onnxruntime loads.


def is_small(data: Array | None) -> bool:
    """Whether it may be a shape operand, and so is worth showing to inference."""
    if data is None or data.dtype == object:
        return False
    return data.size <= _SHAPE_ELEMENTS or (data.ndim == 1 and data.dtype == np.int64)


class Folder:
    def __init__(self, model: StoredModel) -> None:
        self._model, self._folded_bytes = model, 0
        self._results: dict[Hashable, list[Array] | None] = {}
        # Small constants that lie behind DequantizeLinear. Their nodes stay, since a layer may want the integers.
        self._dequantized: dict[Value, Array] = {}
        self.partial_sizes = PartialSizes()

    def fold(self, node: Node, proto: NodeProto, opset: int, key: Hashable) -> list[Array] | None:
        """The node's results, if they can be known. Nodes with equal `key` and small operands have equal results."""
        inputs = node.operands
        if node.op == "Size" and (shape := inputs[0].shape) is not None:
            return None if UNKNOWN in shape else [np.array(np.prod(shape), np.int64)]
        if sizes := self.partial_sizes.follow(node, lambda data: self._evaluate_once(node, proto, opset, key, data)):
            return sizes
        if not inputs or (inputs[0].data is None and inputs[0] not in self._dequantized):
            return None
        data = [each for value in inputs if (each := self._dequantized.get(value, value.data)) is not None]
        if len(data) < len(inputs):
            return None
        if node.op == "DequantizeLinear" or any(value.data is None for value in inputs):
            self._note_dequantized(node, proto, opset, data)
            return None
        return self._evaluate_once(node, proto, opset, key, data)

    def _evaluate_once(
        self, node: Node, proto: NodeProto, opset: int, key: Hashable, data: Sequence[Array]
    ) -> list[Array] | None:
        if not all(map(is_small, data)):
            return self._evaluate(node, proto, opset, data)
        key = key, *(array.tobytes() for array in data)
        if key not in self._results:
            self._results[key] = self._evaluate(node, proto, opset, data)
        return self._results[key]

    def reveal_operands(self, node: Node) -> None:
        """Give the node its bounds, fill or scales as plain constants, where a quantizer has quantized them."""
        for position in operand_positions(node.op) if self._dequantized else ():
            if (value := node.input(position)) is not None and value in self._dequantized:
                node.inputs[position] = Value.of(value.name, self._dequantized[value])

    def _note_dequantized(self, node: Node, proto: NodeProto, opset: int, data: Sequence[Array]) -> None:
        if not all(map(is_small, data)) or not all(0 < value.size <= _SHAPE_ELEMENTS for value in node.outputs):
            return
        if node.outputs[0].constant:
            operands.validate(node)
            self._dequantized[node.outputs[0]] = dequantized(node)
        else:
            self._dequantized.update(zip(node.outputs, self._evaluate(node, proto, opset, data) or (), strict=False))

    def _evaluate(self, node: Node, proto: NodeProto, opset: int, data: Sequence[Array]) -> list[Array] | None:
        if node.op == "Identity":
            return list(data)
        if not _worth_folding(node) or would_crash(node):
            return None
        self._charge(node)
        # The oldest opset with this very operator, since onnxruntime may not load the model's own.
        found = None if node.domain else schema(node.op, opset)
        own = [helper.make_opsetid("", max(found.since_version, min(opset, _SURE_OPSET)))] if found else None
        graph = helper.make_graph([proto], "fold", [], [])
        model = StoredModel(helper.make_model(graph, opset_imports=own or self._model.skeleton.opset_import))
        for name, array in dict(zip(filter(None, proto.input), data, strict=True)).items():
            model.add_initializer(name, array)
        try:
            results = Session(model, [value.name for value in node.outputs], threads=1).run({})
        except RunError:
            return None  # The node stays in the graph.
        arrays = [results[value.name] for value in node.outputs]
        return arrays if all(a.dtype == v.dtype for a, v in zip(arrays, node.outputs, strict=True)) else None

    def _charge(self, node: Node) -> None:
        self._folded_bytes += sum(value.size * value.dtype.itemsize for value in node.outputs if value.dtype)
        if self._folded_bytes > limits.MAX_UNPACKED_BYTES:
            stored = sum(data.nbytes for data in self._model.weights.values()) + self._model.skeleton.ByteSize()
            limit = limits.MAX_UNPACKED_BYTES + _FOLDS_PER_WEIGHT * stored
            subject = f"by node {node.name!r} the model"
            limits.refuse_over(limit, self._folded_bytes, subject, "bytes of folded constants")


def _worth_folding(node: Node) -> bool:
    if node.op in _NEVER_FOLDED or node.bodies or any(value.dtype is None for value in node.outputs):
        return False
    if node.op not in _SIZED_BY_DATA and any(value.shape is None or UNKNOWN in value.shape for value in node.outputs):
        return False
    return sum(value.size for value in node.outputs) <= max(_GROWN_ELEMENTS, sum(v.size for v in node.operands))
