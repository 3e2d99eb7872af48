"""Reaching two spatial axes without touching a weight.

[N, C, L]        ->  [N, C, 1, L]       an axis of size 1
[N, C, D, H, W]  ->  [N, C, D, H*W]     a k x 1 x 1 kernel cannot tell H from W
[N, C, ...]      ->  N times [1, C, ...]
[N, C, ...]      ->  [1, C, N, ...]     a large batch as the frames of one clip; a pool's as further channels
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.geometry import Axis, chunks
from convlower.layers import Conv, Layer
from convlower.rules import Plan, Stage, plan, window_pass

_FEW_SAMPLES = 64  # Up to this many, a node for each is no burden, and moves less than folding them.


@window_pass(Layer, Stage.FORM, again=True, any_size=True)
def add_unit_axis(layer: Layer, device: Device) -> Iterator[Plan]:
    if len(layer.axes) == 1:
        (axis,) = layer.axes
        singleton = type(axis)(size=1)
        yield plan("as one row", _reshaped, (singleton, axis))
        yield plan("as one column", _reshaped, (axis, singleton))


@window_pass(Layer, Stage.FORM, again=True)
def merge_axes(layer: Layer, device: Device) -> Iterator[Plan]:
    axes = layer.axes
    if len(axes) < 3 or layer.transposed or (isinstance(layer, Conv) and device.settings.conv3d != "auto"):
        return
    for at in range(len(axes) - 1):
        first, second = axes[at : at + 2]
        if first.pointwise and second.pointwise:
            yield plan("two axes as one", _reshaped, (*axes[:at], Axis(first.size * second.size), *axes[at + 2 :]))


@window_pass(Layer, Stage.FORM, again=True)
def split_batch(layer: Layer, device: Device) -> Iterator[Plan]:
    most = device.target.tensor.batch.at_most(layer.batch)
    if most is not None and most < layer.batch:
        yield plan("sample by sample", _in_batches, most)


@window_pass(Layer, Stage.FORM, again=True)
def fold_batch(layer: Layer, device: Device) -> Iterator[Plan]:
    """So that the nodes do not grow with the batch."""
    if layer.batch in device.target.tensor.batch or layer.batch <= _FEW_SAMPLES:
        return
    if not isinstance(layer, Conv):
        yield plan("samples as channels", _as_channels)
    elif layer.ordinary and device.settings.conv3d == "auto":
        yield plan("samples as frames", _as_frames)


@window_pass(Conv, Stage.FORM)
def keep_layout(conv: Conv, device: Device) -> Iterator[Plan]:
    """A 1x1 kernel does not care in what order its positions lie, so its input need not be put back in order."""
    if conv.pointwise and not conv.transposed and (conv.ordinary or device.settings.conv3d == "auto"):
        yield plan("in its input's layout", _as_stored)


@window_pass(Conv, Stage.FORM, again=True)
def merge_transposed_groups(conv: Conv, device: Device) -> Iterator[Plan]:
    """The rules for groups come later, and see only ordinary windows."""
    if conv.transposed and not device.takes(conv) and device.takes(conv.without_weights().merged(conv.groups)):
        yield plan("as one dense group", lambda b, conv, x: b.apply(conv.merged(conv.groups), x))


def _reshaped(b: Builder, layer: Layer, x: Tensor, axes: tuple[Axis, ...]) -> Tensor:
    flat = layer.on(axes)
    return b.reshape(b.apply(flat, b.reshape(x, flat.in_shape)), layer.out_shape)


def _in_batches(b: Builder, layer: Layer, x: Tensor, size: int) -> Tensor:
    b.sink.reserve(layer.batch // size)
    parts = b.split(x, 0, chunks(layer.batch, size))
    return b.concat([b.apply(replace(layer, batch=part.shape[0]), part) for part in parts], 0)


def _as_channels(b: Builder, pool: Layer, x: Tensor) -> Tensor:
    wide = replace(pool, batch=1, groups=pool.batch * pool.groups)
    return b.reshape(b.apply(wide, b.reshape(x, wide.in_shape)), pool.out_shape)


def _as_frames(b: Builder, conv: Conv, x: Tensor) -> Tensor:
    clip, swap = replace(conv.on((Axis(conv.batch), *conv.axes)), batch=1), (1, 0, 2, 3)
    y = b.apply(clip, b.reshape(b.transpose(x, swap), clip.in_shape))
    return b.transpose(b.reshape(y, clip.out_shape[1:]), swap)


def _as_stored(b: Builder, conv: Conv, x: Tensor) -> Tensor:
    def on_maps(maps: Tensor) -> Tensor:
        batch, _, rows, columns = maps.shape
        return b.apply(replace(conv.on([Axis(rows), Axis(columns)]), batch=batch), maps)

    return b.per_position(x, on_maps)
