"""Sizes that are constant in fact, and operands that onnx's inference cannot read."""

import numpy as np
import pytest
from support.harness import lowered, noise, ops, run
from support.net import Net
from support.targets import NPU, target

import convlower
from convlower.graph.ir import UNKNOWN, conforms
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model


def output_of(net, y):
    """As it is read, having checked it against runs at two symbolic sizes."""
    model = net.model(y, infer=False)
    model.graph.output[0].ClearField("type")
    (value,) = read_graph(load_model(model)).outputs
    for size in (3, 5):
        (got,) = run(model, noise(model, symbolic=size)).values()
        assert conforms(got.shape, value.shape)
        assert value.data is None or np.array_equal(got, value.data)
    return value


@pytest.mark.parametrize(
    ("pick", "want"),
    [
        (lambda net, sizes: net.Gather(sizes, np.int64(1)), 8),
        (lambda net, sizes: net.Slice(net.Cast(sizes, to=7), [0], [2]), [1, 8]),
        (lambda net, sizes: net.Gather(net.Concat(sizes, net.Neg(sizes), sizes, axis=0), [-2, 0]), [8, 1]),
        (lambda net, sizes: net.Gather(sizes, np.int64(-1)), None),
        (lambda net, sizes: net.Gather(net.Neg(sizes), np.int64(2)), None),
        (lambda net, sizes: net.Gather(net.Cast(sizes, to=6), np.int64(2)), None),
        (lambda net, sizes: net.Gather(np.arange(9), sizes), None),
    ],
)
def test_the_known_sizes_of_a_symbolic_tensor_are_constants(pick, want):
    net = Net()
    data = output_of(net, pick(net, net.Shape(net.input(1, 8, "time")))).data
    assert (data if data is None else data.tolist()) == want


def test_equal_nodes_on_other_sizes_are_told_apart():
    net = Net()
    first, second = (net.Gather(net.Shape(net.input(1, size, "time")), [1]) for size in (4, 6))
    assert output_of(net, net.Concat(first, second, axis=0)).data.tolist() == [4, 6]


def test_a_reshape_keeps_the_sizes_that_are_known():
    net = Net()
    x = net.input(1, 8, "time")
    sizes = net.Shape(x)
    half = net.Div(net.Gather(sizes, [1]), [2])
    y = net.Reshape(x, net.Concat([0], [2], half, net.Gather(sizes, [2]), axis=0))
    assert output_of(net, y).shape[1:] == (2, 4, UNKNOWN)
    assert output_of(net, net.ConstantOfShape(sizes)).shape == (1, 8, UNKNOWN)


@pytest.mark.parametrize(("attrs", "shape"), [({}, (2,)), ({"axis": -1}, (2, 2))])
def test_a_constant_mask_gives_a_constant_size(attrs, shape):
    net = Net()
    assert output_of(net, net.Compress(net.input(2, 4), [True, False, True], **attrs)).shape == shape


def test_max_unpool_has_the_shape_that_it_is_given():
    net, window = Net(), {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled = net.MaxPool(net.input(1, 2, 5, 5), outputs=2, **window)
    assert output_of(net, net.MaxUnpool(*pooled, [1, 2, 5, 5], **window)).shape == (1, 2, 5, 5)


def test_pad_takes_int32_axes():
    net = Net(18)
    model = net.model(net.Pad(net.input(1, 2, 3, 3), [1, 0, 2, 0], "", np.int32([2, -1])), infer=False)
    feed = noise(model)
    want = {model.graph.output[0].name: np.pad(feed["x"], [(0, 0), (0, 0), (1, 2), (0, 0)])}
    lowered(model, NPU, feed, want)


@pytest.mark.parametrize(("source", "opset", "prefix"), [(20, 16, ""), (16, 20, "bi")])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_grid_sample_has_its_mode_renamed(source, opset, prefix, mode):
    net = Net(source)
    model = net.model(net.GridSample(net.input(1, 2, 5, 5), net.input(1, 3, 3, 2), mode=prefix + mode))
    result = lowered(model, target(opset=[opset]))
    assert (result.report.opset, ops(result.model)) == (opset, {"GridSample": 1})


def test_a_volume_cannot_be_sampled_before_opset_20():
    net = Net(20)
    model = net.model(net.GridSample(net.input(1, 2, 3, 3, 3), net.input(1, 2, 2, 2, 3)))
    with pytest.raises(convlower.NotLegalError):
        convlower.compile(model, target(opset=[16], tensor={}))
