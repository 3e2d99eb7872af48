"""Where a model is cut."""

import numpy as np
import pytest
from onnx import helper
from partition.chains import NO_ERF, cuts, operators, run_parts, sides, split
from support.bodies import keep_loops
from support.harness import assert_close, noise, run
from support.net import Net
from support.targets import target

import convlower
from convlower.partition.mincut import SINK, SOURCE, Network
from convlower.rules import GraphPass


def layer(net, x, channels=8, filters=8, **attrs):
    return net.Conv(x, net.weights(filters, channels, 3, 3) / 16, pads=[1] * 4, **attrs)


def start(**options):
    net = Net(**options)
    return net, layer(net, net.input(1, 8, 8, 8), name="first")


@pytest.mark.parametrize("place", ["host", "unknown", False])
def test_what_the_npu_cannot_run_goes_to_the_host_as_it_was(place):
    net, x = start()
    model = net.model(layer(net, net.Erf(net.Relu(x, name="relu"), name="erf"), name="second"))
    result = split(model, target(ops={"Erf": place}, opset=[13]))
    assert sides(result) == "npu host npu"
    assert list(result.parts[1].graph.node) == [model.graph.node[2]]
    assert [part.opset for part in result.report.parts] == [13, 17, 13]
    assert [(cut.tensor, cut.node, cut.readers, cut.part) for cut in result.report.cuts] == [
        ("relu_out", "relu", ["erf"], 0),
        ("erf_out", "erf", ["second"], 1),
    ]
    assert [(each.node, each.op) for each in result.report.host] == [("erf", "Erf")]
    assert result.report.unknown_place == []


def test_a_node_that_a_rewrite_brings_onto_the_npu_stays_there():
    net, x = start()
    wide = net.Conv(x, net.weights(8, 8, 7, 7) / 64, pads=[3] * 4)
    profile = target(ops={"Erf": "host", "HardSwish": "host"}, conv={"kernel": {"max": 3}}, other_windows="host")
    result = split(net.model(net.Erf(net.HardSwish(wide))), profile)
    assert sides(result) == "npu host" and operators(result)[1] == {"Erf"}


def test_a_model_that_needs_no_host_part_and_one_with_nothing_for_the_npu():
    net, x = start()
    assert sides(split(net.model(net.Relu(x)))) == "npu"
    assert sides(split(net.model(net.Relu(x)), target(ops={"Conv": "host"}))) == "host"


def test_cheap_operators_go_where_less_data_crosses():
    net, x = start()
    small = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], name="pool")
    grown = net.Resize(small, "", np.float32([1, 1, 4, 4]))
    smaller = net.Slice(net.Erf(grown), [0], [4], [2], name="crop")
    result = split(net.model(layer(net, net.Relu(smaller))))
    assert cuts(result) == ["pool_out", "crop_out"]
    assert operators(result) == [{"Conv", "MaxPool"}, {"Resize", "Erf", "Slice"}, {"Relu", "Conv"}]


def test_a_tensor_with_two_readers_crosses_once():
    net, x = start()
    most = [net.Erf(net.Slice(x, [at], [at + 6], [1])) for at in (0, 2)]
    assert cuts(split(net.model(*most))) == ["first_out"]


def test_a_cheap_island_is_not_worth_a_part():
    net, x = start()
    assert sides(split(net.model(net.Erf(net.Sigmoid(net.Relu(net.Erf(x))))))) == "npu host"


@pytest.mark.parametrize(
    ("filters", "penalty", "expected"), [(1, None, "npu host"), (8, None, "npu host npu"), (4, 0, "npu host npu")]
)
def test_a_layer_gets_a_part_if_it_is_a_fair_share_or_saves_more_than_the_part_costs(filters, penalty, expected):
    net, x = start()
    for _ in range(3 if penalty is None else 9):
        x = layer(net, x)
    model = net.model(net.conv(net.Erf(x), filters, 8, 1, 1))
    profile = target(ops={"Erf": "host"}, cost={"host_penalty": penalty, "host_cycles_per_byte": 0.1})
    assert sides(split(model, profile)) == expected


def test_parallel_host_operators_share_a_part_and_a_skip_makes_no_cycle():
    net, x = start()
    branches = [layer(net, net.Erf(layer(net, x))), net.Erf(x), net.Erf("x")]
    result = split(net.model(layer(net, net.Sum(x, *branches))))
    assert sides(result) == "npu host npu"
    assert [("x" in part.inputs) for part in result.report.parts] == [True, True, False]


