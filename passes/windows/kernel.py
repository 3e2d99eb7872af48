"""Splitting a kernel into pieces that the unit takes.

added    conv(x, w) = sum of conv(shifted x, piece of w)
stacked  conv(x, w) = conv(concat(shifted x), concat(pieces of w))    one sum, so exact when quantized
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from convlower.build import Builder, Tensor
from convlower.build.concats import concat_groups
from convlower.device import Device
from convlower.geometry import NO_TAP, Axis, TapTable, ceil_div, chunks, divisors
from convlower.layers import Conv
from convlower.rules import Plan, Stage, by, plan, window_pass
from convlower.units import Topic, Unit

Pieces = Sequence[Sequence[range]]  # For each axis, the taps of each piece.
_LARGEST_STACK = 1 << 27  # In elements.


@window_pass(Conv, Stage.KERNEL, any_size=True)
def split_kernel(conv: Conv, device: Device) -> Iterator[Plan]:
    to_add: set[tuple[int, ...]] = set()
    to_stack: set[tuple[int, ...]] = set()
    for unit in device.objecting(conv, Topic.WINDOW):
        lengths = [_piece_lengths(conv, index, unit) for index in range(2)]
        to_add.update(product(*lengths))
        # Stacked pieces are filled to one length, so they are cut evenly, or into single taps.
        even = [_evened(kernel, max(own)) for kernel, own in zip(conv.kernel, lengths, strict=True)]
        to_stack.update(product(*({1, length} for length in even)))
    if (longest := device.fast_kernel) and max(conv.kernel) > longest:
        to_add.add(tuple(_evened(kernel, longest) for kernel in conv.kernel))
    if device.gains_by_stacking(conv):
        to_stack.update(product(*({1, kernel} for kernel in conv.kernel)))
    for label, build, options in (("stacked", stacked, to_stack), ("added", added, to_add)):
        for piece in sorted(options - {conv.kernel}, reverse=True):
            pieces = list(map(chunks, conv.kernel, piece))
            yield plan(f"{prod(map(len, pieces))} pieces of {by(piece)} {label}", build, pieces)


def added(b: Builder, conv: Conv, x: Tensor, pieces: Pieces) -> Tensor:
    live = [
        [piece for piece in own if axis.taps(piece).live_taps()] or own[:1]
        for axis, own in zip(conv.axes, pieces, strict=True)
    ]
    if conv.tap_mask is None:
        b.sink.reserve(2 * prod(map(len, live)) - 1)  # A Conv for each piece, and the Adds between them.
    return b.add_up(conv, ((conv.taps(taps), x) for taps in product(*live)))


def stacked(b: Builder, conv: Conv, x: Tensor, pieces: Pieces) -> Tensor:
    """Groups are independent, so a stack that would be huge is made for a few of them at a time."""
    of_one_group = prod(map(len, pieces)) * prod(conv.unpadded().in_shape) // conv.groups
    at_a_time = conv.groups if conv.dynamic else max(_LARGEST_STACK // of_one_group, 1)
    runs = chunks(conv.groups, at_a_time)
    parts = b.split(x, 1, [range(run.start * conv.group_in, run.stop * conv.group_in) for run in runs])
    return b.concat(
        [_stacked(b, conv.some_groups(run), part, pieces) for run, part in zip(runs, parts, strict=True)], 1
    )


def _stacked(b: Builder, conv: Conv, x: Tensor, pieces: Pieces) -> Tensor:
    stacks = [_Stack.of(conv, index, own) for index, own in enumerate(pieces)]
    padded = _padded_for(b, x, stacks)
    shifted = [b.apply_pads(padded, crops) for crops in product(*(stack.shifts for stack in stacks))]
    return _one_conv(b, conv, shifted, stacks, [stack.shifts[0].unpadded() for stack in stacks])


def stacked_thin(b: Builder, conv: Conv, x: Tensor, pieces: Pieces) -> Tensor:
    """The same, but each piece gets only the positions that its stride and dilation can reach."""
    stacks = [_Stack.of(conv, index, own) for index, own in enumerate(pieces)]
    padded = _padded_for(b, x, stacks)
    runs = [[_thinned(shift)[0] for shift in stack.shifts] for stack in stacks]
    shifted = [b.subsample(padded, place) for place in product(*runs)]
    return _one_conv(b, conv, shifted, stacks, [_thinned(stack.shifts[0])[1] for stack in stacks])


class _Stack(NamedTuple):
    """The pieces of one axis, all filled to one length."""

    reach: Axis  # The window of them all, whose pads the input gets once.
    shifts: list[Axis]  # The window of each on that padded input, which it crops.
    table: TapTable

    @classmethod
    def of(cls, conv: Conv, index: int, pieces: Sequence[range]) -> _Stack:
        axis, length = conv.axes[index], len(pieces[0])
        if conv.tap_mask is not None:
            pieces = [piece for piece in pieces if conv.tap_mask.used.take(piece, index).any()] or pieces[:1]
        filled = [range(piece.start, piece.start + length * piece.step, piece.step) for piece in pieces]
        reach = axis.taps(range(max(piece[-1] for piece in filled) + 1))
        taps = tuple(tuple(tap if tap < axis.kernel else NO_TAP for tap in piece) for piece in filled)
        return cls(reach, list(map(reach.unpadded().taps, filled)), (taps,))


def _padded_for(b: Builder, x: Tensor, stacks: Sequence[_Stack]) -> Tensor:
    b.sink.reserve(prod(len(stack.shifts) for stack in stacks))
    return b.apply_pads(x, [stack.reach for stack in stacks])


def _one_conv(b: Builder, conv: Conv, shifted: list[Tensor], stacks: list[_Stack], axes: list[Axis]) -> Tensor:
    return b.apply(conv.rearranged(axes, [stack.table for stack in stacks]), concat_groups(b, shifted, conv.groups))


def _thinned(shift: Axis) -> tuple[range, Axis]:
    """The positions that a piece reads, and its window over just those."""
    kept, window = shift.thinned(shift.common_step)
    window = window.tight().unpadded()
    return kept[: window.size], window


def _piece_lengths(conv: Conv, index: int, unit: Unit) -> set[int]:
    """The most taps that a piece can have: as they are dilated, or with zeros between them."""
    axis, sizes = conv.axes[index], unit.limit("kernel", index)
    if "square_kernel" in unit.rule.require:
        sizes &= unit.limit("kernel", 1 - index)
    dilations = [each for each in divisors(axis.dilation) if each in unit.limit("dilation", index)]
    if not dilations:
        return {1}
    room = axis.span if sizes.at_least(axis.span) else sizes.at_most(axis.span) or 1
    gap = axis.dilation // max(dilations)  # From one real tap to the next, in taps of the unit.
    longest = min(axis.kernel, (room - 1) // gap + 1)
    # Single taps need no zeros: they multiply nothing in vain, and are safe on an input that can be infinite.
    return {longest} if gap == 1 and conv.finite_input else {longest, 1}


def _evened(kernel: int, longest: int) -> int:
    return ceil_div(kernel, ceil_div(kernel, longest))
