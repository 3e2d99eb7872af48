"""Recurrent layers give `[steps, directions, N, H]`, whose first axis a limit on the batch may rule out."""

from __future__ import annotations

from convlower.build import Builder, Tensor, View
from convlower.errors import Decline
from convlower.graph.ir import Node, Value
from convlower.rules import operator_pass

_WEIGHTS, _LENGTHS, _STATES = slice(1, 4), 4, 5  # Positions among the inputs.
_MOST_INPUTS = 8
_ACTIVATIONS = ("activations", "activation_alpha", "activation_beta")


@operator_pass("RNN", "GRU", "LSTM")
def unroll(b: Builder, node: Node, xs: list[Tensor]) -> list[Tensor]:
    """The same operator on one step at a time, each handing its state to the next."""
    steps, direction = xs[0].shape[0], node.attrs.get("direction", "forward")
    if not node.outputs[0].name or b.device.fits(node.outputs[0].shape or ()):
        raise Decline("only a sequence that the target cannot hold is unrolled")
    if node.attrs.get("layout") or any(name in node.attrs for name in _ACTIVATIONS):
        raise Decline("a batch-first layout, or activations of its own, are not handled")
    if (lengths := node.input(_LENGTHS)) is not None and (lengths.data is None or (lengths.data != steps).any()):
        raise Decline("sequences of several lengths cannot be unrolled")
    tensors = dict(zip(node.operands, xs, strict=True))
    per_direction = {at: tensors[value] for at, value in enumerate(node.inputs) if value and at not in (0, _LENGTHS)}
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    results = []
    for index, backward in enumerate(backwards):
        own = {at: b.value(b.slice(x, {0: range(index, index + 1)})) for at, x in per_direction.items()}
        results.append(_one_direction(b, node, xs[0], [own.get(at) for at in range(_MOST_INPUTS)], backward))
    sequences, *states = zip(*results, strict=True)
    sequence = b.concat([b.reshape(each, (steps, 1, *each.shape[1:])) for each in sequences], 1)
    return [sequence, *(b.concat(each, 0) for each in states)]


def _one_direction(b: Builder, node: Node, x: Tensor, inputs: list[Value | None], backward: bool) -> list[Tensor]:
    """The hidden state at every step, and then the last states."""
    order = -1 if backward else 1
    count = 2 if node.op == "LSTM" else 1
    states, peepholes = inputs[_STATES : _STATES + count], inputs[_STATES + count :]
    attrs = {name: value for name, value in node.attrs.items() if name != "direction"}
    shape = (1, *(node.outputs[0].shape or ())[2:])
    hidden: list[Tensor] = []
    for step in b.split(x, 0, [range(at, at + 1) for at in range(x.shape[0])])[::order]:
        operands = [b.value(step), *inputs[_WEIGHTS], None, *states, *peepholes]
        while operands[-1] is None:
            operands.pop()
        _, *last = b.emit_many(node.op, operands, [(1, *shape)] + [shape] * count, None, dict(attrs))
        states = [*last]
        hidden.append(View.of(last[0]))
    return [b.concat(hidden[::order], 0), *map(View.of, last)]
