"""State is few tensors, no larger than they must be, in the activations' type and the device's layout."""

import numpy as np
import pytest
from streaming.steps import assert_streams, quantized_audio, step_of
from support.harness import assert_runs_in_integers, ops
from support.net import Net
from support.targets import NPU, target

import convlower
from convlower.onnx_io.inference import read_type
from convlower.streaming.runner import record_of


def states(step):
    return [read_type(info.type) for info in step.skeleton.graph.input if info.name.startswith("state")]


def shapes(step):
    return [shape for _, shape in states(step)]


def tcn():
    net = Net()
    x = net.input(1, 4, 40)
    for dilation in (1, 2, 4):
        y = net.conv(x, 4, 4, 3, dilations=[dilation], pads=[2 * dilation] * 2)
        x = net.Add(x, net.Relu(net.Slice(y, [0], [-2 * dilation], [2])))
    return net.model(x)


def video(pads):
    net = Net()
    x = net.input(1, 4, 8, 5, 6)
    for _ in range(2):
        x = net.Add(x, net.conv(net.Pad(x, [0, 0, pads[0], 1, 1, 0, 0, pads[1], 1, 1]), 4, 4, 3, 3, 3))
    return net.model(x)


def test_a_tcn_has_one_state_and_fetches_only_its_taps():
    step = step_of(tcn(), "x:2")
    assert shapes(step) == [(1, 4, 1, 2 + 4 + 8)]
    dilations = [each.ints for node in step.skeleton.graph.node for each in node.attribute if each.name == "dilations"]
    assert dilations == [[1, 1]] * 3
    lowered = convlower.compile(step, "rk3588").model
    assert ops(lowered) == {"Reshape": 1, "Split": 1, "Concat": 4, "Conv": 3, "Relu": 3, "Add": 3}


def test_frames_are_stacked_as_the_device_holds_them():
    assert shapes(step_of(video((2, 0)), "x:2")) == [(1, 4 * 4, 5, 6)]
    channels_last = target(memory={"channels_last": True})
    assert shapes(step_of(video((2, 0)), "x:2", on=channels_last)) == [(1, 4 * 5, 6, 4)]
    assert shapes(step_of(tcn(), "x:2", on=channels_last)) == [(1, 1, 14, 4)]


def test_a_residual_reads_the_past_that_its_window_keeps():
    assert sorted(shapes(step_of(video((1, 1)), "x:2"))) == [(1, 1, 1, 2), (1, 4 * 4, 5, 6)]


def test_a_maximum_of_positive_numbers_is_padded_with_zeros():
    net = Net()
    model = net.model(net.MaxPool(net.Relu(net.input(1, 3, 8)), kernel_shape=[3], pads=[2, 0]))
    assert "Mul" not in ops(step_of(model, "x:2").to_proto())


def test_a_quantized_model_has_quantized_state():
    model = quantized_audio()
    step = step_of(model, "x:2", on=NPU)
    assert {dtype for dtype, _ in states(step)} == {np.dtype(np.uint8)}
    assert list(record_of(step).zero_points.values()) == [128, 1]
    lowered = convlower.compile(step, NPU).model
    assert_runs_in_integers(lowered)
    assert_streams(model, lowered, [1, 9], tolerance=0)


def test_quantized_masks_need_no_subtraction():
    assert convlower.compile(quantized_audio(), target(ops={"Sub": False}), stream="x:2").report.stream.end_flags


@pytest.mark.parametrize(
    "limits", [{"tensor": {"width": {"max": 8}}}, {"ops": {"Split": {"legal_if": {"input.shape[3]": {"max": 8}}}}}]
)
def test_a_state_stays_within_the_devices_limits(limits):
    step = step_of(tcn(), "x:2", on=target(**limits))
    assert shapes(step) == [(1, 4, 1, 2 + 4), (1, 4, 1, 8)]
    assert_streams(tcn(), step, [20])


def test_a_step_takes_every_rewrite_that_may_pay():
    """A user's own layer would be kept for so doubtful a gain."""
    net = Net()
    model = net.model(net.conv(net.input(1, 8, 4, 256), 8, 1, 3, 3, group=8, pads=[2, 1, 0, 1]))
    doubtful = target(array={"input_lanes": 8, "output_lanes": 8}, cost={"error": 100})
    step = step_of(model, "x:2", on=doubtful)
    bold = convlower.compile(model, doubtful, stream="x:2", verify=False)
    assert bold.report.after.cycles < convlower.compile(step, doubtful, verify=False).report.after.cycles
    split = convlower.compile(model, doubtful, stream="x:2", split=True, verify=False)
    assert split.report.after.cycles == bold.report.after.cycles
