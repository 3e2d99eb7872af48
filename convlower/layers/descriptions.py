"""Descriptions of convolutions and pools. Two that compare equal have the same plans, whatever their weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil, log2, prod
from typing import Any, Literal, Self

from convlower.geometry import NO_TAP, UNKNOWN, Axis, TapTable, TransposedAxis, ceil_div, plain_table
from convlower.graph.intervals import Range
from convlower.graph.ir import QuantParams, Shape
from convlower.layers.filters import Filters
from convlower.layers.taps import TapMask

# `mean` counts padding as zeros; `inner_mean` divides by the number of real inputs under the window.
PoolKind = Literal["max", "mean", "inner_mean"]
LARGEST_HALF = 65504.0


@dataclass(frozen=True)
class Epilogue:
    """What follows a quantized layer. It is applied to each part of the result, before the parts are moved."""

    quant: QuantParams
    activations: tuple[tuple[str, dict[str, Any]], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A size that is symbolic is UNKNOWN: that may be the batch, an axis's size, or a pool's groups."""

    batch: int
    groups: int
    axes: tuple[Axis, ...]
    group_in: int = 1
    group_out: int = 1
    quantized: bool = False
    finite_input: bool = True  # Otherwise it may hold infinities, which a weight of zero would turn into NaN.
    epilogue: Epilogue | None = field(default=None, compare=False)

    @property
    def op(self) -> str:
        raise NotImplementedError

    @property
    def in_channels(self) -> int:
        return self.groups * self.group_in

    @property
    def out_channels(self) -> int:
        return self.groups * self.group_out

    @cached_property
    def kernel(self) -> Shape:
        return tuple(axis.kernel for axis in self.axes)

    @cached_property
    def in_shape(self) -> Shape:
        return (self.batch, self.in_channels, *(axis.size for axis in self.axes))

    @cached_property
    def out_shape(self) -> Shape:
        return (self.batch, self.out_channels, *(axis.out for axis in self.axes))

    @cached_property
    def dynamic(self) -> bool:
        return UNKNOWN in self.in_shape

    @property
    def transposed(self) -> bool:
        return isinstance(self.axes[0], TransposedAxis)

    @property
    def padded(self) -> bool:
        return any(pad > 0 for axis in self.axes for pad in axis.pads)

    @property
    def pointwise(self) -> bool:
        return all(axis.pointwise for axis in self.axes)

    @property
    def ordinary(self) -> bool:
        """Whether it is an ordinary 2-D window, the kind that most rules take."""
        return len(self.axes) == 2 and not self.transposed

    def without_weights(self) -> Self:
        return self

    def on(self, axes: Sequence[Axis]) -> Self:
        """The same taps over other axes; axes of one tap may come and go."""
        return replace(self, axes=tuple(axes))

    def unpadded(self) -> Self:
        return self.on([axis.unpadded() for axis in self.axes])

    def on_axis(self, index: int, axis: Axis) -> Self:
        return self.on((*self.axes[:index], axis, *self.axes[index + 1 :]))

    def taps(self, taps: Sequence[range]) -> Self:
        """The layer of just these taps of each axis."""
        return self.on([axis.taps(piece) for axis, piece in zip(self.axes, taps, strict=True)])

    def some_groups(self, groups: range) -> Self:
        return replace(self, groups=len(groups))


