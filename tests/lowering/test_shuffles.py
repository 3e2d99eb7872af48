"""Permutations that go into a layer's weights."""

import numpy as np
import pytest
from support.harness import assert_runs_in_integers, lowered, ops
from support.net import Net
from support.targets import bare, target

ONLY_LAYERS = target(ops=dict.fromkeys(["Transpose", "Slice", "Gather", "SpaceToDepth"], "host"))
SHAPE = (1, 6, 4, 4)


def shuffled(net, x, rounded=lambda x: x):
    pieces = rounded(net.Transpose(rounded(net.Reshape(x, [1, 2, 3, 4, 4])), perm=[0, 2, 1, 3, 4]))
    return rounded(net.Reshape(pieces, list(SHAPE)))


def focused(net, x):
    return net.Concat(*(net.Slice(x, [r, c], [4, 4], [2, 3], [2, 2]) for c in (0, 1) for r in (0, 1)), axis=1)


MOVES = {
    "shuffle": (shuffled, 6),
    "gather": (lambda net, x: net.Gather(x, [3, -1, 0, 2, 1, 4], axis=1), 6),
    "flip": (lambda net, x: net.Slice(x, [-1], [-7], [1], [-1]), 6),
    "swapped halves": (lambda net, x: net.Concat(*net.Split(x, [2, 4], axis=1, outputs=2)[::-1], axis=1), 6),
    "focus": (focused, 24),
    "space to depth": (lambda net, x: net.SpaceToDepth(x, blocksize=2), 24),
}


@pytest.mark.parametrize("attrs", [{}, {"pads": [1, 0, 2, 1], "strides": [2, 1]}, {"auto_pad": "SAME_LOWER"}])
@pytest.mark.parametrize("name", MOVES)
def test_it_goes_into_the_conv_after_it(name, attrs):
    net, (moves, channels) = Net(), MOVES[name]
    model = net.model(net.conv(moves(net, net.input(*SHAPE)), 5, channels, 2, 2, **attrs))
    assert ops(lowered(model, ONLY_LAYERS).model) == {"Conv": 1}


@pytest.mark.parametrize(("op", "attrs"), [("MatMul", {}), ("Gemm", {"transB": 1})])
def test_a_change_of_layout_goes_into_the_dense_layer_after_it(op, attrs):
    net = Net()
    flat = net.Flatten(net.Transpose(net.input(*SHAPE), perm=[0, 2, 3, 1]))
    model = net.model(net.node(op, flat, net.weights(*(96, 3)[:: -1 if attrs else 1]), **attrs))
    assert ops(lowered(model, target()).model) == {"Reshape": 1, op: 1}


def test_it_goes_into_the_conv_before_it():
    net = Net()
    bins = net.Reshape(net.conv(net.input(*SHAPE), 6, 6, 1, 1), [1, 2, 3, 16])
    model = net.model(net.Softmax(net.Transpose(bins, perm=[0, 2, 1, 3]), axis=1))
    assert ops(lowered(model, ONLY_LAYERS).model) == {"Conv": 1, "Reshape": 1, "Softmax": 1}


def test_with_no_layer_near_it_is_a_one_hot_conv():
    net = Net()
    model = net.model(net.Transpose(net.input(1, 8, 9, 5), perm=[0, 2, 1, 3]))
    assert ops(lowered(model, bare(ops={"Slice": False})).model) == {"Conv": 1, "Reshape": 2}


@pytest.mark.parametrize(("inner_scale", "folded"), [(1 / 16, True), (1 / 4, False)])
def test_integer_weights_are_shuffled_unless_the_moves_round_anew(inner_scale, folded):
    net = Net()
    y = shuffled(net, net.rounded(net.input(*SHAPE), 1 / 16), lambda x: net.rounded(x, inner_scale))
    weights = net.DequantizeLinear(net.weights(2, 6, 1, 1).astype(np.int8), np.float32([1 / 8, 1 / 4]), axis=0)
    result = lowered(net.model(net.rounded(net.Conv(y, weights), 1 / 16)), target(), tolerance=0)
    assert ("Transpose" not in ops(result.model)) == folded
    assert_runs_in_integers(result.model)


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: [net.conv(net.Transpose(x, perm=[0, 1, 3, 2]), 2, 6, 1, 1)],
        lambda net, x: [net.conv(net.Gather(x, [0, 0, 1, 2, 3, 4], axis=1), 2, 6, 1, 1)],
        lambda net, x: [net.conv(shuffled(net, x), 6, 3, 1, 1, group=2)],
        lambda net, x: [net.conv(focused(net, x), 2, 24, 2, 2, dilations=[2, 2], pads=[1] * 4)],
        lambda net, x: [net.conv(y := shuffled(net, x), 2, 6, 1, 1), y],
        lambda net, x: [net.Transpose(net.Reshape(y := net.conv(x, 6, 6, 1, 1), [1, 2, 3, 16]), perm=[0, 2, 1, 3]), y],
    ],
    ids=["positions", "repeats", "groups", "dilation", "read twice", "Conv read twice"],
)
def test_what_weights_cannot_hold_is_still_computed(build):
    net = Net()
    result = lowered(net.model(*build(net, net.input(*SHAPE))), ONLY_LAYERS)
    assert not any("shuffle" in layer.outcome or "filters" in layer.outcome for layer in result.report.layers)


def test_moves_on_the_host_stay_if_the_model_is_only_to_be_legal():
    net = Net()
    model = net.model(net.conv(net.SpaceToDepth(net.input(*SHAPE), blocksize=2), 2, 24, 1, 1))
    assert ops(lowered(model, ONLY_LAYERS, optimize=False).model) == {"SpaceToDepth": 1, "Conv": 1}


@pytest.mark.parametrize(("limit", "value"), [("moves._LONGEST_CHAIN", 2), ("shuffles._MOST_ELEMENTS", 95)])
def test_moves_are_followed_only_so_far(limit, value, monkeypatch):
    monkeypatch.setattr(f"convlower.passes.operators.{limit}", value)
    net = Net()
    model = net.model(net.conv(shuffled(net, net.input(*SHAPE)), 5, 6, 1, 1))
    assert "Transpose" in ops(lowered(model, target()).model)


def test_phases_that_the_npu_can_move_stay_phases():
    net = Net()
    model = net.model(net.conv(net.SpaceToDepth(net.input(*SHAPE), blocksize=2), 2, 24, 1, 1))
    assert ops(lowered(model, target()).model) == {"SpaceToDepth": 1, "Conv": 1}
