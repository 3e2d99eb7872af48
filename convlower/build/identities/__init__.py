"""Elementwise operators that the NPU lacks, expanded into those that it has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from convlower.build.arithmetic import as_tensors, one_operator
from convlower.build.identities import extremes, table
from convlower.build.identities.steps import Identity, Steps
from convlower.graph.forms import Tensor
from convlower.graph.ir import DType

if TYPE_CHECKING:
    from convlower.build.builder import Builder

IDENTITIES: dict[str, Sequence[Identity]] = {**table.IDENTITIES, **extremes.IDENTITIES}


def elementwise(b: Builder, op: str, *operands: Tensor | float, dtype: DType | None = None, **attrs: Any) -> Tensor:
    """An operator with NumPy's broadcasting, or an identity for it. A number takes the type of the first tensor."""
    if op not in IDENTITIES or b.device.always_runs(op):
        return one_operator(b, op, *operands, dtype=dtype, **attrs)
    return Steps(b, IDENTITIES).expand(op, as_tensors(b, operands), attrs)


def restated(b: Builder, op: str, xs: Sequence[Tensor], attrs: dict[str, Any]) -> Tensor:
    """By an identity, and never as the operator itself."""
    return Steps(b, IDENTITIES).expand(op, xs, attrs, as_itself=False)


def combine(b: Builder, op: str, terms: Sequence[Tensor], between: Callable[[Tensor], Tensor] = lambda y: y) -> Tensor:
    """Combine in a balanced tree, which keeps half-precision sums accurate. Inner results go through `between`."""
    if len(terms) == 1:
        return terms[0]
    middle = (len(terms) + 1) // 2
    halves = (terms[:middle], terms[middle:])
    return elementwise(b, op, *(between(combine(b, op, half, between)) if half[1:] else half[0] for half in halves))


def maximum(b: Builder, terms: Sequence[Tensor]) -> Tensor:
    """Of tensors that are quantized alike, as the result then is. A pool, unlike a Max, takes several at once."""
    quant = terms[0].quant
    if len(terms) > 2 and not b.device.runs("Max"):
        return b.fake_quantize(elementwise(b, "Max", *terms), quant)
    return b.fake_quantize(combine(b, "Max", terms, lambda y: b.fake_quantize(y, quant)), quant)
