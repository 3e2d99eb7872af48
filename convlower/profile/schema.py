"""The profile format. The docstrings here are also the text of the JSON Schema and of docs/profiles.md."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from convlower.profile.limit import ANY
from convlower.profile.operators import Fallback, OpLimits, OpSupport, Pattern, check_operator, check_pattern
from convlower.profile.performance import MacArray, Memory, Overheads
from convlower.profile.timing import EDGES, Timing
from convlower.profile.values import (
    Count,
    NaturalLimit,
    PositiveLimit,
    Section,
    Switch,
    as_switch,
    one_of,
    show,
    suggest,
)

Requirement = Literal[
    "square_kernel",
    "equal_strides",
    "equal_dilations",
    "dilation_multiple_of_stride",
    "symmetric_pads",
    "size_keeping_pads",
    "pad_within_kernel",
    "no_ceil_mode",
]
Term = Literal[
    "kernel_h", "kernel_w", "span_h", "span_w", "dilation_h", "dilation_w",
    "input_h", "input_w", "in_channels", "group_in_channels", "out_channels",
]  # fmt: skip
ElementType = Literal["int8", "uint8", "int16", "uint16", "float16", "bfloat16", "float32", "float64"]
FloatType = Literal["float32", "float16"]
WeightFormat = Literal["dense", "zero_run", "bitmask"]
Fusion = Literal["gelu", "attention", "channel_norm", "unit_axis"]
Evidence = Literal["vendor_compiler", "documents", "example"]
_EVIDENCE_IN_WORDS = {
    "vendor_compiler": "confirmed with the vendor's compiler",
    "documents": "taken from documents",
    "example": "an example, not a real device",
    None: "not stated",
}

DEFAULT_NODE_CYCLES = 1000
"""The price of a node in a profile that gives none."""
MULTIPLICATIONS_PER_CYCLE = 64
"""A profile with no `array` counts multiplications, and its nodes are priced as on an 8x8 array."""
_NODES_PER_HOST_OPERATOR = 100
BUILT_IN = "built-in"
"""The validation context of a profile whose operators the tests have checked, so that loading it needs no ONNX."""


def _switch_or(*words: str) -> BeforeValidator:
    def check(written: object) -> object:
        if (switch := as_switch(written)) is None and written not in words:
            raise ValueError(f"{show(written)} is not known{suggest(written, ['true', 'false', *words])}")
        return written if switch is None else switch

    return BeforeValidator(check)


class Product(Section):
    """A bound on several quantities multiplied together, such as a kernel's area."""

    of: Annotated[tuple[Annotated[Term, one_of(Term)], ...], Field(min_length=1)]
    """The quantities to multiply. A span is the dilated kernel's size, `(kernel - 1) * dilation + 1`."""
    channel_step: Count = 1
    """Channel counts enter the product divided by this, rounded up."""
    max: Count
    """The largest product allowed."""


