"""Linear operators, reductions and recurrent layers on devices that have little but convolutions and pools.

The reference is onnxruntime's own operator, which shares nothing with the Convs that it becomes.
"""

import os
import re
from contextlib import nullcontext

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.numpy_helper import to_array
from support.harness import assert_close, assert_runs_in_integers, lowered, noise, ops, run_lowered
from support.net import Net
from support.targets import bare, target

import convlower
from convlower.compiler import pipeline
from convlower.errors import Decline
from convlower.passes.operators.bands import Band
from convlower.passes.operators.impulses import AxisResize
from convlower.passes.operators.linear import as_dense_conv
from convlower.passes.operators.reductions import by_pool, reduce
from convlower.passes.windows import slow_pools
from convlower.rules import all_passes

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
    return net.CumSum(net.input(*shape), axis, exclusive=pick(rng, 0, 1), reverse=pick(rng, 0, 1))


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


def einsum(net, rng):
    labels = "abcd"[: rng.integers(1, 5)]
    sizes = dict(zip("abcdyz", rng.integers(1, 4, 6).tolist(), strict=True))
    summed, made = [each for each in labels if rng.random() < 0.5], list(pick(rng, "", "z", "z", "yz"))
    own, result = ("".join(rng.permutation(each)) for each in (summed + made, sorted({*labels, *made} - {*summed})))
    terms = [(labels, net.input(*map(sizes.get, labels))), (own, net.weights(*map(sizes.get, own)))]
    names, operands = zip(*terms[:: pick(rng, 1, -1)], strict=True)
    return net.Einsum(*operands, equation=f"{','.join(names)}->{result}")


KINDS = [product, reduction, global_pool, resize, gather, running_sum, batch_norm, depth_and_space, recurrent, einsum]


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
    window = Band.of(blend).window
    assert (window.taps.tolist(), window.border) == ([[0.25, 0.75, 0], [0, 0.75, 0.25]], "edge")


@pytest.mark.parametrize("seed", range(40))
def test_a_band_holds_the_answers_to_all_impulses(seed):
    rng = np.random.default_rng(seed)
    inputs, scale, mode = int(rng.integers(20, 90)), pick(rng, 0.11, 0.5, 0.7, 1.3, 3), pick(rng, "linear", "cubic")
    attrs = {"mode": mode, "antialias": pick(rng, 0, 1), "exclude_outside": pick(rng, 0, int(mode == "cubic"))}
    attrs["coordinate_transformation_mode"] = pick(rng, "half_pixel", "asymmetric", "align_corners")
    resize = AxisResize(inputs, int(inputs * np.float32(scale)), pick(rng, None, scale), tuple(attrs.items()), 18)
    np.testing.assert_array_equal(resize.band().matrix(), resize.resized(np.eye(inputs, dtype=np.float32)).T)


def band_of(inputs, outputs, **attrs):
    return AxisResize(inputs, outputs, None, tuple(attrs.items()), 18).band()


def test_a_window_keeps_the_smallest_weights_of_a_wide_filter():
    band = band_of(2048, 128, mode="cubic", antialias=1, coordinate_transformation_mode="half_pixel")
    interior = Band(band.inputs, band.starts[4:-4], band.weights[4:-4])
    assert np.count_nonzero(interior.window.taps) == np.count_nonzero(band.weights[64]) == 64


def test_weights_that_have_drifted_far_from_their_pattern_are_no_window():
    assert band_of(1280, 1920, mode="linear").window and not band_of(16_000, 48_000, mode="linear").window


def test_a_filter_that_is_too_wide_to_probe_is_refused():
    with pytest.raises(Decline, match="48,000 positions"):
        band_of(48_000, 80, mode="linear", antialias=1)


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: n.Resize(x, "", np.float32([1, 1, 2]), mode="linear"),
        lambda n, x: n.Resize(x, "", np.float32([1, 1, 0.25]), mode="linear"),
        lambda n, x: n.Resize(x, "", np.float32([1, 1, 3]), mode="nearest"),
        lambda n, x: n.Resize(x, "", np.float32([1, 1, 0.5]), mode="nearest"),
        lambda n, x: n.Slice(x, [1], [47_990], [2], [2]),
        lambda n, x: n.Gather(x, np.arange(0, 48_000, 3), axis=2),
    ],
)
def test_a_long_axis_takes_a_short_window(build):
    net = Net()
    device = bare(conv={}, depthwise={}, conv_transpose={}, pool=False, ops={"Slice": False}, cost={})
    assert len(lowered(net.model(build(net, net.input(1, 2, 48_000))), device, twice=False).model.graph.node) < 9


def test_a_nearest_resize_that_shrinks_is_one_slice():
    net = Net()
    model = net.model(net.Resize(net.input(1, 2, 4, 40), "", np.float32([1, 1, 1, 0.25])))
    assert ops(lowered(model, bare(ops={"Slice": True}, conv=False, depthwise=False)).model) == {"Slice": 1}


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: n.MatMul(x, n.weights(8, 8)),
        lambda n, x: n.ReduceMean(x, axes=[2, 3]),
        lambda n, x: n.Gather(x, [2, 0, 1], axis=1),
        lambda n, x: n.Relu(x),
    ],
)
def test_float64_stays_on_the_host(build):
    net = Net(dtype=np.float64)
    model = net.model(build(net, net.input(1, 4, 8, 8)))
    op = model.graph.node[0].op_type
    assert op in ops(lowered(model, target(ops={op: "host", "Slice": False, "Split": False})).model)


