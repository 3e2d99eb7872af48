"""Linear operators, reductions and recurrent layers on devices that have little but convolutions and pools.

The reference is onnxruntime's own operator, which shares nothing with the Convs that it becomes.
"""

import os

import numpy as np
import pytest
from support.harness import assert_runs_in_integers, lowered, noise, ops
from support.net import Net
from support.targets import bare, target

import convlower
from convlower.passes.operators.matrices import Window

HELPERS = ("Add", "Mul", "Relu", "Clip", "Sigmoid")
BARE = bare(*HELPERS)
SEEDS = range(*map(int, os.environ.get("CONVLOWER_SEEDS", "0:8").split(":")))


def pick(rng, *options):
    return options[rng.integers(len(options))]


def some_shape(rng, ranks=(2, 3, 4, 4, 5)):
    return (pick(rng, 1, 1, 2), *(int(size) for size in rng.integers(1, 8, pick(rng, *ranks) - 1)))


def some_device(rng):
    return bare(
        *HELPERS,
        *(op for op in ("Transpose", "Split", "DepthToSpace") if rng.random() < 0.5),
        tensor={"rank": {"max": 4}} | pick(rng, {}, {"batch": [1]}),
        conv_transpose=pick(rng, False, {"groups": [1]}, {}),
        **pick(rng, {}, {"array": {"input_lanes": 4, "output_lanes": 4}}, {"conv": {}, "pool": {}}),
    )


def product(net, rng):
    shape, columns = some_shape(rng, (2, 2, 3, 4)), int(rng.integers(1, 6))
    if len(shape) > 2 or rng.random() < 0.3:
        x = net.input(*shape)
        if rng.random() < 0.3:
            return net.MatMul(net.weights(*pick(rng, (columns,), ()), shape[-2]), x)
        return net.MatMul(x, net.weights(*pick(rng, (shape[-1], columns), (1, shape[-1], columns), shape[-1:])))
    trans_a, trans_b = pick(rng, 0, 1), pick(rng, 0, 1)
    x, weights = net.input(*shape[:: -1 if trans_a else 1]), net.weights(*(shape[1], columns)[:: -1 if trans_b else 1])
    bias = pick(rng, [], [net.weights(columns)], [net.weights(1, 1)], [net.weights(shape[0], 1)])
    return net.Gemm(
        x, weights, *bias, transA=trans_a, transB=trans_b, alpha=pick(rng, 1.0, 2.0), beta=pick(rng, 1.0, 0.5)
    )


def reduction(net, rng):
    shape = some_shape(rng)
    x, op = net.input(*shape), pick(rng, "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1")
    axes = rng.permutation(len(shape))[: rng.integers(1, 4)]
    return net.node(op, x, axes, keepdims=pick(rng, 0, 1))


def global_pool(net, rng):
    return net.node(pick(rng, "GlobalAveragePool", "GlobalMaxPool"), net.input(*some_shape(rng, (3, 4, 5))))


