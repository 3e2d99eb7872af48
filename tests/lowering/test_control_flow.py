"""Convolutions inside If, Loop and Scan."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.bodies import keep_loops
from support.harness import lowered, noise
from support.net import Net
from support.targets import FLAT, NPU, target

import convlower
from convlower.report import wording


@pytest.fixture(autouse=True)
def rolled(monkeypatch):
    keep_loops(monkeypatch)


def info(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def big_conv(net, x, name):
    return helper.make_node("Conv", [x, net.constant(net.weights(2, 2, 5, 5) / 16)], [name], name, pads=[2] * 4)


def with_if():
    net = Net()
    x, flag = net.input(1, 2, 8, 8), net.input(dtype=bool)
    branches = {
        f"{name}_branch": helper.make_graph([big_conv(net, x, name)], name, [], [info(name, [1, 2, 8, 8])])
        for name in ("then", "else")
    }
    return net.model(net.If(flag, **branches))


def with_loop(shape):
    net = Net()
    inputs = [info("i", [], TensorProto.INT64), info("go", [], TensorProto.BOOL), info("state", shape)]
    nodes = [big_conv(net, "state", "inner"), helper.make_node("Identity", ["go"], ["on"])]
    body = helper.make_graph(nodes, "body", inputs, [info("on", [], TensorProto.BOOL), info("inner", shape)])
    model = net.model(net.Loop(np.array(3), np.array(True), net.input(1, 2, 8, 8), body=body))
    model.graph.output[0].CopyFrom(info(model.graph.output[0].name, [1, 2, 8, 8]))
    return model


def with_scan():
    net = Net()
    body = helper.make_graph([big_conv(net, "frame", "inner")], "body", [info("frame", None)], [info("inner", None)])
    return net.model(net.Scan(net.input(3, 1, 2, 8, 8), body=body, num_scan_inputs=1))


@pytest.mark.parametrize(
    "model, profile",
    [
        (with_if(), NPU),
        (with_loop([1, 2, 8, 8]), NPU),
        (with_loop(None), target(tensor={}, conv={"kernel": [1, 2, 3]})),
    ],
    ids=["if", "loop", "untyped loop"],
)
def test_a_body_is_checked_and_lowered(model, profile):
    assert {each.limit for each in convlower.check(model, profile)} == {"conv.kernel"}
    lowered(model, profile, noise(model))


def test_both_branches_are_verified():
    result = convlower.compile(with_if(), NPU)
    assert result.report.verification.samples == 2
    assert not any(wording.caveats(result.report))


def test_a_scan_is_lowered_inside_and_its_own_rank_is_reported():
    lowered(with_scan(), NPU.model_copy(update={"tensor": type(FLAT.tensor)()}))
    result = convlower.compile(with_scan(), NPU, allow_violations=True)
    assert {(each.node, each.limit) for each in result.report.violations} == {("scan0", "tensor.rank")}
