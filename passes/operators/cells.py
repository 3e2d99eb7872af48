"""Recurrent layers as their cells, one after another, with 1x1 Convs for the products.

A step's tensors are maps of `[1, features, 1, N]`. The input's products are taken for all steps at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from convlower.build import Builder, Tensor, View
from convlower.build.constants import data_of
from convlower.errors import Decline
from convlower.geometry import Axis, chunks
from convlower.graph.ir import Array, Node
from convlower.layers.filters import Filters
from convlower.rules import operator_pass

from .matrices import convolve, filters_of
from .recurrent import directions, require_whole_sequences

_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_PLAIN_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "HardSigmoid", "Softplus", "Softsign")
_X, _WEIGHTS, _RECURRENCE, _BIASES, _HIDDEN, _CELL, _PEEPHOLES = 0, 1, 2, 3, 5, 6, 7  # Positions among the inputs.
_LEAST_NODES_IN_A_CELL = 3

State = tuple[Tensor, ...]  # The hidden state, and an LSTM's cell state.


@operator_pass("RNN", "GRU", "LSTM", substitute=True)
def as_cells(b: Builder, node: Node, xs: list[Tensor]) -> list[Tensor]:
    require_whole_sequences(node)
    if b.site.quantized:
        raise Decline("in integers each gate would need a rounding that the source does not give")
    if node.attrs.get("input_forget") or "clip" in node.attrs:
        raise Decline("coupled or clipped gates are not handled")
    b.sink.reserve(xs[0].shape[0] * _LEAST_NODES_IN_A_CELL)
    tensors = dict(zip(node.operands, xs, strict=True))
    inputs = {at: tensors[value] for at, value in enumerate(node.inputs) if value}
    results = []
    for index, order in enumerate(directions(node)):
        # Each state becomes `[1, 1, N, features]`, as the operator gives it.
        states = [[b.transpose(x, (0, 2, 3, 1)) for x in state] for state in _Cells(b, node, inputs, index).run(order)]
        hidden = [state[0] for state in states][::order]
        sequence = b.concat(hidden, 0) if node.outputs[0].name else hidden[0]  # If it has no name, any tensor will do.
        results.append([sequence, *states[-1]])
    sequences, *last = zip(*results, strict=True)
    last_states = [b.concat([b.reshape(x, x.shape[1:]) for x in each], 0) for each in last]
    return [b.concat(sequences, 1), *last_states][: len(node.outputs)]


class _Cells:
    """Those of one direction."""

    def __init__(self, b: Builder, node: Node, inputs: dict[int, Tensor], direction: int) -> None:
        self._b, self._node, self._inputs, self._direction = b, node, inputs, direction
        self._x, self._size = inputs[_X], inputs[_RECURRENCE].shape[2]
        self._filters = cache(self._filters_of)

    def run(self, order: int) -> Iterator[State]:
        """The state after each step, in the order in which they are taken."""
        return {"RNN": self._rnn, "GRU": self._gru, "LSTM": self._lstm}[self._node.op](order)

    def _rnn(self, order: int) -> Iterator[State]:
        h = self._initial(_HIDDEN)
        for x in self._from_input(range(1))[::order]:
            h = self._activation(0, self._plus(x, self._from_state(h, range(1))))
            yield (h,)

    def _gru(self, order: int) -> Iterator[State]:
        op, h, gates, third = self._b.elementwise, self._initial(_HIDDEN), range(2), range(2, 3)
        reset_last = bool(self._node.attrs.get("linear_before_reset"))
        steps = zip(self._from_input(gates), self._from_input(third, both_biases=not reset_last), strict=True)
        for x_gates, x_new in list(steps)[::order]:
            update, reset = self._apart(self._activation(0, self._plus(x_gates, self._from_state(h, gates))))
            if reset_last:
                recalled = self._times(reset, self._from_state(h, third, biased=True))
            else:
                recalled = self._from_state(self._times(reset, h), third)
            new = self._activation(1, self._plus(x_new, recalled))
            h = op("Add", new, op("Mul", update, op("Sub", h, new)))
            yield (h,)

    def _lstm(self, order: int) -> Iterator[State]:
        h, c = self._initial(_HIDDEN), self._initial(_CELL)
        peepholes = self._own(_PEEPHOLES, 3 * self._size).reshape(3, 1, -1, 1, 1)

        def gate(x: Tensor, index: int, cell: Tensor) -> Tensor:
            return self._activation(0, self._plus(x, self._times(cell, self._constant(peepholes[index]))))

        for x in self._from_input(range(4))[::order]:
            enter, leave, keep, new = self._apart(self._plus(x, self._from_state(h, range(4))))
            c = self._plus(self._times(gate(enter, 0, c), self._activation(1, new)), self._times(gate(keep, 2, c), c))
            h = self._times(gate(leave, 1, c), self._activation(2, c))
            yield h, c

    def _from_input(self, gates: range, both_biases: bool = True) -> list[Tensor]:
        b, (steps, batch, _) = self._b, self._x.shape
        bias = self._biases[0] + self._biases[1] * both_biases
        filters = self._filters_of(_WEIGHTS, gates, tuple(bias))
        maps = b.reshape(b.transpose(self._x, (2, 0, 1)), (1, -1, steps, batch))
        return b.split(
            convolve(b, maps, [Axis(steps), Axis(batch)], filters, None, own_zeros=True), 2, chunks(steps, 1)
        )

    def _from_state(self, h: Tensor, gates: range, biased: bool = False) -> Tensor:
        filters = self._filters(_RECURRENCE, gates, tuple(self._biases[1]) if biased else None)
        if (known := data_of(h)) is None:
            return convolve(self._b, h, [Axis(1), Axis(h.shape[3])], filters, None, own_zeros=True)
        product = filters.values[:, :, 0, 0] @ known[0, :, 0] + (0 if filters.bias is None else filters.bias[:, None])
        return self._constant(product[None, :, None])

    def _filters_of(self, position: int, gates: range, bias: tuple[float, ...] | None) -> Filters:
        rows = slice(gates.start * self._size, gates.stop * self._size)
        own_bias = np.array(bias[rows]) if bias and any(bias[rows]) else None
        return filters_of(self._own(position)[rows, :, None, None], self._x, own_bias)

    @cached_property
    def _biases(self) -> Array:
        """Those that go with the input, and those that go with the state."""
        return self._own(_BIASES, 2 * self._inputs[_WEIGHTS].shape[1]).reshape(2, -1)

    def _own(self, position: int, size_if_absent: int = 0) -> Array:
        if position not in self._inputs:
            return np.zeros(size_if_absent)
        if (data := data_of(self._inputs[position])) is None:
            raise Decline("its weights are computed at run time, and a Conv's are constant")
        return np.asarray(data[self._direction])

    def _initial(self, position: int) -> Tensor:
        b, shape = self._b, (1, self._size, 1, self._x.shape[1])
        if position not in self._inputs:
            return self._constant(np.zeros(shape))
        own = b.slice(self._inputs[position], {0: range(self._direction, self._direction + 1)})
        return b.reshape(b.transpose(own, (2, 0, 1)), shape)

    def _activation(self, index: int, x: Tensor) -> Tensor:
        defaults, attrs = _DEFAULT_ACTIVATIONS[self._node.op], self._node.attrs
        names = [each.decode() for each in attrs["activations"].strings] if "activations" in attrs else defaults * 2
        name = names[self._direction * len(defaults) + index]
        if attrs.keys() & {"activation_alpha", "activation_beta"}:
            raise Decline("activations with parameters are not handled")
        if name not in _PLAIN_ACTIVATIONS:
            raise Decline(f"its activation {name!r} is none of {', '.join(_PLAIN_ACTIVATIONS)}")
        return self._b.elementwise(name, x)

    def _apart(self, gates: Tensor) -> list[Tensor]:
        return self._b.split(gates, 1, chunks(gates.shape[1], self._size))

    def _constant(self, data: Array) -> Tensor:
        return View.of(self._b.constant(data, self._x.dtype))

    def _plus(self, x: Tensor, y: Tensor) -> Tensor:
        return x if _is_zero(y) else self._b.elementwise("Add", x, y)

    def _times(self, x: Tensor, y: Tensor) -> Tensor:
        return y if _is_zero(y) else self._b.elementwise("Mul", x, y)


def _is_zero(x: Tensor) -> bool:
    """As the first state usually is. Gates are finite, so its products are zero too."""
    return (data := data_of(x)) is not None and not data.any()
