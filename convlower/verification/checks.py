"""Which of the source's tensors are compared, and how each is read out of the lowered model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from convlower.errors import InputError, VerificationError
from convlower.graph.ir import Array, Graph, Node, Value
from convlower.graph.ops import Trait, has
from convlower.onnx_io.cutting import Cutter
from convlower.onnx_io.io_record import arrangements, to_lowered, to_source
from convlower.onnx_io.stored import StoredModel
from convlower.verification.probes import Piece, Probe, Record
from convlower.verification.stepper import Results

# Their results say little about their operands, so a fault before them may not show behind them.
_HIDING = (
    "ArgMax", "ArgMin", "Ceil", "Floor", "GlobalAveragePool", "GlobalMaxPool", "Greater", "GreaterOrEqual", "Hardmax",
    "Less", "LessOrEqual", "NonMaxSuppression", "ReduceMax", "ReduceMean", "ReduceMin", "Round", "Sign", "TopK",
)  # fmt: skip
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_Level = Mapping[str, Probe]  # One compile's probes, by tensor.


@dataclass(frozen=True)
class Check:
    tensor: str
    layer: str
    reads: Sequence[str]  # Tensors of the lowered model.
    # From those, and the source's tensor for its form, to what must equal it. None if it turns out not to be there.
    gather: Callable[[Results, Any], Any]
    is_output: bool = False
    is_anchor: bool = False  # It only gives the next layer equal operands, if it agrees. It never fails.


def output_checks(graph: Graph, source: StoredModel, lowered: StoredModel) -> list[Check]:
    rearranged = arrangements(source).keys() | arrangements(lowered).keys()

    def gather(name: str, got: Results, _: Any) -> Any:
        return rearrange({name: got[name]}, lowered, source)[name] if name in rearranged else got[name]

    makers = {value.name: value.producer.name for value in graph.outputs if value.producer}
    names = dict.fromkeys(info.name for info in source.skeleton.graph.output)
    return [Check(name, makers.get(name, name), [name], partial(gather, name), is_output=True) for name in names]


def rearrange(arrays: Mapping[str, Array], old: StoredModel, new: StoredModel) -> dict[str, Array]:
    """Inputs or outputs of one model, as the other has them."""
    try:
        return to_lowered(new, to_source(old, arrays))
    except InputError as error:
        raise VerificationError(f"the lowered model was not made from this source: {error}") from error


def layer_checks(graph: Graph, source: Cutter, lowered: Cutter, records: Sequence[Record]) -> list[Check]:
    """The probes that both models still have; and, whatever the record says, some tensors of the same name."""
    first, *later = [{probe.tensor: probe for probe in record.probes} for record in records] or [{}]
    values = (value for node in graph.nodes for value in node.outputs if value.data is None)
    computed = {value.name for value in values if value.name in source.makers}
    checks = {}
    for probe in first.values():
        reads = list(_lowered_names(probe, later))
        if probe.tensor in computed and all(name in lowered.makers for name in reads):
            gather = partial(_gather, probe, later, not later)
            checks[probe.tensor] = Check(probe.tensor, probe.layer, reads, gather)
    for value in (*_hidden(graph, lowered), *_of_changed_layers(graph, lowered)):
        if (name := value.name) in computed and name not in checks and value.producer is not None:
            checks[name] = _by_name(name, value.producer.name)
    return list(checks.values())


def anchors(graph: Graph, source: Cutter, lowered: Cutter, checks: Sequence[Check]) -> list[Check]:
    """Before each compared tensor, the nearest that both models have under one name.

    Without them a layer would be judged together with all that come before it unchanged, and share their sensitivity.
    """
    computed = {value.name for node in graph.nodes for value in node.outputs if not value.constant}
    seen = {check.tensor for check in checks}
    pending, found = [check.tensor for check in checks if check.tensor in source.makers], list[str]()
    while pending:
        for name in source.reads[source.makers[pending.pop()]]:
            if name not in seen and name in computed and name in source.makers:
                seen.add(name)
                (found if name in lowered.makers else pending).append(name)
    return [replace(_by_name(name, name), is_anchor=True) for name in found]


def _by_name(tensor: str, layer: str) -> Check:
    return Check(tensor, layer, [tensor], partial(_gather, Probe(tensor, layer, [Piece(tensor)]), [], False))


def _hidden(graph: Graph, lowered: Cutter) -> list[Value]:
    """What both models give to an operator that would hide a fault in it."""
    given = {(node.op_type, node.input[0]) for node in lowered.nodes if node.op_type in _HIDING}
    operands = [(node.op, node.operands[0]) for node in graph.nodes if node.op in _HIDING]
    return [value for op, value in operands if (op, value.name) in given and value.name in lowered.makers]


def _of_changed_layers(graph: Graph, lowered: Cutter) -> Iterator[Value]:
    """The results of float layers, where the lowered model has a tensor of that name and makes it in another way."""
    stored = {tensor.name: tensor for tensor in lowered.model.skeleton.graph.initializer}

    def differs(ours: str, theirs: Value | None) -> bool:
        if theirs is None or theirs.data is None or ours not in stored:
            return False
        data = lowered.model.array_of(stored[ours])
        return data is not theirs.data and not np.array_equal(data, theirs.data)

    for node in graph.nodes:
        if node.op in _LAYERS and node.operands[0].quant is None and node.outputs[0].name in lowered.makers:
            twin = lowered.nodes[lowered.makers[node.outputs[0].name]]
            if twin.op_type != node.op or any(map(differs, twin.input, node.inputs)):
                yield node.outputs[0]


def quantization_steps(source: Graph) -> dict[str, float]:
    """The step of each quantized tensor. That of the integers themselves is 1."""
    integers: set[str] = set()
    steps = {}
    for node in source.nodes:
        if all(value.data is not None for value in node.operands):
            continue
        moves_integers = has(node, Trait.SELECTS) and node.operands[0].name in integers
        if _gives_integers(node) or moves_integers:
            integers.update(value.name for value in node.outputs[: None if node.op == "Split" else 1])
        elif node.op == "DequantizeLinear" and (scale := node.operands[1].data) is not None and scale.size == 1:
            steps[node.outputs[0].name] = abs(float(scale.item()))
    return {name: step for name, step in steps.items() if 0 < step < np.inf} | dict.fromkeys(integers, 1.0)


def _gives_integers(node: Node) -> bool:
    rounds = node.op == "QuantizeLinear" or node.op.startswith("QLinear") or (node.op == "QGemm" and node.input(8))
    dtype = node.outputs[0].dtype if node.outputs else None
    return bool(rounds) and (dtype is None or dtype.kind in "iu")


def _traced(name: str, level: _Level) -> Probe:
    """Where a later compile put a tensor. One that it did not rewrite has kept its name."""
    return level.get(name) or Probe(name, "", [Piece(name)])


def _lowered_names(probe: Probe, later: Sequence[_Level]) -> Iterator[str]:
    for piece in probe.pieces:
        yield from _lowered_names(_traced(piece.name, later[0]), later[1:]) if later else [piece.name]


class _Misfit(Exception):
    """The pieces do not make a tensor of the shape that they should."""


def _gather(probe: Probe, later: Sequence[_Level], must_fit: bool, got: Results, want: Any) -> Array | None:
    """The lowered tensor in the source's form. What the lowered model does not hold is filled in from `want`."""
    try:
        if not isinstance(want, np.ndarray):
            raise _Misfit
        if probe.channels is None:
            return _joined(probe, later, got, want)
        if want.ndim < 2 or max(probe.channels, default=0) >= want.shape[1]:
            raise _Misfit
        whole = want.copy()
        whole[:, list(probe.channels)] = _joined(probe, later, got, want[:, list(probe.channels)])
        return whole
    except _Misfit:
        if must_fit:
            raise VerificationError(
                f"the lowered model was not made from this source, or first diverges at {probe.layer} "
                f"(tensor {probe.tensor!r}): it differs in shape or type"
            ) from None
        return None


