"""A BatchNormalization goes into the weights of the layer before it.

norm(layer(x, w, b)) = layer(x, w * gain, (b - mean) * gain + shift), where gain = scale / sqrt(variance + epsilon)

`_has_one_to_fold` asks the working graph what `fold_batch_norm` asks graphsurgeon's, so that other models are spared
the round trip.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from convlower.device import Device
from convlower.graph.ir import Array, Graph, Node
from convlower.onnx_io.surgeon import obstacle_to_surgery
from convlower.profile import Target
from convlower.rules import SurgeonPass

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs

_NORM = "BatchNormalization"
_LAYERS = ("Conv", "ConvTranspose", "Gemm")
# How many times the norm's result the mean may be. The folded sums cancel it, which magnifies the weights' rounding.
_LARGEST_OFFSET = {"float16": 16, "float32": 512, "float64": 512}


def _has_one_to_fold(graph: Graph, device: Device) -> bool:
    if not device.settings.optimize and device.op_limits(_NORM) is not None:
        return False
    graphs = [graph, *(body for node in graph.walk() for body in node.bodies)]
    return any(_folds_within(each, device.target) for each in graphs) and obstacle_to_surgery(graph) is None


def _folds_within(graph: Graph, target: Target) -> bool:
    norms = [node for node in graph.nodes if node.op == _NORM]
    if not norms:
        return False
    readers, own = graph.readers(), set(graph.nodes)
    for norm in norms:
        between = norm.operands[0]
        layer = between.producer
        if layer is None or layer not in own or readers[between] != [norm] or not _are_a_pair(layer, norm):
            continue
        operands = [*norm.operands[1:], *layer.operands[1:]]
        constants = [value.data for value in operands if value.data is not None]
        if len(constants) == len(operands) and _folded(layer, norm, constants, target) is not None:
            return True
    return False


@partial(SurgeonPass, applies=_has_one_to_fold)
def fold_batch_norm(graph: gs.Graph, target: Target) -> None:
    for each in (graph, *graph.subgraphs(recursive=True)):
        own, outputs = set(map(id, each.nodes)), set(map(id, each.outputs))
        for norm in (node for node in each.nodes if node.op == _NORM and node.inputs):
            between = norm.inputs[0]
            made_here = between.inputs and id(norm.i()) in own
            read_elsewhere = len(between.outputs) > 1 or id(between) in outputs
            if made_here and not read_elsewhere and _are_a_pair(norm.i(), norm):
                _fold(norm.i(), norm, target)


def _fold(layer: gs.Node, norm: gs.Node, target: Target) -> None:
    import onnx_graphsurgeon as gs

    from convlower.onnx_io.lending import data_of

    operands = [tensor for tensor in (*norm.inputs[1:], *layer.inputs[1:]) if not tensor.is_empty()]
    if not all(isinstance(tensor, gs.Constant) for tensor in operands):
        return
    if (folded := _folded(layer, norm, [data_of(tensor) for tensor in operands], target)) is None:
        return
    # New constants, since other layers may share the old ones.
    weights, bias = gs.Constant(f"{layer.name}.weight", folded[0]), gs.Constant(f"{layer.name}.bias", folded[1])
    layer.inputs = [layer.inputs[0], weights, bias]
    layer.attrs.pop("beta", None)
    result = norm.outputs[0]
    norm.inputs, norm.outputs = [], []
    layer.outputs = [result]  # It keeps the norm's name, so verification compares it with the source's.


def _are_a_pair(layer: Node | gs.Node, norm: Node | gs.Node) -> bool:
    training = norm.attrs.get("training_mode") or any(each.name for each in norm.outputs[1:])
    return layer.op in _LAYERS and not (layer.domain or norm.domain or training)


def _folded(
    layer: Node | gs.Node, norm: Node | gs.Node, constants: Sequence[Array], target: Target
) -> tuple[Array, Array] | None:
    """The new weights and bias, from the norm's constants and then the layer's. None if their type cannot hold them."""
    scale, shift, mean, variance = (each.astype(np.float64) for each in constants[:4])
    weights, *bias = constants[4:]
    if weights.dtype.name not in _LARGEST_OFFSET or not weights.size:
        return None
    old_bias = bias[0].astype(np.float64) * layer.attrs.get("beta", 1) if bias else 0
    filters, tap_axes = _by_filter(layer, weights)
    with np.errstate(all="ignore"):
        gain = scale / np.sqrt(variance + norm.attrs.get("epsilon", 1e-5))
        offset = (old_bias - mean) * gain
        new_bias = (offset + shift).astype(weights.dtype)
        gain = gain.reshape([1 if axis in tap_axes else size for axis, size in enumerate(filters.shape)])
        # The product is taken in float64, a buffer at a time, and rounded once.
        new_filters = np.multiply(filters, gain, out=np.empty(filters.shape, weights.dtype), casting="same_kind")
    if not (np.isfinite(new_filters).all() and np.isfinite(new_bias).all()):
        return None
    if (np.abs(offset) > _LARGEST_OFFSET[weights.dtype.name] * (np.abs(scale) + np.abs(shift))).any():
        return None
    if np.float16 in (weights.dtype, np.dtype(target.float_type)):
        largest = np.abs(filters).max(tap_axes, keepdims=True) * np.abs(gain)
        if not _half_precision_holds(largest, new_bias):
            return None
    return new_filters.reshape(weights.shape), new_bias


def _by_filter(layer: Node | gs.Node, weights: Array) -> tuple[Array, tuple[int, ...]]:
    """A view of the weights, and the axes along which each filter lies. The other axes count the filters in order."""
    if layer.op == "ConvTranspose":
        groups = layer.attrs.get("group", 1)
        return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1), (1, 3)
    if layer.op == "Gemm" and not layer.attrs.get("transB"):
        return weights, (0,)
    return weights.reshape(len(weights), -1), (1,)


def _half_precision_holds(largest: Array, bias: Array) -> bool:
    """`largest` is each filter's largest weight. If even that is subnormal, the filter keeps too few bits."""
    half = np.finfo(np.float16)
    underflows = ((largest > 0) & (largest < half.smallest_normal)).any()
    return not underflows and bool(max(largest.max(), np.abs(bias).max()) <= half.max)
