"""Recurrent layers give `[steps, directions, N, H]`, whose first axis a limit on the batch may rule out."""

from __future__ import annotations

from convlower.build import Builder, Tensor, View
from convlower.build.declines import DoesNotApply
from convlower.errors import Decline
from convlower.graph.ir import Node, Value
from convlower.rules import operator_pass

_WEIGHTS, _LENGTHS, _STATES = slice(1, 4), 4, 5  # Positions among the inputs.
_MOST_INPUTS = 8
_ACTIVATIONS = ("activations", "activation_alpha", "activation_beta")


@operator_pass("RNN", "GRU", "LSTM")
def unroll(b: Builder, node: Node, xs: list[Tensor]) -> list[Tensor]:
    """The same operator on one step at a time, each handing its state to the next."""
    steps = xs[0].shape[0]
    if not node.outputs[0].name or b.device.fits(node.outputs[0].shape or ()):
        raise DoesNotApply  # Only a sequence that the target cannot hold is unrolled so.
    require_whole_sequences(node)
    if any(name in node.attrs for name in _ACTIVATIONS):
        raise DoesNotApply  # `cells.as_cells` takes those, or says what the target lacks for them.
    tensors = dict(zip(node.operands, xs, strict=True))
    per_direction = {at: tensors[value] for at, value in enumerate(node.inputs) if value and at not in (0, _LENGTHS)}
    results = []
    for index, order in enumerate(directions(node)):
        own = {at: b.value(b.slice(x, {0: range(index, index + 1)})) for at, x in per_direction.items()}
        results.append(_one_direction(b, node, xs[0], [own.get(at) for at in range(_MOST_INPUTS)], order))
    sequences, *states = zip(*results, strict=True)
    sequence = b.concat([b.reshape(each, (steps, 1, *each.shape[1:])) for each in sequences], 1)
    return [sequence, *(b.concat(each, 0) for each in states)]


def directions(node: Node) -> list[int]:
    """1 for one that goes forward, and -1 for one that goes back."""
    return {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[node.attrs.get("direction", "forward")]


def require_whole_sequences(node: Node) -> None:
    if node.attrs.get("layout"):
        raise Decline("a batch-first layout is not handled")
    lengths, steps = node.input(_LENGTHS), (node.operands[0].shape or ())[0]
    if lengths is not None and (lengths.data is None or (lengths.data != steps).any()):
        raise Decline("sequences of several lengths cannot be unrolled")


def _one_direction(b: Builder, node: Node, x: Tensor, inputs: list[Value | None], order: int) -> list[Tensor]:
    """The hidden state at every step, and then the last states."""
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
