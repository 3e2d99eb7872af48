"""A Loop that stays: its body declares the sizes of the trip that was traced, and others may differ."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.bodies import Body
from support.harness import run
from support.net import Net
from support.targets import NPU

import convlower
from convlower.graph.ir import UNKNOWN
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model


def looped(step, rows=1, trips=5):
    """A model whose body declares its state as [1, 4], and a feed."""
    net = Net()
    x, count = net.input(rows, 4), net.input(name="count", dtype=np.int64)
    body = Body("b", net)
    trip, going = body.loop_inputs()
    graph = body.graph(body.Identity(going), step(body, trip, body.input(1, 4)))
    feed = {"x": net.weights(rows, 4), "count": np.array(trips)}
    return net.model(net.Loop(count, np.array(True), x, body=graph), infer=False), feed


def size_of(body, x):
    return body.Cast(body.Size(x), to=TensorProto.FLOAT)


def grows(body, trip, state):
    """It uses its size only on trips that verification's noise does not ask for."""
    late = body.Cast(body.Greater(trip, np.int64(2)), to=TensorProto.FLOAT)
    return body.Concat(state, body.Mul("x", body.Mul(late, size_of(body, state))), axis=0)


def gains_axes(body, trip, state):
    return body.Unsqueeze(body.Mul(state, body.Cast(body.Size(body.Shape(state)), to=TensorProto.FLOAT)), [0])


def scales(body, trip, state):
    return body.Mul(state, size_of(body, state))


@pytest.mark.parametrize(("step", "rows"), [(grows, 1), (gains_axes, 1), (scales, 3)])
def test_no_size_is_folded_that_some_trip_does_not_have(step, rows):
    model, feed = looped(step, rows)
    np.testing.assert_equal(run(convlower.compile(model, NPU).model, feed), run(model, feed))


@pytest.mark.parametrize(("step", "rows", "shape"), [(grows, 1, (UNKNOWN, 4)), (scales, 3, (3, 4))])
def test_the_sizes_of_every_trip_stay_known(step, rows, shape):
    (body,) = read_graph(load_model(looped(step, rows)[0])).nodes[-1].bodies
    assert body.inputs[2].shape == shape


def test_a_stacked_result_has_the_sizes_that_the_body_gives():
    net = Net()
    x, body = net.input(3, 4), Body("b", net)
    graph = body.graph(body.Identity(body.loop_inputs()[1]), body.Neg(body.Reshape(x, body.Shape(x))))
    graph.output[1].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [1, 4]))
    model = net.model(net.Loop(net.input(name="count", dtype=np.int64), np.array(True), body=graph), infer=False)
    assert read_graph(load_model(model)).outputs[0].shape == (UNKNOWN, 3, 4)


def test_nested_loops_that_all_grow_are_read_in_little_time():
    def nest(outer, depth):
        body = Body(f"b{depth}", outer)
        going, state = body.Identity(body.loop_inputs()[1]), body.input(1, 4)
        added = nest(body, depth - 1) if depth else "x"
        return outer.Loop("count", np.array(True), "x", body=body.graph(going, body.Concat(state, added, axis=0)))

    net = Net()
    net.input(1, 4), net.input(name="count", dtype=np.int64)
    (body,) = read_graph(load_model(net.model(nest(net, 16), infer=False))).nodes[-1].bodies
    assert body.inputs[2].shape == (UNKNOWN, 4)
