"""From a stored model to the working graph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from convlower.errors import ModelError
from convlower.graph.ir import Counterpart, Graph, Names, Node, Shape, Value
from convlower.onnx_io import limits, operands, signatures
from convlower.onnx_io.defaults import frozen_among, stored_shapes
from convlower.onnx_io.inference import Inference, densify, read_type
from convlower.onnx_io.input_shapes import resolve_shapes
from convlower.onnx_io.ordering import in_order, needs
from convlower.onnx_io.stored import StoredModel, load_model

__all__ = ["OLDEST_OPSET", "flattened", "frozen_inputs", "modernised", "needs", "read_graph", "true_inputs"]

OLDEST_OPSET = 11
Scope = ChainMap[str, Value]


def flattened(model: StoredModel) -> StoredModel:
    """The model with its local functions inlined."""
    if not model.skeleton.functions:
        return model
    from onnx import inliner

    try:
        return StoredModel(inliner.inline_local_functions(model.skeleton), model.weights, model.files).checked()
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"cannot inline the model's local functions: {error}") from error


def modernised(model: StoredModel, opset: int = OLDEST_OPSET) -> StoredModel:
    """The model at `opset` or later. onnx's converter is trusted only as far as verification confirms it."""
    if model.opset >= opset:
        return model
    from onnx import version_converter

    try:
        return load_model(version_converter.convert_version(model.to_proto(), opset))
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError, version_converter.ConvertError) as error:
        raise ModelError(f"opset {model.opset} is too old; export at {opset} or later ({error})") from error


def read_graph(
    model: StoredModel, input_shapes: Mapping[str, Sequence[int]] | None = None, pin_batch: bool = True
) -> Graph:
    """Read the model with every type, shape and constant that can be known. Folded nodes stay until `sweep`."""
    model = flattened(model)
    proto, frozen, stored = model.skeleton.graph, set(frozen_among(model)), stored_shapes(model)
    inputs = [info for info in proto.input if info.name not in frozen]
    for info in inputs:
        is_tensor = info.type.WhichOneof("value") in (None, "tensor_type")
        if is_tensor and not info.type.tensor_type.elem_type and info.name not in stored:
            raise ModelError(f"input {info.name!r} has no type")
    defaults = {info.name: tuple(stored[info.name]) for info in inputs if info.name in stored}
    shapes = resolve_shapes(inputs, defaults, input_shapes or {}, pin_batch)
    return _Reader(model).graph(proto, ChainMap(), [shapes.get(info.name) for info in proto.input], defaults.keys())


def true_inputs(model: StoredModel) -> list[onnx.ValueInfoProto]:
    """The inputs that must be fed, since they have no initializer."""
    stored = stored_shapes(model)
    return [info for info in model.skeleton.graph.input if info.name not in stored]


def frozen_inputs(model: StoredModel) -> list[str]:
    """The inputs that are read as the constants that their defaults give: weights, biases and shape operands."""
    return frozen_among(flattened(model))


