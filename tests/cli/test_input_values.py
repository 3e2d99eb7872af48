"""`--input-value`, and `input_values`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from support import harness
from support.bodies import by_rate
from support.net import Net
from support.targets import NPU

import convlower
from convlower import InputError, ModelError

FIXED = "--input-shape x:1,256 --input-value rate:8000"
X = np.random.default_rng(0).standard_normal((1, 256), np.float32)


def beside(shape, dtype):
    """Gives back its input `v`, which is of this shape and type."""
    net = Net()
    x, v = net.input(1, 2), net.input(name="v", dtype=dtype)
    net.inputs[1].type.CopyFrom(helper.make_tensor_type_proto(net.inputs[1].type.tensor_type.elem_type, shape))
    return net.model(net.Relu(x), net.Identity(v))


def test_every_command_takes_it(run):
    onnx.save(by_rate(), "v.onnx")
    assert "rate = 8000" in run(f"compile v.onnx -t npu {FIXED} --report r.json").output
    result = onnx.load("v.npu.onnx")
    assert ([info.name for info in result.graph.input], "If" in harness.ops(result)) == (["x"], False)
    (got,), (want,) = (
        harness.run(result, {"x": X}).values(),
        harness.run(by_rate(), {"x": X, "rate": np.array(8000)}).values(),
    )
    harness.assert_close(got, want)
    report = json.loads(Path("r.json").read_text())
    assert (report["input_values"], report["control_flow"][0]["branch"]) == ({"rate": 8000}, "else_branch")
    assert "rate = 8000" in run("verify v.onnx v.npu.onnx").output
    run(f"check v.onnx -t npu {FIXED}")
    run(f"simulate v.onnx -t npu {FIXED}")
    run(f"compile v.onnx -t npu {FIXED} --split parts")
    assert json.loads(Path("parts/manifest.json").read_text())["inputs"] == ["x"]
    assert json.loads(run("verify v.onnx parts --json").output)["input_values"] == {"rate": 8000}


def test_verify_uses_the_value_that_it_is_given(run):
    net = Net()
    onnx.save(net.model(net.Mul(net.input(1, 2), net.input(2, name="gain:0"))), "g.onnx")
    run("compile g.onnx -t npu --input-value gain:0:-1.5,2e0")
    run("verify g.onnx g.npu.onnx --input-value gain:0:-1.5,2")
    assert "diverges" in run("verify g.onnx g.npu.onnx --input-value gain:0:-1.5,3", status=3).output


def test_data_may_hold_a_fixed_input_if_it_agrees(run):
    onnx.save(by_rate(), "v.onnx")
    np.savez("same.npz", x=np.stack([X, -X]), rate=[8000, 8000])
    np.savez("other.npz", x=np.stack([X, -X]), rate=[8000, 8001])
    run(f"compile v.onnx -t npu {FIXED} --inputs same.npz")
    run("verify v.onnx v.npu.onnx --inputs same.npz")
    assert "other values for 'rate'" in run("verify v.onnx v.npu.onnx --inputs other.npz", status=2).output
    model, data = beside([], np.float16), {"x": X[:, :2], "v": np.array(0.1)}
    convlower.compile(model, NPU, input_values={"v": 0.1}, inputs=data)
    with pytest.raises(InputError, match="other values"):
        convlower.compile(model, NPU, input_values={"v": 0.101}, inputs=data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rate", "is not a name and values"),
        ("rate:", "is not a name and values"),
        ("rate:1,,2", "is not a name and values"),
        ("rate:fast", "is not a name and values"),
        ("rate:1 --input-value rate:1", "given twice"),
        ("sr:1", "no input 'sr'; its inputs are ['x', 'rate']"),
        ("rate:1,2", "must number 1, not 2"),
        ("rate:0.5", "takes whole numbers"),
        ("rate:true", "not True"),
        ("x:1 --input-shape x:1,1", "both --input-shape and --input-value"),
    ],
)
def test_bad_arguments(run, arguments, message):
    onnx.save(by_rate(), "v.onnx")
    assert message in " ".join(run(f"compile v.onnx -t npu --input-value {arguments}", status=2).output.split())


@pytest.mark.parametrize(
    ("shape", "dtype", "value", "want"),
    [
        ([], np.int64, [2**63 - 1], 2**63 - 1),
        ([1], np.uint8, 255.0, [255]),
        ([2, 2], np.float16, [1, 2, 3, 0.1], [[1, 2], [3, 0.1]]),
        ([2], bool, [True, 0], [True, False]),
        (["batch", "n", 2], np.int32, range(4), [[[0, 1], [2, 3]]]),
        (["batch", "n"], np.float32, np.eye(2), np.eye(2)),
        (None, np.float32, [1, 2], [1, 2]),
    ],
)
def test_values_take_the_type_and_shape_of_their_input(shape, dtype, value, want):
    model = beside(shape, dtype)
    result = convlower.compile(model, NPU, input_values={"v": value})
    _, got = harness.run(result.model, {"x": X[:, :2]}).values()
    np.testing.assert_array_equal(got, np.array(want, dtype), strict=True)
    assert convlower.verify(model, result.model).passed


@pytest.mark.parametrize(
    ("shape", "dtype", "value", "message"),
    [
        ([], np.uint8, 256, "from 0 to 255, not 256"),
        ([], np.int64, 2**63, "whole numbers"),
        ([], np.float16, 70000, "to 65504"),
        ([], np.float32, np.nan, "not nan"),
        ([], np.float32, "1", "not '1'"),
        ([], bool, 2, "true, false"),
        ([], object, 1, "not a tensor of"),
        ([2], np.float32, [], "no values"),
        ([2], np.float32, [1, [2]], r"not \[2\]"),
        ([2, 3], np.float32, np.ones((3, 2)), r"\[2, 3\], not \[3, 2\]"),
        (["n", 3], np.float32, [1, 2], "a multiple of 3, not 2"),
    ],
)
def test_bad_values(shape, dtype, value, message):
    with pytest.raises(InputError, match=message):
        convlower.place(beside(shape, dtype), NPU, input_values={"v": value})


@pytest.mark.parametrize("ir_version", [3, 8])
def test_a_value_replaces_a_default(ir_version):
    model = beside([300], np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(300, np.float32), "v"))
    model.ir_version = ir_version
    result = convlower.compile(model, NPU, input_values={"v": np.ones(300)})
    assert [info.name for info in result.model.graph.input] == ["x"]
    assert list(harness.run(result.model, {"x": X[:, :2]}).values())[1].all()
    assert convlower.verify(model, result.model).passed


def test_a_compiled_model_can_have_an_input_fixed():
    first = convlower.compile(by_rate(), NPU, verify=False).model
    second = convlower.compile(first, NPU, input_values={"rate": 8000}, verify=False).model
    assert ("If" in harness.ops(first), "If" in harness.ops(second)) == (True, False)
    assert convlower.compile(second, NPU, verify=False).model == second


def test_version_1_of_the_record_opens_and_others_are_named():
    source, result = beside([], np.int64), convlower.compile(beside([], np.int64), NPU, input_values={"v": 7}).model
    helper.set_model_props(result, {"convlower.input_values": '{"version": 1, "inputs": {"v": 7}}'})
    assert convlower.verify(source, result).input_values == {"v": 7}
    for text, message in (('{"version": 2}', "of version 2"), ("[", "damaged")):
        helper.set_model_props(result, {"convlower.input_values": text})
        with pytest.raises(ModelError, match=message):
            convlower.verify(source, result)
