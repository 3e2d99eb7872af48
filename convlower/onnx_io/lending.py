"""The working graph as onnx-graphsurgeon's, and back. Importing this module imports graphsurgeon.

Weights go around graphsurgeon's importer and exporter, which would hold three copies of them, stop at 2 GB, copy
them into each If branch, and damage 4-bit and float8 ones. Only those that a pass reads are copied.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper, numpy_helper
from onnx_graphsurgeon.ir.tensor import LazyValues
from onnx_graphsurgeon.logger import G_LOGGER

from convlower.graph.ir import UNKNOWN, Array, Graph, Names, Node, Value
from convlower.onnx_io.stored import StoredModel
from convlower.onnx_io.writing import write_graph


class Loan:
    """`graph` is what a pass may edit."""

    def __init__(self, source: Graph, template: StoredModel) -> None:
        _make_outputs_in_bodies(source)
        written = write_graph(source, template, template.opset)
        self._defaults = _take_defaults(written)
        with G_LOGGER.suppress():  # It prints a warning for each type that NumPy lacks.
            self.graph = gs.import_onnx(written.skeleton)
        self._lent = _tensors(self.graph)
        results = {value.name: value for node in source.walk() for value in node.outputs}
        for tensor in self._lent:
            if tensor.name in written.weights and isinstance(tensor, gs.Constant):
                tensor.values, tensor.data_location = _Borrowed(written.weights[tensor.name]), None
            elif tensor.inputs:
                _give_type(tensor, results[tensor.name])

    def returned(self) -> StoredModel:
        """The model that `graph` is now. Its nodes are unsorted: graphsurgeon's sort overflows in a deep graph."""
        self._name_apart()
        constants = dict(self._defaults)
        for tensor in _tensors(self.graph.cleanup()):
            if isinstance(tensor, gs.Constant):
                constants[tensor.name] = data_of(tensor)
                tensor.to_variable()
                tensor.dtype = tensor.shape = None  # It is exported as a bare name.
        model = StoredModel(gs.export_onnx(self.graph, do_type_check=False))
        for name, data in constants.items():
            model.add_initializer(name, data)
        return model.checked()

    def _name_apart(self) -> None:
        """graphsurgeon would merge tensors of one name. Outputs, and those that it was lent, keep theirs."""
        senior = set(map(id, (*self.graph.outputs, *self._lent)))
        tensor_names, node_names = Names(), Names()
        for tensor in sorted(_tensors(self.graph), key=lambda each: id(each) not in senior):
            tensor.name = tensor_names.claim(tensor.name)
        for node in _nodes(self.graph):
            node.name = node.name and node_names.claim(node.name)


class _Borrowed(LazyValues):  # type: ignore[misc]
    """Weights that stay the working graph's own until a pass reads them, since it may then write to them too."""

    def __init__(self, data: Array) -> None:
        self.data, self.shape, self.dtype, self.nbytes = data, data.shape, data.dtype, data.nbytes

    def load(self) -> Array:
        return self.data.copy()

    @property
    def tensor(self) -> onnx.TensorProto:
        """For a pass that exports the graph itself, as `fold_constants` does."""
        return numpy_helper.from_array(self.data)


def data_of(constant: gs.Constant) -> Array:
    """Its values, not to be written to. Asking for `values` would copy them."""
    held = constant._values
    if isinstance(held, _Borrowed):
        return held.data
    with G_LOGGER.suppress():
        return np.asarray(constant.values)


def _make_outputs_in_bodies(graph: Graph) -> None:
    """graphsurgeon loses a constant or an outer tensor that a body hands straight back."""
    for body in [body for node in graph.walk() for body in node.bodies]:
        outer = set(body.captured())
        for position, value in enumerate(body.outputs):
            if value in outer:
                copy = Value(f"{value.name}.returned", value.dtype, value.shape)
                body.nodes.append(Node("Identity", [value], [copy], name=copy.name, rule="output"))
                body.outputs[position] = copy


def _take_defaults(model: StoredModel) -> dict[str, Array]:
    """Remove the inputs' default values, which graphsurgeon would take for constants."""
    graph, defaults = model.skeleton.graph, {}
    inputs = {info.name for info in graph.input}
    for position, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name in inputs:
            defaults[tensor.name] = model.array_of(tensor)
            del graph.initializer[position]
    return defaults


def _give_type(tensor: gs.Tensor, value: Value) -> None:
    if value.dtype is not None:
        # graphsurgeon wants ONNX's own code for a type that NumPy lacks.
        tensor.dtype = value.dtype if value.dtype.isbuiltin == 1 else helper.np_dtype_to_tensor_dtype(value.dtype)
        tensor.shape = None if value.shape is None else [None if size == UNKNOWN else size for size in value.shape]


def _nodes(graph: gs.Graph) -> Iterator[gs.Node]:
    return (node for each in (graph, *graph.subgraphs(recursive=True)) for node in each.nodes)


def _tensors(graph: gs.Graph) -> list[gs.Tensor]:
    """By identity, where graphsurgeon's own list goes by name."""
    used = (tensor for node in _nodes(graph) for tensor in (*node.inputs, *node.outputs))
    return list({id(tensor): tensor for tensor in (*graph.inputs, *graph.outputs, *used) if tensor.name}.values())
