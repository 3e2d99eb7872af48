"""From operators on integers (onnxruntime's QOperator format) to QDQ, the form that rewrites know.

QLinearConv(x, w)  ->  QuantizeLinear(Conv(DequantizeLinear(x), DequantizeLinear(w)))

Every integer tensor keeps its name and its contents.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from convlower.graph.ir import UNKNOWN, Value
from convlower.graph.ops import CONTRIB, Trait, ops_with
from convlower.onnx_io.replacement import Replacement, softmax_of_opset


class Form(NamedTuple):
    """Where an operator has its parts. Each quantized operand is followed by its scale and its zero point."""

    op: str
    operands: Sequence[int]  # Empty for any number of them, after the result's parameters.
    result_scale: int
    bias: int | None = None


_ONE, _TWO = (0,), (0, 3)
_FORMS = {
    ("", "QLinearConv"): Form("Conv", _TWO, 6, bias=8),
    ("", "QLinearMatMul"): Form("MatMul", _TWO, 6),
    (CONTRIB, "QLinearConv"): Form("Conv", _TWO, 6, bias=8),
    (CONTRIB, "QGemm"): Form("Gemm", _TWO, 7, bias=6),
    (CONTRIB, "QLinearConcat"): Form("Concat", (), 0),
    (CONTRIB, "QLinearWhere"): Form("Where", (1, 4), 7),
    **{(CONTRIB, f"QLinear{op}"): Form(op, _TWO, 6) for op in ("Add", "Mul")},
    **{(CONTRIB, f"QLinear{op}"): Form(op, _ONE, 3) for op in ("AveragePool", "GlobalAveragePool")},
    **{(CONTRIB, f"QLinear{op}"): Form(op, _ONE, 3) for op in ("LeakyRelu", "Sigmoid", "Softmax")},
}
# Each of their results is one of their inputs' elements, so rounding it again changes nothing.
_SELECTING = frozenset((*ops_with(Trait.SELECTS), "Resize"))


def form_of(node: NodeProto) -> Form | None:
    return _FORMS.get(("" if node.domain == "ai.onnx" else node.domain, node.op_type))


def is_qoperator(node: NodeProto) -> bool:
    return form_of(node) is not None or _is_channels_last_max_pool(node)


def computed_in_float(new: Replacement) -> list[NodeProto] | None:
    """An operator that computes on integers, between DequantizeLinear and QuantizeLinear."""
    if _is_channels_last_max_pool(new.node) or (form_of(new.node) and new.attribute("channels_last", 0)):
        return _channels_first(new)
    if (form := form_of(new.node)) is None:
        return None
    positions = form.operands or range(2, len(new.node.input), 3)
    operands = [_real_operand(new, form, position) for position in positions]
    if form.op == "Where":
        operands.insert(0, new.input(0))
    if form.bias is not None and (bias := new.optional_input(form.bias)):
        scale = new.emit("Mul", new.input(1), new.input(4))
        axis = {} if new.operand(4).size == 1 else {"axis": 0 if form.op == "Conv" else -1}
        operands.append(new.emit("DequantizeLinear", bias, scale, **axis))
    result = _in_float(new, form.op, operands)
    if form.op == "Gemm" and not new.optional_input(form.result_scale):
        return new.finish(result)
    zero = new.optional_input(form.result_scale + 1) or new.constant(0, new.dtype(*positions))
    return new.finish(new.emit("QuantizeLinear", result, new.input(form.result_scale), zero))


def moved_in_float(new: Replacement) -> list[NodeProto] | None:
    """An ONNX operator that only moves the integers of a quantized tensor, between the same pair."""
    node = new.node
    if node.domain or node.op_type not in _SELECTING or (parameters := _parameters_of(new.operand(0))) is None:
        return None
    if _interpolates(new) or (len(node.output) > 1 and node.op_type != "Split"):
        return None
    count = len(node.input) if node.op_type == "Concat" else 1
    operands = [
        *(new.emit_once("DequantizeLinear", each, *parameters) for each in node.input[:count]),
        *node.input[count:],
    ]
    if node.op_type == "Pad":
        operands[2:3] = [_real_fill(new, parameters) if new.attribute("mode", "constant") == "constant" else ""]
    first = new.emit_main(node.op_type, operands, node.attribute)
    others = [new.new_name(f"{name}.unrounded") for name in node.output[1:]]
    new.nodes[-1].output.extend(others)
    return new.finish(*(new.emit("QuantizeLinear", result, *parameters) for result in (first, *others)))


def _is_channels_last_max_pool(node: NodeProto) -> bool:
    return node.op_type == "NhwcMaxPool" and node.domain == CONTRIB


def _channels_first(new: Replacement) -> list[NodeProto]:
    """The same operator in ONNX's layout, between two Transposes. Weights are in that layout already."""
    if (rank := new.rank(0)) < 3:
        raise new.invalid("its input has no spatial axes")
    x = new.emit("Transpose", new.input(0), perm=[0, rank - 1, *range(1, rank - 1)])
    op = new.node.op_type.removeprefix("Nhwc")
    y = new.emit_main(op, [x, *new.node.input[1:]], new.attributes_except("channels_last"))
    new.nodes[-1].domain = "" if op == "MaxPool" else new.node.domain
    return new.finish(new.emit("Transpose", y, perm=[0, *range(2, rank), 1]))


