"""Whether a node means the same at another opset.

Most of the answer is derived from ONNX's schemas: operands, types, attributes, defaults and the strings that they take.
What ONNX says only in prose is in the two tables below, which cover its changelog up to `REVIEWED_OPSET`. A later
version of an operator counts as changed unless its text is that of the version before.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from onnx import AttributeProto, TensorProto, TypeProto, defs, helper

from convlower.graph.ir import UNKNOWN, DType, Node, Value
from convlower.graph.ops import QDQ, REDUCTIONS, SOFTMAXES
from convlower.onnx_io.schemas import operand_names, operand_positions, schema

REVIEWED_OPSET = 29
FIRST_ONE_AXIS_SOFTMAX = 13
FIRST_PER_AXIS_QDQ = 13
Condition = Callable[[Node], bool]
_Type = DType | str | None  # A tensor's element type; or how ONNX writes a sequence's or an optional's type.


def obstacle(node: Node, source_opset: int, opset: int) -> str | None:
    """Why the node, which is in the working spelling, cannot be written at `opset`; None if it can."""
    if node.domain:
        return None
    op, move = node.op, _move(node.op, source_opset, opset)
    if move is None:
        return f"{op} does not exist at opset {opset}"
    if op in SOFTMAXES and not _same_softmax(node, opset):
        return f"{op} means something else at opset {opset}"
    if node.source is not None and source_opset == opset:
        return None
    for unaffected in move.conditions:
        if not unaffected(node):
            return f"{op} means something else at opset {opset}"
    if op in QDQ and opset < FIRST_PER_AXIS_QDQ and _per_axis(node):
        return f"this form of {op} does not exist at opset {opset}"
    # A rewrite gives all of a node's results the type of the first.
    results = node.outputs if node.source is not None else node.outputs[:1]
    types = tuple(map(_type_of, node.inputs)), tuple(map(_type_of, results))
    return _attribute_obstacle(node, move, opset) or _operand_obstacle(op, opset, *types)


def ends_at_axis(node: Node, axis: int) -> bool:
    """Whether nothing of the first operand lies beyond this axis."""
    shape = node.operands[0].shape or ()
    return axis == -1 or (bool(shape) and all(size == 1 for size in shape[axis % len(shape) + 1 :]))


def _same_softmax(node: Node, opset: int) -> bool:
    flattens = opset < FIRST_ONE_AXIS_SOFTMAX
    return ("flatten" in node.attrs) == flattens or ends_at_axis(node, node.attrs["axis"])


def _per_axis(node: Node) -> bool:
    return node.operands[1].size != 1


def _never(node: Node) -> bool:
    return False


def _for_inference(batch_norm: Node) -> bool:
    return not any(value.name for value in batch_norm.outputs[1:])


def _keeps_infinities_alike(cast: Node) -> bool:
    """Saturating an infinity to a float8 type without one gave NaN, and now gives the largest number."""
    return "fnuz" not in str(cast.outputs[0].dtype) or not cast.attrs.get("saturate", 1)


def _samples_a_plane(grid_sample: Node) -> bool:
    """Volumes came with opset 20. It also renamed two modes, which `spell` sees to."""
    return len(grid_sample.operands[0].shape or ()) == 4


def _has_no_empty_axes(node: Node) -> bool:
    return node.attrs.get("axes") != ()


def _starts_no_window_in_padding(pool: Node) -> bool:
    """Opset 22 drops such a window, where older ones count it."""
    if not pool.attrs.get("ceil_mode"):
        return True
    kernel = pool.attrs["kernel_shape"]
    rank, shape = len(kernel), pool.operands[0].shape
    strides, dilations = (pool.attrs.get(name) or (1,) * rank for name in ("strides", "dilations"))
    pads = pool.attrs.get("pads") or (0,) * 2 * rank
    for axis, size in enumerate(shape[2:] if shape else (UNKNOWN,) * rank):
        span, stride, end = (kernel[axis] - 1) * dilations[axis] + 1, strides[axis], pads[rank + axis]
        overhang = stride - 1 if size == UNKNOWN else (span - pads[axis] - size - end) % stride
        if end + overhang >= span:
            return False
    return True


def _masks_every_key(attention: Node) -> bool:
    if (mask := attention.input(3)) is None:
        return True
    keys = [value.shape[-2] if value.shape else UNKNOWN for value in (attention.input(1), attention.input(4)) if value]
    return UNKNOWN not in keys and (mask.shape or ())[-1:] == (sum(keys),)


def _shifts_within_its_type(bit_shift: Node) -> bool:
    amounts = bit_shift.operands[1].data
    return amounts is not None and bool((amounts < 8 * amounts.itemsize).all())


def _is_defined_for_its_type(mod: Node) -> bool:
    dtype = mod.operands[0].dtype
    return bool(mod.attrs.get("fmod")) or (dtype is not None and dtype.kind in "iu")


# At these versions an operator's meaning changed, for the nodes that do not meet the condition.
_CHANGED: dict[tuple[str, int], Condition] = {
    ("BatchNormalization", 14): _for_inference,
    ("Cast", 24): _keeps_infinities_alike,
    ("CastLike", 24): _keeps_infinities_alike,
    ("DFT", 20): _never,
    ("GridSample", 20): _samples_a_plane,
    ("HammingWindow", 29): _never,  # Its coefficients were 25/46 and 21/46.
    ("LinearAttention", 29): _never,
    ("MeanVarianceNormalization", 29): _has_no_empty_axes,
    ("QuantizeLinear", 24): _keeps_infinities_alike,
    ("Resize", 11): _never,
    ("RoiAlign", 16): _never,
    ("Squeeze", 13): _has_no_empty_axes,
}
# At these versions an operator was defined for more nodes. Those that meet the condition were defined before.
_EXTENDED: dict[tuple[str, int], Condition] = {
    ("Attention", 24): _masks_every_key,
    ("AveragePool", 22): _starts_no_window_in_padding,
    ("BitShift", 28): _shifts_within_its_type,
    ("Gemm", 29): lambda node: len(node.operands[0].shape or ()) == 2,
    ("MaxPool", 22): _starts_no_window_in_padding,
    ("Mod", 28): _is_defined_for_its_type,
    ("ScatterND", 29): lambda node: (node.operands[1].shape or (0,))[-1] > 0,
}


@dataclass(frozen=True)
class _Move:
    """What it takes to write one operator at another opset than it was read at."""

    conditions: tuple[Condition, ...]
    attributes: frozenset[str]  # Those that can be written, as attributes or as operands.
    source_defaults: Mapping[str, Any]
    must_be_given: tuple[str, ...]  # Attributes that are required now, or have another default.
    unknown_strings: Mapping[str, frozenset[str]]


@cache
def _move(op: str, source_opset: int, opset: int) -> _Move | None:
    """None if the operator does not exist at `opset`. One that a rewrite brings in may not exist at the source's."""
    wanted = schema(op, opset)
    had = schema(op, source_opset) or wanted
    if wanted is None or had is None or wanted.deprecated or had.deprecated:
        return None
    old, new = _defaults(had), _defaults(wanted)
    if op == "GridSample":
        old = new  # Only the name of its default mode changed.
    must_be_given = [
        name
        for name, each in wanted.attributes.items()
        if (name in old and old[name] != new.get(name, old[name])) or (each.required and name not in _required(had))
    ]
    return _Move(
        conditions=tuple(_conditions(op, had.since_version, wanted.since_version)),
        attributes=frozenset(wanted.attributes) | operand_names(op, opset),
        source_defaults=old,
        must_be_given=tuple(must_be_given),
        unknown_strings={} if op == "GridSample" else _unknown_strings(wanted),
    )


