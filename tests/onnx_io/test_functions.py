"""Local functions that import another opset than their model."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support.harness import assert_close, lowered, noise, run
from support.net import Net
from support.targets import NPU

import convlower
from convlower.onnx_io.functions import flattened
from convlower.onnx_io.stored import load_model


def called_from(opset, model):
    """The model's nodes as a function, in a model of another opset."""
    outer, graph = onnx.ModelProto.FromString(model.SerializeToString()), model.graph
    ends = [each.name for each in (*graph.input, *graph.initializer)], [each.name for each in graph.output]
    outer.functions.append(helper.make_function("local", "Block", *ends, graph.node, model.opset_import))
    outer.graph.ClearField("node")
    outer.graph.node.append(helper.make_node("Block", *ends, domain="local"))
    outer.opset_import[0].version, outer.ir_version = opset, 10
    outer.opset_import.append(helper.make_opsetid("local", 1))
    return outer


def built(opset, build):
    net = Net(opset)
    return net.model(build(net, net.input(1, 2, 6, 6)))


def test_a_layer_in_a_function_is_judged_and_lowered():
    model = called_from(17, built(13, lambda net, x: net.conv(x, 2, 2, 5, 5)))
    assert [each.op for each in convlower.check(model, NPU)] == ["Conv"]
    assert not lowered(model, NPU).model.functions


@pytest.mark.parametrize(
    "own, opset, build",
    [
        (11, 18, lambda net, x: net.Unsqueeze(net.ReduceMean(net.Relu(x), axes=[1]), axes=[0])),
        (18, 11, lambda net, x: net.ReduceMean(x, net.Constant(value_ints=[2]))),
        (18, 12, lambda net, x: net.Split(x, [2, 4], axis=2, outputs=2)[1]),
        (11, 17, lambda net, x: net.Softmax(x)),
        (17, 11, lambda net, x: net.LogSoftmax(x, axis=1)),
        (9, 13, lambda net, x: net.Pad(net.Clip(x, min=0.0), pads=[0, 0, 1, 1] * 2, value=2.0)),
    ],
)
def test_nodes_keep_the_meaning_of_their_own_opset(own, opset, build):
    plain = built(own, build)
    inlined, feed = flattened(load_model(called_from(opset, plain))).to_proto(), noise(plain)
    onnx.checker.check_model(inlined, full_check=True)
    assert not any(node.metadata_props for node in inlined.graph.node)
    assert_close(*run(inlined, feed).values(), *run(plain, feed).values())


def test_a_node_that_cannot_be_converted_is_named():
    model = called_from(13, built(17, lambda net, x: net.Trilu(x)))
    with pytest.raises(convlower.InputError, match="function of opset 17, and Trilu does not exist at opset 13"):
        convlower.check(model, NPU)


def test_a_domain_that_only_the_function_imports():
    plain = built(17, lambda net, x: net.Relu(x))
    plain.graph.node[0].op_type, plain.graph.node[0].domain = "Gelu", "com.microsoft"
    model = called_from(17, plain)
    model.functions[0].opset_import.append(helper.make_opsetid("com.microsoft", 1))
    results = run(flattened(load_model(model)).to_proto(), {"x": np.zeros((1, 2, 6, 6), np.float32)})
    assert not next(iter(results.values())).any()


@pytest.mark.parametrize("nested", [False, True])
def test_an_attribute_that_the_call_leaves_to_its_default(nested):
    plain = built(13, lambda net, x: net.LeakyRelu(x, alpha=0.5))
    model = called_from(17, plain)
    function = model.functions[0]
    function.attribute_proto.append(helper.make_attribute("slope", 0.5))
    function.node[0].attribute[0].CopyFrom(onnx.AttributeProto(name="alpha", type="FLOAT", ref_attr_name="slope"))
    if nested:
        model = called_from(17, model)
        model.functions[1].name = model.graph.node[0].op_type = "Outer"
        model.functions[1].attribute.append("unset")
        model.functions[1].node[0].attribute.add(name="slope", type="FLOAT", ref_attr_name="unset")
    inlined, feed = flattened(load_model(model)).to_proto(), noise(plain)
    assert_close(*run(inlined, feed).values(), *run(plain, feed).values())
