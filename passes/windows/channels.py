"""Channel counts that the unit, or its buffers, cannot take.

too many  conv(x, w) = concat over chunks of filters of (sum over chunks of channels)
too few   channels of zeros go in, and the extra results are dropped
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from convlower.build import Builder, Tensor
from convlower.build.windows import crop_to
from convlower.device import Device
from convlower.geometry import ceil_div, chunks, even_sizes
from convlower.layers import Conv, Layer
from convlower.profile import Limit, WindowRule
from convlower.rules import Plan, Stage, plan, window_pass
from convlower.units import Topic, Unit

_COUNTS = Topic.GROUPS | Topic.CHANNELS
_MOST_IDLE_GROUPS = 64


@window_pass(Conv, Stage.CHANNELS, any_size=True)
def split_channels(conv: Conv, device: Device) -> Iterator[Plan]:
    if conv.groups > 1:
        return
    units = device.objecting(conv, Topic.CHANNELS | Topic.SIZE)
    found = {sizes for unit in units for sizes in _fitting_chunks(conv, device, unit)}
    for outs, ins in sorted(found - {(conv.group_out, conv.group_in)}):
        yield plan(f"{ins} channels into {outs} at a time", _in_chunks, outs, ins)


@window_pass(Conv, Stage.GROW, any_size=True)
def grow_channels(conv: Conv, device: Device) -> Iterator[Plan]:
    grown = (_rounded_up(conv, unit) for unit in device.objecting(conv, _COUNTS))
    found = {(each.groups, each.group_in, each.group_out) for each in grown if each and each != conv}
    for counts in sorted(found):
        yield plan("channels filled with zeros", _filled, *counts)


def largest_chunks(total: int, limit: Limit, device: Device, unit: Unit, of_size: Callable[[int], Layer]) -> set[int]:
    """The largest chunk that the unit takes as it is, and the largest that it takes once cut into strips."""
    found: set[int] = set()
    for size in _chunk_sizes(total, limit, device):
        if (layer := _rounded_up(of_size(size), unit)) is None:
            continue
        if unit.takes(layer, Topic.SIZE):
            return found | {size}
        if not found and not layer.dynamic and unit.takes(layer.on([axis.strip(1) for axis in layer.axes]), Topic.SIZE):
            found = {size}
    return found


def _fitting_chunks(conv: Conv, device: Device, unit: Unit) -> set[tuple[int, int]]:
    """The most filters at a time for which some chunk of the input's channels fits, with each such chunk."""
    for outs in _chunk_sizes(conv.group_out, unit.rule.out_channels, device):
        if fitting := _input_chunks(replace(conv, group_out=outs), device, unit):
            return {(outs, ins) for ins in fitting}
    return set()


def _input_chunks(conv: Conv, device: Device, unit: Unit) -> set[int]:
    limit = unit.rule.in_channels & unit.rule.group_in_channels
    return largest_chunks(conv.group_in, limit, device, unit, lambda n: replace(conv, group_in=n))


def _chunk_sizes(total: int, limit: Limit, device: Device) -> list[int]:
    """Near-equal chunks, largest first; in whole passes of the array where that can be."""
    lanes = max(device.array.input_lanes, device.array.output_lanes) if device.array else 1
    sizes = (min(ceil_div(size, lanes) * lanes, total) if size > lanes else size for size in even_sizes(total))
    if limit.values is None:
        return list(dict.fromkeys(size for size in sizes if limit.at_least(size)))
    return list(dict.fromkeys(min(size, max(limit.values)) for size in sizes))


def _rounded_up(layer: Layer, unit: Unit) -> Layer | None:
    """The layer with the fewest idle channels that make its counts ones that the unit takes."""
    if unit.takes(layer, _COUNTS):
        return layer
    grown = _grown(layer, unit.rule) if isinstance(layer, Conv) else None
    return grown if grown is not None and unit.takes(grown, _COUNTS) else None


def _grown(conv: Conv, rule: WindowRule) -> Conv | None:
    if conv.groups == 1 and 1 in rule.groups:
        ins = (rule.in_channels & rule.group_in_channels).at_least(conv.group_in)
        outs = rule.out_channels.at_least(conv.group_out)
        return replace(conv, group_in=ins, group_out=outs) if ins and outs else None
    for n in range(conv.groups + 1, conv.groups + _MOST_IDLE_GROUPS):
        if n in rule.groups and n * conv.group_in in rule.in_channels and n * conv.group_out in rule.out_channels:
            return replace(conv, groups=n)
    return None


def _in_chunks(b: Builder, conv: Conv, x: Tensor, outs: int, ins: int) -> Tensor:
    runs = chunks(conv.group_in, ins)
    parts, results = list(zip(runs, b.split(x, 1, runs), strict=True)), []
    for filters in chunks(conv.group_out, outs):
        results.append(b.add_up(conv, ((conv.some_channels(filters, run), part) for run, part in parts)))
    return b.concat(results, 1)


def _filled(b: Builder, conv: Conv, x: Tensor, groups: int, group_in: int, group_out: int) -> Tensor:
    grown = conv.grown(groups, group_in, group_out)
    return crop_to(b, b.apply(grown, b.pad(x, {1: (0, grown.in_channels - conv.in_channels)})), conv.out_shape)
