"""`--vendor`, against a tool whose opinions each test sets."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli.cli_samples import HOSTILE, image, noise, video
from support.harness import ops
from support.net import Net

import convlower
from convlower.compiler import pipeline
from convlower.compiler.contest import clock

DEAR_3D = {"Conv3D": 10**6}


def compiled(model, target="fake.yaml", **options):
    """One form of 3-D Conv, unless a test asks for all: each candidate takes time."""
    return convlower.compile(model, target, vendor=True, **{"conv3d": "channels"} | options)


def chosen(result):
    return [each.candidate for each in result.report.vendor.trials if each.chosen]


def two_kernels(*later):
    """The profile has both kernels rewritten."""
    net = Net()
    y = net.conv(net.input(1, 8, 24, 24), 8, 8, 9, 9, name="first")
    y = net.conv(net.Relu(y), 8, 8, 11, 11, name="second")
    for op in later:
        y = net.node(op, y, name=op.lower())
    return net.model(y)


def kernels(model):
    return {each.dims[-1] for each in model.graph.initializer if len(each.dims) == 4}


def test_a_source_that_wins_is_given_back_though_the_profile_forbids_it(run, tool):
    tool(cpu=["Relu"])
    onnx.save(source := video(HOSTILE, batch="batch"), "m.onnx")
    shown = run("compile m.onnx -t fake.yaml --vendor --conv3d channels -v --report r.json --html r.html --build m.bin")
    result, report = onnx.load("m.fake.onnx"), json.loads(Path("r.json").read_text())
    assert result.graph.node == source.graph.node
    assert [dim.dim_value for dim in result.graph.input[0].type.tensor_type.shape.dim] == [1, 4, 3, 8, 8]
    assert Path("m.bin").read_text() == "Conv Relu"
    assert shown.stdout.startswith(
        "m.onnx: best left as it is for fake, built by onnx, verified, 1 operator on the host"
    )
    assert "`convlower check` will find" in shown.stdout
    vendor = report["vendor"]
    assert (vendor["tool"], vendor["version"], vendor["source_kept"]) == ("onnx", onnx.__version__, True)
    assert vendor["source"] == vendor["result"]
    assert (report["violations"], report["after"], bool(vendor["overruled"])) == ([], report["before"], True)
    assert [(each["node"], each["op"]) for each in report["host"]] == [(f"{HOSTILE}.act", "Relu")]
    page = Path("r.html").read_text()
    assert "said of each candidate" in page
    assert "<img" not in page
    assert "\x1b" not in page + shown.stdout


def test_a_lowering_that_wins_is_verified_and_a_second_run_builds_nothing(tool, journal):
    tool(prices=DEAR_3D)
    result = compiled(video(), conv3d="auto")
    vendor, asked = result.report.vendor, len(journal())
    assert vendor.result.cost == min(each.verdict.cost for each in vendor.trials) < vendor.source.cost
    assert any(each.candidate.startswith("3-D as") for each in vendor.trials)
    assert (result.report.verification.passed, vendor.result.deviation) == (True, pytest.approx(0, abs=1e-5))
    assert compiled(video(), conv3d="auto").model == result.model
    assert len(journal()) == asked


@pytest.mark.parametrize("table", [True, False])
def test_only_the_layers_that_gain_are_rewritten(tool, table):
    tool(prices={"Conv11": 10**6}, table=table)
    result = compiled(two_kernels(), verify=False)
    assert 9 in kernels(result.model)
    assert 11 not in kernels(result.model)
    assert result.report.vendor.result.deviation is None


def test_the_layer_at_fault_is_found_and_takes_another_plan(tool):
    net = Net()
    y = net.conv(net.Relu(net.conv(net.input(1, 8, 24, 24), 8, 8, 11, 11, name="wide")), 8, 8, 1, 1)
    source = net.model(net.Sigmoid(net.conv(net.Tanh(y), 8, 8, 3, 3, dilations=[5, 5], name="sparse")))
    default = convlower.compile(source, "fake.yaml", verify=False, optimize=False).model
    fatal = [node.name for node in default.graph.node if node.name.startswith("sparse/")]
    tool(refuse=["Conv11"], flaw=fatal)
    result = compiled(source, verify=False, optimize=False)
    assert result.report.vendor.result.sound
    assert result.report.vendor.trials[1].verdict.error
    assert result.report.vendor.trials[2].candidate == "the default, sparse replanned"


def blocks(count):
    net = Net()
    y = net.input(1, 8, 12, 12)
    for block in range(count):
        y = net.Tanh(net.conv(y, 8, 8, 9, 9, pads=[4] * 4, name=f"block{block}"))
    return net.model(net.Sigmoid(y))


def test_a_fault_that_no_plan_avoids_leaves_all_such_layers_as_they_are(tool):
    tool(abort=[f"Conv{size}" for size in range(1, 9)])
    trials = compiled(blocks(7), verify=False, optimize=False).report.vendor.trials
    assert next(each.candidate for each in trials[1:] if each.verdict.builds) == "the default, 7 nodes kept"


def test_a_next_plan_that_costs_the_same_is_passed_for_the_one_after_it(tool):
    tool(prices={"*": 0})
    trials = compiled(blocks(1), verify=False, optimize=False).report.vendor.trials
    assert [each.candidate for each in trials].count("the default, block0 replanned") > 1


def test_changes_that_gain_nothing_are_given_up(tool):
    tool(prices={"Conv9": 10**6}, table=False)
    trials = compiled(blocks(5), verify=False, optimize=False).report.vendor.trials
    since_the_best = trials[[each.chosen for each in trials].index(True) + 1 :]
    assert len([each for each in since_the_best if "," in each.candidate]) == 6


def test_a_miscompiled_source_loses_to_a_dearer_lowering(tool):
    tool(wrong=["Conv3D"])
    vendor = compiled(video()).report.vendor
    assert vendor.result.cost > vendor.source.cost
    assert (vendor.source.cosine, vendor.result.cosine) == pytest.approx((-1, 1))


@pytest.mark.parametrize(("target", "source_kept"), [("fake.yaml", True), ("fake8.yaml", False)])
def test_a_lowering_that_is_less_accurate_loses_unless_8_bits_explain_it(tool, target, source_kept):
    tool(prices=DEAR_3D, rough=["Conv2D"])
    assert compiled(video(), target).report.vendor.source_kept is source_kept


@pytest.mark.parametrize(
    ("rules", "source_kept"),
    [
        ({"no_simulator": ["Conv3D"]}, False),
        ({"no_simulator": ["*"]}, True),
        ({"rough": ["Conv3D"], "gain": 1.02}, False),
        ({"rough": ["*"], "gain": 1.02}, True),
    ],
)
def test_overruling_the_profile_takes_the_simulator_s_word_if_it_has_one_for_another(tool, rules, source_kept):
    tool(**rules)
    assert compiled(video(), optimize=False).report.vendor.source_kept is source_kept


def test_what_the_simulator_gets_wrong_in_every_form_is_a_warning_and_is_not_built(run, tool):
    tool(wrong=["*"])
    onnx.save(image(), "m.onnx")
    assert "DISAGREES" in run("compile m.onnx -t fake.yaml --vendor -q").stderr
    assert "cosine -1.000" in run("compile m.onnx -t fake.yaml --build m.bin", status=3).stderr
    assert not Path("m.bin").exists()


def test_a_simulator_that_crashes_is_a_warning(run, tool):
    tool(no_simulator=["*"])
    onnx.save(image(), "m.onnx")
    assert "not compared: it aborts" in run("compile m.onnx -t fake.yaml --vendor -q").stderr


def test_a_candidate_that_fails_verification_or_a_budget_is_passed_over(tool, monkeypatch):
    tool(prices=DEAR_3D)
    assert chosen(compiled(video(), max_nodes=2, verify=False)) == ["the source"]
    write_graph = pipeline.write_graph

    def sabotaged(*arguments):
        model = write_graph(*arguments)
        graph = model.skeleton.graph
        graph.node[-1].output[0] = "right"
        graph.node.append(onnx.helper.make_node("Neg", ["right"], [graph.output[0].name], "wrong"))
        return model

    monkeypatch.setattr(pipeline, "write_graph", sabotaged)
    result = compiled(video())
    assert chosen(result) == ["the source"]
    assert result.report.vendor.trials[1].objection


def test_the_host_budget_is_held_against_the_vendor_s_count(tool):
    tool(cpu=["Conv"])
    with pytest.raises(convlower.BudgetError, match="1 operator on the host"):
        compiled(image(), max_host_ops=0)


def test_if_nothing_builds_the_node_at_fault_is_named_and_a_split_leaves_it_to_the_host(run, tool):
    tool(refuse=["Sigmoid", "Conv11"])
    onnx.save(two_kernels("Tanh", "Sigmoid"), "m.onnx")
    command = "compile m.onnx -t fake.yaml --vendor --no-optimize --report r.json"
    error = run(command, status=1).stderr
    assert "this operator is not supported" in error
    assert "it fails at sigmoid;" in error
    assert not json.loads(Path("r.json").read_text())["vendor"]["result"]["builds"]
    assert "NOT built" in run(command, "--allow-violations").stdout
    run(command, "--split", "parts", "--build", "m.bin")
    report = json.loads(Path("r.json").read_text())
    assert [each["runs_on"] for each in report["parts"]] == ["npu", "host"]
    assert "the vendor's compiler fails on it" in report["host"][-1]["reason"]
    assert Path("m.bin").read_text().split() == [node.op_type for node in onnx.load("parts/npu_0.onnx").graph.node]


def test_each_part_has_its_own_winner_and_a_tensor_that_they_share_has_one_layout(tool):
    tool(prices={"Conv5": 10**6})
    Path("part.yaml").write_text("extends: fake.yaml\nops: {Sin: false}\n")
    net = Net()
    x = net.input(1, 4, 3, 8, 8)
    y = net.conv(x, 4, 4, 3, 3, 3, pads=[1] * 6)
    source = net.model(net.conv(net.Add(net.Sin(net.Mul(y, [0.01])), x), 4, 4, 3, 5, 5))
    result = compiled(source, "part.yaml", split="parts", build="m.bin")
    vendor = result.report.vendor
    assert [each.candidate == "the source" for each in vendor.trials if each.chosen] == [True, False]
    assert vendor.result.cost == sum(each.verdict.cost for each in vendor.trials if each.chosen)
    assert ops(result.parts[0])["Conv"] == 1
    assert sorted(map(str, Path().glob("m.*.bin"))) == ["m.npu_0.bin", "m.npu_2.bin"]
    assert convlower.verify(source, "parts").passed


def test_once_time_is_up_only_the_source_and_the_default_are_built(tool, monkeypatch):
    tool(prices=DEAR_3D)
    monkeypatch.setattr(clock.Clock, "elapsed", 500)
    doings = []
    vendor = compiled(video(), verify=False, progress=lambda doing, *_: doings.append(doing)).report.vendor
    assert ([each.candidate for each in vendor.trials], vendor.out_of_time) == (["the source", "the default"], True)
    assert {"building the source", "building candidate 1"} <= set(doings)


def test_an_8_bit_build_is_calibrated_on_all_of_the_user_s_samples(run, tool, journal):
    tool(prices=DEAR_3D)
    command = "compile m.onnx -t fake8.yaml --conv3d channels --build m.bin"
    assert "--build needs --inputs" in run(command, status=2).stderr
    np.savez("data.npz", **{"conv.in": noise(6, 1, 4, 3, 8, 8)})
    assert "calibrated on --inputs: cosine 1.00000" in run(command, "--inputs", "data.npz").stdout
    assert (journal()[0]["samples"], journal()[-1]["samples"]) == (1, 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-t npu --vendor", "npu has none"),
        ("-t fake.yaml --build m.onnx", "would overwrite the source model"),
        ("-t fake.yaml --vendor-time 5", "needs --vendor"),
        ("-t fake.yaml --vendor --vendor-time 0", "must be positive"),
        ("-t fake.yaml --vendor --vendor-time nan", "must be positive"),
        ("-t fake.yaml --vendor-python nowhere", "is not a program"),
        ("-t fake.yaml --vendor", "give those of x with --input-shape"),
    ],
)
def test_bad_usage_is_refused_before_any_build(run, journal, options, message):
    onnx.save(image(size="side"), "m.onnx")
    assert message in run(f"compile m.onnx {options}", status=2).stderr
    assert journal() == []


def test_a_build_is_never_saved_over_the_source():
    onnx.save(image(), "m.onnx")
    with pytest.raises(convlower.InputError, match="part of the source model"):
        compiled("m.onnx", build="m.onnx", verify=False)
    assert onnx.load("m.onnx") == image()
