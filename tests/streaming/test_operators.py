"""What streams, and with how much delay."""

import numpy as np
import pytest
from streaming.steps import assert_streams, looking_ahead, sequence, step_of, streamed
from support.harness import assert_close, ops, run
from support.net import Net
from support.targets import NPU, target

import convlower
from convlower.onnx_io.reading import read_graph
from convlower.streaming.runner import Runner, record_of


def causal(net, x, channels=3):
    return net.conv(x, channels, channels, 3, pads=[2, 0])


def centred(net, x, channels=3):
    return net.conv(x, channels, channels, 3, pads=[1, 1])


def last(net, x):
    return net.Transpose(x, perm=[0, 2, 1])


def padded(net, x, begin, end=0, *value, **attrs):
    return net.Pad(x, [0, 0, begin, 0, 0, end], *value, **attrs)


def spectra(net, x):
    return net.STFT(net.Reshape(x, [3, -1, 1]), 1, np.ones(4), onesided=1)


def first_frame_again(net, x):
    first = net.Slice(x, [0], [1], [2])
    return net.Concat(first, net.Tile(first, [1, 1, 2]), x, axis=2)


def both_edges_again(net, x):
    x = net.rounded(x, 0.5)
    first, final = (net.rounded(net.Slice(x, [start], [end], [2]), 0.5) for start, end in ((0, 1), (-1, 2**62)))
    return net.Concat(first, x, final, final, axis=2)


def quantized_level(net):
    return net.DequantizeLinear(np.full((1, 3, 2), 7, np.int8), 0.5, np.int8(3))


# Each takes [1, 3, time], and is followed by its delay.
LAYERS = {
    "padded, then cropped": (lambda n, x: n.Slice(n.Relu(n.conv(x, 3, 3, 3, pads=[2, 2])), [0], [-2], [2]), 0),
    "Pad, Conv": (lambda n, x: n.conv(padded(n, x, 2), 3, 3, 3), 0),
    "Pad, Transposes, Conv": (lambda n, x: n.conv(last(n, n.Pad(last(n, x), [0, 2, 0, 0, 0, 0])), 3, 3, 3), 0),
    "Concat of zeros": (lambda n, x: n.conv(n.Concat(np.zeros((1, 3, 2)), x, axis=2), 3, 3, 3), 0),
    "edge, Conv": (lambda n, x: n.conv(padded(n, x, 2, mode="edge"), 3, 3, 3), 0),
    "first frame again": (lambda n, x: n.conv(first_frame_again(n, x), 3, 3, 4), 0),
    "both edges again": (lambda n, x: n.conv(both_edges_again(n, x), 3, 3, 4), 2),
    "Concat of a quantized level": (lambda n, x: n.conv(n.Concat(quantized_level(n), x, axis=2), 3, 3, 3), 0),
    "pool of features": (lambda n, x: n.MaxPool(last(n, centred(n, x)), kernel_shape=[2]), 1),
    "CastLike": (lambda n, x: n.Add(x, n.CastLike(np.int64([2]), x)), 0),
    "Einsum with an ellipsis": (lambda n, x: n.Einsum(last(n, x), n.weights(4, 3), equation="...c,dc->d..."), 0),
    "reflect, Conv": (lambda n, x: n.conv(padded(n, x, 2, mode="reflect"), 3, 3, 3), 2),
    "a level, Conv": (lambda n, x: n.conv(padded(n, centred(n, x), 1, 1, 2.5), 3, 3, 3), 2),
    "-inf, MaxPool": (lambda n, x: n.MaxPool(padded(n, x, 1, 1, -np.inf), kernel_shape=[3]), 1),
    "MaxPool of negatives": (lambda n, x: n.MaxPool(n.Sub(x, 9.0), kernel_shape=[3], pads=[2, 1]), 0),
    "crop, then pad": (lambda n, x: centred(n, n.Slice(x, [0], [-2], [2])), 3),
    "shift": (lambda n, x: n.Add(x, padded(n, x, -1, 1)), 1),
    "difference": (lambda n, x: n.Sub(n.Slice(x, [1], [2**62], [2]), n.Slice(x, [0], [-1], [2])), 1),
    "Slice on two axes": (lambda n, x: n.Slice(x, [2, 1], [-4, 2**62], [1, 2], [-1, 1]), 1),
    "Slice of channels": (lambda n, x: n.Slice(centred(n, x), [1, 0], [3, 2**62], [1, 2]), 1),
    "dense": (lambda n, x: n.Softmax(n.MatMul(last(n, x), n.weights(3, 4))), 0),
    "norm": (lambda n, x: n.LayerNormalization(last(n, x), n.weights(3)), 0),
    "weights on the left": (lambda n, x: n.MatMul(n.weights(4, 3), centred(n, x)), 1),
    "Einsum": (lambda n, x: n.Einsum(centred(n, x), n.weights(4, 3), x, equation="bct,dc,bet->btde"), 1),
    "Gemm": (lambda n, x: n.Gemm(n.Squeeze(centred(n, x), [0]), n.weights(3, 4), n.weights(4), transA=1), 1),
    "STFT": (lambda n, x: spectra(n, padded(n, x, 2, 2, mode="reflect")), 2),
    "gate": (lambda n, x: n.Mul(*n.Split(n.conv(x, 4, 3, 2), axis=1, outputs=2)), 1),
    "mean of channels": (lambda n, x: n.ReduceMean(causal(n, x), axes=[1], keepdims=0), 0),
    "Gather of channels": (lambda n, x: n.Gather(causal(n, x), [2, 0], axis=1), 0),
    "BatchNormalization": (lambda n, x: centred(n, n.BatchNormalization(x, *[np.array([1.0, 2, 3])] * 4)), 1),
    "pixel shuffle": (lambda n, x: n.conv(n.Reshape(last(n, centred(n, x)), [1, 1, -1]), 2, 1, 3, pads=[1, 1]), 4),
    "frames as a batch": (lambda n, x: n.conv(n.Reshape(last(n, centred(n, x)), [-1, 1, 3, 1]), 2, 1, 2, 1), 1),
}  # fmt: skip


