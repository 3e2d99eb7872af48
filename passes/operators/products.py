"""Matrix products and Einsum. Axes that play the same part merge into one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod
from string import ascii_letters
from typing import NamedTuple

from convlower.build import Builder, Tensor, View
from convlower.build.declines import DoesNotApply
from convlower.errors import Decline
from convlower.graph.ir import Node, Shape, Value
from convlower.layers.filters import Filters
from convlower.layers.quantization import stored_form
from convlower.rules import operator_pass

from .matrices import NO_AXIS, dense
from .precision import narrowed, widened
from .shapes import out_shape


class _Term(NamedTuple):
    """An operand of an Einsum, with a label for each axis. Axes of size 1 are left out, so none is broadcast."""

    x: Tensor
    labels: str


@operator_pass("MatMul")
def matmul(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Leading axes merge: into rows where the right side is one matrix, and otherwise as far as the target needs."""
    left, right = (
        b.reshape(x, shape) if len(x.shape) == 1 else x for x, shape in zip(xs, [(1, -1), (-1, 1)], strict=True)
    )
    inner, columns = right.shape[-2:]
    if prod(right.shape[:-2]) == 1:
        weights = b.value(right, (inner, columns))

        def product(rows: Value, shape: Shape) -> Value:
            return b.emit("MatMul", [rows, weights], (*shape[:-1], columns))

        return b.reshape(b.per_row(left, product), out_shape(node))
    rank = max(len(left.shape), len(right.shape))
    leading = [(1,) * (rank - len(x.shape)) + x.shape[:-2] for x in (left, right)]
    batch = tuple(map(max, *leading))
    matrices = left.shape[-2:], right.shape[-2:], (left.shape[-2], columns)
    # A Reshape that is not needed would keep a vendor's compiler from fusing an attention.
    stack = batch if rank == 4 and all(b.device.fits(batch + each) for each in matrices) else (1, prod(batch))
    operands = [
        b.value(x, (1, 1, *x.shape[-2:]))
        if prod(own) == 1
        else b.value(b.tile(x, batch + x.shape[-2:]), stack + x.shape[-2:])
        for x, own in zip((left, right), leading, strict=True)
    ]
    return View(b.emit("MatMul", operands, stack + matrices[-1]), out_shape(node))


