"""What a plan is written with."""

from __future__ import annotations

from collections.abc import Hashable, MutableMapping

from convlower.build import (
    along,
    concats,
    constants,
    identities,
    layouts,
    nodes,
    pads,
    quantization,
    slices,
    sums,
    windows,
)
from convlower.build.sink import Sink
from convlower.build.site import Site
from convlower.device import Device
from convlower.graph.ir import Value


class Builder:
    """One run of one plan, for a device and into a sink.

    Each verb is a function of the module named beside it. It picks a spelling that the target allows, or declines.
    """

    def __init__(self, device: Device, sink: Sink) -> None:
        self.device, self.sink = device, sink
        self.site = Site()
        self.emitted: MutableMapping[Hashable, list[Value]] = {}  # A node that is asked for twice is made once.

    # Nodes and constants
    emit = nodes.emit
    emit_many = nodes.emit_many
    constant = constants.constant

    # Moving data
    reshape = layouts.reshape
    transpose = layouts.transpose
    contiguous = layouts.contiguous
    value = layouts.value
    slice = slices.slice_
    split = slices.split
    take = slices.take
    concat = concats.concat
    concat_now = concats.concat_now
    rejoin = concats.rejoin
    tile = concats.tile
    pad = pads.pad

    # Computing
    elementwise = identities.elementwise
    combine = identities.combine
    fake_quantize = quantization.fake_quantize
    reduce = along.reduce
    across = along.across
    per_row = along.per_row
    per_position = along.per_position
    per_sample = along.per_sample

    # Convolutions and pools
    apply = windows.apply
    place = windows.place
    apply_pads = windows.apply_pads
    subsample = windows.subsample
    fold = windows.fold
    unfold = windows.unfold
    add_up = sums.add_up
