"""Reshaping and transposing, which cost nothing until a plain value is needed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from convlower.build.emitter import Emitter
from convlower.errors import Decline
from convlower.graph.forms import Joined, Tensor, View, inverse, read_through, storage_order
from convlower.graph.ir import Shape, Value
from convlower.graph.physical import block_moves, merges
from convlower.profile.limit import ANY


@dataclass(frozen=True)
class Storage:
    """How a permuted View is stored: the lengths that each axis breaks into, and the order of all those."""

    lengths: tuple[Shape, ...]
    order: Shape

    @classmethod
    def of(cls, x: Tensor) -> Storage | None:
        if not isinstance(x, View) or not x.factors or (axes := x.by_axis()) is None:
            return None
        axes = [factors or [(1, prod(x.shape))] for factors in axes]
        perm = storage_order([factor for factors in axes for factor in factors])[1]
        return cls(tuple(tuple(length for length, _ in factors) for factors in axes), inverse(perm))

    def position(self, axis: int) -> int | None:
        """Where an axis that is stored in one piece lies."""
        return self.order.index(sum(map(len, self.lengths[:axis]))) if len(self.lengths[axis]) == 1 else None


class Layouts(Emitter):
    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(size if size != -1 else prod(x.shape) // -prod(shape) for size in shape)
        if shape == x.shape:
            return x
        if isinstance(x, View):
            return View(x.value, shape, x.factors)
        # Parts stay apart as long as their axis does.
        outer, size = prod(x.shape[: x.axis]), x.shape[x.axis]
        for axis in range(len(shape)):
            if prod(shape[:axis]) == outer and shape[axis] == size:
                parts = [self.reshape(p, (*shape[:axis], p.shape[x.axis], *shape[axis + 1 :])) for p in x.parts]
                return self.concat(parts, axis)
        return self.reshape(self.plain(x), shape)

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        if isinstance(x, Joined):
            return self.concat([self.transpose(part, perm) for part in x.parts], list(perm).index(x.axis))
        return x.transposed(perm) or self.transpose(self.plain(x), perm)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        raise NotImplementedError

    def join_now(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        raise NotImplementedError

    def plain(self, x: Tensor) -> View:
        """The tensor as one value whose elements are in the tensor's order, whatever that value's shape."""
        if isinstance(x, Joined):
            return self.plain(self.join_now(x.parts, x.axis))
        if not x.factors:
            return x
        if x.value.constant:
            return View(self.changed_constant(x.value, lambda data: read_through(data, x.factors, [-1])), x.shape)
        return View(self._by_depth_operator(x) or self._by_one_transpose(x) or self._by_block_moves(x), x.shape)

    def value(self, x: Tensor, shape: Shape | None = None) -> Value:
        """The tensor as a value of its own shape, or of another with the same elements."""
        if shape is None and isinstance(x, View) and x.materialised:
            return x.value
        shape, value = x.shape if shape is None else shape, self.plain(x).value
        if value.shape == shape:
            return value
        if value.constant:
            return self.changed_constant(value, lambda data: data.reshape(shape))
        if self.dynamic:
            return self._by_unit_axis(value, shape)
        return self.move("Reshape", [value], shape, shape=shape)

    def forced(self, x: Tensor) -> Value:
        """`value`, even where the target cannot take the shape or has no Reshape. The audit then reports it."""
        if isinstance(x, View) and x.materialised:
            return x.value
        if self.device.fits(x.shape) and self.device.op_limits("Reshape"):
            return self.value(x)
        value = self.plain(x).value
        return value if value.shape == x.shape else self.unchecked("Reshape", value, x.shape, shape=x.shape)

    def carriers(self, shape: Shape, *preferred: Shape | None) -> Iterator[Shape]:
        """The shapes that the target allows for a tensor of `shape`."""
        return (each for each in (*preferred, *merges(shape)) if each is not None and self.device.fits(each))

    def as_stored(self, x: Tensor, storage: Storage) -> Tensor:
        """`x` in another tensor's storage order. Its axes are as long as that tensor's, or of size 1."""
        pairs = zip(x.shape, storage.lengths, strict=True)
        fine = [n for size, lengths in pairs for n in (lengths if size == prod(lengths) else (1,) * len(lengths))]
        return self.transpose(self.reshape(x, fine), storage.order)

    def restored(self, x: Tensor, storage: Storage) -> Tensor:
        """The inverse of `as_stored`, for a result whose sizes may have changed."""
        fine = self.transpose(x, inverse(storage.order))
        sizes = iter(fine.shape)
        return self.reshape(fine, [prod(next(sizes) for _ in lengths) for lengths in storage.lengths])

    def swap_blocks(self, x: View, perm: Shape) -> Value:
        shape = tuple(x.shape[axis] for axis in perm)
        return self.move("Transpose", [self.value(x)], shape, perm=perm)

    def _by_unit_axis(self, value: Value, shape: Shape) -> Value:
        assert value.shape is not None
        short, long = sorted((value.shape, shape), key=len)
        for axis in range(2, len(long)):
            if long == (*short[:axis], 1, *short[axis:]):
                return self.move("Unsqueeze" if long is shape else "Squeeze", [value], shape, axes=(axis,))
        raise Decline("it would need a Reshape of symbolic sizes")

    def _by_depth_operator(self, x: View) -> Value | None:
        # One frame of a clip has a unit axis, without which it is a map like any other.
        maps = x.shape[:2] + x.shape[3:] if len(x.shape) == 5 and x.shape[2] == 1 else x.shape
        if len(maps) != 4 or not self.device.fits(maps):
            return None
        n, c, h, w = maps
        for b in sorted({length for length, _ in x.factors}):
            spread, gathered = (n, c * b * b, h // b, w // b), (n, c // (b * b), h * b, w * b)
            spellings = [
                ("DepthToSpace", "DCR", spread, (n, b, b, c, h // b, w // b), (0, 3, 4, 1, 5, 2)),
                ("DepthToSpace", "CRD", spread, (n, c, b, b, h // b, w // b), (0, 1, 4, 2, 5, 3)),
                ("SpaceToDepth", None, gathered, (n, c // (b * b), h, b, w, b), (0, 3, 5, 1, 2, 4)),
            ]
            for op, mode, shape, dims, perm in spellings:
                limits = self.device.op_limits(op)
                if not limits or limits.host or prod(shape) != prod(x.shape) or x.dtype != "float32":
                    continue
                same = View(x.value, dims).transposed(perm)
                if same and same.factors == x.factors and self.device.fits(shape) and mode in (limits.modes or [mode]):
                    attrs = {"blocksize": b} | ({"mode": mode} if mode else {})
                    return self.move(op, [self.value(View(x.value, shape))], maps, **attrs)
        return None

    def _by_one_transpose(self, x: View) -> Value | None:
        """A Transpose of the value as it is shaped now, if that is enough."""
        stored = x.value.shape or ()
        steps = {axis: prod(stored[axis + 1 :]) for axis, size in enumerate(stored) if size > 1}
        order: list[int] = []
        for length, step in x.factors:
            run = [axis for axis in steps if step <= steps[axis] < step * length]
            if prod(stored[axis] for axis in run) != length or steps[run[-1]] != step:
                return None
            order += run
        wide, units = iter(order), iter(axis for axis in range(len(stored)) if axis not in steps)
        like = x.shape if sorted(x.shape) == sorted(stored) else stored
        perm = tuple(next(wide if size > 1 else units) for size in like)
        allowed = self.device.fits(tuple(stored[axis] for axis in perm)) and self.device.op_limits("Transpose")
        return self.swap_blocks(View.of(x.value), perm) if allowed else None

    def _by_block_moves(self, x: View) -> Value:
        dims, perm = storage_order(x.factors)
        transposes = self.device.op_limits("Transpose") is not None
        any_batch = self.device.target.tensor.batch == ANY
        value = x.value
        for blocks, order in block_moves(perm, 4 if any_batch and transposes else 3, reversals=transposes):
            spare = 4 - len(blocks)
            shape = (*(1,) * spare, *(prod(dims[axis] for axis in block) for block in blocks))
            value = self.swap_blocks(
                replace(View.of(value), shape=shape), (*range(spare), *(spare + at for at in order))
            )
        return value
