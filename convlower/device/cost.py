"""What a node costs on a target. It is a model: docs/cost-model.md says what it leaves out."""

from __future__ import annotations

from functools import lru_cache
from math import ceil, prod
from operator import add
from typing import NamedTuple

from convlower.device.array import at_one_position, compute_cycles, positions
from convlower.device.products import Product, products_of, weights_and_bias
from convlower.errors import Decline
from convlower.geometry import UNKNOWN
from convlower.graph import ir
from convlower.graph.ir import Graph, Node, Value
from convlower.graph.ops import Trait, has
from convlower.layers import Conv, Layer, windows
from convlower.profile import MacArray, Target
from convlower.profile.schema import MULTIPLICATIONS_PER_CYCLE
from convlower.units import round_units

# Work that grows with a symbolic size is weighed against the price of nodes as if it were done this many times.
_SYMBOLIC_WEIGHT = 4096


class Cost(NamedTuple):
    nodes: int = 0
    multiplications: int = 0
    compute_cycles: int = 0
    cycles: int = 0  # With data movement and overheads.
    bytes_moved: int = 0
    rounds: int = 0
    im2col_bytes: int = 0  # What would be moved if each Conv's input were expanded into a matrix.
    host_ops: int = 0
    host_cycles: int = 0  # The part of `cycles` that those take.
    per_position: int = 0  # The work of nodes of symbolic size for each position. The figures above leave them out.
    doubt: int = 0  # By how much `cycles` may be off. It sways choices only.

    def plus(self, other: Cost) -> Cost:
        return Cost._make(map(add, self, other))

    def utilisation(self, array: MacArray | None) -> float | None:
        """The share of the array's multiplier slots that hold a multiplication."""
        if array is None or not self.compute_cycles:
            return None
        return self.multiplications / (self.compute_cycles * array.input_lanes * array.output_lanes)


def ranking(cost: Cost, target: Target) -> tuple[int, ...]:
    """Orders costs: the least work first, with each node at its price; then the least traffic, and the fewest nodes."""
    work = cost.cycles if target.array else cost.multiplications + cost.host_cycles * MULTIPLICATIONS_PER_CYCLE
    work += cost.per_position * _SYMBOLIC_WEIGHT + cost.nodes * target.node_price + cost.doubt
    if cost.host_ops:
        work += cost.host_ops * target.host_price
    return work, cost.cycles, cost.bytes_moved, cost.nodes


def node_cost(node: Node, target: Target, on_host: bool = False) -> Cost:
    """On an ideal device."""
    cost = _cost_on_npu(node, target)
    if not on_host:
        return cost._replace(doubt=int(cost.cycles * target.cost.error)) if target.cost.error else cost
    cycles = max(cost.multiplications, ceil(cost.bytes_moved * target.cost.host_cycles_per_byte))
    cycles += target.cost.node_cycles if cost.bytes_moved else 0
    return cost._replace(compute_cycles=0, cycles=cycles, host_ops=1, host_cycles=cycles)


def _cost_on_npu(node: Node, target: Target) -> Cost:
    if has(node, Trait.FREE) or (has(node, Trait.RESHAPE) and not (target.cost.reshape_moves_data and _repacks(node))):
        return Cost(nodes=1)
    layer = windows.describe(node) if windows.weight_of(node) else None
    if isinstance(layer, Conv):
        return _dynamic_conv_cost(layer, target) if layer.dynamic else _conv_cost(node, layer, target)
    if products := products_of(node):
        return _product_cost(node, products, target)
    written = sum(value.size for value in node.outputs)
    read = written if node.op in ("Slice", "Gather") else sum(value.size for value in node.operands)
    moved = (read + written) * target.memory.element_bytes
    cycles = total_cycles(0, moved, 0, target)
    return Cost(
        nodes=1, cycles=cycles, bytes_moved=moved, im2col_bytes=moved, per_position=_dynamic_traffic(node, target)
    )


@lru_cache(maxsize=4096)
def _least_work(conv: Conv) -> tuple[int, int]:
    """The multiplications that are not on padding, and the elements that must be moved."""
    work = conv.batch * conv.out_channels * conv.group_in * prod(axis.live_reads() for axis in conv.axes)
    inputs = conv.batch * conv.in_channels * prod(min(axis.size, axis.out) for axis in conv.axes) if work else 0
    return work, inputs + prod(conv.out_shape)


