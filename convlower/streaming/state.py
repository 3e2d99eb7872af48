"""The past positions that a step reads, and the few tensors that carry them from one step to the next.

A *slot* is a position counted from the start of this step's chunk, so past ones are negative. All who read a tensor's
past share one *line*, which is as long as the farthest of them needs. Lines of one shape and type share a *bank*, which
is one state tensor: it is split once as it comes in, and joined once as it goes out.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod

from convlower.device import Device
from convlower.graph.forms import resized
from convlower.graph.ir import Node, Shape, Value
from convlower.onnx_io.limits import refuse_over
from convlower.streaming.emitter import Emitter, shape_of

Runs = Sequence[range]  # Of slots.
_CHANNELS, _ROWS, _COLUMNS = 1, 2, 3
_MOST_POSITIONS, _MOST_FRAMES = 1 << 20, 1 << 12  # Of one line. Each frame of a stack costs nodes.
_AS_IT_IS = (0, _CHANNELS, _ROWS, _COLUMNS)


@dataclass(eq=False)
class _Line:
    """It is stored on four axes. Frames that are images are stacked; otherwise time keeps its place."""

    value: Value
    axis: int
    stacks_on: int
    cuts: set[int] = field(default_factory=lambda: {0})  # The slots at which some reader starts or stops.
    is_fed_back: bool = False  # Its past is read before its present is computed.
    pieces: dict[range, Value] = field(default_factory=dict)  # As they are stored, by their slots.

    @property
    def chunk(self) -> int:
        return shape_of(self.value)[self.axis]

    @property
    def is_stacked(self) -> bool:
        rank = len(shape_of(self.value))
        return rank > 3 and self.axis < rank - 2

    @property
    def stored_axis(self) -> int:
        if self.is_stacked:
            return self.stacks_on
        return _COLUMNS if self.axis == len(shape_of(self.value)) - 1 else _ROWS

    def shape(self, positions: int) -> Shape:
        return resized(shape_of(self.value), self.axis, positions)

    def stored_shape(self, positions: int) -> Shape:
        """A stack is stored one position at a time."""
        shape = self.shape(positions)
        if len(shape) > 3:
            return (1, prod(shape[:-2]), *shape[-2:])
        lead, rest = prod(shape[: self.axis]), prod(shape[self.axis + 1 :])
        return (1, lead, 1, positions) if self.stored_axis == _COLUMNS else (1, lead, positions, rest)

    def size(self, positions: int) -> int:
        """Along the axis of its bank."""
        return self.stored_shape(positions)[self.stored_axis]

    def stored_runs(self, slots: range) -> list[range]:
        """These slots, cut wherever a reader or the next step needs it."""
        inner = slots if self.is_stacked else {*self.cuts, min(self.cuts) + self.chunk}
        cuts = sorted({slots.start, slots.stop, *(slot for slot in inner if slot in slots)})
        return [range(start, stop) for start, stop in pairwise(cuts)]

    @property
    def past(self) -> list[range]:
        return self.stored_runs(range(min(self.cuts), 0))


def _bank_shape(lines: Sequence[_Line]) -> Shape:
    size = sum(line.size(len(run)) for line in lines for run in line.past)
    return resized(lines[0].stored_shape(1), lines[0].stored_axis, size)


@dataclass(frozen=True)
class Carried:
    """A state as it comes in, and as it goes out."""

    before: Value
    after: Value
    zero: int  # What it starts as.


@dataclass(eq=False)
class _Bank:
    lines: list[_Line]
    is_finite: bool
    before: Value
    order: Shape  # Of the stored axes in the state tensor.


class State:
    def __init__(self, emit: Emitter, device: Device) -> None:
        """Frames are stacked on the outermost axis of the device's layout, so that each stays in one piece."""
        channels_last = device.target.memory.channels_last
        self._emit, self._device, self._stacks_on = emit, device, _ROWS if channels_last else _CHANNELS
        self._order = (0, _ROWS, _COLUMNS, _CHANNELS) if channels_last else _AS_IT_IS
        self._lines: dict[Value, _Line] = {}
        self._reads: dict[Node, tuple[_Line, Runs]] = {}
        self._actual: dict[Value, Value] = {}  # What each stand-in turned out to be.

    def read(self, x: Value, axis: int, runs: Runs) -> Value:
        """These slots of `x`, end to end. Before the first step they are zeros."""
        if min(run.start for run in runs) >= 0:
            return self._emit.concat([self._emit.slice(x, axis, run) for run in runs], axis)
        return self._stand_in(self._lines.setdefault(x, _Line(x, axis, self._stacks_on)), runs, x)

    def previous(self, result: Value, operand: Value) -> Value:
        """What `result`, which is yet to be computed from `operand`, was in the step before."""
        line = self._lines[result] = _Line(result, 0, self._stacks_on, is_fed_back=True)
        return self._stand_in(line, [range(-line.chunk, 0)], operand)

    def _stand_in(self, line: _Line, runs: Runs, like: Value) -> Value:
        """Lines are laid out once all readers are known. Until then a Pad stands in, which has the same range."""
        most = _MOST_FRAMES if line.is_stacked else _MOST_POSITIONS
        refuse_over(most, -min(run.start for run in runs), f"node {self._emit.origin!r}", "past positions to keep")
        line.cuts.update(min(slot, 0) for run in runs for slot in (run.start, run.stop))
        result = self._emit.node("Pad", [like], line.shape(sum(map(len, runs))), line.value.dtype)
        assert result.producer is not None
        result.quant, self._reads[result.producer] = line.value.quant, (line, runs)
        return result

    def close(self, nodes: Sequence[Node], is_finite: Callable[[Value], bool]) -> list[Carried]:
        """Emit these nodes again, with real reads in place of the stand-ins, and then the next state."""
        banks = list(self._banks(is_finite))
        bank_of = {line: bank for bank in banks for line in bank.lines}
        for node in nodes:
            if node not in self._reads:
                node.inputs = [value and self._actual.get(value, value) for value in node.inputs]
                self._emit.add(node)
                continue
            line, runs = self._reads[node]
            if not line.pieces:
                self._split(bank_of[line])
            self._emit.origin = node.origin
            self._actual[node.outputs[0]] = self._gather(line, runs)
        return [self._shifted(bank) for bank in banks]

    def _banks(self, is_finite: Callable[[Value], bool]) -> Iterator[_Bank]:
        kinds: defaultdict[Hashable, list[_Line]] = defaultdict(list)
        for line in self._lines.values():
            x, axis = line.value, line.stored_axis
            kinds[(resized(line.stored_shape(1), axis, 0), x.dtype, x.quant) if is_finite(x) else line].append(line)
        for index, lines in enumerate(lines for kind in kinds.values() for lines in self._within_limits(kind)):
            x, shape = lines[0].value, _bank_shape(lines)
            order = self._order if shape[_CHANNELS] > 1 else _AS_IT_IS
            before = Value(
                f"state_{index}", x.quant.dtype if x.quant else x.dtype, tuple(shape[axis] for axis in order)
            )
            yield _Bank(lines, is_finite(x), before, order)

    def _within_limits(self, lines: Sequence[_Line]) -> list[list[_Line]]:
        """A bank is full when one more line would make it too large for the device."""
        banks = [[lines[0]]]
        for line in lines[1:]:
            if self._device_takes(banks[-1]) and not self._device_takes([*banks[-1], line]):
                banks.append([])
            banks[-1].append(line)
        return banks

    def _device_takes(self, lines: Sequence[_Line]) -> bool:
        shape, dtype = _bank_shape(lines), lines[0].value.dtype
        pieces = [Value("piece", dtype, _bank_shape([line])) for line in lines]
        axis = lines[0].stored_axis
        attrs = {"axis": axis, "split": tuple(shape_of(piece)[axis] for piece in pieces)}
        split = Node("Split", [Value("bank", dtype, shape)], pieces, attrs)
        return self._device.fits(shape) and not any(self._device.op_violations(split))

    def _split(self, bank: _Bank) -> None:
        emit, first = self._emit, bank.lines[0]
        emit.origin, x, axis = bank.before.name, first.value, first.stored_axis
        held = emit.dequantized(bank.before, x.quant, x.dtype) if x.quant else bank.before
        held = emit.transpose(held, [bank.order.index(each) for each in _AS_IT_IS])
        places = [(line, run) for line in bank.lines for run in line.past]
        sizes = [line.size(len(run)) for line, run in places]
        if not bank.is_finite and not first.is_fed_back:
            # Lowering takes inputs to be finite, and may give them weights of zero. So let it see what this one holds.
            held = emit.concat([held, self._stored(first, range(1))], axis)
            sizes.append(first.size(1))
        for (line, run), piece in zip(places, emit.split(held, axis, sizes), strict=False):
            line.pieces[run] = piece

    def _present(self, line: _Line, slots: range) -> Value:
        return self._emit.slice(self._actual.get(line.value, line.value), line.axis, slots)

    def _stored(self, line: _Line, slots: range) -> Value:
        return self._emit.reshape(self._present(line, slots), line.stored_shape(len(slots)))

    def _gather(self, line: _Line, runs: Runs) -> Value:
        parts = []
        for run in runs:
            past = ((slots, piece) for slots, piece in line.pieces.items() if slots.start in run)
            parts += [self._emit.reshape(piece, line.shape(len(slots))) for slots, piece in past]
            if run.stop > 0:
                parts.append(self._present(line, range(max(run.start, 0), run.stop)))
        return self._emit.concat(parts, line.axis)

    def _shifted(self, bank: _Bank) -> Carried:
        """Each line drops its oldest positions, and takes the newest."""
        emit, parts, quant = self._emit, [], bank.lines[0].value.quant
        emit.origin = f"next_{bank.before.name}"
        for line in bank.lines:
            oldest = min(line.cuts) + line.chunk
            parts += [piece for slots, piece in line.pieces.items() if slots.start >= oldest]
            parts += [self._stored(line, slots) for slots in line.stored_runs(range(max(oldest, 0), line.chunk))]
        joined = emit.transpose(emit.concat(parts, bank.lines[0].stored_axis), bank.order)
        if quant is None:
            after = emit.node("Identity", [joined], shape_of(joined)) if joined in parts else joined
        else:
            after = emit.quantized(joined, quant) if joined in parts else emit.integers_of(joined)
        after.name = emit.origin
        return Carried(bank.before, after, quant.zero if quant else 0)
