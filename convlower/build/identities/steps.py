"""Carrying out identities. A step may itself need one, but never of an operator that is already being expanded."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from convlower.build.arithmetic import as_tensors, one_operator
from convlower.build.constants import data_of, number_of
from convlower.build.declines import DoesNotApply, RoundedSteps
from convlower.build.floats import is_single_or_half
from convlower.build.nodes import dequantize, quantized_number
from convlower.build.trials import Spelling, by_trial
from convlower.errors import Decline, NeedsOperator
from convlower.graph.forms import Tensor, View
from convlower.graph.ir import Array, QuantParams
from convlower.layers.quantization import quant_params

if TYPE_CHECKING:
    from convlower.build.builder import Builder

# It gets a Steps, the operands and the attributes. It gives None, before any step, if it does not apply to them.
Identity = Callable[..., Tensor | None]
LARGEST_OFFSET = 16  # A constant that is taken away and added again leaves an error of its own last digit.


@dataclass(frozen=True)
class Steps:
    """Calling it takes one step: `op("Relu", x)`."""

    b: Builder
    identities: Mapping[str, Sequence[Identity]]
    expanding: tuple[str, ...] = ()  # The operators whose identities this step is within, outermost first.
    results: dict[Tensor, QuantParams | None] = field(default_factory=dict)  # With the quantization that holds each.

    def __call__(self, op: str, *operands: Tensor | float, **attrs: Any) -> Tensor:
        xs = as_tensors(self.b, operands)
        if not self.b.site.quantized:
            return self.expand(op, xs, attrs)
        xs = self._in_integers(xs)
        y = self.expand(op, xs, attrs)
        self.results[y] = _exact_quantization(op, xs, attrs)
        return y

    def expand(self, op: str, xs: Sequence[Tensor], attrs: dict[str, Any], as_itself: bool = True) -> Tensor:
        """As the operator itself, or else by the first of its identities that keeps the most on the NPU."""

        def itself(b: Builder) -> Tensor:
            return one_operator(b, op, *xs, **attrs)

        def by(identity: Identity, b: Builder) -> Tensor | None:
            return identity(replace(self, b=b, expanding=(*self.expanding, op)), *xs, **attrs)

        def no_identity(b: Builder) -> Tensor:
            raise DoesNotApply

        holds = op not in self.expanding and is_single_or_half(xs[0])
        spellings: list[Spelling[Tensor]] = [partial(by, each) for each in self.identities.get(op, ()) if holds]
        if as_itself and (self.b.device.op_limits(op) is not None or not spellings):
            spellings.insert(0, itself)
        try:
            return by_trial(self.b, [*spellings, no_identity], reason=_most_telling)
        except Decline as decline:
            if as_itself and self.b.device.op_limits(op) is None and not isinstance(decline, RoundedSteps):
                raise NeedsOperator(op) from None
            raise

    def clip(self, x: Tensor, low: float = -inf, high: float = inf) -> Tensor:
        """A bound that is left out is the largest finite number, so one is only left out if `x` is finite."""
        bounds = {"min": low, "max": high}
        if self.b.site.data.finite:
            bounds = {key: bound for key, bound in bounds.items() if isfinite(bound)}
        return self("Clip", x, **bounds)

    def negated(self, x: Tensor) -> Tensor:
        """A constant takes no node, and one of integers stays in integers."""
        if not isinstance(x, View) or (data := data_of(x)) is None:
            return self("Neg", x)
        if (stored := x.value.producer) is None or x.value.data is not None or (quant := quant_params(stored)) is None:
            return self.constant(-data, x)
        integers = np.asarray(stored.operands[0].data)
        mirrored = self.b.constant(~integers, name=x.value.name)  # The least integer plus the largest, less each.
        return replace(x, value=dequantize(self.b, mirrored, quant.mirrored(), x.dtype))

    def is_illegal(self) -> bool:
        """Whether the target has no place at all for the operator that is being expanded, not even on the host."""
        return self.b.device.op_limits(self.expanding[0]) is None

    def constant(self, data: Array, like: Tensor) -> Tensor:
        return View.of(self.b.constant(data, like.dtype))

    def rounded(self, x: Tensor) -> Tensor:
        """The result of an earlier step, in the integers that hold it exactly. Anything else stays as it is."""
        if x not in self.results:
            return x
        if (quant := self.results[x]) is None:
            raise RoundedSteps
        return self.b.fake_quantize(x, quant)

    def _in_integers(self, xs: Sequence[Tensor]) -> list[Tensor]:
        xs = [self.rounded(x) for x in xs]
        if (like := next((x.quant for x in xs if x.quant), None)) is None:
            return xs  # A layer's sum, which is not rounded yet. One step can stand in for its activation.
        return [x if x.quant else self._quantized_constant(x, like) for x in xs]

    def _quantized_constant(self, x: Tensor, like: QuantParams) -> Tensor:
        if (number := number_of(x)) is None:
            raise RoundedSteps
        return View(quantized_number(self.b, number, like, x.dtype), x.shape)


def number_for(x: Tensor, constant: Tensor) -> float | None:
    """The constant's one number, if broadcasting it leaves `x`'s shape as it is."""
    return number_of(constant) if len(constant.shape) <= len(x.shape) else None


def _most_telling(declines: Sequence[Decline]) -> Decline:
    return max(declines, key=lambda each: isinstance(each, RoundedSteps))


def _exact_quantization(op: str, xs: Sequence[Tensor], attrs: dict[str, Any]) -> QuantParams | None:
    """One that holds every result of the step, if there is any."""
    if (quant := xs[0].quant) is None:
        return None
    if op == "Relu" or (op == "Clip" and all(bound in (0, inf, -inf) for bound in attrs.values())):
        return quant
    if op in ("Max", "Min") and all(x.quant == quant for x in xs):
        return quant
    factor = -1 if op == "Neg" else number_of(xs[1]) if op == "Mul" else None
    if not factor:
        return None
    signed = quant if factor > 0 else quant.mirrored()
    return replace(signed, scale=float(np.asarray(quant.scale * abs(factor), xs[0].dtype)))
