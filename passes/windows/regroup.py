"""Filling the array's lanes from a layer that has too few channels in a group.

    phases   [C, H, W] -> [C*b*b, H/b, W/b]   a K x K filter becomes a dense b*b -> b*b group of about K/b + 1 taps
    windows  [C, H, W] -> [k*C, H/k + K-1, W]  k overlapping tiles side by side, with the weights repeated

A third way, merging groups into block-diagonal weights, is in `groups`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

from convlower.build import Builder, Tensor
from convlower.build.windows import crop_to
from convlower.device import Device
from convlower.device.array import compute_cycles
from convlower.geometry import Axis, ceil_div
from convlower.layers import Conv
from convlower.profile import MacArray
from convlower.rules import Plan, Stage, by, plan, window_pass


class Block(NamedTuple):
    """How many positions of one axis move into channels."""

    inputs: int
    outputs: int


Blocks = tuple[Block, ...]
_WORTHWHILE = 0.85  # A regrouping is priced only if it leaves less than this share of the computing.
_MOST_PASSES = 8  # A block spans at most this many passes of the array, which bounds the growth of the weights.
_MOST_INPUT_PASSES = 4 * _MOST_PASSES  # At a stride of 2x2, a block has four inputs for each output.


@window_pass(Conv, Stage.REGROUP)
def regroup_phases(conv: Conv, device: Device) -> Iterator[Plan]:
    if device.idles(conv) and not conv.pointwise:
        lengths = list(map(block_lengths, conv.axes))
        if device.tile.rows > 1:  # A map of one row or column would fill little of each tile.
            lengths = [[n for n in own if n == 1 or n < axis.out] for own, axis in zip(lengths, conv.axes, strict=True)]
        for blocks in promising(conv, device, lengths):
            yield from blocked_plans(f"phases of {by(block.outputs for block in blocks)}", conv, device, blocks)


@window_pass(Conv, Stage.REGROUP)
def regroup_windows(conv: Conv, device: Device) -> Iterator[Plan]:
    array = device.array
    if array is None or array.depthwise != "channels" or conv.group_in * conv.group_out > 1 or not device.idles(conv):
        return
    lanes = array.depthwise_lanes or array.output_lanes

    def steps(tiles: Sequence[int]) -> int:
        return ceil_div(conv.groups * prod(tiles), lanes) * prod(map(ceil_div, conv.out_shape[2:], tiles))

    rows, columns = conv.out_shape[2:]
    grids = [
        (down, across)
        for down in range(1, min(rows, lanes) + 1)
        for across in range(1, min(columns, lanes // down) + 1)
    ]
    # Of grids that take as many steps, the one with the fewest tiles; and then the one that cuts rows, which lie apart.
    tiles = min(grids, key=lambda grid: (steps(grid), prod(grid), -grid[0]))
    if steps(tiles) < _WORTHWHILE * steps((1, 1)):
        yield plan(f"windows in {prod(tiles)} tiles", _in_tiles, tiles)


def block_lengths(axis: Axis) -> list[int]:
    """The numbers of outputs worth moving into channels: small powers of two, and the whole axis."""
    return [*(length for length in (1, 2, 4, 8) if length < axis.out), axis.out]


def promising(conv: Conv, device: Device, options: Sequence[Sequence[int]]) -> list[Blocks]:
    """The few block sizes, of these for each axis, that are worth pricing."""
    array = device.array
    if array is None or not conv.finite_input:
        return []
    estimates = {}
    for outputs in product(*options):
        blocks = tuple(map(_block, conv.axes, outputs))
        inputs = prod(block.inputs for block in blocks)
        if 1 < prod(outputs) <= _MOST_PASSES * array.output_lanes and inputs <= _MOST_INPUT_PASSES * array.input_lanes:
            estimates[blocks] = _cycles_in_blocks(conv.blocked(blocks), array)
    bar = _WORTHWHILE * _cycles_in_blocks(conv, array)
    good = sorted((blocks for blocks in estimates if estimates[blocks] < bar), key=estimates.__getitem__)
    # Those that leave the rows alone, or fold them whole, move less data, and so may win with more computing.
    cheap = [next((blocks for blocks in good if blocks[0].outputs == n), None) for n in (1, conv.axes[0].out)]
    # A square block is one SpaceToDepth, where other moves have been measured to cost far more.
    square = [blocks for blocks in good if len(set(blocks)) == 1] if device.target.timing else []
    return list(dict.fromkeys([*good[:2], *filter(None, cheap), *square[:2]]))


def blocked_plans(label: str, conv: Conv, device: Device, blocks: Blocks) -> Iterator[Plan]:
    """Blocks that are shifted by the padding take a shorter kernel, but a Pad, which fitted cycles may find dearer."""
    yield plan(label, in_blocks, blocks)
    if device.target.timing and any(axis.blocked(*block).before for axis, block in zip(conv.axes, blocks, strict=True)):
        yield plan(f"{label} with no Pad", in_blocks, blocks, aligned=True)


def in_blocks(
    b: Builder,
    conv: Conv,
    x: Tensor,
    blocks: Blocks,
    run: Callable[[Conv, Tensor], Tensor] | None = None,
    aligned: bool = False,
) -> Tensor:
    """Fold the input, run the layer on the folded form, and unfold the result."""
    blockings = [axis.blocked(*block, aligned) for axis, block in zip(conv.axes, blocks, strict=True)]
    padded = b.pad(x, {axis: (each.before, each.after) for axis, each in enumerate(blockings, 2)})
    folded = b.fold(padded, [block.inputs for block in blocks], conv.groups)
    y = (run or b.apply)(conv.blocked(blocks, aligned), folded)
    return b.unfold(y, [block.outputs for block in blocks], conv.out_shape)


def _block(axis: Axis, outputs: int) -> Block:
    if outputs == 1:
        return Block(1, 1)
    return Block(axis.size if outputs == axis.out else outputs * axis.stride, outputs)


def _cycles_in_blocks(conv: Conv, array: MacArray) -> int:
    """Compute cycles once small groups have been merged to fill the lanes."""
    merged = min(conv.groups, max(array.input_lanes // conv.group_in, array.output_lanes // conv.group_out, 1))
    block = replace(conv, groups=merged).merged(merged)
    return min(compute_cycles(conv, array), compute_cycles(block, array) * ceil_div(conv.groups, merged))


def _tile(axis: Axis, count: int, index: int) -> Axis:
    length = ceil_div(axis.out, count)
    return axis.outputs(range(index * length, (index + 1) * length)).tight()


def _tiled(conv: Conv, tiles: Sequence[int]) -> Conv:
    axes = [_tile(axis, count, 0).unpadded() for axis, count in zip(conv.axes, tiles, strict=True)]
    return conv.on(axes).repeated(prod(tiles))


def _in_tiles(b: Builder, conv: Conv, x: Tensor, tiles: Sequence[int]) -> Tensor:
    row_tiles, column_tiles = ([_tile(axis, n, i) for i in range(n)] for axis, n in zip(conv.axes, tiles, strict=True))
    y = b.apply(
        _tiled(conv, tiles), b.concat([b.apply_pads(x, place) for place in product(row_tiles, column_tiles)], 1)
    )
    batch, channels, rows, columns = (*conv.out_shape[:2], *y.shape[2:])
    woven = b.transpose(b.reshape(y, (batch, *tiles, channels, rows, columns)), (0, 3, 1, 4, 2, 5))
    return crop_to(b, b.reshape(woven, (batch, channels, tiles[0] * rows, tiles[1] * columns)), conv.out_shape)
