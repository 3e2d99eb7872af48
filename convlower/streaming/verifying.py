"""A step against its source: run from the first position to the last, on a sequence longer than any result can see."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from convlower.errors import InputError, NotLegalError, VerificationError
from convlower.graph.ir import Array
from convlower.onnx_io.stored import StoredModel
from convlower.partition.chain import Chain
from convlower.report.model import StreamVerification
from convlower.streaming.record import StreamRecord
from convlower.streaming.requests import Request
from convlower.streaming.runner import Arrays, Runner, as_chain
from convlower.streaming.sequences import Sequences
from convlower.streaming.tracing import Question, Trace
from convlower.verification import Difference, Inputs, variants
from convlower.verification.checks import quantization_steps
from convlower.verification.comparison import Comparison, Standard, peak, worst_of_each
from convlower.verification.feeds import Feed
from convlower.verification.probes import records_between
from convlower.verification.reference import Reference
from convlower.verification.samples import MAX_SAMPLES
from convlower.verification.stepper import Stepper

_SAMPLING_MARGIN = 2  # One random draw does not find the farthest that rounding can move a value.


def verify_step(
    source: StoredModel, step: StoredModel | Chain, record: StreamRecord, inputs: Inputs | None, tolerance: float | None
) -> StreamVerification:
    """`inputs` holds whole sequences. Raises VerificationError unless both ran and agree."""
    requests = {name: Request(each.axis, each.chunk) for name, each in record.inputs.items()}
    ranks = {info.name: len(info.type.tensor_type.shape.dim) for info in source.skeleton.graph.input}
    try:
        if foreign := [name for name, shape in record.clip.items() if ranks.get(name) not in (0, len(shape))]:
            raise InputError(f"it has no such input as {foreign[0]!r}")
        trace = Trace(source, Question(record.clip, requests, record.window, record.head))
        if (outputs := [value.name for value in trace.timeline.graph.outputs]) != list(record.outputs):
            raise InputError(f"its step would give {outputs}")
    except (InputError, NotLegalError) as error:
        raise VerificationError(f"the step was not made from this source: {error}") from error
    return StreamCheck(Sequences(trace, record, inputs), step, tolerance).verdict()


class StreamCheck:
    def __init__(self, sequences: Sequences, step: StoredModel | Chain, tolerance: float | None) -> None:
        self._sequences, self._timeline = sequences, sequences.trace.timeline
        self._runner = Runner(_without_partial_rounding(step))
        self._standard = Standard.of(self._timeline.graph, tolerance)

    def verdict(self) -> StreamVerification:
        """Raises VerificationError, which holds the `verification`, unless both ran and agree."""
        blank = StreamVerification(False, self._standard.tolerance, window=self._sequences.record.window)
        try:
            found = self._compared(blank)
        except VerificationError as error:
            found = replace(blank, message=str(error))
        if not found.passed:
            failure = VerificationError(found.message)
            failure.verification = found
            raise failure
        return found

    def effect_of_window(self) -> list[Difference]:
        """How far the last results of one clip are from the source's. That was asked for, so it never fails."""
        sequences, found = self._sequences, []
        feed = sequences.of_lengths(sequences.usual_lengths)
        got = self._streamed(feed)
        for name, want in sequences.source.results(feed).items():
            axis = sequences.record.outputs[name].axis
            last = np.split(got[name], [-want.shape[axis]], axis)[1]
            found.append(replace(Comparison(name, name, last, want, self._standard).difference, passed=True))
        return found

    def _compared(self, blank: StreamVerification) -> StreamVerification:
        sequences, clip = self._sequences, self._timeline.clip
        feeds = [*sequences.own[:MAX_SAMPLES], *sequences.long()]
        lengths = [sequences.lengths_of(feed) for feed in feeds]
        restated = sequences.reference_at(lengths[-1]) is not sequences.source
        if (restated or sequences.record.head) and not sequences.record.window and clip not in lengths:
            feeds.append(sequences.of_lengths(clip))
        worst = worst_of_each(each for feed in feeds for each in self._differences(feed))
        wrong = next((each for each in worst if not each.passed), None)
        return replace(
            blank,
            passed=wrong is None,
            samples=len(feeds),
            own_data=bool(sequences.own),
            quantized=bool(quantization_steps(self._timeline.graph)),
            outputs=worst,
            message="" if wrong is None else f"the stream differs from its source in {wrong.tensor!r}: {wrong}",
            positions=max(next(iter(each.values())) for each in lengths),
            restated=restated,
        )

    def _differences(self, feed: Feed) -> Iterator[Difference]:
        lengths, standard = self._sequences.lengths_of(feed), self._standard
        sized, got = self._sequences.reference_at(lengths).sized_for(feed), self._streamed(feed)
        if lengths == self._timeline.clip and (head := self._sequences.trace.head()):
            given, wanted = feed | got, [info.name for info in head.skeleton.graph.input]
            got |= Reference(head).results({name: given[name] for name in wanted if name in given})
        names = [name for name in got if name in sized.cutter.makers or name in feed]
        want, steps = Stepper(sized.cutter, "source", [names], feed).advance(), quantization_steps(sized.graph)
        for name in names:
            comparison = Comparison(name, name, got[name], want[name], replace(standard, step=steps.get(name)))
            if comparison.difference.passed or comparison.difference.fault:
                yield comparison.difference
                continue
            # Rounding grows from layer to layer. Does the source itself move as far for so small a cause?
            nudged = Stepper(sized.cutter, "source", [[name]], self._nudged(feed)).advance()[name]
            allowed = _SAMPLING_MARGIN * _distance(nudged, want[name]) + steps.get(name, 0)
            allowed += standard.rounding * peak(want[name]) if want[name].dtype.kind == "f" else 0
            yield comparison.accepted() if _distance(got[name], want[name]) <= allowed else comparison.difference

    def _streamed(self, feed: Feed) -> Arrays:
        try:
            parts = self._runner.push(feed), self._runner.finish()
        except InputError as error:
            raise VerificationError(str(error)) from error
        outputs = self._runner.record.outputs
        return {name: np.concatenate([each[name] for each in parts], y.axis) for name, y in outputs.items()}

    def _nudged(self, feed: Feed) -> Feed:
        """Each value moved by about the model's own rounding."""
        bits = [8 * value.quant.dtype.itemsize for value in self._timeline.times if value.quant]
        share = 2.0 ** -min(bits) if bits else self._standard.rounding
        rng, nudged = np.random.default_rng(0), dict(feed)
        for name in self._timeline.clip:
            x, signs = feed[name], rng.choice([-1, 1], feed[name].shape)
            if x.dtype.kind == "f":
                nudged[name] = (x + signs * share * peak(x)).astype(x.dtype)
            elif bits and not _are_labels(x):
                nudged[name] = np.clip(x + signs, x.min(), x.max()).astype(x.dtype)
        return nudged


def _are_labels(array: Array) -> bool:
    """Narrow integers are quantized numbers."""
    return array.dtype.kind == "b" or (array.dtype.kind in "iu" and array.dtype.itemsize > 2)


def _distance(got: Array, want: Array) -> float:
    """The largest error; or, of labels, how many differ."""
    if _are_labels(want):
        return float(np.count_nonzero(got != want))
    with np.errstate(invalid="ignore"):
        return peak(got.astype(np.float64) - want)


def _without_partial_rounding(step: StoredModel | Chain) -> Chain:
    """What calibrated partial sums cost is measured layer by layer. It is no fault of the stream."""
    chain, models = as_chain(step), []
    for model in chain.models:
        records = records_between(StoredModel(onnx.ModelProto()), model)
        models.append(variants.unrounded(model, [name for record in records for name in record.calibrated]))
    return replace(chain, models=models)
