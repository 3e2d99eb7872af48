"""Files that are no model, or whose weights cannot be had."""

import gzip
import io
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from bad_input.originals import image, video

import convlower
from convlower.errors import ModelError
from convlower.onnx_io.stored import load_model


def checkpoint():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({"conv.weight": [1.0]}))
    return content.getvalue()


@pytest.mark.parametrize(
    "line",
    ["compile m.onnx -t npu -o out.onnx", "check m.onnx -t npu", "simulate m.onnx -t npu", "verify m.onnx m.onnx"],
)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "m.onnx is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (checkpoint(), "torch.onnx.export"),
        (pickle.dumps({"conv.weight": [1.0]}, protocol=2), "torch.onnx.export"),
        (gzip.compress(b"model"), "gzip"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"\x89HDF\r\n", "Keras"),
        (b"<!DOCTYPE html><title>404</title>", "not an ONNX model"),
    ],
    ids=["empty", "pointer", "checkpoint", "old checkpoint", "gzip", "tflite", "keras", "page"],
)
def test_another_kind_of_file_is_named(refusal, line, content, cause):
    assert cause in refusal(content, line)


def test_onnxruntimes_own_format_is_named(refusal):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "m.ort", 4
    onnxruntime.InferenceSession("m.onnx", options)
    assert "onnxruntime's .ort format" in refusal(line="check m.ort -t npu")


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("name", ["text.textproto", "text.pbtxt", "text.json", "text.onnxtxt"])
def test_a_text_format_is_named_with_a_conversion_that_works(refusal, name):
    onnx.save(image(), name)
    cause, conversion = refusal(line=f"check {name} -t npu").split("convert it in Python with ")
    assert "text format" in cause
    exec(conversion, {"onnx": onnx})
    assert convlower.check(f"{name}.onnx", "npu") == convlower.check("m.onnx", "npu")


def test_a_binary_model_loads_under_any_suffix():
    os.rename("m.onnx", "m.json")
    assert load_model("m.json").to_proto() == load_model(image()).to_proto()


def test_a_file_cut_at_any_byte():
    whole = video().SerializeToString()
    for length in range(1, len(whole)):
        Path("m.onnx").write_bytes(whole[:length])
        with pytest.raises(ModelError, match="cut short"):
            convlower.check("m.onnx", "npu")


@pytest.mark.parametrize(
    ("make", "cause"),
    [(os.mkdir, "is a folder"), (os.mkfifo, "not a regular file"), (len, "No such file")],
)
def test_a_path_that_is_no_file(refusal, make, cause):
    make("other")
    assert cause in refusal(line="compile other -t npu -o out.onnx")


def with_data_at(location, **entries):
    onnx.save(image(), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=1000)
    model = onnx.load("m.onnx", load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = (entries | {"location": location}).get(entry.key, entry.value)
    Path("m.onnx").write_bytes(model.SerializeToString())


def test_missing_data(refusal):
    with_data_at("m.data")
    os.remove("m.data")
    assert "'m.data' is missing" in refusal()


def test_short_data(refusal):
    with_data_at("m.data")
    os.truncate("m.data", 100)
    assert "cannot read the weights of 'c0'" in refusal()


@pytest.mark.parametrize("entries", [{"offset": "-1"}, {"offset": "far"}, {"length": "8"}, {"length": str(2**70)}])
def test_data_at_an_impossible_place(refusal, entries):
    with_data_at("m.data", **entries)
    assert "cannot read the weights of 'c0'" in refusal()


@pytest.mark.parametrize("location", ["../m.data", "{outside}/m.data", "link", "up/m.data"])
def test_data_outside_the_models_folder(refusal, folder, location):
    with_data_at(location.format(outside=folder.parent))
    os.rename("m.data", "../m.data")
    os.symlink("../m.data", "link")
    os.symlink("..", "up")
    assert "outside the model's folder" in refusal()


def link(name, target):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    os.symlink(os.path.relpath(target, Path(name).parent), name)


def holds_the_weights(path):
    loaded, expected = load_model(path).weights, load_model(image()).weights
    return bool(expected) and all(np.array_equal(loaded[name], data) for name, data in expected.items())


@pytest.mark.parametrize("snapshot", ["snapshots/1", "snapshots/1/onnx"])
@pytest.mark.parametrize("location", ["m.data", "weights/m.data"])
def test_the_layout_of_the_hugging_face_cache(refusal, snapshot, location):
    with_data_at(location)
    os.mkdir("blobs")
    for file, name, blob in [("m.onnx", "m.onnx", "blobs/aa"), ("m.data", location, "blobs/bb")]:
        os.rename(file, blob)
        link(f"{snapshot}/{name}", blob)
    assert holds_the_weights(f"{snapshot}/m.onnx")
    assert "would overwrite" in refusal(line=f"compile {snapshot}/m.onnx -t npu -o blobs/bb")


@pytest.mark.parametrize("make", [os.symlink, os.link])
def test_data_linked_within_the_folder(make):
    with_data_at("alias")
    make("m.data", "alias")
    assert holds_the_weights("m.onnx")


def test_a_link_to_a_model_finds_the_data_beside_it():
    with_data_at("m.data")
    link("latest/m.onnx", "m.onnx")
    assert holds_the_weights("latest/m.onnx")


def test_data_beside_the_name_given_comes_first_as_in_onnxruntime():
    with_data_at("m.data")
    link("latest/m.onnx", "m.onnx")
    os.rename("m.data", "latest/m.data")
    Path("m.data").write_bytes(bytes(os.path.getsize("latest/m.data")))
    assert holds_the_weights("latest/m.onnx")


@pytest.mark.parametrize("location", ["link", "../m.data"])
def test_a_linked_model_reaches_no_third_folder(refusal, location):
    with_data_at(location)
    os.renames("m.onnx", "blobs/aa")
    link("snapshot/m.onnx", "blobs/aa")
    link("snapshot/link", "m.data")
    assert "outside the model's folder" in refusal(line="check snapshot/m.onnx -t npu")


def test_a_proto_without_its_data():
    with_data_at("m.data")
    with pytest.raises(ModelError, match="pass the model's path"):
        convlower.compile(onnx.load("m.onnx", load_external_data=False), "npu")
