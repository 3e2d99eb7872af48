"""Patterns that rknn-toolkit2 2.5.0 crashes on or sends to the CPU, though it takes each of their nodes alone."""

import pytest
from support.harness import lowered, ops
from support.net import Net

import convlower

ROCKCHIP = ["rk3588", "rk3566", "rv1106"]


def two_heads(rows=1, finish=lambda net, y: y):
    net = Net()
    x = net.input(rows, 32)
    gemm = net.Gemm(x, net.weights(32, 10), net.weights(10))
    matmul = net.Add(net.MatMul(x, net.weights(32, 10)), net.weights(10))
    return net.model(net.Add(gemm, finish(net, matmul)))


@pytest.mark.parametrize("profile", ROCKCHIP)
def test_the_heads_of_a_distilled_classifier_are_not_added(profile):
    assert lowered(two_heads(), profile).model.graph.node[-1].op_type == "Sub"


@pytest.mark.parametrize("profile", ROCKCHIP)
@pytest.mark.parametrize(
    "other", [{"rows": 2}, {"finish": lambda net, y: net.Relu(y)}, {"finish": lambda net, y: net.rounded(y, 0.5)}]
)
def test_other_sums_of_products_stay(profile, other):
    assert "Sub" not in ops(lowered(two_heads(**other), profile).model)


@pytest.mark.parametrize(("norm", "padded"), [(False, True), (True, False)])
def test_no_pad_follows_a_large_instance_norm(norm, padded):
    net = Net()
    y = net.conv(net.input(1, 8, 128, 128), 8, 8, 1, 1)
    y = net.InstanceNormalization(y, net.weights(8), net.weights(8)) if norm else y
    model = net.model(net.conv(net.LeakyRelu(y), 8, 8, 3, 3, pads=[1] * 4))
    assert ("Pad" in ops(lowered(model, "rk3588").model)) == padded


@pytest.mark.parametrize(("side", "transposed"), [(64, True), (66, False)])
def test_rv1106_gets_no_large_map_parted_into_phases_by_a_transpose(side, transposed, tmp_path):
    net = Net()
    model = net.model(net.SpaceToDepth(net.input(1, 4, side, side), blocksize=2))
    (tmp_path / "no_conv.yaml").write_text("extends: rv1106\nconv: false")
    result = convlower.compile(model, tmp_path / "no_conv.yaml")
    assert ("Transpose" in ops(result.model)) == transposed
