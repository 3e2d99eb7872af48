"""The sections of a profile from which costs are worked out."""

from __future__ import annotations

from typing import Annotated, Literal

from convlower.profile.values import ByteSize, Count, Cycles, Price, Rate, Section, Switch, one_of

DepthwiseMode = Literal["one_lane", "channels", "windows"]


class Memory(Section):
    """On-chip buffers, and the path to them."""

    input_bytes: ByteSize | None = None
    """The input buffer. One round of a Conv must fit: `min(H * span_w, W * span_h) * in_channels * element_bytes`."""
    weight_bytes: ByteSize | None = None
    """The weight buffer. One filter must fit: `kernel_h * kernel_w * group_in_channels * element_bytes`."""
    total_weight_bytes: ByteSize | None = None
    """The most that all of a model's constants may take, at `element_bytes` each."""
    total_activation_bytes: ByteSize | None = None
    """The most that the activations which are live at one moment may take."""
    total_bytes: ByteSize | None = None
    """The most that those two may take together, where they share one memory."""
    element_bytes: Count = 1
    """The bytes that one activation or weight takes on the device."""
    bytes_per_cycle: Rate | None = None
    """The bandwidth to main memory. Without it, moving data costs no cycles."""
    channels_last: Switch = False
    """Whether the device holds a map as `[N, H, W, C]`, and transposes any other. A stream's state is then kept so."""


class MacArray(Section):
    """The multiplier array, from which cycles are counted. Both counts of lanes are required."""

    input_lanes: Count
    """Input channels that the array takes in one cycle."""
    output_lanes: Count
    """Output channels that the array works on in one cycle."""
    depthwise: Annotated[DepthwiseMode, one_of(DepthwiseMode)] = "one_lane"
    """How a depthwise Conv fills the output lanes.

    - `one_lane`: it does not; each channel runs alone.
    - `channels`: each lane takes a channel.
    - `windows`: each lane takes an output position of the same channel.
    """
    depthwise_lanes: Count | None = None
    """The lanes that `channels` or `windows` fills, where depthwise layers have their own. Default: `output_lanes`."""
    zero_skip: Switch = False
    """Whether the array skips weights that are zero."""


class Overheads(Section):
    """Costs beyond arithmetic and traffic. They steer the choice among legal rewrites, and forbid none."""

    node_penalty: Cycles | None = None
    """The work that is worth doing to save a node. Raise it where the vendor's compiler is slow on large graphs.

    It is in cycles, or in multiplications if there is no `array`. It sways choices, and is in no reported figure.
    Default: 1000 cycles, or 64000 multiplications.
    """
    host_penalty: Cycles | None = None
    """The work that is worth doing to keep an operator off the host: the cost of handing over and back. It is in the
    unit of `node_penalty`, and sways choices only. Default: the price of 100 nodes.
    """
    error: Price = 0
    """How far a node's cycles may be from the truth, as a share of them, where `timing` does not say. A legal node
    is rewritten only for a gain beyond the errors of both forms.
    """
    single_sums: Switch = False
    """Keep each layer's sum inside one Conv where that is legal, as for a quantized model.

    It suits a device whose toolchain quantizes the lowered model, and would then round every partial sum.
    """
    stacked_channels: Count = 1
    """Stacking shifted copies of a thin input fills the lanes only if each has a multiple of this many channels."""
    node_cycles: Cycles = 0
    """Cycles to start any node that does work."""
    weight_copy_cycles_per_byte: Price = 0
    """Charged for each Conv's weights, where the vendor's compiler stores a copy for every node that shares them."""
    host_cycles_per_byte: Price = 1
    """What an operator on the host costs for each byte that it reads or writes. There a product takes a cycle."""
    reshape_moves_data: Switch = False
    """Whether a Reshape that changes the batch or the channels costs its traffic, as where channels are packed."""
