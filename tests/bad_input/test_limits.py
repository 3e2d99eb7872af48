"""Past a limit the refusal comes before anything large is made. So each case runs under a cap on memory and work."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from bad_input.originals import branching, folded
from bad_input.test_graphs import single
from onnx import helper, numpy_helper
from support.net import Net

from convlower.lowering import pricing, search
from convlower.onnx_io import limits
from convlower.verification import feeds, memory

CAPS = "resource.setrlimit(resource.RLIMIT_AS, (3 << 30,) * 2); resource.setrlimit(resource.RLIMIT_CPU, (60, 60))"
MAP, FILTERS, HUGE = (1, 2, 8, 8), (2, 2, 3, 3), 2**40


def many_nodes():
    model = single("Relu", MAP)
    one = onnx.ModelProto(graph=onnx.GraphProto(node=model.graph.node)).SerializeToString()
    model.MergeFromString(one * limits.MAX_NODES)
    return model


def nested_branches(levels):
    def branch(node):
        return helper.make_graph([node], "branch", [], [helper.make_tensor_value_info(node.output[0], 1, MAP)])

    net, node = Net(), helper.make_node("Relu", ["x"], ["y0"])
    net.input(*MAP), net.input(name="flag", dtype=bool)
    for level in range(1, levels + 1):
        other = branch(helper.make_node("Neg", ["x"], [f"n{level}"]))
        node = helper.make_node("If", ["flag"], [f"y{level}"], then_branch=branch(node), else_branch=other)
    net.nodes.append(node)
    return net.model(node.output[0])


def nested_functions(levels, calls=1, last=None):
    """Each function calls the next `calls` times."""
    model = single("Relu", MAP)
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.graph.node[0].op_type, model.graph.node[0].domain = "F0", "local"
    for level in range(levels):
        body = [helper.make_node(f"F{level + 1}", [f"t{i}"], [f"t{i + 1}"], domain="local") for i in range(calls)]
        body = body if level + 1 < levels else last or [helper.make_node("Neg", ["t0"], ["t1"])]
        ends = ["t0"], body[-1].output
        model.functions.append(helper.make_function("local", f"F{level}", *ends, body, model.opset_import))
    return model


def copied_constant():
    heavy = helper.make_node("Constant", [], ["t1"], value=numpy_helper.from_array(np.zeros(1 << 18, np.float32)))
    return nested_functions(14, calls=2, last=[heavy])


def sparse(*dims):
    model = folded()
    model.graph.sparse_initializer[0].dims[:] = dims
    return model


def hollow_weights():
    model = branching()
    model.graph.initializer[0].dims[:] = [1 << 15, 1 << 15, 5, 5]
    return model


def plus(constant):
    net = Net()
    return net.model(net.Add(net.input(1), net.Cast(constant(net), to=onnx.TensorProto.FLOAT)), infer=False)


def many_constants(net):
    return net.Sum(*(net.ReduceMax(net.ConstantOfShape([(1 << 24) - i])) for i in range(200)))


CASES = {
    "nodes": (many_nodes, 2, "limit is 500,000"),
    "branches": (lambda: nested_branches(limits.MAX_NESTING + 1), 2, "limit of 24 levels"),
    "functions": (lambda: nested_functions(2000), 2, "limit of 24 levels"),
    "recursion": (
        lambda: nested_functions(1, last=[helper.make_node("F0", ["t0"], ["t1"], domain="local")]),
        2,
        "itself",
    ),
    "inlined nodes": (lambda: nested_functions(20, calls=4), 2, "limit of 500,000 nodes"),
    "inlined bytes": (copied_constant, 2, "bytes of functions to inline"),
    "rank": (lambda: single("Relu", (1,) * 100), 2, "100 axes, and the limit is 16"),
    "axis": (lambda: single("Relu", (1, HUGE)), 2, "along one axis"),
    "elements": (lambda: single("Relu", (1 << 20,) * 4), 2, "elements, and the limit"),
    "kernel": (lambda: single("MaxPool", MAP, kernel_shape=[HUGE, HUGE]), 2, "taps in its kernel"),
    "stride": (lambda: single("Conv", MAP, FILTERS, strides=[HUGE, 1]), 2, "product of its strides"),
    "dilation": (lambda: single("Conv", MAP, FILTERS, dilations=[HUGE, 1]), 2, "dilated kernel's side"),
    "pad": (lambda: single("Conv", MAP, FILTERS, pads=[HUGE] * 4), 2, "as a pad"),
    "groups": (lambda: single("Conv", MAP, FILTERS, group=HUGE), 2, "groups do not divide"),
    "channels": (lambda: single("MaxPool", (1, 1 << 24, 8, 8), kernel_shape=[5, 5]), 2, "channels, and the limit"),
    "samples": (lambda: single("ConvTranspose", (1 << 20, 2, 4, 4), FILTERS), 1, "more than 25,000 nodes"),
    "hollow weights": (hollow_weights, 2, "cannot read the weights"),
    "sparse": (lambda: sparse(1 << 16, 1 << 16), 2, "bytes of sparse tensors"),
    "ConstantOfShape": (lambda: plus(lambda net: net.ConstantOfShape([1 << 18] * 2)), 3, "bytes of activations"),
    "Expand": (lambda: plus(lambda net: net.Expand([1.0], [1 << 30] * 2)), 2, "elements, and the limit"),
    "Range": (lambda: plus(lambda net: net.Range(0, HUGE, 1)), 2, "along one axis"),
    "many constants": (lambda: plus(many_constants), 2, "bytes of folded constants"),
    "activations": (lambda: single("Conv", (1, 2, 1 << 16, 1 << 16), FILTERS), 3, "pass --no-verify"),
    "symbolic inputs": (lambda: single("Relu", (1, "C", 1 << 17, 1 << 17)), 3, "pass --no-verify"),
}


@pytest.mark.parametrize("case", CASES)
def test_past_a_limit(launch, case):
    build, status, cause = CASES[case]
    Path("m.onnx").write_bytes(build().SerializeToString())
    result = launch(CAPS)
    assert (result.returncode, result.stderr.count("\n")) == (status, 1), result.stderr
    assert cause in result.stderr
    assert Path("out.onnx").read_text() == "earlier"


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(
            lambda: nested_branches(limits.MAX_NESTING),
            marks=pytest.mark.skipif(ort.__version__.startswith("1.26."), reason="this onnxruntime takes minutes"),
        ),
        lambda: nested_functions(limits.MAX_NESTING),
        lambda: single("Relu", (1,) * (limits.MAX_RANK - 2) + (4, 4)),
        lambda: single("Conv", (1, 2, 8, 8), FILTERS, strides=[256, 256]),
    ],
    ids=["branches", "functions", "rank", "stride"],
)
def test_at_a_limit(run, build):
    result = run(model=build())
    assert result.exit_code == 0, result.output


def test_a_search_that_would_go_too_deep_takes_another_way(run, monkeypatch):
    monkeypatch.setattr(search, "MAX_DEPTH", 4)
    assert run(model=single("MaxPool", (1, 2, 20, 20), kernel_shape=[15, 15])).exit_code == 0


def test_a_search_that_finds_nothing_in_time_says_so(refusal, monkeypatch):
    monkeypatch.setattr(pricing, "MAX_STEPS", 1)
    model = single("Conv", (1, 2, 20, 20), (2, 2, 15, 15))
    assert "--max-nodes raises" in refusal(model, "compile m.onnx -t npu --max-nodes 1", status=1)


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    for module in (limits, search, pricing, feeds, memory):
        for name in (name for name in vars(module) if name.startswith("MAX_")):
            value = getattr(module, name)
            spellings = f"| {value:,}", f"| {value >> 30} GiB", f"| 2^{value.bit_length() - 1}"
            assert any(each in page for each in spellings), name