def _conditions(op: str, source_version: int, version: int) -> Iterator[Condition]:
    for crossed in range(min(source_version, version) + 1, max(source_version, version) + 1):
        if (op, crossed) in _CHANGED:
            yield _CHANGED[op, crossed]
        if (op, crossed) in _EXTENDED and version < source_version:
            yield _EXTENDED[op, crossed]
        if crossed > REVIEWED_OPSET and _text(op, crossed) != _text(op, crossed - 1):
            yield _never


def _text(op: str, opset: int) -> list[str]:
    found = defs.get_schema(op, opset)
    parts: list[Any] = [*found.inputs, *found.outputs, *(each for _, each in sorted(found.attributes.items()))]
    return [found.doc or "", *(part.description for part in parts)]


def _required(found: defs.OpSchema) -> set[str]:
    return {name for name, each in found.attributes.items() if each.required}


def _defaults(found: defs.OpSchema) -> dict[str, Any]:
    """As the working graph holds them."""
    defaults = {}
    for name, each in found.attributes.items():
        if each.default_value.type:
            value = helper.get_attribute_value(each.default_value)
            defaults[name] = value.decode() if isinstance(value, bytes) else value
    return {name: tuple(value) if isinstance(value, list) else value for name, value in defaults.items()}


def _unknown_strings(wanted: defs.OpSchema) -> dict[str, frozenset[str]]:
    """A schema lists a string attribute's values in its description. These words are only in other versions'."""
    versions = [found for opset in range(1, defs.onnx_opset_version() + 1) if (found := schema(wanted.name, opset))]

    def words(found: defs.OpSchema, name: str) -> set[str]:
        return set(re.findall(r"\w+", found.attributes[name].description)) if name in found.attributes else set()

    attributes: dict[str, Any] = wanted.attributes  # onnx's stubs leave out the members of the type's enum.
    return {
        name: frozenset(word for found in versions for word in words(found, name)) - words(wanted, name)
        for name, each in attributes.items()
        if each.type.value == AttributeProto.STRING
    }


