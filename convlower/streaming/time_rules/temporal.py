"""Operators that work along time. Each is left in the one spelling that its step rule takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from convlower.geometry import Axis, TransposedAxis
from convlower.graph.forms import resized
from convlower.graph.ir import UNKNOWN, Node
from convlower.layers import Pool, windows
from convlower.streaming.emitter import shape_of
from convlower.streaming.following import CannotStream, Follower, Time
from convlower.streaming.lengths import overhanging
from convlower.streaming.time_rules.axes import sliding_mean
from convlower.streaming.time_rules.table import apart_from, rank_of, rule, time_of_data

RECURRENT = ("GRU", "LSTM", "RNN")
LENGTHS_INPUT, FIRST_STATE_INPUT = 4, 5  # Of a recurrent layer.
TO_THE_END = np.iinfo(np.int64).max
_MOST_COPIES = 1024  # Padding that copies positions costs nodes for each.
_NO_LIMIT = 1 << 24  # A Slice that ends beyond this means "to the end", however an exporter spells that.


@rule("Slice")
def _slice(f: Follower, node: Node) -> Time:
    """A Slice along time crops a number of positions from each end, whatever the length."""
    time, x = time_of_data(f, node), node.operands[0]
    if "starts" not in node.attrs:
        raise CannotStream("its bounds are computed")
    starts, ends = node.attrs["starts"], node.attrs["ends"]
    axes, steps = node.attrs.get("axes", range(len(starts))), node.attrs.get("steps", [1] * len(starts))
    cuts = {axis % rank_of(node): bounds for axis, *bounds in zip(axes, starts, ends, steps, strict=True)}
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
        x = f.emit.on_grid("Slice", [x], resized(shape_of(node.outputs[0]), time.axis, size), **_slicing(cuts))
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
    result = replace(time, length=time.length.through(axis))
    behind, ahead = axis.pad_begin, axis.span - 1 - axis.pad_begin
    if isinstance(axis, TransposedAxis):  # Its kernel is mirrored, and lies on the results.
        return result.seeing(-ahead / result.length.rate, behind / result.length.rate)
    return result.seeing(-behind / time.length.rate, ahead / time.length.rate)


@rule("Pad")
def padding(f: Follower, node: Node) -> Time:
    """pad(x) = pad along time(pad along the other axes(crop along time(x)))"""
    time, x, rank = time_of_data(f, node), node.operands[0], rank_of(node)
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
        shape = resized(shape_of(node.outputs[0]), time.axis, shape_of(x)[time.axis])
        padded = f.emit.node("Pad", [x], shape, **node.attrs | {"pads": others})
        x = f.emit.rounded(padded, None if node.attrs.get("value") else x.quant)
    node.inputs[0] = x
    node.attrs["pads"] = tuple(max(pad, 0) if at % rank == time.axis else 0 for at, pad in enumerate(pads))
    time = _windowed(f.times[x], axis := Axis(UNKNOWN, pad_begin=max(begin, 0), pad_end=max(end, 0)))
    if node.attrs.get("mode", "constant") == "constant":
        return time
    _require_few_copies(axis)
    mirrored = node.attrs["mode"] == "reflect"
    return time.seeing(-axis.pad_end / time.length.rate, (1 + mirrored) * axis.pad_begin / time.length.rate)


def _require_few_copies(axis: Axis) -> None:
    if max(axis.pads) > _MOST_COPIES:
        raise CannotStream(f"it pads with {max(axis.pads):,} of its own positions, and the limit is {_MOST_COPIES:,}")


@rule(*windows.LOWERABLE, "LpPool")
def _window(f: Follower, node: Node) -> Time:
    time, layer = time_of_data(f, node), windows.describe(node)
    if windows.weight_of(node):
        apart_from(time, [1], node, "has its channels along")
    if layer is None or any(value.name for value in node.outputs[1:]):
        raise CannotStream("it gives indices into the whole sequence, or its kernel is not known")
    if time.axis < 2:
        return time
    axis = layer.axes[time.axis - 2]
    is_global = axis.size > 1 and layer.kernel == layer.in_shape[2:] and not layer.padded
    if node.op == "AveragePool" and is_global and f.window:
        return sliding_mean(f, node, range(2, rank_of(node)))
    if node.op == "MaxPool":
        _require_few_copies(axis)
    # `describe` drops a ceil_mode that changes nothing in this clip, but it does at other lengths.
    ceil = isinstance(layer, Pool) and node.attrs.get("ceil_mode") and not windows.auto_pad(node).startswith("SAME")
    node.attrs = windows.explicit_attributes(node, layer) | ({"ceil_mode": 1} if ceil else {})
    return _windowed(time, overhanging(axis) if ceil else axis)


@rule("STFT")
def _short_time_fourier(f: Follower, node: Node) -> Time:
    time = apart_from(time_of_data(f, node), [2], node, "has its real and imaginary parts along")
    return _windowed(time, frames_of(node)) if time.axis else time


def frames_of(stft: Node) -> Axis:
    step, window, length = (stft.input(at) for at in (1, 2, 3))
    kernel = length.data if length else window and window.size
    if step is None or step.data is None or kernel is None:
        raise CannotStream("its frames are as long as the sequence, or computed")
    return Axis(UNKNOWN, int(np.asarray(kernel).item()), int(step.data.item()))


@rule(*RECURRENT)
def _recurrent(f: Follower, node: Node) -> Sequence[Time]:
    time = apart_from(time_of_data(f, node), [2], node, "has its features along")
    if node.attrs.get("layout"):
        raise CannotStream("its layout is batch-first, which onnxruntime does not run")
    if (lengths := node.input(LENGTHS_INPUT)) is not None:
        if lengths.data is None or (lengths.data != shape_of(node.operands[0])[0]).any():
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
