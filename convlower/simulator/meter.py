"""From what was handled to bytes and cycles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from convlower.device.placement import Placer
from convlower.device.products import Product, products_of, weights_and_bias
from convlower.geometry import ceil_div
from convlower.graph.ir import Node
from convlower.graph.ops import RESHAPES, Trait, ops_with
from convlower.profile import Target
from convlower.simulator.convolution import Computed
from convlower.simulator.results import Counts, SimulatedLayer

_FOLDED_AWAY = ops_with(Trait.FREE)
_PICKING = ("Slice", "Gather")  # They read only what they write.


class Meter:
    def __init__(self, target: Target) -> None:
        self._target, self._placer = target, Placer(target)

    def convolution(self, node: Node, computed: Computed, error: float | None) -> SimulatedLayer:
        sweep, lanes, size = computed.sweep, computed.lanes, self._target.memory.element_bytes
        others = computed.weights + computed.output.size
        moved, expanded = ((inputs + others) * size for inputs in (sweep.fetched, sweep.presented))
        copies = ceil(computed.weights * size * self._target.cost.weight_copy_cycles_per_byte)
        cycles = self._duration(node, lanes.cycles, moved) + copies
        on_array = lanes.cycles
        if self._placer.off_npu(node):
            on_array, cycles = 0, self._duration(node, lanes.multiplications, moved)
        counts = self._counts(on_array, cycles, lanes.multiplications, sweep.rounds, moved, expanded)
        return SimulatedLayer(
            name=node.name, op=node.op, dataflow=sweep.dataflow, round_units=sweep.round_units, error=error, **counts
        )

    def traffic(self, node: Node) -> SimulatedLayer | None:
        """Any other node, once its values have the shapes of their arrays. None if it does no work."""
        if node.op in _FOLDED_AWAY:
            return None
        if node.op in RESHAPES:
            before, after = ((value.shape or ())[:2] for value in (node.operands[0], node.outputs[0]))
            if before == after or not self._target.cost.reshape_moves_data:
                return None
        if products := products_of(node):
            return self._products(node, products)
        touched = (*(node.outputs if node.op in _PICKING else node.operands), *node.outputs)
        moved = sum(value.size for value in touched) * self._target.memory.element_bytes
        counts = self._counts(0, self._duration(node, 0, moved), 0, 0, moved, moved)
        return SimulatedLayer(name=node.name, op=node.op, **counts)

    def timed(self, node: Node, layer: SimulatedLayer | None) -> SimulatedLayer | None:
        """Fitted cycles follow from no dataflow, so where the profile has them they are the cost model's."""
        if self._target.timing is None:
            return layer
        cycles = self._placer.cost(node).cycles
        if layer is None:
            return SimulatedLayer(name=node.name, op=node.op, **self._counts(0, cycles, 0, 0, 0, 0)) if cycles else None
        return replace(layer, cycles=cycles)

    def totals(self, layers: Sequence[SimulatedLayer]) -> Counts:
        summed = ("compute_cycles", "cycles", "multiplications", "rounds", "bytes_moved", "im2col_bytes")
        return Counts(**self._counts(*(sum(getattr(layer, name) or 0 for layer in layers) for name in summed)))

    def _products(self, node: Node, products: Sequence[Product]) -> SimulatedLayer:
        """onnxruntime computes these, so their work is counted from their shapes."""
        size, multiplications = self._target.memory.element_bytes, sum(each.multiplications for each in products)
        weights, bias = weights_and_bias(node)
        moved = sum(value.size for value in (*node.operands, *node.outputs) if value not in bias) * size
        copies = ceil(sum(value.size for value in weights) * size * self._target.cost.weight_copy_cycles_per_byte)
        on_array = sum(map(self._passes, products))
        cycles = self._duration(node, on_array, moved) + copies
        if self._placer.off_npu(node):
            on_array, cycles = 0, self._duration(node, multiplications, moved)
        counts = self._counts(on_array, cycles, multiplications, 0, moved, moved)
        return SimulatedLayer(name=node.name, op=node.op, **counts)

    def _passes(self, product: Product) -> int:
        if (array := self._target.array) is None:
            return 0
        loads = ceil_div(product.inner, array.input_lanes) * ceil_div(product.columns, array.output_lanes)
        return product.matrices * loads * product.rows

    def _duration(self, node: Node, compute_cycles: int, moved: int) -> int:
        """The array and the transfers run at once, and the node ends when both have."""
        target, transfer = self._target, 0.0
        if self._placer.off_npu(node):
            transfer = moved * target.cost.host_cycles_per_byte
        elif target.memory.bytes_per_cycle:
            transfer = moved / target.memory.bytes_per_cycle
        return target.cost.node_cycles + max(compute_cycles, ceil(transfer))

    def _counts(
        self, compute_cycles: int, cycles: int, multiplications: int, rounds: int, moved: int, expanded: int
    ) -> dict[str, Any]:
        array = self._target.array
        slots = compute_cycles * array.input_lanes * array.output_lanes if array else 0
        return {
            "compute_cycles": compute_cycles if array else None,
            "cycles": cycles if array else None,
            "multiplications": multiplications,
            "rounds": rounds,
            "bytes_moved": moved,
            "im2col_bytes": expanded,
            "utilisation": multiplications / slots if slots else None,
        }
