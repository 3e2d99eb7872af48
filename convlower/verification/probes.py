"""The `convlower.tensors` record: where the source's tensors are to be found inside the lowered model.

It comes from the model under test, so it only says where to look. How closely things must agree is never read from it.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from math import prod
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, TypeAdapter, ValidationError

from convlower.errors import ModelError
from convlower.graph.ir import Array, Shape
from convlower.onnx_io.io_record import damaged_record
from convlower.onnx_io.limits import MAX_AXIS, MAX_RANK
from convlower.onnx_io.stored import StoredModel

TENSORS_KEY = "convlower.tensors"
_VERSION = 1


@dataclass(frozen=True)
class Piece:
    """The box of a source tensor, from `start` and of `shape`, that one lowered tensor holds. No shape means all.

    `factors` are the box's axes, outermost first, as lengths and strides in the lowered tensor. None means in order.
    """

    name: str
    start: Shape = ()
    shape: Shape | None = None
    factors: Sequence[tuple[int, int]] = ()

    @property
    def adds_up(self) -> bool:
        shape, lengths = self.shape or (), [length for length, _ in self.factors]
        return len(self.start) == len(shape) <= MAX_RANK and (not lengths or prod(lengths) == prod(shape))

    @property
    def end(self) -> Shape:
        return tuple(at + size for at, size in zip(self.start, self.shape or (), strict=True))

    def read(self, lowered: Array) -> Array:
        """The box, in the source's order."""
        if self.shape is None:
            return lowered
        factors = [(length, stride) for length, stride in self.factors if length > 1]
        as_stored = sorted(range(len(factors)), key=lambda axis: -factors[axis][1])
        if factors:
            lowered = lowered.reshape([factors[axis][0] for axis in as_stored]).transpose(np.argsort(as_stored))
        return lowered.reshape(self.shape)


@dataclass(frozen=True)
class Probe:
    tensor: str
    layer: str
    pieces: Sequence[Piece]
    step: float | None = None  # Of a quantized tensor. It is only used to turn the pieces into the source's integers.
    channels: Shape | None = None  # Those that pruning left.
    zero: int | None = None  # Where the source holds integers, and the lowered model their dequantized values.

    @property
    def adds_up(self) -> bool:
        return bool(self.pieces) and (self.zero is None or bool(self.step)) and all(p.adds_up for p in self.pieces)


@dataclass(frozen=True)
class Record:
    probes: Sequence[Probe] = field(default_factory=list)
    calibrated: Sequence[str] = field(default_factory=list)  # The scales of rounded partial sums.

    def write(self, model: StoredModel) -> None:
        """A record that the model took over from its source is kept, so that the original can still be traced."""
        try:
            earlier = _history(model)[0]
        except ModelError:
            earlier = []
        record = {"version": _VERSION, **self._stored(), "earlier": [each._stored() for each in earlier]}
        model.annotate(TENSORS_KEY, json.dumps(record, separators=(",", ":")))

    def _stored(self) -> dict[str, Any]:
        return {"probes": [astuple(probe) for probe in self.probes], "calibrated": self.calibrated}


def records_between(source: StoredModel, lowered: StoredModel) -> list[Record]:
    """One for each compile that led from the source to the lowered model; none if it came another way."""
    ours, complete = _history(lowered)
    try:
        theirs = _history(source)[0]
    except ModelError:
        theirs = []
    if ours[: len(theirs)] == theirs:
        return ours[len(theirs) :]
    return [] if complete else ours


def _history(model: StoredModel) -> tuple[list[Record], bool]:
    """The records of every compile, the oldest first, and whether those before the last were kept."""
    text = model.metadata.get(TENSORS_KEY, "{}")
    try:
        if _HEADER.validate_json(text).get("version") != _VERSION:
            return [], True
        stored = _StoredHistory.model_validate_json(text, strict=True)
    except ValidationError as error:
        raise damaged_record(TENSORS_KEY, error) from error
    return [each.record() for each in (*(stored.earlier or ()), stored)], stored.earlier is not None


_Sizes = tuple[Annotated[int, Field(ge=0, le=MAX_AXIS)], ...]
_StoredPiece = tuple[str, _Sizes, _Sizes | None, list[tuple[PositiveInt, PositiveInt]]]
_Zero = Annotated[int, Field(ge=-(2**31), le=2**32)]
_HEADER = TypeAdapter(dict[str, Any])


class _StoredRecord(BaseModel):
    probes: list[tuple[str, str, list[_StoredPiece], FiniteFloat | None, _Sizes | None, _Zero | None]]
    calibrated: list[str]

    def record(self) -> Record:
        probes = [
            Probe(tensor, layer, [Piece(*each) for each in pieces], step, channels, zero)
            for tensor, layer, pieces, step, channels, zero in self.probes
        ]
        if odd := next((each for each in probes if not each.adds_up), None):
            raise ModelError(
                f"the model's {TENSORS_KEY} record is damaged: the entry of {odd.tensor!r} does not add up"
            )
        return Record(probes, self.calibrated)


class _StoredHistory(_StoredRecord):
    earlier: list[_StoredRecord] | None = None
