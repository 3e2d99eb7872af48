"""Operands that onnx's shape inference lets through and no runtime can compute with. Rewrites may assume none is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from convlower.graph.ir import UNKNOWN, Node, Shape, Value
from convlower.graph.ops import QDQ, REDUCTIONS, SOFTMAXES, is_standard
from convlower.onnx_io.validation import invalid_node

Check = Callable[[Node, Shape], str | None]
_CHECKS: dict[str, list[Check]] = {}


def validate(node: Node) -> None:
    """Call it once the node is in the working spelling, and its outputs have their shapes."""
    if node.op not in _CHECKS or not is_standard(node):
        return
    shape = node.operands[0].shape if node.operands else None
    if shape is None or node.outputs[0].dtype is None:
        return
    for check in _CHECKS[node.op]:
        if fault := check(node, shape):
            raise invalid_node(node.name, node.op, fault)


def _of(*ops: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        for op in ops:
            _CHECKS.setdefault(op, []).append(check)
        return check

    return register


def _differs(value: Value, shape: Sequence[int]) -> bool:
    if value.shape is None:
        return False
    sizes = zip(value.shape, shape, strict=False)
    return len(value.shape) != len(shape) or any(a != b and UNKNOWN not in (a, b) for a, b in sizes)


def _misfit(value: Value, shape: Shape) -> str:
    return f"{value.name!r}, of shape {value.shape}, does not suit an input of shape {shape}"


@_of(*SOFTMAXES, *REDUCTIONS, "ArgMax", "ArgMin", "Concat", "LayerNormalization", "RMSNormalization", "Slice", "Split")
@_of("Resize", "Squeeze")
def _axes(node: Node, shape: Shape) -> str | None:
    axes, rank = node.attrs.get("axes", [node.attrs["axis"]] if "axis" in node.attrs else []), len(shape)
    if not all(-rank <= axis < rank for axis in axes):
        return f"an input of shape {shape} has no axes {list(axes)}"
    return None


@_of("Transpose")
def _permutation(node: Node, shape: Shape) -> str | None:
    perm = node.attrs.get("perm")
    if perm and sorted(perm) != list(range(len(shape))):
        return f"its perm {perm} is no order of the axes of {shape}"
    return None


@_of("Reshape")
def _same_size(node: Node, shape: Shape) -> str | None:
    result = node.outputs[0].shape
    if result is not None and UNKNOWN not in (*shape, *result) and prod(shape) != prod(result):
        return f"it cannot make {result} of {shape}"
    return None


@_of("BatchNormalization", "InstanceNormalization")
def _one_for_each_channel(node: Node, shape: Shape) -> str | None:
    channels = shape[1:2] if node.attrs.get("spatial", 1) else shape[1:]
    return next((_misfit(each, shape) for each in node.operands[1:] if _differs(each, channels or (1,))), None)


@_of("InstanceNormalization", "GroupNormalization", "GlobalAveragePool", "GlobalMaxPool", "LRN")
def _has_channels(node: Node, shape: Shape) -> str | None:
    return f"an input of shape {shape} has no channels" if len(shape) < 2 else None


@_of("GroupNormalization")
def _groups(node: Node, shape: Shape) -> str | None:
    if (groups := node.attrs["num_groups"]) < 1 or max(shape[1], 0) % groups:
        return f"{groups} groups do not divide its {shape[1]} channels"
    misfits = (each for each in node.operands[1:] if _differs(each, (groups,)) and _differs(each, shape[1:2]))
    return next((_misfit(each, shape) for each in misfits), None)


@_of("PRelu", "LayerNormalization", "RMSNormalization")
def _broadcast(node: Node, shape: Shape) -> str | None:
    for each in node.operands[1:]:
        own = each.shape or ()
        sizes = zip(own[::-1], shape[::-1], strict=False)
        if len(own) > len(shape) or any(a not in (1, b) and UNKNOWN not in (a, b) for a, b in sizes):
            return _misfit(each, shape)
    return None


@_of(*QDQ)
def _quantization_parameters(node: Node, shape: Shape) -> str | None:
    (scale, *zero), axis = node.operands[1:], node.attrs.get("axis", 1)
    if scale.shape is None or UNKNOWN in scale.shape:
        return None
    if zero and _differs(zero[0], scale.shape) and (scale.size, zero[0].size) != (1, 1):
        return f"its scale has shape {scale.shape}, and its zero point {zero[0].shape}"
    if scale.data is not None and not np.isfinite(scale.data).all():
        return f"its scale {scale.name!r} is not finite"
    if scale.size == 1 and len(scale.shape) <= 1:
        return None
    if not -len(shape) <= axis < len(shape):
        return f"an input of shape {shape} has no axis {axis}"
    wanted = [shape[axis]]
    if block := node.attrs.get("block_size"):
        wanted = list(shape)
        wanted[axis] = -(-shape[axis] // block) if shape[axis] != UNKNOWN else UNKNOWN
    return _misfit(scale, shape) if _differs(scale, wanted) else None


@_of("Pad")
def _pads(node: Node, shape: Shape) -> str | None:
    if (mode := node.attrs.get("mode", "constant")) not in ("constant", "reflect", "edge", "wrap"):
        return f"its mode is {mode!r}"
    pads = node.attrs.get("pads")
    if pads is None or node.input(3):
        return None
    if len(pads) != 2 * len(shape) or any(
        size != UNKNOWN and size + min(before, after, before + after) < 0
        for size, before, after in zip(shape, pads, pads[len(shape) :], strict=False)
    ):
        return f"pads of {pads} do not suit an input of shape {shape}"
    return None


@_of("Resize")
def _scales(node: Node, shape: Shape) -> str | None:
    scales = node.attrs.get("scales", ())
    return None if all(0 < scale < np.inf for scale in scales) else f"its scales are {scales}"


@_of("DepthToSpace", "SpaceToDepth")
def _blocks(node: Node, shape: Shape) -> str | None:
    block = node.attrs["blocksize"]
    sizes, unit = (shape[1:2], block**2) if node.op == "DepthToSpace" else (shape[2:], block)
    return f"blocks of {block} do not divide {shape}" if any(max(size, 0) % unit for size in sizes) else None


@_of("Gather")
def _indices(node: Node, shape: Shape) -> str | None:
    indices, size = node.operands[1].data, shape[node.attrs.get("axis", 0)]
    if indices is not None and size != UNKNOWN and not ((-size <= indices) & (indices < size)).all():
        return f"its indices lie outside an axis of {size}"
    return None
