"""Writing a file so that a failure at any point leaves the earlier one whole."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from convlower.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a scratch file beside `path`, which takes its place once the block has ended well."""
    final = Path(path).resolve()
    scratch = final.with_name(f".convlower-{secrets.token_hex(6)}.part")
    try:
        if final.exists() and not final.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        try:
            with scratch.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(final)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
