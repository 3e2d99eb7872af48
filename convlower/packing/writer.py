"""Writing a .clw file."""

from __future__ import annotations

import struct
import zlib
from collections import Counter
from collections.abc import Iterable

from convlower.errors import InputError
from convlower.packing.container import (
    ALIGNMENT,
    CHECKSUM,
    CODECS,
    ENTRY,
    HEADER,
    MAGIC,
    MAX_BYTES,
    MAX_NAME_BYTES,
    MAX_RANK,
    TYPES,
    VERSION,
    Codec,
    WeightFormat,
)
from convlower.packing.tensor import WeightTensor, pad, padded

_TYPE_CODES = {dtype: code for code, dtype in TYPES.items()}


def packed_size(tensor: WeightTensor, format: WeightFormat) -> int:
    """The bytes of the tensor's payload, without building it. Any type has a size, even one that `pack` refuses."""
    codec = _codec(format)
    return codec.size(tensor) if tensor.values.size else 0


def pack(tensors: Iterable[WeightTensor], format: WeightFormat) -> bytes:
    """The .clw file that holds `tensors`, in the order given. A -0.0 is a zero, and is read back as 0.0."""
    codec = _codec(format)
    tensors = list(tensors)
    _check_packable(tensors)

    offset = HEADER.size + sum(len(_entry(tensor, 0, 0)) for tensor in tensors)
    index, payloads = [], []
    for tensor in tensors:
        pieces = codec.encode(tensor)
        size = sum(map(len, pieces))
        end = padded(offset + size, ALIGNMENT)
        if end + CHECKSUM.size > MAX_BYTES:
            raise InputError(f"cannot pack the weights: as {format} they exceed a file's limit of {MAX_BYTES} bytes")
        index.append(_entry(tensor, offset, size))
        payloads += [*pieces, bytes(end - offset - size)]
        offset = end

    header = HEADER.pack(MAGIC, VERSION, list(CODECS).index(format), len(tensors), offset + CHECKSUM.size)
    parts = [header, *index, *payloads]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([*parts, CHECKSUM.pack(checksum)])


def _codec(format: WeightFormat) -> Codec:
    if format not in CODECS:
        raise InputError(f"unknown weight format {format!r}; the formats are {', '.join(CODECS)}")
    return CODECS[format]


def _check_packable(tensors: list[WeightTensor]) -> None:
    uses = Counter(tensor.name for tensor in tensors)
    for tensor in tensors:
        values = tensor.values
        if values.dtype not in _TYPE_CODES:
            reason = f"its type is {values.dtype}, and a .clw file holds {', '.join(map(str, _TYPE_CODES))}"
        elif values.dtype.kind == "f" and tensor.zero_points is not None:
            reason = f"it has zero points, and its type is {values.dtype}"
        elif values.size == 0 or values.ndim > MAX_RANK:
            reason = f"its shape {list(values.shape)} is empty or has more than {MAX_RANK} axes"
        elif len(tensor.name.encode()) > MAX_NAME_BYTES:
            reason = f"its name is longer than {MAX_NAME_BYTES} bytes"
        elif uses[tensor.name] > 1:
            reason = "another tensor has the same name"
        else:
            continue
        raise InputError(f"cannot pack tensor {tensor.name!r}: {reason}")
    if (total := sum(tensor.values.nbytes for tensor in tensors)) > MAX_BYTES:
        raise InputError(f"cannot pack {total} bytes of weights: the limit is {MAX_BYTES}")


def _entry(tensor: WeightTensor, offset: int, size: int) -> bytes:
    values, name = tensor.values, tensor.name.encode()
    zero_points = b"" if tensor.zero_points is None else tensor.zero_points.tobytes()
    fields = ENTRY.pack(offset, size, len(zero_points), len(name), _TYPE_CODES[values.dtype], values.ndim)
    return pad(fields + struct.pack(f"<{values.ndim}I", *values.shape) + name + zero_points, ALIGNMENT)
