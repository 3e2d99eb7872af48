"""Where each operator runs, and that rewrites keep to the NPU."""

import re
from functools import reduce

import numpy as np
import pytest
from lowering.test_control_flow import with_if
from support.harness import lowered, ops
from support.net import Net
from support.targets import NPU, target

import convlower
from convlower.report import wording
from convlower.report.html import render_html

MAP, CLIP = (1, 8, 4, 6), (1, 2, 4, 4, 6)


def single(build, shape=MAP, opset=17):
    net = Net(opset)
    return net.model(build(net, net.input(*shape)))


def on_host(model, profile):
    return [each.op for each in convlower.place(model, profile).host]


def resized(scales, **attrs):
    return lambda net, x: net.Resize(x, "", np.float32([1, 1, *scales]), **attrs)


def rows(net, x):
    return net.Reshape(x, [1, -1])


CONDITIONS = [  # The conditions, a node that meets them, and one that does not.
    ({"mode": ["nearest"]}, resized([2, 2]), resized([2, 2], mode="linear")),
    ({"mode": {"none_of": ["cubic"]}}, resized([2, 2], mode="linear"), resized([2, 2], mode="cubic")),
    ({"scale[-1]": {"multiple_of": 1}}, resized([1.5, 3]), resized([3, 1.5])),
    ({"scale[2]": {"same_as": "scale[3]"}}, resized([2, 2]), resized([2, 1])),
    ({"axes": [-1]}, lambda net, x: net.Softmax(x), lambda net, x: net.Softmax(x, axis=1)),
    ({"axes": [2, 3]}, lambda net, x: net.ReduceMean(x, axes=[-1, 2]), lambda net, x: net.ReduceMean(x)),
    ({"axes": {"min": 2}}, lambda n, x: n.Pad(x, [0, 0, 1, 0] * 2), lambda n, x: n.Pad(x, [0, 1, 1, 0] * 2)),
    ({"axis_size": {"max": 6}}, lambda n, x: n.ReduceMax(x, axes=[3]), lambda n, x: n.ReduceMax(x, axes=[2, 3])),
    (
        {"value": [0]},
        lambda n, x: n.Pad(x, [0, 0, 1, 0] * 2),
        lambda n, x: n.Pad(x, [0, 0, 1, 0] * 2, n.ReduceMin(x, keepdims=0)),
    ),
    ({"axes": [-1]}, lambda n, x: n.Unsqueeze(rows(n, x), [2]), lambda n, x: n.Unsqueeze(rows(n, x), [0])),
    ({"input[1].value": [2, 0.5]}, lambda net, x: net.Pow(x, 2.0), lambda net, x: net.Pow(x, 1.5)),
    ({"input[1].constant": True}, lambda net, x: net.Div(x, 2.0), lambda net, x: net.Div(x, x)),
    ({"computed_inputs": [1]}, lambda net, x: net.Div(2.0, x), lambda net, x: net.Div(x, x)),
    ({"input_count": {"max": 2}}, lambda net, x: net.Max(x, x), lambda net, x: net.Max(x, x, x)),
    ({"broadcast": ["none", "channel"]}, lambda n, x: n.Add(x, np.ones((8, 1, 1))), lambda n, x: n.Add(x, np.ones(6))),
    (
        {"broadcast": ["none", "plane"]},
        lambda n, x: n.Add(x, np.ones((4, 6))),
        lambda n, x: n.Add(x, np.ones((8, 1, 6))),
    ),
    ({"inputs.rank": {"min": 1}}, lambda net, x: net.Mul(x, np.ones(1)), lambda net, x: net.Mul(x, 2.0)),
    ({"output.type": ["float16"]}, lambda net, x: net.Cast(x, to=10), lambda net, x: net.Cast(x, to=6)),
    ({"input.type": ["int8"]}, lambda net, x: net.Sigmoid(net.rounded(x, 0.1)), lambda net, x: net.Sigmoid(x)),
    ({"output.shape[1]": {"max": 8}}, lambda n, x: n.Concat(x, x, axis=2), lambda n, x: n.Concat(x, x, axis=1)),
    ({"output.positions": {"max": 24}}, lambda n, x: n.Concat(x, x, axis=1), lambda n, x: n.Concat(x, x, axis=2)),
    ({"output.size": {"max": 384}}, lambda n, x: n.Concat(x, x, axis=1), lambda n, x: n.Concat(x, x, x, axis=1)),
    (
        [{"alpha": {"max": 0.1}}, {"alpha": [0.5]}],
        lambda n, x: n.LeakyRelu(x, alpha=0.5),
        lambda n, x: n.LeakyRelu(x, alpha=0.25),
    ),
    ({"defaults": {"none_of": ["alpha"]}}, lambda net, x: net.Elu(x, alpha=1.0), lambda net, x: net.Elu(x)),
    (
        {"input.maker": ["Softmax"]},
        lambda net, x: net.Exp(net.Mul(2.0, net.Relu(net.Softmax(x)))),
        lambda net, x: net.Exp(net.Mul(net.Softmax(x), x)),
    ),
    ({"input.producer": ["Relu"]}, lambda net, x: net.Exp(net.Relu(x)), lambda net, x: net.Exp(x)),
    ({"alpha": [0.1]}, lambda net, x: net.LeakyRelu(x, alpha=0.1), lambda net, x: net.LeakyRelu(x)),
]


