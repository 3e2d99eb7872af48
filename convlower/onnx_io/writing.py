"""From the working graph to a stored model."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convlower.graph.ir import UNKNOWN, Graph, Names, Node, Value
from convlower.graph.ops import CONTRIB
from convlower.onnx_io.declarations import Declarer
from convlower.onnx_io.inference import write_type
from convlower.onnx_io.schemas import RUNTIME_NORMS
from convlower.onnx_io.signatures import spell
from convlower.onnx_io.stored import StoredModel, copy_fields

_GRAPH_CONTENTS = ("node", "input", "output", "initializer", "sparse_initializer", "value_info")
_NUMBERED = re.compile(r"(.*)_(\d+)", re.DOTALL)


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
    _Writer(model, graph, template, opset).graph(graph, skeleton.graph)
    return model


def write_attribute(name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, onnx.AttributeProto):
        return value
    if isinstance(value, tuple) and isinstance(value[0], int):
        return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=value)
    return helper.make_attribute(name, numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value)


class _Writer:
    def __init__(self, model: StoredModel, graph: Graph, template: StoredModel, opset: int) -> None:
        self._model, self._opset, self._declarer = model, opset, Declarer(model, opset)
        self._source_names = set(template.tensor_names())
        self._numbered = {match[1] for name in self._source_names if (match := _NUMBERED.fullmatch(name))}
        self._tensor_names, self._node_names = Names(), Names()
        self._named: set[Value] = set()
        self._stored: set[Value] = set()
        self._operands: dict[Hashable, Value] = {}
        # What came from the source has first call on its names.
        nodes = list(graph.walk())
        kept = [node for node in nodes if not node.rule]
        for value in (*graph.inputs, *graph.outputs, *(v for node in kept for v in (*node.outputs, *node.operands))):
            self._name(value)
        for node in (*kept, *(node for node in nodes if node.rule)):
            node.name = self._node_names.claim(node.name)

    def graph(self, graph: Graph, proto: onnx.GraphProto) -> None:
        proto.name = graph.name
        proto.input.extend(map(self._info, graph.inputs))
        for value in graph.inputs:
            if value.default is not None:
                self._model.add_initializer(value.name, value.default)
        outputs = set(graph.outputs)
        for node in graph.nodes:
            self._node(node, proto.node.add())
            for value in node.outputs:
                if not value.name or value in outputs:
                    continue
                if node.domain and value.declared is not None:
                    proto.value_info.append(self._info(value))
                elif (declared := self._declarer.type_of(value)) is not None:
                    proto.value_info.add(name=value.name, type=declared)
        proto.output.extend(map(self._info, graph.outputs))

    def _node(self, node: Node, proto: onnx.NodeProto) -> None:
        inputs, attrs = spell(node, self._opset)
        if node.source is not None:
            proto.metadata_props.extend(node.source.metadata_props)
            if node.source.doc_string:
                proto.doc_string = node.source.doc_string
        proto.op_type, proto.name = node.op, node.name
        if node.domain and (node.domain != CONTRIB or node.op not in RUNTIME_NORMS):
            proto.domain = node.domain
        if inputs != node.inputs:
            inputs = [each if each is None or each in node.inputs else self._shared(each) for each in inputs]
        proto.input.extend(["" if value is None else self._use(value) for value in inputs])
        proto.output.extend(map(self._name, node.outputs))
        self._declarer.enter_bodies(node)
        proto.attribute.extend(self._attribute(name, attrs[name]) for name in sorted(attrs))
        self._declarer.note(node, inputs, proto)

    def _attribute(self, name: str, value: Any) -> onnx.AttributeProto:
        if not isinstance(value, Graph):
            return write_attribute(name, value)
        attribute = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH)
        self.graph(value, attribute.g)
        return attribute

    def _shared(self, operand: Value) -> Value:
        """One constant for all the attributes that became equal inputs."""
        assert operand.data is not None
        return self._operands.setdefault((operand.dtype, operand.shape, operand.data.tobytes()), operand)

    def _name(self, value: Value) -> str:
        if value.name and value not in self._named:
            self._named.add(value)
            is_new_constant = value.data is not None and value.name not in self._source_names
            value.name = self._tensor_names.claim(self._unnumbered(value.name) if is_new_constant else value.name)
        return value.name

    def _unnumbered(self, name: str) -> str:
        """Sophgo's compiler makes `x_1` of a constant `x`, and aborts if that exists. Ours never make such a pair."""
        if match := _NUMBERED.fullmatch(name):
            return f"{match[1]}_n{match[2]}"
        return f"{name}_const" if name in self._numbered else name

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
