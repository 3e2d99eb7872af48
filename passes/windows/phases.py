"""Layers that go on in the phases which the layer before left, so that a run of thin layers is unfolded only once.

    fold, conv, unfold, fold, conv, unfold   ->   fold, conv, conv, unfold

A stride that equals the block ends the run, with nothing to unfold.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from convlower.build import Builder, Tensor
from convlower.build.layouts import Storage
from convlower.device import Device
from convlower.errors import Decline
from convlower.layers import Conv
from convlower.rules import Plan, Stage, plan, window_pass


@window_pass(Conv, Stage.REGROUP)
def keep_phases(conv: Conv, device: Device) -> Iterator[Plan]:
    if device.lookahead(conv.in_shape) and device.idles(conv):
        yield plan("in its input's phases", _in_stored_phases)


def _stored_phases(x: Tensor) -> tuple[int, ...] | None:
    """The block of each axis, if the map is stored as `unfold` takes it."""
    storage = Storage.of(x)
    if storage is None or any(len(lengths) > 2 for lengths in storage.lengths[2:]):
        return None
    return tuple(prod(lengths[1:]) for lengths in storage.lengths[2:])


def _in_stored_phases(b: Builder, conv: Conv, x: Tensor) -> Tensor:
    blocks = _stored_phases(x)
    if blocks is None or prod(blocks) == 1:
        raise Decline("its input is not in phases")
    if any(block > 1 and block % axis.stride for block, axis in zip(blocks, conv.axes, strict=True)):
        raise Decline("its stride does not divide the phases")
    folded = b.fold(x, blocks, conv.in_channels)
    outputs = [max(block // axis.stride, 1) for block, axis in zip(blocks, conv.axes, strict=True)]
    blocked = conv.blocked(list(zip(blocks, outputs, strict=True)), aligned=True)
    return b.unfold(b.apply(blocked.channels_transposed(prod(blocks)), folded), outputs, conv.out_shape)
