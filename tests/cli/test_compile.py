import json
import re
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import pytest
from cli.cli_samples import image, noise, quantized, video

import convlower
from convlower.cli.compiling import compile_command
from convlower.device import Conv3dForm
from convlower.onnx_io.io_layout import IoLayout


def report():
    return json.loads(Path("r.json").read_text())


def test_the_summary_gives_the_verdict_the_figures_and_each_change(run):
    onnx.save(video(batch="batch", opset=20), "m.onnx")
    result = run("compile m.onnx --target npu --report r.json")
    lines = result.stdout.splitlines()
    assert lines[0] == "m.onnx: legal for npu, verified, wholly on the NPU"
    assert len(lines) <= 17
    assert result.stderr == ""
    assert re.search(rf"nodes +2 +{report()['after']['nodes']}\n", result.stdout)
    for expected in (
        "multiplications",
        "est. cycles, compute",
        "est. cycles, with data movement",
        "utilisation",
        "weight bytes",
        "conv.in: [batch, 4, 3, 8, 8] -> [1, 4, 24, 8] (batch pinned to 1; same bytes)",
        "y: [batch, 4, 3, 8, 8] -> [1, 4, 24, 8]",
        "20 -> 19",
        "largest error",
        "m.npu.onnx",
    ):
        assert expected in result.stdout
    assert convlower.check("m.npu.onnx", "npu") == []


def test_the_default_output_lies_beside_the_model_whatever_the_target_is_called(run):
    Path("nets").mkdir()
    Path("m.onnx").rename("nets/m.v2.onnx")
    run("compile nets/m.v2.onnx -t strict.yaml")
    assert sorted(path.name for path in Path("nets").iterdir()) == ["m.v2.no-tanh.onnx", "m.v2.onnx"]


def test_a_profile_without_an_array_shows_no_cycles(run):
    Path("bare.yaml").write_text("tensor: {rank: {max: 4}}")
    shown = run("compile m.onnx -t bare.yaml -v --html r.html").stdout
    assert "multiplications" in shown
    assert "cycles" not in shown
    assert "<b>Multiplications</b>" in Path("r.html").read_text(encoding="utf-8")


def test_verbose_adds_each_layer_with_its_choice_and_runner_up(run):
    row = re.search(r"^  conv .*", run("compile m.onnx -t npu -v --report r.json").stdout, re.MULTILINE)[0]
    layer = report()["layers"][0]
    assert layer["choice"]["plan"] in row
    assert layer["runner_up"]["plan"] in row


def test_quiet_prints_nothing_but_warnings(run):
    assert run("compile m.onnx -t npu -q").output == ""
    result = run("compile tanh.onnx -t strict.yaml -q --no-verify --allow-violations")
    assert result.stdout == ""
    assert "warning: unverified" in result.stderr
    assert "warning: not legal for no/tanh" in result.stderr


def test_no_verify_is_said_in_the_first_line(run):
    assert run("compile m.onnx -t npu --no-verify").stdout.startswith("m.onnx: legal for npu, UNVERIFIED, ")


def test_allow_violations_lists_what_remains(run):
    shown = run("compile tanh.onnx -t strict.yaml -o out.onnx --allow-violations").stdout
    assert "NOT legal" in shown.splitlines()[0]
    assert "ops.Tanh: not allowed" in shown
    assert "conv.act (Tanh)" in shown
    assert f"\n{len(convlower.check('out.onnx', 'strict.yaml'))} violation" in shown


@pytest.mark.parametrize(
    ("arguments", "status", "outcome", "cause"),
    [
        ("tanh.onnx -t strict.yaml", 1, "not_legal", "conv.act (Tanh)"),
        ("m.onnx -t npu --max-cycles 10", 1, "over_budget", "--max-cycles"),
        ("m.onnx -t npu --max-weight-bytes 10", 1, "over_budget", "--max-weight-bytes"),
        ("m.onnx -t npu --max-nodes 1", 1, "over_budget", "--max-nodes"),
        ("m.onnx -t npu --tolerance 0", 3, "not_verified", "first diverges at conv"),
    ],
)
def test_a_failed_compile_writes_its_reports_and_no_model(run, arguments, status, outcome, cause):
    Path("out.onnx").write_text("earlier")
    result = run(f"compile {arguments} -o out.onnx --pack w.clw --report r.json --html r.html", status=status)
    assert cause in result.stderr
    assert report()["status"] == outcome
    assert cause in Path("r.html").read_text(encoding="utf-8")
    assert Path("out.onnx").read_text() == "earlier"
    assert not Path("w.clw").exists()


