"""Which channels of each tensor stay, and in what order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convlower.device import Device
from convlower.graph.forms import resized
from convlower.graph.ir import Array, Graph, Value
from convlower.layers import Layer, windows

from .gaps import SMALLEST_GAP
from .links import Link, channels_of
from .mixers import Mixer

Step = Link | Mixer


class Selection:
    """Starts from the channels that other operators see, and keeps more until each step has all that it needs."""

    def __init__(self, graph: Graph, steps: Sequence[Step], device: Device) -> None:
        self._steps, self._device = {step: position for position, step in enumerate(steps)}, device
        self._around: defaultdict[Value, list[Step]] = defaultdict(list)
        for step in steps:
            for value in dict.fromkeys([*_followed(step), step.node.outputs[0]]):
                self._around[value].append(step)
        self._pinned = _pinned(graph, steps)
        self._kept = {value: np.full(channels_of(value), value in self._pinned) for value in self._around}
        self._pending, self._grown = dict.fromkeys(steps), True
        self._settle()
        while self._grown:
            self._grown = False
            self._round_up()

    def orders(self) -> dict[Value, Array]:
        """For each tensor that changes, the source channels that it is left with."""
        orders = {value: np.flatnonzero(kept) for value, kept in self._kept.items()}
        for region in self._regions():
            if (order := self._gathered(region)) is not None:
                orders |= dict.fromkeys(region, order)
        return {v: order for v, order in orders.items() if not np.array_equal(order, np.arange(channels_of(v)))}

    def _keep(self, value: Value, channels: Array, span: slice = slice(None)) -> None:
        if (channels & ~self._kept[value][span]).any():
            self._kept[value][span] |= channels
            self._pending |= dict.fromkeys(self._around[value])
            self._grown = True

    def _settle(self) -> None:
        while self._pending:
            self._spread(self._pending.popitem()[0])

    def _spread(self, step: Step) -> None:
        result = step.node.outputs[0]
        for tie in step.ties:
            self._keep(tie.value, np.ravel(self._kept[result][tie.span].reshape(-1, tie.repeats).any(axis=1)))
            self._keep(result, self._kept[tie.value].repeat(tie.repeats), tie.span)
        if isinstance(step, Mixer) and not step.ties:
            self._keep(step.x, step.channels_read_by(self._kept[result]))

    def _round_up(self) -> None:
        """Keep idle channels where groups must be equal, or where a smaller count would break a new limit."""
        for step in reversed(self._steps):
            self._round_tensor(step.node.outputs[0])
            if (layer := windows.describe(step.node)) is not None:
                self._round_layer(step, layer)

    def _round_tensor(self, value: Value) -> None:
        shape, fits = value.shape or (), self._device.fits
        self._top_up(value, 1, lambda count: fits(resized(shape, 1, count)) or not fits(shape))

    def _round_layer(self, step: Step, layer: Layer) -> None:
        x, y = step.node.operands[0], step.node.outputs[0]

        def broken(**counts: Any) -> set[str]:
            return {miss.limit for miss in self._device.layer_violations(replace(layer, **counts))}

        if step.ties:
            self._top_up(y, 1, lambda count: broken(groups=count) <= broken())
        else:
            inputs = self._top_up(x, layer.groups, lambda count: broken(group_in=count) <= broken())
            self._top_up(y, layer.groups, lambda count: broken(group_in=inputs, group_out=count) <= broken())

    def _top_up(self, value: Value, groups: int, allowed: Callable[[int], bool]) -> int:
        """Keep the fewest channels that are allowed, and as many in each group."""
        kept = self._kept[value].reshape(groups, -1)
        counts, whole = kept.sum(axis=1, keepdims=True), kept.shape[1]
        count = next(filter(allowed, range(max(int(counts.max()), 1), whole)), whole)
        self._keep(value, np.ravel(np.cumsum(~kept, axis=1) <= count - counts))
        self._settle()
        return count

    def _regions(self) -> Iterator[list[Value]]:
        """The sets of tensors that are tied together."""
        seen: set[Value] = set()
        for first in self._around:
            if first not in seen:
                seen.add(first)
                region = [first]
                for value in region:
                    for step in self._around[value]:
                        tied = [*(tie.value for tie in step.ties), step.node.outputs[0]] if step.ties else []
                        region += [each for each in dict.fromkeys(tied) if each not in seen]
                        seen.update(tied)
                yield region

    def _gathered(self, region: Sequence[Value]) -> Array | None:
        """An order that brings each layer's idle channels together, where any order will do and that is of use."""
        steps = sorted({step for value in region for step in self._around[value]}, key=self._steps.__getitem__)
        mixers = [step for step in steps if isinstance(step, Mixer) and not step.ties]
        if not self._pinned.isdisjoint(region) or any(mixer.conv.groups > 1 for mixer in mixers):
            return None
        if len(set(map(channels_of, region))) > 1:
            return None
        kept = np.flatnonzero(self._kept[region[0]])
        uses = [mixer.live_filters[kept] for mixer in mixers if mixer.node.outputs[0] in region]
        uses += [mixer.live_channels[kept] for mixer in mixers if mixer.x in region]
        if not (gappy := [used for used in uses if 1 - used.mean() >= SMALLEST_GAP]):
            return None
        # In Gray code order, the first two layers' channels are one run each, and the third's are two.
        return np.asarray(kept[np.lexsort(np.logical_xor.accumulate(gappy)[::-1])])


def _followed(step: Step) -> list[Value]:
    return [step.x] if isinstance(step, Mixer) else [tie.value for tie in step.ties]


def _pinned(graph: Graph, steps: Sequence[Step]) -> set[Value]:
    """The tensors that are made or read by something that cannot do without any of their channels."""
    followed, pinned = {step.node: _followed(step) for step in steps}, set(graph.outputs)
    for node in graph.nodes:
        pinned.update(v for v in node.reads() if v not in followed.get(node, ()) or v.producer not in followed)
    return pinned
