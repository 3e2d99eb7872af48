"""Reading and writing by index. NPUs leave that to the host, so constant indices become Slices and Concats."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from convlower.build import Builder, Joined, Tensor, View
from convlower.build.layouts import around
from convlower.build.nodes import quantize_value
from convlower.errors import Decline
from convlower.geometry import chunks
from convlower.graph.forms import resized
from convlower.graph.ir import Array, Node, Shape
from convlower.rules import operator_pass

from .shapes import constant_operand, out_shape

_FEW_SLICES = 16  # Past this many, one Gather is the smaller graph.


@operator_pass("Gather")
def gather_by_slices(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    x, axis = xs[0], node.attrs.get("axis", 0) % len(xs[0].shape)
    positions = constant_operand(node, 1).ravel() % x.shape[axis]
    slices = 1 + np.count_nonzero(np.diff(positions) != 1)
    already_apart = isinstance(x, Joined) and x.axis == axis
    if slices > _FEW_SLICES and b.device.runs("Gather") and not already_apart:
        raise Decline(f"its indices would take {slices:,} Slices")
    return b.reshape(b.take(x, axis, positions.tolist()), out_shape(node))


@operator_pass("Gather", last_resort=True)
def gather(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    x, indices = xs
    axis, count = node.attrs.get("axis", 0) % len(x.shape), prod(indices.shape)
    rows = around(x.shape, axis)
    taken = b.emit("Gather", [b.value(x, rows), b.value(indices, (count,))], resized(rows, 1, count), axis=1)
    return View(quantize_value(b, taken, x.quant), out_shape(node))


@operator_pass("ScatterND", "ScatterElements")
def scatter_by_slices(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """As exporters write `volume[:, :c, d, :, d:] = features`."""
    (x, _, updates), indices = xs, constant_operand(node, 1)
    if node.attrs.get("reduction", "none") != "none":
        raise Decline("it combines its updates with what is there")
    if node.op == "ScatterND":
        coordinates = list(np.moveaxis(indices, -1, 0))
    else:
        coordinates = list(np.indices(indices.shape, sparse=True))
        coordinates[node.attrs.get("axis", 0)] = indices
    box = _box(np.broadcast_arrays(*coordinates), x.shape)
    return _overwritten(b, x, box, b.reshape(updates, [len(run) for run in box]))


@operator_pass("ScatterND", last_resort=True)
def scatter(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """The indexed axes become one."""
    x, _, updates = xs
    indices = constant_operand(node, 1)
    indexed = x.shape[: indices.shape[-1]]
    places = np.atleast_1d(np.ravel_multi_index(tuple(indices.reshape(-1, len(indexed)).T), indexed, mode="wrap"))
    rows = (prod(indexed), prod(x.shape[len(indexed) :]))
    operands = [b.value(x, rows), b.constant(places[:, None], name="places"), b.value(updates, (len(places), rows[1]))]
    return View(b.emit("ScatterND", operands, rows, **node.attrs), x.shape)


@operator_pass("GatherElements", "ScatterElements", last_resort=True)
def by_element(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    axis = node.attrs.get("axis", 0) % len(xs[0].shape)
    if len({resized(x.shape, axis, 1) for x in xs}) > 1:
        raise Decline("its indices cover only a part of the other axes")
    operands = [b.value(x, around(x.shape, axis)) for x in xs]
    return View(b.emit(node.op, operands, around(out_shape(node), axis), **node.attrs | {"axis": 1}), out_shape(node))


@operator_pass("GridSample")
def grid_sample(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Each sample has a grid of its own."""
    batch, *sample = out_shape(node)
    if len(sample) > 3:
        raise Decline("sampling a volume has no 2-D form")
    runs, results = chunks(batch, b.device.target.tensor.batch.at_most(batch) or 1), []
    for run, *operands in zip(runs, *(b.split(x, 0, runs) for x in xs), strict=True):
        results.append(View.of(b.emit(node.op, list(map(b.value, operands)), (len(run), *sample), **node.attrs)))
    return b.concat(results, 0)


def _box(coordinates: Sequence[Array], shape: Shape) -> list[range]:
    """The run along each axis, if the places that the coordinates give on the first axes fill a box in order."""
    indexed = shape[: len(coordinates)]
    places = np.ravel(np.ravel_multi_index(tuple(coordinates), indexed, mode="wrap"))
    corners = zip(np.unravel_index(places[0], indexed), np.unravel_index(places[-1], indexed), strict=True)
    box = [range(first, last + 1) for first, last in corners]
    if not all(box) or not np.array_equal(places, np.ravel_multi_index(np.ix_(*box), indexed).ravel()):
        raise Decline("its indices do not cover one block of the tensor in order")
    return box + [range(size) for size in shape[len(box) :]]


def _overwritten(b: Builder, x: Tensor, box: Sequence[range], updates: Tensor) -> Tensor:
    """The cut goes first along the axis on which the box is thinnest, which tends to leave whole frames."""
    partial = [axis for axis, run in enumerate(box) if len(run) < x.shape[axis]]
    if not partial:
        return updates
    axis = min(partial, key=lambda each: len(box[each]))
    run = box[axis]
    before, after = (
        [b.slice(x, {axis: side})] if side else [] for side in (range(run.start), range(run.stop, x.shape[axis]))
    )
    middle = _overwritten(b, b.slice(x, {axis: run}), box, updates)
    return b.concat([*before, middle, *after], axis)
