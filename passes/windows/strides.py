"""Removing a stride without computing anything that is thrown away.

Tap `t` reads phase `(t*dilation - pad) mod q` of the input, so with the phases apart the stride is `q` times smaller.

    x[0 1 2 3 4 5], stride 2   ->   x[0 2 4] and x[1 3 5], stride 1
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, prod

import numpy as np

from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.geometry import Axis, ceil_div, divisors
from convlower.layers import Conv, Epilogue, Layer
from convlower.rules import Plan, Stage, by, plan, window_pass
from convlower.units import Topic

from .kernel import added, stacked
from .regroup import in_blocks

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
        yield plan(f"{name} in channels", in_blocks, tuple((count, 1) for count in phases))
        pieces = [[range(first, k, q) for first in range(min(q, k))] for k, q in zip(conv.kernel, phases, strict=True)]
        if 1 < prod(map(len, pieces)) <= _MOST_ADDED_PHASES:
            yield plan(f"{name} added", added, pieces)
        if prod(map(len, pieces)) > 1 and (device.gains_by_stacking(conv) or not device.takes(conv)):
            yield plan(f"{name} stacked", stacked, pieces, thin=True)


@window_pass(Conv, Stage.STRIDE, again=True)
def gather_phases(conv: Conv, device: Device) -> Iterator[Plan]:
    """A one-hot Conv moves the phases into channels, on a device where nothing else does that cheaply."""
    if conv.groups == 1 and device.array is not None and _phase_counts(conv, device):
        for counts in product(*(divisors(axis.stride) for axis in conv.axes)):
            if 1 < prod(counts) <= _MOST_GATHERED_CHANNELS // conv.in_channels and 0 <= counts[1] - counts[0] <= 1:
                yield plan(f"{by(counts)} stride phases gathered by a Conv", _gathered, counts)


@window_pass(Conv, Stage.SPREAD)
def raise_stride(conv: Conv, device: Device) -> Iterator[Plan]:
    """For a unit without stride 1: every `n`-th output is a convolution at stride `n`."""
    if all(axis.stride == 1 for axis in conv.axes):
        found = {tuple(unit.limit("stride", i).at_least(1) or 1 for i in range(2)) for unit in device.units(conv)}
        for strides in sorted(found - {(1, 1)}):
            yield plan(f"outputs in {prod(strides)} phases", _interleaved, strides)


def _phase_counts(conv: Conv, device: Device) -> list[tuple[int, ...]]:
    """For each unit that objects, the fewest phases that leave a stride it takes; and all of them."""
    strides = tuple(axis.stride for axis in conv.axes)
    objecting = device.objecting(conv, Topic.WINDOW)
    found = {strides} if objecting or (conv.groups == 1 and device.idles(conv)) else set()
    for unit in objecting:
        left = [max((n for n in divisors(s) if n in unit.limit("stride", i)), default=1) for i, s in enumerate(strides)]
        left = [gcd(*left)] * 2 if "equal_strides" in unit.rule.require else left
        found.add(tuple(stride // n for stride, n in zip(strides, left, strict=True)))
    return sorted(found - {(1, 1)})


def _subsampled(b: Builder, layer: Layer, x: Tensor) -> Tensor:
    if not all(axis.thinned(axis.common_step)[0] for axis in layer.axes):
        x, layer = b.read(x, layer.axes, layer), layer.unpadded()
    runs, axes = zip(*(axis.thinned(axis.common_step) for axis in layer.axes), strict=True)
    return b.apply(layer.on(axes), b.subsample(x, runs))


def _gathering(axis: Axis, count: int) -> Axis:
    blocking = axis.blocked(count, 1)
    return Axis(axis.size, count, count, 1, blocking.before, blocking.after)


def _gathered(b: Builder, conv: Conv, x: Tensor, counts: Sequence[int]) -> Tensor:
    axes = tuple(map(_gathering, conv.axes, counts))
    channels = conv.in_channels
    one_hot = np.eye(prod(counts) * channels).reshape(-1, *counts, channels).transpose(0, 3, 1, 2)
    gather = Conv(
        batch=conv.batch, groups=1, group_in=channels, group_out=len(one_hot), axes=axes, quantized=conv.quantized,
        filters=b.pattern("gather_phases", one_hot, 1, x), epilogue=Epilogue(x.quant) if x.quant else None,
    )  # fmt: skip
    if any(min(axis.pads) < 0 for axis in axes) or not b.device.takes(gather):
        x, gather = b.read(x, axes), gather.unpadded()
    return b.apply(conv.blocked([(count, 1) for count in counts]), b.place(gather, x))


def _interleaved(b: Builder, conv: Conv, x: Tensor, strides: Sequence[int]) -> Tensor:
    phases = (
        [axis.outputs(range(first, ceil_div(axis.out, n) * n, n)) for first in range(n)]
        for axis, n in zip(conv.axes, strides, strict=True)
    )
    results = [b.apply(conv.on(axes), x) for axes in product(*phases)]
    return b.unfold(b.concat(results, 1), strides, conv.out_shape, phases_first=True)
