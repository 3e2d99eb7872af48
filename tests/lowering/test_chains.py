"""Random operators one after another, so that each meets the lazy forms that the others leave behind."""

from math import prod

import numpy as np
import onnx
import pytest
from support.harness import assert_runs_in_integers, lowered
from support.net import Net
from support.targets import random_target

ints = np.array
MOST_ELEMENTS = 1500


class Chain:
    """Each step gives a new tensor made of `x`, or None if it does not suit `x`'s shape."""

    def __init__(self, seed, quantized):
        self.rng, self.quantized = np.random.default_rng(seed), quantized
        self.net = Net(self.pick([13, 17]), seed)
        self.shape = tuple(self.pick([1, 2, 2, 3, 4]) for _ in range(self.pick([3, 4, 5, 5, 5, 6])))
        self.scale = 1 / 16
        self.x = self.rounded(self.net.input(*self.shape))
        self.earlier = [(self.x, self.shape)]

    def grow(self, length):
        moves = [self.reshape, self.transpose, self.transpose, self.slice, self.split, self.concat, self.pad]
        moves += [self.tile, self.expand, self.gather, self.scatter, self.nearest, self.max_pool]
        sums = [self.activation, self.with_constant, self.with_earlier, self.gate, self.reduce, self.conv, self.conv]
        inexact = [self.softmax, self.norm, self.linear, self.matmul, self.einsum]
        steps = moves + sums + ([] if self.quantized else inexact)
        while len(self.earlier) <= length:
            step = self.pick(steps if prod(self.shape) < MOST_ELEMENTS else [self.slice, self.reduce])
            if (y := step()) is not None:
                self.scale = self.pick([1 / 16, 1 / 8]) if step in sums else self.scale
                self.advance(y)
        return self.net.model(*dict.fromkeys([self.x, self.pick(self.earlier[1:])[0]]))

    def advance(self, y):
        self.x = self.rounded(y)
        inferred = onnx.shape_inference.infer_shapes(self.net.model(self.x), strict_mode=True)
        self.shape = tuple(dim.dim_value for dim in inferred.graph.output[0].type.tensor_type.shape.dim)
        self.earlier.append((self.x, self.shape))

    def rounded(self, y):
        return self.net.rounded(y, self.scale, 3) if self.quantized else y

    def weights(self, *shape):
        values = self.net.weights(*shape)
        return self.net.DequantizeLinear(values.astype(np.int8), 0.25, np.int8(0)) if self.quantized else values / 4

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def axis(self):
        return self.pick(range(len(self.shape)))

    def on_some_axes(self, options, otherwise):
        return [self.pick(options) if self.rng.random() < 0.35 else otherwise for _ in self.shape]

    def reshape(self):
        sizes, axis = list(self.shape), self.axis()
        if len(sizes) > 3 and self.pick([True, False]):
            sizes[axis : axis + 2] = [prod(sizes[axis : axis + 2])]
            axis = self.pick(range(len(sizes)))
        if len(sizes) < 7 and self.pick([True, True, False]):
            factor = self.pick([n for n in range(1, 5) if sizes[axis] % n == 0])
            sizes[axis : axis + 1] = [factor, sizes[axis] // factor]
        return self.net.Reshape(self.x, ints(sizes))

    def transpose(self):
        return self.net.Transpose(self.x, perm=self.rng.permutation(len(self.shape)).tolist())

    def slice(self):
        axes = sorted({self.axis(), self.axis()})
        starts = [self.pick(range(self.shape[axis])) for axis in axes]
        steps = [self.pick([1, 1, 2, 3, -1, -2]) for _ in axes]
        return self.net.Slice(self.x, ints(starts), 99 * np.sign(steps), ints(axes), ints(steps))

    def split(self):
        if (size := self.shape[axis := self.axis()]) == 1:
            return None
        first = self.pick(range(1, size))
        parts = self.net.Split(self.x, ints([first, size - first]), axis=axis, outputs=2)
        return self.pick(parts)

    def concat(self):
        axis = self.axis()
        alike = [name for name, shape in self.earlier if _without(shape, axis) == _without(self.shape, axis)]
        return self.net.Concat(self.pick(alike), self.x, axis=axis)

    def pad(self):
        mode = self.pick(["constant", "edge", "reflect"])
        pads = ints([self.on_some_axes([1, 2], 0), self.on_some_axes([1], 0)])
        pads = np.minimum(pads, ints(self.shape) - 1) if mode == "reflect" else pads
        return self.net.Pad(self.x, pads.ravel(), mode=mode)

    def tile(self):
        return self.net.Tile(self.x, ints(self.on_some_axes([2, 3], 1)))

    def expand(self):
        return self.net.Expand(self.x, ints([size if size > 1 else self.pick([1, 3]) for size in self.shape]))

    def gather(self):
        size = self.shape[axis := self.axis()]
        return self.net.Gather(self.x, self.rng.integers(-size, size, self.pick([1, 3])), axis=axis)

    def scatter(self):
        box = [range(self.pick([0, size // 2]), size) for size in self.shape[: self.axis() + 1]]
        places = np.stack(np.meshgrid(*box, indexing="ij"), axis=-1)
        corner = self.net.Slice(self.x, ints([0] * len(box)), ints([len(run) for run in box]))
        return self.net.ScatterND(self.x, places, self.rounded(corner))

    def resize(self, mode):
        scales = ints([1, 1, *self.on_some_axes([2, 1.5], 1)[2:]], np.float32)
        return self.net.Resize(self.x, "", scales, mode=mode, coordinate_transformation_mode="asymmetric")

    def nearest(self):
        return self.resize("nearest")

    def linear(self):
        return self.resize("linear") if len(self.shape) in (4, 5) else None

    def window(self):
        kernel = [self.pick([1, 2, 3]) for _ in self.shape[2:]]
        strides = [self.pick([1, 1, 2]) for _ in kernel]
        return {"kernel_shape": kernel, "strides": strides, "pads": [size // 2 for size in kernel] * 2}

    def max_pool(self):
        return self.net.MaxPool(self.x, **self.window()) if len(self.shape) <= 5 else None

    def conv(self):
        if len(self.shape) > 5:
            return None
        window = self.window()
        return self.net.Conv(self.x, self.weights(self.pick([2, 4]), self.shape[1], *window["kernel_shape"]), **window)

    def activation(self):
        return self.net.node(self.pick(["Abs", "Neg", "LeakyRelu"]), self.x)

    def with_constant(self):
        shape = [self.pick([1, size]) for size in self.shape[self.axis() :]]
        return self.net.node(self.pick(["Add", "Mul"]), self.x, self.weights(*shape))

    def with_earlier(self):
        return self.net.Add(self.pick([name for name, shape in self.earlier if shape == self.shape]), self.x)

    def reduce(self):
        axes = sorted({self.axis(), self.axis()})
        return self.net.ReduceSum(self.x, ints(axes), keepdims=len(self.shape) < 5 or self.pick([0, 1]))

    def gate(self):
        peaks = self.net.ReduceMax(self.x, axes=sorted({self.axis(), self.axis()}))
        return self.net.Add(self.rounded(peaks), self.x)

    def softmax(self):
        return self.net.Softmax(self.x, axis=self.axis())

    def norm(self):
        scale, bias, mean, variance = (self.weights(self.shape[1]) for _ in range(4))
        return self.net.BatchNormalization(self.x, scale, bias, mean, np.abs(variance))

    def matmul(self):
        leading = [self.pick([1, size]) for size in self.shape[self.axis() : -2]]
        return self.net.MatMul(self.x, self.weights(*leading, self.shape[-1], 3))

    def einsum(self):
        own = "abcdefg"[: len(self.shape)]
        shared = self.rng.permutation(len(own))[:3]
        other = "".join(own[axis] for axis in shared)
        weights = self.weights(2, *(self.shape[axis] for axis in shared))
        return self.net.Einsum(self.x, weights, equation=f"{own},z{other}->{own.replace(other[0], 'z')}")


def _without(shape, axis):
    return len(shape), shape[:axis] + shape[axis + 1 :]


@pytest.mark.parametrize("quantized", [False, True], ids=["float", "qdq"])
@pytest.mark.parametrize("seed", range(30))
def test_a_chain_of_operators(seed, quantized):
    chain = Chain(seed, quantized)
    result = lowered(chain.grow(6), random_target(chain.rng, exact=quantized), twice=False)
    if quantized:
        assert_runs_in_integers(result.model)