@pytest.mark.parametrize("conditions, meeting, missing", CONDITIONS, ids=[str(each[0]) for each in CONDITIONS])
def test_a_condition_sends_to_the_host_or_forbids(conditions, meeting, missing):
    good, bad = single(meeting), single(missing)
    op = bad.graph.node[-1].op_type
    soft, hard = (target(ops={op: {key: conditions}}) for key in ("npu_if", "legal_if"))
    assert (on_host(good, soft), on_host(bad, soft), convlower.check(bad, soft)) == ([], [op], [])
    assert convlower.check(good, hard) == [] and {each.op for each in convlower.check(bad, hard)} == {op}
    assert on_host(bad, hard) == []


def test_a_symbolic_size_meets_no_condition():
    model = single(lambda net, x: net.Erf(x), (1, 8, "H", 6))
    assert on_host(model, target(ops={"Erf": {"npu_if": {"input.shape[2]": {"max": 100}}}})) == ["Erf"]
    with pytest.raises(convlower.InputError, match="--input-shape"):
        convlower.compile(model, target(ops={"Erf": {"legal_if": {"input.size": {"max": 100}}}}))


@pytest.mark.parametrize(
    "conditions, cause",
    [
        ({"mod": ["a"]}, "did you mean 'mode'"),
        ({"input.sise": [1]}, "did you mean 'size'"),
        ({"a b": [1]}, "expected an"),
    ],
)
def test_a_misspelt_quantity_is_refused(conditions, cause):
    with pytest.raises(ValueError, match=cause):
        target(ops={"Resize": {"npu_if": conditions}})


def test_the_report_and_its_words_name_what_is_on_the_host():
    model = single(lambda net, x: net.Sin(net.Erf(net.Relu(net.rounded(x, 0.1)), name="erf"), name="sin"))
    report = lowered(model, target(other_ops="host", ops={"Relu": True, "Sin": "unknown"})).report
    assert report.to_dict()["host"] == [{"node": "erf", "op": "Erf", "reason": "the NPU has no Erf"}]
    assert [each.node for each in report.unknown_place] == ["sin"]
    assert wording.verdict(report)[0].endswith("1 operator on the host, 1 operator of unknown placement")
    assert "1 Erf: the NPU has no Erf" in render_html(report, "m")
    assert wording.verdict(lowered(model, target()).report)[0].endswith("wholly on the NPU")


def test_the_budget_on_host_operators():
    model, profile = single(lambda net, x: net.Sin(net.Erf(x))), target(ops={"Erf": "host", "Sin": "unknown"})
    convlower.compile(model, profile, max_host_ops=2)
    with pytest.raises(convlower.BudgetError, match="2 operators on the host, and --max-host-ops is 1"):
        convlower.compile(model, profile, max_host_ops=1)


def test_windows_and_tensors_can_fall_back_to_the_host_and_are_then_brought_back():
    model = single(lambda net, x: net.Relu(net.conv(x, 2, 2, 3, 3, 3)), CLIP)
    profile = target(other_windows="host", tensor={"rank": {"max": 4}, "otherwise": "host"})
    assert (convlower.check(model, profile), on_host(model, profile)) == ([], ["Conv", "Relu"])
    assert lowered(model, profile).report.host == []


def test_a_host_operator_is_rewritten_only_where_that_pays():
    model = single(lambda net, x: net.HardSwish(x))
    assert lowered(model, target(ops={"HardSwish": "host"})).report.host == []
    free_host = {"host_penalty": 0, "host_cycles_per_byte": 0}
    for profile, optimize in [
        (target(ops={"HardSwish": "host"}), False),
        (target(ops={"HardSwish": "host", "Mul": "host"}), True),
        (target(ops={"HardSwish": "host"}, cost=free_host), True),
    ]:
        assert ops(lowered(model, profile, optimize=optimize).model) == {"HardSwish": 1}


