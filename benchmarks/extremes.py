"""Layers at the edge of the stated limits. Each must end in a result or a refusal within 30 s and 2 GB.

    python benchmarks/extremes.py [NAME ...]

The whole `compile` command is measured, with verification. Processor time is given too, since the wall's is noisy.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOST_SECONDS, MOST_MEGABYTES = 30, 2000
STRICT = """
name: strict
opset: [13]
tensor: {rank: {max: 4}, batch: [1]}
conv:
  {kernel: [1, 3], stride: [1], dilation: [1], pad: {max: 1}, groups: [1], in_channels: {max: 512},
   out_channels: {max: 512}, require: [square_kernel, symmetric_pads]}
depthwise: false
pool: {kernel: {max: 3}, stride: [1, 2], dilation: [1], pad: [0]}
ops: {Slice: {step: [1]}, Concat: {inputs: {max: 16}}, SpaceToDepth: false, DepthToSpace: false}
memory: {input_bytes: 16 KiB, weight_bytes: 8 KiB}
"""
LAYERS = {  # The operator, its input's shape, its weights' shape, and its attributes.
    "65,536 groups": ("Conv", (1, 65536, 8, 8), (65536, 1, 3, 3), {"group": 65536, "pads": [1] * 4}),
    "65,536 groups of 2": ("Conv", (1, 131072, 4, 4), (131072, 2, 3, 3), {"group": 65536}),
    "256x256 kernel": ("Conv", (1, 1, 300, 300), (1, 1, 256, 256), {}),
    "65,536-tap Conv1D": ("Conv", (1, 1, 66000), (1, 1, 65536), {}),
    "51x51 depthwise": ("Conv", (1, 384, 14, 14), (384, 1, 51, 51), {"group": 384, "pads": [25] * 4}),
    "51x51 depthwise, 56x56": ("Conv", (1, 384, 56, 56), (384, 1, 51, 51), {"group": 384, "pads": [25] * 4}),
    "40x40x40 kernel": ("Conv", (1, 1, 48, 48, 48), (1, 1, 40, 40, 40), {}),
    "stride 256x256": ("Conv", (1, 3, 1024, 1024), (4, 3, 256, 256), {"strides": [256, 256]}),
    "ConvTranspose at stride 256x256": ("ConvTranspose", (1, 2, 4, 4), (2, 1, 256, 256), {"strides": [256, 256]}),
    "65,536 samples": ("Conv", (65536, 1, 4, 4), (1, 1, 3, 3), {}),
    "65,536 samples in 3-D": ("Conv", (65536, 1, 3, 4, 4), (1, 1, 3, 3, 3), {}),
    "65,536-tap MaxPool": ("MaxPool", (1, 2, 66000), None, {"kernel_shape": [65536]}),
    "255x255 AveragePool": ("AveragePool", (1, 2, 300, 300), None, {"kernel_shape": [255, 255], "pads": [9] * 4}),
}


def save(name, path):
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    op, shape, weight_shape, attrs = LAYERS[name]
    weights = [np.random.default_rng(0).standard_normal(weight_shape, np.float32)] if weight_shape else []
    node = helper.make_node(op, ["x", *["w"] * len(weights)], ["y"], "layer", **attrs)
    x, y = (helper.make_tensor_value_info(*each) for each in (("x", 1, shape), ("y", 1, [None] * len(shape))))
    graph = helper.make_graph([node], "extreme", [x], [y], [numpy_helper.from_array(each, "w") for each in weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)


def measure(model, target):
    """The exit status, the seconds on the wall and in the processor, and the peak megabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "convlower", "compile", model, "--target", target, "--quiet"]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes


def main():
    missed = 0
    print("| Layer | Target | Outcome | Seconds (processor) | MB |\n|---|---|---|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        model, strict = Path(folder, "layer.onnx"), Path(folder, "strict.yaml")
        strict.write_text(STRICT)
        for name in sys.argv[1:] or LAYERS:
            save(name, model)
            for target in ("npu", strict):
                status, seconds, processor, megabytes = measure(model, target)
                outcome = {0: "verified", 1: "refused"}.get(status, f"exit {status}")
                missed += status not in (0, 1) or seconds > MOST_SECONDS or megabytes > MOST_MEGABYTES
                figures = f"{seconds:.1f} ({processor:.1f}) | {megabytes:.0f}"
                print(f"| {name} | {Path(target).stem} | {outcome} | {figures} |", flush=True)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
