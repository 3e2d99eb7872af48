"""Skipping zeros, and computing from a .clw file."""

import numpy as np
import pytest
from simulator.cases import (
    assert_counts_are_the_cost_models,
    device,
    integers,
    layer,
    network,
    quantized_layer,
)

import convlower
from convlower import VerificationError, WeightFileError
from convlower.onnx_io.reading import read_graph
from convlower.onnx_io.stored import load_model
from convlower.packing import PackedTensor, WeightTensor, pack
from convlower.packing.weights import conv_weights
from convlower.simulator import simulate

SKIPPING = device(zero_skip=True)
WEIGHTS = integers(4, 3, 3, 3, zeros=0.8)
MODEL = layer((1, 3, 6, 6), WEIGHTS)


def test_only_weights_that_are_not_zero_are_multiplied():
    assert np.signbit(WEIGHTS[WEIGHTS == 0]).any()
    inputs = {"x": integers(1, 3, 6, 6)}
    plain, skipping = (simulate(MODEL, target, inputs=inputs) for target in (device(), SKIPPING))
    assert plain.totals.multiplications == 16 * WEIGHTS.size
    assert skipping.totals.multiplications == 16 * np.count_nonzero(WEIGHTS)
    np.testing.assert_array_equal(skipping.values["y"], plain.values["y"])


@pytest.mark.parametrize("format", [None, "zero_run", "bitmask"])
@pytest.mark.parametrize("zero", [0, 100, [90, 100, 110, 120]])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_quantized_zero_is_the_zero_point(op, zero, format):
    offsets = np.abs(integers(4, 4, 3, 3, zeros=0.7))
    zeros = np.reshape(zero, (-1, 1, 1, 1) if op == "Conv" else (-1, 1, 1))
    model = quantized_layer((1, 4, 6, 6), offsets + zeros, zero, op)
    packed = format and pack(conv_weights(read_graph(load_model(model))), format)
    simulation = simulate(model, SKIPPING, weights=packed)
    assert simulation.totals.multiplications == np.count_nonzero(offsets) * (16 if op == "Conv" else 36)
    assert_counts_are_the_cost_models(simulation, model, SKIPPING)


def test_a_file_from_a_compile_gives_the_same_simulation(tmp_path):
    target = device(zero_skip=True, conv={"kernel": {"max": 3}}, weights={"format": "zero_run"})
    result = convlower.compile(network(zeros=0.8), target)
    (tmp_path / "w.clw").write_bytes(result.packed_weights())
    assert simulate(result.model, target, weights=tmp_path / "w.clw") == simulate(result.model, target)


@pytest.mark.parametrize("target", [device(), SKIPPING])
def test_the_streams_positions_are_what_is_computed_from(target, monkeypatch):
    decode = PackedTensor.nonzeros
    monkeypatch.setattr(PackedTensor, "nonzeros", lambda tensor: (decode(tensor)[0][:-1], decode(tensor)[1][1:]))
    with pytest.raises(VerificationError, match="differs from onnxruntime at Conv 'conv'"):
        simulate(MODEL, target, weights=pack([WeightTensor("w", WEIGHTS)], "zero_run"))


@pytest.mark.parametrize(
    ("tensors", "fault"),
    [
        ({"v": WEIGHTS}, "'w' is missing"),
        ({"w": WEIGHTS, "v": WEIGHTS}, "'v' is the weight of no Conv"),
        ({"w": WEIGHTS[:2]}, r"'w' is float32 \[2, 3, 3, 3\], not float32 \[4, 3, 3, 3\]"),
        ({"w": WEIGHTS.astype(np.float16)}, "'w' is float16"),
        ({"w": WEIGHTS * 2}, "'w' holds other values"),
    ],
)
def test_a_file_of_another_model_is_refused(tensors, fault):
    packed = pack([WeightTensor(name, values) for name, values in tensors.items()], "bitmask")
    with pytest.raises(WeightFileError, match=f"do not belong to this model: tensor {fault}"):
        simulate(MODEL, SKIPPING, weights=packed)


def test_a_file_with_other_zero_points_is_refused():
    weights = np.abs(WEIGHTS).astype(np.uint8)
    packed = pack([WeightTensor("w", weights, np.array(2, np.uint8))], "bitmask")
    with pytest.raises(WeightFileError, match="other zero points"):
        simulate(quantized_layer((1, 3, 6, 6), weights, 1), SKIPPING, weights=packed)
