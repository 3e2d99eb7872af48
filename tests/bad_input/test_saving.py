"""Whatever happens while a model is saved, the earlier one still loads."""

import os
import shutil
import signal
import stat
from pathlib import Path

import onnx
import onnxruntime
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


def weights(model):
    return [tensor.raw_data for tensor in model.graph.initializer]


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
def test_a_kill(launch, run, contents, index):
    before = contents()
    assert launch(SIGNAL_AT.format(call="replace", index=index, number=9), EXTERNAL).returncode == -signal.SIGKILL
    assert contents().items() >= before.items()
    assert convlower.verify(layer(0), "out.onnx").passed
    assert run(EXTERNAL, layer(2)).exit_code == 0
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


def test_a_new_file_has_the_usual_permissions(run):
    assert run("compile m.onnx -t npu -o new.onnx --external-data").exit_code == 0
    assert {path.stat().st_mode for path in Path().glob("new.onnx*")} == {os.stat("m.onnx").st_mode}


@pytest.mark.parametrize("keep", [os.rename, os.link, shutil.copy])
@pytest.mark.parametrize("options", ["", "--external-data"])
def test_a_model_kept_under_another_name_keeps_its_data(run, keep, options):
    keep("out.onnx", "release.onnx")
    assert run(f"compile m.onnx -t npu -o out.onnx {options}").exit_code == 0
    assert convlower.verify(layer(0), "release.onnx").passed
    assert convlower.verify(layer(1), "out.onnx").passed


def test_the_same_weights_are_stored_once(run, contents):
    before = contents()
    assert run(EXTERNAL, layer(0)).exit_code == 0
    assert contents().keys() == before.keys()


@pytest.mark.parametrize("step", range(2))
@pytest.mark.parametrize("rival_first", [True, False])
def test_another_save_at_any_step_of_this_one(monkeypatch, step, rival_first):
    ours, rival = (convlower.compile(layer(seed), "npu", verify=False) for seed in (1, 2))
    steps, real = iter(range(99)), os.replace

    def replace(*paths):
        interrupted = next(steps) == step
        if interrupted and rival_first:
            rival.save("out.onnx", external_data=True)
        real(*paths)
        if interrupted and not rival_first:
            rival.save("out.onnx", external_data=True)

    monkeypatch.setattr(os, "replace", replace)
    ours.save("out.onnx", external_data=True)
    last = 2 if (step, rival_first) == (1, False) else 1
    assert convlower.verify(layer(last), "out.onnx").passed


@pytest.mark.parametrize("name", ["link.onnx", "link_to_link.onnx", "shelf/real.onnx", "shelf/near.onnx"])
def test_a_linked_output_loads_by_both_names(name):
    os.mkdir("store")
    os.symlink("store", "shelf")
    os.symlink("store/real.onnx", "link.onnx")
    os.symlink("link.onnx", "link_to_link.onnx")
    os.symlink("real.onnx", "store/near.onnx")
    result = convlower.compile("m.onnx", "npu")
    result.save(name, external_data=True)
    for path in (name, "store/real.onnx"):
        assert convlower.verify("m.onnx", path).passed
        assert weights(onnx.load(path)) == weights(result.model)
        onnxruntime.InferenceSession(path)


@pytest.mark.parametrize("name", ["a..onnx", "a.", "#1.onnx", "é 1.onnx"])
def test_onnx_finds_the_data_of_an_oddly_named_output(name):
    result = convlower.compile("m.onnx", "npu", verify=False)
    result.save(name, external_data=True)
    assert weights(onnx.load(name)) == weights(result.model)


def test_a_model_is_written_as_one_message():
    """Protobuf merges a graph that comes in pieces, but Netron's reader keeps only the last."""
    result = convlower.compile("m.onnx", "npu", verify=False)
    result.save("out.onnx")
    assert Path("out.onnx").read_bytes() == result.model.SerializeToString()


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