def test_a_move_that_only_the_host_has_does_not_take_its_reader_along():
    net, x = start()
    model = net.model(layer(net, net.Relu(net.Transpose(x, perm=[0, 1, 3, 2]))))
    result = split(model, target(ops={"Transpose": "host", "Slice": False, "Split": False}))
    assert operators(result)[1:] == [{"Transpose"}, {"Relu", "Conv"}]


@pytest.mark.parametrize(("place", "reason"), [("host", "would need Erf"), (False, "would be illegal")])
def test_a_fault_in_what_a_pass_made_is_put_down_to_the_rewrite_of_its_source_node(place, reason):
    @GraphPass
    def respell(graph, device):
        for node in (each for each in graph.nodes if each.op == "Relu"):
            node.op, node.name, node.outputs[0].name = "Erf", "copy", "copy_out"

    net, x = start()
    model = net.model(layer(net, net.Relu(x, name="relu")))
    (moved,) = split(model, target(ops={"Erf": place}), passes=[respell]).report.host
    assert moved.node == "relu" and moved.reason.startswith(f"its rewrite {reason}")


def test_an_einsum_counts_for_all_its_multiplications():
    net, x = start()
    for _ in range(7):
        x = layer(net, x)
    rows = net.Reshape(net.Erf(x), [1, 16, 32])
    assert sides(split(net.model(net.Einsum(rows, net.weights(32, 32), equation="bij,jk->bik")))) == "npu host npu"


def test_outputs_in_the_middle_and_shared_weights():
    net = Net()
    weights = net.constant(net.weights(4, 4, 1, 1), name="shared")
    first = net.Conv(net.input(1, 4, 6, 6), weights)
    middle = net.Erf(net.Mul(first, net.ReduceMean(weights, axes=[0], keepdims=0)))
    model = net.model(net.Conv(middle, weights), first, middle, "x", middle)
    model.graph.output.append(helper.make_tensor_value_info("shared", 1, [4, 4, 1, 1]))
    result = split(model)
    assert sides(result) == "npu host npu" and "shared" not in cuts(result)
    assert result.chain.manifest.outputs == [info.name for info in model.graph.output]


def test_a_tensor_does_not_cross_only_to_be_measured():
    net, x = start()
    pooled = net.GlobalAveragePool(x, name="pool")
    result = split(
        net.model(net.Expand(net.Erf(pooled), net.Shape(x)), net.Reshape(net.Erf(pooled), net.Shape(pooled)))
    )
    assert cuts(result) == ["pool_out"] and "Shape" in operators(result)[1]


def test_sizes_that_depend_on_data_stay_on_the_host():
    net, x = start()
    rows = net.Cast(net.Transpose(net.NonZero(net.Relu(x))), to=1)
    result = split(net.model(net.MatMul(rows, net.weights(4, 512))), target(ops={"NonZero": "host"}))
    assert sides(result) == "npu host" and "MatMul" in operators(result)[1]


def test_symbolic_sizes_are_pinned_kept_or_asked_for():
    net = Net()
    model = net.model(layer(net, net.Erf(layer(net, net.input("batch", 8, "h", "w")))))
    assert split(model, feed={"x": np.ones((1, 8, 5, 6), np.float32)}).report.cuts[0].shape == [1, 8, -1, -1]
    assert split(model, feed=noise(model, symbolic=2), profile=target(ops={"Erf": "host"}, tensor={}),
                 input_shapes={"x": (2, 8, 2, 2)}).report.cuts[0].shape == [2, 8, 2, 2]  # fmt: skip
    with pytest.raises(convlower.InputError, match="--input-shape"):
        convlower.compile(model, target(tensor={"symbolic_inputs": False}), split=True)


def test_an_input_with_a_default_may_be_fed_or_left_out():
    net, x = start()
    gain = net.input(1, name="gain")
    net.constant(np.float32([2]), name="gain")
    model = net.model(net.Mul(net.Erf(net.Mul(x, gain)), gain))
    result = split(model)
    assert result.chain.manifest.optional_inputs == ["gain"]
    feed = {"x": noise(model)["x"]}
    result = convlower.compile(model, NO_ERF, split=True, inputs=feed)
    assert_close(*result.chain.run(feed).values(), *run(model, feed).values())


@pytest.mark.parametrize("layout", ["same-bytes", "frames"])
def test_the_host_reshapes_what_the_npu_cannot_hold(layout):
    net = Net()
    x = net.input(1, 2, 3, 4, 4)
    first = net.Conv(x, net.weights(2, 2, 3, 1, 1) / 4, pads=[1, 0, 0, 1, 0, 0], name="first")
    erf = net.Erf(net.Add(first, x), name="erf")
    last = net.conv(erf, 2, 2, 2, 1, 1, name="last")
    result = split(net.model(net.Erf(net.Mul(last, last), name="y"), net.Erf(x, name="z")), io_layout=layout)
    assert sides(result) == "npu host npu host"
    assert set(result.chain.manifest.io) == {"x"}
    assert all(len(cut.shape) == 4 for cut in result.report.cuts)
    assert "erf" in [node.name for node in result.parts[1].graph.node]


