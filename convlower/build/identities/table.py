"""The identities of arithmetic and activations. Each operator's are listed from the cheapest to the dearest.

All hold for infinities, and no step overflows float16 where the operator's operands and result do not.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import inf, isfinite

import numpy as np

from convlower.build.constants import data_of, number_of
from convlower.build.floats import inverse_factors, is_half
from convlower.build.identities.steps import LARGEST_OFFSET, Identity, Steps, number_for
from convlower.graph.forms import Tensor

_HIGHEST_POWER = 16  # Each squaring doubles the relative error.
_FLAT_TANH = 10.0  # Past this, tanh is 1 to the last digit of a float32.


def _negation(op: Steps, x: Tensor) -> Tensor:
    """-x = x * -1"""
    return op("Mul", x, -1)


def _negation_by_difference(op: Steps, x: Tensor) -> Tensor:
    return op("Sub", 0, x)


def _difference(op: Steps, x: Tensor, y: Tensor) -> Tensor:
    """x - y = x + -y"""
    return op("Add", x, op.negated(y))


def _sum(op: Steps, x: Tensor, y: Tensor) -> Tensor:
    return op("Sub", x, op.negated(y))


def _quotient(op: Steps, x: Tensor, divisor: Tensor) -> Tensor | None:
    """x / c = x * (1 / c)"""
    if (data := data_of(divisor)) is None or (inverses := inverse_factors(op.b, x, data)) is None:
        return None
    return op("Mul", x, op.constant(inverses, x))


def _reciprocal(op: Steps, x: Tensor) -> Tensor:
    return op("Div", 1, x)


def _power(op: Steps, x: Tensor, exponent: Tensor) -> Tensor | None:
    """By squaring. The powers on the way lie between `x` and the result."""

    def power(n: int) -> Tensor:
        if n == 1:
            return x
        root = power(n // 2)
        square = op("Mul", root, root)
        return op("Mul", square, x) if n % 2 else square

    n = number_for(x, exponent)
    if n is None or n not in range(1, _HIGHEST_POWER + 1):
        return None
    return power(int(n))


def _root_or_inverse(op: Steps, x: Tensor, exponent: Tensor) -> Tensor | None:
    n = number_for(x, exponent)
    return op("Sqrt", x) if n == 0.5 else op("Reciprocal", x) if n == -1 else None


def _root(op: Steps, x: Tensor) -> Tensor:
    return op("Pow", x, 0.5)


def _magnitude_by_maximum(op: Steps, x: Tensor) -> Tensor | None:
    return op("Max", x, op("Neg", x)) if op.b.device.runs("Max") and not op.b.site.quantized else None


def _magnitude(op: Steps, x: Tensor) -> Tensor:
    """|x| = relu(x) + relu(-x)"""
    return op("Add", op("Relu", x), op("Relu", op("Neg", x)))


def _rectifier(op: Steps, x: Tensor) -> Tensor:
    return op.clip(x, low=0.0)


def _leak_as_slope(op: Steps, x: Tensor, alpha: float = 0.01) -> Tensor | None:
    return op("PRelu", x, op.constant(np.full(1, alpha), x)) if op.b.device.runs("PRelu") and x.shape else None


def _leak_by_maximum(op: Steps, x: Tensor, alpha: float = 0.01) -> Tensor | None:
    return op("Max", x, op("Mul", x, alpha)) if op.b.device.runs("Max") and 0 < alpha <= 1 else None


def _leak(op: Steps, x: Tensor, alpha: float = 0.01) -> Tensor:
    return _slope(op, x, op.constant(np.asarray(alpha), x))


def _slope_as_leak(op: Steps, x: Tensor, slope: Tensor) -> Tensor | None:
    alpha = number_of(slope)
    return op("LeakyRelu", x, alpha=alpha) if alpha is not None and op.b.device.runs("LeakyRelu") else None


def _slope(op: Steps, x: Tensor, slope: Tensor) -> Tensor:
    """prelu(x) = relu(x) + slope * min(x, 0)"""
    if op.b.device.always_runs("Clip"):
        return op("Add", op("Relu", x), op("Mul", op.clip(x, high=0.0), slope))
    return op("Add", op("Relu", x), op("Mul", op("Relu", op("Neg", x)), op.negated(slope)))


def _ramp(op: Steps, x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """hard_sigmoid(x) = clip(alpha * x + beta, 0, 1)"""
    if x.dtype == np.float16 and abs(alpha) > 1:
        reach = (abs(beta) + 2) / abs(alpha)
        x = op.clip(x, -reach, reach)
    return op.clip(op("Add", op("Mul", x, alpha), beta), 0.0, 1.0)


def _clip_by_extremes(op: Steps, x: Tensor, *computed: Tensor, **bounds: float) -> Tensor | None:
    steps = [(each, bounds[key]) for each, key in (("Max", "min"), ("Min", "max")) if key in bounds]
    if not _has_its_bounds(op, computed, bounds) or not all(op.b.device.runs(each) for each, _ in steps):
        return None
    return reduce(lambda y, step: op(step[0], y, step[1]), steps, x)


def _clip_by_rectifiers(op: Steps, x: Tensor, *computed: Tensor, **bounds: float) -> Tensor | None:
    """max(x, low) = low + relu(x - low), and min(x, high) = high - relu(high - x)"""
    low, high = bounds.get("min", -inf), bounds.get("max", inf)
    if op.b.site.data.finite:  # Old opsets, and exporters, write the largest number where there is no bound.
        largest = float(np.finfo(x.dtype).max)
        low, high = low if low > -largest else -inf, high if high < largest else inf
    reach = max((abs(bound) for bound in (low, high) if isfinite(bound)), default=0)
    if not _has_its_bounds(op, computed, bounds) or reach > LARGEST_OFFSET or (reach and not _may_cancel(op, x)):
        return None
    if low > -inf:
        x = op("Add", op("Relu", op("Add", x, -low)), low) if low else op("Relu", x)
    if high < inf:
        x = op("Sub", high, op("Relu", op("Sub", high, x))) if high else op("Neg", op("Relu", op("Neg", x)))
    return x


def _has_its_bounds(op: Steps, computed: Sequence[Tensor], bounds: dict[str, float]) -> bool:
    """One that is left out still makes a finite number of an infinity."""
    return not computed and (len(bounds) == 2 or op.b.site.data.finite)


def _tanh(op: Steps, x: Tensor) -> Tensor | None:
    """tanh(x) = 2 * sigmoid(2 * x) - 1"""
    if not _may_cancel(op, x):
        return None
    if x.dtype == np.float16:
        x = op.clip(x, -_FLAT_TANH, _FLAT_TANH)
    return op("Add", op("Mul", op("Sigmoid", op("Mul", x, 2)), 2), -1)


def _sigmoid(op: Steps, x: Tensor) -> Tensor | None:
    """sigmoid(x) = tanh(x / 2) / 2 + 1 / 2"""
    return op("Add", op("Mul", op("Tanh", op("Mul", x, 0.5)), 0.5), 0.5) if _may_cancel(op, x) else None


def _may_cancel(op: Steps, x: Tensor) -> bool:
    """Adding a constant last costs small results their last digits. float16 has few, so there the host is better."""
    return op.is_illegal() or not is_half(op.b, x)


IDENTITIES: dict[str, Sequence[Identity]] = {
    "Abs": (_magnitude_by_maximum, _magnitude),
    "Add": (_sum,),
    "Clip": (_clip_by_extremes, _clip_by_rectifiers),
    "Div": (_quotient,),
    "HardSigmoid": (_ramp,),
    "LeakyRelu": (_leak_as_slope, _leak_by_maximum, _leak),
    "Neg": (_negation, _negation_by_difference),
    "Pow": (_power, _root_or_inverse),
    "PRelu": (_slope_as_leak, _slope),
    "Reciprocal": (_reciprocal,),
    "Relu": (_rectifier,),
    "Sigmoid": (_sigmoid,),
    "Sqrt": (_root,),
    "Sub": (_difference,),
    "Tanh": (_tanh,),
}
