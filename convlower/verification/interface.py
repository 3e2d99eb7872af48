"""What a model declares of its inputs and outputs. It is run in stretches, so onnxruntime never sees that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from convlower.errors import VerificationError
from convlower.graph.ir import UNKNOWN, conforms
from convlower.onnx_io.inference import read_type
from convlower.onnx_io.reading import true_inputs
from convlower.onnx_io.stored import StoredModel


def require_same_names(source: StoredModel, lowered: StoredModel) -> None:
    """In the same order too, since hosts bind buffers by position. The lowered model may give further outputs."""
    outputs = [info.name for info in source.skeleton.graph.output]
    wanted = [info.name for info in true_inputs(source)] + outputs
    found = [info.name for info in true_inputs(lowered)]
    found += [info.name for info in lowered.skeleton.graph.output if info.name in outputs]
    if found != wanted:
        differing = sorted({*found} ^ {*wanted}) or "their order"
        raise VerificationError(f"the models' inputs or outputs differ: {differing}")


def require_same_types(want: Mapping[str, Any], got: Mapping[str, Any]) -> None:
    """Equal numbers in another type are other bytes in the host's buffer."""
    for name, theirs in want.items():
        if (
            isinstance(ours := got.get(name), np.ndarray)
            and isinstance(theirs, np.ndarray)
            and ours.dtype != theirs.dtype
        ):
            raise VerificationError(
                f"the lowered model gives {name!r} as {ours.dtype}, and the source as {theirs.dtype}"
            )


def require_true_declarations(
    source: StoredModel, want: Mapping[str, Any], lowered: StoredModel, got: Mapping[str, Any]
) -> None:
    """A declaration that is false in the source too is no fault of the lowering."""
    inherited = _misdeclared(source, want)
    # An input's size of 0 may stand for any size, and is tried as such. Then so do the 0s that follow from it.
    zero_is_open = any(0 in (read_type(info.type)[1] or ()) for info in true_inputs(lowered))
    for name, fault in _misdeclared(lowered, got, zero_is_open).items():
        if name not in inherited:
            raise VerificationError(f"the lowered model declares {name!r} as {fault}")


def _misdeclared(model: StoredModel, arrays: Mapping[str, Any], zero_is_open: bool = False) -> dict[str, str]:
    faults = {}
    for info in (*true_inputs(model), *model.skeleton.graph.output):
        if isinstance(array := arrays.get(info.name), np.ndarray):
            dtype, shape = read_type(info.type)
            allowed = tuple(size or UNKNOWN for size in shape) if shape and zero_is_open else shape
            if dtype is not None and dtype != array.dtype:
                faults[info.name] = f"{dtype}, but it is {array.dtype}"
            elif not conforms(array.shape, allowed):
                faults[info.name] = f"{list(shape or ())}, but it is {list(array.shape)}"
    return faults
