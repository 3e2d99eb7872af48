"""Which taps of a kernel hold any weight. It is all that a plan may know of the weights while it is being priced."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from convlower.geometry import TapTable
from convlower.graph.ir import Array, Shape
from convlower.layers.filters import take_taps


@dataclass(frozen=True)
class TapMask:
    kernel: Shape
    flags: bytes  # One for each tap. Unlike an array, bytes can be part of a layer's description.

    @classmethod
    def of(cls, used: Array) -> TapMask | None:
        """None where every tap is used, so that all dense layers compare equal."""
        return None if used.all() else cls(used.shape, used.tobytes())

    @classmethod
    def full(cls, kernel: Shape) -> TapMask:
        return cls(kernel, b"\1" * prod(kernel))

    @property
    def used(self) -> Array:
        return np.frombuffer(self.flags, bool).reshape(self.kernel)

    @property
    def empty(self) -> bool:
        return 1 not in self.flags

    def reshaped(self, kernel: Shape) -> TapMask:
        return TapMask(kernel, self.flags)

    def rearranged(self, tables: Sequence[TapTable]) -> TapMask | None:
        """A new tap is used if any of its phases holds a tap that is."""
        return _rearranged(self, tuple(tables))


@lru_cache(maxsize=256)  # Layers that differ only in their channels, or in their input's form, meet the same tables.
def _rearranged(mask: TapMask, tables: tuple[TapTable, ...]) -> TapMask | None:
    used = mask.used
    for axis, table in enumerate(tables):
        used = np.asarray(take_taps(used, np.array(table), axis).any(axis=(axis, axis + 1)))
    return TapMask.of(used)
