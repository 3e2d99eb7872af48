"""Copies, and moves that cancel, are not in the result; and moves that only look as if they did, are."""

import numpy as np
import pytest
from support.harness import lowered, ops
from support.net import Net
from support.targets import FLAT, target

import convlower

ANY_SHAPE = target(tensor={})


def sliced(net, x, axis, start, end, step=1):
    return net.Slice(x, [start], [end], [axis], [step])


def halves(net, x, axis):
    return net.node("Split", x, [2, 2], axis=axis, outputs=2)


def doubled(net, x):
    return net.Concat(x, net.Neg(x), axis=1)


CANCELLING = {
    "a copy": lambda net, x: net.Identity(net.Identity(x)),
    "reshapes": lambda net, x: net.Reshape(net.Flatten(x), [1, 4, 4, 4]),
    "transposes": lambda net, x: net.Transpose(net.Transpose(x, perm=[0, 2, 3, 1]), perm=[0, 3, 1, 2]),
    "reversals": lambda net, x: net.Transpose(net.Transpose(x)),
    "split and joined": lambda net, x: net.Concat(*halves(net, x, 2), axis=-2),
    "joined and split": lambda net, x: net.node("Split", doubled(net, x), [4, 4], axis=1, outputs=2)[0],
    "joined and sliced": lambda net, x: sliced(net, doubled(net, x), -3, 0, -4),
    "padded and cropped": lambda net, x: sliced(net, net.Pad(x, [0, 0, 1, 0, 0, 0, 2, 0]), 2, 1, 5),
    "folded and unfolded": lambda net, x: net.DepthToSpace(net.SpaceToDepth(x, blocksize=2), blocksize=2),
}
LOOKING_ALIKE = {
    "transposes": lambda net, x: net.Transpose(net.Transpose(x, perm=[0, 2, 3, 1]), perm=[0, 2, 3, 1]),
    "in another order": lambda net, x: net.Concat(*halves(net, x, 2)[::-1], axis=2),
    "on another axis": lambda net, x: net.Concat(*halves(net, x, 2), axis=3),
    "split elsewhere": lambda net, x: net.node("Split", doubled(net, x), [3, 5], axis=1, outputs=2)[0],
    "split on another axis": lambda net, x: halves(net, net.Concat(*[sliced(net, x, 1, 0, 2)] * 2, axis=1), 2)[0],
    "sliced across": lambda net, x: sliced(net, doubled(net, x), 1, 1, 5),
    "sliced in steps": lambda net, x: sliced(net, doubled(net, x), 1, 0, 4, 2),
    "cropped elsewhere": lambda net, x: sliced(net, net.Pad(x, [0, 0, 1, 0, 0, 0, 2, 0]), 2, 0, 4),
    "another mode": lambda net, x: net.DepthToSpace(net.SpaceToDepth(x, blocksize=2), blocksize=2, mode="CRD"),
}


def around(moves):
    net = Net()
    return net.model(net.Abs(moves(net, net.Relu(net.input(1, 4, 4, 4)))))


@pytest.mark.parametrize("name", CANCELLING)
def test_moves_that_cancel_go(name):
    model = around(CANCELLING[name])
    assert ops(lowered(model, ANY_SHAPE).model) == {"Relu": 1, "Abs": 1}
    assert ops(convlower.compile(model, ANY_SHAPE, optimize=False).model) == ops(model)


@pytest.mark.parametrize("name", LOOKING_ALIKE)
def test_others_stay(name):
    model = around(LOOKING_ALIKE[name])
    assert ops(lowered(model, ANY_SHAPE).model) == ops(model)


def test_a_rounding_between_two_moves_is_kept_unless_it_changes_nothing():
    def transposed_twice(scale):
        net = Net()
        x = net.rounded(net.Transpose(net.rounded(net.input(1, 4, 4, 4), 0.125), perm=[0, 1, 3, 2]), scale)
        return ops(lowered(net.model(net.Transpose(x, perm=[0, 1, 3, 2])), ANY_SHAPE).model)["Transpose"]

    assert (transposed_twice(0.125), transposed_twice(0.5)) == (0, 2)


@pytest.mark.parametrize("optimize", [True, False])
def test_neighbouring_layers_hand_their_groups_straight_on(optimize):
    net = Net()
    x = net.conv(net.conv(net.input(1, 6, 8, 8), 6, 2, 3, 3, group=3), 6, 2, 3, 3, group=3)
    result = lowered(net.model(x), target(conv={"groups": [1]}), optimize=optimize)
    assert ops(result.model) == {"Split": 1, "Conv": 6, "Concat": 1}


def test_two_layers_share_the_frames_of_one_input():
    net = Net()
    x = net.input(1, 2, 4, 6, 6)
    model = net.model(*(net.conv(x, 2, 2, 3, 3, 3) for _ in range(2)))
    assert ops(lowered(model, FLAT, conv3d="slices").model)["Split"] == 1


def test_a_block_of_channels_without_weights_is_not_convolved():
    net = Net()
    weights = net.weights(4, 8, 3, 3)
    weights[:2, 4:] = 0
    model = net.model(net.Conv(net.input(1, 8, 6, 6), weights))
    assert ops(lowered(model, target(conv={"in_channels": [4], "out_channels": [2]})).model)["Conv"] == 3


def test_an_output_that_is_an_input_or_another_output_keeps_its_name():
    net = Net()
    x = net.input(1, 4)
    y = net.Relu(x)
    model = net.model(x, net.Identity(x), y, net.Identity(y))
    result = lowered(model, FLAT, {"x": np.float32([[1, -2, 3, -4]])})
    assert [each.name for each in result.model.graph.output] == [each.name for each in model.graph.output]
