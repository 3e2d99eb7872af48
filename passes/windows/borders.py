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
    return b.apply(layer.unpadded(), b.read(x, layer.axes, layer))


def _borders(axis: Axis, name: str, unit: Unit) -> list[Border]:
    rule = unit.rule
    begins, ends = rule.pad & rule.pad_begin, rule.pad & rule.pad_end
    least_in, least_out = (getattr(rule, f"{side}_{name}").at_least(1) or 1 for side in ("input", "output"))
    both, found = max(axis.pads), []
    for wish in dict.fromkeys([axis.pads, (both, both), ((axis.span - 1) // 2,) * 2, (0, 0)]):
        begin, end = begins.at_least(wish[0]), ends.at_least(wish[1])
        if begin is None or end is None:
            continue
        skip = max(ceil_div(begin - axis.pad_begin, axis.stride), 0)
        before = axis.pad_begin + skip * axis.stride - begin
        needed = (max(skip + axis.out, least_out) - 1) * axis.stride + axis.span - begin - end
        after = max(max(needed, least_in) - before - axis.size, 0)
        window = Axis(before + axis.size + after, axis.kernel, axis.stride, axis.dilation, begin, end)
        found.append(Border((before, after), window, skip))
    return found


def _with_borders(b: Builder, layer: Layer, x: Tensor, borders: Sequence[Border]) -> Tensor:
    pairs = list(zip(layer.axes, borders, strict=True))
    padded = b.read(x, [axis.with_pads(*border.explicit) for axis, border in pairs], layer)
    y = b.apply(layer.on([border.axis for border in borders]), padded)
    return b.slice(y, {index: range(one.skip, one.skip + axis.out) for index, (axis, one) in enumerate(pairs, 2)})
