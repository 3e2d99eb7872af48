"""Whatever happens while a model is saved, the earlier one still loads."""

import os
import signal
import stat
from pathlib import Path

import onnx
import pytest
from onnx import helper
from support.net import Net

import convlower
from convlower.support.files import replacing

EXTERNAL = "compile m.onnx -t npu -o out.onnx --external-data"
SIGNAL_AT = """
calls, real = iter(range(99)), os.{call}
os.{call} = lambda *args: signal.raise_signal({number}) if next(calls) == {index} else real(*args)
"""


def layer(seed):
    net = Net(seed=seed)
    return net.model(net.conv(net.input(1, 32, 8, 8), 32, 32, 3, 3))


@pytest.fixture(autouse=True)
def earlier(run):
    """out.onnx and its data are of one model, and m.onnx is another."""
    assert run(EXTERNAL, layer(0)).exit_code == 0
    onnx.save(layer(1), "m.onnx")


@pytest.mark.parametrize(("options", "room"), [("", 4000), ("--external-data", 4000), ("--external-data", 100)])
def test_a_full_disk(launch, contents, options, room):
    before = contents()
    setup = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    result = launch(setup, f"compile m.onnx -t npu -o out.onnx {options}")
    assert result.returncode == 2
    assert result.stderr.startswith("error: cannot write ") and result.stderr.count("\n") == 1
    assert contents() == before


@pytest.mark.parametrize("index", range(2))
def test_ctrl_c(launch, contents, index):
    before = contents()
    result = launch(SIGNAL_AT.format(call="fsync", index=index, number=int(signal.SIGINT)), EXTERNAL)
    assert (result.returncode, result.stderr) == (130, "error: interrupted\n")
    assert contents() == before


@pytest.mark.parametrize("index", range(2))
def test_a_kill_and_the_next_compile_tidying_up(launch, run, contents, index):
    before = contents()
    assert launch(SIGNAL_AT.format(call="replace", index=index, number=9), EXTERNAL).returncode == -signal.SIGKILL
    assert contents().items() > before.items()
    assert convlower.verify(layer(0), "out.onnx").passed
    assert run(EXTERNAL, layer(2)).exit_code == 0
    assert sorted(Path(name).suffix for name in contents()) == [".data", ".onnx", ".onnx"]
    assert convlower.verify(layer(2), "out.onnx").passed


def test_a_scratch_file_in_use_is_left_alone(run):
    with replacing("other") as file:
        file.write(b"unfinished")
        file.flush()
        assert run().exit_code == 0
    assert Path("other").read_text() == "unfinished"


def test_a_replaced_file_keeps_its_permissions_and_its_links(run):
    os.rename("out.onnx", "real.onnx")
    os.symlink("real.onnx", "out.onnx")
    os.chmod("real.onnx", 0o640)
    assert run().exit_code == 0
    assert Path("out.onnx").is_symlink()
    assert stat.S_IMODE(os.stat("real.onnx").st_mode) == 0o640
    assert convlower.verify("m.onnx", "real.onnx").passed


def test_the_library_too_spares_its_source(contents):
    before, result = contents(), convlower.compile("out.onnx", "npu")
    for name in before.keys() - {"m.onnx"}:
        with pytest.raises(convlower.InputError, match="part of the source model"):
            result.save(name)
    assert contents() == before


def test_ctrl_c_stops_a_loop_that_never_ends(launch):
    def declared(*names):
        kinds = {"step": onnx.TensorProto.INT64, "go": onnx.TensorProto.BOOL, "sum": onnx.TensorProto.FLOAT}
        return [helper.make_tensor_value_info(name, kinds[name.rstrip("2")], []) for name in names]

    nodes = [helper.make_node("Identity", ["go"], ["go2"]), helper.make_node("Neg", ["sum"], ["sum2"])]
    body, net = helper.make_graph(nodes, "body", declared("step", "go", "sum"), declared("go2", "sum2")), Net()
    onnx.save(net.model(net.Loop(2**62, True, net.input(), body=body)), "m.onnx")
    setup = """
import onnxruntime, threading
real, first = onnxruntime.InferenceSession.run, threading.get_ident()
def run(*args):
    threading.Timer(0.1, signal.pthread_kill, (first, signal.SIGINT)).start()
    return real(*args)
onnxruntime.InferenceSession.run = run
"""
    result = launch(setup)
    assert (result.returncode, result.stderr) == (130, "error: interrupted\n")
