"""`--stream` with the compiler's other options, and in what the user reads."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli.conftest import folder, run
from cli.test_docs import run_all
from jsonschema import validate
from streaming.steps import ANY, assert_streams, looking_ahead, quantized_audio, sequence
from support.net import Net
from support.targets import target

import convlower
from convlower.compiler import pipeline
from convlower.report.schema import report_schema
from convlower.streaming import streams

__all__ = ["folder", "run", "run_all"]


@pytest.fixture
def classifier():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8), 4, 3, 3, pads=[1, 1]))
    onnx.save(net.model(net.Gemm(net.Flatten(net.GlobalAveragePool(x, name="mean")), net.weights(4, 5))), "c.onnx")


def test_every_report_gives_the_delay_the_state_and_both_costs(run):
    onnx.save(looking_ahead(32), "video.onnx")
    shown = run("compile video.onnx -t npu --stream x:2 --report r.json --html r.html").stdout
    validate(report := json.loads(Path("r.json").read_text()), report_schema())
    stream = report["stream"]
    assert stream["outputs"] == [{"name": "y_out", "axis": 2, "chunk": 1, "delay": 1}]
    states = [each for each in onnx.load("video.npu.onnx").graph.input if each.name.startswith("state")]
    assert stream["state_bytes"] == sum(
        4 * np.prod([d.dim_value for d in x.type.tensor_type.shape.dim]) for x in states
    )
    assert stream["clip"]["cycles"] == convlower.compile("video.onnx", "npu", verify=False).report.after.cycles
    for text in (shown, Path("r.html").read_text()):
        assert all(words in text for words in ("as a stream", "a delay of 1", "lowered clip of 32", "first to last"))


def test_a_mean_is_refused_and_nothing_is_written(run, classifier):
    assert "mean (GlobalAveragePool) cannot stream" in run("compile c.onnx -t npu --stream x:2", status=1).stderr
    assert not Path("c.npu.onnx").exists()


def test_a_window_is_called_another_function(run, classifier):
    assert "the results change" in run("compile c.onnx -t npu --stream x:2 --stream-window 8 -q --report r.json").stderr
    (effect,) = json.loads(Path("r.json").read_text())["stream"]["window_effect"]
    assert effect["error"] < 1e-5
    assert "with sliding means" in run("verify c.onnx c.npu.onnx").stdout


def test_a_head_is_written_beside_its_step(run, classifier):
    assert "3 nodes cut off, from mean on" in run("compile c.onnx -t npu --stream x:2 --stream-head h.onnx").stdout
    results = convlower.Runner("c.npu.onnx", "h.onnx").push({"x": np.ones((1, 3, 9), np.float32)})
    assert [array.shape for array in results.values()] == [(1, 4, 8), (1, 5)]
    with pytest.raises(convlower.InputError, match="which the step does not give"):
        convlower.Runner("c.npu.onnx", "c.onnx")


@pytest.mark.parametrize(
    "line, message",
    [
        ("c.onnx --stream-window 4", "need --stream"),
        ("c.onnx --stream x:2 --stream-window 4 --stream-head h.onnx", "one or the other"),
        ("c.onnx --stream x:2 --stream-head c.onnx", "would overwrite the source model"),
        ("m.onnx --stream conv.in:2 --stream-head h.onnx", "it has no head"),
    ],
)
def test_options_that_do_not_go_together(run, classifier, line, message):
    assert message in " ".join(run(f"compile {line} -t npu", status=2).stderr.split())


def test_a_wrong_step_is_not_written(run, monkeypatch):
    onnx.save(looking_ahead(), "video.onnx")
    monkeypatch.setattr(streams.Clock, "masked", lambda self, x, axis, mask: x)
    run("compile video.onnx -t npu --stream x:2 --report r.json", status=3)
    report = json.loads(Path("r.json").read_text())
    assert report["status"] == "not_verified" and not report["stream"]["verification"]["passed"]
    assert not Path("video.npu.onnx").exists()


def test_budgets_are_those_of_the_step():
    with pytest.raises(convlower.BudgetError) as error:
        convlower.compile(looking_ahead(), "npu", stream="x:2", max_cycles=1)
    assert error.value.report.stream.state_tensors


def test_partial_sums_are_calibrated_on_real_states():
    narrow, model = target(conv={"in_channels": [1]}, ops={"Concat": True}), quantized_audio()
    data = {"x": np.random.default_rng(0).standard_normal((2, 1, 2, 10), np.float32)}
    report = convlower.compile(model, narrow, stream="x:2", inputs=data).report
    assert any(layer.calibrated for layer in report.layers) and report.stream.verification.positions == 10


def test_a_chain_gets_calibration_data_that_shows_the_end(tmp_path):
    data = sequence(looking_ahead(), 40, {"x": 2})
    result = convlower.compile(looking_ahead(), "npu", stream="x:2", inputs=data, split=True)
    (arrays,) = result.chain.calibration.values()
    assert arrays["x_ended"][-1].all() and not arrays["x_ended"][:-1].any() and arrays["state_0"][0].any()


def test_a_chain_is_cut_at_the_sources_names():
    net = Net()
    cut = net.Relu(net.conv(net.input(1, 3, 8), 3, 3, 3))
    result = convlower.compile(net.model(net.conv(cut, 3, 3, 3)), "npu", stream="x:2", split=True, cut_at=cut)
    assert cut in [each.tensor for each in result.report.cuts]


def test_pruning_comes_before_streaming():
    report = convlower.compile(looking_ahead(), "npu", stream="x:2", sparsity=0.5).report
    assert report.lossy_pruning.outputs[0].error > 0.01 and report.stream.verification.passed


def test_a_fixed_input_may_choose_the_branch_that_streams():
    net = Net()
    x = net.conv(net.input(1, 3, "time"), 3, 3, 3, pads=[1, 1])
    model = net.model(net.Where(net.input(name="flag", dtype=bool), x, net.Neg(x)))
    result = convlower.compile(model, "npu", stream="x:2", input_values={"flag": False})
    assert convlower.verify(model, result.model).input_values == {"flag": False}
    assert result.report.stream.clip_length == 3


@pytest.mark.parametrize("split", [False, True])
def test_a_step_is_lowered_boldly_even_if_its_source_was_compiled_before(monkeypatch, split):
    net, cautious, lower = Net(), [], pipeline.lower
    compiled = convlower.compile(net.model(net.conv(net.input(1, 3, 8, 4), 3, 3, 3, 1)), ANY, verify=False).model

    def noting(graph, device, *rest):
        cautious.append(device.settings.cautious)
        return lower(graph, device, *rest)

    monkeypatch.setattr(pipeline, "lower", noting)
    convlower.compile(compiled, ANY, stream="x:2", split=split, verify=False)
    assert cautious[:1] == [False]


def test_a_step_compiles_to_itself():
    result = convlower.compile(looking_ahead(), "npu", stream="x:2", verify=False)
    assert convlower.compile(looking_ahead(), "npu", stream=["x:2"], verify=False).model == result.model
    assert convlower.compile(result.model, "npu").model == result.model
    assert_streams(looking_ahead(), result.model, [5])


@pytest.mark.parametrize("split", [False, True])
def test_one_position_of_audio_is_taken_as_a_map(split):
    """Rockchip's compiler would never finish with the Reshape."""
    result = convlower.compile(
        quantized_audio(), "npu", stream="x:2", split=split, inputs=sequence(quantized_audio(), 4, {"x": 2})
    )
    assert result.to_lowered({"x": np.zeros((1, 2, 1))})["x"].shape == tuple(result.report.io[0].shape) == (1, 2, 1, 1)
    result.save("step")
    assert_streams(quantized_audio(), "step", [5])


@pytest.mark.parametrize("is_also_transposed, shape", [(False, (1, 3, 1, 1)), (True, (1, 3, 1))])
def test_so_is_a_fixed_input_that_only_leads_to_layers(is_also_transposed, shape):
    net = Net()
    x, voice = net.input(1, 3, "time"), net.input(1, 3, 1, name="voice")
    y = net.Add(net.conv(x, 3, 3, 2), net.conv(net.Relu(voice), 3, 3, 1))
    model = net.model(net.Mul(y, net.Transpose(voice, perm=[2, 1, 0])) if is_also_transposed else y)
    result = convlower.compile(model, ANY, stream="x:2", split=True, verify=False)
    assert result.to_lowered({"voice": np.zeros((1, 3, 1))})["voice"].shape == shape
    assert_streams(model, result.chain, [4])


def test_a_clip_that_cannot_be_lowered_has_no_cost():
    short = target(memory={"total_activation_bytes": 1500})
    assert convlower.compile(looking_ahead(48), short, stream="x:2", verify=False).report.stream.clip is None
