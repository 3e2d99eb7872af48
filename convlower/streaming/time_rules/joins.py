"""Operators with several operands that may have time: elementwise ones, Concat and products."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from convlower.geometry import consecutive
from convlower.graph.forms import resized
from convlower.graph.ir import Array, Node, Value
from convlower.graph.ops import ELEMENTWISE
from convlower.layers.quantization import dequantized
from convlower.streaming.emitter import shape_of
from convlower.streaming.following import CannotStream, Follower, Time
from convlower.streaming.time_rules.steady import steady
from convlower.streaming.time_rules.table import become, rank_of, rule
from convlower.streaming.time_rules.temporal import padding


def _joined(f: Follower, node: Node, operands: Iterable[int]) -> Time:
    """These operands are broadcast against each other, so time is the same axis of each, counted from the last."""
    given = {at: value for at in operands if (value := node.input(at)) is not None}
    streams = sorted((value for value in given.values() if value in f.times), key=lambda each: f.times[each].slides)
    time, rank = f.times[streams[0]], len(shape_of(node.outputs[0]))
    back = time.axis - len(shape_of(streams[0]))
    if shape_of(streams[0])[back] != shape_of(node.outputs[0])[back]:
        raise CannotStream("it broadcasts one position over the whole sequence")
    for at, value in given.items():
        if value not in f.times or f.times[value].slides:
            value = node.inputs[at] = steady(f, value, back)
        if value in f.times:
            value = node.inputs[at] = _with_time_at(f, value, back)
            time = f.in_step(time, f.times[value])
    return time.on(rank + back)


def _with_time_at(f: Follower, x: Value, back: int) -> Value:
    """The source's mean has no time, so the time that sliding gave it may take the place of any unit axis."""
    if f.times[x].axis - len(shape_of(x)) == back:
        return x
    if not f.times[x].slides:
        raise CannotStream("it relates each position to every other, so it needs the whole sequence")
    x = f.emit.reshape(x, (1,) * (-back - len(shape_of(x))) + shape_of(x))
    perm, axis = list(range(len(shape_of(x)))), f.times[x].axis
    perm[axis], perm[back] = perm[back], perm[axis]
    return f.emit.transpose(x, perm)


@rule(*ELEMENTWISE, "Identity")
def _elementwise(f: Follower, node: Node) -> Time:
    return _joined(f, node, range(len(node.inputs)))


@rule("Concat")
def _concat(f: Follower, node: Node) -> Time:
    streams = [value for value in node.operands if value in f.times]
    time, axis = f.times[streams[0]], node.attrs["axis"] % rank_of(node)
    if axis != time.axis:
        if len(streams) < len(node.operands):
            _concat_as_sum(f, node, axis, time.axis - rank_of(node))
        return _joined(f, node, range(len(node.inputs)))
    # concat(constant, x, constant) = pad(x)
    x, sizes = streams[0], [shape_of(value)[axis] for value in node.operands]
    fills = [_numbers(value) for value in node.operands if value.constant]
    levels = {level for data in fills for level in np.unique(data).tolist()}
    if len(fills) + 1 < len(sizes) or len(levels) > 1:
        raise CannotStream("it joins sequences end to end")
    at, none = node.operands.index(x), (0,) * rank_of(node)
    pads = (*resized(none, axis, sum(sizes[:at])), *resized(none, axis, sum(sizes[at + 1 :])))
    become(node, "Pad", x, pads=pads, value=min(levels, default=0))
    return padding(f, node)


def _numbers(constant: Value) -> Array:
    if constant.data is not None:
        return constant.data
    assert constant.producer is not None
    return dequantized(constant.producer)


def _concat_as_sum(f: Follower, node: Node, axis: int, back: int) -> None:
    """concat(x, c) = pad(x) + pad(c), in which a `c` that is the same at every position needs only one."""
    total, none, terms = shape_of(node.outputs[0])[axis], (0,) * rank_of(node), []
    for x, run in zip(node.operands, consecutive(shape_of(x)[axis] for x in node.operands), strict=True):
        x = x if x in f.times else steady(f, x, back)
        pads = (*resized(none, axis, run.start), *resized(none, axis, total - run.stop))
        terms.append(f.emit.on_grid("Pad", [x], resized(shape_of(x), axis, total), pads=pads))
    while len(terms) > 2:
        terms[:2] = [f.emit.node("Add", terms[:2], np.broadcast_shapes(*map(shape_of, terms[:2])))]
    become(node, "Add", *terms)


@rule("MatMul")
def _matmul(f: Follower, node: Node) -> Time:
    left, right = (len(shape_of(value)) for value in node.operands)
    stack = [chr(ord("A") + axis) for axis in range(max(left, right) - 2)]
    rows, columns = ["m"] * (left > 1), ["n"] * (right > 1)
    labels = [*stack, *rows, "k"][-left:], [*stack, "k", *columns][-right:]
    return _product(f, node, labels, [*stack, *rows, *columns])


@rule("Gemm")
def _gemm(f: Follower, node: Node) -> Time:
    labels = "km" if node.attrs.get("transA") else "mk", "nk" if node.attrs.get("transB") else "kn", "mn"
    return _product(f, node, labels, "mn")


@rule("Einsum")
def _einsum(f: Follower, node: Node) -> Time:
    operands, arrow, result = str(node.attrs["equation"]).replace(" ", "").partition("->")
    if not arrow:
        raise CannotStream("its equation does not spell out the result")
    labels = [_labels(term, x) for term, x in zip(operands.split(","), node.operands, strict=True)]
    return _product(f, node, labels, _labels(result, node.outputs[0]))


def _labels(term: str, x: Value) -> list[str]:
    """One for each axis. Those of an ellipsis are numbered from its last, as they broadcast."""
    before, _, after = term.partition("...")
    return [*before, *map(str, range(len(before + after) - len(shape_of(x)), 0)), *after]


def _product(f: Follower, node: Node, labels: Sequence[Sequence[str]], result: Sequence[str]) -> Time:
    """Each operand's last axes have these labels. Time must be one label, which the result keeps."""
    operands = list(zip(node.operands, labels, strict=False))
    streams = [(f.times[x], own[f.times[x].axis - len(shape_of(x))]) for x, own in operands if x in f.times]
    time, label = streams[0]
    is_diagonal = any(list(own).count(label) > 1 for own in labels)
    if label not in result or is_diagonal or any(other != label for _, other in streams):
        raise CannotStream("it mixes the positions of the whole sequence, as attention over time does")
    for at, (x, own) in enumerate(operands):
        if x in f.times:
            time = f.in_step(time, f.times[x])
        elif label in own:
            node.inputs[at] = steady(f, x, list(own).index(label) - len(own))
    return time.on(list(result).index(label))
