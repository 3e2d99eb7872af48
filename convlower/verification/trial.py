"""Both models on one feed: their outputs, and the rewritten layers' own tensors.

Outputs alone can hide a fault behind an ArgMax or a global pool. A float model is run freely; if some tensor then
differs, each layer is run again on the source's own input to it, which tells a wrong layer from one that only
magnified rounding. A quantized model is always judged that way, since one rounding tie grows into several steps.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from convlower.errors import InputError, VerificationError
from convlower.graph.ir import Array, Value
from convlower.layers import windows
from convlower.layers.quantization import quant_params, rounded_from
from convlower.onnx_io.io_layout import to_lowered, to_source
from convlower.onnx_io.stored import StoredModel
from convlower.verification import variants
from convlower.verification.comparison import Difference, compare, peak
from convlower.verification.feeds import Feed
from convlower.verification.interface import require_true_declarations
from convlower.verification.probes import Probe, Record
from convlower.verification.reference import Reference, arrays_of
from convlower.verification.stepper import Stepper

BATCH_ELEMENTS = 1 << 22  # Of the source's tensors that are held for comparison at one time.
_CANCELLATION = 1e-2  # A result far smaller than its operands is judged against this share of them.
_CALIBRATED_ERROR = 0.1  # Rounded partial sums may cost this share of a layer's largest value, and no more.
Results = Mapping[str, Any]


@dataclass
class Findings:
    outputs: list[Difference] = field(default_factory=list)
    layers: list[Difference] = field(default_factory=list)
    calibrated: list[Difference] = field(default_factory=list)


class Trial:
    def __init__(
        self, reference: Reference, lowered: StoredModel, record: Record, feed: Feed, tolerance: float
    ) -> None:
        self._reference, self._lowered, self._record, self._tolerance = reference, lowered, record, tolerance
        self._feed, self._graph = feed, reference.graph(feed)
        self._values = {value.name: value for node in self._graph.nodes for value in node.outputs}
        self._peaks: dict[str, float] = {}

    def run(self) -> Findings:
        findings = self._side_by_side(layer_by_layer=self._record.quantized)
        if self._record.quantized or all(each.passed for each in findings.layers):
            return findings
        return self._side_by_side(layer_by_layer=True)

    def _side_by_side(self, layer_by_layer: bool) -> Findings:
        batches, outputs, quantized = self._batches(), self._reference.outputs, self._record.quantized
        ours = [[piece.name for probe in batch for piece in probe.pieces] for batch in batches]
        theirs = [[probe.tensor for probe in batch] for batch in batches]
        ours[-1], theirs[-1] = ours[-1] + outputs, theirs[-1] + outputs
        theirs = [names + [value.name for name in names if (value := self._unrounded(name))] for names in theirs]
        source = Stepper(self._reference.model(self._feed), "source", theirs, self._feed)
        feed = self._in_lowered_layout(self._feed)
        start = partial(Stepper, which="lowered model", wanted=ours, feed=feed)
        free = start(self._lowered)
        exact = start(variants.unrounded(self._lowered, self._record.calibrated)) if layer_by_layer else None
        rounded = start(self._lowered) if self._record.calibrated else None
        findings = Findings()
        for probes in batches:
            want, got = source.advance(), free.advance()
            if probes is batches[-1]:
                findings.outputs = self._judge_outputs(got, want)
                require_true_declarations(self._reference.source, self._feed | want, self._lowered, feed | got)
            if exact is not None:
                given = _source_values(probes, got, want, only_quantized=quantized)
                got = exact.advance(given)
            findings.layers += (layers := self._judge(probes, got, want))
            if rounded is not None:
                measured = zip(self._judge(probes, rounded.advance(given), want), layers, strict=True)
                findings.calibrated += [
                    _within_calibration(own) for own, strict in measured if own.moved != strict.moved
                ]
            if quantized and probes is batches[-1]:
                findings.layers += self._judge_outputs(got, want)
                findings.outputs = [replace(each, passed=not each.fault) for each in findings.outputs]
            del want, got
        return findings

    def _batches(self) -> list[list[Probe]]:
        """The probes that both models still have, in the source's order and in runs that are small enough to hold."""
        made = {name for node in self._lowered.skeleton.graph.node for name in node.output}
        probes = {p.tensor: p for p in self._record.probes if all(piece.name in made for piece in p.pieces)}
        batches: list[list[Probe]] = [[]]
        elements = 0
        for name, value in self._values.items():
            if name in probes and value.data is None:
                if elements and elements + value.size > BATCH_ELEMENTS:
                    batches, elements = [*batches, []], 0
                batches[-1].append(probes[name])
                elements += value.size
        return batches

    def _judge(self, probes: Sequence[Probe], got: Results, want: Results) -> list[Difference]:
        found = []
        for probe in probes:
            maker, self._peaks[probe.tensor] = self._values[probe.tensor].producer, peak(want[probe.tensor])
            # A Softmax cancels nothing, and the huge numbers of a mask before it would excuse any error.
            operands = [] if maker is None or windows.is_window(maker) or maker.op == "Softmax" else maker.operands
            floor = _CANCELLATION * max((self._peaks.get(value.name, 0) for value in operands), default=0)
            ours = [piece.in_source_order(got[piece.name]) for piece in probe.pieces]
            judge = partial(compare, probe.tensor, probe.layer, tolerance=self._tolerance, step=probe.step, floor=floor)
            found.append(self._difference(judge, ours, probe.parts, probe.tensor, want))
        return found

    def _judge_outputs(self, got: Results, want: Results) -> list[Difference]:
        found = []
        for value in self._graph.outputs:
            name, maker = value.name, value.producer
            integers = maker is not None and (maker.op == "QuantizeLinear" or maker.op.startswith("QLinear"))
            step = value.quant.scale if value.quant else 1.0 if integers else None
            judge = partial(compare, name, maker.name if maker else name, tolerance=self._tolerance, step=step)
            found.append(self._difference(judge, arrays_of(got[name]), partial(self._output_parts, name), name, want))
        return found

    def _difference(
        self,
        judge: Callable[[Sequence[tuple[Array, Array]]], Difference],
        ours: list[Array],
        parts: Callable[[Any], list[Array]],
        tensor: str,
        want: Results,
    ) -> Difference:
        """`parts` cuts the source's tensor as `ours` are cut."""
        theirs = parts(want[tensor])
        if len(ours) != len(theirs) or not ours:
            return judge([(np.array(len(ours)), np.array(len(theirs)))])
        difference = judge(list(zip(ours, theirs, strict=True)))
        within_one_step = difference.steps is not None and difference.steps < 1.5
        if difference.passed or not within_one_step or (ties := self._ties(tensor, want)) is None:
            return difference
        settled = [(own, np.where(tie, own, each)) for tie, own, each in zip(parts(ties), ours, theirs, strict=True)]
        return replace(difference, passed=judge(settled).passed)

    def _unrounded(self, tensor: str) -> Value | None:
        """The source's value before it was rounded into this tensor."""
        maker = self._values[tensor].producer if tensor in self._values else None
        return None if maker is None else maker.operands[0] if maker.op == "QuantizeLinear" else rounded_from(maker)

    def _ties(self, tensor: str, want: Results) -> Array | None:
        """Where the source rounded a value halfway between two steps. A mean of a few integers often is."""
        maker, unrounded = self._values[tensor].producer, self._unrounded(tensor)
        if maker is None or unrounded is None or (grid := quant_params(maker)) is None:
            return None
        steps = want[unrounded.name].astype(np.float32) / grid.scale
        return np.asarray(np.abs(steps % 1 - 0.5) <= self._tolerance * peak(steps))

    def _output_parts(self, name: str, result: Any) -> list[Array]:
        return arrays_of(self._in_lowered_layout({name: result})[name])

    def _in_lowered_layout(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return to_lowered(self._lowered, to_source(self._reference.source, arrays))
        except InputError as error:
            raise VerificationError(f"the lowered model was not made from this source: {error}") from error


def _within_calibration(difference: Difference) -> Difference:
    return replace(difference, passed=difference.error is not None and difference.error <= _CALIBRATED_ERROR)


def _source_values(probes: Sequence[Probe], got: Results, want: Results, only_quantized: bool) -> Feed:
    """The source's tensors, in the forms that the lowered model holds them in."""
    given = {}
    for probe in probes:
        if probe.step or not only_quantized:
            for piece, part in zip(probe.pieces, probe.parts(want[probe.tensor]), strict=True):
                if part.size == (own := got[piece.name]).size:
                    given[piece.name] = piece.in_lowered_order(part, own.shape).astype(own.dtype, copy=False)
    return given
