"""What the writer and the reader agree on: header, index, payloads, checksum."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, Literal, Protocol

import numpy as np

from convlower.graph.ir import Array
from convlower.packing import bitmask, dense, zero_run
from convlower.packing.tensor import Indices, Layout, WeightTensor

WeightFormat = Literal["dense", "zero_run", "bitmask"]


class Codec(Protocol):
    """How one format holds the weights of one tensor."""

    def size(self, tensor: WeightTensor) -> int:
        """The bytes that `encode` would give."""

    def encode(self, tensor: WeightTensor) -> list[bytes]:
        """The payload, in pieces."""

    def check(self, layout: Layout, payload: memoryview) -> None:
        """Raise WeightFileError unless `payload` decodes to `layout`. Memory follows the payload, not the shape."""

    def decode(self, layout: Layout, payload: memoryview) -> Iterator[tuple[slice, Indices, Array]]:
        """Yield each block of a checked payload: its filters, and the positions and words of its non-zero weights."""


MAGIC = b"\x89CLW"
VERSION = 1
ALIGNMENT = 4

HEADER = struct.Struct("<4sHHII")  # magic, version, format, tensors, file bytes
ENTRY = struct.Struct("<IIIHBB")  # payload offset, payload bytes, zero points, name bytes, type, rank
CHECKSUM = struct.Struct("<I")

# A format's code is its place here. A type's code is the one that ONNX gives it.
CODECS: dict[WeightFormat, Codec] = {"dense": dense, "zero_run": zero_run, "bitmask": bitmask}
TYPES: dict[int, np.dtype[Any]] = {1: np.dtype("<f4"), 2: np.dtype("u1"), 3: np.dtype("i1"), 10: np.dtype("<f2")}

MAX_BYTES = 2**32 - 1  # Of the file, and of all its tensors once unpacked.
MAX_RANK = 8
MAX_NAME_BYTES = 2**16 - 1
