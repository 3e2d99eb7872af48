"""How far a vendor's simulator is from onnxruntime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from convlower.graph.ir import Array
from convlower.onnx_io.runtime import RunError, Session
from convlower.onnx_io.stored import StoredModel
from convlower.vendors.verdict import Verdict
from convlower.verification.feeds import Feed

_UNRELATED = 0.0, 1.0  # The cosine and the deviation of a simulator that gives nothing of use.


def compared(verdict: Verdict, model: StoredModel, feeds: Sequence[Feed], simulated: Path) -> Verdict:
    """Each float output counts on its own, or a large one would hide a small one. Indices may differ by rounding."""
    names = [each.name for each in model.skeleton.graph.output]
    try:
        session = Session(model, names)
        results = [session.run(feed) for feed in feeds]
    except RunError as error:
        return replace(verdict, simulator_error=f"onnxruntime cannot run the model: {error}")
    with np.load(simulated) as arrays:
        agreements = [
            _agreement([arrays.get(f"{n}_{index}", []) for n in range(len(feeds))], [each[name] for each in results])
            for index, name in enumerate(names)
            if isinstance(results[0][name], np.ndarray) and results[0][name].dtype.kind == "f"
        ]
    if not (found := [each for each in agreements if each]):
        return replace(verdict, simulator_error="no output has float values to compare")
    return replace(verdict, cosine=min(each[0] for each in found), deviation=max(each[1] for each in found))


def _agreement(simulated: Sequence[Array], expected: Sequence[Array]) -> tuple[float, float] | None:
    got, want = (np.concatenate([np.ravel(x) for x in each]).astype(np.float64) for each in (simulated, expected))
    if got.size != want.size:
        return _UNRELATED
    got, want = got[np.isfinite(want)], want[np.isfinite(want)]
    if not want.any():
        return None
    if not np.isfinite(got).all() or not got.any():
        return _UNRELATED
    norm = np.linalg.norm(want)
    return float(got @ want / np.linalg.norm(got) / norm), float(np.linalg.norm(got - want) / norm)