@pytest.mark.parametrize("quantized", [False, True])
def test_a_layout_does_the_reshapes_that_a_rewrite_needs_at_the_edges(quantized):
    net = Net()
    x = net.input(1, 4, 20)
    x = net.rounded(x, 1 / 16) if quantized else x
    for index in range(4):
        x = quantized_layer(net, x, 3) if quantized else net.Conv(x, net.weights(4, 4, 3) / 8)
        if index == 1:
            x = net.rounded(net.Erf(x), 1 / 64) if quantized else net.Erf(x)
    model = net.model(x)
    result = split(model, target(ops={"Erf": "host", "Reshape": "host"}), inputs=noise(model))
    assert sides(result) == "npu host npu" and "Conv" not in operators(result)[1]
    assert set(result.chain.manifest.io) == {"x", x}


def test_frames_are_passed_where_the_default_layout_needs_a_move_on_the_host():
    net = Net()
    model = net.model(net.Erf(net.Conv(net.input(1, 8, 4, 4, 4), net.weights(8, 8, 3, 1, 1) / 16)))
    on_channels = {op: {"npu_if": {"axes": [1]}} for op in ("Slice", "Split", "Concat")}
    result = split(model, target(ops=dict.fromkeys(["Erf", "Transpose", "Reshape"], "host") | on_channels))
    assert sides(result) == "npu host" and result.chain.manifest.io["x"].shape == (1, 32, 4, 4)


def test_a_custom_operator_and_what_is_unknown_behind_it_go_to_the_host():
    net, x = start()
    model = net.model(layer(net, layer(net, net.node("Mine", x, domain="own"))), infer=False)
    model.opset_import.add(domain="own", version=1)
    result = convlower.compile(model, NO_ERF, split=True, verify=False)
    assert operators(result) == [{"Conv"}, {"Mine", "Conv"}]
    model.graph.value_info.append(helper.make_tensor_value_info("mine1_out", 1, [1, 8, 8, 8]))
    assert sides(convlower.compile(model, NO_ERF, split=True, verify=False)) == "npu host npu"


def test_lossy_pruning_and_an_old_opset_reach_every_part():
    net, x = start(opset=9)
    model = net.model(layer(net, net.Erf(net.Clip(x, min=-1.0, max=1.0))))
    result = convlower.compile(model, NO_ERF, split=True, sparsity=0.5)
    assert [part.opset for part in result.report.parts] == [11, 9, 11]
    assert [layer.sparsity for layer in result.report.layers if layer.op == "Conv"] == [0.5, 0.5]


def test_a_body_on_the_host_reads_tensors_of_the_npu(monkeypatch):
    keep_loops(monkeypatch)
    net = Net()
    x = net.conv(net.input(1, 2, 3, 4, 4), 2, 2, 1, 1, 1, name="first")
    info = helper.make_tensor_value_info
    nodes = [helper.make_node("Add", ["sum", x], ["next"]), helper.make_node("Identity", ["go"], ["on"])]
    carried = [info("go", 9, []), info("sum", 1, [1, 2, 3, 4, 4])]
    body = helper.make_graph(
        nodes, "body", [info("i", 7, []), *carried], [info("on", 9, []), info("next", 1, [1, 2, 3, 4, 4])]
    )
    looped = net.Loop(np.int64(3), np.array(True), net.constant(np.zeros((1, 2, 3, 4, 4))), body=body)
    model = net.model(net.conv(looped, 2, 2, 1, 1, 1))
    model.graph.output[0].CopyFrom(info(model.graph.output[0].name, 1, [1, 2, 3, 4, 4]))
    result = split(model, target(ops={"Loop": "host"}))
    assert sides(result) == "npu host npu" and cuts(result)[0] == x


def quantized_layer(net, x, *kernel):
    weights = net.DequantizeLinear(net.weights(4, 4, *(kernel or (1, 1))).astype(np.int8), 1 / 4, np.int8(0))
    return net.rounded(net.Conv(x, weights), 1 / 8)


