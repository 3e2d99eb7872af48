"""The step of a traced source, as a model with its record."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convlower.device import Device
from convlower.onnx_io.io_layout import Layout, record_layouts
from convlower.onnx_io.stored import StoredModel
from convlower.onnx_io.writing import write_graph
from convlower.streaming.emitter import shape_of
from convlower.streaming.record import STREAM_KEY, VERSION, OutputLength, StreamInput, StreamOutput, StreamRecord
from convlower.streaming.requests import settle_chunks
from convlower.streaming.step_rules import step_of
from convlower.streaming.stepping import Stepper
from convlower.streaming.tracing import Trace


@dataclass(frozen=True)
class Step:
    model: StoredModel
    record: StreamRecord
    state_bytes: int


def make_step(trace: Trace, device: Device) -> Step:
    question, timeline = trace.question, trace.timeline
    chunks = settle_chunks(question.requests, timeline.chunks, timeline.groups)
    step = Stepper(timeline, chunks, device).build(step_of)
    model = write_graph(step.graph, trace.template, trace.template.opset)
    record = StreamRecord(
        version=VERSION,
        inputs={name: StreamInput(axis, chunks[name]) for name, axis in question.axes.items()},
        outputs={y.value.name: StreamOutput(y.axis, y.chunk, y.delay) for y in step.outputs},
        state=[(each.before.name, each.after.name) for each in step.states],
        lengths={y.value.name: OutputLength(y.length.input, y.length.steps) for y in step.outputs},
        clip=question.shapes,
        ended={name: flags.name for name, flags in step.flags.items()},
        zero_points={each.before.name: each.zero for each in step.states if each.zero},
        window=question.window,
        head=question.cuts_head,
    )
    model.annotate(STREAM_KEY, record.to_json())
    taken = {x.name: shape_of(x) for x in step.graph.inputs if x.name in question.shapes}
    given = {name: shape for name, shape in question.at(chunks).shapes.items() if taken.get(name, shape) != shape}
    record_layouts(model, {name: Layout(shape, (0, 1, 2), taken[name]) for name, shape in given.items()})
    return Step(model, record, sum(each.before.size * np.dtype(each.before.dtype).itemsize for each in step.states))
