"""What a vendor's compiler says of a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class VendorLayer:
    """A row of the tool's own table, after its fusions and rewrites."""

    name: str  # It may hold the name of the node that it came from.
    op: str
    on_cpu: bool = False
    shapes: str = ""
    cycles: int | None = None
    compute_cycles: int | None = None
    memory_cycles: int | None = None
    traffic_bytes: int | None = None


@dataclass(frozen=True)
class Verdict:
    """Figures are the tool's own estimates, and None where it gives none."""

    builds: bool = False
    error: str = ""  # Why it does not build; or what the tool logged against a model that it wrote all the same.
    timed_out: bool = False
    cpu_ops: Mapping[str, int] = field(default_factory=dict)  # By the tool's names for them.
    cost: float | None = None  # What models are compared by: cycles with all traffic counted, or else milliseconds.
    cycles: int | None = None
    milliseconds: float | None = None
    traffic_bytes: int | None = None
    uncosted_bytes: int | None = None  # The part of that traffic which `cycles` leaves out.
    uncosted_ops: int | None = None  # Operators on the NPU that no figure covers.
    weight_bytes: int | None = None
    layers: Sequence[VendorLayer] = field(default_factory=list)
    cosine: float | None = None  # The tool's simulator against onnxruntime, for the worst output.
    deviation: float | None = None  # Likewise: the norm of the difference over the norm of the output.
    simulator_error: str = ""  # Why there is no such comparison, if one was asked for.
    seconds: float = 0.0  # How long the tool took.
    log: str = ""  # The name of the tool's log, in the folder of remembered verdicts.

    @property
    def sound(self) -> bool:
        return self.builds and not self.error
