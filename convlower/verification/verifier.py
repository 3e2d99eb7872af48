"""Runs both models, and compares their outputs and the rewritten layers' own tensors.

Outputs alone can hide a fault behind an ArgMax or a global pool. A float model is run freely; if some tensor then
differs, each layer is run again on the source's own input to it, which tells a wrong layer from one that only
magnified rounding. A quantized model is always judged that way, since one rounding tie grows into several steps.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convlower.cost import peak_memory
from convlower.errors import InputError, VerificationError
from convlower.graph import windows
from convlower.graph.inference import read_type
from convlower.graph.ir import UNKNOWN, Array, Graph, Value
from convlower.graph.reading import flattened, read_graph, true_inputs
from convlower.graph.runtime import RunError, Session
from convlower.graph.stored import ModelLike, Stored, load_model
from convlower.io_layout import io_layouts, to_lowered, to_source
from convlower.profile import Target
from convlower.verification import variants
from convlower.verification.comparison import FLOAT16_TOLERANCE, FLOAT32_TOLERANCE, Difference, compare, peak
from convlower.verification.feeds import Feed, Inputs, load_feeds, noise_feeds
from convlower.verification.probes import Probe, Record

MAX_LIVE_BYTES = 8 << 30  # Of one model's activations at one moment.
MAX_SAMPLES = 4
_BATCH_ELEMENTS = 1 << 27  # Of the source's tensors that are held for comparison at one time.
_CANCELLATION = 1e-2  # A result far smaller than its operands is judged against this share of them.
_CALIBRATED_ERROR = 0.1  # Rounded partial sums may cost this share of a layer's largest value, and no more.


@dataclass(frozen=True)
class Verification:
    passed: bool
    tolerance: float
    samples: int = 0
    own_data: bool = False  # The user's inputs, and not noise.
    quantized: bool = False  # Then layers are judged, and `outputs` only reports the end-to-end difference.
    outputs: Sequence[Difference] = field(default_factory=list)
    layers: Sequence[Difference] = field(default_factory=list)
    calibrated: Sequence[Difference] = field(default_factory=list)  # The measured cost of rounded partial sums.
    message: str = ""


def verify(
    source: ModelLike | Stored,
    lowered: ModelLike | Stored,
    *,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
) -> Verification:
    """Raises VerificationError unless both models ran and agree."""
    if tolerance is not None and not 0 <= tolerance < 1:
        raise InputError(f"--tolerance must be at least 0 and below 1, not {tolerance}")
    verifier = _Verifier(load_model(source), load_model(lowered), tolerance)
    try:
        result = verifier.run(inputs)
    except VerificationError as error:
        error.verification = Verification(False, verifier.tolerance, message=str(error))
        raise
    if not result.passed:
        failure = VerificationError(result.message)
        failure.verification = result
        raise failure
    return result


class _Verifier:
    def __init__(self, source: Stored, lowered: Stored, tolerance: float | None) -> None:
        self._original, self._lowered = flattened(source), variants.seeded(lowered)
        self._record, self._tolerance = Record.read(lowered), tolerance
        self._source, self.tolerance = self._original, FLOAT32_TOLERANCE if tolerance is None else tolerance
        self._graph = Graph([], [], [])
        self._outputs = [info.name for info in source.skeleton.graph.output]

    def run(self, inputs: Inputs | None) -> Verification:
        wanted = self._wanted_inputs()
        feeds = self._noise(wanted) if inputs is None else load_feeds(inputs, wanted)[:MAX_SAMPLES]
        found: dict[str, list[Difference]] = {"outputs": [], "layers": [], "calibrated": []}
        for feed in feeds:
            self._prepare({name: array.shape for name, array in feed.items()})
            for kind, differences in self._compare(feed):
                found[kind] += differences
        outputs, layers, calibrated = (_worst_of_each(each) for each in found.values())
        quantized = any(probe.step for probe in self._record.probes)
        wrong = next((each for each in (*layers, *calibrated, *outputs) if not each.passed), None)
        message = (
            f"the lowered model first diverges at {wrong.layer} (tensor {wrong.tensor!r}): {wrong}" if wrong else ""
        )
        return Verification(
            not wrong, self.tolerance, len(feeds), inputs is not None, quantized, outputs, layers, calibrated, message
        )

    def _wanted_inputs(self) -> list[Value]:
        """The source's inputs, at the sizes that the lowered model was compiled for."""
        ours, theirs = ({info.name: info for info in true_inputs(m)} for m in (self._original, self._lowered))
        missing = set(self._outputs) - {info.name for info in self._lowered.skeleton.graph.output}
        if list(ours) != list(theirs) or missing:
            raise VerificationError(f"the models' inputs or outputs differ: {sorted(missing | (ours.keys() ^ theirs))}")
        changed, earlier, wanted = io_layouts(self._lowered), io_layouts(self._original), []
        for name, info in ours.items():
            dtype, shape = read_type(info.type)
            fixed = changed[name].source_shape if name in changed else read_type(theirs[name].type)[1]
            if name not in earlier and fixed is not None and (shape is None or len(shape) == len(fixed)):
                shape = tuple(
                    own if own > 0 else size or UNKNOWN for own, size in zip(shape or fixed, fixed, strict=True)
                )
            wanted.append(Value(name, dtype, shape))
        return wanted

    def _prepare(self, shapes: Mapping[str, Sequence[int]]) -> None:
        if self._graph.nodes and all(value.shape == tuple(shapes[value.name]) for value in self._graph.inputs):
            return
        self._source = variants.seeded(self._original)
        self._graph = read_graph(self._source, shapes)
        variants.give_explicit_pads(self._graph)
        live = 4 * max(peak_memory(self._graph, Target(name="host")).values(), default=0)
        if live > MAX_LIVE_BYTES:
            raise VerificationError(
                f"verification would hold {live:,} bytes of activations at once, and the limit is {MAX_LIVE_BYTES:,}; "
                "compile for a smaller --input-shape, or pass --no-verify"
            )
        if self._tolerance is None and any(v.dtype == np.float16 for node in self._graph.walk() for v in node.outputs):
            self.tolerance = FLOAT16_TOLERANCE

    def _noise(self, wanted: Sequence[Value]) -> list[Feed]:
        if all(value.size for value in wanted):
            self._prepare({value.name: value.shape or () for value in wanted})
        # Both ways of a flag, so that both branches of an If are run.
        flags = (True, False) if any(value.dtype == bool and value.size == 1 for value in wanted) else (True,)
        return [self._usable(noise_feeds(wanted, flag)) for flag in flags]

    def _usable(self, feeds: Iterator[Feed]) -> Feed:
        """The first feed on which the source runs without NaN. Most models have no operator that could fail."""
        first = next(feeds)
        fussy = ("Log", "Sqrt", "Pow", "Acos", "Acosh", "Asin", "Atanh", "ReduceLogSum")
        if self._graph.nodes and not any(node.op in fussy for node in self._graph.walk()):
            return first
        for feed in (first, *feeds):
            try:
                self._prepare({name: array.shape for name, array in feed.items()})
                results = _run(self._source, "source", self._outputs, feed).values()
            except (InputError, VerificationError):
                continue
            if not any(a.dtype.kind == "f" and np.isnan(a).any() for each in results for a in _arrays(each)):
                return feed
        return first

    def _compare(self, feed: Feed) -> Iterator[tuple[str, list[Difference]]]:
        lowered_feed = to_lowered(self._lowered, to_source(self._source, feed))
        for probes, last in self._batches():
            want = _run(self._source, "source", [*self._outputs, *(probe.tensor for probe in probes)], feed)
            names = [*self._outputs, *(piece.name for probe in probes for piece in probe.pieces)]
            got = _run(self._lowered, "lowered model", names, lowered_feed)
            outputs, layers = self._judge_outputs(got, want), self._judge(probes, got, want)
            quantized = any(probe.step for probe in self._record.probes)
            if quantized or not all(each.passed for each in layers):
                given = _source_values(probes, got, want, only_quantized=quantized)
                model, extra = variants.cut_open(self._lowered, given)
                got = _run(
                    variants.unrounded(model, self._record.calibrated), "lowered model", names, lowered_feed | extra
                )
                layers = self._judge(probes, got, want)
                if quantized:
                    layers += self._judge_outputs(got, want) if last else []
                    outputs = [replace(each, passed=not each.fault) for each in outputs]
                if self._record.calibrated:
                    measured = self._judge(probes, _run(model, "lowered model", names, lowered_feed | extra), want)
                    rounded = (each for each, exact in zip(measured, layers, strict=False) if each != exact)
                    yield "calibrated", [replace(each, passed=each.badness[1] <= _CALIBRATED_ERROR) for each in rounded]
            yield "layers", layers
            yield "outputs", outputs

    def _batches(self) -> Iterator[tuple[list[Probe], bool]]:
        """The probes that both models still have, in runs that fit in memory, and whether a run is the last.

        A run starts with the tensors of earlier runs that its layers read, so that those can be given too.
        """
        made = {name for node in self._lowered.skeleton.graph.node for name in node.output}
        probes = {p.tensor: p for p in self._record.probes if all(piece.name in made for piece in p.pieces)}
        batch: dict[str, Probe] = {}
        behind: dict[Value, set[str]] = {}
        elements = 0
        for node in self._graph.nodes:
            reads = set().union(*(behind.get(value, ()) for value in node.reads()))
            for value in node.outputs:
                behind[value] = {value.name} if value.name in probes else reads
                if value.name in probes and value.data is None:
                    if batch and elements + value.size > _BATCH_ELEMENTS:
                        yield list(batch.values()), False
                        batch, elements = {}, 0
                    batch |= {name: replace(probes[name], layer="") for name in sorted(reads) if name not in batch}
                    batch[value.name], elements = probes[value.name], elements + value.size
        yield list(batch.values()), True

    def _judge(self, probes: Sequence[Probe], got: Mapping[str, Array], want: Mapping[str, Array]) -> list[Difference]:
        makers = {value.name: node for node in self._graph.nodes for value in node.outputs}
        found = []
        for probe in filter(lambda each: each.layer, probes):
            expected, node = probe.expected(want[probe.tensor]), makers[probe.tensor]
            pairs = [(piece.in_source_order(got[piece.name]), piece.of(expected)) for piece in probe.pieces]
            difference = compare(probe.tensor, probe.layer, pairs, self.tolerance, probe.step)
            if not difference.passed and not windows.is_window(node):
                floor = _CANCELLATION * max((peak(want[v.name]) for v in node.operands if v.name in want), default=0)
                difference = compare(probe.tensor, probe.layer, pairs, self.tolerance, probe.step, floor)
            found.append(difference)
        return found

    def _judge_outputs(self, got: Mapping[str, Any], want: Mapping[str, Any]) -> list[Difference]:
        try:
            expected = to_lowered(self._lowered, to_source(self._source, {name: want[name] for name in self._outputs}))
        except InputError as error:
            raise VerificationError(f"the lowered model was not made from this source: {error}") from error
        found = []
        for value in self._graph.outputs:
            maker = value.producer
            integers = maker is not None and (maker.op == "QuantizeLinear" or maker.op.startswith("QLinear"))
            step = value.quant.scale if value.quant else 1.0 if integers else None
            ours, theirs = _arrays(got[value.name]), _arrays(expected[value.name])
            pairs = (
                [(np.array(len(ours)), np.array(len(theirs)))]
                if len(ours) != len(theirs) or not ours
                else zip(ours, theirs, strict=True)
            )
            found.append(compare(value.name, maker.name if maker else value.name, list(pairs), self.tolerance, step))
        return found


