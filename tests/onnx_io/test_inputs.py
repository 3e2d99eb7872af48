"""Inputs with default values, and the sizes that symbolic axes are given."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.harness import assert_close, lowered, run, run_lowered
from support.net import Net
from support.targets import NPU

import convlower
from convlower.graph.ir import UNKNOWN
from convlower.onnx_io.reading import frozen_inputs, read_graph, true_inputs
from convlower.onnx_io.stored import load_model


def listing_every_initializer(model):
    model.graph.input.extend(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in model.graph.initializer
    )
    return model


def names(infos):
    return [each.name for each in infos]


@pytest.mark.parametrize("gain_shape", [(), (2, 1, 1), (2, 16, 16)])
def test_an_input_keeps_its_default_and_its_place(gain_shape):
    net = Net()
    gain = net.constant(net.weights(*gain_shape), net.input(*gain_shape, name="gain"))
    y = net.Conv(net.input(1, 2, 20, 20, name="x"), net.constant(net.weights(2, 2, 5, 5), net.input(2, 2, 5, 5)))
    model, feed = net.model(net.Mul(y, net.Abs(gain))), {"x": net.weights(1, 2, 20, 20)}
    result = lowered(model, NPU, feed)
    assert names(result.model.graph.input) == ["gain", "x"]
    assert names(true_inputs(load_model(result.model))) == ["x"]
    feed["gain"] = np.full(gain_shape, 7, np.float32)
    assert_close(*run_lowered(result, feed).values(), *run(model, feed).values())


def quantized(net, *shape):
    return net.DequantizeLinear(net.weights(*shape).astype(np.int8), 0.5, np.int8(0))


FROZEN = {
    "Conv": lambda net, x: net.conv(x, 2, 2, 1, 1),
    "statistics": lambda net, x: net.BatchNormalization(x, *[np.ones(2)] * 4),
    "LayerNormalization": lambda net, x: net.LayerNormalization(x, np.ones(4), np.ones(4)),
    "PRelu": lambda net, x: net.PRelu(x, np.ones(4)),
    "Gemm": lambda net, x: net.Gemm(net.Flatten(x), net.weights(32, 3), net.weights(3)),
    "MatMul and its bias": lambda net, x: net.Add(net.weights(3), net.MatMul(x, net.weights(4, 3))),
    "MatMul from the left": lambda net, x: net.MatMul(net.weights(3, 4), x),
    "embedding": lambda net, x: net.Gather(net.weights(9, 3), net.ArgMax(x)),
    "quantization parameters": lambda net, x: net.rounded(x, 0.1),
    "dequantized": lambda net, x: net.Conv(x, quantized(net, 2, 2, 1, 1)),
    "cast and transposed": lambda net, x: net.MatMul(x, net.Transpose(net.Cast(np.ones((3, 4), np.float16), to=1))),
    "shape arithmetic": lambda net, x: net.Reshape(x, net.Concat(net.Shape(x, end=2), [-1], axis=0)),
    "Slice": lambda net, x: net.Slice(x, [0], [1], [2]),
    "Resize": lambda net, x: net.Resize(x, "", np.array([1, 1, 2, 2.0])),
    "also added": lambda net, x: net.Add(net.MatMul(x, weights := net.constant(net.weights(4, 4))), weights),
}
KEPT = {
    "offset": lambda net, x, it: net.Add(net.conv(x, 2, 2, 1, 1), it()),
    "offset of a product": lambda net, x, it: net.Add(net.MatMul(x, net.weights(4, 4)), it()),
    "Clip bound": lambda net, x, it: net.Clip(x, it()),
    "Pad value": lambda net, x, it: net.Pad(x, [0, 0, 1, 1] * 2, it()),
    "a Conv's data": lambda net, x, it: net.conv(it(1, 2, 4, 4), 2, 2, 1, 1),
    "a MatMul's data": lambda net, x, it: net.MatMul(it(1, 4), net.weights(4, 3)),
    "in attention": lambda net, x, it: net.MatMul(x, net.Mul(x, it())),
    "only its shape is read": lambda net, x, it: net.Reshape(x, net.Shape(it(8, 4))),
    "initial state": lambda net, x, it: net.RNN(
        net.Reshape(x, [8, 1, 4]), net.weights(1, 3, 4), net.weights(1, 3, 3), "", "", it(1, 1, 3), hidden_size=3
    ),
}


@pytest.mark.parametrize("case", FROZEN)
def test_weights_and_shape_operands_are_frozen(case):
    net = Net()
    model = load_model(listing_every_initializer(net.model(FROZEN[case](net, net.input(1, 2, 4, 4)))))
    assert frozen_inputs(model) == names(net.constants)
    assert names(read_graph(model).inputs) == ["x"]


@pytest.mark.parametrize("case", KEPT)
def test_other_defaults_stay_inputs(case):
    net = Net()
    y = KEPT[case](net, net.input(1, 2, 4, 4), lambda *shape: net.constant(np.ones(shape), "it"))
    _, kept = read_graph(load_model(listing_every_initializer(net.model(y)))).inputs
    assert (kept.name, kept.data, kept.default.min()) == ("it", None, 1)


def test_a_branch_freezes_its_weights_and_not_its_condition():
    net, inner = Net(), Net()
    x, weights = net.input(1, 2, 4, 4), net.constant(net.weights(2, 2, 1, 1), "w")
    result = helper.make_tensor_value_info(inner.Conv(x, weights), TensorProto.FLOAT, None)
    branch = helper.make_graph(inner.nodes, "branch", [], [result])
    y = net.If(net.constant(True, "flag"), then_branch=branch, else_branch=branch)
    graph = read_graph(load_model(listing_every_initializer(net.model(y))))
    assert (names(graph.inputs), graph.nodes[0].op) == (["x", "flag"], "If")


def test_files_older_than_defaults_have_none():
    net = Net(9)
    model = listing_every_initializer(net.model(net.Mul(net.input(1, 2), 3.0)))
    model.ir_version = 3
    assert frozen_inputs(load_model(model)) == ["c0"]
    assert names(convlower.compile(model, NPU).model.graph.input) == ["x"]


def test_a_default_must_suit_its_input():
    net = Net()
    model = net.model(net.Relu(net.constant(np.ones((2, 3)), net.input("n", 3))))
    assert read_graph(load_model(model)).inputs[0].shape == (2, 3)
    with pytest.raises(convlower.InputError, match=r"default value of 'x' has shape \[2, 3\]"):
        read_graph(load_model(model), {"x": (5, 3)})
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT32
    with pytest.raises(convlower.InputError, match="is int32, but its default value is float32"):
        read_graph(load_model(model))


def shapes_read(*declared, **given):
    net = Net()
    model = net.model(*(net.Relu(net.input(*shape)) for shape in declared))
    inputs = read_graph(load_model(model), given).inputs
    return [["?" if size == UNKNOWN else size for size in value.shape] for value in inputs]


@pytest.mark.parametrize("label", ["?", "", "None", "-1", -1, None, "N", "batch"])
def test_only_the_batch_is_pinned(label):
    assert shapes_read([label, 3, label, label]) == [[1, 3, "?", "?"]]


@pytest.mark.parametrize(
    "declared, expected",
    [
        ([["n", 3], [1, 3, "n", 8]], [[1, 3], [1, 3, "?", 8]]),
        ([["n", 3], ["n"], ["m"]], [[1, 3], [1], ["?"]]),
        ([["?", 3], ["?"]], [[1, 3], ["?"]]),
        ([["time", "batch", 4], [2, "batch", 4]], [["?", 1, 4], [2, 1, 4]]),
    ],
)
def test_the_batch_of_several_inputs(declared, expected):
    assert shapes_read(*declared) == expected


@pytest.mark.parametrize(
    "first, second, expected",
    [
        (["n", 3, "h", "w"], ["n", 1, "h", "w"], [2, 1, 5, 7]),
        ([2, 3, "?", 7], [1, 1, "?", "?"], [1, 1, "?", "?"]),
        ([2, 3, "None", 7], [1, 1, "None", 4], [1, 1, "?", 4]),
        ([2, 3, "side", "side"], [1, 1, "side", "side"], [1, 1, "?", "?"]),
        (["d", 3, 5, 7], ["d", 1, "d", "d"], [1, 1, "?", "?"]),
    ],
)
def test_given_sizes_spread_by_real_names_only(first, second, expected):
    assert shapes_read(first, second, x=(2, 3, 5, 7)) == [[2, 3, 5, 7], expected]
