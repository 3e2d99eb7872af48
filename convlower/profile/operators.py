"""The entries of a profile's `ops`, and the checks on the names in them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from convlower.profile.conditions import OF_THE_NODE, Alternatives, Quantity
from convlower.profile.limit import ANY, Limit
from convlower.profile.values import (
    BadEntry,
    PositiveLimit,
    Section,
    SignedLimit,
    Switch,
    as_switch,
    one_of,
    show,
    suggest,
)

MODES = {
    "Pad": ("constant", "reflect", "edge", "wrap"),
    "Resize": ("nearest", "linear", "cubic"),
    "DepthToSpace": ("DCR", "CRD"),
}
OPERATORS_WITH_KEY = {"step": ("Slice",), "inputs": ("Concat",), "axis": ("Concat", "Pad"), "modes": tuple(MODES)}
_OPERANDS_AS_ATTRIBUTES = {
    "Resize": ("roi", "scales", "sizes"),
    "Slice": ("steps",),
    "Tile": ("repeats",),
    "Expand": ("shape",),
}
_NEWER_THAN_THE_OLDEST_ONNX = ("Swish",)  # A copy of a built-in profile must load with any onnx that convlower runs on.
Fallback = Literal["illegal", "host"]


class OpLimits(Section):
    """Limits on one type of operator."""

    step: SignedLimit = ANY
    """Slice only: the step on every axis. A negative step reverses."""
    inputs: PositiveLimit = ANY
    """Concat only: the number of inputs."""
    axis: SignedLimit = ANY
    """Concat and Pad only: the axes along which rank-4 tensors are joined or padded. In a list, -1 is axis 3."""
    modes: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """Pad, Resize and DepthToSpace only: the allowed values of the `mode` attribute, as ONNX spells them."""
    otherwise: Annotated[Fallback, one_of(Fallback)] = "illegal"
    """What becomes of an operator that breaks the four limits above. Rewrites keep within them either way."""
    host: Switch = False
    """The operator is legal, but runs on the host. The word `host`, in place of the limits, says the same."""
    unknown: Switch = False
    """Where the operator runs is not known. It counts as legal, and is reported apart. Short form: `unknown`."""
    tiles: Switch = True
    """Whether tiles of it, each within the conditions, stay tiles. Some vendors' tools join them again."""
    legal_if: Alternatives = ()
    """[Conditions](#conditions) without which the vendor's tools refuse the operator."""
    npu_if: Alternatives = ()
    """[Conditions](#conditions) without which it runs on the host."""

    @field_validator("axis")
    @classmethod
    def _count_axes_from_zero(cls, axis: Limit) -> Limit:
        if any(bound is not None and bound < 0 for bound in (axis.min, axis.max)):
            raise ValueError("a range counts axes from 0; for negative axes use a list, such as [1, -1]")
        if axis.values is None:
            return axis
        if not all(-4 <= value < 4 for value in axis.values):
            raise ValueError("the axes of a rank-4 tensor go from -4 to 3")
        return Limit(tuple(sorted({value % 4 for value in axis.values})))


class Pattern(Section):
    """Some nodes, by their operators and by what they are asked to do."""

    ops: tuple[str, ...] = ()
    """Their ONNX names. Left out: any operator."""
    when: Alternatives = ()
    """[Conditions](#conditions) that they meet."""
    unless: Alternatives = ()
    """[Conditions](#conditions) that they do not."""


def _as_op_limits(written: object) -> OpLimits | Literal[False]:
    if (supported := as_switch(written)) is not None:
        return OpLimits() if supported else False
    if written in ("host", "unknown"):
        return OpLimits(host=written == "host", unknown=written == "unknown")
    if isinstance(written, dict | OpLimits):
        return OpLimits.model_validate(written)
    raise ValueError(f"expected true, false, host, unknown or a mapping of limits, not {show(written)}")


_WrittenOpSupport = OpLimits | bool | Literal["host", "unknown"]
OpSupport = Annotated[
    OpLimits | Literal[False], BeforeValidator(_as_op_limits, json_schema_input_type=_WrittenOpSupport)
]


def _check_onnx_name(op: str) -> None:
    import onnx.defs  # Slower to import than all the rest, and seldom needed.

    if op not in _NEWER_THAN_THE_OLDEST_ONNX and not onnx.defs.has(op):
        known = sorted(schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain)
        advice = suggest(op, known) or "; write one of another domain as com.microsoft::FusedConv"
        raise BadEntry(f"ONNX has no such operator{advice}", op)


def _unknown_attribute(ops: Sequence[str], alternatives: Alternatives) -> tuple[str, str] | None:
    """No node has a misspelt attribute, so its condition would always hold. Gives the condition, and advice."""
    if not alternatives:
        return None
    import onnx.defs

    versions = (each for each in onnx.defs.get_all_schemas_with_history() if each.name in ops and not each.domain)
    known = {*OF_THE_NODE, *(name for op in ops for name in _OPERANDS_AS_ATTRIBUTES.get(op, ()))}
    known.update(name for each in versions for name in each.attributes)
    for text, values in (pair for conditions in alternatives for pair in conditions.items()):
        for quantity in map(Quantity.parse, filter(None, (text, values.same_as))):
            if quantity.side is None and quantity.name not in known:
                return text, f"{show(quantity.name)}{suggest(quantity.name, sorted(known))}"
    return None


def _check_qualified_name(op: str) -> None:
    domain, _, name = op.rpartition("::")
    if not re.fullmatch(r"[^\s:]*::[^\s:]+", op):
        raise BadEntry("expected a domain and an operator, such as com.microsoft::FusedConv", op)
    if domain in ("", "ai.onnx"):
        raise BadEntry(f"ONNX's own operators take no domain; write {show(name)}", op)


def check_operator(op: str, limits: OpLimits) -> None:
    if "::" in op:
        _check_qualified_name(op)
    else:
        _check_onnx_name(op)
        for key in ("legal_if", "npu_if"):
            if unknown := _unknown_attribute([op], getattr(limits, key)):
                raise BadEntry(f"{op} has no attribute {unknown[1]}", op, key, unknown[0])
    for key, operators in OPERATORS_WITH_KEY.items():
        if op not in operators and getattr(limits, key) not in (ANY, None):
            raise BadEntry(f"this key applies only to {', '.join(operators)}", op, key)
    for mode in limits.modes or ():
        if mode not in MODES[op]:
            raise BadEntry(f"{show(mode)} is not a mode of {op}{suggest(mode, MODES[op])}", op, "modes")


def check_pattern(ops: Sequence[str], when: Alternatives) -> None:
    """The operators must be ONNX's own, and some of them must have each attribute that the conditions name."""
    try:
        for op in ops:
            _check_onnx_name(op)
    except BadEntry as error:
        raise ValueError(f"{show(error.path[0])}: {error}") from None
    if ops and (unknown := _unknown_attribute(ops, when)):
        raise ValueError(f"{ops[0]} has no attribute {unknown[1]}")
