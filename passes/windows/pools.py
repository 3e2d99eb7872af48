"""Pools beyond the limits. A maximum or a mean over a box is one over its rows of those over its columns.

cascade  max7 = max3(max5(x));  mean6 at stride 6 = mean2(mean3(x))
pieces   max7 = max(max3(x), max3(shifted x), ...);  a mean weighs each piece by its share of the taps
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import gcd, prod

from convlower.build import Builder, Tensor
from convlower.build.quantization import apply_epilogue, partial_epilogue
from convlower.build.sums import mix
from convlower.device import Device
from convlower.geometry import Axis, chunks, divisors
from convlower.layers import Pool
from convlower.profile import Limit
from convlower.rules import Plan, Stage, by, plan, window_pass
from convlower.units import Topic, Unit

from .depth import frames, stack

_MOST_PIECES = 16  # Of a 2-D window. With more, rows and then columns take fewer.
_MOST_STEPS = 16  # Of a cascade.


@window_pass(Pool, Stage.FORM, again=True)
def floor_mode(pool: Pool, device: Device) -> Iterator[Plan]:
    """`ceil_mode` is end padding that no mean counts."""
    if pool.ceil:
        yield plan("ceil_mode as padding", _floored)


@window_pass(Pool, Stage.FORM, Stage.STRIDE, Stage.KERNEL, Stage.SPREAD, any_size=True)
def single_tap(pool: Pool, device: Device) -> Iterator[Plan]:
    """A window of one tap only picks positions."""
    if prod(pool.kernel) > 1 or pool.ceil or device.takes(pool):
        return
    if pool.pointwise or not pool.dynamic:
        yield plan("no window", _picked)


@window_pass(Pool, Stage.FORM, again=True)
def pool_depth(pool: Pool, device: Device) -> Iterator[Plan]:
    if len(pool.axes) < 3 or pool.ceil or pool.has_empty_window:
        return
    yield plan("frames mixed, then pooled", _frame_by_frame)
    depth, *plane = pool.axes
    if not depth.pointwise and not all(axis.pointwise for axis in plane):
        yield _plane_then_depth(pool)


@window_pass(Pool, Stage.FORM, again=True, decisive=True)
def pool_across_frames(pool: Pool, device: Device) -> Iterator[Plan]:
    """Without Max to mix frames, each frame is one row of [N, C, D, H*W], and a 2-D pool runs down the columns."""
    if len(pool.axes) != 3 or pool.kind != "max" or pool.ceil or pool.has_empty_window:
        return
    depth, *plane = pool.axes
    if depth.kernel == 1 or device.runs("Max"):
        return
    if all(axis.pointwise for axis in plane):
        yield plan("each frame as a row", _frames_as_rows)
    else:
        yield _plane_then_depth(pool)


def _plane_then_depth(pool: Pool) -> Plan:
    depth, *plane = pool.axes
    in_each_frame, across_frames = (Axis(depth.size), *plane), (depth, *(Axis(axis.out) for axis in plane))
    return plan("frames pooled, then mixed", one_after_another, in_each_frame, across_frames)


@window_pass(Pool, Stage.STRIDE, again=True)
def cascade(pool: Pool, device: Device) -> Iterator[Plan]:
    if pool.padded and pool.kind != "max":
        return
    found = {tuple(_stages(pool, index, unit) for index in range(2)) for unit in device.objecting(pool, Topic.WINDOW)}
    for stages in sorted(found, key=repr):
        first, second = zip(*stages, strict=True)
        kernel = [axis.kernel for axis in first]
        if 1 < prod(kernel) < prod(pool.kernel) and all(map(_soon_done, first, second)):
            yield plan(f"a cascade from {by(kernel)}", one_after_another, first, second)


@window_pass(Pool, Stage.POOL, again=True, any_size=True)
def separate_axes(pool: Pool, device: Device) -> Iterator[Plan]:
    rows, columns = pool.axes
    if min(pool.kernel) > 1 and not device.takes(pool):
        yield plan("rows, then columns", one_after_another, (rows, Axis(columns.size)), (Axis(rows.out), columns))


@window_pass(Pool, Stage.KERNEL, any_size=True)
def split_pool(pool: Pool, device: Device) -> Iterator[Plan]:
    if pool.padded or device.takes(pool):
        return
    found = {_largest_piece(pool, unit) for unit in device.units(pool)}
    for lengths in sorted({*found, (1, 1)} - {pool.kernel}, reverse=True):
        pieces = [_pieces(pool, kernel, length) for kernel, length in zip(pool.kernel, lengths, strict=True)]
        if min(pool.kernel) == 1 or prod(map(len, pieces)) <= _MOST_PIECES:
            yield plan(f"pieces of {by(lengths)}", _in_pieces, pieces)


def _pieces(pool: Pool, kernel: int, length: int) -> list[range]:
    """A maximum may see a tap twice, so its last piece overlaps the one before, and is as long."""
    pieces = chunks(kernel, length)
    return [*pieces[:-1], range(kernel - length, kernel)] if pool.kind == "max" else pieces


def _largest_piece(pool: Pool, unit: Unit) -> tuple[int, ...]:
    return tuple(unit.limit("kernel", index).at_most(kernel) or 1 for index, kernel in enumerate(pool.kernel))


def _floored(b: Builder, pool: Pool, x: Tensor) -> Tensor:
    floored = pool.floored()
    if pool.kind != "mean" or floored.axes == pool.axes:
        return b.apply(floored, x)
    # The declared pads count and the overhang does not, so the first become real zeros.
    counted, overhanging = [], []
    for declared, axis in zip(pool.axes, floored.axes, strict=True):
        counted.append(axis.with_pads(axis.pad_begin, min(axis.pad_end, declared.pad_end)))
        overhanging.append(axis.leaving_pads(0, max(axis.pad_end - declared.pad_end, 0)))
    return b.apply(replace(floored, axes=tuple(overhanging), kind="inner_mean"), b.apply_pads(x, counted))


def _picked(b: Builder, pool: Pool, x: Tensor) -> Tensor:
    padded = b.apply_pads(x, pool.axes, pool)
    return apply_epilogue(
        b, b.subsample(padded, [range(0, axis.padded, axis.stride) for axis in pool.axes]), pool.epilogue
    )


def one_after_another(b: Builder, pool: Pool, x: Tensor, first: Sequence[Axis], second: Sequence[Axis]) -> Tensor:
    between = None if pool.kind == "max" else partial_epilogue(b, pool)
    return b.apply(pool.on(second), b.apply(replace(pool.on(first), epilogue=between), x))


def _frame_by_frame(b: Builder, pool: Pool, x: Tensor) -> Tensor:
    depth, plane, outputs = pool.axes[0], pool.on(pool.axes[1:]), []
    for terms in frames(b, x, depth):
        share = 1 / (depth.kernel if pool.kind == "mean" else len(terms))
        mixed = partial(mix, b, pool, [frame for _, frame in terms], [share] * len(terms))
        if plane.pointwise:
            outputs.append(mixed(pool.epilogue))
        else:
            exact = pool.kind == "max" or share == 1
            outputs.append(b.apply(plane, mixed(None if exact else partial_epilogue(b, pool))))
    return stack(b, pool, outputs)


def _frames_as_rows(b: Builder, pool: Pool, x: Tensor) -> Tensor:
    flat = pool.on((pool.axes[0], Axis(prod(x.shape[3:]))))
    return b.reshape(b.apply(flat, b.reshape(b.contiguous(x), flat.in_shape)), pool.out_shape)


def _in_pieces(b: Builder, pool: Pool, x: Tensor, pieces: Sequence[Sequence[range]]) -> Tensor:
    b.sink.reserve(prod(map(len, pieces)))
    parts = [pool.taps(taps) for taps in product(*pieces)]
    exact = [pool.kind == "max" or prod(part.kernel) == 1 for part in parts]
    terms = [
        b.apply(replace(part, epilogue=None if own else partial_epilogue(b, pool)), x)
        for part, own in zip(parts, exact, strict=True)
    ]
    return mix(b, pool, terms, [prod(part.kernel) / prod(pool.kernel) for part in parts], pool.epilogue)


def _soon_done(first: Axis, second: Axis) -> bool:
    """At stride 1 each step of a cascade shortens the window only by its own length."""
    return first.kernel == 1 or first.stride > 1 or second.kernel <= _MOST_STEPS * (first.kernel - 1)


def _stages(pool: Pool, index: int, unit: Unit) -> tuple[Axis, Axis]:
    """Two windows, the first of which the unit takes, that make the axis's window one after the other."""
    axis, kernels, strides = pool.axes[index], unit.limit("kernel", index), unit.limit("stride", index)
    if axis.dilation > 1 or (axis.kernel in kernels and axis.stride in strides):
        return axis, Axis(axis.out)
    # A single output has no use for its own stride, and the kernel's length leaves the most ways to divide it.
    stride = axis.kernel if axis.out == 1 and not pool.padded else axis.stride
    options = _first_windows(pool, axis.kernel, stride, kernels, strides)
    step, kernel = max(options, default=(1, 1))
    first, second = two_windows(replace(axis, stride=stride), kernel, step)
    return first, second.with_outputs(axis.out)


