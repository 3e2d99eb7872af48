"""What the verdict rests on besides the numbers."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from support.bodies import branches
from support.net import Net
from support.targets import NPU

import convlower
from convlower import VerificationError
from convlower.support.runs import in_runs


def cast_to(kind):
    net = Net()
    return net.model(net.Cast(net.ArgMax(net.input(4, 5)), to=kind))


def test_an_output_of_another_width_fails():
    with pytest.raises(VerificationError, match="as int32, and the source as int64"):
        convlower.verify(cast_to(TensorProto.INT64), cast_to(TensorProto.INT32))


def test_a_failure_reports_a_tolerance_of_zero():
    with pytest.raises(VerificationError) as caught:
        convlower.verify(cast_to(TensorProto.INT64), cast_to(TensorProto.INT32), tolerance=0)
    assert caught.value.verification.tolerance == 0


def test_dropout_in_training_mode_drops_the_same_values_in_both():
    net = Net()
    y = net.Dropout(net.conv(net.input(1, 2, 8, 8), 2, 2, 5, 5), 0.5, True)
    assert convlower.compile(net.model(y), NPU).report.verification.passed


def test_weights_that_are_only_stored_in_float16_loosen_nothing():
    def scaled(gain):
        net = Net()
        weight = net.Cast(net.Constant(value=numpy_helper.from_array(np.float16([gain]))), to=TensorProto.FLOAT)
        return net.model(net.Mul(net.input(4, 4), weight))

    with pytest.raises(VerificationError, match="diverges"):
        convlower.verify(scaled(1), scaled(1.002))


def test_an_if_that_the_lowered_model_lacks_is_named_unless_nothing_needs_it():
    net = Net()
    x = net.input(4)
    never, negated = net.Greater(net.ReduceMax(x, keepdims=0), 100.0), net.Neg(x, name="y")
    sides = branches(net, lambda b: b.Abs(x), lambda b: b.Neg(x))
    chosen = net.If(never, name="choice", **sides)
    source, one_sided = net.model(chosen, infer=False), Net()
    lowered = one_sided.model(one_sided.Neg(one_sided.input(4), name="choice"))
    assert "then_branch of choice" in convlower.verify(source, lowered).uncompared_branches
    assert not convlower.compile(net.model(negated), NPU).report.verification.uncompared_branches


def test_runs_are_filled_in_order():
    assert in_runs([9, 2, 3, 1, 5, 0], int, 5) == [[9], [2, 3], [1], [5, 0]]
