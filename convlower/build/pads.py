"""Padding tensors of any rank."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convlower.build import dynamic
from convlower.build.concats import grown_storage
from convlower.build.layouts import physical_axis, physical_shapes, stored_axis
from convlower.build.nodes import dequantize, move
from convlower.build.trials import most_on_npu
from convlower.geometry import grown
from convlower.graph.forms import Joined, Tensor, View, resized
from convlower.graph.ir import Shape, Value
from convlower.profile import Limit

if TYPE_CHECKING:
    from convlower.build.builder import Builder

Sides = tuple[int, int]
_FIRST_WRAP_OPSET = 19


class _Border(NamedTuple):
    mode: Any  # ONNX and NumPy have the same names for them.
    fill: float


def pad(b: Builder, x: Tensor, pads: Mapping[int, Sides], mode: str = "constant", fill: float = 0) -> Tensor:
    """Add to both ends of some axes. A negative pad crops."""
    border = _Border(mode, fill)
    added = {axis: (max(begin, 0), max(end, 0)) for axis, (begin, end) in pads.items() if max(begin, end) > 0}
    crops = {axis: (max(-begin, 0), max(-end, 0)) for axis, (begin, end) in pads.items() if min(begin, end) < 0}
    if isinstance(x, View) and x.dynamic:
        return dynamic.crop(b, View.of(_pad_node(b, x, added, border)) if added else x, crops)
    # Cropping first moves less, unless a crop reaches into the padding at the other end.
    if all(sum(sides) < x.shape[axis] for axis, sides in crops.items()):
        return _extended(b, _cropped(b, x, crops), added, border)
    return _cropped(b, _extended(b, x, added, border), crops)


def _cropped(b: Builder, x: Tensor, crops: Mapping[int, Sides]) -> Tensor:
    return b.slice(x, {axis: range(begin, x.shape[axis] - end) for axis, (begin, end) in crops.items()})


def _extended(b: Builder, x: Tensor, pads: Mapping[int, Sides], border: _Border) -> Tensor:
    """Each spelling takes no more nodes than the next."""
    if not pads:
        return x
    if isinstance(x, Joined) and x.axis not in pads:
        return b.rejoin(x, [_extended(b, part, pads, border) for part in x.parts])
    spellings = (_all_axes_at_once, _maps_first, _first_axis_by_pad, _first_axis_by_concat)
    return most_on_npu(b, [partial(spelling, x=x, pads=pads, border=border) for spelling in spellings])


def _all_axes_at_once(b: Builder, x: Tensor, pads: Mapping[int, Sides], border: _Border) -> Tensor | None:
    allowed = _paddable_axes(b, border)
    if b.device.holds(x.shape) and b.device.holds(_padded_shape(x.shape, pads)) and all(at in allowed for at in pads):
        return View.of(_pad_node(b, View.of(b.value(x)), pads, border))
    return None


def _paddable_axes(b: Builder, border: _Border) -> Limit:
    limits = b.device.op_limits("Pad")
    exists = border.mode != "wrap" or b.device.settings.opset >= _FIRST_WRAP_OPSET
    if limits is None or not exists or (limits.modes is not None and border.mode not in limits.modes):
        return Limit(())
    return limits.axis


def _maps_first(b: Builder, x: Tensor, pads: Mapping[int, Sides], border: _Border) -> Tensor | None:
    """Rows and columns take one Pad together, with all other axes as channels."""
    rows, columns = len(x.shape) - 2, len(x.shape) - 1
    if isinstance(x, Joined) or x.factors or rows not in pads or columns not in pads:
        return None
    maps, own = (1, prod(x.shape[:rows]), *x.shape[rows:]), {2: pads[rows], 3: pads[columns]}
    padded = _padded_shape(maps, own)
    if not all(axis in _paddable_axes(b, border) for axis in own) or not b.device.fits(padded):
        return None
    y = View(_pad_node(b, View.of(b.value(x, maps)), own, border), x.shape[:rows] + padded[2:])
    return _extended(b, y, {axis: sides for axis, sides in pads.items() if axis < rows}, border)


def _first_axis_by_pad(b: Builder, x: Tensor, pads: Mapping[int, Sides], border: _Border) -> Tensor | None:
    """A Pad of the value as it is stored, for a tensor that the target cannot hold as it is."""
    (axis, sides), *others = pads.items()
    y = None
    if stored := stored_axis(b, x, axis):
        storage, at = stored
        y = storage.leave(b, _extended(b, storage.enter(b, x), {at: sides}, border))
    elif isinstance(x, View) and not b.device.holds(x.shape):
        y = _pad_physically(b, x, axis, sides, border)
    return y and _extended(b, y, dict(others), border)


def _first_axis_by_concat(b: Builder, x: Tensor, pads: Mapping[int, Sides], border: _Border) -> Tensor:
    (axis, sides), *others = pads.items()
    if border.mode == "constant":
        before, after = ([_filled(b, x, resized(x.shape, axis, size), border.fill)] if size else [] for size in sides)
        y = b.concat([*before, x, *after], axis)
    else:
        y = b.take(x, axis, np.pad(np.arange(x.shape[axis]), sides, border.mode).tolist())
    return _extended(b, y, dict(others), border)


def _pad_physically(b: Builder, x: View, axis: int, sides: Sides, border: _Border) -> Tensor | None:
    """A constant border may lie on an axis that is merged with later ones. Other modes would mix those in."""
    shape = _padded_shape(x.shape, {axis: sides})
    preferred = grown_storage(x, axis, shape[axis])
    found = physical_axis(b, shape, axis, preferred, border.mode != "constant", _paddable_axes(b, border))
    if found is None or _paddable_axes(b, border) == Limit(()):
        return None
    physical, at = found
    merged = physical[at] // shape[axis]
    value = b.value(x, resized(physical, at, x.shape[axis] * merged))
    return View(_pad_node(b, View.of(value), {at: (sides[0] * merged, sides[1] * merged)}, border), shape)


def _filled(b: Builder, like: Tensor, shape: Shape, fill: float) -> Tensor:
    """A constant of `like`'s type, and quantized as it is."""
    physical, quant = next(physical_shapes(b, shape), (prod(shape),)), like.quant
    if quant is None:
        return View(b.constant(np.full(physical, fill, like.dtype), name="fill"), shape)
    bounds = np.iinfo(quant.dtype)
    level = np.clip(np.rint(fill / quant.scale) + quant.zero, bounds.min, bounds.max)
    integers = b.constant(np.full(physical, level, quant.dtype), name="fill")
    return View(dequantize(b, integers, quant, like.dtype), shape)


def _padded_shape(shape: Shape, pads: Mapping[int, Sides]) -> Shape:
    return tuple(grown(size, sum(pads.get(axis, ()))) for axis, size in enumerate(shape))


def _pad_node(b: Builder, x: View, pads: Mapping[int, Sides], border: _Border) -> Value:
    begins, ends = zip(*(pads.get(axis, (0, 0)) for axis in range(len(x.shape))), strict=True)
    attrs = {"pads": begins + ends, "mode": border.mode} | ({"value": border.fill} if border.fill else {})
    return move(b, "Pad", [x.value], _padded_shape(x.shape, pads), **attrs)
