"""Operators on tensors that the target cannot take, in each form that such a tensor can have."""

from itertools import combinations, permutations

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from support.harness import lowered, ops
from support.net import Net
from support.targets import BATCHED, FLAT, TINY, target

import convlower

C, D, H, W = 4, 3, 5, 6
ints = np.array


def resize(net, x, mode, coordinates, scales=None, sizes=None, **attrs):
    extent = [np.array(scales, np.float32)] if scales else ["", ints(sizes)]
    return net.Resize(x, "", *extent, mode=mode, coordinate_transformation_mode=coordinates, **attrs)


def exported_group_norm(net, x):
    groups = net.InstanceNormalization(net.Reshape(x, ints([0, 2, -1])), np.ones(2), np.zeros(2))
    return net.Add(net.Mul(net.Reshape(groups, net.Shape(x)), net.weights(C, 1, 1, 1)), net.weights(C, 1, 1, 1))


def attention(net, x):
    heads = net.Transpose(net.Reshape(x, ints([0, C, D, 5, 2, 3])), perm=[2, 0, 1, 4, 3, 5])
    q, k, v = (net.Gather(heads, ints(i)) for i in range(3))
    return net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 1, 2, 4, 3]))), v)


def cost_volume(net, x):
    places = ints([[[0, c, 1] for c in range(C)]])
    return net.ScatterND(x, places, net.Relu(net.Gather(net.Slice(x, ints([0]), ints([1])), ints(0), axis=2)))


