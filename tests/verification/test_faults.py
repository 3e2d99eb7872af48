"""Verification catches faults, and names where they begin."""

import numpy as np
import onnx
import pytest
from support.net import Net
from support.targets import FLAT, NPU
from verification.sabotage import network, with_wrong_tap

import convlower
from convlower.verification import trial


@pytest.mark.parametrize("head", ["GlobalAveragePool", "ArgMax"])
@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("layer", ["first", "second"])
def test_one_wrong_tap_is_caught_behind_any_head(head, quantized, layer):
    source = network(head, quantized)
    model = with_wrong_tap(convlower.compile(source, NPU).model, layer)
    with pytest.raises(convlower.VerificationError, match=f"first diverges at {layer} "):
        convlower.verify(source, model)


def test_a_fault_that_touches_only_the_border_is_caught():
    net = Net()
    source = net.model(
        net.GlobalAveragePool(net.conv(net.input(1, 2, 200, 200), 2, 2, 3, 3, pads=[0, 1, 0, 0], name="padded"))
    )
    model = convlower.compile(
        source, FLAT.model_copy(update={"conv": convlower.Target(name="t", conv={"pad": [0]}).conv})
    ).model
    (mode,) = next(node for node in model.graph.node if node.op_type == "Pad").attribute
    mode.s = b"edge"
    with pytest.raises(convlower.VerificationError, match="first diverges at padded "):
        convlower.verify(source, model)


@pytest.mark.parametrize("quantized", [False, True])
def test_layers_are_compared_in_runs_when_memory_is_short(monkeypatch, quantized):
    monkeypatch.setattr(trial, "BATCH_ELEMENTS", 1)
    source = network(quantized=quantized)
    result = convlower.compile(source, NPU)
    assert {"first", "second", "third"} <= {each.layer for each in result.report.verification.layers}
    with pytest.raises(convlower.VerificationError, match="first diverges at third "):
        convlower.verify(source, with_wrong_tap(result.model, "third"))


def test_tolerance_overrides():
    source = network()
    assert convlower.verify(source, with_wrong_tap(convlower.compile(source, NPU).model, "third"), tolerance=0.9).passed


def test_nan_never_passes():
    net = Net()
    model = net.model(net.Sqrt(net.Sub(net.Neg(net.Abs(net.input(1, 4))), 1.0)))
    with pytest.raises(convlower.VerificationError, match="NaN") as caught:
        convlower.compile(model, FLAT)
    assert caught.value.report.status == "not_verified"


def test_a_model_that_needs_positive_inputs_gets_them():
    net = Net()
    assert convlower.compile(net.model(net.Log(net.input(1, 2, 3, 4, 4))), FLAT).report.verification.passed


def test_could_not_run_is_no_pass():
    net = Net(dtype=np.float64)
    with pytest.raises(convlower.VerificationError, match="could not run the source"):
        convlower.compile(net.model(net.conv(net.input(1, 1, 4, 4), 1, 1, 3, 3)), FLAT)


def test_a_result_that_cancels_to_nothing_is_no_false_alarm():
    net = Net()
    x = net.InstanceNormalization(net.conv(net.input(1, 2, 6, 8, 8), 2, 2, 3, 3, 3), np.ones(2), np.zeros(2))
    assert convlower.compile(net.model(net.Add(x, net.GlobalAveragePool(x))), NPU).report.verification.passed


def test_random_operators_draw_the_same_numbers():
    net = Net()
    x = net.input(1, 2, 8, 8)
    assert convlower.compile(
        net.model(net.conv(net.Add(x, net.RandomNormalLike(x)), 2, 2, 5, 5)), NPU
    ).report.verification.passed


def test_a_model_of_another_source_fails():
    other = onnx.ModelProto.FromString(network().SerializeToString())
    other.graph.input[0].name = other.graph.node[0].input[0] = "renamed"
    with pytest.raises(convlower.VerificationError, match="inputs or outputs differ"):
        convlower.verify(other, convlower.compile(network(), NPU).model)


def test_the_users_inputs_are_used(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.ones((3, 4, 6, 24, 24)))
    verification = convlower.compile(network(), NPU, inputs=tmp_path / "data.npz").report.verification
    assert (verification.samples, verification.own_data) == (3, True)


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize("fault", ["type", "size", "rank"])
def test_a_false_declaration_is_caught(side, fault):
    source = network()
    model = convlower.compile(source, NPU).model
    declared = getattr(model.graph, side)[0].type.tensor_type
    if fault == "type":
        declared.elem_type = onnx.TensorProto.FLOAT16
    elif fault == "size":
        declared.shape.dim[2].dim_value = 7
    else:
        declared.shape.dim.add(dim_value=1)
    with pytest.raises(convlower.VerificationError, match="the lowered model declares"):
        convlower.verify(source, model)


def test_a_declaration_that_is_false_in_the_source_too_is_let_be():
    net = Net()
    source = net.model(net.Relu(net.input(1, 2, "height", 4)))
    source.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 5
    assert convlower.verify(source, source).passed


def test_outputs_in_another_order_are_caught():
    net = Net()
    x = net.input(1, 2, 4, 4)
    with pytest.raises(convlower.VerificationError, match="differ: their order"):
        convlower.verify(net.model(a := net.Relu(x), b := net.Neg(x)), net.model(b, a))


@pytest.mark.parametrize(("scale", "dtype"), [(1, np.uint8), (16, np.int8)])
def test_a_wrong_tap_is_caught_on_a_grid_far_wider_than_noise(scale, dtype):
    net = Net()
    weights = net.DequantizeLinear(net.weights(4, 2, 5, 5).astype(np.int8), np.float32(0.01))
    x = net.Conv(net.rounded(net.input(1, 2, 12, 12), scale, dtype=dtype), weights, name="stem")
    source = net.model(net.rounded(x, scale))
    with pytest.raises(convlower.VerificationError, match="first diverges at stem "):
        convlower.verify(source, with_wrong_tap(convlower.compile(source, NPU).model, "stem"))


def test_a_mask_does_not_hide_a_wrong_softmax():
    net = Net()
    mask = np.float32([0, 0, 0, -1e9])
    shares = net.Softmax(net.Add(net.input(1, 2, 3, 4, 4), mask), axis=-1, name="attention")
    source = net.model(net.ArgMax(net.Flatten(net.Max(shares, np.float32(1))), axis=1))
    model = convlower.compile(source, FLAT).model
    (axis,) = next(node for node in model.graph.node if node.op_type == "Softmax").attribute
    axis.i = 1
    with pytest.raises(convlower.VerificationError, match="first diverges at attention "):
        convlower.verify(source, model)
