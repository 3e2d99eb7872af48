"""Elementwise operators on devices that lack them, against NumPy."""

import numpy as np
import pytest
from support.harness import assert_runs_in_integers, lowered, ops, run, run_lowered
from support.net import Net
from support.targets import bare, target

import convlower
from convlower.build.identities import IDENTITIES

SHAPE = (1, 4, 3, 5)
SLOPES = np.array([0.25, -0.5, 2.0, 0.0]).reshape(4, 1, 1)
CASES = {
    "Abs": (lambda n, x, y: n.Abs(x), lambda x, y: np.abs(x)),
    "Add": (lambda n, x, y: n.Add(x, y), np.add),
    "Clip": (lambda n, x, y: n.Clip(x, -1.0, 2.0), lambda x, y: np.clip(x, -1, 2)),
    "Clip/relu6": (lambda n, x, y: n.Clip(x, 0.0, 6.0), lambda x, y: np.clip(x, 0, 6)),
    "Clip/above": (lambda n, x, y: n.Clip(x, "", 0.0), lambda x, y: np.minimum(x, 0)),
    "Div": (lambda n, x, y: n.Div(x, SLOPES + 3), lambda x, y: x / (SLOPES + 3)),
    "HardSigmoid": (lambda n, x, y: n.HardSigmoid(x, alpha=3.0, beta=0.25), lambda x, y: np.clip(3 * x + 0.25, 0, 1)),
    "HardSwish": (lambda n, x, y: n.HardSwish(x), lambda x, y: x * np.clip(x / 6 + 0.5, 0, 1)),
    "LeakyRelu": (lambda n, x, y: n.LeakyRelu(x, alpha=0.25), lambda x, y: np.where(x < 0, x / 4, x)),
    "LeakyRelu/turned": (lambda n, x, y: n.LeakyRelu(x, alpha=-1.0), lambda x, y: np.abs(x)),
    "Max": (lambda n, x, y: n.Max(x, y), np.maximum),
    "Max/many": (lambda n, x, y: n.Max(x, y, SLOPES), lambda x, y: np.maximum(np.maximum(x, y), SLOPES)),
    "Max/number": (lambda n, x, y: n.Max(0.5, x), lambda x, y: np.maximum(x, 0.5)),
    "Min": (lambda n, x, y: n.Min(x, y), np.minimum),
    "Min/number": (lambda n, x, y: n.Min(x, 0.5), lambda x, y: np.minimum(x, 0.5)),
    "Neg": (lambda n, x, y: n.Neg(x), lambda x, y: -x),
    "Pow": (lambda n, x, y: n.Pow(x, 5.0), lambda x, y: x**5),
    "Pow/inverse": (lambda n, x, y: n.Pow(x, -1.0), lambda x, y: 1 / x),
    "PRelu": (lambda n, x, y: n.PRelu(x, SLOPES), lambda x, y: np.where(x < 0, x * SLOPES, x)),
    "PRelu/number": (lambda n, x, y: n.PRelu(x, [0.5]), lambda x, y: np.where(x < 0, x / 2, x)),
    "Reciprocal": (lambda n, x, y: n.Reciprocal(x), lambda x, y: 1 / x),
    "Relu": (lambda n, x, y: n.Relu(x), lambda x, y: np.maximum(x, 0)),
    "Sigmoid": (lambda n, x, y: n.Sigmoid(x), lambda x, y: 0.5 + np.tanh(x / 2) / 2),
    "Sqrt": (lambda n, x, y: n.Sqrt(n.Mul(x, x)), lambda x, y: np.abs(x)),
    "Sub": (lambda n, x, y: n.Sub(x, y), np.subtract),
    "Sub/constant": (lambda n, x, y: n.Sub(x, SLOPES), lambda x, y: x - SLOPES),
    "Tanh": (lambda n, x, y: n.Tanh(x), lambda x, y: np.tanh(x)),
}
HELPERS = ("Add", "Mul", "Relu", "Clip", "Sigmoid")


def model_of(name, dtype=np.float32, before=lambda net, x: x):
    net = Net(dtype=dtype)
    return net.model(CASES[name][0](net, *(before(net, net.input(*SHAPE)) for _ in "xy")))


def feed_of(rng, dtype=np.float32):
    return {name: (3 * rng.standard_normal(SHAPE)).astype(dtype) for name in ("x", "x1")}