class WindowRule(Section):
    """Limits that a convolution or a pool must meet, all at once.

    Keys that end in `_w` apply to the last axis, `_h` to the one before it, and `_d` to the one before that.
    """

    kernel: PositiveLimit = ANY
    """The kernel's size on every axis, before dilation."""
    kernel_d: PositiveLimit = ANY
    """The kernel's depth."""
    kernel_h: PositiveLimit = ANY
    """The kernel's height."""
    kernel_w: PositiveLimit = ANY
    """The kernel's width."""
    stride: PositiveLimit = ANY
    """The stride on every axis."""
    stride_h: PositiveLimit = ANY
    """The stride from row to row."""
    stride_w: PositiveLimit = ANY
    """The stride from column to column."""
    dilation: PositiveLimit = ANY
    """The dilation on every axis; `[1]` allows none."""
    dilation_h: PositiveLimit = ANY
    """The dilation from row to row."""
    dilation_w: PositiveLimit = ANY
    """The dilation from column to column."""
    pad: NaturalLimit = ANY
    """The padding on each side of every axis."""
    pad_begin: NaturalLimit = ANY
    """The padding at the start of every axis: top and left."""
    pad_end: NaturalLimit = ANY
    """The padding at the end of every axis: bottom and right."""
    groups: PositiveLimit = ANY
    """The number of groups; `[1]` allows only dense convolutions."""
    in_channels: PositiveLimit = ANY
    """Input channels, over all groups."""
    out_channels: PositiveLimit = ANY
    """Output channels, over all groups."""
    group_in_channels: PositiveLimit = ANY
    """Input channels of one group."""
    input_h: PositiveLimit = ANY
    """The input's height, without padding."""
    input_w: PositiveLimit = ANY
    """The input's width, without padding."""
    output_h: PositiveLimit = ANY
    """The output's height."""
    output_w: PositiveLimit = ANY
    """The output's width."""
    products: tuple[Product, ...] = ()
    """Bounds on products of these quantities."""
    require: tuple[Annotated[Requirement, one_of(Requirement)], ...] = ()
    """Conditions that must all hold.

    - `square_kernel`: the kernel is as high as it is wide.
    - `equal_strides`: every axis has the same stride.
    - `equal_dilations`: every axis has the same dilation.
    - `dilation_multiple_of_stride`: on a dilated axis, the stride divides the dilation.
    - `symmetric_pads`: each axis has the same padding at both ends.
    - `size_keeping_pads`: both pads of each axis equal `(span - 1) / 2`.
    - `pad_within_kernel`: each pad is at most `span - 1`.
    - `no_ceil_mode`: a pool does not round its output size up.
    """


def _as_alternatives(written: object) -> object:
    if (supported := as_switch(written)) is not None:
        return (WindowRule(),) if supported else ()
    if isinstance(written, dict | WindowRule):
        return (written,)
    if isinstance(written, list | tuple):
        return written
    raise ValueError(f"expected a mapping of limits, a list of them, true or false, not {show(written)}")


WindowRules = Annotated[
    tuple[WindowRule, ...],
    BeforeValidator(_as_alternatives, json_schema_input_type=WindowRule | list[WindowRule] | bool),
]


class TensorLimits(Section):
    """Limits on the shape of tensors, whichever operator makes them."""

    rank: NaturalLimit = ANY
    """The rank of every tensor, constants and the graph's inputs and outputs included."""
    batch: PositiveLimit = ANY
    """Axis 0 of every rank-4 tensor that is not constant."""
    channels: PositiveLimit = ANY
    """Axis 1 of every rank-4 tensor that is not constant."""
    height: PositiveLimit = ANY
    """Axis 2 of every rank-4 tensor that is not constant."""
    width: PositiveLimit = ANY
    """Axis 3 of every rank-4 tensor that is not constant."""
    otherwise: Annotated[Fallback, one_of(Fallback)] = "illegal"
    """What becomes of an operator whose tensors break these limits."""
    symbolic_inputs: Switch = True
    """Whether the model's inputs may have symbolic sizes."""
    unknown_sizes: Annotated[bool | Literal["host"], _switch_or("host")] = True
    """Whether an operator may read or make a tensor whose sizes are symbolic or depend on the data."""


class Weights(Section):
    """How the device stores weights."""

    format: Annotated[WeightFormat, one_of(WeightFormat)] = "dense"
    """The encoding of packed weights.

    - `dense`: every weight as it is.
    - `zero_run`: a run of zeros is a marker and a length.
    - `bitmask`: one bit for each weight, then the weights that are not zero.
    """


_WORD = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


class Sweep(Section):
    """How far the profile agrees with the vendor's compiler on [small models of each operator](devices.md)."""

    probes: Count
    """The models that were tried."""
    agreed: Count
    """Those that both put on the NPU, both put on the host, or both refuse."""

    @field_validator("agreed")
    @classmethod
    def _within_the_probes(cls, agreed: int, info: ValidationInfo) -> int:
        if agreed > info.data.get("probes", agreed):
            raise ValueError(f"there are only {info.data['probes']} probes")
        return agreed