def resize(net, rng):
    shape = some_shape(rng, (3, 4, 4, 5))
    mode = pick(rng, "nearest", "linear", "cubic" if len(shape) == 4 else "linear")
    attrs = {
        "mode": mode,
        "coordinate_transformation_mode": pick(rng, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
        "nearest_mode": pick(rng, "floor", "ceil", "round_prefer_floor"),
    }
    scales = [1, 1, *(max(pick(rng, 0.5, 1, 1.1, 1.5, 2, 2, 3), 1.01 / size) for size in shape[2:])]
    if rng.random() < 0.5:
        return net.Resize(net.input(*shape), "", np.float32(scales), **attrs)
    return net.Resize(net.input(*shape), "", "", (np.array(shape) * scales).astype(np.int64), **attrs)


def gather(net, rng):
    shape = some_shape(rng)
    axis = int(rng.integers(len(shape)))
    return net.Gather(net.input(*shape), rng.integers(-shape[axis], shape[axis], pick(rng, (), (9,))), axis=axis)


def running_sum(net, rng):
    shape = some_shape(rng)
    axis = np.int64(rng.integers(len(shape)))
    exclusive = pick(rng, 0, 1) if shape[axis] > 1 else 0
    return net.CumSum(net.input(*shape), axis, exclusive=exclusive, reverse=pick(rng, 0, 1))


def batch_norm(net, rng):
    shape = some_shape(rng)
    return net.BatchNormalization(net.input(*shape), *rng.uniform(0.5, 2, (4, shape[1])))


def depth_and_space(net, rng):
    block = pick(rng, 2, 3)
    if rng.random() < 0.5:
        return net.SpaceToDepth(net.input(1, 2, 2 * block, 3 * block), blocksize=block)
    return net.DepthToSpace(net.input(1, 2 * block**2, 2, 3), blocksize=block, mode=pick(rng, "DCR", "CRD"))


def recurrent(net, rng):
    op, gates = pick(rng, ("RNN", 1), ("GRU", 3), ("LSTM", 4))
    steps, batch, features, size = (int(each) for each in rng.integers(1, 4, 4))
    direction = pick(rng, "forward", "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1

    def normal(*shape):
        return rng.standard_normal((count, *shape))

    def state():
        return pick(rng, lambda: "", lambda: normal(batch, size), lambda: net.input(count, batch, size))()

    x, weights = net.input(steps, batch, features), [normal(gates * size, features), normal(gates * size, size)]
    optional = [pick(rng, "", normal(2 * gates * size)), "", state()]
    optional += [state(), pick(rng, "", normal(3 * size))] if op == "LSTM" else []
    attrs = {"linear_before_reset": pick(rng, 0, 1)} if op == "GRU" else {}
    if op == "LSTM" and rng.random() < 0.3:
        attrs["activations"] = ["HardSigmoid", "Tanh", "Relu"] * count
    return net.node(
        op, x, *weights, *optional, outputs=2 + (op == "LSTM"), hidden_size=size, direction=direction, **attrs
    )


KINDS = [product, reduction, global_pool, resize, gather, running_sum, batch_norm, depth_and_space, recurrent]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_it_becomes_convolutions_and_pools(kind, seed):
    rng, net = np.random.default_rng([seed, KINDS.index(kind)]), Net(18)
    results = kind(net, rng)
    lowered(net.model(*np.atleast_1d(results)), some_device(rng), twice=False)


@pytest.mark.parametrize("kind", KINDS)
def test_in_float16_too(kind):
    rng, net = np.random.default_rng([1, KINDS.index(kind)]), Net(18, dtype=np.float16)
    lowered(net.model(*np.atleast_1d(kind(net, rng))), BARE, tolerance=4e-3, twice=False)


def doubled(net, x, mode="linear"):
    return net.Resize(x, "", np.float32([1, 1, 2, 2]), mode=mode)


def test_a_window_has_the_shortest_period():
    blend = np.zeros((16, 8))
    for row in range(16):
        np.add.at(blend[row], [row // 2, np.clip(row // 2 + (1 if row % 2 else -1), 0, 7)], [0.75, 0.25])
    window = Window.of(blend)
    assert (window.taps.tolist(), window.border) == ([[0.25, 0.75, 0], [0, 0.75, 0.25]], "edge")


NO_CONCAT = {"ops": {"Concat": False}}


@pytest.mark.parametrize(
    ("build", "sections", "nodes"),
    [
        (doubled, {"conv_transpose": {}}, "Pad ConvTranspose"),
        (doubled, {"conv": {}, "ops": {"DepthToSpace": True}}, "Pad Conv DepthToSpace"),
        (lambda n, x: doubled(n, x, "nearest"), {"conv_transpose": {"groups": [1]}} | NO_CONCAT, "ConvTranspose"),
        (lambda n, x: n.Resize(x, "", np.float32([1, 1, 0.5, 0.5]), mode="linear"), {"conv": {}}, "Conv"),
        (lambda n, x: n.ReduceSum(x, [1]), {}, "Conv"),
        (lambda n, x: n.Mul(x, n.weights(4, 1, 1)), {}, "Conv"),
        (lambda n, x: n.Sub(n.weights(4, 1, 1), x), {}, "Conv"),
        (lambda n, x: n.Div(x, 4.0), {}, "Conv"),
        (lambda n, x: n.Sub(x, n.input(1, 4, 8, 8)), {}, "Concat Conv"),
        (lambda n, x: n.SpaceToDepth(x, blocksize=2), {"conv": {}} | NO_CONCAT, "Conv"),
        (lambda n, x: n.DepthToSpace(x, blocksize=2), {"conv_transpose": {}} | NO_CONCAT, "ConvTranspose"),
        (lambda n, x: n.Slice(x, [0], [8], [3], [2]), {"conv": {}, "ops": {"Slice": False}}, "Conv"),
    ],
)
def test_the_form_is_a_small_one(build, sections, nodes):
    net = Net()
    result = lowered(net.model(build(net, net.input(1, 4, 8, 8))), bare(cost={}, **sections))
    assert [node.op_type for node in result.model.graph.node] == nodes.split()


def test_an_operator_that_the_npu_runs_is_not_replaced():
    net = Net()
    model = net.model(net.MatMul(net.input(1, 2, 3, 4, 5), net.weights(5, 6)))
    assert "Conv" not in ops(lowered(model, target()).model)


def test_a_large_mean_is_taken_away_before_the_product():
    net = Net()
    model = net.model(net.BatchNormalization(net.input(1, 1, 2, 2), [0.7], [0.0], [1e6], [1.0]))
    lowered(model, BARE, {"x": np.float32([[[[1e6, 1e6 + 1], [1e6 - 1, 1e6 + 2]]]])}, tolerance=0.05, verify=False)
    assert ops(convlower.compile(model, BARE).model) == {"Add": 2, "Mul": 1}


@pytest.mark.parametrize("build", [doubled, lambda net, x: net.CumSum(x, np.int64(1))])
def test_zeros_never_meet_an_infinity(build):
    net = Net()
    with pytest.raises(convlower.NotLegalError, match="infinite"):
        convlower.compile(net.model(build(net, net.Log(net.input(1, 4, 4, 4)))), bare("Log", *HELPERS))


def test_a_matrix_that_would_be_huge_is_refused():
    net = Net()
    with pytest.raises(convlower.NotLegalError, match="4,194,304 weights"):
        convlower.compile(net.model(net.CumSum(net.input(1, 3000), np.int64(1))), BARE)


def quantized_gemm(net, x):
    weights = net.DequantizeLinear(net.weights(6, 64).astype(np.int8), np.float32([1 / 16, 1 / 32] * 3), axis=0)
    bias = net.DequantizeLinear(net.weights(6).astype(np.int32), np.float32([1 / 256, 1 / 512] * 3), axis=0)
    flat = net.rounded(net.Reshape(x, [1, 64]), 1 / 16)
    return net.LeakyRelu(net.Gemm(flat, weights, bias, transB=1), alpha=0.5)


@pytest.mark.parametrize(
    "build",
    [
        quantized_gemm,
        doubled,
        lambda net, x: doubled(net, x, "nearest"),
        lambda net, x: net.ReduceSum(x, [1]),
        lambda net, x: net.GlobalAveragePool(x),
        lambda net, x: net.ReduceMin(x, axes=[1, 3]),
        lambda net, x: net.Gather(x, [3, 0, 2], axis=1),
    ],
)
def test_in_integers_it_is_exact(build):
    net = Net()
    model = net.model(net.rounded(build(net, net.rounded(net.input(1, 4, 4, 4), 1 / 16)), 1 / 16))
    device = bare(*HELPERS, "LeakyRelu", conv={"kernel": [1, 3], "groups": [1], "out_channels": {"max": 4}})
    assert_runs_in_integers(lowered(model, device, noise(model), tolerance=0).model)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n, x: n.BatchNormalization(x, *n.rng.uniform(0.5, 2, (4, 4))), "rounded|exactly"),
        (lambda n, x: n.RNN(x, n.weights(1, 2, 4), n.weights(1, 2, 2), hidden_size=2), "each gate"),
    ],
)
def test_in_integers_what_is_not_exact_is_refused_with_the_reason(build, reason):
    net = Net()
    model = net.model(net.rounded(build(net, net.rounded(net.input(1, 4, 4), 1 / 16)), 1 / 16))
    with pytest.raises(convlower.NotLegalError, match=reason):
        convlower.compile(model, BARE)


@pytest.mark.parametrize(("steps", "stays"), [(3, False), (200, True)])
def test_cells_leave_the_host_only_if_that_is_worth_their_nodes(steps, stays):
    net = Net()
    _, last = net.GRU(net.input(steps, 1, 4), net.weights(1, 12, 4), net.weights(1, 12, 4), hidden_size=4, outputs=2)
    device = target(tensor={}, ops={"GRU": "host"}, cost={})
    assert ("GRU" in ops(convlower.compile(net.model(last), device, verify=False).model)) == stays
