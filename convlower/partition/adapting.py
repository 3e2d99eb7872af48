"""A stretch of the source that takes and gives tensors in the NPU's layouts, and reshapes them itself."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from convlower.graph.ir import Names, Shape
from convlower.onnx_io.io_layout import Layout, record_layouts
from convlower.onnx_io.stored import StoredModel, nested_graphs


def adapted(stretch: StoredModel, layouts: Mapping[str, Layout]) -> StoredModel:
    """What crosses keeps the source's name. Inside, the tensor in the source's shape is called `<name>/as_source`."""
    part = stretch.fork()
    graph = part.skeleton.graph
    own = {info.name: layouts[info.name] for info in (*graph.input, *graph.output) if info.name in layouts}
    if not own:
        return stretch
    adapter, fed = _Adapter(part), {info.name for info in graph.input}
    inner = {name: adapter.names.claim(f"{name}/as_source") for name in own}
    _rename(graph, inner)
    first: list[onnx.NodeProto] = []
    last: list[onnx.NodeProto] = []
    for name, layout in own.items():
        if name in fed:
            first += adapter.restoring(name, inner[name], layout)
        else:
            last += adapter.lowering(inner[name], name, layout)
    nodes = [*first, *graph.node, *last]
    graph.ClearField("node")
    graph.node.extend(nodes)
    for info in (*graph.input, *graph.output):
        if info.name in own:
            info.type.CopyFrom(helper.make_tensor_type_proto(info.type.tensor_type.elem_type, own[info.name].shape))
    for default in [each for each in graph.initializer if each.name in own]:
        data = part.weights.pop(default.name) if default.data_location else onnx.numpy_helper.to_array(default)
        graph.initializer.remove(default)
        part.add_initializer(default.name, own[default.name].lower(data))
    record_layouts(part, own)
    return part


class _Adapter:
    def __init__(self, part: StoredModel) -> None:
        self._part = part
        graphs = list(nested_graphs(part.skeleton.graph))
        taken = [each.name for graph in graphs for each in (*graph.input, *graph.initializer, *graph.node)]
        self.names = Names([*taken, *(name for graph in graphs for node in graph.node for name in node.output)])

    def restoring(self, name: str, result: str, layout: Layout) -> list[onnx.NodeProto]:
        if list(layout.perm) == sorted(layout.perm):
            return [self._reshape(name, result, layout.source_shape)]
        between, back = self.names.claim(f"{name}/unfolded"), np.argsort(layout.perm).tolist()
        return [
            self._reshape(name, between, layout.permuted_shape),
            self._node("Transpose", [between], result, perm=back),
        ]

    def lowering(self, name: str, result: str, layout: Layout) -> list[onnx.NodeProto]:
        if list(layout.perm) == sorted(layout.perm):
            return [self._reshape(name, result, layout.shape)]
        between, perm = self.names.claim(f"{result}/unfolded"), list(layout.perm)
        return [self._node("Transpose", [name], between, perm=perm), self._reshape(between, result, layout.shape)]

    def _reshape(self, name: str, result: str, shape: Shape) -> onnx.NodeProto:
        sizes = self.names.claim(f"{result}/shape")
        self._part.add_initializer(sizes, np.array(shape, np.int64))
        return self._node("Reshape", [name, sizes], result)

    def _node(self, op: str, inputs: list[str], result: str, perm: list[int] | None = None) -> onnx.NodeProto:
        return helper.make_node(op, inputs, [result], self.names.claim(f"{result}/{op}"), perm=perm)


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """In its nodes, and in their bodies unless those have tensors of their own by these names."""
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for body in (each.g for each in node.attribute if each.type == each.GRAPH):
            shadowed = {each.name for each in (*body.input, *body.initializer)}
            outer = {name: new for name, new in names.items() if name not in shadowed}
            _rename(body, outer)
            for info in (*body.output, *body.value_info):
                info.name = outer.get(info.name, info.name)
