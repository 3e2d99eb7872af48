"""Running a model a stretch at a time, so that its inner tensors can be seen without all being held at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from convlower.errors import VerificationError
from convlower.graph.ir import Array
from convlower.onnx_io.bodies import bodies_of, ifs_in
from convlower.onnx_io.cutting import Cutter
from convlower.onnx_io.runtime import RunError, Session
from convlower.onnx_io.stored import StoredModel

Results = dict[str, Any]  # Arrays, or sequences of them, by name.
_NODES_IN_A_SESSION = 1024  # onnxruntime takes more than linear time to load a graph.
_MAY_LACK_A_NUMPY_TYPE = ("Cast", "CastLike", "Constant", "Optional", "QuantizeLinear", "SequenceEmpty")


class Stepper:
    """Each `advance` gives the next list of `wanted` tensors, and runs just the nodes that those still need."""

    def __init__(self, cutter: Cutter, which: str, wanted: Sequence[Sequence[str]], feed: Mapping[str, Any]) -> None:
        self._cutter, self._which, self._wanted = cutter, which, iter(wanted)
        needed = cutter.between(feed, (name for names in wanted for name in names))
        self._uses = Counter(name for position in needed for name in cutter.reads[position])
        self._uses.update(name for names in wanted for name in set(names))
        self.held: Results = dict(feed)  # What later stretches will read. It may be replaced.
        self.operands: Results = {}  # What the last stretch began with.

    def advance(self) -> Results:
        cutter, wanted = self._cutter, list(dict.fromkeys(next(self._wanted)))
        stretch = cutter.between(self.held, wanted)
        self.operands = {name: self.held[name] for name in cutter.operands(stretch) if name in self.held}
        for nodes in self._sessions(stretch):
            reads = [name for position in nodes for name in cutter.reads[position]]
            self._uses.subtract(reads)
            made = [name for position in nodes for name in cutter.nodes[position].output if self._uses[name]]
            self.held |= self._run(nodes, made)
            self._drop_spent(reads)
        if stored := [name for name in wanted if name not in self.held]:
            self.held |= self._run([], stored)
        results = {name: self.held[name] for name in wanted}
        self._uses.subtract(wanted)
        self._drop_spent(wanted)
        return results

    def _sessions(self, stretch: list[int]) -> Iterator[list[int]]:
        """A long stretch in parts, cut where every tensor that crosses can be handed over as an array."""
        cutter, start, whole_until = self._cutter, 0, -1
        if len(stretch) > _NODES_IN_A_SESSION:
            last_read = {name: at for at, position in enumerate(stretch) for name in cutter.reads[position]}
            for at, position in enumerate(stretch):
                if at - start >= _NODES_IN_A_SESSION and at > whole_until:
                    yield stretch[start:at]
                    start = at
                if (node := cutter.nodes[position]).op_type in _MAY_LACK_A_NUMPY_TYPE:
                    whole_until = max(whole_until, last_read.get(node.output[0], at))
        if stretch:
            yield stretch[start:]

    def _run(self, nodes: Sequence[int], names: Sequence[str]) -> Results:
        part, feed = cut_to_run(self._cutter, nodes, names, self.held)
        return run(part, self._which, names, feed)

    def _drop_spent(self, names: Sequence[str]) -> None:
        for name in names:
            if not self._uses[name]:
                self.held.pop(name, None)


def cut_to_run(
    cutter: Cutter, nodes: Sequence[int], names: Sequence[str], known: Mapping[str, Any]
) -> tuple[StoredModel, Results]:
    """A model of these nodes that gives the named tensors, and its feed, taken from the `known` ones."""
    feed = {name: known[name] for name in cutter.operands(nodes) if name in known}
    # With sizes, onnxruntime would refuse to load a branch that is made for others, though it is not taken.
    sized = not any(ifs_in(onnx.GraphProto(node=[cutter.nodes[at] for at in nodes if bodies_of(cutter.nodes[at])])))
    inputs = [_declared(name, value, sized) for name, value in feed.items()]
    return cutter.cut(nodes, inputs, [onnx.ValueInfoProto(name=name) for name in names]), feed


def run(model: StoredModel, which: str, names: Sequence[str], feed: Mapping[str, Any], threads: int = 0) -> Results:
    try:
        return Session(model, names, threads).run(feed)
    except RunError as error:
        raise VerificationError(f"onnxruntime could not run the {which}: {error}") from error


def arrays_of(result: Any) -> list[Array]:
    """The tensors of a result, which may be a sequence."""
    return [np.asarray(each) for each in (result if isinstance(result, list) else [result])]


def holds_nan(results: Mapping[str, Any]) -> bool:
    arrays = (array for result in results.values() for array in arrays_of(result))
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)


def _declared(name: str, value: Any, sized: bool) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(next((each.dtype for each in arrays_of(value)), np.dtype(np.float32)))
    if isinstance(value, list):
        return helper.make_tensor_sequence_value_info(name, kind, None)
    return helper.make_tensor_value_info(name, kind, value.shape if sized else [None] * value.ndim)
