"""Choosing and recording layouts for inputs and outputs whose shapes the target cannot take."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, astuple, dataclass
from math import prod
from typing import Literal

from convlower.errors import ModelError
from convlower.graph.ir import Shape
from convlower.graph.physical import fitting
from convlower.onnx_io.io_record import IO_KEY, Arrangement, arrangements, to_lowered, to_source
from convlower.onnx_io.stored import ModelLike, StoredModel

__all__ = ["IO_KEY", "IoLayout", "Layout", "io_layouts", "record_layouts", "to_lowered", "to_source"]

IoLayout = Literal["same-bytes", "frames"]


@dataclass(frozen=True)
class Layout(Arrangement):
    """`lowered = source.transpose(perm).reshape(shape)`."""

    @classmethod
    def candidates(cls, source_shape: Shape, style: IoLayout, fits: Callable[[Shape], bool]) -> list[Layout]:
        """The best first. There are none if the target takes the shape as it is, or no form of it."""
        rank = len(source_shape)
        if fits(source_shape) or rank < 4:
            return []
        same = [cls(source_shape, tuple(range(rank)), shape) for shape in fitting(source_shape, fits)]
        perm, (batch, *middle, rows, columns) = (0, *range(2, rank - 2), 1, rank - 2, rank - 1), source_shape
        frames = [cls(source_shape, perm, (n, batch // n * prod(middle), rows, columns)) for n in (batch, 1)]
        default = [each for each in same if each.shape[2:] == (prod(source_shape[2:-1]), columns)]
        ordered = [*frames, *same] if style == "frames" else [*default, *frames, *same]
        return [each for each in ordered if fits(each.shape)]

    def then(self, later: Layout) -> Layout:
        """This layout, followed by one that a second compile gave its result."""
        if later.perm != tuple(sorted(later.perm)):
            raise ModelError("its inputs and outputs were already rearranged; compile the original model instead")
        return Layout(self.source_shape, self.perm, later.shape)


def io_layouts(model: ModelLike | StoredModel) -> dict[str, Layout]:
    """The layouts of those inputs and outputs of a lowered model that changed shape."""
    return {name: Layout(*astuple(each)) for name, each in arrangements(model).items()}


def record_layouts(model: StoredModel, layouts: Mapping[str, Layout]) -> None:
    earlier = io_layouts(model)
    merged = earlier | {name: earlier[name].then(each) if name in earlier else each for name, each in layouts.items()}
    if merged:
        model.annotate(IO_KEY, json.dumps({name: asdict(each) for name, each in merged.items()}))
