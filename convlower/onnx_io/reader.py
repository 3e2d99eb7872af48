"""From a graph's protobuf to working nodes, one at a time."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from convlower.errors import Decline, ModelError
from convlower.graph.ir import UNKNOWN, Counterpart, Graph, Names, Node, Shape, Value, common_shape
from convlower.graph.ops import CONTRIB
from convlower.onnx_io import fused, limits, operands, qoperators, signatures, validation
from convlower.onnx_io.bodies import bodies_of, is_if
from convlower.onnx_io.defaults import frozen_among, stored_shapes
from convlower.onnx_io.inference import Declarations, Inference, densify, read_type
from convlower.onnx_io.input_shapes import resolve_shapes
from convlower.onnx_io.opsets import FIRST_PER_AXIS_QDQ
from convlower.onnx_io.ordering import in_order, needs
from convlower.onnx_io.replacement import Context, Replacement, Rule, name_of
from convlower.onnx_io.schemas import domain_of
from convlower.onnx_io.stored import StoredModel

Scope = ChainMap[str, Value]
InputShapes = Mapping[str, Sequence[int]]
Shapes = Mapping[str, Shape | None]
FIRST_UNBATCHED_SCAN = 9


class Misfit(NamedTuple):
    branch: str
    error: ModelError


class Reader:
    """Reads a model whose local functions have been inlined."""

    def __init__(self, model: StoredModel) -> None:
        self._model, self._opset = model, model.opset
        self._inference, self._node_names = Inference(model), Names()
        self._ignores_sizes = False

    def read(self, input_shapes: InputShapes, pin_batch: bool) -> Graph:
        return self.read_at(self.input_shapes(input_shapes, pin_batch))

    def input_shapes(self, given: InputShapes, pin_batch: bool) -> dict[str, Shape | None]:
        stored = stored_shapes(self._model)
        for info in self._inputs:
            is_tensor = info.type.WhichOneof("value") in (None, "tensor_type")
            if is_tensor and not info.type.tensor_type.elem_type and info.name not in stored:
                raise ModelError(f"input {info.name!r} has no type")
        defaults = {info.name: tuple(stored[info.name]) for info in self._inputs if info.name in stored}
        return resolve_shapes(self._model.skeleton.graph, self._inputs, defaults, given, pin_batch)

    def read_at(self, shapes: Shapes) -> Graph:
        known = {name: shape for name, shape in shapes.items() if shape is not None}
        return self._graph(self._model.skeleton.graph, ChainMap(), known, {info.name for info in self._inputs})

    @cached_property
    def _inputs(self) -> list[ValueInfoProto]:
        frozen = set(frozen_among(self._model))
        return [info for info in self._model.skeleton.graph.input if info.name not in frozen]

    def _graph(self, proto: GraphProto, outer: Scope, shapes: Shapes, overridable: Container[str] = ()) -> Graph:
        """The inputs that `shapes` does not name are as they are declared."""
        scope = outer.new_child(self._initializers(proto))
        inputs = []
        for info in proto.input:
            stored = scope.maps[0].get(info.name)
            if stored is None or (info.name in overridable and stored.data is not None):
                scope[info.name] = _input(info, shapes, stored)
                inputs.append(scope[info.name])
        # Few nodes need a declaration, and a lowered model has one for every tensor.
        declarations = cache(lambda: {info.name: info for info in (*proto.value_info, *proto.output)})
        nodes = self._contents(proto, scope, declarations)
        outputs = [find(info.name, scope, None) for info in proto.output]
        for value, info in zip(outputs, proto.output, strict=True):
            if value.producer or value.declared is None:
                value.declared = info
        return Graph(nodes, inputs, outputs, proto.name or "graph")

    def _initializers(self, proto: GraphProto) -> dict[str, Value]:
        values = {each.name: Value.of(each.name, self._model.array_of(each)) for each in proto.initializer}
        for sparse in proto.sparse_initializer:
            values[sparse.values.name] = Value.of(sparse.values.name, densify(sparse))
        return values

    def _contents(self, proto: GraphProto, scope: Scope, declarations: Declarations) -> list[Node]:
        return [node for each in in_order(proto.node) for node in self._nodes(each, scope, declarations)]

    def _nodes(self, proto: NodeProto, scope: Scope, declarations: Declarations) -> list[Node]:
        """The node; or, for an If that can only go one way, as in PyTorch's `squeeze`, the branch that it takes."""
        if not is_if(proto):
            return [self._node(proto, scope, declarations, self._opset_of(proto))]
        if taken := branch_taken(proto, scope):
            branch = self._graph(bodies_of(proto)[taken], scope, {})
        elif self._read_branches(node := self._bare_node(proto, scope, self._opset), proto, scope):
            (branch,) = node.bodies
        else:
            return [self._described(node, proto, scope, declarations, self._opset)]
        nodes = list(branch.nodes)
        for result, name in zip(branch.outputs, proto.output, strict=True):
            identity = helper.make_node("Identity", [result.name], [name])
            nodes.append(
                self._node(identity, ChainMap(scope.maps[0], {result.name: result}), declarations, self._opset)
            )
        for value in (value for node in branch.nodes for value in node.outputs if value.name):
            value.name, value.declared, value.counterpart = f"{proto.output[0]}/{value.name}", None, None
        return nodes

    def _read_branches(self, node: Node, proto: NodeProto, scope: Scope) -> Misfit | None:
        """Give an If the branches that can run at these sizes. Says which cannot, if one of the two cannot."""
        misfits = []
        for name, body in bodies_of(proto).items():
            if isinstance(branch := self._branch(body, proto, scope), ModelError):
                misfits.append(Misfit(name, branch))
            else:
                node.attrs[name] = branch
        if misfits and [len(body.outputs) for body in node.bodies] != [len(proto.output)]:
            raise misfits[0].error
        return next(iter(misfits), None)

    def _branch(self, body: GraphProto, owner: NodeProto, scope: Scope) -> Graph | ModelError:
        """The branch; or its fault, if it is valid and only made for other sizes, which the condition may guard."""
        try:
            return self._graph(body, scope, {})
        except ModelError as error:
            if self._ignores_sizes or isinstance(error, limits.OverLimit):
                raise
            outer = (scope[name] for name in needs(owner) if name in scope)
            sizeless = {value.name: replace(value, shape=None) for value in outer if not value.constant}
            self._ignores_sizes = True
            try:
                self._graph(body, scope.new_child(sizeless), {})
            finally:
                self._ignores_sizes = False
            return error

    def _node(self, proto: NodeProto, scope: Scope, declarations: Declarations, opset: int) -> Node:
        node = self._bare_node(proto, scope, opset)
        for attribute in proto.attribute[:]:
            if attribute.type != AttributeProto.GRAPH:
                node.attrs[attribute.name] = _attribute(attribute, standard=not node.domain)
            elif node.op == "Loop" and not node.domain:
                node.attrs[attribute.name] = self._loop_body(attribute.g, node, scope)
            else:
                node.attrs[attribute.name] = self._graph(attribute.g, scope, _scan_shapes(node, proto, opset))
        return self._described(node, proto, scope, declarations, opset)

    def _loop_body(self, body: GraphProto, loop: Node, scope: Scope) -> Graph:
        """Exporters declare the first trip's sizes, and whatever was folded from those would be wrong on the next."""
        rehearsal = _Rehearsal(self._model, self._inference)
        with suppress(ModelError):  # The real reading meets it again, unless its edits mend it.
            rehearsal._loop_body(body, loop, scope)
        return self._graph(body, scope, rehearsal.carried)

    def _bare_node(self, proto: NodeProto, scope: Scope, opset: int) -> Node:
        name, domain = self._node_names.claim(name_of(proto)), domain_of(proto, opset)
        outputs = [Value(each) for each in proto.output[:]]
        return Node(proto.op_type, _operands(proto, scope), outputs, {}, name, domain, name, source=proto)

    def _described(self, node: Node, proto: NodeProto, scope: Scope, declarations: Declarations, opset: int) -> Node:
        self._inference.describe(node, proto, declarations, opset)
        if node.domain == CONTRIB:
            self._describe_by_definition(node, proto, scope)
        node.inputs = [value and _original(value) for value in node.inputs]
        signatures.normalise(node, opset)
        operands.validate(node)
        own = scope.maps[0]
        for value in node.outputs:
            value.counterpart = Counterpart(value.name)
            if value.name and own.setdefault(value.name, value) is not value:
                raise ModelError(f"tensor {value.name!r} is defined twice, the second time by node {node.name!r}")
        return node

    def _describe_by_definition(self, node: Node, proto: NodeProto, scope: Scope) -> None:
        """onnx infers nothing for onnxruntime's operators, but it does for the nodes that they stand for."""
        if (definition := self._replacement(proto, scope, (fused.unfuse, qoperators.computed_in_float))) is None:
            return
        scratch, node_names, self._node_names = scope.new_child(), self._node_names, Names()
        for each in definition:
            self._node(each, scratch, dict, self._opset_of(each))
        self._node_names = node_names
        for value in node.outputs:
            if value.name and (twin := scratch[value.name]).dtype is not None:
                value.dtype, value.shape = twin.dtype, twin.shape

    def _replacement(self, proto: NodeProto, scope: Scope, rules: Sequence[Rule]) -> list[NodeProto] | None:
        """What the first rule that applies makes of the node."""
        for rule in rules:
            try:
                nodes = rule(Replacement(proto, _operands(proto, scope), scope.maps[0], self._context))
            except Decline:
                continue
            if nodes is not None:
                for node in nodes:
                    validation.check_node(node, self._opset_of(node))
                return nodes
        return None

    def _opset_of(self, proto: NodeProto) -> int:
        """QOperator nodes had a scale per filter before DequantizeLinear did. `standardised` then raises the opset."""
        if self._opset < FIRST_PER_AXIS_QDQ and proto.op_type == "DequantizeLinear" and proto.attribute:
            return FIRST_PER_AXIS_QDQ
        return self._opset

    @cached_property
    def _context(self) -> Context:
        return Context(self._opset, Names(self._model.tensor_names()))


