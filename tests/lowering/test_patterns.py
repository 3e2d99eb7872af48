"""What exporters write for real networks, in miniature, and the graphs that it should become."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.harness import assert_runs_in_integers, lowered, ops, run_lowered
from support.net import Net
from support.targets import FLAT, TINY, target

import convlower

ints = np.array
CLIP = (1, 4, 3, 5, 6)


def frames(net):
    return net.conv(net.input(*CLIP), 4, 4, 2, 1, 1, pads=[1, 0, 0, 0, 0, 0])


def integer_weights(net, *shape):
    return net.DequantizeLinear(net.weights(*shape).astype(np.int8), 0.25, np.int8(0))


def test_a_squeeze_behind_a_test_of_the_shape():
    net = Net()
    x = net.input(1, 4, 3, 1, 1)
    for _ in range(2):
        branches = {
            f"{name}_branch": helper.make_graph(
                [node], name, [], [helper.make_tensor_value_info("inner", TensorProto.FLOAT, None)]
            )
            for name, node in (
                ("then", helper.make_node("Squeeze", [x, net.constant(ints([3]))], ["inner"])),
                ("else", helper.make_node("Identity", [x], ["inner"])),
            )
        }
        x = net.If(net.Equal(net.Gather(net.Shape(x), ints([3])), ints([1])), **branches)
    model = net.model(net.Reshape(net.Relu(x), ints([4, 3])))
    assert "If" not in ops(lowered(model, FLAT).model)


def test_quantized_weights_shared_through_identity():
    net = Net()
    y = net.Conv(net.rounded(net.input(*CLIP), 1 / 16), net.Identity(integer_weights(net, 2, 4, 2, 1, 1)))
    assert_runs_in_integers(lowered(net.model(net.rounded(y, 1 / 4)), FLAT).model)


def test_same_padding_goes_into_the_convolution():
    net = Net()
    padded = net.Pad(net.input(*CLIP), ints([0, 0, 0, 1, 1, 0, 0, 3, 2, 2]))
    assert "Pad" not in ops(lowered(net.model(net.conv(padded, 2, 4, 3, 3, 3, pads=[1, 0, 0] * 2)), FLAT).model)


def test_causal_padding_takes_one_pad_for_rows_and_columns():
    net = Net()
    padded = net.Pad(net.input(*CLIP), ints([0, 0, 2, 1, 1, 0, 0, 0, 1, 1]), mode="edge")
    assert ops(lowered(net.model(padded), FLAT).model)["Pad"] == 2


def test_a_cost_volume_needs_no_scatter():
    net, volume = Net(), np.zeros(CLIP)
    features = net.input(1, 4, 1, 5, 6)
    for depth in range(3):
        places = np.stack(np.meshgrid([0], range(4), [depth], range(5), range(depth, 6), indexing="ij"), axis=-1)
        volume = net.ScatterND(volume, places, net.Slice(features, ints([depth]), ints([6]), ints([4])))
    assert "ScatterND" not in ops(lowered(net.model(net.conv(volume, 2, 4, 3, 3, 3)), FLAT).model)


def test_an_expand_before_a_broadcast_is_dropped():
    net = Net()
    x = net.input(*CLIP)
    y = net.Div(x, net.Expand(net.ReduceL2(x, axes=[1]), ints(CLIP)))
    assert ops(lowered(net.model(y), FLAT).model) == {"ReduceL2": 1, "Div": 1}


def test_repeated_channels_stay_one_tile():
    net = Net()
    assert ops(lowered(net.model(net.Tile(net.input(*CLIP), ints([1, 16, 1, 1, 1]))), FLAT).model) == {"Tile": 1}


def test_a_roll_does_not_cut_up_the_layers_after_it():
    net = Net()
    rolled = x = net.input(*CLIP)
    for axis in (2, 3, 4):
        rolled = net.Concat(*net.Split(rolled, ints([1, CLIP[axis] - 1]), axis=axis, outputs=2)[::-1], axis=axis)
    assert ops(lowered(net.model(net.Relu(net.Add(rolled, x))), FLAT).model)["Relu"] == 1


def test_an_empty_part_of_a_concat():
    net = Net()
    x = net.input(*CLIP)
    lowered(net.model(net.Concat(net.Slice(x, ints([0]), ints([0]), ints([2])), net.Relu(x), axis=2)), FLAT)


def test_softmax_of_channels_at_opset_11():
    net = Net(11)
    lowered(net.model(net.Softmax(net.Transpose(frames(net), perm=[0, 4, 2, 3, 1]), axis=4)), FLAT, conv3d="slices")


def test_quantized_frames_are_joined_before_they_become_labels():
    net = Net()
    y = net.Conv(net.rounded(net.input(*CLIP), 1 / 16), integer_weights(net, 3, 4, 2, 1, 1))
    assert_runs_in_integers(lowered(net.model(net.ArgMax(net.rounded(y, 1 / 4), axis=1)), FLAT).model)


@pytest.mark.parametrize("profile", [FLAT, target(opset=[11])], ids=["kept", "expanded"])
@pytest.mark.parametrize(
    "equation, shapes",
    [
        ("bhcti,bhctj->bhtij", [(2, 2, 3, 4, 5), (2, 2, 3, 4, 6)]),
        ("...ij, ...jk -> ...ik", [(2, 1, 3, 4, 5), (1, 2, 3, 5, 2)]),
        ("bcdhw,wk", [CLIP, (6, 2)]),
        ("bcdhw->wbc", [CLIP]),
        ("bcdhw,ck,dk->bkh", [CLIP, (4, 2), (3, 2)]),
        ("bcdhw,bcdhw->", [CLIP, CLIP]),
    ],
)
def test_einsum(equation, shapes, profile):
    net = Net(13)
    lowered(net.model(net.Einsum(*(net.input(*shape) for shape in shapes), equation=equation)), profile)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op, gates, states", [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
def test_a_sequence_where_the_batch_must_be_one(op, gates, states, direction):
    net, ways, width = Net(), 1 + (direction == "bidirectional"), 4
    shapes = [(gates * width, 3), (gates * width, width), (2 * gates * width,)]
    weights = [net.weights(ways, *shape) / 8 for shape in shapes]
    operands = [net.input(5, 2, 3), *weights, "", *(net.input(ways, 2, width) for _ in range(states))]
    outputs = net.node(op, *operands, outputs=1 + states, hidden_size=width, direction=direction)
    assert ops(lowered(net.model(*outputs), TINY).model)[op] == 5 * ways


def test_grid_sample_of_a_batch():
    net = Net()
    lowered(net.model(net.GridSample(net.input(2, 3, 5, 6), net.input(2, 4, 4, 2))), FLAT)


def test_sizes_that_depend_on_the_data_are_not_blamed_on_the_inputs():
    net = Net()
    model = net.model(net.Unsqueeze(net.NonZero(net.input(4, 4)), ints([0, 1, 2])))
    with pytest.raises(convlower.NotLegalError, match="known only at run time"):
        convlower.compile(model, FLAT)


def test_an_operator_on_a_constant_part_of_one_element_keeps_its_rank():
    net = Net()
    padded = net.Pad(net.input(1, 2, 1, 1, 1), [0, 1, 0, 0, 0, 0, 1, 0, 0, 0])
    lowered(net.model(net.Sigmoid(padded)), target(ops={"Pad": False}))


@pytest.mark.parametrize(
    ("step", "dropped"),
    [
        (lambda net, x: net.Cast(x, to=1), True),
        (lambda net, x: net.Expand(x, [1, 1, 4]), True),
        (lambda net, x: net.Slice(x, [0], [99], [2]), True),
        (lambda net, x: net.Slice(x, [-1], [-99], [2], [-1]), False),
        (lambda net, x: net.Expand(x, [1, 1, 1, 4]), False),
    ],
)
def test_a_step_that_changes_nothing_is_dropped(step, dropped):
    net = Net()
    model = net.model(net.Relu(step(net, net.input(1, 2, 4))))
    assert (ops(lowered(model, target()).model) == {"Relu": 1}) == dropped
    assert len(ops(lowered(model, target(), optimize=False).model)) == 2


@pytest.mark.parametrize(("shape", "position"), [([1, 2, 2, 1, 3], 1), ([1, 2, 2, 3], 0)])
def test_a_bias_goes_last_before_a_tensor_that_is_cut_anew(shape, position):
    net = Net()
    model = net.model(net.Reshape(net.Add(net.constant(net.weights(6), "bias"), net.input(1, 2, 6)), shape))
    assert lowered(model, target()).model.graph.node[0].input[position] == "bias"


def test_the_sources_slices_wait_for_the_rewrite_that_reads_them():
    net = Net()
    x = net.input(1, 2, 4, 6)
    frames = [net.Unsqueeze(net.Slice(x, [at], [at + 4], [3]), [2]) for at in range(3)]
    model = net.model(net.conv(net.Concat(*frames, axis=2), 2, 2, 1, 3, 3))
    result = lowered(model, target(), conv3d="slices")
    assert [node.op_type for node in result.model.graph.node][:6] == ["Slice", "Conv"] * 3


def test_a_quotient_keeps_its_last_bit_through_moves_and_sums():
    net = Net()
    model = net.model(net.Floor(net.Add(net.Transpose(net.Div(net.input(1, 2, 3), 49.0)), 1.0)))
    assert "Div" in ops(convlower.compile(model, target(ops={"Div": "host"})).model)


@pytest.mark.parametrize(("fill", "rounded"), [(9.3, 9.25), (0.08, 3 / 32)])
@pytest.mark.parametrize("limits", [False, {"legal_if": {"output.size": {"max": 30}}}], ids=["by Concat", "in tiles"])
def test_a_pad_keeps_a_fill_that_is_off_its_inputs_grid(fill, rounded, limits):
    net = Net()
    padded = net.Pad(net.rounded(net.input(1, 4, 3, 3), 1 / 16), [0, 0, 1, 0, 0, 0, 1, 0], fill)
    model = net.model(net.rounded(padded, 1 / 8 if fill > 1 else 1 / 32))
    result = lowered(model, target(ops={"Pad": limits, "Concat": {} if limits is False else {"axis": [1]}}))
    assert (
        max(each.max() for each in run_lowered(result, {"x": np.zeros((1, 4, 3, 3), np.float32)}).values()) == rounded
    )


def test_a_huge_mean_in_float16_gets_no_subnormal_weights():
    net = Net(dtype=np.float16)
    model = net.model(net.AveragePool(net.input(1, 1, 130, 131), kernel_shape=[130, 130]))
    result = convlower.compile(model, target(pool={"kernel": {"max": 13}}, cost={"node_penalty": 10**6}))
    assert "Conv" not in ops(result.model) or ops(result.model)["Conv"] > 1
