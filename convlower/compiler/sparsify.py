"""Lossy pruning, on request: a copy of the source with its smallest convolution weights set to zero."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from convlower.errors import Decline, InputError, VerificationError
from convlower.graph.ir import Array, Names, Node, Value
from convlower.layers import windows
from convlower.layers.filters import Scales
from convlower.layers.quantization import stored_form
from convlower.onnx_io.functions import flattened
from convlower.onnx_io.io_layout import IO_KEY
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import StoredModel, nested_graphs
from convlower.report.model import LossyPruning
from convlower.verification import Inputs
from convlower.verification.verifier import output_distances

Chooser = Callable[[Array], Array]  # From magnitudes, as `[out, in/groups, *kernel]`, to the mask of those that go.
_LEFT_SHOWN = 5


def sparsified(
    source: StoredModel, prune_below: float | None, sparsity: float | str | None
) -> tuple[StoredModel, LossyPruning]:
    """The pruned copy, and what was done. The report's `method` also names any layer that was left as it was."""
    method, choose = _method(prune_below, sparsity)
    model = flattened(source).fork()
    graph, editor = read_graph(model, pin_batch=False), _Editor(model)
    graph.sweep()
    sharing: defaultdict[tuple[Value, str, int], list[Node]] = defaultdict(list)
    for node in graph.walk():
        if (weight := windows.weight_of(node)) is not None:
            sharing[weight, node.op, node.attrs.get("group", 1)].append(node)
    total, zeroed, left = 0, 0, []
    for (weight, op, groups), layers in sharing.items():
        try:
            numbers, scales = _stored(layers[0], weight)
            pruned = _pruned(numbers, scales, choose, groups if op == "ConvTranspose" else None)
            editor.give(layers, weight, pruned)
        except Decline as decline:
            left += [f"{layer.name} ({decline})" for layer in layers]
        else:
            total, zeroed = total + numbers.size, zeroed + int(np.count_nonzero(pruned != numbers))
    if left:
        more = [f"and {len(left) - _LEFT_SHOWN} more"] * (len(left) > _LEFT_SHOWN)
        method += f"; left as they were: {', '.join(left[:_LEFT_SHOWN] + more)}"
    return _without_records(model), LossyPruning(method, total, zeroed)


def measured(original: StoredModel, pruned: StoredModel, report: LossyPruning, inputs: Inputs | None) -> LossyPruning:
    """The report with the distance of each output from the original's. It was asked for, so it never fails."""
    try:
        return replace(report, outputs=output_distances(original, pruned, inputs))
    except VerificationError:
        return report


def _method(prune_below: float | None, sparsity: float | str | None) -> tuple[str, Chooser]:
    if (prune_below is None) == (sparsity is None):
        raise InputError("give either --prune-below or --sparsity, not both")
    if prune_below is not None:
        if not 0 <= prune_below < inf:
            raise InputError(f"--prune-below must be a finite number of at least 0, not {prune_below}")
        return f"weights below {prune_below:g}", lambda magnitudes: magnitudes < np.float64(prune_below)
    text = str(sparsity).strip()
    if (pattern := re.fullmatch(r"([0-9]{1,4}):([0-9]{1,4})", text)) and 0 < int(pattern[1]) < int(pattern[2]):
        kept, run = map(int, pattern.groups())
        return f"all but the largest {kept} of every {run} input channels", partial(_all_but, kept, run)
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = inf
    if not 0 <= share < 1:
        raise InputError(
            "--sparsity must be a share of at least 0 and below 1, such as 0.5 or 50%, "
            f"or N:M with 0 < N < M, such as 2:4; not {sparsity!r}"
        )
    return f"the smallest {share * 100:g}% of each layer", partial(_smallest, share)


def _smallest(share: float, magnitudes: Array) -> Array:
    """Of equal weights, the first go."""
    flat, count = magnitudes.ravel(), round(share * magnitudes.size)
    edge = np.partition(flat, count - 1)[count - 1] if count else 0
    chosen = flat < edge
    chosen[np.flatnonzero(flat == edge)[: count - np.count_nonzero(chosen)]] = True
    return np.asarray(chosen.reshape(magnitudes.shape))


def _all_but(kept: int, run: int, magnitudes: Array) -> Array:
    """Of equal weights, the first go. A short last run keeps as many as a whole one."""
    chosen = np.zeros(magnitudes.shape, bool)
    for start in range(0, magnitudes.shape[1], run):
        order = np.argsort(magnitudes[:, start : start + run], axis=1, kind="stable")
        np.put_along_axis(chosen[:, start : start + run], order[:, :-kept], True, axis=1)
    return chosen


def _stored(layer: Node, weight: Value) -> tuple[Array, Scales | None]:
    if not weight.constant:
        raise Decline("its weights are computed at run time")
    if layer.op == "ConvInteger":
        raise Decline("ConvInteger weights have no scale to be judged by")
    numbers, scales = stored_form(weight, filter_axis=int(layer.op == "ConvTranspose"))
    if layer.op == "QLinearConv":
        scale, zero = (stored_form(value, filter_axis=0)[0] for value in layer.operands[4:6])
        scales = Scales(scale, zero)
    return numbers, scales


def _pruned(numbers: Array, scales: Scales | None, choose: Chooser, transposed_groups: int | None) -> Array:
    zero, magnitudes = np.zeros((), numbers.dtype), np.abs(numbers)
    if scales is not None:
        along_filters = (-1, *[1] * (numbers.ndim - (1 if transposed_groups is None else 2)))
        zero = scales.zero.reshape(along_filters)
        magnitudes = np.abs((numbers.astype(np.float32) - zero) * scales.scale.reshape(along_filters))
    if transposed_groups is None:
        return np.where(choose(magnitudes), zero, numbers)
    chosen = choose(windows.swap_channel_axes(magnitudes, transposed_groups))
    return np.where(windows.swap_channel_axes(chosen, transposed_groups), zero, numbers)


def _without_records(model: StoredModel) -> StoredModel:
    """What an earlier compile recorded no longer holds, apart from the layout of inputs and outputs."""
    for entry in list(model.skeleton.metadata_props):
        if entry.key.startswith("convlower.") and entry.key != IO_KEY:
            model.skeleton.metadata_props.remove(entry)
    return model


class _Editor:
    """Gives layers new weights, and leaves the old ones to whatever else reads them."""

    def __init__(self, model: StoredModel) -> None:
        self._model, self._names, graphs = model, Names(), list(nested_graphs(model.skeleton.graph))
        self._initializers = {tensor.name: tensor for tensor in model.skeleton.graph.initializer}
        self._uses = Counter(name for graph in graphs for node in graph.node for name in node.input)
        self._uses.update(info.name for graph in graphs for info in graph.output)
        for name in (*self._uses, *self._initializers):
            self._names.claim(name)
        model.skeleton.ir_version = max(model.skeleton.ir_version, 4)  # Before it, every initializer was an input.

    def give(self, layers: Sequence[Node], weight: Value, numbers: Array) -> None:
        places = [(layer, layer.inputs.index(weight)) for layer in layers]
        if weight.data is None and weight.producer is not None:
            if self._uses[weight.name] > len(layers):
                raise Decline("other operators read its dequantized weights")
            places, weight = [(weight.producer, 0)], weight.producer.operands[0]
        name = weight.name
        self._uses[name] -= len(places)
        if name in self._initializers and not self._uses[name]:
            self._model.skeleton.graph.initializer.remove(self._initializers[name])
        else:
            name = self._names.claim(f"{name}.pruned")
        self._model.add_initializer(name, numbers)
        for node, position in places:
            assert node.source is not None
            node.source.input[position] = name
