"""From operators on integers (onnxruntime's QOperator format) to QDQ, the form that rewrites know.

QLinearConv(x, w)  ->  QuantizeLinear(Conv(DequantizeLinear(x), DequantizeLinear(w)))

Every integer tensor keeps its name and its contents. This is done before the graph is read, because no shapes can be
inferred behind onnxruntime's own operators.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper

from convlower.graph.ir import Counterpart, Graph, Names
from convlower.graph.ops import CONTRIB, Trait, ops_with
from convlower.onnx_io.reading import flattened, modernised
from convlower.onnx_io.stored import StoredModel, nested_graphs

Grid = tuple[str, str]  # The names of a scale and a zero point.
_FIRST_PER_AXIS = 13


class _Form(NamedTuple):
    """Where an operator has its parts. Each operand is followed by its grid."""

    op: str
    operands: slice
    result: int
    bias: int | None = None


_ONE, _TWO = slice(0, 3), slice(0, 6)
_FORMS = {
    ("", "QLinearConv"): _Form("Conv", _TWO, 6, bias=8),
    ("", "QLinearMatMul"): _Form("MatMul", _TWO, 6),
    (CONTRIB, "QGemm"): _Form("Gemm", _TWO, 7, bias=6),
    (CONTRIB, "QLinearConcat"): _Form("Concat", slice(2, None), 0),
    **{(CONTRIB, f"QLinear{op}"): _Form(op, _TWO, 6) for op in ("Add", "Mul")},
    **{(CONTRIB, f"QLinear{op}"): _Form(op, _ONE, 3) for op in ("AveragePool", "GlobalAveragePool")},
    **{(CONTRIB, f"QLinear{op}"): _Form(op, _ONE, 3) for op in ("LeakyRelu", "Sigmoid", "Softmax")},
}
# Each of their results is one of their inputs' elements, so rounding it again changes nothing.
_MOVES = (*ops_with(Trait.SELECTS), "Resize")


def as_qdq(model: StoredModel) -> StoredModel:
    """A copy in QDQ form, or the model itself if it has no operator on integers."""
    if not any(_form(node) for node in _nodes(model)):
        return model
    model = flattened(model).fork()
    graphs = list(nested_graphs(model.skeleton.graph))
    sizes = {tensor.name: prod(tensor.dims) for graph in graphs for tensor in graph.initializer}
    names = Names()
    for name in dict.fromkeys([*sizes, *_tensors(model), *(name for node in _nodes(model) for name in node.input)]):
        names.claim(name)
    for graph in reversed(graphs):
        nodes = _Converter(names, sizes, model.opset).converted(graph.node)
        del graph.node[:]
        graph.node.extend(nodes)
    per_axis = any(node.op_type == "DequantizeLinear" and node.attribute for node in _nodes(model))
    return modernised(model, _FIRST_PER_AXIS) if per_axis else model.checked()


def match_integers(graph: Graph, source: StoredModel) -> None:
    """Tell verification which tensors of `as_qdq(source)` the source holds as integers, and which it lacks."""
    own = _tensors(flattened(source))
    for node in graph.walk():
        for value in node.outputs:
            if value.name not in own:
                held = value.quant is not None and node.operands[0].name in own
                value.counterpart = Counterpart(node.operands[0].name, grid=value.quant) if held else None


def unsaturated(model: StoredModel) -> StoredModel:
    """The same function with uint8 weights on uint8 inputs: without VNNI, onnxruntime overflows on int8 ones."""
    model = flattened(model).fork()
    types = {tensor.name: tensor.data_type for tensor in model.skeleton.graph.initializer}
    mixed, shifted = [TensorProto.UINT8, TensorProto.INT8, TensorProto.FLOAT, TensorProto.INT8], {}
    for node in _nodes(model):
        multiplies = (form := _form(node)) is not None and form.op in ("Conv", "Gemm", "MatMul")
        if multiplies and list(map(types.get, node.input[2:6])) == mixed:
            for position in (3, 5):
                name = node.input[position]
                node.input[position] = shifted[name] = f"{name}#unsigned"
    for signed, unsigned in shifted.items():
        real, scale, zero = (f"{signed}#{part}" for part in ("real", "scale", "zero"))
        model.add_initializer(scale, np.ones((), np.float32))
        model.add_initializer(zero, np.full((), 128, np.uint8))
        model.skeleton.graph.node.append(helper.make_node("DequantizeLinear", [signed, scale], [real]))
        model.skeleton.graph.node.append(helper.make_node("QuantizeLinear", [real, scale, zero], [unsigned]))
    return model


def _nodes(model: StoredModel) -> Iterable[NodeProto]:
    holders = (*nested_graphs(model.skeleton.graph), *model.skeleton.functions)
    return (node for holder in holders for node in holder.node)


def _tensors(model: StoredModel) -> dict[str, None]:
    return dict.fromkeys(name for node in _nodes(model) for name in node.output)


def _form(node: NodeProto) -> _Form | None:
    return _FORMS.get(("" if node.domain == "ai.onnx" else node.domain, node.op_type))


class _Converter:
    def __init__(self, names: Names, sizes: dict[str, int], opset: int) -> None:
        self._names, self._sizes, self._opset = names, sizes, opset
        self._nodes: list[NodeProto] = []
        self._grids: dict[str, Grid] = {}  # Of the integer tensors that have one.
        self._reals: dict[tuple[str, Grid, int], str] = {}

    def converted(self, nodes: Iterable[NodeProto]) -> list[NodeProto]:
        for node in nodes:
            attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            inputs = [*node.input, *[""] * 9]  # Optional ones may be left off.
            if (form := _form(node)) and self._convertible(form, inputs, attrs):
                self._compute(node, form, inputs, attrs)
            elif self._moves_integers(node, inputs, attrs):
                self._move(node, inputs, attrs)
            else:
                self._nodes.append(NodeProto.FromString(node.SerializeToString()))
                if (
                    node.op_type == "QuantizeLinear"
                    and not node.domain
                    and inputs[2]
                    and self._sizes.get(inputs[1]) == 1
                ):
                    self._grids[node.output[0]] = inputs[1], inputs[2]
        return self._nodes

    def _convertible(self, form: _Form, inputs: Sequence[str], attrs: dict[str, Any]) -> bool:
        scale, zero = inputs[form.result : form.result + 2]
        typed = bool(zero) or (form.op == "Gemm" and not scale)  # The zero point gives the result's type.
        same_softmax = (attrs.get("opset", self._opset) < 13) == (self._opset < 13)
        return typed and same_softmax and not attrs.get("channels_last")

    def _compute(self, node: NodeProto, form: _Form, inputs: Sequence[str], attrs: dict[str, Any]) -> None:
        given = inputs[: max(len(node.input), form.operands.stop or 0)][form.operands]
        by_filter = {"Conv": (1, 0), "MatMul": (-2, -1), "Gemm": (0, 1 - attrs.get("transB", 0))}.get(form.op)
        operands = [
            self._real(integers, (scale, zero), by_filter[index] if by_filter else 1)
            for index, (integers, scale, zero) in enumerate(zip(given[::3], given[1::3], given[2::3], strict=False))
        ]
        if form.bias is not None and (bias := inputs[form.bias]):
            scale = self._emit("Mul", [given[1], given[4]], f"{bias}.scale")
            self._sizes[scale] = self._sizes.get(given[4], 0)
            operands.append(self._real(bias, (scale, ""), 0 if form.op == "Conv" else -1))
        attrs = {name: value for name, value in attrs.items() if name not in ("channels_last", "opset")}
        attrs |= {"beta": attrs["alpha"]} if form.op == "Gemm" and "alpha" in attrs else {}
        self._in_float(node, form.op, operands, attrs, (inputs[form.result], inputs[form.result + 1]))

    def _moves_integers(self, node: NodeProto, inputs: Sequence[str], attrs: dict[str, Any]) -> bool:
        if node.domain or node.op_type not in _MOVES or inputs[0] not in self._grids:
            return False
        interpolates = node.op_type == "Resize" and (
            attrs.get("mode", b"nearest") != b"nearest"
            or attrs.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
        )
        return not interpolates and (len(node.output) == 1 or node.op_type == "Split")

    def _move(self, node: NodeProto, inputs: Sequence[str], attrs: dict[str, Any]) -> None:
        grid, count = self._grids[inputs[0]], len(node.input) if node.op_type == "Concat" else 1
        operands = [*(self._real(each, grid, 1) for each in node.input[:count]), *node.input[count:]]
        if node.op_type == "Pad":
            operands[2:3] = [self._real_fill(inputs[2], grid) if attrs.get("mode", b"constant") == b"constant" else ""]
        self._in_float(node, node.op_type, operands, attrs, grid)

    def _real_fill(self, fill: str, grid: Grid) -> str:
        """Spelled as arithmetic, which is folded when the graph is read, as DequantizeLinear is not."""
        zero, *level = (self._emit("Cast", [x], "fill", to=TensorProto.FLOAT) for x in (grid[1], fill) if x)
        steps = self._emit("Sub" if level else "Neg", [*level, zero], "fill")
        return self._emit("Mul", [steps, grid[0]], "fill")

    def _in_float(self, node: NodeProto, op: str, operands: Sequence[str], attrs: dict[str, Any], grid: Grid) -> None:
        results = [self._names.claim(f"{each}.unrounded") if grid[0] else each for each in node.output]
        name = node.name or f"{node.op_type}_{node.output[0]}"
        self._nodes.append(helper.make_node(op, operands, results, name, **attrs))
        for result, integers in zip(results, node.output, strict=True) if grid[0] else ():
            self._nodes.append(
                helper.make_node("QuantizeLinear", [result, *grid], [integers], f"{name}/QuantizeLinear")
            )
            self._grids[integers] = grid

    def _real(self, integers: str, grid: Grid, axis: int) -> str:
        """`axis` counts only where there are several scales."""
        key = (integers, grid, axis if self._sizes.get(grid[0]) != 1 else 1)
        if key not in self._reals:
            attrs = {} if key[2] == 1 else {"axis": axis}
            self._reals[key] = self._emit(
                "DequantizeLinear", [integers, *filter(None, grid)], f"{integers}.real", **attrs
            )
        return self._reals[key]

    def _emit(self, op: str, inputs: Sequence[str], wish: str, **attrs: Any) -> str:
        result = self._names.claim(wish)
        self._nodes.append(helper.make_node(op, inputs, [result], result, **attrs))
        return result
