import json
from pathlib import Path

import pytest
from jsonschema import validate

from convlower.report.schema import report_schema

SPLIT = "compile tanh.onnx -t strict.yaml --split parts"


def test_a_refused_model_is_split_and_every_report_names_the_parts_and_cuts(run):
    assert "--split DIR" in run("compile tanh.onnx -t strict.yaml", status=1).stderr
    shown = run(f"{SPLIT} --report r.json --html r.html").stdout
    report, manifest = (json.loads(Path(name).read_text()) for name in ("r.json", "parts/manifest.json"))
    validate(report, report_schema())
    assert report["cuts"] == manifest["cuts"] != []
    assert [each["op"] for each in report["host"]].count("Tanh") == 1
    names = [part["file"] for part in manifest["parts"]] + [manifest["cuts"][0][key] for key in ("tensor", "node")]
    for text in (shown, Path("r.html").read_text()):
        assert all(name in text for name in names) and f"in {len(manifest['parts'])} parts" in text
    assert "verified against tanh.onnx" in run("verify tanh.onnx parts").stdout
    run("verify m.onnx parts", status=3)


def test_a_model_with_nothing_for_the_npu_is_warned_of(run):
    Path("none.yaml").write_text("name: none\nops: {Conv: host}\nother_ops: host\n")
    assert "no NPU" in run("compile m.onnx -t none.yaml --split parts -q").stderr


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"{SPLIT} -o out.onnx", 2, "one or the other"),
        (f"{SPLIT} --cut-at nowhere", 2, "no node of that name"),
        (f"{SPLIT} --max-host-ops 0", 1, "--max-host-ops"),
        (f"{SPLIT} --report parts", 2, "--split needs"),
        (f"{SPLIT}/deeper", 2, "does not exist"),
        ("compile m.onnx -t npu --split m.onnx", 2, "not a folder"),
        ("compile m.onnx -t npu --split . --report manifest.json", 2, "--split needs"),
        ("compile m.onnx -t npu --cut-at y", 2, "needs --split"),
        ("verify m.onnx .", 2, "no manifest.json"),
    ],
)
def test_a_refusal_leaves_nothing_behind(run, contents, line, status, message):
    before = contents()
    assert message in " ".join(run(line, status=status).stderr.split())
    assert contents() == before and not Path("parts").exists()


def test_a_model_whose_inputs_were_rearranged_is_not_split(run):
    run("compile m.onnx -t npu")
    assert "split the original" in run("compile m.npu.onnx -t npu --split parts", status=2).stderr
