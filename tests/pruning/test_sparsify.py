"""Lossy pruning."""

import numpy as np
import pytest
from support.harness import noise, run
from support.net import Net

from convlower.compiler.sparsify import measured, sparsified
from convlower.errors import InputError
from convlower.onnx_io.stored import load_model

WEIGHTS = np.array([[4, -1, 3, 2, 8, -9], [-5, 6, 0.5, 7, 10, 11]], np.float32)


def pointwise(weights=lambda net, values: values, op="Conv"):
    """Its input is to be the identity, so that its output is its weights."""
    net, values = Net(), WEIGHTS if op == "Conv" else WEIGHTS.T
    return net.model(net.node(op, net.input(1, 6, 6), weights(net, np.ascontiguousarray(values[..., None]))))


def pruned_weights(model, prune_below=None, sparsity=None):
    source = load_model(model)
    pruned, report = sparsified(source, prune_below, sparsity)
    assert source.to_proto() == load_model(model).to_proto()
    return next(iter(run(pruned.to_proto(), {"x": np.eye(6, dtype=np.float32)[None]}).values()))[0], report


def test_weights_below_a_bound_go():
    weights, report = pruned_weights(pointwise(), prune_below=3)
    np.testing.assert_array_equal(weights, WEIGHTS * (np.abs(WEIGHTS) >= 3))
    assert (report.weights, report.zeroed) == (12, 3)


@pytest.mark.parametrize("sparsity", [0.5, "0.5", "50%"])
@pytest.mark.parametrize(
    "stored",
    [
        lambda net, values: values,
        lambda net, values: net.Cast(values.astype(np.float16), to=1),
        lambda net, values: net.Transpose(values.T),
        lambda net, values: net.DequantizeLinear((values * 2 + 50).astype(np.uint8), 0.5, np.uint8(50)),
        lambda net, values: net.rounded(net.constant(values), 0.5),
    ],
)
def test_the_smallest_share_goes_however_the_weights_are_stored(stored, sparsity):
    weights, _ = pruned_weights(pointwise(stored), sparsity=sparsity)
    np.testing.assert_array_equal(weights, WEIGHTS * (np.abs(WEIGHTS) > 5))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_n_of_m_runs_along_input_channels(op):
    weights, _ = pruned_weights(pointwise(op=op), sparsity="2:4")
    np.testing.assert_array_equal(weights, [[4, 0, 3, 0, 8, -9], [0, 6, 0, 7, 10, 11]])


def test_integers_are_judged_by_their_real_values():
    numbers, zero = np.array([[30] * 6, [12] * 6], np.uint8)[..., None], np.array([20, 10], np.uint8)
    model = pointwise(lambda net, _: net.DequantizeLinear(numbers, np.array([0.125, 1]), zero, axis=0))
    np.testing.assert_array_equal(pruned_weights(model, sparsity=0.5)[0], [[0] * 6, [2] * 6])


def test_qlinear_conv_weights_go_to_their_zero_point():
    net, grid = Net(), (np.float32(0.5), np.uint8(50))
    numbers = (WEIGHTS[..., None] * 2 + 50).astype(np.uint8)
    y = net.QLinearConv(net.QuantizeLinear(net.input(1, 6, 6), *grid), *grid, numbers, *grid, *grid)
    weights, _ = pruned_weights(net.model(net.DequantizeLinear(y, *grid)), prune_below=3)
    np.testing.assert_array_equal(weights, WEIGHTS * (np.abs(WEIGHTS) >= 3))


@pytest.mark.parametrize(("sparsity", "left"), [(0.25, [[0, 0, 0, 1, 1, 1], [1] * 6]), ("1:3", [[0, 0, 1] * 2] * 2)])
def test_of_equal_weights_the_first_go(sparsity, left):
    model = pointwise(lambda net, values: np.ones_like(values))
    np.testing.assert_array_equal(pruned_weights(model, sparsity=sparsity)[0], left)


def test_other_readers_keep_the_whole_weights():
    net = Net()
    shared = net.constant(WEIGHTS[..., None])
    model = net.model(net.Conv(net.input(1, 6, 6), shared), other := net.Neg(shared))
    pruned, _ = sparsified(load_model(model), None, 0.5)
    np.testing.assert_array_equal(run(pruned.to_proto(), noise(model))[other], -WEIGHTS[..., None])


def test_a_layer_that_is_left_is_named():
    net = Net()
    model = net.model(net.Conv(net.input(1, 6, 6), net.input(2, 6, 1), name="dynamic"))
    _, report = sparsified(load_model(model), None, 0.5)
    assert "dynamic (its weights are computed at run time)" in report.method
    assert report.weights == 0


def test_the_difference_is_reported_and_never_fails():
    source = load_model(pointwise())
    (output,) = measured(source, *sparsified(source, 7, None), {"x": np.eye(6, dtype=np.float32)[None]}).outputs
    assert output.passed
    assert output.error == pytest.approx(6 / 11)


@pytest.mark.parametrize("sparsity", [1, -0.1, "50", "100%", "nan", "half", "", "4:2", "0:4", "2:2", "2:4:8"])
def test_a_bad_sparsity_is_refused(sparsity):
    with pytest.raises(InputError, match="--sparsity must be"):
        sparsified(load_model(pointwise()), None, sparsity)


@pytest.mark.parametrize(("bound", "sparsity"), [(-1, None), (np.nan, None), (np.inf, None), (0.1, 0.5)])
def test_a_bad_bound_or_both_options_are_refused(bound, sparsity):
    with pytest.raises(InputError, match="--prune-below"):
        sparsified(load_model(pointwise()), bound, sparsity)
