"""Types, shapes and constant results, one node at a time, so that shape arithmetic resolves as it is read."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from convlower.errors import ModelError
from convlower.graph.ir import UNKNOWN, Array, DType, Node, Shape, Value
from convlower.graph.ops import CONTRIB, QDQ, RANDOM
from convlower.layers import windows
from convlower.layers.quantization import quant_params
from convlower.onnx_io import limits, window_checks
from convlower.onnx_io.runtime import RunError, Session
from convlower.onnx_io.signatures import schema
from convlower.onnx_io.stored import StoredModel
from convlower.onnx_io.validation import FIRST_16_BIT_QDQ

_NEVER_FOLDED = {*RANDOM, "Dropout", "DequantizeLinear"}
_SHAPE_ELEMENTS = 64  # Only Split's list of sizes decides a shape and is longer than this.
_GROWN_ELEMENTS = 1 << 24  # Folding may not grow a constant past this.
_SIZED_BY_DATA = ("Compress", "NonZero", "Unique")  # Their results' sizes are unknown, but bounded by their operands'.
_FOLDS_PER_WEIGHT = 8  # Beyond the fixed allowance, folding may make this many times the bytes of the stored weights.
_SURE_OPSET = 21  # One that every supported onnxruntime loads.


def read_type(proto: onnx.TypeProto) -> tuple[DType | None, Shape | None]:
    tensor = proto.tensor_type
    try:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    except KeyError as error:
        raise ModelError(f"{tensor.elem_type} is not an ONNX element type") from error
    if not tensor.HasField("shape"):
        return dtype, None
    return dtype, tuple(max(d.dim_value, UNKNOWN) if d.HasField("dim_value") else UNKNOWN for d in tensor.shape.dim)


def write_type(value: Value) -> onnx.TypeProto:
    if value.dtype is None:
        return value.declared.type if value.declared is not None else onnx.TypeProto()
    shape = None if value.shape is None else [None if size == UNKNOWN else size for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


class Inference:
    def __init__(self, model: StoredModel) -> None:
        self._opset, self._imports = model.opset, list(model.skeleton.opset_import)
        self._types: dict[Hashable, list[onnx.TypeProto]] = {}
        self._results: dict[Hashable, list[Array] | None] = {}
        self._folded_bytes = 0
        stored = sum(data.nbytes for data in model.weights.values()) + model.skeleton.ByteSize()
        self._fold_limit = limits.MAX_UNPACKED_BYTES + _FOLDS_PER_WEIGHT * stored

    def describe(self, node: Node, proto: onnx.NodeProto, declared: Mapping[str, onnx.ValueInfoProto]) -> None:
        """Fill in what can be known of the node's outputs."""
        if node.op == "Constant" and not node.domain:
            _settle(node.outputs[0], _constant(node))
            return
        if node.domain and not (node.domain == CONTRIB and node.op in QDQ):
            for value in node.outputs:
                if (info := declared.get(value.name)) is not None:
                    value.declared, (value.dtype, value.shape) = info, read_type(info.type)
                    limits.check_shape(value.name, value.shape or ())
            return
        window_checks.validate(node)
        key = _signature(node, proto)
        if key not in self._types:
            self._types[key] = self._infer(node, proto)
        for value, found in zip(node.outputs, self._types[key], strict=True):
            value.dtype, value.shape = read_type(found)
            if value.dtype is None and found.WhichOneof("value"):
                value.declared = helper.make_value_info(value.name, found)
            elif value.shape is None and value.name in declared:
                # Declared sizes are often stale, but the rank is worth having.
                shape = read_type(declared[value.name].type)[1]
                value.shape = None if shape is None else (UNKNOWN,) * len(shape)
        window_checks.correct_shapes(node)
        for value in node.outputs:
            limits.check_shape(value.name, value.shape or ())
        if node.op == "DequantizeLinear" and not node.outputs[0].constant:
            node.outputs[0].quant = quant_params(node)
        for value, data in zip(node.outputs, self._fold(node, proto, key) or (), strict=False):
            _settle(value, data)

    def _infer(self, node: Node, proto: onnx.NodeProto) -> list[onnx.TypeProto]:
        found = schema(node.op, FIRST_16_BIT_QDQ if node.domain else self._opset)
        if found is None:
            raise ModelError(f"node {node.name!r}: opset {self._opset} has no operator {node.op!r}")
        if node.op == "GroupNormalization" and node.operands:
            return [write_type(node.operands[0])] * len(node.outputs)
        if any(value.dtype is None and value.declared is None for value in node.operands):
            return [onnx.TypeProto()] * len(node.outputs)
        types = {value.name: write_type(value) for value in node.reads()}
        data = {
            v.name: numpy_helper.from_array(v.data, v.name) for v in node.operands if _small(v) and v.data is not None
        }
        try:
            inferred = shape_inference.infer_node_outputs(found, proto, types, data, opset_imports=self._imports)
        except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
            raise ModelError(f"node {node.name!r} ({node.op}) is not valid: {str(error).strip()}") from error
        return [inferred.get(value.name, onnx.TypeProto()) for value in node.outputs]

    def _fold(self, node: Node, proto: onnx.NodeProto, key: Hashable) -> list[Array] | None:
        operands = node.operands
        if node.op in ("Shape", "Size") and (shape := operands[0].shape) is not None:
            sizes = shape[node.attrs.get("start", 0) : node.attrs.get("end")]
            return None if UNKNOWN in sizes else [np.array(sizes if node.op == "Shape" else np.prod(sizes), np.int64)]
        if node.op in _NEVER_FOLDED or node.bodies or not operands or any(v.data is None for v in operands):
            return None
        if node.op == "Identity":
            return [value.data for value in operands if value.data is not None]
        grown = sum(value.size for value in node.outputs)
        if grown > max(_GROWN_ELEMENTS, sum(v.size for v in operands)) or any(v.dtype is None for v in node.outputs):
            return None
        if node.op not in _SIZED_BY_DATA and any(v.shape is None or UNKNOWN in v.shape for v in node.outputs):
            return None
        if not all(map(_small, operands)):
            return self._evaluate(node, proto)
        if key not in self._results:
            self._results[key] = self._evaluate(node, proto)
        return self._results[key]

    def _evaluate(self, node: Node, proto: onnx.NodeProto) -> list[Array] | None:
        self._folded_bytes += sum(value.size * value.dtype.itemsize for value in node.outputs if value.dtype)
        limits.refuse_over(
            self._fold_limit, self._folded_bytes, f"by node {node.name!r} the model", "bytes of folded constants"
        )
        # The oldest opset with this very operator, since onnxruntime may not load the model's own.
        found = None if node.domain else schema(node.op, self._opset)
        own = [helper.make_opsetid("", max(found.since_version, min(self._opset, _SURE_OPSET)))] if found else None
        model = StoredModel(
            helper.make_model(helper.make_graph([proto], "fold", [], []), opset_imports=own or self._imports)
        )
        for value in dict.fromkeys(node.operands):
            assert value.data is not None
            model.add_initializer(value.name, value.data)
        try:
            results = Session(model, [value.name for value in node.outputs], threads=1).run({})
        except RunError:
            return None  # The node stays in the graph.
        arrays = [results[value.name] for value in node.outputs]
        return arrays if all(a.dtype == v.dtype for a, v in zip(arrays, node.outputs, strict=True)) else None


def _small(value: Value) -> bool:
    data = value.data
    if data is None or data.dtype == object:
        return False
    return data.size <= _SHAPE_ELEMENTS or (data.ndim == 1 and data.dtype == np.int64)


def _signature(node: Node, proto: onnx.NodeProto) -> Hashable:
    """Equal for nodes that must have equal output types."""
    if node.bodies or any(value.dtype is None for value in node.operands):
        return node
    # A window's weights decide no shape, and its result is only worked out here if its input is constant too.
    by_data = not windows.is_window(node) or node.operands[0].data is not None

    def contents(value: Value) -> bytes | None:
        return value.data.tobytes() if by_data and value.data is not None and _small(value) else None

    operands = tuple(value and (value.dtype, value.shape, contents(value)) for value in node.inputs)
    return node.op, tuple(a.SerializeToString() for a in proto.attribute), operands, tuple(map(bool, proto.output))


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
