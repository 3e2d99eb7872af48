"""Running a QOperator model rightly on any processor."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from convlower.onnx_io.functions import flattened
from convlower.onnx_io.qoperators import form_of
from convlower.onnx_io.stored import StoredModel

# The types of a product's input zero point, weights, weight scale and weight zero point.
_UNSIGNED_BY_SIGNED = [TensorProto.UINT8, TensorProto.INT8, TensorProto.FLOAT, TensorProto.INT8]
_WEIGHTS_AND_ZERO_POINT = (3, 5)


def unsaturated(model: StoredModel) -> StoredModel:
    """The same function with uint8 weights on uint8 inputs: without VNNI, onnxruntime overflows on int8 ones."""
    model = flattened(model).fork()
    types = {tensor.name: tensor.data_type for tensor in model.skeleton.graph.initializer}
    shifted = {}
    for node in model.nodes():
        multiplies = (form := form_of(node)) is not None and form.op in ("Conv", "Gemm", "MatMul")
        if multiplies and list(map(types.get, node.input[2:6])) == _UNSIGNED_BY_SIGNED:
            for position in _WEIGHTS_AND_ZERO_POINT:
                name = node.input[position]
                node.input[position] = shifted[name] = f"{name}#unsigned"
    for signed, unsigned in shifted.items():
        real, scale, zero = (f"{signed}#{part}" for part in ("real", "scale", "zero"))
        model.add_initializer(scale, np.ones((), np.float32))
        model.add_initializer(zero, np.full((), 128, np.uint8))
        model.skeleton.graph.node.append(helper.make_node("DequantizeLinear", [signed, scale], [real]))
        model.skeleton.graph.node.append(helper.make_node("QuantizeLinear", [real, scale, zero], [unsigned]))
    return model
