from dataclasses import replace
from pathlib import Path

import pytest

from convlower.vendors import installed_backends

# Stands in for Python and for pip, which fails while there is a file called `offline`.
PYTHON = """#!/bin/sh
if [ "$2" = venv ]; then mkdir -p "$4/bin" && cp "$0" "$4/bin/python"; else echo "$@" >> pip.log; [ ! -e offline ]; fi
"""
INSTALL = "vendors install fake --python ./python"


@pytest.fixture(autouse=True)
def absent_tool(monkeypatch):
    absent = replace(installed_backends()["fake"], package="absent", installs=(("a==1", "b"), ("--no-deps", "c")))
    monkeypatch.setitem(installed_backends(), "fake", absent)
    Path("python").write_text(PYTHON)
    Path("python").chmod(0o755)


def is_listed_as_installed(run):
    (row,) = (line.split() for line in run("vendors").stdout.splitlines() if "absent" in line)
    return {"yes": True, "no": False}[row[2]]


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_nothing_is_installed_until_the_licence_is_accepted(run, answer):
    result = run(INSTALL, input=answer, status=2)
    assert "the Fake Licence" in result.stdout
    assert "--yes" in result.stderr
    assert not Path("cache").exists()


def test_a_tool_is_installed_once_and_whole_or_not_at_all(run):
    Path("offline").touch()
    assert "cannot install absent" in run(INSTALL, "--yes", status=2).stderr
    assert not is_listed_as_installed(run)
    assert not Path("cache/convlower/vendors/fake").exists()
    Path("offline").unlink()
    Path("pip.log").unlink()
    assert "the Fake Licence" in run(INSTALL, input="y\n").stdout
    assert is_listed_as_installed(run)
    assert "installed already" in run(INSTALL).stdout
    assert Path("pip.log").read_text() == "-E -m pip install a==1 b\n-E -m pip install --no-deps c\n"


def test_what_cannot_be_installed_is_told_before_the_licence(run, monkeypatch):
    assert "there are rknn, qnn" in run("vendors install rkn", status=2).stderr
    monkeypatch.setitem(installed_backends(), "fake", replace(installed_backends()["fake"], pythons=("2.0",)))
    assert "needs Python 2.0; name one with --python" in run("vendors install fake", status=2).stderr
