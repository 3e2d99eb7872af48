"""The worked examples of the methods, and the choices that they promise."""

import numpy as np
import onnx
import pytest
from support.harness import lowered, ops
from support.net import Net
from support.targets import BATCHED, FLAT, NPU, TINY, target

import convlower


def single_conv(shape, *weight_shape, **attrs):
    net = Net()
    return net.model(net.conv(net.input(*shape), *weight_shape, **attrs))


def convs(result):
    """The input shape and the weights of each Conv."""
    graph = onnx.shape_inference.infer_shapes(result.model).graph
    shapes = {
        each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim]
        for each in (*graph.value_info, *graph.input)
    }
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    return [(shapes[node.input[0]], weights[node.input[1]]) for node in graph.node if node.op_type == "Conv"]


def work(result):
    return result.report.after.multiplications / result.report.before.multiplications


def test_conv3d_is_nine_convs_six_adds_and_a_concat():
    result = lowered(single_conv((1, 1, 5, 5, 5), 1, 1, 3, 3, 3), FLAT, conv3d="slices")
    assert ops(result.model) == {"Split": 1, "Conv": 9, "Add": 6, "Concat": 1}
    assert convlower.io_layouts(result.model)["conv0_out"].source_shape == (1, 1, 3, 3, 3)
    assert len({node.input[1] for node in result.model.graph.node if node.op_type == "Conv"}) == 3


def test_7x7_on_a_unit_of_exactly_three_rows():
    unit = target(conv={"kernel_h": [3], "kernel_w": {"max": 7}, "pad": [0], "in_channels": [1]})
    pieces = convs(lowered(single_conv((1, 1, 20, 20), 1, 1, 7, 7), unit))
    assert [(shape[2], weights.shape[2:]) for shape, weights in pieces] == [(20 - 4, (3, 7))] * 3
    assert [int((~weights.any(axis=(0, 1, 3))).sum()) for _, weights in pieces] == [0, 0, 2]


def test_7x7_on_a_3x3_unit_is_nine_pieces_and_no_extra_multiplication():
    result = lowered(single_conv((1, 1, 20, 20), 1, 1, 7, 7), target(conv={"kernel": {"max": 3}, "in_channels": [1]}))
    assert (ops(result.model)["Conv"], work(result)) == (9, 1)


@pytest.mark.parametrize("kernel, stride", [(16, 16), (11, 4), (7, 3), (2, 5)])
def test_a_stride_goes_with_nothing_thrown_away(kernel, stride):
    assert work(lowered(single_conv((1, 3, 48, 48), 4, 3, kernel, kernel, strides=[stride] * 2), BATCHED)) == 1


def test_a_transposed_conv_does_no_work_on_inserted_zeros():
    net = Net()
    y = net.ConvTranspose(
        net.input(1, 2, 4, 8, 8), net.weights(2, 3, 3, 3, 3), strides=[2] * 3, pads=[1] * 6, output_padding=[1] * 3
    )
    assert work(lowered(net.model(y), BATCHED)) <= 1


def test_a_kernel_along_depth_alone_is_one_conv():
    assert ops(lowered(single_conv((1, 4, 8, 6, 6), 4, 4, 3, 1, 1), FLAT).model) == {"Reshape": 2, "Conv": 1}


def test_the_batch_form_has_one_conv_a_plane_whatever_the_depth():
    assert ops(lowered(single_conv((1, 32, 20, 6, 6), 2, 32, 3, 3, 3), BATCHED, conv3d="batch").model)["Conv"] <= 3
    with pytest.raises(convlower.NotLegalError, match="batch form needs a batch of 18"):
        convlower.compile(single_conv((1, 2, 20, 6, 6), 2, 2, 3, 3, 3), FLAT, conv3d="batch")


def test_a_round_that_does_not_fit_is_cut():
    small = target(memory={"input_bytes": 300, "weight_bytes": 80})
    result = lowered(single_conv((1, 16, 30, 40), 4, 16, 3, 3, pads=[1] * 4), small)
    assert all(min(shape[2:]) * 3 * shape[1] <= 300 and weights[0].size <= 80 for shape, weights in convs(result))
    assert work(result) == 1


