"""The kinds of model that the simulator takes, and those that it refuses."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper
from simulator.cases import (
    COUNTED,
    assert_counts_are_the_cost_models,
    device,
    integers,
    layer,
    model_of,
    network,
    node,
    quantized_layer,
    reference,
)

import convlower
from convlower import InputError, VerificationError
from convlower.profile import Target
from convlower.simulator import simulate
from convlower.simulator.lanes import Lanes

SHAPE, WEIGHTS = (1, 3, 6, 6), integers(4, 3, 3, 3, zeros=0.5)
SKIPPING = device(zero_skip=True)
info = helper.make_tensor_value_info


def branching(inner):
    """A Conv, and then an If whose first branch is `inner`, from `a` to `b`."""
    branches = {
        name: helper.make_graph([each], name, [], [info("b", TensorProto.FLOAT, None)])
        for name, each in (("then_branch", inner), ("else_branch", node("Neg", ["a"], ["b"])))
    }
    nodes = [node("Conv", ["x", "w"], ["a"]), node("If", ["flag"], ["y"], "choice", **branches)]
    constants = {"w": WEIGHTS, "v": integers(4, 4, 1, 1)}
    return model_of(nodes, SHAPE, constants, inputs=[info("flag", TensorProto.BOOL, ())])


def test_json():
    model = network()
    before = model.SerializeToString()
    data = json.loads(simulate(model, "npu").to_json())
    assert model.SerializeToString() == before
    assert set(data) == {"version", "target", "layers", "totals", "tolerance", "quantized", "outputs"}
    assert set(data["totals"]) == {*COUNTED, "utilisation"}
    assert all(data["totals"][name] == sum(each[name] for each in data["layers"]) for name in COUNTED)
    assert [each["name"] for each in data["layers"] if each["error"] is not None] == ["stem", "wide", "up"]


def test_a_profile_with_no_array_has_no_cycles():
    totals = simulate(layer(SHAPE, WEIGHTS), Target(name="plain")).totals
    assert (totals.compute_cycles, totals.cycles, totals.utilisation) == (None, None, None)
    assert (totals.multiplications, totals.bytes_moved) == (16 * 108, 108 + 108 + 64)


@pytest.mark.parametrize("model", [layer(SHAPE, WEIGHTS), quantized_layer(SHAPE, WEIGHTS + 9, 9)])
def test_a_wrong_tap_is_caught(model, monkeypatch):
    multiply = Lanes.multiply
    monkeypatch.setattr(Lanes, "multiply", lambda lanes, tap, inputs: multiply(lanes, tap or 1, inputs))
    with pytest.raises(VerificationError, match="at Conv 'conv'"):
        simulate(model, device())


def test_the_arrays_own_results_go_onward(monkeypatch):
    """Each layer's error is within the tolerance, and together they are not."""
    multiply = Lanes.multiply
    monkeypatch.setattr(Lanes, "multiply", lambda *arguments: multiply(*arguments) * np.float32(1.00015))
    with pytest.raises(VerificationError, match="at output 'y'"):
        simulate(network(), device())


@pytest.mark.parametrize("target", [device(), SKIPPING])
def test_float16(target):
    simulation = simulate(layer(SHAPE, (WEIGHTS / 7).astype(np.float16), np.ones(4, np.float16)), target)
    assert simulation.values["y"].dtype == np.float16
    assert simulation.tolerance == 4e-3


def test_a_lowered_quantized_layer():
    result = convlower.compile(quantized_layer((1, 3, 12, 12), integers(4, 3, 5, 5, zeros=0.5) + 9, 9), "npu")
    simulation = simulate(result.model, SKIPPING, weights=result.packed_weights())
    assert simulation.quantized
    assert_counts_are_the_cost_models(simulation, result.model, SKIPPING)


@pytest.mark.parametrize(
    ("op", "operands", "result"),
    [
        ("ConvInteger", ["w", "middle", "zero"], TensorProto.INT32),
        ("QLinearConv", ["step", "middle", "w", "scales", "zero", "step", "middle", "b"], TensorProto.UINT8),
    ],
)
def test_integer_operators(op, operands, result):
    constants = {
        "w": (WEIGHTS + 9).astype(np.uint8),
        "b": integers(4, dtype=np.int32) * 100,
        "zero": np.uint8(9),
        "middle": np.uint8(120),
        "step": np.float32(0.1),
        "scales": np.float32([0.01, 0.05, 0.1, 0.9]),
    }
    nodes = [node(op, ["x", *operands], ["y"], pads=[1] * 4)]
    model = model_of(nodes, SHAPE, {name: constants[name] for name in operands}, TensorProto.UINT8, result=result)
    simulation = simulate(model, SKIPPING)
    assert simulation.layers[0].error == 0
    assert_counts_are_the_cost_models(simulation, model, SKIPPING)


