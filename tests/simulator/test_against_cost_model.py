"""The simulator's counts are the cost model's, and its values are the definition's."""

import sys

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from simulator.cases import (
    assert_counts_are_the_cost_models,
    device,
    integers,
    layer,
    network,
    reference,
)

import convlower
from convlower.packing import WeightTensor, pack
from convlower.profile import Target, builtin_names, load_target
from convlower.simulator import simulate

PRICES = st.sampled_from([0, 0.3, 2])
FORMATS = st.sampled_from([None, "dense", "zero_run", "bitmask"])


@st.composite
def devices(draw):
    sections = {
        "memory": {"element_bytes": draw(st.integers(1, 4)), "bytes_per_cycle": draw(st.sampled_from([None, 0.7, 16]))},
        "ops": {op: {"host": draw(st.booleans())} for op in ("Add", "Reshape", "Slice")},
        "cost": {
            "node_cycles": draw(st.sampled_from([0, 50])),
            "weight_copy_cycles_per_byte": draw(PRICES),
            "host_cycles_per_byte": draw(PRICES),
            "reshape_moves_data": draw(st.booleans()),
        },
    }
    depthwise = draw(st.sampled_from(["one_lane", "channels", "windows", None]))
    if depthwise is None:
        return Target.model_validate({"name": "no array"} | sections)
    lanes = st.integers(1, 9)
    return device(draw(lanes), draw(lanes), depthwise, draw(st.booleans()), draw(st.none() | lanes), **sections)


@st.composite
def convolutions(draw):
    """An input, weights, a bias and attributes."""
    rank, op = draw(st.sampled_from([2, 2, 1])), draw(st.sampled_from(["Conv", "Conv", "ConvTranspose"]))

    def each_axis(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    dense = st.tuples(st.integers(1, 3), st.integers(1, 11), st.integers(1, 11))
    group, group_in, group_out = draw(dense | st.tuples(st.integers(2, 19), st.just(1), st.just(1)))
    sizes, kernel, strides, dilations = each_axis(1, 9), each_axis(1, 4), each_axis(1, 4), each_axis(1, 3)
    pads, span = each_axis(0, 4) + each_axis(0, 4), (np.array(kernel) - 1) * dilations + 1
    attributes = {"op": op, "group": group, "strides": strides, "dilations": dilations, "pads": pads}
    padding = np.add(pads[:rank], pads[rank:])
    if op == "Conv":
        sizes, channels = np.maximum(sizes, span - padding).tolist(), (group * group_out, group_in)
    else:
        assume((np.subtract(sizes, 1) * strides + span > padding).all())
        attributes["output_padding"] = [draw(st.integers(0, stride - 1)) for stride in strides]
        channels = (group * group_in, group_out)
    weights = integers(*channels, *kernel, zeros=draw(st.sampled_from([0.5, 0, 0.9, 1])))
    return integers(draw(st.integers(1, 3)), group * group_in, *sizes), weights, integers(group * group_out), attributes


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(convolutions(), devices(), FORMATS)
def test_any_layer_on_any_device(convolution, target, format):
    x, weights, bias, attributes = convolution
    model = layer(x.shape, weights, bias, **attributes)
    packed = format and pack([WeightTensor("w", weights)], format)
    simulation = simulate(model, target, inputs={"x": x}, weights=packed)
    assert_counts_are_the_cost_models(simulation, model, target)
    np.testing.assert_array_equal(simulation.values["y"], reference(x, weights, bias, **attributes))


@pytest.fixture(scope="module")
def graphs():
    source = network(zeros=0.6)
    return source, convlower.compile(source, "npu", verify=False).model


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(target=devices())
def test_whole_graphs_on_any_device(graphs, target):
    for model in graphs:
        assert_counts_are_the_cost_models(simulate(model, target), model, target)


@pytest.mark.parametrize("name", builtin_names())
def test_a_lowered_graph_costs_what_its_report_says(name):
    result = convlower.compile(network(), name, allow_violations=True, verify=False)
    simulation = simulate(result.model, name, weights=result.packed_weights())
    assert_counts_are_the_cost_models(simulation, result.model, load_target(name))
    for figure in ("compute_cycles", "cycles", "multiplications", "bytes_moved"):
        assert getattr(simulation.totals, figure) == getattr(result.report.after, figure)


def test_the_simulator_uses_nothing_of_the_cost_model():
    modules = [module for name, module in sys.modules.items() if name.startswith("convlower.simulator.")]
    used = [each for module in modules for each in vars(module).values()]
    homes = {getattr(each, "__module__", None) or getattr(each, "__name__", None) for each in used}
    assert "convlower.geometry" in homes
    assert "convlower.cost" not in homes
