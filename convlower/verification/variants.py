"""The small edits that let a model be run as a reference, or be looked into."""

from __future__ import annotations

from collections.abc import Collection, Container

import onnx
from onnx import helper

from convlower.graph.ir import Graph
from convlower.graph.ops import ONNX_DOMAINS, QDQ, RANDOM
from convlower.layers import windows
from convlower.onnx_io.bodies import bodies_of, ifs_in
from convlower.onnx_io.stored import StoredModel


def give_explicit_pads(graph: Graph) -> None:
    """Edit the nodes that `graph` was read from, where onnxruntime gets SAME wrong: with dilation, and for pools."""
    for node in graph.walk():
        layer = windows.describe(node) if windows.auto_pad(node).startswith("SAME") else None
        if layer is None or node.source is None or layer.transposed or windows.pads_need_sizes(node, layer):
            continue
        if windows.weight_of(node) is None or any(axis.dilation > 1 for axis in layer.axes):
            kept = [each for each in node.source.attribute if each.name not in ("auto_pad", "pads", "ceil_mode")]
            del node.source.attribute[:]
            node.source.attribute.extend([*kept, helper.make_attribute("pads", windows.attributes(layer)["pads"])])


def seeded(model: StoredModel) -> StoredModel:
    """A copy whose random operators draw the same numbers as their twins in the other model."""
    model = model.fork()
    for node in model.nodes():
        if node.domain not in ONNX_DOMAINS or any(each.name == "seed" for each in node.attribute):
            continue
        if node.op_type in RANDOM:
            node.attribute.append(helper.make_attribute("seed", 1.0))
        elif node.op_type == "Dropout" and any(node.input[2:]):  # It may be in training mode.
            node.attribute.append(helper.make_attribute("seed", 1))
    return model


def forget_sizes_in_branches(model: StoredModel) -> None:
    """Exporters leave stale sizes there, as PyTorch does behind a Loop, and onnxruntime stops at them."""
    for branch in (body for each in ifs_in(model.skeleton.graph) for body in bodies_of(each.node).values()):
        for info in (*branch.output, *branch.value_info):
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()


def rounds_with(node: onnx.NodeProto, scales: Container[str]) -> bool:
    return node.op_type in QDQ and len(node.input) > 1 and node.input[1] in scales


def unrounded(model: StoredModel, scales: Collection[str]) -> StoredModel:
    """A copy in which partial sums are not rounded."""
    model, scales = model.fork(), set(scales)
    for node in model.nodes():
        if rounds_with(node, scales):
            node.op_type, node.domain = "Identity", ""
            del node.input[1:], node.attribute[:]
    return model
