"""Physical shapes: those of at most four axes in which a value can hold a tensor's elements, in the same order."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, pairwise, permutations
from math import prod

from convlower.graph.ir import Shape

_MOST_FOLDS = 64


@lru_cache(maxsize=4096)
def merges(shape: Shape) -> tuple[Shape, ...]:
    """The rank-4 shapes made by merging neighbouring axes, those most like `[N, C, rows, W]` first."""
    rank = len(shape)
    if rank < 4:
        return (shape, (1,) * (4 - rank) + shape)
    inner = list(range(rank - 1, 2, -1))
    keeping_batch = combinations([1, 2, *inner], 3)
    merging_batch = ((0, *cuts) for cuts in combinations([2, *inner, 1], 2))
    cuts = ([0, *sorted(each), rank] for each in (*keeping_batch, *merging_batch))
    return tuple(dict.fromkeys(tuple(prod(shape[a:b]) for a, b in pairwise(each)) for each in cuts))


def fitting(shape: Shape, fits: Callable[[Shape], bool]) -> list[Shape]:
    """The merges that a target can hold; or, if it can hold none, the shapes that also fold a long axis."""
    return list(filter(fits, merges(shape))) or list(filter(fits, _folds(merges(shape)[-1 if len(shape) < 4 else 0])))


def _folds(shape: Shape) -> Iterator[Shape]:
    """Long rows as several shorter ones, and tall maps as several channels. A length that is prime takes three axes."""
    batch, channels, rows, columns = shape
    for pieces in range(2, _MOST_FOLDS + 1):
        if columns % pieces == 0:
            yield batch, channels, rows * pieces, columns // pieces
        if rows % pieces == 0:
            yield batch, channels * pieces, rows // pieces, columns
    yield batch * channels, rows, columns


def axis_in(physical: Shape, shape: Shape, axis: int, whole: bool) -> int | None:
    """The physical shape's axis that starts with `axis`: or, if `whole`, that is `axis` and nothing else."""
    if physical == shape:
        return axis
    outer, size = prod(shape[:axis]), shape[axis]
    for index in reversed(range(len(physical))):
        if prod(physical[:index]) == outer and (physical[index] == size if whole else physical[index] % size == 0):
            return index
    return None


def labels_in(physical: Shape, shape: Shape, labels: Sequence[Hashable]) -> list[Hashable] | None:
    """The label of each physical axis, None for those of size 1; or None if one would mix axes of different labels."""
    runs: list[tuple[Hashable, int]] = []
    for size, label in zip(shape, labels, strict=True):
        if size > 1:
            runs.append((label, size * (runs.pop()[1] if runs and runs[-1][0] == label else 1)))
    found: list[Hashable] = []
    for size in physical:
        if size > 1:
            label, left = runs.pop(0)
            if left % size:
                return None
            runs[:0] = [(label, left // size)] * (left > size)
        found.append(label if size > 1 else None)
    return found


@lru_cache(maxsize=4096)
def block_moves(perm: Shape, most_blocks: int, reversals: bool) -> Sequence[tuple[list[Shape], Shape]]:
    """Steps that together transpose by `perm`, each moving a few blocks of neighbouring axes: (blocks, their order)."""
    follows, order = dict(pairwise(perm)), tuple(range(len(perm)))

    def moved(step: tuple[list[Shape], Shape]) -> Shape:
        return tuple(axis for block in step[1] for axis in step[0][block])

    moves = []
    while order != perm:
        breaks = [at for at in range(1, len(order)) if follows.get(order[at - 1]) != order[at]]
        steps = (
            ([order[a:b] for a, b in pairwise([0, *cuts, len(order)])], arrangement)
            for count in range(1, most_blocks)
            for cuts in combinations(breaks, count)
            for arrangement in permutations(range(count + 1))
            if reversals or arrangement != (2, 1, 0)
        )
        step = max(steps, key=lambda each: sum(follows.get(a) == b for a, b in pairwise(moved(each))))
        moves.append(step)
        order = moved(step)
    return moves
