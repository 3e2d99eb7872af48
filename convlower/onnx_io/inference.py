"""Types and shapes, one node at a time and with constants folded, so that shape arithmetic resolves as it is read."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from convlower.errors import ModelError
from convlower.graph.ir import UNKNOWN, Array, DType, Node, Shape, Value, common_shape
from convlower.graph.ops import ONNX_DOMAINS, is_standard
from convlower.layers import windows
from convlower.layers.quantization import quant_params
from convlower.onnx_io import limits, window_checks
from convlower.onnx_io.folding import Folder, is_small
from convlower.onnx_io.schemas import FIRST_16_BIT_QDQ, schema
from convlower.onnx_io.stored import StoredModel
from convlower.onnx_io.validation import invalid_node

Declarations = Callable[[], Mapping[str, onnx.ValueInfoProto]]  # Gives what a graph says of its tensors.
# onnx infers no shape for these, or at some opsets or versions none, since it defines them only by a function.
_INFERRED_AS = {"GreaterOrEqual": "Greater", "LessOrEqual": "Less"}
_SHAPED_AS_THEIR_INPUT = ("GroupNormalization", "MeanVarianceNormalization")


def read_type(proto: onnx.TypeProto) -> tuple[DType | None, Shape | None]:
    tensor = proto.tensor_type
    dtype = _numpy_type(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return dtype, None
    return dtype, tuple(max(d.dim_value, UNKNOWN) if d.HasField("dim_value") else UNKNOWN for d in tensor.shape.dim)


@cache
def _numpy_type(element_type: int) -> DType | None:
    """None where onnx 1.18 offers another type as a stand-in, as float32 for bfloat16."""
    try:
        dtype = helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError as error:
        raise ModelError(f"{element_type} is not an ONNX element type") from error
    return dtype if helper.np_dtype_to_tensor_dtype(dtype) == element_type else None


def write_type(value: Value) -> onnx.TypeProto:
    if value.dtype is None:
        return value.declared.type if value.declared is not None else onnx.TypeProto()
    shape = None if value.shape is None else [None if size == UNKNOWN else size for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


class _Inferred(NamedTuple):
    dtype: DType | None
    shape: Shape | None
    other_type: onnx.TypeProto | None  # Of a sequence or an optional.


class Inference:
    def __init__(self, model: StoredModel) -> None:
        self._foreign_imports = [entry for entry in model.skeleton.opset_import if entry.domain not in ONNX_DOMAINS]
        self._folder = Folder(model)
        # A lowered graph has thousands of nodes, and few that differ.
        self._inferred: dict[Hashable, list[_Inferred]] = {}

    def describe(self, node: Node, proto: onnx.NodeProto, declarations: Declarations, opset: int) -> None:
        """Fill in what can be known of the node's outputs."""
        if not is_standard(node):
            _take_as_declared(node, declarations())
            return
        if node.op == "Constant":
            _settle(node.outputs[0], _constant(node))
            return
        self._folder.reveal_operands(node)
        key = opset, signature_of(node, proto)
        if (inferred := self._inferred.get(key)) is None:
            inferred = self._inferred[key] = self._infer_and_check(node, proto, opset)
        for value, (dtype, shape, other_type) in zip(node.outputs, inferred, strict=True):
            value.dtype, value.shape = dtype, shape
            if other_type is not None:
                value.declared = helper.make_value_info(value.name, other_type)
            elif value.shape is None and (info := declarations().get(value.name)) is not None:
                # Declared sizes are often stale, but the rank is worth having.
                shape = read_type(info.type)[1]
                value.shape = None if shape is None else (UNKNOWN,) * len(shape)
                limits.check_shape(value.name, value.shape or ())
        if (shape := _shape_from_data(node) or self._folder.partial_sizes.result_shape(node)) is not None:
            _add_sizes(node.outputs[0], shape)
        if node.op == "Loop":
            _take_shapes_of_trips(node)
        elif node.op == "If":
            _take_shapes_of_branches(node)
        if node.op == "DequantizeLinear" and not node.outputs[0].constant:
            node.outputs[0].quant = quant_params(node)
        for value, data in zip(node.outputs, self._folder.fold(node, proto, opset, key) or (), strict=False):
            _settle(value, data)

    def _infer_and_check(self, node: Node, proto: onnx.NodeProto, opset: int) -> list[_Inferred]:
        window_checks.validate(node)
        window_shape, inferred = window_checks.result_shape(node), []
        for value, found in zip(node.outputs, self.onnx_types(node, proto, opset), strict=True):
            dtype, shape = read_type(found)
            is_other = dtype is None and found.WhichOneof("value")
            inferred.append(_Inferred(dtype, window_shape or shape, found if is_other else None))
            limits.check_shape(value.name, window_shape or shape or ())
        return inferred

    def onnx_types(self, node: Node, proto: onnx.NodeProto, opset: int) -> list[onnx.TypeProto]:
        """What onnx itself infers for the node's outputs."""
        found = schema(_INFERRED_AS.get(node.op, node.op), FIRST_16_BIT_QDQ if node.domain else opset)
        if found is None:
            raise ModelError(f"node {node.name!r}: opset {opset} has no operator {node.op!r}")
        if node.op in _SHAPED_AS_THEIR_INPUT and node.operands:
            return [write_type(node.operands[0])] * len(node.outputs)
        if any(value.dtype is None and value.declared is None for value in node.operands):
            return [onnx.TypeProto()] * len(node.outputs)
        types = {value.name: write_type(value) for value in node.reads()}
        if node.op == "STFT" and len(shape := (signal := node.operands[0]).shape or ()) == 2:  # As PyTorch writes it.
            types[signal.name] = write_type(replace(signal, shape=(*shape, 1)))
        data = {v.name: v.data for v in node.operands if v.data is not None and is_small(v.data)}
        if node.op == "Pad" and (axes := node.input(3)) is not None and axes.dtype == np.int32 and axes.name in data:
            data[axes.name] = data[axes.name].astype(np.int64)  # The schema allows int32, which inference cannot read.
        tensors = {name: numpy_helper.from_array(array, name) for name, array in data.items()}
        imports = [helper.make_opsetid("", opset), *self._foreign_imports]
        try:
            inferred = shape_inference.infer_node_outputs(found, proto, types, tensors, opset_imports=imports)
        except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
            raise invalid_node(node.name, node.op, str(error).strip()) from error
        return [inferred.get(value.name, onnx.TypeProto()) for value in node.outputs]


