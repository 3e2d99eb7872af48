"""The node budget holds; and what cannot be lowered stays as it was, if that is allowed."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.harness import assert_close, lowered, noise, ops, run, run_lowered
from support.net import Net
from support.targets import NPU, TINY, target

import convlower
from convlower.lowering import pricing
from convlower.passes.windows import kernel


def single_conv(shape, *weight_shape, **attrs):
    net = Net()
    return net.model(net.conv(net.input(*shape), *weight_shape, **attrs))


def in_branches():
    net = Net()
    x, flag, weights = net.input(1, 2, 9, 9), net.input(dtype=bool), net.constant(net.weights(2, 2, 7, 7))

    def branch(name):
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2, 9, 9])
        return helper.make_graph([helper.make_node("Conv", [x, weights], [name], pads=[3] * 4)], name, [], [result])

    return net.model(net.If(flag, then_branch=branch("then"), else_branch=branch("else")))


def quantized():
    net = Net()
    weights = net.DequantizeLinear(net.weights(2, 2, 5, 5).astype(np.int8), 0.5)
    return net.model(net.rounded(net.Conv(net.rounded(net.input(1, 2, 8, 8), 0.25), weights), 0.5))


@pytest.mark.parametrize("model", [single_conv((1, 2, 3, 9, 9), 2, 2, 2, 7, 7), in_branches(), quantized()])
def test_the_budget_is_held_against_every_node_that_is_written(model):
    def nodes(budget):
        return convlower.compile(model, TINY, max_nodes=budget, verify=False).report.after.nodes

    fewest = nodes(10_000)
    with pytest.raises(convlower.BudgetError, match="--max-nodes is"):
        while True:
            assert nodes(fewest) <= fewest
            fewest = nodes(fewest - 1)


def test_and_against_a_model_that_was_compiled_before():
    once = convlower.compile(single_conv((1, 2, 9, 9), 2, 2, 7, 7), NPU).model
    with pytest.raises(convlower.BudgetError):
        convlower.compile(once, NPU, max_nodes=1)


def test_the_error_names_the_layer():
    model = single_conv((100_000, 1, 3, 3, 3), 1, 1, 3, 3, 3, name="many")
    with pytest.raises(convlower.BudgetError, match=r"many \(Conv\).* 500 nodes.*--max-nodes"):
        convlower.compile(model, TINY, max_nodes=500, conv3d="slices")
    result = convlower.compile(model, TINY, max_nodes=500, conv3d="slices", allow_violations=True, verify=False)
    assert ops(result.model)["Conv"] == 1


def test_one_layer_has_a_share_of_the_budget(monkeypatch):
    monkeypatch.setattr(pricing, "MAX_NODES_FOR_ONE", 50)
    model = single_conv((60, 1, 3, 3), 1, 1, 3, 3)
    with pytest.raises(convlower.BudgetError, match="more than 50 nodes"):
        convlower.compile(model, target())
    assert ops(convlower.compile(model, target(), max_nodes=400_000).model)["Conv"] == 60


@pytest.mark.parametrize(
    "layer", [lambda n, x: n.conv(x, 2, 3, 3, 3, pads=[1] * 4), lambda n, x: n.MaxPool(x, kernel_shape=[2, 2])]
)
def test_the_nodes_do_not_grow_with_a_large_batch(layer):
    net = Net()
    assert lowered(net.model(layer(net, net.input(500, 3, 4, 4))), NPU).report.after.nodes < 20


def test_a_huge_stack_is_made_a_few_groups_at_a_time(monkeypatch):
    monkeypatch.setattr(kernel, "_LARGEST_STACK", 2 * 4 * 64)
    model = single_conv((1, 6, 8, 8), 6, 1, 6, 6, group=6)
    assert ops(lowered(model, target(conv={"kernel": [3]}, ops={"Add": False, "Sub": False})).model)["Conv"] == 3


def test_a_graph_that_is_far_over_is_not_built():
    net = Net()
    x = net.input(3000, 1, 3, 3)
    model = net.model(*(net.conv(x, 1, 1, 3, 3, name=f"layer{index}") for index in range(9)))
    with pytest.raises(convlower.BudgetError, match=r"layer3 \(Conv\): with it the graph would pass 10 nodes"):
        convlower.compile(model, target(), max_nodes=10, conv3d="slices")


def test_a_smaller_graph_is_found_before_the_budget_is_refused():
    model = single_conv((1, 64, 8, 8), 64, 1, 3, 3, group=64)
    assert convlower.compile(model, TINY).report.after.nodes > 40
    assert convlower.compile(model, TINY, max_nodes=40).report.after.nodes <= 40


def test_a_legal_model_meets_its_own_size_where_zeros_are_free():
    skipping = NPU.model_copy(update={"array": NPU.array.model_copy(update={"zero_skip": True})})
    model = single_conv((1, 64, 28, 28), 64, 1, 3, 3, group=64, pads=[1] * 4)
    assert convlower.compile(model, skipping, max_nodes=1).report.after.nodes == 1


def clip_of(*steps):
    net = Net()
    x = net.input(1, 2, 4, 5, 6)
    for step in steps:
        x = step(net, x)
    return net.model(x)


def conv(net, x):
    return net.conv(x, 2, 2, 2, 2, 2, name=f"conv{len(net.nodes)}")


@pytest.mark.parametrize("missing", [["Concat"], ["Concat", "Transpose"], ["Concat", "Transpose", "Reshape", "Pad"]])
@pytest.mark.parametrize("io_layout", ["same-bytes", "frames"])
@pytest.mark.parametrize(
    "model",
    [
        clip_of(conv),
        clip_of(conv, lambda net, x: net.Relu(x), conv),
        clip_of(conv, lambda net, x: net.Trilu(x)),
        clip_of(lambda net, x: net.Transpose(x, perm=[0, 4, 3, 2, 1]), lambda net, x: net.Trilu(x)),
    ],
)
def test_what_cannot_be_put_together_stays_as_it_was(model, io_layout, missing):
    profile = target(ops=dict.fromkeys(missing, False))
    result = convlower.compile(model, profile, allow_violations=True, conv3d="slices", io_layout=io_layout)
    assert result.report.violations
    for name, want in run(model, noise(model)).items():
        assert_close(run_lowered(result, noise(model))[name], want)


def test_a_layer_whose_frames_cannot_be_joined_takes_a_plan_without_frames():
    model = clip_of(conv, lambda net, x: net.Relu(x))
    assert lowered(model, target()).report.layers[0].outcome == "slices"
    assert lowered(model, target(ops={"Concat": False})).report.layers[0].outcome.startswith("frames as rows")


def test_check_knows_what_an_optimisation_mends():
    net = Net()
    model = net.model(net.Conv(net.input(1, 2, 9, 9), np.pad(net.weights(2, 2, 3, 3), [(0, 0)] * 2 + [(1, 1)] * 2)))
    profile = target(conv={"kernel": [3], "pad": [0], "in_channels": [2]}, ops={"Add": False, "Concat": False})
    assert [each.mendable for each in convlower.check(model, profile, try_compile=True)] == [True]
    lowered(model, profile)
