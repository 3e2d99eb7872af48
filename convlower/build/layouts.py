"""Reshaping and transposing, which cost nothing until a tensor has to be materialised."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

from convlower.build import dynamic
from convlower.build.nodes import emit_unchecked, move, move_constant
from convlower.build.permutations import permuted
from convlower.graph.forms import Joined, Tensor, View, inverse, read_through, storage_order
from convlower.graph.ir import Shape, Value
from convlower.graph.physical import axis_in, fitting
from convlower.profile import Limit
from convlower.profile.limit import ANY

if TYPE_CHECKING:
    from convlower.build.builder import Builder


def reshape(b: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """One size may be -1, which takes what is left."""
    if isinstance(x, View) and x.dynamic:
        return dynamic.reshape(b, x, tuple(shape))
    shape = tuple(size if size != -1 else prod(x.shape) // -prod(shape) for size in shape)
    if shape == x.shape:
        return x
    if isinstance(x, View):
        return View(x.value, shape, x.factors)
    # Parts stay apart as long as their axis does.
    outer, size = prod(x.shape[: x.axis]), x.shape[x.axis]
    for axis in range(len(shape)):
        if prod(shape[:axis]) == outer and shape[axis] == size:
            parts = [reshape(b, part, (*shape[:axis], part.shape[x.axis], *shape[axis + 1 :])) for part in x.parts]
            return b.rejoin(x, parts, axis)
    return reshape(b, contiguous(b, x), shape)


def transpose(b: Builder, x: Tensor, perm: Sequence[int]) -> Tensor:
    if isinstance(x, Joined):
        return b.rejoin(x, [transpose(b, part, perm) for part in x.parts], list(perm).index(x.axis))
    if x.dynamic:
        return dynamic.transpose(b, x, tuple(perm))
    return x.transposed(perm) or transpose(b, contiguous(b, x), perm)


def contiguous(b: Builder, x: Tensor) -> View:
    """The tensor as one value whose elements are in the tensor's order, whatever that value's shape."""
    if isinstance(x, Joined):
        return contiguous(b, b.concat_now(x.parts, x.axis))
    if not x.factors:
        return x
    if x.value.constant:
        return View(move_constant(b, x.value, lambda data: read_through(data, x.factors, [-1])), x.shape)
    return View(permuted(b, x), x.shape)


def value(b: Builder, x: Tensor, shape: Shape | None = None) -> Value:
    """The tensor as a value of its own shape, or of another with the same elements."""
    if isinstance(x, View) and x.dynamic:
        return dynamic.reshape(b, x, x.shape if shape is None else shape).value
    wanted, held = x.shape if shape is None else shape, contiguous(b, x).value
    if held.shape == wanted:
        return held
    if held.constant:
        return move_constant(b, held, lambda data: data.reshape(wanted))
    return move(b, "Reshape", [held], wanted, shape=wanted)


def materialise(b: Builder, x: Tensor) -> Value:
    """`value`, even where the target cannot take the shape or has no Reshape: for a node that stays as it was."""
    if isinstance(x, View) and x.materialised:
        return x.value
    if b.device.fits(x.shape) and b.device.op_limits("Reshape"):
        return value(b, x)
    held = contiguous(b, x).value
    return held if held.shape == x.shape else emit_unchecked(b, "Reshape", [held], x.shape, shape=x.shape)


def settle(b: Builder, x: Tensor) -> Tensor:
    """Materialise the tensor, unless the target cannot hold it as it is."""
    if x.materialised or not b.device.holds(x.shape):
        return x
    return View.of(value(b, x))


def physical_shapes(b: Builder, shape: Shape, *preferred: Shape | None) -> Iterator[Shape]:
    """The shapes in which the target can hold a tensor of `shape`."""
    yield from (each for each in preferred if each is not None and b.device.fits(each))
    yield from fitting(shape, b.device.fits)


def around(shape: Shape, axis: int) -> Shape:
    """Three axes: all before `axis` merged, the axis itself, and all after it merged."""
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])


def physical_axis(
    b: Builder, shape: Shape, axis: int, preferred: Shape | None, whole: bool, allowed: Limit = ANY
) -> tuple[Shape, int] | None:
    """A physical shape, and the allowed axis of it that starts with `axis` or, if `whole`, is just that."""
    for physical in physical_shapes(b, shape, shape if len(shape) <= 4 else None, preferred):
        at = axis_in(physical, shape, axis, whole)
        if at is not None and (len(physical) != 4 or at in allowed):
            return physical, at
    return None


@dataclass(frozen=True)
class Storage:
    """How a permuted View is stored. Working on it in that order saves putting it in its own."""

    lengths: tuple[Shape, ...]  # The pieces that each axis breaks into.
    order: Shape  # In which all those pieces are stored.

    @classmethod
    def of(cls, x: Tensor) -> Storage | None:
        if not isinstance(x, View) or not x.factors or (axes := x.by_axis()) is None:
            return None
        axes = [factors or [(1, prod(x.shape))] for factors in axes]
        _, perm = storage_order([factor for factors in axes for factor in factors])
        return cls(tuple(tuple(length for length, _ in factors) for factors in axes), inverse(perm))

    def position(self, axis: int) -> int | None:
        """Where an axis that is stored in one piece lies."""
        if len(self.lengths[axis]) > 1:
            return None
        return self.order.index(sum(map(len, self.lengths[:axis])))

    def enter(self, b: Builder, x: Tensor) -> Tensor:
        """`x` in this order. Each of its axes is as long as the stored tensor's, or of size 1."""
        pieces: list[int] = []
        for size, lengths in zip(x.shape, self.lengths, strict=True):
            pieces += lengths if size == prod(lengths) else (1,) * len(lengths)
        return transpose(b, reshape(b, x, pieces), self.order)

    def leave(self, b: Builder, x: Tensor) -> Tensor:
        """The inverse of `enter`, for a result whose sizes may have changed."""
        pieces = transpose(b, x, inverse(self.order))
        sizes = iter(pieces.shape)
        return reshape(b, pieces, [prod(next(sizes) for _ in lengths) for lengths in self.lengths])


def stored_axis(b: Builder, x: Tensor, axis: int) -> tuple[Storage, int] | None:
    """For a permuted tensor that the target cannot hold as it is: its storage, and where `axis` lies in that."""
    storage = None if b.device.holds(x.shape) else Storage.of(x)
    at = None if storage is None else storage.position(axis)
    return None if storage is None or at is None else (storage, at)