def test_so_is_a_window():
    model = single(lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4))
    counting = {"AveragePool": {"npu_if": [{"count_include_pad": [1]}, {"pads": [0]}]}}
    assert on_host(model, target(ops=counting)) == ["AveragePool"]
    assert lowered(model, target(ops=counting)).report.host == []
    free_host = target(ops=counting, cost={"host_penalty": 0, "host_cycles_per_byte": 0})
    assert ops(lowered(model, free_host).model) == {"AveragePool": 1}


def test_no_gain_in_cycles_moves_work_to_the_host():
    model = single(lambda net, x: net.conv(x, 1, 1, 9, 9, pads=[4] * 4), (1, 1, 64, 64))
    array = {"input_lanes": 16, "output_lanes": 16}
    assert ops(lowered(model, target(array=array)).model) != {"Conv": 1}
    only_conv = target(array=array, other_ops="host", cost={"host_penalty": 0, "host_cycles_per_byte": 0})
    assert lowered(model, only_conv).report.host == []


@pytest.mark.parametrize("stride, wanted", [(2, 1), (3, 0)])
def test_a_move_takes_a_spelling_that_the_npu_has(stride, wanted):
    model = single(lambda net, x: net.ConvTranspose(x, net.weights(8, 2, stride, stride), strides=[stride] * 2))
    result = lowered(model, target(ops={"DepthToSpace": {"npu_if": {"blocksize": [2]}}, "Transpose": "host"}))
    assert (ops(result.model)["DepthToSpace"], result.report.host) == (wanted, [])


def test_frames_are_joined_for_an_operator_on_the_host():
    model = single(lambda net, x: net.Erf(net.conv(x, 2, 2, 2, 1, 3)), CLIP)
    assert ops(lowered(model, target(), conv3d="slices").model)["Erf"] == 3
    assert ops(lowered(model, target(ops={"Erf": "host"}), conv3d="slices").model)["Erf"] == 1


def test_a_host_operator_is_never_multiplied():
    model = single(lambda net, x: net.GridSample(x, net.input(4, 3, 3, 2)), (4, 2, 5, 5))
    assert ops(lowered(model, target()).model)["GridSample"] == 4
    with pytest.raises(convlower.NotLegalError, match="several GridSample on the host"):
        convlower.compile(model, target(ops={"GridSample": "host"}))


def test_the_body_of_a_host_branch_is_left_alone():
    model, profile = with_if(), target(conv={"kernel": [3]}, ops={"If": "host"})
    assert (convlower.check(model, profile), on_host(model, profile)) == ([], ["If"])
    (branching,) = convlower.compile(model, profile).model.graph.node
    assert [len(each.g.node) for each in branching.attribute] == [1, 1]


def test_sizes_that_are_not_known():
    by_data = single(lambda net, x: net.NonZero(x))
    assert on_host(by_data, target(tensor={"unknown_sizes": "host"})) == ["NonZero"]
    assert [each.limit for each in convlower.check(by_data, target(tensor={"unknown_sizes": False}))] == [
        "tensor.unknown_sizes"
    ]
    with pytest.raises(convlower.InputError, match=r"of x with --input-shape\n.*tensor\.symbolic_inputs"):
        convlower.compile(single(lambda net, x: net.Relu(x), (1, "L")), target(tensor={"symbolic_inputs": False}))


@pytest.mark.parametrize("key, needed", [("weight_bytes", 144), ("activation_bytes", 768), ("bytes", 912)])
def test_a_model_must_fit_the_memory(key, needed):
    model = single(lambda net, x: net.conv(x, 8, 8, 1, 1))
    lowered(model, target(memory={f"total_{key}": needed, "element_bytes": 2}))
    with pytest.raises(
        convlower.NotLegalError, match=f"memory.total_{key} allows at most {needed - 1}, found {needed}"
    ):
        convlower.compile(model, target(memory={f"total_{key}": needed - 1, "element_bytes": 2}))


def test_a_float_product_is_no_more_legal_than_a_float_conv():
    model = single(lambda net, x: net.MatMul(x, net.weights(6, 2)))
    assert [each.limit for each in convlower.check(model, target(dtypes=["int8"]))] == ["dtypes"]


