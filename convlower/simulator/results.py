"""What a simulation found. Its JSON form has the same names."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from convlower.graph.ir import Array
from convlower.verification import Difference

SIMULATION_VERSION = 1
# What one round yields. A ConvTranspose has no rounds: it scatters each input.
Dataflow = Literal["columns", "rows", "scatter"]


@dataclass(frozen=True, kw_only=True)
class Counts:
    """Cycles and utilisation are None where the profile has no `array`."""

    compute_cycles: int | None
    cycles: int | None  # With data movement and overheads.
    multiplications: int
    rounds: int
    bytes_moved: int
    im2col_bytes: int  # What would be moved if each Conv's input were expanded into a matrix.
    utilisation: float | None  # The share of multiplier slots that were used; None if nothing was multiplied.


@dataclass(frozen=True, kw_only=True)
class SimulatedLayer(Counts):
    """A node that did work. The last three fields are None unless it is a convolution."""

    name: str
    op: str
    dataflow: Dataflow | None = None
    round_units: int | None = None  # The input positions that one round holds.
    error: float | None = None  # Against onnxruntime on the same input: the largest error over the largest value.


@dataclass(frozen=True)
class Simulation:
    """A run that agreed with onnxruntime. One that does not raises VerificationError."""

    target: str
    layers: Sequence[SimulatedLayer]
    totals: Counts
    tolerance: float
    quantized: bool  # Then layers are judged, and `outputs` only reports the end-to-end difference.
    outputs: Sequence[Difference]  # Against a run of the whole model in onnxruntime.
    values: Mapping[str, Array] = field(repr=False, compare=False)  # The simulated outputs; not in the JSON.
    version: int = SIMULATION_VERSION

    def to_dict(self) -> dict[str, Any]:
        data = asdict(replace(self, values={}))
        del data["values"]
        return data

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"
