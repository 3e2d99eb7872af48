"""Which slots of a stream hold positions of the sequence, and which come before its start or after its end.

Both answers are lines of state. One is fed ones, so it fills with them as the stream starts. The other is fed the
host's flags, negated, which mark the input positions that are past the end. A mask, a row of zeros and ones, is their
sum. So it needs only Add and Mul, which every device has.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from convlower.graph.forms import resized
from convlower.graph.ir import Node, QuantParams, Shape, Value
from convlower.streaming.emitter import Emitter, shape_of
from convlower.streaming.lengths import Length
from convlower.streaming.state import Runs, State

_TIME = 3  # The axis of a mask.


@dataclass(frozen=True)
class Timing:
    """In step `k`, slot `i` holds position `k*chunk + i - delay`, of a tensor of this `length`."""

    chunk: int
    delay: int
    length: Length


def shifted(runs: Runs, by: int) -> list[range]:
    return [range(run.start + by, run.stop + by) for run in runs]


class Clock:
    """Masks are of the type of the model's activations, and are quantized if those are."""

    def __init__(self, emit: Emitter, state: State, chunks: Mapping[str, int], activations: Collection[Value]) -> None:
        self._emit, self._state, self._chunks = emit, state, chunks
        self._dtype = next((x.dtype for x in activations if x.dtype and x.dtype.kind == "f"), np.dtype(np.float32))
        quant = next((x.quant for x in activations if x.quant), None)
        self._grid = quant and QuantParams(1, int(quant.dtype.kind == "u"), quant.dtype, quant.domain)  # Holds -1.
        self.flags: dict[str, Value] = {}  # The step's input of flags, for each input that needs one.
        self._levels: dict[tuple[int, int], Value] = {}
        self._flags_at: dict[tuple[str, tuple[int, ...]], Value] = {}
        self._products: list[Node] = []

    def notice(self, length: Length) -> int:
        """The least delay at which it is known in time whether a position exists."""
        chunk = self._chunks[length.input]
        return int(chunk * length.rate) - length.at(chunk)

    def started(self, timing: Timing, runs: Runs) -> Value:
        """1 where the position is not negative."""
        parts = []
        for run in shifted(runs, -timing.delay):
            if past := range(run.start, min(run.stop, 0)):
                parts.append(self._state.read(self.ones(timing.chunk), _TIME, [past]))
            if len(run) > len(past):
                parts.append(self.ones(len(run) - len(past)))
        return self._emit.concat(parts, _TIME)

    def ended(self, timing: Timing, runs: Runs) -> Value:
        """-1 where the position is past the last. The delay must be at least the `notice`."""
        name, notice = timing.length.input, self.notice(timing.length)
        slots = tuple(timing.length.deciding(slot - notice) for slot in range(timing.chunk))
        return self._state.read(self._flags(name, slots), _TIME, shifted(runs, notice - timing.delay))

    def inside(self, timing: Timing, runs: Runs, start: bool, end: bool) -> Value:
        """1 where the position exists, as far as the `start` and the `end` are asked about."""
        started = self.started(timing, runs) if start else self.ones(sum(map(len, runs)))
        return self._sum(started, self.ended(timing, runs)) if end else started

    def without(self, mask: Value, part: Value) -> Value:
        return self._sum(mask, self._negated(part))

    def opposite(self, mask: Value) -> Value:
        return self.without(self.ones(shape_of(mask)[_TIME]), mask)

    def ones(self, count: int) -> Value:
        return self._level(1, count)

    def _sum(self, first: Value, second: Value) -> Value:
        return self._emit.on_grid("Add", [first, second], shape_of(first))

    def _negated(self, mask: Value) -> Value:
        return self._emit.on_grid("Mul", [mask, self._level(-1, 1)], shape_of(mask))

    def _level(self, level: int, count: int) -> Value:
        emit, grid, shape = self._emit, self._grid, (1, 1, 1, count)
        if (level, count) not in self._levels:
            numbers = np.full(shape, level + grid.zero, grid.dtype) if grid else np.full(shape, level, self._dtype)
            stored = emit.constant(numbers)
            self._levels[level, count] = emit.dequantized(stored, grid, self._dtype) if grid else stored
        return self._levels[level, count]

    def _flags(self, name: str, slots: tuple[int, ...]) -> Value:
        """The host's flags at these slots of an input, negated."""
        emit, own = self._emit, tuple(range(self._chunks[name]))
        if name not in self.flags:
            self.flags[name] = Value(f"{name}_ended", self._dtype, (1, 1, 1, len(own)))
            self._flags_at[name, own] = self._negated(emit.rounded(self.flags[name], self._grid))
        if (name, slots) not in self._flags_at:
            flags = self._state.read(self._flags_at[name, own], _TIME, [range(slots[0], slots[-1] + 1)])
            self._flags_at[name, slots] = self._picked(flags, [slot - slots[0] for slot in slots])
        return self._flags_at[name, slots]

    def _picked(self, flags: Value, places: Sequence[int]) -> Value:
        if len(gaps := {later - earlier for earlier, later in pairwise(places)} or {1}) == 1 and 0 not in gaps:
            return self._emit.slice(flags, _TIME, range(0, places[-1] + 1, min(gaps)))
        indices = self._emit.constant(np.array(places, np.int64))
        return self._emit.on_grid("Gather", [flags, indices], (1, 1, 1, len(places)), axis=_TIME)

    def along(self, mask: Value, x: Value, axis: int) -> Value:
        """The mask, ready to be broadcast against `x`, which has time on `axis`."""
        mask = self._emit.reshape(mask, resized((1,) * len(shape_of(x)), axis, shape_of(mask)[_TIME]))
        if x.dtype is None or x.dtype == mask.dtype or x.dtype.kind != "f":
            return mask
        return self._emit.cast(mask, x.dtype)

    def masked(self, x: Value, axis: int, mask: Value) -> Value:
        """`x` where the mask is 1, and zero elsewhere."""
        mask = self.along(mask, x, axis)
        shape: Shape = np.broadcast_shapes(shape_of(x), shape_of(mask))
        product = self._emit.node("Mul", [x, mask], shape)
        assert product.producer is not None
        self._products.append(product.producer)
        return self._emit.rounded(product, x.quant)

    def guard(self, nodes: Sequence[Node], is_finite: Callable[[Value], bool]) -> None:
        """Emit these nodes again. Zero times infinity is not zero, so a mask that may meet one selects instead."""
        emit, products = self._emit, set(self._products)
        for node in nodes:
            if node in products:
                x, mask = node.operands
                if not is_finite(x) or x.dtype != mask.dtype:
                    emit.origin, half = node.origin, emit.constant(np.array(0.5, mask.dtype))
                    kept = emit.node("Greater", [mask, half], shape_of(mask), np.dtype(bool))
                    node.op, node.inputs = "Where", [kept, x, emit.constant(np.zeros((), x.dtype))]
            emit.add(node)
