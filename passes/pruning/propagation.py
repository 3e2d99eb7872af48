"""Constant channels flow forwards, into the weights of the layers that read them."""

from __future__ import annotations

import numpy as np

from convlower.graph.ir import Array, Graph, Node, Value
from convlower.graph.ops import Trait, has

from .channelwise import ChannelwiseOp, as_channelwise
from .constants import VARIES, channels_of, is_float
from .linear import LinearLayer, as_linear_layer

Step = ChannelwiseOp | LinearLayer  # A node through which channels can be followed.


def propagate_constants(graph: Graph, opset: int) -> list[Step]:
    """The graph's steps, each linear layer with its constant input channels folded in.

    Zero times infinity is not zero, so nothing is a step behind a tensor that is known not to be finite.
    """
    known: dict[Value, Array] = {}  # The levels of each tensor that has a constant channel.
    not_finite: set[Value] = set()
    steps: list[Step] = []
    for node in graph.nodes:
        if not not_finite.isdisjoint(node.reads()) or _holds_infinities(node):
            if not has(node, Trait.SOFTMAX):  # It turns a mask of -inf into zeros.
                not_finite.update(node.outputs)
            continue
        step = as_linear_layer(node) or as_channelwise(node)
        if step is None:
            if _has_a_pole(node) and not known.keys().isdisjoint(node.operands):
                not_finite.update(node.outputs)
            continue
        if isinstance(step, LinearLayer) and step.x in known:
            step = step.with_constants_folded(known[step.x])
        steps.append(step)
        result, levels = node.outputs[0], _levels_after(step, known, opset)
        if np.isinf(levels).any():
            not_finite.add(result)
        elif np.isfinite(levels).any():
            known[result] = levels
    return steps


def _levels_after(step: Step, known: dict[Value, Array], opset: int) -> Array:
    result = step.node.outputs[0]
    with np.errstate(all="ignore"):
        if isinstance(step, LinearLayer):
            levels = step.levels()
        elif step.makes_levels or any(each.value in known for each in step.couplings):
            operands = [known.get(each.value, np.full(channels_of(each.value), VARIES)) for each in step.couplings]
            levels = step.propagate(operands, opset)
        else:
            return np.full(1, VARIES)
        # A level may overflow the tensor's own type, or round to zero in it.
        return levels.astype(result.dtype).astype(np.float64) if is_float(result) else levels


def _holds_infinities(node: Node) -> bool:
    """Whether an elementwise operator has a constant such as a mask of -inf."""
    constants = (value.data for value in node.operands if value.data is not None and is_float(value))
    return has(node, Trait.ELEMENTWISE) and not all(np.isfinite(each).all() for each in constants)


def _has_a_pole(node: Node) -> bool:
    """Whether a constant channel, such as one of zeros, may lie outside the operator's domain."""
    return has(node, Trait.NAN_PRONE) or node.op == "Reciprocal"