def test_weights_computed_at_run_time_are_not_skipped():
    nodes = [node("Relu", ["given"], ["w"]), node("Conv", ["x", "w"], ["y"])]
    model = model_of(nodes, SHAPE, {}, inputs=[info("given", TensorProto.FLOAT, WEIGHTS.shape)])
    simulation = simulate(model, SKIPPING)
    assert simulation.totals.multiplications == 16 * WEIGHTS.size
    assert_counts_are_the_cost_models(simulation, model, SKIPPING)


def test_same_padding_with_dilation():
    x, model = integers(*SHAPE), layer(SHAPE, WEIGHTS, auto_pad="SAME_UPPER", dilations=[2, 1], strides=[1, 2])
    expected = reference(x, WEIGHTS, np.zeros(4), "Conv", 1, [1, 2], [2, 1], [2, 0, 2, 1])
    np.testing.assert_array_equal(simulate(model, device(), inputs={"x": x}).values["y"], expected)


def test_an_old_opset():
    model = model_of(
        [node("Conv", ["x", "w"], ["a"]), node("Clip", ["a"], ["y"], max=1.0)], SHAPE, {"w": WEIGHTS}, opset=9
    )
    assert simulate(model, device()).values["y"].max() == 1


def test_symbolic_sizes_must_be_given():
    model = layer(("batch", 3, "height", "width"), WEIGHTS)
    with pytest.raises(InputError, match=r"'x' has symbolic sizes.*--input-shape"):
        simulate(model, device())
    assert simulate(model, device(), input_shapes={"x": (2, 3, 6, 6)}).totals.rounds == 8
    assert simulate(model, device(), inputs={"x": integers(1, 3, 5, 9)}).totals.rounds == 7


def test_sizes_that_depend_on_the_data_are_counted_as_they_turn_out():
    nodes = [node("Compress", ["x", "keep"], ["a"], axis=3), node("Conv", ["a", "w"], ["y"])]
    model = model_of(nodes, SHAPE, {"w": WEIGHTS}, inputs=[info("keep", TensorProto.BOOL, (6,))])
    simulation = simulate(model, device(), inputs={"x": integers(*SHAPE), "keep": np.arange(6) > 1})
    assert simulation.totals.multiplications == 4 * 2 * WEIGHTS.size


def test_noise_is_positive_where_it_must_be():
    model = model_of([node("Log", ["x"], ["a"]), node("Conv", ["a", "w"], ["y"])], SHAPE, {"w": WEIGHTS})
    assert np.isfinite(simulate(model, device()).values["y"]).all()
    with pytest.raises(VerificationError, match="own outputs hold NaN"):
        simulate(model, device(), inputs={"x": integers(*SHAPE)})


def test_a_sequence_crosses_a_convolution():
    nodes = [
        node("SequenceConstruct", ["x"], ["first"]),
        node("Conv", ["x", "w"], ["a"], pads=[1] * 4),
        node("SequenceInsert", ["first", "a"], ["both"]),
        node("ConcatFromSequence", ["both"], ["y"], axis=1),
    ]
    assert simulate(model_of(nodes, SHAPE, {"w": WEIGHTS}), device()).values["y"].shape == (1, 7, 6, 6)


def test_control_flow_without_a_convolution_runs():
    model = branching(node("Relu", ["a"], ["b"]))
    assert_counts_are_the_cost_models(simulate(model, device()), model, device())


def test_a_convolution_inside_control_flow_is_refused():
    with pytest.raises(InputError, match="Conv 'inner': it is inside If 'choice'"):
        simulate(branching(node("Conv", ["a", "v"], ["b"], "inner")), device())


def test_a_conv3d_must_be_compiled_first():
    model = layer((1, 2, 5, 5, 5), integers(2, 2, 3, 3, 3))
    with pytest.raises(InputError, match=r"3-D Conv.*compile the model first"):
        simulate(model, "npu")
    assert simulate(convlower.compile(model, "npu").model, "npu").totals.multiplications >= 27 * 27 * 4


def test_a_model_too_large_to_hold_is_refused():
    with pytest.raises(InputError, match="the limit is"):
        simulate(layer((1, 3, 100_000, 100_000), WEIGHTS), device())
