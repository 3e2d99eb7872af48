"""Channels that are constant or never read go from the whole graph.

Conv [a 0 b 0] -> Relu -> Conv       ->  Conv [a b] -> Relu -> Conv, with the two constants in its bias

Constants flow forwards (`propagation`), and need then flows backwards from the outputs (`selection`). The nodes that
would change are drafted and priced, and take the place of the old ones if they cost no more.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from convlower.device import Device
from convlower.device.cost import Cost, ranking
from convlower.graph.forms import resized
from convlower.graph.ir import Array, Graph, Names, Node, Value
from convlower.rules import GraphPass

from .constants import channels_of
from .gaps import runs_in_use
from .linear import LinearLayer
from .propagation import Step, propagate_constants
from .selection import Selection

_RULE = "idle channels removed"
Orders = Mapping[Value, Array]  # For each tensor that changes, the source channels that it is left with.


@GraphPass
def prune_channels(graph: Graph, device: Device) -> None:
    if not device.settings.optimize:
        return
    steps = propagate_constants(graph, device.settings.source_opset)
    if not any(isinstance(step, LinearLayer) and step.has_idle_channels for step in steps):
        return
    orders = Selection(graph, steps, device).orders()
    drafts = {step.node: _draft(step, orders) for step in steps if _changes(step, orders)}
    # A new order alone costs the same, and it is what lets `gaps` skip channels afterwards.
    if _price(drafts.values(), device) <= _price(drafts.keys(), device):
        _replace_nodes(graph, drafts, orders)
        _narrow_tensors(orders)


def _changes(step: Step, orders: Orders) -> bool:
    if step.node.outputs[0] in orders:
        return True
    if not isinstance(step, LinearLayer):
        return False
    # Folded constants that stay in the tensor are of use only if `gaps` can then skip them.
    leaves_gaps = step.folded and runs_in_use(step.live_channels) != [range(channels_of(step.x))]
    return step.x in orders or leaves_gaps


def _draft(step: Step, orders: Orders) -> Node:
    """The node as it would be, on copies of the tensors that are computed."""
    node, result = step.node, step.node.outputs[0]

    def order(value: Value) -> Array:
        return orders.get(value, np.arange(channels_of(value)))

    def narrowed(value: Value) -> Value:
        return replace(value, shape=resized(value.shape or (), 1, len(order(value))))

    if isinstance(step, LinearLayer):
        constants, attrs = step.narrowed(order(result), order(step.x))
    else:
        constants, attrs = step.narrowed(order(result))
    inputs = [narrowed(value) if value is not None and value in orders else value for value in node.inputs]
    for position, constant in constants.items():
        old = node.input(position) or Value(f"{node.name}.bias", result.dtype)
        inputs[position : position + 1] = [constant.value(old.name, old.dtype)]  # A new bias is appended.
    return replace(node, inputs=inputs, outputs=[narrowed(result)], attrs=attrs)


def _price(nodes: Iterable[Node], device: Device) -> tuple[int, ...]:
    total = reduce(Cost.plus, (device.cost(node) for node in nodes), Cost())
    return ranking(total, device.target)


def _replace_nodes(graph: Graph, drafts: Mapping[Node, Node], orders: Orders) -> None:
    """Each node takes its draft's constants and attributes, and keeps its own computed tensors."""
    names, present, nodes = Names(), set(graph.nodes), []
    for node in graph.walk():
        names.claim(node.name)
    for node in graph.nodes:
        if (draft := drafts.get(node)) is not None:
            node.inputs = [node.input(i) if node.input(i) in orders else new for i, new in enumerate(draft.inputs)]
            node.attrs, node.rule = draft.attrs, _RULE
            producers = (value.producer for value in node.operands if value.data is None)
            for dequantize in (each for each in producers if each is not None and each not in present):
                dequantize.name = names.claim(f"{node.name}/{dequantize.op}")
                dequantize.origin, dequantize.rule = node.origin, _RULE
                nodes.append(dequantize)
        nodes.append(node)
    graph.nodes = nodes


def _narrow_tensors(orders: Orders) -> None:
    """Verification is told which of the source's channels each tensor still has."""
    for value, order in orders.items():
        value.shape = resized(value.shape or (), 1, len(order))
        if (source := value.counterpart) is not None:
            channels = order if source.channels is None else np.take(source.channels, order)
            value.counterpart = replace(source, channels=tuple(channels.tolist()))
