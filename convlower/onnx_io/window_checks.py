"""The geometry of a window node that is being read: whether it can be computed, and the sizes that it gives."""

from __future__ import annotations

from convlower.errors import ModelError
from convlower.graph.ir import UNKNOWN, Node
from convlower.layers import Conv, Pool
from convlower.layers.windows import LOWERABLE, auto_pad, describe, is_window, weight_of
from convlower.onnx_io import limits


def correct_shapes(node: Node) -> None:
    """Put the sizes that runtimes produce in place of onnx's inference, which errs on ceil_mode and SAME."""
    if (layer := describe(node)) is None:
        return
    shape = node.operands[0].shape or (UNKNOWN,) * (len(layer.axes) + 2)
    channels = shape[1] if isinstance(layer, Pool) else layer.out_channels
    sizes = (UNKNOWN if size < 1 else out for size, out in zip(shape[2:], layer.out_shape[2:], strict=True))
    result = (shape[0], channels, *sizes)
    for value in node.outputs:
        value.shape = result


def validate(node: Node) -> None:
    """Refuse geometry that the onnx checker lets through and no runtime can compute."""
    if is_window(node) and (fault := _fault(node)):
        raise ModelError(f"node {node.name!r} ({node.op}) is not valid: {fault}")


def _fault(node: Node) -> str | None:
    attrs, weight = node.attrs, weight_of(node)
    if weight is not None and (weight.shape is None or UNKNOWN in weight.shape):
        return None
    shape = node.operands[0].shape
    kernel = attrs.get("kernel_shape", ()) if weight is None else (weight.shape or ())[2:]
    if not kernel or (shape is not None and len(shape) != len(kernel) + 2):
        return f"a kernel of {kernel} does not suit an input of shape {shape}"
    if attrs.get("kernel_shape", kernel) != kernel:
        return f"kernel_shape is {attrs['kernel_shape']}, but the weights' is {kernel}"
    least = {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
    for name, values in ({key: attrs[key] for key in least if key in attrs} | {"kernel_shape": kernel}).items():
        count = len(kernel) * (1 + (name == "pads"))
        if len(values) != count or min(values) < least[name]:
            return f"{name} must be {count} numbers of at least {least[name]}, not {values}"
    sizes = attrs.get("output_shape", kernel)
    if len(sizes) not in (len(kernel), len(kernel) + 2) or min(sizes) < 1:
        return f"output_shape must be {len(kernel)} positive numbers, not {sizes}"
    if auto_pad(node) not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        return f"auto_pad is {auto_pad(node)!r}"
    if auto_pad(node) != "NOTSET" and any(attrs.get("pads", ())):
        return "it has both pads and auto_pad"
    groups = attrs.get("group", 1)
    if weight is not None and weight.shape and (groups < 1 or weight.shape[0] % groups):
        return f"{groups} groups do not divide its {weight.shape[0]} filters"
    layer = describe(node)
    assert layer is not None
    limits.check_window(node.name, layer)
    if isinstance(layer, Conv):
        if not layer.in_channels * layer.out_channels:
            return "its weights are empty"
        if shape is not None and shape[1] not in (UNKNOWN, layer.in_channels):
            return f"its input has {shape[1]} channels, but its weights take {layer.in_channels}"
        bias = node.input(2) if node.op in LOWERABLE else None
        if bias is not None and bias.shape not in (None, (UNKNOWN,), (layer.out_channels,)):
            return f"its bias has shape {bias.shape}, but it has {layer.out_channels} filters"
    if min(layer.out_shape) < 1:
        return f"a kernel of {kernel} leaves no output from an input of shape {shape}"
    return None