def refusal(model, profile):
    with pytest.raises(convlower.NotLegalError) as raised:
        convlower.compile(model, profile)
    return str(raised.value)


def test_a_refusal_gives_each_cause_once_and_the_way_out():
    def many(net, x):
        for _ in range(6):
            x = net.Trilu(x)
        return x

    assert refusal(single(many), target(ops={"Trilu": False})).splitlines() == [
        "the model cannot be made legal for test:",
        "  trilu0 (Trilu), trilu1 (Trilu), trilu2 (Trilu) and 3 more: there is no rewrite for Trilu",
        "    the profile does not allow it (ops.Trilu)",
        "  --split DIR leaves these nodes to the host, and gives the rest to the NPU",
    ]


def test_it_names_the_operator_that_would_unlock_a_rewrite_only_if_that_is_all():
    model = single(lambda net, x: net.Gelu(x), opset=20)
    assert "could be rewritten if the target had Erf" in refusal(model, target(ops={"Gelu": False, "Erf": False}))
    assert "its rewrite needs Erf" in refusal(model, target(ops={"Gelu": False, "Erf": False, "Mul": False}))


def test_of_two_near_alternatives_the_reason_quotes_the_fuller():
    alternatives = [{"axes": [1]}, {"axes": [3], "axis_size": {"max": 4}}]
    (entry,) = convlower.place(
        single(lambda net, x: net.Softmax(x)), target(ops={"Softmax": {"npu_if": alternatives}})
    ).host
    assert "axis_size allows at most 4, found 6" in entry.reason


def test_a_limit_that_rewrites_keep_to_can_send_to_the_host():
    model = single(lambda net, x: net.Slice(x, [0], [6], [3], [2]))
    profile = target(ops={"Slice": {"step": [1], "otherwise": "host"}})
    assert (convlower.check(model, profile), on_host(model, profile)) == ([], ["Slice"])
    assert lowered(model, profile).report.host == []


@pytest.mark.parametrize(
    "section, build",
    [
        ("pool1d", lambda net, x: net.MaxPool(x, kernel_shape=[3])),
        ("conv_transpose1d", lambda net, x: net.ConvTranspose(x, net.weights(2, 2, 3))),
    ],
)
def test_windows_of_one_axis_have_rules_of_their_own(section, build):
    model = single(build, (1, 2, 9))
    assert convlower.check(model, target()) and not convlower.check(model, target(**{section: True}))
    narrow = target(**{section: {"kernel": {"max": 2}}})
    assert [each.limit for each in convlower.check(model, narrow)] == [f"{section}.kernel"]
    lowered(model, narrow)


def attention(net, x, scores):
    return net.Transpose(net.MatMul(net.Softmax(net.Mul(scores, 0.5)), x), perm=[0, 2, 1, 3])


def normalized(net, x, perm):
    return net.Transpose(net.LayerNormalization(net.Transpose(x, perm=perm), net.weights(4)), perm=[0, 3, 1, 2])


def shuffled(net, x, perm):
    return net.Reshape(net.Transpose(net.Reshape(x, [1, 2, 2, 2, 2, 4]), perm=perm), [4, 16])


@pytest.mark.parametrize(
    "fusion, pattern, lookalike",
    [
        ("gelu", lambda net, x: net.Erf(net.Div(x, 2**0.5)), lambda net, x: net.Erf(net.Div(x, 2.0))),
        ("attention", lambda net, x: attention(net, x, net.MatMul(x, x)), lambda net, x: attention(net, x, x)),
        ("channel_norm", lambda n, x: normalized(n, x, [0, 2, 3, 1]), lambda n, x: normalized(n, x, [0, 1, 3, 2])),
        ("unit_axis", lambda n, x: shuffled(n, x, [0, 1, 3, 2, 4, 5]), lambda n, x: shuffled(n, x, [1, 0, 3, 2, 4, 5])),
        ("unit_axis", lambda n, x: shuffled(n, x, [0, 1, 4, 2, 5, 3]), lambda n, x: shuffled(n, x, [0, 1, 3, 5, 2, 4])),
    ],
)
def test_a_fused_pattern_is_on_the_npu(fusion, pattern, lookalike):
    host = dict.fromkeys(["Erf", "Softmax", "Transpose", "LayerNormalization"], "host")
    plain, fusing = target(tensor={}, ops=host), target(tensor={}, ops=host, fuses=[fusion])
    fused, other = (single(build, (1, 4, 4, 4)) for build in (pattern, lookalike))
    assert on_host(fused, plain) and not on_host(fused, fusing)
    assert on_host(other, fusing) == on_host(other, plain)


