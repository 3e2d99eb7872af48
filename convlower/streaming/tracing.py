"""From a stored model to its `Timeline`: at which length it is read, and what becomes of nodes that cannot stream."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product, zip_longest

import numpy as np

from convlower.errors import InputError, ModelError, NotLegalError
from convlower.graph.forms import resized
from convlower.graph.ir import UNKNOWN, Graph, Node, Shape, Value, is_static
from convlower.onnx_io.control_flow import resolved
from convlower.onnx_io.input_shapes import resolve_shapes
from convlower.onnx_io.io_layout import io_layouts
from convlower.onnx_io.reader import InputShapes
from convlower.onnx_io.reading import read_graph, true_inputs
from convlower.onnx_io.standard_form import standardised
from convlower.onnx_io.stored import StoredModel
from convlower.onnx_io.writing import write_graph
from convlower.streaming.following import CannotStream, Follower
from convlower.streaming.preparing import prepare
from convlower.streaming.record import STREAM_KEY
from convlower.streaming.requests import Request, parse_requests
from convlower.streaming.time_rules import time_of

# A symbolic length is read as the first of these that the model takes. They have the usual strides as factors.
_TRIAL_LENGTHS = (240, 3840, 61440, 64, 16)
_CUT_OFF = "cut it off, with all that follows it, with --stream-head FILE"


@dataclass(frozen=True)
class Question:
    """What is asked of a source."""

    shapes: Mapping[str, Shape]  # Of the inputs that must be fed, for one clip.
    requests: Mapping[str, Request]
    window: int | None = None
    cuts_head: bool = False
    any_length: bool = False  # The source leaves the length open, so the clip's is one that we chose.

    @property
    def axes(self) -> dict[str, int]:
        return {name: request.axis for name, request in self.requests.items()}

    def at(self, lengths: Mapping[str, int]) -> Question:
        shapes = {name: resized(self.shapes[name], self.axes[name], length) for name, length in lengths.items()}
        return replace(self, shapes={**self.shapes, **shapes})


class Trace:
    """A source with time followed through it. Raises NotLegalError, which names what cannot stream."""

    def __init__(self, source: StoredModel, question: Question) -> None:
        self.source, self.question = source, question
        self.resolution = resolved(opened(source, question.axes), question.shapes)
        self.template = standardised(self.resolution.model, question.shapes)
        graph = self._graph()
        follower = Follower(graph, question.axes, time_of, question.window, question.any_length)
        self._head = self._follow(graph, follower)
        self.timeline = follower.timeline(self._outputs(graph, follower))

    @property
    def head_nodes(self) -> list[str]:
        return [node.origin for node in self._head]

    def _graph(self) -> Graph:
        graph = read_graph(self.template, self.question.shapes)
        prepare(graph)
        if any(0 in (value.shape or ()) for node in graph.nodes for value in node.outputs if value.data is None):
            raise ModelError("a clip of this length leaves some tensor empty")
        return graph

    def _follow(self, graph: Graph, follower: Follower) -> dict[Node, list[Value]]:
        """Gives the head: the nodes that cannot stream and all that follow them, with what each reads."""
        head, behind = dict[Node, list[Value]](), set[Value]()
        for node in graph.nodes:
            reads = node.reads()
            try:
                if behind.isdisjoint(reads):
                    follower.follow(node)
                    continue
            except CannotStream as refusal:
                is_first = any(value in follower.times and value.producer is None for value in reads)
                if is_first or not self.question.cuts_head:
                    ways = [refusal.way_out, "" if is_first or self.question.window else _CUT_OFF]
                    raise _refusal(node, str(refusal), ways) from refusal
            head[node] = reads
            behind.update(node.outputs)
        return head

    def _outputs(self, graph: Graph, follower: Follower) -> list[Value]:
        """The source's outputs that stream, and the streams that the head takes."""
        if self.question.cuts_head and not self._head:
            raise InputError("--stream-head: the whole model streams, so it has no head")
        if self.question.window and not any(time.slides for time in follower.times.values()):
            raise InputError("--stream-window: the model takes no mean over time, so it streams exactly without it")
        if fed := [value.name for value in graph.outputs if value in graph.inputs]:
            raise InputError(
                f"--stream: {fed[0]!r} is both an input and an output; export the model without that output"
            )
        for node, reads in self._head.items():
            if fed := [value.name for value in reads if value in follower.times and value.producer is None]:
                raise _refusal(node, f"it is part of the head, yet it reads the input {fed[0]!r} itself", [])
        if not self._head and (still := [value.name for value in graph.outputs if value not in follower.times]):
            raise InputError(f"--stream: the output {still[0]!r} does not depend on what streams")
        taken = (value for reads in self._head.values() for value in reads)
        return [value for value in dict.fromkeys((*graph.outputs, *taken)) if value in follower.times]

    def head(self) -> StoredModel | None:
        """The model that computes the source's outputs from the step's, over one clip."""
        if not self._head:
            return None
        graph, streams = self._graph(), {value.name for value in self.timeline.graph.outputs}
        taken = [value for node in graph.nodes for value in node.outputs if value.name in streams]
        graph.nodes = [node for node in graph.nodes if streams.isdisjoint(value.name for value in node.outputs)]
        graph.outputs = [value for value in graph.outputs if value.name not in streams]
        graph.sweep()
        readers = graph.readers()
        graph.inputs = [value for value in (*taken, *graph.inputs) if readers[value]]
        return write_graph(graph, self.template, self.template.opset)

    def difference_at(self, lengths: Mapping[str, int]) -> Node | None:
        """The first node that does something else at these lengths. Raises ModelError if the source fails at them."""
        theirs = Trace(self.source, self.question.at(lengths)).timeline.graph.nodes
        for ours, other in zip_longest(self.timeline.graph.nodes, theirs):
            if ours is None or other is None or not _alike(ours, other):
                return ours or other
        return None

    def means_the_same_at(self, lengths: Mapping[str, int]) -> bool:
        try:
            return self.difference_at(lengths) is None
        except (ModelError, NotLegalError):
            return False


