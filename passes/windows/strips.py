"""A layer whose round does not fit the input buffer, or whose map is too large, runs in overlapping strips.

rows 0-5, 3 taps   ->   rows 0-3 give outputs 0-1, and rows 2-5 give outputs 2-3
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator

from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.geometry import ceil_div, chunks
from convlower.layers import Layer
from convlower.rules import Plan, Stage, plan, window_pass
from convlower.units import Topic, Unit


@window_pass(Layer, Stage.STRIPS, again=True)
def cut_strips(layer: Layer, device: Device) -> Iterator[Plan]:
    if device.takes(layer):
        return
    for index, longest in sorted({cut for unit in device.units(layer) for cut in _cuts(layer, unit)}):
        outputs = layer.axes[index].out
        count = ceil_div(outputs, longest)
        yield plan(f"{count} {('row', 'column')[index]} strips", _in_strips, index, ceil_div(outputs, count))


def _cuts(layer: Layer, unit: Unit) -> list[tuple[int, int]]:
    """Each axis that may be cut, with the most outputs that a strip of it can have."""
    # Mending the border may lengthen the input, so strips are measured with their pads, and leave room for more.
    spare = int(0 not in unit.rule.pad or "size_keeping_pads" in unit.rule.require)
    whole = layer.on([axis.strip(axis.out + spare) for axis in layer.axes])
    if unit.takes(whole, Topic.SIZE):
        return []
    longest = [_longest(whole, index, unit) - spare for index in range(2)]
    if max(longest) < 1:
        # Neither axis is enough by itself, so each is cut as if the other were already.
        for index, axis in enumerate(layer.axes):
            narrow = whole.on_axis(1 - index, layer.axes[1 - index].strip(1))
            longest[index] = min(_longest(narrow, index, unit) - spare, ceil_div(axis.out, 2))
    return [(index, length) for index, length in enumerate(longest) if 0 < length < layer.axes[index].out]


def _longest(layer: Layer, index: int, unit: Unit) -> int:
    axis = layer.axes[index]
    lengths = range(1, axis.out + 1)
    return bisect_left(lengths, True, key=lambda n: not unit.takes(layer.on_axis(index, axis.strip(n)), Topic.SIZE))


def _in_strips(b: Builder, layer: Layer, x: Tensor, index: int, length: int) -> Tensor:
    axis = layer.axes[index]
    b.sink.reserve(axis.out // length)
    strips = [b.apply(layer.on_axis(index, axis.outputs(run).tight()), x) for run in chunks(axis.out, length)]
    return b.concat(strips, 2 + index)
