"""Channels that are constant or never read go from the whole graph.

Conv [a 0 b 0] -> Relu -> Conv       ->  Conv [a b] -> Relu -> Conv, with the two constants in its bias

Constants flow forwards, into the weights of the layers that read them. Need then flows backwards from the outputs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from convlower.device import Device
from convlower.device.cost import Cost, node_cost, ranking
from convlower.graph.forms import resized
from convlower.graph.ir import Array, Graph, Names, Node, Value
from convlower.rules import GraphPass

from .constants import VARIES
from .gaps import runs_in_use
from .links import channels_of, link_of
from .mixers import Mixer, mixer_of
from .selection import Selection, Step

RULE = "idle channels removed"
Orders = Mapping[Value, Array]


@GraphPass
def prune_channels(graph: Graph, device: Device) -> None:
    if not device.settings.optimize:
        return
    steps = _with_constants_folded(graph, device.settings.source_opset)
    if all(step.live_channels.all() and step.live_filters.all() for step in steps if isinstance(step, Mixer)):
        return
    orders = Selection(graph, steps, device).orders()
    drafts = {step.node: _draft(step, orders) for step in steps if _changes(step, orders)}
    # A new order alone costs the same, and it is what lets `gaps` skip channels afterwards.
    if _price(drafts.values(), device) <= _price(drafts, device):
        _commit(graph, drafts, orders)


def _with_constants_folded(graph: Graph, opset: int) -> list[Step]:
    known: dict[Value, Array] = {}  # The levels of each tensor that has a constant channel.
    steps: list[Step] = []
    for node in graph.nodes:
        levels = None
        if (mixer := mixer_of(node)) is not None:
            steps.append(mixer := mixer.without(known[mixer.x]) if mixer.x in known else mixer)
            levels = mixer.levels()
        elif (link := link_of(node)) is not None:
            steps.append(link)
            if link.makes_constants or any(tie.value in known for tie in link.ties):
                operands = [known.get(tie.value, np.full(channels_of(tie.value), VARIES)) for tie in link.ties]
                with np.errstate(all="ignore"):
                    levels = link.carry(operands, opset)
        if levels is not None and (constant := np.isfinite(levels)).any():
            known[node.outputs[0]] = np.where(constant, levels, VARIES)
    return steps


def _changes(step: Step, orders: Orders) -> bool:
    if step.node.outputs[0] in orders or not isinstance(step, Mixer):
        return step.node.outputs[0] in orders
    return step.x in orders or (step.folded and runs_in_use(step.live_channels) != [range(channels_of(step.x))])


def _draft(step: Step, orders: Orders) -> Node:
    """The node as it would be, on copies of the tensors that are computed."""
    node, result = step.node, step.node.outputs[0]

    def order(value: Value) -> Array:
        return orders.get(value, np.arange(channels_of(value)))

    def narrow(value: Value) -> Value:
        return replace(value, shape=resized(value.shape or (), 1, len(order(value))))

    operands, attrs = (
        step.narrowed(order(result), order(step.x)) if isinstance(step, Mixer) else step.narrowed(order(result))
    )
    inputs = [narrow(value) if value is not None and value in orders else value for value in node.inputs]
    for position, operand in operands.items():
        old = node.input(position) or Value(f"{node.name}.bias", result.dtype)
        inputs[position : position + 1] = [operand.value(old.name, old.dtype)]
    return replace(node, inputs=inputs, outputs=[narrow(result)], attrs=attrs)


def _price(nodes: Iterable[Node], device: Device) -> tuple[int, ...]:
    return ranking(reduce(Cost.plus, (node_cost(node, device.target) for node in nodes), Cost()), device.target)


def _commit(graph: Graph, drafts: Mapping[Node, Node], orders: Orders) -> None:
    names, present, nodes = Names(), set(graph.nodes), []
    for node in graph.walk():
        names.claim(node.name)
    for node in graph.nodes:
        if (draft := drafts.get(node)) is not None:
            node.inputs = [old if (old := node.input(i)) in orders else new for i, new in enumerate(draft.inputs)]
            node.attrs, node.rule = draft.attrs, RULE
            for value in node.operands:
                if value.data is None and (maker := value.producer) is not None and maker not in present:
                    maker.name, maker.origin, maker.rule = names.claim(f"{node.name}/{maker.op}"), node.origin, RULE
                    nodes.append(maker)
        nodes.append(node)
    graph.nodes = nodes
    for value, order in orders.items():
        value.shape = resized(value.shape or (), 1, len(order))
        if (source := value.counterpart) is not None:
            channels = order if source.channels is None else np.take(source.channels, order)
            value.counterpart = replace(source, channels=tuple(channels.tolist()))
