"""Each operator as a step computes it. A rule takes the node and its operands' streams, and gives its results'."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from convlower.errors import Decline
from convlower.geometry import Axis, TransposedAxis, ceil_div
from convlower.graph.ir import UNKNOWN, Array, Node, Value
from convlower.graph.ops import qualified_name
from convlower.layers import Layer, Pool, windows
from convlower.layers.quantization import rounded_from, stored_form
from convlower.streaming.clock import Timing
from convlower.streaming.emitter import shape_of
from convlower.streaming.lengths import overhanging
from convlower.streaming.streams import ZEROS, Fill, Padding, Stream, Window
from convlower.streaming.time_rules.temporal import FIRST_STATE_INPUT, RECURRENT, crop_of, frames_of

if TYPE_CHECKING:
    from convlower.streaming.stepping import Stepper

Rule = Callable[["Stepper", Node, Stream], Sequence[Stream] | None]  # None if the node does not work along time.
_RULES: dict[str, Rule] = {}
_GEOMETRY = ("kernel_shape", "strides", "dilations", "pads", "output_padding")


def step_of(s: Stepper, node: Node) -> Sequence[Stream]:
    rule, x = _RULES.get(qualified_name(node)), s.streams.get(node.operands[0])
    return (rule and x and rule(s, node, x)) or _position_by_position(s, node)


def _rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _position_by_position(s: Stepper, node: Node) -> list[Stream]:
    """f(x, y)[t] = f(x[t], y[t]), once the earlier operand has waited for the later."""
    operands = [value for value in dict.fromkeys(node.operands) if value in s.streams]
    xs = [s.settled(s.streams[value]) for value in operands]
    faster = Fraction(s.chunk_of(node.outputs[0]), xs[0].chunk)
    xs = s.aligned(xs, multiple=faster.denominator)
    return s.apply(node, {value: x.value for value, x in zip(operands, xs, strict=True)}, int(xs[0].delay * faster))


@_rule("Pad")
def _pad(s: Stepper, node: Node, x: Stream) -> list[Stream] | None:
    begin, end = node.attrs["pads"][x.axis :: len(shape_of(x.value))]
    if begin == end == 0:
        return None
    mode = node.attrs.get("mode", "constant")
    fill = Fill(mode, node.attrs.get("value", 0) if mode == "constant" else 0)
    return [replace(s.settled(x), padding=Padding(begin, end, fill))]


@_rule("Transpose", "Reshape", "Identity", "QuantizeLinear", "DequantizeLinear")
def _keeping_padding(s: Stepper, node: Node, x: Stream) -> list[Stream] | None:
    """f(pad(x)) = pad(f(x)), where f moves values, or rounds them and leaves the padding as it is."""
    if x.padding is None or s.chunk_of(node.outputs[0]) != x.chunk:
        return None
    if node.op == "QuantizeLinear":
        if x.padding.fill.value or not all(each and rounded_from(each) for each in s.readers[node.outputs[0]]):
            return None
    elif node.op == "DequantizeLinear" and not rounded_from(node):
        return None
    (y,) = s.apply(node, {node.operands[0]: x.value}, x.delay)
    return [replace(y, length=x.length, padding=x.padding)]


@_rule("Slice")
def _crop(s: Stepper, node: Node, x: Stream) -> list[Stream] | None:
    """x[b:] is x with `b` more of delay. With a stride, it is a window of one tap."""
    if (axis := crop_of(node, x.axis)).pointwise:
        return None
    x = s.settled(x)
    if axis.stride == 1:
        return [s.stream_of(node.outputs[0], x.value, x.delay - axis.pad_begin)]
    window = s.window(x, axis)
    kept = s.emit.slice(window.value, x.axis, range(0, window.axis.size, axis.stride))
    return [s.stream_of(node.outputs[0], kept, window.delay)]


@_rule("Conv", "LpPool", "MaxPool", "AveragePool")
def _window(s: Stepper, node: Node, x: Stream) -> list[Stream] | None:
    """window(x)[t] = the same window, without pads, on the last `span` positions."""
    if x.axis < 2:
        return None
    layer = _layer(node)
    declared, ceil = layer.axes[x.axis - 2], bool(node.attrs.get("ceil_mode"))
    axis, fill = overhanging(declared) if ceil else declared, _fill_of(s, node, declared)
    is_padded = max(axis.pads) > 0
    counts = node.op == "AveragePool" and (axis != declared if node.attrs.get("count_include_pad") else is_padded)
    if x.padding and (not is_padded or (x.padding.fill == fill == ZEROS and not counts)):
        axis = axis.with_pads(axis.pad_begin + x.padding.begin, axis.pad_end + x.padding.end)
        fill, x = x.padding.fill, replace(x, padding=None)
    axis = axis.with_pads(axis.pad_begin, axis.pad_end - s.unread[node.outputs[0]] * axis.stride)
    window = s.window(s.settled(x), axis, fill)
    (y,) = s.apply(node, {node.operands[0]: window.value}, window.delay, _on(node, layer, x.axis, window.axis))
    if counts:
        counted = declared.pads if node.attrs.get("count_include_pad") else (0, 0)
        y = replace(y, value=_over_share(s, y, window, axis, *counted))
    return [y]


def _fill_of(s: Stepper, node: Node, axis: Axis) -> Fill:
    """A maximum is the same if its padding repeats a position under the window, or is less than every position."""
    if node.op == "MaxPool" and not s.is_never_negative(node.operands[0]):
        return Fill("edge", period=axis.dilation)
    return ZEROS


def _over_share(s: Stepper, y: Stream, window: Window, axis: Axis, before: int, after: int) -> Value:
    """The mean of the positions that count = the mean of all, over the share that count.

    Those are the sequence's, and so many `before` and `after` it.
    """
    timing, strip = window.timing, window.axis
    widened = Timing(timing.chunk, timing.delay - before, timing.length.then(extra=before + after))
    counted = s.clock.inside(widened, window.runs, axis.pad_begin > before, axis.pad_end > after)
    pool = Pool(batch=1, groups=1, axes=(Axis(1), strip), kind="mean")
    share = s.emit.node("AveragePool", [counted], pool.out_shape, **windows.attributes(pool))
    share = s.emit.node("Clip", [share], pool.out_shape, min=1 / axis.kernel, max=1.0)  # Junk has none that count.
    return s.emit.node("Div", [y.value, s.clock.along(share, y.value, y.axis)], shape_of(y.value))


@_rule("ConvTranspose")
def _transposed(s: Stepper, node: Node, x: Stream) -> list[Stream] | None:
    """Each input position completes `stride` results, which the `reach` positions before it have added to as well."""
    if x.axis == 0:
        return None
    layer, x = _layer(node), s.settled(x)
    axis = layer.axes[x.axis - 2]
    assert isinstance(axis, TransposedAxis)
    reach, overhang = (axis.span - 1) // axis.stride, axis.span - axis.stride
    tail = overhang + axis.output_padding - axis.pad_end - s.unread[node.outputs[0]]  # Results past the last input's.
    window = s.window(x, Axis(UNKNOWN, reach + 1, pad_begin=reach, pad_end=ceil_div(tail, axis.stride)))
    delay = window.delay * axis.stride + axis.pad_begin
    taps = (reach + 1) * axis.stride
    if taps * x.chunk < axis.kernel * (x.chunk + reach) and _can_stack_taps(s, node, axis, taps):
        # y = ConvTranspose(x, w[:stride]) + ConvTranspose(x one position ago, w[stride : 2*stride]) + ...
        # In one layer, with those inputs as channels, no result is computed only to be cropped.
        pasts = [s.emit.slice(window.value, x.axis, range(at, at + x.chunk)) for at in range(reach, -1, -1)]
        weights = s.emit.rearranged(node.operands[1], partial(_taps_as_channels, x.axis, axis.stride))
        chunks = {node.operands[0]: s.emit.concat(pasts, 1), node.operands[1]: weights}
        return s.apply(node, chunks, delay, _on(node, layer, x.axis, TransposedAxis(x.chunk, axis.stride, axis.stride)))
    own = replace(axis, pad_begin=reach * axis.stride, pad_end=max(overhang, 0), output_padding=max(-overhang, 0))
    return s.apply(node, {node.operands[0]: window.value}, delay, _on(node, layer, x.axis, own))


def _can_stack_taps(s: Stepper, node: Node, axis: Axis, taps: int) -> bool:
    """A kernel that falls short of `taps` is filled with zeros, which must meet no infinity."""
    try:
        scales = stored_form(node.operands[1], filter_axis=1)[1]
    except Decline:
        return False
    can_fill = s.source_ranges[node.operands[0]].finite and (scales is None or not scales.zero.any())
    return node.attrs.get("group", 1) == axis.dilation == 1 and (taps == axis.kernel or can_fill)


def _taps_as_channels(time: int, stride: int, weights: Array) -> Array:
    pads = [(0, -size % stride if axis == time else 0) for axis, size in enumerate(weights.shape)]
    filled = np.pad(weights, pads)
    return np.concatenate(np.split(filled, filled.shape[time] // stride, time))


@_rule("STFT")
def _short_time_fourier(s: Stepper, node: Node, x: Stream) -> list[Stream] | None:
    if x.axis == 0:
        return None
    padding = x.padding or Padding(0, 0, ZEROS)
    window = s.window(replace(x, padding=None), frames_of(node).with_pads(padding.begin, padding.end), padding.fill)
    return s.apply(node, {node.operands[0]: window.value}, window.delay)


def _layer(node: Node) -> Layer:
    layer = windows.describe(node)
    assert layer is not None
    return layer


def _on(node: Node, layer: Layer, time: int, axis: Axis) -> dict[str, object]:
    """The node's attributes, with this window along time."""
    axes = (*layer.axes[: time - 2], axis, *layer.axes[time - 1 :])
    spelled = windows.attributes(replace(layer, axes=axes))
    return node.attrs | {name: spelled[name] for name in _GEOMETRY if name in spelled}


