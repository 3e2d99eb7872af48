"""The `convlower.stream` record, which tells a host how to run a step. docs/streams.md has the format."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from convlower.errors import ModelError
from convlower.onnx_io.io_record import damaged_record
from convlower.streaming.lengths import Length

STREAM_KEY = "convlower.stream"
VERSION = 1
_ZeroPoint = Annotated[int, Field(ge=-(1 << 15), lt=1 << 16)]


@dataclass(frozen=True)
class StreamInput:
    axis: NonNegativeInt
    chunk: PositiveInt


@dataclass(frozen=True)
class StreamOutput:
    axis: NonNegativeInt
    chunk: PositiveInt
    delay: NonNegativeInt


@dataclass(frozen=True)
class OutputLength:
    input: str
    steps: tuple[tuple[PositiveInt, int, PositiveInt], ...]

    def at(self, length: int) -> int:
        return max(Length(self.input, self.steps).at(length), 0)


@dataclass(frozen=True)
class StreamRecord:
    version: int
    inputs: Annotated[Mapping[str, StreamInput], Field(min_length=1)]
    outputs: Annotated[Mapping[str, StreamOutput], Field(min_length=1)]
    state: Sequence[tuple[str, str]]
    lengths: Mapping[str, OutputLength]  # Of each output.
    clip: Mapping[str, tuple[PositiveInt, ...]]  # The shapes of the source's inputs, as they were compiled for.
    ended: Mapping[str, str] = field(default_factory=dict)  # The flags of each input that needs them.
    zero_points: Mapping[str, _ZeroPoint] = field(default_factory=dict)  # Of the states that do not start as zeros.
    window: PositiveInt | None = None
    head: bool = False  # Some outputs are not the source's, but its head's inputs.

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def read_record(text: str) -> StreamRecord:
    try:
        if (version := TypeAdapter(dict[str, Any]).validate_json(text).get("version")) != VERSION:
            raise ModelError(f"its {STREAM_KEY} record is of version {version!r}, and this convlower reads {VERSION}")
        record = TypeAdapter(StreamRecord).validate_json(text, strict=True)
    except ValidationError as error:
        raise damaged_record(STREAM_KEY, error) from error
    followed = {*record.ended, *(length.input for length in record.lengths.values())}
    if (
        record.lengths.keys() != record.outputs.keys()
        or not followed <= record.inputs.keys() <= record.clip.keys()
        or any(each.axis >= len(record.clip[name]) for name, each in record.inputs.items())
    ):
        raise ModelError(f"the model's {STREAM_KEY} record is damaged: its inputs and outputs do not add up")
    return record
