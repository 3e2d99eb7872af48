"""A model as it is, but for the sizes that were fixed in reading it."""

from __future__ import annotations

from convlower.graph.ir import Graph
from convlower.onnx_io.inference import read_type, write_type
from convlower.onnx_io.stored import StoredModel


def with_sizes_of(graph: Graph, model: StoredModel) -> StoredModel:
    """`graph` was read from `model`. The model itself is given if its inputs have those sizes already."""
    values = {value.name: value for value in (*graph.outputs, *graph.inputs)}
    declared = [info for info in model.skeleton.graph.input if info.name in values]
    if all(read_type(info.type)[1] == values[info.name].shape for info in declared):
        return model
    pinned = model.fork()
    proto = pinned.skeleton.graph
    del proto.value_info[:]  # It may hold sizes that are no longer true.
    for info in (*proto.input, *proto.output):
        if (value := values.get(info.name)) and value.dtype is not None and value.shape is not None:
            info.type.CopyFrom(write_type(value))
    return pinned
