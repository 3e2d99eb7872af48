"""Where the profiles other than Rockchip's put operators, and what rewrites make of that."""

import numpy as np
import pytest
from support.harness import lowered, ops
from support.net import Net

import convlower

MAP = (1, 16, 32, 32)
VOLUME = (1, 4, 6, 8, 8)


def one(op, *operands, shape=MAP, opset=17, **attrs):
    """A tuple among the operands is the shape of weights, and "x" is the input again."""
    net = Net(opset)
    operands = [net.weights(*each) if isinstance(each, tuple) else each for each in operands]
    return net.model(net.node(op, net.input(*shape), *operands, **attrs))


def resize(height, width, **attrs):
    return one("Resize", "", [1.0, 1.0, height, width], **attrs)


def old(op, *operands, **attrs):
    return one(op, *operands, opset=11, **attrs)


def where(model, target):
    if convlower.check(model, target):
        return "illegal"
    placement = convlower.place(model, target)
    return "host" if placement.host else "unknown" if placement.unknown else "npu"


FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
PADDED = {"kernel_shape": [3, 3], "pads": [1] * 4}
STRIDED_AND_DILATED = {"strides": [2, 2], "dilations": [2, 2]}
PLACES = {
    "tidl": [
        ("npu", one("Softmax", axis=3)),
        ("host", one("Softmax", axis=1)),
        ("npu", one("Pad", [0, 0, 1, 1] * 2)),
        ("host", one("Pad", [0, 4, 0, 0] * 2)),
        ("host", one("Pad", [0, 0, 1, 1] * 2, 1.0)),
        ("npu", resize(4, 4, **FLOOR)),
        ("host", resize(2, 1, **FLOOR)),
        ("host", resize(2, 2)),
        ("npu", one("GlobalAveragePool")),
        ("host", one("GlobalAveragePool", shape=(1, 4, 32, 33))),
        ("npu", one("Clip", 0.0, 6.0)),
        ("host", one("Clip", 1.0, 6.0)),
        ("npu", one("Gemm", (8, 4), (4,), shape=(2, 8))),
        ("host", one("Gemm", (8, 4), (2, 4), shape=(2, 8))),
        ("host", one("Tile", [1, 1, 2, 2])),
        ("unknown", one("Erf")),
    ],
    "horizon-x3": [
        ("illegal", old("Hardmax")),
        ("illegal", old("Pad", [0, 4, 0, 0] * 2)),
        ("host", old("Pad", [0, 0, 1, 1] * 2, mode="reflect")),
        ("npu", old("SpaceToDepth", blocksize=2)),
        ("host", old("SpaceToDepth", blocksize=4)),
        ("npu", old("Sigmoid", shape=(1, 8, 32, 32))),
        ("host", old("Sigmoid")),
        ("npu", old("ReduceMean", axes=[2, 3])),
        ("host", old("ReduceMean", axes=[2])),
        ("npu", old("Resize", np.zeros(0), [1.0, 1.0, 2.0, 4.0])),
        ("host", old("Resize", np.zeros(0), [1.0, 1.0, 4.0, 2.0])),
        ("host", old("Sub", "x")),
    ],
    "k210": [
        ("illegal", one("Atan")),
        ("host", one("PRelu", (16, 1, 1))),
        ("npu", one("MaxPool", kernel_shape=[2, 2], strides=[2, 2])),
        ("host", one("MaxPool", **PADDED)),
        ("npu", one("Mul", 2.0)),
        ("host", one("Mul", (16, 1, 1))),
        ("host", one("Concat", "x", axis=1)),
    ],
    "nvdla-large": [
        ("illegal", one("Sigmoid")),
        ("illegal", one("Sub", "x")),
        ("illegal", one("AveragePool", **PADDED)),
        ("npu", one("AveragePool", **PADDED, count_include_pad=1)),
        ("npu", one("MaxPool", kernel_shape=[8, 8])),
        ("illegal", one("MaxPool", kernel_shape=[9, 9])),
        ("host", one("Softmax", axis=1)),
        ("unknown", one("Transpose", perm=[0, 1, 3, 2])),
    ],
    "dpu-b4096": [
        ("npu", one("Clip", 0.0, 6.0)),
        ("host", one("Clip", -1.0, 1.0)),
        ("npu", one("HardSigmoid", alpha=1 / 6)),
        ("host", one("HardSigmoid")),
        ("host", one("Sigmoid")),
        ("host", one("Max", "x")),
    ],
    "k230": [
        ("host", one("Softmax", axis=1)),
        ("illegal", resize(2, 2, mode="cubic")),
        ("npu", one("ReduceMean", axes=[1])),
        ("host", one("ReduceMean", axes=[3])),
        ("npu", one("Div", 2.0)),
        ("host", one("Div", "x")),
        ("npu", one("Conv", (4, 4, 3), shape=(1, 4, 16))),
    ],
    "ethos-u55": [
        ("npu", resize(8, 8)),
        ("host", resize(3, 3)),
        ("host", resize(4, 4, mode="linear")),
        ("host", one("Sqrt")),
        ("npu", one("Conv", (4, 16, 3, 3), dilations=[4, 4])),
        ("illegal", one("Conv", (4, 16, 3, 3), strides=[4, 4], pads=[1] * 4)),
        ("host", one("ConvTranspose", (16, 4, 3, 3), strides=[3, 3])),
        ("npu", one("GlobalAveragePool")),
        ("host", one("GlobalAveragePool", shape=(2, 4, 8, 8))),
    ],
    "hexagon": [
        ("npu", one("Conv", (4, 4, 3, 3, 3), shape=VOLUME, dilations=[1, 2, 2])),
        ("illegal", one("Conv", (4, 4, 3, 3, 3), shape=VOLUME, dilations=[2, 1, 1])),
        ("illegal", one("Conv", (4, 4, 3, 3, 3), shape=VOLUME, dilations=[1, 2, 2], strides=[1, 2, 2])),
        ("npu", one("Conv", (16, 16, 3, 3), **STRIDED_AND_DILATED)),
        ("illegal", one("Conv", (16, 1, 3, 3), group=16, **STRIDED_AND_DILATED)),
        ("illegal", one("Conv", (1, 1, 64, 64), shape=(1, 1, 128, 128))),
        ("illegal", one("Conv", (8, 8, 3), shape=(1, 8, 80000))),
        ("npu", one("Conv", (8, 1, 10), shape=(1, 1, 160000), strides=[5])),
        ("host", one("ConvTranspose", (16, 4, 3, 3), dilations=[2, 2])),
        ("illegal", one("ConvTranspose", (16, 1, 3, 3), group=16, strides=[2, 2], output_padding=[1, 1])),
        ("npu", one("AveragePool", **PADDED, count_include_pad=1)),
        ("illegal", one("AveragePool", **PADDED)),
        ("npu", one("AveragePool", shape=(1, 32, 8, 8), **PADDED)),
        ("npu", one("Conv", (16, 16, 3, 3), pads=[2] * 4)),
        ("illegal", one("Conv", (16, 16, 3, 3), pads=[3] * 4)),
        ("illegal", one("AveragePool", **PADDED, strides=[2, 2])),
        ("illegal", one("AveragePool", kernel_shape=[7, 7], pads=[3] * 4, count_include_pad=1)),
        ("npu", one("AveragePool", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)),
        ("illegal", one("AveragePool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)),
        ("illegal", one("AveragePool", shape=(1, 4, 10), kernel_shape=[3], pads=[1, 1], count_include_pad=1)),
        ("npu", one("MaxPool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)),
        ("illegal", one("MaxPool", kernel_shape=[1, 1], strides=[3, 3], ceil_mode=1)),
        ("npu", one("Sigmoid", shape=VOLUME)),
        ("host", one("Tanh", shape=VOLUME)),
        ("host", one("Relu", shape=(2, *VOLUME))),
        ("host", one("InstanceNormalization", (4,), (4,), shape=VOLUME)),
        ("host", one("LayerNormalization", (32, 32), axis=2)),
        ("host", one("Gemm", (8, 4), shape=(2, 8), alpha=2.0)),
        ("host", one("Erf")),
        ("npu", resize(1.5, 1.5, **FLOOR)),
        ("npu", resize(2, 2)),
        ("illegal", resize(0.5, 0.5)),
        ("host", resize(2, 2, coordinate_transformation_mode="asymmetric")),
    ],
}


@pytest.mark.parametrize(
    ("target", "place", "model"),
    [
        pytest.param(target, place, model, id=f"{target}-{model.graph.node[0].op_type}-{place}")
        for target, cases in PLACES.items()
        for place, model in cases
    ],
)
def test_an_operator_is_where_the_vendor_puts_it(target, place, model):
    assert where(model, target) == place


@pytest.mark.parametrize("target", PLACES)
def test_no_chip_runs_an_operator_whose_size_depends_on_the_data(target):
    assert where(old("NonZero"), target) in ("host", "illegal")


@pytest.mark.parametrize(
    "model",
    [
        one("LayerNormalization", (32,)),
        one("Gelu", opset=20),
        one("Mish", opset=18),
        one("GroupNormalization", (16,), (16,), opset=21, num_groups=2),
        one("RMSNormalization", (32,), opset=23),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_what_the_k230_importer_lacks_is_expanded(model):
    assert ops(model).keys().isdisjoint(ops(lowered(model, "k230", twice=False).model))


@pytest.mark.parametrize(
    ("target", "model"),
    [
        ("nvdla-large", one("Conv", (16, 16, 7, 7), strides=[2, 2], pads=[3] * 4)),
        ("nvdla-large", one("AveragePool", **PADDED)),
        ("horizon-x3", one("Conv", (16, 16, 16, 16), strides=[16, 16])),
        ("ethos-u55", one("ConvTranspose", (16, 16, 3, 3), strides=[3, 3])),
        ("ethos-u55", one("MaxPool", **PADDED, strides=[2, 2])),
        ("tidl", one("Conv", (16, 16, 9, 9), strides=[2, 2])),
        ("hexagon", one("Conv", (4, 4, 3, 3, 3), shape=VOLUME, dilations=[2, 1, 1])),
        ("hexagon", one("MaxPool", shape=VOLUME, kernel_shape=[2, 2, 2], strides=[2, 2, 2])),
        ("hexagon", one("AveragePool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)),
        ("hexagon", one("InstanceNormalization", (4,), (4,), shape=VOLUME)),
        ("hexagon", one("Resize", "", [1.0, 1.0, 2.0, 2.0, 2.0], shape=VOLUME, mode="linear")),
        ("hexagon", one("Mish", opset=18)),
    ],
    ids=lambda each: each if isinstance(each, str) else each.graph.node[0].op_type,
)
def test_a_rewritten_layer_is_wholly_on_the_npu(target, model):
    assert where(lowered(model, target, twice=False).model, target) == "npu"


@pytest.mark.parametrize(("layers", "limits"), [(5, []), (7, ["memory.total_weight_bytes"])])
def test_the_k210_holds_six_mebibytes_of_weights(layers, limits):
    net = Net()
    x = net.input(1, 1024, 4, 4)
    for index in range(layers):
        x = net.Conv(x, np.full((1024, 1024, 1, 1), index + 1.0))
    assert [each.limit for each in convlower.check(net.model(x), "k210")] == limits
