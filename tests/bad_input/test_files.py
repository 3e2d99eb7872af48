"""Files that are no model, or whose weights cannot be had."""

import io
import os
import pickle
import zipfile
from pathlib import Path

import onnx
import pytest
from bad_input.originals import image, video

import convlower
from convlower.errors import ModelError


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
        (b"<!DOCTYPE html><title>404</title>", "not an ONNX model"),
    ],
    ids=["empty", "pointer", "checkpoint", "old checkpoint", "page"],
)
def test_another_kind_of_file_is_named(refusal, line, content, cause):
    assert cause in refusal(content, line)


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


def test_a_proto_without_its_data():
    with_data_at("m.data")
    with pytest.raises(ModelError, match="pass the model's path"):
        convlower.compile(onnx.load("m.onnx", load_external_data=False), "npu")