def two_windows(axis: Axis, kernel: int, stride: int) -> tuple[Axis, Axis]:
    """A window of this kernel and stride, and the one that finishes the axis's. Each always holds some real input."""
    begin, end = (max(min(pad, kernel // 2), pad - (axis.kernel - kernel)) for pad in axis.pads)
    first, rest = Axis(axis.size, kernel, stride, 1, begin, end), (axis.kernel - kernel) // stride + 1
    return first, Axis(first.out, rest, axis.stride // stride, 1, axis.pad_begin - begin, axis.pad_end - end)


def _first_windows(pool: Pool, kernel: int, stride: int, kernels: Limit, strides: Limit) -> list[tuple[int, int]]:
    """The strides and kernels with which a cascade can start."""
    if pool.kind != "max":
        # A mean must count each input once, so its windows may not overlap.
        return [(size, size) for size in divisors(gcd(kernel, stride)) if size in kernels and size in strides]
    longest = kernels.at_most(kernel) or 1
    if pool.padded:
        return [(1, longest)]
    # A maximum's windows may overlap, as long as they leave no gap and the last ends where the source's does.
    steps = [step for step in divisors(stride) if step in strides]
    sizes = [size for size in range(1, longest + 1) if size in kernels]
    return [(step, size) for step in steps for size in sizes if step <= size and (kernel - size) % step == 0]
