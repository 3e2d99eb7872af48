"""A sequence in rows, for a device that stores maps in tiles of several rows, of which a sequence fills only one.

    0 1 2 3 4 5 6 7 8   ->   . | 0 1 2 3 | 4
                             3 | 4 5 6 7 | 8        and the rest:   7 | 8 | .

Each row borrows from its neighbours what its windows reach. The result stays in rows for the next layer.
"""

from __future__ import annotations

from collections.abc import Iterator

from convlower.build import Builder, Tensor
from convlower.build.concats import as_tiles
from convlower.device import Device
from convlower.geometry import Axis
from convlower.layers import Layer, Pool
from convlower.rules import Plan, Stage, plan, window_pass

_ROWS, _COLUMNS = 2, 3
_LEAST_WIDTH = 16  # Of a row, in outputs. Narrower ones are mostly border.
_MOST_OBLONG = 32  # Width over rows. More rows have more borders, but Hexagon is slow on very wide ones.


@window_pass(Layer, Stage.FORM, again=True)
def sequence_in_rows(layer: Layer, device: Device) -> Iterator[Plan]:
    tile, (*others, axis) = device.tile, layer.axes
    if tile.rows == 1 or not device.settings.optimize:
        return
    if layer.transposed or others not in ([], [Axis(1)]) or not all(0 <= pad < axis.span for pad in axis.pads):
        return
    if isinstance(layer, Pool) and (layer.padded or layer.ceil):
        return  # The borders are filled with zeros.
    rows, outputs = tile.rows, min(axis.out, axis.size // axis.stride)
    while outputs >= _MOST_OBLONG * rows**2:
        rows *= 2
    width = outputs // (rows * tile.columns) * tile.columns
    if width >= _LEAST_WIDTH and _suits(axis, rows, width):
        yield plan("in rows", _in_rows, rows, width)


def _suits(axis: Axis, rows: int, width: int) -> bool:
    """Whether there are that many outputs, and their windows reach no further than the next row."""
    return rows * width <= axis.out and max(_borders(axis)) <= width * axis.stride


def _borders(axis: Axis) -> tuple[int, int]:
    """What a row needs of the one before it, and of the one after."""
    return axis.pad_begin, max(axis.span - axis.stride - axis.pad_begin, 0)


def _rows_as_stored(x: Tensor, axis: Axis) -> tuple[int, int] | None:
    """Their number and the outputs of each, if the layer before left rows that this one can use."""
    *leading, rows, step = (1, 1, *(next(x.views()).value.shape or ()))
    usable = leading[2:] == list(x.shape[:2]) and rows > 1 and step % axis.stride == 0
    return (rows, step // axis.stride) if usable and _suits(axis, rows, step // axis.stride) else None


def _in_rows(b: Builder, layer: Layer, x: Tensor, rows: int, width: int) -> Tensor:
    axis, channels = layer.axes[-1], layer.in_shape[:2]
    x = b.reshape(x, (*channels, -1))
    rows, width = _rows_as_stored(x, axis) or (rows, width)
    step, (left, right) = width * axis.stride, _borders(axis)
    runs = [run for run in (range(rows * step), range(rows * step, axis.size)) if run]
    body, *rest = (
        b.reshape(b.slice(x, {2: run}), (*channels, count, -1)) for run, count in zip(runs, (rows, 1), strict=False)
    )
    ends = [b.slice(body, {_COLUMNS: range(step - left, step)})] if left else []
    before = [b.pad(each, {_ROWS: (1, -1)}) for each in ends]
    after = [_starts_of_next_rows(b, body, rest, right)] if right else []
    results = [_along_rows(b, layer, [*before, body, *after], width)]
    if left_over := axis.out - rows * width:
        before = [b.slice(each, {_ROWS: range(rows - 1, rows)}) for each in ends]
        results.append(_along_rows(b, layer, [*before, *rest], left_over))
    return as_tiles([b.reshape(y, (*layer.out_shape[:-1], -1)) for y in results], len(layer.out_shape) - 1)


def _starts_of_next_rows(b: Builder, body: Tensor, rest: list[Tensor], count: int) -> Tensor:
    starts = b.slice(body, {_ROWS: range(1, body.shape[_ROWS]), _COLUMNS: range(count)})
    if not rest:
        return b.pad(starts, {_ROWS: (0, 1)})
    return b.concat([starts, b.pad(rest[0], {_COLUMNS: (0, count - rest[0].shape[_COLUMNS])})], _ROWS)


def _along_rows(b: Builder, layer: Layer, parts: list[Tensor], outputs: int) -> Tensor:
    """The layer on each row of these parts side by side, with its first tap on their first column."""
    x, axis = b.concat(parts, _COLUMNS), layer.axes[-1]
    window = Axis(x.shape[_COLUMNS], axis.kernel, axis.stride, axis.dilation).with_outputs(outputs)
    return b.apply(layer.on((Axis(x.shape[_ROWS]), window)), x)
