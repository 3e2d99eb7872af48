"""What the drivers make of text in the forms that the tools print."""

import ast

import onnx
import pytest
from support.net import Net

from convlower import load_target
from convlower.profile import builtin_names
from convlower.vendors import VendorLayer, installed_backends
from convlower.vendors.backends import DRIVERS
from convlower.vendors.drivers import nncase_driver, qnn_driver, rknn_driver, vela_driver

RKNN_LOG = """
D RKNN: [10:00:00.000] Network Layer Information Table
D RKNN: [10:00:00.000] ID OpType  DataType Target InputShape OutputShape Cycles(DDR/NPU/Total) RW(KB) FullName
D RKNN: [10:00:00.000] 0  InputOperator FLOAT16 CPU \\           (1,3,9,9)  0/0/0      0   InputOperator:x
D RKNN: [10:00:00.000] 1  ConvRelu  FLOAT16 NPU  (1,3,9,9),(8,3,1,1) (1,8,9,9)  40/96/96   86  Conv:/stem/Conv:0
D RKNN: [10:00:00.000] 2  Transpose FLOAT16 CPU  (1,8,9,9)           (1,9,9,8)  0/0/0      6   Transpose:t
D RKNN: [10:00:00.000] Total Weight Memory Size: 1.5KB
"""


def test_rknn_s_table_gives_the_layers_and_the_traffic_that_has_no_cycles():
    found = rknn_driver.findings(RKNN_LOG)
    conv, _ = (VendorLayer(**each) for each in found.pop("layers"))
    assert conv == VendorLayer("/stem/Conv:0", "ConvRelu", False, "(1,3,9,9),(8,3,1,1) -> (1,8,9,9)", 96, 96, 40, 88064)
    assert found == {
        "error": "",
        "cpu_ops": {"Transpose": 1},
        "cycles": 96,
        "traffic_bytes": 92 * 1024,
        "uncosted_bytes": 6 * 1024,
        "weight_bytes": 1536,
    }
    assert "overflow" in rknn_driver.findings(f"E The bit width of field value exceeds the limit{RKNN_LOG}")["error"]
    with pytest.raises(RuntimeError, match="no layer table"):
        rknn_driver.findings("a log of another form")


def test_qnn_s_estimates_are_summed_over_the_parts():
    part = "100,Simulated (Accelerator exec cycles)\n90,Simulated (Accelerator exec cycles (lower estimate))\n"
    part += "64,Input Fill\n3,Missing Ops (Number of Ops with no Costs associated)\n"
    found = qnn_driver.findings(f"Time,Event Identifier\n{part}{part}")
    assert found == {"cycles": 200, "traffic_bytes": 128, "uncosted_ops": 6}
    assert qnn_driver.findings("Time,Event Identifier\n")["cycles"] is None


def test_onnx2tf_gets_plain_names():
    net = Net()
    y = net.Add(net.input(4, name="in/0"), net.input(4, name="plain"), name="/head/0")
    onnx.save(net.model(y), "m.onnx")
    names = vela_driver.name_plainly("m.onnx")
    assert names == {"in/0": "t0_in_0", "plain": "plain", y: "t2__head_0_out", "/head/0": "t3__head_0"}
    onnx.checker.check_model("m.onnx")


def test_nncase_s_calls_by_name_are_on_the_cpu():
    main = "  %0 = Reshape(%x)\n  %1 = %TileConv2dCase_0(%0)\n  %2 = GetItem(%1, 0)\n"
    assert nncase_driver.cpu_ops(main) == {"Reshape": 1}


@pytest.mark.parametrize("file", sorted(DRIVERS.glob("*.py")), ids=lambda file: file.name)
def test_a_driver_runs_on_an_older_python_without_convlower(file):
    tree = ast.parse(file.read_text(), feature_version=(3, 10))
    run = [node for top in tree.body if not isinstance(top, ast.If) for node in ast.walk(top)]
    assert not [node for node in run if isinstance(node, ast.ImportFrom) and node.module.startswith("convlower")]


def test_the_profiles_name_back_ends_that_exist():
    assert {each.vendor.name for each in map(load_target, builtin_names()) if each.vendor} <= set(installed_backends())
