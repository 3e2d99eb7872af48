"""Writing a file so that a failure at any point leaves the earlier one whole."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from convlower.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a scratch file, which takes the place and the permissions of `path` once the block has ended well."""
    final = Path(os.path.realpath(path))
    try:
        if final.exists() and not final.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        # A temporary file would be private to its owner. One in a temporary folder has the usual permissions.
        with TemporaryDirectory(prefix=".convlower-", dir=final.parent, ignore_cleanup_errors=True) as folder:
            scratch = Path(folder, "part")
            with scratch.open("wb") as file:
                yield file
                _sync(file)
            with suppress(OSError):  # There may be no earlier file, or no permissions on this file system.
                shutil.copymode(final, scratch)
            os.replace(scratch, final)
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


@contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """Keep other runs out of a folder, on a system that can lock one. Yields whether it is still there by then."""
    is_replaced = False
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            is_replaced = not os.path.samestat(os.fstat(descriptor), folder.stat())
        yield not is_replaced and folder.is_dir()


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
