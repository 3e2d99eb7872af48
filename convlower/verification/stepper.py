"""Running a model a stretch at a time, so that its inner tensors can be seen without all being held at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from convlower.graph.ir import Array
from convlower.onnx_io.reading import needs
from convlower.onnx_io.stored import StoredModel, copy_fields
from convlower.verification.reference import arrays_of, run


class Stepper:
    """Each `advance` gives the next list of `wanted` tensors, and runs just the nodes that those still need."""

    def __init__(
        self, model: StoredModel, which: str, wanted: Sequence[Sequence[str]], feed: Mapping[str, Array]
    ) -> None:
        self._model, self._which, self._wanted = model, which, iter(wanted)
        self._nodes = list(model.skeleton.graph.node)
        self._reads = [set(filter(None, needs(node))) for node in self._nodes]
        self._makers = {name: index for index, node in enumerate(self._nodes) for name in node.output if name}
        self._uses = Counter(name for names in (*self._reads, *map(set, wanted)) for name in names)
        self._held: dict[str, Any] = dict(feed)

    def advance(self, given: Mapping[str, Array] | None = None) -> dict[str, Any]:
        """Nodes read the `given` arrays in place of the tensors of those names, which are still computed."""
        wanted, given = next(self._wanted), given or {}
        stretch = self._stretch(wanted)
        reads = [name for index in stretch for name in self._reads[index]]
        self._uses.subtract(reads)
        made = [name for index in stretch for name in self._nodes[index].output if name and self._uses[name]]
        asked = list(dict.fromkeys([*made, *(name for name in wanted if name not in self._held)]))
        feed = {name: self._held[name] for name in reads if name in self._held}
        if asked:
            model, feed = self._cut(stretch, {*reads, *asked}, feed, given)
            self._held |= run(model, self._which, asked, feed)
        results = {name: self._held[name] for name in wanted}
        self._uses.subtract(results.keys())
        self._held = {name: given.get(name, value) for name, value in self._held.items() if self._uses[name]}
        return results

    def _stretch(self, wanted: Iterable[str]) -> list[int]:
        """The nodes behind these tensors that have not run. They are struck off."""
        pending, found = list(wanted), set[int]()
        while pending:
            if (index := self._makers.get(pending.pop())) is not None:
                found.add(index)
                pending += self._reads[index]
                for name in self._nodes[index].output:
                    self._makers.pop(name, None)
        return sorted(found)

    def _cut(
        self, stretch: Sequence[int], used: set[str], feed: dict[str, Any], given: Mapping[str, Array]
    ) -> tuple[StoredModel, dict[str, Any]]:
        whole, part = self._model.skeleton, onnx.ModelProto()
        copy_fields(whole, part, skip=("graph", "metadata_props"))
        part.graph.name = whole.graph.name
        part.graph.initializer.extend(tensor for tensor in whole.graph.initializer if tensor.name in used)
        part.graph.sparse_initializer.extend(
            each for each in whole.graph.sparse_initializer if each.values.name in used
        )
        part.graph.node.extend(self._nodes[index] for index in stretch)
        stand_ins = {name: f"{name}#given" for name in given if name in used}
        for node in part.graph.node if stand_ins else ():
            node.input[:] = [stand_ins.get(name, name) for name in node.input]
        feed = feed | {stand_in: given[name] for name, stand_in in stand_ins.items()}
        part.graph.input.extend(_declared(name, value) for name, value in feed.items())
        return StoredModel(part, self._model.weights), feed


def _declared(name: str, value: Any) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(next((each.dtype for each in arrays_of(value)), np.dtype(np.float32)))
    if isinstance(value, list):
        return helper.make_tensor_sequence_value_info(name, kind, None)
    return helper.make_tensor_value_info(name, kind, value.shape)
