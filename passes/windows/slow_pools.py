"""Legal pools that the vendor's compiler runs slowly, and 3-D pools whose frames can be channels.

apart     pool9x9 = pool9x1(pool1x9(x))
cascade   max13 = max7(max7(x))
factors   mean9 = mean3(mean3(x)), as depthwise Convs of which the first is dilated by 3
channels  [N, C, D, H, W] -> [N, C*D, H, W], and a mean's frames are then mixed by one 1x1 Conv
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from convlower.build import Builder, Tensor
from convlower.build.quantization import partial_epilogue
from convlower.build.windows import pattern_filters
from convlower.device import Device
from convlower.geometry import Axis, divisors
from convlower.layers import Conv, Pool
from convlower.rules import Plan, Stage, by, plan, window_pass

from .means import convolved
from .pools import one_after_another, two_windows

_MOST_MIXED_CHANNELS = 512


@window_pass(Pool, Stage.POOL, again=True)
def shorten_pool(pool: Pool, device: Device) -> Iterator[Plan]:
    longest = device.fast_kernel
    if longest is None or max(pool.kernel) <= longest or not device.takes(pool) or pool.has_empty_window:
        return
    rows, columns = pool.axes
    # Between the halves of a mean lies a rounding, where the device computes in integers.
    if min(pool.kernel) > 1 and (pool.kind == "max" or not pool.quantized):
        yield plan("columns, then rows", one_after_another, (Axis(rows.size), columns), (rows, Axis(columns.out)))
    if pool.kind == "max" and longest > 1 and all(axis.dilation == 1 for axis in pool.axes):
        first, second = zip(*(_halves(axis, longest) for axis in pool.axes), strict=True)
        yield plan("two shorter pools", one_after_another, first, second)


@window_pass(Pool, Stage.FORM, again=True)
def factor_mean(pool: Pool, device: Device) -> Iterator[Plan]:
    longest = device.fast_kernel
    if longest is None or not pool.ordinary or pool.quantized or max(pool.kernel) <= longest:
        return
    counts_all_taps = pool.kind == "mean" or (pool.kind == "inner_mean" and not pool.padded)
    if counts_all_taps and all(axis.dilation == 1 for axis in pool.axes):
        runs = [max(each for each in divisors(kernel) if each**2 <= kernel) for kernel in pool.kernel]
        if max(runs) > 1:
            yield plan(f"means of {by(runs)}, then of those", _in_factors, runs, apart=False)
        if min(runs) > 1:
            yield plan(f"means of {by(runs)}, then of those by axis", _in_factors, runs, apart=True)


@window_pass(Pool, Stage.FORM, again=True)
def frames_as_channels(pool: Pool, device: Device) -> Iterator[Plan]:
    """It spares the cutting and joining of frames, where those have been measured to matter."""
    if len(pool.axes) != 3 or pool.ceil or pool.has_empty_window or device.target.timing is None:
        return
    depth = pool.axes[0]
    mixable = pool.kind != "max" and not pool.quantized and pool.finite_input
    if depth.pointwise or (mixable and pool.groups * depth.size <= _MOST_MIXED_CHANNELS):
        yield plan("frames as channels", _as_channels)


def _halves(axis: Axis, longest: int) -> tuple[Axis, Axis]:
    """Two windows whose maxima, one after the other, are the axis's."""
    if axis.kernel <= longest:
        return axis, Axis(axis.out)
    return two_windows(axis, min(axis.kernel // 2 + 1, longest), stride=1)


def _in_factors(b: Builder, pool: Pool, x: Tensor, runs: Sequence[int], apart: bool) -> Tensor:
    """The dilated window goes first, since the pads then stay within it."""
    first = [
        replace(axis, kernel=axis.kernel // run, stride=1, dilation=run)
        for axis, run in zip(pool.axes, runs, strict=True)
    ]
    second = [Axis(own.out, run, axis.stride) for axis, own, run in zip(pool.axes, first, runs, strict=True)]
    rows, columns = first
    for axes in [(rows, Axis(columns.size)), (Axis(rows.out), columns)] if apart else [(rows, columns)]:
        x = convolved(b, replace(pool.on(axes), epilogue=partial_epilogue(b, pool)), x)
    return convolved(b, pool.on(second), x)


def _as_channels(b: Builder, pool: Pool, x: Tensor) -> Tensor:
    depth, *plane = pool.axes
    flat = replace(pool.on(plane), groups=pool.groups * depth.size, epilogue=pool.epilogue if depth.pointwise else None)
    y = b.apply(flat, b.reshape(b.contiguous(x), flat.in_shape))
    if not depth.pointwise:
        shares = np.zeros((depth.out, depth.size))
        for output, row in enumerate(shares):
            frames = [at for _, at in depth.reads(output)]
            row[frames] = 1 / (depth.kernel if pool.kind == "mean" else len(frames))
        weights = np.kron(np.eye(pool.groups), shares)[:, :, None, None]
        mixing = Conv(
            batch=pool.batch,
            groups=1,
            group_in=weights.shape[1],
            group_out=len(weights),
            axes=tuple(Axis(axis.out) for axis in plane),
            zero_filled=True,
            epilogue=pool.epilogue,
            filters=pattern_filters("mean", weights, 1, x),
        )
        y = b.apply(mixing, y)
    return b.reshape(y, pool.out_shape)
