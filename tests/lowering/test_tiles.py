"""Tensors that are too long or too large for an operator, or for the device."""

import numpy as np
import pytest
from support.harness import assert_runs_in_integers, lowered, noise, ops, run
from support.net import Net
from support.targets import target

import convlower
from convlower.build import tiles
from convlower.compiler import pipeline
from convlower.graph.axes import TILEABLE, free_axes
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model
from convlower.passes.operators.tiling import tiled

SHAPE = (2, 6, 5, 4)
NARROW = target(tensor={"rank": {"max": 4}, "batch": [1], "height": {"max": 16}, "width": {"max": 16}})
OPERATORS = {
    "Add": lambda n, x: n.Add(x, n.weights(6, 1, 4)),
    "ArgMax": lambda n, x: n.Cast(n.ArgMax(x, axis=2, keepdims=0), to=1),
    "BatchNormalization": lambda n, x: n.BatchNormalization(x, *n.rng.uniform(0.5, 2, (4, 6))),
    "Gather": lambda n, x: n.Gather(x, n.ArgMax(n.input(3), keepdims=0), axis=1),
    "GlobalMaxPool": lambda n, x: n.GlobalMaxPool(x),
    "InstanceNormalization": lambda n, x: n.InstanceNormalization(x, n.weights(6), n.weights(6)),
    "LayerNormalization": lambda n, x: n.LayerNormalization(x, n.weights(5, 4), axis=2),
    "MatMul": lambda n, x: n.MatMul(x, n.weights(6, 4, 3)),
    "Pad": lambda n, x: n.Pad(x, [0, 0, 1, 0, 0, 0, 2, 0], mode="reflect"),
    "ReduceProd": lambda n, x: n.ReduceProd(x, axes=[1, 3], keepdims=0),
    "Resize": lambda n, x: n.Resize(x, "", "", [2, 6, 7, 4], mode="linear"),
    "Slice": lambda n, x: n.Slice(x, [4], [0], [-2], [-2]),
    "Softmax": lambda n, x: n.Softmax(x, axis=2),
    "Transpose": lambda n, x: n.Transpose(x, perm=[2, 0, 3, 1]),
}


def single(build, shape=SHAPE):
    net = Net()
    return net.model(build(net, net.input(*shape)))


