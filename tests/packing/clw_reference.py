"""A decoder in plain Python that follows docs/weight-format.md, and shares nothing with convlower."""

import math
from typing import NamedTuple

WORD_BYTES = {1: 4, 2: 1, 3: 1, 10: 2}


class Decoded(NamedTuple):
    type: int
    shape: tuple[int, ...]
    weights: bytes


def number(data, offset, size):
    assert offset + size <= len(data)
    return int.from_bytes(data[offset : offset + size], "little")


def numbers(data, size):
    return [number(data, offset, size) for offset in range(0, len(data), size)]


def round_up(size, multiple):
    return (size + multiple - 1) // multiple * multiple


def crc32(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xEDB88320 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def dense(payload, zeros, filter_size, width):
    return numbers(payload, width)


def zero_run(payload, zeros, filter_size, width):
    length_bytes = 1 if filter_size <= 255 else 2 if filter_size <= 65535 else 4
    table_bytes = len(zeros) * length_bytes
    words = iter(numbers(payload[round_up(table_bytes, width) :], width))
    weights = []
    for length, zero in zip(numbers(payload[:table_bytes], length_bytes), zeros, strict=True):
        stream = iter([next(words) for _ in range(length)])
        found = []
        for word in stream:
            found += [zero] * (next(stream) ^ zero) if length < filter_size and word == zero else [word]
        assert len(found) == filter_size
        weights += found
    assert not list(words)
    return weights


def bitmask(payload, zeros, filter_size, width):
    count = len(zeros) * filter_size
    words = iter(numbers(payload[round_up(count, 8 * width) // 8 :], width))
    weights = [next(words) if payload[i // 8] >> i % 8 & 1 else zeros[i // filter_size] for i in range(count)]
    assert not list(words)
    return weights


def decode(data):
    assert data[:4] == bytes.fromhex("89434C57")
    assert number(data, 4, 2) == 1
    assert number(data, 12, 4) == len(data)
    assert number(data, len(data) - 4, 4) == crc32(data[:-4])
    read_payload = [dense, zero_run, bitmask][number(data, 6, 2)]

    tensors, entry = {}, 16
    for _ in range(number(data, 8, 4)):
        offset, size, point_count = numbers(data[entry : entry + 12], 4)
        type_code, rank = data[entry + 14 : entry + 16]
        name_at = entry + 16 + 4 * rank
        points_at = name_at + number(data, entry + 12, 2)
        shape = tuple(numbers(data[entry + 16 : name_at], 4))
        points = list(data[points_at : points_at + point_count]) or [0]
        zeros = points * shape[0] if len(points) == 1 else points
        width = WORD_BYTES[type_code]
        assert offset % 4 == 0
        words = read_payload(data[offset : offset + size], zeros, math.prod(shape[1:]), width)
        weights = b"".join(word.to_bytes(width, "little") for word in words)
        tensors[data[name_at:points_at].decode()] = Decoded(type_code, shape, weights)
        entry = round_up(points_at + point_count, 4)
    return tensors
