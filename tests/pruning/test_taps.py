"""Zero taps, depth planes and pieces of a split kernel."""

import numpy as np
import pytest
from onnx import helper
from support.harness import assert_runs_in_integers, lowered, ops
from support.net import Net
from support.targets import FLAT, target

import convlower


def masked(mask, quantized=False):
    net, mask = Net(), np.asarray(mask)
    x, weights = net.input(1, 4, *[9] * mask.ndim), net.weights(4, 4, *mask.shape) * mask.astype(np.float32)
    if quantized:
        x, weights = net.rounded(x, 0.125), net.DequantizeLinear((weights + 77).astype(np.uint8), 0.5, np.uint8(77))
    y = net.Conv(x, weights, pads=[size // 2 for size in mask.shape] * 2)
    return net.model(net.rounded(y, 0.5) if quantized else y)


def only_conv(result):
    (node,) = (node for node in result.model.graph.node if node.op_type == "Conv")
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


@pytest.mark.parametrize("quantized", [False, True])
def test_a_border_of_zeros_goes(quantized):
    result = lowered(masked(np.pad(np.ones((3, 2)), [(1, 1), (1, 2)]), quantized), FLAT)
    assert only_conv(result)["kernel_shape"] == [3, 2]
    if quantized:
        assert_runs_in_integers(result.model)


def test_a_dilated_kernel_in_disguise_is_found_where_dilation_is_legal():
    model = masked(np.outer([1, 0, 1, 0, 1], [1, 0, 1, 0, 1]))
    attrs = only_conv(lowered(model, FLAT))
    assert (attrs["kernel_shape"], attrs["dilations"]) == ([3, 3], [2, 2])
    lowered(model, target(conv={"dilation": [1]}))


def test_a_zero_depth_plane_is_not_convolved():
    whole, holed = (np.ones((5, 3, 3)) * np.reshape(planes, (5, 1, 1)) for planes in ([1] * 5, [1, 0, 1, 1, 1]))
    counts = [ops(lowered(masked(mask), FLAT, conv3d="slices").model)["Conv"] for mask in (whole, holed)]
    assert counts[0] - counts[1] == 8  # It would have served all but the first of nine frames.


def test_zero_pieces_of_a_split_kernel_are_not_convolved():
    model = masked(np.kron(np.eye(2), np.ones((3, 3))))
    result = lowered(model, target(conv={"kernel": [3], "in_channels": [4], "out_channels": [4]}))
    assert ops(result.model)["Conv"] == 2


def test_taps_stay_without_optimisation():
    result = convlower.compile(masked(np.pad(np.ones((3, 3)), 1)), FLAT, optimize=False)
    assert only_conv(result)["kernel_shape"] == [5, 5]
