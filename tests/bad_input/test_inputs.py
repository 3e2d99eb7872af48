"""`--inputs` that do not suit the model."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.net import Net

from convlower.verification import feeds

LINE = "compile m.onnx -t npu -o out.onnx --inputs x.npz"
GOOD = np.ones((1, 4, 12, 12), np.float32)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"input": GOOD}, "holds ['input'], but the model's inputs are ['x']"),
        ({}, "holds [], but"),
        ({"x": GOOD, "extra": GOOD}, "holds ['extra', 'x']"),
        ({"x": GOOD[0]}, "has shape [4, 12, 12], but the model takes [1, 4, 12, 12]"),
        ({"x": GOOD.transpose(0, 2, 3, 1)}, "has shape [1, 12, 12, 4]"),
        ({"x": GOOD[:0]}, "has shape [0, 4, 12, 12]"),
        ({"x": GOOD.astype(np.complex64)}, "is complex64, but the model takes float32"),
        ({"x": GOOD.astype(str)}, "but the model takes float32"),
        ({"x": GOOD * np.nan}, "holds NaN"),
        ({"x": GOOD.astype(np.float64) * 1e300}, "do not fit the model's float32"),
        ({"x": np.array([Trap()])}, "pickled objects are not loaded"),
    ],
)
def test_arrays_that_do_not_suit(refusal, arrays, cause):
    np.savez("x.npz", **arrays)
    assert cause in refusal(line=LINE)
    assert not Path("unpickled").exists()


def test_integers_that_would_wrap(refusal):
    net = Net(dtype=np.int8)
    np.savez("x.npz", x=[1, 300])
    assert "do not fit the model's int8" in refusal(net.model(net.Abs(net.input(2))), LINE)


def test_a_missing_file(refusal):
    assert "cannot read x.npz" in refusal(line=LINE)


def test_a_npy_file(refusal):
    np.save("x.npy", GOOD)
    assert "np.savez(path, name=array)" in refusal(line=LINE.replace("npz", "npy"))


def test_an_archive_of_something_else(refusal):
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("x", "a picture")
    assert "but the model takes float32" in refusal(line=LINE)


def test_an_archive_that_is_cut_or_damaged(refusal):
    np.savez("x.npz", x=GOOD)
    whole = Path("x.npz").read_bytes()
    for at in range(60, len(whole) - 100, 97):
        for content in (whole[:at], whole[:at] + b"(" + whole[at + 1 :]):
            Path("x.npz").write_bytes(content)
            assert content == whole or "x.npz" in refusal(line=LINE)


def test_an_archive_that_unpacks_past_the_limit(refusal, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_INPUT_BYTES", 1000)
    np.savez_compressed("x.npz", x=GOOD)
    assert "the limit is 1,000" in refusal(line=LINE)
