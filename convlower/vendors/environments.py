"""The Python environments of vendors' tools. Each pins versions that the others refuse, so each gets its own."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

from convlower.errors import InputError
from convlower.support.files import StrPath, locked
from convlower.vendors.backends import Backend

_WHOLE = "installed"  # An environment cannot be moved into place, so this file is written last.


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "convlower").absolute()


def environment_of(backend: Backend) -> Path:
    return cache_folder() / "vendors" / backend.name


def has_environment(backend: Backend) -> bool:
    return (environment_of(backend) / _WHOLE).exists()


def installed_python(backend: Backend) -> Path | None:
    """That of the environment which `install` made; or else convlower's own, if that has the tool."""
    if has_environment(backend):
        return environment_of(backend) / "bin" / "python"
    return Path(sys.executable) if any(distributions(name=backend.package)) else None


def python_for(backend: Backend, given: StrPath | None) -> Path:
    if given is not None:
        if found := shutil.which(given):
            return Path(found).absolute()  # With its links resolved, it would be outside its environment.
        raise InputError(f"--vendor-python {given} is not a program; name the python of the tool's environment")
    if python := installed_python(backend):
        return python
    raise InputError(
        f"{backend.package} is not installed: run `convlower vendors install {backend.name}`, "
        "or name a python that has it with --vendor-python"
    )


def base_python(backend: Backend) -> str:
    """An interpreter that the tool's environment can be made from."""
    if f"{sys.version_info.major}.{sys.version_info.minor}" in backend.pythons:
        return sys.executable
    for version in backend.pythons:
        if found := shutil.which(f"python{version}"):
            return found
    raise InputError(f"{backend.package} needs Python {' or '.join(backend.pythons)}; name one with --python")


def install(backend: Backend, python: StrPath) -> Path:
    """Make the tool's environment from `python`, unless it is there. Gives its interpreter. pip prints as it goes."""
    folder = environment_of(backend)
    interpreter = folder / "bin" / "python"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder.parent):
            if not has_environment(backend):
                pips = [[str(interpreter), "-E", "-m", "pip", "install", *each] for each in backend.installs]
                _fill(folder, [[str(python), "-m", "venv", "--clear", str(folder)], *pips])
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(f"cannot install {backend.package}: {error}") from error
    return interpreter


def _fill(folder: Path, commands: Sequence[Sequence[str]]) -> None:
    try:
        for command in commands:
            subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        (folder / _WHOLE).touch()
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
