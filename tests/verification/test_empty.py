"""Tensors with a size of 0."""

import numpy as np
import pytest
from support.harness import ops
from support.net import Net

import convlower
from convlower.onnx_io import runtime


def instance_norm(net, x, channels=4):
    return net.InstanceNormalization(x, np.ones(channels), np.ones(channels))


@pytest.mark.parametrize("target", ["hexagon", "rk3588"])
@pytest.mark.parametrize("shape", [(0, 4, 6, 6), (1, 0, 6, 6), (1, 4, 0, 6)], ids=["batch", "channels", "rows"])
def test_a_norm_of_an_empty_input_is_verified(shape, target):
    net = Net()
    model = net.model(instance_norm(net, net.input(*shape), shape[1]))
    assert convlower.compile(model, target).report.verification.passed


def scaled(factor, *shape):
    net = Net()
    return net.model(net.Mul(net.input(*shape), [factor]))


def test_an_empty_input_is_tried_with_elements_where_it_can_be():
    with pytest.raises(convlower.VerificationError, match="diverges"):
        convlower.verify(scaled(2.0, 0, 4), scaled(3.0, 0, 4))


def test_an_output_may_not_be_declared_empty_if_no_input_is():
    false = scaled(2.0, 1, 4)
    false.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 0
    with pytest.raises(convlower.VerificationError, match="declares"):
        convlower.verify(scaled(2.0, 1, 4), false)


@pytest.mark.parametrize("is_constant", [False, True])
def test_onnxruntime_is_not_given_the_empty_maps_that_it_crashes_on(is_constant, monkeypatch):
    monkeypatch.delattr(runtime.Session, "run")  # A failure here must not take the process with it.
    net = Net()
    x = net.input(1, 4, 6)
    empty = np.ones((1, 4, 0)) if is_constant else net.Slice(x, [0], [0], [2])
    model = net.model(net.Relu(x), instance_norm(net, empty))
    with pytest.raises(convlower.VerificationError, match=r"crashes on \w+ \(InstanceNormalization\)"):
        convlower.verify(model, model)
    if not is_constant:
        assert "InstanceNormalization" in ops(convlower.compile(model, "hexagon", verify=False).model)
