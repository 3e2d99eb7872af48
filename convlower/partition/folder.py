"""Writing a chain into a folder that may hold an earlier one, and other people's files.

At every moment the manifest names a whole chain, since it is replaced in one step and no file that it names is ever
changed. A file is removed only if the manifest before named it, with the digest that it still has.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from convlower.errors import InputError, ModelError
from convlower.partition.manifest import MANIFEST, Manifest, read_manifest
from convlower.support.files import locked, replacing

_CHAIN_FILE = re.compile(rf"{re.escape(MANIFEST)}|(npu|host)_\d+\.(onnx.*|calibration\.npz)")


def require_usable(folder: Path) -> None:
    """What can be known before the work."""
    real = Path(os.path.realpath(folder))
    if os.path.lexists(real) and not os.path.isdir(real):
        raise InputError(f"cannot write --split {folder}: it is not a folder")
    if not os.path.isdir(real.parent):
        raise InputError(f"cannot write --split {folder}: the folder {real.parent} does not exist")
    if not os.access(real if os.path.isdir(real) else real.parent, os.W_OK):
        raise InputError(f"cannot write --split {folder}: it is not writable")
    _listed(folder)


def is_reserved(folder: Path, path: Path) -> bool:
    """Whether the path is the folder's own, or one that a chain in it may use."""
    folder, path = Path(os.path.realpath(folder)), Path(os.path.realpath(path))
    return path == folder or (path.parent == folder and _CHAIN_FILE.fullmatch(path.name) is not None)


def write_chain(folder: Path, manifest: Manifest, write: Callable[[Path], None], spare: Collection[Path]) -> list[Path]:
    """`write` puts the chain's files into the folder that it is given. The `spare` files are never touched."""
    require_usable(folder)
    try:
        with _held(Path(os.path.realpath(folder))), TemporaryDirectory(prefix=".convlower-", dir=folder) as temporary:
            write(scratch := Path(temporary))
            files = {path.name: path for path in sorted(scratch.iterdir())}
            manifest = replace(manifest, sha256={name: _digest(path) for name, path in files.items()})
            own = _own_files(folder, spare)
            taken = [name for name in files if _holds_other(folder / name, manifest.sha256[name])]
            if foreign := [name for name in taken if name not in own]:
                raise InputError(
                    f"--split would overwrite {folder / foreign[0]}, which is an input of this run, or is not a part "
                    "as convlower wrote it; move it, or choose another folder"
                )
            if taken:  # The earlier chain has to give up these names first.
                aside = {name: f"{manifest.sha256[name][:16]}.{name}" for name in taken}
                interim = manifest.renamed(aside)
                _switch(folder, interim, {aside.get(name, name): path for name, path in files.items()}, own)
                own = set(aside.values())
            _switch(folder, manifest, files, own)
    except OSError as error:
        raise InputError(f"cannot write --split {folder}: {error.strerror}") from error
    return [folder / name for name in (*files, MANIFEST)]


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    """The folder, for this run alone. If it had to be made and stays empty, it goes again."""
    while True:
        is_new = not folder.exists()
        folder.mkdir(exist_ok=True)
        with locked(folder) as is_there:
            if is_there:  # Otherwise the run that we waited for took it away.
                try:
                    yield
                finally:
                    if is_new and not any(folder.iterdir()):
                        folder.rmdir()
                return


def _switch(folder: Path, manifest: Manifest, files: Mapping[str, Path], earlier: Collection[str]) -> None:
    """Add the files, replace the manifest, and only then remove what the earlier one named."""
    added = [name for name in files if not os.path.lexists(folder / name)]
    if wrong := [name for name in files if _holds_other(folder / name, manifest.sha256[name])]:
        raise InputError(f"--split would overwrite {folder / wrong[0]}; move it, or choose another folder")
    try:
        for name in added:
            with files[name].open("rb") as content, replacing(folder / name) as file:
                shutil.copyfileobj(content, file)
        with replacing(folder / MANIFEST) as file:
            file.write(manifest.to_json())
    except BaseException:
        # An interrupt may come just after the manifest has taken its place.
        for name in set(added).difference(_listed(folder)):
            (folder / name).unlink(missing_ok=True)
        raise
    for name in set(earlier).difference(files):
        with suppress(OSError):  # The new chain is whole without that.
            (folder / name).unlink()


def _listed(folder: Path) -> Mapping[str, str]:
    """The digests in the folder's manifest, which must be one of ours if it is there."""
    if not os.path.lexists(path := folder / MANIFEST):
        return {}
    with suppress(ModelError):
        if not path.is_symlink() and (digests := read_manifest(folder).sha256):
            return digests
    raise InputError(f"--split would overwrite {path}, which this convlower did not write; choose another folder")


def _own_files(folder: Path, spare: Collection[Path]) -> set[str]:
    spared = {os.path.realpath(path) for path in spare}
    listed = {name: digest for name, digest in _listed(folder).items() if os.path.realpath(folder / name) not in spared}
    return {
        name for name, digest in listed.items() if (folder / name).exists() and not _holds_other(folder / name, digest)
    }


def _holds_other(path: Path, digest: str) -> bool:
    """Whether something has this name, and is not a plain file of that content."""
    return os.path.lexists(path) and (path.is_symlink() or not path.is_file() or _digest(path) != digest)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
