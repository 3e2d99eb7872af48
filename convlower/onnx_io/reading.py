"""From a stored model to the working graph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from convlower.errors import InputError, ModelError
from convlower.graph.ir import UNKNOWN, Counterpart, Graph, Names, Node, Shape, Value, conforms
from convlower.onnx_io import limits, operands, signatures
from convlower.onnx_io.inference import Inference, densify, read_type
from convlower.onnx_io.stored import StoredModel, load_model, nested_graphs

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
    proto = model.skeleton.graph
    for info in true_inputs(model):
        if info.type.WhichOneof("value") in (None, "tensor_type") and not info.type.tensor_type.elem_type:
            raise ModelError(f"input {info.name!r} has no type")
    shapes = _input_shapes(model, input_shapes or {}, pin_batch)
    return _Reader(model).graph(proto, ChainMap(), [shapes.get(info.name) for info in proto.input])


def true_inputs(model: StoredModel) -> list[onnx.ValueInfoProto]:
    """The inputs that are not just initializers listed again."""
    graph = model.skeleton.graph
    stored = {tensor.name for tensor in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    return [info for info in graph.input if info.name not in stored]


def _input_shapes(model: StoredModel, given: Mapping[str, Sequence[int]], pin_batch: bool) -> dict[str, Shape]:
    """Input shapes with the caller's sizes put in, and a symbolic batch pinned to 1."""
    inputs = {info.name: info for info in true_inputs(model)}
    dims = {name: info.type.tensor_type.shape.dim for name, info in inputs.items()}
    symbols = {each[0].dim_param: 1 for each in dims.values() if len(each) > 1 and pin_batch}
    for name, shape in given.items():
        if name not in inputs:
            raise InputError(f"--input-shape: the model has no input {name!r}; its inputs are {list(inputs)}")
        if not conforms(shape, _declared_shape(inputs[name])):
            sizes = [dim.dim_param or dim.dim_value for dim in dims[name]]
            raise InputError(f"--input-shape: {list(shape)} does not match {name!r}, which is {sizes}")
        if min(shape, default=1) < 1:
            raise InputError(f"--input-shape: the sizes of {name!r} must be positive, not {list(shape)}")
        symbols |= {dim.dim_param: size for dim, size in zip(dims[name], shape, strict=False)}
    symbols.pop("", None)
    shapes = {}
    for name, info in inputs.items():
        if (declared := _declared_shape(info)) is not None:
            sizes = [symbols.get(dim.dim_param, size) for dim, size in zip(dims[name], declared, strict=True)]
            if pin_batch and len(declared) > 1 and sizes[0] == UNKNOWN:
                sizes[0] = 1
            shapes[name] = tuple(sizes)
    return shapes | {name: tuple(shape) for name, shape in given.items()}


def _declared_shape(info: onnx.ValueInfoProto) -> Shape | None:
    shape = read_type(info.type)[1]
    return None if shape is None else tuple(size or UNKNOWN for size in shape)


class _Reader:
    def __init__(self, model: StoredModel) -> None:
        self._model, self._opset, self._inference, self._names = model, model.opset, Inference(model), Names()

    def graph(self, proto: onnx.GraphProto, outer: Scope, shapes: Sequence[Shape | None]) -> Graph:
        scope = outer.new_child()
        own = scope.maps[0]
        for tensor in proto.initializer:
            held = self._model.weights.get(tensor.name) if tensor.data_location else None
            own[tensor.name] = Value.of(tensor.name, numpy_helper.to_array(tensor) if held is None else held)
        for sparse in proto.sparse_initializer:
            own[sparse.values.name] = Value.of(sparse.values.name, densify(sparse))
        inputs = []
        for position, info in enumerate(proto.input):
            if info.name not in own:
                dtype, shape = read_type(info.type)
                known = shapes[position] if position < len(shapes) else None
                own[info.name] = Value(info.name, dtype, shape if known is None else known, declared=info)
                limits.check_shape(info.name, own[info.name].shape or ())
                inputs.append(own[info.name])
        declared = {info.name: info for info in (*proto.value_info, *proto.output)}
        nodes = [node for each in _in_order(proto.node) for node in self._nodes(each, scope, declared)]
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


def needs(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            graphs = list(nested_graphs(attribute.g))
            own = {name for graph in graphs for inner in graph.node for name in inner.output}
            own |= {each.name for graph in graphs for each in (*graph.input, *graph.initializer)}
            for graph in graphs:
                used = [*(name for inner in graph.node for name in inner.input), *(o.name for o in graph.output)]
                yield from (name for name in used if name not in own)


def _in_order(protos: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Each node after those it reads, and otherwise in the file's order."""
    nodes = list(protos)
    maker = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    done: dict[int, bool] = {}
    for start in range(len(nodes)):
        stack = [] if start in done else [(start, needs(nodes[start]))]
        while stack:
            index, pending = stack[-1]
            done[index] = False
            wanted = next((name for name in pending if name in maker and not done.get(maker[name])), None)
            if wanted is None:
                done[stack.pop()[0]] = True
                yield nodes[index]
            elif maker[wanted] in done:
                raise ModelError(f"the graph has a cycle through tensor {wanted!r}")
            else:
                stack.append((maker[wanted], needs(nodes[maker[wanted]])))
