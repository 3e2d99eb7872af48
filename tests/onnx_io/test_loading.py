"""Models as exporters write them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import reference
from support.harness import assert_close, lowered, noise, ops, run, run_lowered
from support.net import Net
from support.targets import FLAT, NPU, TINY, target

import convlower
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model
from convlower.report import wording


def clip_model(*shape, opset=17, **attrs):
    net = Net(opset)
    return net.model(net.Relu(net.conv(net.input(*(shape or (1, 2, 4, 6, 6))), 40, 2, 3, 3, 3, **attrs)))


def test_constants_shape_arithmetic_and_weights_behind_operators():
    net = Net()
    stored = net.Constant(value=numpy_helper.from_array(net.weights(3, 3, 3, 2, 4).astype(np.float16)))
    weights = net.Transpose(net.Cast(stored, to=TensorProto.FLOAT), perm=[4, 3, 0, 1, 2])
    y = net.Conv(net.input("batch", 2, 4, 6, 6), net.Identity(weights))
    shape = net.Div(net.Shape(y), net.Constant(value_ints=[1, 2, 1, 1, 1]))
    result = lowered(net.model(net.Reshape(y, net.Concat(shape, np.array([2]), axis=0))), FLAT)
    assert not {"Constant", "Shape", "Cast", "Transpose", "Div"} & ops(result.model).keys()


def test_unsorted_nodes_and_repeated_node_names():
    model = clip_model()
    model.graph.node.reverse()
    for node in model.graph.node:
        node.name = "same"
    feed = noise(model)
    result = convlower.compile(model, FLAT)
    assert_close(*run_lowered(result, feed).values(), *run(clip_model(), feed).values())


def test_local_functions():
    model, body = clip_model(), clip_model().graph
    function = helper.make_function(
        "local", "Block", ["x", "c0", "c1"], [body.output[0].name], body.node, model.opset_import
    )
    del model.graph.node[:]
    model.graph.node.append(helper.make_node("Block", function.input, function.output, domain="local"))
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("local", 1))
    assert not lowered(model, FLAT).model.functions


def test_external_data_in_and_out(tmp_path):
    onnx.save(
        clip_model(), tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0
    )
    result = convlower.compile(tmp_path / "model.onnx", FLAT)
    assert result.model == convlower.compile(clip_model(), FLAT).model
    result.save(tmp_path / "out.onnx", external_data=True)
    assert len(list(tmp_path.glob("out.onnx.*.data"))) == 1
    assert convlower.verify(tmp_path / "model.onnx", tmp_path / "out.onnx").passed


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("device", [FLAT, TINY])
def test_same_padding_with_dilation_against_numpy(padding, device):
    net = Net()
    w, x = net.weights(2, 2, 4, 3), net.weights(1, 2, 9, 10)
    y = net.Conv(net.input(*x.shape), w, auto_pad=padding, strides=[1, 2], dilations=[3, 2])
    pads = [4, 1, 5, 2] if padding == "SAME_UPPER" else [5, 2, 4, 1]
    lowered(
        net.model(y), device, {"x": x}, {y: reference.conv(x, w, np.zeros(2), [1, 2], [3, 2], pads, 1)}, tolerance=0
    )


def test_same_padding_of_a_dilated_pool_against_numpy():
    net = Net()
    x = net.weights(1, 2, 9, 10)
    y = net.MaxPool(net.input(*x.shape), kernel_shape=[3, 3], auto_pad="SAME_UPPER", strides=[1, 2], dilations=[2, 1])
    lowered(net.model(y), TINY, {"x": x}, {y: reference.pool(x, "MaxPool", [3, 3], [1, 2], [2, 1], [2, 0, 2, 1], 0)})


@pytest.mark.parametrize("seed", range(24))
def test_transposed_conv_with_implied_pads(seed):
    net = Net(seed=seed)
    kernel, strides = (net.rng.integers(1, 5, 2).tolist() for _ in range(2))
    attrs = {"strides": strides, "output_padding": [int(net.rng.integers(s)) for s in strides]}
    attrs |= [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {}][seed % 3]
    if seed % 2 or seed % 3 == 2:
        attrs["output_shape"] = [4 * s + k - int(net.rng.integers(3)) for s, k in zip(strides, kernel, strict=True)]
    lowered(
        net.model(net.ConvTranspose(net.input(1, 2, 5, 5), net.weights(2, 3, *kernel), **attrs)),
        [TINY, FLAT][seed % 4 == 0],
        twice=False,
    )


def test_several_inputs_and_outputs_keep_names_and_order():
    net = Net()
    b, a = net.input(1, 2, 3, 4, 4, name="b"), net.input(2, 2, 4, 4, name="a")
    y = net.conv(b, 2, 2, 1, 3, 3)
    model = net.model(net.Relu(a), y, net.Identity(y), b, net.Neg(np.ones(3)))
    result = lowered(model, FLAT)
    for ours, theirs in (
        (result.model.graph.input, model.graph.input),
        (result.model.graph.output, model.graph.output),
    ):
        assert [each.name for each in ours] == [each.name for each in theirs]
    assert convlower.io_layouts(result.model)["a"].shape == (1, 4, 4, 4)


@pytest.mark.parametrize(
    "options, device, perm, shape",
    [
        ({}, FLAT, (0, 1, 2, 3, 4), (1, 2, 24, 6)),
        ({"io_layout": "frames"}, FLAT, (0, 2, 1, 3, 4), (1, 8, 6, 6)),
        ({}, target(tensor={"rank": {"max": 4}, "height": {"max": 10}}), (0, 2, 1, 3, 4), (1, 8, 6, 6)),
    ],
)
def test_io_record(options, device, perm, shape):
    result = lowered(clip_model(), device, **options)
    assert convlower.io_layouts(result.model)["x"] == convlower.Layout((1, 2, 4, 6, 6), perm, shape)
    x = noise(clip_model())["x"]
    np.testing.assert_array_equal(convlower.to_lowered(result.model, {"x": x})["x"], x.transpose(perm).reshape(shape))
    np.testing.assert_array_equal(result.to_source(result.to_lowered({"x": x}))["x"], x)


def test_a_lowered_model_compiles_for_another_target_and_keeps_its_record():
    source = clip_model(2, 2, 4, 6, 6)
    first = convlower.compile(source, target(tensor={"rank": {"max": 4}}), io_layout="frames")
    second, feed = convlower.compile(first.model, TINY), noise(source)
    assert_close(*run_lowered(second, feed).values(), *run(source, feed).values())


def test_metadata_survives_and_dead_weights_do_not():
    model = clip_model()
    helper.set_model_props(model, {"author": "someone"})
    model.doc_string, model.domain, model.model_version, model.graph.doc_string = "about", "org.example", 7, "graph"
    model.graph.input[0].doc_string = "a clip"
    model.graph.initializer.append(numpy_helper.from_array(np.ones(999, np.float32), "dead"))
    got = lowered(model, FLAT).model
    assert (got.doc_string, got.domain, got.model_version, got.graph.doc_string) == ("about", "org.example", 7, "graph")
    assert (got.metadata_props[0].value, got.graph.input[0].doc_string) == ("someone", "a clip")
    assert {each.name for each in got.graph.initializer} <= {name for node in got.graph.node for name in node.input}


def test_a_weight_that_two_layers_share_is_stored_once():
    net = Net()
    w, x = net.constant(net.weights(4, 4, 3, 3, 3)), net.input(1, 4, 6, 8, 8)
    result = lowered(net.model(net.Conv(net.Conv(x, w), w)), FLAT, conv3d="slices")
    assert sum(each.data_type == TensorProto.FLOAT for each in result.model.graph.initializer) == 3


def test_old_files_that_list_weights_as_inputs():
    model = clip_model(opset=9)
    model.ir_version = 3
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    assert [each.name for each in lowered(model, FLAT, noise(clip_model())).model.graph.input] == ["x"]


def test_a_symbolic_batch_is_pinned_and_other_sizes_are_asked_for():
    model = clip_model("n", 2, "frames", 6, 6)
    with pytest.raises(convlower.InputError, match="--input-shape"):
        convlower.compile(model, FLAT)
    result = lowered(model, FLAT, noise(clip_model()), input_shapes={"x": (1, 2, 4, 6, 6)})
    assert (result.report.io[0].declared_shape, result.report.io[0].shape) == (["n", 2, "frames", 6, 6], (1, 2, 24, 6))


@pytest.mark.parametrize(
    "device", [NPU.model_copy(update={"memory": TINY.memory}), TINY.model_copy(update={"ops": {}})]
)
@pytest.mark.parametrize("sizes", [("h", "w"), ("length",)])
def test_symbolic_sizes_stay_where_no_rewrite_needs_them(device, sizes):
    net, rank = Net(), len(sizes)
    x = net.conv(net.input("n", 4, *sizes), 4, 4, *[7] * rank, pads=[6] * 2 * rank, dilations=[2] * rank)
    model = net.model(net.conv(net.Relu(x), 4, 1, *[3] * rank, pads=[1] * 2 * rank, group=4))
    result = lowered(model, device, noise(model, symbolic=1))
    assert [dim.dim_param for dim in result.model.graph.input[0].type.tensor_type.shape.dim[2:]] == list(sizes)
    feed = {"x": net.weights(1, 4, *(17, 2)[:rank])}
    assert_close(*run_lowered(result, feed).values(), *run(model, feed).values(), tolerance=0)


def test_figures_say_what_symbolic_sizes_keep_out_of_them():
    net = Net()
    model = net.model(net.conv(net.input("n", 8, "height", 9), 8, 8, 3, 3))
    texts = [remark.text for remark in wording.remarks(convlower.compile(model, NPU).report)]
    assert "x: [n, 8, height, 9] -> [1, 8, height, 9] (n pinned to 1)" in texts
    assert any("leave out 1 convolution of symbolic size" in text for text in texts)
    with pytest.raises(convlower.InputError, match=r"--max-cycles.*--input-shape"):
        convlower.compile(model, NPU, max_cycles=1)


@pytest.mark.parametrize("filters", [1, 40, 2000])
def test_the_saved_file_is_the_model_to_the_byte(filters, tmp_path):
    net = Net()
    model = net.model(net.conv(net.input(1, 8, 3, 4, 4), filters, 8, 3, 3, 3))
    model.doc_string, model.graph.doc_string = "before the graph", "after the weights"
    result = convlower.compile(model, FLAT, conv3d="slices")
    result.save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == result.model.SerializeToString()


@pytest.mark.parametrize("sides", [(-4, 2), (3, -5)])
def test_a_crop_that_goes_past_the_data(sides):
    net = Net(18)
    model = net.model(net.Pad(net.input(1, 2, 3, 4, 4), list(sides), 7.0, [2]))
    want = {model.graph.output[0].name: np.full((1, 2, 1, 4, 4), 7)}
    lowered(model, FLAT, want=want, verify=False)


def test_pad_axes_of_int32():
    net = Net(18)
    net.Pad(net.input(2, 4), [1, 0], "", np.int32([-1]), mode="edge")
    graph = helper.make_graph(net.nodes, "net", net.inputs, [onnx.ValueInfoProto(name="pad0_out")], net.constants)
    (pad,) = read_graph(load_model(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]))).nodes
    assert (pad.attrs["pads"], pad.outputs[0].shape) == ((0, 1, 0, 0), (2, 5))


def test_a_size_of_zero_is_open_only_in_a_convolutional_network():
    net = Net()
    empty = net.model(net.Reshape(net.input(0, 3, 4), [3, 4, 0], allowzero=1))
    assert convlower.compile(empty, NPU, verify=False).model.graph.input == empty.graph.input
    assert convlower.compile(clip_model(0, 2, 4, 6, 6), FLAT).report.io[0].shape == (1, 2, 24, 6)


@pytest.mark.parametrize("taps, stride", [(400, 160), (3, 1000), (3, 60_000)])
def test_a_symbolic_size_is_not_judged(taps, stride):
    net = Net()
    model = net.model(net.ConvTranspose(net.input(1, 1, "length"), net.weights(1, 1, taps), strides=[stride]))
    assert read_graph(load_model(model)).outputs[0].shape == (1, 1, -1)
    model.graph.node[0].op_type = "Conv"
    assert read_graph(load_model(model)).outputs[0].shape == (1, 1, -1)


def test_a_model_of_other_domains_alone_needs_no_opset_of_onnx():
    net = Net()
    model = net.model(net.Binarizer(net.input(1, 4), domain="ai.onnx.ml"), infer=False)
    model.opset_import[0].CopyFrom(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    assert [each.limit for each in convlower.check(model, NPU)] == ["ops.ai.onnx.ml::Binarizer"]
