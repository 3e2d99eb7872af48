"""Following time through a graph, which leaves it fit for sequences of any length.

The source is read at one length, the *clip's*. Each node's rule says where time goes, or refuses the node. Where a node
holds the clip's length as a number, its rule writes UNKNOWN there, which `Timeline.sized` replaces.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import lcm

from convlower.errors import Decline, ModelError
from convlower.graph.forms import resized
from convlower.graph.ir import UNKNOWN, Graph, Node, Value, is_static
from convlower.streaming.emitter import Emitter, shape_of
from convlower.streaming.lengths import Length

_SIZE_ATTRIBUTES = {"Reshape": "shape", "Resize": "sizes"}


class CannotStream(Decline):
    """The reason, and what the user can do about it besides cutting the node off."""

    def __init__(self, reason: str, way_out: str = "") -> None:
        super().__init__(reason)
        self.way_out = way_out


@dataclass(frozen=True)
class Time:
    """Time as one tensor has it."""

    axis: int
    length: Length
    # The first and the last input position that a position sees, counted from the one that is level with it.
    first_seen: Fraction = Fraction(0)
    last_seen: Fraction = Fraction(0)
    slides: bool = False  # It comes of a mean over time: the source has one position, and a stream one for each.

    def on(self, axis: int) -> Time:
        return replace(self, axis=axis)

    def seeing(self, first: Fraction, last: Fraction) -> Time:
        """Of a result that reads from `first` to `last` input positions ahead of itself."""
        return replace(self, first_seen=self.first_seen + first, last_seen=self.last_seen + last)

    @property
    def field(self) -> Fraction:
        """The receptive field, in input positions. It reaches to the position itself, so a shift counts."""
        return max(self.last_seen, Fraction(0)) - min(self.first_seen, Fraction(0)) + 1


@dataclass(frozen=True)
class Timeline:
    """A graph, the time of each tensor that has one, and the fewest positions of each input that a step can take."""

    graph: Graph
    times: Mapping[Value, Time]
    clip: Mapping[str, int]
    chunks: Mapping[str, int]
    groups: Sequence[Sequence[str]]  # The inputs of a group meet somewhere, so their chunks grow together.

    def sized(self, node: Node, inputs: Sequence[Value | None], positions: Callable[[Time], int]) -> Node:
        """A copy of the node on these inputs, whose results have so many positions."""
        results, attrs = [self.sized_value(value, positions) for value in node.outputs], dict(node.attrs)
        if node.outputs[0] in self.times and (name := _SIZE_ATTRIBUTES.get(node.op)) in attrs:
            attrs[name] = results[0].shape
        return replace(node, inputs=list(inputs), outputs=results, attrs=attrs)

    def sized_value(self, value: Value, positions: Callable[[Time], int]) -> Value:
        if (time := self.times.get(value)) is None:
            return replace(value)
        return replace(value, shape=resized(shape_of(value), time.axis, positions(time)), declared=None)

    def whole(self, lengths: Mapping[str, int]) -> Graph:
        """The graph for whole sequences of these lengths."""

        def positions(time: Time) -> int:
            return time.length.at(lengths[time.length.input])

        copies, nodes = {x: self.sized_value(x, positions) for x in self.graph.inputs if x in self.times}, []
        for node in self.graph.nodes:
            if any(value in copies for value in node.operands):
                nodes.append(self.sized(node, [value and copies.get(value, value) for value in node.inputs], positions))
                copies.update(zip(node.outputs, nodes[-1].outputs, strict=True))
            else:  # Values without time are not copied, since an If or a Loop may hold on to them.
                nodes.append(node)
        return Graph(nodes, [copies.get(x, x) for x in self.graph.inputs], [copies[y] for y in self.graph.outputs])


Rule = Callable[["Follower", Node], Time | Sequence[Time]]


class Follower:
    """Takes the nodes in order. `window` is the number of input positions that means over time slide over, if any."""

    def __init__(self, graph: Graph, axes: Mapping[str, int], rule: Rule, window: int | None, any_length: bool) -> None:
        self._graph, self._rule, self._nodes = graph, rule, list[Node]()
        self.window, self.any_length, self.emit = window, any_length, Emitter(self._follow)
        self.times = {value: Time(axes[value.name], Length(value.name)) for value in graph.inputs if value.name in axes}
        self.clip = {value.name: shape_of(value)[time.axis] for value, time in self.times.items()}
        self.readers = graph.readers()
        self.steadied: dict[tuple[Value, int], Value] = {}  # What time_rules/steady.py has made so far.
        # For each input, the first of those that it meets, and how many positions it has for each of that one's.
        self._paces = {name: (name, Fraction(1)) for name in axes}

    def follow(self, node: Node) -> None:
        """Raises CannotStream; or ModelError, if a clip that we chose is too short to tell time from a unit axis."""
        self.emit.origin = node.name
        self._follow(node)
        if self.any_length and any(self.positions(self.times[y]) < 2 for y in node.outputs if y in self.times):
            raise ModelError(f"node {node.name!r} is left with one position")

    def _follow(self, node: Node) -> None:
        if any(value in self.times for value in node.reads()):
            named = [value for value in node.outputs if value.name]
            if not all(is_static(value.shape) for value in (*node.operands, *named) if value.data is None):
                raise CannotStream("some of its sizes are not known")
            found = self._rule(self, node)
            times = [found] * len(node.outputs) if isinstance(found, Time) else found
            self.times.update((value, time) for value, time in zip(node.outputs, times, strict=False) if value.name)
        self._nodes.append(node)

    def positions(self, time: Time) -> int:
        """How many a tensor has in the clip."""
        return time.length.at(self.clip[time.length.input])

    def in_step(self, first: Time, second: Time) -> Time:
        """Of a result that takes one position of each."""
        if self.positions(first) != self.positions(second):
            raise CannotStream("it broadcasts one position over the whole sequence")
        (group, pace), (other, other_pace) = (self._paces[each.length.input] for each in (first, second))
        ratio = pace * first.length.rate / (other_pace * second.length.rate)
        if group == other and ratio != 1:
            raise CannotStream("its operands come at different rates, so they are of one length only in this clip")
        self._paces |= {name: (group, own * ratio) for name, (root, own) in self._paces.items() if root == other}
        scale = second.length.rate / first.length.rate
        return replace(
            first,
            first_seen=min(first.first_seen, second.first_seen * scale),
            last_seen=max(first.last_seen, second.last_seen * scale),
            slides=first.slides and second.slides,
        )

    def timeline(self, outputs: Sequence[Value]) -> Timeline:
        graph = Graph(self._nodes, self._graph.inputs, list(outputs), self._graph.name)
        graph.sweep()
        values = (*graph.inputs, *(value for node in graph.nodes for value in node.outputs))
        times = {value: self.times[value] for value in values if value in self.times}
        least = {group: 1 for group, _ in self._paces.values()}
        for value, time in times.items():
            value.shape = resized(shape_of(value), time.axis, UNKNOWN)
            group, pace = self._paces[time.length.input]
            least[group] = lcm(least[group], (pace * time.length.rate).denominator)
        chunks = {name: int(least[group] * pace) for name, (group, pace) in self._paces.items()}
        groups = [[name for name, (own, _) in self._paces.items() if own == group] for group in least]
        return Timeline(graph, times, self.clip, chunks, groups)
