import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from bad_input.originals import image
from click.testing import CliRunner

from convlower.cli import main

COMPILE = "compile m.onnx -t npu -o out.onnx"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder with a sound m.onnx, and an out.onnx from earlier."""
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    onnx.save(image(), "m.onnx")
    Path("out.onnx").write_text("earlier")
    return work


@pytest.fixture
def contents(folder):
    return lambda: {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def run():
    def run(line=COMPILE, model=None):
        if model is not None:
            Path("m.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return CliRunner().invoke(main, line, catch_exceptions=False)

    return run


@pytest.fixture
def refusal(run, contents, capfd):
    """The one message with which a command is refused. No file may change, and no library may print."""

    def refusal(model=None, line=COMPILE, status=2):
        before = contents()
        result = run(line, model)
        assert result.exit_code == status, result.output
        assert result.stderr.startswith("error: ") and "Traceback" not in result.stderr
        assert capfd.readouterr().err == ""
        after = contents()
        assert after == before | ({"m.onnx": after["m.onnx"]} if model is not None else {})
        return result.stderr

    return refusal


@pytest.fixture
def launch():
    """Run the command in a process of its own, after the statements of `setup`."""

    def launch(setup, line=COMPILE):
        script = f"import os, resource, signal\n{setup}\nfrom convlower.cli import main\nmain()"
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each thread reserves address space.
        command = [sys.executable, "-c", script, *line.split()]
        return subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)

    return launch
