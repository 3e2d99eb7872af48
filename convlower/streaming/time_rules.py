"""Where each operator puts time. A rule gives the `Time` of the node's results, or raises CannotStream.

What a rule leaves along time is one of these alone: a window, a Pad, a Slice, a recurrent layer, a change of rate.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from math import prod
from typing import TypeVar

import numpy as np

from convlower.geometry import Axis, consecutive
from convlower.graph.ir import UNKNOWN, Node, Value
from convlower.graph.ops import ELEMENTWISE, QDQ, REDUCTIONS, RESHAPES, SOFTMAXES, qualified_name
from convlower.layers import Pool, windows
from convlower.streaming.emitter import shape_of, with_size
from convlower.streaming.following import CannotStream, Follower, Rule, Time
from convlower.streaming.lengths import overhanging

RECURRENT = ("GRU", "LSTM", "RNN")
LENGTHS_INPUT, FIRST_STATE_INPUT = 4, 5  # Of a recurrent layer.
TO_THE_END = np.iinfo(np.int64).max
_NO_LIMIT = 1 << 24  # A Slice that ends beyond this means "to the end", however an exporter spells that.
_SLIDE = "let such means slide with --stream-window N"
_RULES: dict[str, Rule] = {}
_R = TypeVar("_R", bound=Rule)


def time_of(f: Follower, node: Node) -> Time | Sequence[Time]:
    if (rule := _RULES.get(qualified_name(node))) is None:
        raise CannotStream("it is not known to treat each position by itself")
    return rule(f, node)


def _rule(*ops: str) -> Callable[[_R], _R]:
    def register(rule: _R) -> _R:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _data(f: Follower, node: Node) -> Time:
    """The time of the first operand, where no other has one."""
    if varying := [value for value in node.inputs[1:] if value in f.times]:
        raise CannotStream(f"its operand {varying[0] and varying[0].name!r} changes with time")
    return f.times[node.operands[0]]


def _rank(node: Node) -> int:
    return len(shape_of(node.operands[0]))


def _apart_from(time: Time, axes: Iterable[int], node: Node, doing: str) -> Time:
    if time.axis in {axis % _rank(node) for axis in axes}:
        raise CannotStream(f"it {doing} time, so it needs the whole sequence")
    return time


def _become(node: Node, op: str, *operands: Value, **attrs: object) -> None:
    node.op, node.inputs, node.attrs, node.source = op, list(operands), attrs, None


# Joins


def _joined(f: Follower, node: Node, operands: Iterable[int]) -> Time:
    """These operands are broadcast against each other, so time is the same axis of each, counted from the last."""
    given = {at: value for at in operands if (value := node.input(at)) is not None}
    streams = sorted((value for value in given.values() if value in f.times), key=lambda each: f.times[each].slides)
    time, rank = f.times[streams[0]], len(shape_of(node.outputs[0]))
    back = time.axis - len(shape_of(streams[0]))
    if shape_of(streams[0])[back] != shape_of(node.outputs[0])[back]:
        raise CannotStream("it spreads one position over the whole sequence")
    for at, value in given.items():
        if value not in f.times or f.times[value].slides:
            value = node.inputs[at] = _steady(f, value, back)
        if value in f.times:
            value = node.inputs[at] = _with_time_at(f, value, back)
            time = f.in_step(time, f.times[value])
    return time.on(rank + back)


def _steady(f: Follower, value: Value, back: int) -> Value:
    """An operand that is the same at every position, with just one position."""
    shape, maker = shape_of(value), value.producer
    if len(shape) < -back or shape[back] == 1:
        return value
    single = with_size(shape, back % len(shape), 1)
    if value.data is not None and (value.data == (first := value.data.take([0], back))).all():
        return Value.of(value.name, first)
    if maker and _broadcasts(maker) and ((1,) * len(shape) + shape_of(maker.operands[0]))[back] == 1:
        return f.emit.node("Expand", maker.operands[:1], single, shape=single)
    if maker is None and value.data is None:
        raise CannotStream(
            f"input {value.name!r} runs along time too", f"add --stream {value.name}:{back % len(shape)}"
        )
    raise CannotStream(f"{value.name!r} differs from position to position, and ends where the clip does")


def _broadcasts(node: Node) -> bool:
    """Whether it is an Expand, or a Tile that could be one."""
    if qualified_name(node) != "Tile":
        return qualified_name(node) == "Expand"
    sizes = zip(shape_of(node.operands[0]), shape_of(node.outputs[0]), strict=True)
    return all(before in (1, after) for before, after in sizes)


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


@_rule(*ELEMENTWISE, "Identity")
def _elementwise(f: Follower, node: Node) -> Time:
    return _joined(f, node, range(len(node.inputs)))


@_rule("Concat")
def _concat(f: Follower, node: Node) -> Time:
    streams = [value for value in node.operands if value in f.times]
    time, axis = f.times[streams[0]], node.attrs["axis"] % _rank(node)
    if axis != time.axis:
        if len(streams) < len(node.operands):
            _concat_as_sum(f, node, axis, time.axis - _rank(node))
        return _joined(f, node, range(len(node.inputs)))
    # concat(constant, x, constant) = pad(x)
    x, sizes = streams[0], [shape_of(value)[axis] for value in node.operands]
    fills = [value.data for value in node.operands if value.data is not None]
    levels = {level for data in fills for level in np.unique(data).tolist()}
    if len(fills) + 1 < len(sizes) or len(levels) > 1:
        raise CannotStream("it joins sequences end to end")
    at, none = node.operands.index(x), (0,) * _rank(node)
    pads = (*with_size(none, axis, sum(sizes[:at])), *with_size(none, axis, sum(sizes[at + 1 :])))
    _become(node, "Pad", x, pads=pads, value=min(levels, default=0))
    return _pad(f, node)


def _concat_as_sum(f: Follower, node: Node, axis: int, back: int) -> None:
    """concat(x, c) = pad(x) + pad(c), in which a `c` that is the same at every position needs only one."""
    total, none, terms = shape_of(node.outputs[0])[axis], (0,) * _rank(node), []
    for x, run in zip(node.operands, consecutive(shape_of(x)[axis] for x in node.operands), strict=True):
        x = x if x in f.times else _steady(f, x, back)
        pads = (*with_size(none, axis, run.start), *with_size(none, axis, total - run.stop))
        terms.append(f.emit.on_grid("Pad", [x], with_size(shape_of(x), axis, total), pads=pads))
    while len(terms) > 2:
        terms[:2] = [f.emit.node("Add", terms[:2], np.broadcast_shapes(*map(shape_of, terms[:2])))]
    _become(node, "Add", *terms)


@_rule("MatMul")
def _matmul(f: Follower, node: Node) -> Time:
    left, right = (len(shape_of(value)) for value in node.operands)
    stack = [chr(ord("A") + axis) for axis in range(max(left, right) - 2)]
    rows, columns = ["m"] * (left > 1), ["n"] * (right > 1)
    labels = [*stack, *rows, "k"][-left:], [*stack, "k", *columns][-right:]
    return _product(f, node, labels, [*stack, *rows, *columns])


@_rule("Gemm")
def _gemm(f: Follower, node: Node) -> Time:
    labels = "km" if node.attrs.get("transA") else "mk", "nk" if node.attrs.get("transB") else "kn", "mn"
    return _product(f, node, labels, "mn")


@_rule("Einsum")
def _einsum(f: Follower, node: Node) -> Time:
    operands, arrow, result = str(node.attrs["equation"]).replace(" ", "").partition("->")
    if not arrow or "." in operands:
        raise CannotStream("its equation does not spell out every axis")
    return _product(f, node, operands.split(","), result)


def _product(f: Follower, node: Node, labels: Sequence[Sequence[str]], result: Sequence[str]) -> Time:
    """Each operand's last axes have these labels. Time must be one label, which the result keeps."""
    operands = list(zip(node.operands, labels, strict=False))
    streams = [(f.times[x], own[f.times[x].axis - len(shape_of(x))]) for x, own in operands if x in f.times]
    time, label = streams[0]
    if label not in result or any(other != label for _, other in streams):
        raise CannotStream("it mixes the positions of the whole sequence, as attention over time does")
    for at, (x, own) in enumerate(operands):
        if x in f.times:
            time = f.in_step(time, f.times[x])
        elif label in own:
            node.inputs[at] = _steady(f, x, list(own).index(label) - len(own))
    return time.on(list(result).index(label))