@pytest.mark.parametrize("name", LAYERS)
def test_layers_stream(name):
    net, (layer, delay) = Net(), LAYERS[name]
    model = net.model(y := layer(net, net.input(1, 3, "time")))
    assert assert_streams(model, step_of(model, "x:2"), [4, 11]).outputs[y].delay == delay
    assert_streams(model, step_of(model, "x:-1:3"), [4, 11])


@pytest.mark.parametrize("name", ["padded, then cropped", "Pad, Conv", "Pad, Transposes, Conv", "Concat of zeros"])
def test_a_causal_network_needs_no_mask(name):
    net, layer = Net(), LAYERS[name][0]
    step = step_of(net.model(layer(net, layer(net, net.input(1, 3, 9)))), "x:2")
    assert "Mul" not in ops(step.to_proto()) and not record_of(step).ended


def test_frames_are_stacked_in_pairs():
    net = Net()
    model = net.model(net.Reshape(last(net, centred(net, net.input(1, 3, "time"))), [1, -1, 6]))
    assert assert_streams(model, step_of(model, "x:2"), [2, 12]).inputs["x"].chunk == 2


@pytest.mark.parametrize("chunk", [1, 3])
@pytest.mark.parametrize("op, gates, initial", [("LSTM", 4, 0), ("LSTM", 4, 2), ("GRU", 3, 1), ("RNN", 1, 0)])
def test_a_recurrent_layer_waits_for_its_first_position(op, gates, initial, chunk):
    net = Net()
    x = net.Transpose(net.Tanh(centred(net, net.input(1, 3, "time"))), perm=[2, 0, 1])
    weights = [net.weights(1, 2 * gates, 3) / 4, net.weights(1, 2 * gates, 2) / 4, net.weights(1, 4 * gates) / 4]
    y = net.node(op, x, *weights, "", *(net.weights(1, 1, 2) for _ in range(initial)), hidden_size=2)
    model = net.model(centred(net, net.Transpose(net.Squeeze(y, [1]), perm=[1, 2, 0]), channels=2))
    assert_streams(model, step_of(model, f"x:2:{chunk}"), [1, 10])


def test_a_recurrent_layer_may_run_both_ways_along_another_axis():
    net = Net()
    x = net.Transpose(centred(net, net.input(1, 3, "time")), perm=[1, 2, 0])
    model = net.model(net.GRU(x, net.weights(2, 6, 1), net.weights(2, 6, 2), hidden_size=2, direction="bidirectional"))
    assert assert_streams(model, step_of(model, "x:2:2"), [7]).outputs[model.graph.output[0].name].axis == 2


def test_tokens_stream_through_an_embedding():
    net = Net()
    x = net.Gather(net.weights(7, 3), net.Pad(net.input(1, "time", dtype=np.int64), [0, 1, 0, 1]))
    model = net.model(causal(net, last(net, x)))
    assert_streams(model, step_of(model, "x:1"), [6])