def test_a_quantized_model_is_cut_at_its_integers():
    net = Net()
    x = quantized_layer(net, net.rounded(net.input(1, 4, 6, 6), 1 / 16))
    model = net.model(net.rounded(net.Add(quantized_layer(net, net.rounded(net.Erf(x), 1 / 64)), x), 1 / 8), x)
    result = split(model, tolerance=0)
    assert [cut.dtype for cut in result.report.cuts] == ["int8", "int8"]
    assert [node.op_type for node in result.parts[1].graph.node] == ["DequantizeLinear", "Erf", "QuantizeLinear"]
    assert [each.op for each in result.report.host] == ["Erf"] and result.report.verification.quantized


def test_host_parts_keep_operators_that_the_compiler_would_respell():
    net = Net()
    scale, zero = net.constant(np.float32(1 / 8)), net.constant(np.uint8(128))
    x = net.QuantizeLinear(net.input(1, 4, 8, 8), scale, zero)
    for size in (1, 3):
        weights = net.weights(4, 4, size, size).astype(np.int8)
        x = net.QLinearConv(x, scale, zero, weights, np.float32(1 / 16), np.int8(0), scale, zero)
    profile = target(ops={"Conv": {"npu_if": {"input[1].size": {"max": 16}}}, "Slice": False, "Split": False})
    result = convlower.compile(net.model(net.DequantizeLinear(x, scale, zero)), profile, split=True, optimize=False)
    assert sides(result) == "npu host" and operators(result)[1] == {"QLinearConv", "DequantizeLinear"}


def detector(gain, rounded=lambda net, x, scale: x):
    net, x = start()
    boxes = rounded(net, net.Mul(net.Sigmoid(layer(net, x)), float(gain), name="boxes"), gain / 127)
    scores = rounded(net, net.Sigmoid(layer(net, x), name="scores"), 1 / 127)
    return net.model(net.Relu(rounded(net, net.Concat(boxes, scores, axis=1, name="join"), gain / 127)))


@pytest.mark.parametrize(
    ("gain", "device", "expected"),
    [
        (40, {}, ["boxes_out", "scores_out"]),
        (25, {}, []),
        (640, {"memory": {"element_bytes": 2}}, []),
        (640, {"float_type": "float16"}, []),
        (640, {"dtypes": ["int8", "float32"]}, []),
    ],
)
def test_in_8_bits_unlike_ranges_are_joined_on_the_host(gain, device, expected):
    result = split(detector(gain), target(**device))
    assert cuts(result) == expected
    assert not expected or "scores_out would span" in result.report.host[0].reason


def test_ranges_are_those_of_the_users_data():
    net = Net()
    model = net.model(net.Concat(*(layer(net, net.input(1, 8, 4, 4)) for _ in range(2)), axis=1))
    assert sides(split(model)) == "npu"
    assert sides(split(model, inputs=noise(model) | {"x": noise(model)["x"] * 500})) == "npu host"


def test_a_join_that_a_layer_reads_gains_nothing_by_a_cut():
    net, x = start()
    assert sides(split(net.model(layer(net, net.Concat(net.Mul(x, 640.0), x, axis=1), channels=16)))) == "npu"


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize(("gain", "joins"), [(640, ["join"]), (4, [])])
def test_a_source_that_is_already_quantized_too_coarsely_is_told_so(gain, joins, in_parts):
    report = convlower.compile(detector(gain, Net.rounded), NO_ERF, split=in_parts, verify=False).report
    assert [each.node for each in report.coarse_joins] == joins


def pyramid():
    net = Net()
    x = net.Mul(net.input(1, 8, 8, 8), 0.5, name="scaled")
    fine = net.Relu(layer(net, x), name="fine")
    coarse = layer(net, fine, name="coarse")
    return net.model(net.Sigmoid(layer(net, net.Add(fine, coarse, name="sum")), name="y"))


@pytest.mark.parametrize(
    ("names", "expected", "tensors"),
    [
        (["fine_out"], "npu host", ["fine_out"]),
        (["sum"], "npu host", ["sum_out"]),
        (["fine", "coarse"], "npu host", ["fine_out", "coarse_out"]),
        (["fine", "sum"], "npu host", ["fine_out", "sum_out"]),
        (["scaled", "sum"], "host npu host", ["scaled_out", "sum_out"]),
        (["y"], "npu", []),
    ],
)
def test_named_cuts_override_the_choice(names, expected, tensors):
    result = split(pyramid(), cut_at=names)
    assert (sides(result), cuts(result)) == (expected, tensors)


def test_a_named_cut_in_a_quantized_model_moves_to_the_integers():
    net = Net()
    x = quantized_layer(net, net.rounded(net.input(1, 4, 6, 6), 1 / 16))
    model = net.model(quantized_layer(net, x))
    for name in ("conv3", x):
        assert cuts(split(model, cut_at=name)) == ["quantizelinear4_out"]


