"""Moving a model to the opset that the target allows."""

import numpy as np
import pytest
from onnx import TensorProto, defs, parser
from support.harness import lowered, noise, ops
from support.net import Net
from support.targets import target

import convlower
from convlower.onnx_io import opsets
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model

ints = np.array
NEWER = {
    "Gelu": lambda net, x: net.Gelu(x),
    "Gelu tanh": lambda net, x: net.Gelu(x, approximate="tanh"),
    "HardSwish": lambda net, x: net.HardSwish(x),
    "Mish": lambda net, x: net.Mish(x),
    "Celu": lambda net, x: net.Celu(x, alpha=2.0),
    "LayerNormalization": lambda net, x: net.LayerNormalization(x, net.weights(5, 6), net.weights(6), axis=-2),
    "GroupNormalization": lambda net, x: net.GroupNormalization(x, net.weights(4), net.weights(4), num_groups=2),
    "GreaterOrEqual": lambda net, x: net.Where(net.GreaterOrEqual(x, 0.5), x, net.Neg(x)),
    "CastLike": lambda net, x: net.CastLike(net.Cast(x, to=6), x),
    "Softmax": lambda net, x: net.Softmax(x, axis=1),
    "LogSoftmax": lambda net, x: net.LogSoftmax(x),
    "ReduceMean": lambda net, x: net.ReduceMean(x, ints([1, -1]), keepdims=0),
    "ReduceSum": lambda net, x: net.ReduceSum(x, noop_with_empty_axes=1),
    "Split": lambda net, x: net.Split(x, axis=2, num_outputs=2, outputs=2)[1],
    "Pad": lambda net, x: net.Pad(x, ints([1, 2]), 3.0, ints([-1])),
    "Resize": lambda net, x: net.Resize(x, "", np.array([2, 1.5], np.float32), axes=[2, 3], mode="linear"),
    "Reshape": lambda net, x: net.Reshape(net.Unsqueeze(x, ints([0])), ints([4, -1]), allowzero=1),
    "Dropout": lambda net, x: net.Dropout(x, 0.5),
    "AveragePool": lambda net, x: net.AveragePool(x, kernel_shape=[2, 2], dilations=[2, 1]),
}
OLDER = {
    "Softmax": lambda net, x: net.Softmax(x),
    "Squeeze": lambda net, x: net.Unsqueeze(net.Squeeze(x, axes=[0]), axes=[2]),
    "ReduceSum": lambda net, x: net.ReduceMax(net.ReduceSum(x, axes=[1]), axes=[2]),
    "Split": lambda net, x: net.Split(x, axis=1, outputs=2)[1],
    "Resize": lambda net, x: net.Resize(x, np.zeros(0, np.float32), np.array([1, 1, 2, 2], np.float32)),
}


def moved(build, source, opset, *shape):
    net = Net(source)
    model = net.model(build(net, net.input(*shape)))
    result = lowered(model, target(opset=[opset]), noise(model, symbolic=1))
    assert [each.version for each in result.model.opset_import] == [opset]
    return result


@pytest.mark.parametrize("opset", [11, 13, 17, 19])
@pytest.mark.parametrize("name", NEWER)
def test_down(name, opset):
    moved(NEWER[name], 21, opset, 1, 4, 5, 6)


@pytest.mark.parametrize("opset", [13, 18, 21])
@pytest.mark.parametrize("name", OLDER)
def test_up(name, opset):
    moved(OLDER[name], 11, opset, 1, 4, 5, 6)


@pytest.mark.parametrize("name", ["Gelu", "HardSwish", "LayerNormalization", "ReduceMean", "Resize", "Softmax"])
def test_down_with_symbolic_sizes(name):
    moved(NEWER[name], 21, 13, 1, "channels", 5, 6)


def test_an_operator_that_the_target_lacks_is_expanded_at_its_own_opset():
    net = Net(20)
    result = lowered(net.model(net.Gelu(net.input(1, 4))), target(ops={"Gelu": False}))
    assert "Erf" in ops(result.model)


def test_an_operator_that_cannot_go_down_is_named():
    net = Net(17)
    model = net.model(net.Trilu(net.input(4, 4), name="mask"))
    with pytest.raises(convlower.NotLegalError, match="mask: Trilu does not exist at opset 13"):
        convlower.compile(model, target(opset=[13]))
    result = convlower.compile(model, target(opset=[13]), allow_violations=True)
    assert (result.report.opset, result.report.violations[0].limit) == (17, "opset")


def half(net, x):
    return net.Cast(x, to=TensorProto.FLOAT16)


def resized(mode):
    return lambda net, x: net.Resize(x, np.zeros(0), [1, 1, 2, 2.0], coordinate_transformation_mode=mode)


def pooled(pad):
    return lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], pads=[pad] * 4, ceil_mode=1)


def attention(keys_masked):
    return lambda net, x: net.Attention(x, x, x, np.zeros((5, keys_masked)))


def scattered(reduction):
    return lambda net, x: net.ScatterND(x, [[0]], x, reduction=reduction)


def statistics(net, x):
    return net.BatchNormalization(x, *[np.ones(4)] * 4, outputs=5)[0]


def unsigned(net, x):
    return net.Cast(x, to=TensorProto.UINT8)


