"""An operator that is too large for the NPU runs on tiles, cut along an axis that it treats independently."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from convlower.build.concats import as_tiles
from convlower.build.nodes import quantize_value
from convlower.device import Device
from convlower.geometry import ceil_div, chunks, even_sizes
from convlower.graph.axes import free_axes, part_of
from convlower.graph.forms import Joined, Tensor, View
from convlower.graph.ir import DType, Node, Shape, Value
from convlower.graph.ops import Trait, has

if TYPE_CHECKING:
    from convlower.build.builder import Builder

_MOST_TILE_SIZES = 64  # That are tried: those for 2 tiles, 3 tiles and so on, and for long axes a few more.


class Cut(NamedTuple):
    """It sorts the best first."""

    faults_left: int
    tiles: int
    axis: int  # Of the result.
    longest: int


def in_tiles(
    b: Builder, op: str, xs: Sequence[Tensor], shape: Shape, attrs: dict[str, Any], dtype: DType | None = None
) -> Tensor:
    """The operator as one node, or as one for each tile if that takes it past a limit. Tiles stay apart."""
    operands: list[Value | None] = [_example(x) for x in xs]
    node = Node(op, operands, [Value("y", dtype or xs[0].dtype, shape)], attrs)
    if not _may_be_tiled(op, b.device) or not (cuts := list(mending_cuts(node, b.device))):
        y = b.emit(op, [b.value(x) for x in xs], shape, dtype, **attrs)
        mixes_in = attrs.get("value") or (op == "Concat" and len({x.quant for x in xs}) > 1)
        keeps_quant = has(node, Trait.SELECTS) and not mixes_in
        return View.of(quantize_value(b, y, xs[0].quant if keeps_quant else None))

    def parts_along(cut: Cut) -> list[range] | None:
        pairs = zip(xs, free_axes(node)[cut.axis], strict=True)
        return next((x.runs for x, axis in pairs if isinstance(x, Joined) and x.axis == axis), None)

    cut = min(cuts, key=lambda each: (each.faults_left, parts_along(each) is None, each))
    runs = [tile for part in parts_along(cut) or [range(shape[cut.axis])] for tile in _evenly(part, cut.longest)]
    b.sink.reserve(len(runs))
    pairs = zip(xs, free_axes(node)[cut.axis], strict=True)
    pieces = zip(*([x] * len(runs) if axis is None else b.split(x, axis, runs) for x, axis in pairs), strict=True)
    tiles = (part_of(node, cut.axis, len(run)) for run in runs)
    results = [
        in_tiles(b, op, own, tile.outputs[0].shape or (), tile.attrs, dtype)
        for own, tile in zip(pieces, tiles, strict=True)
    ]
    return as_tiles(results, cut.axis)


def mending_cuts(node: Node, device: Device) -> Iterator[Cut]:
    """For each axis along which tiles break fewer limits than the whole: the longest that break the fewest."""
    if not (axes := free_axes(node)) or not (whole := _faults(node, device)):
        return
    for axis in axes:
        size = (node.outputs[0].shape or ())[axis]
        halves = (size >> shift for shift in range(_MOST_TILE_SIZES.bit_length(), size.bit_length()))
        lengths = sorted({*islice(even_sizes(size), 1, _MOST_TILE_SIZES), *halves}, reverse=True)
        if (fewest := _faults(part_of(node, axis, lengths[-1]), device)) < whole:
            longest = next(each for each in lengths if _faults(part_of(node, axis, each), device) <= fewest)
            yield Cut(fewest, ceil_div(size, longest), axis, longest)


def _may_be_tiled(op: str, device: Device) -> bool:
    limits = device.op_limits(op)
    return device.runs(op) and limits is not None and limits.tiles


def _faults(node: Node, device: Device) -> int:
    of_shapes = [each for value in (*node.operands, *node.outputs) for each in device.shape_violations(value)]
    return len(of_shapes) + (device.objection(node) is not None) + (device.off_npu(node) is not None)


def _example(x: Tensor) -> Value:
    """A value that the target's conditions would take for this operand."""
    if isinstance(x, View) and (x.materialised or x.value.constant):
        return replace(x.value, shape=x.shape)
    return Value("x", x.dtype, x.shape, quant=x.quant)


def _evenly(part: range, longest: int) -> list[range]:
    length = ceil_div(len(part), ceil_div(len(part), longest))
    return [part[run.start : run.stop] for run in chunks(len(part), length)]