def trace(
    source: StoredModel, stream: Sequence[str], input_shapes: InputShapes | None, window: int | None, cuts_head: bool
) -> Trace:
    if io_layouts(source) or STREAM_KEY in source.metadata:
        raise InputError("this model's inputs were changed by a compile; give --stream the original instead")
    declared = resolve_shapes(source.skeleton.graph, true_inputs(source), {}, input_shapes or {}, pin_batch=True)
    shapes = {name: shape for name, shape in declared.items() if shape is not None}
    if unranked := [name for name in declared if name not in shapes]:
        raise InputError(f"--stream needs the shape of {unranked[0]!r}; give it with --input-shape")
    requests = parse_requests(stream, {name: len(shape) for name, shape in shapes.items()})
    question = _with_time_as_batch_opened(Question(shapes, requests, window, cuts_head), source, input_shapes or {})
    for name, shape in question.at(dict.fromkeys(requests, 1)).shapes.items():
        if not is_static(shape):
            raise InputError(f"--stream needs every size of {name!r} but time; give them with --input-shape")
    if not (symbolic := [name for name, axis in question.axes.items() if question.shapes[name][axis] == UNKNOWN]):
        return Trace(source, question)
    if cuts_head or len(symbolic) < len(requests):
        raise InputError(f"--stream needs the length of a clip of {symbolic[0]!r} here; give it with --input-shape")
    found = _at_some_length(source, replace(question, any_length=True))
    _require_any_length(found)
    return found


def opened(model: StoredModel, axes: Mapping[str, int]) -> StoredModel:
    """A copy whose inputs declare no length."""
    model = model.fork()
    for info in model.skeleton.graph.input:
        if info.name in axes and (sizes := info.type.tensor_type.shape.dim):
            sizes[axes[info.name]].Clear()
    return model


def _with_time_as_batch_opened(question: Question, source: StoredModel, given: InputShapes) -> Question:
    """Reading takes a symbolic first axis for a batch of 1, which is wrong where it is time."""
    declared = {info.name: info.type.tensor_type.shape.dim for info in source.skeleton.graph.input}
    axes = {name: axis for name, axis in question.axes.items() if name not in given}
    return question.at({name: UNKNOWN for name, axis in axes.items() if declared[name][axis].dim_value < 1})


def _at_some_length(source: StoredModel, question: Question) -> Trace:
    """The inputs' lengths are as their chunks; or, failing that, equal."""
    chunks, faults = tuple(request.chunk or 1 for request in question.requests.values()), []
    for paces, length in product(dict.fromkeys([chunks, (1,) * len(chunks)]), _TRIAL_LENGTHS):
        lengths = {name: length * pace for name, pace in zip(question.requests, paces, strict=True)}
        try:
            return Trace(source, question.at(lengths))
        except ModelError as error:
            faults.append(f"at {lengths}, {error}")
    raise InputError(f"--stream found no length that the model takes ({faults[0]}); give one with --input-shape")


def _require_any_length(found: Trace) -> None:
    """Shape arithmetic was folded at one length, so it must be seen to give the same at others."""
    clip, chunks = found.timeline.clip, found.timeline.chunks
    trials = [{name: 2 * length for name, length in clip.items()}]
    if max(chunks.values()) > 1:
        trials += [{name: length + extra for name, length in clip.items()} for extra in (1, -1)]
    for lengths in trials:
        with suppress(ModelError):
            if (node := found.difference_at(lengths)) is not None:
                way_out = "give one with --input-shape, and the stream does what the model does at that length"
                raise _refusal(node, "what it does depends on the length of the sequence", [way_out])


def _alike(ours: Node, other: Node) -> bool:
    def form(node: Node) -> object:
        return node.op, [value and value.shape for value in (*node.inputs, *node.outputs)], repr(node.attrs)

    constants = ((a.data, b.data) for a, b in zip(ours.operands, other.operands, strict=True))
    return form(ours) == form(other) and all(
        a is b or np.array_equal(np.asarray(a), np.asarray(b)) for a, b in constants
    )


def _refusal(node: Node, reason: str, ways_out: Sequence[str]) -> NotLegalError:
    advice = ", or ".join(filter(None, ways_out)) or "export the model without it"
    op = node.source.op_type if node.source is not None else node.op
    return NotLegalError(f"{node.origin} ({op}) cannot stream: {reason}; {advice}")
