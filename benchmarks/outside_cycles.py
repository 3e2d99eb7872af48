"""The simulator's cycles beside those of ZigZag, an independent model of accelerators, on dense layers.

    python -m venv .venv-zigzag && .venv-zigzag/bin/pip install . zigzag-dse==3.10.0
    .venv-zigzag/bin/python benchmarks/outside_cycles.py

Both tools read the same ONNX layer, and are told of the same device: the built-in `npu`.
"""

from __future__ import annotations

import contextlib
import logging
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import yaml
from onnx import TensorProto, helper, numpy_helper
from zigzag.api import get_hardware_performance_zigzag

import convlower

TARGET = convlower.load_target("npu")


class Layer(NamedTuple):
    size: int
    channels: int
    filters: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1

    def __str__(self) -> str:
        extras = f", stride {self.stride}" * (self.stride > 1) + f", dilation {self.dilation}" * (self.dilation > 1)
        return f"{self.size}x{self.size}, {self.channels} to {self.filters}, {self.kernel}x{self.kernel}{extras}"

    def model(self) -> onnx.ModelProto:
        shape = (self.filters, self.channels, self.kernel, self.kernel)
        weights = numpy_helper.from_array(np.random.default_rng(0).standard_normal(shape, np.float32), "w")
        window = {"kernel_shape": shape[2:], "strides": [self.stride] * 2, "dilations": [self.dilation] * 2}
        conv = helper.make_node(
            "Conv", ["x", "w"], ["y"], "conv", pads=[self.kernel // 2 * self.dilation] * 4, **window
        )
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, self.channels, self.size, self.size))
        graph = helper.make_graph([conv], "layer", [x], [onnx.ValueInfoProto(name="y")], [weights])
        return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))


LAYERS = [
    # ResNet-18
    Layer(224, 3, 64, 7, 2), Layer(56, 64, 64, 3), Layer(56, 64, 128, 3, 2), Layer(56, 64, 128, 1, 2),
    Layer(28, 128, 128, 3), Layer(14, 256, 256, 3), Layer(7, 512, 512, 3),
    # MobileNetV2
    Layer(224, 3, 32, 3, 2), Layer(112, 32, 16), Layer(112, 16, 96), Layer(56, 144, 24), Layer(14, 64, 384),
    Layer(7, 320, 1280),
    # Other windows
    Layer(27, 64, 192, 5), Layer(33, 64, 64, 3, 1, 2), Layer(1, 512, 1000),
    # Channels that leave lanes idle
    Layer(64, 1, 8, 3), Layer(64, 16, 2, 3), Layer(28, 12, 20, 3), Layer(28, 24, 54), Layer(14, 108, 48),
    Layer(17, 9, 9, 3), Layer(19, 37, 53, 3), Layer(20, 100, 255),
]  # fmt: skip


def memory(size: int, operands: list[str], served: list[str], bits_per_cycle: int, shared_port: bool) -> dict[str, Any]:
    """One level of memory. I1 is the input, I2 the weights and O the sums; each flow is to or from a neighbour."""
    flows = [f"{name}, {flow}" for name in operands for flow in ("fh", "tl", *(("fl", "th") if name == "O" else ()))]
    port = {"type": "read_write", "bandwidth_min": 8, "bandwidth_max": bits_per_cycle}
    groups = [flows] if shared_port else [[flow] for flow in flows]
    ports = [port | {"name": f"rw_port_{n}", "allocation": group} for n, group in enumerate(groups, 1)]
    level = {"size": 8 * size, "operands": operands, "served_dimensions": served, "ports": ports}
    return level | {"r_cost": 1, "w_cost": 1, "area": 0, "latency": 1}


def device() -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """ZigZag's hardware and mapping. The profile has no accumulators or on-chip bandwidth, so these are ample."""
    array, buffers, everywhere, ample = TARGET.array, TARGET.memory, ["D1", "D2"], 1 << 16
    memories = {
        "weights": memory(buffers.weight_bytes, ["I2"], everywhere, ample, shared_port=False),
        "inputs": memory(buffers.input_bytes, ["I1"], everywhere, ample, shared_port=False),
        "sums": memory(buffers.input_bytes, ["O"], everywhere, ample, shared_port=False),
        "main": memory(1 << 30, ["I1", "I2", "O"], everywhere, int(8 * buffers.bytes_per_cycle), shared_port=True),
    }
    lanes = {
        "unit_energy": 1,
        "unit_area": 1,
        "dimensions": everywhere,
        "sizes": [array.output_lanes, array.input_lanes],
    }
    mapping = {
        "name": "default",
        "spatial_mapping": {"D1": [f"K, {array.output_lanes}"], "D2": [f"C, {array.input_lanes}"]},
        "memory_operand_links": {"O": "O", "W": "I2", "I": "I1"},
    }
    return {"name": "npu", "memories": memories, "operational_array": lanes}, [mapping]


def zigzag_cycles(model: onnx.ModelProto) -> tuple[int, int, int]:
    """For the fastest schedule that ZigZag finds: compute cycles, cycles in all, and those of them that are stalls."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, description in zip(("hardware.yaml", "mapping.yaml"), device(), strict=True):
            Path(name).write_text(yaml.safe_dump(description, sort_keys=False))
        *_, results = get_hardware_performance_zigzag(
            model, "hardware.yaml", "mapping.yaml", dump_folder="out", loma_show_progress_bar=False
        )
    best = results[0][0]
    compute = round(best.ideal_temporal_cycle)
    return compute, round(best.latency_total2), round(best.latency_total0) - compute


def main() -> None:
    logging.disable(logging.WARNING)
    print("| Layer | Compute cycles | ZigZag's | Cycles | ZigZag's | Its stalls | Ratio |")
    print("|---|" + "---:|" * 6)
    for layer in LAYERS:
        ours = convlower.simulate(layer.model(), TARGET).totals
        compute, cycles, stalls = zigzag_cycles(layer.model())
        counts = " | ".join(f"{count:,}" for count in (ours.compute_cycles, compute, ours.cycles, cycles, stalls))
        print(f"| {layer} | {counts} | {cycles / ours.cycles:.2f} |", flush=True)


if __name__ == "__main__":
    main()
