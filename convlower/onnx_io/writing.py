"""From the working graph to a stored model."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convlower.graph.ir import UNKNOWN, Graph, Names, Node, Value
from convlower.onnx_io.inference import write_type
from convlower.onnx_io.signatures import spell
from convlower.onnx_io.stored import StoredModel, copy_fields

_GRAPH_CONTENTS = ("node", "input", "output", "initializer", "sparse_initializer", "value_info")


def write_graph(graph: Graph, template: StoredModel, opset: int) -> StoredModel:
    """Spell `graph` at `opset`, with the metadata of `template`. Its nodes and values are given their final names."""
    model = StoredModel(onnx.ModelProto())
    skeleton = model.skeleton
    copy_fields(template.skeleton, skeleton, skip=("graph", "functions", "opset_import", "training_info"))
    copy_fields(template.skeleton.graph, skeleton.graph, skip=_GRAPH_CONTENTS)
    domains = {node.domain for node in graph.walk() if node.domain}
    skeleton.opset_import.append(helper.make_opsetid("", opset))
    skeleton.opset_import.extend(entry for entry in template.skeleton.opset_import if entry.domain in domains)
    # Vendors' tools refuse IR versions newer than their opsets need.
    skeleton.ir_version = max(helper.find_min_ir_version_for(skeleton.opset_import[:1], ignore_unknown=True), 4)
    _Writer(model, graph, opset).graph(graph, skeleton.graph)
    return model


class _Writer:
    def __init__(self, model: StoredModel, graph: Graph, opset: int) -> None:
        self._model, self._opset = model, opset
        self._tensor_names, self._node_names = Names(), Names()
        self._named: set[Value] = set()
        self._stored: set[Value] = set()
        self._operands: dict[Hashable, Value] = {}
        # What came from the source has first call on its names.
        kept = [node for node in graph.walk() if not node.rule]
        for value in (*graph.inputs, *graph.outputs, *(v for node in kept for v in (*node.outputs, *node.operands))):
            self._name(value)
        for node in (*kept, *(node for node in graph.walk() if node.rule)):
            node.name = self._node_names.claim(node.name)

    def graph(self, graph: Graph, proto: onnx.GraphProto) -> None:
        proto.name = graph.name
        proto.input.extend(map(self._info, graph.inputs))
        for value in graph.inputs:
            if value.default is not None:
                self._model.add_initializer(value.name, value.default)
        for node in graph.nodes:
            self._node(node, proto.node.add())
            if node.domain:
                described = (value for value in node.outputs if value.declared and value not in graph.outputs)
                proto.value_info.extend(map(self._info, described))
        proto.output.extend(map(self._info, graph.outputs))

    def _node(self, node: Node, proto: onnx.NodeProto) -> None:
        inputs, attrs = spell(node, self._opset)
        if node.source is not None:
            proto.metadata_props.extend(node.source.metadata_props)
            if node.source.doc_string:
                proto.doc_string = node.source.doc_string
        proto.op_type, proto.name = node.op, node.name
        if node.domain:
            proto.domain = node.domain
        own = set(node.inputs)
        proto.input.extend("" if v is None else self._use(v if v in own else self._shared(v)) for v in inputs)
        proto.output.extend(map(self._name, node.outputs))
        proto.attribute.extend(self._attribute(name, attrs[name]) for name in sorted(attrs))

    def _attribute(self, name: str, value: Any) -> onnx.AttributeProto:
        if isinstance(value, onnx.AttributeProto):
            return value
        if isinstance(value, Graph):
            attribute = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH)
            self.graph(value, attribute.g)
            return attribute
        if isinstance(value, tuple) and isinstance(value[0], int):
            return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=value)
        return helper.make_attribute(name, numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value)

    def _shared(self, operand: Value) -> Value:
        """One constant for all the attributes that became equal inputs."""
        assert operand.data is not None
        return self._operands.setdefault((operand.dtype, operand.shape, operand.data.tobytes()), operand)

    def _name(self, value: Value) -> str:
        if value.name and value not in self._named:
            self._named.add(value)
            value.name = self._tensor_names.claim(value.name)
        return value.name

    def _use(self, value: Value) -> str:
        name = self._name(value)
        if value.data is not None and value not in self._stored:
            self._stored.add(value)
            self._model.add_initializer(name, value.data)
        return name

    def _info(self, value: Value) -> onnx.ValueInfoProto:
        """The source's declaration, with the sizes that are known now."""
        info = onnx.ValueInfoProto()
        if value.declared is not None:
            info.CopyFrom(value.declared)
        info.name = self._use(value)
        declared = info.type.tensor_type.shape.dim
        if value.shape is None and info.HasField("type"):
            return info
        typed = value.dtype is not None and info.type.tensor_type.elem_type
        if not typed or value.shape is None or not declared or len(declared) != len(value.shape):
            info.type.CopyFrom(write_type(value))
            return info
        for dim, size in zip(declared, value.shape, strict=True):
            if size != UNKNOWN:
                dim.dim_value = size
        return info