class _Rehearsal(Reader):
    """Reads a Loop's body, without editing it, until the `carried` shapes hold only sizes that no trip changes."""

    def __init__(self, model: StoredModel, inference: Inference) -> None:
        super().__init__(model)
        self._inference = inference
        # Those of inner Loops too, or each of their repeats would multiply those of the Loops around them.
        self.carried: dict[str, Shape | None] = {}

    def _loop_body(self, body: GraphProto, loop: Node, scope: Scope) -> Graph:
        for info, initial in zip(body.input[2:], loop.inputs[2:], strict=False):
            self._admit(info.name, _first_shape(info, initial))
        while True:
            graph, before = self._graph(body, scope, self.carried), dict(self.carried)
            for value, result in zip(graph.inputs[2:], graph.outputs[1:], strict=False):
                self._admit(value.name, result.shape)
            if self.carried == before:
                return graph

    def _admit(self, name: str, shape: Shape | None) -> None:
        self.carried[name] = common_shape(self.carried.get(name, shape), shape)


def _first_shape(info: ValueInfoProto, operand: Value | None) -> Shape | None:
    """The shape that an operand gives a body's input. Declared sizes are often stale, but the rank is worth having."""
    if operand is not None and operand.shape is not None:
        return operand.shape
    declared = read_type(info.type)[1]
    return declared and (UNKNOWN,) * len(declared)


