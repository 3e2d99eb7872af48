"""Elementwise operators, applied to tensors in whatever form they have."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

from convlower.build.layouts import Storage, physical_shapes
from convlower.build.trials import most_on_npu
from convlower.geometry import chunks
from convlower.graph.forms import Joined, Tensor, View
from convlower.graph.ir import DType, Shape, Value, is_static
from convlower.graph.physical import labels_in

if TYPE_CHECKING:
    from convlower.build.builder import Builder

Compute = Callable[[list[Value], Shape], Value]  # Gets values that line up, and the shape that they broadcast to.


def one_operator(b: Builder, op: str, *operands: Tensor | float, dtype: DType | None = None, **attrs: Any) -> Tensor:
    """That very operator, with NumPy's broadcasting."""
    return broadcast(b, as_tensors(b, operands), lambda values, shape: b.emit(op, values, shape, dtype, **attrs))


def as_tensors(b: Builder, operands: Sequence[Tensor | float]) -> list[Tensor]:
    """A number takes the type of the first tensor."""
    like = next(x for x in operands if isinstance(x, View | Joined))
    return [x if isinstance(x, View | Joined) else View.of(b.constant(x, like.dtype)) for x in operands]


def broadcast(b: Builder, xs: Sequence[Tensor], compute: Compute) -> Tensor:
    """Call `compute` on values that line up as `xs` do, while moving as little as can be."""
    rank = max(len(x.shape) for x in xs)
    shapes = [(1,) * (rank - len(x.shape)) + x.shape for x in xs]
    shape = tuple(max((size for size in sizes if size != 1), default=1) for sizes in zip(*shapes, strict=True))
    if any(x.dynamic for x in xs) or (all(x.materialised for x in xs) and b.device.holds(shape)):
        return _directly(b, xs, shape, compute)
    xs = [x if _is_scalar(x) else b.reshape(x, own) for x, own in zip(xs, shapes, strict=True)]
    large = [x for x in xs if x.shape == shape and not (isinstance(x, View) and x.value.constant)]
    if joined := _parts_to_follow(xs, large):
        return b.rejoin(joined, _run_by_run(b, xs, joined.axis, joined.runs, compute))
    if any(isinstance(x, Joined) for x in xs):
        return broadcast(b, [b.contiguous(x) if isinstance(x, Joined) else x for x in xs], compute)
    if storage := _storage_to_follow(b, large):
        return storage.leave(b, broadcast(b, [x if _is_scalar(x) else storage.enter(b, x) for x in xs], compute))
    views = [b.contiguous(x) for x in xs]
    if result := _physically(b, views, shapes, shape, compute):
        return result
    # The operands' broadcast patterns alternate too often for four axes, so one axis is taken apart.
    axis = min((each for each in range(rank) if shape[each] > 1), key=shape.__getitem__)
    return b.concat(_run_by_run(b, views, axis, chunks(shape[axis], 1), compute), axis)


def _directly(b: Builder, xs: Sequence[Tensor], shape: Shape, compute: Compute) -> Tensor:
    values = [b.value(x) for x in xs]
    result = compute(values, shape)
    if not is_static(shape) and any(value.shape is None for value in values):
        result.shape = None  # Not even its rank is known.
    return View.of(result)


def _parts_to_follow(operands: Sequence[Tensor], large: Sequence[Tensor]) -> Joined | None:
    """The operand whose parts to work on. Large ones are cut to match samples, frames or tiles, but no other pieces."""
    joined = sorted((x for x in operands if isinstance(x, Joined)), key=lambda x: len(x.parts))
    for x in joined:
        frames = len(x.parts) == x.shape[x.axis] and sum(size > 1 for size in x.shape) > 3
        if x.axis == 0 or frames or x.tiles:
            return x
    for x in joined:
        if all(isinstance(other, Joined) and (other.axis, other.runs) == (x.axis, x.runs) for other in large):
            return x
    return None


def _storage_to_follow(b: Builder, large: Sequence[Tensor]) -> Storage | None:
    """The first large operand's order, unless another is in order already and the target can hold that."""
    views = [x for x in large if isinstance(x, View)]
    if not views or (b.device.holds(views[0].shape) and any(not x.factors for x in views)):
        return None
    return Storage.of(views[0])


def _run_by_run(b: Builder, xs: Sequence[Tensor], axis: int, runs: Sequence[range], compute: Compute) -> list[Tensor]:
    pieces = [[x] * len(runs) if _is_scalar(x) or x.shape[axis] == 1 else b.split(x, axis, runs) for x in xs]
    return [broadcast(b, operands, compute) for operands in zip(*pieces, strict=True)]


def _physically(
    b: Builder, views: Sequence[View], shapes: Sequence[Shape], shape: Shape, compute: Compute
) -> Tensor | None:
    """In a physical shape that merges only axes along which the same operands vary."""
    varying = [tuple(own[axis] > 1 for own in shapes) for axis in range(len(shape))]
    held = [view.value.shape for view in views if view.shape == shape and not view.value.constant]
    labelled = ((each, labels_in(each, shape, varying)) for each in physical_shapes(b, shape, *held))
    usable = {physical: labels for physical, labels in labelled if labels is not None}
    if not usable:
        return None

    def lined_up(b: Builder, physical: Shape) -> tuple[list[Value], Shape]:
        shapes = (_operand_shape(view, index, physical, usable[physical]) for index, view in enumerate(views))
        return list(map(b.value, views, shapes)), physical

    # Where the operands are held in different shapes, the NPU may be able to reshape only one of them.
    rivals = [each for each in usable if each in held] or list(usable)[:1]
    spellings = [partial(lined_up, physical=each) for each in rivals]
    return View(compute(*(most_on_npu(b, spellings) if rivals[1:] else lined_up(b, rivals[0]))), shape)


def _operand_shape(view: View, index: int, physical: Shape, labels: Sequence[Hashable]) -> Shape:
    # If the result has one element, the operands may all be scalars, and one of them must give it its rank.
    if _is_scalar(view) and (index > 0 or prod(physical) > 1):
        return view.shape if len(view.shape) <= 1 else (1,)
    varies = (isinstance(label, tuple) and label[index] for label in labels)
    return tuple(size if own else 1 for size, own in zip(physical, varies, strict=True))


def _is_scalar(x: Tensor) -> bool:
    return isinstance(x, View) and x.value.constant and prod(x.shape) == 1