def test_time_may_be_a_symbolic_first_axis():
    net = Net()
    x = net.input("frames", 2, 3, 3)
    model = net.model(net.Sub(net.Slice(x, [1], [2**62], [0]), net.Slice(x, [0], [-1], [0])))
    assert_streams(model, step_of(model, "x:0"), [6])


@pytest.mark.parametrize("chunk", ["", ":8"])
def test_inputs_stream_at_rates_of_their_own(chunk):
    net = Net()
    audio = net.conv(net.input(1, 1, 24, name="audio"), 3, 1, 8, strides=[4], pads=[2, 2])
    video, voice = causal(net, net.input(1, 3, 6, name="video:0")), net.input(1, 3, 1, name="voice")
    model = net.model(centred(net, net.Add(net.Mul(video, voice), audio)), video)
    step = step_of(model, f"audio:2{chunk}", "video:0:2")
    record = assert_streams(model, step, [{"audio": 24, "video:0": 6}, {"audio": 47, "video:0": 11}])
    assert record.inputs["audio"].chunk == 4 * record.inputs["video:0"].chunk == (8 if chunk else 4)


def test_a_clip_whose_length_is_in_its_constants():
    def network(length):
        net = Net()
        x = net.Slice(net.conv(net.input(1, 3, length), 4, 3, 3, pads=[2, 2]), [0], [length], [2])
        x = net.Add(net.Reshape(x, [1, 2, 2, length]), np.ones((2, 1, length)))
        x = net.Mul(x, net.Expand(net.input(2, 1, name="gain"), [2, length]))
        return net.model(net.Resize(x, "", "", [1, 2, 4, 2 * length]))

    assert_streams(network(13), step_of(network(6), "x:2"), [13])


def test_a_vector_may_be_joined_to_every_position():
    def network(length):
        net = Net()
        x, voice = centred(net, net.input(1, 3, length)), net.Tile(net.input(1, 2, 1), [1, 1, length])
        return net.model(net.conv(net.Concat(voice, x, np.ones((1, 1, length)), axis=1), 2, 6, 3, pads=[1, 1]))

    assert_streams(network(13), step_of(network(6), "x:2:2"), [13])


def test_a_repeated_vector_may_be_worked_on_before_it_is_joined():
    def network(length):
        net = Net()
        x, voice = centred(net, net.input(1, 3, length)), net.Expand(net.input(1, 1, 3), [1, length, 3])
        voice = net.rounded(last(net, net.Mul(voice, net.Relu(voice))), 0.5)
        return net.model(net.LayerNormalization(last(net, net.Add(x, voice)), np.ones((length, 3))))

    assert_streams(network(13), step_of(network(6), "x:2"), [13])


def test_a_symbolic_length_is_tried_until_the_strides_leave_several_positions():
    net = Net()
    x = net.conv(net.input(1, 1, "time"), 3, 1, 160, strides=[160])
    model = net.model(net.Unsqueeze(net.Transpose(x, perm=[2, 0, 1]), [1]))
    assert_streams(model, step_of(model, "x:2"), [500])


def test_one_chunk_may_be_given_for_symbolic_inputs_of_one_rate():
    net = Net()
    model = net.model(net.Add(net.input(1, 3, "time"), centred(net, net.input(1, 3, "time"))))
    assert assert_streams(model, step_of(model, "x:2:2", "x1:2"), [5]).inputs["x1"].chunk == 2


@pytest.mark.parametrize(
    "layer",
    [
        lambda n, x: n.Relu(last(n, n.Neg(last(n, x)))),
        lambda n, x: n.Softmax(x, axis=1),
        lambda n, x: n.ReduceMax(x, axes=[-2]),
        lambda n, x: n.Pad(x, [0, 1, 0, 0, -1, 0]),
    ],
)
def test_no_operator_but_a_move_gives_a_layer_one_position_on_three_axes(layer):
    """Rockchip's compiler would never finish with the Reshape between them."""
    net = Net()
    x = net.input(1, 3, "time")
    model = net.model(net.conv(net.Add(layer(net, x), x), 3, 3, 1))
    assert_streams(model, step := step_of(model, "x:2"), [3])
    graph = read_graph(step, {})
    assert {node.op for node in graph.nodes if node.outputs[0].shape[2:] == (1,)} <= {"Reshape", "Transpose"}


@pytest.mark.parametrize(
    "kernel, first, stacked", [(4, "Relu", True), (3, "Relu", True), (4, "Log", True), (3, "Log", False)]
)
def test_a_transposed_conv_computes_nothing_twice_unless_zeros_could_meet_an_infinity(kernel, first, stacked):
    net = Net()
    model = net.model(net.ConvTranspose(net.node(first, net.input(1, 3, 8)), net.weights(3, 2, kernel), strides=[2]))
    weights = [tuple(each.dims) for each in step_of(model, "x:2").skeleton.graph.initializer if each.dims[3:]]
    assert ((6, 2, 1, 2) if stacked else (3, 2, 1, kernel)) in weights