def _input(info: ValueInfoProto, shapes: Shapes, initializer: Value | None) -> Value:
    dtype, shape = read_type(info.type)
    value = Value(info.name, dtype, shapes.get(info.name, shape), declared=info)
    limits.check_shape(value.name, value.shape or ())
    if initializer is not None:
        if dtype is not None and dtype != initializer.dtype:
            raise ModelError(f"input {info.name!r} is {dtype}, but its default value is {initializer.dtype}")
        value.dtype, value.default = initializer.dtype, initializer.data
    return value


def _operands(proto: NodeProto, scope: Scope) -> list[Value | None]:
    own = scope.maps[0]
    return [own.get(name) or find(name, scope, proto) if name else None for name in proto.input[:]]


def find(name: str, scope: Scope, reader: NodeProto | None) -> Value:
    if (value := scope.get(name)) is None:
        user = "a graph output" if reader is None else f"node {name_of(reader)!r}"
        raise ModelError(f"{user} reads tensor {name!r}, which nothing defines")
    return value


def branch_taken(proto: NodeProto, scope: Scope) -> str | None:
    """Of an If whose condition is known."""
    condition = scope.get(proto.input[0])
    if condition is None or condition.data is None or condition.size != 1:
        return None
    taken = "then_branch" if np.any(condition.data) else "else_branch"
    return taken if len(bodies_of(proto)[taken].output) == len(proto.output) else None


