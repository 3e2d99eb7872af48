"""The sequences that a step is run on, and the model that says what it should give for each.

That is the source itself, told only that its input has another length. Where the source holds the clip's length in its
constants, it serves for one clip, and other lengths are run on a copy in which those have been restated.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count
from math import ceil

import numpy as np

from convlower.geometry import ceil_div
from convlower.graph.ir import UNKNOWN, Value
from convlower.onnx_io.io_layout import to_lowered
from convlower.onnx_io.stored import StoredModel
from convlower.onnx_io.writing import write_graph
from convlower.streaming.record import StreamRecord
from convlower.streaming.runner import Runner
from convlower.streaming.tracing import Trace, opened
from convlower.verification import Inputs
from convlower.verification.feeds import Feed, load_feeds
from convlower.verification.reference import Reference
from convlower.verification.samples import noise_samples
from convlower.verification.stepper import holds_nan

Lengths = Mapping[str, int]  # Of each input that streams.
_STEADY_STEPS = 3  # So many come after the first result that sees no padding.
_CALIBRATION_STEPS = 32


class Sequences:
    """The user's `own`, or noise."""

    def __init__(self, trace: Trace, record: StreamRecord, inputs: Inputs | None) -> None:
        self.trace, self.record, self._axes = trace, record, trace.question.axes
        self.source = Reference(opened(trace.source, self._axes))
        self.own = [] if inputs is None else load_feeds(inputs, self._inputs(dict.fromkeys(self._axes, UNKNOWN)))
        self._references: dict[tuple[int, ...], Reference] = {}

    @property
    def usual_lengths(self) -> Lengths:
        """Those of the source's clip; or, where it leaves them open, of its receptive field."""
        return self._beyond_field(0) if self.trace.question.any_length else self.trace.timeline.clip

    def long(self) -> list[Feed]:
        """A sequence that is longer than the receptive field; and, where a chunk is several positions, one more."""
        lengths = self._beyond_field(_STEADY_STEPS)
        uneven = {name: length + 1 for name, length in lengths.items()}
        has_uneven = all(x.chunk > 1 for x in self.record.inputs.values()) and self.reference_at(uneven) is self.source
        return [self.of_lengths(each) for each in ([lengths, uneven] if has_uneven else [lengths])]

    def _beyond_field(self, steps: int) -> Lengths:
        """They differ from the clip's by whole chunks, since the model may take no others."""
        timeline, chunks = self.trace.timeline, {name: x.chunk for name, x in self.record.inputs.items()}
        fields = ((time.field, time.length.input) for time in timeline.times.values())
        more = max(ceil((field - timeline.clip[name]) / chunks[name]) for field, name in fields)
        while True:
            lengths = {name: timeline.clip[name] + (more + steps) * chunk for name, chunk in chunks.items()}
            if all(time.length.at(lengths[time.length.input]) > steps for time in timeline.times.values()):
                return lengths
            more += 1  # The model crops more than it sees.

    def lengths_of(self, feed: Feed) -> Lengths:
        return {name: feed[name].shape[axis] for name, axis in self._axes.items()}

    def of_lengths(self, lengths: Lengths) -> Feed:
        """The user's first sequence, repeated; or noise."""
        if not self.own:
            reference = self.reference_at(lengths)
            return noise_samples(reference, reference.source, self._inputs(lengths))[0].feed
        first = self.own[0]
        return first | {name: first[name].take(range(n), self._axes[name], mode="wrap") for name, n in lengths.items()}

    def reference_at(self, lengths: Lengths) -> Reference:
        trace, key = self.trace, tuple(lengths.values())
        if key not in self._references:
            if not self.record.window and (lengths == trace.timeline.clip or trace.means_the_same_at(lengths)):
                self._references[key] = self.source
            else:
                whole = write_graph(trace.timeline.whole(lengths), trace.template, trace.template.opset)
                self._references[key] = Reference(whole)
        return self._references[key]

    def _inputs(self, lengths: Lengths) -> list[Value]:
        shapes, inputs = self.trace.question.at(lengths).shapes, self.trace.timeline.graph.inputs
        return [Value(x.name, x.dtype, shapes.get(x.name, x.shape), default=x.default) for x in inputs]

    def feeds_of_steps(self, step: StoredModel) -> Feed:
        """Samples of what the step is fed, state and all, to calibrate it on. They lie along a new first axis."""
        sequences = [*self.own[:_CALIBRATION_STEPS], self.long()[0]]
        runs = [self._sampled(step, each, ceil_div(_CALIBRATION_STEPS, len(sequences))) for each in sequences]
        # Only the first few are verified layer by layer, and those past the end may hold junk that is no number.
        feeds = [*(feed for run in runs for feed in run[:-1]), runs[-1][-1]]
        feeds = [to_lowered(step, feed) for feed in feeds if not holds_nan(feed)]
        return {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}

    def _sampled(self, step: StoredModel, sequence: Feed, samples: int) -> list[Feed]:
        """Some steps between the warm-up and the end, and then the very last."""
        warm = max(ceil_div(y.delay, y.chunk) for y in self.record.outputs.values())
        whole = min(length // self.record.inputs[name].chunk for name, length in self.lengths_of(sequence).items())
        wanted = range(whole - 1, warm - 1, -max(ceil_div(whole - warm, samples), 1))
        numbers, feeds = count(), list[Feed]()

        def note(feed: Feed) -> None:
            feeds[-1:] = [feed, feed] if next(numbers) in wanted else [feed]

        runner = Runner(step, on_step=note)
        runner.push(sequence)
        runner.finish()
        return feeds
