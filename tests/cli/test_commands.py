"""The subcommands other than `compile`."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli.cli_samples import chain, image, video
from onnx import numpy_helper

import convlower
from convlower.profile import builtin_names, builtin_text, json_schema


def test_check_passes_a_legal_model(run):
    onnx.save(image(), "m.onnx")
    assert run("check m.onnx -t npu").stdout == "m.onnx: legal for npu, wholly on the NPU\n"
    expected = {"version": 1, "target": "npu", "legal": True, "violations": [], "host": [], "unknown_place": []}
    assert json.loads(run("check m.onnx -t npu --json").stdout) == expected


def test_check_groups_repeats_and_verbose_lists_them(run):
    onnx.save(chain(10), "m.onnx")
    Path("small.yaml").write_text("conv: {pad: [0]}")
    short = run("check m.onnx -t small.yaml", status=1).stdout
    assert short.count("conv.pad allows") == 1
    assert "(10 Conv); compile mends this" in short
    assert "and 7 more" in short
    assert "mends every violation" in short
    full = run("check m.onnx -t small.yaml -v", status=1).stdout
    assert re.findall(r"conv(\d) \(Conv\): found ", full) == list("0123456789")
    assert run("check m.onnx -t small.yaml -q", status=1).output == ""


def test_check_says_what_compile_cannot_mend(run):
    shown = run("check tanh.onnx -t strict.yaml", status=1).stdout
    assert shown.index("ops.Tanh: not allowed (1 Tanh)\n") < shown.index("compile mends this")
    document = json.loads(run("check tanh.onnx -t strict.yaml --json -v", status=1).stdout)
    assert document["legal"] is False
    stuck = [each for each in document["violations"] if not each["mendable"]]
    assert f"cannot mend {len(stuck)} of the violations." in shown
    assert list(stuck[0]) == ["node", "op", "limit", "allowed", "observed", "mendable", "reason"]
    assert (stuck[0]["node"], stuck[0]["limit"]) == ("conv.act", "ops.Tanh")


def test_verify_accepts_the_lowered_model_and_refuses_another(run):
    run("compile m.onnx -t npu")
    assert run("verify m.onnx m.npu.onnx").stdout.startswith("m.npu.onnx: verified against m.onnx")
    onnx.save(video(seed=1), "other.onnx")
    result = run("verify other.onnx m.npu.onnx -v", status=3)
    assert "first diverges at conv" in result.stderr
    assert re.search(r"output +conv.act +y +\d", result.stdout)
    assert json.loads(run("verify other.onnx m.npu.onnx --json", status=3).stdout)["passed"] is False


def test_verify_that_cannot_run_is_no_pass(run):
    onnx.save(image(), "other.onnx")
    assert "could not be run" in run("verify m.onnx other.onnx", status=3).stdout


def test_simulate_counts_what_compile_estimated(run):
    run("compile m.onnx -t npu --pack w.clw --report r.json")
    totals = json.loads(run("simulate m.npu.onnx -t npu --weights w.clw --json").stdout)["totals"]
    assert totals["compute_cycles"] == json.loads(Path("r.json").read_text())["after"]["compute_cycles"]
    shown = run("simulate m.npu.onnx -t npu -v").stdout
    assert re.search(rf"compute cycles +{totals['compute_cycles']:,}\n", shown)
    assert re.search(r"Conv +(columns|rows)", shown)
    assert "compile the model first" in run("simulate m.onnx -t npu", status=2).stderr


def test_unpack_gives_back_the_lowered_weights(run):
    run("compile m.onnx -t npu --pack w.clw")
    run("unpack w.clw -o w.npz")
    graph = onnx.load("m.npu.onnx").graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    expected = {node.input[1]: stored[node.input[1]] for node in graph.node if node.op_type == "Conv"}
    with np.load("w.npz") as arrays:
        np.testing.assert_equal(dict(arrays), expected)
    assert "m.onnx" in run("unpack m.onnx -o other.npz", status=2).stderr


def test_targets_says_what_each_profile_rests_on(run):
    rows = {line.split()[0]: line for line in run("targets").stdout.splitlines() if line}
    words = {"vendor_compiler": "confirmed with", "documents": "taken from documents", "example": "not a real device"}
    for name in builtin_names():
        target = convlower.load_target(name)
        said = f"on {target.sweep.agreed} of {target.sweep.probes} probes" if target.sweep else words[target.evidence]
        assert said in rows[name]


def test_targets_prints_a_profile_as_it_is(run):
    assert run("targets npu").stdout == builtin_text("npu")
    assert "npu" in run("targets nup", status=2).stderr


def test_schema_and_version(run):
    assert json.loads(run("schema profile").stdout) == json.loads(json.dumps(json_schema()))
    assert json.loads(run("schema report").stdout)["title"] == "convlower compile report"
    assert run("--version").stdout == f"convlower {convlower.__version__}\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("comp", ["plain,compile"]),
        ("targets np", ["plain,npu"]),
        ("compile m.onnx --target np", ["plain,npu", "plain,npu-mine.yaml"]),
        ("check m.onnx --target stri", ["file,stri"]),
        ("compile m.onnx --conv3d sl", ["plain,slices"]),
    ],
)
def test_completion(run, line, expected):
    Path("npu-mine.yaml").touch()
    words = {"COMP_WORDS": f"convlower {line}", "COMP_CWORD": str(len(line.split()))}
    assert run("", env={"_CONVLOWER_COMPLETE": "bash_complete"} | words).stdout.split() == expected


def test_a_bug_is_not_taken_for_a_verdict(run, monkeypatch):
    monkeypatch.setattr(convlower, "check", lambda *_, **__: 1 / 0)
    assert "ZeroDivisionError" in run("check m.onnx -t npu", status=70).stderr
