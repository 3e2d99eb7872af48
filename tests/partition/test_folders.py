"""A chain on the disk: writing it, reading it, and verifying it."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from partition.chains import NO_ERF
from support.harness import assert_close, noise, run
from support.net import Net

import convlower

VERSION_1 = Path(__file__).parent / "fixtures" / "v1"


def clip(seed=0, layers=2):
    net = Net(seed=seed)
    x = net.input(1, 2, 3, 4, 4)
    for _ in range(layers - 1):
        x = net.Erf(net.Conv(x, net.weights(2, 2, 1, 1, 1) / 8))
    return net.model(net.Conv(x, net.weights(2, 2, 1, 1, 1), name="y"))


def made(*arguments, **options):
    return convlower.compile(clip(*arguments), NO_ERF, split=True, verify=False, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    made().save(tmp_path / "parts")
    return tmp_path / "parts"


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_a_folder_for_split_is_written_and_gives_the_same_bytes_again(tmp_path, folder):
    convlower.compile(clip(), NO_ERF, split=tmp_path / "again")
    assert contents(tmp_path / "again") == contents(folder)
    assert sorted(contents(folder)) == ["host_1.onnx", "manifest.json", "npu_0.onnx", "npu_2.onnx"]


def test_saving_a_loaded_chain_does_not_lose_its_calibration_files(folder):
    made(inputs=noise(clip())).save(folder)
    before = contents(folder)
    with pytest.raises(convlower.InputError, match="calibration files"):
        convlower.load_chain(folder).save(folder)
    assert contents(folder) == before


def test_a_bad_tolerance_is_refused_before_any_work(folder):
    with pytest.raises(convlower.InputError, match="--tolerance"):
        convlower.compile(clip(), NO_ERF, split=True, tolerance=1, progress=lambda *told: pytest.fail("it began"))
    with pytest.raises(convlower.InputError, match="--tolerance"):
        convlower.verify(clip(), folder, tolerance=1)


def test_version_1_is_read_whole():
    chain, feed = convlower.load_chain(VERSION_1), noise(clip())
    assert json.loads(chain.manifest.to_json()) == json.loads((VERSION_1 / "manifest.json").read_text())
    assert_close(chain.run(feed)["y_out"], run(clip(), feed)["y_out"])
    assert convlower.verify(clip(), VERSION_1).passed


def test_a_manifest_needs_only_the_keys_that_run_it(folder):
    def least(manifest):
        del manifest["cuts"], manifest["sha256"], manifest["optional_inputs"], manifest["parts"][0]["calibration"]
        manifest["added_later"] = 1

    edit_manifest(folder, least)
    assert convlower.verify(clip(), folder).passed


def test_the_example_runs_a_chain_without_convlower(tmp_path):
    made(io_layout="frames").save(tmp_path / "parts")
    np.savez(tmp_path / "in.npz", **noise(clip()))
    example = Path(__file__).parents[2] / "examples" / "chain.py"
    command = [sys.executable, "-X", "importtime", example, "parts", "in.npz", "out.npz"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "| convlower" not in done.stderr
    assert_close(np.load(tmp_path / "out.npz")["y_out"], run(clip(), noise(clip()))["y_out"])


def test_a_plain_compile_does_not_import_the_splitter(tmp_path):
    onnx.save(clip(), tmp_path / "m.onnx")
    code = "import convlower, sys; convlower.compile(sys.argv[1], 'npu'); print('convlower.partition' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "m.onnx"], capture_output=True).stdout == b"False\n"


def test_calibration_data_is_what_each_npu_part_is_given(tmp_path):
    samples = np.stack([noise(clip(), seed)["x"] for seed in range(6)])
    result = convlower.compile(clip(), NO_ERF, split=tmp_path, inputs={"x": samples}, io_layout="frames")
    first, host, last = result.chain.manifest.parts
    assert host.calibration is None
    for part in (first, last):
        ((name, arrays),) = np.load(tmp_path / part.calibration).items()
        assert_close(arrays, np.stack([result.chain.passed({"x": x})[name] for x in samples]))


def test_a_new_chain_takes_the_place_of_the_earlier_and_of_nothing_else(tmp_path, folder):
    (folder / "notes.txt").write_text("mine")
    (folder / "npu_7.onnx").write_text("mine too")
    made(1, 1).save(folder)
    made(1, 1).save(tmp_path / "fresh")
    assert contents(folder) == contents(tmp_path / "fresh") | {"notes.txt": b"mine", "npu_7.onnx": b"mine too"}


def test_a_part_that_was_changed_is_no_longer_ours(folder):
    (folder / "host_1.onnx").write_text("edited")
    before = contents(folder)
    with pytest.raises(convlower.InputError, match=r"would overwrite .*host_1\.onnx"):
        made(1).save(folder)
    assert contents(folder) == before
    made(1, 1).save(folder)
    assert (folder / "host_1.onnx").read_text() == "edited"


@pytest.mark.parametrize("name", ["manifest.json", "npu_0.onnx"])
@pytest.mark.parametrize("linked", [False, True])
def test_other_peoples_files_are_not_overwritten(tmp_path, name, linked):
    (folder := tmp_path / "parts").mkdir()
    (tmp_path / "theirs").write_text('{"version": 1}')
    (os.symlink if linked else shutil.copy)(tmp_path / "theirs", folder / name)
    with pytest.raises(convlower.InputError, match="would overwrite"):
        made().save(folder)
    assert contents(folder) == {name: b'{"version": 1}'}


def test_a_source_that_is_an_earlier_part_is_spared(tmp_path):
    net = Net()
    model = net.model(net.conv(net.Erf(net.conv(net.input(1, 2, 4, 4), 2, 2, 1, 1)), 2, 2, 1, 1))
    convlower.compile(model, NO_ERF, split=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(convlower.InputError, match="would overwrite"):
        convlower.compile(tmp_path / "npu_0.onnx", "npu", split=tmp_path)
    convlower.compile(tmp_path / "npu_2.onnx", "npu", split=tmp_path)
    assert contents(tmp_path).keys() == {"manifest.json", "npu_0.onnx", "npu_2.onnx"}
    assert contents(tmp_path)["npu_2.onnx"] == before["npu_2.onnx"]


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_wherever_a_save_stops_the_folder_holds_one_whole_chain(tmp_path, monkeypatch, failure):
    old, new, rename, feed = made(), made(1), os.replace, noise(clip())
    answers, seen = [each.chain.run(feed)["y_out"].tobytes() for each in (old, new)], set()
    for allowed in range(12):
        old.save(folder := tmp_path / str(allowed))
        turns = iter(range(allowed))

        def failing(*paths, turns=turns):
            if next(turns, None) is None:
                raise failure
            rename(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing)
            try:
                new.save(folder)
            except (convlower.InputError, KeyboardInterrupt):
                with pytest.raises((convlower.InputError, KeyboardInterrupt)):
                    new.save(tmp_path / "never")
        chain = convlower.load_chain(folder)
        seen.add(answers.index(chain.run(feed)["y_out"].tobytes()))
        assert contents(folder).keys() == {"manifest.json", *chain.manifest.sha256}
    assert seen == {0, 1} and not (tmp_path / "never").exists()


def test_runs_at_the_same_time_take_turns(tmp_path):
    results = [made(seed, 1 + seed % 3) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda result: result.save(tmp_path / "parts"), results * 4))
    for index, result in enumerate(results):
        result.save(tmp_path / str(index))
    assert contents(tmp_path / "parts") in [contents(tmp_path / str(index)) for index in range(4)]


def test_data_files_and_packed_weights_are_of_every_part(tmp_path):
    net = Net()
    weights = net.constant(net.weights(8, 8, 3, 3) / 16, name="w")
    model = net.model(net.Conv(net.Erf(net.Conv(net.input(1, 8, 8, 8), weights)), weights))
    result = convlower.compile(model, NO_ERF, split=True)
    assert set(convlower.unpack(result.packed_weights())) == {"npu_0.onnx/w", "npu_2.onnx/w"}
    assert sum(path.suffix == ".data" for path in result.save(tmp_path, external_data=True)) >= 2
    assert convlower.verify(model, tmp_path).passed
    result.save(tmp_path)
    assert list(tmp_path.glob("*.data")) == []


@pytest.mark.parametrize("file", ["npu_0.onnx", "host_1.onnx", "npu_2.onnx"])
def test_verification_names_the_part_that_is_wrong(folder, file):
    part = onnx.load(folder / file)
    for node in part.graph.node:
        node.op_type = node.op_type.replace("Erf", "Tanh")
    for tensor in (each for each in part.graph.initializer if each.data_type == each.FLOAT):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 1.01, tensor.name))
    onnx.save(part, folder / file)
    with pytest.raises(convlower.VerificationError, match=f"^{file}: .* diverges") as caught:
        convlower.verify(clip(), folder)
    assert not caught.value.verification.passed


def test_verification_notices_stretches_that_do_not_add_up_to_the_source(folder, monkeypatch):
    from convlower.onnx_io.stored import load_model
    from convlower.partition import verifying

    source = verifying.Source
    monkeypatch.setattr(verifying, "Source", lambda model, shapes: source(load_model(clip()), shapes))
    with pytest.raises(convlower.VerificationError, match="the chain diverges"):
        convlower.verify(clip(seed=1), folder)


@pytest.mark.parametrize("other", [clip(seed=1), clip(layers=1), clip(layers=3)])
def test_a_chain_does_not_verify_against_another_source(folder, other):
    with pytest.raises(convlower.VerificationError):
        convlower.verify(other, folder)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest.update(version=2), "version 2"),
        (lambda manifest: manifest.pop("parts"), "damaged: parts"),
        (lambda manifest: manifest["parts"].reverse(), "nothing before it gives"),
        (lambda manifest: manifest["parts"].pop(), "no part gives"),
        (lambda manifest: manifest["parts"][0].update(file="../npu_0.onnx"), "not the name of a part"),
        (lambda manifest: manifest["sha256"].update({"../other": "0"}), "not the name of a part"),
        (lambda manifest: manifest["parts"][0].update(file="gone.onnx"), "cannot read"),
        (lambda manifest: manifest["parts"][0].update(file="npu_2.onnx"), "differ in its inputs"),
        (lambda manifest: manifest["io"].pop("x"), "another layout"),
        (lambda manifest: manifest["io"].update(z=manifest["io"]["x"]), "no part takes"),
    ],
)
def test_a_damaged_manifest_is_refused(folder, edit, message):
    edit_manifest(folder, edit)
    with pytest.raises(convlower.ModelError, match=message):
        convlower.load_chain(folder)


def test_a_chain_is_run_only_on_its_own_inputs(folder):
    chain = convlower.load_chain(folder)
    for feed, message in [({}, "inputs are"), ({"x": np.zeros((1, 2, 12, 4), np.float32)}, "must have shape")]:
        with pytest.raises(convlower.InputError, match=message):
            chain.run(feed)