def test_input_shape_takes_a_name_with_a_colon(run):
    onnx.save(video(name="clip:0", batch="n"), "m.onnx")
    run("compile m.onnx -t npu --input-shape clip:0.in:2,4,3,8,8")
    assert convlower.io_layouts("m.npu.onnx")["clip:0.in"].source_shape == (2, 4, 3, 8, 8)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("none.onnx -t npu", "cannot read none.onnx"),
        ("strict.yaml -t npu", "not an ONNX model"),
        ("m.onnx -t npu.yaml", "convlower targets npu > npu.yaml"),
        ("m.onnx", "--target"),
        ("m.onnx -t npu --input-shape 1,4,3,8,8", "a name and positive sizes"),
        ("m.onnx -t npu --input-shape conv.in:1,0", "a name and positive sizes"),
        ("m.onnx -t npu --input-shape x:1 --input-shape x:2", "twice"),
        ("m.onnx -t npu --input-shape other:1", "other"),
        ("m.onnx -t npu --inputs none.npz", "cannot read none.npz"),
        ("m.onnx -t npu --tolerance nan", "--tolerance"),
        ("m.onnx -t npu --max-cycles 0", "--max-cycles"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(run, contents, arguments, cause):
    before = contents()
    result = run(f"compile {arguments} --report r.json", status=2)
    assert cause in result.stderr
    assert result.stdout == ""
    assert contents() == before


def test_options_reach_the_compiler(run):
    np.savez("data.npz", **{"conv.in": noise(2, 4, 3, 8, 8)})
    options = "--io-layout frames --conv3d slices --inputs data.npz --external-data"
    shown = run(f"compile m.onnx -t npu {options} --report r.json").stdout
    assert "[1, 12, 8, 8] (transpose by [0, 2, 1, 3, 4], then reshape)" in shown
    assert "2 samples of --inputs" in shown
    assert report()["layers"][0]["outcome"].startswith("slices")
    run("verify m.onnx m.npu.onnx")


def test_external_data_and_no_optimize(run):
    onnx.save(image(), "m.onnx")
    run("compile m.onnx -t npu --external-data --no-optimize --report r.json")
    assert len(list(Path().glob("m.npu.onnx.*.data"))) == 1
    assert report()["layers"][0]["outcome"] == "kept"


def test_the_choices_are_the_librarys():
    choices = {each.name: getattr(each.type, "choices", None) for each in compile_command.params}
    assert (choices["conv3d"], choices["io_layout"]) == (get_args(Conv3dForm), get_args(IoLayout))


def test_a_quantized_model_is_judged_in_steps(run):
    onnx.save(quantized(), "q.onnx")
    shown = run("compile q.onnx -t npu --report r.json").stdout
    assert re.search(r"verified +layer by layer.*\n +end to end", shown)
    assert report()["verification"]["quantized"]


def test_calibrated_layers_are_marked_with_their_error(run):
    onnx.save(quantized(kernel=3), "q.onnx")
    np.savez("data.npz", x=noise(1, 8, 32, 32))
    Path("narrow.yaml").write_text("conv: {in_channels: {max: 4}}")
    shown = run("compile q.onnx -t narrow.yaml --inputs data.npz -v").stdout
    assert shown.splitlines()[0].endswith("not exact, wholly on the NPU")
    assert re.search(r"calibrated +conv rounds partial sums: .*error \d", shown)
    assert re.search(r"^  conv .* calibrated, ", shown, re.MULTILINE)


@pytest.mark.parametrize("option", ["--sparsity 0.5", "--sparsity 2:4", "--prune-below 0.5"])
def test_lossy_pruning_is_told_apart(run, option):
    shown = run(f"compile m.onnx -t npu {option}").stdout
    assert shown.splitlines()[0].endswith("after lossy pruning, wholly on the NPU")
    assert "test its accuracy again" in shown
    assert "compares with the pruned source" in shown
