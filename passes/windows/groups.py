"""Groups that the unit does not take, or that leave its lanes idle.

split   conv(x, w) = concat of conv(some channels, their filters)
blocks  several groups as one dense group:  [w0]  [w1]  ->  [w0 0 ]
                                                            [0  w1]
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from convlower.build import Builder, Tensor
from convlower.build.concats import concat_groups
from convlower.device import Device
from convlower.geometry import chunks
from convlower.layers import Conv, Layer
from convlower.rules import Plan, Stage, plan, window_pass
from convlower.units import Topic

from .channels import largest_chunks

_BLOCK_WITHOUT_ARRAY = 16  # Merging costs multiplications, so this is only ever chosen to save nodes.


@window_pass(Conv, Stage.REGROUP)
def repeat_channels(conv: Conv, device: Device) -> Iterator[Plan]:
    """A channel multiplier is a depthwise layer on an input that holds each channel several times."""
    if conv.group_in == 1 < min(conv.groups, conv.group_out) and device.target.depthwise:
        yield plan("channels repeated", _on_repeats)


@window_pass(Conv, Stage.BLOCKS, any_size=True)
def merge_groups(conv: Conv, device: Device) -> Iterator[Plan]:
    if conv.groups == 1:
        return
    refused = bool(device.objecting(conv, Topic.GROUPS))
    takes_groups = not refused or any(rule.groups.at_least(2) for rule in device.target.conv)
    for size in sorted({min(size, conv.groups) for size in _block_sizes(conv, device, refused) if size > 1}):
        label = f"blocks of {size}"
        if size < conv.groups:
            yield plan(label, _in_chunks, size, size)
        if takes_groups or size == conv.groups:
            # The blocks as the groups of one Conv, and what is left over as another.
            yield plan(label, _in_chunks, conv.groups - conv.groups % size, size)


@window_pass(Layer, Stage.GROUPS, any_size=True)
def split_groups(layer: Layer, device: Device) -> Iterator[Plan]:
    if layer.groups == 1 or device.takes(layer):
        return
    sizes = {1} if isinstance(layer, Conv) and device.objecting(layer, Topic.GROUPS) else set()
    for unit in device.objecting(layer, Topic.GROUPS | Topic.CHANNELS | Topic.SIZE):
        limit = unit.rule.groups if isinstance(layer, Conv) else unit.rule.in_channels
        sizes |= largest_chunks(layer.groups, limit, device, unit, lambda n: layer.some_groups(range(n)))
    for size in sorted(sizes - {layer.groups}, reverse=True):
        yield plan(f"{size} groups at a time" if size > 1 else "group by group", _in_chunks, size)


def _block_sizes(conv: Conv, device: Device, refused: bool) -> set[int]:
    """As many groups as fill the array's lanes."""
    array = device.array
    if array is None:
        return {_BLOCK_WITHOUT_ARRAY} if refused else set()
    if not refused and not device.idles(conv):
        return set()
    return {array.input_lanes // conv.group_in, array.output_lanes // conv.group_out}


def _on_repeats(b: Builder, conv: Conv, x: Tensor) -> Tensor:
    depthwise = replace(conv, groups=conv.out_channels, group_out=1)
    return b.apply(depthwise, concat_groups(b, [x] * conv.group_out, conv.groups))


def _in_chunks(b: Builder, layer: Layer, x: Tensor, size: int, block: int = 1) -> Tensor:
    b.sink.reserve(layer.groups // size)
    runs, results = chunks(layer.groups, size), []
    channels = [range(run.start * layer.group_in, run.stop * layer.group_in) for run in runs]
    for groups, part in zip(runs, b.split(x, 1, channels), strict=True):
        piece = layer.some_groups(groups)
        results.append(b.apply(piece.merged(min(block, len(groups))) if isinstance(piece, Conv) else piece, part))
    return b.concat(results, 1)
