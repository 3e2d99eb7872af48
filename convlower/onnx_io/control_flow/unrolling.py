"""A Loop or a Scan as one copy of its body for each trip. Each function gives the results, or declines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
from onnx import GraphProto, NodeProto

from convlower.errors import Decline
from convlower.graph.ops import RANDOM
from convlower.onnx_io.bodies import bodies_of
from convlower.onnx_io.control_flow.draft import Draft, stored_in
from convlower.onnx_io.control_flow.stacking import require_few, stacked, unstacked
from convlower.onnx_io.inference import read_type
from convlower.onnx_io.limits import MAX_UNROLLED_BYTES, MAX_UNROLLED_NODES
from convlower.onnx_io.ordering import in_order, needs
from convlower.onnx_io.reader import FIRST_UNBATCHED_SCAN
from convlower.onnx_io.replacement import Replacement
from convlower.onnx_io.stored import nested_nodes


def unroll_loop(loop: NodeProto, draft: Draft) -> list[str]:
    """The count may be given, or follow from a condition that is known on every trip."""
    most, condition, *carried = [*loop.input, "", ""][: max(len(loop.input), 2)]
    graph = bodies_of(loop)["body"]
    if len(graph.input) != len(carried) + 2 or not len(carried) < len(graph.output) == len(loop.output) + 1:
        raise Decline("its body does not match its operands and results")
    limit = _known(draft, most, "count") if most else None
    goes_on = not condition or _known(draft, condition, "condition")
    body, scanned = _Body(graph, draft), list[list[str]]()
    if goes_on and limit is not None and limit > 0 and not body.decides_when_to_stop():
        body.require_room(limit)
    counter_shape, flag_shape = ((1,) * len(read_type(info.type)[1] or ()) for info in graph.input[:2])
    for trip in count() if limit is None else range(limit):
        if not goes_on:
            break
        require_few(trip + 1)
        counter = draft.constant(loop, np.full(counter_shape, trip), np.int64)
        flag, *results = body.trip(trip, [counter, draft.constant(loop, np.ones(flag_shape), bool), *carried])
        carried, goes_on = results[: len(carried)], _known(draft, flag, "condition")
        scanned.append(results[len(carried) :])
        if not goes_on and not condition:
            raise Decline("its body gives a false condition that it has no input for, and runtimes differ on that")
    columns = range(len(loop.output) - len(carried))
    return [*carried, *(stacked(draft, loop, [row[column] for row in scanned], 0) for column in columns)]


def unroll_scan(scan: NodeProto, draft: Draft) -> list[str]:
    graph, attribute = bodies_of(scan)["body"], Replacement(scan, [], (), draft.shared.context).attribute
    if draft.shared.context.opset < FIRST_UNBATCHED_SCAN:
        raise Decline("it has a batch axis")
    states = len(scan.input) - attribute("num_scan_inputs", 0)
    if not 0 <= states < len(scan.input) == len(graph.input) or not states <= len(graph.output) == len(scan.output):
        raise Decline("its body does not match its operands and results")

    def courses(side: str, number: int) -> Iterable[tuple[int, int]]:
        """The axis and the step of each tensor that is scanned."""
        axes, backwards = (attribute(f"scan_{side}_{what}", [0] * number) for what in ("axes", "directions"))
        if not len(axes) == len(backwards) == number:
            raise Decline(f"its attributes do not match its {side}s")
        return zip(axes, (-1 if each else 1 for each in backwards), strict=True)

    carried, sequences = scan.input[:states], scan.input[states:]
    columns = [
        unstacked(draft, scan, name, axis)[::step]
        for name, (axis, step) in zip(sequences, courses("input", len(sequences)), strict=True)
    ]
    if len({len(column) for column in columns}) > 1:
        raise Decline("its inputs differ in length")
    body, scanned = _Body(graph, draft), []
    body.require_room(len(columns[0]))
    for trip, elements in enumerate(zip(*columns, strict=True)):
        results = body.trip(trip, [*carried, *elements])
        carried = results[:states]
        scanned.append(results[states:])
    outputs = enumerate(courses("output", len(scan.output) - states))
    return [
        *carried,
        *(stacked(draft, scan, [row[at] for row in scanned][::step], axis) for at, (axis, step) in outputs),
    ]


def _known(draft: Draft, name: str, what: str) -> int:
    data = draft.value(name).data
    if data is None or data.size != 1 or data.dtype.kind not in "ib":
        raise Decline(f"its {what} is only known at run time")
    return int(data.item())


class _Body:
    """What is the same on every trip, such as a weight, is added only once."""

    def __init__(self, graph: GraphProto, draft: Draft) -> None:
        if any(map(_is_random, nested_nodes(graph))):
            raise Decline("it draws random numbers")
        self._graph, self._draft, self._names = graph, draft, dict[str, str]()
        self._nodes = [*stored_in(graph), *in_order(graph.node)]
        varying = self._depending_on(info.name for info in graph.input)
        self._repeated = [node for node in self._nodes if varying.intersection(node.output)]
        inner = [each for node in self._repeated for body in bodies_of(node).values() for each in nested_nodes(body)]
        self._count = max(len(self._repeated) + len(inner), 1)
        self._bytes = sum(node.ByteSize() for node in self._repeated)
        self._once = [node for node in self._nodes if not varying.intersection(node.output)]

    def decides_when_to_stop(self) -> bool:
        """Of a Loop: whether its condition may change from trip to trip."""
        counter, _, *carried = (info.name for info in self._graph.input)
        return self._graph.output[0].name in self._depending_on([counter, *carried])

    def require_room(self, trips: int) -> None:
        shared = self._draft.shared
        require_few(trips)
        if shared.unrolled_nodes + trips * self._count > MAX_UNROLLED_NODES:
            raise Decline(f"the model's loops would pass the limit of {MAX_UNROLLED_NODES:,} nodes")
        if shared.unrolled_bytes + trips * self._bytes > MAX_UNROLLED_BYTES:
            raise Decline(f"the model's loops would pass the limit of {MAX_UNROLLED_BYTES:,} bytes")

    def trip(self, number: int, operands: Sequence[str]) -> list[str]:
        """Add a trip, and give its results."""
        self.require_room(1)
        self._draft.shared.unrolled_nodes += self._count
        self._draft.shared.unrolled_bytes += self._bytes
        if number == 0:
            self._draft.inline(self._graph, self._once, self._names, number)
        names = self._names | {info.name: name for info, name in zip(self._graph.input, operands, strict=True)}
        self._draft.inline(self._graph, self._repeated, names, number)
        return [names.get(info.name, info.name) for info in self._graph.output]

    def _depending_on(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        for node in self._nodes:
            if found.intersection(needs(node)):
                found.update(filter(None, node.output))
        return found


def _is_random(node: NodeProto) -> bool:
    return node.op_type in RANDOM or (node.op_type == "Dropout" and any(node.input[2:]))
