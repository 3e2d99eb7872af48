"""What the manual promises to the author of a graphsurgeon pass."""

import numpy as np
import onnx_graphsurgeon as gs
import pytest
from cli.cli_samples import quantized, video
from onnx import TensorProto, helper
from support.harness import lowered, ops
from support.net import Net

import convlower
from convlower import rules
from convlower.rules import SurgeonPass


@pytest.fixture
def install(monkeypatch):
    built_in = rules.installed_passes()
    return lambda edit: monkeypatch.setattr(rules, "installed_passes", lambda: (SurgeonPass(edit), *built_in))


def idle(graph, target):
    pass


def annotated():
    model = video(batch="batch")
    model.doc_string, model.domain, model.model_version = "about the model", "org.example", 7
    helper.set_model_props(model, {"labels": "cat,dog"})
    for part in (model.graph, model.graph.input[0], model.graph.output[0]):
        part.doc_string = "about a part"
        part.metadata_props.add(key="key", value="value")
    return model


def branching():
    net = Net()
    x, flag, weights = net.input(1, 2, 8, 8), net.input(dtype=bool), net.constant(net.weights(2, 2, 5, 5))
    result = helper.make_tensor_value_info("inner", TensorProto.FLOAT, None)
    branch = helper.make_graph([helper.make_node("Conv", [x, weights], ["inner"])], "branch", [], [result])
    return net.model(net.If(flag, then_branch=branch, else_branch=branch))


def two_layers():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 2, 8, 8), 2, 2, 5, 5, name="first"), name="relu")
    model = net.model(net.conv(x, 2, 2, 3, 3, name="second"))
    model.graph.node[1].metadata_props.add(key="scope", value="block.relu")
    return model


@pytest.mark.parametrize("model", [annotated, quantized, two_layers])
def test_the_round_trip_alone_changes_nothing(model, install, capfd):
    without = convlower.compile(model(), "npu")
    install(idle)
    result = convlower.compile(model(), "npu")
    assert result.model == without.model and result.report == without.report
    assert capfd.readouterr() == ("", "")


def test_bodies_survive_the_round_trip(install):
    install(idle)
    assert convlower.compile(branching(), "npu").report.verification.samples == 2


def test_the_pass_sees_the_target_and_inferred_types(install):
    seen = []
    install(lambda graph, target: seen.extend([target.name, graph.nodes[0].outputs[0]]))
    convlower.compile(annotated(), "npu")
    assert (seen[0], seen[1].shape, seen[1].dtype) == ("npu", [1, 4, 3, 8, 8], np.float32)


def test_a_deep_unsorted_chain_with_one_name_for_everything(install, capfd):
    def add_and_take_away(graph, target):
        x = graph.nodes[1].outputs[0]
        for step in [*range(1, 301), *range(-300, 0)]:
            y = gs.Variable("relu_out")
            graph.nodes.insert(0, gs.Node("Add", "relu", {}, [x, gs.Constant("relu_out", np.float32([step]))], [y]))
            x = y
        graph.nodes[-1].inputs[0] = x

    install(add_and_take_away)
    model = two_layers()
    feed = {"x": np.arange(128, dtype=np.float32).reshape(1, 2, 8, 8) % 5}
    result = lowered(model, "npu", feed, tolerance=0, inputs=feed)
    assert sum(node.name.startswith("relu") for node in result.model.graph.node) == 601
    assert capfd.readouterr() == ("", "")


def move_a_factor(graph, target):
    first, _, second = graph.nodes
    for constant, factor in [(first.inputs[1], 2), (first.inputs[2], 2), (second.inputs[1], 0.5)]:
        constant.values *= factor


def test_a_tensor_that_holds_something_else_must_be_renamed(install):
    def move_and_rename(graph, target):
        move_a_factor(graph, target)
        for node in graph.nodes[:2]:
            node.outputs[0].name += ".doubled"

    install(move_a_factor)
    with pytest.raises(convlower.VerificationError, match="first diverges at first"):
        convlower.compile(two_layers(), "npu")
    install(move_and_rename)
    assert lowered(two_layers(), "npu", optimize=False).report.layers[1].outcome == "move and rename"


def test_a_wrong_edit_is_caught_behind_an_operator_that_hides_it(install):
    def double(graph, target):
        graph.nodes[0].inputs[1].values *= 2

    net = Net()
    model = net.model(net.ArgMax(net.Conv(net.input(1, 8, 4, 4), net.weights(8, 8, 1, 1), name="legal"), axis=1))
    install(double)
    with pytest.raises(convlower.VerificationError, match="first diverges at legal"):
        convlower.compile(model, "npu")


def test_a_pass_may_use_another_domain(install):
    def fuse(graph, target):
        conv, relu, _ = graph.nodes
        conv.op, conv.domain, conv.attrs["activation"] = "FusedConv", "com.microsoft", "Relu"
        conv.outputs, relu.outputs = list(relu.outputs), []

    install(fuse)
    fusing = convlower.Target(name="fusing", ops={"com.microsoft::FusedConv": True})
    assert ops(convlower.compile(two_layers(), fusing, optimize=False).model) == {"FusedConv": 1, "Conv": 1}


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda graph, target: graph.nodes[9], "failed: IndexError"),
        (lambda graph, target: graph.nodes[0].outputs.clear(), "failed: .*nothing defines"),
        (lambda graph, target: setattr(graph.outputs[0], "name", "other"), "changed the model's inputs or outputs"),
    ],
)
def test_a_faulty_pass_is_named(edit, message, install):
    install(edit)
    with pytest.raises(convlower.InputError, match=f"pass <lambda> {message}"):
        convlower.compile(two_layers(), "npu")
