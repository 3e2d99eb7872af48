"""Every branch is compared, whether or not an input reaches it."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.net import Net
from support.targets import NPU
from verification.sabotage import copy, refused, with_constant

import convlower
from convlower.onnx_io.stored import nested_graphs
from convlower.report import wording

SHAPE = [1, 2, 8, 8]


def info(name, shape=SHAPE, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def body(*nodes):
    return helper.make_graph(nodes, nodes[-1].output[0], [], [info(nodes[-1].output[0])])


def conv(net, name, x="x"):
    return helper.make_node("Conv", [x, net.constant(net.weights(2, 2, 5, 5))], [name], name, pads=[2] * 4)


def never(net):
    return net.Greater(net.ReduceMax("x", keepdims=0), 100.0)


@pytest.fixture(scope="module", params=["outer", ""], ids=["named", "unnamed"])
def nested(request):
    net = Net()
    net.input(*SHAPE)
    condition, branches = never(net), {"then_branch": body(conv(net, "a")), "else_branch": body(conv(net, "b"))}
    inner = helper.make_node("If", [condition], ["chosen"], request.param and "inner", **branches)
    y = net.If(condition, then_branch=body(inner), else_branch=body(conv(net, "c")), name="outer")
    source = net.model(net.Mul(y, 0.0))
    source.graph.node[-2].name = request.param
    return source, convlower.compile(source, NPU)


def test_right_branches_pass_with_no_caveat(nested):
    assert len({each.layer for each in nested[1].report.verification.layers if "_branch of" in each.layer}) == 4
    assert not any(wording.caveats(nested[1].report))


@pytest.mark.parametrize(("layer", "branch"), [("a", "then"), ("b", "else"), ("c", "else")])
@pytest.mark.parametrize("renamed", [False, True])
def test_a_fault_in_any_branch_is_caught(nested, layer, branch, renamed):
    lowered = copy(nested[1].model)
    nodes = [node for graph in nested_graphs(lowered.graph) for node in graph.node]
    rewritten = next(node for node in nodes if node.op_type == "Conv" and node.name.startswith(layer))
    lowered_weights = rewritten.input[1]
    for node in nodes if renamed else ():
        node.name += "!"
    refused(nested[0], with_constant(lowered, lowered_weights, np.negative), f"first diverges at {branch}_branch of ")


def guarded(*nodes):
    net = Net()
    net.input(*SHAPE)
    net.constant(np.int64([3, 7]), "impossible")
    net.constant(np.int64(SHAPE), "shape")
    return net, net.If(never(net), then_branch=body(*nodes), else_branch=body(conv(net, "c")), name="guard")


def test_a_branch_that_needs_positive_numbers_gets_them():
    (net, y), (other, z) = (guarded(helper.make_node(op, ["x"], ["t"])) for op in ("Log", "Sqrt"))
    assert not convlower.verify(net.model(y), net.model(y)).uncompared_branches
    refused(net.model(y), other.model(z), "then_branch of guard")


def test_a_branch_that_the_source_cannot_run_is_no_fault_and_is_named():
    net, y = guarded(
        helper.make_node("Cast", ["x"], ["whole"], to=TensorProto.INT64),
        helper.make_node("Shape", ["whole"], ["sizes"]),
        helper.make_node("ReduceMax", ["whole"], ["most"], keepdims=0),
        helper.make_node("Add", ["most", "impossible"], ["index"]),
        helper.make_node("Gather", ["x", "index"], ["picked"], axis=1),
        helper.make_node("Reshape", ["picked", "sizes"], ["t"]),
    )
    report = convlower.compile(net.model(y), NPU).report
    assert report.verification.uncompared_branches == ["then_branch of guard"]
    assert any("then_branch of guard" in each for each in wording.caveats(report))


@pytest.mark.parametrize("trips", ["", np.int64(2**62)], ids=["while", "for"])
def test_a_forced_branch_does_not_make_a_loop_endless(trips):
    net = Net()
    x, flag = net.input(*SHAPE), lambda name: info(name, [], TensorProto.BOOL)
    answers = {
        f"{side}_branch": helper.make_graph([helper.make_node(op, ["go"], [side])], side, [], [flag(side)])
        for side, op in (("then", "Not"), ("else", "Identity"))
    }
    nodes = [helper.make_node("If", ["go"], ["on"], **answers), helper.make_node("Neg", ["state"], ["next"])]
    inputs = [info("i", [], TensorProto.INT64), flag("go"), info("state")]
    loop = helper.make_graph(nodes, "body", inputs, [flag("on"), info("next")])
    source = net.model(net.Loop(trips, np.array(True), x, body=loop))
    assert not convlower.verify(source, source).uncompared_branches
