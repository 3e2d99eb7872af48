"""What values each tensor can hold, by interval arithmetic.

Graph inputs are taken to be finite, and sums and products of finite values not to overflow. What is followed here is
what makes infinity or NaN of ordinary numbers: a logarithm, a division, an exponential, a mask.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import exp, inf, isinf, log, sqrt

import numpy as np

from convlower.device import Device
from convlower.graph.intervals import ANYTHING, ZERO, Range
from convlower.graph.ir import Graph, Node, Value
from convlower.graph.ops import Trait, is_standard, ops_with


@dataclass(frozen=True)
class _Operands:
    """A node with the ranges of its operands, and the extremes of the floats that it is computed in."""

    node: Node
    of: Callable[[Value], Range]
    largest: float
    smallest: float

    def __getitem__(self, position: int) -> Range:
        return self.of(self.node.operands[position])

    @property
    def floats(self) -> list[Range]:
        return [self.of(value) for value in self.node.operands if not _is_discrete(value)]

    def least_magnitude(self, position: int) -> float:
        data, bounds = self.node.operands[position].data, self[position]
        return max(bounds.low, -bounds.high, 0) if data is None else float(np.abs(data, dtype=float).min(initial=inf))

    def has_finite_inverse(self, position: int, power: float = 1) -> bool:
        least = self.least_magnitude(position)
        return least >= self.smallest and -power * log(least) <= log(self.largest)


Rule = Callable[[_Operands], Range]
_RULES: dict[str, Rule] = {}


class Ranges:
    """The range of every value of a graph and of its bodies."""

    def __init__(self, graph: Graph, device: Device) -> None:
        self._device = device
        self._known = {value: _of_input(value) for value in graph.inputs}
        self._follow(graph)

    def __getitem__(self, value: Value) -> Range:
        if value not in self._known:
            self._known[value] = Range() if value.data is None else Range.of(value.data)
        return self._known[value]

    def _follow(self, graph: Graph) -> None:
        for node in graph.nodes:
            result = self._of_bodies(node) if node.bodies else self._of_operator(node)
            for value in node.outputs:
                if value.data is None:
                    self._known[value] = _of_discrete(value) if _is_discrete(value) else result

    def _of_operator(self, node: Node) -> Range:
        if not is_standard(node):
            return ANYTHING
        dtype = node.outputs[0].dtype
        floats = np.finfo(np.float16 if self._device.computes_in_half(dtype) else np.float32)
        operands = _Operands(node, self.__getitem__, float(floats.max), float(floats.smallest_subnormal))
        return _RULES.get(node.op, _unbounded)(operands)

    def _of_bodies(self, node: Node) -> Range:
        """A Loop or Scan hands its results back to its body, so one that is not finite is followed round once more."""
        inputs = [value for body in node.bodies for value in body.inputs if not _is_discrete(value)]
        if not all(self[value].finite for value in node.operands):
            self._known |= dict.fromkeys(inputs, ANYTHING)
        for body in node.bodies:
            self._follow(body)
        if all(self[value].finite for value in (*inputs, *(each for body in node.bodies for each in body.outputs))):
            return Range()
        if any(self[value].finite for value in inputs):
            self._known |= dict.fromkeys(inputs, ANYTHING)
            return self._of_bodies(node)
        return ANYTHING


def _of_input(value: Value) -> Range:
    """The caller may feed another value than the default, but one like it."""
    if _is_discrete(value):
        return _of_discrete(value)
    return Range() if value.default is None or Range.of(value.default).finite else ANYTHING


def _is_discrete(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "iub"


def _of_discrete(value: Value) -> Range:
    return Range(0, 1) if value.dtype == bool else Range()


def _union(ranges: Iterable[Range]) -> Range:
    return reduce(Range.__or__, ranges, Range(inf, -inf))


def _rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _unbounded(x: _Operands) -> Range:
    """Any operator gives finite results of finite operands, unless it has a rule that says otherwise."""
    divides_by_spread = x.node.attrs.get("epsilon") == 0
    fill = Range.of(np.asarray(x.node.attrs.get("extrapolation_value", 0)))
    return Range() if all(each.finite for each in (*x.floats, fill)) and not divides_by_spread else ANYTHING


@_rule("BatchNormalization")
def _normalised(x: _Operands) -> Range:
    least_variance = x[4].low + x.node.attrs.get("epsilon", 1e-5)
    return Range() if all(each.finite for each in x.floats) and least_variance > 0 else ANYTHING


@_rule(*ops_with(Trait.SELECTS), "Where", "GlobalMaxPool", "ReduceMax", "ReduceMin", "GatherElements", "GatherND")
def _selected(x: _Operands) -> Range:
    ranges = x.floats
    if x.node.op == "Pad" and x.node.attrs.get("mode", "constant") == "constant":
        ranges.append(Range.of(np.asarray(x.node.attrs.get("value", 0))))
    return _union(ranges) if ranges else Range()


@_rule("ConstantOfShape")
def _filled(x: _Operands) -> Range:
    return Range.of(np.asarray(x.node.attrs.get("value", 0)))


@_rule("Cast", "CastLike")
def _cast(x: _Operands) -> Range:
    """A bound past the largest float16, as that of a mask of -1e9, becomes an infinity."""
    low, high = x[0].low, x[0].high
    if x.largest < x[0].magnitude < inf:
        return Range(-inf if low < -x.largest else low, inf if high > x.largest else high, True, x[0].nan)
    return x[0]


@_rule("Neg")
def _negated(x: _Operands) -> Range:
    return -x[0]


@_rule("Add", "Sum")
def _sum(x: _Operands) -> Range:
    return reduce(Range.__add__, x.floats, ZERO)


@_rule("Sub")
def _difference(x: _Operands) -> Range:
    return x[0] + -x[1]


@_rule("Mul")
def _product(x: _Operands) -> Range:
    left, right = x.node.operands
    return x[0].within(0, x[0].magnitude * x[0].magnitude) if left is right else x[0] * x[1]


@_rule("Div")
def _quotient(x: _Operands) -> Range:
    if not x.has_finite_inverse(1) or (x[0].can_be_infinite and x[1].can_be_infinite):
        return ANYTHING
    quotient = x[0] * _inverse(x[1])
    return replace(quotient, nan=x[0].nan or x[1].nan)


@_rule("Reciprocal")
def _reciprocal(x: _Operands) -> Range:
    return _inverse(x[0]) if x.has_finite_inverse(0) else Range(infinite=True, nan=x[0].nan)


def _inverse(nonzero: Range) -> Range:
    if nonzero.low > 0 or nonzero.high < 0:
        return Range(1 / nonzero.high, 1 / nonzero.low, nan=nonzero.nan)
    return Range(nan=nonzero.nan)


@_rule("Mod")
def _remainder(x: _Operands) -> Range:
    return _unbounded(x) if x.least_magnitude(1) >= x.smallest else ANYTHING


@_rule("Pow")
def _power(x: _Operands) -> Range:
    base, exponents = x[0], x.node.operands[1].data
    if exponents is None or ((exponents < 0).any() and not x.has_finite_inverse(0, -float(exponents.min()))):
        return ANYTHING
    if base.low < 0 and (exponents % 1).any():
        return ANYTHING
    return base.within(0 if base.low >= 0 or not (exponents % 2).any() else -inf, inf)


@_rule("Sqrt")
def _root(x: _Operands) -> Range:
    roots = x[0].within(sqrt(max(x[0].low, 0)), sqrt(max(x[0].high, 0)))
    return replace(roots, nan=x[0].nan or x[0].low < 0)


@_rule("Log", "ReduceLogSum")
def _logarithm(x: _Operands) -> Range:
    low = log(x[0].low) if x[0].low >= x.smallest else -inf
    high = inf if x[0].can_be_infinite else log(np.finfo(np.float32).max)
    return Range(low, high, infinite=isinf(low) or isinf(high), nan=x[0].nan or x[0].low < 0)


@_rule("Exp")
def _exponential(x: _Operands) -> Range:
    overflows = x[0].high > log(x.largest)
    return Range(0, inf if overflows else exp(x[0].high), infinite=overflows, nan=x[0].nan)


@_rule("Sinh", "Cosh")
def _hyperbolic(x: _Operands) -> Range:
    return Range(infinite=x[0].magnitude > log(x.largest), nan=x[0].nan)


@_rule("Acos", "Asin", "Atanh", "Acosh")
def _inverse_of_a_bounded_function(x: _Operands) -> Range:
    low, high = x[0].low, x[0].high
    inside = {"Acosh": low >= 1, "Atanh": low > -1 and high < 1}.get(x.node.op, low >= -1 and high <= 1)
    return _unbounded(x) if inside else ANYTHING


@_rule("Abs")
def _absolute(x: _Operands) -> Range:
    return x[0].within(max(x[0].low, -x[0].high, 0), x[0].magnitude)


@_rule("Relu")
def _rectified(x: _Operands) -> Range:
    return _largest([x[0], ZERO])


@_rule("Max")
def _maximum(x: _Operands) -> Range:
    return _largest(x.floats or [Range()])


@_rule("Min")
def _minimum(x: _Operands) -> Range:
    return -_largest([-each for each in x.floats or [Range()]])


@_rule("Clip")
def _clipped(x: _Operands) -> Range:
    if len(x.node.operands) > 1:
        return _union(x.floats)
    low, high = x.node.attrs.get("min", -inf), x.node.attrs.get("max", inf)
    return x[0].within(min(max(x[0].low, low), high), min(max(x[0].high, low), high))


def _largest(ranges: Sequence[Range]) -> Range:
    return _union(ranges).within(max(each.low for each in ranges), max(each.high for each in ranges))


@_rule("Sigmoid", "HardSigmoid")
def _squashed(x: _Operands) -> Range:
    return x[0].within(0, 1)


@_rule("Tanh", "Erf", "Sign")
def _squashed_about_zero(x: _Operands) -> Range:
    return x[0].within(-1, 1)


@_rule("Softmax")
def _probabilities(x: _Operands) -> Range:
    """A row that is masked all through gives NaN."""
    return Range(0, 1, nan=not x[0].finite)


@_rule("Softplus", "ReduceL1", "ReduceL2", "ReduceSumSquare")
def _not_negative(x: _Operands) -> Range:
    return x[0].within(0, inf)


@_rule("AveragePool", "GlobalAveragePool", "ReduceMean", "Mean")
def _mean(x: _Operands) -> Range:
    terms = _union([*x.floats, ZERO] if x.node.op == "AveragePool" else x.floats or [Range()])
    return replace(terms, nan=(terms + terms).nan)


@_rule("ReduceSum", "CumSum")
def _long_sum(x: _Operands) -> Range:
    low = x[0].low if x.node.op == "ReduceSum" else 0
    return (x[0] + x[0]).within(low if x[0].low >= 0 else -inf, inf)


@_rule("Conv", "ConvTranspose", "MatMul")
def _linear(x: _Operands) -> Range:
    """A filter bank on a power spectrum stays positive, and the logarithm after it then needs only an epsilon."""
    if not all(each.finite for each in x.floats):
        return ANYTHING
    return Range(0 if all(each.low >= 0 for each in x.floats) else -inf)