# Operators that work along some axes


@_rule(*QDQ)
def _quantization(f: Follower, node: Node) -> Time:
    if node.attrs.get("block_size"):
        raise CannotStream("its scales differ from position to position")
    per_axis = [node.attrs.get("axis", 1)] if node.operands[1].size > 1 else []
    return _apart_from(_data(f, node), per_axis, node, "has its scales along")


@_rule(*SOFTMAXES, "LpNormalization", "LayerNormalization", "RMSNormalization")
def _along_last_axes(f: Follower, node: Node) -> Time:
    first = node.attrs.get("axis", -1) % _rank(node)
    to_the_last = "flatten" in node.attrs or node.op in ("LayerNormalization", "RMSNormalization")
    return _apart_from(_data(f, node), range(first, _rank(node) if to_the_last else first + 1), node, "normalizes over")


@_rule("BatchNormalization", "LRN", "GroupNormalization", "InstanceNormalization", "MeanVarianceNormalization")
def _normalization(f: Follower, node: Node) -> Time:
    every = range(_rank(node))
    if node.op == "BatchNormalization":
        axes = every if any(value.name for value in node.outputs[1:]) else every[1:2]
    else:
        axes = node.attrs.get("axes", every[1:2] if node.op == "LRN" else every[1:])
    return _apart_from(_data(f, node), axes, node, "normalizes over")


