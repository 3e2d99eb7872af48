"""Any graph on a profile with any operators on the host or illegal. CONVLOWER_SEEDS=first:last runs other seeds."""

import numpy as np
import pytest
from lowering.test_random_graphs import TOLERANCES
from lowering.test_random_layers import seeds
from partition.chains import run_parts, sides, split
from support.graphs import KINDS, SWITCH, random_graph
from support.harness import assert_close, noise, run
from support.targets import random_target

import convlower


def hostile_target(rng, model, exact):
    fields = random_target(rng, exact).model_dump(exclude_unset=True, mode="json")
    present = sorted({node.op_type for node in model.graph.node} - {"Conv", "QuantizeLinear", "DequantizeLinear"})
    for op in [*rng.permutation(present)[: rng.integers(1, 4)], rng.choice(["Transpose", "Reshape", "Abs", "Abs"])]:
        fields["ops"][str(op)] = ["host", "unknown", False][rng.integers(3)]
    if rng.random() < 0.3:
        fields["tensor"]["otherwise"], fields["other_windows"] = "host", "host"
    return convlower.Target(**fields)


@pytest.mark.parametrize("kind", KINDS)
def test_no_graph_is_refused_and_each_keeps_its_results(kind):
    shapes = set()
    for seed in seeds(8):
        rng = np.random.default_rng([seed, *kind.encode()])
        model = random_graph(rng, kind)
        profile = hostile_target(rng, model, exact=kind == "qdq")
        try:
            result = split(model, profile, tolerance=TOLERANCES[kind])
            if SWITCH in (feed := noise(model, seed=2024)):
                feed[SWITCH] = -feed[SWITCH]
                got = run_parts(result, feed)
                for name, expected in run(model, feed).items():
                    assert_close(got[name], expected, TOLERANCES[kind])
            on_host = [m for part, m in zip(result.report.parts, result.parts, strict=True) if part.runs_on == "host"]
            own = {node.name: node.op_type for node in model.graph.node}
            for node in (node for part in on_host for node in part.graph.node):
                assert node.op_type == own[node.name] if node.name in own else node.op_type in ("Reshape", "Transpose")
        except Exception as error:
            error.add_note(f"CONVLOWER_SEEDS={seed}:{seed + 1}")
            raise
        shapes.add(sides(result))
    assert any("npu host" in each for each in shapes) and any("host npu" in each for each in shapes)
