"""Random whole graphs: layers, joins, moves, reductions, norms and If bodies, in one to three spatial dimensions.

Values stay near 1. In a "qdq" graph, scales are powers of two, so sums are exact in any order.
"""

from itertools import count
from math import prod
from typing import NamedTuple

import numpy as np
from onnx import helper

from support.net import Net

KINDS = ("float32", "float16", "qdq")
SWITCH = "switch"  # The input whose sign chooses the branch of each If, where there is one.
_MOST_ELEMENTS = 1500


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]


def random_graph(rng, kind="float32"):
    return _Grower(rng, kind).model()


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


class _Net(Net):
    """Its names differ across bodies too."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.numbers = count()

    def node(self, op, *operands, **attrs):
        return super().node(op, *operands, name=f"{op.lower()}{next(self.numbers)}", **attrs)


class _Grower:
    """Each step takes a tensor that exists, and gives one or more new ones of the same rank."""

    def __init__(self, rng, kind):
        assert kind in KINDS
        self.rng, self.quantized = rng, kind == "qdq"
        dtype = np.float16 if kind == "float16" else np.float32
        self.net = _Net(self.pick(13, 17, 18, 21), int(rng.integers(1 << 30)), dtype)
        self.spatial = self.pick(1, 2, 2, 2, 3)
        self.integers = self.pick((np.int8, 0), (np.int8, -3), (np.uint8, 128))
        self.tensors, self.shared_weights = [], {}

    def model(self):
        least, most = {1: (8, 20), 2: (5, 9), 3: (3, 5)}[self.spatial]
        shape = (
            self.pick(1, 1, 1, 1, 2),
            self.pick(2, 3, 4, 6),
            *(self.size(least, most) for _ in range(self.spatial)),
        )
        self.tensors = [self.result(self.net.input(*shape), shape) for _ in range(self.pick(1, 1, 2))]
        inputs = len(self.tensors)
        steps = [self.conv] * 5 + [self.join] * 3 + [self.conv_transpose, self.pool, self.activation, self.norm]
        steps += [self.concat, self.split, self.slice, self.pad, self.transpose, self.reshape, self.resize]
        steps += [self.reduce, self.gate, self.branch]
        for step in [self.conv, *(self.pick(*steps) for _ in range(self.size(3, 7)))]:
            x = self.tensors[-1] if self.chance(0.7) else self.pick(*self.tensors)
            made = step(x) if prod(x.shape) <= _MOST_ELEMENTS else self.slice(x)
            self.tensors += made if isinstance(made, list) else [made]
        read = {name for node in self.net.nodes for name in node.input}
        return self.net.model(*(x.name for x in self.tensors[inputs:] if x.name not in read or self.chance(0.1)))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def chance(self, probability):
        return self.rng.random() < probability

    def per_axis(self, *options):
        return [self.pick(*options) for _ in range(self.spatial)]

    def result(self, name, shape, exact=True):
        """A result that is not `exact` is first rounded to an irrational step, which keeps it away from ties."""
        if self.quantized:
            dtype, zero = self.integers
            name = name if exact else self.net.rounded(name, np.e / 50, zero, dtype)
            name = self.net.rounded(name, 1 / 16, zero, dtype)
        return Tensor(name, tuple(map(int, shape)))

    # Layers

    def weights(self, shape, filter_axis, fan_in):
        """Some filters, channels or taps may be zero. Layers of one shape may share their weights."""
        key = (shape, filter_axis)
        if key in self.shared_weights and self.chance(0.7):
            return self.shared_weights[key]
        numbers = self.net.weights(*shape)
        for axis, size in enumerate(shape):
            if size > 1 and self.chance(0.25):
                numbers.swapaxes(0, axis)[self.rng.permutation(size)[: self.size(1, size - 1)]] = 0
        scale = 2.0 ** -np.round(np.log2(2 * np.sqrt(fan_in)))
        if self.quantized:
            name = self.net.DequantizeLinear(numbers.astype(np.int8), scale, np.int8(0))
        else:
            name = self.net.constant(numbers.astype(np.float64) * scale * self.rng.uniform(0.7, 1.3, shape))
        self.shared_weights[key] = name, scale
        return name, scale

    def layer(self, op, x, weight_shape, out_shape, **attrs):
        fan_in = x.shape[1] // attrs["group"] * prod(weight_shape[2:])
        weights, scale = self.weights(weight_shape, int(op == "ConvTranspose"), fan_in)
        bias = []
        if self.chance(0.8):
            numbers = self.net.weights(out_shape[1]).astype(np.int32) * 8
            bias = [self.net.DequantizeLinear(numbers, scale / 16) if self.quantized else numbers / 50]
        y = self.net.node(op, x.name, weights, *bias, **attrs)
        if not self.quantized and self.chance(0.25):
            y = self.batch_norm(y, out_shape[1])
        return self.result(self.net.Relu(y) if self.chance(0.4) else y, out_shape)

    def groups_and_filters(self, channels):
        groups = self.pick(1, 1, 1, channels, 2 - channels % 2)
        return groups, groups * (self.pick(1, 1, 2) if groups > 2 else self.pick(2, 3, 4, 6))

    def conv(self, x, out_channels=None):
        """With `out_channels`, it keeps the spatial sizes."""
        free = out_channels is None
        groups, filters = self.groups_and_filters(x.shape[1]) if free else (1, out_channels)
        kernel = self.per_axis(1, 2, 3, 3, 5 if self.spatial < 3 else 1)
        strides, dilations = self.per_axis(1, 1, 1 + free), self.per_axis(1, 1, 1, 2)
        before, after, sizes = [], [], []
        for size, taps, stride, dilation in zip(x.shape[2:], kernel, strides, dilations, strict=True):
            reach = (taps - 1) * dilation
            padding = self.size(max(reach + 1 - size, 0), reach) if free and self.chance(0.5) else reach
            before.append(self.pick(padding // 2, self.size(0, padding)))
            after.append(padding - before[-1])
            sizes.append((size + padding - reach - 1) // stride + 1)
        attrs = {"group": groups, "strides": strides, "dilations": dilations, "pads": before + after}
        return self.layer("Conv", x, (filters, x.shape[1] // groups, *kernel), (x.shape[0], filters, *sizes), **attrs)

    def conv_transpose(self, x):
        groups, filters = self.groups_and_filters(x.shape[1])
        kernel, strides = self.per_axis(1, 2, 3), self.per_axis(1, 2)
        crops = [self.size(0, (taps - 1) // 2) for taps in kernel]
        axes = zip(x.shape[2:], kernel, strides, crops, strict=True)
        sizes = [(size - 1) * stride + taps - 2 * crop for size, taps, stride, crop in axes]
        weight_shape, out_shape = (x.shape[1], filters // groups, *kernel), (x.shape[0], filters, *sizes)
        return self.layer("ConvTranspose", x, weight_shape, out_shape, group=groups, strides=strides, pads=crops * 2)

    def pool(self, x):
        op, strides = self.pick("MaxPool", "AveragePool"), self.per_axis(1, 2)
        kernel = [self.size(1, min(size, 4)) for size in x.shape[2:]]
        pads = [self.size(0, taps // 2) for taps in kernel]
        axes = zip(x.shape[2:], kernel, strides, pads, strict=True)
        sizes = [(size + 2 * pad - taps) // stride + 1 for size, taps, stride, pad in axes]
        counted = {"count_include_pad": self.pick(0, 1)} if op == "AveragePool" else {}
        y = self.net.node(op, x.name, kernel_shape=kernel, strides=strides, pads=pads * 2, **counted)
        return self.result(y, (*x.shape[:2], *sizes), exact=op == "MaxPool")

    # Arithmetic

    def activation(self, x):
        op = self.pick("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Clip", "Softmax")
        bounds, attrs = [-0.5, 1.5] * (op == "Clip"), {"axis": 1} if op == "Softmax" else {}
        return self.result(self.net.node(op, x.name, *bounds, **attrs), x.shape, exact=op in ("Relu", "Clip"))

    def statistics(self, channels):
        """A scale, of which some may be zero, and a shift."""
        return self.rng.choice([0, -0.7, 0.6, 1, 1.3], channels), self.rng.uniform(0.2, 1, channels)

    def batch_norm(self, name, channels):
        mean, variance = self.rng.uniform(-1, 1, channels), self.rng.uniform(0.5, 2, channels)
        return self.net.BatchNormalization(name, *self.statistics(channels), mean, variance)

    def norm(self, x):
        # A small epsilon would magnify the rounding error of a constant channel.
        kind = self.pick("batch", "instance", "layer" if self.net.opset >= 17 else "instance")
        if kind == "batch":
            y = self.batch_norm(x.name, x.shape[1])
        elif kind == "instance":
            y = self.net.InstanceNormalization(x.name, *self.statistics(x.shape[1]), epsilon=0.1)
        else:
            y = self.net.LayerNormalization(x.name, *self.statistics(x.shape[-1]), epsilon=0.1)
        return self.result(y, x.shape, exact=False)

    def reduced(self, x, op, axes):
        if self.net.opset >= 18 or op == "ReduceSum":
            y = self.net.node(op, x.name, axes)
        else:
            y = self.net.node(op, x.name, axes=axes)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.result(y, shape, exact=op != "ReduceMean")

    def reduce(self, x):
        axes = self.rng.permutation(range(1, len(x.shape)))[: self.size(1, 2)]
        return self.reduced(x, self.pick("ReduceMean", "ReduceMax", "ReduceSum"), sorted(axes.tolist()))

    def gate(self, x):
        """Squeeze and excite."""
        mean = self.result(self.net.GlobalAveragePool(x.name), (*x.shape[:2], *[1] * self.spatial), exact=False)
        gate = self.result(self.net.Sigmoid(self.conv(mean, x.shape[1]).name), mean.shape, exact=False)
        return self.result(self.net.Mul(x.name, gate.name), x.shape)

    def join(self, x):
        """With an earlier tensor of its shape, or else with a layer on itself, as in a residual block."""
        peers = [each for each in self.tensors if each.shape == x.shape and each != x]
        other = self.pick(*peers) if peers and self.chance(0.6) else self.conv(x, x.shape[1])
        return self.result(self.net.node(self.pick("Add", "Add", "Sub", "Mul", "Max"), x.name, other.name), x.shape)

    def branch(self, x):
        """An If whose bodies read a tensor of the outer graph."""
        if self.spatial == 3:  # Bodies keep their shapes, so few profiles could take it.
            return self.conv(x)
        net = self.net
        if not any(info.name == SWITCH for info in net.inputs):
            net.input(1, name=SWITCH, dtype=np.float32)
        outer_nodes, outer_weights, bodies = net.nodes, self.shared_weights, {}
        for name in ("then_branch", "else_branch"):
            net.nodes, self.shared_weights = [], dict(outer_weights)
            y = self.conv(x, x.shape[1]) if self.chance(0.7) else self.activation(x)
            info = helper.make_tensor_value_info(y.name, helper.np_dtype_to_tensor_dtype(net.dtype), y.shape)
            bodies[name] = helper.make_graph(net.nodes, name, [], [info])
        net.nodes, self.shared_weights = outer_nodes, outer_weights
        return self.result(net.If(net.Greater(SWITCH, np.float32([0])), **bodies), x.shape)

    # Moves

    def any_axis(self, x):
        """Any but the batch."""
        return self.size(1, len(x.shape) - 1)

    def concat(self, x):
        axis = self.pick(1, self.any_axis(x))
        peers = [each for each in self.tensors if resized(each.shape, axis, 0) == resized(x.shape, axis, 0)]
        parts = [x, *(self.pick(*peers) for _ in range(self.size(1, 2)))]
        y = self.net.Concat(*(part.name for part in parts), axis=self.pick(axis, axis - len(x.shape)))
        return self.result(y, resized(x.shape, axis, sum(part.shape[axis] for part in parts)))

    def split(self, x):
        if x.shape[axis := self.any_axis(x)] < 2:
            return self.concat(x)
        first = self.size(1, x.shape[axis] - 1)
        sizes = [first, x.shape[axis] - first]
        parts = self.net.Split(x.name, sizes, axis=axis, outputs=2)
        return [self.result(part, resized(x.shape, axis, size)) for part, size in zip(parts, sizes, strict=True)]

    def slice(self, x):
        axis, step = self.any_axis(x), self.pick(1, 1, 2)
        start = self.size(0, x.shape[axis] // 2)
        stop = self.size(start + 1, x.shape[axis])
        y = self.net.Slice(x.name, [start], [stop], [axis], [step])
        return self.result(y, resized(x.shape, axis, len(range(start, stop, step))))

    def pad(self, x):
        mode, pads = self.pick("constant", "constant", "reflect", "edge"), np.zeros((2, len(x.shape)), np.int64)
        for axis in range(1 if mode == "constant" and self.chance(0.3) else 2, len(x.shape)):
            pads[:, axis] = self.rng.integers(min(x.shape[axis], 3), size=2)
        value = [0.5] if mode == "constant" and self.chance(0.3) else []
        return self.result(self.net.Pad(x.name, pads.ravel(), *value, mode=mode), x.shape + pads.sum(axis=0))

    def transpose(self, x):
        perm = [0, *self.rng.permutation(range(1, len(x.shape))).tolist()]
        return self.result(self.net.Transpose(x.name, perm=perm), [x.shape[axis] for axis in perm])

    def reshape(self, x):
        """A factor of one axis moves to another."""
        source, destination = self.rng.permutation(range(1, len(x.shape)))[:2]
        factor = next((each for each in (2, 3, 5) if x.shape[source] % each == 0), x.shape[source])
        shape = resized(x.shape, source, x.shape[source] // factor)
        shape = resized(shape, destination, shape[destination] * factor)
        return self.result(self.net.Reshape(x.name, shape), shape)

    def resize(self, x):
        scales, mode = [1, 1, *self.per_axis(1, 2, 2)], self.pick("nearest", "linear")
        y = self.net.Resize(x.name, "", np.float32(scales), mode=mode)
        return self.result(y, np.multiply(x.shape, scales))
