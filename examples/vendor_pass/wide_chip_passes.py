"""Two passes for the chip of wide_chip.yaml: a window rule, and an edit made with onnx-graphsurgeon."""

from collections.abc import Iterator

import numpy as np
import onnx_graphsurgeon as gs

from convlower import Target
from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.layers import Conv
from convlower.rules import Plan, Stage, SurgeonPass, plan, window_pass
from convlower.units import Topic

SWAP = (0, 1, 3, 2)


@window_pass(Conv, Stage.STRIDE)
def turn_columns(conv: Conv, device: Device) -> Iterator[Plan]:
    """conv(x, column) = transpose(conv(transpose(x), row))"""
    rows, columns = conv.kernel
    if columns == 1 < rows and device.objecting(conv, Topic.KERNEL):
        yield plan("turned on its side", _turned)


def _turned(b: Builder, conv: Conv, x: Tensor) -> Tensor:
    return b.transpose(b.apply(conv.on(conv.axes[::-1]), b.transpose(x, SWAP)), SWAP)


@SurgeonPass
def fold_batch_norm(graph: gs.Graph, target: Target) -> None:
    """norm(conv(x, w, b)) = conv(x, w * gain, (b - mean) * gain + shift)"""
    if target.ops.get("BatchNormalization", target.other_ops):
        return
    for norm in graph.nodes:
        if not _can_fold(norm, graph):
            continue
        conv = norm.i()
        x, weights, *bias = conv.inputs
        scale, shift, mean, variance = (each.values for each in norm.inputs[1:])
        gain = scale / np.sqrt(variance + norm.attrs.get("epsilon", 1e-5))
        folded = (weights.values.T * gain).T, ((bias[0].values if bias else 0) - mean) * gain + shift
        conv.inputs = [x, *(gs.Constant(f"{conv.name}.folded", each.astype(weights.dtype)) for each in folded)]
        conv.outputs, norm.outputs = list(norm.outputs), []


def _can_fold(norm: gs.Node, graph: gs.Graph) -> bool:
    if norm.op != "BatchNormalization" or len(norm.outputs) != 1:
        return False
    between = norm.inputs[0]
    if [maker.op for maker in between.inputs] != ["Conv"] or len(between.outputs) != 1 or between in graph.outputs:
        return False
    return all(isinstance(each, gs.Constant) for each in (*norm.i().inputs[1:], *norm.inputs[1:]))


PASSES = (turn_columns, fold_batch_norm)
