"""Inputs and outputs whose shapes the target cannot take, and the `convlower.io` record that describes them."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from math import prod
from typing import Literal

import numpy as np
from pydantic import TypeAdapter, ValidationError

from convlower.errors import InputError, ModelError
from convlower.graph.forms import inverse
from convlower.graph.ir import Array, Shape
from convlower.graph.physical import merges
from convlower.onnx_io.limits import MAX_RANK
from convlower.onnx_io.stored import ModelLike, StoredModel, load_model

IoLayout = Literal["same-bytes", "frames"]
IO_KEY = "convlower.io"


@dataclass(frozen=True)
class Layout:
    """`lowered = source.transpose(perm).reshape(shape)`."""

    source_shape: Shape
    perm: Shape
    shape: Shape

    @classmethod
    def choose(cls, source_shape: Shape, style: IoLayout, fits: Callable[[Shape], bool]) -> Layout | None:
        """None if the target takes the shape as it is, or no form of it."""
        rank = len(source_shape)
        if fits(source_shape) or rank < 4:
            return None
        same = [cls(source_shape, tuple(range(rank)), shape) for shape in merges(source_shape)]
        perm, (batch, *middle, rows, columns) = (0, *range(2, rank - 2), 1, rank - 2, rank - 1), source_shape
        frames = [cls(source_shape, perm, (n, batch // n * prod(middle), rows, columns)) for n in (batch, 1)]
        default = [each for each in same if each.shape[2:] == (prod(source_shape[2:-1]), columns)]
        ordered = [*frames, *same] if style == "frames" else [*default, *frames, *same]
        return next((each for each in ordered if fits(each.shape)), None)

    @property
    def permuted_shape(self) -> Shape:
        return tuple(self.source_shape[axis] for axis in self.perm)

    def lower(self, array: Array) -> Array:
        return np.ascontiguousarray(array.transpose(self.perm).reshape(self.shape))

    def restore(self, array: Array) -> Array:
        return np.ascontiguousarray(array.reshape(self.permuted_shape).transpose(inverse(self.perm)))

    def then(self, later: Layout) -> Layout:
        """This layout, followed by one that a second compile gave its result."""
        if later.perm != tuple(sorted(later.perm)):
            raise ModelError("its inputs and outputs were already rearranged; compile the original model instead")
        return Layout(self.source_shape, self.perm, later.shape)


_RECORD = TypeAdapter(dict[str, Layout])


def damaged_record(key: str, error: ValidationError) -> ModelError:
    first = error.errors()[0]
    place = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
    return ModelError(f"the model's {key} record is damaged{place}: {first['msg']}")


def io_layouts(model: ModelLike | StoredModel) -> dict[str, Layout]:
    """The layouts of those inputs and outputs of a lowered model that changed shape."""
    record = load_model(model).metadata.get(IO_KEY, "{}")
    try:
        layouts = _RECORD.validate_json(record, strict=True)
    except ValidationError as error:
        raise damaged_record(IO_KEY, error) from error
    for name, each in layouts.items():
        if (
            sorted(each.perm) != list(range(len(each.source_shape)))
            or max(len(each.perm), len(each.shape)) > MAX_RANK
            or min(each.shape + each.source_shape, default=1) < 1
            or prod(each.shape) != prod(each.source_shape)
        ):
            raise ModelError(f"the model's {IO_KEY} record is damaged: the entry of {name!r} does not add up")
    return layouts


def record_layouts(model: StoredModel, layouts: Mapping[str, Layout]) -> None:
    earlier = io_layouts(model)
    merged = earlier | {name: earlier[name].then(each) if name in earlier else each for name, each in layouts.items()}
    if merged:
        model.annotate(IO_KEY, json.dumps({name: asdict(each) for name, each in merged.items()}))


def to_lowered(model: ModelLike | StoredModel, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Arrays in the source's shapes, as the lowered `model` takes or gives them."""
    layouts = io_layouts(model)
    return {
        n: layouts[n].lower(_shaped(n, a, layouts[n].source_shape)) if n in layouts else a for n, a in arrays.items()
    }


def to_source(model: ModelLike | StoredModel, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Arrays of the lowered `model`, in the source's shapes."""
    layouts = io_layouts(model)
    return {n: layouts[n].restore(_shaped(n, a, layouts[n].shape)) if n in layouts else a for n, a in arrays.items()}


def _shaped(name: str, array: Array, shape: Shape) -> Array:
    if array.shape != shape:
        raise InputError(f"{name!r} must have shape {list(shape)}, not {list(array.shape)}")
    return array