def _run(model: Stored, which: str, names: Sequence[str], feed: Feed) -> dict[str, Any]:
    try:
        return Session(model, names).run(feed)
    except RunError as error:
        raise VerificationError(f"onnxruntime could not run the {which}: {error}") from error


def _arrays(result: Any) -> list[Array]:
    """The tensors of an output, which may be a sequence."""
    return [np.asarray(each) for each in (result if isinstance(result, list) else [result])]


def _source_values(
    probes: Sequence[Probe], got: Mapping[str, Array], want: Mapping[str, Array], only_quantized: bool
) -> Feed:
    """The source's tensors, in the forms that the lowered model holds them in."""
    given = {}
    for probe in probes:
        expected = probe.expected(want[probe.tensor])
        for piece in probe.pieces if probe.step or not only_quantized else ():
            if piece.of(expected).size == got[piece.name].size:
                given[piece.name] = piece.in_lowered_order(expected, got[piece.name].shape).astype(
                    got[piece.name].dtype, copy=False
                )
    return given


def _worst_of_each(differences: Sequence[Difference]) -> list[Difference]:
    worst: dict[str, Difference] = {}
    for each in differences:
        worst[each.tensor] = max(worst.get(each.tensor, each), each, key=lambda one: one.badness)
    return list(worst.values())
