"""What a written model declares of its inner tensors. Some vendors' tools infer no shapes of their own."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from onnx import NodeProto, TypeProto

from convlower.errors import ModelError
from convlower.graph.ir import DType, Node, Shape, Value
from convlower.graph.ops import is_standard
from convlower.layers import windows
from convlower.onnx_io.inference import Inference, read_type, signature_of, write_type
from convlower.onnx_io.stored import StoredModel

_Type = tuple[DType | None, Shape | None]


class Declarer:
    """Is shown each node as it is written, and infers its results' types.

    It does not take them from the working graph: an edit may leave those stale, and nothing else would notice.
    """

    def __init__(self, model: StoredModel, opset: int) -> None:
        self._inference, self._opset = Inference(model), opset
        self._corrected: dict[Value, Value] = {}  # What stands for each value that is not as the working graph says.
        self._inferred: dict[Hashable, list[_Type]] = {}
        self._protos: dict[_Type, TypeProto] = {}

    def enter_bodies(self, node: Node) -> None:
        for body in node.bodies:
            if any(value in self._corrected for value in node.operands):
                self._forget_shapes(body.inputs)

    def note(self, node: Node, inputs: Sequence[Value | None], written: NodeProto) -> None:
        """`inputs` are those of the written node."""
        if not is_standard(node) or node.bodies:
            behind = (*node.operands, *(value for body in node.bodies for value in body.outputs))
            if any(value in self._corrected for value in behind):
                self._forget_shapes(node.outputs)
            return
        for value, (dtype, shape) in zip(node.outputs, self._infer(node, inputs, written), strict=True):
            if shape != value.shape or dtype is not value.dtype:
                # onnx gets some windows wrong, and its checker refuses a model that states their right sizes.
                disputed = shape != value.shape and _has_implicit_sizes(node)
                self._corrected[value] = replace(value, dtype=dtype, shape=None if disputed else shape)

    def type_of(self, value: Value) -> TypeProto | None:
        value = self._corrected.get(value, value)
        if value.dtype is None:
            return None
        if (key := (value.dtype, value.shape)) not in self._protos:
            self._protos[key] = write_type(value)
        return self._protos[key]

    def _forget_shapes(self, values: Sequence[Value]) -> None:
        self._corrected.update({value: replace(value, shape=None) for value in values})

    def _infer(self, node: Node, inputs: Sequence[Value | None], written: NodeProto) -> list[_Type]:
        operands = [value and self._corrected.get(value, value) for value in inputs]
        as_written = Node(node.op, operands, [], node.attrs, node.name, node.domain)
        as_written.outputs = node.outputs  # Given to the constructor, they would change their producer.
        if (types := self._inferred.get(key := signature_of(as_written, written))) is None:
            try:
                types = list(map(read_type, self._inference.onnx_types(as_written, written, self._opset)))
            except ModelError:  # The audit of the written model names the fault.
                types = [(None, None)] * len(node.outputs)
            self._inferred[key] = types
        return types


def _has_implicit_sizes(node: Node) -> bool:
    attrs = node.attrs
    return bool(attrs.get("ceil_mode")) or "output_shape" in attrs or windows.auto_pad(node) != "NOTSET"
