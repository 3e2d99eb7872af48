"""Files that parse, and hold a graph that is not valid or cannot be run."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from bad_input.originals import branching, folded, image
from onnx import helper
from support.net import Net


def single(op, shape, *operands, opset=17, **attrs):
    net = Net(opset)
    operands = [net.weights(*each) if isinstance(each, tuple) else each for each in operands]
    return net.model(net.node(op, net.input(*shape), *operands, name="layer", **attrs), infer=False)


MAP, CLIP, FILTERS = (1, 4, 8, 8), (1, 4, 2, 8, 8), (6, 4, 3, 3)


@pytest.mark.parametrize(
    ("operands", "attrs", "cause"),
    [
        ([(6, 3, 3, 3)], {}, "its input has 4 channels, but its weights take 3"),
        ([FILTERS, (5,)], {}, "its bias has shape (5,)"),
        ([(6, 4, 9, 9)], {}, "leaves no output"),
        ([(6, 4, 3)], {}, "does not suit an input"),
        ([(0, 4, 3, 3)], {}, "its weights are empty"),
        ([], {}, "takes at least 2"),
        ([""], {}, "its input W is missing"),
        ([FILTERS], {"group": 0}, "0 groups"),
        ([(6, 1, 3, 3)], {"group": 4}, "4 groups do not divide its 6 filters"),
        ([FILTERS], {"kernel_shape": [5, 5]}, "kernel_shape is (5, 5)"),
        ([FILTERS], {"strides": [0, 1]}, "strides must be 2 numbers of at least 1"),
        ([FILTERS], {"dilations": [1]}, "dilations must be 2 numbers"),
        ([FILTERS], {"pads": [-1, 0, 0, 0]}, "pads must be 4 numbers of at least 0"),
        ([FILTERS], {"pads": [1] * 4, "auto_pad": "SAME_UPPER"}, "both pads and auto_pad"),
        ([FILTERS], {"auto_pad": "SAME"}, "auto_pad is 'SAME'"),
        ([FILTERS], {"strides": [1.0, 1.0]}, "'strides' must be of type ints, not floats"),
        ([FILTERS], {"strides": 2}, "'strides' must be of type ints, not int"),
        ([FILTERS], {"group": "1"}, "'group' must be of type int, not string"),
        ([FILTERS], {"stride": [2, 2]}, "no attribute 'stride'"),
    ],
)
def test_an_impossible_conv(refusal, operands, attrs, cause):
    message = refusal(single("Conv", MAP, *operands, **attrs))
    assert "node 'layer' (Conv) is not valid" in message
    assert cause in message


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "cause"),
    [
        ("ConvTranspose", [(4, 2, 1, 3, 3)], {"output_shape": [9]}, "output_shape must be 3 positive numbers"),
        ("MaxPool", [], {}, "lacks the attribute 'kernel_shape'"),
        ("Transpose", [], {"perm": [0, 2, 1, 3]}, "perm"),
        ("Reshape", [[1, 4, 2, 8, 9]], {}, "cannot make"),
        ("BatchNormalization", [(3,)] * 4, {}, "(BatchNormalization) is not valid"),
        ("PRelu", [(3, 1, 1, 1)], {}, "does not suit"),
        ("Pad", [[0, 0, -3, 0, 0, 0, 0, 0, 0, 0]], {}, "do not suit"),
        ("Pad", [[0] * 10], {"mode": "mirror"}, "its mode is 'mirror'"),
        ("Gather", [[2]], {"axis": 2}, "outside an axis of 2"),
        ("QuantizeLinear", [[0.1, 0.2]], {}, "does not suit"),
        ("QuantizeLinear", [float("nan")], {}, "is not finite"),
        ("Resize", ["", [1.0, 1.0, -1.0, 1.0, 1.0]], {}, "(Resize) is not valid"),
        ("Gelu", [], {}, "opset 17 has no operator 'Gelu'"),
    ],
)
def test_other_impossible_nodes(refusal, op, operands, attrs, cause):
    assert cause in refusal(single(op, CLIP, *operands, **attrs))


def test_a_cycle(refusal):
    model = image()
    model.graph.node[0].input[0] = model.graph.node[1].output[0]
    assert "cycle through tensor" in refusal(model)


def test_a_cycle_through_a_branch(refusal):
    model = branching()
    model.graph.node[0].attribute[0].g.node[0].input[0] = "y"
    assert "cycle through tensor" in refusal(model)


def test_a_tensor_that_is_missing_or_made_twice(refusal):
    model = image()
    model.graph.node[1].input[0] = "absent"
    assert "reads tensor 'absent', which nothing defines" in refusal(model)
    model = image()
    model.graph.node.append(helper.make_node("Relu", ["x"], ["c0"]))
    assert "'c0' is defined twice" in refusal(model)


def test_a_sparse_tensor_with_an_index_outside_it(refusal):
    model = folded()
    model.graph.sparse_initializer[0].dims[:] = [4]
    assert "sparse tensor 'sparse' is not valid" in refusal(model)


@pytest.mark.parametrize("name", [b"conv0", b"conv0_out", b"c0", b"Conv", b"strides", b"net"])
def test_a_name_that_is_not_utf8(refusal, name):
    assert "not UTF-8" in refusal(image().SerializeToString().replace(name, b"\xff" + name[1:]))


def custom(shape):
    model = single("Relu", shape)
    model.graph.node[0].op_type, model.graph.node[0].domain = "Swizzle", "com.example"
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    return model


def test_a_custom_operator_cannot_be_verified(refusal, run):
    Path("own.yaml").write_text("ops: {com.example::Swizzle: true}")
    message = refusal(custom(MAP), "compile m.onnx -t own.yaml -o out.onnx", status=3)
    assert "could not run the source: it has the custom operator com.example:Swizzle" in message
    assert run("compile m.onnx -t own.yaml -o out.onnx --no-verify").exit_code == 0
    assert onnx.load("out.onnx").graph.node[0].domain == "com.example"


def test_a_custom_operator_that_breaks_a_limit(refusal):
    assert "there is no rewrite for com.example::Swizzle" in refusal(custom(CLIP), status=1)


def test_an_opset_that_onnxruntime_cannot_load(refusal, run):
    newest = onnx.defs.onnx_opset_version()
    net = Net(newest)
    model = net.model(net.Conv(net.input(*MAP), net.Neg(net.weights(2, 4, 5, 5))))
    model.ir_version = 10
    try:
        ort.InferenceSession(model.SerializeToString())
    except ort.capi.onnxruntime_pybind11_state.Fail:
        assert f"it is of opset {newest}, and the installed onnxruntime loads up to" in refusal(model, status=3)
        assert run("compile m.onnx -t npu --no-verify").exit_code == 0
    else:
        pytest.skip("this onnxruntime loads every opset that onnx knows")


def test_an_opset_that_onnx_does_not_know(refusal):
    model = image()
    model.opset_import[0].version = 999
    assert "opset 999, and the installed onnx knows" in refusal(model)


@pytest.mark.parametrize(
    ("op", "operands", "attrs"), [("Conv", [(2, 4, 5, 5)], {}), ("MaxPool", [], {"kernel_shape": [5, 5]})]
)
def test_symbolic_channels(run, op, operands, attrs):
    result = run(model=single(op, (1, "C", 8, 8), *operands, **attrs))
    assert result.exit_code in (1, 2, 3)
    assert Path("out.onnx").read_text() == "earlier"
    np.savez("x.npz", x=np.ones(MAP, np.float32))
    assert run("compile m.onnx -t npu --input-shape x:1,4,8,8 --inputs x.npz").exit_code == 0
