"""Compile, verify and save a model that is too large for one protobuf, and print peak memory over the model's size.

python benchmarks/large_model.py [LAYERS]
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

CHANNELS, KERNEL, SIDE = 1024, 5, 8
LAYERS = 22  # Of 105 MB each.


def build(folder: Path, layers: int) -> Path:
    """A chain of convolutions that `npu` must split. Its weights go to the disk one layer at a time."""
    rng, shape = np.random.default_rng(0), (CHANNELS, CHANNELS, KERNEL, KERNEL)
    nodes, weights = [], []
    with (folder / "large.data").open("wb") as file:
        for i in range(layers):
            data = (rng.random(shape, np.float32) - 0.5) * (12 / CHANNELS) ** 0.5 / KERNEL
            tensor = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=shape, data_location="EXTERNAL")
            for key, value in {"location": "large.data", "offset": file.tell(), "length": data.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(data.data)
            weights.append(tensor)
            nodes.append(helper.make_node("Conv", [f"t{i}", f"w{i}"], [f"t{i + 1}"], pads=[KERNEL // 2] * 4))
    ends = [[helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, (1, CHANNELS, SIDE, SIDE))] for i in (0, layers)]
    graph = helper.make_graph(nodes, "large", *ends, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), folder / "large.onnx"
    )
    return folder / "large.onnx"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = build(folder, int(sys.argv[1]) if sys.argv[1:] else LAYERS)
        size = (folder / "large.data").stat().st_size
        subprocess.run([sys.executable, "-m", "convlower", "compile", source, "--target", "npu"], check=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        onnx.checker.check_model(folder / "large.npu.onnx")
    print(f"model {size / 1e9:.2f} GB, peak memory {peak / 1e9:.2f} GB: {peak / size:.2f} times the model")


if __name__ == "__main__":
    main()
