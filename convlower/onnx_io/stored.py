"""A model as it is stored, with its large weights held beside the protobuf so that they are never copied with it."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from convlower.errors import InputError, ModelError
from convlower.graph.ir import Array
from convlower.onnx_io import limits, validation
from convlower.onnx_io.streaming import model_bytes
from convlower.support.files import StrPath, replacing, staged

ModelLike = onnx.ModelProto | StrPath

INLINE_ELEMENTS = 256
PROTOBUF_LIMIT = 2**31 - 2**20
_DATA_ALIGNMENT = 4096
_HELD_BESIDE = "#weights"  # The onnx checker takes a location that starts with '#' to be in memory.
_NUMPY_TYPES = {
    getattr(TensorProto, name) for name in ("FLOAT", "FLOAT16", "DOUBLE", "INT8", "UINT8", "INT16", "UINT16", "INT32")
}
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself; fetch it with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, as PyTorch checkpoints are; export the network with torch.onnx.export",
    b"\x80\x02": "a pickle, as older PyTorch checkpoints are; export the network with torch.onnx.export",
}


@dataclass
class StoredModel:
    skeleton: onnx.ModelProto
    weights: dict[str, Array] = field(default_factory=dict)
    files: tuple[Path, ...] = ()  # Where it was read from.

    @property
    def opset(self) -> int:
        return next((entry.version for entry in self.skeleton.opset_import if entry.domain in ("", "ai.onnx")), 0)

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.skeleton.metadata_props}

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
        if data.size <= INLINE_ELEMENTS or data_type not in _NUMPY_TYPES:
            self.skeleton.graph.initializer.append(numpy_helper.from_array(data, name))
            return
        tensor = self.skeleton.graph.initializer.add(name=name, data_type=data_type, dims=data.shape)
        _point(tensor, location=_HELD_BESIDE)
        self.weights[name] = data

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
        if (final := Path(os.path.realpath(path))) in spare:
            raise InputError(f"{path} is part of the source model; choose another output path")
        size = self.skeleton.ByteSize() + sum(data.nbytes for data in self.weights.values())
        data_file = self._data_file(final) if external_data or size > PROTOBUF_LIMIT else None
        if data_file is None:
            with replacing(path) as file:
                file.writelines(model_bytes(self.skeleton, self.weights))
        else:
            model = self._pointing_at(data_file.name)
            with staged({path: model.SerializeToString()}), replacing(data_file) as file:
                for tensor in self._hollow(model):
                    file.write(bytes(-file.tell() % _DATA_ALIGNMENT))
                    file.write(np.ascontiguousarray(self.weights[tensor.name]).data)
        ours = re.compile(re.escape(final.name) + r"\.[0-9a-f]{16}\.data")
        for earlier in final.parent.iterdir():
            if ours.fullmatch(earlier.name) and earlier != data_file and earlier not in spare:
                earlier.unlink(missing_ok=True)

    def _data_file(self, model_file: Path) -> Path:
        """It is named by its content, so an earlier model keeps its own until it is itself replaced."""
        if not model_file.name.isprintable():
            raise InputError(f"a model with a data file needs a printable UTF-8 name, not {model_file.name!r}")
        digest = hashlib.sha256(self.skeleton.SerializeToString())
        for tensor in self._hollow(self.skeleton):
            digest.update(np.ascontiguousarray(self.weights[tensor.name]).data)
        return model_file.with_name(f"{model_file.name}.{digest.hexdigest()[:16]}.data")

    def _pointing_at(self, location: str) -> onnx.ModelProto:
        model, offset = self.fork().skeleton, 0
        for tensor in self._hollow(model):
            length = self.weights[tensor.name].nbytes
            _point(tensor, location=location, offset=offset, length=length)
            offset += length + -length % _DATA_ALIGNMENT
        return model

    def _hollow(self, model: onnx.ModelProto) -> Iterator[TensorProto]:
        return (tensor for tensor in model.graph.initializer if tensor.name in self.weights)


def load_model(model: ModelLike | StoredModel) -> StoredModel:
    """Read a file, or take a ModelProto apart without changing it."""
    if isinstance(model, StoredModel):
        return model
    if isinstance(model, onnx.ModelProto):
        return _take_apart(model, None, "the model")
    path = Path(model)
    try:
        if path.exists() and not path.is_file():
            raise ModelError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}; name the .onnx file")
        with path.open("rb") as file:
            head = file.read(32)
        for magic, what in _OTHER_FORMATS.items():
            if head.startswith(magic):
                raise ModelError(f"{path} is {what}")
        if not head:
            raise ModelError(f"{path} is empty")
        limits.refuse_over(2**31 - 1, path.stat().st_size, f"{path} cannot be an ONNX file: it", "bytes")
        return _take_apart(onnx.load(path, format="protobuf", load_external_data=False), path, str(path))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except DecodeError as error:
        raise ModelError(f"{path} is not an ONNX model, is cut short, or nests too deep") from error


def nested_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from nested_graphs(attribute.g)


def copy_fields(source: Any, into: Any, skip: tuple[str, ...]) -> None:
    into.MergeFrom(type(source)(**{key.name: value for key, value in source.ListFields() if key.name not in skip}))


def _take_apart(model: onnx.ModelProto, path: Path | None, label: str) -> StoredModel:
    stored, files = StoredModel(onnx.ModelProto()), [path.resolve()] if path else []
    if not model.graph.output or not (opset := StoredModel(model).opset):
        raise ModelError(f"{label} has no {'opset' if model.graph.output else 'graph outputs'}: is it cut short?")
    limits.refuse_over(limits.MAX_NODES, len(model.graph.node), label, "nodes")
    validation.check_text(model)
    validation.check_model(model, opset)
    copy_fields(model, stored.skeleton, skip=("graph",))
    copy_fields(model.graph, stored.skeleton.graph, skip=("initializer",))

    def read(tensor: TensorProto) -> Array:
        limits.check_shape(tensor.name, tuple(tensor.dims))
        if min(tensor.dims, default=0) < 0:
            raise ModelError(f"{label}: {tensor.name!r} has the impossible shape {list(tensor.dims)}")
        if tensor.data_type not in helper.get_all_tensor_dtypes():
            raise ModelError(f"{label}: {tensor.name!r} is of type {tensor.data_type}, which ONNX does not have")
        try:
            if not external_data_helper.uses_external_data(tensor):
                return numpy_helper.to_array(tensor)
            if path is None:
                raise ModelError(f"the weights of {tensor.name!r} are in a file; pass the model's path instead")
            files.append(_data_file_of(tensor, path))
            # Reading fills the tensor in, so a copy keeps the model from holding the weights as well.
            return numpy_helper.to_array(TensorProto.FromString(tensor.SerializeToString()), str(path.parent))
        except (onnx.checker.ValidationError, ValueError, TypeError, OSError) as error:
            raise ModelError(f"{label}: cannot read the weights of {tensor.name!r}: {error}") from error

    for tensor in _inner_tensors(stored.skeleton):
        data = read(tensor)
        if external_data_helper.uses_external_data(tensor):
            tensor.CopyFrom(numpy_helper.from_array(data, tensor.name))
    for tensor in model.graph.initializer:
        stored.add_initializer(tensor.name, read(tensor))
    stored.files = tuple(dict.fromkeys(files))
    return stored


def _data_file_of(tensor: TensorProto, model_file: Path) -> Path:
    """onnx refuses these too, but less plainly."""
    location = external_data_helper.ExternalDataInfo(tensor).location
    file = Path(os.path.realpath(model_file.parent / location))
    if not file.is_relative_to(model_file.parent.resolve()):
        raise ValueError(f"their file {location!r} lies outside the model's folder")
    if not file.is_file():
        raise ValueError(f"their file {location!r} is missing; it belongs beside the model")
    return file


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


def _point(tensor: TensorProto, **entries: object) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    tensor.ClearField("external_data")
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
