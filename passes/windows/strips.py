"""A layer whose round does not fit the input buffer, or whose map is too large, runs in overlapping strips.

rows 0-5, 3 taps   ->   rows 0-3 give outputs 0-1, and rows 2-5 give outputs 2-3
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator

from convlower.build import Builder, Tensor
from convlower.build.concats import as_tiles
from convlower.device import Device
from convlower.geometry import ceil_div, chunks
from convlower.layers import Layer
from convlower.rules import Plan, Stage, plan, window_pass
from convlower.units import Topic, Unit


@window_pass(Layer, Stage.STRIPS, again=True)
def cut_strips(layer: Layer, device: Device) -> Iterator[Plan]:
    if device.takes(layer):
        return
    for index, longest in sorted({cut for unit in device.units(layer) for cut in _cuts(layer, device, unit)}):
        outputs = layer.axes[index].out
        count = ceil_div(outputs, longest)
        yield plan(f"{count} {('row', 'column')[index]} strips", _in_strips, index, ceil_div(outputs, count))


def _cuts(layer: Layer, device: Device, unit: Unit) -> list[tuple[int, int]]:
    """Each axis that may be cut, with the most outputs that a strip of it can have."""

    def fits(strip: Layer) -> bool:
        return unit.takes(strip, Topic.SIZE) and _maps_fit(strip, device)

    # Mending the border may lengthen the input, so strips are measured with their pads, and leave room for more.
    spare = int(0 not in unit.rule.pad or "size_keeping_pads" in unit.rule.require)
    whole = layer.on([axis.strip(axis.out + spare) for axis in layer.axes])
    if fits(whole):
        return []
    longest = [_longest(whole, index, fits) - spare for index in range(2)]
    if max(longest) < 1:
        # Neither axis is enough by itself, so each is cut as if the other were already.
        for index, axis in enumerate(layer.axes):
            narrow = whole.on_axis(1 - index, layer.axes[1 - index].strip(1))
            longest[index] = min(_longest(narrow, index, fits) - spare, ceil_div(axis.out, 2))
    return [(index, length) for index, length in enumerate(longest) if 0 < length < layer.axes[index].out]


def _maps_fit(layer: Layer, device: Device) -> bool:
    limits = device.target.tensor.height, device.target.tensor.width
    sides = zip(limits, layer.axes, strict=True)
    return all(limit.at_least(max(axis.size, axis.out)) is not None for limit, axis in sides)


def _longest(layer: Layer, index: int, fits: Callable[[Layer], bool]) -> int:
    axis = layer.axes[index]
    return bisect_left(range(1, axis.out + 1), True, key=lambda n: not fits(layer.on_axis(index, axis.strip(n))))


def _in_strips(b: Builder, layer: Layer, x: Tensor, index: int, length: int) -> Tensor:
    axis = layer.axes[index]
    b.sink.reserve(axis.out // length)
    strips = [b.apply(layer.on_axis(index, axis.outputs(run).tight()), x) for run in chunks(axis.out, length)]
    return b.concat(strips, 2 + index) if b.device.holds(layer.out_shape) else as_tiles(strips, 2 + index)
