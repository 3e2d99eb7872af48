"""Any layer on any profile, against a float64 reference. CONVLOWER_SEEDS=first:last runs other seeds."""

import os

import numpy as np
import onnx
import pytest
from support.harness import assert_close, assert_runs_in_integers, lowered, run_lowered
from support.layers import random_layer
from support.targets import random_target

import convlower
from convlower.profile import Limit, builtin_names


def seeds(count):
    return range(*map(int, os.environ.get("CONVLOWER_SEEDS", f"0:{count}").split(":")))


def check(case, target, twice):
    want = {case.model.graph.output[0].name: case.y}
    return lowered(case.model, target, {"x": case.x}, want, 0 if case.exact else 1e-5, twice)


@pytest.mark.parametrize("seed", seeds(160))
def test_float_layer_on_a_random_profile(seed):
    rng = np.random.default_rng([1, seed])
    check(random_layer(rng), random_target(rng), twice=seed % 4 == 0)


@pytest.mark.parametrize("seed", seeds(70))
def test_quantized_layer_stays_exact_and_in_integers(seed):
    rng = np.random.default_rng([2, seed])
    case, target = random_layer(rng, quantized=True), random_target(rng, exact=True)
    if any(tensor.data_type == onnx.TensorProto.INT16 for tensor in case.model.graph.initializer):
        target = target.model_copy(update={"opset": Limit()})  # No opset below 21 has 16-bit QDQ.
    result = check(case, target, twice=seed % 4 == 0)
    assert_runs_in_integers(result.model)
    assert not any(layer.calibrated for layer in result.report.layers)


@pytest.mark.parametrize("name", builtin_names())
@pytest.mark.parametrize("seed", seeds(8))
def test_float_layer_on_a_built_in_profile(name, seed):
    case, target = random_layer(np.random.default_rng([3, seed, *name.encode()])), convlower.load_target(name)
    check(case, target, twice=False)


@pytest.mark.parametrize("form", ["slices", "channels", "batch"])
@pytest.mark.parametrize("layout", ["same-bytes", "frames"])
@pytest.mark.parametrize("seed", seeds(4))
def test_each_conv3d_form_and_io_layout(form, layout, seed):
    rng = np.random.default_rng([4, seed])
    case = next(each for each in iter(lambda: random_layer(rng, ["Conv"]), None) if each.x.ndim == 5)
    target = convlower.Target(name="batched", tensor={"rank": {"max": 4}}, ops={"Slice": {"step": [1]}})
    result = convlower.compile(case.model, target, conv3d=form, io_layout=layout)
    assert_close(*run_lowered(result, {"x": case.x}).values(), case.y, tolerance=0)
