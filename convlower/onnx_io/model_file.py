"""Reading an .onnx file, and saying what a file is when it is something else."""

from __future__ import annotations

import re
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from convlower.errors import ModelError
from convlower.onnx_io import limits

_OTHER_FORMATS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model itself; fetch it with `git lfs pull`",
    rb"PK\x03\x04": "a zip archive, as PyTorch checkpoints are; export the network with torch.onnx.export",
    rb"\x80[\x02-\x05]": "a pickle, as older PyTorch checkpoints are; export the network with torch.onnx.export",
    rb"....ORTM": "in onnxruntime's .ort format; name the .onnx file that it was made from",
    rb"....TFL3": "a TensorFlow Lite model; convert it to ONNX first",
    rb"\x89HDF": "an HDF5 file, as Keras models are; export the network to ONNX first",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
}
"""By the pattern that such a file starts with."""

_TEXT_FORMS = {
    **dict.fromkeys((".textproto", ".txtpb", ".prototxt", ".pbtxt"), "textproto"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
    **dict.fromkeys((".onnxtxt", ".onnxtext"), "onnxtxt"),
}
"""The suffixes for which `onnx.save` writes text, and its name for each form."""


def read_model_file(path: Path) -> onnx.ModelProto:
    """The binary model in a file of any suffix, without its external data."""
    try:
        _refuse_other_files(path)
        return onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except DecodeError as error:
        if form := _TEXT_FORMS.get(path.suffix.lower()):
            conversion = f"onnx.save(onnx.load({str(path)!r}, {form!r}), {f'{path}.onnx'!r})"
            raise ModelError(
                f"{path} is named as ONNX's {form} text format, and convlower reads the binary one; "
                f"convert it in Python with {conversion}"
            ) from error
        raise ModelError(f"{path} is not an ONNX model, is cut short, or nests too deep") from error


def _refuse_other_files(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise ModelError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}; name the .onnx file")
    with path.open("rb") as file:
        head = file.read(32)
    if not head:
        raise ModelError(f"{path} is empty")
    for pattern, what in _OTHER_FORMATS.items():
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"{path} is {what}")
    limits.refuse_over(2**31 - 1, path.stat().st_size, f"{path} cannot be an ONNX file: it", "bytes")