def assert_equals_numpy(name, device, rng):
    model, feed = model_of(name), feed_of(rng)
    want = CASES[name][1](*(each.astype(np.float64) for each in feed.values()))
    return lowered(model, device, feed, {model.graph.output[0].name: want}, twice=False)


def test_every_operator_with_identities_has_a_case():
    assert IDENTITIES.keys() <= CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_it_is_said_in_all_the_others(name):
    device = target(ops={name.partition("/")[0]: False})
    assert name.partition("/")[0] not in ops(assert_equals_numpy(name, device, np.random.default_rng(0)).model)


@pytest.mark.parametrize("name", CASES)
def test_with_any_operators_it_is_right_or_refused(name):
    """Identities that undo each other, such as those of Tanh and Sigmoid, would not end."""
    rng = np.random.default_rng(list(name.encode()))
    for _ in range(6):
        present = [op for op in IDENTITIES if rng.random() < (0.8 if op in HELPERS else 0.3)]
        pool = {} if rng.random() < 0.5 else {"pool": False}
        try:
            assert_equals_numpy(name, bare(*present, **pool), rng)
        except convlower.NotLegalError as refusal:
            assert name.partition("/")[0] not in present or name == "Sqrt", refusal


@pytest.mark.parametrize("name", ["Abs", "Clip", "HardSigmoid", "LeakyRelu", "Max", "Min", "PRelu", "Sub", "Tanh"])
@pytest.mark.parametrize("pool", [{}, {"pool": False}])
def test_no_step_overflows_float16(name, pool):
    model = model_of(name, np.float16)
    result = convlower.compile(model, bare(*(op for op in HELPERS if op != name), **pool))
    largest = np.float16(30_000 if name in ("PRelu", "Sub") else 65_000)
    x = np.resize([largest, -largest, 1], SHAPE).astype(np.float16)
    exposed = result.model
    exposed.graph.output.extend(exposed.graph.value_info)
    assert all(np.isfinite(each).all() for each in run(exposed, {"x": x, "x1": -x}).values())


@pytest.mark.parametrize("name", ["Abs", "Clip/relu6", "HardSigmoid", "LeakyRelu", "Max", "Min", "Tanh"])
def test_infinities_come_out_as_they_would(name):
    model = model_of(name, before=lambda net, x: net.Reciprocal(x))
    result = convlower.compile(model, bare("Reciprocal", *(op for op in HELPERS if op != name.partition("/")[0])))
    feed = {"x": np.resize(np.float32([0.0, -0.0, 2]), SHAPE), "x1": np.resize(np.float32([0.0, -0.0, 1, -4]), SHAPE)}
    with np.errstate(divide="ignore"):
        want = CASES[name][1](1 / feed["x"], 1 / feed["x1"])
    np.testing.assert_allclose(next(iter(run_lowered(result, feed).values())), want, atol=1e-6)


def test_a_maximum_by_differences_is_refused_where_an_operand_can_be_infinite():
    with pytest.raises(convlower.NotLegalError, match="Max"):
        convlower.compile(
            model_of("Max", before=lambda n, x: n.Reciprocal(x)), bare("Reciprocal", *HELPERS, pool=False)
        )


def test_a_maximum_stays_on_the_host_rather_than_lose_digits():
    assert ops(lowered(model_of("Max"), target(ops={"Max": "host", "Min": "host"}, pool=False)).model) == {"Max": 1}


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.Max(x, np.full(5, -1e9)),
        lambda net, x: net.Min(np.full(5, 1e9), x),
        lambda net, x: net.Equal(x, net.Max(x, net.input(*SHAPE))),
    ],
    ids=["mask", "mirrored mask", "compared"],
)
def test_a_maximum_by_differences_is_refused_where_its_error_would_count(build):
    net = Net()
    with pytest.raises(convlower.NotLegalError, match=r"Max|Min"):
        convlower.compile(net.model(build(net, net.input(*SHAPE))), bare("Equal", *HELPERS, pool=False))


def test_a_refusal_names_the_operator_that_an_identity_needs():
    with pytest.raises(convlower.NotLegalError, match="if the target had Mul"):
        convlower.compile(model_of("HardSigmoid"), bare("Add", "Clip"))


