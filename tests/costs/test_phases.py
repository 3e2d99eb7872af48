"""Runs of thin layers, which stay in phases from the first to the last."""

from itertools import product

import numpy as np
import pytest
from costs.test_choices import plans
from support.harness import lowered, ops
from support.net import Net

from convlower.device import Device, Settings
from convlower.geometry import NO_TAP, Axis
from convlower.layers import windows
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model
from convlower.passes.windows.regroup import promising
from convlower.passes.windows.strides import split_stride_of_clip

KEPT_ON = "in its input's phases"
TILE = {"channels": 32}
NO_GATHERING = {
    "ops": ["Conv"],
    "unless": {"kernel_shape[0]": {"same_as": "kernel_shape[1]"}},
    "cycles": {"start": 1e6},
}
ODD_MOVES = {"ops": ["Concat", "Pad", "Slice", "Transpose"], "cycles": {"start": 1e6}}


@pytest.fixture
def thin(timed):
    return lambda *rates: timed(*rates, NO_GATHERING, ODD_MOVES, tile=TILE)


def chain(*layers):
    net = Net()
    y = net.conv(net.input(1, 2, 16, 24), 4, 2, 3, 3, pads=[1] * 4)
    for kernel, attrs in layers:
        y = net.conv(net.Relu(y), 4, 4 // attrs.get("group", 1), kernel, kernel, **{"pads": [kernel // 2] * 4} | attrs)
    return net.model(y)


@pytest.mark.parametrize(
    "layer",
    [(3, {}), (1, {}), (5, {}), (3, {"group": 2}), (3, {"group": 4}), (2, {"pads": [1, 1, 0, 0]})],
    ids=str,
)
def test_the_map_is_folded_and_unfolded_once(thin, layer):
    result = lowered(chain(layer, layer), thin())
    assert plans(result).count(KEPT_ON) == 2
    assert ops(result.model)["SpaceToDepth"] == ops(result.model)["DepthToSpace"] == 1


def test_a_stride_of_the_block_ends_the_run(thin):
    result = lowered(chain((3, {"strides": [2, 2]})), thin({"ops": ["DepthToSpace"], "cycles": {"start": 1e6}}))
    assert ops(result.model) == {"SpaceToDepth": 1, "Conv": 2, "Relu": 1}


def test_a_stride_that_does_not_divide_the_block_starts_anew(thin):
    assert KEPT_ON not in plans(lowered(chain((3, {"strides": [3, 3]})), thin()))


@pytest.mark.parametrize(("layers", "expected"), [(0, False), (3, True)])
def test_the_layers_that_follow_pay_for_the_unfolding(thin, layers, expected):
    profile = thin({"ops": ["DepthToSpace"], "cycles": {"start": 5000}})
    assert ("phases" in plans(lowered(chain(*[(3, {})] * layers), profile))) == expected


def test_phases_are_exact_in_integers(thin):
    net = Net()
    y = net.rounded(net.input(1, 4, 16, 24), 0.5, 3)
    for scale in (1, 4):
        weights = net.DequantizeLinear(net.weights(4, 4, 3, 3).astype(np.int8), np.float32(0.25))
        y = net.rounded(net.Conv(y, weights, pads=[1] * 4), scale, -2)
    assert KEPT_ON in plans(lowered(net.model(y), thin(), tolerance=0))


@pytest.mark.parametrize(("rows", "expected"), [(1, True), (2, False)])
def test_a_whole_axis_is_not_folded_where_tiles_have_rows(timed, rows, expected):
    net = Net()
    model = net.model(net.conv(net.input(1, 1, 3, 1), 1, 1, 3, 1, pads=[1, 0, 1, 0]))
    profile = timed(ODD_MOVES, {"ops": ["Reshape"]}, tile={"channels": 8, "rows": rows})
    assert ("phases of 3x" in plans(lowered(model, profile))) == expected


@pytest.mark.parametrize(("pad_cycles", "kernel"), [(0, 2), (10**6, 3)])
def test_a_longer_kernel_spares_a_pad_that_is_dear(thin, pad_cycles, kernel):
    blocks_of_two = {"ops": ["SpaceToDepth"], "unless": {"blocksize": [2]}, "cycles": {"start": 1e6}}
    result = lowered(chain(), thin({"ops": ["Pad"], "cycles": {"start": pad_cycles}}, blocks_of_two))
    assert [each.dims[-1] for each in result.model.graph.initializer if len(each.dims) == 4] == [kernel]


def test_each_frame_of_a_strided_clip_is_folded_once(thin):
    dear_when_wide = {"ops": ["SpaceToDepth"], "when": {"input.shape[1]": {"min": 3}}, "cycles": {"start": 1e6}}
    strided = {"ops": ["Conv"], "unless": {"strides": [1]}, "cycles": {"start": 1e6}}
    result = lowered(strided_clip(), thin(dear_when_wide, strided, {"ops": ["Concat"]}))
    assert "2x2 stride phases of each frame" in plans(result)
    assert ops(result.model)["SpaceToDepth"] == 4


@pytest.mark.parametrize("aligned", [False, True])
def test_a_blocking_knows_of_every_zero_that_it_adds(aligned):
    for size, kernel, stride, dilation, pad, outputs in product(*[range(1, 4)] * 4, range(3), (1, 2)):
        axis = Axis(size, kernel, stride, dilation, pad, 1)
        for inputs in (size, outputs * stride) if axis.out >= outputs else ():
            if inputs == outputs * stride > 1 or (inputs > 1 and outputs == axis.out):
                blocking = axis.blocked(inputs, outputs, aligned)
                assert blocking.adds_zeros or NO_TAP not in np.ravel(blocking.table()), blocking


def strided_clip(op="Conv", channels=2, planes=3):
    net = Net()
    weights = net.weights(*((16, channels) if op == "Conv" else (channels, 16)), planes, 5, 5)
    y = net.node(op, net.input(1, channels, 4, 12, 12), weights, strides=[1, 2, 2], pads=[planes // 2, 2, 2] * 2)
    return net.model(y)


@pytest.mark.parametrize(
    ("clip", "settings", "expected"),
    [
        ({"channels": 8}, {}, True),
        ({"channels": 9}, {}, False),
        ({"planes": 1}, {}, False),
        ({"op": "ConvTranspose"}, {}, False),
        ({}, {"optimize": False}, False),
        ({}, {"conv3d": "slices"}, False),
    ],
)
def test_frames_are_folded_first_only_in_a_thin_clip_that_is_free_to_choose(thin, clip, settings, expected):
    conv = windows.describe(read_graph(load_model(strided_clip(**clip))).nodes[0])
    assert any(split_stride_of_clip.propose(conv, Device(thin(), Settings(17, 17, **settings)))) == expected
    ideal = thin().model_copy(update={"timing": None})
    assert not any(split_stride_of_clip.propose(conv, Device(ideal, Settings(17, 17))))


def test_square_blocks_are_priced_though_oblong_ones_compute_less(thin):
    net = Net()
    conv = windows.describe(read_graph(load_model(net.model(net.conv(net.input(1, 1, 34, 34), 1, 1, 3, 3)))).nodes[0])
    ideal = thin().model_copy(update={"timing": None})
    for profile, expected in ((thin(), True), (ideal, False)):
        offered = promising(conv, Device(profile, Settings(17, 17)), [[1, 2, 4], [1, 2, 8]])
        assert (((2, 2), (2, 2)) in offered) == expected


@pytest.mark.parametrize(
    ("shape", "rank", "layers"),
    [((1, 16, 8, 8), 4, 3), ((1, 17, 8, 8), 4, 0), ((1, 64, 2, 8, 8), 5, 3), ((1, 64, 2, 8, 8), 4, 1), ((1, 2), 4, 0)],
)
def test_how_far_a_plan_looks_ahead(timed, shape, rank, layers):
    assert Device(timed(tile=TILE, tensor={"rank": {"max": rank}}), Settings(17, 17)).lookahead(shape) == layers
