"""How a convolution's input reaches the array, and where its sums go. Nothing is expanded into a matrix.

    round 0  |a b c|. . .     A round holds the lines under one output column (or row) and yields it for all filters.
    round 1   .|b c d|. .     The next keeps what it shares, and fetches the rest.

Rounds do not depend on each other's sums, so NumPy runs them side by side, as views of the lines that were fetched.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convlower.geometry import Axis
from convlower.graph.ir import Array
from convlower.layers import Conv
from convlower.simulator.results import Dataflow
from convlower.units import round_units

# From a tap's number and the `[channels, positions]` that it reads, to its `[filters, positions]` of products.
Multiply = Callable[[int, Array], Array]


class Sweep(NamedTuple):
    """One pass over a layer's input."""

    sums: Array  # In the layer's output shape.
    dataflow: Dataflow
    rounds: int
    round_units: int | None
    fetched: int  # Input elements that came from memory.
    presented: int  # Input elements that the array was shown, which are those of an im2col matrix.


def sweep(conv: Conv, x: Array, multiply: Multiply) -> Sweep:
    rows, columns = (Axis(1), *conv.axes)[-2:]
    maps = x.reshape(*x.shape[:2], rows.size, columns.size).swapaxes(0, 1)
    if conv.transposed:
        done = _scatter(maps, rows, columns, conv.out_channels, multiply)
    elif len(conv.axes) == 1 or (units := round_units(conv))[0] <= units[1]:
        done = _by_columns(maps, rows, columns, multiply)
    else:
        taps = np.arange(rows.kernel * columns.kernel).reshape(conv.kernel).T.ravel()
        done = _by_columns(maps.swapaxes(2, 3), columns, rows, lambda tap, inputs: multiply(taps[tap], inputs))
        done = done._replace(sums=done.sums.swapaxes(2, 3), dataflow="rows")
    return done._replace(sums=done.sums.swapaxes(0, 1).reshape(conv.out_shape))


def _by_columns(maps: Array, rows: Axis, columns: Axis, multiply: Multiply) -> Sweep:
    """`maps` is `[channels, batch, rows, columns]`, and so are the sums."""
    held, fetched = _fetch(maps, rows, columns)
    channels, batch, _, rounds, width = held.shape
    sums: Array = np.zeros((), maps.dtype)
    presented = 0
    for tap, (i, j) in enumerate(product(range(rows.kernel), range(columns.kernel))):
        inputs = held[:, :, _under(i, rows, rows.out), :, j * columns.dilation].reshape(channels, -1)
        sums, presented = sums + multiply(tap, inputs), presented + inputs.size
    sums = sums.reshape(-1, batch, rows.out, rounds)
    return Sweep(sums, "columns", batch * rounds, rows.size * width, fetched, presented)


def _fetch(maps: Array, rows: Axis, columns: Axis) -> tuple[Array, int]:
    """What each round holds, as `[channels, batch, padded rows, round, column]`, and how many elements were fetched."""
    wanted = np.arange(columns.out)[:, None] * columns.stride - columns.pad_begin + np.arange(columns.span)
    lines = np.concatenate([wanted[0], wanted[1:][wanted[1:] > wanted[:-1, -1:]]])
    first, last = np.searchsorted(lines, (0, columns.size))  # The lines outside these are padding, made on the chip.
    fetched = maps[..., lines[first:last]]
    buffer = np.zeros((*maps.shape[:2], rows.padded, len(lines)), maps.dtype)
    buffer[:, :, rows.pad_begin : rows.pad_begin + rows.size, first:last] = fetched
    held = sliding_window_view(buffer, columns.span, axis=3)[:, :, :, :: min(columns.stride, columns.span)]
    return held, fetched.size


def _scatter(maps: Array, rows: Axis, columns: Axis, filters: int, multiply: Multiply) -> Sweep:
    """Each tap multiplies every input, and adds the products where they land. Pads then crop the result."""
    channels, batch = maps.shape[:2]
    inputs, presented = maps.reshape(channels, -1), 0
    sums = np.zeros((filters, batch, *(axis.out + sum(axis.pads) for axis in (rows, columns))), maps.dtype)
    for tap, (i, j) in enumerate(product(range(rows.kernel), range(columns.kernel))):
        products = multiply(tap, inputs).reshape(filters, *maps.shape[1:])
        sums[:, :, _under(i, rows, rows.size), _under(j, columns, columns.size)] += products
        presented += inputs.size
    kept = sums[:, :, rows.pad_begin :, columns.pad_begin :][:, :, : rows.out, : columns.out]
    return Sweep(kept, "scatter", 0, None, inputs.size, presented)


def _under(tap: int, axis: Axis, windows: int) -> slice:
    """The padded positions that a tap touches in the first `windows` windows."""
    return slice(tap * axis.dilation, tap * axis.dilation + windows * axis.stride, axis.stride)