def _shape_from_data(node: Node) -> Shape | None:
    """Where a constant operand decides it, and onnx does not look."""
    if node.op == "MaxUnpool" and (given := node.input(2)) is not None and given.data is not None:
        return tuple(given.data.ravel().tolist())
    if node.op == "Compress" and (mask := node.operands[1].data) is not None:
        shape, axis, count = node.operands[0].shape, node.attrs.get("axis"), int(np.count_nonzero(mask))
        if axis is None:
            return (count,) if mask.size <= node.operands[0].size else None
        if shape and mask.size <= shape[axis]:
            return tuple(count if each == axis % len(shape) else size for each, size in enumerate(shape))
    return None


def _add_sizes(value: Value, shape: Shape) -> None:
    known = value.shape if value.shape is not None and len(value.shape) == len(shape) else shape
    value.shape = tuple(max(own, size, UNKNOWN) for own, size in zip(known, shape, strict=True))
    limits.check_shape(value.name, value.shape)


def _take_shapes_of_trips(loop: Node) -> None:
    """onnx gives a carried value no shape, even one that no trip changes, and a stacked one the declared sizes."""
    (body,) = loop.bodies
    for value, initial, carried in zip(loop.outputs, loop.inputs[2:], body.outputs[1:], strict=False):
        if initial is not None and (shape := common_shape(initial.shape, carried.shape)) is not None:
            value.shape = shape
    count = len(loop.inputs[2:])
    for value, element in zip(loop.outputs[count:], body.outputs[1 + count :], strict=False):
        if element.shape is not None:
            value.shape = (UNKNOWN, *element.shape)


def _take_shapes_of_branches(node: Node) -> None:
    """onnx folds no constants in a branch, and believes the sizes that it declares."""
    for value, *results in zip(node.outputs, *(body.outputs for body in node.bodies), strict=False):
        if (shape := common_shape(*(result.shape for result in results))) is not None:
            value.shape = shape


def _take_as_declared(node: Node, declared: Mapping[str, onnx.ValueInfoProto]) -> None:
    for value in node.outputs:
        if (info := declared.get(value.name)) is not None:
            value.declared, (value.dtype, value.shape) = info, read_type(info.type)
            limits.check_shape(value.name, value.shape or ())


def signature_of(node: Node, proto: onnx.NodeProto) -> Hashable:
    """Equal for nodes that must have equal output types."""
    # A window's weights decide no shape, and its result is only worked out here if its input is constant too.
    by_data = not windows.is_window(node) or node.operands[0].data is not None
    parts: list[Hashable] = [node.op, node.domain, tuple([bool(value.name) for value in node.outputs])]
    for value in node.inputs:
        if value is None:
            parts.append(None)
        elif value.dtype is None:
            return node
        elif by_data and value.data is not None and is_small(value.data):
            parts.append((value.dtype, value.shape, value.data.tobytes()))
        else:
            parts.append((value.dtype, value.shape))
    for attribute in proto.attribute[:] if node.attrs else ():
        if attribute.type == onnx.AttributeProto.GRAPH:
            return node
        parts.append(attribute.SerializeToString())
    return tuple(parts)


def _settle(value: Value, data: Array) -> None:
    value.dtype, value.shape, value.data = data.dtype, data.shape, data


def _constant(node: Node) -> Array:
    if len(node.attrs) != 1 or len(node.outputs) != 1:
        raise ModelError(f"node {node.name!r}: a Constant needs exactly one value")
    ((name, value),) = node.attrs.items()
    if isinstance(value, onnx.AttributeProto):
        value = helper.get_attribute_value(value)
    if isinstance(value, onnx.SparseTensorProto):
        return densify(value)
    kind = name.removeprefix("value_").removesuffix("s")
    return np.asarray(value, {"int": np.int64, "float": np.float32, "string": object}.get(kind))


def densify(sparse: onnx.SparseTensorProto) -> Array:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        places = tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, dense.shape)
        dense.flat[np.ravel_multi_index(places, dense.shape)] = values.reshape(len(indices))
    except (ValueError, TypeError) as error:
        raise ModelError(f"sparse tensor {sparse.values.name!r} is not valid: {error}") from error
    return dense