OPERATORS = {
    "activations": lambda net, x: net.Clip(net.Sigmoid(net.LeakyRelu(x)), 0.2, 0.9),
    "clip above": lambda net, x: net.Clip(x, "", 0.5),
    "prelu": lambda net, x: net.PRelu(x, net.weights(C, 1, 1, 1)),
    "prelu of one slope": lambda net, x: net.PRelu(x, net.weights(1, 1, 1, 1)),
    "where": lambda net, x: net.Where(net.Greater(x, 0.0), x, net.weights(D, 1, W)),
    "cast": lambda net, x: net.Cast(net.Cast(x, to=TensorProto.INT32), to=TensorProto.FLOAT),
    "sum of three": lambda net, x: net.Sum(x, net.Abs(x), net.weights(H, 1)),
    "gate": lambda net, x: net.Mul(x, net.Sigmoid(net.GlobalAveragePool(x))),
    "batch norm": lambda net, x: net.BatchNormalization(x, *(net.weights(C) for _ in range(3)), np.abs(net.weights(C))),
    "instance norm": lambda net, x: net.InstanceNormalization(x, net.weights(C), net.weights(C)),
    "exported group norm": exported_group_norm,
    "layer norm": lambda net, x: net.LayerNormalization(x, net.weights(H, W), net.weights(H, W), axis=3),
    "channels-last norm": lambda net, x: net.LayerNormalization(net.Transpose(x, perm=[0, 2, 3, 4, 1]), net.weights(C)),
    "global max": lambda net, x: net.Flatten(net.GlobalMaxPool(x)),
    "head": lambda net, x: net.Add(
        net.MatMul(net.Transpose(x, perm=[0, 2, 3, 4, 1]), net.weights(C, 7)), net.weights(7)
    ),
    "matrix times vector": lambda net, x: net.MatMul(x, net.weights(W)),
    "broadcast matmul": lambda net, x: net.MatMul(x, net.weights(D, W, 2)),
    "attention": attention,
    "shuffle": lambda net, x: net.Reshape(
        net.Transpose(net.Reshape(x, ints([0, 2, 2, D, H, W])), perm=[0, 2, 1, 3, 4, 5]), net.Shape(x)
    ),
    "squeeze": lambda net, x: net.Squeeze(net.Unsqueeze(x, ints([2, 6])), ints([2])),
    "slices": lambda net, x: net.Slice(x, ints([1, -1, 0]), ints([99, -99, 5]), ints([1, 2, -1]), ints([2, -1, 3])),
    "tile": lambda net, x: net.Tile(x, ints([1, 2, 3, 1, 2])),
    "expand": lambda net, x: net.Expand(net.ReduceMax(x, axes=[2, 4]), ints([2, 1, 1, 11, 1, 3])),
    "gather": lambda net, x: net.Gather(x, ints([[2, 0], [-1, 1]]), axis=3),
    "scattered gather": lambda net, x: net.Gather(x, net.rng.integers(W, size=30), axis=4),
    "cost volume": cost_volume,
    "scatter to two corners": lambda net, x: net.ScatterND(x, ints([[0, 0, 0], [0, 2, 1]]), net.weights(2, H, W)),
    "scatter to a frame": lambda net, x: net.ScatterElements(
        x, np.full((1, C, 1, H, 2), -2), net.weights(1, C, 1, H, 2), axis=2
    ),
    "gather the maxima": lambda net, x: net.GatherElements(x, net.ArgMax(x, axis=3), axis=3),
    "scatter to the maxima": lambda net, x: net.ScatterElements(
        x, net.ArgMax(x, axis=2), net.ReduceMin(x, axes=[2]), axis=2
    ),
    "top values": lambda net, x: net.TopK(x, ints([2]), axis=1, outputs=2)[0],
    "top indices": lambda net, x: net.TopK(x, ints([2]), axis=2, outputs=2)[1],
    "cumulative sum": lambda net, x: net.CumSum(x, ints(2), reverse=1),
    "argmax": lambda net, x: net.ArgMax(x, axis=1, keepdims=0),
    "sum of all": lambda net, x: net.ReduceSum(net.Abs(x), keepdims=0),
    "resize to sizes": lambda net, x: resize(
        net, net.Slice(x, ints([0]), ints([1])), "linear", "half_pixel", sizes=[1, C, 7, 4, 9]
    ),
    **{f"softmax {axis}": lambda net, x, axis=axis: net.Softmax(x, axis=axis) for axis in range(5)},
    **{f"concat {axis}": lambda net, x, axis=axis: net.Concat(x, net.Neg(x), x, axis=axis) for axis in range(5)},
    **{
        f"split {axis}": lambda net, x, axis=axis, size=size: net.Split(x, ints([1, size - 1]), axis=axis, outputs=2)[1]
        for axis, size in enumerate((C, D, H, W), 1)
    },
    **{
        f"mean {axes}": lambda net, x, axes=axes: net.ReduceMean(x, axes=axes, keepdims=len(axes) % 2)
        for n in (1, 2, 3)
        for axes in list(combinations(range(5), n))[::2]
    },
    **{
        f"transpose {perm}": lambda net, x, perm=perm: net.Transpose(x, perm=perm)
        for perm in list(permutations(range(5)))[7::19]
    },
    **{
        f"add {shape}": lambda net, x, shape=shape: net.Add(x, net.weights(*shape))
        for shape in [(W,), (C, 1, 1, 1), (D, 1, 1), (C, 1, H, 1), (2, 1, 1, D, 1, W)]
    },
    **{
        f"pad {mode}": lambda net, x, mode=mode: net.Pad(
            x, ints([0, 1, 2, 0, 1, 0, 0, 1, 2, 1]), *[1.5] * (mode == "constant"), mode=mode
        )
        for mode in ("constant", "edge", "reflect")
    },
    "pad and crop": lambda net, x: net.Pad(x, ints([0, 0, -1, 2, 0, 0, 0, 2, -1, -2])),
    **{
        f"resize {mode} {coordinates}": lambda net, x, mode=mode, coordinates=coordinates: resize(
            net, x, mode, coordinates, [1, 1, 2.5, 0.7, 2]
        )
        for mode in ("nearest", "linear")
        for coordinates in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    },
}
# The batch, the target, and the Conv3D form that makes the operand.
SETTINGS = {
    "merged": (1, FLAT, None),
    "frames": (1, TINY, "slices"),
    "samples": (2, FLAT, "slices"),
    "batch": (2, BATCHED, "batch"),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", OPERATORS)
def test_five_axes(name, setting):
    (batch, target, form), net = SETTINGS[setting], Net()
    x = net.input(batch, C, D, H, W)
    x = net.Conv(x, net.weights(C, C, 2, 1, 1) / 8, pads=[1, 0, 0, 0, 0, 0]) if form else x
    lowered(net.model(OPERATORS[name](net, x)), target, twice=False, conv3d=form or "auto")


@pytest.mark.parametrize("opset", [18, 21])
def test_group_normalization(opset):
    net, count = Net(opset), C if opset == 21 else 2
    y = net.GroupNormalization(net.input(2, C, D, H, W), net.weights(count), net.weights(count), num_groups=2)
    model = net.model(y)
    assert "GroupNormalization" not in ops(lowered(model, FLAT).model)


@pytest.mark.parametrize("profile", [FLAT, TINY])
def test_wrapped_padding(profile):
    net = Net(19)
    lowered(net.model(net.Pad(net.input(1, C, D, H, W), ints([2, 1, 1, 3]), "", ints([2, -1]), mode="wrap")), profile)


@pytest.mark.parametrize("op, attrs", [("SpaceToDepth", {}), ("DepthToSpace", {}), ("DepthToSpace", {"mode": "CRD"})])
def test_depth_operators_that_the_target_lacks(op, attrs):
    net = Net(13)
    lowered(net.model(net.node(op, net.input(1, 8, 4, 6), blocksize=2, **attrs)), TINY)


def test_frames_stay_apart_from_layer_to_layer():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 2, 4, 6, 6), 2, 2, 3, 3, 3, pads=[1] * 6))
    result = lowered(net.model(net.Add(net.conv(x, 2, 2, 3, 3, 3, pads=[1] * 6), x)), FLAT, conv3d="slices")
    assert ops(result.model) == {"Split": 1, "Conv": 20, "Add": 16, "Relu": 4, "Concat": 1}


