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
def multiply_by_reciprocal(graph: gs.Graph, target: Target) -> None:
    """x / c = x * (1 / c)"""
    if target.ops.get("Div", target.other_ops):
        return
    for node in graph.nodes:
        if node.op != "Div" or node.domain:
            continue
        divisor = node.inputs[1]
        if isinstance(divisor, gs.Constant) and divisor.dtype == np.float32 and divisor.values.all():
            node.op = "Mul"
            node.inputs[1] = gs.Constant(f"{divisor.name}.reciprocal", np.asarray(1 / divisor.values, np.float32))


PASSES = (turn_columns, multiply_by_reciprocal)
