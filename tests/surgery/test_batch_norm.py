"""BatchNormalization goes into the layer before it, where that is exact, and nothing else in the model changes."""

import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.harness import assert_close, lowered, noise, ops, run
from support.net import Net
from support.targets import FLAT, target

import convlower
from convlower import rules
from convlower.onnx_io import lending
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model
from convlower.onnx_io.surgeon import operated
from convlower.passes.surgery.batch_norm import fold_batch_norm

ANY = convlower.Target(name="any", conv1d={}, conv3d={}, depthwise={}, conv_transpose={}, tensor={"rank": {"max": 5}})
NORM = "BatchNormalization"


def norm(net, x, channels=4, scale=1.0, mean=1.0, **attrs):
    scales, shift, means, variance = net.rng.uniform(0.5, 2, (4, channels))
    return net.BatchNormalization(x, scales * scale, shift, means * mean, variance, **attrs)


def pair(net, factor=1.0, **attrs):
    """Adds the Conv named `layer`, and a norm."""
    weights = net.weights(4, 3, 3, 3) * net.dtype.type(factor)
    return norm(net, net.Conv(net.input(1, 3, 6, 6), weights, name="layer"), **attrs)


def outcomes(result):
    return {layer.name: layer.outcome for layer in result.report.layers}


@pytest.fixture
def no_round_trip(monkeypatch):
    monkeypatch.setattr(lending, "Loan", None)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(("op", "bias"), [("Conv", True), ("Conv", False), ("ConvTranspose", True)])
def test_it_goes_into_a_convolution(op, bias, groups, rank):
    net = Net()
    channels = (6, 4 // groups) if op == "Conv" else (4, 6 // groups)
    operands = [net.weights(*channels, *[2] * rank), net.weights(6) if bias else ""]
    y = net.node(op, net.input(1, 4, *[3] * rank), *operands, group=groups)
    assert NORM not in ops(lowered(net.model(norm(net, y, 6, epsilon=0.3)), ANY, twice=False).model)


@pytest.mark.parametrize("attrs", [{}, {"transB": 1}, {"alpha": 0.5, "beta": 3.0}, {"transA": 1}])
@pytest.mark.parametrize("bias", [None, (4,), (1,), (4, 4), (4, 1)])
def test_it_goes_into_a_gemm(attrs, bias):
    net = Net()
    y = net.Gemm(net.input(4, 4), net.weights(4, 4), *([net.weights(*bias)] if bias else []), **attrs)
    assert ops(lowered(net.model(norm(net, y)), FLAT, twice=False).model) == {"Gemm": 1}


def test_reports_say_so_and_the_layer_is_verified():
    net = Net()
    result = lowered(net.model(net.Relu(norm(net, pair(net, name="first"), name="second"), name="relu")), FLAT)
    folded = "folded into layer"
    assert outcomes(result) == {"layer": "fold batch norm", "first": folded, "second": folded, "relu": "kept"}
    assert [each.layer for each in result.report.verification.layers] == ["layer"]


def test_layers_that_share_weights_each_get_their_own():
    net = Net()
    x, shared = net.input(1, 3, 6, 6), [net.constant(net.weights(4, 3, 3, 3)), net.constant(net.weights(4))]
    outputs = norm(net, net.Conv(x, *shared)), norm(net, net.Conv(x, *shared)), net.Conv(x, *shared)
    assert ops(lowered(net.model(*outputs), FLAT).model) == {"Conv": 3}


def test_half_precision_is_folded_wide_and_rounded_once():
    net = Net(dtype=np.float16)
    model = net.model(pair(net))
    weights, scale, _, _, variance = (numpy_helper.to_array(each).astype(float) for each in model.graph.initializer)
    exact = weights * (scale / np.sqrt(variance + 1e-5)).reshape(-1, 1, 1, 1)
    folded = numpy_helper.to_array(lowered(model, FLAT, tolerance=2e-3).model.graph.initializer[0])
    np.testing.assert_array_equal(folded, exact.astype(np.float16), strict=True)


def stays(model, device=ANY, **options):
    """Whether no round trip is made for it, and the edit leaves it too."""

    def norms(each):
        return each.SerializeToString().count(NORM.encode())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lending, "Loan", None)
        count = norms(convlower.compile(model, device, verify=False, **options).model)
    forced = convlower.compile(model, device, verify=False, passes=[fold_batch_norm.edit], **options)
    return count == norms(forced.model) == norms(model) > 0


