"""A damaged file gets a WeightFileError that names the fault, and never a crash or a huge allocation."""

import random
import struct
import tracemalloc
import zlib

import pytest
from packing import clw_reference
from packing.clw_samples import FORMATS, SAMPLES, WORKED

from convlower.errors import WeightFileError
from convlower.packing import WeightTensor, pack, read_packed, unpack

every_format = pytest.mark.parametrize("format", FORMATS)

# Offsets in the file of one tensor that docs/weight-format.md shows.
VERSION, FORMAT, COUNT, OFFSET, SIZE, POINTS, TYPE, RANK, SHAPE, NAME, PAYLOAD = 4, 6, 8, 16, 20, 24, 30, 31, 32, 48, 52


def sealed(body):
    """A file whose size and checksum are right, whatever else is wrong."""
    body[12:16] = struct.pack("<I", len(body) + 4)
    return bytes(body) + struct.pack("<I", zlib.crc32(body))


def edited(format, offset, replacement):
    body = bytearray(pack([WeightTensor("w", WORKED)], format)[:-4])
    body[offset : offset + len(replacement)] = replacement
    return sealed(body)


def mutated(data, rng):
    body = bytearray(data[:-4])
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(body))
        match rng.randrange(6):
            case 0:
                body[at] ^= 1 << rng.randrange(8)
            case 1 | 2:
                body[at] = rng.choice([0, 1, 2, 4, 128, 255])
            case 3:
                body[at & ~3 : (at & ~3) + 4] = struct.pack("<I", rng.choice([0, 1, 2**16, 2**31, 2**32 - 1]))
            case 4:
                del body[at : at + rng.choice([1, 4])]
            case 5:
                body[at:at] = rng.randbytes(rng.choice([1, 4]))
    return sealed(body)


@pytest.mark.parametrize(
    ("format", "offset", "replacement", "message"),
    [
        ("dense", 0, b"PK", r"not a \.clw file"),
        ("dense", VERSION, [2], "format version 2"),
        ("dense", FORMAT, [3], "weight format 3 is unknown"),
        ("dense", COUNT, [255] * 4, "index entry 1 of 4294967295"),
        ("dense", OFFSET, [0], "tensor 'w': its payload is said to start at byte 0, not 52"),
        ("dense", SIZE, [255] * 4, "past the end"),
        ("dense", POINTS, [3], "3 zero points do not suit 2 filters"),
        ("dense", TYPE, [11], "type 11 is unknown"),
        ("dense", RANK, [9], "rank 9"),
        ("dense", SHAPE, [0], "is empty"),
        ("dense", SHAPE, [255] * 16, "the limit is 4294967295"),
        ("dense", NAME, [255], "not UTF-8"),
        ("dense", PAYLOAD + 20, [0] * 4, "its tensors end at byte 72"),
        ("zero_run", PAYLOAD, [0], "length is not between 1 and"),
        ("zero_run", PAYLOAD, [10], "length is not between 1 and"),
        ("zero_run", PAYLOAD, [4], "lengths need 15 bytes"),
        ("zero_run", PAYLOAD + 3, [0], "a count of 0"),
        ("zero_run", PAYLOAD + 5, [1, 0], "has no count"),
        ("zero_run", PAYLOAD + 3, [200], "filter 0 decodes to 205 weights, not 9"),
        ("bitmask", PAYLOAD, [255], "11 bits set, but 4 bytes follow"),
        ("bitmask", PAYLOAD + 2, [128], "past the last weight"),
    ],
)
def test_each_fault_is_named(format, offset, replacement, message):
    with pytest.raises(WeightFileError, match=message):
        read_packed(edited(format, offset, replacement))


def test_a_repeated_name():
    data = pack([WeightTensor("first", WORKED), WeightTensor("other", WORKED)], "dense")
    with pytest.raises(WeightFileError, match="'first': another tensor has the same name"):
        read_packed(sealed(bytearray(data[:-4].replace(b"other", b"first"))))


@every_format
@pytest.mark.parametrize("axis", [0, 1])
def test_a_shape_that_the_payload_cannot_fill_allocates_nothing(format, axis):
    data = edited(format, SHAPE + 4 * axis, struct.pack("<I", 10**8))
    tracemalloc.start()
    try:
        with pytest.raises(WeightFileError, match="tensor 'w'"):
            unpack(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10**6


@every_format
def test_every_cut_and_every_changed_byte_is_noticed(format):
    data = pack(SAMPLES, format)
    for at in range(len(data)):
        with pytest.raises(WeightFileError, match="cut short" if at >= 4 else "not a"):
            read_packed(data[:at])
        with pytest.raises(WeightFileError, match="checksum" if at >= 16 else None):
            read_packed(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
    with pytest.raises(WeightFileError, match="too long"):
        read_packed(data + b"\0")


@every_format
def test_fuzzed_files_with_a_good_checksum_are_refused_or_decode_as_the_page_says(format):
    rng, refused = random.Random(0), 0
    files = [pack(SAMPLES, format), *(pack([tensor], format) for tensor in SAMPLES)]
    for _ in range(1500):
        data = mutated(rng.choice(files), rng)
        try:
            arrays = unpack(data)
        except WeightFileError:
            refused += 1
        else:
            expected = {name: (tensor.shape, tensor.weights) for name, tensor in clw_reference.decode(data).items()}
            assert {name: (array.shape, array.tobytes()) for name, array in arrays.items()} == expected
    assert 100 < refused < 1400


def test_errors_name_the_path(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"\x08\x0a" * 100)
    for name, reason in [("model.onnx", "it is not a .clw"), ("missing", "No such file"), ("", "it is not a regular")]:
        with pytest.raises(WeightFileError) as caught:
            read_packed(tmp_path / name)
        assert str(caught.value).startswith(f"cannot read {tmp_path / name}: {reason}")