@dataclass(frozen=True, kw_only=True)
class Conv(Layer):
    """A Conv or, on transposed axes, a ConvTranspose. `filters` is None while plans are only being priced."""

    tap_mask: TapMask | None = None  # Which taps have any weight, unless all do.
    headroom: int = 1  # Its partial sums are within float16's range once they are divided by this.
    input_range: Range | None = field(default=None, compare=False)  # Of a source layer that runs in float16.
    filters: Filters | None = field(default=None, compare=False)
    biased: bool = field(default=True, compare=False)
    zero_filled: bool = field(default=False, compare=False)  # A rewrite put zeros where real inputs meet them.

    @property
    def op(self) -> str:
        return "ConvTranspose" if self.transposed else "Conv"

    @property
    def depthwise(self) -> bool:
        return self.groups > 1 and self.group_in == self.group_out == 1 and not self.transposed

    @property
    def is_zero(self) -> bool:
        return self.tap_mask is not None and self.tap_mask.empty

    def without_weights(self) -> Self:
        return self if self.filters is None else replace(self, filters=None)

    def on(self, axes: Sequence[Axis]) -> Self:
        kernel = tuple(axis.kernel for axis in axes)
        if kernel == self.kernel:
            return replace(self, axes=tuple(axes))
        return self._derive(
            lambda filters: filters.reshaped(kernel),
            axes=tuple(axes),
            tap_mask=self.tap_mask and self.tap_mask.reshaped(kernel),
        )

    def taps(self, taps: Sequence[range]) -> Self:
        axes = [axis.taps(piece) for axis, piece in zip(self.axes, taps, strict=True)]
        return self.rearranged(axes, [plain_table(piece) for piece in taps])

    def rearranged(self, axes: Sequence[Axis], tables: Sequence[TapTable]) -> Self:
        """The layer whose kernels, channels and filters hold this one's taps as `tables` say."""
        adds_zeros = any(NO_TAP in taps for table in tables for phases in table for taps in phases)
        mask = self.tap_mask or (TapMask.full(self.kernel) if adds_zeros else None)
        return self._derive(
            lambda filters: filters.rearranged(tuple(tables)),
            axes=tuple(axes),
            tap_mask=mask and mask.rearranged(tables),
            zero_filled=self.zero_filled or adds_zeros,
            group_out=self.group_out * prod(len(table) for table in tables),
            group_in=self.group_in * prod(len(table[0]) for table in tables),
        )

    def blocked(self, blocks: Sequence[tuple[int, int]], aligned: bool = False) -> Self:
        """The layer on an input, and with an output, whose runs of these lengths have moved into channels."""
        blockings = [axis.blocked(*block, aligned) for axis, block in zip(self.axes, blocks, strict=True)]
        axes = tuple(each.axis for each in blockings)
        if self.tap_mask is not None:
            return self.rearranged(axes, [each.table() for each in blockings])
        # Most blockings are only priced, so their tables, which may be large, wait until there are weights to move.
        return self._derive(
            lambda filters: filters.rearranged(tuple(each.table() for each in blockings)),
            axes=axes,
            zero_filled=self.zero_filled or any(each.adds_zeros for each in blockings),
            group_out=self.group_out * prod(each.outputs for each in blockings),
            group_in=self.group_in * prod(each.inputs for each in blockings),
        )

    def channels_transposed(self, outer: int) -> Self:
        return self._derive(lambda filters: filters.channels_transposed(outer))

    def some_groups(self, groups: range) -> Self:
        rows = range(groups.start * self.group_out, groups.stop * self.group_out)
        return self._derive(lambda filters: filters.select(rows, range(self.group_in)), groups=len(groups))

    def some_channels(self, outputs: range, inputs: range) -> Self:
        """Part of a layer of one group."""
        return self._derive(lambda f: f.select(outputs, inputs), group_out=len(outputs), group_in=len(inputs))

    def merged(self, count: int) -> Self:
        """Each `count` groups as one, with block-diagonal weights."""
        if count == 1:
            return self
        return self._derive(
            lambda filters: filters.block_diagonal(self.groups, count),
            zero_filled=True,
            groups=self.groups // count,
            group_in=self.group_in * count,
            group_out=self.group_out * count,
        )

    def with_headroom(self, x: Range) -> Self:
        """For float16: with the power of two by which a part of its sum can overflow while the whole does not.

        A part is at most the magnitudes of its own terms, and at most the whole plus those of the other terms.
        """
        assert self.filters is not None
        all_terms = self.filters.gain * min(x.magnitude, LARGEST_HALF) + self.filters.largest_bias
        largest_part = min(all_terms, (all_terms + LARGEST_HALF) / 2)
        if not LARGEST_HALF < largest_part < LARGEST_HALF**2 / 2:
            return replace(self, input_range=x)  # There is room; or the factor would itself be past float16's range.
        return replace(self, input_range=x, headroom=1 << ceil(log2(largest_part / LARGEST_HALF)))

    def within_range(self) -> Self:
        """The layer that gives this one's result over its `headroom`."""
        return self._derive(lambda filters: filters.divided(self.headroom), headroom=1)

    def repeated(self, times: int) -> Self:
        """The layer side by side with copies of itself."""
        return self._derive(lambda filters: filters.repeated(times), groups=self.groups * times)

    def grown(self, groups: int, group_in: int, group_out: int) -> Self:
        """With idle channels after the real ones: more groups, or more channels in a single group.

        The new weights meet only inputs that are zero, or give results that are dropped.
        """
        return self._derive(
            lambda filters: filters.grown(groups * group_out, group_in),
            groups=groups,
            group_in=group_in,
            group_out=group_out,
        )

    def _derive(self, change: Callable[[Filters], Filters], **fields: Any) -> Self:
        return replace(self, filters=self.filters and change(self.filters), **fields)


@dataclass(frozen=True, kw_only=True)
class Pool(Layer):
    """Each channel is a group. With `ceil`, `axes` are as declared and `floored` has the real windows."""

    kind: PoolKind
    ceil: bool = False

    @property
    def op(self) -> str:
        return "MaxPool" if self.kind == "max" else "AveragePool"

    @cached_property
    def out_shape(self) -> Shape:
        windows = (axis.ceiled() if self.ceil and not axis.dynamic else axis for axis in self.axes)
        return (self.batch, self.groups, *(axis.out for axis in windows))

    @property
    def pointwise(self) -> bool:
        return not self.ceil and super().pointwise

    @property
    def ordinary(self) -> bool:
        return super().ordinary and not self.ceil

    @property
    def disputed(self) -> bool:
        """Whether `ceil_mode` would start a window in the padding, which runtimes drop and onnx's inference keeps."""
        sizes = (ceil_div(axis.padded - axis.span, axis.stride) + 1 for axis in self.axes)
        return self.ceil and not self.dynamic and self.out_shape[2:] != tuple(sizes)

    @property
    def has_empty_window(self) -> bool:
        """Whether some window holds nothing but padding."""
        padded = (axis for axis in self.axes if max(axis.pads) > 0)
        return any(not axis.reads(output) for axis in padded for output in range(axis.out))

    def floored(self) -> Self:
        return replace(self, axes=tuple(axis.ceiled() for axis in self.axes), ceil=False)

    def simplified(self) -> Self:
        """Without a `ceil_mode` that changes nothing."""
        same = not self.dynamic and not self.disputed and self.floored().axes == self.axes
        return replace(self, ceil=False) if same else self
