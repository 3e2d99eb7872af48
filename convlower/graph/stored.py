"""A model as it is stored, with its large weights held beside the protobuf so that they are never copied with it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from convlower.errors import InputError, ModelError
from convlower.files import StrPath, replacing
from convlower.graph.ir import Array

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
class Stored:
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

    def fork(self) -> Stored:
        """A copy whose skeleton may be edited."""
        skeleton = onnx.ModelProto()
        skeleton.CopyFrom(self.skeleton)
        return Stored(skeleton, dict(self.weights), self.files)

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
        if path.resolve() in spare:
            raise InputError(f"{path} is part of the source model; choose another output path")
        size = self.skeleton.ByteSize() + sum(data.nbytes for data in self.weights.values())
        model = self._save_data(path) if external_data or size > PROTOBUF_LIMIT else self.to_proto()
        with replacing(path) as file:
            file.write(model.SerializeToString())
        in_use = {entry.value for tensor in self._hollow(model) for entry in tensor.external_data}
        ours = re.compile(re.escape(path.name) + r"\.[0-9a-f]{16}\.data")
        for earlier in path.resolve().parent.iterdir():
            if ours.fullmatch(earlier.name) and earlier.name not in in_use and earlier not in spare:
                earlier.unlink()

    def _save_data(self, path: Path) -> onnx.ModelProto:
        """The data file is named by its content, so an earlier model keeps its own until it is itself replaced."""
        model, digest = self.fork().skeleton, hashlib.sha256(self.skeleton.SerializeToString())
        for tensor in self._hollow(model):
            digest.update(np.ascontiguousarray(self.weights[tensor.name]).data)
        location = f"{path.name}.{digest.hexdigest()[:16]}.data"
        with replacing(path.resolve().with_name(location)) as file:
            for tensor in self._hollow(model):
                data = np.ascontiguousarray(self.weights[tensor.name])
                file.write(bytes(-file.tell() % _DATA_ALIGNMENT))
                _point(tensor, location=location, offset=file.tell(), length=data.nbytes)
                file.write(data.data)
        return model

    def _hollow(self, model: onnx.ModelProto) -> Iterator[TensorProto]:
        return (tensor for tensor in model.graph.initializer if tensor.name in self.weights)


def load_model(model: ModelLike | Stored) -> Stored:
    """Read a file, or take a ModelProto apart without changing it."""
    if isinstance(model, Stored):
        return model
    if isinstance(model, onnx.ModelProto):
        return _take_apart(model, None, "the model")
    path = Path(model)
    try:
        with path.open("rb") as file:
            head = file.read(32)
        for magic, what in _OTHER_FORMATS.items():
            if head.startswith(magic):
                raise ModelError(f"{path} is {what}")
        if not head:
            raise ModelError(f"{path} is empty")
        return _take_apart(onnx.load(path, format="protobuf", load_external_data=False), path, str(path))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except DecodeError as error:
        raise ModelError(f"{path} is not an ONNX model, or is cut short") from error


def nested_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from nested_graphs(attribute.g)


def copy_fields(source: Any, into: Any, skip: tuple[str, ...]) -> None:
    into.MergeFrom(type(source)(**{key.name: value for key, value in source.ListFields() if key.name not in skip}))


def _take_apart(model: onnx.ModelProto, path: Path | None, label: str) -> Stored:
    stored, files = Stored(onnx.ModelProto()), [path.resolve()] if path else []
    copy_fields(model, stored.skeleton, skip=("graph",))
    copy_fields(model.graph, stored.skeleton.graph, skip=("initializer",))
    if not model.graph.output or not stored.opset:
        raise ModelError(f"{label} has no {'opset' if model.graph.output else 'graph outputs'}: is it cut short?")

    def read(tensor: TensorProto) -> Array:
        try:
            if not external_data_helper.uses_external_data(tensor):
                return numpy_helper.to_array(tensor)
            if path is None:
                raise ModelError(f"the weights of {tensor.name!r} are in a file; pass the model's path instead")
            files.append((path.parent / external_data_helper.ExternalDataInfo(tensor).location).resolve())
            # Reading fills the tensor in, so a copy keeps the model from holding the weights as well.
            return numpy_helper.to_array(TensorProto.FromString(tensor.SerializeToString()), str(path.parent))
        except (onnx.checker.ValidationError, ValueError, TypeError, KeyError, OSError) as error:
            raise ModelError(f"{label}: cannot read the weights of {tensor.name!r}: {error}") from error

    for tensor in _inner_tensors(stored.skeleton):
        if external_data_helper.uses_external_data(tensor):
            tensor.CopyFrom(numpy_helper.from_array(read(tensor), tensor.name))
    for tensor in model.graph.initializer:
        if min(tensor.dims, default=0) < 0 or (data := read(tensor)).size != prod(tensor.dims):
            raise ModelError(f"{label}: {tensor.name!r} has the impossible shape {list(tensor.dims)}")
        stored.add_initializer(tensor.name, data)
    stored.files = tuple(dict.fromkeys(files))
    return stored


def _inner_tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    graphs = list(nested_graphs(model.graph))
    for graph in graphs:
        yield from graph.initializer
    for nodes in [*(graph.node for graph in graphs), *(function.node for function in model.functions)]:
        yield from (attribute.t for node in nodes for attribute in node.attribute if attribute.HasField("t"))


def _point(tensor: TensorProto, **entries: object) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    tensor.ClearField("external_data")
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
