"""A tensor as a step has it, and the verbs that rules are written in: delay it, pad it, lay a window on it.

Slots that hold no position of the sequence hold junk: what the layers made of the empty state, or of the host's filler.
Junk is harmless, except where a window takes those slots for its padding. Only there is it masked.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convlower.geometry import Axis, ceil_div
from convlower.graph.ir import UNKNOWN, Value
from convlower.streaming.clock import Clock, Timing, shifted
from convlower.streaming.emitter import Emitter, shape_of
from convlower.streaming.lengths import Length
from convlower.streaming.state import Runs, State


@dataclass(frozen=True)
class Fill:
    """What padding holds: a constant, or copies of the sequence's own positions."""

    mode: str = "constant"  # As Pad's.
    value: float = 0
    period: int = 1  # An edge is repeated in runs of this many positions.

    def distances(self, pad: int) -> list[int]:
        """How far from each position of the padding, the nearest first, is the one that it copies."""
        if self.mode == "constant":
            return []
        outwards = range(1, pad + 1)
        return [2 * at if self.mode == "reflect" else ceil_div(at, self.period) * self.period for at in outwards]


ZEROS = Fill()


@dataclass(frozen=True)
class Padding:
    begin: int
    end: int
    fill: Fill


@dataclass(frozen=True)
class Stream:
    """In step `k`, slot `i` of `value` holds position `k*chunk + i - delay`."""

    value: Value
    axis: int
    delay: int
    length: Length
    padding: Padding | None = None  # Not yet applied, since a window that takes it as its own adds no delay for it.

    @property
    def chunk(self) -> int:
        return shape_of(self.value)[self.axis]

    @property
    def timing(self) -> Timing:
        return Timing(self.chunk, self.delay, self.length)


@dataclass(frozen=True)
class Window:
    """What a window reads in one step. Laid on `value` without pads, `axis` gives one chunk of results."""

    value: Value
    axis: Axis
    delay: int  # Of the results.
    timing: Timing  # Of the stream that was read,
    runs: Runs  # and these were the slots.


class Streams:
    def __init__(self, emit: Emitter, state: State, clock: Clock) -> None:
        self.emit, self.state, self.clock = emit, state, clock
        self._masked: dict[Stream, dict[tuple[bool, bool], Value]] = {}

    def delayed(self, x: Stream, delay: int) -> Stream:
        """With at least this delay."""
        if (more := delay - x.delay) <= 0:
            return x
        # A masked copy has the same positions, and its past is being kept anyway.
        value = next(iter(self._masked.get(x, {}).values()), x.value)
        return replace(x, value=self.state.read(value, x.axis, [range(-more, x.chunk - more)]), delay=delay)

    def aligned(self, xs: Sequence[Stream], multiple: int = 1) -> list[Stream]:
        """All with one delay, which is a multiple of this."""
        delay = ceil_div(max(x.delay for x in xs), multiple) * multiple
        return [self.delayed(x, delay) for x in xs]

    def settled(self, x: Stream) -> Stream:
        """With its padding applied."""
        if (padding := x.padding) is None:
            return x
        axis = Axis(UNKNOWN, pad_begin=padding.begin, pad_end=padding.end)
        window = self.window(replace(x, padding=None), axis, padding.fill)
        return Stream(window.value, x.axis, window.delay, x.length.through(axis))

    def window(self, x: Stream, axis: Axis, fill: Fill = ZEROS) -> Window:
        """Each result comes in the first step that has all it reads. So padding at the end becomes delay."""
        if axis.pad_end > 0:
            x = self.delayed(x, self.clock.notice(x.length))
        at_start, at_end = fill.distances(axis.pad_begin), fill.distances(axis.pad_end)
        ahead, behind = _beyond(axis, at_start), _beyond(axis, at_end)
        delay = max(ceil_div(x.delay + axis.span + ahead - axis.pad_begin, axis.stride) - 1, 0)
        first, count = x.delay - axis.pad_begin - delay * axis.stride, x.chunk // axis.stride
        strip = replace(axis, stride=axis.stride if count > 1 else 1).strip(count)
        runs = [range(first, first + strip.size)]
        if at_start or at_end:
            wider = self._with_copies(x, axis, range(first - behind, runs[0].stop + ahead), at_start, at_end)
            return Window(
                self.emit.slice(wider, x.axis, range(behind, behind + strip.size)), strip, delay, x.timing, runs
            )
        if (reach := strip.size - strip.span + 1) < axis.dilation:  # The taps lie apart, so only they are fetched.
            runs = [range(start, start + reach) for start in runs[0][: axis.span : axis.dilation]]
            strip = replace(strip, size=axis.kernel * reach, dilation=reach)
        value = self._with_zeros(x, axis, runs)
        if fill.value and max(axis.pads) > 0:
            outside = self.clock.opposite(self.clock.inside(x.timing, runs, axis.pad_begin > 0, axis.pad_end > 0))
            level = self.emit.constant(np.full((1,) * len(shape_of(value)), fill.value, value.dtype))
            value = self.emit.node("Add", [value, self.clock.masked(level, x.axis, outside)], shape_of(value))
        return Window(value, strip, delay, x.timing, runs)

    def _with_zeros(self, x: Stream, axis: Axis, runs: Runs) -> Value:
        """The state starts as zeros, so a stream without delay needs no mask at its start."""
        value, ends = x.value, (axis.pad_begin > 0 and x.delay > 0, axis.pad_end > 0)
        if any(ends):
            known = self._masked.setdefault(x, {})
            if ends not in known:
                known[ends] = self.clock.masked(value, x.axis, self.clock.inside(x.timing, [range(x.chunk)], *ends))
            value = known[ends]
        return self.state.read(value, x.axis, runs)

    def _with_copies(self, x: Stream, axis: Axis, slots: range, at_start: list[int], at_end: list[int]) -> Value:
        """padded(x)[p] = x[p] + the sum, over the padding's positions q, of (p == q) * x[the position that q copies]"""
        emit, clock = self.emit, self.clock
        total = zeroed = self._with_zeros(x, axis, [slots])
        started = [clock.started(x.timing, shifted([slots], at)) for at in range(len(at_start) + 1) if at_start]
        ended = [clock.ended(x.timing, shifted([slots], -at)) for at in range(len(at_end) + 1) if at_end]
        places = [(clock.without(started[at + 1], started[at]), far) for at, far in enumerate(at_start)]
        places += [(clock.without(ended[at + 1], ended[at]), -far) for at, far in enumerate(at_end)]
        for place, distance in places:
            # What comes round from the other end reaches only results that are junk.
            turn = distance % len(slots)
            pieces = [emit.slice(zeroed, x.axis, run) for run in (range(turn, len(slots)), range(turn)) if run]
            total = emit.on_grid(
                "Add", [total, clock.masked(emit.concat(pieces, x.axis), x.axis, place)], shape_of(total)
            )
        return total


def _beyond(axis: Axis, distances: Sequence[int]) -> int:
    """How far beyond the outermost window lies the farthest position that its padding copies."""
    farthest = max((distance - at for at, distance in enumerate(distances, 1)), default=0)
    return max(farthest + len(distances) + 1 - axis.span, 0)
