"""When two layers are the same problem, so that the plan found for one serves the other at the same price."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from convlower.device.layout import origin
from convlower.graph.forms import Joined, Tensor, with_values
from convlower.graph.ir import QuantParams, Value
from convlower.layers import Epilogue


class Signature:
    """A layer's input and epilogue, but for which values and which scales they have.

    Those are numbered as they are met, so the signature still tells which of them are the same.
    """

    def __init__(self, x: Tensor, epilogue: Epilogue | None) -> None:
        self._values: dict[Value, int] = {}
        self._quants: dict[QuantParams, int] = {}
        self.key: Hashable = self._of_tensor(x), epilogue and self._of_epilogue(epilogue)

    def translated(self, result: Tensor, other: Signature) -> Tensor:
        """What a plan that gave `result` for this signature gives for an equal one."""
        values = dict(zip(self._values, other._values, strict=True))
        quants = dict(zip(self._quants, other._quants, strict=True))

        def counterpart(value: Value) -> Value:
            if value not in values:
                quant = value.quant and quants.get(value.quant, value.quant)
                if value.constant:
                    values[value] = replace(value, quant=quant)
                else:
                    # What follows may be fused with the node that made it.
                    values[value] = Value(value.name, value.dtype, value.shape, quant=quant, producer=value.producer)
            return values[value]

        return with_values(result, counterpart)

    def _of_tensor(self, x: Tensor) -> Hashable:
        if isinstance(x, Joined):
            return x.axis, x.tiles, tuple(map(self._of_tensor, x.parts))
        value = x.value
        number = self._values.setdefault(value, len(self._values))
        stored = value.constant and ("as it is" if value.data is not None else "in integers")
        quant = value.quant and self._of_quant(value.quant)
        return number, value.shape, value.dtype, stored, quant, x.shape, x.factors, origin(value)

    def _of_epilogue(self, epilogue: Epilogue) -> Hashable:
        activations = tuple((op, tuple(attrs.items())) for op, attrs in epilogue.activations)
        return activations, self._of_quant(epilogue.quant)

    def _of_quant(self, quant: QuantParams) -> Hashable:
        return self._quants.setdefault(quant, len(self._quants)), quant.dtype, quant.domain
