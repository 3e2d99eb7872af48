import zipfile

import numpy as np
import pytest

from convlower.errors import InputError
from convlower.packing import save_npz

NAMES = ["file", "allow_pickle", "/conv1/W", "../x", "a/", "", "größe", "onnx::Conv_12", "w", "w.npy", "v.npy"]
ARRAYS = {name: np.full((2, 3), number, np.int8) for number, name in enumerate(NAMES)}


def test_any_name_comes_back(tmp_path):
    save_npz(ARRAYS, tmp_path / "weights")
    assert [path.name for path in tmp_path.iterdir()] == ["weights"]
    with np.load(tmp_path / "weights") as loaded:
        assert list(loaded) == NAMES
        for name in NAMES:
            np.testing.assert_array_equal(loaded[name], ARRAYS[name], strict=True)


def test_the_bytes_do_not_depend_on_the_clock(tmp_path):
    for name in "ab":
        save_npz(ARRAYS, tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    with zipfile.ZipFile(tmp_path / "a") as archive:
        assert {member.date_time for member in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}


@pytest.mark.parametrize("names", [["a\0b"], ["w" * 2**16], ["w", "w.npy", "w.npy.npy"]])
def test_a_name_that_would_not_come_back_leaves_the_earlier_file(tmp_path, names):
    path = tmp_path / "w.npz"
    path.write_bytes(b"earlier")
    with pytest.raises(InputError, match="cannot hold an array named"):
        save_npz(dict.fromkeys(names, np.zeros(1)), path)
    assert path.read_bytes() == b"earlier"
