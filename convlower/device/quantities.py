"""Measuring a node for the conditions of a profile. docs/profiles.md lists the quantities."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import starmap
from math import prod
from typing import Any

import numpy as np
from onnx import defs, helper

from convlower.graph.ir import UNKNOWN, Node, Shape, Value, is_static
from convlower.graph.ops import Trait, has, maker, qualified_name
from convlower.layers.quantization import dequantized
from convlower.onnx_io.schemas import ATTRIBUTE_OPERANDS, schema
from convlower.profile.conditions import Quantity, Values
from convlower.profile.operators import Pattern
from convlower.units import LimitViolation

# Each item must meet the condition, so a quantity that the node lacks, with no items, meets any. None is unknown.
Measured = Sequence[str | float | None]
_OPERAND_DEFAULTS = {("Pad", "value"): 0, ("Slice", "steps"): 1, ("Clip", "min"): -np.inf, ("Clip", "max"): np.inf}
_SIZES = ("shape", "size", "positions", "axis_size", "scale")
_parsed = cache(Quantity.parse)


def unmet(node: Node, alternatives: Sequence[Mapping[str, Values]]) -> list[LimitViolation]:
    """Nothing if some alternative holds. Otherwise what the nearest objects to, each by its quantity."""
    misses = []
    for conditions in alternatives:
        broken = list(_broken(node, conditions))
        if not broken:
            return []
        misses.append((broken, len(conditions)))
    return min(misses, key=lambda miss: _distance(*miss), default=([], 0))[0]


def _distance(broken: Sequence[LimitViolation], conditions: int) -> tuple[int, ...]:
    """An alternative that only the sizes miss is meant for this node. Of two such, that with more conditions is."""
    return sum(_parsed(each.limit).name not in _SIZES for each in broken), len(broken), -conditions


def matches(node: Node, pattern: Pattern) -> bool:
    if pattern.ops and qualified_name(node) not in pattern.ops:
        return False
    return (not pattern.when or _any_holds(node, pattern.when)) and not _any_holds(node, pattern.unless)


def _any_holds(node: Node, alternatives: Sequence[Mapping[str, Values]]) -> bool:
    def holds(text: str, values: Values) -> bool:
        quantity = _parsed(text)
        return _meets(node, quantity, _measure(node, quantity), values)

    return any(all(starmap(holds, conditions.items())) for conditions in alternatives)


def _broken(node: Node, conditions: Mapping[str, Values]) -> Iterator[LimitViolation]:
    for text, values in conditions.items():
        quantity = _parsed(text)
        measured = _measure(node, quantity)
        if not _meets(node, quantity, measured, values):
            symbolic = None in measured and quantity.name in _SIZES
            allowed, found = str(values), _shown(measured)
            if quantity.name == "constant":
                allowed, found = (each.replace("1", "true").replace("0", "false") for each in (allowed, found))
            yield LimitViolation(text, allowed, found, symbolic)


def _meets(node: Node, quantity: Quantity, measured: Measured, values: Values) -> bool:
    if values.same_as is not None:
        other = _measure(node, _parsed(values.same_as))
        if measured and other and (None in other or list(measured) != list(other)):
            return False
    # An axis may be listed from either end.
    rank = len(_shape_of_axes(node)) if quantity.name == "axes" else 0
    return all(item is not None and _admits(values, item, rank) for item in measured)


def _admits(values: Values, item: str | float, rank: int) -> bool:
    # Attributes are float32, in which 0.1 is not the 0.1 of the profile.
    item = item if isinstance(item, str | int) else float(f"{item:.7g}")
    spellings = {item} if isinstance(item, str) else {item, item - rank}
    if (values.one_of is not None and spellings.isdisjoint(values.one_of)) or not spellings.isdisjoint(values.none_of):
        return False
    if isinstance(item, str):
        return values.min is None and values.max is None and values.multiple_of is None
    within = (values.min is None or item >= values.min) and (values.max is None or item <= values.max)
    return within and (values.multiple_of is None or item % values.multiple_of == 0)


def _shown(measured: Measured) -> str:
    items = ["unknown" if item is None else item if isinstance(item, str) else f"{item:.10g}" for item in measured[:8]]
    return items[0] if len(measured) == 1 else f"[{', '.join(items + ['...'] * (len(measured) > 8))}]"


def _measure(node: Node, quantity: Quantity) -> Measured:
    if quantity.side is None:
        measure = _OF_THE_NODE.get(quantity.name)
        return _item(measure(node) if measure else _attribute(node, quantity.name), quantity.item)
    tensors: Sequence[Value | None] = node.outputs if quantity.side == "output" else node.inputs
    if quantity.side != "inputs":
        tensors = tensors[quantity.position :][:1]
    present = (value for value in tensors if value is not None and value.name)
    return [each for value in present for each in _item(_of_tensor(value, quantity.name), quantity.item)]


def _item(measured: Measured, index: int | None) -> Measured:
    if index is None or measured == [None]:
        return measured
    return [measured[index]] if -len(measured) <= index < len(measured) else []


def _of_tensor(value: Value, name: str) -> Measured:
    if name == "constant":
        return [value.constant]
    if name in ("producer", "maker"):
        node = value.producer if name == "producer" else maker(value)
        return ["none" if node is None else qualified_name(node)]
    if name == "type":
        return _type_of(value)
    if name == "value":
        if value.dtype is None and value.constant:
            return []  # It stands in for weights, which the search for a plan does not see.
        data = dequantized(value.producer) if value.data is None and value.constant and value.producer else value.data
        return [None] if data is None else np.unique(data).tolist()
    if value.shape is None:
        return [None]
    if name == "shape":
        return [None if size == UNKNOWN else size for size in value.shape]
    return [len(value.shape)] if name == "rank" else _product(value.shape[2:] if name == "positions" else value.shape)


def _type_of(value: Value) -> Measured:
    """What a DequantizeLinear gives is integers to the device."""
    if value.producer is not None and value.producer.op == "DequantizeLinear":
        value = value.producer.operands[0]
    dtype = value.quant.dtype if value.quant else value.dtype
    return [] if dtype is None else [dtype.name]


def _product(sizes: Sequence[int]) -> Measured:
    return [None if UNKNOWN in sizes else prod(sizes)]


def _attribute(node: Node, name: str) -> Measured:
    """Constant operands that were attributes in some opset count as attributes. A computed one is unknown."""
    found = node.attrs.get(name)
    if found is None:
        if any(each.name == name and node.input(each.position) for each in ATTRIBUTE_OPERANDS.get(node.op, ())):
            return [None]
        found = _default(node.op, name)
    if isinstance(found, str | int | float):
        return [found]
    if hasattr(found, "strings"):  # A list of words stays as ONNX holds it.
        return [each.decode() for each in found.strings]
    return list(np.ravel(found).tolist())


@cache
def _default(op: str, name: str) -> Any:
    found = schema(op, defs.onnx_opset_version())
    if found is None or name not in found.attributes or not found.attributes[name].default_value.type:
        return _OPERAND_DEFAULTS.get((op, name), ())
    default = helper.get_attribute_value(found.attributes[name].default_value)
    return default.decode() if isinstance(default, bytes) else default


def _axes(node: Node) -> Measured:
    """Those that the operator works along, counted from 0."""
    if node.operands[0].shape is None:
        return [None]
    rank = len(_shape_of_axes(node))
    if node.op == "Pad":
        pads = _attribute(node, "pads")
        return [None] if None in pads else [axis for axis in range(rank) if pads[axis] or pads[axis + rank]]
    if node.op == "CumSum":
        axes = _of_tensor(node.operands[1], "value")
    else:
        axes = _attribute(node, "axes") or _attribute(node, "axis")
    known = [int(axis) % max(rank, 1) for axis in axes if isinstance(axis, int | float)]
    if len(known) < len(axes):
        return [None]
    if node.op in ("LayerNormalization", "RMSNormalization") or "flatten" in node.attrs:
        return range(known[0], rank)
    if not known and has(node, Trait.REDUCTION):
        return range(rank)
    return range(len(_attribute(node, "starts"))) if not known and node.op == "Slice" else sorted(known)


def _shape_of_axes(node: Node) -> Shape:
    """That of the tensor whose axes the operator names."""
    return (node.outputs[0] if node.op == "Unsqueeze" else node.operands[0]).shape or ()


def _axis_size(node: Node) -> Measured:
    axes, shape = _axes(node), _shape_of_axes(node) or (1,)
    return [None] if None in axes else _product([shape[int(axis or 0)] for axis in axes])


def _scale(node: Node) -> Measured:
    """The result's size over the operand's, on each axis."""
    before, after = node.operands[0].shape, node.outputs[0].shape
    if before is None or after is None:
        return [None]
    given = node.attrs.get("scales") or [None] * len(before)
    sizes = zip(before, after, given, strict=False)
    return [new / old if min(old, new) > 0 else scale for old, new, scale in sizes]


def _broadcast(node: Node) -> Measured:
    """How each operand is stretched to the result's shape."""
    result = node.outputs[0].shape
    if result is None or not is_static(result) or not all(is_static(value.shape) for value in node.operands):
        return [None]
    kinds = []
    for value in node.operands:
        shape = (1,) * (len(result) - len(value.shape or ())) + (value.shape or ())
        wide = [axis for axis, size in enumerate(shape) if size > 1]
        if shape == result or not wide:
            kinds.append("none" if shape == result else "scalar")
        elif set(wide) <= {0, 1} and 1 in wide:
            kinds.append("channel")
        else:
            kinds.append("last" if wide == [len(shape) - 1] else "plane" if 1 not in wide else "other")
    return kinds


def _defaults(node: Node) -> Measured:
    """The attributes that the node leaves out."""
    found = schema(node.op, defs.onnx_opset_version())
    return sorted(name for name in (found.attributes if found else ()) if name not in node.attrs)


_OF_THE_NODE: dict[str, Callable[[Node], Measured]] = {
    "axes": _axes,
    "axis_size": _axis_size,
    "broadcast": _broadcast,
    "computed_inputs": lambda node: [sum(not value.constant for value in node.operands)],
    "defaults": _defaults,
    "input_count": lambda node: [len(node.operands)],
    "output_count": lambda node: [sum(bool(value.name) for value in node.outputs)],
    "scale": _scale,
}
