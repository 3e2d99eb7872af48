"""What a plan may know of the source node that it is for, beyond shapes and types."""

from __future__ import annotations

from dataclasses import dataclass

from convlower.graph.intervals import ANYTHING, Range
from convlower.layers import Epilogue, Layer


@dataclass(frozen=True)
class Site:
    data: Range = ANYTHING  # The bounds of its first computed operand; and whether any operand can be infinite or NaN.
    quantized: bool = False  # Whether it lies between roundings, and so runs in integers.
    epilogue: Epilogue | None = None  # The activations and the rounding that follow, if nothing else reads between.
    jumps_next: bool = False  # Whether its result goes to a Floor, a comparison or the like, where the last bit counts.

    @classmethod
    def of(cls, layer: Layer) -> Site:
        return cls(Range(infinite=not layer.finite_input), layer.quantized, layer.epilogue)
