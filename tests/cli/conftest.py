from pathlib import Path

import onnx
import pytest
from cli.cli_samples import NO_TANH, video
from click.testing import CliRunner

from convlower.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder with m.onnx, which compiles, and tanh.onnx, which does not for strict.yaml."""
    monkeypatch.chdir(tmp_path)
    onnx.save(video(), "m.onnx")
    onnx.save(video(activation="Tanh"), "tanh.onnx")
    Path("strict.yaml").write_text(NO_TANH)
    return tmp_path


@pytest.fixture
def run():
    """Run a command line in this process, and insist on its exit status."""

    def run(line, *more, status=0, **options):
        result = CliRunner().invoke(main, [*line.split(), *more], catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def contents(folder):
    """Every file's bytes, to show that a command left them alone."""
    return lambda: {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
