"""Operators that work along some axes. They stream if time is not among those; and means may slide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from convlower.graph.forms import resized
from convlower.graph.ir import UNKNOWN, Node
from convlower.graph.ops import QDQ, REDUCTIONS, SOFTMAXES
from convlower.streaming.emitter import shape_of
from convlower.streaming.following import CannotStream, Follower, Time
from convlower.streaming.time_rules.steady import steady
from convlower.streaming.time_rules.table import apart_from, become, rank_of, rule, time_of_data

_SLIDE = "let such means slide with --stream-window N"


@rule(*QDQ)
def _quantization(f: Follower, node: Node) -> Time:
    if node.attrs.get("block_size"):
        raise CannotStream("its scales differ from position to position")
    per_axis = [node.attrs.get("axis", 1)] if node.operands[1].size > 1 else []
    return apart_from(time_of_data(f, node), per_axis, node, "has its scales along")


@rule(*SOFTMAXES, "LpNormalization", "LayerNormalization", "RMSNormalization")
def _along_last_axes(f: Follower, node: Node) -> Time:
    first = node.attrs.get("axis", -1) % rank_of(node)
    to_the_last = "flatten" in node.attrs or node.op in ("LayerNormalization", "RMSNormalization")
    axes = range(first, rank_of(node) if to_the_last else first + 1)
    time = apart_from(time_of_data(f, node), axes, node, "normalizes over")
    node.inputs[1:] = [x and steady(f, x, time.axis - rank_of(node)) for x in node.inputs[1:]]
    return time


@rule("BatchNormalization", "LRN", "GroupNormalization", "InstanceNormalization", "MeanVarianceNormalization")
def _normalization(f: Follower, node: Node) -> Time:
    every = range(rank_of(node))
    if node.op == "BatchNormalization":
        axes = every if any(value.name for value in node.outputs[1:]) else every[1:2]
    else:
        axes = node.attrs.get("axes", every[1:2] if node.op == "LRN" else every[1:])
    return apart_from(time_of_data(f, node), axes, node, "normalizes over")


@rule("Split", "TopK", "CumSum")
def _along_one_axis(f: Follower, node: Node) -> Time:
    axis = node.attrs.get("axis", 0 if node.op == "Split" else -1)
    if node.op == "CumSum":
        axis = given.item() if (given := node.operands[1].data) is not None else f.times[node.operands[0]].axis
    return apart_from(time_of_data(f, node), [axis], node, "works along")


@rule(*REDUCTIONS, "ArgMax", "ArgMin", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _reduction(f: Follower, node: Node) -> Time:
    time, every = time_of_data(f, node), range(rank_of(node))
    if node.op in REDUCTIONS:
        if node.input(1):
            raise CannotStream("its axes are computed")
        axes = node.attrs.get("axes") or (() if node.attrs.get("noop_with_empty_axes") else every)
    else:
        axes = every[2:] if node.op.startswith("Global") else [node.attrs.get("axis", 0)]
    axes = sorted(axis % len(every) for axis in axes)
    if time.axis in axes and node.op in ("ReduceMean", "GlobalAveragePool"):
        return sliding_mean(f, node, axes)
    apart_from(time, axes, node, "reduces over")
    return time if node.attrs.get("keepdims", 1) else time.on(time.axis - sum(axis < time.axis for axis in axes))


def sliding_mean(f: Follower, node: Node, axes: Sequence[int]) -> Time:
    """mean(x)[t] = the mean of x[t-n+1 .. t], as far back as x goes. Time becomes the first axis of the result."""
    x, result = node.operands[0], shape_of(node.outputs[0])
    time, shape = f.times[x], shape_of(x)
    if f.window is None:
        raise CannotStream("it takes a mean over time, so it needs the whole sequence", _SLIDE)
    if result[:1] != (1,):
        raise CannotStream(f"a mean can slide only at a batch of 1, and this one is of shape {list(result)}")
    if time.slides:
        raise CannotStream("it takes a mean over time and batch")
    if (count := time.length.at(f.window)) < 1:
        raise CannotStream(
            f"a window of {f.window} input positions leaves it nothing to average", "raise --stream-window"
        )
    if others := tuple(axis for axis in axes if axis != time.axis and shape[axis] > 1):
        kept = tuple(1 if axis in others else size for axis, size in enumerate(shape))
        x = f.emit.node("ReduceMean", [x], kept, axes=others, keepdims=1)
    x = f.emit.transpose(x, [*(axis for axis in range(len(shape)) if axis != time.axis), time.axis])
    x = f.emit.reshape(x, (1, prod(result), shape[time.axis]))
    x = f.emit.node("AveragePool", [x], shape_of(x), kernel_shape=(count,), pads=(count - 1, 0))
    x = f.emit.transpose(x, (2, 1, 0))
    become(node, "Reshape", x, shape=resized(result, 0, UNKNOWN))
    return replace(f.times[x], slides=True)


@rule("Gather")
def _gather(f: Follower, node: Node) -> Time:
    (data, indices), axis = node.operands, node.attrs.get("axis", 0) % rank_of(node)
    if data not in f.times:
        return f.times[indices].on(axis + f.times[indices].axis)
    if (time := time_of_data(f, node)).axis == axis:
        raise CannotStream("it picks positions of the whole sequence")
    return time if time.axis < axis else time.on(time.axis + len(shape_of(indices)) - 1)
