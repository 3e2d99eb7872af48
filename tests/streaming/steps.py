"""Making a step of a model, and holding it to the model as onnxruntime runs that on whole sequences."""

from copy import deepcopy

import numpy as np
from support.harness import assert_close, run
from support.net import Net
from support.targets import target

from convlower.device import Device, Settings
from convlower.onnx_io.stored import load_model
from convlower.streaming.runner import Runner
from convlower.streaming.step import make_step
from convlower.streaming.tracing import trace

ANY = target(tensor={})


def step_of(model, *stream, on=ANY, window=None, input_shapes=None):
    """Not lowered."""
    source = load_model(model)
    traced = trace(source, stream, input_shapes, window, cuts_head=False)
    return make_step(traced, Device(on, Settings(source.opset, source.opset))).model


def streamed(runner, feed, piece=None):
    """The whole of each output. The sequences are pushed in pieces of this many positions."""
    axes = {name: each.axis for name, each in runner.record.inputs.items()}
    longest = max(feed[name].shape[axis] for name, axis in axes.items())
    parts = []
    for start in range(0, longest, piece or longest):
        cuts = [start, start + (piece or longest)]
        parts.append(runner.push(feed | {name: np.split(feed[name], cuts, axis)[1] for name, axis in axes.items()}))
    parts.append(runner.finish())
    return {name: np.concatenate([each[name] for each in parts], y.axis) for name, y in runner.record.outputs.items()}


def sequence(model, lengths, axes, seed=0):
    """Small integers, so that most results are exact."""
    rng, feed = np.random.default_rng(seed), {}
    for info in model.graph.input:
        shape = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
        if info.name in axes:
            shape[axes[info.name]] = lengths if isinstance(lengths, int) else lengths[info.name]
        dtype = {1: np.float32, 7: np.int64, 10: np.float16}[info.type.tensor_type.elem_type]
        feed[info.name] = rng.integers(-3, 4, shape).astype(dtype)
    return feed


def at_any_length(model, axes):
    model = deepcopy(model)
    for info in model.graph.input:
        if info.name in axes:
            info.type.tensor_type.shape.dim[axes[info.name]].dim_param = "time"
    return model


def assert_streams(model, step, lengths, tolerance=1e-5):
    """From the first position to the last, at each of these lengths."""
    runner = Runner(step)
    axes = {name: each.axis for name, each in runner.record.inputs.items()}
    for length in lengths:
        feed = sequence(model, length, axes)
        got, want = streamed(runner, feed, piece=5), run(at_any_length(model, axes), feed)
        assert got.keys() == want.keys()
        for name in want:
            assert_close(got[name], want[name], tolerance)
    return runner.record


def looking_ahead(length=12, stride=2, dtype=np.float32):
    """A video network with biases, look-ahead, a stride and a residual."""
    net = Net(dtype=dtype)
    x = net.Relu(net.conv(net.input(1, 2, length, 4, 4), 3, 2, 3, 3, 3, pads=[1] * 6, strides=[stride, 1, 1]))
    x = net.Add(x, net.Mul(net.conv(x, 3, 3, 3, 1, 1, pads=[1, 0, 0] * 2), 1 / 64))
    return net.model(net.Identity(x, name="y"))


def quantized_audio(length=12):
    net = Net()
    x = net.rounded(net.input(1, 2, length), 1 / 16, 128, np.uint8)
    for zero in (128, 100):
        weights = net.DequantizeLinear(net.weights(2, 2, 3).astype(np.int8), np.float32([1 / 8, 1 / 4]), axis=0)
        bias = net.DequantizeLinear(np.int32([100, -50]), np.float32([1 / 128, 1 / 64]), axis=0)
        x = net.rounded(net.Conv(x, weights, bias, pads=[1, 1]), 1 / 16, zero, np.uint8)
    return net.model(x)
