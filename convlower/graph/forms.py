"""The forms that a tensor of any rank can take among the values that a target allows.

A `View` is one value read in another shape or order. A `Joined` is a concatenation that has not been carried out:
the frames of a clip, the samples of a batch, or the tiles of a long axis. Neither costs a node until it has to be
materialised.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

from convlower.geometry import consecutive
from convlower.graph.ir import UNKNOWN, Array, DType, QuantParams, Shape, Value, is_static

# A run of the tensor's elements: its length, and its step through the value's elements.
Factor = tuple[int, int]


@dataclass(frozen=True, slots=True)
class View:
    """`factors` walk the value in the tensor's order, outermost first. With none, the order is the value's own."""

    value: Value
    shape: Shape
    factors: tuple[Factor, ...] = ()

    @classmethod
    def of(cls, value: Value) -> View:
        return cls(value, (UNKNOWN,) if value.shape is None else value.shape)

    @property
    def dtype(self) -> DType:
        assert self.value.dtype is not None
        return self.value.dtype

    @property
    def quant(self) -> QuantParams | None:
        return self.value.quant

    @property
    def materialised(self) -> bool:
        """Whether the value is the tensor itself."""
        return not self.factors and (self.shape == self.value.shape or self.dynamic)

    @property
    def dynamic(self) -> bool:
        """Such a tensor has no lazy form: nothing is known of where its elements lie."""
        return not is_static(self.shape)

    def views(self) -> Iterator[View]:
        yield self

    def by_axis(self) -> list[list[Factor]] | None:
        """The factors of each axis; None where an axis begins or ends inside one."""
        pending = list(reversed(self.factors or [(prod(self.shape), 1)]))
        axes = []
        for size in self.shape:
            own: list[Factor] = []
            axes.append(own)
            while size > 1:
                length, step = pending.pop()
                if size % length and length % size:
                    return None
                if length > size:
                    pending.append((length // size, step))
                    length, step = size, step * (length // size)
                own.append((length, step))
                size //= length
        return axes

    def transposed(self, perm: Sequence[int]) -> View | None:
        """None where the axes cannot be told apart without moving the elements."""
        if (axes := self.by_axis()) is None:
            return None
        merged: list[Factor] = []
        for length, step in (factor for axis in perm for factor in axes[axis]):
            if merged and merged[-1][1] == length * step:
                length *= merged.pop()[0]
            merged.append((length, step))
        return View(self.value, tuple(self.shape[axis] for axis in perm), tuple(merged) if len(merged) > 1 else ())


@dataclass(frozen=True, slots=True)
class Joined:
    parts: tuple[Tensor, ...]
    axis: int
    shape: Shape
    tiles: bool = False  # The parts were cut to meet a limit. They stay apart even where the whole could be a value.

    @property
    def dtype(self) -> DType:
        return self.parts[0].dtype

    @property
    def quant(self) -> QuantParams | None:
        first = self.parts[0].quant
        return first if first is None or all(part.quant == first for part in self.parts) else None

    @property
    def materialised(self) -> bool:
        return False

    @property
    def dynamic(self) -> bool:
        return False

    @property
    def runs(self) -> list[range]:
        """Where each part lies along the axis."""
        return consecutive(part.shape[self.axis] for part in self.parts)

    def views(self) -> Iterator[View]:
        for part in self.parts:
            yield from part.views()


Tensor = View | Joined


def with_values(x: Tensor, replacement: Callable[[Value], Value]) -> Tensor:
    """The same form, of other values."""
    if isinstance(x, Joined):
        return Joined(tuple(with_values(part, replacement) for part in x.parts), x.axis, x.shape, x.tiles)
    return View(replacement(x.value), x.shape, x.factors)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def inverse(perm: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def storage_order(factors: Sequence[Factor]) -> tuple[Shape, Shape]:
    """The factors' lengths in the order in which they are stored, and the transposition from that to their own."""
    order = sorted(range(len(factors)), key=lambda index: -factors[index][1])
    return tuple(factors[index][0] for index in order), inverse(order)


def read_through(stored: Array, factors: Sequence[Factor], shape: Sequence[int]) -> Array:
    """The tensor that a View with these factors makes of an array."""
    dims, perm = storage_order(factors)
    return (stored.reshape(dims).transpose(perm) if factors else stored).reshape(shape)