def test_an_operator_without_a_rewrite_is_named():
    net = Net()
    model = net.model(net.Trilu(net.input(1, C, D, H, W), name="upper"))
    with pytest.raises(convlower.NotLegalError, match=r"upper \(Trilu\).*no rewrite for Trilu") as caught:
        convlower.compile(model, FLAT)
    assert caught.value.report.status == "not_legal"
    result = convlower.compile(model, FLAT, allow_violations=True)
    assert {each.node for each in result.report.violations} == {"upper"}
    assert result.report.verification.passed


def test_a_resize_of_one_axis():
    net = Net()
    y = resize(net, net.Reshape(net.input(1, 1, 1, 6), ints([6])), "nearest", "half_pixel", sizes=[9])
    assert "Resize" in ops(lowered(net.model(net.Reshape(y, ints([1, 1, 1, 9]))), target(tensor={"rank": [4]})).model)


@pytest.mark.parametrize(("mode", "scales"), [("linear", [1.2, 2, 2]), ("nearest", [2, 1.2, 1.2])])
def test_a_scale_that_leaves_its_axis_as_long_still_resamples_it(mode, scales):
    net = Net()
    lowered(net.model(resize(net, net.input(1, 2, 3, 4, 4), mode, "half_pixel", scales=[1, 1, *scales])), FLAT)


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x, number: net.Clip(x, net.Neg(number), number),
        lambda net, x, number: net.DequantizeLinear(net.QuantizeLinear(x, number, np.int8(0)), number, np.int8(0)),
    ],
    ids=["bounds", "scale"],
)
def test_a_computed_operand_that_must_be_a_scalar_stays_one(build):
    net = Net()
    lowered(net.model(build(net, net.input(1, 2, 2, 3, 3), net.Sigmoid(net.input()))), FLAT)


def test_a_group_normalization_in_double_precision():
    net = Net(21, dtype=np.float64)
    y = net.GroupNormalization(net.input(1, 4, 2, 2, 2), net.weights(4), net.weights(4), num_groups=2)
    lowered(net.model(y), FLAT)


def test_an_axis_of_one_position_has_nothing_to_resample():
    net = Net()
    y = resize(net, net.input(1, 2, 1, 4, 4), "linear", "half_pixel", scales=[1, 1, 1.2, 2, 2])
    assert "Resize" in ops(lowered(net.model(y), FLAT).model)


@pytest.mark.parametrize(("tensor", "stack"), [({}, [2, 3]), ({"batch": [1]}, [1, 6])])
def test_a_stack_of_matrices_keeps_its_axes_where_the_target_allows(tensor, stack):
    net = Net()
    heads = net.Transpose(net.Reshape(net.input(1, 8, 30), np.array([2, 4, 2, 3, 5])), perm=[2, 0, 3, 1, 4])
    queries, keys = (net.Gather(heads, np.array(index), axis=0) for index in range(2))
    scores = net.MatMul(queries, net.Transpose(keys, perm=[0, 1, 3, 2]))
    slow_on_batches = {"ops": ["MatMul"], "when": {"input.shape[0]": {"min": 2}}, "cycles": {"start": 1e6}}
    profile = target(
        tensor={"rank": {"max": 4}} | tensor,
        array={"input_lanes": 8, "output_lanes": 8},
        timing={"rates": [slow_on_batches]},
    )
    model = onnx.shape_inference.infer_shapes(lowered(net.model(net.Flatten(scores, axis=0)), profile).model)
    (product,) = (node.output[0] for node in model.graph.node if node.op_type == "MatMul")
    (shape,) = (each.type.tensor_type.shape for each in model.graph.value_info if each.name == product)
    assert [dim.dim_value for dim in shape.dim] == [*stack, 4, 4]
