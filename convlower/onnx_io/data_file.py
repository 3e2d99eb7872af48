"""Weights that a model keeps in files of their own: where they may be read from, and how they are written.

onnx's reader refuses every link, and its writer appends to the file in place, so neither will do.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from onnx import TensorProto

from convlower.errors import InputError
from convlower.graph.ir import Array

_ALIGNMENT = 4096  # A page, so that a runtime can map each tensor.


def folders_of(model_file: Path) -> list[Path]:
    """Where a model's data belongs: beside the name given and, if that is a link, beside the file that it leads to."""
    as_named, real = Path(os.path.realpath(model_file.parent)), Path(os.path.realpath(model_file)).parent
    return [as_named] if as_named == real else [as_named, real]


def read(tensor: TensorProto, model_file: Path) -> tuple[bytes, Path]:
    """A tensor's bytes, and the real path of their file. A ValueError says why they cannot be had."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    path = _find(location, model_file)
    size = path.stat().st_size
    offset = int(entries.get("offset") or 0)
    length = int(entries.get("length") or size - offset)
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"they lie at bytes {offset} to {offset + length} of {location!r}, which has {size}")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length), path


def _find(location: str, model_file: Path) -> Path:
    """A model must not reach other files on the machine, whose bytes would then be copied into the result.

    Links are followed as far as the model's own link leads. The Hugging Face cache links both into one folder of blobs.
    """
    folders = folders_of(model_file)
    candidates = [folder / location for folder in folders]
    path = Path(os.path.realpath(next(filter(os.path.lexists, candidates), candidates[0])))
    if not any(map(path.is_relative_to, folders)):
        raise ValueError(f"their file {location!r} lies outside the model's folder")
    if not path.is_file():
        raise ValueError(f"their file {location!r} is missing; it belongs beside the model")
    return path


def name_for(model_file: Path, arrays: Iterable[Array]) -> str:
    """The data file's name. It holds a hash of the content, so a save never changes another model's data."""
    if not model_file.name.isprintable():
        raise InputError(f"a model with a data file needs a printable UTF-8 name, not {model_file.name!r}")
    digest = hashlib.sha256()
    for piece in content(arrays):
        digest.update(piece)
    name = f"{model_file.name}.{digest.hexdigest()[:16]}.data"
    # onnx takes two dots for a way out of the folder, and a leading '#' for data in memory.
    return re.sub(r"\.\.+", ".", name).lstrip("#")


def content(arrays: Iterable[Array]) -> Iterator[bytes | memoryview]:
    """The data file, piece by piece."""
    padding = 0
    for array in arrays:
        yield bytes(padding)
        yield np.ascontiguousarray(array).data
        padding = -array.nbytes % _ALIGNMENT


def point_into(location: str, tensors: Iterable[TensorProto], arrays: Iterable[Array]) -> None:
    """Make each tensor name its place in the `content` of these arrays."""
    offset = 0
    for tensor, array in zip(tensors, arrays, strict=True):
        point(tensor, location=location, offset=offset, length=array.nbytes)
        offset += array.nbytes + -array.nbytes % _ALIGNMENT


def point(tensor: TensorProto, **entries: object) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    tensor.ClearField("external_data")
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
