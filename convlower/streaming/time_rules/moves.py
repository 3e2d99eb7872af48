"""Operators that move elements. Time goes with them, and may change its rate."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from math import prod

from convlower.graph.forms import resized
from convlower.graph.ir import UNKNOWN, Node
from convlower.graph.ops import RESHAPES
from convlower.streaming.emitter import shape_of
from convlower.streaming.following import CannotStream, Follower, Time
from convlower.streaming.time_rules.table import apart_from, become, rank_of, rule, time_of_data


@rule("Transpose")
def _transpose(f: Follower, node: Node) -> Time:
    perm, time = node.attrs.setdefault("perm", tuple(reversed(range(rank_of(node))))), time_of_data(f, node)
    return time.on(perm.index(time.axis))


@rule(*RESHAPES)
def _reshape(f: Follower, node: Node) -> Time:
    """Time is the outermost part of the axis that has as many elements in front of it as time had."""
    time, before, after = time_of_data(f, node), shape_of(node.operands[0]), shape_of(node.outputs[0])
    size = before[time.axis]
    places = [axis for axis in range(len(after)) if prod(after[:axis]) == prod(before[: time.axis])]
    places = [axis for axis in places if (after[axis] == 1) == (size == 1)]
    if size == 1 and (not places or (len(places) > 1 and not time.slides)):
        raise CannotStream("it has one position, which cannot be told from its other axes", "export a longer clip")
    if not places:
        raise CannotStream("it interleaves time with the axes in front of it")
    become(node, "Reshape", node.operands[0], shape=resized(after, places[0], UNKNOWN))
    return _faster(time.on(places[0]), Fraction(after[places[0]], size))


def _faster(time: Time, ratio: Fraction) -> Time:
    return replace(time, length=time.length.then(ratio.numerator, 0, ratio.denominator))


@rule("Expand", "Tile")
def _repeat(f: Follower, node: Node) -> Time:
    time, before, after = time_of_data(f, node), shape_of(node.operands[0]), shape_of(node.outputs[0])
    axis = time.axis + len(after) - len(before)
    if before[time.axis] != after[axis]:
        raise CannotStream("it repeats the whole sequence")
    if node.op == "Expand":
        become(node, "Expand", node.operands[0], shape=resized(after, axis, 1))
    return time.on(axis)


@rule("DepthToSpace", "SpaceToDepth")
def _blocks(f: Follower, node: Node) -> Time:
    time = apart_from(time_of_data(f, node), [1], node, "has its channels along")
    return _faster(time, Fraction(shape_of(node.outputs[0])[time.axis], shape_of(node.operands[0])[time.axis]))


@rule("Resize")
def _resize(f: Follower, node: Node) -> Time:
    """Along time it may only repeat each position a whole number of times."""
    time, attrs, after = time_of_data(f, node), node.attrs, shape_of(node.outputs[0])
    grid = attrs.get("coordinate_transformation_mode", "half_pixel")
    if (
        node.operands[1:]
        or grid == "tf_crop_and_resize"
        or attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        raise CannotStream("its scales are computed")
    ratio = Fraction(after[time.axis], shape_of(node.operands[0])[time.axis])
    floors = attrs.get("nearest_mode") == "floor"
    rounds = attrs.get("nearest_mode", "round").startswith("round")
    repeats = attrs.get("mode", "nearest") == "nearest" and (floors if grid == "asymmetric" else rounds)
    axes = (axis % len(after) for axis in attrs.get("axes", range(len(after))))
    scale = dict(zip(axes, attrs.get("scales", ()), strict=False)).get(time.axis, ratio)
    if grid == "tf_half_pixel_for_nn" or (scale != 1 and (scale % 1 or not repeats or grid == "align_corners")):
        raise CannotStream("it interpolates along time")
    if "sizes" in attrs:
        attrs["sizes"] = resized(after, time.axis, UNKNOWN)
        attrs.pop("axes", None)
    return _faster(time, ratio)
