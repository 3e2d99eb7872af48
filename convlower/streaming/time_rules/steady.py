"""Operands without time that are as long as the clip, such as a speaker's embedding repeated for every position."""

from __future__ import annotations

from dataclasses import replace

from convlower.graph.forms import resized
from convlower.graph.ir import Node, Value
from convlower.graph.ops import Trait, has, qualified_name
from convlower.streaming.emitter import shape_of
from convlower.streaming.following import CannotStream, Follower


def steady(f: Follower, value: Value, back: int) -> Value:
    """The operand with just one position, if it is the same at all. Time is axis `back`, counted from the last."""
    if not _spans(value, back):
        return value
    if (value, back) not in f.steadied:
        f.steadied[value, back] = _one_position(f, value, back)
    return f.steadied[value, back]


def _spans(value: Value, back: int) -> bool:
    return len(shape_of(value)) >= -back and shape_of(value)[back] != 1


def _one_position(f: Follower, value: Value, back: int) -> Value:
    maker, rank = value.producer, len(shape_of(value))
    single = resized(shape_of(value), rank + back, 1)
    if value.data is not None:
        if (value.data == (first := value.data.take([0], back))).all():
            return Value.of(value.name, first)
    elif maker is None:
        raise CannotStream(f"input {value.name!r} runs along time too", f"add --stream {value.name}:{rank + back}")
    elif _broadcasts(maker) and not _spans(maker.operands[0], back):
        return f.emit.node("Expand", maker.operands[:1], single, shape=single)
    elif qualified_name(maker) == "Transpose":
        perm = maker.attrs.get("perm", range(rank)[::-1])
        return f.emit.transpose(steady(f, maker.operands[0], perm[back] - rank), perm)
    elif _is_elementwise(maker):
        result = replace(value, name=f"{value.name}/steady", shape=single, declared=None)
        f.emit.add(replace(maker, inputs=[x and steady(f, x, back) for x in maker.inputs], outputs=[result]))
        return result
    raise CannotStream(f"{value.name!r} differs from position to position, and is only as long as the clip")


def _broadcasts(node: Node) -> bool:
    """Whether it is an Expand, or a Tile that could be one."""
    if qualified_name(node) != "Tile":
        return qualified_name(node) == "Expand"
    sizes = zip(shape_of(node.operands[0]), shape_of(node.outputs[0]), strict=True)
    return all(before in (1, after) for before, after in sizes)


def _is_elementwise(node: Node) -> bool:
    if has(node, Trait.QDQ):
        return node.operands[1].size == 1
    return has(node, Trait.ELEMENTWISE) or qualified_name(node) == "Identity"
