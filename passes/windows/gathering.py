"""Filling the input lanes of a thin layer with a one-hot Conv, for devices on which moves are dear or slow.

    x [C] --1x5, one-hot--> [5*C] --5x1--> y        5 + 5 taps in place of 25

The sum stays in one Conv, so it is exact when quantized.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from convlower.build import Builder, Tensor
from convlower.build.windows import pattern_filters
from convlower.device import Device
from convlower.geometry import NO_TAP, Axis, ceil_div, plain_table
from convlower.graph.ir import Array
from convlower.layers import Conv, Epilogue
from convlower.rules import Plan, Stage, plan, window_pass

_MOST_PASSES = 2  # Of the input lanes, that the gathered channels may take.


@window_pass(Conv, Stage.REGROUP, again=True)
def gather_taps(conv: Conv, device: Device) -> Iterator[Plan]:
    """On an ideal device, Slices and a Concat do the same for less."""
    if device.array is None or device.target.timing is None or conv.groups > 1 or not device.idles(conv):
        return
    room = device.array.input_lanes // conv.group_in
    for index, (axis, name) in enumerate(zip(conv.axes, ("rows", "columns"), strict=True)):
        counts = {axis.kernel} if axis.kernel <= room * _MOST_PASSES else set()
        counts |= {ceil_div(axis.kernel, ceil_div(axis.kernel, most)) for most in (room, room // 2) if most}
        for count in sorted(counts - {1}, reverse=True) if room > 1 else ():
            yield plan(f"{count} {name} gathered by a Conv", _with_taps_gathered, index, count)
        if 1 < axis.stride < (count := 2 * axis.stride) <= min(room, axis.kernel - 1):
            yield plan(f"{count} neighbouring {name} gathered by a Conv", _with_neighbours_gathered, index, count)


@window_pass(Conv, Stage.FORM, again=True)
def gather_taps_of_clip(conv: Conv, device: Device) -> Iterator[Plan]:
    """Before a clip is cut into frames, so that each frame is gathered once, however many outputs read it."""
    array, settings = device.array, device.settings
    if array is None or device.target.timing is None or settings.conv3d != "auto" or not settings.optimize:
        return
    if len(conv.axes) == 3 and not conv.transposed and conv.groups == 1:
        depth, _, columns = conv.kernel
        if min(depth, columns) > 1 and conv.group_in * columns <= array.input_lanes:
            yield plan(f"{columns} columns gathered by a Conv", _with_taps_gathered, 2, columns)


def gathered(b: Builder, conv: Conv, x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """What each window of `axes` sees of the layer's input, as channels in the order (tap, channel)."""
    kernel, channels = [axis.kernel for axis in axes], conv.in_channels
    one_hot = np.moveaxis(np.eye(prod(kernel) * channels).reshape(-1, *kernel, channels), -1, 1)
    gather = Conv(
        batch=conv.batch,
        groups=1,
        group_in=channels,
        group_out=len(one_hot),
        axes=tuple(axes),
        quantized=conv.quantized,
        finite_input=conv.finite_input,
        zero_filled=True,
        filters=pattern_filters("gather", one_hot, 1, x),
        epilogue=Epilogue(x.quant) if x.quant else None,
    )
    if not gather.ordinary:
        return b.apply(gather, x)
    if any(min(axis.pads) < 0 for axis in axes) or not b.device.takes(gather):
        x, gather = b.apply_pads(x, axes), gather.unpadded()
    return b.place(gather, x)


def _with_taps_gathered(b: Builder, conv: Conv, x: Tensor, index: int, count: int) -> Tensor:
    """The kernel is cut into `count` runs. The gathering Conv takes the first tap of each, and the layer the runs."""
    axis = conv.axes[index]
    length = ceil_div(axis.kernel, count)
    run = Axis(axis.out) if length == 1 else Axis(0, length, axis.stride, axis.dilation).strip(axis.out)
    starts = Axis(axis.size, count, axis.stride // run.stride, length * axis.dilation, axis.pad_begin)
    return _in_two_steps(b, conv, x, index, starts, run, np.arange(count * length).reshape(count, length))


def _with_neighbours_gathered(b: Builder, conv: Conv, x: Tensor, index: int, count: int) -> Tensor:
    """The gathering Conv takes a run of `count` taps, and the stride with it. The layer steps from run to run."""
    axis = conv.axes[index]
    runs = ceil_div(axis.kernel, count)
    steps = Axis(0, runs, 1, count * axis.dilation // axis.stride).strip(axis.out)
    run = Axis(axis.size, count, axis.stride, axis.dilation, axis.pad_begin)
    return _in_two_steps(b, conv, x, index, run, steps, np.arange(runs * count).reshape(runs, count).T)


def _in_two_steps(b: Builder, conv: Conv, x: Tensor, index: int, first: Axis, second: Axis, taps: Array) -> Tensor:
    """`taps[i, j]` is the layer's own tap for tap `i` of the gathering window and tap `j` of the next."""
    gathering = [Axis(each.size) for each in conv.axes]
    gathering[index] = first.with_outputs(second.size)
    tables = [plain_table(range(kernel)) for kernel in conv.kernel]
    tables[index] = (tuple(map(tuple, np.where(taps < conv.kernel[index], taps, NO_TAP).tolist())),)
    rest = conv.rearranged((*conv.axes[:index], second, *conv.axes[index + 1 :]), tables)
    return b.apply(rest, gathered(b, conv, x, gathering))