@operator_pass("Einsum")
def einsum(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Two operands at a time, each product keeping the labels that something later needs."""
    (total, *terms), result = _parsed(b, node, xs)
    for index, term in enumerate(terms):
        needed = result + "".join(later.labels for later in terms[index + 1 :])
        total = _product(b, _summed(b, total, needed + term.labels), _summed(b, term, needed + total.labels), needed)
    return b.reshape(_arranged(b, _summed(b, total, result), result), out_shape(node))


@operator_pass("Einsum", last_resort=True)
def einsum_expanded(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """The definition: a broadcast product, and a sum."""
    terms, result = _parsed(b, node, xs)
    if len(terms) > 1:  # A product can be past float16's range where the sum is not.
        terms = [_Term(widened(b, term.x), term.labels) for term in terms]
    labels = "".join(dict.fromkeys(result + "".join(term.labels for term in terms)))
    product = reduce(lambda x, y: b.elementwise("Mul", x, y), (_arranged(b, term, labels) for term in terms))
    return b.reshape(narrowed(b, _summed(b, _Term(product, labels), result).x, xs[0]), out_shape(node))


@operator_pass("Einsum", substitute=True, finishes=True)
def einsum_as_conv(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """A constant that shares with the other operand just the labels that are summed over is a 1x1 Conv's weights."""
    if sorted(each.constant for each in node.operands) != [False, True]:
        raise DoesNotApply
    (terms, result), at = _parsed(b, node, xs), int(node.operands[1].constant)
    weights, data = terms[at], terms[1 - at]
    summed = "".join(label for label in data.labels if label in weights.labels)
    positions, outputs = ("".join(label for label in each.labels if label not in summed) for each in (data, weights))
    if set(result) != set(positions + outputs):
        raise DoesNotApply
    sizes = {label: size for x, labels in terms for label, size in zip(labels, x.shape, strict=True)}
    filters = _as_filters(node.operands[at], weights, outputs, summed)
    x = b.reshape(_arranged(b, data, summed + positions), [-1, *(sizes[label] for label in positions)])
    y = dense(b, x, 0, filters, b.site.epilogue, own_zeros=True)
    product = _Term(b.reshape(y, [sizes[label] for label in outputs + positions]), outputs + positions)
    return b.reshape(_arranged(b, product, result), out_shape(node))


def _as_filters(constant: Value, term: _Term, outputs: str, summed: str) -> Filters:
    labelled_axes = [axis for axis, size in enumerate(constant.shape or ()) if size > 1]
    filter_axis = labelled_axes[term.labels.index(outputs)] if len(outputs) == 1 else NO_AXIS
    values, scales = stored_form(constant, filter_axis)
    ordered = values.reshape(term.x.shape).transpose([term.labels.index(label) for label in outputs + summed])
    return Filters.stored(constant.name, ordered.reshape(prod(ordered.shape[: len(outputs)]), -1), scales, None, None)


def _parsed(b: Builder, node: Node, xs: Sequence[Tensor]) -> tuple[list[_Term], str]:
    """The operands, and the labels of the result."""
    equation = node.attrs["equation"].replace(" ", "")
    given, arrow, result = equation.partition("->")
    if not arrow:
        result = "..." + "".join(sorted(label for label in given if label.isalpha() and given.count(label) == 1))
    spare = "".join(label for label in ascii_letters if label not in equation)

    def wide(labels: str, shape: Shape) -> str:
        unnamed = len(shape) - len(labels.replace("...", ""))
        named = labels.replace("...", spare[:unnamed][::-1])
        return "".join(label for label, size in zip(named, shape, strict=True) if size > 1)

    terms = [
        _Term(b.reshape(x, [size for size in x.shape if size > 1]), wide(labels, x.shape))
        for x, labels in zip(xs, given.split(","), strict=True)
    ]
    if any(len(set(term.labels)) < len(term.labels) for term in terms):
        raise Decline("an Einsum that takes a diagonal is not handled")
    return terms, wide(result, out_shape(node))


def _arranged(b: Builder, term: _Term, labels: str) -> Tensor:
    """With an axis for each of `labels`: of size 1 where the term has none."""
    x, own = term
    moved = b.transpose(x, [own.index(label) for label in labels if label in own])
    return b.reshape(moved, [x.shape[own.index(label)] if label in own else 1 for label in labels])


def _summed(b: Builder, term: _Term, needed: str) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    shape = [size for axis, size in enumerate(term.x.shape) if axis not in axes]
    labels = "".join(label for label in term.labels if label in needed)
    return _Term(b.reshape(b.reduce("ReduceSum", term.x, axes), shape), labels)


def _product(b: Builder, left: _Term, right: _Term, needed: str) -> _Term:
    sizes = {label: size for x, labels in (left, right) for label, size in zip(labels, x.shape, strict=True)}
    shared = [label for label in left.labels if label in right.labels]
    groups = {
        "b": "".join(label for label in shared if label in needed),
        "k": "".join(label for label in shared if label not in needed),
        "m": "".join(label for label in left.labels if label not in shared),
        "n": "".join(label for label in right.labels if label not in shared),
    }

    def merged(names: str) -> tuple[str, Shape]:
        return "".join(groups[name] for name in names), (1, *(prod(map(sizes.__getitem__, groups[n])) for n in names))

    def operand(term: _Term, names: str) -> tuple[str, Value]:
        # Groups stay in the term's own order, which spares a Transpose.
        names = "".join(sorted(names, key=lambda name: term.labels.find(groups[name][:1])))
        labels, shape = merged(names)
        return names, b.value(_arranged(b, term, labels), shape)

    (first, x), (second, y), (labels, shape) = operand(left, "bmk"), operand(right, "bkn"), merged("bmn")
    value = b.emit("Einsum", [x, y], shape, equation=f"a{first},a{second}->abmn")
    return _Term(View(value, tuple(sizes[label] for label in labels)), labels)
