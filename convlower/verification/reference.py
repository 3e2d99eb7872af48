"""The source model as the reference: what it is fed, and how onnxruntime is made to run it rightly."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from convlower.device.cost import peak_memory
from convlower.errors import InputError, VerificationError
from convlower.graph.ir import UNKNOWN, Array, Graph, Shape, Value
from convlower.graph.ops import Trait, has
from convlower.onnx_io.inference import read_type
from convlower.onnx_io.io_layout import io_layouts
from convlower.onnx_io.qlinear import unsaturated
from convlower.onnx_io.reading import read_graph, true_inputs
from convlower.onnx_io.runtime import RunError, Session
from convlower.onnx_io.stored import StoredModel
from convlower.profile import Target
from convlower.verification import variants
from convlower.verification.feeds import Feed, noise_feeds, spread_over_grids

MAX_LIVE_BYTES = 8 << 30  # Of one model's activations at one moment.


def run(model: StoredModel, which: str, names: Sequence[str], feed: Feed) -> dict[str, Any]:
    try:
        return Session(model, names).run(feed)
    except RunError as error:
        raise VerificationError(f"onnxruntime could not run the {which}: {error}") from error


def arrays_of(result: Any) -> list[Array]:
    """The tensors of an output, which may be a sequence."""
    return [np.asarray(each) for each in (result if isinstance(result, list) else [result])]


class Reference:
    def __init__(self, source: StoredModel) -> None:
        self.source = unsaturated(source)
        self.outputs = [info.name for info in source.skeleton.graph.output]
        self._prepared: tuple[dict[str, Shape], StoredModel, Graph] | None = None

    def graph(self, feed: Feed) -> Graph:
        return self._prepare({name: array.shape for name, array in feed.items()})[1]

    def model(self, feed: Feed) -> StoredModel:
        return self._prepare({name: array.shape for name, array in feed.items()})[0]

    def inputs_for(self, lowered: StoredModel) -> list[Value]:
        """The source's inputs, at the sizes that the lowered model was compiled for."""
        ours, theirs = ({info.name: info for info in true_inputs(model)} for model in (self.source, lowered))
        changed, earlier, wanted = io_layouts(lowered), io_layouts(self.source), []
        for name, info in ours.items():
            dtype, shape = read_type(info.type)
            fixed = changed[name].source_shape if name in changed else read_type(theirs[name].type)[1]
            if name not in earlier and fixed is not None and len(shape or fixed) == len(fixed):
                sizes = zip(shape or fixed, fixed, strict=True)
                shape = tuple(own if own > 0 else size or UNKNOWN for own, size in sizes)
            wanted.append(Value(name, dtype, shape))
        return wanted

    def noise(self, wanted: Sequence[Value]) -> list[Feed]:
        """A feed on which the source gives numbers; two if it takes a flag, so that both branches of an If run."""
        sure = all(value.size for value in wanted)
        if sure:
            graph = self._prepare({value.name: value.shape or () for value in wanted})[1]
            sure = not any(has(node, Trait.NAN_PRONE) for node in graph.walk())
        flags = (True, False) if any(value.dtype == bool and value.size == 1 for value in wanted) else (True,)
        candidates = [noise_feeds(wanted, flag) for flag in flags]
        return [self._spread(next(feeds)) if sure else self._usable(feeds) for feeds in candidates]

    def _spread(self, noise: Feed) -> Feed:
        return spread_over_grids(noise, self.graph(noise))

    def _usable(self, feeds: Iterator[Feed]) -> Feed:
        first = next(feeds)
        for noise in chain([first], feeds):
            try:
                feed = self._spread(noise)
                results = run(self.model(feed), "source", self.outputs, feed).values()
            except (InputError, VerificationError):
                continue
            if not any(a.dtype.kind == "f" and np.isnan(a).any() for each in results for a in arrays_of(each)):
                return feed
        return first

    def _prepare(self, shapes: Mapping[str, Shape]) -> tuple[StoredModel, Graph]:
        if self._prepared is None or self._prepared[0] != shapes:
            model = variants.seeded(self.source)
            graph = read_graph(model, shapes)
            variants.give_explicit_pads(graph)
            graphs = [graph, *(body for node in graph.walk() for body in node.bodies)]
            live = 4 * max((n for each in graphs for n in peak_memory(each, Target(name="host")).values()), default=0)
            if live > MAX_LIVE_BYTES:
                raise VerificationError(
                    f"verification would hold {live:,} bytes of activations at once, and the limit is "
                    f"{MAX_LIVE_BYTES:,}; compile for a smaller --input-shape, or pass --no-verify"
                )
            self._prepared = dict(shapes), model, graph
        return self._prepared[1:]
