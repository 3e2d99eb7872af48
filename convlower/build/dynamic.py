"""Moving tensors of symbolic size, by spellings that hold for every size. Such a tensor is always materialised."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from convlower.build.nodes import move
from convlower.errors import NeedsSizes
from convlower.geometry import UNKNOWN, grown
from convlower.graph.forms import View, resized
from convlower.graph.ir import Shape

if TYPE_CHECKING:
    from convlower.build.builder import Builder

_TO_THE_END = 2**31 - 1


def reshape(b: Builder, x: View, shape: Shape) -> View:
    """Only an axis of size 1 can come or go."""
    if shape == x.shape:
        return x
    op = "Unsqueeze" if len(shape) > len(x.shape) else "Squeeze"
    short, long = sorted((x.shape, shape), key=len)
    for axis in range(len(long)):
        if long == (*short[:axis], 1, *short[axis:]):
            return View.of(move(b, op, [x.value], shape, axes=(axis,)))
    raise NeedsSizes


def transpose(b: Builder, x: View, perm: Shape) -> View:
    return View.of(move(b, "Transpose", [x.value], tuple(x.shape[axis] for axis in perm), perm=perm))


def crop(b: Builder, x: View, crops: Mapping[int, tuple[int, int]]) -> View:
    """Drop so many positions from the two ends of some axes. Slice counts a negative end from the back."""
    if not crops:
        return x
    shape = tuple(grown(size, -sum(crops.get(axis, ()))) for axis, size in enumerate(x.shape))
    starts = tuple(before for before, _ in crops.values())
    ends = tuple(-after or _TO_THE_END for _, after in crops.values())
    attrs = {"starts": starts, "ends": ends, "axes": tuple(crops), "steps": (1,) * len(crops)}
    return View.of(move(b, "Slice", [x.value], shape, **attrs))


def concat(b: Builder, parts: Sequence[View], axis: int) -> View:
    sizes = [part.shape[axis] for part in parts]
    shape = resized(parts[0].shape, axis, UNKNOWN if UNKNOWN in sizes else sum(sizes))
    return View.of(move(b, "Concat", [part.value for part in parts], shape, axis=axis))
