"""From a `Timeline` to the graph of one step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convlower.device import Device
from convlower.graph.ir import Graph, Node, Value
from convlower.graph.ops import Trait, has
from convlower.lowering.ranges import Ranges
from convlower.streaming.clock import Clock
from convlower.streaming.emitter import Emitter, shape_of
from convlower.streaming.following import Time, Timeline
from convlower.streaming.planes import Planes, input_shape
from convlower.streaming.state import Carried, State
from convlower.streaming.streams import Stream, Streams
from convlower.streaming.time_rules.temporal import crop_of

_LARGEST_HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class StepGraph:
    graph: Graph
    outputs: Sequence[Stream]
    flags: Mapping[str, Value]  # By the input whose end they mark.
    states: Sequence[Carried]


class Stepper(Streams):
    def __init__(self, timeline: Timeline, chunks: Mapping[str, int], device: Device) -> None:
        self._timeline, self._chunks, self._device, self._nodes = timeline, chunks, device, list[Node]()
        emit = Emitter(lambda node: self._nodes.append(node))
        state = State(emit, device)
        super().__init__(emit, state, Clock(emit, state, chunks, timeline.times))
        self.readers, self.streams = timeline.graph.readers(), dict[Value, Stream]()
        self.unread = _unread_tails(timeline)

    def build(self, rule: Callable[[Stepper, Node], Sequence[Stream]]) -> StepGraph:
        source, times = self._timeline.graph, self._timeline.times
        inputs = [self._as_input(x) if x in times else x for x in source.inputs]
        for node in source.nodes:
            self.emit.origin = node.name
            if any(value in times for value in node.operands):
                named = (value for value in node.outputs if value.name)
                self.streams.update(zip(named, rule(self, node), strict=False))
            else:
                self._nodes.append(node)
        outputs = [self._as_output(value) for value in source.outputs]
        inputs += self.clock.flags.values()
        ranges = Ranges(Graph(self._nodes, inputs, []), self._device)

        def is_finite(x: Value) -> bool:
            overflows = x.data is not None and self._device.computes_in_half(x.dtype)
            return ranges[x].finite and not (overflows and ranges[x].magnitude > _LARGEST_HALF)

        self.clock.guard(self._taken(), is_finite)
        states = self.state.close(self._taken(), is_finite)
        inputs += [each.before for each in states]
        results = [*(each.value for each in outputs), *(each.after for each in states)]
        inputs = Planes(self.emit, results).lift(inputs, self._taken())
        graph = Graph(self._nodes, inputs, results, source.name)
        graph.sweep()
        return StepGraph(graph, outputs, self.clock.flags, states)

    def _taken(self) -> list[Node]:
        nodes, self._nodes = self._nodes, []
        return nodes

    def _as_input(self, value: Value) -> Value:
        self.emit.origin, chunk = value.name, self.result_for(value)
        fed = replace(chunk, shape=input_shape(chunk, self._timeline.graph))
        self.streams[value] = self.stream_of(value, self.emit.reshape(fed, shape_of(chunk)), 0)
        return fed

    def _as_output(self, value: Value) -> Stream:
        self.emit.origin = value.producer.name if value.producer else value.name
        y = self.settled(self.streams[value])
        if y.value.name != value.name or y.value is not self.streams[value].value:
            y = replace(y, value=self.emit.node("Identity", [y.value], shape_of(y.value)))
            y.value.name = value.name
        return y

    def chunk_of(self, value: Value) -> int:
        return self._positions(self._timeline.times[value])

    def _positions(self, time: Time) -> int:
        return int(self._chunks[time.length.input] * time.length.rate)

    def result_for(self, value: Value) -> Value:
        """A new value for one chunk of the source's."""
        return self._timeline.sized_value(value, self._positions)

    def stream_of(self, value: Value, chunk: Value, delay: int) -> Stream:
        time = self._timeline.times[value]
        return Stream(chunk, time.axis, delay, time.length)

    def operands(self, node: Node, chunks: Mapping[Value, Value]) -> list[Value | None]:
        return [value and chunks.get(value, value) for value in node.inputs]

    def apply(
        self, node: Node, chunks: Mapping[Value, Value], delay: int, attrs: dict[str, Any] | None = None
    ) -> list[Stream]:
        """The source's node on these chunks of its operands."""
        own = self._timeline.sized(node, self.operands(node, chunks), self._positions)
        own.attrs = attrs or own.attrs
        self._nodes.append(own)
        pairs = zip(node.outputs, own.outputs, strict=True)
        return [self.stream_of(value, chunk, delay) for value, chunk in pairs if value.name]

    def is_never_negative(self, value: Value) -> bool:
        """Of a tensor of the source."""
        if value.quant is not None:
            return value.quant.zero == np.iinfo(value.quant.dtype).min and value.quant.scale > 0
        return self.source_ranges[value].low >= 0

    @cached_property
    def source_ranges(self) -> Ranges:
        return Ranges(self._timeline.graph, self._device)


def _unread_tails(timeline: Timeline) -> dict[Value, int]:
    """How many of each tensor's last positions nothing reads. A causal Conv is often a padded one and then a crop."""
    unread = dict.fromkeys(timeline.graph.outputs, 0)
    for node in reversed(timeline.graph.nodes):
        after, own = min((unread[value] for value in node.outputs if value in unread), default=0), 0
        if node.op == "Slice" and node.operands[0] in timeline.times:
            own = after - crop_of(node, timeline.times[node.operands[0]].axis).pad_end
        elif has(node, Trait.ELEMENTWISE) or has(node, Trait.QDQ) or node.op in ("BatchNormalization", "Transpose"):
            own = after
        unread.update({value: min(unread.get(value, own), own) for value in node.operands})
    return unread
