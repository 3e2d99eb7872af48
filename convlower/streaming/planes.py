"""A step's 1-D layers as 2-D ones, on `[N, C, 1, T]`.

That is how their state is held, and how devices run them. Left as they are, each would have reshapes around it. And
Rockchip's compiler never finishes with a Conv behind a Reshape of `[1, C, 1]`. So such an input is taken as 2-D too,
and the operators that lead up to a layer with one position are lifted with it.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from convlower.graph.ir import Graph, Node, Shape, Value
from convlower.graph.ops import ELEMENTWISE, QDQ, REDUCTIONS, SOFTMAXES, is_standard, qualified_name
from convlower.layers import windows
from convlower.streaming.emitter import Emitter, shape_of

_FIRST_OPERAND_ONLY = (*QDQ, "BatchNormalization", "Slice", "Split")
_EVERY_OPERAND = (*ELEMENTWISE, "Concat", "Identity")
_ALONG_ONE_AXIS = (*SOFTMAXES, "LpNormalization")
_LISTING_AXES = {"Pad": "pads", **dict.fromkeys(REDUCTIONS, "axes")}  # In this attribute, unless they are computed.
# What the new axis has in each of a window's attributes.
_UNIT_WINDOW = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0}


def _planar(shape: Shape) -> Shape:
    """Also of an operand that is broadcast."""
    return shape if len(shape) < 2 else (*(1,) * (3 - len(shape)), *shape[:-1], 1, shape[-1])


def _has_one_position(x: Value) -> bool:
    return (x.shape or ())[2:] == (1,)


def input_shape(x: Value, graph: Graph) -> Shape:
    """The shape in which a step of this graph takes the chunk `x`."""
    has_1d_layers = any(windows.is_window(node) and len(node.outputs[0].shape or ()) == 3 for node in graph.nodes)
    return _planar(shape_of(x)) if has_1d_layers and _has_one_position(x) else shape_of(x)


class Planes:
    """Each node that is lifted is followed by a Reshape to its old result, which is dropped if nothing needs it."""

    def __init__(self, emit: Emitter, outputs: Container[Value]) -> None:
        self._emit, self._outputs, self._planes = emit, outputs, dict[Value, Value]()

    def lift(self, inputs: Sequence[Value], nodes: Sequence[Node]) -> list[Value]:
        """Emit these nodes again. Gives the inputs as the step then takes them."""
        wanted = _leading_up_to_layers(nodes)
        read_as_they_are = {x for node in nodes for x in node.reads()[_lifted_operands(node) :]}
        free = (x for x in inputs if x in wanted and x not in read_as_they_are and x.default is None)
        taken = {x: replace(x, shape=_planar(shape_of(x)), declared=None) for x in free}
        self._planes |= taken
        for node in nodes:
            self._emit.origin = node.origin
            count = _lifted_operands(node)
            follows = any(value in self._planes for value in node.operands[:count])
            leads = node.op not in QDQ and not wanted.isdisjoint(node.outputs)  # Rounding stays with what it rounds.
            if count and (node.op in windows.LOWERABLE or follows or leads):
                self._lift(node)
                continue
            self._emit.add(node)
            shape = node.outputs[0].shape or ()
            if qualified_name(node) == "Reshape" and len(shape) == 3 and node.operands[0].shape == _planar(shape):
                self._planes[node.outputs[0]] = node.operands[0]
        return [taken.get(x, x) for x in inputs]

    def _lift(self, node: Node) -> None:
        count = _lifted_operands(node)
        inputs = [value and self._plane(value) if at < count else value for at, value in enumerate(node.inputs)]
        results = [replace(value, shape=_planar(shape_of(value))) for value in node.outputs]
        self._emit.add(replace(node, inputs=inputs, outputs=results, attrs=_lifted_attributes(node)))
        for value, plane in zip(node.outputs, results, strict=True):
            self._planes[value] = plane
            if value in self._outputs:
                plane.name += "/2d"
            else:
                value.name += "/1d"
            maker = self._emit.reshape(plane, shape_of(value)).producer
            assert maker is not None
            maker.outputs[0], value.producer = value, maker

    def _plane(self, x: Value) -> Value:
        if x not in self._planes:
            shape, maker = _planar(shape_of(x)), x.producer
            if shape == x.shape:
                return x
            if x.data is not None or (x.constant and maker is not None and _has_simple_scales(maker)):
                self._planes[x] = self._emit.rearranged(x, lambda numbers: numbers.reshape(shape))
            else:
                self._planes[x] = self._emit.reshape(x, shape)
        return self._planes[x]


def _leading_up_to_layers(nodes: Sequence[Node]) -> set[Value]:
    """The values of one position that reach a layer through nodes that can be lifted."""
    wanted = set[Value]()
    for node in reversed(nodes):
        if node.op in windows.LOWERABLE or not wanted.isdisjoint(node.outputs):
            wanted.update(x for x in node.operands[: _lifted_operands(node)] if _has_one_position(x))
    return wanted


def _lifted_operands(node: Node) -> int:
    """How many of the first operands gain an axis with the node. None do if it cannot be lifted."""
    if not is_standard(node) or any(len(value.shape or ()) != 3 for value in node.outputs if value.name):
        return 0
    if node.op in windows.LOWERABLE:
        if node.outputs[1:] or node.operands[0].constant or node.attrs.keys() & {"auto_pad", "output_shape"}:
            return 0
        return 2 if windows.weight_of(node) else 1
    lists_axes = node.op in _LISTING_AXES and node.attrs.get(_LISTING_AXES[node.op]) and not node.operands[1:]
    if lists_axes or node.op in _ALONG_ONE_AXIS:
        return int(_has_one_position(node.operands[0]))
    if node.op in QDQ:
        return int(_has_simple_scales(node))
    if node.op == "Slice" and "axes" not in node.attrs:
        return 0
    return len(node.inputs) if node.op in _EVERY_OPERAND else int(node.op in _FIRST_OPERAND_ONLY)


def _has_simple_scales(node: Node) -> bool:
    """One in all, or one for each filter or channel."""
    by_channel = len(shape_of(node.operands[0])) == 3 and node.attrs.get("axis", 1) in (0, 1)
    return node.operands[1].size == 1 or (by_channel and not node.attrs.get("block_size"))


def _lifted_attributes(node: Node) -> dict[str, Any]:
    attrs = dict(node.attrs)
    if node.op in windows.LOWERABLE:
        begin, end = attrs.get("pads", (0, 0))
        attrs |= {name: (unit, *attrs[name]) for name, unit in _UNIT_WINDOW.items() if name in attrs}
        attrs["pads"] = (0, begin, 0, end)
    elif node.op in ("Slice", *REDUCTIONS):
        attrs["axes"] = tuple(map(_lifted_axis, attrs["axes"]))
    elif node.op in ("Concat", "Split"):
        attrs["axis"] = _lifted_axis(attrs.get("axis", 0))
    elif node.op == "Pad":
        pads = attrs["pads"]
        attrs["pads"] = (*pads[:2], 0, *pads[2:5], 0, pads[5])
    elif node.op in _ALONG_ONE_AXIS:
        attrs["axis"] = _lifted_axis(attrs.get("axis", -1))
    return attrs


def _lifted_axis(axis: int) -> int:
    return (0, 1, 3)[axis]
