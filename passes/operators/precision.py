"""Keeping the steps of an expansion within float16's range, wherever the operator's own result is."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from convlower.build import Builder, Tensor
from convlower.build.floats import is_half
from convlower.errors import Decline


def can_widen(b: Builder) -> bool:
    """Whether a Cast to float32 buys any range on this device."""
    return not b.device.computes_in_half(np.dtype(np.float32)) and b.device.op_limits("Cast") is not None


def widened(b: Builder, x: Tensor) -> Tensor:
    if not is_half(b, x):
        return x
    if not can_widen(b):
        raise Decline("its steps could overflow float16, and the target has no wider type to take them in")
    return b.elementwise("Cast", x, dtype=np.dtype(np.float32), to=TensorProto.FLOAT)


def narrowed(b: Builder, y: Tensor, like: Tensor) -> Tensor:
    if y.dtype == like.dtype:
        return y
    return b.elementwise("Cast", y, dtype=np.dtype(np.float16), to=TensorProto.FLOAT16)


def saturated(b: Builder, x: Tensor, bound: float) -> Tensor:
    """For the argument of a curve that is flat past `bound`, and is to be made larger on its way there.

    An overflow would give the same flat value. So a float32 model goes without, and vendors' tools still fuse it.
    """
    return b.elementwise("Clip", x, min=-bound, max=bound) if x.dtype == np.float16 and x.quant is None else x
