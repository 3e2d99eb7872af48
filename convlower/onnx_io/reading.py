"""From a stored model to the working graph."""

from __future__ import annotations

from typing import NoReturn

import onnx

from convlower.errors import NotLegalError
from convlower.graph.ir import Graph
from convlower.onnx_io.defaults import frozen_among, stored_shapes
from convlower.onnx_io.functions import flattened
from convlower.onnx_io.reader import FIRST_UNBATCHED_SCAN, InputShapes, Reader
from convlower.onnx_io.stored import StoredModel, load_model

OLDEST_OPSET = 11


def read_graph(model: StoredModel, input_shapes: InputShapes | None = None, pin_batch: bool = True) -> Graph:
    """Read the model with every type, shape and constant that can be known. Folded nodes stay until `sweep`."""
    return Reader(flattened(model)).read(input_shapes or {}, pin_batch)


def true_inputs(model: StoredModel) -> list[onnx.ValueInfoProto]:
    """The inputs that must be fed, since they have no initializer."""
    stored = stored_shapes(model)
    return [info for info in model.skeleton.graph.input if info.name not in stored]


def frozen_inputs(model: StoredModel) -> list[str]:
    """The inputs that are read as the constants that their defaults give: weights, biases and shape operands."""
    return frozen_among(flattened(model))


def modernised(model: StoredModel, opset: int = OLDEST_OPSET) -> StoredModel:
    """The model at `opset` or later. onnx's converter is trusted only as far as verification confirms it."""
    if model.opset >= opset:
        return model
    from onnx import version_converter

    model = flattened(model)  # The converter drops local functions.
    read_graph(model)  # A model that is not valid is told so here. onnx 1.18's converter would crash on some.
    ops = {node.op_type for node in model.nodes()}
    if "Scan" in ops and model.opset < FIRST_UNBATCHED_SCAN:
        _refuse_opset(model, opset, "its Scan has a batch axis, which the converter takes out of the model's inputs")
    try:
        return load_model(version_converter.convert_version(model.to_proto(), opset))
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError, version_converter.ConvertError) as error:
        _refuse_opset(model, opset, str(error))


def _refuse_opset(model: StoredModel, opset: int, why: str) -> NoReturn:
    raise NotLegalError(f"opset {model.opset} is too old; export at {opset} or later ({why})")
