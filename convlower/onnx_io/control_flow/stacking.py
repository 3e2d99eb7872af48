"""Taking a tensor apart along an axis, and putting one together."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import NodeProto

from convlower.errors import Decline
from convlower.graph.ir import UNKNOWN, Value
from convlower.onnx_io.control_flow.draft import Draft
from convlower.onnx_io.limits import MAX_TRIPS


def length_along(value: Value, axis: int) -> int:
    shape = value.shape or ()
    if not -len(shape) <= axis < len(shape) or shape[axis] == UNKNOWN:
        raise Decline("its length is not known")
    return shape[axis]


def require_few(count: int) -> None:
    if count > MAX_TRIPS:
        raise Decline(f"it makes more trips than the limit of {MAX_TRIPS:,}")
    if count < 1:
        raise Decline("it makes no trips, and its results are empty")


def split(draft: Draft, origin: NodeProto, x: str, axis: int, sizes: Sequence[int]) -> list[str]:
    return draft.emit(origin, "Split", x, results=len(sizes), axis=axis, split=sizes) if sizes[1:] else [x]


def unstacked(draft: Draft, origin: NodeProto, x: str, axis: int) -> list[str]:
    require_few(count := length_along(draft.value(x), axis))
    parts = split(draft, origin, x, axis, [1] * count)
    return [draft.emit(origin, "Squeeze", part, axes=[axis])[0] for part in parts]


def joined(draft: Draft, origin: NodeProto, parts: Sequence[str], axis: int) -> str:
    return draft.emit(origin, "Concat", *parts, axis=axis)[0] if parts[1:] else parts[0]


def stacked(draft: Draft, origin: NodeProto, parts: Sequence[str], axis: int) -> str:
    require_few(len(parts))
    return joined(draft, origin, [draft.emit(origin, "Unsqueeze", part, axes=[axis])[0] for part in parts], axis)
