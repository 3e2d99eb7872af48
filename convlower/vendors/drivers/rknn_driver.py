"""Rockchip's rknn-toolkit2. Placement and cycles come from the layer table in its log."""
# mypy: disable-error-code="import-not-found"

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convlower.vendors.drivers.worker import Job

_ROW = re.compile(r"\] \d+ +(\w+) +\w+ +(CPU|NPU|GPU) +(.*?) +(\d+)/(\d+)/(\d+) +(\d+) +(.*)")
# The toolkit logs these as errors, yet writes a model. Its simulator uses no registers, and so does not show them.
_FLAWS = {
    "The bit width of field value exceeds the limit": "it logs a register overflow",
    "only support dilations=1": "it logs that it has no dilated MaxPool",
}


def start() -> None:
    import rknn.api  # noqa: F401


def build(job: Job) -> Any:
    from rknn.api import RKNN

    toolkit = RKNN(verbose=True)
    if (
        toolkit.config(target_platform=job.platform)
        or toolkit.load_onnx(job.model)
        or toolkit.build(do_quantization=job.quantize, dataset=_dataset(job) if job.quantize else None)
        or toolkit.export_rknn("model.rknn")
    ):
        raise RuntimeError("the toolkit refused the model")
    Path("model.rknn").rename(job.output)
    job.record(**findings(job.log()))
    return toolkit


def simulate(job: Job, toolkit: Any) -> list[Any]:
    toolkit.init_runtime()  # With no target, this is the simulator.
    return [toolkit.inference(list(each.values()), data_format=["nchw"] * len(each)) for each in job.samples()]


def findings(log: str) -> dict[str, Any]:
    """Layers that only move data get no cycles, so their traffic is told apart."""
    _, title, table = log.rpartition("Network Layer Information Table")
    if not title:
        raise RuntimeError("the toolkit's log has no layer table")
    layers: list[dict[str, Any]] = [
        {
            "name": name.strip().partition(":")[2],
            "op": op,
            "on_cpu": unit != "NPU",
            "shapes": " -> ".join(shapes.split()),
            "cycles": int(cycles),
            "compute_cycles": int(computing),
            "memory_cycles": int(waiting),
            "traffic_bytes": int(kilobytes) * 1024,
        }
        for op, unit, shapes, waiting, computing, cycles, kilobytes, name in _ROW.findall(table)
        if op not in ("InputOperator", "OutputOperator")
    ]
    weights = re.findall(r"Total Weight Memory Size: ([\d.]+)KB", log)
    return {
        "error": "; ".join(flaw for words, flaw in _FLAWS.items() if words in log),
        "cpu_ops": Counter(each["op"] for each in layers if each["on_cpu"]),
        "cycles": sum(each["cycles"] for each in layers),
        "traffic_bytes": sum(each["traffic_bytes"] for each in layers),
        "uncosted_bytes": sum(each["traffic_bytes"] for each in layers if not each["cycles"]),
        "weight_bytes": round(float(weights[-1]) * 1024) if weights else None,
        "layers": layers,
    }


def _dataset(job: Job) -> str:
    """A text file with a line for each sample, which names a file for each input."""
    import numpy as np

    with open("dataset.txt", "w") as dataset:
        for number, sample in enumerate(job.samples()):
            files = {f"sample{number}_{index}.npy": array for index, array in enumerate(sample.values())}
            for file, array in files.items():
                np.save(file, array)
            print(*files, file=dataset)
    return "dataset.txt"