def least_cost(layer: Layer, target: Target, may_regroup: bool) -> Cost:
    """No plan costs less, unless it has seen the weights.

    Only regrouping can put more filters side by side than a group has.
    """
    if not isinstance(layer, Conv) or layer.transposed or layer.dynamic or layer.tap_mask:
        return Cost()
    work, moved = _least_work(layer.without_weights())
    if (array := target.array) is None:
        return Cost(nodes=1, multiplications=work)
    filters = array.output_lanes if may_regroup else min(layer.group_out, array.output_lanes)
    per_cycle = array.input_lanes * filters
    if layer.group_in == 1:
        per_cycle = max(per_cycle, array.depthwise_lanes or array.output_lanes)
    if target.timing:
        prices = target.timing.lowest_for_a_conv
        moving = moved * target.memory.element_bytes * min(prices.read, prices.write)
        return Cost(nodes=1, cycles=int(max(work // per_cycle * prices.compute, moving)))
    return Cost(nodes=1, cycles=total_cycles(work // per_cycle, moved * target.memory.element_bytes, 0, target))


def total_cycles(compute: int, moved: int, weight_bytes: int, target: Target) -> int:
    """Transfers overlap computing, so a node takes the longer of the two."""
    overheads, rate = target.cost, target.memory.bytes_per_cycle
    transfer = moved / rate if rate else 0
    copies = ceil(weight_bytes * overheads.weight_copy_cycles_per_byte)
    return max(compute, ceil(transfer)) + overheads.node_cycles + copies


def peak_memory(graph: Graph, target: Target) -> dict[Node, int]:
    """The bytes of activations that are live while each node runs."""
    storage: dict[Value, Value] = {}
    last_use: dict[Value, int] = {}
    for index, node in enumerate(graph.nodes):
        if has(node, Trait.RESHAPE) or has(node, Trait.QDQ) or node.op == "Identity":
            storage[node.outputs[0]] = storage.get(node.operands[0], node.operands[0])
        last_use |= {storage.get(value, value): index for value in (*node.outputs, *node.reads())}
    last_use |= {storage.get(value, value): len(graph.nodes) for value in graph.outputs}
    freed = [0] * (len(graph.nodes) + 1)
    for value, index in last_use.items():
        freed[index] += 0 if value.data is not None else value.size
    live, peaks = sum(value.size for value in graph.inputs if value in last_use), {}
    for index, node in enumerate(graph.nodes):
        live += sum(value.size for value in node.outputs if value not in storage and value.data is None)
        peaks[node] = live * target.memory.element_bytes
        live -= freed[index]
    return peaks


def _repacks(reshape: Node) -> bool:
    """Packed channels stay where they are unless the batch or the channels change."""
    return (reshape.operands[0].shape or ())[:2] != (reshape.outputs[0].shape or ())[:2]


def _conv_cost(node: Node, conv: Conv, target: Target) -> Cost:
    array, size = target.array, target.memory.element_bytes
    weights = conv.out_channels * conv.group_in * prod(conv.kernel)
    nonzero = _nonzero(node, conv) if array and array.zero_skip else None
    multiplications = (weights if nonzero is None else int(nonzero.sum())) * positions(conv)
    compute = compute_cycles(conv, array, nonzero) if array else 0
    rounds, fetched = _rounds(conv)
    fixed = weights + prod(conv.out_shape)
    moved = (fetched * conv.in_channels + fixed) * size
    expanded = (positions(conv) * prod(conv.kernel) * conv.in_channels + fixed) * size
    cycles = total_cycles(compute, moved, weights * size, target)
    return Cost(1, multiplications, compute, cycles, moved, rounds, expanded)


def _product_cost(node: Node, products: list[Product], target: Target) -> Cost:
    """That of the equal 1x1 Convs, so it leaves the bias out as they do."""
    array, size = target.array, target.memory.element_bytes
    multiplications = sum(each.multiplications for each in products)
    compute = sum(compute_cycles(each.as_conv(), array) for each in products if each.multiplications) if array else 0
    if not all(ir.is_static(value.shape) for value in node.operands):
        return Cost(nodes=1, per_position=compute if array else multiplications)
    weights, bias = (sum(value.size for value in each) * size for each in weights_and_bias(node))
    moved = sum(value.size for value in (*node.operands, *node.outputs)) * size - bias
    return Cost(1, multiplications, compute, total_cycles(compute, moved, weights, target), moved, 0, moved)


def _dynamic_conv_cost(conv: Conv, target: Target) -> Cost:
    conv = at_one_position(conv)
    if target.array is not None:
        return Cost(nodes=1, per_position=compute_cycles(conv, target.array))
    weights = conv.out_channels * conv.group_in * prod(conv.kernel)
    return Cost(nodes=1, per_position=weights * positions(conv))


def _dynamic_traffic(node: Node, target: Target) -> int:
    """The cycles for which a node moves its tensors of symbolic size, at one position."""
    rate = target.memory.bytes_per_cycle
    if node.outputs[0].size or not rate or target.array is None:
        return 0
    shapes = [value.shape for value in (*node.operands, *node.outputs) if value.shape and not value.size]
    elements = sum(prod(size for size in shape if size != UNKNOWN) for shape in shapes)
    return ceil(elements * target.memory.element_bytes / rate)


def _rounds(conv: Conv) -> tuple[int, int]:
    """The number of rounds, and the input positions they fetch. A round keeps what it shares with the one before."""
    everything = conv.batch * prod(conv.in_shape[2:])
    if conv.transposed:
        return 0, everything
    by_columns, by_rows = round_units(conv) if len(conv.axes) > 1 else (0, 1)
    along = conv.axes[-1 if by_columns <= by_rows else -2]
    return conv.batch * prod(conv.out_shape[2:-2]) * along.out, everything // along.size * along.covered()


def _nonzero(node: Node, conv: Conv) -> ir.Array | None:
    if (data := node.operands[1].data) is not None and not any(data.strides) and data.flat[0]:
        return None  # Blank weights, which are dense.
    try:
        filters = windows.with_filters(node, conv).filters if node.op in windows.LOWERABLE else None
    except Decline:
        return None
    return None if filters is None else (filters.values != 0).reshape(conv.out_channels, conv.group_in, -1)
