"""Keeping the activations of a run within bounds.

A device that lacks a kernel size gets shifted copies of the input stacked as channels, which for a 7x7 kernel is 49
times the input. Such a stack is not formed here. A Conv is a sum over its input channels, so each group of them is
made, convolved and dropped in turn:

    Conv(Slice(Concat(a, b)), w)  =  Conv(Slice(a), w[:, :n]) + Conv(Slice(b), w[:, n:])
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from convlower.errors import VerificationError
from convlower.graph.ir import Graph, Shape, is_static
from convlower.graph.ops import QDQ, RESHAPES
from convlower.layers import windows
from convlower.onnx_io.cutting import Cutter
from convlower.onnx_io.inference import read_type
from convlower.onnx_io.stored import StoredModel
from convlower.support.runs import in_runs

MAX_LIVE_BYTES = 8 << 30  # Of one model's activations at one moment.
_STACK_ELEMENTS = 1 << 24  # A larger stack is convolved in groups of about this size.
_HARMLESS_STACKS = 4  # Up to this many times that, inferring the lowered model's shapes is not worth its time.
_ELEMENT_BYTES = 4
_FIRST_SLICE_WITH_OPERANDS = 10


def require_room(source: Graph) -> None:
    for graph in (source, *(body for node in source.walk() for body in node.bodies)):
        sizes = {value.name: value.size for value in graph.inputs}
        sizes |= {value.name: value.size for node in graph.nodes for value in node.outputs if value.data is None}
        steps = [(node.op, [v.name for v in node.reads()], [v.name for v in node.outputs]) for node in graph.nodes]
        _require_room("source", steps, sizes)


def within_bounds(lowered: Cutter, feed: Mapping[str, Any], wanted: Collection[str], source: Graph) -> Cutter:
    """The lowered model as it is to be run. Raises VerificationError if even that would not fit."""
    if _largest_stack(source) <= _HARMLESS_STACKS * _STACK_ELEMENTS:
        return lowered
    shapes = _shapes(lowered.model, feed)
    if _large_stacks(lowered, shapes) and lowered.model.opset >= _FIRST_SLICE_WITH_OPERANDS:
        lowered = Cutter(_Unstacker(lowered, shapes, wanted).model())
        shapes = _shapes(lowered.model, feed)
    steps = [(node.op_type, reads, node.output) for node, reads in zip(lowered.nodes, lowered.reads, strict=True)]
    _require_room("lowered model", steps, {name: prod(shape) for name, shape in shapes.items()})
    return lowered


def _largest_stack(source: Graph) -> int:
    """The elements of the largest tensor, if a window's were copied once for each of its taps."""
    largest = 0
    for node in source.walk():
        layer = windows.describe(node)
        taps = 1 if layer is None else prod(axis.kernel for axis in layer.axes)
        largest = max([largest, *(taps * value.size for value in (*node.operands[:1], *node.outputs))])
    return largest


def _require_room(
    which: str, steps: Sequence[tuple[str, Sequence[str], Sequence[str]]], sizes: Mapping[str, int]
) -> None:
    """`steps` are the operator, the operands and the results of each node. A tensor without a size is not counted."""
    made = {name for _, _, results in steps for name in results}
    readers = Counter(name for _, operands, _ in steps for name in operands)
    live = most = sum(sizes.get(name, 0) for name in readers if name not in made)
    for op, operands, results in steps:
        live += sum(sizes.get(name, 0) for name in results)
        most = most if op in (*RESHAPES, *QDQ, "Identity") else max(most, live)
        for name in operands:
            readers[name] -= 1
            live -= 0 if readers[name] else sizes.get(name, 0)
    if (needed := _ELEMENT_BYTES * most) > MAX_LIVE_BYTES:
        raise VerificationError(
            f"the {which} would hold {needed:,} bytes of activations at once, and verification's limit is "
            f"{MAX_LIVE_BYTES:,}; compile for a smaller --input-shape, or pass --no-verify"
        )


def _shapes(model: StoredModel, feed: Mapping[str, Any]) -> dict[str, Shape]:
    """Those that ONNX can infer for this feed."""
    skeleton = model.fork().skeleton
    del skeleton.graph.value_info[:], skeleton.graph.output[:]
    for info in skeleton.graph.input:
        if isinstance(array := feed.get(info.name), np.ndarray):
            info.type.CopyFrom(helper.make_tensor_type_proto(info.type.tensor_type.elem_type, array.shape))
    try:
        graph = shape_inference.infer_shapes(skeleton).graph
    except shape_inference.InferenceError:
        return {}  # onnxruntime will say what is wrong.
    shapes = {info.name: read_type(info.type)[1] for info in (*graph.input, *graph.value_info)}
    return {name: shape for name, shape in shapes.items() if shape is not None and is_static(shape)}


