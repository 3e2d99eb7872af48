"""What a compile gives back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from convlower import packing
from convlower.errors import InputError
from convlower.graph.ir import Array, Graph
from convlower.onnx_io import io_layout
from convlower.onnx_io.stored import StoredModel
from convlower.packing.weights import conv_weights
from convlower.profile import Target
from convlower.report import Report
from convlower.support.files import StrPath, staged

if TYPE_CHECKING:
    from convlower.partition.chain import Chain
    from convlower.streaming.runner import Runner


class Result:
    """One lowered model; or, from `split`, a `chain` of parts."""

    def __init__(
        self,
        made: StoredModel | Chain,
        on_npu: Sequence[Graph],
        target: Target,
        report: Report,
        sources: Sequence[Path],
        builds: Mapping[str, bytes] | None = None,
    ) -> None:
        self.stored, self._on_npu = made, on_npu
        self.chain = None if isinstance(made, StoredModel) else made
        self.target, self.report = target, report
        self.source_files = tuple(sources)
        self.builds = dict(builds or {})  # From `build`: what the device loads, by the NPU part's file or by no name.
        self._head: StoredModel | None = None

    def as_step(self, step: StoredModel | Chain, head: StoredModel | None) -> Result:
        """With the same models, now that they have a step's records."""
        result = Result(step, self._on_npu, self.target, self.report, self.source_files, self.builds)
        result._head = head
        return result

    def runner(self) -> Runner:
        """From `stream`: what runs the step in onnxruntime, and its head if it has one."""
        from convlower.streaming.runner import Runner

        return Runner(self.stored, self._head)

    @cached_property
    def head(self) -> onnx.ModelProto | None:
        """From `stream_head`: the model that takes the step's last results, and gives the source's outputs."""
        return None if self._head is None else self._head.to_proto()

    def save_head(self, path: StrPath) -> list[Path]:
        if self._head is None:
            raise InputError("no head was cut off; compile with `stream_head`")
        self._head.save(path, spare=self.source_files)
        return [Path(path)]

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The lowered model, with all its weights. Changing it does not change what `save` writes."""
        if not isinstance(self.stored, StoredModel):
            raise InputError("a split gives several models: see the result's `parts`")
        return self.stored.to_proto()

    @cached_property
    def parts(self) -> list[onnx.ModelProto]:
        """The models of a chain in their order, or else the one model."""
        return [self.model] if self.chain is None else [each.to_proto() for each in self.chain.models]

    def save(self, path: StrPath, *, external_data: bool = False) -> list[Path]:
        """Write the model, or the folder of a chain, whole or not at all. Gives what it wrote.

        A model over 2 GB gets a data file beside it, as does any on request.
        """
        if isinstance(self.stored, StoredModel):
            self.stored.save(path, external_data, spare=self.source_files)
            return [Path(path)]
        return self.stored.save(path, external_data, spare=self.source_files)

    def build_files(self, path: StrPath) -> dict[Path, bytes]:
        """Where the `builds` go. Of several, each has its part's name before the suffix: `net.npu_2.rknn`."""
        if not self.builds:
            raise InputError("nothing was built for the device; compile with `build`")
        path, several = Path(path), len(self.builds) > 1
        return {
            path.with_stem(f"{path.stem}.{Path(part).stem}") if several else path: built
            for part, built in self.builds.items()
        }

    def save_build(self, path: StrPath) -> list[Path]:
        """Write the `build_files`, whole or not at all. Gives what it wrote."""
        files = self.build_files(path)
        if spared := [each for each in files if each.resolve() in self.source_files]:
            raise InputError(f"{spared[0]} is part of the source model; choose another path for the build")
        with staged(files):
            return list(files)

    def packed_weights(self) -> bytes:
        """The Conv weights as a .clw file, in the profile's `weights.format`."""
        weights = [conv_weights(graph) for graph in self._on_npu]
        if self.chain is not None and weights[1:]:  # Two parts may each have a weight of one name.
            files = [part.file for part in self.chain.manifest.parts if part.runs_on == "npu"]
            pairs = zip(files, weights, strict=True)
            weights = [[replace(each, name=f"{file}/{each.name}") for each in own] for file, own in pairs]
        return packing.pack([each for own in weights for each in own], self.target.weights.format)

    def to_lowered(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Inputs or outputs in the source's shapes, as the lowered model has them."""
        return io_layout.to_lowered(self._with_layouts, arrays)

    def to_source(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Inputs or outputs of the lowered model, in the source's shapes."""
        return io_layout.to_source(self._with_layouts, arrays)

    @property
    def _with_layouts(self) -> StoredModel:
        if isinstance(self.stored, StoredModel):
            return self.stored
        io_layout.record_layouts(holder := StoredModel(onnx.ModelProto()), self.stored.manifest.io)
        return holder