def _real_operand(new: Replacement, form: Form, position: int) -> str:
    """A product's operand may have a scale for each of its filters, rows or columns."""
    axes = {"Conv": (1, 0), "MatMul": (-2, -1), "Gemm": (0, 0 if new.attribute("transB", 0) else 1)}.get(form.op)
    per_axis = axes is not None and new.operand(position + 1).size != 1
    attrs = {"axis": axes[form.operands.index(position)]} if axes and per_axis else {}
    parameters = filter(None, [new.input(position + 1), new.optional_input(position + 2)])
    return new.emit_once("DequantizeLinear", new.input(position), *parameters, **attrs)


def _in_float(new: Replacement, op: str, operands: Sequence[str]) -> str:
    if op == "Softmax":
        return softmax_of_opset(new, op, operands[0], new.attribute("axis", -1), new.attribute("opset", new.opset))
    changed: dict[str, Any] = {}
    if op == "Gemm" and (alpha := new.attribute("alpha", 1.0)) != 1:
        changed["beta"] = alpha  # QGemm's alpha scales its bias too.
    if op == "AveragePool" and new.attribute("ceil_mode", 0) and new.attribute("count_include_pad", 0):
        changed = _overhang_as_padding(new)
    return new.emit_main(op, operands, new.attributes_except("channels_last", *changed), **changed)


def _overhang_as_padding(pool: Replacement) -> dict[str, Any]:
    """QLinearAveragePool divides by its whole kernel. AveragePool does not count what `ceil_mode` lets hang over."""
    kernel = pool.attribute("kernel_shape", list[int]())
    rank, shape = len(kernel), pool.operand(0).shape
    strides, pads = pool.attribute("strides", [1] * rank), pool.attribute("pads", [0] * 2 * rank)
    sizes = shape[2:] if shape else (UNKNOWN,) * rank
    well_formed = len(sizes) == len(strides) == rank == len(pads) / 2 and min(strides, default=0) > 0
    if not well_formed or pool.attribute("auto_pad", "").startswith("SAME"):
        return {}
    ends = []
    for size, taps, stride, begin, end in zip(sizes, kernel, strides, pads[:rank], pads[rank:], strict=True):
        # This much lets in every window that `ceil_mode` adds, and none that starts past the input.
        enough = min(end + stride - 1, taps - 1)
        unread = 0 if size == UNKNOWN else (size + begin + enough - taps) % stride
        ends.append(max(enough - unread, end))
    return {"ceil_mode": 0, "auto_pad": "NOTSET", "pads": [*pads[:rank], *ends]}


def _parameters_of(integers: Value) -> tuple[str, str] | None:
    """The names of the one scale and zero point that the tensor was quantized with."""
    quantize = integers.producer
    if quantize is None or quantize.op != "QuantizeLinear" or quantize.domain or quantize.source is None:
        return None
    if quantize.input(2) is None or quantize.operands[1].size != 1:
        return None
    return quantize.source.input[1], quantize.source.input[2]


def _interpolates(new: Replacement) -> bool:
    if new.node.op_type != "Resize":
        return False
    extrapolates = new.attribute("coordinate_transformation_mode", "") == "tf_crop_and_resize"
    return extrapolates or new.attribute("mode", "nearest") != "nearest"


def _real_fill(pad: Replacement, parameters: tuple[str, str]) -> str:
    """Without a fill, a Pad on integers writes the integer 0, which is not the real 0."""
    fill = pad.optional_input(2) or pad.constant(np.zeros(()), pad.dtype(0))
    return pad.emit("DequantizeLinear", fill, *parameters)
