"""Random residual networks with random zero filters and channels, in float and in QDQ."""

import numpy as np
import pytest
from support.harness import assert_runs_in_integers, lowered
from support.net import Net
from support.targets import BATCHED, FLAT, NPU, TINY

import convlower


class RandomNetwork:
    """Its methods take and give a tensor's name. `channels` and `steps` say what each tensor holds."""

    def __init__(self, seed, quantized):
        self.net, self.quantized = Net(17, seed), quantized
        self.rng, self.channels, self.steps = self.net.rng, {}, {}
        self.rank = self.pick(1, 2, 2, 2, 3)
        self.integers = self.pick(np.int8, np.uint8)
        x = self.conv(self.held(self.net.input(self.pick(1, 1, 2), 4, *[4] * self.rank), 4), 8)
        for _ in range(self.rng.integers(1, 4)):
            x = self.pick(self.residual, self.residual, self.inverted, self.branches, self.gated, self.pooled)(x)
        self.model = self.net.model(self.pick(self.classifier, self.classifier, self.conv, self.activation)(x))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def held(self, x, channels, like=None):
        step = self.steps[like] if like else (self.rng.uniform(0.03, 0.05), self.pick(0, 9, 100))
        x = self.net.rounded(x, *step, self.integers) if self.quantized else x
        self.channels[x], self.steps[x] = channels, step
        return x

    def operands(self, x, values, axis, biased=True):
        """Weights with idle filters and channels, some of them -0.0, and a bias."""
        for each in (0, 1):
            idle = self.rng.random(values.shape[each]) < self.pick(0, 0.2, 0.5) * (values.shape[each] > 1)
            values.swapaxes(0, each)[idle] *= 0
        count, unit = values.shape[axis], 0.6 / np.sqrt(values.size / values.shape[axis])
        bias = self.rng.integers(-150, 200, count) * (self.rng.random(count) < 0.8)
        if not self.quantized:
            return [values * np.float32(unit), bias / 200][: 1 + biased]
        scale = (unit * self.rng.uniform(0.8, 1.2, self.pick((), (count,)))).astype(np.float32)
        dtype, spread = self.pick(np.int8, np.uint8), [-1 if each == axis else 1 for each in range(values.ndim)]
        zero = np.asarray(self.rng.integers(3, 200, scale.shape) * (dtype == np.uint8), dtype)
        weights = self.net.DequantizeLinear((values + zero.reshape(spread)).astype(dtype), scale, zero, axis=axis)
        bias_scale = scale * np.float32(self.steps[x][0] * self.pick(1, 1, 1, 0.7))
        return [weights, self.net.DequantizeLinear(bias.astype(np.int32), bias_scale, axis=0)][: 1 + biased]

    def conv(self, x, filters=6, groups=1):
        kernel, transposed = self.pick(1, 3), groups == 1 and self.rng.random() < 0.15
        shape = (self.channels[x], filters) if transposed else (filters, self.channels[x] // groups)
        values = self.net.weights(*shape, *[kernel] * self.rank)
        operands = self.operands(x, values, int(transposed), self.rng.random() < 0.8)
        op = "ConvTranspose" if transposed else "Conv"
        y = self.net.node(op, x, *operands, group=groups, pads=[kernel // 2] * 2 * self.rank)
        return self.held(self.net.Relu(y) if self.rng.random() < 0.4 else y, filters)

    def activation(self, x):
        net, count = self.net, self.channels[x]
        vectors = [self.rng.choice([0, 0.5, -1], count), *self.rng.uniform(0.5, 1, (3, count))]
        column = vectors[0].reshape(-1, *[1] * self.rank)
        choices = [net.Relu, net.HardSwish, net.Sigmoid, lambda x: net.Clip(x, -0.2, 0.7)]
        choices += [lambda x: net.PRelu(x, column), lambda x: net.Mul(x, column)]
        return self.held(self.pick(*choices, lambda x: net.BatchNormalization(x, *vectors))(x), count)

    def residual(self, x):
        count = self.pick(self.channels[x], self.channels[x], 12)
        y = self.conv(self.activation(self.conv(x)), count)
        return self.activation(
            self.held(self.net.Add(y, x if count == self.channels[x] else self.conv(x, count)), count)
        )

    def inverted(self, x):
        y = self.conv(self.activation(self.conv(x, 12)), 12, groups=self.pick(12, 12, 2, 3))
        return self.conv(self.activation(y), 8)

    def branches(self, x):
        parts = [self.conv(x, 4), x, self.conv(x, 6)][: self.pick(2, 3)]
        return self.held(self.net.Concat(*parts, axis=1), sum(map(self.channels.get, parts)))

    def gated(self, x):
        mean = self.held(self.net.ReduceMean(x, axes=list(range(2, 2 + self.rank))), self.channels[x])
        gate = self.held(self.net.Sigmoid(self.conv(mean, self.pick(1, self.channels[x]))), 0)
        return self.held(self.net.Mul(x, gate), self.channels[x])

    def pooled(self, x):
        window = {"kernel_shape": [3] * self.rank, "pads": [1] * 2 * self.rank}
        if self.quantized or self.rng.random() < 0.4:
            return self.held(self.net.MaxPool(x, **window), self.channels[x], like=x)
        return self.held(self.net.AveragePool(x, count_include_pad=self.pick(0, 1), **window), self.channels[x])

    def classifier(self, x):
        if self.rng.random() < 0.6:
            x = self.held(self.net.GlobalAveragePool(x), self.channels[x])
            x = self.held(self.net.Flatten(x), self.channels[x], like=x)
        else:
            x = self.held(self.net.Reshape(x, [0, -1]), self.channels[x] * 4**self.rank, like=x)
        for count in (7, 5):
            op, axis = self.pick(("Gemm", 0), ("Gemm", 1), ("MatMul", 1))
            values = self.net.weights(*((self.channels[x], count) if axis else (count, self.channels[x])))
            attrs = {"transB": 1 - axis} if op == "Gemm" else {}
            x = self.held(self.net.node(op, x, *self.operands(x, values, axis, op == "Gemm"), **attrs), count)
        return x


@pytest.mark.parametrize("seed", range(40))
def test_float_networks_keep_their_results(seed):
    lowered(RandomNetwork(seed, quantized=False).model, (FLAT, BATCHED, NPU, TINY)[seed % 4], twice=seed < 8)


@pytest.mark.parametrize("seed", range(24))
def test_quantized_networks_keep_their_results_and_stay_in_integers(seed):
    model = RandomNetwork(seed, quantized=True).model
    assert_runs_in_integers(lowered(model, (FLAT, BATCHED, NPU)[seed % 3], twice=seed < 6).model)


@pytest.mark.parametrize("quantized", [False, True])
def test_pruning_saves_work_and_never_adds_any(quantized):
    ratios = []
    for seed in range(12):
        model = RandomNetwork(seed, quantized).model
        pruned, whole = (convlower.compile(model, FLAT, optimize=on, verify=False).report.after for on in (True, False))
        ratios.append(pruned.multiplications / whole.multiplications)
    assert max(ratios) <= 1
    assert np.median(ratios) < 0.7
