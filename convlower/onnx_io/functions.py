"""Inlining a model's local functions, each of which may import other opsets than the model."""

from __future__ import annotations

from collections import ChainMap

import onnx
from onnx import FunctionProto, ModelProto, NodeProto, defs

from convlower.errors import ModelError
from convlower.graph.ops import SOFTMAXES
from convlower.onnx_io import validation
from convlower.onnx_io.opsets import obstacle
from convlower.onnx_io.reader import Replacer
from convlower.onnx_io.replacement import Replacement, name_of, softmax_of_opset
from convlower.onnx_io.signatures import spell
from convlower.onnx_io.stored import StoredModel, nested_nodes
from convlower.onnx_io.writing import write_attribute

_OWN_OPSET = "convlower.function_opset"  # Marks, through inlining, a node whose operator differs at the model's opset.


def flattened(model: StoredModel) -> StoredModel:
    """The model with its local functions inlined, and their nodes at its own opset."""
    if not model.skeleton.functions:
        return model
    model = model.fork()
    # onnx's inliner passes over a function that imports another opset, and its converter changes Softmax's meaning.
    to_convert = sum(_adopt_imports(function, model) for function in model.skeleton.functions)
    try:
        model.skeleton = _inlined(model.skeleton)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"cannot inline the model's local functions: {error}") from error
    if to_convert:
        for node in model.nodes():
            validation.check_node(node, _own_opset(node) or model.opset)
        _Converter(model).read({}, pin_batch=True)
    return model.checked()


def _inlined(model: ModelProto) -> ModelProto:
    """onnx's inliner ignores the defaults of a function's attributes, so each call is given them first.

    Whether a call within a function gives an attribute is known only once that function is inlined.
    """
    from onnx import inliner

    while any(function.attribute_proto for function in model.functions):
        _give_defaults(model)
        called = {(node.domain, node.op_type) for function in model.functions for node in nested_nodes(function)}
        outermost = {(function.domain, function.name) for function in model.functions} - called
        if not outermost:
            break
        model = inliner.inline_selected_functions(model, sorted(outermost))
    return inliner.inline_local_functions(model)


def _give_defaults(model: ModelProto) -> None:
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    for node in (node for holder in (model.graph, *model.functions) for node in nested_nodes(holder)):
        given = {each.name for each in node.attribute}
        own = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(each for each in own if each.name not in given)


def _adopt_imports(function: FunctionProto, model: StoredModel) -> int:
    """Give the function the model's opsets. Returns how many of its nodes that leaves to be converted."""
    imports = {_domain(entry.domain): entry.version for entry in model.skeleton.opset_import}
    marked = 0
    for entry in function.opset_import:
        domain = _domain(entry.domain)
        if domain not in imports:
            model.skeleton.opset_import.append(entry)
        elif entry.version != imports[domain]:
            for node in nested_nodes(function):
                if _domain(node.domain) == domain and _differs(node, entry.version, imports[domain]):
                    if domain:
                        raise _unconvertible(node, entry.version, f"the model imports {domain} {imports[domain]}")
                    node.metadata_props.add(key=_OWN_OPSET, value=str(entry.version))
                    marked += 1
            entry.version = imports[domain]
    return marked


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _differs(node: NodeProto, *opsets: int) -> bool:
    def version(opset: int) -> int | None:
        try:
            return defs.get_schema(node.op_type, opset, _domain(node.domain)).since_version
        except defs.SchemaError:
            return None

    return len(set(map(version, opsets))) > 1


def _own_opset(node: NodeProto) -> int | None:
    return next((int(each.value) for each in node.metadata_props if each.key == _OWN_OPSET), None)


def _unconvertible(node: NodeProto, opset: int, why: str) -> ModelError:
    return ModelError(f"node {name_of(node)!r} ({node.op_type}) is in a local function of opset {opset}, and {why}")


class _Converter(Replacer):
    def __init__(self, model: StoredModel) -> None:
        super().__init__(model, [self._at_model_opset])

    def _at_model_opset(self, new: Replacement) -> list[NodeProto] | None:
        proto = new.node
        if (own := _own_opset(proto)) is None:
            return None
        kept = [each for each in proto.metadata_props if each.key != _OWN_OPSET]
        proto.ClearField("metadata_props")
        proto.metadata_props.extend(kept)
        if any(each.type == each.GRAPH for each in proto.attribute):
            return None  # If, Loop and Scan have only gained types, which reading checks.
        operands = {name: value for name, value in zip(proto.input, new.operands, strict=True) if value}
        node = self._node(proto, ChainMap({}, operands), dict, own)
        if node.op == "Constant":
            return new.finish(new.constant(node.outputs[0].data, None))
        if node.op in SOFTMAXES:
            return new.finish(softmax_of_opset(new, node.op, new.input(0), node.attrs["axis"], own))
        if why := obstacle(node, own, new.opset):
            raise _unconvertible(proto, own, why)
        inputs, attrs = spell(node, new.opset)
        names = [""] * len(inputs)
        for position, value in enumerate(inputs):
            if value is not None:
                names[position] = (
                    new.input(position) if value is node.input(position) else new.constant(value.data, None)
                )
        new.emit_main(node.op, names, [write_attribute(name, value) for name, value in attrs.items()])
        new.nodes[-1].output[:] = [value.name for value in node.outputs]
        return new.nodes
