"""Infinities that a graph makes of finite inputs never meet a weight that a rewrite filled with zero."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.harness import run, run_lowered
from support.net import Net
from support.targets import NPU, TINY, target

import convlower
from convlower.device import Device, Settings
from convlower.lowering.ranges import Ranges
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model

# Its array and windows. The device itself has no operator that makes an infinity.
NVDLA = convlower.load_target("nvdla-large").model_copy(update={"other_ops": True})
SHAPE = (1, 4, 12, 12)
MASK = np.where(np.arange(144).reshape(12, 12) == 40, -np.inf, 0)


def in_a_branch(net, x):
    def branch(op):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, SHAPE)
        return helper.make_graph([helper.make_node(op, [x], [op])], op, [], [result])

    flag = net.Greater(net.ReduceMax(x, keepdims=0), 0.0)
    return net.If(flag, then_branch=branch("Log"), else_branch=branch("Relu"))


def centred_square(net, x):
    return net.ReduceMean(net.Pow(net.Sub(x, net.ReduceMean(x, axes=[1])), 2.0), axes=[1])


NOT_FINITE = {
    "Log": lambda net, x: net.Log(net.Abs(x)),
    "Div": lambda net, x: net.Div(1.0, x),
    "Div by a stored zero": lambda net, x: net.Div(net.Add(x, 1.0), np.isfinite(MASK) * 1.0),
    "Reciprocal": lambda net, x: net.Reciprocal(x),
    "a negative power": lambda net, x: net.Pow(x, -1.0),
    "Exp": lambda net, x: net.Exp(x),
    "Cosh": lambda net, x: net.Cosh(x),
    "a mask that is added": lambda net, x: net.Add(x, MASK),
    "a mask that is chosen": lambda net, x: net.Where(net.Equal(x, 0.0), -np.inf, x),
    "a pad": lambda net, x: net.Pad(x, [0, 0, 1, 0, 0, 0, -1, 0], -np.inf),
    "Sqrt": lambda net, x: net.Sqrt(net.Sub(x, 0.05)),
    "Atanh": lambda net, x: net.Atanh(net.Clip(net.Mul(x, 0.1), 0.0, 1.0)),
    "through moves": lambda net, x: net.Neg(net.Transpose(net.Log(net.Abs(x)), perm=[0, 1, 3, 2])),
    "through a branch": in_a_branch,
}
FINITE = {
    "Log with an epsilon": lambda net, x: net.Log(net.Add(net.Mul(x, x), 1e-6)),
    "Log of a filter bank": lambda net, x: net.Log(net.Add(net.MatMul(net.Abs(x), np.ones((12, 12))), 1e-6)),
    "Log that is clipped": lambda net, x: net.Clip(net.Log(net.Relu(x)), -20.0),
    "a norm": lambda net, x: net.Div(x, net.Sqrt(net.Add(centred_square(net, x), 1e-5))),
    "a length": lambda net, x: net.Div(x, net.Max(net.ReduceL2(x, axes=[1]), 1e-12)),
    "a sigmoid": lambda net, x: net.Reciprocal(net.Add(net.Exp(net.Neg(x)), 1.0)),
    "a Gaussian": lambda net, x: net.Exp(net.Neg(net.Mul(x, x))),
    "Div by stored signs": lambda net, x: net.Div(x, np.resize([-1.0, 2.0], 12)),
    "a squashed mask": lambda net, x: net.Sigmoid(net.Add(x, MASK)),
    "a rounded Log": lambda net, x: net.rounded(net.Log(x), 0.1),
}
LAYERS = {
    "mean": lambda net, x: net.AveragePool(x, kernel_shape=[5, 5]),
    "kernel": lambda net, x: net.Conv(x, np.abs(net.weights(2, 4, 4, 5))),
    "stride": lambda net, x: net.Conv(x, np.abs(net.weights(2, 4, 4, 4)), strides=[3, 3]),
    "dilation": lambda net, x: net.Conv(x, np.abs(net.weights(2, 4, 2, 2)), dilations=[2, 2]),
    "depthwise": lambda net, x: net.Conv(x, np.abs(net.weights(4, 1, 3, 3)), group=4),
    "transposed": lambda net, x: net.ConvTranspose(x, np.abs(net.weights(4, 2, 3, 3)), strides=[2, 2]),
}


def assert_equal_with_infinities(make, layer, profile):
    net = Net()
    model = net.model(layer(net, make(net, net.input(*SHAPE))))
    x = np.random.default_rng(0).uniform(0.1, 1, SHAPE).astype(np.float32)
    x[0, 0, 3, 4], x[0, 1, 9, 9] = 0, 100
    (want,) = run(model, {"x": x}).values()
    (got,) = run_lowered(convlower.compile(model, profile, verify=False), {"x": x}).values()
    assert 0 < np.isfinite(want).mean() < 1
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", NOT_FINITE)
def test_whatever_makes_them(name):
    assert_equal_with_infinities(NOT_FINITE[name], LAYERS["depthwise"], TINY.model_copy(update={"cost": NPU.cost}))


@pytest.mark.parametrize("profile", [NPU, TINY, "k210", NVDLA], ids=lambda each: getattr(each, "name", each))
@pytest.mark.parametrize("name", LAYERS)
def test_whatever_meets_them(name, profile):
    assert_equal_with_infinities(NOT_FINITE["Log"], LAYERS[name], profile)


@pytest.mark.parametrize("name", [*FINITE, *NOT_FINITE])
def test_the_usual_safeguards_are_understood(name):
    net = Net()
    graph = read_graph(load_model(net.model((FINITE | NOT_FINITE)[name](net, net.input(*SHAPE)))))
    assert Ranges(graph, Device(NPU, Settings(17, 17)))[graph.outputs[0]].finite == (name in FINITE)


ONES = np.ones(4)


@pytest.mark.parametrize(
    ("dtype", "make", "safe", "unsafe"),
    [
        (np.float16, lambda n, x, v: n.Div(np.float16(1), n.Add(n.Abs(x), np.float16(v))), 1e-4, 1e-6),
        (np.float16, lambda n, x, v: n.Reciprocal(n.Add(n.Abs(x), np.float16(v))), 1e-4, 1e-6),
        (np.float16, lambda n, x, v: n.Pow(n.Add(n.Abs(x), np.float16(v)), np.float16(-2)), 1e-2, 1e-3),
        (np.float32, lambda n, x, v: n.Pow(n.Add(n.Abs(x), v), -2.0), 1e-18, 1e-20),
        (np.float32, lambda n, x, v: n.Conv(x, n.weights(2, 4, 1, 1), np.array([0, v])), -1e9, -np.inf),
        (np.float32, lambda n, x, v: n.MatMul(x, np.where(np.isfinite(MASK), 1, v)), -1e9, -np.inf),
        (np.float32, lambda n, x, v: n.BatchNormalization(x, ONES, ONES, ONES, ONES * v, epsilon=0.0), 1e-3, 0),
        (np.float32, lambda n, x, v: n.Resize(x, "", np.float32(ONES), extrapolation_value=v), 1.0, np.nan),
    ],
)
def test_a_stored_number_decides(dtype, make, safe, unsafe):
    def is_finite(number):
        net = Net(dtype=dtype)
        graph = read_graph(load_model(net.model(make(net, net.input(*SHAPE), number))))
        return Ranges(graph, Device(NPU, Settings(17, 17)))[graph.outputs[0]].finite

    assert is_finite(safe) and not is_finite(unsafe)


def test_the_sources_own_zeros_still_meet_them():
    def layer(net, x):
        weights = np.ones((2, 4, 3, 3))
        weights[:, :2] = 0
        return net.Conv(x, weights)

    assert_equal_with_infinities(NOT_FINITE["Log"], layer, target(conv={"in_channels": {"max": 2}}))


def test_a_loop_carries_them_round():
    def info(name, kind=TensorProto.FLOAT, shape=SHAPE):
        return helper.make_tensor_value_info(name, kind, shape)

    net = Net()
    nodes = [helper.make_node(*each) for each in (("Abs", ["s"], ["a"]), ("Log", ["a"], ["l"]))]
    inputs = [info("i", TensorProto.INT64, []), info("go", TensorProto.BOOL, []), info("s")]
    body = helper.make_graph(nodes, "body", inputs, [inputs[1], info("l")])
    graph = read_graph(load_model(net.model(net.Loop(np.array(3), np.array(True), net.input(*SHAPE), body=body))))
    assert not Ranges(graph, Device(NPU, Settings(17, 17)))[graph.nodes[0].bodies[0].inputs[2]].finite


def test_a_layer_that_only_zeros_could_fit_is_refused():
    net = Net()
    model = net.model(net.conv(net.Log(net.input(*SHAPE)), 2, 4, 2, 2))
    with pytest.raises(convlower.NotLegalError, match="its input can be infinite"):
        convlower.compile(model, target(conv={"kernel": [3]}))
