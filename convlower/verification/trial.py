"""Both models on one feed: their outputs, and the rewritten layers' own tensors.

Outputs alone can hide a fault behind an ArgMax or a global pool. A float model is run freely; if some tensor then
differs, each layer is run again on the source's own input to it, which tells a wrong layer from one that only
magnified rounding. A quantized model is always judged that way, since one rounding tie grows into several steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convlower.errors import InputError, VerificationError
from convlower.graph import windows
from convlower.graph.ir import Array, Value
from convlower.graph.quantization import grid_of, rounded_from
from convlower.graph.stored import Stored
from convlower.io_layout import to_lowered, to_source
from convlower.verification import variants
from convlower.verification.comparison import Difference, compare, peak
from convlower.verification.feeds import Feed
from convlower.verification.probes import Probe, Record
from convlower.verification.reference import Reference, arrays_of, run

BATCH_ELEMENTS = 1 << 27  # Of the source's tensors that are held for comparison at one time.
_CANCELLATION = 1e-2  # A result far smaller than its operands is judged against this share of them.
_CALIBRATED_ERROR = 0.1  # Rounded partial sums may cost this share of a layer's largest value, and no more.
Results = Mapping[str, Any]


class Trial:
    def __init__(self, reference: Reference, lowered: Stored, record: Record, feed: Feed, tolerance: float) -> None:
        self._reference, self._lowered, self._record, self._tolerance = reference, lowered, record, tolerance
        self._feed, self._graph = feed, reference.graph(feed)
        self._lowered_feed = self._in_lowered_layout(feed)
        self._values = {value.name: value for node in self._graph.nodes for value in node.outputs}
        self.outputs: list[Difference] = []
        self.layers: list[Difference] = []
        self.calibrated: list[Difference] = []

    def run(self) -> Trial:
        batches = list(self._batches())
        for probes in batches:
            self._compare(probes, last=probes is batches[-1])
        return self

    def _compare(self, probes: Sequence[Probe], last: bool) -> None:
        outputs, quantized = self._reference.outputs, self._record.quantized
        names = [*outputs, *(piece.name for probe in probes for piece in probe.pieces)]
        want = self._reference.run([*outputs, *(probe.tensor for probe in probes)], self._feed)
        got = run(self._lowered, "lowered model", names, self._lowered_feed)
        if quantized:
            self.outputs = [replace(each, passed=not each.fault) for each in self._judge_outputs(got, want, False)]
        else:
            self.outputs, layers = self._judge_outputs(got, want, True), self._judge(probes, got, want)
            if all(each.passed for each in layers):
                self.layers += layers
                return
        model, given = variants.cut_open(self._lowered, _source_values(probes, got, want, only_quantized=quantized))
        feed = self._lowered_feed | given
        del got
        got = run(variants.unrounded(model, self._record.calibrated), "lowered model", names, feed)
        layers = self._judge(probes, got, want)
        if self._record.calibrated:
            measured = self._judge(probes, run(model, "lowered model", names, feed), want, strictly=False)
            rounded = (each for each, exact in zip(measured, layers, strict=True) if each.moved != exact.moved)
            self.calibrated += [replace(each, passed=each.badness[1] <= _CALIBRATED_ERROR) for each in rounded]
        self.layers += layers + (self._judge_outputs(got, want, True) if quantized and last else [])

    def _batches(self) -> Iterator[list[Probe]]:
        """The probes that both models still have, in runs that fit in memory.

        A run also holds, with no layer to judge, the tensors of earlier runs that its layers read.
        """
        made = {name for node in self._lowered.skeleton.graph.node for name in node.output}
        probes = {p.tensor: p for p in self._record.probes if all(piece.name in made for piece in p.pieces)}
        batch: dict[str, Probe] = {}
        behind: dict[Value, set[str]] = {}
        elements = 0

        def given(names: set[str]) -> dict[str, Probe]:
            return {name: replace(probes[name], layer="") for name in sorted(names) if name not in batch}

        for node in self._graph.nodes:
            reads = set().union(*(behind.get(value, ()) for value in node.reads()))
            for value in node.outputs:
                behind[value] = {value.name} if value.name in probes else reads
                if value.name in probes and value.data is None:
                    if batch and elements + value.size > BATCH_ELEMENTS:
                        yield list(batch.values())
                        batch, elements = {}, 0
                    batch |= given(reads) | {value.name: probes[value.name]}
                    elements += value.size
        yield list((batch | given(set().union(*(behind.get(value, ()) for value in self._graph.outputs)))).values())

    def _judge(self, probes: Sequence[Probe], got: Results, want: Results, strictly: bool = True) -> list[Difference]:
        found = []
        for probe in filter(lambda each: each.layer, probes):
            ours, maker = (
                [piece.in_source_order(got[piece.name]) for piece in probe.pieces],
                self._values[probe.tensor].producer,
            )
            difference = self._difference(probe.tensor, probe.layer, ours, probe.parts, want, probe.step, strictly)
            if not difference.passed and maker is not None and not windows.is_window(maker) and probe.step is None:
                floor = _CANCELLATION * max((peak(want[v.name]) for v in maker.operands if v.name in want), default=0)
                pairs = list(zip(ours, probe.parts(want[probe.tensor]), strict=True))
                difference = compare(probe.tensor, probe.layer, pairs, self._tolerance, None, floor)
            found.append(difference)
        return found

    def _judge_outputs(self, got: Results, want: Results, strictly: bool) -> list[Difference]:
        found = []
        for value in self._graph.outputs:
            name, maker = value.name, value.producer

            def parts(result: Any, name: str = name) -> list[Array]:
                return arrays_of(self._in_lowered_layout({name: result})[name])

            integers = maker is not None and (maker.op == "QuantizeLinear" or maker.op.startswith("QLinear"))
            step = value.quant.scale if value.quant else 1.0 if integers else None
            found.append(
                self._difference(name, maker.name if maker else name, arrays_of(got[name]), parts, want, step, strictly)
            )
        return found

    def _difference(
        self,
        tensor: str,
        layer: str,
        ours: list[Array],
        parts: Callable[[Any], list[Array]],
        want: Results,
        step: float | None,
        strictly: bool,
    ) -> Difference:
        """`parts` cuts the source's tensor as `ours` are cut."""
        theirs = parts(want[tensor])
        if len(ours) != len(theirs) or not ours:
            ours, theirs = [np.array(len(ours))], [np.array(len(theirs))]
        difference = compare(tensor, layer, list(zip(ours, theirs, strict=True)), self._tolerance, step)
        if (
            strictly
            and not difference.passed
            and (difference.steps or 2) < 1.5
            and (ties := self._ties(tensor)) is not None
        ):
            settled = [np.where(tie, own, each) for tie, own, each in zip(parts(ties), ours, theirs, strict=True)]
            return replace(
                difference,
                passed=compare(tensor, layer, list(zip(ours, settled, strict=True)), self._tolerance, step).passed,
            )
        return difference

    def _ties(self, tensor: str) -> Array | None:
        """Where the source rounded a value halfway between two steps. A mean of a few integers often is."""
        maker = self._values[tensor].producer
        if maker is None or (grid := grid_of(maker) if maker.op.endswith("uantizeLinear") else None) is None:
            return None
        if (unrounded := maker.operands[0] if maker.op == "QuantizeLinear" else rounded_from(maker)) is None:
            return None
        steps = self._reference.run([unrounded.name], self._feed)[unrounded.name].astype(np.float32) / grid.scale
        return np.asarray(np.abs(steps % 1 - 0.5) <= self._tolerance * peak(steps))

    def _in_lowered_layout(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return to_lowered(self._lowered, to_source(self._reference.source, arrays))
        except InputError as error:
            raise VerificationError(f"the lowered model was not made from this source: {error}") from error


def _source_values(probes: Sequence[Probe], got: Results, want: Results, only_quantized: bool) -> Feed:
    """The source's tensors, in the forms that the lowered model holds them in."""
    given = {}
    for probe in probes:
        if probe.step or not only_quantized:
            for piece, part in zip(probe.pieces, probe.parts(want[probe.tensor]), strict=True):
                if part.size == (own := got[piece.name]).size:
                    given[piece.name] = piece.in_lowered_order(part, own.shape).astype(own.dtype, copy=False)
    return given
