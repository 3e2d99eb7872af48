"""Writing a file so that a failure at any point leaves the earlier one whole."""

from __future__ import annotations

import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from convlower.errors import InputError

StrPath = str | os.PathLike[str]
_SCRATCH = ".convlower-{}.part"


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a scratch file beside `path`, which takes its place and its permissions once the block has ended well."""
    final = Path(os.path.realpath(path))
    scratch = final.with_name(_SCRATCH.format(secrets.token_hex(6)))
    try:
        if final.exists() and not final.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        _remove_abandoned(final.parent)
        try:
            with scratch.open("xb") as file:
                with suppress(OSError):  # Not every file system has locks, or permissions.
                    _lock(file)
                with suppress(OSError):
                    shutil.copymode(final, scratch)
                yield file
                _sync(file)
                if sys.platform == "win32":  # Elsewhere it keeps its lock until it has its name.
                    file.close()
                scratch.replace(final)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def staged(files: Mapping[Path, bytes]) -> Iterator[None]:
    """Put `files` on the disk before the block runs, and under their names once it has ended well."""
    with ExitStack() as stack:
        for path, content in files.items():
            file = stack.enter_context(replacing(path))
            file.write(content)
            _sync(file)  # A full disk must show itself now, while there is still nothing to undo.
        yield


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _remove_abandoned(folder: Path) -> None:
    """A scratch file that has content and no lock was left by a process that was killed."""
    for scratch in folder.glob(_SCRATCH.format("[0-9a-f]" * 12)):
        with suppress(OSError):
            if scratch.stat().st_size:
                with scratch.open("r+b") as file:
                    _lock(file)
                scratch.unlink()


def _lock(file: BinaryIO) -> None:
    """Windows needs none: there a file that is open cannot be removed."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
