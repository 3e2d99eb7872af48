"""Where a builder's work goes. One kind of sink adds up its price, and the other keeps it as a graph."""

from __future__ import annotations

from typing import Protocol

from convlower.build.constants import Constants
from convlower.graph.forms import Tensor
from convlower.graph.ir import Node
from convlower.layers import Layer


class Sink(Protocol):
    constants: Constants
    origin: str  # The source node that is being rewritten.
    rule: str  # The label of the plan that is being run.

    def record(self, node: Node) -> None:
        """Take the next node."""

    def run(self, layer: Layer, x: Tensor) -> Tensor:
        """Compute a layer that the plan has derived, by a plan of its own."""

    def reserve(self, nodes: int) -> None:
        """At least this many nodes are coming. A plan that cannot win with them is given up before it makes them."""

    def note_inexact_sum(self, calibrated: bool) -> None:
        """A partial sum will lose precision: if `calibrated`, at a scale that only real data can give."""

    def next_pending_scale(self) -> int:
        """A number of its own for a scale that calibration will set."""

    def note_copies(self, weights: int) -> None:
        """This many weights are stored a second time, and each copy must be brought to the device."""
