"""The names and the shapes that a written model gives its tensors."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.bodies import keep_loops
from support.harness import lowered, noise, run
from support.net import Net
from support.targets import FLAT, NPU, target

import convlower
from convlower.graph.ir import UNKNOWN, Graph, Node, Value, conforms
from convlower.onnx_io.inference import read_type
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model
from convlower.onnx_io.writing import write_graph


def declared_shapes(model, feed):
    """Asserts that every inner tensor is declared, and as what it turns out to be."""
    onnx.checker.check_model(model, full_check=True)
    graph, declared = model.graph, {info.name: read_type(info.type) for info in model.graph.value_info}
    assert declared.keys() == {name for node in graph.node for name in node.output} - {o.name for o in graph.output}
    graph.ClearField("value_info")
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in declared)
    results = run(model, feed)
    for name, (dtype, shape) in declared.items():
        assert dtype == results[name].dtype and conforms(results[name].shape, shape), name
    return [shape for _, shape in declared.values()]


def test_every_size_of_a_fixed_model_is_declared():
    net = Net()
    model = net.model(net.Relu(net.conv(net.Relu(net.input(1, 2, 4, 8, 8)), 4, 2, 3, 5, 5)))
    model.graph.value_info.append(helper.make_tensor_value_info("relu0_out", TensorProto.FLOAT, [9, 9]))
    result = convlower.compile(model, FLAT)
    assert min(map(min, declared_shapes(result.model, result.to_lowered(noise(model))))) > 0


def test_symbolic_sizes_are_left_open():
    net = Net()
    model = net.model(net.Relu(net.conv(net.input(1, 2, "length"), 4, 2, 7)))
    shapes = declared_shapes(convlower.compile(model, NPU).model, noise(model, symbolic=19))
    assert all(shape[0] == 1 and -1 in shape for shape in shapes)


def test_sizes_that_onnx_infers_wrongly_are_left_out():
    net = Net(17)
    y = net.MaxPool(net.input(1, 2, 5, 5), kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    model = net.model(net.GlobalMaxPool(net.Relu(y)))
    result = convlower.compile(model, target(), optimize=False)
    assert len(declared_shapes(result.model, noise(model))) == 2


def loop(step):
    inner, net = Net(), Net()
    ends = [("i", TensorProto.INT64, []), ("go", TensorProto.BOOL, []), ("state", TensorProto.FLOAT, [2])]
    inputs = [helper.make_tensor_value_info(*each) for each in ends]
    outputs = [
        (inner.Identity("go"), TensorProto.BOOL, []),
        (step(inner, inner.Abs("state")), TensorProto.FLOAT, [None]),
    ]
    body = helper.make_graph(inner.nodes, "body", inputs, [helper.make_tensor_value_info(*each) for each in outputs])
    model = net.model(net.Loop(np.array(3), np.array(True), net.input(2), body=body))
    written = next(node for node in convlower.compile(model, NPU, verify=False).model.graph.node if node.attribute)
    return {info.name: read_type(info.type)[1] for info in written.attribute[0].g.value_info}["abs1_out"]


def test_a_body_declares_only_shapes_that_hold_in_every_iteration(monkeypatch):
    keep_loops(monkeypatch)
    assert loop(lambda net, x: net.Neg(x)) == (2,)
    assert loop(lambda net, x: net.Concat(x, x, axis=0)) == (UNKNOWN,)


def numbered_pairs(model):
    names = {tensor.name for tensor in model.graph.initializer}
    return {name for name in names if re.sub(r"_\d+$", "", name) in names - {name}}


def test_a_rewrite_makes_no_constants_named_x_and_x_1():
    net = Net()
    result = lowered(net.model(net.conv(net.input(1, 2, 4, 9, 9), 4, 2, 3, 5, 5)), FLAT, conv3d="slices")
    assert len(result.model.graph.initializer) > 3 and not numbered_pairs(result.model)


def test_only_the_source_keeps_such_pairs():
    net, ours = Net(), ["w", "w_2", "b", "c", "c_1"]
    source = net.model(net.Sum(*(net.constant(np.ones(2), name) for name in ("w", "w_1", "b_1"))))
    constants = [Value.of(name, np.ones(2, np.float32)) for name in ["w", "w_1", "b_1", *ours]]
    total = Node("Sum", constants, [Value("y", constants[0].dtype, (2,))])
    assert numbered_pairs(write_graph(Graph([total], [], total.outputs), load_model(source), 17).to_proto()) == {"w_1"}


def test_pads_are_not_stored_as_raw_bytes():
    net = Net()
    model = net.model(net.Pad(net.input(1, 2, 4, 4), [0, 0, 1, 2, 0, 0, 3, 4]))
    (pads,) = convlower.compile(model, "npu").model.graph.initializer
    assert list(pads.int64_data) == [0, 0, 1, 2, 0, 0, 3, 4]


@pytest.mark.parametrize("op", ["Clip", "Pad"])
def test_a_bound_or_a_fill_keeps_its_type_where_the_input_has_none(op):
    net = Net()
    untyped = net.Trilu(net.input(4, 4), domain="com.microsoft")
    model = net.model(net.node(op, untyped, *[[1] * 4] * (op == "Pad"), np.float32(2)), infer=False)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    stored, feed = load_model(model), noise(model)
    np.testing.assert_equal(run(write_graph(read_graph(stored), stored, 17).to_proto(), feed), run(model, feed))
