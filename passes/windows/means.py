"""Means that are something simpler, and the borders of those that do not count their padding.

whole map    GlobalAveragePool
as a Conv    a depthwise filter of equal weights: one sum, so one rounding when quantized
corrected    the mean over real inputs = the mean with zeros, times taps / real inputs
by regions   outputs that see the same taps are a pool of just those taps, with no padding
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import groupby
from math import prod

import numpy as np

from convlower.build import Builder, Tensor, View
from convlower.build.floats import keeps_digits
from convlower.build.quantization import apply_epilogue
from convlower.build.windows import pattern_filters
from convlower.device import Device
from convlower.errors import Decline
from convlower.layers import Conv, Pool
from convlower.rules import Plan, Stage, plan, window_pass

_LARGEST_FACTOR_MAP = 1 << 16  # Past this, a Mul for each axis is better than one large constant.


@window_pass(Pool, Stage.FORM, again=True)
def mean_as_conv(pool: Pool, device: Device) -> Iterator[Plan]:
    is_slow = device.fast_kernel is not None and max(pool.kernel) > device.fast_kernel
    if pool.kind == "max" or pool.ceil or (device.takes(pool) and not is_slow) or prod(pool.kernel) == 1:
        return
    if not pool.padded and pool.kernel == pool.in_shape[2:]:
        yield plan("as a global pool", _whole_map)
    if pool.kind == "mean" or not pool.padded:
        yield plan("as a depthwise Conv", convolved)


@window_pass(Pool, Stage.FORM, again=True)
def mend_borders(pool: Pool, device: Device) -> Iterator[Plan]:
    if pool.ceil or not pool.padded or pool.kind == "mean" or pool.has_empty_window or device.takes(pool):
        return
    if pool.kind == "inner_mean" and not pool.quantized and device.op_limits("Mul"):
        yield plan("borders corrected", _corrected, for_each_channel=False)
        if device.target.timing and prod(pool.out_shape) <= _LARGEST_FACTOR_MAP:  # A broadcast may be the dearer.
            yield plan("borders corrected in each channel", _corrected, for_each_channel=True)
    elif pool.kind == "inner_mean" or any(axis.dilation > 1 for axis in pool.axes):
        yield plan("borders apart", _by_regions, next(i for i, axis in enumerate(pool.axes) if max(axis.pads) > 0))


def _whole_map(b: Builder, pool: Pool, x: Tensor) -> Tensor:
    def mean(maps: Tensor) -> Tensor:
        return apply_epilogue(
            b, View.of(b.emit("GlobalAveragePool", [b.value(maps)], (*maps.shape[:2], 1, 1))), pool.epilogue
        )

    return b.per_sample(x, mean)


def convolved(b: Builder, pool: Pool, x: Tensor) -> Tensor:
    """A mean that counts all its taps, as a depthwise Conv."""
    if x.quant is None and not keeps_digits(b, x, 1 / prod(pool.kernel)):
        raise Decline("its weights would be too small for float16")
    filters = pattern_filters("mean", np.ones((pool.groups, 1, *pool.kernel)), 1 / prod(pool.kernel), x)
    conv = Conv(
        batch=pool.batch,
        groups=pool.groups,
        axes=pool.axes,
        quantized=pool.quantized,
        finite_input=pool.finite_input,
        epilogue=pool.epilogue,
        filters=filters,
    )
    return b.apply(conv, x)


def _corrected(b: Builder, pool: Pool, x: Tensor, for_each_channel: bool) -> Tensor:
    factors = []
    for index, axis in enumerate(pool.axes):
        if max(axis.pads) > 0:
            real_inputs = np.array([len(axis.reads(output)) for output in range(axis.out)])
            factors.append((axis.kernel / real_inputs).reshape(-1, *[1] * (len(pool.axes) - 1 - index)))
    if prod(each.size for each in factors) <= _LARGEST_FACTOR_MAP:
        factors = [reduce(np.multiply, factors, np.ones(pool.out_shape if for_each_channel else ()))]
    y = b.apply(replace(pool, kind="mean"), x)
    for each in factors:
        y = b.elementwise("Mul", y, View.of(b.constant(each, x.dtype, "border_factors")))
    return y


def _by_regions(b: Builder, pool: Pool, x: Tensor, index: int) -> Tensor:
    axis, regions = pool.axes[index], []
    for taps, run in groupby(range(axis.out), key=lambda output: [tap for tap, _ in axis.reads(output)]):
        outputs = list(run)
        region = axis.outputs(range(outputs[0], outputs[-1] + 1)).taps(range(taps[0], taps[-1] + 1)).tight()
        regions.append(b.apply(pool.on_axis(index, region), x))
    return b.concat(regions, 2 + index)
