"""Random temporal graphs. Each step must equal its source at lengths that are short, long and not whole chunks."""

import os
from math import prod

import numpy as np
import onnx
import pytest
from streaming.steps import assert_streams, step_of
from support.net import Net
from support.targets import NPU, target

import convlower

SEEDS = range(int(os.environ.get("STREAM_SEEDS", 24)))
CHANNELS_LAST = target(tensor={}, memory={"channels_last": True})


class Temporal:
    """Grows a network on `[1, 2, ...]`, and keeps track of the shortest sequence that it can take."""

    def __init__(self, seed, quantized=False):
        self.rng, self.net = np.random.default_rng(seed), Net(19, seed)
        self.rank = self.pick(1, 1, 2, 3)
        self.time = int(self.rng.integers(self.rank))
        self.quantized, self.needs = quantized, []

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def along(self, value, others):
        return [value if axis == self.time else others for axis in range(self.rank)]

    def pads(self, begin, end, others=0):
        return self.along(begin, others) + self.along(end, others)

    def out(self, x):
        if not self.quantized:
            return x
        return self.net.rounded(x, self.pick(0.125, 0.25), self.pick(0, 3, -128))

    def filters(self, kernel, others=1, transposed=False):
        shape = (2, 2, *self.along(kernel, others))
        weights, bias = self.net.weights(*shape), self.net.weights(2)
        if not self.quantized:
            return weights / (2 * prod(shape[2:])), bias
        return self.net.DequantizeLinear(
            weights.astype(np.int8), np.float32([1 / 8, 1 / 16]), axis=int(transposed)
        ), bias

    def conv(self, x, keeps_length=False):
        kernel, dilation, side = self.pick(1, 2, 3, 3, 4), self.pick(1, 1, 2, 3), self.pick(1, 1, 3)
        span = (kernel - 1) * dilation + 1
        begin, stride = int(self.rng.integers(span)), 1 if keeps_length else self.pick(1, 1, 2, 3)
        end = span - 1 - begin if keeps_length else int(self.rng.integers(span + 1))
        self.needs.append(lambda n: (n - 1) * stride + span - begin - end)
        geometry = {"strides": self.along(stride, 1), "dilations": self.along(dilation, 1)}
        y = self.net.Conv(x, *self.filters(kernel, side), pads=self.pads(begin, end, side // 2), **geometry)
        return self.out(self.net.Relu(y) if self.pick(True, False) else y)

    def pool(self, x):
        op, kernel, stride = self.pick("MaxPool", "AveragePool"), self.pick(2, 3, 4), self.pick(1, 1, 2, 3)
        begin, end, dilation = int(self.rng.integers(kernel)), int(self.rng.integers(kernel)), self.pick(1, 1, 2)
        attrs = {"count_include_pad": self.pick(0, 1)} if op == "AveragePool" else {}
        span = (kernel - 1) * dilation + 1
        self.needs.append(lambda n: max((n - 1) * stride + span - begin - end, dilation))
        attrs |= {"kernel_shape": self.along(kernel, 1), "dilations": self.along(dilation, 1)}
        attrs |= {"strides": self.along(stride, 1), "ceil_mode": self.pick(0, 0, 1)}
        return self.out(self.net.node(op, x, pads=self.pads(begin, end), **attrs))

    def transposed(self, x):
        kernel, stride, dilation = self.pick(1, 2, 3, 4), self.pick(1, 2, 2, 3), self.pick(1, 1, 2)
        begin, end, extra = (int(self.rng.integers(limit)) for limit in (kernel, kernel, stride))
        self.needs.append(lambda n: -(-(n + begin + end) // stride) + 1)
        attrs = {"strides": self.along(stride, 1), "dilations": self.along(dilation, 1)}
        attrs |= {"pads": self.pads(begin, end), "output_padding": self.along(extra, 0)}
        return self.out(self.net.ConvTranspose(x, *self.filters(kernel, transposed=True), **attrs))

    def pad(self, x):
        begin, end, mode = self.pick(0, 1, 2, 3), self.pick(0, 0, 1, 2), self.pick("constant", "edge", "reflect")
        pads = [0, 0, *self.along(begin, 0), 0, 0, *self.along(end, 0)]
        self.needs.append(lambda n: max(n - begin - end, 4))
        if mode == "constant" or self.pick(True, False):
            return self.out(self.net.Pad(x, pads, self.pick(0.0, 0.0, -1.5)))
        return self.out(self.net.Pad(x, pads, mode=mode))

    def crop(self, x):
        begin, end, step = self.pick(0, 1, 2), self.pick(0, 1, 3), self.pick(1, 1, 2)
        self.needs.append(lambda n: n * step + begin + end)
        return self.out(self.net.Slice(x, [begin], [-end or 2**62], [2 + self.time], [step]))

    def residual(self, x):
        y = self.conv(x, keeps_length=True)
        y = self.conv(y, keeps_length=True) if self.pick(True, False) else y
        if self.pick(True, False):
            return self.out(self.net.Add(x, y))
        weights = self.net.weights(2, 4, *[1] * self.rank) / 4
        return self.out(self.net.Conv(self.out(self.net.Concat(y, x, axis=1)), weights))

    def repeated(self, x):
        self.needs.append(lambda n: n)
        return self.out(self.net.Resize(x, "", [1.0, 1.0, *self.along(2.0, 1.0)]))

    def build(self):
        """The model, the request to stream it, and the shortest length."""
        x = self.out(self.net.input(1, 2, *self.along("time", 3)))
        kinds = [self.conv] * 3 + [self.residual, self.pool, self.pad] * 2 + [self.transposed, self.crop, self.repeated]
        for _ in range(self.rng.integers(1, 6)):
            x = self.pick(*kinds)(x)
        shortest = 1
        for need in reversed(self.needs):
            shortest = max(need(shortest), 1)
        return self.net.model(x), f"x:{2 + self.time}", shortest


@pytest.mark.parametrize("seed", SEEDS)
def test_a_step_equals_its_source(seed):
    model, stream, shortest = Temporal(seed, quantized=seed % 4 == 3).build()
    step = step_of(model, stream, on=CHANNELS_LAST) if seed % 3 else step_of(model, stream)
    onnx.checker.check_model(step.to_proto(), full_check=True)
    least = assert_streams(model, step, [shortest, shortest + 1, shortest + 23]).inputs["x"].chunk
    assert_streams(model, step_of(model, f"{stream}:{3 * least}"), [shortest, shortest + 30, shortest + 31])


@pytest.mark.parametrize("seed", SEEDS[::7])
def test_a_lowered_step_equals_its_source(seed):
    model, stream, shortest = Temporal(1000 + seed, quantized=seed % 4 == 3).build()
    assert_streams(model, convlower.compile(model, NPU, stream=stream).model, [shortest, shortest + 13])
