"""Operators that the NPU runs, at a rate that the profile calls slow."""

import pytest
from support.harness import lowered, ops
from support.net import Net

import convlower

NO_POOLS = {"ops": ["AveragePool", "Conv", "MaxPool"], "cycles": {"start": 1e9}}


def pooled(op, *shape):
    net = Net()
    return net.model(net.node(op, net.input(1, 8, *shape)))


def rate(op, start, slow=True):
    return {"ops": [op], "slow": slow, "cycles": {"start": start}}


@pytest.mark.parametrize(("op", "reduction"), [("GlobalAveragePool", "ReduceMean"), ("GlobalMaxPool", "ReduceMax")])
@pytest.mark.parametrize("shape", [(50,), (20, 4)])
def test_a_slow_global_pool_becomes_a_reduction(timed, op, reduction, shape):
    result = lowered(pooled(op, *shape), timed(rate(op, 1e6), NO_POOLS))
    assert ops(result.model) == {reduction: 1}
    assert result.report.after.cycles < result.report.before.cycles


@pytest.mark.parametrize(
    ("own", "options"),
    [
        (rate("GlobalAveragePool", 1e6, slow=False), {}),
        (rate("GlobalAveragePool", 1), {}),
        (rate("GlobalAveragePool", 1e6), {"optimize": False}),
    ],
    ids=["not called slow", "no dearer than its substitutes", "no optimizing"],
)
def test_it_stays(timed, own, options):
    result = convlower.compile(pooled("GlobalAveragePool", 20, 4), timed(own, NO_POOLS), **options)
    assert ops(result.model) == {"GlobalAveragePool": 1}


def test_an_operator_of_symbolic_size_has_no_rate(timed):
    result = convlower.compile(pooled("GlobalAveragePool", "rows", 4), timed(rate("GlobalAveragePool", 1e6), NO_POOLS))
    assert ops(result.model) == {"GlobalAveragePool": 1}


@pytest.mark.parametrize(
    ("op", "shape", "stays"),
    [
        ("GlobalAveragePool", (7, 7), True),
        ("GlobalAveragePool", (90, 160), True),
        ("GlobalAveragePool", (160, 90), False),
        ("GlobalAveragePool", (500,), False),
        ("GlobalMaxPool", (28, 28), False),
    ],
)
def test_hexagon_is_spared_the_global_pools_that_it_is_slow_on(op, shape, stays):
    assert (op in ops(lowered(pooled(op, *shape), "hexagon").model)) == stays