def test_weights_with_a_zero_point_are_not_filled_with_zeros():
    net = Net()
    weights = net.DequantizeLinear(net.weights(3, 2, 3).astype(np.int8), 0.5, np.int8(1))
    model = net.model(net.ConvTranspose(net.input(1, 3, 8), weights, strides=[2]))
    assert_streams(model, step_of(model, "x:2"), [5])


def test_same_pads_are_those_of_the_clip():
    net = Net()
    model = net.model(net.conv(net.input(1, 3, "time"), 3, 3, 3, strides=[2], auto_pad="SAME_UPPER"))
    assert_streams(model, step_of(model, "x:2", input_shapes={"x": (1, 3, 8)}), [4, 14])
    assert_streams(model, step_of(model, "x:2", input_shapes={"x": (1, 3, 7)}), [3, 15])


def test_float16_stays_float16():
    model = looking_ahead(dtype=np.float16)
    step = step_of(model, "x:2")
    assert_streams(model, step, [9], tolerance=2e-3)
    assert {info.type.tensor_type.elem_type for info in step.skeleton.graph.input} == {10}


def test_junk_that_is_infinite_is_masked():
    """A delay line starts as zeros, whose logarithm the source never takes."""
    net = Net()
    x = net.input(1, 3, "time")
    ratio = net.Div(centred(net, x), net.Add(net.Abs(x), 1.0))
    model = net.model(centred(net, ratio))
    assert_streams(model, convlower.compile(model, "rk3588", stream="x:2").model, [7])


def test_a_level_that_float16_cannot_hold_is_selected_and_not_multiplied():
    net = Net()
    model = net.model(net.MaxPool(padded(net, net.input(1, 3, 8), 1, 0, -1e9), kernel_shape=[2]))
    assert "Where" not in ops(step_of(model, "x:2").to_proto())
    assert "Where" in ops(step_of(model, "x:2", on=target(float_type="float16")).to_proto())


def test_lowering_knows_that_a_state_may_hold_infinities():
    """Otherwise it would give the one channel's infinity a weight of zero in the other's group."""
    net = Net()
    x = net.Log(net.Abs(net.input(1, 4, 8, 2, 2)))
    model = net.model(net.Conv(net.Pad(x, [0, 0, 1, 0, 0, 0, 0, -1, 0, 0]), np.ones((4, 2, 1, 1, 1)), group=2))
    feed = sequence(model, 8, {"x": 2})
    lowered = convlower.compile(step_of(model, "x:2", on=NPU), NPU, verify=False).model
    ((got,), (want,)) = streamed(Runner(lowered), feed).values(), run(model, feed).values()
    np.testing.assert_allclose(got, want, atol=1e-6)


def sliding(x, count):
    return np.stack([x[:, :, max(t - count + 1, 0) : t + 1].mean((2, 3, 4)) for t in range(x.shape[2])], 2)


@pytest.mark.parametrize("chunk", [1, 3])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_means_slide_on_request(chunk, keepdims):
    net, weights = Net(), np.float32([[1, -2], [3, 1]])
    x = net.input(1, 2, 4, 3, 3)
    gate = net.Gemm(net.Flatten(net.ReduceMean(x, axes=[2, 3, 4], keepdims=keepdims)), weights)
    pooled = net.AveragePool(net.Mul(x, net.Reshape(gate, [1, 2, 1, 1, 1])), kernel_shape=[4, 3, 3])
    model = net.model(y := net.Flatten(net.GlobalAveragePool(pooled)))
    feed = sequence(model, 11, {"x": 2})
    gates = np.einsum("nct,cd->ndt", sliding(feed["x"], 5), weights)
    want = sliding(feed["x"] * gates[..., None, None], 5)[0].T
    assert_close(streamed(Runner(step_of(model, f"x:2:{chunk}", window=5)), feed)[y], want)


@pytest.mark.parametrize("kernel", [4, 12])
def test_a_window_of_one_clip_ends_on_the_sources_result(kernel):
    net = Net()
    x = net.conv(net.input(1, 3, 12), 4, 3, kernel, strides=[2])
    model = net.model(y := net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.weights(4, 5)))
    feed = sequence(model, 12, {"x": 2})
    assert_close(streamed(Runner(step_of(model, "x:2", window=12)), feed)[y][-1:], run(model, feed)[y])
