"""A model's bytes, piece by piece. Serialising it whole would copy its weights three times."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import onnx

from convlower.graph.ir import Array

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # Field numbers in onnx.proto.


def model_bytes(skeleton: onnx.ModelProto, weights: Mapping[str, Array]) -> Iterator[bytes]:
    """What `SerializeToString` would give if the named initializers held these arrays."""
    tensors: list[tuple[bytes, Array | None]] = []
    for tensor in skeleton.graph.initializer:
        if (data := weights.get(tensor.name)) is None:
            start = tensor.SerializeToString()
        else:
            start = _around(tensor, _RAW_DATA)[0] + _key(_RAW_DATA, data.nbytes)
        tensors.append((_key(_INITIALIZER, len(start) + _size(data)) + start, data))
    (model_start, model_end), (graph_start, graph_end) = (
        _around(skeleton, _GRAPH),
        _around(skeleton.graph, _INITIALIZER),
    )
    graph_size = len(graph_start) + sum(len(start) + _size(data) for start, data in tensors) + len(graph_end)
    yield model_start + _key(_GRAPH, graph_size) + graph_start
    for start, data in tensors:
        yield start
        yield b"" if data is None else data.tobytes()
    yield graph_end + model_end


def _size(data: Array | None) -> int:
    return 0 if data is None else data.nbytes


def _around(message: Any, number: int) -> tuple[bytes, bytes]:
    """The fields that are written before this one, and those after."""
    fields = message.ListFields()
    before = type(message)(**{field.name: value for field, value in fields if field.number < number})
    after = type(message)(**{field.name: value for field, value in fields if field.number > number})
    return before.SerializeToString(), after.SerializeToString()


def _key(number: int, length: int) -> bytes:
    """The start of a length-delimited field: its tag, and its length seven bits at a time."""
    digits = [length >> shift & 0x7F for shift in range(0, max(length.bit_length(), 1), 7)]
    return bytes([number << 3 | 2, *(digit | 0x80 for digit in digits[:-1]), digits[-1]])
