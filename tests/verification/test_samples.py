"""What the models are fed: zeros, defaults, and sizes for symbolic axes."""

import numpy as np
import pytest
from onnx import helper
from support.net import Net
from support.targets import FLAT, NPU
from verification.sabotage import lower, plus, refused, with_constant

import convlower
from convlower.onnx_io.stored import load_model
from convlower.verification.reference import Reference
from convlower.verification.samples import noise_samples


def model(build, *shape):
    net = Net()
    return net.model(net.Identity(build(net, net.input(*shape)), name="y"))


@pytest.mark.parametrize(("shape", "samples"), [((1, 8), 2), ((1, 2, 6, 6), 2), ((1, 2, 40, 40), 1)])
def test_a_fault_at_exact_zeros_is_caught(shape, samples):
    source = model(lambda net, x: net.Sign(x), *shape)
    assert convlower.verify(source, source).samples == samples
    refused(source, model(lambda net, x: net.Where(net.Less(x, 0.0), -1.0, 1.0), *shape))


def test_zeros_are_few():
    source = load_model(plus(0, (1, 3, 64, 64)))
    reference = Reference(source)
    (sample,) = noise_samples(reference, source, reference.inputs_for(source))
    assert 0.005 < (sample.feed["x"] == 0).mean() < 0.02


@pytest.mark.parametrize("shape", [(1, 5000), (1, 5000, 1, 1)])
def test_zeros_hide_no_weight(shape):
    source = plus(0, shape, gain=np.ones(shape))
    for place in (2500, int(np.random.default_rng(0).integers(5000))):
        refused(source, plus(0, shape, gain=np.arange(5000).reshape(shape) != place))


def logarithm(net, x):
    return net.Log(net.Abs(x))


@pytest.mark.parametrize("taps", [[1, 0], [0, 0, 1]])
def test_an_infinity_that_meets_a_zero_weight_is_caught(taps):
    def padded(net, x):
        pads = [0, len(taps) - 1] if taps[0] else [len(taps) - 1, 0]
        return net.Exp(net.Conv(logarithm(net, x), np.float32([[taps]]), pads=pads))

    source = model(lambda net, x: net.Exp(logarithm(net, x)), 1, 1, 2000)
    refused(source, model(padded, 1, 1, 2000), "NaN or infinity where the source's does not")


def test_an_infinity_that_is_lost_is_caught():
    clamped = model(lambda net, x: net.Log(net.Max(net.Abs(x), 1e-30)), 4, 9)
    refused(model(logarithm, 4, 9), clamped, "lacks an infinity")


def test_a_fault_on_an_input_of_all_zeros_is_caught():
    def normalised(net, x, least):
        return net.Div(x, net.Max(net.ReduceL2(x), least))

    refused(*(model(lambda net, x, least=least: normalised(net, x, least), 4, 9) for least in (1e-9, 0.0)), "NaN")


def test_a_source_that_zeros_ruin_is_still_compared():
    def spread(net, x, gain):
        return net.Mul(net.Sub(x, net.ReduceMean(logarithm(net, x))), gain)

    refused(*(model(lambda net, x, gain=gain: spread(net, x, gain), 1, 1, 40, 40) for gain in (1.0, 1.1)))


@pytest.mark.parametrize("build", [logarithm, lambda net, x: net.Div(x, net.Abs(x))], ids=["infinity", "NaN"])
def test_a_pool_behind_values_that_are_not_finite_passes(build):
    source = model(lambda net, x: net.MaxPool(build(net, x), kernel_shape=[5, 5]), 1, 2, 24, 24)
    assert convlower.compile(source, "k210").report.verification.samples == 3


def test_a_norm_with_an_epsilon_needs_no_further_sample():
    source = model(lambda net, x: net.Div(x, net.Sqrt(net.Add(net.Pow(net.Div(x, 2.0), 2.0), 1e-5))), 1, 2, 40, 40)
    assert convlower.verify(source, source).samples == 1


def with_default(uses, default=2.0):
    net = Net()
    x, gain = net.input(1, 2, 6, 6), net.constant(np.float32(default), "gain")
    net.inputs.append(helper.make_tensor_value_info(gain, 1, []))
    return net.model(net.Mul(net.conv(x, 2, 2, 5, 5), gain if uses else np.float32(default), name="y"))


@pytest.mark.parametrize("inputs", [None, {"x": np.ones((1, 2, 6, 6))}, {"x": np.ones((1, 2, 6, 6)), "gain": 3.0}])
def test_an_input_with_a_default_is_given_another_value_too(inputs):
    source = with_default(True)
    assert convlower.compile(source, NPU, inputs=inputs).report.verification.passed
    refused(source, with_default(False), inputs=inputs)


def test_a_changed_default_is_caught():
    refused(with_default(True), with_constant(lower(with_default(True)), "gain", lambda gain: gain + 1))


def test_a_sample_that_the_source_cannot_run_on_is_passed_over():
    net = Net()
    x, index = net.input(1, 4), net.constant(np.int64(0), "index")
    net.inputs.append(helper.make_tensor_value_info(index, 7, []))
    source = net.model(net.Gather(x, index))
    assert convlower.verify(source, source).passed


def test_a_size_is_found_at_which_a_long_kernel_fits():
    source = model(lambda net, x: net.conv(x, 2, 2, 1, 400, strides=[1, 160]), 1, 2, 1, "W")
    assert convlower.compile(source, FLAT).report.verification.passed


def test_a_size_is_found_at_which_a_long_stride_is_taken():
    strided = (model(lambda net, x, s=s: net.conv(x, 2, 2, 1, 3, strides=[1, s]), 1, 2, 1, "W") for s in (500, 501))
    refused(*strided)


def test_sizes_that_a_constant_fixes_are_found():
    source = model(lambda net, x: net.Add(x, net.weights(6, 9, 18)), 1, 6, "H", "W")
    assert convlower.verify(source, source).passed


def test_if_no_size_suits_the_user_is_asked():
    source = model(lambda net, x: net.conv(x, 2, 5, 1, 3), 1, "C", 2, "W")
    with pytest.raises(convlower.InputError, match="pass --inputs or --input-shape") as caught:
        convlower.verify(source, source)
    message = str(caught.value)
    assert "not valid" not in message and "64" not in message
    assert convlower.verify(source, source, inputs={"x": np.ones((1, 5, 2, 9))}).passed
