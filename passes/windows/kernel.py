"""Splitting a kernel into pieces that the unit takes.

added    conv(x, w) = sum of conv(shifted x, piece of w)
stacked  conv(x, w) = conv(concat(shifted x), concat(pieces of w))    one sum, so exact when quantized
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.geometry import NO_TAP, Axis, ceil_div, chunks, divisors
from convlower.layers import Conv
from convlower.rules import Plan, Stage, plan, window_pass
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
            yield plan(
                f"{prod(map(len, pieces))} pieces of {'x'.join(map(str, lengths_of_axes))} {label}", build, pieces
            )


def added(b: Builder, conv: Conv, x: Tensor, pieces: Pieces) -> Tensor:
    live = [
        [piece for piece in own if axis.taps(piece).live_taps()] or own[:1]
        for axis, own in zip(conv.axes, pieces, strict=True)
    ]
    b.reserve(prod(map(len, live)))
    return b.add_up(conv, ((conv.taps(taps), x) for taps in product(*live)))


def stacked(b: Builder, conv: Conv, x: Tensor, pieces: Pieces, thin: bool = False) -> Tensor:
    """With `thin`, each piece reads only the positions that its stride and dilation can reach."""
    full = [
        [range(p.start, p.start + len(own[0]) * p.step, p.step) for p in _used(conv, i, own)]
        for i, own in enumerate(pieces)
    ]
    b.reserve(prod(map(len, full)))
    reach = [axis.taps(range(max(piece[-1] for piece in own) + 1)) for axis, own in zip(conv.axes, full, strict=True)]
    padded = b.read(x, reach)
    windows = [
        [_window(axis.leaving_pads(0, 0), piece, thin) for piece in own] for axis, own in zip(reach, full, strict=True)
    ]
    parts = [b.subsample(padded, [run for run, _ in place]) for place in product(*windows)]
    tables = [
        (tuple(tuple(t if t < k else NO_TAP for t in piece) for piece in own),)
        for k, own in zip(conv.kernel, full, strict=True)
    ]
    return b.apply(conv.rearranged([own[0][1] for own in windows], tables), b.concat_groups(parts, conv.groups))


def _window(axis: Axis, piece: range, thin: bool) -> tuple[range, Axis]:
    """The positions of an unpadded axis that a piece reads, and its window over them."""
    own = axis.taps(piece)
    if not thin:
        return range(-own.pad_begin, own.size + own.pad_end), own.leaving_pads(0, 0)
    kept, thinned = own.thinned(own.common_step)
    thinned = thinned.tight().leaving_pads(0, 0)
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
