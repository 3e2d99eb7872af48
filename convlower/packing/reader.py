"""Reading a .clw file. All of it is checked before any tensor is expanded."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convlower.errors import WeightFileError
from convlower.graph.ir import Array
from convlower.packing.container import (
    ALIGNMENT,
    CHECKSUM,
    CODECS,
    ENTRY,
    HEADER,
    MAGIC,
    MAX_BYTES,
    MAX_RANK,
    TYPES,
    VERSION,
    WeightFormat,
)
from convlower.packing.tensor import Indices, Layout, padded
from convlower.support.files import StrPath


@dataclass(frozen=True, eq=False)
class PackedTensor:
    """One tensor of a .clw file, still packed."""

    format: WeightFormat
    layout: Layout
    payload: memoryview

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layout.dtype

    @property
    def zero_points(self) -> Array | None:
        """None, a scalar, or one for each filter."""
        return self.layout.zero_points

    def nonzeros(self) -> tuple[Indices, Array]:
        """The ascending flat positions of the non-zero weights, and their values with no zero point taken off."""
        positions, values = [], []
        for filters, within_block, words in CODECS[self.format].decode(self.layout, self.payload):
            positions.append(within_block + filters.start * self.layout.filter_size)
            values.append(words)
        return np.concatenate(positions), np.concatenate(values).view(self.dtype)

    def dense(self) -> Array:
        """Every weight, in a new array."""
        rows = np.empty((self.layout.filters, self.layout.filter_size), self.dtype)
        for filters, positions, words in CODECS[self.format].decode(self.layout, self.payload):
            rows[filters] = self.layout.zeros(filters)[:, None]
            rows[filters].view(words.dtype).ravel()[positions] = words
        return rows.reshape(self.shape)


class _Entry(NamedTuple):
    name: str
    layout: Layout
    offset: int
    size: int


def read_packed(source: bytes | StrPath) -> dict[str, PackedTensor]:
    """The tensors of a .clw file, given as its bytes or its path, by initializer name."""
    if isinstance(source, bytes):
        with _about("cannot read the packed weights"):
            return _parse(source)
    with _about(f"cannot read {source}"):
        return _parse(_load(Path(source)))


def unpack(source: bytes | StrPath) -> dict[str, Array]:
    """The weights of a .clw file as arrays, by initializer name."""
    return {name: tensor.dense() for name, tensor in read_packed(source).items()}


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except WeightFileError as error:
        raise WeightFileError(f"{subject}: {error}") from None


def _load(path: Path) -> bytes:
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise WeightFileError("it is not a regular file")
        with path.open("rb") as file:
            _header(file.read(HEADER.size), size)  # A large file of another kind is refused unread.
        return path.read_bytes()
    except OSError as error:
        raise WeightFileError(error.strerror) from error


def _header(start: bytes, file_size: int) -> tuple[WeightFormat, int]:
    """The file's format and its number of tensors."""
    if not start.startswith(MAGIC):
        raise WeightFileError("it is not a .clw file")
    if file_size < HEADER.size + CHECKSUM.size:
        raise WeightFileError(f"it is cut short at {file_size} bytes")
    _, version, format_code, count, stated_size = HEADER.unpack_from(start)
    if version != VERSION:
        raise WeightFileError(f"it has format version {version}, and this convlower reads version {VERSION}")
    if file_size != stated_size:
        fault = "is cut short" if file_size < stated_size else "is too long"
        raise WeightFileError(f"it {fault}: it has {file_size} bytes, and its header says {stated_size}")
    if format_code >= len(CODECS):
        raise WeightFileError(f"its weight format {format_code} is unknown")
    return list(CODECS)[format_code], count


def _parse(data: bytes) -> dict[str, PackedTensor]:
    format, count = _header(data, len(data))
    body = memoryview(data)[: -CHECKSUM.size]
    if CHECKSUM.unpack_from(data, len(body)) != (zlib.crc32(body),):
        raise WeightFileError("it is damaged: its checksum does not match")

    entries, position = [], HEADER.size
    for number in range(count):
        with _about(f"index entry {number} of {count}"):
            entry, position = _entry(body, position)
        entries.append(entry)
    if (total := sum(entry.layout.nbytes for entry in entries)) > MAX_BYTES:
        raise WeightFileError(f"its tensors would unpack to {total} bytes, and the limit is {MAX_BYTES}")

    tensors: dict[str, PackedTensor] = {}
    for name, layout, offset, size in entries:
        with _about(f"tensor {name!r}"):
            if name in tensors:
                raise WeightFileError("another tensor has the same name")
            if offset != position:
                raise WeightFileError(f"its payload is said to start at byte {offset}, not {position}")
            payload = _take(body, offset, size)
            CODECS[format].check(layout, payload)
        tensors[name] = PackedTensor(format, layout, payload)
        position = padded(offset + size, ALIGNMENT)
    if position != len(body):
        raise WeightFileError(f"its tensors end at byte {position}, but its checksum is at byte {len(body)}")
    return tensors


def _entry(body: memoryview, start: int) -> tuple[_Entry, int]:
    """The index entry at `start`, and where the next one starts."""
    offset, size, point_count, name_bytes, type_code, rank = ENTRY.unpack(_take(body, start, ENTRY.size))
    if type_code not in TYPES:
        raise WeightFileError(f"its type {type_code} is unknown")
    if not 1 <= rank <= MAX_RANK:
        raise WeightFileError(f"its rank {rank} is not between 1 and {MAX_RANK}")
    dtype = TYPES[type_code]
    tail = struct.Struct(f"<{rank}I{name_bytes}s{point_count}s")
    *shape, name, points = tail.unpack(_take(body, start + ENTRY.size, tail.size))
    if 0 in shape:
        raise WeightFileError(f"its shape {shape} is empty")
    if points and (dtype.kind == "f" or point_count not in (1, shape[0])):
        raise WeightFileError(f"{point_count} zero points do not suit {shape[0]} filters of {dtype}")
    try:
        text = name.decode()
    except UnicodeDecodeError:
        raise WeightFileError("its name is not UTF-8") from None
    layout = Layout(tuple(shape), dtype, np.frombuffer(points, dtype).squeeze() if points else None)
    return _Entry(text, layout, offset, size), padded(start + ENTRY.size + tail.size, ALIGNMENT)


def _take(body: memoryview, start: int, size: int) -> memoryview:
    if start + size > len(body):
        raise WeightFileError("it runs past the end of the file")
    return body[start : start + size]
