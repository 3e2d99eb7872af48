"""A layer whose round does not fit the input buffer, or whose map is too large, runs in overlapping strips.

rows 0-5, 3 taps   ->   rows 0-3 give outputs 0-1, and rows 2-5 give outputs 2-3
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator

from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.geometry import Axis, ceil_div, chunks
from convlower.layers import Layer
from convlower.rules import Plan, Stage, plan, window_pass
from convlower.units import Topic, Unit


@window_pass(Layer, Stage.STRIPS, again=True)
def cut_strips(layer: Layer, device: Device) -> Iterator[Plan]:
    if device.takes(layer):
        return
    found: set[tuple[int, int]] = set()
    for unit in device.units(layer):
        # Mending the border may lengthen the input, so strips leave room for that.
        spare = 1 if (unit.rule.pad.at_least(0) or "size_keeping_pads" in unit.rule.require) else 0
        whole = [_strip(axis, axis.out + spare) for axis in layer.axes]
        if unit.takes(layer.on(whole), Topic.SIZE):
            continue
        longest = {index: _longest(layer.on(whole), index, unit) - spare for index in range(2)}
        if not any(length > 0 for length in longest.values()):
            # Neither axis is enough by itself, so each is cut as if the other were already.
            least = layer.on([_strip(axis, 1) for axis in layer.axes])
            longest = {
                index: min(
                    _longest(least.on_axis(index, whole[index]), index, unit) - spare,
                    ceil_div(layer.axes[index].out, 2),
                )
                for index in range(2)
            }
        found |= {(index, length) for index, length in longest.items() if 0 < length < layer.axes[index].out}
    for index, length in sorted(found):
        count = ceil_div(layer.axes[index].out, length)
        yield plan(
            f"{count} {('row', 'column')[index]} strips", _in_strips, index, ceil_div(layer.axes[index].out, count)
        )


def _strip(axis: Axis, outputs: int) -> Axis:
    """A strip at its largest: with its padding made explicit."""
    return axis.outputs(range(outputs)).tight().leaving_pads(0, 0)


def _longest(layer: Layer, index: int, unit: Unit) -> int:
    axis = layer.axes[index]
    lengths = range(1, axis.out + 1)
    return bisect_left(lengths, True, key=lambda n: not unit.takes(layer.on_axis(index, _strip(axis, n)), Topic.SIZE))


def _in_strips(b: Builder, layer: Layer, x: Tensor, index: int, length: int) -> Tensor:
    axis = layer.axes[index]
    strips = [b.apply(layer.on_axis(index, axis.outputs(run).tight()), x) for run in chunks(axis.out, length)]
    return b.concat(strips, 2 + index)