@pytest.mark.parametrize("op", OPERATORS)
def test_it_is_tiled_along_any_axis_that_it_treats_independently(op, monkeypatch):
    model = single(OPERATORS[op])
    node = read_graph(load_model(model)).nodes[op == "Gather"]
    assert op in TILEABLE and free_axes(node)
    monkeypatch.setattr(pipeline, "all_passes", lambda own: [tiled])
    (y,), axes = node.outputs, free_axes(node)
    for axis in axes:
        monkeypatch.setattr(tiles, "free_axes", lambda node, axis=axis: {axis: axes[axis]})
        limits = {"legal_if": {"output.size": {"max": y.size // y.shape[axis]}}}
        moves = dict.fromkeys({"Slice", "Split", "Concat", "Reshape", "Cast", "ArgMax"} - {op}, True)
        device = target(tensor={}, conv=False, pool=False, other_ops=False, ops={op: limits} | moves)
        assert ops(lowered(model, device, twice=False).model)[op] == y.shape[axis]


def test_tiles_are_as_few_as_the_limit_allows_and_stay_apart():
    model = single(lambda n, x: n.Erf(n.Relu(n.Erf(x))), (1, 2, 3, 100))
    result = lowered(
        model, target(ops={"Erf": {"npu_if": {"input.shape[3]": {"max": 40}}}}, memory={"bytes_per_cycle": 1})
    )
    assert ops(result.model) == {"Split": 1, "Erf": 6, "Relu": 3, "Concat": 1} and not result.report.host


def test_a_long_sound_is_joined_once():
    def layers(net, x):
        for _ in range(3):
            x = net.Add(x, net.Relu(net.conv(x, 2, 2, 3, pads=[1, 1])))
        return x

    result = lowered(single(layers, (1, 2, 50)), NARROW)
    whole = [each for each in result.model.graph.value_info if each.type.tensor_type.shape.dim[-1].dim_value == 50]
    assert ops(result.model)["Conv"] == 12 and not whole


@pytest.mark.parametrize("columns", [40, 41])
def test_a_map_that_is_too_wide_is_folded_at_the_edges_and_tiled_between(columns):
    def layers(net, x):
        return net.MaxPool(net.Softmax(net.Relu(net.conv(x, 3, 2, 3, 3)), axis=1), kernel_shape=[2, 2])

    lowered(single(layers, (1, 2, 6, columns)), NARROW)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_volume_whose_merged_plane_is_too_wide_is_resized(mode):
    model = single(lambda n, x: n.Resize(x, "", np.float32([1, 1, 2, 2, 2]), mode=mode), (1, 2, 2, 6, 6))
    assert "Conv" not in ops(lowered(model, NARROW).model)


def decoder(quantized):
    """Each level's bins, joined and then decoded."""
    net = Net()
    rounded = (lambda x: net.rounded(x, 1 / 32)) if quantized else (lambda x: x)
    levels = [rounded(net.Reshape(rounded(net.input(1, 6, side, side)), [1, 6, -1])) for side in (4, 2)]
    bins = rounded(net.Reshape(rounded(net.Concat(*levels, axis=2)), [1, 2, 3, 20]))
    shares = rounded(net.Softmax(rounded(net.Transpose(bins, perm=[0, 2, 1, 3])), axis=1))
    return net.model(rounded(net.Mul(shares, shares)))


@pytest.mark.parametrize("quantized", [False, True])
def test_the_parts_of_a_concat_are_the_tiles(quantized):
    model = decoder(quantized)
    result = lowered(model, target(ops={"Transpose": {"npu_if": {"input.shape[3]": {"max": 16}}}}))
    counts = ops(result.model)
    assert (counts["Transpose"], counts["Softmax"], counts["Concat"], counts["Split"] + counts["Slice"]) == (2, 2, 1, 0)
    if quantized:
        assert_runs_in_integers(result.model)


SHORT_TRANSPOSE = target(ops={"Transpose": {"npu_if": {"input.size": {"max": 96}}}})


def transposed_parts(net, *lengths, before=lambda x: x):
    joined = net.Concat(*(net.input(1, 2, 3, length) for length in lengths), axis=3)
    return net.Transpose(before(joined), perm=[0, 2, 1, 3])


@pytest.mark.parametrize(
    "build",
    [
        lambda n: n.DequantizeLinear(n.QuantizeLinear(transposed_parts(n, 16, 4), 0.25), 0.5),
        lambda n: n.DequantizeLinear(transposed_parts(n, 16, 4, before=lambda x: n.QuantizeLinear(x, 0.25)), 0.25),
        lambda n: n.Squeeze(transposed_parts(n, 16, 1)),
    ],
    ids=["rescaled", "integers", "squeezed"],
)
def test_what_follows_the_parts_is_done_once_and_keeps_its_shape(build):
    net = Net()
    assert ops(lowered(net.model(build(net)), SHORT_TRANSPOSE, tolerance=0).model)["Transpose"] == 2


def test_many_small_parts_are_not_the_tiles():
    net = Net()
    assert len(lowered(net.model(transposed_parts(net, *[2] * 12)), SHORT_TRANSPOSE).model.graph.node) < 12


def test_parts_are_not_kept_apart_if_the_model_is_only_to_be_legal():
    net = Net()
    result = lowered(net.model(transposed_parts(net, 16, 4)), SHORT_TRANSPOSE, optimize=False)
    assert ops(result.model) == {"Concat": 1, "Transpose": 1}


@pytest.mark.parametrize("into_a_layer", [False, True])
def test_parts_that_could_not_be_joined_again_are_kept_apart_only_for_a_layer(into_a_layer):
    net = Net()
    y = net.Reshape(net.Concat(net.input(1, 6, 16), net.input(1, 6, 4), axis=2), [1, 2, 3, 20])
    y = net.Transpose(y, perm=[0, 2, 1, 3])
    model = net.model(net.conv(y, 1, 3, 1, 1) if into_a_layer else y, net.conv(net.input(1, 2, 5, 5), 2, 2, 5, 5))
    short = {"Transpose": {"npu_if": {"input.size": {"max": 96}}}}
    profile = target(
        conv={"kernel": [1, 3]}, ops={**short, "Concat": {"legal_if": [{"output.rank": [3]}, {"output.shape[1]": [1]}]}}
    )
    assert any("on each part" in each.outcome for each in lowered(model, profile).report.layers) == into_a_layer


def test_a_batch_norm_of_one_axis_has_no_tiles():
    model = single(lambda n, x: n.BatchNormalization(x, [2.0], [1.0], [0.5], [4.0]), (5,))
    assert not free_axes(read_graph(load_model(model)).nodes[0])


def test_a_concat_is_left_alone_where_nothing_needs_tiles():
    assert ops(lowered(decoder(False), target()).model)["Softmax"] == 1


@pytest.mark.parametrize("shape", [(1, 4, 6), (1, 2, 3, 4, 5)])
@pytest.mark.parametrize("op", ["Erf", "Softmax"])
def test_an_operator_that_runs_only_on_four_axes_gets_them(op, shape):
    device = target(tensor={}, ops={op: {"npu_if": {"input.rank": [4]}}})
    assert not lowered(single(lambda net, x: net.node(op, x), shape), device).report.host


@pytest.mark.parametrize("axis", [1, 2, 3])
@pytest.mark.parametrize(
    ("op", "attrs"),
    [("Softmax", {"axis": 0}), ("ReduceProd", {"axes": [2, 3], "keepdims": 0}), ("ArgMin", {"axis": 3})],
)
def test_an_operator_is_brought_to_the_axis_that_it_runs_along(op, attrs, axis):
    model = single(lambda net, x: net.node(op, x, **attrs))
    result = convlower.compile(model, target(tensor={}, ops={op: {"npu_if": {"axes": [axis]}}}))
    np.testing.assert_allclose(*run(result.model, noise(model)).values(), *run(model, noise(model)).values(), 1e-5)
    assert not result.report.host
