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

from .constants import channels_of
from .gaps import SMALLEST_GAP
from .linear import LinearLayer
from .propagation import Step


class Selection:
    """Starts from the channels that other operators see, and keeps more until each step has all that it needs."""

    def __init__(self, graph: Graph, steps: Sequence[Step], device: Device) -> None:
        self._positions, self._device = {step: position for position, step in enumerate(steps)}, device
        self._steps_at: defaultdict[Value, list[Step]] = defaultdict(list)  # Those that make or read a tensor.
        for step in steps:
            for value in dict.fromkeys([*_followed_operands(step), step.node.outputs[0]]):
                self._steps_at[value].append(step)
        self._pinned = _pinned(graph, steps)
        self._kept = {value: np.full(channels_of(value), value in self._pinned) for value in self._steps_at}
        self._worklist, self._grown = dict.fromkeys(steps), True
        self._settle()
        while self._grown:
            self._grown = False
            self._round_up()

    def orders(self) -> dict[Value, Array]:
        """For each tensor that changes, the source channels that it is left with."""
        orders = {value: np.flatnonzero(kept) for value, kept in self._kept.items()}
        for tensors in self._coupled_sets():
            if (order := self._idle_channels_together(tensors)) is not None:
                orders |= dict.fromkeys(tensors, order)
        return {v: order for v, order in orders.items() if not np.array_equal(order, np.arange(channels_of(v)))}

    def _keep(self, value: Value, channels: Array, span: slice = slice(None)) -> None:
        if (channels & ~self._kept[value][span]).any():
            self._kept[value][span] |= channels
            self._worklist |= dict.fromkeys(self._steps_at[value])
            self._grown = True

    def _settle(self) -> None:
        while self._worklist:
            step, _ = self._worklist.popitem()
            self._keep_what_it_needs(step)

    def _keep_what_it_needs(self, step: Step) -> None:
        """Coupled channels stay on both sides of a step or on neither. A filter that stays needs those it reads."""
        result = step.node.outputs[0]
        for coupling in step.couplings:
            copies = self._kept[result][coupling.span].reshape(-1, coupling.repeats)
            self._keep(coupling.value, np.ravel(copies.any(axis=1)))
            self._keep(result, self._kept[coupling.value].repeat(coupling.repeats), coupling.span)
        if isinstance(step, LinearLayer) and not step.couplings:
            self._keep(step.x, step.channels_read_by(self._kept[result]))

    def _round_up(self) -> None:
        """Keep idle channels where groups must be equal, or where a smaller count would break a new limit."""
        for step in reversed(self._positions):
            self._round_tensor(step.node.outputs[0])
            if (layer := windows.describe(step.node)) is not None:
                self._round_layer(step, layer)

    def _round_tensor(self, value: Value) -> None:
        shape, fits = value.shape or (), self._device.fits
        self._top_up(value, 1, lambda count: fits(resized(shape, 1, count)) or not fits(shape))

    def _round_layer(self, step: Step, layer: Layer) -> None:
        x, y = step.node.operands[0], step.node.outputs[0]

        def broken_limits(**counts: Any) -> set[str]:
            return {violation.limit for violation in self._device.layer_violations(replace(layer, **counts))}

        def no_worse(**counts: Any) -> bool:
            return broken_limits(**counts) <= broken_limits()

        if step.couplings:
            self._top_up(y, 1, lambda count: no_worse(groups=count))
        else:
            group_in = self._top_up(x, layer.groups, lambda count: no_worse(group_in=count))
            self._top_up(y, layer.groups, lambda count: no_worse(group_in=group_in, group_out=count))

    def _top_up(self, value: Value, groups: int, allowed: Callable[[int], bool]) -> int:
        """Keep the fewest channels that are allowed, and as many in each group. Gives that number."""
        kept = self._kept[value].reshape(groups, -1)
        counts, group_size = kept.sum(axis=1, keepdims=True), kept.shape[1]
        least = max(int(counts.max()), 1)
        count = next(filter(allowed, range(least, group_size)), group_size)
        idle_so_far = np.cumsum(~kept, axis=1)
        self._keep(value, np.ravel(idle_so_far <= count - counts))
        self._settle()
        return count

    def _coupled_sets(self) -> Iterator[list[Value]]:
        """The sets of tensors whose channels are coupled, directly or through others."""
        seen: set[Value] = set()
        for first in self._steps_at:
            if first in seen:
                continue
            seen.add(first)
            tensors = [first]
            for value in tensors:  # It grows as we go.
                for step in self._steps_at[value]:
                    tensors += [each for each in _coupled_by(step) if each not in seen]
                    seen.update(_coupled_by(step))
            yield tensors

    def _idle_channels_together(self, tensors: Sequence[Value]) -> Array | None:
        """An order that brings each layer's idle channels together, where any order will do and that is of use."""
        steps = sorted({step for value in tensors for step in self._steps_at[value]}, key=self._positions.__getitem__)
        layers = [step for step in steps if isinstance(step, LinearLayer) and not step.couplings]
        seen_outside = not self._pinned.isdisjoint(tensors)
        grouped = any(layer.conv.groups > 1 for layer in layers)
        joined_or_cut = len(set(map(channels_of, tensors))) > 1
        if seen_outside or grouped or joined_or_cut:
            return None
        kept = np.flatnonzero(self._kept[tensors[0]])
        uses = [layer.live_filters[kept] for layer in layers if layer.node.outputs[0] in tensors]
        uses += [layer.live_channels[kept] for layer in layers if layer.x in tensors]
        with_gaps = [used for used in uses if 1 - used.mean() >= SMALLEST_GAP]
        if not with_gaps:
            return None
        # In Gray code order, the first two layers' channels are one run each, and the third's are two.
        ranks = np.logical_xor.accumulate(with_gaps)
        return np.asarray(kept[np.lexsort(ranks[::-1])])


def _followed_operands(step: Step) -> list[Value]:
    return [step.x] if isinstance(step, LinearLayer) else [coupling.value for coupling in step.couplings]


def _coupled_by(step: Step) -> list[Value]:
    operands = [coupling.value for coupling in step.couplings]
    return list(dict.fromkeys([*operands, step.node.outputs[0]])) if operands else []


def _pinned(graph: Graph, steps: Sequence[Step]) -> set[Value]:
    """The tensors that are made or read by something that cannot do without any of their channels."""
    followed = {step.node: _followed_operands(step) for step in steps}
    pinned = set(graph.outputs)
    for node in graph.nodes:
        for value in node.reads():
            if value not in followed.get(node, ()) or value.producer not in followed:
                pinned.add(value)
    return pinned
