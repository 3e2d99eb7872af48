"""Random single-layer models, each with the result that it must give."""

from dataclasses import dataclass

import numpy as np
import onnx

from support import reference
from support.net import Net


@dataclass
class Case:
    model: onnx.ModelProto
    x: np.ndarray
    y: np.ndarray
    exact: bool


def random_layer(rng, ops=("Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"), quantized=False):
    def pick(*options):
        return options[rng.integers(len(options))]

    op, rank = pick(*ops), pick(1, 2, 2, 2, 3)
    kernel = [pick(1, 2, 3, 3, 4, 5) if rank < 3 else pick(1, 2, 3) for _ in range(rank)]
    strides = [pick(1, 1, 2, 3) for _ in range(rank)]
    dilations = [pick(1, 1, 1, 2) for _ in range(rank)]
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    most = [span + 1 if op == "Conv" else (k + 1) // 2 for span, k in zip(spans, kernel, strict=True)]
    attrs = {"strides": strides, "dilations": dilations, "pads": [int(rng.integers(n)) for n in most * 2]}
    groups, ins, outs = pick((1, 1, 1), (1, 3, 5), (1, 6, 2), (2, 2, 3), (5, 1, 1), (3, 1, 2))
    sizes = [int(rng.integers(1, 6)) + (span if op != "ConvTranspose" else 0) for span in spans]
    x = rng.integers(-8, 9, (pick(1, 1, 1, 3), groups * ins, *sizes)).astype(np.float32)
    net = Net(19 if op == "AveragePool" and max(dilations) > 1 else pick(13, 17, 21), int(rng.integers(1 << 30)))
    if op == "AveragePool" and net.opset < 19:
        del attrs["dilations"]
    value = net.input(*x.shape)
    grid = pick((np.int8, 0), (np.int8, -5), (np.uint8, 131), *[(np.int16, 7)] * (net.opset == 21))
    value = net.rounded(value, 1, grid[1], grid[0]) if quantized else value
    if op.startswith("Conv"):
        transposed = op == "ConvTranspose"
        w = net.weights(*((groups * ins, outs) if transposed else (groups * outs, ins)), *kernel)
        bias = net.weights(groups * outs)
        attrs |= {"group": groups} | ({"output_padding": [int(rng.integers(s)) for s in strides]} if transposed else {})
        operands = [w, bias]
        if quantized:
            (w, operands[0]), (bias, operands[1]) = (
                _dequantized(net, w, int(transposed)),
                _dequantized(net, bias, 0, np.int32),
            )
        value, y = (
            net.node(op, value, *operands, **attrs),
            (reference.conv_transpose if transposed else reference.conv)(x, w, bias, **attrs),
        )
    else:
        attrs |= {"kernel_shape": kernel, "ceil_mode": pick(0, 0, 1)} | (
            {"count_include_pad": pick(0, 1)} if op != "MaxPool" else {}
        )
        value, y = net.node(op, value, **attrs), reference.pool(x, op, **{"dilations": dilations} | attrs)
    if quantized:
        if op != "MaxPool" and pick(False, True):
            value, y = net.Relu(value), np.maximum(y, 0)
        # An irrational step keeps every value away from a rounding tie.
        step, bounds = np.float32(1 if op == "MaxPool" else np.abs(y).max() / 97 + np.e / 1000), np.iinfo(grid[0])
        value = net.rounded(value, step, grid[1], grid[0])
        y = np.clip(np.rint(y / step), bounds.min - grid[1], bounds.max - grid[1]) * step
    return Case(net.model(value), x, y, exact=op != "AveragePool" and not quantized)


def _dequantized(net, values, axis, dtype=None):
    """Real values, and a DequantizeLinear that gives them: per tensor or per channel, with or without zero points."""
    per_channel, dtype = net.rng.random() < 0.7, dtype or (np.int8, np.uint8)[net.rng.integers(2)]
    shape = [-1 if each == axis else 1 for each in range(values.ndim)]
    scale = net.rng.choice([0.5, 1, 2], values.shape[axis] if per_channel else ()).astype(np.float32)
    zero = net.rng.integers(3, 9, scale.shape) * (dtype == np.uint8)
    stored = [(values + zero.reshape(shape)).astype(dtype), np.asarray(scale), np.asarray(zero, dtype)]
    return values * scale.reshape(shape), net.DequantizeLinear(*stored, **({"axis": axis} if per_channel else {}))