@_rule(*RECURRENT)
def _recurrent(s: Stepper, node: Node, x: Stream) -> list[Stream] | None:
    """The layer on one chunk, from the state that the last one left; or, at the start, from its initial state."""
    if x.axis != 0:
        return None
    (x,) = s.aligned([s.settled(x)], multiple=x.chunk)
    sequence = s.result_for(node.outputs[0])
    count, shape = 2 if node.op == "LSTM" else 1, (1, *shape_of(sequence)[2:])
    last = [Value(f"{node.name}/state", sequence.dtype, shape) for _ in range(count)]
    inputs = s.operands(node, {node.operands[0]: x.value})
    inputs += [None] * (FIRST_STATE_INPUT + count - len(inputs))
    for at, result in enumerate(last, FIRST_STATE_INPUT):
        state, initial = s.state.previous(result, x.value), inputs[at]
        if x.delay or initial:
            running = s.clock.started(x.timing, [range(-1, 0)])
            state = s.clock.masked(state, 0, running) if x.delay else state
        if initial:
            state = s.emit.node("Add", [state, s.clock.masked(initial, 0, s.clock.opposite(running))], shape)
        inputs[at] = state
    s.emit.add(replace(node, inputs=inputs, outputs=[sequence, *last]))
    return [s.stream_of(node.outputs[0], sequence, x.delay)]
