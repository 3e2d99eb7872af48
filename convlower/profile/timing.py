"""The section of a profile that is fitted to the cycles which the vendor's compiler counts."""

from __future__ import annotations

from functools import cached_property
from typing import Annotated, Literal

from convlower.profile.operators import Pattern
from convlower.profile.values import Count, Price, Section, Switch, one_of

EDGES = ("input", "output")
Habit = Literal[
    "depth_as_channels",
    "groups_as_dense",
    "concat_as_sum",
    "transposed_by_zeros",
    "one_channel_at_once",
    "patches_as_channels",
    "shuffle_as_conv",
    "reshapes_untile",
]


class Tile(Section):
    """The block in which the device stores a map. A tensor takes whole blocks."""

    channels: Count = 1
    """Its channels."""
    rows: Count = 1
    """Its rows."""
    columns: Count = 1
    """Its columns."""


class Prices(Section):
    """The cycles that each unit of a node's work takes."""

    start: Price = 0
    """For the node itself."""
    compute: Price = 0
    """For each pass of the array. A pool makes one for each tap, at each position of a tile's channels."""
    read: Price = 0
    """For each byte of the tiles of its operands."""
    write: Price = 0
    """For each byte of the tiles of its results."""
    weight: Price = 0
    """For each byte of its weights."""


class OpRate(Pattern):
    """What some nodes cost, whatever their constants hold. Among `ops`, `input` and `output` are the model's own."""

    overlap: Switch = False
    """Whether a node takes the longer of its computing and its transfers. Otherwise it takes their sum."""
    cycles: Prices = Prices()
    """The prices of their work."""
    error: Price = 0
    """How far those were from the vendor's count, as a share."""


class Timing(Section):
    """A [fitted cost model](cost-model.md#fitted-cycles)."""

    tile: Tile = Tile()
    """How maps are stored."""
    positions: Count = 1
    """The array works on a multiple of this many positions."""
    least_passes: Count = 1
    """A dense Conv takes at least this many passes at each position, for each load of its filters."""
    fused: tuple[str, ...] = ()
    """The elementwise operators that run inside the convolution before them."""
    habits: tuple[Annotated[Habit, one_of(Habit)], ...] = ()
    """What the vendor's compiler makes of some layers.

    - `depth_as_channels`: a 3-D window is one dense 2-D Conv, with all frames as channels.
    - `groups_as_dense`: a Conv whose groups are not whole tiles is a dense one.
    - `concat_as_sum`: a Conv of a Concat is a Conv of each part, if parts are wider than it, or not in multiples of 8.
    - `transposed_by_zeros`: a ConvTranspose applies every tap at every output.
    - `one_channel_at_once`: a Conv of a single channel takes one pass for all its filters.
    - `patches_as_channels`: a dense Conv whose windows tile its input is a SpaceToDepth and a 1x1 Conv.
    - `shuffle_as_conv`: a Transpose of two axes and the Reshape that merges them are a dense 1x1 Conv.
    - `reshapes_untile`: a Reshape, or a cut of an input, leaves a tensor out of tiles. Its reader pays for an `input`.
    """
    largest_kernel: Count | None = None
    """A window with more taps on an axis takes a slower path, so cutting it is worth pricing."""
    largest_stride: Count | None = None
    """A Conv with a larger stride runs at a divisor of it, and the surplus is dropped."""
    largest_filter: Count | None = None
    """A Conv whose filters have more weights is cut by channels, in multiples of half the input lanes."""
    rates: tuple[OpRate, ...] = ()
    """The first that suits a node gives its cycles. A node that none suits costs what it would on an ideal device."""

    @cached_property
    def lowest_for_a_conv(self) -> Prices:
        """No Conv pays less for any part of its work."""
        prices = [rate.cycles for rate in self.rates if "Conv" in rate.ops] or [Prices()]
        return Prices(**{name: min(getattr(each, name) for each in prices) for name in Prices.model_fields})
