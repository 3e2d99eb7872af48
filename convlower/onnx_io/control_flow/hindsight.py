"""Reading a model with its loops and sequences as they are, and with the sizes that only resolving them shows."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import NodeProto

from convlower.graph.ir import Graph, Node, Shape, is_static
from convlower.onnx_io.control_flow.resolver import resolved
from convlower.onnx_io.functions import flattened
from convlower.onnx_io.inference import Declarations
from convlower.onnx_io.reader import InputShapes, Reader, Scope
from convlower.onnx_io.stored import StoredModel


def read_unresolved(model: StoredModel, input_shapes: InputShapes | None = None) -> Graph:
    model = flattened(model)
    return _Informed(model, resolved(model, input_shapes).inner_shapes).read(input_shapes or {}, pin_batch=True)


class _Informed(Reader):
    def __init__(self, model: StoredModel, shapes: Mapping[str, Shape]) -> None:
        super().__init__(model)
        self._shapes = shapes

    def _described(self, node: Node, proto: NodeProto, scope: Scope, declarations: Declarations, opset: int) -> Node:
        for value in super()._described(node, proto, scope, declarations, opset).outputs:
            if not is_static(value.shape):
                value.shape = self._shapes.get(value.name, value.shape)
        return node
