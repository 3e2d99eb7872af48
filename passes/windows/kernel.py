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
from convlower.device import Device
from convlower.geometry import NO_TAP, Axis, TapTable, ceil_div, chunks, divisors
from convlower.layers import Conv
from convlower.rules import Plan, Stage, by, plan, window_pass
from convlower.units import Topic, Unit

Pieces = Sequence[Sequence[range]]  # For each axis, the taps of each piece.


@window_pass(Conv, Stage.KERNEL, any_size=True)
def split_kernel(conv: Conv, device: Device) -> Iterator[Plan]:
    to_add: set[tuple[int, ...]] = set()
    to_stack: set[tuple[int, ...]] = set()
    for unit in device.objecting(conv, Topic.WINDOW):
        lengths = [_piece_lengths(conv, index, unit) for index in range(2)]
        to_add.update(product(*lengths))
        to_stack.update(product(*({1, _evened(k, max(own))} for k, own in zip(conv.kernel, lengths, strict=True))))
    if device.gains_by_stacking(conv):
        to_stack.update(product(*({1, k} for k in conv.kernel)))
    for label, build, options in (("added", added, to_add), ("stacked", stacked, to_stack)):
        for lengths_of_axes in sorted(options - {conv.kernel}, reverse=True):
            pieces = list(map(chunks, conv.kernel, lengths_of_axes))
            yield plan(f"{prod(map(len, pieces))} pieces of {by(lengths_of_axes)} {label}", build, pieces)


def added(b: Builder, conv: Conv, x: Tensor, pieces: Pieces) -> Tensor:
    live = [
        [piece for piece in own if axis.taps(piece).live_taps()] or own[:1]
        for axis, own in zip(conv.axes, pieces, strict=True)
    ]
    b.reserve(prod(map(len, live)))
    return b.add_up(conv, ((conv.taps(taps), x) for taps in product(*live)))


def stacked(b: Builder, conv: Conv, x: Tensor, pieces: Pieces, thin: bool = False) -> Tensor:
    """With `thin`, each piece reads only the positions that its stride and dilation can reach."""
    stacks = [_stack(conv, index, own, thin) for index, own in enumerate(pieces)]
    b.reserve(prod(len(stack.reads) for stack in stacks))
    padded = b.read(x, [stack.reach for stack in stacks])
    shifted = [b.subsample(padded, place) for place in product(*(stack.reads for stack in stacks))]
    one_conv = conv.rearranged([stack.window for stack in stacks], [stack.table for stack in stacks])
    return b.apply(one_conv, b.concat_groups(shifted, conv.groups))


class _Stack(NamedTuple):
    """The pieces of one axis, all filled to one length."""

    reach: Axis  # The window of them all, whose pads the input gets once.
    reads: list[range]  # The padded positions that each one reads.
    window: Axis  # Any one of them, on those positions.
    table: TapTable


def _stack(conv: Conv, index: int, pieces: Sequence[range], thin: bool) -> _Stack:
    axis, length = conv.axes[index], len(pieces[0])
    filled = [range(piece.start, piece.start + length * piece.step, piece.step) for piece in _used(conv, index, pieces)]
    reach = axis.taps(range(max(piece[-1] for piece in filled) + 1))
    reads, windows = zip(*(_window(reach.unpadded(), piece, thin) for piece in filled), strict=True)
    taps = tuple(tuple(tap if tap < axis.kernel else NO_TAP for tap in piece) for piece in filled)
    return _Stack(reach, list(reads), windows[0], (taps,))


def _window(axis: Axis, piece: range, thin: bool) -> tuple[range, Axis]:
    """The positions of an unpadded axis that a piece reads, and its window over them."""
    own = axis.taps(piece)
    if not thin:
        return range(-own.pad_begin, own.size + own.pad_end), own.unpadded()
    kept, thinned = own.thinned(own.common_step)
    thinned = thinned.tight().unpadded()
    return kept[: thinned.size], thinned


def _used(conv: Conv, index: int, pieces: Sequence[range]) -> Sequence[range]:
    if conv.filters is None:
        return pieces
    used = conv.filters.used_taps
    return [piece for piece in pieces if used.take(piece, index).any()] or pieces[:1]


def _piece_lengths(conv: Conv, index: int, unit: Unit) -> set[int]:
    """The most taps that a piece can have: as they are dilated, or with zeros between them."""
    axis, sizes = conv.axes[index], unit.limit("kernel", index)
    if "square_kernel" in unit.rule.require:
        sizes &= unit.limit("kernel", 1 - index)
    room = axis.span if sizes.at_least(axis.span) else sizes.at_most(axis.span) or 1
    gaps = [axis.dilation // d for d in divisors(axis.dilation) if d in unit.limit("dilation", index)]
    longest = min(axis.kernel, (room - 1) // gaps[-1] + 1) if gaps else 1
    return {longest} if gaps and gaps[-1] == 1 else {longest, 1}


def _evened(kernel: int, longest: int) -> int:
    return ceil_div(kernel, ceil_div(kernel, longest))
