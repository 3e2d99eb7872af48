"""One tool, asked about one model at a time."""

import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli.cli_samples import image, noise, quantized, video
from support.net import Net

from convlower import InputError, load_target
from convlower.onnx_io.stored import load_model
from convlower.vendors import Judge, Verdict, installed_backends
from convlower.vendors.memory import Memory
from convlower.vendors.simulation import compared

FIXTURES = Path(__file__).with_name("fixtures")


def judge(profile="fake.yaml", python=sys.executable):
    return Judge(load_target(profile).vendor, python)


def named(name):
    net = Net()
    return net.model(net.Relu(net.input(1, 4), name=name))


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def has_ended(pid):
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except (ProcessLookupError, FileNotFoundError):
        return True


def test_each_way_to_fail_is_a_verdict_and_the_next_model_is_still_built(tool, journal):
    rules = ("abort", "refuse", "hang", "silent", "forget", "flaw")
    tool(**{rule: [rule] for rule in rules}, orphan=["hang", "fine"], cpu=["fine"], uncosted_bytes=400)
    with judge() as fake:
        errors = {rule: fake.verdict(named(rule), seconds=0.5 if rule == "hang" else 60) for rule in rules}
        fine = fake.verdict(named("fine"))
        assert soon(lambda: all(has_ended(each[key]) for each in journal() for key in ("pid", "orphan") if each[key]))
    assert {rule: (each.builds, each.error.partition(" (")[0]) for rule, each in errors.items()} == {
        "abort": (False, "it aborts"),
        "refuse": (False, "ValueError: this operator is not supported"),
        "hang": (False, "no answer in 0.5 s"),
        "silent": (False, "it exits with status 1"),
        "forget": (False, "RuntimeError: the tool wrote no model"),
        "flaw": (True, "overflow"),
    }
    assert errors["refuse"].error.endswith("(in build)")
    assert (fine.sound, fine.cpu_ops, fine.cycles, fine.cost) == (True, {"Relu": 1}, 10, 110)
    assert [(each.name, each.on_cpu) for each in fine.layers] == [("fine_fused", True)]
    assert (fake.memory.folder / fine.log).read_text() == "building\n"


def test_the_tool_ends_when_convlower_is_killed(tool, journal):
    tool(hang=["*"], orphan=["*"])
    program = f"""
from convlower import load_target
from convlower.vendors import *
from pathlib import Path
installed_backends()["fake"] = Backend("fake", "onnx", "", Path({str(installed_backends()["fake"].driver)!r}), "")
Judge(load_target("fake.yaml").vendor).verdict("m.onnx")"""
    with subprocess.Popen([sys.executable, "-c", program], env=os.environ | {"TMPDIR": os.getcwd()}) as process:
        assert soon(journal)
        process.send_signal(signal.SIGKILL)
    assert soon(lambda: has_ended(journal()[0]["pid"]) and has_ended(journal()[0]["orphan"]))


def test_what_is_remembered(tool, journal):
    tool(hang=["hang"], killed=["killed"], abort=["abort"])
    with judge() as fake:

        def builds(model, **options):
            before = len(journal())
            fake.verdict(model, **options)
            return len(journal()) - before

        assert [builds(named(name)) for name in ("fine", "fine", "abort", "abort")] == [1, 0, 1, 0]
        onnx.helper.set_model_props(annotated := named("fine"), {"author": "me"})
        assert builds(annotated) == 0
        assert [builds(named("killed")) for _ in range(2)] == [1, 1]
        assert [builds(named("hang"), seconds=seconds) for seconds in (0.3, 0.3, 0.4)] == [1, 0, 1]
        assert [builds(video(seed=seed)) for seed in (0, 1, 0)] == [1, 1, 0]
        fake.version = "next"
        assert builds(named("fine")) == 1
        for entry in fake.memory.folder.glob("*.json"):
            entry.write_text('{"version": 1, "verd')
        assert builds(named("fine")) == 1
        shutil.rmtree(fake.memory.folder)
        fake.memory.folder.touch()
        assert fake.verdict(named("fine")).builds


def test_a_verdict_of_format_1_is_recalled():
    verdict = Memory(FIXTURES).recall("v1", seconds=1)
    assert (verdict.sound, verdict.cycles, verdict.layers[0].op) == (True, 117895, "Conv")


def test_a_float_model_is_calibrated_on_the_samples_and_a_quantized_one_keeps_its_scales(journal):
    with judge("fake8.yaml") as fake:
        for seed in (0, 1, 1):
            fake.verdict(image(), [{"x": noise(1, 8, 8, 8, seed=seed)}] * 2)
        fake.verdict(quantized())
        fake.backend = replace(fake.backend, reads_scales=False)
        fake.verdict(quantized())
    assert [(each["quantize"], each["samples"]) for each in journal()] == [(True, 2), (True, 2), (False, 0), (True, 1)]


@pytest.mark.parametrize(
    ("small", "deviation"), [([1, 2], 0), ([1.1, 2.2], 0.1), ([np.nan, 2], 1), ([0, 0], 1), ([1], 1), ([-1, -2], 2)]
)
def test_a_large_output_does_not_hide_a_wrong_small_one(small, deviation):
    net = Net()
    x = net.input(2)
    model = load_model(net.model(net.Mul(x, [1e6]), net.Relu(x), net.ArgMax(x), net.Sub(x, x)))
    np.savez("simulated.npz", **{"0_0": [1e6, 2e6], "0_1": small, "0_2": [0], "0_3": [0, 0]})
    verdict = compared(Verdict(), model, [{"x": np.float32([1, 2])}], Path("simulated.npz"))
    assert verdict.deviation == pytest.approx(deviation)


def test_a_tool_that_cannot_start_is_an_error_and_no_verdict(tool, monkeypatch):
    tool(broken="libGL.so.1 is missing")
    with pytest.raises(InputError, match=r"cannot run onnx: ImportError: libGL\.so\.1"), judge() as fake:
        fake.verdict(image())
    assert not fake.memory.folder.exists()
    with pytest.raises(InputError, match="is not a program"):
        judge(python="m.onnx")
    monkeypatch.setitem(installed_backends(), "fake", replace(fake.backend, package="absent", needs="luck"))
    with pytest.raises(InputError, match=r"cannot run absent: .*absent; it needs luck"):
        judge()
    with pytest.raises(InputError, match="run `convlower vendors install fake`"):
        judge(python=None)


def test_a_package_offers_a_back_end_through_the_entry_point(monkeypatch):
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    Path("acme_tool.py").write_text("from convlower.vendors import *\nTOOL = Backend('acme', '', '', None, '')")
    monkeypatch.syspath_prepend(os.getcwd())

    def offering(value):
        Path("acme-1.dist-info/entry_points.txt").write_text(f"[convlower.vendors]\nacme = {value}\n")
        return installed_backends.__wrapped__()

    assert list(offering("acme_tool:TOOL")) == ["rknn", "qnn", "vela", "nncase", "acme"]
    for value, message in (("acme_tool:Judge", "is not a convlower back end"), ("acme_tool:NONE", "cannot load")):
        with pytest.raises(InputError, match=message):
            offering(value)
