"""Repeating a tensor along its axes."""

from __future__ import annotations

from convlower.build.moves import Moves
from convlower.graph.forms import Joined, Tensor, View, resized
from convlower.graph.ir import Shape

_WIDEST_CONCAT = 8


class Copies(Moves):
    def tile(self, x: Tensor, shape: Shape, op: str | None = None) -> Tensor:
        """Copies of `x` side by side, up to `shape`. `op` is Tile or Expand, where the source had that operator."""
        x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        for axis in reversed(range(len(shape))):
            if (copies := shape[axis] // x.shape[axis]) == 1:
                continue
            # Samples and frames stay apart, and copies of them are then free.
            apart = len(shape) >= 4 and (axis == 0 or (axis, len(shape)) == (2, 5))
            self.reserve(copies * apart)
            x = self.concat([x] * copies, axis) if apart else self._repeat(x, axis, copies, op)
        return x

    def _repeat(self, x: Tensor, axis: int, copies: int, op: str | None) -> Tensor:
        if isinstance(x, Joined) and x.axis != axis:
            return self.concat([self._repeat(part, axis, copies, op) for part in x.parts], x.axis)
        shape = resized(x.shape, axis, x.shape[axis] * copies)
        if op and self.device.runs(op) and (found := self._carrier(shape, axis, None, whole=op == "Expand")):
            carrier, at = found
            value = self.value(x, resized(carrier, at, carrier[at] // copies))
            attrs = {"shape": carrier} if op == "Expand" else {"repeats": resized((1,) * len(carrier), at, copies)}
            return View(self.move(op, [value], carrier, **attrs), shape)
        while copies > 1:
            width = next((n for n in range(_WIDEST_CONCAT, 1, -1) if copies % n == 0), copies)
            x, copies = self.join_now([x] * width, axis), copies // width
        return x
