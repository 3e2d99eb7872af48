"""The table of rules, and what they all use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from convlower.graph.ir import Node, Value
from convlower.graph.ops import qualified_name
from convlower.streaming.emitter import shape_of
from convlower.streaming.following import CannotStream, Follower, Rule, Time

_RULES: dict[str, Rule] = {}
_R = TypeVar("_R", bound=Rule)


def time_of(f: Follower, node: Node) -> Time | Sequence[Time]:
    if (found := _RULES.get(qualified_name(node))) is None:
        raise CannotStream("it is not known to treat each position by itself")
    return found(f, node)


def rule(*ops: str) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        _RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def time_of_data(f: Follower, node: Node) -> Time:
    """The time of the first operand, where no other has one."""
    if varying := [value for value in node.inputs[1:] if value in f.times]:
        raise CannotStream(f"its operand {varying[0] and varying[0].name!r} changes with time")
    return f.times[node.operands[0]]


def rank_of(node: Node) -> int:
    return len(shape_of(node.operands[0]))


def apart_from(time: Time, axes: Iterable[int], node: Node, doing: str) -> Time:
    if time.axis in {axis % rank_of(node) for axis in axes}:
        raise CannotStream(f"it {doing} time, so it needs the whole sequence")
    return time


def become(node: Node, op: str, *operands: Value, **attrs: object) -> None:
    node.op, node.inputs, node.attrs, node.source = op, list(operands), attrs, None
