"""Qualcomm's Hexagon compiler, through onnxruntime's QNN provider. The platform is the number of a SoC model.

It writes a context model, in which each part that the NPU runs is one EPContext node. The rest runs on the CPU.
"""
# mypy: disable-error-code="import-not-found"

from __future__ import annotations

import csv
import shutil
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convlower.vendors.drivers.worker import Job

_TRAFFIC = ("Input Fill", "Intermediate Fill", "Intermediate Spill", "Output Spill")


def start() -> None:
    import onnx  # noqa: F401
    import onnxruntime_qnn  # noqa: F401


def build(job: Job) -> str:
    import onnx
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    ort.disable_telemetry_events()
    ort.set_default_logger_severity(3)
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    model = _quantized(job) if job.quantize else job.model
    context = {"ep.context_enable": "1", "ep.context_embed_mode": "1", "ep.context_file_path": "context.onnx"}
    profiling = {"profiling_level": "detailed", "profiling_file_path": "profile.csv"}
    _session(model, context, {"soc_model": job.platform, **profiling})
    if not Path("context.onnx").exists():  # The provider took no node, so the model runs on the CPU as it is.
        shutil.copy(model, "context.onnx")
    nodes = onnx.load("context.onnx", load_external_data=False).graph.node
    nodes = [each for each in nodes if each.op_type != "Constant"]
    on_cpu = [{"name": each.name, "op": each.op_type, "on_cpu": True} for each in nodes if each.op_type != "EPContext"]
    job.record(cpu_ops=Counter(each["op"] for each in on_cpu), layers=on_cpu)
    if len(on_cpu) < len(nodes):
        job.record(**findings(Path("profile.csv").read_text()))
    Path("context.onnx").rename(job.output)
    return model


def simulate(job: Job, model: str) -> list[Any]:
    session = _session(model, {}, {"soc_model": job.platform})  # On x86 the provider emulates the NPU.
    return [session.run(None, each) for each in job.samples()]


def findings(profile: str) -> dict[str, Any]:
    """Summed over the parts. Only some SoC models get an estimate."""
    events: Counter[str] = Counter()
    for row in csv.DictReader(profile.splitlines()):
        events[row["Event Identifier"]] += int(row["Time"] or 0)
    return {
        "cycles": events["Simulated (Accelerator exec cycles)"] or None,
        "traffic_bytes": sum(events[name] for name in _TRAFFIC) or None,
        "uncosted_ops": sum(count for name, count in events.items() if name.startswith("Missing Ops")),
    }


def _session(model: str, entries: dict[str, str], settings: dict[str, str]) -> Any:
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    devices = [each for each in ort.get_ep_devices() if each.ep_name == qnn.EP_NAME]
    on_npu = {"backend_path": qnn.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    options.add_provider_for_devices(devices, on_npu | settings)
    return ort.InferenceSession(model, options, enable_fallback=False)


def _quantized(job: Job) -> str:
    from types import SimpleNamespace

    from onnxruntime.quantization import quantize
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

    samples = iter(job.samples())
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    quantize(job.model, "quantized.onnx", get_qnn_qdq_config(job.model, reader))
    return "quantized.onnx"
