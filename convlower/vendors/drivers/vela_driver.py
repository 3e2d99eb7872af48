"""Arm's Vela, which reads no ONNX: onnx2tf first makes an 8-bit TFLite file, with channels last.

Vela has no simulator, so it is that file which is run. This checks the converter, which is sometimes wrong.
"""
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import csv
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convlower.vendors.drivers.worker import Job

Names = dict[str, str]  # Those that onnx2tf is given, by those in the model.
NOT_CONVERTED = "onnx2tf cannot convert it"
_NPU_OP = b"ethos-u"
_TFLITE = "model.tflite"


def start() -> None:
    import onnx2tf  # noqa: F401
    import tensorflow  # noqa: F401


def build(job: Job) -> Names:
    names = name_plainly(job.model)
    try:
        _convert(job, names)
    except (Exception, SystemExit):
        job.record(error=NOT_CONVERTED)
        raise
    options = ["--accelerator-config", job.platform, "--verbose-performance", "--output-dir", "vela"]
    subprocess.run(["vela", _TFLITE, *options], check=True)
    (summary,) = _rows("*summary*.csv")
    next(Path("vela").glob("*.tflite")).rename(job.output)
    job.record(
        cpu_ops=_cpu_ops(Path(job.output)),
        cycles=round(float(summary["cycles_total"])),
        traffic_bytes=round(sum(float(size) for key, size in summary.items() if key.endswith("_total_bytes"))),
        weight_bytes=round(float(summary["total_npu_encoded_weights"])),
        layers=[
            {
                "name": row["Name"],
                "op": row["Original Operator"],
                "on_cpu": row["Target"] != "NPU",
                "cycles": round(float(row["Op Cycles"])),
                "compute_cycles": round(float(row["NPU"])),
            }
            for row in _rows("*per-layer.csv")
        ],
    )
    return names


def simulate(job: Job, names: Names) -> list[Any]:
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(_TFLITE)
    run, results = interpreter.get_signature_runner(), []
    inputs, outputs = run.get_input_details(), run.get_output_details()
    for sample in job.samples():
        feed = {}
        for name, x in ((names[own], x) for own, x in sample.items()):
            x, (scale, zero) = _shaped(x, inputs[name]["shape"], 1, -1), inputs[name]["quantization"]
            feed[name] = np.clip(np.round(x / scale) + zero, -128, 127).astype(np.int8) if scale else x
        given, ys = run(**feed), []
        for name, shape in ((names[own], shape) for own, shape in job.outputs.items()):
            y, (scale, zero) = _shaped(given[name], shape, -1, 1), outputs[name]["quantization"]
            ys.append((y.astype(np.float32) - zero) * scale if scale else y)
        results.append(ys)
    return results


def name_plainly(file: str) -> Names:
    """Given a name such as `/head/0`, onnx2tf drops an output, or the signature by which the model is run."""
    import onnx

    model, names = onnx.load(file), Names()

    def plain(name: str) -> str:
        respelled = f"t{len(names)}_{re.sub('[^A-Za-z0-9]', '_', name)}"
        return names.setdefault(name, name if re.fullmatch("([A-Za-z][A-Za-z0-9_]*)?", name) else respelled)

    graphs = [model.graph]
    for graph in graphs:
        for each in (*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node):
            each.name = plain(each.name)
        for node in graph.node:
            node.input[:], node.output[:] = list(map(plain, node.input)), list(map(plain, node.output))
            graphs += [each.g for each in node.attribute if each.type == each.GRAPH]
    onnx.save(model, file)
    return names


def _convert(job: Job, names: Names) -> None:
    """Without the six other files that onnx2tf would write."""
    import onnx2tf
    import tensorflow as tf

    model = onnx2tf.convert(job.model, tflite_backend="tf_converter", disable_model_save=True, verbosity="error")
    if len(model.outputs) < len(job.outputs):
        job.record(error="onnx2tf drops an output")
    shapes = {each.name: each.shape for each in model.inputs}
    samples = [
        {names[own]: _shaped(x, shapes[names[own]], 1, -1) for own, x in sample.items()} for sample in job.samples()
    ]
    # onnx2tf makes variables that the model does not track. It could not be saved then, and would get no signature.
    traced = tf.function(model).get_concrete_function([tf.TensorSpec(each.shape, each.dtype) for each in model.inputs])
    model.captured = list(traced.variables)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8, tf.lite.OpsSet.SELECT_TF_OPS]
    converter.representative_dataset = lambda: samples
    converter.inference_input_type = converter.inference_output_type = tf.int8
    converter.unfold_batchmatmul = False
    Path(_TFLITE).write_bytes(converter.convert())


def _shaped(array: Any, shape: Any, channels: int, to: int) -> Any:
    """With its channels moved, if that gives the shape."""
    import numpy as np

    moved = np.moveaxis(array, channels, to) if array.ndim > 2 else array
    if moved.shape != tuple(shape) and array.shape != tuple(shape):
        raise ValueError(f"onnx2tf has rearranged a tensor of shape {list(array.shape)} as {list(shape)}")
    return moved if moved.shape == tuple(shape) else array


def _rows(pattern: str) -> list[dict[str, str]]:
    return [row for file in Path("vela").glob(pattern) for row in csv.DictReader(file.read_text().splitlines())]


def _cpu_ops(compiled: Path) -> Counter[str]:
    """All but Vela's own operator. Its `--show-cpu-operations` gives no types, and crashes on an ArgMax."""
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(compiled.read_bytes(), 0)
    builtins = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    codes = [model.operatorCodes[each.opcodeIndex] for graph in model.subgraphs for each in graph.operators]
    on_cpu = [max(each.builtinCode, each.deprecatedBuiltinCode) for each in codes if each.customCode != _NPU_OP]
    return Counter(builtins[code].title().replace("_", "") for code in on_cpu)
