"""Max and Min on a device that has neither.

clip       max(x, c) = clip(x, min=c)
mirror     min(x, y) = -max(-x, -y)
pool       max(x, y, ...) = a MaxPool whose windows each hold one element of every operand
rectifier  max(x, y) = y + relu(x - y)
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod

import numpy as np

from convlower.build.constants import data_of
from convlower.build.declines import RoundedSteps
from convlower.build.floats import is_half
from convlower.build.identities.steps import LARGEST_OFFSET, Identity, Steps, number_for
from convlower.geometry import Axis, chunks
from convlower.graph.forms import Tensor
from convlower.graph.ir import Shape
from convlower.layers import Pool

_LONGEST_SIDE = 8  # Of the windows that are looked for.


def _as_clip(op: Steps, *xs: Tensor) -> Tensor | None:
    """As some exporters spell ReLU6."""
    if len(xs) != 2:
        return None
    for x, other in (xs, xs[::-1]):
        if (bound := number_for(x, other)) is not None:
            return op.clip(x, low=bound) if op.expanding[-1] == "Max" else op.clip(x, high=bound)
    return None


def _in_pairs(op: Steps, *xs: Tensor) -> Tensor | None:
    if len(xs) == 1:
        return xs[0]
    if len(xs) == 2 or op.b.device.op_limits(op.expanding[-1]) is None:
        return None
    return reduce(lambda x, y: op(op.expanding[-1], x, y), xs)


def _mirrored(op: Steps, *xs: Tensor) -> Tensor | None:
    other = "Min" if op.expanding[-1] == "Max" else "Max"
    if other == "Min" and not op.b.device.runs("Min"):
        return None
    return op("Neg", op(other, *(op.negated(x) for x in xs)))


def _by_pool(op: Steps, *xs: Tensor) -> Tensor | None:
    """Only elements move, so it is exact. But a pool need not hand a NaN on, and some make a number of -inf."""
    b = op.b
    if any(x.dynamic for x in xs) or b.site.data.nan or not (b.site.data.finite or op.is_illegal()):
        return None
    if len({x.quant for x in xs}) > 1:
        raise RoundedSteps
    shape = np.broadcast_shapes(*(x.shape for x in xs))
    pools = (pool for count in range(len(xs), 1, -1) for pool in _pools_of(count, shape) if b.device.takes(pool))
    if (pool := next(pools, None)) is None:
        return None
    terms, count = [b.tile(x, shape) for x in xs], prod(pool.kernel)
    while len(terms) > 1:
        terms = [_pooled(op, pool, terms[run.start : run.stop]) for run in chunks(len(terms), count)]
    return terms[0]


def _pools_of(count: int, shape: Shape) -> Iterator[Pool]:
    """Those with windows for `count` operands; for two, which is the last to be asked, any larger ones as well."""
    channels = shape[1] if len(shape) > 1 and shape[0] == 1 else 1
    positions = prod(shape) // channels
    if count <= _LONGEST_SIDE:
        for stride in (1, count):
            yield Pool(batch=1, groups=channels, axes=(Axis(count, count, stride), Axis(positions)), kind="max")
    for side in range(2, _LONGEST_SIDE + 1):
        if count in (2, side * side):
            axes = Axis(positions * side, side, side), Axis(side, side, side)
            yield Pool(batch=1, groups=channels, axes=axes, kind="max")


def _pooled(op: Steps, pool: Pool, terms: Sequence[Tensor]) -> Tensor:
    """The operands are the rows of one window; or, for a square one, each position's elements lie side by side."""
    b, channels = op.b, pool.groups
    if len(terms) == 1:
        return terms[0]
    filled = [*terms, *[terms[-1]] * (prod(pool.kernel) - len(terms))]
    line, axis = ((1, channels, 1, -1), 2) if pool.kernel[1] == 1 else ((1, channels, -1, 1), 3)
    stack = b.concat_now([b.reshape(b.contiguous(x), line) for x in filled], axis)
    return b.reshape(b.place(pool, b.reshape(stack, pool.in_shape)), terms[0].shape)


def _by_rectifier(op: Steps, *xs: Tensor) -> Tensor | None:
    """The smaller operand's last digit becomes the result's error, so even the host is better.

    A large constant, such as a mask's, would leave no digit at all; and the result need not equal any operand.
    """

    def larger(x: Tensor, y: Tensor) -> Tensor:
        return op("Add", y, op("Relu", op("Sub", x, y)))

    if not op.is_illegal() or not op.b.site.data.finite or op.b.site.jumps_next:
        return None
    if any(data is not None and data.min() < -LARGEST_OFFSET for data in map(data_of, xs)):
        return None
    if not is_half(op.b, xs[0]):
        return reduce(larger, xs)
    return op("Mul", reduce(larger, [op("Mul", x, 0.5) for x in xs]), 2)  # A difference can be twice the largest.


IDENTITIES: dict[str, Sequence[Identity]] = {
    "Max": (_as_clip, _in_pairs, _mirrored, _by_pool, _by_rectifier),
    "Min": (_as_clip, _in_pairs, _mirrored),
}