def test_a_bound_against_one_number_becomes_a_clip():
    profile = target(ops={"Max": "host", "Min": "host"}, pool=False)
    assert lowered(single(lambda net, x: net.Max(-0.25, net.Min(x, 0.5))), profile).report.host == []
    by_column = single(lambda net, x: net.Min(x, np.arange(6.0)))
    assert [each.op for each in lowered(by_column, profile).report.host] == ["Min"]


ON_ROCKCHIP = {  # As exported, each is refused by the toolkit or runs on its CPU.
    "default epsilon": lambda net, x: net.LayerNormalization(x, net.weights(6)),
    "padding left out": lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "ceil_mode": lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "strided Slice": lambda net, x: net.Slice(x, [0], [6], [3], [2]),
}


@pytest.mark.parametrize("build", ON_ROCKCHIP.values(), ids=list(ON_ROCKCHIP))
def test_rk3588_gets_a_form_that_is_wholly_on_its_npu(build):
    model, profile = single(build), convlower.load_target("rk3588")
    assert convlower.check(model, profile) or on_host(model, profile)
    assert lowered(model, profile).report.host == []


@pytest.mark.parametrize("side, left", [(48, []), (6, ["DepthToSpace"])])
def test_rk3588_interleaves_three_phases_on_its_npu_only_where_rows_fill_its_tiles(side, left):
    net = Net()
    model = net.model(net.ConvTranspose(net.input(1, 8, side, side), net.weights(8, 8, 3, 3), strides=[3, 3]))
    assert [each.op for each in lowered(model, convlower.load_target("rk3588")).report.host] == left


@pytest.mark.parametrize(
    "shape, pieces, result",
    [((1, 14, 14, 192), (2, 7, 2, 7), (4, 49, 192)), ((4, 49, 192), (2, 2, 7, 7), (1, 14, 14, 192))],
    ids=["into windows", "and back"],
)
def test_rows_that_are_too_wide_together_move_in_two_steps(shape, pieces, result):
    def windows(net, x):
        return net.Reshape(net.Transpose(net.Reshape(x, [1, *pieces, 192]), perm=[0, 1, 3, 2, 4, 5]), list(result))

    done = lowered(single(windows, shape), convlower.load_target("rk3588"), tolerance=0)
    assert done.report.host == [] and ops(done.model)["Transpose"] == 2


@pytest.mark.parametrize(
    "shape, perm, on_host",
    [
        ((1, 64, 1, 1024), [0, 2, 3, 1], False),
        ((1, 96, 1, 683), [0, 2, 3, 1], True),
        ((1, 96, 2, 1024), [0, 2, 3, 1], True),
        ((1, 1024, 64, 64), [0, 2, 3, 1], False),
        ((1, 128, 1024, 1), [0, 3, 2, 1], True),
        ((1, 128, 1024, 1), [0, 3, 1, 2], False),
        ((128, 2, 1024, 1), [1, 3, 0, 2], False),
    ],
)
def test_rk3588_moves_the_channels_last_only_into_a_small_map(shape, perm, on_host):
    """As rknn-toolkit2 2.5.0 places each of these."""
    model = single(lambda net, x: net.Transpose(x, perm=perm), shape)
    assert bool(convlower.place(model, "rk3588").host) == on_host


def test_rk3588_reshapes_nothing_behind_a_large_instance_norm():
    net = Net()
    y = net.Relu(net.InstanceNormalization(net.input(1, 2, 16, 32, 32), [1.0, 2.0], [0.0, 1.0]))
    done = lowered(net.model(net.Add(net.conv(y, 2, 2, 3, 3, 3, pads=[1] * 6), y)), convlower.load_target("rk3588"))
    (normalised,) = (node.output[0] for node in done.model.graph.node if node.op_type == "Relu")
    assert "Reshape" not in {node.op_type for node in done.model.graph.node if normalised in node.input}


def test_hexagon_gets_a_large_padded_mean_with_no_pad_that_onnxruntime_would_merge_into_it():
    model = single(lambda net, x: net.AveragePool(x, kernel_shape=[13, 13], pads=[6] * 4), (1, 32, 112, 112))
    assert "Pad" not in ops(lowered(model, convlower.load_target("hexagon"), twice=False).model)


