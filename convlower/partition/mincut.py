"""A minimum cut, by shortest augmenting paths."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable
from math import inf

SOURCE, SINK = object(), object()


class Network:
    def __init__(self) -> None:
        self._room: defaultdict[Hashable, dict[Hashable, float]] = defaultdict(dict)  # What each edge can still take.

    def connect(self, tail: Hashable, head: Hashable, capacity: float = inf) -> None:
        """A cut pays `capacity` for having `tail` on the source's side and `head` on the sink's."""
        if tail != head and tail is not SINK and head is not SOURCE:
            self._room[tail][head] = self._room[tail].get(head, 0) + capacity
            self._room[head].setdefault(tail, 0)

    def cut(self) -> tuple[set[Hashable], set[Hashable]]:
        """The vertices that every minimum cut leaves with the source, and those that every one leaves with the sink."""
        while SINK in (reached_from := self._search(SOURCE, forwards=True)):
            path, head = [], SINK
            while head is not SOURCE:
                path.append((reached_from[head], head))
                head = reached_from[head]
            flow = min(self._room[tail][head] for tail, head in path)
            assert flow < inf, "no cut is finite"
            for tail, head in path:
                self._room[tail][head] -= flow
                self._room[head][tail] += flow
        return set(reached_from), set(self._search(SINK, forwards=False))

    def _search(self, start: Hashable, forwards: bool) -> dict[Hashable, Hashable]:
        """Breadth first, along the edges that have room."""
        reached_from, pending = {start: start}, deque([start])
        while pending:
            here = pending.popleft()
            for other, room in self._room[here].items():
                if other not in reached_from and (room if forwards else self._room[other][here]) > 0:
                    reached_from[other] = here
                    pending.append(other)
        return reached_from
