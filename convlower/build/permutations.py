"""Carrying out a View's permutation, with operators of at most four axes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from convlower.build.nodes import move
from convlower.build.trials import Spelling, cheapest, most_on_npu
from convlower.errors import Decline
from convlower.geometry import chunks
from convlower.graph.forms import View, inverse, storage_order
from convlower.graph.ir import Shape, Value
from convlower.graph.physical import block_moves
from convlower.profile.limit import ANY

if TYPE_CHECKING:
    from convlower.build.builder import Builder


_MOST_PIECES = 64  # With more than this many Slices in its place, a Transpose on the host is the lesser evil.


class _DepthOperator(NamedTuple):
    """A DepthToSpace or SpaceToDepth, with the Reshape and Transpose by which ONNX defines it."""

    op: str
    mode: str | None
    in_shape: Shape
    pieces: Shape
    perm: Shape


def permuted(b: Builder, x: View) -> Value:
    """A value that holds the elements of `x` in its order."""
    spellings: list[Spelling[Value]] = [partial(_by_depth_operator, x=x), partial(_by_one_transpose, x=x)]
    if b.device.op_limits("Transpose"):
        spellings.append(partial(_by_block_moves, x=x, with_transpose=True))
    if b.device.target.timing:  # A vendor's compiler may make something dear of the shortest spelling.
        spellings = [partial(cheapest, spellings=spellings)]
    if not b.device.always_runs("Transpose"):
        spellings += [partial(_by_moves_of_rows, x=x, from_the_end=each) for each in (False, True)]
        spellings.append(partial(_by_block_moves, x=x, with_transpose=False))
    return most_on_npu(b, spellings)


def _by_depth_operator(b: Builder, x: View) -> Value | None:
    # One frame of a clip has an axis of size 1, without which it is a map like any other.
    maps = x.shape[:2] + x.shape[3:] if len(x.shape) == 5 and x.shape[2] == 1 else x.shape
    if len(maps) != 4 or not b.device.fits(maps) or x.dtype != "float32":
        return None
    for block in sorted({length for length, _ in x.factors}):
        for each in _depth_operators(maps, block):
            if _is_available(b, each) and prod(each.in_shape) == prod(maps):
                defined = View(x.value, each.pieces).transposed(each.perm)
                if defined and defined.factors == x.factors:
                    attrs = {"blocksize": block} | ({"mode": each.mode} if each.mode else {})
                    return move(b, each.op, [b.value(View(x.value, each.in_shape))], maps, **attrs)
    return None


def _depth_operators(out_shape: Shape, k: int) -> Iterator[_DepthOperator]:
    n, c, h, w = out_shape
    deep, wide = (n, c * k * k, h // k, w // k), (n, c // (k * k), h * k, w * k)
    yield _DepthOperator("DepthToSpace", "DCR", deep, (n, k, k, c, h // k, w // k), (0, 3, 4, 1, 5, 2))
    yield _DepthOperator("DepthToSpace", "CRD", deep, (n, c, k, k, h // k, w // k), (0, 1, 4, 2, 5, 3))
    yield _DepthOperator("SpaceToDepth", None, wide, (n, c // (k * k), h, k, w, k), (0, 3, 5, 1, 2, 4))


def _is_available(b: Builder, operator: _DepthOperator) -> bool:
    limits = b.device.op_limits(operator.op)
    if limits is None or not b.device.fits(operator.in_shape):
        return False
    return limits.modes is None or operator.mode in limits.modes


def _by_one_transpose(b: Builder, x: View) -> Value | None:
    """A Transpose of the value as it is shaped now, if that is enough."""
    stored = x.value.shape or ()
    steps = {axis: prod(stored[axis + 1 :]) for axis, size in enumerate(stored) if size > 1}
    order: list[int] = []
    for length, step in x.factors:
        axes = [axis for axis in steps if step <= steps[axis] < step * length]
        if prod(stored[axis] for axis in axes) != length or steps[axes[-1]] != step:
            return None
        order += axes
    # Axes of size 1 may go anywhere. Where the tensor has them, no Reshape needs to follow.
    wide, singletons = iter(order), (axis for axis in range(len(stored)) if axis not in steps)
    like = x.shape if sorted(x.shape) == sorted(stored) else stored
    perm = tuple(next(wide if size > 1 else singletons) for size in like)
    if not b.device.op_limits("Transpose") or not b.device.fits(_reordered(stored, perm)):
        return None
    return transposed_now(b, View.of(x.value), perm)


def _by_block_moves(b: Builder, x: View, with_transpose: bool) -> Value:
    """Several steps, each of which reorders a few blocks of neighbouring axes."""
    lengths, perm = storage_order(x.factors)
    most_blocks = 4 if with_transpose and b.device.target.tensor.batch == ANY else 3
    value, reorder = x.value, transposed_now if with_transpose else _cut_and_joined
    for shape, order in _steps(lengths, block_moves(perm, most_blocks, reversals=with_transpose), rank=4):
        value = reorder(b, View(value, shape), order)
    return value


def _by_moves_of_rows(b: Builder, x: View, from_the_end: bool) -> Value | None:
    """Where several rows move as one, a Transpose would be as wide as all of them. More steps keep the value's width.

    Steps that are planned from the result backwards pass through other shapes, which the NPU may take.
    """
    (*outer, (length, step)), width = x.factors, (x.value.shape or (1,))[-1]
    if not b.device.op_limits("Transpose") or step != 1 or width in (1, length) or length % width:
        return None
    lengths, perm = storage_order([*outer, (length // width, width)])
    if from_the_end:
        back = _steps(_reordered(lengths, perm), block_moves(inverse(perm), 3, reversals=False), rank=3)
        steps = [(_reordered(shape, order), inverse(order)) for shape, order in reversed(back)]
    else:
        steps = _steps(lengths, block_moves(perm, 3, reversals=False), rank=3)
    value = x.value
    for shape, order in steps:
        value = transposed_now(b, View(value, (*shape, width)), (*order, 3))
    return value


def _steps(lengths: Shape, moves: Iterable[tuple[list[Shape], Shape]], rank: int) -> list[tuple[Shape, Shape]]:
    """For each move of blocks, the shape and the permutation of a Transpose of this rank."""
    steps = []
    for blocks, order in moves:
        spare = rank - len(blocks)
        shape = (1,) * spare + tuple(prod(lengths[axis] for axis in block) for block in blocks)
        steps.append((shape, (*range(spare), *(spare + at for at in order))))
    return steps


def _reordered(shape: Shape, perm: Shape) -> Shape:
    return tuple(shape[axis] for axis in perm)


def transposed_now(b: Builder, x: View, perm: Shape) -> Value:
    return move(b, "Transpose", [b.value(x)], _reordered(x.shape, perm), perm=perm)


def _cut_and_joined(b: Builder, x: View, perm: Shape) -> Value:
    """Without Transpose, one axis is cut into single positions and joined again elsewhere."""
    axis = min((each for each in perm if _moves_alone(each, perm)), key=lambda each: x.shape[each])
    if x.shape[axis] > _MOST_PIECES and b.device.op_limits("Transpose"):
        raise Decline(f"it would take {x.shape[axis]:,} pieces to do without a Transpose")
    pieces = [b.transpose(piece, perm) for piece in b.split(x, axis, chunks(x.shape[axis], 1))]
    return b.contiguous(b.concat(pieces, perm.index(axis))).value


def _moves_alone(axis: int, perm: Shape) -> bool:
    others = [other for other in perm if other != axis]
    return others == sorted(others)
