"""No command harms an input, or leaves half of its files."""

import errno
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli.cli_samples import noise, video

import convlower

OPTIONS = ["-o", "--report", "--html", "--pack"]


@pytest.fixture
def refusal(run, contents, monkeypatch):
    """The message with which a command line is refused, before any compile and with every file as it was."""
    monkeypatch.setattr(convlower, "compile", lambda *_, **__: pytest.fail("it compiled first"))

    def refusal(line):
        before = contents()
        message = run(line, status=2).stderr
        assert contents() == before
        return message

    return refusal


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("victim", ["m.onnx", "m.data", "strict.yaml", "data.npz"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_an_output(refusal, option, victim, link):
    onnx.save(video(), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    np.savez("data.npz", **{"conv.in": noise(1, 4, 3, 8, 8)})
    if link:
        link(victim, "alias")
    message = refusal(f"compile m.onnx -t strict.yaml --inputs data.npz {option} {'alias' if link else victim}")
    assert "would overwrite" in message


def test_the_default_output_is_guarded_too(refusal):
    os.symlink("m.onnx", "m.npu.onnx")
    assert "would overwrite the source model, m.onnx" in refusal("compile m.onnx -t npu")


@pytest.mark.parametrize(
    "options", ["-o a --report a", "--html a --pack sub/../a", "--report m.npu.onnx", "-o a --html dangling"]
)
def test_two_outputs_are_never_one_file(refusal, options):
    Path("sub").mkdir()
    os.symlink("a", "dangling")
    assert "would overwrite the file of --" in refusal(f"compile m.onnx -t npu {options}")


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("none/a", "does not exist"),
        (".", "it is a folder"),
        ("pipe", "not a regular file"),
        ("m.onnx/a", os.strerror(errno.ENOTDIR)),
        ("loop", os.strerror(errno.ELOOP)),
        pytest.param("a" * 300, os.strerror(errno.ENAMETOOLONG), id="long"),
    ],
)
def test_a_path_that_cannot_be_written_is_refused(refusal, option, path, cause):
    os.mkfifo("pipe")
    os.symlink("loop", "loop")
    assert cause in refusal(f"compile m.onnx -t npu {option} {path}")


def test_unpack_spares_its_input(refusal):
    Path("w.clw").write_text("weights")
    assert "would overwrite the packed weights" in refusal("unpack w.clw -o w.clw")


def test_a_file_named_like_a_builtin_target_is_no_input(run):
    run("compile m.onnx -t npu -o npu")
    assert convlower.check("npu", "npu") == []


@pytest.mark.parametrize("failing", range(4))
def test_a_disk_that_fills_at_any_file_leaves_all_earlier_ones(run, contents, monkeypatch, failing):
    names = ["out.onnx", "r.json", "r.html", "w.clw"]
    for name in names:
        Path(name).write_text("earlier")
    before, synced = contents(), set()

    def fsync(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        if len(synced) > failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    result = run("compile m.onnx -t npu -o {} --report {} --html {} --pack {}".format(*names), status=2)
    assert os.strerror(errno.ENOSPC) in result.stderr
    assert contents() == before
