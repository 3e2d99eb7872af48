"""The source model as the reference: what it takes, and how onnxruntime is made to run it rightly."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from convlower.errors import VerificationError
from convlower.graph.ir import UNKNOWN, Graph, Shape, Value
from convlower.onnx_io.cutting import Cutter
from convlower.onnx_io.inference import read_type
from convlower.onnx_io.io_record import arrangements
from convlower.onnx_io.qlinear import unsaturated
from convlower.onnx_io.reading import frozen_inputs, read_graph, true_inputs
from convlower.onnx_io.runtime import would_crash
from convlower.onnx_io.stored import StoredModel
from convlower.verification import variants
from convlower.verification.feeds import Feed
from convlower.verification.memory import require_room
from convlower.verification.stepper import Results, Stepper


@dataclass(frozen=True)
class Sized:
    """The source for inputs of certain shapes: as it is run, and as a graph that knows its types and sizes."""

    cutter: Cutter
    graph: Graph


def compiled_shapes(source: StoredModel, results: Iterable[StoredModel]) -> dict[str, Shape | None]:
    """The shapes of the source's inputs, with the sizes that a result, or the parts of one, were compiled for."""
    shapes = {info.name: read_type(info.type)[1] for info in source.skeleton.graph.input}
    earlier = arrangements(source)
    for model in results:
        changed = arrangements(model)
        for info in (each for each in model.skeleton.graph.input if each.name in shapes and each.name not in earlier):
            fixed = changed[info.name].source_shape if info.name in changed else read_type(info.type)[1]
            if fixed is not None and len(own := shapes[info.name] or fixed) == len(fixed):
                sizes = zip(own, fixed, strict=True)
                shapes[info.name] = tuple(declared if declared > 0 else size or UNKNOWN for declared, size in sizes)
    return shapes


class Reference:
    def __init__(self, source: StoredModel) -> None:
        self.source = unsaturated(source)
        variants.forget_sizes_in_branches(self.source)
        self.outputs = [info.name for info in source.skeleton.graph.output]
        self._last: tuple[dict[str, Shape], Sized] | None = None

    def inputs_for(self, lowered: StoredModel) -> list[Value]:
        """The source's inputs, at the sizes that the lowered model was compiled for."""
        shapes, theirs = compiled_shapes(self.source, [lowered]), {info.name for info in lowered.skeleton.graph.input}
        wanted = [Value(info.name, read_type(info.type)[0], shapes[info.name]) for info in true_inputs(self.source)]
        return wanted + [value for value in self._inputs_with_defaults() if value.name in theirs]

    def sized_for(self, feed: Feed) -> Sized:
        return self.sized({info.name: feed[info.name].shape for info in true_inputs(self.source)})

    def sized(self, shapes: Mapping[str, Shape]) -> Sized:
        if self._last is None or self._last[0] != shapes:
            model = variants.seeded(self.source)
            graph = read_graph(model, shapes)
            variants.give_explicit_pads(graph)
            require_room(graph)
            _require_no_crash(graph)
            self._last = dict(shapes), Sized(Cutter(model), graph)
        return self._last[1]

    def results(self, feed: Feed) -> Results:
        """Its outputs, on a run of its own."""
        return Stepper(self.sized_for(feed).cutter, "source", [self.outputs], feed).advance()

    def runs_on(self, feed: Feed) -> bool:
        try:
            self.results(feed)
        except VerificationError:
            return False
        return True

    def _inputs_with_defaults(self) -> list[Value]:
        graph, values = self.source.skeleton.graph, []
        inputs = {info.name: info for info in graph.input}
        stored = [tensor for tensor in graph.initializer if tensor.name in inputs]
        frozen = set(frozen_inputs(self.source)) if stored else set()
        for tensor in stored:
            if tensor.name not in frozen:
                data = self.source.array_of(tensor)
                values.append(Value(tensor.name, data.dtype, read_type(inputs[tensor.name].type)[1], default=data))
        return values


def _require_no_crash(graph: Graph) -> None:
    if node := next(filter(would_crash, graph.walk()), None):
        raise VerificationError(
            f"onnxruntime could not run the source: it crashes on {node.name} ({node.op}), whose input is empty"
        )