class Vendor(Section):
    """The vendor's compiler for the device, which `--vendor` asks. Both names are words, and neither is a program."""

    name: Annotated[str, Field(pattern=_WORD)]
    """The back end, as `convlower vendors` lists it."""
    platform: Annotated[str, Field(pattern=_WORD)]
    """The vendor's own name for the chip."""
    quantize: Switch = False
    """Whether the tool is to quantize a float model to 8 bits, as it must for a chip that has no floats."""


class Target(Section):
    """A device, as the compiler sees it. A section of window rules is a tuple of alternatives; empty is unsupported."""

    file_keys = ("format", "extends")

    name: Annotated[str, Field(min_length=1)]
    """The name in reports and in the names of output files. Left out: the profile's file name, less its suffix."""
    description: str = ""
    """One line about the device."""
    evidence: Annotated[Evidence, one_of(Evidence)] | None = None
    """What the limits rest on.

    - `vendor_compiler`: confirmed by running the vendor's compiler.
    - `documents`: taken from documents.
    - `example`: no real device.
    """
    sweep: Sweep | None = None
    """The outcome of comparing the profile with the vendor's compiler."""
    vendor: Vendor | None = None
    """The vendor's compiler."""
    sdk_version: str | None = None
    """The release of the vendor's tools that the limits describe."""
    sources: tuple[str, ...] = ()
    """Where the limits come from."""
    opset: PositiveLimit = ANY
    """The ONNX opsets that the vendor's tools read. The source's is kept where it is allowed."""
    dtypes: Annotated[tuple[Annotated[ElementType, one_of(ElementType)], ...], Field(min_length=1)] | None = None
    """The types that the device computes in. A Conv, MatMul or Gemm on another type is a violation; in a QDQ model,
    its type is the integer type of its activations. Leave this out if the vendor's tools quantize float models, or
    every float model will be refused.
    """
    float_type: Annotated[FloatType, one_of(FloatType)] = "float32"
    """The type in which the device computes a float32 model. With `float16`, rewrites keep the sums that they add
    within its range.
    """
    tensor: TensorLimits = TensorLimits()
    """Limits on every tensor."""
    conv: WindowRules = (WindowRule(),)
    """2-D Conv. Left out: any."""
    depthwise: WindowRules = ()
    """Further alternatives for a 2-D Conv with groups = input channels = output channels > 1, which is legal if it
    meets any rule here or in `conv`. Left out: only `conv` applies.
    """
    conv_transpose: WindowRules = ()
    """2-D ConvTranspose. Left out: unsupported."""
    conv1d: WindowRules = ()
    """1-D Conv. Left out: unsupported."""
    conv3d: WindowRules = ()
    """3-D Conv. Left out: unsupported."""
    pool: WindowRules = (WindowRule(),)
    """2-D MaxPool and AveragePool. Left out: any."""
    average_pool: WindowRules | None = None
    """Takes the place of `pool` for AveragePool."""
    conv_transpose1d: WindowRules = ()
    """1-D ConvTranspose. Left out: unsupported."""
    pool1d: WindowRules = ()
    """1-D MaxPool and AveragePool. Left out: unsupported."""
    conv_transpose3d: WindowRules = ()
    """3-D ConvTranspose. Left out: unsupported."""
    pool3d: WindowRules = ()
    """3-D MaxPool and AveragePool. Left out: unsupported."""
    other_windows: Annotated[Fallback, one_of(Fallback)] = "illegal"
    """What becomes of a convolution or pool that meets none of the rules above."""
    ops: dict[str, OpSupport] = Field(default_factory=dict)
    """Other operators, by their ONNX names: `true`, `false`, `host`, `unknown`, or limits. An operator of another
    domain is written `com.microsoft::FusedConv`, and is illegal unless it is named here.
    """
    other_ops: Annotated[bool | Literal["host", "unknown"], _switch_or("host", "unknown")] = True
    """What holds for those of ONNX's operators that the profile does not name: they run on the NPU, are illegal, run on
    the host, or are not known.
    """
    fuses: tuple[Annotated[Fusion, one_of(Fusion)], ...] = ()
    """Patterns that the vendor's tools fuse. Their operators run on the NPU, whatever `ops` says of each alone.

    - `gelu`: the Erf of `x / sqrt(2)`.
    - `attention`: the Softmax of a scaled or masked MatMul, and the Transpose of the MatMul that follows.
    - `channel_norm`: a LayerNormalization of a map's channels, with the Transposes around it.
    - `unit_axis`: a Transpose of six axes between two Reshapes, which leaves an axis of size 1 in its place.
    """
    avoid: tuple[Pattern, ...] = ()
    """Nodes that are legal alone, but that the vendor's tools may crash on or send to the host once they have fused
    them with their neighbours. Rewrites keep clear of them as of the host.
    """
    slow: tuple[Pattern, ...] = ()
    """Nodes that the NPU runs, but in many times the cycles of their rewrites. The source's are replaced as those on
    the host are, and no rewrite adds one.
    """
    memory: Memory = Memory()
    """Buffers that a Conv must fit, and bandwidth."""
    array: MacArray | None = None
    """The multiplier array. Without it, cost is multiplications first, then bytes moved."""
    timing: Timing | None = None
    """Cycles as the vendor's compiler counts them, in place of an ideal device's. It needs `array`."""
    cost: Overheads = Overheads()
    """Further costs."""
    weights: Weights = Weights()
    """How weights are stored."""

    @field_validator("ops")
    @classmethod
    def _check_operators(cls, ops: dict[str, OpSupport], info: ValidationInfo) -> dict[str, OpSupport]:
        if info.context != BUILT_IN:
            for op, limits in ops.items():
                check_operator(op, limits or OpLimits())
        return ops

    @field_validator("avoid", "slow")
    @classmethod
    def _check_patterns(cls, patterns: tuple[Pattern, ...], info: ValidationInfo) -> tuple[Pattern, ...]:
        if info.context != BUILT_IN:
            for pattern in patterns:
                check_pattern(pattern.ops, (*pattern.when, *pattern.unless))
        return patterns

    @field_validator("timing")
    @classmethod
    def _check_timing(cls, timing: Timing | None, info: ValidationInfo) -> Timing | None:
        if timing and "array" in info.data and info.data["array"] is None:
            raise ValueError("it counts passes of the `array`, and the profile has none")
        if timing and info.context != BUILT_IN:
            check_pattern(timing.fused, ())
            for rate in timing.rates:
                check_pattern([op for op in rate.ops if op not in EDGES], (*rate.when, *rate.unless))
        return timing

    @property
    def stated_evidence(self) -> str:
        """What the limits rest on, in words."""
        if self.sweep:
            return f"agrees with the vendor's compiler on {self.sweep.agreed} of {self.sweep.probes} probes"
        return _EVIDENCE_IN_WORDS[self.evidence]

    @property
    def node_price(self) -> int:
        """The work that is worth doing to save a node: in cycles, or in multiplications if there is no `array`."""
        if self.cost.node_penalty is not None:
            return self.cost.node_penalty
        return DEFAULT_NODE_CYCLES if self.array else DEFAULT_NODE_CYCLES * MULTIPLICATIONS_PER_CYCLE

    @property
    def host_price(self) -> int:
        """The work that is worth doing to keep one operator off the host, in the same unit."""
        if self.cost.host_penalty is not None:
            return self.cost.host_penalty
        default_node_price = DEFAULT_NODE_CYCLES * (1 if self.array else MULTIPLICATIONS_PER_CYCLE)
        return _NODES_PER_HOST_OPERATOR * max(self.node_price, default_node_price)

    @property
    def file_name(self) -> str:
        """The name, cut down to what is safe inside a file name on any system."""
        return re.sub(r"[^\w+-]+", "-", self.name)[:48].strip("-") or "target"
