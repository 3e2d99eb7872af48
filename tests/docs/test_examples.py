"""The programs in examples/, each in a process of its own."""

import json
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli.cli_samples import image, video
from support.harness import assert_close, noise, ops, run
from support.net import Net

import convlower

EXAMPLES = Path(__file__).parents[2] / "examples"
VENDOR = EXAMPLES / "vendor_pass"


def python(*arguments, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    done = subprocess.run([sys.executable, "-B", *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def installed(tmp_path):
    """The import path with the example package on it. Its metadata is written as pip would, with no build tools."""
    project = tomllib.loads((VENDOR / "pyproject.toml").read_text())["project"]
    info = tmp_path / "site" / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    ((group, entries),) = project["entry-points"].items()
    (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *map(" = ".join, entries.items())]))
    return info.parent, VENDOR


def test_the_vendors_passes_are_found_and_used(installed):
    net = Net()
    x = net.conv(net.input(1, 4, 24, 10), 4, 4, 9, 1, pads=[4, 0, 3, 0], strides=[2, 1], name="column")
    model = net.model(net.Div(x, net.weights(4, 1, 1), name="scale"))
    onnx.save(model, "model.onnx")
    profile = VENDOR / "wide_chip.yaml"
    assert "turned on its side" not in {layer.outcome for layer in convlower.compile(model, profile).report.layers}

    python("-m", "convlower", "compile", "model.onnx", "-t", profile, "--report", "report.json", path=installed)
    outcomes = {layer["name"]: layer["outcome"] for layer in json.loads(Path("report.json").read_text())["layers"]}
    assert outcomes == {"column": "turned on its side", "scale": "multiply by reciprocal, then elementwise"}
    result = onnx.load("model.wide_chip.onnx")
    assert ops(result) == {"Transpose": 2, "Conv": 1, "Mul": 1}
    assert_close(*run(result, noise(model)).values(), *run(model, noise(model)).values())


def test_graphsurgeon_is_not_imported_without_a_pass_that_needs_it():
    code = "import convlower, sys; convlower.compile('m.onnx', 'npu'); print('onnx_graphsurgeon' in sys.modules)"
    assert python("-c", code).stdout == "False\n"


@pytest.mark.parametrize("model, layout", [(video(), "same-bytes"), (video(batch=2), "frames"), (image(5), "frames")])
def test_the_host_feeds_a_lowered_model_without_convlower(model, layout):
    convlower.compile(model, "npu", io_layout=layout).save("lowered.onnx")
    np.savez("in.npz", **noise(model))
    done = python("-X", "importtime", EXAMPLES / "host.py", "lowered.onnx", "in.npz", "out.npz")
    assert "onnxruntime" in done.stderr and "| convlower" not in done.stderr
    assert_close(np.load("out.npz")["y"], run(model, noise(model))["y"])


SEVERAL_SAMPLES = {
    "along an extra axis": lambda x: {"x": np.stack([x, x])},
    "along the batch": lambda x: {"x": np.concatenate([x, x])},
}
OTHER_MISFITS = {"float64": lambda x: {"x": x.astype(np.float64)}, "another name": lambda x: {"input": x}}


@pytest.mark.parametrize("shape", [(1, 3, 4, 8), (1, 3, 4, 6, 8)], ids=["as it was", "rearranged"])
@pytest.mark.parametrize("program", ["host", "chain", "stream"])
def test_data_that_is_not_one_sample_is_told_so(program, shape, monkeypatch):
    net = Net()
    model = net.model(net.conv(net.input(*shape), 4, 3, *[2] * (len(shape) - 2)))
    options = {"host": {}, "chain": {"split": True}, "stream": {"stream": "x:2"}}[program]
    convlower.compile(model, "npu", verify=False, **options).save("result")
    monkeypatch.setattr(sys, "argv", [program, "result", "in.npz", "out.npz"])
    for case, data in (SEVERAL_SAMPLES | OTHER_MISFITS).items():
        np.savez("in.npz", **data(noise(model)["x"]))
        with pytest.raises(SystemExit, match=r"in\.npz must hold one (sample|sequence)") as stop:
            runpy.run_path(str(EXAMPLES / f"{program}.py"), run_name="__main__")
        if case in SEVERAL_SAMPLES:
            assert re.search(r"x must have shape|input: x", stop.value.code), case
