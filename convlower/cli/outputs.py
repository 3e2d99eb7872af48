"""Output files: refused before the work if they would do harm."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from convlower.errors import InputError


def refuse_harmful(outputs: Mapping[str, Path | None], inputs: Iterable[tuple[str, Path | None]]) -> None:
    """`outputs` are keyed by their options. Each of `inputs` comes with what a message should call it."""
    taken = {_identity(path): f"{role}, {path}" for role, path in inputs if path}
    for option, path in outputs.items():
        if path is None:
            continue
        if obstacle := _obstacle(path):
            raise InputError(f"cannot write {option} {path}: {obstacle}")
        if (identity := _identity(path)) in taken:
            raise InputError(f"{option} {path} would overwrite {taken[identity]}; choose another path")
        taken[identity] = f"the file of {option}, {path}"


def refuse_harmful_to_chain(folder: Path, output: Path | None, others: Mapping[str, Path | None]) -> None:
    """The `others` may go into the folder of `--split`, but not under a name that a chain may have."""
    from convlower.partition.folder import is_reserved, require_usable

    if output:
        raise InputError("--output names one model, and --split a folder of them; give one or the other")
    require_usable(folder)
    for option, path in others.items():
        if path and is_reserved(folder, path):
            raise InputError(f"{option} {path} would take a name that --split needs; choose another path")


def _identity(path: Path) -> tuple[int, int] | str:
    """Equal for two names of one file, through links of either kind, and whether or not it exists yet."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _obstacle(path: Path) -> str | None:
    folder = Path(os.path.realpath(path)).parent
    try:
        if not stat.S_ISREG(mode := path.stat().st_mode):
            return "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file"
    except FileNotFoundError:
        if not folder.is_dir():
            return f"the folder {folder} does not exist"
    except OSError as error:
        return error.strerror
    return None if os.access(folder, os.W_OK) else f"the folder {folder} is not writable"
