"""A chain of parts in memory: loading it, saving it and running it."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from convlower.errors import InputError, ModelError
from convlower.graph.ir import Array
from convlower.onnx_io.io_layout import io_layouts
from convlower.onnx_io.runtime import RunError, Session
from convlower.onnx_io.stored import StoredModel, load_model
from convlower.partition.folder import write_chain
from convlower.partition.manifest import Manifest, read_manifest
from convlower.support.files import StrPath, locked


@dataclass(frozen=True)
class Chain:
    """Models that compute a source when they are run in order."""

    manifest: Manifest
    models: Sequence[StoredModel]
    calibration: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)  # Arrays by the name of their file.

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        """Run every part in onnxruntime. Inputs and outputs are in the source's shapes."""
        try:
            values = self.passed(inputs)
        except RunError as error:
            raise InputError(f"onnxruntime could not run {error}") from error
        io = self.manifest.io
        return {name: io[name].restore(values[name]) if name in io else values[name] for name in self.manifest.outputs}

    def passed(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        """Every tensor that a part takes or gives, in the shape in which it is passed. Raises RunError."""
        manifest, values = self.manifest, dict(inputs)
        if not set(manifest.inputs) - set(manifest.optional_inputs) <= values.keys() <= set(manifest.inputs):
            raise InputError(f"the chain's inputs are {list(manifest.inputs)}, not {list(inputs)}")
        for name in values.keys() & manifest.io.keys():
            if values[name].shape != (shape := manifest.io[name].source_shape):
                raise InputError(f"{name!r} must have shape {list(shape)}, not {list(values[name].shape)}")
            values[name] = manifest.io[name].lower(values[name])
        for index, part in enumerate(manifest.parts):
            try:
                if index not in self._sessions:
                    self._sessions[index] = Session(self.models[index], part.outputs)
                values |= self._sessions[index].run({name: values[name] for name in part.inputs if name in values})
            except RunError as error:
                raise RunError(f"{part.file}: {error}") from error
        return values

    @cached_property
    def _sessions(self) -> dict[int, Session]:
        return {}

    def save(self, folder: StrPath, external_data: bool = False, spare: Collection[Path] = ()) -> list[Path]:
        """Write it whole or not at all, and give the files. The `spare` files are never touched."""
        if any(part.calibration and part.calibration not in self.calibration for part in self.manifest.parts):
            raise InputError("this chain was loaded without its calibration files; copy its folder instead")

        def write(scratch: Path) -> None:
            for part, model in zip(self.manifest.parts, self.models, strict=True):
                model.save(scratch / part.file, external_data)
            for name, arrays in self.calibration.items():
                _write_arrays(scratch / name, arrays)

        return write_chain(Path(folder), self.manifest, write, spare)


def load_chain(folder: StrPath) -> Chain:
    """The chain that `--split` wrote into a folder."""
    folder = Path(folder)
    with locked(folder):
        manifest = read_manifest(folder)
        chain = Chain(manifest, [load_model(folder / part.file) for part in manifest.parts])
    _require_consistent(chain, folder)
    return chain


def _require_consistent(chain: Chain, folder: Path) -> None:
    manifest = chain.manifest
    held_as = {name: manifest.io.get(name) for name in (*manifest.inputs, *manifest.outputs)}
    unused = set(manifest.io)
    for part, model in zip(manifest.parts, chain.models, strict=True):
        graph, layouts = model.skeleton.graph, io_layouts(model)
        for listed, declared in ((part.inputs, graph.input), (part.outputs, graph.output)):
            if differing := sorted({*listed} ^ {info.name for info in declared}):
                raise ModelError(f"{folder / part.file} and the manifest differ in its inputs or outputs: {differing}")
        for name in (*part.inputs, *part.outputs):
            unused.discard(name)
            if held_as.setdefault(name, layouts.get(name)) != layouts.get(name):
                raise ModelError(f"{folder / part.file} holds {name!r} in another layout than the rest of its chain")
    if unused:
        raise ModelError(f"the manifest of {folder} has a layout for {min(unused)!r}, which no part takes or gives")


def _write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """As `np.savez`, which would take a tensor called `file` for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
