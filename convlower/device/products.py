"""The matrix products that an operator other than a convolution comes to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from math import prod
from typing import NamedTuple

from convlower.geometry import Axis
from convlower.graph.ir import Node, Shape, Value
from convlower.graph.ops import qualified_name
from convlower.layers import Conv


class Product(NamedTuple):
    """`[matrices, rows, inner]` times `[matrices, inner, columns]`."""

    matrices: int
    rows: int
    inner: int
    columns: int

    @property
    def multiplications(self) -> int:
        return prod(self)

    def as_conv(self) -> Conv:
        axes = Axis(1), Axis(self.rows)
        return Conv(batch=1, groups=self.matrices, group_in=self.inner, group_out=self.columns, axes=axes)


def products_of(node: Node) -> list[Product]:
    """Nothing for any other operator, or where a rank is not known. A symbolic size counts as 1."""
    describe = _DESCRIPTIONS.get(qualified_name(node))
    if describe is None or any(value.shape is None for value in node.operands):
        return []
    return list(describe(node, [tuple(map(abs, value.shape or ())) if value else () for value in node.inputs]))


def weights_and_bias(node: Node) -> tuple[list[Value], list[Value]]:
    """The constants among a product's operands: those that it multiplies by, and a Gemm's addend."""
    bias = [value for value in node.operands[2:] if value.constant and node.op == "Gemm"]
    return [value for value in node.operands if value.constant and value not in bias], bias


def _matmul(left: Shape, right: Shape) -> Iterator[Product]:
    *left_stack, rows, inner = left if len(left) > 1 else (1, *left)
    *right_stack, _, columns = right if len(right) > 1 else (*right, 1)
    stacks = list(zip_longest(reversed(left_stack), reversed(right_stack), fillvalue=1))
    # A matrix that a whole stack shares meets all of that stack's rows, or columns.
    rows *= prod(own for own, other in stacks if other == 1)
    columns *= prod(own for other, own in stacks if other == 1)
    yield Product(prod(own for own, other in stacks if min(own, other) > 1), rows, inner, columns)


def _gemm(node: Node, shapes: Sequence[Shape]) -> Iterator[Product]:
    left, right = (
        shape[::-1] if node.attrs.get(flag) else shape
        for shape, flag in zip(shapes, ("transA", "transB"), strict=False)
    )
    return _matmul(left, right)


def _einsum(node: Node, shapes: Sequence[Shape]) -> Iterator[Product]:
    """Operands are contracted from left to right."""
    terms, arrow, result = str(node.attrs["equation"]).replace(" ", "").partition("->")
    operands = [_labelled(term, shape) for term, shape in zip(terms.split(","), shapes, strict=True)]
    labels = {label for operand in operands for label in operand}
    kept = {label for label in labels if label.isdigit() or (label in result if arrow else terms.count(label) == 1)}
    left, *others = operands
    for index, right in enumerate(others):
        needed, sizes = kept.union(*others[index + 1 :]), left | right
        shared = left.keys() & right.keys()
        roles = shared & needed, (left.keys() - shared) & needed, shared - needed, (right.keys() - shared) & needed
        yield Product(*(prod(sizes[label] for label in role) for role in roles))
        left = {label: size for label, size in sizes.items() if label in needed}


def _labelled(term: str, shape: Shape) -> dict[str, int]:
    """The sizes above 1, by their letters. Those under an ellipsis are numbered from the last."""
    before, _, after = term.partition("...")
    numbered = map(str, reversed(range(len(shape) - len(before) - len(after))))
    return {label: size for label, size in zip((*before, *numbered, *after), shape, strict=True) if size != 1}


def _attention(node: Node, shapes: Sequence[Shape]) -> Iterator[Product]:
    heads = node.attrs.get("q_num_heads", 1), *[node.attrs.get("kv_num_heads", 1)] * 2
    query, key, value = (
        shape if len(shape) == 4 else (shape[0], count, shape[1], shape[2] // count)
        for shape, count in zip(shapes, heads, strict=False)
    )
    keys = key[2] + sum(past[2] for past in shapes[4:5] if past)
    yield Product(query[0] * query[1], query[2], query[3], keys)
    yield Product(query[0] * query[1], query[2], keys, value[3])


def _recurrence(node: Node, shapes: Sequence[Shape]) -> Iterator[Product]:
    for directions, gates, inner in shapes[1:3]:
        yield Product(directions, prod(shapes[0][:2]), inner, gates)


_DESCRIPTIONS: dict[str, Callable[[Node, Sequence[Shape]], Iterable[Product]]] = {
    "MatMul": lambda node, shapes: _matmul(*shapes),
    "MatMulInteger": lambda node, shapes: _matmul(*shapes[:2]),
    "QLinearMatMul": lambda node, shapes: _matmul(shapes[0], shapes[3]),
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Attention": _attention,
    "RNN": _recurrence,
    "GRU": _recurrence,
    "LSTM": _recurrence,
}
