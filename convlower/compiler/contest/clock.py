"""Sharing out the time budget."""

from __future__ import annotations

from time import monotonic

from convlower.vendors import Verdict

_SEARCH_SHARE = 2 / 3  # The rest is for checking the winner.
_LONGEST_SHARE = 1 / 3  # For one build.
_MODEL_SHARE, _PIECE_SHARE = 1 / 20, 1 / 60  # What a build gets at least, however quick the others were.
_PATIENCE = 5  # A build that takes this many times what the others suggest is taken to be an endless loop.


class Clock:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.longest = seconds, seconds * _LONGEST_SHARE
        self.ran_out = False  # Whether some build was left out, or cut short, for want of time.
        self._start = monotonic()
        self._finished: list[tuple[float, int]] = []  # The seconds and the nodes of each build.
        self.share_between(1)

    @property
    def elapsed(self) -> float:
        return monotonic() - self._start

    def share_between(self, searches: int) -> None:
        """The search that begins now gets its share of the time that is left for this many."""
        self._deadline = self.elapsed + (self.seconds * _SEARCH_SHARE - self.elapsed) / searches

    def allows_search(self) -> bool:
        self.ran_out |= (is_late := self.elapsed >= self._deadline)
        return not is_late

    def note(self, verdict: Verdict, nodes: int) -> None:
        self.ran_out |= verdict.timed_out and self.elapsed >= self._deadline
        if verdict.builds:
            self._finished.append((verdict.seconds, max(nodes, 1)))

    def limit(self, nodes: int, *, is_piece: bool = False, optional: bool = True) -> float:
        """For a build of this many nodes."""
        least = self.seconds * (_PIECE_SHARE if is_piece else _MODEL_SHARE)
        expected = [seconds * max(1, nodes / size) for seconds, size in self._finished]
        unknown = self.seconds * _MODEL_SHARE if is_piece else self.longest
        limit = min(max(least, _PATIENCE * max(expected)), self.longest) if expected else unknown
        return min(limit, max(self._deadline - self.elapsed, 0)) if optional else limit
