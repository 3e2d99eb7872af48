"""A plan for the whole graph can be printed, priced, changed and emitted again, and its price is what gets built."""

import pkgutil
from functools import reduce
from importlib import import_module

import numpy as np
import pytest
from onnx import helper
from support.graphs import random_graph
from support.harness import lowered, ops
from support.layers import random_layer
from support.net import Net
from support.targets import FLAT, NPU, TINY, random_target, target

import convlower
from convlower.device import Device, Settings
from convlower.device.cost import Cost
from convlower.errors import Decline
from convlower.layers import Conv
from convlower.lowering import Chooser, Objective, annotate, clean_up, emit
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model
from convlower.passes import PASSES
from convlower.profile import builtin_names
from convlower.rules import Pass, Stage, all_passes, operator_pass, window_pass


def chooser_for(model, profile):
    stored = load_model(model)
    graph = read_graph(stored)
    graph.sweep()
    device = Device(profile, Settings(stored.opset, stored.opset, has_data=True))
    return Chooser(graph, annotate(graph, device), device, all_passes(), Objective(profile, max_nodes=10_000)), device


def cost_of(graph, device):
    costs = (device.cost(node) for node in graph.walk() if not node.outputs[0].constant)
    return reduce(Cost.plus, costs, Cost())


def assert_price_is_built(model, profile):
    chooser, device = chooser_for(model, profile)
    plan = chooser.choose()
    built = emit(plan, device)
    assert cost_of(built.graph, device)._replace(doubt=0) == plan.cost._replace(doubt=0)
    clean_up(built, device)
    cleaned = cost_of(built.graph, device)
    assert cleaned.nodes <= plan.cost.nodes and cleaned.cycles <= plan.cost.cycles


@pytest.mark.parametrize("seed", range(40))
def test_a_layer_costs_what_its_plan_says(seed):
    rng = np.random.default_rng(seed)
    assert_price_is_built(random_layer(rng, quantized=seed % 3 == 0).model, random_target(rng))


@pytest.mark.parametrize("seed", range(24))
def test_a_graph_costs_what_its_plan_says(seed):
    names = builtin_names()
    model = random_graph(np.random.default_rng(seed), ("float32", "float16", "qdq")[seed % 3])
    assert_price_is_built(model, convlower.load_target(names[seed % len(names)]))


@pytest.mark.parametrize("zero_skip", [False, True])
def test_so_does_a_layer_with_zeros(zero_skip):
    net = Net()
    weights = net.weights(4, 4, 3, 7, 7) * (net.rng.random((3, 7, 7)) < 0.1).astype(np.float32)
    profile = target(conv={"kernel": {"max": 3}}, array={"input_lanes": 8, "output_lanes": 8, "zero_skip": zero_skip})
    assert_price_is_built(net.model(net.Conv(net.input(1, 4, 5, 9, 9), weights)), profile)


def two_layers():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 2, 4, 9, 9), 2, 2, 3, 5, 5, name="first"))
    return net.model(net.conv(x, 2, 2, 2, 3, 3, name="second"))


def test_a_plan_prints_as_a_tree_with_prices():
    chooser, _ = chooser_for(two_layers(), TINY)
    plan = chooser.choose()
    lines = str(plan).splitlines()
    assert lines[0].startswith(f"first (Conv): {plan.steps[0].choice.plan.label}: ")
    assert lines[1].startswith("  ") and " x " in lines[1]
    assert lines[-1].startswith(f"in all: {plan.cost.nodes} nodes, {plan.cost.multiplications:,} multiplications")


def test_one_node_can_take_its_next_plan():
    chooser, device = chooser_for(two_layers(), FLAT)
    plan = chooser.choose()
    best, runner_up = plan.steps[-1].considered
    changed = chooser.choose(avoiding={"second": [best.plan.label]})
    assert [step.choice.label for step in changed.steps] == [
        *(step.choice.label for step in plan.steps[:-1]),
        runner_up.label,
    ]
    assert cost_of(emit(changed, device).graph, device) == changed.cost != plan.cost


def test_a_plan_can_be_emitted_twice():
    chooser, device = chooser_for(two_layers(), NPU)
    plan = chooser.choose()
    first, second = (emit(plan, device) for _ in range(2))
    clean_up(first, device)
    clean_up(second, device)
    assert [(node.op, node.attrs) for node in first.graph.nodes] == [(n.op, n.attrs) for n in second.graph.nodes]


def sinh_by(name, steps, **keywords):
    def lower(b, node, xs):
        y = b.elementwise("Mul", b.elementwise("Tanh", xs[0]), b.elementwise("Cosh", xs[0]))
        return reduce(lambda y, op: b.elementwise(op, y), ["Neg"] * steps, y)

    lower.__name__ = name
    return operator_pass("Sinh", **keywords)(lower)


