"""What shows only in a real process: terminals, locales, pipes and signals."""

import os
import pty
import re
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import onnx
import pytest
from cli.cli_samples import HOSTILE, video

COMMAND = [sys.executable, "-m", "convlower"]


def launch(line, env=None, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([*COMMAND, *line.split()], env=os.environ | (env or {}), timeout=120, **streams)


def on_a_terminal(line, stream):
    ours, theirs = pty.openpty()
    env = {"PATH": os.environ["PATH"], "TERM": "xterm"}
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, stream: theirs}
    shown = b""
    with subprocess.Popen([*COMMAND, *line.split()], env=env, **streams) as process, suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert process.returncode == 0
    return shown


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("compile m.onnx -t npu -v", 0),
        ("compile m.onnx -t npu -v --tolerance 0", 3),
        ("compile m.onnx -t strict.yaml -v", 1),
        ("compile m.onnx -t npu --input-shape other:1", 2),
        ("check m.onnx -t strict.yaml -v", 1),
        ("check m.onnx -t strict.yaml --json", 1),
        ("verify m.onnx m.onnx -v", 0),
    ],
)
def test_names_stay_text(run, line, status):
    onnx.save(video(HOSTILE, "Tanh", batch=HOSTILE), "m.onnx")
    shown = run(line, status=status, color=True).output
    assert "[bold red]" in shown
    assert r"\x1b[31m" in shown or r"\u001b[31m" in shown
    assert re.sub(r"\x1b\[\d+m|\n", "", shown).isprintable()


def test_colour_is_for_terminals_and_heeds_no_color(run):
    assert "\x1b[32m" in run("compile m.onnx -t npu", color=True, env={"NO_COLOR": None}).stdout
    assert "\x1b" not in run("compile m.onnx -t npu", color=True, env={"NO_COLOR": "1"}).stdout
    assert "\x1b" not in run("compile m.onnx -t npu").output


def test_progress_shows_on_a_terminal_unless_quiet():
    assert b"lowering" in on_a_terminal("compile m.onnx -t npu", "stderr")
    assert on_a_terminal("compile m.onnx -t npu -q", "stderr") == b""


def test_an_ascii_locale_gets_escapes():
    onnx.save(video("層"), "é.onnx")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    result = launch("compile é.onnx -t npu -v --html r.html", ascii_only)
    assert (result.returncode, result.stderr) == (0, b"")
    assert rb"\u5c64.in" in result.stdout
    assert "層.in" in Path("r.html").read_text(encoding="utf-8")


def test_help_loads_nothing_heavy():
    loaded = re.findall(r"\| +(\w+)", launch("compile --help", {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.decode())
    assert "click" in loaded
    assert not {"numpy", "onnx", "onnxruntime", "pydantic", "yaml", "jinja2", "rich"} & set(loaded)


def test_the_module_runs_in_the_root_of_a_checkout(folder):
    """There the checkout hides the installed package. -S keeps an editable install from showing the way to passes/."""
    libraries = os.pathsep.join(map(sysconfig.get_path, ("purelib", "platlib")))
    command = [sys.executable, "-S", "-m", "convlower", "compile", folder / "m.onnx", "-t", "npu"]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=os.environ | {"PYTHONPATH": libraries}, check=True)
    assert (folder / "m.npu.onnx").exists()


def test_a_closed_pipe_changes_neither_the_work_nor_the_status():
    reader, writer = os.pipe()
    os.close(reader)
    result = launch("compile m.onnx -t npu -v", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")
    assert Path("m.npu.onnx").exists()


def test_output_that_cannot_be_written_is_an_error(contents):
    before = contents()
    with open("strict.yaml") as read_only:
        result = launch("compile m.onnx -t npu", stdout=read_only)
    assert result.returncode == 2
    assert result.stderr.startswith(b"error: cannot write to standard output")
    assert contents() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_saving_leaves_the_earlier_files(run, contents, monkeypatch, number):
    Path("m.npu.onnx").write_text("earlier")
    before, handler = contents(), signal.getsignal(number)

    def fsync(descriptor):
        if len(list(Path().glob(".convlower-*"))) == 3:
            signal.raise_signal(number)

    monkeypatch.setattr(os, "fsync", fsync)
    result = run("compile m.onnx -t npu --pack w.clw --report r.json", status=128 + number)
    assert result.stderr == "error: interrupted\n"
    assert contents() == before
    assert signal.getsignal(number) == handler


def test_every_file_is_the_same_from_run_to_run(folder):
    def files(seed):
        (out := folder / seed).mkdir()
        options = f"-o {seed}/m.onnx --report {seed}/r.json --html {seed}/r.html --pack {seed}/w.clw"
        assert launch(f"compile m.onnx -t npu {options}", {"PYTHONHASHSEED": seed}).returncode == 0
        return {path.name: path.read_bytes() for path in out.iterdir()}

    first = files("1")
    assert first == files("2")
    assert len(first) == 4
    assert not any(bytes(folder) in content for content in first.values())
