"""Fitting a small window into one that the unit takes, and dropping taps that do nothing.

[a b]          ->  [a b 0]        a kernel size that the unit requires
[a b], d = 2   ->  [a 0 b]        a dilation that it lacks
stride 3       ->  stride 1, keeping every third output: the last resort
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.geometry import Axis, divisors
from convlower.layers import Conv, Layer
from convlower.rules import Plan, Stage, by, plan, window_pass
from convlower.units import Topic, Unit


class Fit(NamedTuple):
    kernel: int
    dilation: int
    stride: int
    lead: int = 0  # Zeros before the real taps.


@window_pass(Conv, Stage.WEIGHTS)
def drop_zero_taps(conv: Conv, device: Device) -> Iterator[Plan]:
    """Borders of zeros go, and zeros between evenly spaced taps become a dilation."""
    if conv.tap_mask is None or conv.transposed or not device.settings.optimize:
        return
    used = [np.unique(taps).tolist() or [0] for taps in np.nonzero(conv.tap_mask.used)]
    trimmed = tuple(range(taps[0], taps[-1] + 1) for taps in used)
    dilated = tuple(range(taps[0], taps[-1] + 1, gcd(*(tap - taps[0] for tap in taps)) or 1) for taps in used)
    for taps in dict.fromkeys((trimmed, dilated)):
        if tuple(map(len, taps)) != conv.kernel:
            yield plan(f"zero taps dropped, leaving {by(map(len, taps))}", _only, taps)


@window_pass(Conv, Stage.REGROUP, Stage.KERNEL, Stage.FIT, again=True, decisive=True)
def drop_dead_taps(conv: Conv, device: Device) -> Iterator[Plan]:
    taps = [axis.live_taps() or range(1) for axis in conv.axes]
    if tuple(map(len, taps)) != conv.kernel:
        yield plan("taps on padding dropped", _only, taps)


@window_pass(Layer, Stage.FIT, any_size=True)
def fit_window(layer: Layer, device: Device) -> Iterator[Plan]:
    found: dict[tuple[Fit, ...], None] = {}
    for unit in device.objecting(layer, Topic.WINDOW):
        options = product(_fits(layer, 0, unit), _fits(layer, 1, unit))
        legal = [fits for fits in options if unit.takes(_geometry(layer, fits), Topic.WINDOW)]
        if legal:
            cheapest = min(legal, key=lambda fits: prod(fit.kernel / fit.stride for fit in fits))
            found |= dict.fromkeys([cheapest, tuple(map(_centred, layer.axes, cheapest))])
    for fits in found:
        yield plan(f"as {by(fit.kernel for fit in fits)} at stride {by(fit.stride for fit in fits)}", _in_window, fits)


def _only(b: Builder, conv: Conv, x: Tensor, taps: Sequence[range]) -> Tensor:
    return b.apply(conv.taps(taps), x)


def _fits(layer: Layer, index: int, unit: Unit) -> Iterator[Fit]:
    """The windows that can hold this axis's. Some match the other axis's, for units that want the two equal."""
    axis, other = layer.axes[index], layer.axes[1 - index]
    kernels, strides, dilations = (unit.limit(name, index) for name in ("kernel", "stride", "dilation"))
    finer_strides = {axis.stride} if axis.dynamic else set(divisors(axis.stride))
    finer_dilations = set(divisors(axis.dilation)) if isinstance(layer, Conv) else {axis.dilation}
    # One output has no use for a stride, nor one tap for a dilation, so any will do.
    if axis.out == 1:
        finer_strides |= {*divisors(other.stride), strides.at_least(1) or 1}
    if axis.kernel == 1:
        finer_dilations |= {*divisors(other.dilation), dilations.at_least(1) or 1}
    for dilation, stride in product(sorted(finer_dilations), sorted(finer_strides)):
        if dilation in dilations and stride in strides:
            needed = _taps_needed(axis, dilation)
            sizes = {needed}  # A pool has no zeros to fill a longer kernel with.
            if isinstance(layer, Conv):
                sizes = {kernels.at_least(max(needed, size)) or needed for size in (1, other.kernel, other.span)}
            yield from (Fit(kernel, dilation, stride) for kernel in sorted(sizes))


def _taps_needed(axis: Axis, dilation: int) -> int:
    return (axis.span - 1) // dilation + 1


def _centred(axis: Axis, fit: Fit) -> Fit:
    """With the zeros placed so that the two pads are as near equal as they can be."""
    spare = fit.kernel - _taps_needed(axis, fit.dilation)
    imbalance = (axis.pad_end - axis.pad_begin) // fit.dilation
    return fit._replace(lead=min(max((spare + imbalance) // 2, 0), spare))


def _fitted(axis: Axis, fit: Fit) -> Axis:
    longer = axis.refitted(fit.kernel, fit.dilation, fit.lead)
    if fit.stride == axis.stride:
        return longer
    return replace(longer, stride=fit.stride).with_outputs((axis.out - 1) * axis.stride // fit.stride + 1)


def _geometry(layer: Layer, fits: Sequence[Fit]) -> Layer:
    return replace(layer, axes=tuple(map(_fitted, layer.axes, fits)))


def _in_window(b: Builder, layer: Layer, x: Tensor, fits: Sequence[Fit]) -> Tensor:
    pairs, fitted = list(zip(layer.axes, fits, strict=True)), _geometry(layer, fits)
    if isinstance(layer, Conv):
        tables = [axis.refitted_taps(fit.kernel, fit.dilation, fit.lead) for axis, fit in pairs]
        fitted = layer.rearranged(fitted.axes, tables)
    y = b.apply(fitted, x)
    steps = (max(axis.stride // fit.stride, 1) for axis, fit in pairs)
    return b.subsample(y, [range(0, size, step) for size, step in zip(y.shape[2:], steps, strict=True)])
