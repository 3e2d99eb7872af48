"""What a node comes to once the vendor's compiler has laid it out: the quantities that `timing` puts prices on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

from convlower.device.array import compute_cycles, positions
from convlower.device.layout import is_rearranged, joined_channels
from convlower.device.products import products_of
from convlower.geometry import Axis, TransposedAxis, ceil_div, chunks, divisors
from convlower.graph.ir import Node, Shape, Value
from convlower.graph.ops import Trait, has
from convlower.layers import Conv, Layer, windows
from convlower.profile import MacArray
from convlower.profile.timing import EDGES, Timing

_ALIGNED_CHANNELS = 8


class Work(NamedTuple):
    """Its fields are those of `Prices`."""

    start: int
    compute: int
    read: int
    write: int
    weight: int


class Workshop:
    """Measures nodes whose sizes are all known, for one device."""

    def __init__(self, timing: Timing, array: MacArray, element_bytes: int) -> None:
        self._timing, self._array, self.element_bytes = timing, array, element_bytes
        self._of_layer = lru_cache(maxsize=4096)(self._layer)

    def work(self, node: Node) -> Work:
        if layer := windows.describe(node):
            return self._of_layer(layer, joined_channels(node.operands[0]))
        operands, passes = [value for value in node.operands if not value.constant], self._passes_of(node)
        if node.op in EDGES:
            return Work(1, 0, self.stored([operands[0].shape or ()]), operands[0].size * self.element_bytes, 0)
        if self.is_plain(node.outputs[0]):
            read = sum(map(self._bytes, operands))
            write = sum(value.size for value in node.outputs) * self.element_bytes
        else:
            read = self.stored(value.shape or () for value in operands)
            write = self.stored(value.shape or () for value in node.outputs if value.name)
        constants = [value for value in node.operands if value.constant]
        if has(node, Trait.ELEMENTWISE):
            rank = len(node.outputs[0].shape or ())
            read += self.stored((1,) * (rank - len(own := value.shape or ())) + own for value in constants)
        weight = sum(value.size for value in constants) * self.element_bytes if products_of(node) else 0
        return Work(1, passes, read, write, weight)

    def is_plain(self, value: Value) -> bool:
        """Whether it lies as ONNX has it, and not in tiles."""
        return "reshapes_untile" in self._timing.habits and is_rearranged(value)

    def _bytes(self, value: Value) -> int:
        """Where it lies before any layer reads it."""
        is_tiled = value.producer is not None and not self.is_plain(value)
        return self.stored([value.shape or ()]) if is_tiled else value.size * self.element_bytes

    def stored(self, shapes: Iterable[Shape]) -> int:
        """The bytes that tensors of these shapes take."""
        lanes = self._timing.tile.channels
        tiles = (ceil_div(prod(shape[1:2]), lanes) * self._positions(shape) for shape in shapes)
        return sum(tiles) * lanes * self.element_bytes

    def _positions(self, shape: Shape) -> int:
        tile, (*frames, rows, columns) = self._timing.tile, (1, 1, *shape[2:])
        return prod((*shape[:1], *frames)) * _rounded_up(rows, tile.rows) * _rounded_up(columns, tile.columns)

    def _passes_of(self, node: Node) -> int:
        if node.op == "DepthToSpace":
            return self._of_layer(_as_transposed_conv(node), ()).compute
        if has(node, Trait.REDUCTION) or node.op.startswith("Global"):
            shape = node.operands[0].shape or ()
            return ceil_div(prod(shape[1:2]), self._array.input_lanes) * self._positions(shape)
        return sum(compute_cycles(each.as_conv(), self._array) for each in products_of(node))

    def _layer(self, layer: Layer, parts: Sequence[int]) -> Work:
        conv = self._as_run(layer if isinstance(layer, Conv) else _as_depthwise(layer))
        stored_as = layer if len(conv.axes) == len(layer.axes) else conv
        read, write = self.stored([stored_as.in_shape]), self.stored([stored_as.out_shape])
        pieces = self._pieces(conv, parts)
        weight = sum(each.out_channels * each.group_in * prod(each.kernel) for each in pieces) * self.element_bytes
        # Each piece after the first reads the sum so far, and writes it again.
        again = (len(pieces) - 1) * write
        compute = sum(map(self._passes, pieces))
        return Work(len(pieces), compute, read + again, write + again, weight if isinstance(layer, Conv) else 0)

    def _as_run(self, conv: Conv) -> Conv:
        """The layer that the vendor's compiler puts in its place."""
        timing = self._timing
        if conv.transposed:
            return conv
        if len(conv.axes) == 3 and "depth_as_channels" in timing.habits:
            depth, *plane = conv.axes
            inputs, outputs = conv.in_channels * depth.size, conv.out_channels * depth.out
            conv = Conv(batch=conv.batch, groups=1, group_in=inputs, group_out=outputs, axes=tuple(plane))
        if not conv.depthwise and conv.group_in % timing.tile.channels:
            filling = min(max(timing.tile.channels // conv.group_in, 1), conv.groups)
            count = conv.groups if "groups_as_dense" in timing.habits else filling
            conv = replace(conv, groups=_rounded_up(conv.groups, count)).merged(count)
        if most := timing.largest_stride:
            strides = (max(each for each in divisors(axis.stride) if each <= most) for axis in conv.axes)
            conv = conv.on([replace(axis, stride=own) for axis, own in zip(conv.axes, strides, strict=True)])
        return conv

    def _pieces(self, conv: Conv, parts: Sequence[int]) -> list[Conv]:
        """The Convs, each of some input channels, whose sum it is run as."""
        timing, step = self._timing, max(self._array.input_lanes // 2, 1)
        if conv.groups > 1:
            return [conv]
        undone = "concat_as_sum" in timing.habits and _is_worth_undoing(parts, conv.out_channels)
        widths = parts if undone and sum(parts) == conv.group_in else [conv.group_in]
        if timing.largest_filter:
            most = max(timing.largest_filter // prod(conv.kernel) // step, 1) * step
            evened = (_rounded_up(ceil_div(width, ceil_div(width, most)), step) for width in widths)
            widths = [len(run) for width, size in zip(widths, evened, strict=True) for run in chunks(width, size)]
        return [replace(conv, group_in=width) for width in widths]

    def _passes(self, conv: Conv) -> int:
        at_inputs = conv.transposed and "transposed_by_zeros" not in self._timing.habits
        places = _rounded_up(self._positions(conv.in_shape if at_inputs else conv.out_shape), self._timing.positions)
        if conv.transposed and conv.group_in == conv.group_out == 1:
            conv = replace(conv, axes=tuple(Axis(axis.kernel, axis.kernel) for axis in conv.axes))
        loads = conv.groups * ceil_div(conv.group_out, self._array.output_lanes)
        passes = compute_cycles(conv, self._array) // positions(conv)
        if conv.in_channels == 1 and "one_channel_at_once" in self._timing.habits:
            passes, loads = prod(conv.kernel), 1
        return places * (passes if conv.depthwise else max(passes, loads * self._timing.least_passes))


def _is_worth_undoing(parts: Sequence[int], filters: int) -> bool:
    """Whether a Concat of these channels has a part out of line, or moves more than the partial sums would."""
    return any(part % _ALIGNED_CHANNELS for part in parts[:-1]) or sum(parts) > len(parts) * filters


def _rounded_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def _as_depthwise(pool: Layer) -> Conv:
    return Conv(batch=pool.batch, groups=pool.groups, axes=pool.axes)


def _as_transposed_conv(depth_to_space: Node) -> Conv:
    block, (batch, channels, *sizes) = depth_to_space.attrs["blocksize"], depth_to_space.operands[0].shape or ()
    axes = tuple(TransposedAxis(size, block, block) for size in sizes)
    return Conv(batch=batch, groups=1, group_in=channels, group_out=channels // block**2, axes=axes)
