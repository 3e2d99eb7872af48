"""Reading the `convlower.io` record, which tells a host how to arrange a lowered model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
from pydantic import TypeAdapter, ValidationError

from convlower.errors import InputError, ModelError
from convlower.graph.ir import Array, Shape
from convlower.onnx_io.limits import MAX_RANK
from convlower.onnx_io.stored import ModelLike, StoredModel, load_model

IO_KEY = "convlower.io"


@dataclass(frozen=True)
class Arrangement:
    """`lowered = source.transpose(perm).reshape(shape)`."""

    source_shape: Shape
    perm: Shape
    shape: Shape

    @property
    def permuted_shape(self) -> Shape:
        return tuple(self.source_shape[axis] for axis in self.perm)

    def lower(self, array: Array) -> Array:
        return np.ascontiguousarray(array.transpose(self.perm).reshape(self.shape))

    def restore(self, array: Array) -> Array:
        return np.ascontiguousarray(array.reshape(self.permuted_shape).transpose(np.argsort(self.perm)))


_RECORD = TypeAdapter(dict[str, Arrangement])


def damaged_record(key: str, error: ValidationError) -> ModelError:
    first = error.errors()[0]
    place = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
    return ModelError(f"the model's {key} record is damaged{place}: {first['msg']}")


def arrangements(model: ModelLike | StoredModel) -> dict[str, Arrangement]:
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


def to_lowered(model: ModelLike | StoredModel, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Arrays in the source's shapes, as the lowered `model` takes or gives them."""
    layouts = arrangements(model)
    return {
        n: layouts[n].lower(_shaped(n, a, layouts[n].source_shape)) if n in layouts else a for n, a in arrays.items()
    }


def to_source(model: ModelLike | StoredModel, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Arrays of the lowered `model`, in the source's shapes."""
    layouts = arrangements(model)
    return {n: layouts[n].restore(_shaped(n, a, layouts[n].shape)) if n in layouts else a for n, a in arrays.items()}


def _shaped(name: str, array: Array, shape: Shape) -> Array:
    if array.shape != shape:
        raise InputError(f"{name!r} must have shape {list(shape)}, not {list(array.shape)}")
    return array