def _attribute_obstacle(node: Node, move: _Move, opset: int) -> str | None:
    for name, value in node.attrs.items():
        if name not in move.attributes:
            if not _may_be_left_out(node, name, value, move):
                return f"{node.op} has no `{name}` at opset {opset}"
        elif isinstance(value, str) and value in move.unknown_strings.get(name, ()):
            return f"{node.op} has no `{name}` of {value!r} at opset {opset}"
    for name in move.must_be_given:
        if name not in node.attrs:
            return f"{node.op} needs a constant `{name}` at opset {opset}"
    return None


def _may_be_left_out(node: Node, name: str, value: Any, move: _Move) -> bool:
    """ONNX gives a new attribute the default that keeps the old meaning. `_CHANGED` has the exceptions."""
    if name == "flatten":
        return True  # It has been judged already.
    if name == "axis" and node.op in QDQ:
        return not _per_axis(node)
    if name == "noop_with_empty_axes" and node.op in REDUCTIONS and node.attrs.get("axes"):
        return True
    if name in ("dilations", "steps"):
        return set(value) <= {1}
    return name in move.source_defaults and bool(value == move.source_defaults[name])


def _type_of(value: Value | None) -> _Type:
    """None for an omitted operand, and an empty string where the type is not known."""
    if value is None or not value.name:
        return None
    if value.dtype is not None:
        return value.dtype
    return _type_name(value.declared.type) if value.declared is not None else ""


def _type_name(proto: TypeProto) -> str:
    match proto.WhichOneof("value"):
        case "tensor_type" if proto.tensor_type.elem_type:
            return f"tensor({TensorProto.DataType.Name(proto.tensor_type.elem_type).lower()})"
        case "sequence_type" if inner := _type_name(proto.sequence_type.elem_type):
            return f"seq({inner})"
        case "optional_type" if inner := _type_name(proto.optional_type.elem_type):
            return f"optional({inner})"
    return ""


@cache
def _operand_obstacle(op: str, opset: int, inputs: tuple[_Type, ...], outputs: tuple[_Type, ...]) -> str | None:
    wanted = defs.get_schema(op, opset)
    if len(inputs) > wanted.max_input:
        return f"{op} takes no computed operand {len(inputs) - 1} at opset {opset}"
    if len(outputs) > wanted.max_output:
        return f"{op} gives no result {len(outputs) - 1} at opset {opset}"
    for position, formal in enumerate(wanted.inputs[: wanted.min_input]):
        omitted = position >= len(inputs) or inputs[position] is None
        required = formal.option == defs.OpSchema.FormalParameterOption.Single
        if omitted and required and position not in operand_positions(op):
            return f"{op} needs its operand {formal.name} at opset {opset}"
    bound: dict[str, _Type] = {}  # The type that each of the schema's type variables stands for.
    for verb, formals, types in (("takes", wanted.inputs, inputs), ("gives", wanted.outputs, outputs)):
        for position, found in enumerate(types):
            if found is None or (isinstance(found, str) and not found):
                continue
            formal = formals[min(position, len(formals) - 1)]
            if _onnx_name(found) not in formal.types:
                return f"{op} {verb} no {found} at opset {opset}"
            first = bound.setdefault(formal.type_str, found) if formal.is_homogeneous else found
            if first is not None and _onnx_name(first) != _onnx_name(found):
                return f"{op} cannot mix {first} and {found} at opset {opset}"
    return None


def _onnx_name(found: DType | str) -> str:
    if isinstance(found, str):
        return found
    return _type_name(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(found), None))
