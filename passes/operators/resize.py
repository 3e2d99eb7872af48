"""Resize separates by axis: a 2-D Resize of the last two, and a step of its own for each other axis.

Each step is the same operator with the same attributes, so the runtime's coordinate arithmetic is not repeated here.
"""

from __future__ import annotations

from typing import Any

from convlower.build import Builder, Joined, Tensor
from convlower.build.layouts import around
from convlower.build.quantization import quantize_between_steps
from convlower.build.tiles import in_tiles
from convlower.errors import Decline
from convlower.graph.ir import Node, Shape
from convlower.rules import operator_pass

from .bands import Band
from .impulses import AxisResize
from .shapes import out_shape, require_no_computed_operands


@operator_pass("Resize")
def resize(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    (x,), shape, rank = xs, out_shape(node), len(xs[0].shape)
    attrs, scales, changed = _parsed(node)
    if shape == x.shape:
        return x
    last_two = [axis for axis in changed if axis >= max(rank - 2, 2)]
    steps = ([last_two] if last_two else []) + [[axis] for axis in changed if axis not in last_two]
    nearest = attrs.get("mode", "nearest") == "nearest"
    for axes in steps:
        step = _Step(b, attrs, axes, shape, scales)
        if nearest:
            picks_frames = isinstance(x, Joined) and axes == [x.axis]
            x = b.fake_quantize(step.picked(x) if picks_frames else step.applied(x), x.quant)
        elif axes is steps[-1]:
            x = step.applied(x)
        else:
            x = quantize_between_steps(b, step.applied(x), x.quant)
    return x


def resize_bands(node: Node, opset: int) -> dict[int, Band]:
    """What it does along each axis that it changes."""
    (attrs, scales, changed), before, after = _parsed(node), node.operands[0].shape or (), out_shape(node)
    return {
        axis: AxisResize(before[axis], after[axis], (scales or {}).get(axis), tuple(attrs.items()), opset).band()
        for axis in (changed if before != after else ())
    }


def _parsed(node: Node) -> tuple[dict[str, Any], dict[int, float] | None, list[int]]:
    """The attributes that hold for every axis, the scales if it has any, and the axes that it changes."""
    require_no_computed_operands(node)
    before, after = node.operands[0].shape or (), out_shape(node)
    attrs = {name: value for name, value in node.attrs.items() if name not in ("roi", "scales", "sizes", "axes")}
    if (
        attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        or attrs.pop("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        raise Decline("a Resize that crops, or keeps the aspect ratio, is not handled")
    axes = range(len(before))
    named = [axes[axis] for axis in node.attrs.get("axes") or axes]
    scales = dict(zip(named, node.attrs["scales"], strict=True)) if node.attrs.get("scales") else None
    return attrs, scales, [axis for axis in axes if after[axis] != before[axis] or (scales or {}).get(axis, 1) != 1]


class _Step:
    """The Resize of one axis, or of the last two."""

    def __init__(
        self, b: Builder, attrs: dict[str, Any], axes: list[int], goal: Shape, scales: dict[int, float] | None
    ):
        self._b, self._attrs, self._axes, self._goal, self._scales = b, attrs, axes, goal, scales

    def applied(self, x: Tensor) -> Tensor:
        b, first = self._b, self._axes[0]
        if isinstance(x, Joined) and x.axis not in self._axes:
            return b.rejoin(x, [self.applied(part) for part in x.parts])
        result = tuple(self._goal[axis] if axis in self._axes else size for axis, size in enumerate(x.shape))
        if result == x.shape and any(result[axis] > 1 for axis in self._axes):
            # The runtime copies a tensor whose shape stays, so this step would not resample it as the source does.
            raise Decline("one of its scales resamples an axis without changing its size")
        rows = first - 1 if 0 < first == len(x.shape) - 1 else first
        before, after = ((1, *around(each, rows)) for each in (x.shape, result))
        attrs = self._attrs | self._extent(after, {axis - rows + 2: axis for axis in self._axes})
        return b.reshape(in_tiles(b, "Resize", [b.reshape(b.contiguous(x), before)], after, attrs), result)

    def picked(self, x: Tensor) -> Tensor:
        """Nearest frames are the frames themselves. Resizing their numbers tells which."""
        (axis,) = self._axes
        scale = None if self._scales is None else self._scales[axis]
        opset = self._b.device.settings.source_opset
        along = AxisResize(x.shape[axis], self._goal[axis], scale, tuple(self._attrs.items()), opset)
        return self._b.take(x, axis, along.nearest_inputs().tolist())

    def _extent(self, shape: Shape, source_axes: dict[int, int]) -> dict[str, Any]:
        """Scales if the source gave scales: they need not be the ratio of the sizes, and coordinates come from them."""
        if self._scales is None:
            return {"sizes": shape}
        return {"scales": tuple(self._scales[source_axes[i]] if i in source_axes else 1.0 for i in range(4))}
