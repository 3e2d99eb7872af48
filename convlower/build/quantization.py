"""Keeping a quantized model in integers: what a rewrite adds is quantized again before anything reads it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from convlower.build.arithmetic import broadcast
from convlower.build.nodes import move, quantize_value
from convlower.graph.forms import Tensor, with_values
from convlower.graph.ir import Node, QuantParams, Value
from convlower.layers import Epilogue, Layer

if TYPE_CHECKING:
    from convlower.build.builder import Builder


def fake_quantize(b: Builder, x: Tensor, quant: QuantParams | None) -> Tensor:
    """QuantizeLinear and then DequantizeLinear, unless `x` is quantized so already."""
    if quant is None or x.quant == quant:
        return x
    return broadcast(b, [x], lambda values, _: quantize_value(b, values[0], quant))


def fake_quantize_early(b: Builder, x: Tensor, quant: QuantParams, is_a_move: Callable[[Node], bool]) -> Tensor:
    """`fake_quantize`, but before the moves that `x` was made with, so that they run in integers too."""

    @cache
    def quantized(value: Value) -> Value:
        node = value.producer
        if node is None or not is_a_move(node):
            return quantize_value(b, value, quant)
        return move(b, node.op, list(map(quantized, node.operands)), value.shape or (), **node.attrs)

    return with_values(x, quantized)


def apply_epilogue(b: Builder, y: Tensor, epilogue: Epilogue | None) -> Tensor:
    if epilogue is None:
        return y
    for op, attrs in epilogue.activations:
        y = b.elementwise(op, y, **attrs)
    return fake_quantize(b, y, epilogue.quant)


def partial_epilogue(b: Builder, layer: Layer) -> Epilogue | None:
    """What follows a partial result of the layer: in a quantized one, a rounding whose scale calibration finds."""
    if not layer.quantized and not b.device.target.cost.single_sums:
        return None
    if layer.epilogue is None:
        b.sink.note_inexact_sum(calibrated=False)
        return None
    return Epilogue(_to_be_calibrated(b, layer.epilogue.quant))


def finish_partial(b: Builder, y: Tensor, layer: Layer) -> Tensor:
    return apply_epilogue(b, y, partial_epilogue(b, layer))


def quantize_between_steps(b: Builder, y: Tensor, like: QuantParams | None) -> Tensor:
    """The same for the result of one step of a quantized operator that takes several."""
    return fake_quantize(b, y, like and _to_be_calibrated(b, like))


def _to_be_calibrated(b: Builder, like: QuantParams) -> QuantParams:
    """Centred, so that the zero point is known before the scale is."""
    b.sink.note_inexact_sum(calibrated=True)
    bounds, number = np.iinfo(like.dtype), b.sink.next_pending_scale()
    return QuantParams(1.0, (int(bounds.min) + int(bounds.max) + 1) // 2, like.dtype, like.domain, pending=number)
