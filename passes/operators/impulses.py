"""What a Resize does along one axis. onnxruntime is asked, so that no mode's arithmetic is repeated here."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from convlower.errors import Decline
from convlower.geometry import ceil_div
from convlower.graph.ir import Array
from convlower.onnx_io.runtime import RunError, Session
from convlower.onnx_io.stored import StoredModel

from .bands import Band

_REACH = 3  # A cubic reads two inputs to each side of a coordinate, and that is rounded here.
_MOST_PROBED = 1 << 24  # Elements, of the impulses or of the answers to them.


class AxisResize(NamedTuple):
    inputs: int
    outputs: int
    scale: float | None  # If the Resize gives scales.
    attrs: tuple[tuple[str, Any], ...]
    opset: int

    def nearest_inputs(self) -> Array:
        """For each output. Resizing the inputs' numbers tells which."""
        (coordinates,) = self.resized(np.arange(self.inputs, dtype=np.float32)[None])
        return np.asarray(np.rint(coordinates), np.int64)

    def band(self) -> Band:
        return _band(self)

    def resized(self, rows: Array) -> Array:
        """A last axis is doubled too, since the runtime copies a tensor whose shape stays, whatever the scale."""
        if self.scale is None:
            inputs, extent = ["rows", "none", "none", "extent"], np.array((1, len(rows), self.outputs, 2), np.int64)
        else:
            inputs, extent = ["rows", "none", "extent"], np.array((1, 1, self.scale, 2), np.float32)
        graph = helper.make_graph([helper.make_node("Resize", inputs, ["y"], **dict(self.attrs))], "resize", [], [])
        model = StoredModel(helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)]))
        model.add_initializer("rows", rows[None, :, :, None])
        model.add_initializer("none", np.zeros(0, np.float32))
        model.add_initializer("extent", extent)
        try:
            return np.asarray(Session(model, ["y"], threads=1).run({})["y"][0, :, :, 0])
        except RunError as error:
            raise Decline(f"onnxruntime cannot run it: {error}") from error


@lru_cache(maxsize=16)
def _band(resize: AxisResize) -> Band:
    """The answers to combs of impulses, whose teeth are so far apart that no output reads two."""
    inputs, outputs, attrs = resize.inputs, resize.outputs, dict(resize.attrs)
    reach = 0 if attrs.get("mode", "nearest") == "nearest" else _REACH
    reach *= ceil_div(inputs, outputs) if attrs.get("antialias") else 1
    width = min(2 * reach + 1, inputs)
    if width * max(inputs, outputs) > _MOST_PROBED:
        raise Decline(f"an axis of {max(inputs, outputs):,} positions is too long to find its weights")
    combs = np.arange(inputs) % width == np.arange(width)[:, None]
    answers = resize.resized(combs.astype(np.float32))
    starts = (resize.nearest_inputs() - reach).clip(0, inputs - width)
    return Band(inputs, starts, np.take_along_axis(answers.T, (starts[:, None] + np.arange(width)) % width, axis=1))