@pytest.mark.parametrize(
    ("dtype", "float_type", "sizes"),
    [
        (np.float16, "float32", {"factor": 1e3, "scale": 1e3}),
        (np.float16, "float32", {"factor": 1e-3, "scale": 1e-3}),
        (np.float16, "float32", {"factor": 1e-2, "mean": 4, "scale": 2e4}),
        (np.float32, "float16", {"factor": 1e3, "scale": 1e3}),
        (np.float32, "float16", {"factor": 1e-2, "mean": 4, "scale": 2e4}),
        (np.float32, "float32", {"factor": 1e30, "scale": 1e30}),
        (np.float32, "float32", {"factor": 1e-2, "mean": 100, "scale": 1e37}),
    ],
)
def test_it_stays_where_the_type_could_not_hold_the_result(dtype, float_type, sizes):
    net = Net(dtype=dtype)
    assert stays(net.model(pair(net, **sizes)), target(float_type=float_type))


@pytest.mark.parametrize(
    ("dtype", "mean", "folds"),
    [(np.float16, 12, True), (np.float16, 200, False), (np.float32, 400, True), (np.float32, 1e5, False)],
)
def test_it_stays_where_the_mean_would_cancel_the_weights_precision(dtype, mean, folds):
    net = Net(dtype=dtype)
    y = net.Conv(net.input(1, 1, 8, 8), np.ones((1, 1, 1, 1)))
    model = net.model(net.BatchNormalization(y, [0.7], [0.0], [float(mean)], [1.0]))
    data = {"x": noise(model)["x"] + dtype(mean)}
    assert (NORM not in ops(convlower.compile(model, FLAT, inputs=data).model)) == folds


def branch(net, build):
    """An If, in both of whose bodies `build()` gives the result."""
    outer, bodies = net.nodes, {}
    for name in ("then_branch", "else_branch"):
        net.nodes = list(outer) + [None] * 20 * len(bodies)  # Names are numbered by position.
        start, info = len(net.nodes), helper.make_tensor_value_info(build(), TensorProto.FLOAT, None)
        bodies[name] = helper.make_graph(net.nodes[start:], name, [], [info])
    net.nodes = outer
    y = net.If(net.input(dtype=bool), **bodies)
    return net.Reshape(y, [1, -1])


@pytest.mark.parametrize(
    "outputs",
    [
        lambda net: [pair(net), "layer_out"],
        lambda net: [pair(net), net.Relu("layer_out")],
        lambda net: [pair(net), branch(net, lambda: net.Relu("layer_out"))],
        lambda net: [(y := net.conv(net.input(1, 3, 6, 6), 4, 3, 3, 3)) and branch(net, lambda: norm(net, y))],
        lambda net: [pair(net, training_mode=1, outputs=3)[0]],
        lambda net: [norm(net, net.input(1, 4, 6, 6))],
        lambda net: [norm(net, net.Mul(net.input(1, 4, 6, 6), net.weights(4, 1, 1)))],
        lambda net: [norm(net, net.rounded(net.conv(net.input(1, 3, 6, 6), 4, 3, 3, 3), 0.5))],
        lambda net: [norm(net, net.Conv(net.input(1, 3, 6, 6), net.input(4, 3, 3, 3)))],
        lambda net: [
            norm(net, net.Conv(net.input(1, 3, 6, 6), net.DequantizeLinear(np.ones((4, 3, 1, 1), "i1"), 0.5)))
        ],
    ],
)
def test_it_stays_where_folding_would_change_something(outputs):
    net = Net()
    assert stays(net.model(*outputs(net)))


@pytest.mark.parametrize("foreign", [0, 1])
def test_operators_of_other_domains_are_not_what_their_names_say(foreign):
    net = Net()
    model = net.model(pair(net))
    model.graph.node[foreign].domain = "org.example"
    model.opset_import.append(helper.make_opsetid("org.example", 1))
    assert stays(model, allow_violations=True)


def test_without_optimisation_it_goes_only_if_the_target_lacks_it():
    net = Net()
    model = net.model(pair(net))
    assert NORM in ops(convlower.compile(model, FLAT, optimize=False).model)
    assert NORM not in ops(lowered(model, target(ops={NORM: False}), optimize=False).model)