def test_the_largest_number_is_no_bound():
    net = Net()
    model = net.model(net.Clip(net.input(*SHAPE), 0.0, np.finfo(np.float32).max))
    assert ops(lowered(model, bare("Relu")).model) == {"Relu": 1}


@pytest.mark.parametrize("build", [lambda n, x: n.Max(x, n.Neg(x)), lambda n, x: n.ReduceMax(x, axes=[3])])
def test_a_maximum_that_may_meet_an_infinity_stays_on_the_host(build):
    net = Net()
    model = net.model(build(net, net.Reciprocal(net.input(*SHAPE))))
    device = target(ops=dict.fromkeys(["Max", "Min", "ReduceMax"], "host"))
    assert "MaxPool" not in ops(convlower.compile(model, device).model)


def test_a_maximum_that_may_meet_nan_is_not_left_to_a_pool():
    with pytest.raises(convlower.NotLegalError, match="Max"):
        convlower.compile(model_of("Max", before=lambda n, x: n.Sqrt(x)), bare("Sqrt", *HELPERS))


@pytest.mark.parametrize(("dtype", "stays"), [(np.float32, False), (np.float16, True)])
def test_a_tanh_leaves_the_host_only_where_there_are_digits_to_spare(dtype, stays):
    assert ("Tanh" in ops(convlower.compile(model_of("Tanh", dtype), target(ops={"Tanh": "host"})).model)) == stays


@pytest.mark.parametrize(("divisor", "rewritten"), [(49.0, False), (64.0, True)])
def test_a_quotient_that_is_floored_keeps_its_last_bit(divisor, rewritten):
    net = Net()
    model = net.model(net.Floor(net.Div(net.input(*SHAPE), divisor)))
    assert ("Div" not in ops(convlower.compile(model, target(ops={"Div": "host"})).model)) == rewritten


@pytest.mark.parametrize(
    ("dtype", "build"),
    [
        (np.int32, lambda net, x: net.Div(x, np.int32(2))),
        (np.float32, lambda net, x: net.Div(x, 0.0)),
        (np.float16, lambda net, x: net.Div(x, 1e-6)),
        (np.float16, lambda net, x: net.Div(x, 60_000.0)),
        (np.float32, lambda net, x: net.Pow(x, 2.5)),
        (np.float32, lambda net, x: net.Pow(x, 17.0)),
        (np.float32, lambda net, x: net.Clip(x, -1e4, 1.0)),
    ],
)
def test_what_has_no_exact_form_is_refused(dtype, build):
    net = Net(dtype=dtype)
    with pytest.raises(convlower.NotLegalError):
        convlower.compile(net.model(build(net, net.input(*SHAPE))), bare("Add", "Mul", "Relu"))


def quantized(name, dtype, zero):
    net = Net()
    x, y = (net.rounded(net.input(*SHAPE), 1 / 16, zero, dtype) for _ in "xy")
    return net.model(net.rounded(CASES[name][0](net, x, y), 1 / 8, zero, dtype))


@pytest.mark.parametrize("name", ["Abs", "LeakyRelu", "Max", "Max/number", "Min", "Neg", "PRelu/number", "Sub"])
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -20), (np.uint8, 100)])
def test_in_integers_every_step_is_exact(name, dtype, zero):
    feed = feed_of(np.random.default_rng(0))
    assert_runs_in_integers(lowered(quantized(name, dtype, zero), bare(*HELPERS), feed, tolerance=0).model)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_in_integers_a_constant_is_negated_exactly(dtype):
    net, bounds = Net(), np.iinfo(dtype)
    means = net.DequantizeLinear(np.array([bounds.min, bounds.max, 0, 7, 9], dtype), np.float32(1 / 64), dtype(5))
    model = net.model(net.rounded(net.Sub(net.rounded(net.input(*SHAPE), 1 / 16), means), 1 / 8))
    assert_runs_in_integers(lowered(model, bare("Add"), tolerance=0).model)


@pytest.mark.parametrize("name", ["HardSigmoid", "HardSwish", "Pow", "PRelu", "Tanh"])
def test_in_integers_a_step_that_would_be_rounded_is_refused(name):
    with pytest.raises(convlower.NotLegalError, match="no approximation is made"):
        convlower.compile(quantized(name, np.int8, 0), bare(*HELPERS))