@pytest.mark.parametrize(
    "shape, weights, attrs",
    [((1, 32, 28, 28), (32, 1, 3, 3), {"group": 32}), ((1, 3, 64, 64), (16, 3, 3, 3), {"strides": [2, 2]})],
)
def test_a_legal_layer_that_idles_the_array_improves_unless_asked_not_to(shape, weights, attrs):
    model = single_conv(shape, *weights, pads=[1] * 4, **attrs)
    report = lowered(model, NPU).report
    assert report.after.cycles < report.before.cycles
    (layer,) = report.layers
    assert layer.broken_limits == [] and layer.choice.cycles <= layer.runner_up.cycles
    assert ops(lowered(model, NPU, optimize=False).model) == {"Conv": 1}


@pytest.mark.parametrize("seed", range(20))
def test_a_legal_layer_never_gets_costlier(seed):
    rng = np.random.default_rng(seed)
    groups, ins, outs = (int(n) for n in rng.choice([[1, 3, 8], [12, 1, 1], [1, 16, 2], [2, 1, 1], [1, 8, 8]]))
    model = single_conv(
        (1, groups * ins, *map(int, rng.integers(3, 20, 2))),
        groups * outs,
        ins,
        3,
        3,
        group=groups,
        strides=[int(rng.integers(1, 3))] * 2,
    )
    report = convlower.compile(model, NPU).report
    assert report.after.cycles <= report.before.cycles


def test_a_regrouped_layout_is_kept_between_neighbours():
    def moves(layers):
        net = Net()
        x = net.input(1, 2, 64, 64)
        for _ in range(layers):
            x = net.Relu(net.conv(x, 2, 1, 9, 9, group=2, pads=[4] * 4))
        found = ops(lowered(net.model(x), wide).model)
        return found["Transpose"] + found["DepthToSpace"] + found["SpaceToDepth"]

    wide = target(array={"input_lanes": 16, "output_lanes": 16}, memory={"bytes_per_cycle": 16})
    assert 0 < moves(1) == moves(3)


def test_the_audit_sees_shapes_behind_a_split_of_many_parts():
    result = convlower.compile(single_conv((1, 100, 4, 4), 100, 1, 3, 3, group=100), TINY)
    assert result.report.after.multiplications == result.report.before.multiplications == 100 * 9 * 4


@pytest.mark.parametrize(
    "strides, pads, dilations",
    [([1, 1, 1], [1] * 6, [1, 1, 1]), ([2, 2, 1], [1, 2, 0, 0, 3, 1], [1, 2, 1]), ([1, 3, 2], [0] * 6, [2, 1, 1])],
)
def test_a_deep_volume_is_a_few_nodes_on_a_device_of_batch_one_that_asks_for_few(strides, pads, dilations):
    model = single_conv((1, 2, 60, 7, 6), 3, 2, 3, 3, 3, strides=strides, pads=pads, dilations=dilations)
    result = lowered(model, target(cost={"node_penalty": 10**9}), {"x": Net().weights(1, 2, 60, 7, 6)}, tolerance=0)
    assert result.report.layers[0].outcome.startswith("frames as rows")
    assert result.report.after.nodes < 20


def test_a_device_that_will_quantize_the_result_gets_no_partial_sums():
    model = single_conv((1, 64, 4, 4, 4), 64, 64, 3, 3, 3, pads=[1] * 6)
    assert "Add" in ops(lowered(model, FLAT).model)
    assert "Add" not in ops(lowered(model, target(cost={"single_sums": True, "node_penalty": 0})).model)


def test_a_conv3d_that_the_target_takes_stays_whole():
    model = single_conv((1, 4, 8, 6, 6), 4, 4, 3, 3, 3, pads=[1] * 6)
    assert ops(lowered(model, target(tensor={}, conv3d={})).model) == {"Conv": 1}


def test_violations_can_be_allowed_on_a_target_without_reshape():
    net = Net()
    result = convlower.compile(
        net.model(net.Trilu(net.input(1, 2, 3, 4, 4))), target(ops={"Reshape": False}), allow_violations=True
    )
    assert any("no rewrite for Trilu" in each.reason for each in result.report.violations)