def _joined(probe: Probe, later: Sequence[_Level], got: Results, like: Array | None) -> Array:
    """The pieces, put together. Without a tensor to be `like`, they must make up a whole one."""
    boxes = [_box(piece, later, got) for piece in probe.pieces]
    if like is not None and like.dtype.kind in "iu" and probe.zero is not None and probe.step:
        with np.errstate(all="ignore"):
            boxes = [(np.rint(box / probe.step) + probe.zero).astype(like.dtype) for box in boxes]
    ends = [piece.end if piece.shape is not None else box.shape for piece, box in zip(probe.pieces, boxes, strict=True)]
    if len({len(end) for end in ends}) > 1:
        raise _Misfit
    extent = tuple(map(max, zip(*ends, strict=True)))
    shape, dtype = (extent, boxes[0].dtype) if like is None else (like.shape, like.dtype)
    if len(extent) != len(shape) or np.greater(extent, shape).any() or any(b.dtype.kind != dtype.kind for b in boxes):
        raise _Misfit
    if boxes[0].shape == shape:
        return boxes[0]
    complete = sum(box.size for box in boxes) == prod(shape)
    if not complete and (like is None or any(piece.shape is None for piece in probe.pieces)):
        raise _Misfit
    whole = np.zeros(shape, dtype) if complete or like is None else like.copy()
    for box, end in zip(boxes, ends, strict=True):
        whole[tuple(slice(stop - size, stop) for stop, size in zip(end, box.shape, strict=True))] = box
    return whole


def _box(piece: Piece, later: Sequence[_Level], got: Results) -> Array:
    if not later:
        stored = got[piece.name]
    elif (probe := _traced(piece.name, later[0])).channels is None:
        stored = _joined(probe, later[1:], got, None)
    else:
        raise _Misfit
    if not isinstance(stored, np.ndarray) or (piece.shape is not None and stored.size != prod(piece.shape)):
        raise _Misfit
    return piece.read(stored)