POOLING = (by_pool, reduce)
ONLY_CONVS = bare(conv={}, depthwise={}, pool=False)


@pytest.mark.parametrize(
    ("shape", "build", "reason"),
    [
        ((1, 1, 1, 50_000), lambda n, x: n.ReduceMean(x, axes=[3]), None),
        ((1, 1, 200, 200), lambda n, x: n.ReduceMean(x, axes=[2, 3]), None),
        ((1, 2, 2, 2), lambda n, x: n.ReduceSum(x, [1, 3]), "overflow"),
        ((1, 4), lambda n, x: n.Gemm(x, n.weights(4, 4), alpha=1e-6), "alpha"),
    ],
)
def test_float16_loses_no_digits_in_new_weights_or_sums(shape, build, reason, monkeypatch):
    monkeypatch.setattr(pipeline, "all_passes", lambda own: [each for each in all_passes() if each not in POOLING])
    net = Net(dtype=np.float16)
    try:
        result = convlower.compile(net.model(build(net, net.input(*shape))), ONLY_CONVS, verify=False)
    except convlower.NotLegalError as refusal:
        assert re.search(reason or "float16", str(refusal))
    else:
        weights = (to_array(each) for each in result.model.graph.initializer if each.data_type == TensorProto.FLOAT16)
        assert reason is None and all(np.abs(each).max() >= 2**-14 for each in weights)


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_an_extreme_of_any_size_takes_few_pools(op):
    net = Net()
    model = net.model(net.node(op, net.input(1, 2, 29, 29), axes=[2, 3]))
    assert ops(lowered(model, bare("Mul", cost={}), twice=False).model)["MaxPool"] == 5


@pytest.mark.parametrize(("count", "stays"), [(41, True), (32, False)])
def test_a_sum_that_is_floored_comes_from_a_mean_only_if_that_is_exact(count, stays):
    net = Net()
    model = net.model(net.Floor(net.ReduceSum(net.input(1, 1, 1, count), [3])))
    device = target(conv=False, depthwise=False, ops={"ReduceSum": "host"})
    assert ("ReduceSum" in ops(convlower.compile(model, device).model)) == stays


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


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="Gemm takes other ranks from opset 29 on")
@pytest.mark.parametrize("shape", [(4,), (2, 4, 3)])
@pytest.mark.parametrize("addend", [(5,), ()])
def test_a_gemm_may_have_any_rank(shape, addend):
    net = Net(29)
    weights, added, x = net.weights(4, 5), np.asarray(net.weights(*addend)), net.rng.random(shape, np.float32)
    model = net.model(y := net.Gemm(net.input(*shape), weights, added, transA=1))
    result = convlower.compile(model, bare("Transpose", opset=[17]), verify=False)
    assert_close(run_lowered(result, {"x": x})[y], (x.swapaxes(1, 2) if x.ndim > 1 else x) @ weights + added)


def test_an_operator_that_the_npu_runs_is_not_replaced():
    net = Net()
    model = net.model(net.MatMul(net.input(1, 2, 3, 4, 5), net.weights(5, 6)))
    assert "Conv" not in ops(lowered(model, target()).model)


def test_a_batch_norm_of_one_axis_has_one_channel():
    net = Net()
    lowered(net.model(net.BatchNormalization(net.input(5), [2.0], [1.0], [0.5], [4.0])), BARE)


@pytest.mark.parametrize(("scale", "mean", "variance"), [(60_000.0, 0.0, 0.25), (10_000.0, 10.0, 1.0)])
def test_a_batch_norm_whose_terms_overflow_float16_is_refused(scale, mean, variance):
    net = Net(dtype=np.float16)
    model = net.model(net.BatchNormalization(net.input(1, 1, 2, 2), [scale], [0.0], [mean], [variance]))
    with pytest.raises(convlower.NotLegalError, match="float16's range"):
        convlower.compile(model, BARE)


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


def lstm(net, weights=None, **attrs):
    return net.LSTM(net.input(1, 1, 2), weights or net.weights(1, 8, 2), net.weights(1, 8, 2), hidden_size=2, **attrs)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n: lstm(n, clip=1.0), "clipped"),
        (lambda n: lstm(n, input_forget=1), "coupled"),
        (lambda n: lstm(n, activations=["HardSigmoid", "Tanh", "Tanh"], activation_alpha=[0.3]), "parameters"),
        (lambda n: lstm(n, activations=["Sigmoid", "Elu", "Tanh"]), "'Elu' is none of"),
        (lambda n: lstm(n, n.input(1, 8, 2)), "computed at run time"),
        (lambda n: n.MatMul(n.input(1, 2, 3, 4), n.weights(2, 4, 3)), "a matrix for each sample"),
        (lambda n: n.MatMul(n.input(3, 4), n.input(4, 3)), "computed at run time"),
        (lambda n: n.BatchNormalization(n.input(1, 1, 2), [1.0], [0.0], [0.0], [-1.0]), "no finite factor"),
        (lambda n: n.BatchNormalization(n.input(1, 1, 2), n.input(1), [0.0], [0.0], [1.0]), "computed at run time"),
    ],
)
def test_what_no_conv_can_hold_is_refused_with_the_reason(build, reason):
    net = Net()
    with pytest.raises(convlower.NotLegalError, match=reason):
        convlower.compile(net.model(build(net)), BARE)


