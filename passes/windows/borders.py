"""Padding that the unit does not take.

explicit  conv(x, pads) = conv(pad(x), no pads)
exchanged conv(x, pads) = crop(conv(x, larger pads that it does take))
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.geometry import Axis, ceil_div
from convlower.layers import Conv, Layer, Pool
from convlower.rules import Plan, Stage, plan, window_pass
from convlower.units import Topic, Unit


class Border(NamedTuple):
    explicit: tuple[int, int]
    axis: Axis  # The window on the explicitly padded input.
    skip: int  # Outputs before the wanted ones.


@window_pass(Conv, Stage.PAD, any_size=True)
def pad_first(conv: Conv, device: Device) -> Iterator[Plan]:
    """Before the layer is cut up, so that its parts share one Pad."""
    if conv.padded and device.objecting(conv, Topic.BORDER):
        yield plan("padded first", _explicitly_padded)


@window_pass(Pool, Stage.POOL, Stage.KERNEL, Stage.PAD, again=True, any_size=True)
def pad_pool_first(pool: Pool, device: Device) -> Iterator[Plan]:
    """Pieces of a pool must not be padded: one might see nothing else."""
    if pool.padded and not device.takes(pool):
        yield plan("padded first", _explicitly_padded)


@window_pass(Layer, Stage.BORDER)
def exchange_pads(layer: Layer, device: Device) -> Iterator[Plan]:
    found: dict[tuple[Border, ...], None] = {}
    for unit in device.objecting(layer, Topic.BORDER):
        options = product(*(_borders(axis, "hw"[index], unit) for index, axis in enumerate(layer.axes)))
        found |= dict.fromkeys(each for each in options if unit.takes(layer.on([one.axis for one in each])))
    for borders in found:
        yield plan("pads exchanged", _with_borders, borders)


def _explicitly_padded(b: Builder, layer: Layer, x: Tensor) -> Tensor:
    return b.apply(layer.unpadded(), b.apply_pads(x, layer.axes, layer))


def _borders(axis: Axis, side: str, unit: Unit) -> Iterator[Border]:
    """The pads that the unit takes which are nearest to the axis's own, to equal ones, to centred and to none."""
    rule, widest, centred = unit.rule, max(axis.pads), (axis.span - 1) // 2
    least_in, least_out = (getattr(rule, f"{end}_{side}").at_least(1) or 1 for end in ("input", "output"))
    for wish in dict.fromkeys([axis.pads, (widest, widest), (centred, centred), (0, 0)]):
        begin, end = (rule.pad & rule.pad_begin).at_least(wish[0]), (rule.pad & rule.pad_end).at_least(wish[1])
        if begin is not None and end is not None:
            yield _with_own_pads(axis, begin, end, least_in, least_out)


def _with_own_pads(axis: Axis, begin: int, end: int, least_in: int, least_out: int) -> Border:
    """The window pads by `begin` and `end`. Explicit pads keep the outputs in place, and the map large enough."""
    # More padding in front than the source has gives extra outputs, which must be a whole number of strides.
    skip = max(ceil_div(begin - axis.pad_begin, axis.stride), 0)
    before = axis.pad_begin + skip * axis.stride - begin
    outputs = max(skip + axis.out, least_out)
    needed = max(axis.strip(outputs).size - begin - end, least_in)
    after = max(needed - before - axis.size, 0)
    window = Axis(before + axis.size + after, axis.kernel, axis.stride, axis.dilation, begin, end)
    return Border((before, after), window, skip)


def _with_borders(b: Builder, layer: Layer, x: Tensor, borders: Sequence[Border]) -> Tensor:
    pairs = list(zip(layer.axes, borders, strict=True))
    padded = b.apply_pads(x, [axis.with_pads(*border.explicit) for axis, border in pairs], layer)
    y = b.apply(layer.on([border.axis for border in borders]), padded)
    return b.slice(y, {index: range(one.skip, one.skip + axis.out) for index, (axis, one) in enumerate(pairs, 2)})