def _original(value: Value) -> Value:
    """Exporters share equal weights through Identity, which would hide that a dequantized one is constant."""
    node = value.producer
    if node is None or node.op != "Identity" or node.domain or value.data is not None:
        return value
    return node.operands[0] if node.operands[0].constant else value


def _scan_shapes(node: Node, proto: NodeProto, opset: int) -> Shapes:
    """The shapes that a Scan's operands give its body's inputs."""
    if node.op != "Scan" or node.domain or opset < FIRST_UNBATCHED_SCAN:
        return {}
    attrs = {each.name: helper.get_attribute_value(each) for each in proto.attribute}
    shapes = [value.shape for value in node.operands]
    axes = attrs.get("scan_input_axes") or [0] * min(attrs["num_scan_inputs"], len(shapes))
    states = len(shapes) - len(axes)
    shapes[states:] = [
        tuple(size for i, size in enumerate(shape) if i != axis % len(shape)) if shape else None
        for shape, axis in zip(shapes[states:], axes, strict=False)
    ]
    return {info.name: shape for info, shape in zip(attrs["body"].input, shapes, strict=False) if shape is not None}


def _attribute(attribute: AttributeProto, standard: bool) -> Any:
    """A plain Python value where there is one; otherwise the attribute as it is.

    An empty tuple is not written back, which only a standard operator takes to mean the same.
    """
    kind = attribute.type
    if kind in (AttributeProto.INTS, AttributeProto.FLOATS):
        values = tuple(attribute.ints[:] if kind == AttributeProto.INTS else attribute.floats[:])
        return values if values or standard else attribute
    if kind == AttributeProto.INT:
        return attribute.i
    if kind == AttributeProto.FLOAT:
        return attribute.f
    if kind == AttributeProto.STRING and attribute.s.isascii():
        return attribute.s.decode()
    return numpy_helper.to_array(attribute.t) if kind == AttributeProto.TENSOR else attribute


class Replacer(Reader):
    """Edits the model as it reads it: a node that a rule applies to gives way to the rule's nodes.

    Rules thus see the types and shapes of their operands, also behind nodes that only a rule can describe.
    """

    def __init__(self, model: StoredModel, rules: Sequence[Rule]) -> None:
        super().__init__(model)
        self._rules = rules

    def _contents(self, proto: GraphProto, scope: Scope, declarations: Declarations) -> list[Node]:
        nodes: list[Node] = []
        protos: list[NodeProto] = []

        def take(each: NodeProto) -> None:
            if (replacement := self._replacement(each, scope, self._rules)) is None:
                nodes.extend(self._nodes(each, scope, declarations))
                protos.append(NodeProto.FromString(each.SerializeToString()))
            for inner in replacement or ():
                take(inner)

        for each in in_order(proto.node):
            take(each)
        proto.ClearField("node")
        proto.node.extend(protos)
        return nodes
