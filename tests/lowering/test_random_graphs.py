"""Any graph on any profile, against its source. CONVLOWER_SEEDS=first:last runs other seeds."""

import numpy as np
import onnx
import pytest
from lowering.test_random_layers import seeds
from support.graphs import KINDS, SWITCH, random_graph
from support.harness import assert_close, lowered, noise, run, run_lowered
from support.targets import random_target

import convlower
from convlower.profile import builtin_names

TOLERANCES = {"float32": 2e-5, "float16": 5e-3, "qdq": 0}


def check(model, target, tolerance, twice):
    """On inputs that the compile never saw, and through both branches of each If."""
    feed = noise(model, seed=2024)
    result = lowered(model, target, feed, tolerance=tolerance, twice=twice)
    if SWITCH in feed:
        feed[SWITCH] = -feed[SWITCH]
        got = run_lowered(result, feed)
        for name, expected in run(model, feed).items():
            assert_close(got[name], expected, tolerance)


@pytest.mark.parametrize(("profiles", "count"), [("built-in", 14), ("random", 9)])
@pytest.mark.parametrize("kind", KINDS)
def test_graphs_keep_their_results_and_most_compile(kind, profiles, count):
    refusals, tried = {}, seeds(count)
    for seed in tried:
        rng = np.random.default_rng([seed, *kind.encode(), *profiles.encode()])
        model = random_graph(rng, kind)
        target = random_target(rng, exact=kind == "qdq") if profiles == "random" else str(rng.choice(builtin_names()))
        try:
            check(model, target, TOLERANCES[kind], twice=seed % 4 == 0)
        except convlower.NotLegalError as refusal:
            refusals[seed] = str(refusal)
        except Exception as error:
            error.add_note(f"CONVLOWER_SEEDS={seed}:{seed + 1}")
            raise
    assert len(refusals) <= len(tried) / 3, refusals


def test_the_graphs_are_valid_and_varied():
    models = [random_graph(np.random.default_rng(seed), KINDS[seed % 3]) for seed in range(60)]
    for model in models:
        onnx.checker.check_model(model, full_check=True)
    operators = {node.op_type for model in models for node in model.graph.node}
    assert operators >= {"Transpose", "Reshape", "Slice", "Pad", "Concat", "Split", "Resize", "If", "ConvTranspose"}
    assert operators >= {"ReduceMean", "MaxPool", "Add", "BatchNormalization", "InstanceNormalization"}
    assert {len(model.graph.input[0].type.tensor_type.shape.dim) for model in models} == {3, 4, 5}
    assert max(len(model.graph.output) for model in models) > 2


def test_a_seed_gives_one_graph():
    assert random_graph(np.random.default_rng(5), "qdq") == random_graph(np.random.default_rng(5), "qdq")