@pytest.mark.parametrize(
    ("name", "message"), [("coarze", "did you mean 'coarse'"), ("x", "is an input"), ("y", "host on both sides")]
)
def test_a_cut_that_cannot_be_made_is_refused(name, message):
    with pytest.raises(convlower.InputError, match=message):
        convlower.compile(pyramid(), target(ops={"Sigmoid": "host", "Tanh": False}), split=True, cut_at=[name])


def test_budgets_are_of_the_whole_chain():
    net, x = start()
    model = net.model(layer(net, net.Erf(x)))
    profile = target(ops={"Erf": "host"}, array={"input_lanes": 8, "output_lanes": 8})
    report = split(model, profile).report
    exact = {
        "max_nodes": 3,
        "max_weight_bytes": 2 * 8 * 8 * 9 * 4,
        "max_cycles": report.after.cycles,
        "max_host_ops": 1,
    }
    assert report.after.cycles > sum(part.figures.cycles for part in report.parts if part.runs_on == "npu")
    convlower.compile(model, profile, split=True, verify=False, **exact)
    for budget, figure in exact.items():
        with pytest.raises(convlower.BudgetError) as caught:
            convlower.compile(model, profile, split=True, **{budget: figure - 1})
        assert caught.value.report.status == "over_budget"


def test_a_split_is_offered_only_where_it_helps():
    net, x = start()
    model = net.model(net.Erf(x))
    with pytest.raises(convlower.NotLegalError, match="--split"):
        convlower.compile(model, target(ops={"Erf": False}))
    for in_parts in (False, True):
        with pytest.raises(convlower.NotLegalError, match="total_weight_bytes") as caught:
            convlower.compile(model, target(ops={"Erf": False}, memory={"total_weight_bytes": 99}), split=in_parts)
        assert "--split" not in str(caught.value)


def test_a_node_that_the_targets_opset_lacks_goes_to_the_host():
    net, x = start()
    result = split(net.model(net.Trilu(x)), target(opset=[13]))
    assert operators(result) == [{"Conv"}, {"Trilu"}]


def test_nodes_without_names_and_with_the_same():
    net, x = start()
    model = net.model(layer(net, net.Erf(net.Erf(x))))
    for node, name in zip(model.graph.node, ["same", "same", "", "same"], strict=True):
        node.name = name
    result = convlower.compile(model, NO_ERF, split=True)
    assert [each.node for each in result.report.host] == ["same_v2", "Erf_erf2_out"]
    assert run_parts(result, noise(model)).keys() == {"conv3_out"}


def test_the_minimum_cut_is_the_least_of_all():
    for rng in map(np.random.default_rng, range(20)):
        vertices, capacities, network = [SOURCE, *range(4), SINK], rng.integers(6, size=(6, 6)), Network()
        for (tail, head), capacity in np.ndenumerate(capacities):
            network.connect(vertices[tail], vertices[head], int(capacity))
        first, last = network.cut()
        every = [np.array([True, *(bool(bits >> i & 1) for i in range(4)), False]) for bits in range(16)]
        least = min(capacities[side][:, ~side].sum() for side in every)
        for side in (np.array([v in first for v in vertices]), np.array([v not in last for v in vertices])):
            assert capacities[side][:, ~side].sum() == least


def test_rounding_to_float16_at_a_cut_is_no_fault():
    net = Net(dtype=np.float16)
    lifted = net.Add(net.conv(net.input(1, 2, 4, 4), 2, 2, 1, 1), 1000.0, name="lifted")
    model = net.model(net.Sub(lifted, 1000.0))
    result = convlower.compile(model, NO_ERF, split=True, cut_at="lifted")
    assert result.report.verification.outputs[0].excused


def test_a_sequence_never_crosses_a_cut():
    net, x = start()
    where = net.Cast(net.Sign(net.ReduceMax(x, keepdims=0)), to=7)
    longer = net.SequenceInsert(net.SplitToSequence(x, axis=1), net.Slice(x, [0], [1], [1]), where)
    model = net.model(layer(net, net.ConcatFromSequence(longer, axis=1), channels=9))
    assert cuts(split(model, target(ops={"SequenceInsert": "host"}))) == ["first_out"]


def test_roundings_that_the_npu_refuses_take_their_readers_along():
    net = Net()
    model = net.model(quantized_layer(net, net.rounded(net.input(1, 4, 6, 6), 1 / 16)))
    assert sides(split(model, target(ops={"DequantizeLinear": False}))) == "host"
