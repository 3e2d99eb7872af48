"""The report's data. Its JSON form has the same names."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from convlower.device.legality import Violation
from convlower.device.placement import HostOperator
from convlower.vendors.verdict import Verdict
from convlower.verification import Difference, Verification

REPORT_VERSION = 1
Status = Literal["done", "not_legal", "over_budget", "not_verified"]
Side = Literal["npu", "host"]


@dataclass(frozen=True)
class Figures:
    """Costs on the target. Cycles are estimates, and None where the profile has no `array`."""

    nodes: int
    multiplications: int
    compute_cycles: int | None
    cycles: int | None
    bytes_moved: int
    utilisation: float | None  # Zeros that a rewrite filled in do not count as work.
    weight_bytes: int  # Of all constants, as the model stores them.
    peak_memory: int


@dataclass(frozen=True)
class Alternative:
    """A plan, with the cost at which it was chosen or passed over."""

    plan: str
    nodes: int
    multiplications: int
    cycles: int | None
    bytes_moved: int


@dataclass(frozen=True)
class LayerReport:
    """What became of one source node."""

    name: str
    op: str
    outcome: str  # The plan or pass; "kept"; or "removed" where nothing needs it.
    broken_limits: Sequence[str]  # Why it had to change. Empty where it changed only to be cheaper.
    before: Figures
    after: Figures
    choice: Alternative | None = None
    runner_up: Alternative | None = None
    sparsity: float | None = None  # The share of zeros in its lowered Conv weights.
    packed_bytes: int | None = None  # Those weights in the profile's format.
    calibrated: bool = False  # Its partial sums are rounded, so it is not exact.
    difference: Difference | None = None


@dataclass(frozen=True)
class IoChange:
    """`lowered = source.transpose(perm).reshape(shape)`, after any symbolic size in `declared_shape` was fixed."""

    name: str
    kind: Literal["input", "output"]
    declared_shape: Sequence[int | str]
    source_shape: Sequence[int]
    perm: Sequence[int]
    shape: Sequence[int]


@dataclass(frozen=True)
class LossyPruning:
    """What pruning on request did to the source, before it was lowered."""

    method: str
    weights: int
    zeroed: int
    outputs: Sequence[Difference] = field(default_factory=list)  # Pruned source against original, if verified.


@dataclass(frozen=True)
class PartReport:
    """One model of a chain."""

    file: str
    runs_on: Side
    inputs: Sequence[str]
    outputs: Sequence[str]
    opset: int
    figures: Figures


@dataclass(frozen=True)
class Cut:
    """A tensor that one part gives to later ones, by the source's names."""

    tensor: str
    node: str  # The node that makes it.
    readers: Sequence[str]  # The nodes that read it in later parts.
    part: int  # The part that gives it, counted from 0.
    dtype: str
    shape: Sequence[int]  # As it is passed. A size that is not fixed is -1.


@dataclass(frozen=True)
class CoarseJoin:
    """A Concat whose result is quantized too coarsely for one of its operands."""

    node: str
    tensor: str  # That operand.
    steps: float  # How many of the result's quantization steps its whole range spans.


@dataclass(frozen=True)
class ControlFlow:
    """What became of an If, Loop or Scan."""

    node: str
    op: str
    resolved: bool  # It gave way to its branch, or to its trips.
    branch: str  # The one that an If became.
    reason: str  # Why a Loop or Scan stays; or why the other branch of an If on run-time data cannot run.


@dataclass(frozen=True)
class VendorTrial:
    """One model that was put before the vendor's compiler."""

    candidate: str
    part: str  # The file of the NPU part that it stood for. Empty unless the model was split.
    chosen: bool
    verdict: Verdict  # Without its layers.
    objection: str  # The budget that it broke, or how it failed verification.


@dataclass(frozen=True)
class VendorReport:
    """What the vendor's compiler said. For a chain, the verdicts are sums over the NPU parts."""

    name: str  # The back end.
    tool: str
    version: str
    platform: str
    source: Verdict
    result: Verdict
    source_kept: bool  # No lowering beat the source, so the result is the source.
    calibration: Literal["inputs", "noise"] | None  # What the tool found 8-bit scales on, if it had to.
    overruled: Sequence[Violation]  # The profile's objections to the result, which the tool builds all the same.
    trials: Sequence[VendorTrial]
    out_of_time: bool


@dataclass(frozen=True)
class StreamTensor:
    name: str
    axis: int
    chunk: int
    delay: int


@dataclass(frozen=True)
class StreamVerification(Verification):
    """Of a step that was run over whole sequences."""

    positions: int = 0  # Of the first input, in the longest sequence.
    # That was compared with an edited copy of the source, whose constants fix its length or whose means slide.
    restated: bool = False
    window: int | None = None


@dataclass(frozen=True)
class StreamReport:
    """What `--stream` made. The rest of the report is of the step, whose figures include its state's traffic."""

    inputs: Sequence[StreamTensor]
    outputs: Sequence[StreamTensor]
    state_tensors: int
    state_bytes: int  # In the types that the model declares.
    end_flags: Sequence[str]
    clip_length: int  # Of the first input: the source's own, or else its receptive field.
    window: int | None  # With one, the step is another function than the source.
    head_nodes: Sequence[str]  # Those that were cut off.
    clip: Figures | None = None  # Of the source, lowered for such a clip.
    window_effect: Sequence[Difference] = field(default_factory=list)  # A clip's last results against the source's.
    verification: StreamVerification | None = None


@dataclass(frozen=True)
class Report:
    status: Status
    message: str
    target: str
    weight_format: str
    source_opset: int
    opset: int
    before: Figures
    after: Figures | None = None  # None if lowering stopped.
    io: Sequence[IoChange] = field(default_factory=list)
    layers: Sequence[LayerReport] = field(default_factory=list)
    violations: Sequence[Violation] = field(default_factory=list)  # Those that remain.
    verification: Verification | None = None
    lossy_pruning: LossyPruning | None = None
    uncounted_layers: int = 0  # Convolutions of symbolic size, which the figures leave out.
    host: Sequence[HostOperator] = field(default_factory=list)  # The operators that run on the host.
    unknown_place: Sequence[HostOperator] = field(default_factory=list)  # The profile does not say where these run.
    frozen_inputs: Sequence[str] = field(default_factory=list)  # Inputs whose default values became constants.
    parts: Sequence[PartReport] = field(default_factory=list)  # Empty unless the model was split.
    cuts: Sequence[Cut] = field(default_factory=list)
    coarse_joins: Sequence[CoarseJoin] = field(default_factory=list)  # Faults of a quantized source.
    input_values: Mapping[str, Any] = field(default_factory=dict)  # The inputs that were made constants.
    control_flow: Sequence[ControlFlow] = field(default_factory=list)
    source_violations: int = 0  # If there are any, the cycles of `before` are of a model that the profile rules out.
    vendor: VendorReport | None = None
    stream: StreamReport | None = None
    version: int = REPORT_VERSION

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"
