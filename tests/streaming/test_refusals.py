"""What cannot be exact is refused, with the node and the way out."""

import numpy as np
import pytest
from streaming.steps import looking_ahead, step_of
from support.net import Net

import convlower
from convlower import InputError, NotLegalError

HEAD = "--stream-head"


def steps(net, x):
    return net.Transpose(x, perm=[2, 0, 1])


def gru(net, x, *more, directions=1, **attrs):
    weights = net.weights(directions, 6, 3), net.weights(directions, 6, 2)
    return net.GRU(steps(net, x), *weights, *more, hidden_size=2, name="it", **attrs)


# Each takes [1, 3, 8].
REFUSED = {
    "mean": (lambda n, x: n.ReduceMean(x, [2], name="it"), "mean over time.*--stream-window N, or cut"),
    "global mean": (lambda n, x: n.GlobalAveragePool(x, name="it"), "--stream-window"),
    "maximum": (lambda n, x: n.ReduceMax(x, name="it"), "reduces over time"),
    "ArgMax": (lambda n, x: n.ArgMax(x, axis=-1, name="it"), "reduces over time"),
    "norm": (lambda n, x: n.InstanceNormalization(x, np.ones(3), np.ones(3), name="it"), "normalizes over time"),
    "layer norm": (lambda n, x: n.LayerNormalization(x, np.ones(1), axis=1, name="it"), "normalizes over time"),
    "Softmax": (lambda n, x: n.Softmax(x, name="it"), "normalizes over time"),
    "attention": (lambda n, x: n.MatMul(n.Transpose(x, perm=[0, 2, 1]), x, name="it"), "attention"),
    "dense": (lambda n, x: n.MatMul(x, n.weights(8, 2), name="it"), "mixes"),
    "outer sum": (lambda n, x: n.Add(n.Unsqueeze(x, [2]), n.Unsqueeze(x, [3]), name="it"), "every other"),
    "backward": (lambda n, x: gru(n, x, direction="reverse"), "backwards"),
    "both ways": (lambda n, x: gru(n, x, directions=2, direction="bidirectional"), "backwards"),
    "lengths": (lambda n, x: gru(n, x, "", np.int32([5])), "lengths of their own"),
    "last state": (lambda n, x: gru(n, x, outputs=2)[1], "picks"),
    "positions": (lambda n, x: n.Add(x, n.weights(3, 8), name="it"), "differs from position to position"),
    "another input": (lambda n, x: n.Add(x, n.input(1, 3, 8, name="z"), name="it"), "add --stream z:2"),
    "reversed": (lambda n, x: n.Slice(x, [-1], [-99], [2], [-1], name="it"), "backwards"),
    "last": (lambda n, x: n.Slice(x, [-1], [99], [2], name="it"), "picks one position"),
    "CumSum": (lambda n, x: n.CumSum(x, 2, name="it"), "works along time"),
    "twice": (lambda n, x: n.Concat(x, x, axis=2, name="it"), "end to end"),
    "prefix": (lambda n, x: n.Concat(n.weights(1, 3, 2), x, axis=2, name="it"), "end to end"),
    "second again": (lambda n, x: n.Concat(n.Slice(x, [1], [2], [2], name="it"), x, axis=2), "picks one position"),
    "first at the end": (lambda n, x: n.Concat(x, n.Slice(x, [0], [1], [2], name="it"), axis=2), "picks one position"),
    "first, rounded otherwise": (
        lambda n, x: n.Concat(n.rounded(n.Slice(x, [0], [1], [2], name="it"), 0.5), x, axis=2),
        "picks one position",
    ),
    "a norm's table": (
        lambda n, x: n.LayerNormalization(steps(n, x), n.weights(8, 1, 3), name="it"),
        "differs from position to position",
    ),
    "diagonal": (
        lambda n, x: n.Einsum(n.Expand(n.Unsqueeze(x, [2]), [8, 1]), equation="bctt->bct", name="it"),
        "mixes",
    ),
    "a table": (lambda n, x: n.Concat(x, n.weights(1, 2, 8), axis=1, name="it"), "differs from position to position"),
    "long edge": (lambda n, x: n.Pad(x, [0, 0, 1025, 0, 0, 0], mode="edge", name="it"), "limit is 1,024"),
    "long maximum": (lambda n, x: n.MaxPool(x, kernel_shape=[2000], pads=[1999, 0], name="it"), "limit is 1,024"),
    "Tile": (lambda n, x: n.Tile(x, [1, 1, 2], name="it"), "repeats"),
    "Flatten": (lambda n, x: n.Flatten(x, name="it"), "interleaves"),
    "wrap": (lambda n, x: n.Pad(x, [0, 0, 1, 0, 0, 0], mode="wrap", name="it"), "with its end"),
    "linear": (lambda n, x: n.Resize(x, "", [1.0, 1, 2], mode="linear", name="it"), "interpolates"),
    "a half more": (lambda n, x: n.Resize(x, "", [1.0, 1, 1.5], name="it"), "interpolates"),
    "indices": (lambda n, x: n.MaxPool(x, kernel_shape=[2], outputs=2, name="it")[1], "indices"),
    "filter": (lambda n, x: n.Conv(x, x, name="it"), "changes with time"),
    "Trilu": (lambda n, x: n.Trilu(x, name="it"), "not known to treat each position"),
    "scales": (lambda n, x: n.QuantizeLinear(x, np.ones(8), axis=2, name="it"), "scales along time"),
    "rates": (lambda n, x: n.Add(n.Slice(x, [4], [8], [2]), n.Slice(x, [0], [8], [2], [2]), name="it"), "rates"),
    "pooled": (lambda n, x: n.Mul(x, n.AveragePool(x, kernel_shape=[8]), name="it"), "one position over"),
    "pooled away": (lambda n, x: n.Flatten(n.MaxPool(x, kernel_shape=[8]), name="it"), "has one position"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_needs_the_whole_sequence(name):
    net, (layer, reason) = Net(19), REFUSED[name]
    model = net.model(layer(net, net.Relu(net.input(1, 3, 8))))
    with pytest.raises(NotLegalError, match=rf"^it \(\w+\) cannot stream: .*{reason}") as refusal:
        step_of(model, "x:2")
    assert HEAD in str(refusal.value)


def test_a_first_node_cannot_be_cut_off():
    net = Net()
    with pytest.raises(NotLegalError, match="export the model without it"):
        step_of(net.model(net.Softmax(net.input(1, 3, 8))), "x:2")


@pytest.mark.parametrize(
    "layer, reason",
    [
        (lambda n, x: n.conv(x, 3, 3, 3, strides=[2], auto_pad="SAME_UPPER", name="it"), "--input-shape"),
        (lambda n, x: n.Slice(x, [0], [100], [2], name="it"), "depends on the length"),
        (lambda n, x: n.Slice(x, [-100], [2**62], [2], name="it"), "depends on the length"),
        (lambda n, x: n.Slice(x, [0], [5000], [2], name="it"), "stops after 5000"),
        (lambda n, x: n.Div(x, n.Cast(n.Shape(x, start=2), to=1), name="it"), "depends on the length"),
    ],
)
def test_a_symbolic_length_must_make_no_difference(layer, reason):
    net = Net()
    with pytest.raises(NotLegalError, match=f"^it .*{reason}"):
        step_of(net.model(layer(net, net.input(1, 3, "time"))), "x:2")


@pytest.mark.parametrize(
    "batch, window, reason",
    [(2, 8, "only at a batch of 1"), (1, 2, "2 input positions leaves it nothing to average; raise")],
)
def test_means_that_cannot_slide(batch, window, reason):
    net = Net()
    with pytest.raises(NotLegalError, match=reason):
        step_of(net.model(net.GlobalAveragePool(net.conv(net.input(batch, 3, 8), 3, 3, 3))), "x:2", window=window)


@pytest.mark.parametrize(
    "stream, message",
    [
        (["x"], "is not INPUT:AXIS"),
        (["z:2"], r"inputs are \['x'\]"),
        (["x:5"], "has no axis 5"),
        (["x:2:0"], "must be positive"),
        (["x:2:3"], "a multiple of 2, not 3"),
        (["x:2", "x:2"], "given twice"),
        (["x:2:999999998"], "limit"),
    ],
)
def test_bad_requests(stream, message):
    with pytest.raises(InputError, match=message):
        step_of(looking_ahead(), *stream)


def test_chunks_of_inputs_that_meet_must_agree():
    net = Net()
    model = net.model(net.Add(net.input(1, 3, 8), net.input(1, 3, 8)))
    with pytest.raises(InputError, match="must be as 1 : 1"):
        step_of(model, "x:2:2", "x1:2:4")


def test_other_sizes_must_be_known():
    net = Net()
    with pytest.raises(InputError, match="every size of 'x' but time"):
        step_of(net.model(net.Relu(net.input(1, 3, "time", "height"))), "x:2")


def test_each_output_must_stream():
    net = Net()
    with pytest.raises(InputError, match="does not depend on what streams"):
        step_of(net.model(net.Relu(net.input(1, 3, 8)), net.Relu(net.input(1, 3))), "x:2")


def test_an_input_cannot_be_an_output():
    net = Net()
    model = net.model(net.Relu(net.input(1, 3, 8)))
    model.graph.output.extend(model.graph.input)
    with pytest.raises(InputError, match="'x' is both an input and an output"):
        step_of(model, "x:2")


def test_a_window_needs_a_mean():
    with pytest.raises(InputError, match="takes no mean over time"):
        step_of(looking_ahead(), "x:2", window=4)


def test_a_compiled_model_is_not_a_source():
    for model in (convlower.compile(looking_ahead(), "npu", verify=False).model, step_of(looking_ahead(), "x:2")):
        with pytest.raises(InputError, match="the original"):
            step_of(model, "x:2")


@pytest.mark.parametrize("frame, pad", [((), 2**20 + 1), ((2, 2), 4097)])
def test_state_has_a_limit(frame, pad):
    net = Net()
    model = net.model(net.Pad(net.input(1, 3, 8, *frame), [0, 0, pad] + [0] * (3 + 2 * len(frame)), name="it"))
    with pytest.raises(InputError, match=f"'it' has {pad:,} past positions to keep"):
        step_of(model, "x:2")