def test_it_is_folded_inside_bodies_which_still_share_their_weights():
    net = Net()
    x, shared = net.input(1, 8, 6, 6), net.constant(net.weights(8, 8, 3, 3), "shared")
    model = net.model(branch(net, lambda: norm(net, net.conv(net.Conv(x, shared), 4, 8, 1, 1))))
    result = lowered(model, FLAT)
    assert NORM.encode() not in result.model.SerializeToString()
    assert sum(tensor.dims == [8, 8, 3, 3] for tensor in result.model.graph.initializer) == 1


def narrow_weights(kind):
    values = np.array([-3, -1, 0, 1, 2, 4]).astype(helper.tensor_dtype_to_np_dtype(kind))
    return pytest.param(
        lambda net: net.Mul(net.input(6), net.DequantizeLinear(values, 0.5)),
        marks=pytest.mark.skipif(values.dtype == np.float32, reason="this onnx has no numpy type for it"),
    )


def default_input(net):
    return net.Relu(net.constant(net.weights(300), net.input(300)))


@pytest.mark.parametrize(
    "other",
    [
        narrow_weights(TensorProto.INT4),
        narrow_weights(TensorProto.FLOAT8E4M3FNUZ),
        narrow_weights(TensorProto.FLOAT8E5M2),
        default_input,
        lambda net: branch(net, lambda: net.Neg(net.weights(3))),
        lambda net: net.Neg(net.weights(300)),
        lambda net: net.RNN(net.input(1, 1, 3), *net.weights(2, 1, 3, 3), hidden_size=3, activations=["Relu"]),
    ],
)
def test_the_rest_of_the_model_is_as_it_would_have_been(other, monkeypatch):
    def interface(model):
        return [each.name for each in (*model.graph.input, *model.graph.output)]

    def constants(model):
        return [(each.data_type, each.dims, each.raw_data, each.int64_data) for each in model.graph.initializer]

    net = Net(21)
    model = net.model(pair(net), other(net))
    result = lowered(model, FLAT, twice=False).model
    others = [each for each in rules.installed_passes() if each is not fold_batch_norm]
    monkeypatch.setattr(rules, "installed_passes", lambda: others)
    without = convlower.compile(model, FLAT).model
    assert {**ops(result), NORM: 1} == ops(without) and NORM not in ops(result)
    assert interface(result) == interface(without)
    assert constants(result)[2:] == constants(without)[5:] or other is default_input
    feed = {name: value for name, value in noise(model).items() if other is not default_input or name == "x"}
    for name, expected in run(model, feed).items():
        assert_close(run(result, feed)[name], expected)


def test_a_model_that_graphsurgeon_cannot_hold_is_left_alone(no_round_trip):
    net = Net(18)
    model = net.model(pair(net))
    kind = helper.make_optional_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, [2]))
    model.graph.input.append(helper.make_value_info("maybe", kind))
    assert NORM in ops(convlower.compile(model, FLAT, verify=False).model)
    with pytest.raises(convlower.InputError, match="cannot hold the type of 'maybe'"):
        convlower.compile(model, FLAT, passes=[lambda graph: None])


@pytest.mark.parametrize("attribute", [{"type": "INTS"}, {"type": "STRING", "s": b"\xff"}, {"type": "TYPE_PROTO"}])
def test_attributes_that_graphsurgeon_would_lose_are_kept(attribute, no_round_trip):
    net = Net()
    model = net.model(net.Relu(pair(net)))
    model.graph.node[-1].domain = "org.example"
    model.graph.node[-1].attribute.add(name="odd", **attribute)
    model.opset_import.append(helper.make_opsetid("org.example", 1))
    result = convlower.compile(model, FLAT, verify=False, allow_violations=True)
    assert result.model.graph.node[2].attribute == model.graph.node[-1].attribute


def test_weights_that_are_not_folded_are_not_copied():
    """So a model may be past protobuf's 2 GB."""
    net = Net()
    stored = load_model(net.model(pair(net), net.MatMul(net.input(1, 2**15), net.input(2**15, 2**15, name="large"))))
    del stored.skeleton.graph.input[-1]
    stored.add_initializer("large", np.broadcast_to(np.float32(1), (2**15, 2**15)))
    graph = read_graph(stored)
    tracemalloc.start()
    try:
        assert operated(graph, stored, fold_batch_norm.edit, FLAT).outcomes
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()
