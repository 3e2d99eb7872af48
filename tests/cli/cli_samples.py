"""Small models that end a compile in each of its ways."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

HOSTILE = (
    "\x1b]0;owned\x07\x1b[31m[bold red]\r\n\x9b\u202e"
    "'\"</code></script><img src=x onerror=document.title='owned'>{{7*7}}é層"
)
NO_TANH = "extends: npu\nname: no/tanh\nops: {Tanh: false, Sigmoid: false}\n"


def model_of(nodes, shape, weights, name="x", opset=17):
    graph = helper.make_graph(
        nodes,
        "sample",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * len(shape))],
        [numpy_helper.from_array(np.asarray(array), key) for key, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    return onnx.shape_inference.infer_shapes(model)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def video(name="conv", activation="Relu", batch=1, opset=17, seed=0):
    """A Conv3D and an activation. `name` is in the names of both nodes and of the input."""
    nodes = [
        helper.make_node("Conv", [f"{name}.in", "w"], ["c"], name, pads=[1] * 6),
        helper.make_node(activation, ["c"], ["y"], f"{name}.act"),
    ]
    return model_of(nodes, [batch, 4, 3, 8, 8], {"w": noise(4, 4, 3, 3, 3, seed=seed)}, f"{name}.in", opset)


def image(kernel=3, size=8):
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"], "conv")]
    return model_of(nodes, [1, 8, size, size], {"w": noise(8, 8, kernel, kernel)})


def chain(length):
    names = ["x", *(f"t{i}" for i in range(1, length)), "y"]
    nodes = [helper.make_node("Conv", [names[i], "w"], [names[i + 1]], f"conv{i}", pads=[1] * 4) for i in range(length)]
    return model_of(nodes, [1, 8, 4, 4], {"w": noise(8, 8, 3, 3) / 9})


def quantized(kernel=5, channels=8):
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "sx", "zero"], ["xq"], "quantize"),
        helper.make_node("DequantizeLinear", ["xq", "sx", "zero"], ["xd"], "dequantize"),
        helper.make_node("DequantizeLinear", ["wq", "sw", "zero"], ["w"], "weights"),
        helper.make_node("Conv", ["xd", "w"], ["c"], "conv"),
        helper.make_node("QuantizeLinear", ["c", "sy", "zero"], ["cq"], "requantize"),
        helper.make_node("DequantizeLinear", ["cq", "sy", "zero"], ["y"], "result"),
    ]
    scales = {"sx": np.float32(0.03), "sw": np.float32(0.01), "sy": np.float32(0.13), "zero": np.int8(0)}
    weights = (noise(8, channels, kernel, kernel) * 25).round().astype(np.int8)
    return model_of(nodes, [1, channels, 32, 32], scales | {"wq": weights})
