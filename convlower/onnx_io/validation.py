"""What must hold of a model's protobuf before anything reads it, so that no later step meets a value of a wrong type.

onnx's own checker will not do: it refuses files that run, such as those with unsorted nodes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

from onnx import AttributeProto, ModelProto, NodeProto, SparseTensorProto, defs, helper

from convlower.errors import ModelError
from convlower.graph.ops import CONTRIB, QDQ
from convlower.onnx_io import limits
from convlower.onnx_io.schemas import FIRST_16_BIT_QDQ, domain_of, schema

_Options = defs.OpSchema.FormalParameterOption


def check_text(message: Any) -> None:
    """Protobuf hands out a name that is not UTF-8 as bytes."""
    pending = [message]
    while pending:
        # Listing a tensor's fields would copy its weights.
        item = pending.pop()
        for field in item.DESCRIPTOR.fields if hasattr(item, "raw_data") else (key for key, _ in item.ListFields()):
            if field.type not in (field.TYPE_STRING, field.TYPE_MESSAGE):
                continue
            value = getattr(item, field.name)
            values = [value] if isinstance(value, str | bytes) or hasattr(value, "ListFields") else value
            if field.type == field.TYPE_MESSAGE:
                pending += values
            elif bad := [each for each in values if isinstance(each, bytes)]:
                raise ModelError(f"the model holds text that is not UTF-8, in {field.full_name}: {bad[0][:60]!r}")


def check_model(model: ModelProto, opset: int) -> None:
    if opset > (newest := defs.onnx_opset_version()) or opset < 1:
        raise ModelError(f"the model is of opset {opset}, and the installed onnx knows 1 to {newest}")
    for entry in (entry for holder in (model, *model.functions) for entry in holder.opset_import):
        if not 0 <= entry.version < 2**31:
            raise ModelError(f"the model asks for version {entry.version} of the operators of {entry.domain!r}")
    limits.check_structure(model)
    sparse = list(model.graph.sparse_initializer)
    for node in _nodes(model):
        check_node(node, opset)
        for each in node.attribute:
            if each.type in (AttributeProto.GRAPH, AttributeProto.SPARSE_TENSOR):
                sparse += each.g.sparse_initializer or [each.sparse_tensor]
    dense = sum(map(_dense_bytes, sparse))
    limits.refuse_over(limits.MAX_UNPACKED_BYTES, dense, "the model", "bytes of sparse tensors, once dense")


def check_node(node: NodeProto, opset: int) -> None:
    if fault := _fault(node, opset):
        raise invalid_node(node.name or ", ".join(node.output), node.op_type, fault)


def invalid_node(name: str, op: str, fault: str) -> ModelError:
    return ModelError(f"node {name!r} ({op}) is not valid: {fault}")


def _dense_bytes(sparse: SparseTensorProto) -> int:
    limits.check_shape(sparse.values.name, tuple(sparse.dims))
    known = sparse.values.data_type in helper.get_all_tensor_dtypes()
    return abs(prod(sparse.dims)) * (helper.tensor_dtype_to_np_dtype(sparse.values.data_type).itemsize if known else 0)


def _nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Those of functions are checked once they are inlined."""
    local = {(each.domain, each.name) for each in model.functions}
    graphs = [model.graph]
    while graphs:
        for node in graphs.pop().node:
            graphs += [each.g for each in node.attribute if each.type == AttributeProto.GRAPH]
            if (node.domain, node.op_type) not in local:
                yield node


class _Signature(NamedTuple):
    inputs: Sequence[defs.OpSchema.FormalParameter]
    counts: dict[str, tuple[int, int]]
    attributes: dict[str, int]
    required: set[str]


@cache
def _signature(op: str, opset: int) -> _Signature | None:
    if (found := schema(op, opset)) is None:
        return None
    attributes: dict[str, Any] = found.attributes  # onnx's stubs leave out the members of the type's enum.
    return _Signature(
        found.inputs,
        {"input": (found.min_input, found.max_input), "output": (found.min_output, found.max_output)},
        {name: each.type.value for name, each in attributes.items()},
        {name for name, each in attributes.items() if each.required},
    )


def _fault(node: NodeProto, opset: int) -> str | None:
    if not any(node.output):
        return "it has no outputs"
    given = [each.name for each in node.attribute]
    if len(set(given)) < len(given):
        return f"it repeats an attribute: {given}"
    if odd := [each.name for each in node.attribute if each.ref_attr_name or not each.type]:
        return f"its attribute {odd[0]!r} has no value"
    if node.domain == CONTRIB and node.op_type in QDQ:
        opset = FIRST_16_BIT_QDQ
    elif domain_of(node, opset):
        return None
    if (signature := _signature(node.op_type, opset)) is None:
        return f"opset {opset} has no operator {node.op_type!r}"
    for side, (least, most) in signature.counts.items():
        if not least <= (count := len(getattr(node, side))) <= most:
            bound = f"at least {least}" if count < least else f"at most {most}"
            return f"it has {count} {side}s, and takes {bound}"
    for position, name in enumerate(node.input):
        if name:
            continue
        formal = signature.inputs[min(position, len(signature.inputs) - 1)]
        if formal.option == _Options.Single:
            return f"its input {formal.name} is missing"
    for each in node.attribute:
        if (wanted := signature.attributes.get(each.name)) is None and not each.name.startswith("__"):
            return f"it has no attribute {each.name!r} at opset {opset}"
        if wanted not in (None, each.type):
            kinds = [AttributeProto.AttributeType.Name(kind).lower() for kind in (wanted, each.type)]
            return f"its attribute {each.name!r} must be of type {kinds[0]}, not {kinds[1]}"
    if missing := signature.required.difference(given):
        return f"it lacks the attribute {min(missing)!r}"
    return None
