"""Window arithmetic along one axis, for convolutions and pools of any rank.

Tap `t` of output `o` reads input `o*stride + t*dilation - pad_begin`. A negative pad is a crop.
A symbolic size is UNKNOWN, and so is every size that follows from it. Arithmetic that needs the number declines.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from math import gcd

from convlower.errors import NeedsSizes

UNKNOWN = -1
NO_TAP = -1
# Which of a kernel's taps a new kernel holds: table[output phase][input phase][new tap], or NO_TAP for a zero.
TapTable = tuple[tuple[tuple[int, ...], ...], ...]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def chunks(total: int, size: int) -> list[range]:
    """Cut `range(total)` into runs of `size`; the last may be shorter."""
    return [range(start, min(start + size, total)) for start in range(0, total, size)]


def consecutive(sizes: Iterable[int]) -> list[range]:
    """Runs of these sizes, end to end from 0."""
    return [range(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def divisors(n: int) -> list[int]:
    small = [d for d in range(1, int(n**0.5) + 1) if n % d == 0]
    return sorted({*small, *(n // d for d in small)})


def even_sizes(total: int) -> Iterator[int]:
    """The sizes that cut `total` into 1, 2, 3... near-equal runs, largest first."""
    size = total
    while size > 1:
        yield size
        size = ceil_div(total, ceil_div(total, size - 1))
    yield 1


def plain_table(taps: Sequence[int]) -> TapTable:
    return ((tuple(taps),),)


def grown(size: int, extra: int) -> int:
    """A size with more positions, or fewer. One that is not known stays so."""
    return UNKNOWN if size == UNKNOWN else size + extra


@dataclass(frozen=True, slots=True)
class Axis:
    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad_begin: int = 0
    pad_end: int = 0

    @property
    def dynamic(self) -> bool:
        return self.size == UNKNOWN

    @property
    def known_size(self) -> int:
        if self.size == UNKNOWN:
            raise NeedsSizes
        return self.size

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return grown(self.size, self.pad_begin + self.pad_end)

    @property
    def out(self) -> int:
        if self.size == UNKNOWN:
            return UNKNOWN
        return (self.size + self.pad_begin + self.pad_end - self.span) // self.stride + 1

    @property
    def pads(self) -> tuple[int, int]:
        return self.pad_begin, self.pad_end

    @property
    def pointwise(self) -> bool:
        """Whether each output reads just the input at its own position."""
        return (
            self.kernel == 1 and self.pads == (0, 0) and (self.stride == 1 if self.dynamic else self.out == self.size)
        )

    @property
    def common_step(self) -> int:
        """Every position that is read lies this far from the next, or a multiple of it."""
        return self.stride if self.kernel == 1 else gcd(self.stride, self.dilation)

    def reads(self, output: int) -> list[tuple[int, int]]:
        """The (tap, input position) pairs of one output, without those on padding."""
        first = output * self.stride - self.pad_begin
        taps = _inside(first, self.dilation, self.kernel, self.known_size)
        return [(tap, first + tap * self.dilation) for tap in taps]

    def live_reads(self) -> int:
        """How many (output, tap) pairs fall on the input, and not on padding."""
        size, out = self.known_size, self.out
        if self.pad_begin <= 0 and self.pad_end <= 0:
            return out * self.kernel
        offsets = range(-self.pad_begin, self.span - self.pad_begin, self.dilation)
        return sum(len(_inside(offset, self.stride, out, size)) for offset in offsets)

    def with_pads(self, begin: int, end: int) -> Axis:
        return Axis(self.size, self.kernel, self.stride, self.dilation, begin, end)

    def with_outputs(self, count: int) -> Axis:
        """The same window, with the end pad nearest zero that gives `count` outputs."""
        least = (count - 1) * self.stride + self.span - self.known_size - self.pad_begin
        return self.with_pads(self.pad_begin, max(least, min(0, least + self.stride - 1)))

    def tight(self) -> Axis:
        """With the end pad or crop that leaves nothing after the last window."""
        unread = (self.known_size + sum(self.pads) - self.span) % self.stride
        return self.with_pads(self.pad_begin, self.pad_end - unread)

    def covered(self) -> int:
        """How many input positions lie within the span of some window."""
        starts = range(-self.pad_begin, self.out * self.stride - self.pad_begin, self.stride)
        if self.stride <= self.span:
            return max(min(starts[-1] + self.span, self.known_size) - max(starts[0], 0), 0)
        return sum(max(min(start + self.span, self.size) - max(start, 0), 0) for start in starts)

    def leaving_pads(self, begin: int, end: int) -> Axis:
        """The axis after all but these pads have been applied to the input itself."""
        return Axis(grown(self.padded, -begin - end), self.kernel, self.stride, self.dilation, begin, end)

    def unpadded(self) -> Axis:
        """The axis after its pads and crops have been applied to the input itself."""
        return self.leaving_pads(0, 0)

    def strip(self, outputs: int) -> Axis:
        """The window for this many outputs, on exactly the input that they read."""
        return Axis((outputs - 1) * self.stride + self.span, self.kernel, self.stride, self.dilation)

    def taps(self, taps: range) -> Axis:
        """The window of some of the taps, which may lie beyond the kernel's ends. Its outputs are the same."""
        dilation = self.dilation * taps.step if len(taps) > 1 else 1
        before, after = taps[0] * self.dilation, (self.kernel - 1 - taps[-1]) * self.dilation
        return Axis(self.size, len(taps), self.stride, dilation, self.pad_begin - before, self.pad_end - after)

    def outputs(self, outputs: range) -> Axis:
        """The window that computes just these outputs."""
        begin = self.pad_begin - outputs.start * self.stride
        moved = Axis(self.size, self.kernel, self.stride * outputs.step, self.dilation, begin)
        return moved.with_outputs(len(outputs))

    def live_taps(self) -> range:
        """From the first to the last tap that can reach the input."""
        if self.dynamic:
            return range(self.kernel)
        first = ceil_div(self.pad_begin - (self.out - 1) * self.stride, self.dilation)
        last = (self.size - 1 + self.pad_begin) // self.dilation
        return range(max(first, 0), min(last + 1, self.kernel))

    def thinned(self, step: int) -> tuple[range, Axis]:
        """Every `step`-th position from the first one read, and the window over just those."""
        kept = range(-self.pad_begin % step if self.pad_begin > 0 else -self.pad_begin, self.known_size, step)
        begin = (self.pad_begin + kept.start) // step
        thin = Axis(len(kept), self.kernel, self.stride // step, max(self.dilation // step, 1), begin)
        return kept, thin.with_outputs(self.out)

    def refitted(self, kernel: int, dilation: int, lead: int) -> Axis:
        """The same function from a longer or finer kernel, with `lead` zeros before the taps."""
        trailing = kernel - 1 - self._places(dilation, lead)[-1]
        begin, end = self.pad_begin + lead * dilation, self.pad_end + trailing * dilation
        return Axis(self.size, kernel, self.stride, dilation, begin, end)

    def refitted_taps(self, kernel: int, dilation: int, lead: int) -> TapTable:
        """The taps of that kernel."""
        places = self._places(dilation, lead)
        return plain_table([places.index(at) if at in places else NO_TAP for at in range(kernel)])

    def _places(self, dilation: int, lead: int) -> range:
        gap = self.dilation // dilation if self.kernel > 1 else 1
        return range(lead, lead + self.kernel * gap, gap)

    def blocked(self, inputs: int, outputs: int, aligned: bool = False) -> Blocking:
        """Move each run of `inputs` positions, and each run of `outputs` results, into channels.

        If `aligned`, the first run starts where the input does, even where that takes a longer kernel.
        """
        if inputs == outputs == 1:
            return Blocking(self, 1, 1, 0, 0, 0, self)
        reach = (outputs - 1) * self.stride + self.span
        size, count = self.known_size, ceil_div(self.out, outputs)
        # Runs that start where the input does need no Pad, and agree from layer to layer. Shifting them by the
        # padding is worth it only where it shortens the kernel.
        slack = -self.pad_begin % inputs
        if count == 1 and size <= inputs:
            shift, kernel, begin, slack = 0, 1, 0, -self.pad_begin
        elif aligned or ceil_div(reach + slack, inputs) == ceil_div(reach, inputs):
            shift, kernel, begin = 0, ceil_div(reach + slack, inputs), (self.pad_begin + slack) // inputs
        else:
            shift, kernel, begin, slack = self.pad_begin, ceil_div(reach, inputs), 0, 0
        stride = max(outputs * self.stride // inputs, 1)
        runs = (count - 1) * stride + kernel if shift else ceil_div(size, inputs)
        axis = Axis(runs, kernel, stride, 1, begin).with_outputs(count)
        return Blocking(self, inputs, outputs, shift, runs * inputs - size - shift, slack, axis)

    def same_padded(self, extra_first: bool) -> Axis:
        """With the pads that `auto_pad` SAME stands for. At an unknown size they are the most that it can ask."""
        last_step = 1 if self.dynamic else (self.size - 1) % self.stride + 1
        total = max(self.span - last_step, 0)
        return self.with_pads(*_halves(total, extra_first))

    def ceiled(self) -> Axis:
        """The floor-mode axis that has the outputs of `ceil_mode`: no window may start in the end padding."""
        count = ceil_div(self.known_size + sum(self.pads) - self.span, self.stride) + 1
        if (count - 1) * self.stride >= self.size + self.pad_begin:
            count -= 1
        return self if count == self.out else self.with_outputs(count)


@dataclass(frozen=True, slots=True)
class Blocking:
    """`source` in runs: pad the input by `before` and `after`, fold it, and apply `axis` with the taps of `table`."""

    source: Axis
    inputs: int
    outputs: int
    before: int
    after: int
    slack: int  # How far into the folded window the source's first tap lies.
    axis: Axis

    @property
    def adds_zeros(self) -> bool:
        """Whether the folded kernel has places with no tap. One that holds the whole input may have lost taps too."""
        if self.axis.kernel * self.inputs > self.source.kernel:
            return True
        return self.axis.kernel == 1 and any(NO_TAP in taps for phases in self.table() for taps in phases)

    def table(self) -> TapTable:
        return _table_of(self)


@lru_cache(maxsize=256)  # A search meets each blocking of one axis again with every blocking of the others.
def _table_of(blocking: Blocking) -> TapTable:
    source, inputs = blocking.source, blocking.inputs
    tap_at = {t * source.dilation + blocking.slack: t for t in range(source.kernel)}
    places = [t * inputs * blocking.axis.dilation for t in range(blocking.axis.kernel)]
    return tuple(
        tuple(tuple(tap_at.get(at + p - r * source.stride, NO_TAP) for at in places) for p in range(inputs))
        for r in range(blocking.outputs)
    )


@dataclass(frozen=True, slots=True)
class TransposedAxis(Axis):
    """Tap `t` of input `i` adds to output `i*stride + t*dilation - pad_begin`."""

    output_padding: int = 0

    @property
    def out(self) -> int:
        if self.dynamic:
            return UNKNOWN
        return (self.size - 1) * self.stride + self.span + self.output_padding - self.pad_begin - self.pad_end

    def reads(self, output: int) -> list[tuple[int, int]]:
        places = ((t, *divmod(output + self.pad_begin - t * self.dilation, self.stride)) for t in range(self.kernel))
        return [(tap, at) for tap, at, rest in places if rest == 0 and 0 <= at < self.size]

    def phase(self, first: int) -> tuple[Axis, tuple[int, ...]]:
        """Outputs `first`, `first + stride`... as an ordinary window, and the taps that make its kernel."""
        offset = first + self.pad_begin
        taps = tuple(t for t in reversed(range(self.kernel)) if (offset - t * self.dilation) % self.stride == 0)
        dilation = self.dilation // gcd(self.stride, self.dilation) if len(taps) > 1 else 1
        begin = (taps[0] * self.dilation - offset) // self.stride if taps else 0
        axis = Axis(self.size, len(taps) or 1, 1, dilation, begin).with_outputs(ceil_div(self.out, self.stride))
        return axis, taps or (NO_TAP,)

    def all_phases(self) -> tuple[Axis, TapTable]:
        """One ordinary window whose output phases are this axis's."""
        begin = (self.span - 1 - self.pad_begin) // self.stride
        kernel = max(begin + (self.stride - 1 + self.pad_begin) // self.stride + 1, 1)
        tap_at = {t * self.dilation - self.pad_begin: t for t in range(self.kernel)}
        table = tuple(
            (tuple(tap_at.get(r + (begin - t) * self.stride, NO_TAP) for t in range(kernel)),)
            for r in range(self.stride)
        )
        return Axis(self.size, kernel, 1, 1, begin).with_outputs(ceil_div(self.out, self.stride)), table

    def same_padded(self, extra_first: bool) -> TransposedAxis:
        """With the pads that leave `size * stride` outputs, as far as there are that many."""
        begin, end = _halves(max(self.span + self.output_padding - self.stride, 0), extra_first)
        return TransposedAxis(self.size, self.kernel, self.stride, self.dilation, begin, end, self.output_padding)

    def sized(self, out: int, extra_first: bool) -> TransposedAxis:
        """With the pads that give `out` outputs, as `output_shape` asks."""
        full = (self.known_size - 1) * self.stride + self.span + self.output_padding
        begin, end = _halves(max(full - out, 0), extra_first)
        extra = self.output_padding + max(out - full, 0)
        return TransposedAxis(self.size, self.kernel, self.stride, self.dilation, begin, end, extra)


def _inside(first: int, step: int, count: int, size: int) -> range:
    """Which of `count` positions, from `first` on and `step` apart, lie in `range(size)`."""
    return range(max(ceil_div(-first, step), 0), min(ceil_div(size - first, step), count))


def _halves(total: int, extra_first: bool) -> tuple[int, int]:
    small = total // 2
    return (total - small, small) if extra_first else (small, total - small)
