"""The form that the compiler takes a model in: ONNX's own operators, QDQ, no local functions, and no ancient opset."""

from __future__ import annotations

from onnx import NodeProto

from convlower.graph.ir import Counterpart, Graph
from convlower.onnx_io import fused, qoperators
from convlower.onnx_io.functions import flattened
from convlower.onnx_io.opsets import FIRST_PER_AXIS_QDQ
from convlower.onnx_io.reader import InputShapes, Replacer
from convlower.onnx_io.reading import modernised
from convlower.onnx_io.replacement import Replacement, Rule
from convlower.onnx_io.stored import StoredModel


def standardised(model: StoredModel, input_shapes: InputShapes | None = None) -> StoredModel:
    """The same function in standard form; the model itself if it is in that form. Read it with the same shapes.

    Tensors keep their names. A node that is replaced hands its name to the node that does its main work.
    """
    model = flattened(model)
    rules: list[Rule] = [fused.unfuse] if any(fused.is_fused(node, model.opset) for node in model.nodes()) else []
    if has_integers := any(map(qoperators.is_qoperator, model.nodes())):
        rules += [qoperators.computed_in_float, qoperators.moved_in_float]
    if any(node.op_type == "STFT" for node in model.nodes()):
        rules.append(_stft_of_three_axes)
    if rules:
        model = model.fork()
        Replacer(model, rules).read(input_shapes or {}, pin_batch=True)
    if has_integers and any(node.op_type == "DequantizeLinear" and node.attribute for node in model.nodes()):
        return modernised(model, FIRST_PER_AXIS_QDQ)
    return modernised(model)


def _stft_of_three_axes(new: Replacement) -> list[NodeProto] | None:
    """PyTorch leaves out a real signal's last axis. onnxruntime runs that, but ONNX does not allow it."""
    if new.node.op_type != "STFT" or new.node.domain or new.rank(0) != 2:
        return None
    signal = new.emit("Unsqueeze", new.input(0), axes=[2])
    return new.finish(new.emit_main("STFT", [signal, *new.node.input[1:]], new.node.attribute))


def mark_counterparts(graph: Graph, source: StoredModel) -> None:
    """Tell verification which tensors of `standardised(source)` the source holds as integers, and which it lacks."""
    own = {name for node in flattened(source).nodes() for name in node.output}
    for node in graph.walk():
        for value in node.outputs:
            if value.name not in own:
                held = value.quant is not None and node.operands[0].name in own
                value.counterpart = Counterpart(node.operands[0].name, quant=value.quant) if held else None
