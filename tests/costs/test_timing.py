"""Fitted cycles. The expected counts of the built-in profiles are those that rknn-toolkit2 2.5.0 printed."""

import numpy as np
import pytest
from support.net import Net
from support.targets import target

import convlower
from convlower.device.placement import Placer
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model


def cycles(net, y, profile):
    placer = Placer(convlower.load_target(profile))
    return [placer.cost(node).cycles for node in read_graph(load_model(net.model(y))).nodes]


def conv(shape, weights, **attrs):
    net = Net()
    pads = [size // 2 for size in weights[2:]] * 2
    return net, net.conv(net.input(*shape), *weights, **{"pads": pads} | attrs)


@pytest.mark.parametrize(
    ("profile", "layer", "counted"),
    [
        ("rk3588", conv((1, 33, 32, 32), (17, 33, 3, 3)), 36864),
        ("rk3588", conv((1, 64, 7, 7), (64, 64, 3, 3)), 4608),
        ("rk3588", conv((1, 32, 64, 64), (32, 32, 1, 1), strides=[2, 2]), 13946),
        ("rk3588", conv((1, 4, 20, 30), (128, 4, 1, 1)), 9728),
        ("rk3588", conv((1, 1, 32, 32), (64, 1, 5, 5)), 25600),
        ("rk3588", conv((1, 96, 32, 32), (96, 1, 7, 7), group=96), 100352),
        ("rk3588", conv((1, 24, 32, 32), (48, 6, 3, 3), group=4), 27648),
        ("rk3588", conv((1, 32, 16, 16), (32, 32, 7, 7)), 50870),
        ("rk3588", conv((1, 3, 140, 140), (32, 3, 8, 8), strides=[8, 8], pads=[0] * 4), 153417),
        ("rk3588", conv((1, 16, 8, 32, 32), (16, 16, 3, 3, 3)), 294912),
        ("rv1106", conv((1, 64, 32, 32), (40, 64, 3, 3)), 55296),
        ("rk3566", conv((1, 40, 32, 32), (24, 40, 3, 3)), 82944),
    ],
)
def test_a_conv_costs_what_the_vendor_counts(profile, layer, counted):
    assert cycles(*layer, profile) == [pytest.approx(counted, rel=0.05)]


def test_depth_to_space_costs_the_conv_transpose_that_the_vendor_makes_of_it():
    net = Net()
    y = net.DepthToSpace(net.input(1, 16, 32, 32), blocksize=4)
    assert cycles(net, y, "rk3588") == [pytest.approx(262144, rel=0.05)]


def test_tensors_take_whole_tiles(timed):
    net = Net()
    y = net.Sigmoid(net.input(1, 3, 9, 5))
    profile = timed({"cycles": {"start": 7, "read": 1, "write": 2}}, tile={"channels": 8, "rows": 8, "columns": 4})
    assert cycles(net, y, profile) == [7 + 3 * 8 * 16 * 8]


@pytest.mark.parametrize(("overlap", "expected"), [(True, 800), (False, 900)])
def test_transfers_overlap_computing_if_the_rate_says_so(timed, overlap, expected):
    rate = {"overlap": overlap, "cycles": {"compute": 1, "read": 1}}
    assert cycles(*conv((1, 8, 10, 10), (8, 8, 1, 1)), timed(rate)) == [expected]


def test_the_first_rate_that_suits_is_taken(timed):
    large = {"ops": ["Conv"], "when": {"kernel_shape": {"min": 3}}, "unless": {"group": [8]}, "cycles": {"start": 5}}
    assert cycles(*conv((1, 8, 4, 4), (8, 8, 3, 3)), timed(large)) == [5]
    assert cycles(*conv((1, 8, 4, 4), (8, 8, 1, 1)), timed(large)) == [16]
    assert cycles(*conv((1, 8, 4, 4), (8, 1, 3, 3), group=8), timed(large)) == [16 * 9]


@pytest.mark.parametrize(("group", "add"), [(1, 800), (8, 1600)])
def test_a_dense_conv_takes_in_one_add_and_its_activations(timed, group, add):
    net = Net()
    x = net.input(1, 8, 10, 10)
    total = net.Add(net.Relu(net.conv(x, 8, 8 // group, 1, 1, group=group)), x)
    y = net.Relu(net.Sigmoid(net.Add(total, x)))
    assert cycles(net, y, timed({"cycles": {"read": 1}}, fused=["Add", "Relu"])) == [800, 0, add, 1600, 800, 800]


@pytest.mark.parametrize(
    ("parts", "filters", "passes"), [((8, 4), 16, 1), ((4, 8), 16, 2), ((8, 24), 16, 1), ((8, 24), 15, 2)]
)
def test_a_concat_of_parts_that_are_out_of_line_or_wide_is_undone(timed, parts, filters, passes):
    net = Net()
    y = net.conv(net.Concat(*(net.input(1, each, 4, 4) for each in parts), axis=1), filters, sum(parts), 1, 1)
    assert cycles(net, y, timed(habits=["concat_as_sum"]))[-1] == 16 * passes


@pytest.mark.parametrize(("shape", "expected"), [((1, 640, 2, 2), 20 * 40 * 4), ((1, 2, 2, 640), 26)])
def test_a_shuffle_costs_a_dense_conv(timed, shape, expected):
    net = Net()
    y = net.Reshape(net.Transpose(net.input(1, 2, 320, 4), perm=[0, 2, 1, 3]), np.array(shape))
    assert cycles(net, y, timed(habits=["shuffle_as_conv"]))[-1] == expected


UNTILING = {"habits": ["reshapes_untile"], "tile": {"channels": 8}}
EDGES = [{"ops": ["input"], "cycles": {"start": 1000}}, {"ops": ["output"], "cycles": {"start": 100_000}}]
MOVES = {"cycles": {"read": 1, "write": 1}}


def test_a_reshape_leaves_a_tensor_out_of_tiles_until_a_layer_reads_it(timed):
    net = Net()
    y = net.Reshape(net.Sigmoid(net.input(1, 2, 4, 5)), np.array([1, 4, 2, 5]))
    y = net.Sigmoid(net.Concat(y, y, axis=2))
    assert cycles(net, y, timed(*EDGES, MOVES, **UNTILING)) == [320, 160 + 40, 40 + 40 + 80, 1000 + 320]
    assert cycles(net, y, timed(*EDGES, MOVES)) == [320, 160 + 80, 80 + 80 + 160, 320]


def test_a_constant_is_tiled_before_the_model_runs(timed):
    net = Net()
    y = net.Add(net.input(1, 2, 4, 5), net.Reshape(net.weights(40), np.array([1, 2, 4, 5])))
    assert cycles(net, y, timed(*EDGES, MOVES, **UNTILING))[-1] == 3 * 160


def test_an_output_that_is_constant_costs_nothing(timed):
    net = Net()
    x = net.input(1, 2, 4, 5)
    graph = read_graph(load_model(net.model(net.Sigmoid(x), net.Shape(x))))
    assert Placer(timed(*EDGES, MOVES)).stopwatch.edge_cycles(graph) == 1000 + 100_000


def test_an_input_is_cut_before_it_is_tiled(timed):
    net = Net()
    first, _ = net.Split(net.input(1, 2, 4, 5), axis=2, outputs=2)
    assert cycles(net, net.Sigmoid(first), timed(*EDGES, MOVES, **UNTILING)) == [40 + 40, 1000 + 160]


def test_a_node_s_price_does_not_depend_on_those_that_were_priced_before(timed):
    net = Net()
    x = net.input(1, 2, 20)
    cuts = [net.Slice(net.Unsqueeze(each, [2]), [0], [8], [3]) for each in (x, net.Sigmoid(x))]
    *_, of_the_input, _, of_a_result, _ = cycles(net, net.Add(*cuts), timed(*EDGES, MOVES, **UNTILING))
    assert (of_the_input, of_a_result) == (160 + 16, 160 + 64)


@pytest.mark.parametrize(("moves", "tiling"), [(7, 1000), (9, 0)])
def test_only_a_few_moves_are_looked_past(timed, moves, tiling):
    net = Net()
    y = net.input(1, 2, 4, 5)
    for _ in range(moves):
        y = net.Pad(y, [0] * 8)
    assert cycles(net, net.Sigmoid(y), timed(*EDGES, MOVES, **UNTILING))[-1] == 320 + tiling


@pytest.mark.parametrize(("op", "operands", "expected"), [("Sigmoid", [], 101_000), ("Reshape", [[1, 4, 2, 5]], 0)])
def test_edges_cost_nothing_where_nothing_is_in_tiles(timed, op, operands, expected):
    net = Net()
    graph = read_graph(load_model(net.model(net.node(op, net.input(1, 2, 4, 5), *operands))))
    assert Placer(timed(*EDGES, **UNTILING)).stopwatch.edge_cycles(graph) == expected


def test_each_charge_of_a_node_has_its_own_error(timed):
    net = Net()
    y = net.Sigmoid(net.Reshape(net.input(1, 2, 4, 5), np.array([1, 4, 2, 5])))
    placer = Placer(timed(EDGES[0] | {"error": 0.5}, MOVES | {"error": 0.1}, **UNTILING))
    assert placer.cost(read_graph(load_model(net.model(y))).nodes[-1]).doubt == 500 + 16


def test_patches_cost_what_their_rewrite_would(timed):
    source, folded, profile = conv((1, 2, 8, 8), (16, 2, 4, 4), strides=[4, 4], pads=[0] * 4), Net(), timed()
    y = folded.conv(folded.SpaceToDepth(folded.input(1, 2, 8, 8), blocksize=4), 16, 32, 1, 1)
    assert cycles(*source, timed(habits=["patches_as_channels"])) == [sum(cycles(folded, y, profile))] != [64]
    assert cycles(*source, profile) == [64]


@pytest.mark.parametrize(
    ("sections", "complaint"),
    [
        ({"timing": {}, "array": None}, "array"),
        ({"timing": {"fused": ["Rleu"]}}, "Relu"),
        ({"timing": {"rates": [{"ops": ["input", "Cnov"]}]}}, "Conv"),
        ({"avoid": [{"ops": ["Conv"], "unless": {"stride": [1]}}]}, "strides"),
    ],
)
def test_a_faulty_section_is_refused_with_advice(sections, complaint):
    with pytest.raises(ValueError, match=complaint):
        target(**{"array": {"input_lanes": 8, "output_lanes": 8}} | sections)
