"""Inputs that have a default value: which of them stay inputs, and which are frozen into constants.

Some exporters list every weight as an input too. Rewrites must know a layer's weights and a tensor's shape, so a
default that goes into either is frozen. Any other stays an input that the caller may override.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnx import NodeProto

from convlower.graph.ops import CONTRIB, ONNX_DOMAINS, QDQ, RANDOM, REDUCTIONS
from convlower.onnx_io.ordering import needs
from convlower.onnx_io.stored import StoredModel, nested_graphs

FIRST_IR_WITH_DEFAULTS = 4  # Before it every initializer had to be listed as an input, and none could be overridden.
_READS_ONLY_THE_SHAPE = ("Shape", "Size")
_ALL_BUT_THE_DATA = range(1, 16)

# The positions of weights, biases, statistics and quantization parameters.
_WEIGHTS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "PRelu", *QDQ), _ALL_BUT_THE_DATA),
    **dict.fromkeys(("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"), _ALL_BUT_THE_DATA),
    **dict.fromkeys(("BatchNormalization", "GroupNormalization", "InstanceNormalization"), _ALL_BUT_THE_DATA),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), _ALL_BUT_THE_DATA),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (1, 2, 3, 7)),  # Not the initial state.
    "DeformConv": (1, 3),
}
_CONTRIB_WEIGHTS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("FusedConv", "NhwcConv", "FusedGemm", "FusedMatMul", "BiasGelu", "FastGelu"), (1, 2)),
    **dict.fromkeys(("QGemm", "QLinearAveragePool", "QLinearGlobalAveragePool", *QDQ), _ALL_BUT_THE_DATA),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), _ALL_BUT_THE_DATA),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits"), _ALL_BUT_THE_DATA),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), (2, 3, 4)),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), (1, 2, 4, 5, 6, 7)),
}
# The positions of operands that say which axes an operator works on, or how large its result is.
_SHAPE_OPERANDS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("Expand", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile"), _ALL_BUT_THE_DATA),
    **dict.fromkeys(("Unsqueeze", "Upsample", "Col2Im", "DFT", *REDUCTIONS), _ALL_BUT_THE_DATA),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "CumProd", "CumSum", "OneHot", "TopK"), (1,)),
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "Range": (0, 1, 2),
}


def frozen_among(model: StoredModel) -> list[str]:
    """The inputs whose defaults become constants, in the model's order. Its local functions must be inlined."""
    graph = model.skeleton.graph
    stored = stored_shapes(model)
    defaulted = [info.name for info in graph.input if info.name in stored]
    if not defaulted or model.skeleton.ir_version < FIRST_IR_WITH_DEFAULTS:
        return defaulted
    flow = _Dataflow(model, stored)
    fixed = flow.sources_of(name for node in flow.nodes for name in flow.parameters(node))
    return [name for name in defaulted if name in fixed]


def stored_shapes(model: StoredModel) -> dict[str, Sequence[int]]:
    """The shape of each initializer, dense or sparse."""
    graph = model.skeleton.graph
    dense: dict[str, Sequence[int]] = {tensor.name: tensor.dims for tensor in graph.initializer}
    return dense | {tensor.values.name: tensor.dims for tensor in graph.sparse_initializer}


class _Dataflow:
    """The model's tensors by name, through all its subgraphs, whatever the order of its nodes."""

    def __init__(self, model: StoredModel, stored: Mapping[str, Sequence[int]]) -> None:
        graphs = list(nested_graphs(model.skeleton.graph))
        self.nodes = [node for graph in graphs for node in graph.node]
        self._stored = stored
        # Two branches may each define a tensor of one name.
        self._producers: defaultdict[str, list[NodeProto]] = defaultdict(list)
        results: defaultdict[str, list[str]] = defaultdict(list)
        self._operands: defaultdict[str, list[str]] = defaultdict(list)
        for node in self.nodes:
            operands = [] if node.op_type in _READS_ONLY_THE_SHAPE else list(filter(None, needs(node)))
            for result in filter(None, node.output):
                self._producers[result].append(node)
                self._operands[result] += operands
                for operand in operands:
                    results[operand].append(result)
        fed = [info.name for graph in graphs for info in graph.input if info.name not in stored]
        drawn = [name for node in self.nodes if node.op_type in RANDOM for name in node.output]
        self._activations = _reachable([*fed, *drawn], results)

    def sources_of(self, names: Iterable[str]) -> set[str]:
        """What the tensors are computed from. One that is an activation stays one, whatever is frozen."""
        return _reachable((name for name in names if name not in self._activations), self._operands)

    def parameters(self, node: NodeProto) -> Iterator[str]:
        """The operands that are the node's weights or that decide its result's shape."""
        op, inputs = node.op_type, node.input
        if node.domain == CONTRIB:
            positions = _CONTRIB_WEIGHTS.get(op, ())
            if op == "QLinearConcat":  # Every third operand is data.
                positions = [position for position in range(len(inputs)) if position % 3 != 2]
        elif node.domain in ONNX_DOMAINS:
            positions = _WEIGHTS.get(op) or _SHAPE_OPERANDS.get(op, ())
            yield from self._weights_by_context(node)
        else:
            return
        yield from (inputs[position] for position in positions if position < len(inputs))

    def _weights_by_context(self, node: NodeProto) -> Iterator[str]:
        """Weights that their position alone does not give away."""
        if len(node.input) < 2:
            return
        first, second = node.input[:2]
        if node.op_type in ("Gemm", "MatMul") and second in self._activations:
            yield first
        elif node.op_type == "Gather" and second in self._activations and len(self._stored.get(first, ())) == 2:
            yield first  # An embedding table.
        elif node.op_type == "Add":
            yield from (bias for bias, sums in ((first, second), (second, first)) if self._is_bias_of(bias, sums))

    def _is_bias_of(self, bias: str, sums: str) -> bool:
        """A fully connected layer is exported as MatMul and Add, with one bias for each column of its weights."""
        for node in self._producers.get(sums, ()):
            if node.op_type == "MatMul" and (weights := self._stored.get(node.input[-1])):
                return list(self._stored.get(bias, ())) == [weights[-1]]
        return False


def _reachable(starts: Iterable[str], edges: Mapping[str, Sequence[str]]) -> set[str]:
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
