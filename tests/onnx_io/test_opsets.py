"""Moving a model to the opset that the target allows."""

import numpy as np
import pytest
from support.harness import lowered, noise, ops
from support.net import Net
from support.targets import target

import convlower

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