@pytest.mark.parametrize("equation", ["bij,bjk->bik", "bij,ajk->ik"])
def test_an_einsum_that_is_no_conv_is_still_computed(equation):
    net = Net()
    lowered(net.model(net.Einsum(net.input(2, 3, 4), net.weights(2, 4, 2), equation=equation)), BARE, twice=False)


@pytest.mark.parametrize(("channels", "lowers"), [(128, True), (129, False)])
def test_only_so_many_channels_are_moved_by_a_conv(channels, lowers):
    net = Net()
    model = net.model(net.Transpose(net.input(1, 2, channels, 2), perm=[0, 2, 1, 3]))
    with nullcontext() if lowers else pytest.raises(convlower.NotLegalError):
        assert "Conv" in ops(convlower.compile(model, bare(ops={"Slice": False})).model)


@pytest.mark.parametrize(("factor", "convs"), [(4, 1), (8, 2)])
def test_axes_take_turns_where_one_window_would_have_too_many_taps(factor, convs, monkeypatch):
    monkeypatch.setattr(pipeline, "all_passes", lambda own: [each for each in all_passes() if each != as_dense_conv])
    net = Net()
    model = net.model(net.Resize(net.input(1, 1, 6, 6), "", np.float32([1, 1, factor, factor]), mode="linear"))
    assert ops(lowered(model, bare("Transpose", conv={}, cost={}), twice=False).model)["Conv"] == convs


@pytest.mark.parametrize(("skipped", "kernel"), [(16, 17), (17, 1)])
def test_a_window_covers_only_a_few_skipped_inputs_with_zeros(skipped, kernel):
    assert Band.picking(np.arange(skipped, 40), 40).window.uncropped().axis.kernel == kernel


def quantized_gemm(net, x):
    weights = net.DequantizeLinear(net.weights(6, 64).astype(np.int8), np.float32([1 / 16, 1 / 32] * 3), axis=0)
    bias = net.DequantizeLinear(net.weights(6).astype(np.int32), np.float32([1 / 256, 1 / 512] * 3), axis=0)
    flat = net.rounded(net.Reshape(x, [1, 64]), 1 / 16)
    return net.LeakyRelu(net.Gemm(flat, weights, bias, transB=1), alpha=0.5)


def quantized_einsum(net, x):
    weights = net.DequantizeLinear(net.weights(4, 1, 2).astype(np.int8), np.float32([1 / 16, 1 / 32]), axis=2)
    return net.Einsum(x, weights, equation="nchw,cko->nohw")


@pytest.mark.parametrize(
    "build",
    [
        quantized_einsum,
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
        (lambda n, x: n.ReduceL2(x), "would each be rounded"),
        (lambda n, x: n.MatMul(x, n.DequantizeLinear(np.int8([1] * 4), np.float32([1, 2, 3, 4]), axis=0)), "scale per"),
        (lambda n, x: n.Div(x, np.float32([1, 1, 1, 20_000]).reshape(4, 1)), "rounded|exactly"),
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


def test_a_cell_is_refused_for_the_activation_that_the_target_lacks():
    net = Net()
    y = net.RNN(net.input(3, 1, 2), *net.weights(2, 1, 2, 2), hidden_size=2, activations=["Softsign"])
    with pytest.raises(convlower.NotLegalError, match="if the target had Softsign"):
        convlower.compile(net.model(y), BARE)


@pytest.mark.parametrize(
    ("shape", "rule"),
    [((1, 4, 9, 9), slow_pools.factor_mean), ((1, 4, 3, 2, 2), slow_pools.frames_as_channels)],
    ids=["factors", "frames"],
)
def test_the_activation_after_a_float_mean_comes_after_all_its_steps(shape, rule, monkeypatch):
    """It is the plan's to apply, since a rounding follows it."""
    monkeypatch.setattr(pipeline, "all_passes", lambda own: [by_pool, rule])
    net, ops_allowed = Net(), dict.fromkeys(("Relu", "Reshape", "QuantizeLinear", "DequantizeLinear"), True)
    mean = net.ReduceMean(net.input(*shape), axes=list(range(2, len(shape))))
    timing = {"largest_kernel": 7, "rates": [{"cycles": {"read": 1}}]}
    array, pool = {"input_lanes": 8, "output_lanes": 8}, {"kernel": {"max": 3}}
    profile = target(depthwise={}, pool=pool, ops=ops_allowed, other_ops=False, array=array, timing=timing)
    lowered(net.model(net.rounded(net.Relu(mean), 0.01)), profile, twice=False)
