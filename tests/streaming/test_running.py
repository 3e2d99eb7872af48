"""The record, the runner, the host example, and verification."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from streaming.steps import ANY, assert_streams, looking_ahead, quantized_audio, sequence, step_of, streamed
from support.harness import assert_close, run
from support.net import Net

import convlower
from convlower import InputError, ModelError, Runner, VerificationError, verify
from convlower.onnx_io.stored import load_model
from convlower.streaming.record import STREAM_KEY
from convlower.streaming.runner import record_of

VERSION_1 = Path(__file__).parent / "fixtures" / "v1.onnx"  # The step of `looking_ahead()`, lowered for npu.
EXAMPLE = Path(__file__).parents[2] / "examples" / "stream.py"


def edited(step, edit):
    record, step = json.loads(step.metadata[STREAM_KEY]), step.fork()
    edit(record)
    step.annotate(STREAM_KEY, json.dumps(record))
    return step


def test_version_1_still_runs_and_verifies():
    assert_streams(looking_ahead(), VERSION_1, [1, 12, 13])
    assert verify(looking_ahead(), VERSION_1).passed
    assert record_of(step_of(looking_ahead(), "x:2")) == record_of(load_model(VERSION_1))


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda record: record.update(version=2), "version 2"),
        (lambda record: record["inputs"]["x"].update(chunk=0), "damaged at inputs.x.chunk"),
        (lambda record: record["inputs"]["x"].update(chunk=4), "another chunk"),
        (lambda record: record["inputs"]["x"].update(axis=9), "do not add up"),
        (lambda record: record["lengths"].clear(), "do not add up"),
        (lambda record: record["state"].append(["a", "b"]), "names 'a', which the model lacks"),
        (lambda record: record["state"].append(["state_0", "y_out"]), "in another form than it takes"),
        (lambda record: record["state"].pop(), "does not say what to feed"),
        (lambda record: record["zero_points"].update(state_0=10**40), "damaged at zero_points"),
    ],
)
def test_a_damaged_record_is_refused(edit, message):
    with pytest.raises(ModelError, match=message):
        Runner(edited(load_model(VERSION_1), edit))


def test_results_come_as_soon_as_they_are_known():
    runner, frames = Runner(VERSION_1), sequence(looking_ahead(), 9, {"x": 2})["x"]
    counts = [runner.push({"x": frame})["y_out"].shape[2] for frame in np.split(frames, 9, 2)]
    assert counts == [0, 0, 0, 1, 0, 1, 0, 1, 0]
    assert runner.finish()["y_out"].shape[2] == 2
    assert runner.finish()["y_out"].shape == (1, 3, 0, 4, 4)


def test_a_result_is_held_back_while_the_end_may_crop_it():
    net = Net()
    runner = Runner(step_of(net.model(y := net.Slice(net.input(1, 8), [0], [-2], [1])), "x:1"))
    assert runner.push({"x": np.float32([[1, 2, 3]])})[y].tolist() == [[1]]
    assert runner.finish()[y].size == 0


def test_reset_forgets_the_sequence():
    runner, feed = Runner(VERSION_1), sequence(looking_ahead(), 7, {"x": 2})
    want = streamed(runner, feed)
    runner.push(feed)
    runner.reset()
    assert_close(streamed(runner, feed)["y_out"], want["y_out"], 0)


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({"z": np.zeros(1)}, "'z' is not among them"),
        ({"x": np.zeros((1, 2, 3, 4, 4))}, r"must be float32 \[1, 2, 'any', 4, 4\], not float64"),
        ({"x": np.zeros((1, 2, 4, 4), np.float32)}, "must be float32"),
    ],
)
def test_a_bad_push_is_refused(inputs, message):
    with pytest.raises(InputError, match=message):
        Runner(VERSION_1).push(inputs)


def test_a_runner_needs_a_step():
    with pytest.raises(InputError, match="compile its source with --stream"):
        Runner(looking_ahead())


def classifier(last_state=False):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8), 4, 3, 3, pads=[1, 1]))
    if last_state:
        x = net.Transpose(x, perm=[2, 0, 1])
        x = net.GRU(x, net.weights(1, 12, 4) / 16, net.weights(1, 12, 4) / 8, hidden_size=4, outputs=2)[1]
    return net.model(net.Gemm(net.Flatten(x if last_state else net.GlobalAveragePool(x)), net.weights(4, 5), name="y"))


@pytest.mark.parametrize("last_state", [False, True])
def test_a_head_is_given_the_last_clip_of_results(last_state):
    model = classifier(last_state)
    result, feed = convlower.compile(model, "rk3588", stream="x:2", stream_head=True), sequence(model, 8, {"x": 2})
    assert "GRU" not in {node.op_type for node in result.head.graph.node}
    runner = result.runner()
    assert "y_out" not in runner.push(feed)
    assert_close(runner.finish()["y_out"], run(model, feed)["y_out"])
    assert runner.push(sequence(model, 20, {"x": 2}))["y_out"].shape == (1, 5)
    assert "y_out" in {each.tensor for each in verify(model, result.model).outputs}


def test_a_heads_streams_are_cut_at_one_moment_whatever_their_delays_and_rates():
    net = Net()
    fast = net.Relu(net.input(1, 3, "time"))
    slow = net.conv(fast, 3, 3, 7, strides=[2], pads=[0, 5])
    model = net.model(y := net.Concat(net.Neg(fast), net.Neg(slow), axis=2))
    options = {"stream": "x:2", "stream_head": True, "input_shapes": {"x": (1, 3, 8)}, "verify": False}
    runner, feed = convlower.compile(model, ANY, **options).runner(), sequence(model, 21, {"x": 2})
    fast, slow = np.split(run(model, feed)[y], [21], 2)
    # 21 positions complete 7 slow ones. The last 4 of those start at position 6.
    assert_close(runner.push(feed)[y], np.concatenate([fast[..., 6:14], slow[..., 3:7]], 2))


@pytest.mark.parametrize("model, length", [(looking_ahead, 13), (quantized_audio, 7)])
def test_the_host_runs_a_step_without_convlower(model, length, tmp_path):
    convlower.compile(model(), "npu", stream="x:2:2", verify=False).save(tmp_path / "step.onnx")
    np.savez(tmp_path / "in.npz", **(feed := sequence(model(), length, {"x": 2})))
    command = [sys.executable, "-B", "-X", "importtime", EXAMPLE, "step.onnx", "in.npz", "out.npz"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "onnxruntime" in done.stderr and "| convlower" not in done.stderr
    for name, want in run(model(length), feed).items():
        assert_close(np.load(tmp_path / "out.npz")[name], want)


def test_the_host_does_not_take_a_forgotten_input_for_a_state():
    net = Net()
    step = step_of(net.model(net.Mul(net.input(1, 3, 4), net.input(1, name="gain"))), "x:2")
    session = onnxruntime.InferenceSession(step.to_proto().SerializeToString())
    with pytest.raises(ValueError, match="gain"):
        runpy.run_path(str(EXAMPLE))["run"](session, {"x": np.ones((1, 3, 4), np.float32)})


def test_verification_runs_the_source_on_more_than_the_field_and_ends_within_a_chunk():
    found = verify(looking_ahead(4), step_of(looking_ahead(4), "x:2"))
    assert found.positions > 7 and found.positions % 2 and not found.restated


def test_a_source_that_holds_its_length_is_verified_for_its_clip_too():
    net = Net()
    model = net.model(net.Reshape(net.conv(net.input(1, 3, 4), 4, 3, 5, pads=[2, 2]), [1, 2, 2, 4]))
    found = verify(model, step_of(model, "x:2"))
    assert found.restated and found.samples == 2 and found.positions > 5


def test_the_sequence_is_long_enough_to_be_reflected():
    net = Net()
    model = net.model(net.Pad(net.input(1, 3, 12), [0, 0, 9, 0, 0, 0], mode="reflect"))
    assert verify(model, step_of(model, "x:2")).positions > 9


def test_the_sequence_is_longer_than_a_shift():
    """Otherwise nothing would come out of the line that delays one branch."""
    net = Net()
    x = net.input(1, 3, "time")
    model = net.model(net.Add(x, net.Slice(net.Pad(x, [0, 0, 20, 0, 0, 0]), [0], [-20], [2])))
    assert verify(model, step_of(model, "x:2")).positions > 21


def test_a_restated_source_keeps_what_its_branches_capture():
    net = Net()
    x, gain = net.Reshape(net.input(1, 4, 6), [1, 2, 2, 6]), net.Relu(net.input(1, name="gain"))
    results = [onnx.helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, [1]) for op in ("Neg", "Exp")]
    yes, no = (
        onnx.helper.make_graph([onnx.helper.make_node(y.name, [gain], [y.name])], y.name, [], [y]) for y in results
    )
    model = net.model(net.Mul(x, net.If(net.input(name="flag", dtype=bool), then_branch=yes, else_branch=no)))
    assert verify(model, step_of(model, "x:2")).restated


def test_own_sequences_may_have_any_length():
    feed = sequence(looking_ahead(), 31, {"x": 2})
    found = verify(looking_ahead(), VERSION_1, inputs=feed)
    assert found.own_data and found.positions == 31


def without_mask(step, index):
    step = step.fork()
    products = [node for node in step.skeleton.graph.node if re.search(r"/Mul(_v\d+)?$", node.name)]
    mask = products[1 + index]  # The first negates the flags.
    mask.op_type = "Identity"
    del mask.input[1]
    return step


@pytest.mark.parametrize("model", [looking_ahead, quantized_audio])
@pytest.mark.parametrize(
    "damage",
    [
        lambda step: without_mask(step, 0),
        lambda step: without_mask(step, 1),
        lambda step: edited(step, lambda record: [each.update(delay=0) for each in record["outputs"].values()]),
        lambda step: edited(
            step, lambda record: [each.update(steps=[[1, -1, 2]]) for each in record["lengths"].values()]
        ),
    ],
)
def test_verification_sees_a_wrong_end(model, damage):
    step = step_of(model(), "x:2")
    assert verify(model(), step).passed
    with pytest.raises(VerificationError, match="the stream differs from its source") as error:
        verify(model(), damage(step))
    assert not error.value.verification.passed


def test_rounding_that_grows_is_no_fault():
    """Ties fall the other way in this step, which moves more values than ties alone would."""
    step = step_of(quantized_audio(200), "x:2").fork()
    scale = next(each for each in step.skeleton.graph.initializer if each.dims == [2] and each.data_type == 1)
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32(1 + 1e-6), scale.name))
    (difference,) = verify(
        quantized_audio(200), step, inputs={"x": np.random.default_rng(0).normal(size=(1, 2, 200))}
    ).outputs
    assert difference.excused and difference.moved > 0.01


def test_another_source_is_refused():
    with pytest.raises(VerificationError, match="not made from this source"):
        verify(quantized_audio(), VERSION_1)


def test_a_chain_is_a_step_too(tmp_path):
    net = Net()
    x = net.Sin(net.conv(net.input(1, 2, 6, 4, 4), 2, 2, 3, 3, 3, pads=[1] * 6))
    model = net.model(net.conv(x, 2, 2, 3, 3, 3, pads=[1] * 6))
    result = convlower.compile(model, "rk3588", stream="x:2", split=tmp_path / "parts")
    assert len(result.parts) > 1 and verify(model, tmp_path / "parts").positions > 5
    assert_streams(model, tmp_path / "parts", [7])
    assert json.loads((tmp_path / "parts/manifest.json").read_text())["stream"]["outputs"].popitem()[1]["delay"] == 2