@pytest.mark.parametrize("order", [1, -1])
def test_operator_passes_compete_on_cost(order):
    net = Net()
    passes = [sinh_by("long", 2), sinh_by("short", 0)][::order]
    model = net.model(net.Sinh(net.input(1, 8)))
    result = convlower.compile(model, target(ops={"Sinh": False}), passes=passes)
    (layer,) = result.report.layers
    assert (layer.outcome, layer.choice.nodes, layer.runner_up.plan, layer.runner_up.nodes) == ("short", 3, "long", 5)


def test_a_last_resort_is_asked_only_if_the_others_decline():
    @operator_pass("Sinh")
    def unwilling(b, node, xs):
        raise Decline("no")

    net, resort = Net(), sinh_by("resort", 0, last_resort=True)
    model, profile = net.model(net.Sinh(net.input(1, 8))), target(ops={"Sinh": False})
    for other, winner in ((sinh_by("long", 2), "long"), (unwilling, "resort")):
        assert convlower.compile(model, profile, passes=[resort, other]).report.layers[0].outcome == winner


def test_an_operator_pass_can_name_another_domain():
    @operator_pass("com.microsoft::Inverse")
    def inverse_of_one_by_one(b, node, xs):
        return b.elementwise("Reciprocal", xs[0])

    net = Net()
    model = net.model(net.node("Inverse", net.input(3, 1, 1), domain="com.microsoft"), infer=False)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert [each.limit for each in convlower.check(model, NPU)] == ["ops.com.microsoft::Inverse"]
    assert convlower.check(model, target(ops={"com.microsoft::Inverse": True})) == []
    assert ops(convlower.compile(model, NPU, passes=[inverse_of_one_by_one]).model) == {"Reciprocal": 1}


def test_a_foreign_operator_is_not_the_standard_one_of_its_name():
    net = Net()
    model = net.model(net.node("Relu", net.input(1, 2, 3, 4, 4), domain="com.example"), infer=False)
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    with pytest.raises(convlower.NotLegalError, match=r"no rewrite for com\.example::Relu"):
        convlower.compile(model, NPU, verify=False)


def test_nodes_have_a_price_unless_the_profile_says_otherwise():
    net = Net()
    model = net.model(net.conv(net.input(1, 96, 14, 14), 96, 1, 3, 3, group=96, pads=[1] * 4, strides=[2, 2]))
    free = NPU.model_copy(update={"cost": NPU.cost.model_copy(update={"node_penalty": 0})})
    priced, unpriced = (lowered(model, profile).report.after for profile in (NPU, free))
    assert priced.nodes < unpriced.nodes and priced.cycles > unpriced.cycles


def test_equal_layers_with_other_activations_are_other_problems():
    net = Net()
    x = net.rounded(net.input(1, 2, 8, 8), 0.25)
    weights = net.DequantizeLinear(net.weights(2, 2, 5, 5).astype(np.int8), 0.5)
    refused = net.rounded(net.LeakyRelu(net.Conv(x, weights, name="leaky")), 0.5)
    mended = net.rounded(net.Relu(net.Conv(x, weights, name="plain")), 0.5)
    profile = target(conv={"kernel": {"max": 3}}, ops={"LeakyRelu": False})
    result = convlower.compile(net.model(refused, mended), profile, allow_violations=True)
    assert "plain" not in {each.node for each in result.report.violations}


def test_a_rule_may_decline_before_it_offers_a_plan():
    @window_pass(Conv, Stage.STRIDE)
    def unwilling(conv, device):
        raise Decline("no")

    assert convlower.compile(two_layers(), NPU, passes=[unwilling]).model == convlower.compile(two_layers(), NPU).model


NO_MOVES = {"Transpose": False, "Slice": False, "Split": False}


def test_a_layout_that_cannot_be_made_gives_way_to_the_next():
    net = Net()
    model = net.model(net.Reshape(net.Relu(net.input(1, 4, 4, 4)), [1, 2, 2, 4, 4]))
    low = {"rank": {"max": 4}, "height": {"max": 4}}
    for operators, perm in (({}, (0, 2, 1, 3, 4)), (NO_MOVES, (0, 1, 2, 3, 4))):
        (change,) = lowered(model, target(tensor=low, ops=operators)).report.io
        assert tuple(change.perm) == perm


def test_a_retreat_from_joining_first_ends():
    net = Net()
    a, b = (net.Unsqueeze(net.input(1, 2, 4, 4), [2]) for _ in range(2))
    profile = target(tensor={"rank": {"max": 4}, "height": {"max": 4}}, ops=NO_MOVES | {"Erf": "host"})
    assert ops(lowered(net.model(net.Erf(net.Concat(a, b, axis=2))), profile).model)["Erf"] == 1


def test_every_pass_that_is_written_is_listed():
    modules = [
        import_module(each.name) for each in pkgutil.walk_packages(convlower.passes.__path__, "convlower.passes.")
    ]
    written = {each for module in modules for each in vars(module).values() if isinstance(each, Pass)}
    assert written == set(PASSES)
