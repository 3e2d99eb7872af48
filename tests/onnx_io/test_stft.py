"""STFT as PyTorch exports it."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from support.harness import assert_close, noise, run
from support.targets import target

import convlower


def test_a_signal_without_its_last_axis_is_given_one():
    constants = [numpy_helper.from_array(np.array(4), "hop"), numpy_helper.from_array(np.ones(8, np.float32), "window")]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [2, 20])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [2, 4, 5, 2])
    graph = helper.make_graph(
        [helper.make_node("STFT", ["x", "hop", "window"], ["y"], onesided=1)], "g", [x], [y], constants
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    lowered, feed = convlower.compile(model, target(tensor={})).model, noise(model)
    onnx.checker.check_model(lowered, full_check=True)
    assert_close(run(lowered, feed)["y"], run(model, feed)["y"])