def _large_stacks(model: Cutter, shapes: Mapping[str, Shape]) -> list[int]:
    return [
        position
        for position, node in enumerate(model.nodes)
        if node.op_type == "Concat"
        and prod(shapes.get(node.output[0], ())) > _STACK_ELEMENTS
        and _attribute(node, "axis", 0) == 1
        and not node.domain
        and all(name in shapes for name in node.input)
    ]


class _Unstacker:
    def __init__(self, lowered: Cutter, shapes: Mapping[str, Shape], wanted: Collection[str]) -> None:
        self._lowered, self._shapes, self._wanted = lowered, shapes, wanted
        self._model = lowered.model.fork()
        graph = lowered.model.skeleton.graph
        overridable = {info.name for info in graph.input}
        self._constants = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in overridable}
        self._readers: defaultdict[str, list[int]] = defaultdict(list)
        for position, reads in enumerate(lowered.reads):
            for name in reads:
                self._readers[name].append(position)

    def model(self) -> StoredModel:
        replacements: dict[int, list[onnx.NodeProto]] = {}
        for position in _large_stacks(self._lowered, self._shapes):
            stack = self._lowered.nodes[position]
            if (users := self._users(stack.output[0])) is not None:
                feeders = {name: self._feeders(name) for name in stack.input}
                replacements |= {each: [] for chain in (users, *feeders.values()) for each in chain}
                replacements[position] = list(self._in_groups(stack, feeders, users))
        del self._model.skeleton.graph.node[:]
        for position, node in enumerate(self._lowered.nodes):
            self._model.skeleton.graph.node.extend(replacements.get(position, [node]))
        return self._model

    def _users(self, stack: str) -> list[int] | None:
        """The Convs that read the stack, and the nodes on the way to them. None if anything else needs it."""
        pending, found = [stack], []
        while pending:
            name = pending.pop()
            if name in self._wanted:
                return None
            for position in self._readers[name]:
                node = self._lowered.nodes[position]
                if node.input[0] != name or name in node.input[1:]:
                    return None
                if self._keeps_channels_apart(node):
                    pending.append(node.output[0])
                elif node.op_type != "Conv" or node.domain or _attribute(node, "group", 1) != 1:
                    return None
                found.append(position)
        return sorted(found)

    def _keeps_channels_apart(self, node: onnx.NodeProto) -> bool:
        operands = [self._constants.get(name) for name in node.input[1:]]
        if node.op_type in QDQ:
            return all(each is not None and prod(each.dims) == 1 for each in operands)
        if node.op_type == "Slice" and not node.domain and len(operands) > 2 and (axes := operands[2]) is not None:
            return not axes.data_location and bool((numpy_helper.to_array(axes) > 1).all())
        return node.op_type == "Identity" and not node.domain

    def _feeders(self, name: str) -> list[int]:
        """The moves that make one part of the stack and nothing else, which can wait until it is that part's turn."""
        chain = []
        while len(self._readers[name]) == 1 and (position := self._lowered.makers.get(name)) is not None:
            if (node := self._lowered.nodes[position]).op_type not in ("Identity", "Pad", "Slice", *QDQ):
                break
            chain.append(position)
            name = node.input[0]
        return chain[::-1]

    def _in_groups(
        self, stack: onnx.NodeProto, feeders: dict[str, list[int]], users: Sequence[int]
    ) -> Iterator[onnx.NodeProto]:
        nodes, end = self._lowered.nodes, 0
        groups = in_runs(stack.input, lambda name: prod(self._shapes[name]), _STACK_ELEMENTS)
        for index, group in enumerate(groups):
            start, end = end, end + sum(self._shapes[name][1] for name in group)
            own = f"#{index}"
            bounds = [f"{stack.output[0]}{own}{role}" for role in ("start", "end", "axis")]
            for name, number in zip(bounds, (start, end, 1), strict=True):
                self._model.add_initializer(name, np.array([number], np.int64))
            yield from (nodes[position] for name in group for position in feeders.pop(name, []))
            yield _rewired(stack, group, stack.output[0] + own)
            for node in (nodes[position] for position in users):
                x, y = node.input[0] + own, node.output[0]
                if node.op_type != "Conv":
                    yield _rewired(node, [x, *node.input[1:]], y + own)
                    continue
                total = y if index == len(groups) - 1 else y + own
                yield helper.make_node("Slice", [node.input[1], *bounds], [f"{y}{own}weights"])
                if index == 0:
                    yield _rewired(node, [x, f"{y}{own}weights", *node.input[2:]], total)
                else:
                    yield _rewired(node, [x, f"{y}{own}weights"], f"{y}{own}term")
                    yield helper.make_node("Add", [f"{y}#{index - 1}", f"{y}{own}term"], [total])


def _rewired(node: onnx.NodeProto, inputs: Iterable[str], output: str) -> onnx.NodeProto:
    return onnx.NodeProto(
        op_type=node.op_type, domain=node.domain, attribute=node.attribute, input=inputs, output=[output]
    )


def _attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((each.i for each in node.attribute if each.name == name), default)
