"""Sequences in rows, on a device whose tiles have four."""

import numpy as np
import pytest
from costs.test_choices import plans
from support.harness import assert_runs_in_integers, lowered, ops
from support.net import Net

import convlower
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model

TILE = {"channels": 8, "rows": 4, "columns": 2}
WINDOWS = {"ops": ["AveragePool", "Conv", "MaxPool"], "cycles": {"compute": 100}}
COLUMNS = {"when": {"input.shape[3]": [1], "input.shape[2]": {"min": 17}, "input.rank": [4]}, "cycles": {"start": 1e9}}
CHANNELS = 32


@pytest.fixture
def tiled(timed):
    return lambda *rates, **options: timed(*rates, COLUMNS, WINDOWS, **{"tile": TILE} | options)


def sequence(*shape, kernel=3, op="Conv", **attrs):
    net = Net()
    x, kernel = net.input(1, CHANNELS, *shape), (*(1 for _ in shape[1:]), kernel)
    if op == "Conv":
        return net.model(net.conv(x, 16, CHANNELS, *kernel, **attrs))
    return net.model(net.node(op, x, kernel_shape=kernel, **attrs))


def in_rows(model, profile, **options):
    return "in rows" in plans(convlower.compile(model, profile, **options))


def conv_inputs(result):
    graph = read_graph(load_model(result.model))
    return [node.operands[0].shape[2:] for node in graph.nodes if node.op == "Conv"]


@pytest.mark.parametrize("seed", range(30))
def test_rows_are_exact(tiled, seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation = (int(rng.integers(1, most)) for most in (6, 4, 4))
    pads = rng.integers(0, (kernel - 1) * dilation + 1, 2).tolist()
    length = stride * int(rng.choice([96, 128, 163])) + int(rng.choice([0, 0, 1, 5]))
    model = sequence(length, kernel=kernel, strides=[stride], dilations=[dilation], pads=pads)
    assert "in rows" in plans(lowered(model, tiled(), twice=False))


def test_a_map_of_one_row_is_a_sequence_too(tiled):
    assert "in rows" in plans(lowered(sequence(1, 99, pads=[0, 1, 0, 1]), tiled()))
    assert not in_rows(sequence(2, 99), tiled())


def test_rows_are_exact_in_integers(tiled):
    net = Net()
    weights = net.DequantizeLinear(net.weights(16, CHANNELS, 3).astype(np.int8), np.float32(0.25))
    y = net.Conv(net.rounded(net.input(2, CHANNELS, 99), 0.5, 3), weights, pads=[1, 1])
    result = lowered(net.model(net.rounded(y, 1)), tiled(), tolerance=0)
    assert "in rows" in plans(result)
    assert_runs_in_integers(result.model)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(("attrs", "expected"), [({}, True), ({"pads": [1, 1]}, False), ({"ceil_mode": 1}, False)])
def test_pools_go_in_rows_unless_they_have_padding(tiled, op, attrs, expected):
    result = lowered(sequence(200, op=op, strides=[2], **attrs), tiled(sections={"pool1d": True}), twice=False)
    assert plans(result).startswith("in rows") == expected


@pytest.mark.parametrize(("length", "rows"), [(63, 1), (64, 4), (511, 4), (512, 8), (2048, 16)])
def test_longer_sequences_take_more_rows(tiled, length, rows):
    result = convlower.compile(sequence(length, pads=[1, 1]), tiled())
    assert max((1, *shape)[-2] for shape in conv_inputs(result)) == rows


@pytest.mark.parametrize(("dilation", "expected"), [(16, True), (17, False)])
def test_a_window_may_reach_only_the_next_row(tiled, dilation, expected):
    assert in_rows(sequence(64, dilations=[dilation], pads=[dilation] * 2), tiled()) == expected


def test_windows_that_read_only_padding_are_left_alone(tiled):
    assert not in_rows(sequence(64, pads=[0, 3]), tiled())


def test_rows_need_such_tiles_and_optimization(tiled):
    assert not in_rows(sequence(99), tiled(tile=TILE | {"rows": 1}, positions=256))
    assert not in_rows(sequence(99), tiled(sections={"conv1d": False}), optimize=False)


def test_a_transposed_conv_goes_in_rows_only_as_its_phases(tiled):
    net = Net()
    model = net.model(net.ConvTranspose(net.input(1, CHANNELS, 200), net.weights(CHANNELS, 16, 3), strides=[2]))
    assert not plans(lowered(model, tiled(), twice=False)).startswith("in rows")


@pytest.mark.parametrize(
    "attrs",
    [{"strides": [3]}, {}, {"strides": [2], "dilations": [65], "pads": [65, 65]}],
    ids=["stride", "shorter", "reach"],
)
def test_rows_that_do_not_suit_the_next_layer_are_cut_anew(tiled, attrs):
    """The first layer leaves 8 rows of 64 and nothing over."""
    net = Net()
    y = net.conv(net.input(1, CHANNELS, 512), CHANNELS, CHANNELS, 3, pads=[1, 1])
    y = net.Conv(y, net.weights(16, CHANNELS, 3), **attrs)
    assert plans(lowered(net.model(y), tiled(), twice=False)).count("in rows") == 2


def relu(net, x):
    return net.Relu(x)


def silu(net, x):
    return net.Mul(x, net.Sigmoid(x))


def residual_stack(layers, activation=relu):
    net = Net()
    y = activation(net, net.conv(net.input(1, CHANNELS, 1043), CHANNELS, CHANNELS, 3, pads=[1, 1], strides=[2]))
    for _ in range(layers - 1):
        y = net.Add(y, activation(net, net.Conv(y, net.weights(CHANNELS, CHANNELS, 3) / 16, pads=[1, 1])))
    return net.model(y)


def test_the_rows_last_from_the_first_layer_to_the_output(tiled):
    """Alone, the second layer would take 8 rows of 64."""
    net = Net()
    y = net.Relu(net.conv(net.input(1, CHANNELS, 700), CHANNELS, CHANNELS, 3, pads=[1, 1]))
    model = net.model(net.conv(y, 16, CHANNELS, 3, strides=[2]))
    assert [shape[0] for shape in conv_inputs(lowered(model, tiled()))] == [8, 1, 8, 1]
    assert ops(lowered(residual_stack(4), tiled()).model)["Reshape"] == 4


@pytest.mark.parametrize("activation", [relu, silu])
@pytest.mark.parametrize(("layers", "expected"), [(3, False), (4, True)])
def test_several_layers_earn_back_what_one_cannot(tiled, layers, expected, activation):
    """A layer saves about 0.93 M cycles, and the ways in and out cost 3.2 M."""
    ways = {"ops": ["Reshape"], "cycles": {"start": 1_600_000}}
    assert in_rows(residual_stack(layers, activation), tiled(ways, sections={"conv1d": True})) == expected


@pytest.mark.parametrize(("error", "expected"), [(0.6, True), (1.2, False)])
def test_the_whole_run_must_gain_more_than_the_errors_of_both_forms(tiled, error, expected):
    """Rows take a quarter of the passes. The first layer alone would not pay for the ways in and out."""
    ways = {"ops": ["Reshape"], "cycles": {"start": 100_000}}
    profile = tiled(ways, COLUMNS, WINDOWS | {"error": error}, sections={"conv1d": True})
    assert in_rows(residual_stack(4), profile) == expected
