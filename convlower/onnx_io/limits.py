"""How large a model may be. A few bytes can declare any size, so each is checked before anything of that size is made.

docs/limits.md lists these.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from onnx import AttributeProto, ModelProto, NodeProto

from convlower.errors import ModelError
from convlower.geometry import Axis, TransposedAxis
from convlower.graph.ir import Shape
from convlower.layers import Layer

MAX_NODES = 500_000
MAX_NESTING = 24
MAX_RANK = 16
MAX_AXIS = 1 << 31
MAX_ELEMENTS = 1 << 40
MAX_CHANNELS = 1 << 20  # And batch, of a convolution or a pool.
MAX_MAP_SIDE = 1 << 24
MAX_WINDOW = 1 << 16  # A kernel's taps; the product of the strides; a dilated kernel's side; a pad.
MAX_UNPACKED_BYTES = 1 << 30  # Of sparse tensors made dense, of functions inlined, and of constants folded.
# Past these a Loop or a Scan stays as it is. Nodes and bytes are counted over all of a model's loops.
MAX_TRIPS = 1024
MAX_UNROLLED_NODES = 20_000
MAX_UNROLLED_BYTES = 1 << 30


class OverLimit(ModelError):
    """The model is too large to read, though it may well be valid."""


def refuse_over(limit: int, found: int, subject: str, unit: str) -> None:
    if found > limit:
        raise OverLimit(f"{subject} has {found:,} {unit}, and the limit is {limit:,}")


def check_shape(name: str, shape: Shape) -> None:
    subject = f"tensor {name!r}"
    refuse_over(MAX_RANK, len(shape), subject, "axes")
    refuse_over(MAX_AXIS, max(shape, default=0), subject, "elements along one axis")
    refuse_over(MAX_ELEMENTS, prod(max(size, 1) for size in shape), subject, "elements")


def check_window(name: str, layer: Layer, sized_axes: Sequence[Axis | TransposedAxis], given_pads: Shape) -> None:
    """Sizes, and the pads that follow from them, are judged only on the axes whose size is known."""
    subject, axes = f"node {name!r} ({layer.op})", layer.axes
    pads = [*given_pads, *(pad for axis in sized_axes for pad in axis.pads)]
    sides = [side for axis in sized_axes for side in (axis.size, axis.out)]
    refuse_over(MAX_WINDOW, prod(layer.kernel), subject, "taps in its kernel")
    refuse_over(MAX_WINDOW, prod(axis.stride for axis in axes), subject, "as the product of its strides")
    refuse_over(MAX_WINDOW, max(max(axis.span, axis.dilation) for axis in axes), subject, "as a dilated kernel's side")
    refuse_over(MAX_WINDOW, max(pads, default=0), subject, "as a pad")
    refuse_over(MAX_CHANNELS, max(layer.in_channels, layer.out_channels), subject, "channels")
    refuse_over(MAX_CHANNELS, layer.batch, subject, "samples in its batch")
    refuse_over(MAX_MAP_SIDE, max(sides, default=0), subject, "positions along one axis")


class _Extent(NamedTuple):
    nodes: int
    levels: int
    inlined_bytes: int


def check_structure(model: ModelProto) -> None:
    """Measure the model as it will be once its functions are inlined, without inlining them."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    measured: dict[tuple[str, str, str], _Extent] = {}

    def call(node: NodeProto, level: int) -> _Extent | None:
        if (function := functions.get(key := (node.domain, node.op_type, node.overload))) is None:
            return None
        if key not in measured:
            body = measure(function.node, level)
            measured[key] = body._replace(inlined_bytes=body.inlined_bytes + function.ByteSize())
        # Any node of the body may take a copy of an attribute.
        passed = max((each.ByteSize() for each in (*node.attribute, *function.attribute_proto)), default=0)
        return measured[key]._replace(inlined_bytes=measured[key].inlined_bytes + passed * measured[key].nodes)

    def measure(nodes: Iterable[NodeProto], level: int) -> _Extent:
        _check_nesting(level)
        count = levels = size = 0
        for node in nodes:
            parts = [measure(each.g.node, level + 1) for each in node.attribute if _holds_graph(each)]
            called = call(node, level + 1) if functions else None
            count += called is None or not called.nodes
            for part in (*parts, called) if called else parts:
                count, levels, size = count + part.nodes, max(levels, part.levels + 1), size + part.inlined_bytes
            if count > MAX_NODES:
                raise ModelError(
                    f"the model, with its functions inlined, has more than the limit of {MAX_NODES:,} nodes"
                )
        return _Extent(count, levels, size)

    whole = measure(model.graph.node, 0)
    _check_nesting(whole.levels)
    refuse_over(MAX_UNPACKED_BYTES, whole.inlined_bytes, "the model", "bytes of functions to inline")


def _check_nesting(levels: int) -> None:
    if levels > MAX_NESTING:
        raise ModelError(
            f"subgraphs and functions nest deeper than the limit of {MAX_NESTING} levels, or a function calls itself"
        )


def _holds_graph(attribute: AttributeProto) -> bool:
    if attribute.type == AttributeProto.GRAPH and attribute.ref_attr_name:
        raise ModelError(f"a function takes a subgraph as its attribute {attribute.ref_attr_name!r}; inline it first")
    return attribute.type == AttributeProto.GRAPH
