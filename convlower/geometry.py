"""Window arithmetic along one axis, for convolutions and pools of any rank.

Tap `t` of output `o` reads input `o*stride + t*dilation - pad_begin`. A negative pad is a crop.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import gcd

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


@dataclass(frozen=True, slots=True)
class Axis:
    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad_begin: int = 0
    pad_end: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.size + self.pad_begin + self.pad_end

    @property
    def out(self) -> int:
        return (self.padded - self.span) // self.stride + 1

    @property
    def pads(self) -> tuple[int, int]:
        return self.pad_begin, self.pad_end

    @property
    def pointwise(self) -> bool:
        """Whether each output reads just the input at its own position."""
        return self.kernel == 1 and self.pads == (0, 0) and self.out == self.size

    @property
    def common_step(self) -> int:
        """Every position that is read lies this far from the next, or a multiple of it."""
        return self.stride if self.kernel == 1 else gcd(self.stride, self.dilation)

    def reads(self, output: int) -> list[tuple[int, int]]:
        """The (tap, input position) pairs of one output, without those on padding."""
        first = output * self.stride - self.pad_begin
        return [(t, at) for t in range(self.kernel) if 0 <= (at := first + t * self.dilation) < self.size]

    def live_reads(self) -> int:
        """How many (output, tap) pairs fall on the input, and not on padding."""
        total, out = 0, self.out
        for offset in range(-self.pad_begin, self.span - self.pad_begin, self.dilation):
            total += max(
                min(ceil_div(self.size - offset, self.stride), out) - max(ceil_div(-offset, self.stride), 0), 0
            )
        return total

    def with_pads(self, begin: int, end: int) -> Axis:
        return Axis(self.size, self.kernel, self.stride, self.dilation, begin, end)

    def with_outputs(self, count: int) -> Axis:
        """The same window, with the end pad nearest zero that gives `count` outputs."""
        least = (count - 1) * self.stride + self.span - self.size - self.pad_begin
        return self.with_pads(self.pad_begin, max(least, min(0, least + self.stride - 1)))

    def tight(self) -> Axis:
        """With the end pad or crop that leaves nothing after the last window."""
        return self.with_pads(self.pad_begin, self.pad_end - (self.padded - self.span) % self.stride)

    def covered(self) -> int:
        """How many input positions lie within the span of some window."""
        starts = range(-self.pad_begin, self.out * self.stride - self.pad_begin, self.stride)
        if self.stride <= self.span:
            return max(min(starts[-1] + self.span, self.size) - max(starts[0], 0), 0)
        return sum(max(min(start + self.span, self.size) - max(start, 0), 0) for start in starts)

    def leaving_pads(self, begin: int, end: int) -> Axis:
        """The axis after all but these pads have been applied to the input itself."""
        return Axis(self.padded - begin - end, self.kernel, self.stride, self.dilation, begin, end)

    def unpadded(self) -> Axis:
        """The axis after its pads and crops have been applied to the input itself."""
        return self.leaving_pads(0, 0)

    def strip(self, outputs: int) -> Axis:
        """The window for this many outputs, on exactly the input that they read."""
        return self.outputs(range(outputs)).tight().unpadded()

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
        first = ceil_div(self.pad_begin - (self.out - 1) * self.stride, self.dilation)
        last = (self.size - 1 + self.pad_begin) // self.dilation
        return range(max(first, 0), min(last + 1, self.kernel))

    def thinned(self, step: int) -> tuple[range, Axis]:
        """Every `step`-th position from the first one read, and the window over just those."""
        kept = range(-self.pad_begin % step if self.pad_begin > 0 else -self.pad_begin, self.size, step)
        begin = (self.pad_begin + kept.start) // step
        thin = Axis(len(kept), self.kernel, self.stride // step, max(self.dilation // step, 1), begin)
        return kept, thin.with_outputs(self.out)

    def refitted(self, kernel: int, dilation: int, lead: int) -> tuple[Axis, TapTable]:
        """The same function from a longer or finer kernel, with `lead` zeros before the taps."""
        gap = self.dilation // dilation if self.kernel > 1 else 1
        place = {lead + t * gap: t for t in range(self.kernel)}
        begin = self.pad_begin + lead * dilation
        end = self.pad_end + (kernel - 1 - max(place)) * dilation
        table = plain_table([place.get(t, NO_TAP) for t in range(kernel)])
        return Axis(self.size, kernel, self.stride, dilation, begin, end), table

    def blocked(self, inputs: int, outputs: int) -> Blocking:
        """Move each run of `inputs` positions, and each run of `outputs` results, into channels."""
        if inputs == outputs == 1:
            return Blocking(self, 1, 1, 0, 0, 0, self)
        reach = (outputs - 1) * self.stride + self.span
        count = ceil_div(self.out, outputs)
        # Runs that start where the input does need no Pad, and agree from layer to layer. Shifting them by the
        # padding is worth it only where it shortens the kernel.
        slack = -self.pad_begin % inputs
        if count == 1 and self.size <= inputs:
            shift, kernel, begin, slack = 0, 1, 0, -self.pad_begin
        elif ceil_div(reach + slack, inputs) == ceil_div(reach, inputs):
            shift, kernel, begin = 0, ceil_div(reach, inputs), (self.pad_begin + slack) // inputs
        else:
            shift, kernel, begin, slack = self.pad_begin, ceil_div(reach, inputs), 0, 0
        stride = max(outputs * self.stride // inputs, 1)
        runs = (count - 1) * stride + kernel if shift else ceil_div(self.size, inputs)
        axis = Axis(runs, kernel, stride, 1, begin).with_outputs(count)
        return Blocking(self, inputs, outputs, shift, runs * inputs - self.size - shift, slack, axis)

    def same_padded(self, extra_first: bool) -> Axis:
        """With the pads that `auto_pad` SAME stands for."""
        total = max((ceil_div(self.size, self.stride) - 1) * self.stride + self.span - self.size, 0)
        return self.with_pads(*_halves(total, extra_first))

    def ceiled(self) -> Axis:
        """The floor-mode axis that has the outputs of `ceil_mode`: no window may start in the end padding."""
        count = ceil_div(self.padded - self.span, self.stride) + 1
        count -= (count - 1) * self.stride >= self.size + self.pad_begin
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

    def table(self) -> TapTable:
        tap_at = {t * self.source.dilation + self.slack: t for t in range(self.source.kernel)}
        places = [t * self.inputs * self.axis.dilation for t in range(self.axis.kernel)]
        return tuple(
            tuple(
                tuple(tap_at.get(at + p - r * self.source.stride, NO_TAP) for at in places) for p in range(self.inputs)
            )
            for r in range(self.outputs)
        )


@dataclass(frozen=True, slots=True)
class TransposedAxis(Axis):
    """Tap `t` of input `i` adds to output `i*stride + t*dilation - pad_begin`."""

    output_padding: int = 0

    @property
    def out(self) -> int:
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

    def sized(self, out: int, extra_first: bool) -> TransposedAxis:
        """With the pads that give `out` outputs, as `output_shape` and `auto_pad` ask."""
        full = (self.size - 1) * self.stride + self.span + self.output_padding
        begin, end = _halves(max(full - out, 0), extra_first)
        grown = self.output_padding + max(out - full, 0)
        return TransposedAxis(self.size, self.kernel, self.stride, self.dilation, begin, end, grown)


def _halves(total: int, extra_first: bool) -> tuple[int, int]:
    small = total // 2
    return (total - small, small) if extra_first else (small, total - small)