@_rule("Split", "TopK", "CumSum")
def _along_one_axis(f: Follower, node: Node) -> Time:
    axis = node.attrs.get("axis", 0 if node.op == "Split" else -1)
    if node.op == "CumSum":
        axis = given.item() if (given := node.operands[1].data) is not None else f.times[node.operands[0]].axis
    return _apart_from(_data(f, node), [axis], node, "works along")


@_rule(*REDUCTIONS, "ArgMax", "ArgMin", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _reduction(f: Follower, node: Node) -> Time:
    time, every = _data(f, node), range(_rank(node))
    if node.op in REDUCTIONS:
        if node.input(1):
            raise CannotStream("its axes are computed")
        axes = node.attrs.get("axes") or (() if node.attrs.get("noop_with_empty_axes") else every)
    else:
        axes = every[2:] if node.op.startswith("Global") else [node.attrs.get("axis", 0)]
    axes = sorted(axis % len(every) for axis in axes)
    if time.axis in axes and node.op in ("ReduceMean", "GlobalAveragePool"):
        return _sliding_mean(f, node, axes)
    _apart_from(time, axes, node, "reduces over")
    return time if node.attrs.get("keepdims", 1) else time.on(time.axis - sum(axis < time.axis for axis in axes))


def _sliding_mean(f: Follower, node: Node, axes: Sequence[int]) -> Time:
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
        raise CannotStream(f"{f.window} input positions give it none", "raise --stream-window")
    if others := tuple(axis for axis in axes if axis != time.axis and shape[axis] > 1):
        kept = tuple(1 if axis in others else size for axis, size in enumerate(shape))
        x = f.emit.node("ReduceMean", [x], kept, axes=others, keepdims=1)
    if (length := shape[time.axis]) == 1:
        raise CannotStream("the clip leaves it one position", "export the model for a longer clip")
    x = f.emit.transpose(x, [*(axis for axis in range(len(shape)) if axis != time.axis), time.axis])
    x = f.emit.reshape(x, (1, prod(result), 1, length))
    x = f.emit.node("AveragePool", [x], shape_of(x), kernel_shape=(1, count), pads=(0, count - 1, 0, 0))
    x = f.emit.transpose(x, (3, 1, 2, 0))
    _become(node, "Reshape", x, shape=with_size(result, 0, UNKNOWN))
    return replace(f.times[x], slides=True)


@_rule("Gather")
def _gather(f: Follower, node: Node) -> Time:
    (data, indices), axis = node.operands, node.attrs.get("axis", 0) % _rank(node)
    if data not in f.times:
        return f.times[indices].on(axis + f.times[indices].axis)
    if (time := _data(f, node)).axis == axis:
        raise CannotStream("it picks positions of the whole sequence")
    return time if time.axis < axis else time.on(time.axis + len(shape_of(indices)) - 1)


# Moves


@_rule("Transpose")
def _transpose(f: Follower, node: Node) -> Time:
    perm, time = node.attrs.setdefault("perm", tuple(reversed(range(_rank(node))))), _data(f, node)
    return time.on(perm.index(time.axis))


@_rule(*RESHAPES)
def _reshape(f: Follower, node: Node) -> Time:
    """Time is the outermost part of the axis that has as many elements in front of it as time had."""
    time, before, after = _data(f, node), shape_of(node.operands[0]), shape_of(node.outputs[0])
    size = before[time.axis]
    places = [axis for axis in range(len(after)) if prod(after[:axis]) == prod(before[: time.axis])]
    places = [axis for axis in places if (after[axis] == 1) == (size == 1)]
    if size == 1 and (not places or (len(places) > 1 and not time.slides)):
        raise CannotStream("it has one position, which cannot be told from its other axes", "export a longer clip")
    if not places:
        raise CannotStream("it interleaves time with the axes in front of it")
    _become(node, "Reshape", node.operands[0], shape=with_size(after, places[0], UNKNOWN))
    return _faster(time.on(places[0]), Fraction(after[places[0]], size))


def _faster(time: Time, ratio: Fraction) -> Time:
    return replace(time, length=time.length.then(ratio.numerator, 0, ratio.denominator))


@_rule("Expand", "Tile")
def _repeat(f: Follower, node: Node) -> Time:
    time, before, after = _data(f, node), shape_of(node.operands[0]), shape_of(node.outputs[0])
    axis = time.axis + len(after) - len(before)
    if before[time.axis] != after[axis]:
        raise CannotStream("it repeats the whole sequence")
    if node.op == "Expand":
        _become(node, "Expand", node.operands[0], shape=with_size(after, axis, 1))
    return time.on(axis)


@_rule("DepthToSpace", "SpaceToDepth")
def _blocks(f: Follower, node: Node) -> Time:
    time = _apart_from(_data(f, node), [1], node, "takes its channels for")
    return _faster(time, Fraction(shape_of(node.outputs[0])[time.axis], shape_of(node.operands[0])[time.axis]))


@_rule("Resize")
def _resize(f: Follower, node: Node) -> Time:
    """Along time it may only repeat each position a whole number of times."""
    time, attrs, after = _data(f, node), node.attrs, shape_of(node.outputs[0])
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
    scale = attrs["scales"][time.axis] if attrs.get("scales") else ratio
    if grid == "tf_half_pixel_for_nn" or (scale != 1 and (scale % 1 or not repeats or grid == "align_corners")):
        raise CannotStream("it interpolates along time")
    if "sizes" in attrs:
        attrs["sizes"] = with_size(after, time.axis, UNKNOWN)
        attrs.pop("axes", None)
    return _faster(time, ratio)


# Along time


@_rule("Slice")
def _slice(f: Follower, node: Node) -> Time:
    """A Slice along time crops a number of positions from each end, whatever the length."""
    time, x = _data(f, node), node.operands[0]
    if "starts" not in node.attrs:
        raise CannotStream("its bounds are computed")
    starts, ends = node.attrs["starts"], node.attrs["ends"]
    axes, steps = node.attrs.get("axes", range(len(starts))), node.attrs.get("steps", [1] * len(starts))
    cuts = {axis % _rank(node): bounds for axis, *bounds in zip(axes, starts, ends, steps, strict=True)}
    size, bounds = shape_of(x)[time.axis], cuts.pop(time.axis, [0, TO_THE_END, 1])
    kept = range(size)[slice(*bounds)]
    if kept.step < 0:
        raise CannotStream("it runs time backwards")
    if len(kept) == 1 < size and kept.step == 1:
        raise CannotStream("it picks one position of the whole sequence")
    if f.any_length and size < bounds[1] < _NO_LIMIT:
        raise CannotStream(f"it stops after {bounds[1]} positions")
    if cuts and kept == range(size):
        node.attrs = _slicing(cuts)
        return time
    if cuts:
        x = f.emit.on_grid("Slice", [x], with_size(shape_of(node.outputs[0]), time.axis, size), **_slicing(cuts))
    node.inputs, node.attrs = [x], _slicing({time.axis: [kept.start, kept.stop - size or TO_THE_END, kept.step]})
    return _windowed(time, crop_of(node, time.axis))


def _slicing(cuts: Mapping[int, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    starts, ends, steps = zip(*cuts.values(), strict=True)
    return {"starts": starts, "ends": ends, "axes": tuple(cuts), "steps": steps}


def crop_of(node: Node, time: int) -> Axis:
    """What a Slice that has been followed does along time, as a window."""
    if node.attrs["axes"] != (time,):
        return Axis(UNKNOWN)
    (start,), (end,), (step,) = (node.attrs[name] for name in ("starts", "ends", "steps"))
    return Axis(UNKNOWN, stride=step, pad_begin=-start, pad_end=min(end, 0))


def _windowed(time: Time, axis: Axis) -> Time:
    length = time.length.through(axis)
    return replace(time, length=length, field=time.field + (axis.span - 1) / max(time.length.rate, length.rate))


@_rule("Pad")
def _pad(f: Follower, node: Node) -> Time:
    """pad(x) = pad along time(pad along the other axes(crop along time(x)))"""
    time, x, rank = _data(f, node), node.operands[0], _rank(node)
    if "pads" not in node.attrs or node.operands[1:]:
        raise CannotStream("its pads or its value are computed")
    pads = node.attrs["pads"]
    begin, end = pads[time.axis :: rank]
    if begin == end == 0:
        return time
    if node.attrs.get("mode") == "wrap":
        raise CannotStream("it pads the start of the sequence with its end")
    x = f.emit.slice(x, time.axis, range(max(-begin, 0), shape_of(x)[time.axis] + min(end, 0)))
    if any(others := tuple(0 if at % rank == time.axis else pad for at, pad in enumerate(pads))):
        shape = with_size(shape_of(node.outputs[0]), time.axis, shape_of(x)[time.axis])
        padded = f.emit.node("Pad", [x], shape, **node.attrs | {"pads": others})
        x = f.emit.rounded(padded, None if node.attrs.get("value") else x.quant)
    node.inputs[0] = x
    node.attrs["pads"] = tuple(max(pad, 0) if at % rank == time.axis else 0 for at, pad in enumerate(pads))
    return _windowed(f.times[x], Axis(UNKNOWN, pad_begin=max(begin, 0), pad_end=max(end, 0)))


@_rule(*windows.LOWERABLE, "LpPool")
def _window(f: Follower, node: Node) -> Time:
    time, layer = _apart_from(_data(f, node), [1], node, "takes its channels for"), windows.describe(node)
    if layer is None or any(value.name for value in node.outputs[1:]):
        raise CannotStream("it gives indices into the whole sequence, or its kernel is not known")
    if time.axis == 0:
        return time
    axis = layer.axes[time.axis - 2]
    is_global = axis.size > 1 and layer.kernel == layer.in_shape[2:] and not layer.padded
    if node.op == "AveragePool" and is_global and f.window:
        return _sliding_mean(f, node, range(2, _rank(node)))
    # `describe` drops a ceil_mode that changes nothing in this clip, but it does at other lengths.
    ceil = isinstance(layer, Pool) and node.attrs.get("ceil_mode") and not windows.auto_pad(node).startswith("SAME")
    node.attrs = windows.explicit_attributes(node, layer) | ({"ceil_mode": 1} if ceil else {})
    return _windowed(time, overhanging(axis) if ceil else axis)


@_rule("STFT")
def _short_time_fourier(f: Follower, node: Node) -> Time:
    time = _apart_from(_data(f, node), [2], node, "takes its real and imaginary parts for")
    return _windowed(time, frames_of(node)) if time.axis else time


def frames_of(stft: Node) -> Axis:
    step, window, length = (stft.input(at) for at in (1, 2, 3))
    kernel = length.data if length else window and window.size
    if step is None or step.data is None or kernel is None:
        raise CannotStream("its frames are as long as the sequence, or computed")
    return Axis(UNKNOWN, int(np.asarray(kernel).item()), int(step.data.item()))


@_rule(*RECURRENT)
def _recurrent(f: Follower, node: Node) -> Sequence[Time]:
    time, (steps, *_) = _apart_from(_data(f, node), [2], node, "takes its features for"), shape_of(node.operands[0])
    if node.attrs.get("layout"):
        raise CannotStream("its layout is batch-first, which onnxruntime does not run")
    if (lengths := node.input(LENGTHS_INPUT)) is not None:
        if lengths.data is None or (lengths.data != steps).any():
            raise CannotStream("its sequences have lengths of their own")
        node.inputs[LENGTHS_INPUT] = None
    for at in range(FIRST_STATE_INPUT, min(len(node.inputs), FIRST_STATE_INPUT + 2)):
        if (state := node.inputs[at]) is not None and state.data is not None and not state.data.any():
            node.inputs[at] = None
    if time.axis == 1:  # It runs along another axis, and takes the positions as a batch.
        if node.input(FIRST_STATE_INPUT) or node.input(FIRST_STATE_INPUT + 1):
            raise CannotStream("it has an initial state for each position of the clip")
        return [time.on(2), time, time]
    if node.attrs.get("direction", "forward") != "forward":
        raise CannotStream("it runs backwards through time, so it needs the whole sequence")
    if any(f.readers[value] for value in node.outputs[1:]):
        raise CannotStream("its state after the last position is used")
    return [time]
