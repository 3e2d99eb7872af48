"""The geometry of a window node that is being read: whether it can be computed, and the sizes that it gives.

An axis of symbolic size is judged only on what holds at any size.
"""

from __future__ import annotations

from convlower.graph.ir import UNKNOWN, Node, Shape, Value
from convlower.layers import Conv, Layer, Pool
from convlower.layers.windows import LOWERABLE, auto_pad, describe, is_window, weight_of
from convlower.onnx_io import limits
from convlower.onnx_io.validation import invalid_node

_LEAST = {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}


def result_shape(node: Node) -> Shape | None:
    """The shape that runtimes give a window's result. onnx's inference errs on ceil_mode and SAME."""
    if (layer := describe(node)) is None:
        return None
    batch, channels, *sizes = _input_shape(node, layer)
    out_sizes = (out if size > 0 else UNKNOWN for size, out in zip(sizes, layer.out_shape[2:], strict=True))
    return batch, channels if isinstance(layer, Pool) else layer.out_channels, *out_sizes


def validate(node: Node) -> None:
    """Refuse geometry that the onnx checker lets through and no runtime can compute."""
    if not is_window(node):
        return
    weight = weight_of(node)
    if weight is not None and (weight.shape is None or UNKNOWN in weight.shape):
        return
    if fault := _attribute_fault(node, weight) or _layer_fault(node):
        raise invalid_node(node.name, node.op, fault)


def _input_shape(node: Node, layer: Layer) -> Shape:
    return node.operands[0].shape or (UNKNOWN,) * (len(layer.axes) + 2)


def _attribute_fault(node: Node, weight: Value | None) -> str | None:
    attrs, shape = node.attrs, node.operands[0].shape
    kernel = attrs.get("kernel_shape", ()) if weight is None else (weight.shape or ())[2:]
    rank = len(kernel)
    if not kernel or (shape is not None and len(shape) != rank + 2):
        return f"a kernel of {kernel} does not suit an input of shape {shape}"
    if attrs.get("kernel_shape", kernel) != kernel:
        return f"kernel_shape is {attrs['kernel_shape']}, but the weights' is {kernel}"
    for name, least in _LEAST.items():
        values = kernel if name == "kernel_shape" else attrs.get(name)
        count = 2 * rank if name == "pads" else rank
        if values is not None and (len(values) != count or min(values) < least):
            return f"{name} must be {count} numbers of at least {least}, not {values}"
    sizes = attrs.get("output_shape", kernel)
    if len(sizes) not in (rank, rank + 2) or min(sizes) < 1:
        return f"output_shape must be {rank} positive numbers, not {sizes}"
    if auto_pad(node) not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        return f"auto_pad is {auto_pad(node)!r}"
    if auto_pad(node) != "NOTSET" and any(attrs.get("pads", ())):
        return "it has both pads and auto_pad"
    groups = attrs.get("group", 1)
    if weight is not None and weight.shape and (groups < 1 or weight.shape[0] % groups):
        return f"{groups} groups do not divide its {weight.shape[0]} filters"
    return None


def _layer_fault(node: Node) -> str | None:
    layer = describe(node)
    assert layer is not None
    _, channels, *sizes = shape = _input_shape(node, layer)
    sized_axes = [axis for size, axis in zip(sizes, layer.axes, strict=True) if size > 0]
    limits.check_window(node.name, layer, sized_axes, node.attrs.get("pads", ()))
    if isinstance(layer, Conv):
        if not layer.in_channels * layer.out_channels:
            return "its weights are empty"
        if channels not in (UNKNOWN, layer.in_channels):
            return f"its input has {channels} channels, but its weights take {layer.in_channels}"
        bias = node.input(2) if node.op in LOWERABLE else None
        if bias is not None and bias.shape not in (None, (UNKNOWN,), (layer.out_channels,)):
            return f"its bias has shape {bias.shape}, but it has {layer.out_channels} filters"
    if any(size > 0 and out < 1 for size, out in zip(sizes, layer.out_shape[2:], strict=True)):
        return f"a kernel of {layer.kernel} leaves no output from an input of shape {shape}"
    return None
