"""Scales for the partial sums of quantized layers that have no exact legal form, found on the user's data."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from onnx import helper

from convlower.errors import NotLegalError, VerificationError
from convlower.graph.ir import Graph, Value
from convlower.onnx_io.io_layout import to_lowered
from convlower.onnx_io.runtime import RunError, Session
from convlower.onnx_io.stored import StoredModel
from convlower.verification.feeds import Feed
from convlower.verification.variants import unrounded

_HEADROOM = 1.1  # For inputs a little beyond those seen.


def calibrate(graph: Graph, model: StoredModel, scales: Collection[Value], feeds: Sequence[Feed]) -> None:
    """Set each scale so that its range spans what the data makes of its partial sum. `model` is `graph`, written."""
    peaks = dict.fromkeys(scales, 0.0)
    roundings = [node for node in graph.nodes if node.op == "QuantizeLinear" and node.inputs[1] in peaks]
    if missed := set(scales) - {node.inputs[1] for node in roundings}:
        raise NotLegalError(f"{missed.pop().name}: partial sums inside an If, Loop or Scan cannot be calibrated")
    names = [node.operands[0].name for node in roundings]
    try:
        session = Session(_measuring(model, scales, set(names)), [f"{name}#peak" for name in names])
        for feed in feeds:
            seen = session.run(to_lowered(model, feed))
            for node, name in zip(roundings, names, strict=True):
                peaks[node.operands[1]] = max(peaks[node.operands[1]], seen[f"{name}#peak"].item())
    except RunError as error:
        raise VerificationError(f"onnxruntime could not run the lowered model to calibrate it: {error}") from error
    for node in roundings:
        scale, levels = node.operands[1], 2 ** (8 * np.dtype(node.outputs[0].dtype).itemsize - 1) - 1
        if not np.isfinite(peaks[scale]) or not any(peaks.values()):
            raise NotLegalError(f"{node.origin}: --inputs gives its partial sums no range to calibrate on")
        scale.data = np.asarray((peaks[scale] or max(peaks.values())) * _HEADROOM / levels, scale.dtype)


def _measuring(model: StoredModel, scales: Collection[Value], partial_sums: Collection[str]) -> StoredModel:
    """A copy that does not round partial sums. It takes the peak of each as soon as it is made, so none is held."""
    exact = unrounded(model, [scale.name for scale in scales])
    measuring = exact.fork()
    nodes = measuring.skeleton.graph.node
    del nodes[:]
    for node in exact.skeleton.graph.node:
        nodes.append(node)
        for name in filter(partial_sums.__contains__, node.output):
            nodes.append(helper.make_node("Abs", [name], [f"{name}#abs"]))
            nodes.append(helper.make_node("ReduceMax", [f"{name}#abs"], [f"{name}#peak"]))
    return measuring
