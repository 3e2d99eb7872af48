"""The walk-through and the guides, followed from top to bottom in a folder of their own."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli.test_docs import DOCS, blocks
from click.testing import CliRunner
from support.net import Net
from vendors.conftest import FAKE, tool  # noqa: F401

from convlower.cli import main
from convlower.vendors import installed_backends


@pytest.fixture(autouse=True)
def rockchip(tool, monkeypatch):  # noqa: F811
    """The fake tool stands in for the toolkit."""
    monkeypatch.setitem(installed_backends(), "rknn", replace(FAKE, name="rknn"))
    monkeypatch.setattr("convlower.vendors.environments.has_environment", lambda backend: True)
    monkeypatch.setattr("convlower.vendors.environments.installed_python", lambda backend: Path(sys.executable))


@pytest.fixture
def video():
    exec(blocks("walkthrough.md", "python")[0], {})


def follow(page):
    """Runs each block in turn; gives the names that the Python ones define."""
    names, text = {}, (DOCS / page).read_text(encoding="utf-8")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(block, page, "exec"), names)
        elif language == "yaml":
            Path(re.search(r"Save this as `(.*?)`", text)[1]).write_text(block)
        else:
            for command, shown in re.findall(r"^(?:\$ )?convlower (.*)\n((?:(?!\$ |convlower ).*\n)*)", block, re.M):
                assert_prints(command, shown)
    return names


def assert_prints(command, shown):
    """The page may leave lines out, and its figures may age. What a real vendor's tool said cannot be checked."""
    arguments = shlex.split(command, comments=True)
    fewer_candidates = ["--no-optimize", "--conv3d=channels"] if "--build" in arguments else []
    result = CliRunner().invoke(main, arguments + fewer_candidates, catch_exceptions=False)
    assert result.exit_code == (": not legal" in shown), result.output
    if "--build" not in arguments:
        printed = iter(without_figures(result.stdout))
        assert [line for line in without_figures(shown) if line not in printed] == [], result.stdout


def without_figures(text):
    masked = re.sub(r"\b\d[\d.e-]*( [kMG]\b| [KM]iB)?", "0", text)
    return [line.split() for line in masked.splitlines() if line not in ("", "...")]


def test_the_readme():
    Path("models").mkdir()
    shutil.copy(DOCS.parent / "models/unet3d_small.onnx", "models")
    follow("../README.md")
    assert Path("unet.onnx").exists()


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_demo():
    """With the environment taken as installed, and a smaller model that is as illegal for the chip."""
    net = Net()
    Path("models").mkdir()
    x = net.Relu(net.input(1, 2, 2, 4, 4))
    onnx.save(net.model(net.PRelu(x, net.weights(2, 1, 1, 1))), "models/unet3d_small.onnx")
    make = ["make", "-f", DOCS.parent / "Makefile", "-o", ".venv/installed", f"BIN={Path(sys.executable).parent}"]
    done = subprocess.run([*make, "demo"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "not legal for hexagon" in done.stdout and Path("out/report.html").exists()


def test_the_walk_through():
    assert follow("walkthrough.md")["scores"].shape == (1, 16, 8, 16, 16)


def test_a_detector():
    net = Net()
    rows = net.Reshape(net.conv(net.input(1, 3, 320, 320), 32, 3, 4, 4, strides=[4, 4]), np.array([1, 32, -1]))
    boxes, scores = net.Split(rows, np.array([4, 28]), axis=1, outputs=2)
    onnx.save(
        net.model(net.NonMaxSuppression(net.Transpose(boxes, perm=[0, 2, 1]), scores, np.array([1]))), "yolo.onnx"
    )
    names = follow("splitting.md")
    assert [part.file for part in names["chain"].manifest.parts] == ["npu_0.onnx", "host_1.onnx"]
    assert [found.shape for found in names["detections"].values()] == [(28, 3)]
    assert Path("yolo.rknn").exists()


def test_an_8_bit_chip(video):
    follow("quantized.md")
    assert all(Path(name).exists() for name in ("video.rknn", "parts/npu_0.calibration.npz", "int8.rv1106.onnx"))


def test_a_stream(video):
    assert [each["scores"].shape[2] for each in follow("streams.md")["results"]] == [0, 0, 1, 1, 1, 1, 1, 1, 2]


def test_a_vendors_compiler(video):
    follow("vendors.md")
    assert Path("video.rknn").exists()


def test_a_chip_of_ones_own(video):
    follow("own-chip.md")
    assert Path("video.my-npu.onnx").exists()
