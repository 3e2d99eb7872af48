"""`--pass FILE.py` and `passes=`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from cli.test_docs import blocks
from support.harness import lowered, ops
from support.net import Net
from support.targets import FLAT, target

import convlower
from convlower.compiler.user_passes import load_passes
from convlower.graph.ir import Value
from convlower.rules import GraphPass, OperatorPass, SurgeonPass, installed_passes, operator_pass

(SINGLE_RELU,) = blocks("passes.md", "py")
IMPORTS = "from convlower.rules import *\nfrom convlower.passes.surgery.batch_norm import fold_batch_norm\n"
TWO = "@SurgeonPass\ndef one(graph, target): pass\n@GraphPass\ndef two(graph, device): pass\nalias = two\n"
EDIT = "def edit(graph): pass\n"


def double_relu():
    net = Net()
    x = net.BatchNormalization(net.conv(net.input(1, 8, 6, 6), 8, 8, 3, 3), *abs(net.weights(4, 8)))
    return net.model(net.Relu(net.Relu(x)))


def file(text, name="mine.py"):
    Path(name).write_text(text)
    return name


def test_the_manuals_example_runs(run):
    onnx.save(double_relu(), "model.onnx")
    file(SINGLE_RELU, "single_relu.py")
    (command,) = blocks("passes.md", "sh")
    run(command.removeprefix("convlower "))
    assert ops(onnx.load("model.npu.onnx"))["Relu"] == 1


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (EDIT, ["edit"]),
        (TWO + EDIT, ["one", "two"]),
        (TWO + "PASSES = two, one", ["two", "one"]),
        (TWO + "PASSES = two", ["two"]),
        (EDIT + "PASSES = [fold_batch_norm, edit]", ["fold_batch_norm", "edit"]),
    ],
)
def test_what_a_file_gives(text, names):
    assert [each.edit.__name__ for each in load_passes([Path(file(IMPORTS + text))])] == names


def test_a_file_is_a_module_and_not_the_main_program():
    text = "import dataclasses\n@dataclasses.dataclass\nclass A:\n    x: 'int' = 1\ndef edit(graph): return A().x\n"
    (only,) = load_passes(file(text + "if __name__ == '__main__':\n    raise SystemExit(1)"))
    assert only.edit(None, None) == 1


def test_they_run_in_the_order_given_and_before_installed_ones():
    seen = []

    def note(label, graph):
        seen.append((label, sum(node.op == "BatchNormalization" for node in graph.nodes)))

    passes = [
        lambda graph: note("alone", graph),
        GraphPass(lambda graph, device: note("working graph", graph)),
        lambda graph, profile: note(profile.name, graph),
        lambda graph, label="own default": note(label, graph),
        lambda graph, target=None: note(target.name, graph),
        SurgeonPass(lambda graph, target: note("never", graph), applies=lambda graph, device: False),
    ]
    convlower.compile(double_relu(), FLAT, passes=passes)
    assert seen == [(label, 1) for label in ("alone", "working graph", "test", "own default", "test")]


def test_a_graph_pass_may_change_a_tensor_that_it_gives_up():
    @GraphPass
    def move_a_factor(graph, device):
        first, second = graph.nodes
        for node, factor in ((first, 2), (second, 0.5)):
            node.inputs[1] = Value.of(f"{node.name}/scaled", node.inputs[1].data * np.float32(factor))
        first.outputs[0].counterpart = None

    net = Net()
    model = net.model(net.conv(net.Conv(net.input(1, 8, 6, 6), net.weights(8, 8, 3, 3)), 8, 8, 1, 1))
    lowered(model, FLAT, twice=False, passes=[move_a_factor])


def test_an_operator_pass_is_asked_first():
    text = "@operator_pass('Relu')\ndef by_max(b, node, xs): return b.elementwise('Max', xs[0], 0)"
    result = lowered(double_relu(), target(ops={"Relu": False}), passes=[file(IMPORTS + text)], twice=False)
    assert result.report.layers[-1].outcome == "by max"


def test_a_pass_is_built_in_by_where_it_was_loaded_from_and_not_by_its_module():
    def by_detour(b, node, xs):
        return b.elementwise("Max", b.elementwise("Neg", b.elementwise("Neg", xs[0])), 0)

    by_detour.__module__ = "convlower.passes.operators.elementwise"  # As `functools.wraps` would leave it.
    passes = [operator_pass("Relu")(by_detour)]
    result = lowered(double_relu(), target(ops={"Relu": False}), passes=passes, twice=False)
    assert result.report.layers[-1].outcome == "by detour"
    assert all(each.built_in for each in installed_passes() if isinstance(each, OperatorPass))


def test_an_operator_pass_that_ends_on_the_host_gives_way_to_a_substitute():
    text = "@operator_pass('Relu')\ndef by_elu(b, node, xs): return b.elementwise('Elu', xs[0], alpha=0.0)"
    profile = target(ops={"Relu": False, "Elu": "host"})
    result = lowered(double_relu(), profile, passes=[file(IMPORTS + text)], twice=False)
    assert result.report.layers[-1].outcome == "by identity"


def test_a_window_pass_competes():
    example = Path(__file__).parents[2] / "examples/vendor_pass"
    net = Net()
    model = net.model(net.conv(net.input(1, 4, 24, 10), 4, 4, 9, 1))
    result = lowered(model, example / "wide_chip.yaml", passes=[example / "wide_chip_passes.py"], twice=False)
    assert result.report.layers[0].outcome == "turned on its side"


def test_a_pass_runs_on_a_model_that_was_compiled_before():
    once = convlower.compile(double_relu(), FLAT).model
    again = lowered(once, FLAT, passes=[file(SINGLE_RELU)], twice=False).model
    assert (ops(once)["Relu"], ops(again)["Relu"]) == (2, 1)


def test_a_pass_may_give_a_new_graph_and_may_run_the_weights():
    def edit(graph):
        copy = graph.copy()
        copy.nodes[-1].inputs = list(copy.nodes[-2].inputs)
        return copy.fold_constants(error_ok=False).cleanup().toposort()

    assert ops(lowered(double_relu(), FLAT, passes=[edit], twice=False).model) == {"Conv": 1, "Relu": 1}


def test_a_wrong_edit_exits_3_and_writes_nothing(run):
    onnx.save(double_relu(), "model.onnx")
    file("def edit(graph):\n    graph.nodes[0].inputs[1].values[0] *= -1")
    run("compile model.onnx -t npu --pass mine.py -o out.onnx", status=3)
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("option", ["-o", "--report", "--html", "--pack"])
def test_no_output_overwrites_the_file(option, run):
    file(EDIT, "first.py"), file(EDIT)
    assert (
        "would overwrite"
        in run(f"compile m.onnx -t npu --pass first.py --pass mine.py {option} mine.py", status=2).stderr
    )
    assert Path("mine.py").read_text() == EDIT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ndef edit(graph:\n", r"SyntaxError: .*\(mine.py, line 2\)"),
        ("\nimport no_such_module", r"ModuleNotFoundError: .*\(mine.py, line 2\)"),
        ("import sys\nsys.exit(0)", r"SystemExit: 0 \(mine.py, line 2\)"),
        ("x = 1", "mine.py has no pass"),
        (IMPORTS, "mine.py has no pass"),
        ("PASSES = []", "mine.py has no pass"),
        ("PASSES = [3]", "mine.py: an object of type int is neither"),
        ("def edit(): pass", r"mine.py: edit must take \(graph\)"),
        ("def edit(graph):\n    graph.nodes[99]", r"pass edit failed: IndexError.*\(mine.py, line 2\)"),
        ("def edit(graph):\n    raise SystemExit", r"pass edit failed: SystemExit.*\(mine.py, line 2\)"),
        (IMPORTS + "@GraphPass\ndef f(graph, device):\n    1 / 0", r"ZeroDivisionError.*\(mine.py, line 5\)"),
    ],
)
def test_a_bad_file_is_named_with_its_line(text, message):
    with pytest.raises(convlower.InputError, match=message):
        convlower.compile(double_relu(), FLAT, passes=[file(text)])


@pytest.mark.parametrize(("path", "message"), [("absent.py", "absent.py: no such file"), (".", "not a file")])
def test_a_missing_file_is_named(path, message):
    with pytest.raises(convlower.InputError, match=message):
        load_passes([path])


def test_an_error_from_elsewhere_is_not_blamed_on_a_pass():
    with pytest.raises(ZeroDivisionError):
        convlower.compile(double_relu(), FLAT, passes=[file(EDIT)], progress=lambda *_: 1 / 0)
