"""If, Loop, Scan and sequences whose course is known."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.bodies import Body, branches, by_rate
from support.harness import assert_close, assert_runs_in_integers, lowered, noise, ops, run
from support.net import Net
from support.targets import NPU, target

import convlower
from convlower import ModelError, VerificationError
from convlower.onnx_io import limits, reader
from convlower.onnx_io.control_flow import read_unresolved, resolved, resolver, unrolling
from convlower.onnx_io.stored import load_model
from convlower.report import wording

SHAPE = (1, 2, 6, 6)
YES = np.array(True)
STRAIGHT = target(ops=dict.fromkeys(["If", "Loop", "Scan", "SequenceAt", "SequenceInsert", "SplitToSequence"], False))


def straightened(model):
    """Assert that no control flow is left, and that onnxruntime gets the very same outputs."""
    result = resolved(load_model(model)).model.to_proto()
    assert not [op for op in ops(result) if op in ("If", "Loop", "Scan") or "Sequence" in op]
    feed = noise(model)
    got, want = run(result, feed), run(model, feed)
    assert list(got) == list(want)
    for name in want:
        np.testing.assert_array_equal(got[name], want[name], strict=True)
    return result


def outcomes(model):
    return [(each.resolved, each.reason) for each in resolved(load_model(model)).outcomes]


def ranked(model, *ranks):
    for info, rank in zip(model.graph.output, ranks, strict=True):
        info.type.CopyFrom(helper.make_tensor_type_proto(info.type.tensor_type.elem_type, [None] * rank))
    return model


def repeated(step, trips=3, dtype=np.float32, opset=17, first=lambda net, x: x):
    net = Net(opset, dtype=dtype)
    x, body = first(net, net.input(*SHAPE)), Body("body", net)
    _, go = body.loop_inputs()
    graph = body.graph(body.Identity(go), step(body, body.input(*SHAPE)))
    return ranked(net.model(net.Loop(np.int64(trips), YES, x, body=graph), infer=False), 4)


def large_conv(body, x):
    return body.Conv(x, body.weights(2, 2, 5, 5) / 16, pads=[2] * 4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
def test_a_loop_is_unrolled_and_its_layers_are_lowered_and_compared(dtype, tolerance):
    report = lowered(repeated(large_conv, dtype=dtype), NPU, tolerance=tolerance).report
    assert {f"body_conv1/{trip}" for trip in range(3)} <= {each.layer for each in report.verification.layers}
    assert wording.Remark("control flow", "resolved: 1 Loop") in list(wording.remarks(report))


def test_a_quantized_loop_stays_in_integers():
    def step(body, x):
        weights = body.DequantizeLinear(body.weights(2, 2, 3, 3).astype(np.int8), np.float32(1 / 16))
        return body.rounded(body.Conv(x, weights, pads=[2] * 4, dilations=[2, 2]), 1 / 16)

    model = repeated(step, first=lambda net, x: net.rounded(x, 1 / 32))
    result = lowered(model, target(conv={"dilation": [1]}, ops={"Loop": False}))
    assert_runs_in_integers(result.model)
    assert result.report.verification.quantized


def test_trips_share_their_weights():
    result = straightened(repeated(large_conv))
    assert len({node.input[1] for node in result.graph.node if node.op_type == "Conv"}) == 1
    assert ops(result) == {"Conv": 3, "Constant": 1}


@pytest.mark.parametrize("opset", [9, 11, 13, 21])
@pytest.mark.parametrize(("most", "until", "trips"), [(5, 9, 5), (9, 2, 3), (None, 3, 4), (2**63 - 1, 0, 1)])
def test_a_count_may_follow_from_the_condition(opset, most, until, trips):
    net = Net(opset)
    x, body = net.input(2, 3), Body("body", net)
    (trip, _), state = body.loop_inputs(), body.input(2, 3)
    added = body.Add(state, body.Cast(trip, to=TensorProto.FLOAT))
    graph = body.graph(body.Less(trip, np.int64(until)), added, body.Mul(added, x))
    results = net.Loop("" if most is None else np.int64(most), YES, x, body=graph, outputs=2)
    assert ops(straightened(net.model(*results, infer=False)))["Add"] == trips


def test_carried_values_may_swap_grow_and_pass_through():
    net = Net()
    x, y, body = net.input(2), net.input(2), Body("body", net)
    (_, go), (a, b, c, d) = body.loop_inputs(), (body.input(None) for _ in range(4))
    grown = body.Concat(c, a, axis=0)
    graph = body.graph(*(body.Identity(each) for each in (go, b, a, grown, d, a)))
    straightened(net.model(*net.Loop(np.int64(3), "", x, y, x, y, body=graph, outputs=5), infer=False))


def test_no_trips_leave_the_operands():
    assert ops(straightened(repeated(large_conv, trips=0))) == {"Identity": 1}


def test_loops_and_ifs_nest():
    def outer(body, x):
        inner = Body("inner", body)
        (trip, go), state = inner.loop_inputs(), inner.input(*SHAPE)
        sides = branches(inner, lambda b: b.Neg(state), lambda b: b.Add(state, x))
        graph = inner.graph(inner.Identity(go), inner.If(inner.Equal(trip, "body_in0"), **sides))
        return body.Loop(body.Add("body_in0", np.int64(1)), YES, x, body=graph)

    model = repeated(outer)
    assert ops(straightened(model)) == {"Neg": 3, "Add": 3}
    lowered(model, STRAIGHT)


def test_an_if_on_data_is_copied_for_each_trip():
    def step(body, x):
        sides = branches(body, lambda b: large_conv(b, x), lambda b: b.Neg(x))
        return body.If(body.Greater(body.ReduceMax(x, keepdims=0), 0.0), **sides)

    result = lowered(repeated(step, trips=2), NPU)
    assert (ops(result.model)["If"], ops(result.model)["Loop"]) == (2, 0)
    assert not result.report.verification.uncompared_branches


@pytest.mark.parametrize("seed", range(8))
def test_a_scan_is_unrolled(seed):
    rng, net = np.random.default_rng(seed), Net([11, 17][seed % 2])
    axes, body = rng.integers(-3, 3, 2).tolist(), Body("body", net)
    inputs = [net.input(*np.insert([2, 4], axis % 3, 3).tolist()) for axis in axes]
    state, a, b = (body.input(2, 4) for _ in range(3))
    after = body.Add(body.Mul(state, a), b)
    results = net.Scan(
        net.input(2, 4),
        *inputs,
        body=body.graph(after, body.Neg(after)),
        outputs=2,
        num_scan_inputs=2,
        scan_input_axes=axes,
        scan_input_directions=rng.integers(2, size=2).tolist(),
        scan_output_axes=[int(rng.integers(-3, 3))],
        scan_output_directions=[int(rng.integers(2))],
    )
    straightened(net.model(*results, infer=False))


def test_a_list_that_a_loop_fills_becomes_its_tensors():
    """As PyTorch exports `tensor_split`."""
    net = Net(13)
    x, body = net.input(1, 9, 4), Body("body", net)
    body.inputs = [helper.make_tensor_value_info("trip", TensorProto.INT64, [1])]
    go, bounds = body.input(dtype=bool), net.constant(np.int64([0, 1, 4, 9]))
    body.inputs.append(helper.make_tensor_sequence_value_info("parts", TensorProto.FLOAT, None))
    ends = body.Gather(bounds, "trip"), body.Gather(bounds, body.Add("trip", np.int64(1)))
    graph = body.graph(body.Identity(go), body.SequenceInsert("parts", body.Slice(x, *ends, np.int64([1]))))
    parts = net.Loop(np.int64([3]), YES, net.SequenceEmpty(), body=graph)
    model = ranked(net.model(*(net.SequenceAt(parts, np.int64(at)) for at in (0, -1)), infer=False), 3, 3)
    assert ops(straightened(model))["Slice"] == 2
    assert [value.shape for value in read_unresolved(load_model(model)).outputs] == [(1, 1, 4), (1, 5, 4)]
    assert {each.op for each in convlower.check(model, STRAIGHT)} == {"Loop", "SequenceAt", "SequenceInsert"}
    lowered(model, STRAIGHT)


@pytest.mark.parametrize("new_axis", [0, 1])
@pytest.mark.parametrize(("sizes", "keepdims"), [([], 0), ([], 1), ([np.int64(2)], 1), ([np.int64([2, 2, 2])], 1)])
def test_operators_on_sequences(sizes, keepdims, new_axis):
    net = Net()
    parts = net.SplitToSequence(net.input(3, 6), *sizes, axis=-1, keepdims=keepdims)
    parts = net.SequenceInsert(parts, net.Neg(net.SequenceAt(parts, np.int32(-2))), np.int64(-1))
    parts = net.SequenceErase(net.SequenceErase(net.Identity(parts), np.int64(0)))
    whole = net.ConcatFromSequence(parts, axis=-1, new_axis=new_axis)
    length = net.Cast(net.SequenceLength(net.SequenceConstruct(whole, whole)), to=TensorProto.FLOAT)
    straightened(net.model(whole, length, infer=False))


def test_a_last_part_may_be_short():
    net = Net()
    parts = net.SplitToSequence(net.input(7), np.int64(3))
    straightened(net.model(net.SequenceAt(parts, np.int64(2)), infer=False))


def test_a_sequence_that_is_read_at_run_time_stays():
    net = Net()
    x = net.input(3)
    parts = net.SplitToSequence(x)
    y = net.Add(net.SequenceAt(parts, np.int64(0)), net.SequenceAt(parts, net.ArgMax(x, keepdims=0)))
    assert ops(lowered(net.model(y), NPU).model)["SequenceAt"] == 1


def test_loops_that_cannot_be_unrolled_stay_and_say_why(monkeypatch):
    def negated(body, x):
        return body.Neg(x)

    assert outcomes(repeated(negated, limits.MAX_TRIPS + 1)) == [(False, "it makes more trips than the limit of 1,024")]
    assert outcomes(repeated(lambda body, x: body.RandomNormalLike(x, seed=1.0))) == [
        (False, "it draws random numbers")
    ]
    on_data = repeated(negated)
    on_data.graph.input.append(helper.make_tensor_value_info("trips", TensorProto.INT64, []))
    on_data.graph.node[0].input[0] = "trips"
    remarks = [each.text for each in wording.remarks(convlower.compile(on_data, NPU).report)]
    assert "Loop loop0 is not unrolled: its count is only known at run time" in remarks
    assert "Loop" not in ops(convlower.compile(on_data, NPU, input_values={"trips": 2}).model)
    monkeypatch.setattr(unrolling, "MAX_UNROLLED_NODES", 10)
    assert outcomes(repeated(negated, 5)) == [(True, "")]
    assert outcomes(repeated(negated, 6)) == [(False, "the model's loops would pass the limit of 10 nodes")]
    monkeypatch.setattr(unrolling, "MAX_UNROLLED_BYTES", 100)
    assert outcomes(repeated(negated, 5)) == [(False, "the model's loops would pass the limit of 100 bytes")]


@pytest.mark.parametrize(("condition", "goes_on", "why"), [(YES, True, "more trips"), ("", False, "runtimes differ")])
def test_a_loop_without_a_clear_end_stays(condition, goes_on, why):
    net = Net()
    x, body = net.input(2), Body("body", net)
    body.loop_inputs()
    graph = body.graph(body.Identity(np.array(goes_on)), body.Neg(body.input(2)))
    assert why in outcomes(net.model(net.Loop("", condition, x, body=graph), infer=False))[0][1]


@pytest.mark.parametrize("samples", ["samples", 512], ids=["symbolic", "declared"])
def test_a_branch_that_is_made_for_other_sizes_is_dropped_with_a_warning(samples):
    model, shapes = ranked(by_rate(samples), 2), {"x": (1, 512)}
    feed = {"x": np.random.default_rng(0).standard_normal((1, 512), np.float32), "rate": np.array(16000)}
    result = lowered(model, STRAIGHT, feed, run(by_rate(), feed), input_shapes=shapes)
    assert any("by_rate now always takes its then_branch" in each for each in wording.caveats(result.report))
    assert convlower.verify(model, result.model).passed
    assert convlower.check(model, NPU, input_shapes=shapes) == []


def test_a_model_that_no_branch_fits_is_not_valid():
    with pytest.raises(ModelError, match="MatMul"):
        convlower.compile(by_rate(), NPU, input_shapes={"x": (1, 100)})


def on_flag(otherwise):
    net = Net()
    x, flag = net.input(*SHAPE), net.input(name="flag", dtype=bool)
    sides = branches(net, lambda b: large_conv(b, x), otherwise)
    return ranked(net.model(net.If(flag, **sides), infer=False), 4)


@pytest.mark.parametrize(
    "otherwise",
    [
        lambda b: b.Add("x", np.int64(1)),
        lambda b: b.Neg("nowhere"),
        lambda b: b.Tile("x", np.int64([1, 1, 2**20, 2**20])),
    ],
    ids=["type", "name", "limit"],
)
def test_other_faults_count_unless_the_branch_is_not_taken(otherwise):
    with pytest.raises(ModelError):
        convlower.check(on_flag(otherwise), NPU)
    assert convlower.compile(on_flag(otherwise), STRAIGHT, input_values={"flag": True}).report.verification.passed


def test_a_custom_operator_in_a_branch_that_is_not_taken_does_not_count():
    model = on_flag(lambda b: b.Magic("x", domain="custom"))
    model.opset_import.add(domain="custom", version=1)
    result = convlower.compile(model, NPU, input_values={"flag": True})
    assert [entry.domain for entry in result.model.opset_import] == [""]
    assert convlower.verify(model, result.model).passed


@pytest.mark.parametrize("values", [{}, {"flag": False}])
def test_sizes_that_a_branch_declares_are_not_believed(values):
    model = on_flag(lambda b: b.Neg("x"))
    for each in model.graph.node[0].attribute:
        each.g.output[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [1, 2, 9, 9]))
    (output,) = convlower.compile(model, NPU, input_values=values).model.graph.output
    assert tuple(dim.dim_value for dim in output.type.tensor_type.shape.dim) == SHAPE


def test_branches_may_reuse_names():
    net = Net()
    x = net.input(3)
    for op in ("Neg", "Exp"):
        nodes = [helper.make_node(op, [x], ["t"]), helper.make_node("Add", ["t", "t"], ["u"])]
        body = helper.make_graph(nodes, "body", [], [helper.make_empty_tensor_value_info("u")])
        x = net.If(YES, then_branch=body, else_branch=body)
    straightened(net.model(x, infer=False))


def test_a_split_cuts_inside_what_was_a_loop(tmp_path):
    model = repeated(lambda body, x: body.Tanh(large_conv(body, x)), trips=2)
    profile = target(ops=dict.fromkeys(["Tanh", "Sigmoid", "Loop"], False))
    result = convlower.compile(model, profile, split=tmp_path / "parts")
    assert [part.runs_on for part in result.report.parts] == ["npu", "host"] * 2
    assert convlower.verify(model, tmp_path / "parts").passed
    ((name, want),) = run(model, noise(model)).items()
    assert_close(convlower.load_chain(tmp_path / "parts").run(noise(model))[name], want)


def test_the_simulator_follows_a_loop():
    layers = convlower.simulate(repeated(large_conv), NPU).layers
    assert [each.op for each in layers] == ["Conv"] * 3


def test_verification_catches_a_wrong_count(monkeypatch):
    known = unrolling._known
    monkeypatch.setattr(unrolling, "_known", lambda draft, name, what: known(draft, name, what) - (what == "count"))
    with pytest.raises(VerificationError, match="with its control flow resolved") as caught:
        convlower.compile(repeated(large_conv), NPU)
    assert not caught.value.report.verification.passed


def test_verification_catches_the_wrong_branch(monkeypatch):
    monkeypatch.setattr(resolver, "branch_taken", lambda proto, scope: "else_branch")
    with pytest.raises(VerificationError, match="with its control flow resolved"):
        convlower.compile(on_flag(lambda b: b.Neg("x")), NPU, input_values={"flag": True})


def test_verification_catches_a_dropped_branch_that_can_run(monkeypatch):
    read = reader.Reader._branch

    def doubted(self, body, *rest):
        return ModelError("too small") if body.node[0].op_type == "Neg" else read(self, body, *rest)

    monkeypatch.setattr(reader.Reader, "_branch", doubted)
    data = {"x": np.ones(SHAPE, np.float32), "flag": YES}
    with pytest.raises(VerificationError, match="but onnxruntime runs it"):
        convlower.compile(on_flag(lambda b: b.Neg("x")), NPU, inputs=data)


def test_verification_catches_a_wrong_count_in_a_branch_that_no_sample_takes(monkeypatch):
    loop = repeated(large_conv)
    net = Net()
    x, then = net.input(*SHAPE), onnx.GraphProto(name="then", node=loop.graph.node, output=loop.graph.output)
    then.initializer.extend(loop.graph.initializer)
    never = net.Greater(net.ReduceMax(x, keepdims=0), net.constant(100.0, "high"))
    sides = branches(net, lambda b: b.Neg(x), lambda b: b.Neg(x)) | {"then_branch": then}
    known = unrolling._known
    monkeypatch.setattr(unrolling, "_known", lambda draft, name, what: known(draft, name, what) - (what == "count"))
    with pytest.raises(VerificationError, match="resolved, the model diverges at then_branch"):
        convlower.compile(net.model(net.If(never, **sides), infer=False), NPU)


def test_a_branch_that_stays_reads_a_sequence_from_outside():
    net = Net()
    x, flag = net.input(4, 2), net.input(name="flag", dtype=bool)
    parts = net.SplitToSequence(x)
    sides = branches(net, lambda b: b.SequenceAt(parts, np.int64(1)), lambda b: b.SequenceAt(parts, np.int64(3)))
    assert "SplitToSequence" not in ops(lowered(ranked(net.model(net.If(flag, **sides), infer=False), 2), NPU).model)


@pytest.mark.parametrize("values", [{}, {"mode": 1}])
def test_a_quantized_branch_stays_in_integers(values):
    def layer(body, channels):
        weights = body.DequantizeLinear(body.weights(2, channels, 3, 3).astype(np.int8), np.float32(1 / 16))
        return body.rounded(body.Conv(x, weights, pads=[2] * 4, dilations=[2, 2]), 1 / 16)

    net = Net()
    x, mode = net.rounded(net.input(*SHAPE), 1 / 32), net.input(name="mode", dtype=np.int64)
    y = net.If(net.Equal(mode, np.int64(1)), **branches(net, lambda b: layer(b, 2), lambda b: layer(b, 3)))
    result = convlower.compile(net.model(y, infer=False), target(conv={"dilation": [1]}), input_values=values)
    assert "If" not in ops(result.model) and result.report.verification.quantized
    assert_runs_in_integers(result.model)
