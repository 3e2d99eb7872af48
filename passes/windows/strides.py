"""Removing a stride without computing anything that is thrown away.

Tap `t` reads phase `(t*dilation - pad) mod q` of the input, so with the phases apart the stride is `q` times smaller.

    x[0 1 2 3 4 5], stride 2   ->   x[0 2 4] and x[1 3 5], stride 1
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, prod

from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.geometry import Axis, ceil_div, divisors
from convlower.layers import Conv, Layer
from convlower.profile import Limit
from convlower.rules import Plan, Stage, by, plan, window_pass
from convlower.units import Topic

from .gathering import gathered
from .kernel import added, stacked_thin
from .regroup import Block, blocked_plans

_MOST_ADDED_PHASES = 16
_MOST_GATHERED_CHANNELS = 512


@window_pass(Layer, Stage.STRIDE, Stage.KERNEL, Stage.FIT, again=True)
def subsample_input(layer: Layer, device: Device) -> Iterator[Plan]:
    """Where stride and dilation share a factor, the positions between are never read."""
    if any(axis.common_step > 1 for axis in layer.axes) and device.objecting(layer, Topic.WINDOW):
        yield plan("input subsampled", _subsampled)


@window_pass(Conv, Stage.STRIDE)
def split_stride(conv: Conv, device: Device) -> Iterator[Plan]:
    for phases in _phase_counts(conv, device):
        name = f"{by(phases)} stride phases"
        yield from blocked_plans(f"{name} in channels", conv, device, tuple(Block(count, 1) for count in phases))
        pieces = list(map(_taps_by_phase, conv.kernel, phases))
        count = prod(map(len, pieces))
        # Added phases need no zeros, so on an input that can be infinite they may be the only way.
        if count > 1 and (count <= _MOST_ADDED_PHASES or not conv.finite_input):
            yield plan(f"{name} added", added, pieces)
        if count > 1 and (device.gains_by_stacking(conv) or not device.takes(conv)):
            yield plan(f"{name} stacked", stacked_thin, pieces)


@window_pass(Conv, Stage.FORM, again=True)
def split_stride_of_clip(conv: Conv, device: Device) -> Iterator[Plan]:
    """Before a thin clip is cut into frames, so that each frame is folded once, however many outputs read it."""
    array, settings = device.array, device.settings
    if array is None or device.target.timing is None or settings.conv3d != "auto" or not settings.optimize:
        return
    if len(conv.axes) == 3 and not conv.transposed and conv.kernel[0] > 1:
        phases = [axis.stride for axis in conv.axes[1:]]
        if prod(phases) > 1 and conv.in_channels * prod(phases) <= array.input_lanes:
            blocks = tuple(Block(count, 1) for count in (1, *phases))
            yield from blocked_plans(f"{by(phases)} stride phases of each frame", conv, device, blocks)


@window_pass(Conv, Stage.STRIDE, again=True)
def gather_phases(conv: Conv, device: Device) -> Iterator[Plan]:
    """A one-hot Conv moves the phases into channels, on a device where nothing else does that cheaply."""
    if conv.groups > 1 or device.array is None or not _phase_counts(conv, device):
        return
    for rows, columns in product(*(divisors(axis.stride) for axis in conv.axes)):
        near_square = columns in (rows, rows + 1)
        if near_square and 1 < rows * columns <= _MOST_GATHERED_CHANNELS // conv.in_channels:
            yield plan(f"{rows}x{columns} stride phases gathered by a Conv", _gathered, (rows, columns))


@window_pass(Conv, Stage.SPREAD)
def raise_stride(conv: Conv, device: Device) -> Iterator[Plan]:
    """For a unit without stride 1: every `n`-th output is a convolution at stride `n`."""
    if all(axis.stride == 1 for axis in conv.axes):
        found = {tuple(unit.limit("stride", i).at_least(1) or 1 for i in range(2)) for unit in device.units(conv)}
        for strides in sorted(found - {(1, 1)}):
            yield plan(f"outputs in {prod(strides)} phases", _interleaved, strides)


def _taps_by_phase(kernel: int, phases: int) -> list[range]:
    return [range(first, kernel, phases) for first in range(min(phases, kernel))]


def _phase_counts(conv: Conv, device: Device) -> list[tuple[int, ...]]:
    """For each unit that objects, the fewest phases that leave a stride it takes; and all of them."""
    strides = tuple(axis.stride for axis in conv.axes)
    objecting = device.objecting(conv, Topic.WINDOW)
    found = {strides} if objecting or (conv.groups == 1 and device.idles(conv)) or device.overshoots(conv) else set()
    for unit in objecting:
        left = [_largest_divisor_in(unit.limit("stride", index), stride) for index, stride in enumerate(strides)]
        if "equal_strides" in unit.rule.require:
            left = [gcd(*left)] * 2
        found.add(tuple(stride // own for stride, own in zip(strides, left, strict=True)))
    return sorted(found - {(1, 1)})


def _largest_divisor_in(limit: Limit, number: int) -> int:
    return max((each for each in divisors(number) if each in limit), default=1)


def _subsampled(b: Builder, layer: Layer, x: Tensor) -> Tensor:
    if not all(axis.thinned(axis.common_step)[0] for axis in layer.axes):
        x, layer = b.apply_pads(x, layer.axes, layer), layer.unpadded()
    runs, axes = zip(*(axis.thinned(axis.common_step) for axis in layer.axes), strict=True)
    return b.apply(layer.on(axes), b.subsample(x, runs))


def _gathering(axis: Axis, count: int) -> Axis:
    blocking = axis.blocked(count, 1)
    return Axis(axis.size, count, count, 1, blocking.before, blocking.after)


def _gathered(b: Builder, conv: Conv, x: Tensor, counts: Sequence[int]) -> Tensor:
    phases = gathered(b, conv, x, list(map(_gathering, conv.axes, counts)))
    return b.apply(conv.blocked([(count, 1) for count in counts]), phases)


def _interleaved(b: Builder, conv: Conv, x: Tensor, strides: Sequence[int]) -> Tensor:
    phases = (
        [axis.outputs(range(first, ceil_div(axis.out, n) * n, n)) for first in range(n)]
        for axis, n in zip(conv.axes, strides, strict=True)
    )
    results = [b.apply(conv.on(axes), x) for axes in product(*phases)]
    return b.unfold(b.concat(results, 1), strides, conv.out_shape, phases_first=True)
