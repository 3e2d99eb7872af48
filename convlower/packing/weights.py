"""The Conv weights of a graph, as they are stored."""

from __future__ import annotations

import numpy as np

from convlower.graph.ir import Graph, Node
from convlower.layers import windows
from convlower.packing import WeightTensor


def stored_weights(node: Node) -> WeightTensor | None:
    """A convolution's weight initializer, with the zero points that say which of its numbers are zeros."""
    weight = windows.weight_of(node)
    if weight is None or not weight.constant:
        return None
    if weight.data is not None:
        return WeightTensor(weight.name, weight.data, None)
    assert weight.producer is not None
    numbers, zero = weight.producer.operands[0], weight.producer.input(2)
    assert numbers.data is not None
    zeros = None if zero is None or zero.data is None or numbers.data.dtype.kind not in "iu" else zero.data
    if zeros is not None and len(np.unique(zeros)) == 1:
        zeros = np.asarray(zeros.flat[0])
    elif zeros is not None and (zeros.ndim > 1 or weight.producer.attrs.get("axis", 1) % numbers.data.ndim):
        zeros = None  # Zero points that do not go by filter leave the numbers to be stored as they are.
    return WeightTensor(numbers.name, numbers.data, zeros)


def conv_weights(graph: Graph) -> list[WeightTensor]:
    """Each initializer once, in the order of first use."""
    found = (tensor for node in graph.walk() if (tensor := stored_weights(node)) is not None)
    return list({tensor.name: tensor for tensor in found}.values())
