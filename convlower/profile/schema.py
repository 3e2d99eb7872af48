"""The profile format."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict

from convlower.profile.limit import ANY, Limit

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
WeightFormat = Literal["dense", "zero_run", "bitmask"]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class Product(Section):
    of: tuple[Term, ...]
    """The quantities to multiply. A span is the dilated kernel's size."""
    channel_step: int = 1
    """Channel counts enter the product divided by this, rounded up."""
    max: int


class WindowRule(Section):
    kernel: Limit = ANY
    kernel_d: Limit = ANY
    kernel_h: Limit = ANY
    kernel_w: Limit = ANY
    stride: Limit = ANY
    stride_h: Limit = ANY
    stride_w: Limit = ANY
    dilation: Limit = ANY
    dilation_h: Limit = ANY
    dilation_w: Limit = ANY
    pad: Limit = ANY
    pad_begin: Limit = ANY
    pad_end: Limit = ANY
    groups: Limit = ANY
    in_channels: Limit = ANY
    out_channels: Limit = ANY
    group_in_channels: Limit = ANY
    input_h: Limit = ANY
    input_w: Limit = ANY
    output_h: Limit = ANY
    output_w: Limit = ANY
    products: tuple[Product, ...] = ()
    require: tuple[Requirement, ...] = ()


class TensorLimits(Section):
    rank: Limit = ANY
    batch: Limit = ANY
    channels: Limit = ANY
    """Axis 1 of every rank-4 tensor that is not constant."""
    height: Limit = ANY
    width: Limit = ANY


class OpLimits(Section):
    step: Limit = ANY
    inputs: Limit = ANY
    axis: Limit = ANY
    modes: tuple[str, ...] | None = None
    """The allowed values of the `mode` attribute (Pad, Resize, DepthToSpace)."""
    host: bool = False
    """The operator is legal, but runs on the host processor at `cost.host_cycles_per_byte`."""


class Memory(Section):
    input_bytes: int | None = None
    weight_bytes: int | None = None
    element_bytes: int = 1
    bytes_per_cycle: float | None = None


class Array(Section):
    input_lanes: int
    output_lanes: int
    depthwise: Literal["one_lane", "channels", "windows"] = "one_lane"
    zero_skip: bool = False


class Overheads(Section):
    node_cycles: int = 0
    """Cycles to start any node that does work."""
    weight_copy_cycles_per_byte: float = 0
    """Charged for each Conv's weights, where the vendor's compiler stores a copy for every node that shares them."""
    host_cycles_per_byte: float = 1
    """What an operator marked `host` costs for each byte that it reads or writes."""
    reshape_moves_data: bool = False
    """Whether Reshape and its kin cost their traffic, as on devices that keep channels packed."""


class Weights(Section):
    format: WeightFormat = "dense"


class Target(Section):
    """A device, as the compiler sees it. A section of window rules is a tuple of alternatives; empty is unsupported."""

    name: str
    description: str = ""
    evidence: Literal["vendor_compiler", "documents", "example"] | None = None
    sdk_version: str | None = None
    sources: tuple[str, ...] = ()
    opset: Limit = ANY
    dtypes: tuple[ElementType, ...] | None = None
    tensor: TensorLimits = TensorLimits()
    conv: tuple[WindowRule, ...] = (WindowRule(),)
    depthwise: tuple[WindowRule, ...] = ()
    conv_transpose: tuple[WindowRule, ...] = ()
    conv1d: tuple[WindowRule, ...] = ()
    conv3d: tuple[WindowRule, ...] = ()
    pool: tuple[WindowRule, ...] = (WindowRule(),)
    average_pool: tuple[WindowRule, ...] | None = None
    """Takes the place of `pool` for AveragePool."""
    ops: dict[str, OpLimits | Literal[False]] = {}
    other_ops: bool = True
    memory: Memory = Memory()
    array: Array | None = None
    cost: Overheads = Overheads()
    weights: Weights = Weights()
