"""The `convlower.tensors` record: where the source's tensors are to be found inside the lowered model."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from math import prod
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, TypeAdapter, ValidationError

from convlower.errors import ModelError, VerificationError
from convlower.graph.forms import Factor, read_through, write_through
from convlower.graph.ir import Array, Shape
from convlower.onnx_io.io_layout import damaged_record
from convlower.onnx_io.limits import MAX_AXIS, MAX_RANK
from convlower.onnx_io.stored import StoredModel

TENSORS_KEY = "convlower.tensors"
_VERSION = 1


@dataclass(frozen=True)
class Piece:
    """The box of a source tensor, from `start` and of `shape`, that one lowered tensor holds. No shape means all."""

    name: str
    start: Shape = ()
    shape: Shape | None = None
    factors: Sequence[Factor] = ()

    @property
    def adds_up(self) -> bool:
        shape, lengths = self.shape or (), [length for length, _ in self.factors]
        return len(self.start) == len(shape) <= MAX_RANK and (not lengths or prod(lengths) == prod(shape))

    def of(self, source: Array) -> Array:
        box = tuple(slice(at, at + size) for at, size in zip(self.start, self.shape or (), strict=True))
        return source[box] if box else source

    def in_source_order(self, lowered: Array) -> Array:
        if self.shape is None or lowered.size != prod(self.shape):
            return lowered
        return read_through(lowered, self.factors, self.shape)

    def in_lowered_order(self, part: Array, shape: Shape) -> Array:
        return np.ascontiguousarray(write_through(part, self.factors, shape))


@dataclass(frozen=True)
class Probe:
    tensor: str
    layer: str
    pieces: Sequence[Piece]
    step: float | None = None  # Of a quantized tensor.
    channels: Shape | None = None  # Those that pruning left.
    zero: int | None = None  # Where the source holds integers, and the lowered model their dequantized values.

    @property
    def adds_up(self) -> bool:
        return bool(self.pieces) and (self.zero is None or bool(self.step)) and all(p.adds_up for p in self.pieces)

    def parts(self, source: Array) -> list[Array]:
        """What each piece must hold."""
        axes = max(2 * (self.channels is not None), *(len(piece.start) for piece in self.pieces))
        if np.ndim(source) < axes or (self.channels and max(self.channels) >= source.shape[1]):
            raise VerificationError(
                f"the lowered model was not made from this source: {self.tensor!r} differs in shape"
            )
        kept = source if self.channels is None else source[:, list(self.channels)]
        real = kept if self.zero is None else (kept.astype(np.float32) - self.zero) * np.float32(self.step)
        return [piece.of(real) for piece in self.pieces]


@dataclass(frozen=True)
class Record:
    probes: Sequence[Probe] = field(default_factory=list)
    calibrated: Sequence[str] = field(default_factory=list)  # The scales of rounded partial sums.

    @property
    def quantized(self) -> bool:
        return any(probe.step for probe in self.probes)

    def write(self, model: StoredModel) -> None:
        rows = [astuple(probe) for probe in self.probes]
        record = {"version": _VERSION, "probes": rows, "calibrated": self.calibrated}
        model.annotate(TENSORS_KEY, json.dumps(record, separators=(",", ":")))

    @classmethod
    def read(cls, model: StoredModel) -> Record:
        text = model.metadata.get(TENSORS_KEY, "{}")
        try:
            if _HEADER.validate_json(text).get("version") != _VERSION:
                return cls()
            record = _Stored.model_validate_json(text, strict=True)
        except ValidationError as error:
            raise damaged_record(TENSORS_KEY, error) from error
        probes = [
            Probe(tensor, layer, [Piece(*each) for each in pieces], step, channels, zero)
            for tensor, layer, pieces, step, channels, zero in record.probes
        ]
        if odd := next((each for each in probes if not each.adds_up), None):
            raise ModelError(
                f"the model's {TENSORS_KEY} record is damaged: the entry of {odd.tensor!r} does not add up"
            )
        return cls(probes, record.calibrated)


_Sizes = tuple[Annotated[int, Field(ge=0, le=MAX_AXIS)], ...]
_StoredPiece = tuple[str, _Sizes, _Sizes | None, list[tuple[PositiveInt, PositiveInt]]]
_Zero = Annotated[int, Field(ge=-(2**31), le=2**32)]
_HEADER = TypeAdapter(dict[str, Any])


class _Stored(BaseModel):
    probes: list[tuple[str, str, list[_StoredPiece], FiniteFloat | None, _Sizes | None, _Zero | None]]
    calibrated: list[str]
