"""Simulating a whole model, and judging the results against onnxruntime's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convlower.errors import InputError, VerificationError
from convlower.graph.ir import UNKNOWN, Array, Graph, Node, Value
from convlower.layers import Conv, windows
from convlower.onnx_io.cutting import Cutter
from convlower.onnx_io.functions import flattened
from convlower.onnx_io.reading import modernised, read_graph
from convlower.onnx_io.stored import ModelLike, StoredModel, load_model
from convlower.onnx_io.writing import write_graph
from convlower.profile import Target, load_target
from convlower.simulator.convolution import convolve
from convlower.simulator.meter import Meter
from convlower.simulator.results import SimulatedLayer, Simulation
from convlower.simulator.segments import is_convolution, peak_elements, segments_of
from convlower.simulator.streams import Packed, read_weights
from convlower.support.files import StrPath
from convlower.verification import Difference, Inputs, variants
from convlower.verification.comparison import Comparison, Standard, peak
from convlower.verification.feeds import Feed, load_feeds, noise_feeds
from convlower.verification.memory import MAX_LIVE_BYTES
from convlower.verification.stepper import holds_nan, run

_ROUNDING = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv")
_CANCELLATION = 1e-2  # Sums far smaller than their largest product are judged against this share of it.


def simulate(
    model: ModelLike,
    target: Target | StrPath,
    *,
    weights: StrPath | bytes | None = None,
    inputs: Inputs | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
) -> Simulation:
    """Run `model` once, with every convolution computed by the dataflow of `target`, and count the work.

    `weights` is the model's .clw file. The first sample of `inputs` is used; without any, seeded noise is.
    Raises VerificationError if a result differs from onnxruntime's, or InputError.
    """
    profile = load_target(target)
    stored = variants.seeded(modernised(flattened(load_model(model))))
    graph = read_graph(stored, input_shapes)
    given = [] if inputs is None else load_feeds(inputs, graph.inputs)[:1]
    graph = _at_known_sizes(stored, graph, given)
    packed = {} if weights is None else read_weights(weights, graph)
    return _Run(stored, graph, profile, packed).simulation(given or noise_feeds(graph.inputs))


def _at_known_sizes(model: StoredModel, graph: Graph, given: Sequence[Feed]) -> Graph:
    """The graph as it is to run: for these inputs, with no dead nodes, and with pads that onnxruntime gets right."""
    shapes = {value.name: value.shape for value in graph.inputs}
    shapes |= {name: array.shape for feed in given for name, array in feed.items()}
    known = {name: shape for name, shape in shapes.items() if shape is not None and UNKNOWN not in shape}
    if symbolic := [name for name in shapes if name not in known]:
        raise InputError(f"input {symbolic[0]!r} has symbolic sizes, and counts depend on them; pass --input-shape")
    if any(value.shape != known[value.name] for value in graph.inputs):
        graph = read_graph(model, known)
    if any(windows.auto_pad(node).startswith("SAME") for node in graph.walk()):
        variants.give_explicit_pads(graph)
        graph = read_graph(model, known)
    graph.sweep()
    for node in graph.nodes:
        if inner := next((each for body in node.bodies for each in body.walk() if is_convolution(each)), None):
            raise InputError(
                f"cannot simulate {inner.op} {inner.name!r}: it is inside {node.op} {node.name!r}, "
                "and the simulator does not follow control flow"
            )
        if is_convolution(node):
            _refuse_volumes(node)
    return graph


def _refuse_volumes(node: Node) -> None:
    if (rank := len(node.operands[0].shape or ())) > 4:
        raise InputError(
            f"cannot simulate {node.name!r}: it is a {rank - 2}-D {node.op}, and the array is 2-D; "
            "compile the model first, for a target without `conv3d`, and simulate the result"
        )


class _Run:
    def __init__(self, model: StoredModel, graph: Graph, target: Target, packed: Packed) -> None:
        self._model, self._graph, self._target, self._packed = model, graph, target, packed
        self._segments, self._meter = segments_of(graph), Meter(target)
        if (live := 4 * peak_elements(graph, self._segments)) > MAX_LIVE_BYTES:
            raise InputError(
                f"the simulation would hold {live:,} bytes of activations at once, and the limit is {MAX_LIVE_BYTES:,}"
            )
        self._tolerance = Standard.of(graph).tolerance
        # One rounding tie grows into several steps further on, so such a model is judged by its layers alone.
        self._quantized = any(node.op in _ROUNDING for node in graph.walk())
        self._live: dict[Value, Any] = {}

    def simulation(self, feeds: Iterable[Feed]) -> Simulation:
        feed, expected = self._reference(feeds)
        results = {value.name: value for value in self._graph.outputs}  # Writing may rename a value.
        self._live = {value: feed.get(value.name, value.default) for value in self._graph.inputs}
        cutter = Cutter(write_graph(Graph(self._graph.nodes, self._graph.inputs, []), self._model, self._model.opset))
        convolutions: dict[Node, SimulatedLayer] = {}
        for segment in self._segments:
            self._live |= segment.run(cutter, self._live)
            convolutions |= {node: self._convolve(node) for node in segment.nodes if is_convolution(node)}
            for value in segment.spent:
                self._live.pop(value, None)
        counted = ((node, convolutions.get(node) or self._meter.traffic(node)) for node in self._graph.walk())
        layers = [timed for node, layer in counted if (timed := self._meter.timed(node, layer))]
        values = {name: self._array(value) for name, value in results.items()}
        outputs = [self._judge_output(name, values[name], expected[name]) for name in expected]
        totals = self._meter.totals(layers)
        return Simulation(self._target.name, layers, totals, self._tolerance, self._quantized, outputs, values)

    def _reference(self, feeds: Iterable[Feed]) -> tuple[Feed, dict[str, Any]]:
        """The first feed that gives no NaN, and onnxruntime's outputs for it."""
        for feed in feeds:
            outputs = run(self._model, "model", [value.name for value in self._graph.outputs], feed)
            if not holds_nan(outputs):
                return feed, outputs
        raise VerificationError("onnxruntime's own outputs hold NaN, so nothing can be compared; pass other --inputs")

    def _convolve(self, node: Node) -> SimulatedLayer:
        """Put the array's result in the place of onnxruntime's."""
        _refuse_volumes(node)  # Its rank may have been unknown until now.
        conv, (y,) = windows.describe(node), node.outputs
        assert isinstance(conv, Conv)
        if conv.dynamic:
            raise InputError(f"cannot simulate {node.name!r}: its input is empty")
        operands = [None if value is None else self._array(value) for value in node.inputs]
        computed = convolve(node, conv, operands, self._target.array, self._packed)
        if node.op == "QLinearConv":
            standard = Standard(self._tolerance, step=1)
        else:
            standard = self._on_one_scale(self._live[y], _CANCELLATION * computed.largest_product)
        difference = Comparison(y.name, node.name, computed.output, self._live[y], standard).difference
        self._live[y] = computed.output
        return self._meter.convolution(node, computed, _passed(difference, f"{node.op} {node.name!r}").error)

    def _judge_output(self, name: str, got: Any, want: Any) -> Difference:
        pairs = zip(_parts(got), _parts(want), strict=False)
        differences = (Comparison(name, name, own, each, self._on_one_scale(each)).difference for own, each in pairs)
        difference = max(differences, key=lambda each: each.badness)
        if self._quantized:
            difference = replace(difference, passed=not difference.fault)
        return _passed(difference, f"output {name!r}")

    def _on_one_scale(self, want: Array, least: float = 0) -> Standard:
        """The array does the same to every channel, so a small one shows no fault that the large ones hide."""
        return Standard(self._tolerance, floor=max(peak(want) if want.dtype.kind == "f" else 0, least))

    def _array(self, value: Value) -> Any:
        return self._live[value] if value.data is None else value.data


def _parts(output: Any) -> list[Any]:
    """A tensor, or a sequence's tensors and then their number."""
    return [*map(np.asarray, output), np.float32(len(output))] if isinstance(output, list) else [np.asarray(output)]


def _passed(difference: Difference, subject: str) -> Difference:
    if not difference.passed:
        raise VerificationError(f"the simulation differs from onnxruntime at {subject}: {difference}")
    return difference
