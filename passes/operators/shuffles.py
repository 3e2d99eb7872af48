"""Moves that only reorder what a layer sums over go into its weights.

conv(shuffled channels, w)     = conv(x, w with its channels shuffled back)
conv(phases as channels, w)    = conv(x, w spread over the phases), at a larger stride
shuffled channels of conv(x, w) = conv(x, w with its filters shuffled)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from convlower.device import Device
from convlower.errors import Decline
from convlower.graph.ir import Array, Graph, Node, Shape, Value
from convlower.layers import windows
from convlower.layers.quantization import stored_form
from convlower.rules import GraphPass

from .moves import REORDERING, chains_into, followed, only_reshapes_before

_MOST_ELEMENTS = 1 << 25
_RULE = "with the shuffle before it in its weights"


@GraphPass
def fold_shuffles(graph: Graph, device: Device) -> None:
    readers = graph.readers()
    for layer in [node for node in graph.nodes if _has_stored_weights(node)]:
        longest_first = reversed(list(chains_into(layer, readers)))
        folds = (_into_weights(layer, x, moves, device) for x, moves in longest_first)
        if made := next(filter(None, folds), None):
            at = graph.nodes.index(layer)
            graph.nodes[at : at + 1], layer.rule = made, _RULE
    for last in [node for node in graph.nodes if node.op in ("Gather", "Transpose") and _is_needed([node], device)]:
        _into_filters(last, graph)


def _into_weights(layer: Node, x: Value, moves: Sequence[Node], device: Device) -> list[Node] | None:
    """Make the layer read `x`, if it can. This gives the nodes that take its place, of which it is the last."""
    needed = _is_needed(moves, device)
    if not (needed or device.settings.optimize) or not _may_reorder(x, moves, layer):
        return None
    numbers = followed(x, moves)[layer.operands[0]]
    return _into_conv(layer, x, numbers, needed) if layer.op == "Conv" else _into_product(layer, x, numbers)


def _is_needed(moves: Sequence[Node], device: Device) -> bool:
    """Moves on the host are legal, so they stay where the model is only to be made legal."""
    return any(device.node_violations(each) or (device.settings.optimize and device.off_npu(each)) for each in moves)


def _into_filters(last: Node, graph: Graph) -> None:
    """The float Conv before the moves gives its channels in their new order, and a Reshape is all that is left."""
    if (found := only_reshapes_before(last, graph.readers())) is None:
        return
    x, moves = found
    if (conv := x.producer) is None or conv.op != "Conv" or not _has_stored_weights(conv):
        return
    if any(each.data is None for each in conv.operands[1:]) or not last.outputs[0].size == x.size <= _MOST_ELEMENTS:
        return
    rows = (*(x.shape or ())[:2], -1)
    order = _row_order(np.arange(x.size).reshape(rows), followed(x, moves)[last.outputs[0]].reshape(rows))
    if order is not None:
        conv.inputs[1:] = [Value.of(f"{v.name}.shuffled", np.asarray(v.data)[order]) for v in conv.operands[1:]]
        x.counterpart, last.rule = None, "folded into the filters before it"
        last.op, last.inputs, last.attrs, last.source = "Reshape", [x], {"shape": last.outputs[0].shape}, None


def _has_stored_weights(node: Node) -> bool:
    if node.op not in ("Conv", "Gemm", "MatMul") or node.domain or not node.operands[1].constant:
        return False
    filters_first = node.op == "Conv" or node.attrs.get("transB")
    try:
        weights, _ = stored_form(node.operands[1], filter_axis=0 if filters_first else 1)
    except Decline:
        return False
    if node.op == "Conv":
        return int(node.attrs.get("group", 1)) == 1
    return weights.ndim == 2 and not node.attrs.get("transA")


def _may_reorder(x: Value, moves: Sequence[Node], layer: Node) -> bool:
    """Whether the moves could be a permutation, and change no value by rounding it anew."""
    alike = all(each.outputs[0].quant == x.quant for each in moves if each.op == "DequantizeLinear")
    reorders = any(each.op in REORDERING for each in moves)
    given = layer.operands[0]
    return alike and reorders and given.quant == x.quant and given.size == x.size <= _MOST_ELEMENTS


def _into_conv(conv: Node, x: Value, numbers: Array, needed: bool) -> list[Node] | None:
    """A larger stride is no sure gain, so phases are folded only if the NPU cannot move them."""
    shape, layer = x.shape or (), windows.describe(conv)
    if layer is None or len(shape) != numbers.ndim or shape[0] != len(numbers):
        return None
    blocks = [size // own for size, own in zip(shape[2:], numbers.shape[2:], strict=True)]
    if [own * block for own, block in zip(numbers.shape[2:], blocks, strict=True)] != list(shape[2:]):
        return None
    if prod(blocks) > 1 and (not needed or any(axis.dilation > 1 for axis in layer.axes)):
        return None
    order = _row_order(numbers.reshape(*numbers.shape[:2], -1), _phases_as_channels(shape, blocks))
    if order is None:
        return None

    def spread(weights: Array) -> Array:
        rank = len(blocks)
        by_phase = weights[:, order].reshape(len(weights), shape[1], *blocks, *layer.kernel)
        woven = by_phase.transpose(0, 1, *(at for axis in range(rank) for at in (2 + rank + axis, 2 + axis)))
        return woven.reshape(len(weights), shape[1], *np.multiply(blocks, layer.kernel))

    axes = [
        replace(a, kernel=a.kernel * n, stride=a.stride * n).with_pads(a.pad_begin * n, a.pad_end * n)
        for a, n in zip(layer.axes, blocks, strict=True)
    ]
    conv.attrs, conv.inputs[0] = windows.attributes(replace(layer, axes=tuple(axes))), x
    return [*_with_weights(conv, spread), conv]


def _phases_as_channels(shape: Shape, blocks: Sequence[int]) -> Array:
    """The numbers of a tensor's elements as `[N, (channel, phase), positions]`."""
    pieces = [each for size, block in zip(shape[2:], blocks, strict=True) for each in (size // block, block)]
    numbers = np.arange(prod(shape), dtype=np.int32).reshape(*shape[:2], *pieces)
    moved = numbers.transpose(0, 1, *range(3, numbers.ndim, 2), *range(2, numbers.ndim, 2))
    return moved.reshape(shape[0], shape[1] * prod(blocks), -1)


def _into_product(product: Node, x: Value, numbers: Array) -> list[Node] | None:
    rows = numbers.reshape(-1, numbers.shape[-1], 1)
    order = _row_order(rows, np.arange(x.size).reshape(rows.shape))
    if order is None or (x.quant is not None and x.shape != numbers.shape):
        return None
    made = []
    if x.shape != numbers.shape:
        flat = Value(f"{product.name}/rows", x.dtype, numbers.shape)
        made, x = [Node("Reshape", [x], [flat], {"shape": numbers.shape}, flat.name, origin=product.origin)], flat
    product.inputs[0] = x
    summed_axis = 1 if product.attrs.get("transB") else 0
    return [*made, *_with_weights(product, lambda weights: weights.take(order, summed_axis)), product]


def _row_order(given: Array, in_order: Array) -> Array | None:
    """Which index along axis 1 of `given` holds each of `in_order`'s, if it is no more than those in another order."""
    places = {int(first): index for index, first in enumerate(given[0, :, 0])}
    order = np.array([places.get(int(first), 0) for first in in_order[0, :, 0]])
    return order if np.array_equal(given[:, order], in_order) else None


def _with_weights(layer: Node, rearrange: Callable[[Array], Array]) -> list[Node]:
    """Give the layer weights of its own. If they are integers, this gives their new DequantizeLinear."""
    weights = layer.operands[1]
    if weights.data is not None:
        layer.inputs[1] = Value.of(f"{weights.name}.shuffled", np.ascontiguousarray(rearrange(weights.data)))
        return []
    old = weights.producer
    assert old is not None and old.operands[0].data is not None
    integers = Value.of(f"{old.operands[0].name}.shuffled", np.ascontiguousarray(rearrange(old.operands[0].data)))
    layer.inputs[1] = new = Value(f"{weights.name}.shuffled", weights.dtype, integers.shape, quant=weights.quant)
    return [replace(old, inputs=[integers, *old.inputs[1:]], outputs=[new], name=f"{old.name}.shuffled")]
