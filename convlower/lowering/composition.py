"""Two layers with nothing between them, once both are 2-D Convs of which the second is 1x1.

conv(conv(x, w), v) = conv(x, v @ w)
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from convlower.build import Constants
from convlower.device import Device
from convlower.graph.ir import Array, Graph, Node
from convlower.layers import Conv, windows
from convlower.layers.filters import Filters

_HALF = np.finfo(np.float16)


def compose_convs(graph: Graph, device: Device, finite_layers: Collection[str]) -> None:
    """Only where cycles were fitted, since it takes a layer's result from those that verification compares."""
    if device.stopwatch is None or not device.settings.optimize:
        return
    readers, constants = graph.readers(), Constants()
    for second in filter(_is_rewritten_float_conv, graph.nodes):
        first = second.operands[0].producer
        if first is None or not _is_rewritten_float_conv(first) or readers[first.outputs[0]] != [second]:
            continue
        if first.origin not in finite_layers:
            continue  # An infinity must not meet new weights.
        both = _composed(first, second, device, constants)
        if both:
            second.inputs, second.attrs = both.inputs, both.attrs


def _is_rewritten_float_conv(node: Node) -> bool:
    stored = (value.data is not None and value.dtype == np.float32 for value in node.operands[1:])
    return node.op == "Conv" and bool(node.rule) and node.source is None and all(stored)


def _composed(first: Node, second: Node, device: Device, constants: Constants) -> Node | None:
    """The one Conv, if it is worth having. Its price needs only shapes, so that is asked before any multiplication."""
    dense, mixing = windows.describe(first), windows.describe(second)
    if not isinstance(dense, Conv) or not isinstance(mixing, Conv) or dense.groups > 1 or not mixing.pointwise:
        return None
    x, blank = first.operands[0], windows.blank_weights(replace(dense, group_out=mixing.out_channels), None)
    both = replace(first, inputs=[x, blank], outputs=[replace(second.outputs[0])])
    if not _clearly_cheaper(both, first, second, device):
        return None
    after = windows.with_filters(second, mixing).merged(mixing.groups).filters
    before = windows.with_filters(first, dense).filters
    assert before and after
    weights, bias = _multiplied(before, after)
    if not _half_precision_holds(weights, bias):
        return None
    stored = [constants.share(name, each.astype(np.float32)) for name, each in ((after.name, weights), ("bias", bias))]
    both.inputs = [x, *stored]
    # The profile may have conditions on the weights' values, or on what makes the input.
    return None if device.node_violations(both) or device.off_npu(both) else both


def _multiplied(before: Filters, after: Filters) -> tuple[Array, Array]:
    """The weights and the bias of the one Conv."""
    matrix = after.values.reshape(len(after.values), -1).astype(np.float64)
    with np.errstate(invalid="ignore"):  # An infinite constant may meet a zero.
        weights, bias = np.tensordot(matrix, before.values, 1), np.zeros(len(matrix))
        if before.bias is not None:
            bias += matrix @ before.bias
        if after.bias is not None:
            bias += after.bias
    return weights, bias


def _half_precision_holds(weights: Array, bias: Array) -> bool:
    """A filter whose largest weight is subnormal keeps too few bits. NaN is within no range."""
    largest = np.abs(weights).reshape(len(weights), -1).max(axis=1)
    underflows = ((largest > 0) & (largest < _HALF.smallest_normal)).any()
    return not underflows and bool(np.maximum(largest, np.abs(bias)).max() <= float(_HALF.max))


def _clearly_cheaper(both: Node, first: Node, second: Node, device: Device) -> bool:
    ours, theirs = device.cost(both), device.cost(first).plus(device.cost(second))
    return ours.cycles + ours.doubt < theirs.cycles - theirs.doubt
