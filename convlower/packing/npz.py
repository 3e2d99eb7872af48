"""Writing arrays to a .npz file under any names. `np.savez` takes some names for its own options."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping

import numpy as np

from convlower.errors import InputError
from convlower.graph.ir import Array
from convlower.support.files import StrPath, replacing

_MAX_MEMBER_BYTES = 2**16 - 1


def save_npz(arrays: Mapping[str, Array], path: StrPath) -> None:
    """Write `arrays` atomically, so that `np.load(path)[name]` is `arrays[name]`. Same arrays, same bytes."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(_member(name, arrays), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _member(name: str, arrays: Mapping[str, Array]) -> zipfile.ZipInfo:
    # np.load looks a key up as it stands before it adds ".npy", so beside "w.npy" the array "w" must go without.
    member = zipfile.ZipInfo(name if f"{name}.npy" in arrays else f"{name}.npy")
    if member.filename.removesuffix(".npy") != name or len(member.filename.encode()) > _MAX_MEMBER_BYTES:
        raise InputError(f"a .npz file cannot hold an array named {name!r}")
    return member
