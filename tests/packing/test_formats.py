"""What is written is what docs/weight-format.md says, and it comes back."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packing import clw_reference
from packing.clw_samples import FORMATS, SAMPLES, WORKED

from convlower.errors import InputError
from convlower.packing import WeightTensor, pack, packed_size, read_packed, unpack
from convlower.packing.tensor import BLOCK_WEIGHTS

HERE = Path(__file__).parent
ONNX_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "float16": 10}
every_format = pytest.mark.parametrize("format", FORMATS)


def payload(tensor, format):
    return bytes(read_packed(pack([tensor], format))[tensor.name].payload)


def assert_round_trip(tensor, format):
    values = tensor.values
    zero = 0 if tensor.zero_points is None else tensor.zero_points.reshape(-1, *[1] * (values.ndim - 1))
    with np.errstate(invalid="ignore"):
        is_zero = values == zero
    expected = values.copy()
    if values.dtype.kind == "f":
        expected[is_zero] = 0.0

    data = pack([tensor], format)
    packed = read_packed(data)[tensor.name]
    dense = packed.dense()
    assert (packed.shape, dense.shape, dense.dtype) == (values.shape, values.shape, values.dtype)
    assert dense.tobytes() == expected.tobytes()
    positions, nonzeros = packed.nonzeros()
    assert np.array_equal(positions, np.flatnonzero(~is_zero))
    assert (nonzeros.dtype, nonzeros.tobytes()) == (values.dtype, values[~is_zero].tobytes())
    assert np.array_equal(np.ravel(packed.zero_points), np.ravel(tensor.zero_points))
    assert packed_size(tensor, format) == len(packed.payload)
    return data, expected


@st.composite
def tensors(draw):
    """Random bits, NaNs among them, with runs of zeros laid over them that reach across filters."""
    dtype = np.dtype(draw(st.sampled_from(list(ONNX_TYPES))))
    shape = (draw(st.integers(1, 4)), *draw(st.sampled_from([(), (1,), (2,), (1, 3, 3), (255,), (256,), (2, 400)])))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape).copy()
    is_zero = rng.random(values.size) < draw(st.sampled_from([0, 0.5, 0.8, 0.99]))
    for length in draw(st.lists(st.sampled_from([2, 3, 128, 254, 255, 256, 510, 511, 900]), max_size=3)):
        is_zero[rng.integers(values.size) :][:length] = True

    points = None
    if dtype.kind == "f":
        zeros = rng.choice([0.0, -0.0], shape).astype(dtype)
    elif (point_shape := draw(st.sampled_from([None, (), shape[:1]]))) is None:
        zeros = 0
    else:
        points = np.asarray(rng.choice([0, 1, 2, 3, 128, 255], point_shape)).astype(dtype)
        zeros = points.reshape(-1, *[1] * (len(shape) - 1))
    np.copyto(values, zeros, where=is_zero.reshape(shape))
    return WeightTensor(draw(st.text(max_size=5)), values.copy(order=draw(st.sampled_from("CF"))), points)


@pytest.mark.parametrize(
    ("weights", "zero_point", "stream"),
    [
        ([0, 0, 0, 0, 4, 0, 0, 0, 0], 0, [0, 4, 4, 0, 4]),
        ([5, 0, 0, 0, 7, 0, 0, 2, 0], 0, [5, 0, 0, 0, 7, 0, 0, 2, 0]),
        ([4, 4, 4, 4, 0, 4, 4, 4, 4], 4, [4, 0, 0, 4, 0]),
        ([0] * 255, 0, [0, 255]),
        ([0] * 300, 0, [0, 255, 0, 45]),
        ([0] * 510 + [9], 0, [0, 255, 0, 255, 9]),
    ],
)
def test_worked_streams(weights, zero_point, stream):
    tensor = WeightTensor("w", np.array([weights], np.uint8), np.array(zero_point, np.uint8))
    length = len(stream).to_bytes(1 if len(weights) <= 255 else 2, "little")
    assert payload(tensor, "zero_run") == length + bytes(stream)


def test_worked_bitmask():
    assert payload(WeightTensor("w", WORKED[1:]), "bitmask") == bytes.fromhex("91 00 05 07 02")


def test_the_file_on_the_page_is_the_one_written():
    page = (HERE.parents[1] / "docs/weight-format.md").read_text(encoding="utf-8")
    dump = "".join(re.findall(r"^(?:[0-9A-F]{2} )+", page, re.MULTILINE))
    assert pack([WeightTensor("w", WORKED)], "zero_run") == bytes.fromhex(dump)


@every_format
def test_version_1_files(format):
    path = HERE / f"fixtures/v1_{format}.clw"
    arrays = unpack(path)
    assert list(arrays) == [tensor.name for tensor in SAMPLES]
    for tensor in SAMPLES:
        np.testing.assert_array_equal(arrays[tensor.name], tensor.values, strict=True)
    decoded = clw_reference.decode(path.read_bytes())
    assert [tensor.weights for tensor in decoded.values()] == [tensor.values.tobytes() for tensor in SAMPLES]
    assert pack(iter(SAMPLES), format) == path.read_bytes()


@every_format
@settings(derandomize=True, deadline=None, max_examples=150)
@given(tensor=tensors())
def test_both_decoders_give_back_what_was_packed(format, tensor):
    data, expected = assert_round_trip(tensor, format)
    assert clw_reference.decode(data) == {
        tensor.name: (ONNX_TYPES[expected.dtype.name], expected.shape, expected.tobytes())
    }


@pytest.mark.parametrize("run", [0x8000, 65534, 65535, 65536, 140_000])
def test_float16_runs_around_the_largest_count(run):
    values = np.zeros((1, run + 1), np.float16)
    values[0, -1] = 1
    data, _ = assert_round_trip(WeightTensor("w", values), "zero_run")
    assert clw_reference.decode(data)["w"].weights == values.tobytes()


@every_format
@pytest.mark.parametrize("filter_size", [9, 1001])
def test_a_tensor_of_several_blocks(format, filter_size):
    rng = np.random.default_rng(0)
    filters = 3 * BLOCK_WEIGHTS // filter_size + 5
    points = rng.integers(-5, 5, filters, np.int8)
    is_zero = rng.random((filters, filter_size)) < np.linspace(-1, 1, filters)[:, None]
    values = np.where(is_zero, points[:, None], rng.integers(5, 99, is_zero.shape, np.int8))
    assert_round_trip(WeightTensor("w", values, points), format)


@every_format
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_negative_zero_is_zero_and_other_specials_keep_their_bits(format, dtype):
    specials = np.array([[-0.0, np.nan, -np.nan, np.inf, -np.inf, np.finfo(dtype).smallest_subnormal]], dtype)
    back = unpack(pack([WeightTensor("w", specials)], format))["w"]
    assert back.tobytes() == bytes(specials.itemsize) + specials[0, 1:].tobytes()


@every_format
def test_a_file_of_no_tensors(format):
    assert unpack(pack([], format)) == {}


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float64])
def test_any_type_has_a_packed_size(dtype):
    tensor, width = WeightTensor("w", WORKED.astype(dtype)), np.dtype(dtype).itemsize
    assert packed_size(tensor, "dense") == 18 * width
    assert packed_size(tensor, "zero_run") == width + (5 + 9) * width
    assert packed_size(tensor, "bitmask") == max(4, width) + 4 * width


@every_format
def test_an_empty_tensor_has_no_payload(format):
    assert packed_size(WeightTensor("w", np.zeros((2, 0))), format) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([("w", WORKED.astype(np.float64))], "tensor 'w': its type is float64"),
        ([("w", np.ones(2, np.float32), np.zeros((), np.float32))], "'w': it has zero points"),
        ([("w", WORKED, np.zeros(3, np.int8))], "'w' has 2 filters, but 3 zero points"),
        ([("w", WORKED, np.zeros(2, np.uint8))], "'w' is int8, but its zero points are uint8"),
        ([("w", np.ones((), np.int8))], "'w' is a scalar"),
        ([("w", WORKED[:0])], "is empty"),
        ([("w", np.ones([1] * 9, np.int8))], "more than 8 axes"),
        ([("w" * 2**16, WORKED)], "name is longer"),
        ([("w", WORKED), ("w", WORKED)], "same name"),
        ([("w", np.broadcast_to(np.float32(0), (2**15, 2**15)))], "the limit is 4294967295"),
    ],
)
def test_tensors_that_cannot_be_packed(arguments, message):
    with pytest.raises(InputError, match=message):
        pack((WeightTensor(*fields) for fields in arguments), "zero_run")


def test_an_unknown_format():
    with pytest.raises(InputError, match="'rle'; the formats are dense, zero_run, bitmask"):
        pack([], "rle")