def test_hexagon_gets_no_thin_result_of_a_strided_stem_unfolded_from_channels():
    net = Net()
    y = net.conv(net.input(1, 1, 224, 224), 16, 1, 3, 3, strides=[2, 2], pads=[1] * 4)
    done = convlower.compile(net.model(net.conv(net.Relu(y), 16, 16, 3, 3)), "hexagon", verify=False)
    assert not {"DepthToSpace", "Reshape"} & ops(done.model).keys()


def test_hexagon_gets_no_prelu_of_five_axes_behind_a_layer():
    model = single(lambda net, x: net.PRelu(net.conv(x, 4, 4, 1, 1, 1), [0.25]), (1, 4, 2, 6, 6))
    assert [each.op for each in convlower.check(model, "hexagon")] == ["PRelu"]
    assert lowered(model, convlower.load_target("hexagon")).report.host == []


def test_the_reason_says_in_words_whether_an_operand_is_constant():
    profile = target(ops={"Mul": {"npu_if": {"input[1].constant": True}}})
    (found,) = convlower.place(single(lambda net, x: net.Mul(x, x)), profile).host
    assert found.reason.endswith("allows only true, found false")


@pytest.mark.parametrize("activations, is_seen", [(8, True), (9, False)])
def test_a_maker_is_seen_past_eight_activations(activations, is_seen):
    def chain(net, x):
        return net.Exp(reduce(lambda y, _: net.Relu(y), range(activations), net.Softmax(x)))

    assert (not on_host(single(chain), target(ops={"Exp": {"npu_if": {"input.maker": ["Softmax"]}}}))) == is_seen


def test_the_reason_names_a_size_where_another_alternative_is_for_other_attributes():
    alternatives = [{"perm[1]": [1]}, {"perm[1]": [2], "input.shape[2]": [1], "input.shape[3]": [1]}]
    model = single(lambda net, x: net.Transpose(x, perm=[0, 2, 1, 3]))
    (found,) = convlower.place(model, target(ops={"Transpose": {"npu_if": alternatives}})).host
    assert "input.shape[2]" in found.reason


def test_a_transposed_conv_that_misses_a_condition_is_rewritten():
    def wide(net, x):
        return net.ConvTranspose(x, net.weights(192, 8, 3, 3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1])

    model, profile = single(wide, (1, 192, 4, 4)), convlower.load_target("rk3588")
    assert convlower.check(model, profile) and lowered(model, profile).report.host == []


def wide_conv(net, x):
    return net.Conv(x, net.weights(8, 8, 4, 5) / 8, net.weights(8))


@pytest.mark.parametrize("condition", ["input_count", "input[2].size", "input[1].value"])
def test_a_condition_on_weights_that_no_rewrite_meets_is_named(condition):
    profile = target(conv={"kernel": {"max": 3}}, ops={"Conv": {"legal_if": {condition: [2]}}})
    with pytest.raises(convlower.NotLegalError, match=re.escape(f"{condition} allows only 2")):
        convlower.compile(single(wide_conv), profile)


def test_a_layer_whose_weights_meet_a_condition_is_rewritten():
    small = {"Conv": {"legal_if": {"input[1].value": {"min": -0.5, "max": 0.5}}}}
    assert ops(lowered(single(wide_conv), target(conv={"kernel": {"max": 3}}, ops=small)).model)["Conv"] > 1


def test_a_scalar_has_axes_of_size_one():
    model = single(lambda net, x: net.rounded(net.ReduceSum(x, keepdims=0), 1.0))
    assert on_host(model, target(ops={"QuantizeLinear": {"npu_if": {"axis_size": [1]}}})) == []


def test_a_concat_goes_round_its_axis_when_transposes_are_on_the_host():
    model = single(lambda net, x: net.conv(x, 2, 2, 5, 5, pads=[2] * 4, strides=[3, 3]), (1, 2, 8, 8))
    ops_table = {"Transpose": "host", "Concat": {"axis": [1]}}
    assert on_host(lowered(model, target(conv={"kernel": {"max": 3}, "stride": [1]}, ops=ops_table)).model, NPU) == []


@pytest.mark.parametrize("maximum", ["host", False])
def test_frames_are_pooled_on_an_npu_that_has_no_max(maximum):
    model = single(lambda net, x: net.MaxPool(x, kernel_shape=[3, 2, 2], strides=[2] * 3, pads=[1, 0, 0] * 2), CLIP)
    assert "Max" not in ops(lowered(model, target(ops={"Max": maximum, "Reshape": "host"}, cost={})).model)
