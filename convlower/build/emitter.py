"""Making nodes and constants: each is checked against the target, made once, and knows where it came from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from convlower.device import Device
from convlower.errors import Decline
from convlower.graph.ir import Array, DType, Node, QuantParams, Shape, Value
from convlower.layers.quantization import dequantized, quant_params

_SAMPLED_ELEMENTS = 64


class Constants:
    """Equal constants are one value. The scale of a pending grid is its own, since calibration will change it."""

    def __init__(self) -> None:
        self._known: dict[Hashable, list[Value]] = {}
        self.pending: dict[int, Value] = {}

    def share(self, name: str, data: Array) -> Value:
        sample = data.flat[:: max(data.size // _SAMPLED_ELEMENTS, 1)].tobytes()
        alike = self._known.setdefault((data.dtype, data.shape, sample), [])
        for value in alike[-4:]:
            if value.data is data or (value.data is not None and value.data.tobytes() == data.tobytes()):
                return value
        alike.append(Value.of(name, data))
        return alike[-1]


class Emitter:
    def __init__(self, device: Device, constants: Constants | None = None) -> None:
        self.device, self.constants = device, constants or Constants()
        self.nodes: list[Node] = []
        self.origin = self.rule = ""
        self.dynamic = False  # Sizes are stand-ins, so only spellings that hold for every size may be used.
        self._made: dict[Hashable, list[Value]] = {}

    def record(self, node: Node) -> None:
        self.nodes.append(node)

    def reserve(self, nodes: int) -> None:
        """Raises TooManyNodes at once if that many more would pass the budget."""
        raise NotImplementedError

    def constant(self, data: Any, dtype: DType | None = None, name: str = "constant") -> Value:
        return self.constants.share(name, np.asarray(data, dtype))

    def emit_many(
        self,
        op: str,
        inputs: Sequence[Value | None],
        shapes: Sequence[Shape],
        dtype: DType | None,
        attrs: dict[str, Any],
    ) -> list[Value]:
        """Raises Decline if the target would refuse the node. The key `domain` among `attrs` sets the node's."""
        key = (
            op,
            tuple(inputs),
            dtype,
            *((name, v if isinstance(v, Hashable) else id(v)) for name, v in attrs.items()),
        )
        if (made := self._made.get(key)) is not None:
            return made
        name, first = f"{self.origin}/{op}", inputs[0]
        assert first is not None
        outputs = [Value(f"{name}_out", dtype or first.dtype, shape) for shape in shapes]
        node = Node(op, list(inputs), outputs, attrs, name, attrs.pop("domain", ""), self.origin, self.rule)
        if (objection := self.device.objection(node)) is not None:
            raise Decline(objection)
        for shape in set(shapes):
            if not self.device.fits(shape) and (
                miss := next(self.device.tensor_violations(outputs[shapes.index(shape)]), None)
            ):
                raise Decline(f"{miss.limit} allows {miss.allowed}, and a {op} to {list(shape)} is needed")
        if op == "DequantizeLinear":
            outputs[0].quant = quant_params(node)
        self.record(node)
        self._made[key] = outputs
        return outputs

    def emit(
        self, op: str, inputs: Sequence[Value | None], shape: Shape, dtype: DType | None = None, /, **attrs: Any
    ) -> Value:
        return self.emit_many(op, inputs, [shape], dtype, attrs)[0]

    def unchecked(self, op: str, value: Value, shape: Shape | None, /, **attrs: Any) -> Value:
        """A node that the graph needs to be whole, whatever the target thinks of it."""
        name = f"{self.origin}/{op}"
        result = Value(f"{name}_out", value.dtype, shape)
        self.record(Node(op, [value], [result], attrs, name, "", self.origin, self.rule))
        return result

    def move(self, op: str, inputs: Sequence[Value], shape: Shape, /, **attrs: Any) -> Value:
        """An operator that only moves data, so that its result stays on its inputs' grid."""
        quant = inputs[0].quant
        shared = quant is not None and all(value.quant == quant for value in inputs)
        return self.round_value(self.emit(op, inputs, shape, **attrs), quant if shared else None)

    def round_value(self, value: Value, quant: QuantParams | None) -> Value:
        if quant is None or value.quant == quant:
            return value
        assert value.shape is not None
        grid = self._grid(quant, value.dtype)
        return self.dequantize(
            self.emit("QuantizeLinear", [value, *grid], value.shape, quant.dtype, domain=quant.domain),
            quant,
            value.dtype,
        )

    def dequantize(self, integers: Value, quant: QuantParams, dtype: DType | None) -> Value:
        assert integers.shape is not None
        value = self.emit(
            "DequantizeLinear", [integers, *self._grid(quant, dtype)], integers.shape, dtype, domain=quant.domain
        )
        value.quant = quant
        return value

    def changed_constant(self, value: Value, change: Callable[[Array], Array]) -> Value:
        """Move a constant's elements now. One on a single grid stays in integers."""
        if value.data is not None:
            return self.constant(change(value.data), name=value.name)
        assert value.producer is not None
        integers = value.producer.operands[0]
        if (quant := value.quant or quant_params(value.producer)) is None:
            return self.constant(change(dequantized(value.producer)), name=value.name)
        return self.dequantize(self.changed_constant(integers, change), quant, value.dtype)

    def _grid(self, quant: QuantParams, dtype: DType | None) -> list[Value]:
        zero = self.constant(quant.zero, quant.dtype, "zero_point")
        if not quant.pending:
            return [self.constant(quant.scale, dtype, "scale"), zero]
        scale = Value.of(f"{self.origin}/partial_scale", np.asarray(quant.scale, dtype))
        return [self.constants.pending.setdefault(quant.pending, scale), zero]
