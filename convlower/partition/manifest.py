"""`manifest.json`, which says how a chain's parts are run. docs/splitting.md has the format."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from convlower.errors import ModelError
from convlower.onnx_io.io_layout import Layout
from convlower.report.model import Cut, Side

MANIFEST = "manifest.json"
VERSION = 1
_MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class Part:
    """One model of a chain."""

    file: str
    runs_on: Side
    inputs: Sequence[str]
    outputs: Sequence[str]
    calibration: str | None = None  # The file with its inputs for each sample of `--inputs`.


@dataclass(frozen=True)
class Manifest:
    version: int
    inputs: Sequence[str]
    outputs: Sequence[str]
    io: Mapping[str, Layout]
    parts: Sequence[Part]
    cuts: Sequence[Cut] = ()
    optional_inputs: Sequence[str] = ()  # Those that have a default, which each part holds.
    sha256: Mapping[str, str] = field(default_factory=dict)  # Of each file, so that a later run knows its own.
    stream: Mapping[str, Any] | None = None  # Of a step: its `convlower.stream` record.

    def to_json(self) -> bytes:
        fields = {key: value for key, value in asdict(self).items() if value is not None}
        return (json.dumps(fields, indent=1) + "\n").encode()

    def renamed(self, names: Mapping[str, str]) -> Manifest:
        """With other names for some of its files."""

        def new(name: str) -> str:
            return names.get(name, name)

        parts = [replace(p, file=new(p.file), calibration=p.calibration and new(p.calibration)) for p in self.parts]
        return replace(self, parts=parts, sha256={new(name): digest for name, digest in self.sha256.items()})


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        if not path.is_file():
            raise ModelError(f"{folder} is a folder with no {MANIFEST}; name an .onnx file, or a folder from --split")
        if path.stat().st_size > _MOST_BYTES:
            raise ModelError(f"{path} is larger than the {_MOST_BYTES:,} bytes that a manifest may have")
        text = path.read_bytes()
        if (version := TypeAdapter(dict[str, Any]).validate_json(text).get("version")) != VERSION:
            raise ModelError(f"{path} is of version {version!r}, and this convlower reads version {VERSION}")
        manifest = TypeAdapter(Manifest).validate_json(text, strict=True)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        first = error.errors()[0]
        raise ModelError(f"{path} is damaged: {'.'.join(map(str, first['loc']))} {first['msg']}") from error
    if fault := _fault(manifest):
        raise ModelError(f"{path} is damaged: {fault}")
    return manifest


def _fault(manifest: Manifest) -> str | None:
    for name in (*(part.file for part in manifest.parts), *manifest.sha256):
        if Path(name).name != name or name in ("", "..", MANIFEST) or "\0" in name:
            return f"{name!r} is not the name of a part in its folder"
    at_hand = set(manifest.inputs)
    for part in manifest.parts:
        if missing := [name for name in part.inputs if name not in at_hand]:
            return f"{part.file} reads {missing[0]!r}, which nothing before it gives"
        at_hand.update(part.outputs)
    missing = [name for name in manifest.outputs if name not in at_hand]
    return f"no part gives the output {missing[0]!r}" if missing else None
