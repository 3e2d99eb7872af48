"""What a compile gives back."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import onnx

from convlower import packing
from convlower.graph.ir import Array, Graph
from convlower.onnx_io import io_layout
from convlower.onnx_io.stored import StoredModel
from convlower.packing.weights import conv_weights
from convlower.profile import Target
from convlower.report import Report
from convlower.support.files import StrPath


class Result:
    def __init__(
        self, stored: StoredModel, graph: Graph, target: Target, report: Report, sources: tuple[Path, ...]
    ) -> None:
        self._stored, self._graph = stored, graph
        self.target, self.report = target, report
        self.source_files = sources

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The lowered model, with all its weights. Changing it does not change what `save` writes."""
        return self._stored.to_proto()

    def save(self, path: StrPath, *, external_data: bool = False) -> None:
        """Write the model whole or not at all. One over 2 GB gets a data file beside it, as does any on request."""
        self._stored.save(path, external_data, spare=self.source_files)

    def packed_weights(self) -> bytes:
        """The Conv weights as a .clw file, in the profile's `weights.format`."""
        return packing.pack(conv_weights(self._graph), self.target.weights.format)

    def to_lowered(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Inputs or outputs in the source's shapes, as the lowered model has them."""
        return io_layout.to_lowered(self._stored, arrays)

    def to_source(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Inputs or outputs of the lowered model, in the source's shapes."""
        return io_layout.to_source(self._stored, arrays)
