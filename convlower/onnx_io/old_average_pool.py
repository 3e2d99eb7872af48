"""Running AveragePool rightly on onnxruntime 1.26.

Below opset 19, with `count_include_pad`, it also counts what `ceil_mode` lets a window reach past the pads. So the
pads become real zeros, and the pool then counts no padding.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from convlower.onnx_io.stored import nested_graphs

AFFECTED_OPSETS = range(11, 19)


def respell_average_pools(main: GraphProto) -> None:
    for graph in reversed(list(nested_graphs(main))):
        for index, node in reversed(list(enumerate(graph.node))):
            if node.op_type != "AveragePool" or node.domain:
                continue
            attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            if attrs.get("ceil_mode") and attrs.get("count_include_pad") and b"SAME" not in attrs.get("auto_pad", b""):
                steps = _average_of_padded(node, attrs)
                node.output[0] += "/sized"
                for step in reversed(steps):
                    graph.node.insert(index + 1, step)


def _average_of_padded(pool: NodeProto, attrs: dict[str, Any]) -> list[NodeProto]:
    """The pool itself stays, to give the size: real padding may add a last window."""
    x, y, rank = pool.input[0], pool.output[0], len(attrs["kernel_shape"])
    pads = attrs.pop("pads", [0] * 2 * rank)
    del attrs["count_include_pad"]

    def constant(name: str, values: list[int]) -> NodeProto:
        return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(values, np.int64)))

    return [
        constant(f"{y}/pads", [0, 0, *pads[:rank], 0, 0, *pads[rank:]]),
        helper.make_node("Pad", [x, f"{y}/pads"], [f"{y}/padded"]),
        helper.make_node("AveragePool", [f"{y}/padded"], [f"{y}/means"], **attrs),
        constant(f"{y}/starts", [0] * (2 + rank)),
        helper.make_node("Shape", [f"{y}/sized"], [f"{y}/ends"]),
        helper.make_node("Slice", [f"{y}/means", f"{y}/starts", f"{y}/ends"], [y]),
    ]
