"""Sums that a rewrite adds. No partial sum may overflow float16 where the whole does not."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from convlower.build.identities import maximum
from convlower.build.nodes import quantized_number
from convlower.build.quantization import apply_epilogue, finish_partial, partial_epilogue
from convlower.graph.forms import Tensor, View
from convlower.layers import Conv, Epilogue, Pool

if TYPE_CHECKING:
    from convlower.build.builder import Builder

# Weights divided by more than this lose digits in float16, so a plan that keeps the sum in one Conv goes first.
HARMLESS_HEADROOM = 16


def add_up(b: Builder, conv: Conv, pieces: Iterable[tuple[Conv, Tensor]]) -> Tensor:
    """The sum of convolutions that make up `conv`. The bias enters once, and pieces of zeros not at all."""
    pieces = list(pieces)
    pieces = [(piece, x) for piece, x in pieces if not piece.is_zero] or pieces[:1]
    if len(pieces) == 1:
        return b.apply(*pieces[0])
    if conv.headroom > HARMLESS_HEADROOM:
        b.sink.note_inexact_sum(calibrated=False)
    terms = []
    for index, (piece, x) in enumerate(pieces):
        term = replace(piece, biased=piece.biased and index == 0, epilogue=partial_epilogue(b, conv))
        terms.append(b.apply(term.within_range() if conv.headroom > 1 else term, x))
    total = b.combine("Add", terms, lambda y: finish_partial(b, y, conv))
    if conv.headroom > 1:
        # With the sum's rank. Given a scalar, Rockchip's compiler passes over the whole graph once more for each.
        factor = b.constant(np.full((1,) * min(len(total.shape), 4), conv.headroom), total.dtype)
        total = b.elementwise("Mul", total, View.of(factor))
    return apply_epilogue(b, total, conv.epilogue)


def mix(b: Builder, pool: Pool, terms: Sequence[Tensor], shares: Sequence[float], epilogue: Epilogue | None) -> Tensor:
    """The maximum of the terms, or their sum with the given shares, as the pool's kind asks."""
    if pool.kind == "max":
        return maximum(b, list(dict.fromkeys(terms)))
    if pool.quantized:
        shared = _shares_of_sums(b, pool, terms, shares)
    else:
        # Each term is scaled before it is added, so no sum is larger than the largest term.
        shared = [_times(b, term, share) for term, share in zip(terms, shares, strict=True)]
    return apply_epilogue(b, b.combine("Add", shared, lambda y: finish_partial(b, y, pool)), epilogue)


def _shares_of_sums(b: Builder, pool: Pool, terms: Sequence[Tensor], shares: Sequence[float]) -> list[Tensor]:
    """Terms of one share are added first, which takes fewer roundings. Calibration gives each sum its range."""
    distinct, results = list(dict.fromkeys(shares)), []
    for share in distinct:
        alike = [term for term, own in zip(terms, shares, strict=True) if own == share]
        total = b.combine("Add", alike, lambda y: finish_partial(b, y, pool))
        if share != 1:
            total = _times(b, finish_partial(b, total, pool) if len(alike) > 1 else total, share)
        results.append(finish_partial(b, total, pool) if len(distinct) > 1 else total)
    return results


def _times(b: Builder, x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return b.elementwise(
        "Mul", x, factor if x.quant is None else View.of(quantized_number(b, factor, x.quant, x.dtype))
    )
