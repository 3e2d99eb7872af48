"""A model as it is stored, with its large weights held beside the protobuf so that they are never copied with it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from convlower.errors import InputError, ModelError
from convlower.graph.ir import Array
from convlower.graph.ops import ONNX_DOMAINS
from convlower.onnx_io import data_file, limits, validation
from convlower.onnx_io.bodies import bodies_of, defined_in
from convlower.onnx_io.model_file import read_model_file
from convlower.support.files import StrPath, replacing, staged

ModelLike = onnx.ModelProto | StrPath

_ASSUMED_OPSET = 11
INLINE_ELEMENTS = 256
PROTOBUF_LIMIT = 2**31 - 2**20
_HELD_BESIDE = "#weights"  # The onnx checker takes a location that starts with '#' to be in memory.
_NUMPY_TYPES = {
    getattr(TensorProto, name) for name in ("FLOAT", "FLOAT16", "DOUBLE", "INT8", "UINT8", "INT16", "UINT16", "INT32")
}


@dataclass
class StoredModel:
    skeleton: onnx.ModelProto
    weights: dict[str, Array] = field(default_factory=dict)
    files: tuple[Path, ...] = ()  # Where it was read from.

    @property
    def opset(self) -> int:
        return next((entry.version for entry in self.skeleton.opset_import if entry.domain in ONNX_DOMAINS), 0)

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.skeleton.metadata_props}

    def nodes(self) -> Iterator[onnx.NodeProto]:
        """Those of its bodies too, but not those of its local functions."""
        return nested_nodes(self.skeleton.graph)

    def tensor_names(self) -> list[str]:
        """Each as often as the graph and its bodies define it."""
        return [name for graph in nested_graphs(self.skeleton.graph) for name in defined_in(graph)]

    def array_of(self, initializer: TensorProto) -> Array:
        return self.weights[initializer.name] if initializer.data_location else numpy_helper.to_array(initializer)

    def annotate(self, key: str, text: str) -> None:
        helper.set_model_props(self.skeleton, self.metadata | {key: text})

    def checked(self) -> StoredModel:
        """Itself, once nodes that an edit brought in have been found to be well formed."""
        validation.check_model(self.skeleton, self.opset)
        return self

    def fork(self) -> StoredModel:
        """A copy whose skeleton may be edited."""
        skeleton = onnx.ModelProto()
        skeleton.CopyFrom(self.skeleton)
        return StoredModel(skeleton, dict(self.weights), self.files)

    def add_initializer(self, name: str, data: Array) -> None:
        data_type = helper.np_dtype_to_tensor_dtype(data.dtype)
        initializers = self.skeleton.graph.initializer
        if data.size > INLINE_ELEMENTS and data_type in _NUMPY_TYPES:
            data_file.point(initializers.add(name=name, data_type=data_type, dims=data.shape), location=_HELD_BESIDE)
            self.weights[name] = data
        elif data_type == TensorProto.INT64:  # Rockchip's toolkit crashes on a Pad whose pads are raw bytes.
            initializers.add(name=name, data_type=data_type, dims=data.shape, int64_data=data.ravel().tolist())
        else:
            initializers.append(numpy_helper.from_array(data, name))

    def to_proto(self) -> onnx.ModelProto:
        model = self.fork().skeleton
        for tensor in self._hollow(model):
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            tensor.raw_data = self.weights[tensor.name].tobytes()
        return model

    def save(self, path: StrPath, external_data: bool = False, spare: tuple[Path, ...] = ()) -> None:
        """Write the model, with a data file where asked or where it needs one. The `spare` files are never touched."""
        path = Path(path)
        if Path(os.path.realpath(path)) in spare:
            raise InputError(f"{path} is part of the source model; choose another output path")
        size = self.skeleton.ByteSize() + sum(data.nbytes for data in self.weights.values())
        if external_data or size > PROTOBUF_LIMIT:
            self._save_with_data_file(path)
        else:
            content = self.to_proto().SerializeToString()
            with replacing(path) as file:
                file.write(content)

    def _save_with_data_file(self, path: Path) -> None:
        """The model takes its name last. Earlier data files stay, since a copy of their model may be anywhere."""
        model = self.fork().skeleton
        tensors = list(self._hollow(model))
        arrays = [self.weights[tensor.name] for tensor in tensors]
        name = data_file.name_for(path, arrays)
        data_file.point_into(name, tensors, arrays)
        with staged({path: model.SerializeToString()}):
            # Runtimes look beside the name that they are given, and a linked model has two.
            for folder in data_file.folders_of(path):
                with replacing(folder / name) as file:
                    file.writelines(data_file.content(arrays))

    def _hollow(self, model: onnx.ModelProto) -> Iterator[TensorProto]:
        """The initializers whose data is in `weights`."""
        return (tensor for tensor in model.graph.initializer if tensor.name in self.weights)


def load_model(model: ModelLike | StoredModel) -> StoredModel:
    """Read a file, or take a ModelProto apart without changing it."""
    if isinstance(model, StoredModel):
        return model
    if isinstance(model, onnx.ModelProto):
        return _take_apart(model, None, "the model")
    path = Path(model)
    return _take_apart(read_model_file(path), path, str(path))


def nested_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies_of(node).values():
            yield from nested_graphs(body)


def nested_nodes(holder: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """Its nodes, each followed by those of its bodies."""
    for node in holder.node:
        yield node
        for body in bodies_of(node).values():
            yield from nested_nodes(body)


def copy_fields(source: Any, into: Any, skip: tuple[str, ...]) -> None:
    into.MergeFrom(type(source)(**{key.name: value for key, value in source.ListFields() if key.name not in skip}))


def _take_apart(model: onnx.ModelProto, path: Path | None, label: str) -> StoredModel:
    stored, files = StoredModel(onnx.ModelProto()), [path.resolve()] if path else []
    opset = StoredModel(model).opset
    # A model made wholly of other domains' operators, as classical ML models are, need not import ONNX's own.
    nodes = nested_nodes(model.graph)
    if needs_no_opset := not opset and model.opset_import and all(n.domain not in ONNX_DOMAINS for n in nodes):
        opset = _ASSUMED_OPSET
    if not model.graph.output or not opset:
        raise ModelError(f"{label} has no {'opset' if model.graph.output else 'graph outputs'}: is it cut short?")
    limits.refuse_over(limits.MAX_NODES, len(model.graph.node), label, "nodes")
    validation.check_text(model)
    validation.check_model(model, opset)
    copy_fields(model, stored.skeleton, skip=("graph",))
    if needs_no_opset:
        stored.skeleton.opset_import.add(domain="", version=opset)
    copy_fields(model.graph, stored.skeleton.graph, skip=("initializer",))

    def read(tensor: TensorProto) -> Array:
        limits.check_shape(tensor.name, tuple(tensor.dims))
        if min(tensor.dims, default=0) < 0:
            raise ModelError(f"{label}: {tensor.name!r} has the impossible shape {list(tensor.dims)}")
        if tensor.data_type not in helper.get_all_tensor_dtypes():
            raise ModelError(f"{label}: {tensor.name!r} is of type {tensor.data_type}, which ONNX does not have")
        try:
            if tensor.data_location != TensorProto.EXTERNAL:
                return numpy_helper.to_array(tensor)
            if path is None:
                raise ModelError(f"the weights of {tensor.name!r} are in a file; pass the model's path instead")
            content, file = data_file.read(tensor, path)
            files.append(file)
            return _from_bytes(tensor, content)
        except (onnx.checker.ValidationError, ValueError, TypeError, OSError) as error:
            raise ModelError(f"{label}: cannot read the weights of {tensor.name!r}: {error}") from error

    for tensor in _inner_tensors(stored.skeleton):
        data = read(tensor)
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(data, tensor.name))
    for tensor in model.graph.initializer:
        stored.add_initializer(tensor.name, read(tensor))
    stored.files = tuple(dict.fromkeys(files))
    return stored


def _from_bytes(tensor: TensorProto, content: bytes) -> Array:
    if tensor.data_type in _NUMPY_TYPES:  # Without the two copies that passing through a protobuf makes.
        return np.frombuffer(content, helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tensor.dims)
    return numpy_helper.to_array(TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=content))


def _inner_tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    pending: list[Any] = [model.graph, *model.functions]
    while pending:
        holder = pending.pop()
        attributes = [*getattr(holder, "attribute_proto", ()), *(a for node in holder.node for a in node.attribute)]
        pending += [each.g for each in attributes if each.type == each.GRAPH]
        yield from getattr(holder, "initializer", ())
        yield from (each.t for each in attributes if each.type == each.TENSOR and not each.ref_attr_name)
        sparse = [each.sparse_tensor for each in attributes if each.type == each.SPARSE_TENSOR]
        for each in (*sparse, *getattr(holder, "sparse_initializer", ())):
            yield from (each.values, each.indices)
