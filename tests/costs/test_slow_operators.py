"""Nodes that the NPU runs, but that the profile calls slow."""

import numpy as np
import pytest
from support.harness import lowered, ops
from support.net import Net
from support.targets import target

import convlower
from convlower.device.quantities import matches
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model

POOLS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}
SLOW = {"ops": list(POOLS), "when": {"input.shape[2]": {"min": 20}}}
NO_WINDOWS = {"ops": ["AveragePool", "Conv", "MaxPool"]}


def pooled(op, *shape):
    net = Net()
    return net.model(net.node(op, net.input(1, 8, *shape)))


@pytest.mark.parametrize("op", POOLS)
@pytest.mark.parametrize("shape", [(50,), (20, 4)])
def test_a_slow_global_pool_becomes_a_reduction(op, shape):
    assert ops(lowered(pooled(op, *shape), target(slow=[SLOW], avoid=[NO_WINDOWS])).model) == {POOLS[op]: 1}


@pytest.mark.parametrize(
    ("rows", "slow", "options"),
    [(19, [SLOW], {}), (20, [SLOW], {"optimize": False}), (20, [{}], {})],
    ids=["not slow", "not optimizing", "nothing is faster"],
)
def test_a_pool_that_stays_is_reported_on_the_npu(rows, slow, options):
    result = convlower.compile(pooled("GlobalAveragePool", rows, 4), target(slow=slow), **options)
    assert ops(result.model) == {"GlobalAveragePool": 1}
    assert not result.report.host
    assert not result.report.unknown_place


def test_no_rewrite_adds_a_slow_node():
    net = Net()
    model = net.model(net.AveragePool(net.input(1, 8, 20, 4), kernel_shape=[20, 4]))
    small_pools = {"pool": {"kernel": {"max": 5}}}
    assert "GlobalAveragePool" in ops(lowered(model, target(**small_pools)).model)
    assert "GlobalAveragePool" not in ops(lowered(model, target(slow=[SLOW], **small_pools)).model)


@pytest.mark.parametrize(
    ("op", "shape", "stays"),
    [
        ("GlobalAveragePool", (7, 7), True),
        ("GlobalAveragePool", (90, 160), True),
        ("GlobalAveragePool", (160, 90), False),
        ("GlobalAveragePool", (500,), False),
        ("GlobalAveragePool", (256, 511), False),
        ("GlobalAveragePool", (256, 512), True),
        ("GlobalMaxPool", (28, 28), False),
        ("GlobalMaxPool", (256, 512), True),
    ],
)
def test_hexagon_is_spared_the_global_pools_that_it_is_slow_on(op, shape, stays):
    assert (op in ops(lowered(pooled(op, *shape), "hexagon").model)) == stays


@pytest.mark.parametrize(
    ("op", "attributes", "avoided"),
    [
        ("Conv", {"kernel_shape": [16, 1]}, False),
        ("Conv", {"kernel_shape": [17, 1]}, True),
        ("Conv", {"kernel_shape": [3, 3], "dilations": [9, 9]}, False),
        ("Conv", {"kernel_shape": [3, 3], "dilations": [10, 1]}, True),
        ("Conv", {"kernel_shape": [3, 3], "dilations": [1, 10]}, True),
        ("AveragePool", {"kernel_shape": [7, 7]}, False),
        ("AveragePool", {"kernel_shape": [8, 8]}, True),
        ("AveragePool", {"kernel_shape": [40, 40]}, False),
    ],
)
def test_hexagon_gets_no_new_window_that_its_rates_have_not_seen(op, attributes, avoided):
    net = Net()
    weights = [net.weights(8, 8, *attributes["kernel_shape"])] if op == "Conv" else []
    (node,) = read_graph(load_model(net.model(net.node(op, net.input(1, 8, 40, 40), *weights, **attributes)))).nodes
    assert any(matches(node, pattern) for pattern in convlower.load_target("hexagon").avoid) == avoided


def test_hexagon_keeps_a_large_unpadded_mean():
    net = Net()
    model = net.model(net.AveragePool(net.input(1, 64, 96, 96), kernel_shape=[9, 9]))
    assert ops(lowered(model, "hexagon").model) == {"AveragePool": 1}


@pytest.mark.parametrize(("batch", "heads", "stays"), [(1, 2, True), (4, 1, True), (4, 2, False)])
def test_hexagon_parts_a_batch_of_queries_and_keys_in_four_axes(batch, heads, stays):
    net = Net()
    joined = net.Reshape(net.input(batch, 6, 2 * heads * 8), np.array([batch, 6, 2, heads, 8]))
    parted = net.Transpose(joined, perm=[2, 0, 3, 1, 4])
    model = net.model(net.Mul(*(net.Gather(parted, np.array(index), axis=0) for index in range(2))))
    perms = [
        node.attribute[0].ints for node in lowered(model, "hexagon").model.graph.node if node.op_type == "Transpose"
    ]
    assert any(len(perm) == 5 for perm in perms) == stays
