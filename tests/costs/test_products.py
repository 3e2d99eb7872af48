"""Matrix products cost their arithmetic."""

import pytest
from support.net import Net
from support.targets import target

import convlower

ARRAY = target(array={"input_lanes": 8, "output_lanes": 4}, memory={"bytes_per_cycle": 16}, tensor={})


def figures(net, y):
    return convlower.compile(net.model(y), ARRAY, verify=False, optimize=False).report.before


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "multiplications"),
    [
        ("MatMul", [(2, 3, 5, 7), (7, 11)], {}, 2 * 3 * 5 * 7 * 11),
        ("MatMul", [(2, 1, 5, 7), (2, 3, 7, 11)], {}, 2 * 3 * 5 * 7 * 11),
        ("MatMul", [(7,), (3, 7, 11)], {}, 3 * 7 * 11),
        ("MatMul", [(5, 7), (7,)], {}, 5 * 7),
        ("Gemm", [(7, 5), (11, 7)], {"transA": 1, "transB": 1}, 5 * 7 * 11),
        ("Einsum", [(2, 5, 7), (2, 11, 7)], {"equation": "...ik,...jk->...ij"}, 2 * 5 * 7 * 11),
        ("Einsum", [(5, 7), (7, 11), (11, 3)], {"equation": "ij,jk,kl"}, 5 * 7 * 11 + 5 * 11 * 3),
        ("Einsum", [(5, 7)], {"equation": "ij->ji"}, 0),
        ("Attention", [(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 3)], {}, 2 * 4 * 5 * 7 * (8 + 3)),
        ("Attention", [(2, 5, 32), (2, 7, 16), (2, 7, 6)], {"q_num_heads": 4, "kv_num_heads": 2}, 280 * (8 + 3)),
        ("RNN", [(5, 2, 7), (1, 3, 7), (1, 3, 3)], {"hidden_size": 3}, 5 * 2 * 3 * (7 + 3)),
        ("GRU", [(5, 2, 7), (1, 9, 7), (1, 9, 3)], {"hidden_size": 3}, 5 * 2 * 9 * (7 + 3)),
        ("LSTM", [(5, 2, 7), (2, 12, 7), (2, 12, 3)], {"hidden_size": 3, "direction": "bidirectional"}, 2400),
    ],
)
def test_multiplications_are_counted(op, shapes, attrs, multiplications):
    net = Net(23 if op == "Attention" else 17)
    y = net.node(op, *(net.input(*shape) for shape in shapes), **attrs)
    assert figures(net, y).multiplications == multiplications


def test_a_gemm_with_constant_weights_costs_what_its_conv_does():
    gemm, conv = Net(), Net()
    product = figures(gemm, gemm.Gemm(gemm.input(30, 20), gemm.weights(20, 10), gemm.weights(10)))
    layer = figures(conv, conv.conv(conv.input(1, 20, 1, 30), 10, 20, 1, 1))
    assert product.compute_cycles == 3 * 3 * 30
    for name in ("multiplications", "compute_cycles", "cycles", "bytes_moved"):
        assert getattr(product, name) == getattr(layer, name)