class _Reader:
    def __init__(self, model: StoredModel) -> None:
        self._model, self._opset, self._inference, self._names = model, model.opset, Inference(model), Names()

    def graph(
        self, proto: onnx.GraphProto, outer: Scope, shapes: Sequence[Shape | None], overridable: Container[str] = ()
    ) -> Graph:
        scope = outer.new_child()
        own = scope.maps[0]
        for tensor in proto.initializer:
            held = self._model.weights.get(tensor.name) if tensor.data_location else None
            own[tensor.name] = Value.of(tensor.name, numpy_helper.to_array(tensor) if held is None else held)
        for sparse in proto.sparse_initializer:
            own[sparse.values.name] = Value.of(sparse.values.name, densify(sparse))
        inputs = []
        for position, info in enumerate(proto.input):
            stored = own.get(info.name)
            if stored is None or (info.name in overridable and stored.data is not None):
                own[info.name] = _input(info, shapes[position] if position < len(shapes) else None, stored)
                inputs.append(own[info.name])
        declared = {info.name: info for info in (*proto.value_info, *proto.output)}
        nodes = [node for each in in_order(proto.node) for node in self._nodes(each, scope, declared)]
        outputs = [_find(info.name, scope, "a graph output") for info in proto.output]
        for value, info in zip(outputs, proto.output, strict=True):
            if value.producer or value.declared is None:
                value.declared = info
        return Graph(nodes, inputs, outputs, proto.name or "graph")

    def _nodes(self, proto: onnx.NodeProto, scope: Scope, declared: Mapping[str, onnx.ValueInfoProto]) -> list[Node]:
        """The node; or, for an If whose condition is known, as in PyTorch's `squeeze`, the branch that it takes."""
        condition = scope.get(proto.input[0]) if proto.op_type == "If" and proto.input and not proto.domain else None
        known = condition is not None and condition.data is not None and condition.size == 1
        taken = "then_branch" if condition and np.any(condition.data) else "else_branch"
        body = next((each.g for each in proto.attribute if known and each.name == taken), None)
        if body is None or len(body.output) != len(proto.output):
            return [self._node(proto, scope, declared)]
        branch = self.graph(body, scope, [])
        results = ChainMap(scope.maps[0], {value.name: value for value in branch.outputs})
        pairs = zip(branch.outputs, proto.output, strict=True)
        handed = [self._node(helper.make_node("Identity", [v.name], [name]), results, declared) for v, name in pairs]
        for value in (value for node in branch.nodes for value in node.outputs if value.name):
            value.name, value.declared, value.counterpart = f"{proto.output[0]}/{value.name}", None, None
        return branch.nodes + handed

    def _node(self, proto: onnx.NodeProto, scope: Scope, declared: Mapping[str, onnx.ValueInfoProto]) -> Node:
        name = self._names.claim(proto.name or f"{proto.op_type}_{next(iter(proto.output), '')}")
        inputs = [_find(each, scope, f"node {name!r}") if each else None for each in proto.input]
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        node = Node(proto.op_type, inputs, list(map(Value, proto.output)), {}, name, domain, name, source=proto)
        for attribute in proto.attribute:
            if attribute.type == AttributeProto.GRAPH:
                node.attrs[attribute.name] = self.graph(attribute.g, scope, _body_shapes(node, proto))
            else:
                node.attrs[attribute.name] = _attribute(attribute, standard=not domain)
        self._inference.describe(node, proto, declared)
        node.inputs = [value and _original(value) for value in node.inputs]
        signatures.normalise(node, self._opset)
        operands.validate(node)
        for value in node.outputs:
            value.counterpart = Counterpart(value.name)
            if value.name and scope.maps[0].setdefault(value.name, value) is not value:
                raise ModelError(f"tensor {value.name!r} is defined twice, the second time by node {name!r}")
        return node


def _input(info: onnx.ValueInfoProto, known_shape: Shape | None, initializer: Value | None) -> Value:
    dtype, shape = read_type(info.type)
    value = Value(info.name, dtype, shape if known_shape is None else known_shape, declared=info)
    limits.check_shape(value.name, value.shape or ())
    if initializer is not None:
        if dtype is not None and dtype != initializer.dtype:
            raise ModelError(f"input {info.name!r} is {dtype}, but its default value is {initializer.dtype}")
        value.dtype, value.default = initializer.dtype, initializer.data
    return value


def _original(value: Value) -> Value:
    """Exporters share equal weights through Identity, which would hide that a dequantized one is constant."""
    node = value.producer
    copied = value.data is None and node is not None and node.op == "Identity" and not node.domain
    return node.operands[0] if node and copied and node.operands[0].constant else value


def _body_shapes(node: Node, proto: onnx.NodeProto) -> list[Shape | None]:
    """The shapes that a Scan's operands give its body's inputs. A Loop's may change, so only its body can say."""
    if node.op != "Scan" or node.domain:
        return []
    attrs = {each.name: helper.get_attribute_value(each) for each in proto.attribute}
    shapes = [value.shape for value in node.operands]
    axes = attrs.get("scan_input_axes") or [0] * min(attrs["num_scan_inputs"], len(shapes))
    states = len(shapes) - len(axes)
    return shapes[:states] + [
        tuple(size for i, size in enumerate(shape) if i != axis % len(shape)) if shape else None
        for shape, axis in zip(shapes[states:], axes, strict=False)
    ]


def _find(name: str, scope: Scope, user: str) -> Value:
    if (value := scope.get(name)) is None:
        raise ModelError(f"{user} reads tensor {name!r}, which nothing defines")
    return value


def _attribute(attribute: AttributeProto, standard: bool) -> Any:
    """A plain Python value where there is one; otherwise the attribute as it is.

    An empty tuple is not written back, which only a standard operator takes to mean the same.
    """
    match attribute.type:
        case AttributeProto.INT | AttributeProto.FLOAT:
            return helper.get_attribute_value(attribute)
        case AttributeProto.INTS | AttributeProto.FLOATS if (
            values := helper.get_attribute_value(attribute)
        ) or standard:
            return tuple(values)
        case AttributeProto.STRING if attribute.s.isascii():
            return attribute.s.decode()
        case AttributeProto.TENSOR:
            return numpy_helper.to_array(attribute.t)
    return attribute
