"""Resize separates by axis: a 2-D Resize of the last two, and a step of its own for each other axis.

Each step is the same operator with the same attributes, so the runtime's coordinate arithmetic is not repeated here.
"""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
from onnx import helper

from convlower.build import Builder, Joined, Tensor, View
from convlower.build.quantization import quantize_between_steps
from convlower.errors import Decline
from convlower.graph.ir import Node, Shape
from convlower.onnx_io.runtime import RunError, Session
from convlower.onnx_io.stored import StoredModel
from convlower.rules import operator_pass

from .shapes import all_known, out_shape


@operator_pass("Resize")
def resize(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    all_known(node)
    (x,), shape, rank = xs, out_shape(node), len(xs[0].shape)
    attrs = {name: value for name, value in node.attrs.items() if name not in ("roi", "scales", "sizes", "axes")}
    if (
        attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        or attrs.pop("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        raise Decline("a Resize that crops, or keeps the aspect ratio, is not handled")
    named = [axis % rank for axis in node.attrs.get("axes") or range(rank)]
    scales = dict(zip(named, node.attrs["scales"], strict=True)) if node.attrs.get("scales") else None
    changed = [axis for axis in range(rank) if shape[axis] != x.shape[axis] or (scales and scales.get(axis, 1) != 1)]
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


class _Step:
    """The Resize of one axis, or of the last two."""

    def __init__(
        self, b: Builder, attrs: dict[str, Any], axes: list[int], goal: Shape, scales: dict[int, float] | None
    ):
        self._b, self._attrs, self._axes, self._goal, self._scales = b, attrs, axes, goal, scales

    def applied(self, x: Tensor) -> Tensor:
        b, first = self._b, self._axes[0]
        if isinstance(x, Joined) and x.axis not in self._axes:
            return b.concat([self.applied(part) for part in x.parts], x.axis)
        result = tuple(self._goal[axis] if axis in self._axes else size for axis, size in enumerate(x.shape))
        rows = first - 1 if first == len(x.shape) - 1 else first
        before, after = ((1, prod(each[:rows]), each[rows], prod(each[rows + 1 :])) for each in (x.shape, result))
        attrs = self._attrs | self._extent(after, {axis - rows + 2: axis for axis in self._axes})
        return View(b.emit("Resize", [b.value(x, before)], after, **attrs), result)

    def picked(self, x: Tensor) -> Tensor:
        """Nearest frames are the frames themselves. Resizing their numbers tells which."""
        (axis,) = self._axes
        numbers = np.arange(x.shape[axis], dtype=np.float32).reshape(1, 1, -1, 1)
        ((name, extent),) = self._extent((1, 1, self._goal[axis], 1), {2: axis}).items()
        inputs = ["numbers", "none", "scales"] if name == "scales" else ["numbers", "none", "none", "sizes"]
        graph = helper.make_graph([helper.make_node("Resize", inputs, ["picks"], **self._attrs)], "picks", [], [])
        model = StoredModel(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", self._b.device.settings.source_opset)])
        )
        model.add_initializer("numbers", numbers)
        model.add_initializer("none", np.zeros(0, np.float32))
        model.add_initializer(name, np.array(extent, np.float32 if name == "scales" else np.int64))
        try:
            picks = Session(model, ["picks"], threads=1).run({})["picks"]
        except RunError as error:
            raise Decline(f"onnxruntime cannot run it: {error}") from error
        return self._b.take(x, axis, picks.astype(int).ravel().tolist())

    def _extent(self, shape: Shape, source_axes: dict[int, int]) -> dict[str, Any]:
        """Scales if the source gave scales: they need not be the ratio of the sizes, and coordinates come from them."""
        if self._scales is None:
            return {"sizes": shape}
        return {"scales": tuple(self._scales[source_axes[i]] if i in source_axes else 1.0 for i in range(4))}