@pytest.mark.parametrize(
    "build, source, opset, reason",
    [
        (resized("half_pixel_symmetric"), 19, 18, "no `coordinate_transformation_mode` of 'half_pixel_symmetric'"),
        (resized("tf_half_pixel_for_nn"), 11, 13, "no `coordinate_transformation_mode` of 'tf_half_pixel_for_nn'"),
        (resized("asymmetric"), 19, 11, None),
        (lambda net, x: net.Pad(x, [1] * 8, mode="wrap"), 19, 18, "no `mode` of 'wrap'"),
        (scattered("max"), 18, 16, "no `reduction` of 'max'"),
        (scattered("add"), 18, 16, None),
        (scattered("add"), 18, 13, "no `reduction`"),
        (scattered("none"), 18, 11, None),
        (lambda net, x: net.Cast(x, to=TensorProto.BFLOAT16), 13, 12, "bfloat16"),
        (lambda net, x: net.Cast(x, to=TensorProto.FLOAT8E4M3FNUZ), 19, 24, "means something else"),
        (lambda net, x: net.Cast(x, to=TensorProto.FLOAT8E4M3FN), 19, 24, None),
        (lambda net, x: net.Pow(x, half(net, x)), 13, 11, "cannot mix float32 and float16"),
        (lambda net, x: net.BatchNormalization(x, *[np.ones(4)] * 2, *[np.ones(4, "e")] * 2), 15, 13, "cannot mix"),
        (lambda net, x: net.Identity(net.SplitToSequence(x)), 16, 13, "takes no seq(tensor(float))"),
        (lambda net, x: net.OptionalHasElement(), 18, 15, "needs its operand input"),
        (lambda net, x: net.Unsqueeze(x, net.input(1, dtype=np.int64)), 13, 11, "needs a constant `axes`"),
        (lambda net, x: net.Squeeze(x, np.zeros(0, np.int64)), 13, 11, "means something else"),
        (lambda net, x: net.ReduceSum(x, [1], noop_with_empty_axes=1), 13, 11, None),
        (statistics, 13, 14, "means something else"),
        (lambda net, x: net.Mod(x, x), 28, 13, "means something else"),
        (lambda net, x: net.Mod(x, x, fmod=1), 28, 13, None),
        (lambda net, x: net.BitShift(unsigned(net, x), np.uint8(8), direction="LEFT"), 28, 13, "means something"),
        (lambda net, x: net.BitShift(unsigned(net, x), np.uint8(7), direction="LEFT"), 28, 13, None),
        (lambda net, x: net.Gemm(x, np.ones((6, 2))), 29, 13, "means something else"),
        (lambda net, x: net.HammingWindow(net.input(dtype=np.int64)), 17, 29, "means something else"),
        (lambda net, x: net.DFT(net.Reshape(x, [1, 60, 2])), 17, 20, "means something else"),
        (lambda net, x: net.GridSample(x, np.ones((1, 2, 2, 2))), 20, 16, None),
        (lambda net, x: net.GridSample(x, np.ones((1, 2, 2, 2)), mode="cubic"), 20, 16, None),
        (pooled(1), 22, 19, "means something else"),
        (pooled(1), 19, 22, None),
        (pooled(0), 22, 19, None),
        (attention(3), 24, 23, "means something else"),
        (attention(5), 24, 23, None),
        (lambda net, x: net.RoiAlign(x, np.ones((1, 4)), [0]), 16, 13, "means something else"),
    ],
)
def test_what_is_not_known_to_be_the_same_is_refused(build, source, opset, reason):
    if max(source, opset) > defs.onnx_opset_version():
        pytest.skip("the installed onnx lacks this opset")
    net = Net(source)
    node = read_graph(load_model(net.model(build(net, net.input(1, 4, 5, 6))))).nodes[-1]
    found = opsets.obstacle(node, source, opset)
    assert found is None if reason is None else reason in found


@pytest.mark.parametrize("given, written", [(None, [0, 2, 3]), ([], [])])
def test_an_empty_list_is_not_written_as_the_default(given, written):
    net = Net(13)
    model = net.model(net.MeanVarianceNormalization(net.input(1, 4, 5, 6)))
    if given is not None:
        model.graph.node[0].attribute.add(name="axes", type="INTS", ints=given)
    (node,) = convlower.compile(model, target(), verify=False).model.graph.node
    assert [list(each.ints) for each in node.attribute] == [written]


def test_an_unreviewed_version_must_have_the_text_of_the_one_before(monkeypatch):
    monkeypatch.setattr(opsets, "REVIEWED_OPSET", 12)
    assert list(opsets._conditions("Clip", 12, 13))
    assert not list(opsets._conditions("Conv", 11, 22))


def test_a_valid_model_that_is_too_old_is_refused_and_an_invalid_one_is_bad_input():
    text = """<ir_version: 3, opset_import: ["" : 8]> net (float[1,2] start, float[1,3,2] x) => (float[1,2] y) {
        y = Scan <num_scan_inputs = 1, body = step (float[2] a, float[2] b) => (float[2] c) { c = Add(a, b) }>
            ("", start, x) }"""
    with pytest.raises(convlower.NotLegalError, match="opset 8 is too old"):
        convlower.compile(parser.parse_model(text), target())
    with pytest.raises(convlower.InputError, match="'absent', which nothing defines"):
        convlower.compile(parser.parse_model(text.replace("(a, b)", "(a, absent)")), target())
