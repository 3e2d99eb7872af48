"""What verification holds, how it cuts models, and what it imports."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.harness import run
from support.net import Net
from verification.sabotage import lower, network, refused, with_wrong_tap

import convlower
from convlower.onnx_io.cutting import Cutter
from convlower.onnx_io.stored import load_model
from convlower.verification import memory, stepper, trial


def stem(quantized):
    net = Net()
    x, weights = net.input(1, 3, 40, 40), net.weights(4, 3, 7, 7)
    if quantized:
        x, weights = net.rounded(x, 0.03), net.DequantizeLinear(weights.astype(np.int8), np.float32(0.1))
    y = net.Conv(x, weights, net.weights(4), strides=[2, 2], pads=[3] * 4, name="stem")
    return net.model(net.rounded(y, 0.1) if quantized else y)


@pytest.mark.parametrize("quantized", [False, True])
def test_a_stack_of_shifted_inputs_is_never_held_whole(monkeypatch, quantized):
    source = stem(quantized)
    lowered = lower(source, "k210")
    monkeypatch.setattr(memory, "_STACK_ELEMENTS", 20_000)
    monkeypatch.setattr(memory, "MAX_LIVE_BYTES", 4 * 100_000)  # The stack has 235,200 elements.
    assert convlower.verify(source, lowered).passed
    refused(source, with_wrong_tap(lowered, "stem"), "first diverges at stem ")


def test_the_limit_counts_the_lowered_models_activations(monkeypatch):
    net, other = Net(), Net()
    source = net.model(net.Relu(net.input(1, 1, 50, 50), name="y"))
    copies = other.Tile(other.input(1, 1, 50, 50), [1, 99, 1, 1])
    lowered = other.model(other.Relu(other.ReduceMax(copies, axes=[1]), name="y"))
    monkeypatch.setattr(memory, "_STACK_ELEMENTS", 100)
    monkeypatch.setattr(memory, "MAX_LIVE_BYTES", 4 * 100_000)
    refused(source, lowered, "the lowered model would hold 1,000,000 bytes")


def test_a_long_graph_is_run_in_sessions_of_bounded_size(monkeypatch):
    net, sizes, session = Net(opset=21), [], stepper.Session
    y = net.input(4, 4)
    for _ in range(20):
        integers = net.QuantizeLinear(net.Neg(y), np.float32(0.5), output_dtype=onnx.TensorProto.INT4)
        y = net.DequantizeLinear(integers, np.float32(0.5))
    monkeypatch.setattr(stepper, "_NODES_IN_A_SESSION", 5)
    monkeypatch.setattr(
        stepper, "Session", lambda m, *rest: sizes.append(len(m.skeleton.graph.node)) or session(m, *rest)
    )
    source, feed = net.model(y), {"x": np.ones((4, 4), np.float32)}
    assert (stepper.Stepper(Cutter(load_model(source)), "model", [[y]], feed).advance()[y] == 1).all()
    assert sum(sizes) == 60 and max(sizes) <= 6


def test_a_large_model_leaves_out_only_what_the_next_layer_shows(monkeypatch):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 2, 4, 8, 8), 2, 2, 3, 3, 3, name="first"), name="inner")
    source = net.model(net.Flatten(net.Relu(net.conv(x, 2, 2, 2, 3, 3, name="second"), name="last")))
    monkeypatch.setattr(trial, "BATCH_ELEMENTS", 1)
    compared = {each.layer for each in convlower.verify(source, lower(source)).layers}
    assert {"first", "second", "last"} <= compared and "inner" not in compared


def test_the_parts_that_the_cutter_gives_compute_the_whole():
    source, x = network(), np.ones((1, 4, 6, 24, 24), np.float32)
    cutter, (output,) = Cutter(load_model(source)), source.graph.output
    middle = onnx.helper.make_tensor_value_info("second_out", onnx.TensorProto.FLOAT, x.shape)
    head = cutter.cut(cutter.between({"x"}, [middle.name]), source.graph.input, [middle]).to_proto()
    tail = cutter.cut(cutter.between({middle.name}, [output.name]), [middle], [output]).to_proto()
    onnx.checker.check_model(tail, full_check=True)
    assert [len(part.graph.initializer) for part in (head, tail)] == [2, 1]
    np.testing.assert_array_equal(run(tail, run(head, {"x": x}))[output.name], run(source, {"x": x})[output.name])


def test_the_cutter_sorts_nodes():
    source = network()
    source.graph.node.reverse()
    assert [node.name for node in Cutter(load_model(source)).nodes][:3] == ["first", "second", "third"]


def python(script):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)


def test_the_verifier_imports_no_rewriting_code_and_leaves_telemetry_to_its_host():
    loaded = python("import os, sys, convlower.verification; print(*sys.modules, *os.environ)").stdout.split()
    rewriting = ("build", "lowering", "rules", "passes", "graph.forms", "graph.physical", "device", "compiler")
    assert [name for name in loaded if name.startswith(tuple(f"convlower.{each}" for each in rewriting))] == []
    assert not {"onnxruntime", "ORT_DISABLE_TELEMETRY"} & set(loaded)


def test_the_command_line_turns_telemetry_off_before_onnxruntime_starts():
    script = (
        "import os, sys; from convlower.cli import main; main(['targets'], standalone_mode=False);"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    )
    assert python(script).stdout.endswith("1 False\n")
