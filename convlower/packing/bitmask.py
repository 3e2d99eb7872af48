"""The `bitmask` format: one bit for each weight, then the weights whose bit is set.

weights  5 0 0 0 7 0 0 2 0
payload  0b10010001 0b00000000 5 7 2
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convlower.errors import WeightFileError
from convlower.graph.ir import Array
from convlower.packing.tensor import Indices, Layout, WeightTensor, padded


def size(tensor: WeightTensor) -> int:
    zeros = sum(int(np.count_nonzero(is_zero)) for _, is_zero in tensor.blocks())
    return _mask_bytes(tensor.layout) + (tensor.values.size - zeros) * tensor.values.itemsize


def encode(tensor: WeightTensor) -> list[bytes]:
    masks, values = [], []
    for words, is_zero in tensor.word_blocks():
        kept = ~is_zero.ravel()
        masks.append(np.packbits(kept, bitorder="little").tobytes())
        values.append(words.compress(kept).tobytes())
    return [b"".join(masks).ljust(_mask_bytes(tensor.layout), b"\0"), *values]


def check(layout: Layout, payload: memoryview) -> None:
    mask_bytes = _mask_bytes(layout)
    if len(payload) < mask_bytes:
        raise WeightFileError(f"its shape needs a mask of {mask_bytes} bytes, but its payload has {len(payload)}")
    if int.from_bytes(payload[layout.size // 8 : mask_bytes], "little") >> layout.size % 8:
        raise WeightFileError("its mask has a bit set past the last weight")
    kept = int.from_bytes(payload[:mask_bytes], "little").bit_count()
    if len(payload) != mask_bytes + kept * layout.dtype.itemsize:
        raise WeightFileError(f"its mask has {kept} bits set, but {len(payload) - mask_bytes} bytes follow it")


def decode(layout: Layout, payload: memoryview) -> Iterator[tuple[slice, Indices, Array]]:
    mask = np.frombuffer(payload, np.uint8, count=_mask_bytes(layout))
    values = np.frombuffer(payload, layout.word, offset=mask.size)
    for filters in layout.blocks():
        start, stop = filters.start * layout.filter_size, filters.stop * layout.filter_size
        kept = np.unpackbits(mask[start // 8 :], count=stop - start, bitorder="little")
        positions = np.flatnonzero(kept.view(np.bool_))
        yield filters, positions, values[: positions.size]
        values = values[positions.size :]


def _mask_bytes(layout: Layout) -> int:
    return padded(layout.size, 8 * layout.dtype.itemsize) // 8
