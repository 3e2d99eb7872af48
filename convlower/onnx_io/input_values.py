"""`--input-value`: inputs that become constants, and the record of them that a result carries."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ValueInfoProto
from pydantic import BaseModel, ValidationError

from convlower.errors import InputError, ModelError
from convlower.graph.ir import UNKNOWN, Array, DType, Shape, conforms
from convlower.onnx_io.defaults import FIRST_IR_WITH_DEFAULTS
from convlower.onnx_io.inference import read_type
from convlower.onnx_io.io_record import damaged_record
from convlower.onnx_io.stored import StoredModel

InputValues = Mapping[str, ArrayLike]
VALUES_KEY = "convlower.input_values"
_VERSION = 1


class _Record(BaseModel):
    version: int
    inputs: dict[str, Any] = {}


def recorded_values(model: StoredModel) -> dict[str, Any]:
    """The values of the inputs that this model has lost, as numbers or nested lists."""
    if VALUES_KEY not in model.metadata:
        return {}
    try:
        record = _Record.model_validate_json(model.metadata[VALUES_KEY], strict=True)
    except ValidationError as error:
        raise damaged_record(VALUES_KEY, error) from error
    if record.version != _VERSION:
        raise ModelError(f"the model's {VALUES_KEY} record is of version {record.version}, not {_VERSION}")
    return record.inputs


def with_values(model: StoredModel, values: InputValues | None, shaped: Collection[str] | None = None) -> StoredModel:
    """The model with these inputs as constants. No node changes. `shaped` are the inputs that were given a shape."""
    if not values:
        return model
    model, record = model.fork(), recorded_values(model)
    declared = {info.name: info for info in model.skeleton.graph.input}
    for name, value in values.items():
        if name not in declared:
            raise InputError(f"--input-value: the model has no input {name!r}; its inputs are {list(declared)}")
        if shaped and name in shaped:
            raise InputError(f"{name!r} has both --input-shape and --input-value; a value has its own shape")
        data = _as_input(value, declared[name])
        _make_constant(model, name, data)
        record[name] = data.tolist()
    model.annotate(VALUES_KEY, json.dumps({"version": _VERSION, "inputs": record}))
    return model


def _make_constant(model: StoredModel, name: str, data: Array) -> None:
    graph = model.skeleton.graph
    _remove(graph.initializer, [each.name for each in graph.initializer], name)
    _remove(graph.sparse_initializer, [each.values.name for each in graph.sparse_initializer], name)
    if model.skeleton.ir_version >= FIRST_IR_WITH_DEFAULTS:  # Older files list their constants as inputs.
        _remove(graph.input, [each.name for each in graph.input], name)
    model.weights.pop(name, None)
    model.add_initializer(name, data)


def _remove(entries: Any, names: list[str], name: str) -> None:
    if name in names:
        del entries[names.index(name)]


def _as_input(value: ArrayLike, info: ValueInfoProto) -> Array:
    dtype, shape = read_type(info.type)
    if dtype is None or dtype.kind not in "fiub":
        raise InputError(f"--input-value: {info.name!r} is not a tensor of integers, booleans or ordinary floats")
    try:
        given = np.array(value, object)  # As Python's own numbers, which lose nothing.
    except ValueError as error:
        raise InputError(f"--input-value: the values of {info.name!r} do not make an array") from error
    numbers = [_number(each, dtype, info.name) for each in given.reshape(-1)]
    return np.array(numbers, dtype).reshape(_shape_for(given.shape, shape, info.name))


def _number(value: Any, dtype: DType, name: str) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    is_number = isinstance(value, int | float)
    if dtype.kind == "b":
        fits, wanted = is_number and value in (0, 1), "true, false, 1 or 0"
    elif dtype.kind == "f":
        most = float(np.finfo(dtype).max)
        fits, wanted = is_number and abs(value) <= most, f"numbers from {-most:g} to {most:g}"
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        fits, wanted = is_number and least <= value <= most and value % 1 == 0, f"whole numbers from {least} to {most}"
    if not fits or (isinstance(value, bool) and dtype.kind != "b"):
        raise InputError(f"--input-value: {name!r} is {dtype}, and takes {wanted}, not {value!r}")
    return value


def _shape_for(given: Shape, declared: Shape | None, name: str) -> Shape:
    """A flat list fills the declared shape. Its last symbolic axis takes up what is left, and any others are 1."""
    count = prod(given)
    if not count:
        raise InputError(f"--input-value: {name!r} is given no values")
    if declared is None or conforms(given, declared):
        return given
    sizes = ["?" if size == UNKNOWN else size for size in declared]
    if len(given) > 1:
        raise InputError(f"--input-value: {name!r} has shape {sizes}, not {list(given)}")
    shape = [1 if size == UNKNOWN else size for size in declared]
    open_axes, least = [axis for axis, size in enumerate(declared) if size == UNKNOWN], prod(shape)
    if open_axes and least:
        shape[open_axes[-1]] = count // least
    if prod(shape) != count:
        needed = f"{'a multiple of ' * bool(open_axes)}{least:,}"
        raise InputError(f"--input-value: {name!r} has shape {sizes}, so its values must number {needed}, not {count}")
    return tuple(shape)
