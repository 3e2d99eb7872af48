"""The `zero_run` format: a table of lengths, then one stream for each filter.

    weights  0 0 0 0 4 0 0 0 0        5 0 0 0 7 0 0 2 0
    stream   (0,4) 4 (0,4)            5 0 0 0 7 0 0 2 0     (no shorter with runs, so it stays plain)

A run is a marker, which is zero itself, and a count. The count is stored XOR the marker, so it never looks like one:
every marker of a stream can be found at once, without reading the words before it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from convlower.errors import WeightFileError
from convlower.graph.ir import Array
from convlower.packing.tensor import Indices, Layout, Mask, WeightTensor, pad, padded


class Runs(NamedTuple):
    """Runs of zeros in a block of filters. `starts` index its weights when writing, and its words when reading."""

    starts: Indices
    counts: Indices

    def savings(self, bounds: Indices) -> Indices:
        """The words that the runs save between each bound and the next."""
        total = np.zeros(self.counts.size + 1, np.intp)
        (self.counts - 2).cumsum(out=total[1:])
        saved = total[self.starts.searchsorted(bounds)]
        return saved[1:] - saved[:-1]


class Streams(NamedTuple):
    """The streams of a block of filters, end to end; the one of filter `i` is `words[bounds[i]:bounds[i + 1]]`."""

    filters: slice
    words: Array
    bounds: Indices
    is_zero: Mask
    is_marker: Mask


def size(tensor: WeightTensor) -> int:
    width = tensor.values.itemsize
    saved = sum(int(_plan(is_zero, width)[1].sum()) for _, is_zero in tensor.blocks() if is_zero.any())
    return _table_bytes(tensor.layout) + (tensor.values.size - saved) * width


def encode(tensor: WeightTensor) -> list[bytes]:
    layout = tensor.layout
    table, streams = [], []
    for words, is_zero in tensor.word_blocks():
        runs, saved = _plan(is_zero, words.itemsize)
        table.append((layout.filter_size - saved).astype(_length_type(layout)).tobytes())
        streams.append((_compress(words, is_zero, runs, saved == 0) if saved.any() else words).tobytes())
    return [pad(b"".join(table), layout.dtype.itemsize), *streams]


def check(layout: Layout, payload: memoryview) -> None:
    table_bytes = _table_bytes(layout)
    if len(payload) < table_bytes:
        raise WeightFileError(f"its shape needs a table of {table_bytes} bytes, but its payload has {len(payload)}")
    lengths = _lengths(layout, payload)
    if lengths.min() == 0 or lengths.max() > layout.filter_size:
        raise WeightFileError(f"a stream's length is not between 1 and the filter's {layout.filter_size} weights")
    if len(payload) != (needed := table_bytes + int(lengths.sum()) * layout.dtype.itemsize):
        raise WeightFileError(f"its streams' lengths need {needed} bytes, but its payload has {len(payload)}")

    for filters, words, bounds, _, is_marker in _streams(layout, payload):
        if is_marker[bounds[1:] - 1].any() or (is_marker[1:] & is_marker[:-1]).any():
            raise WeightFileError("a run of zeros has no count, or a count of 0")
        markers = np.flatnonzero(is_marker)
        runs = Runs(markers, (words[:-1] ^ words[1:]).take(markers).astype(np.intp))
        weights = lengths[filters] + runs.savings(bounds)
        if (wrong := np.flatnonzero(weights != layout.filter_size)).size:
            first = wrong[0]
            raise WeightFileError(
                f"filter {filters.start + first} decodes to {weights[first]} weights, not {layout.filter_size}"
            )


def decode(layout: Layout, payload: memoryview) -> Iterator[tuple[slice, Indices, Array]]:
    for filters, words, _, is_zero, is_marker in _streams(layout, payload):
        is_weight = ~is_zero
        is_weight[1:] &= ~is_marker[:-1]
        kept = np.flatnonzero(is_weight)
        if is_marker.any():
            # A marker moves on by its count, the count's own word by nothing, and any other word by one.
            steps = (~is_marker).astype(layout.word)
            steps[1:] -= is_marker[:-1]
            steps[:-1] += (words[:-1] ^ words[1:]) * is_marker[:-1]
            yield filters, steps.astype(np.intp).cumsum().take(kept) - 1, words.take(kept)
        else:
            yield filters, kept, words.take(kept)


def _plan(is_zero: Mask, word_bytes: int) -> tuple[Runs, Indices]:
    """The runs of a block of filters, and the words that they save in each: 0 where the filter stays plain."""
    filter_size = is_zero.shape[1]
    flat = is_zero.ravel()
    opens, closes = np.empty_like(flat), np.empty_like(flat)
    np.greater(flat[1:], flat[:-1], out=opens[1:])
    np.greater(flat[:-1], flat[1:], out=closes[:-1])
    opens[::filter_size] = is_zero[:, 0]
    closes[filter_size - 1 :: filter_size] = is_zero[:, -1]
    starts = opens.nonzero()[0]
    runs = Runs(starts, closes.nonzero()[0] - starts + 1)

    longest = 256**word_bytes - 1
    if filter_size > longest and runs.counts.max(initial=0) > longest:
        runs = _split(runs, longest)
    return runs, np.maximum(runs.savings(np.arange(0, flat.size + 1, filter_size)), 0)


def _split(runs: Runs, longest: int) -> Runs:
    """Cut each run into runs of `longest`, and a last one with the rest."""
    pieces = -(-runs.counts // longest)
    before = (np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)) * longest
    return Runs(runs.starts.repeat(pieces) + before, np.minimum(runs.counts.repeat(pieces) - before, longest))


def _compress(words: Array, is_zero: Mask, runs: Runs, stays_plain: Mask) -> Array:
    """Give every weight a second slot for a count, and keep the slots that the streams need."""
    flat = words.ravel()
    slots = np.empty(2 * flat.size, words.dtype)
    slots[::2] = flat
    slots[1::2][runs.starts] = runs.counts.astype(words.dtype) ^ flat.take(runs.starts)

    keep = (~is_zero).astype("<u2", order="C")  # One byte for each of the two slots.
    keep.ravel()[runs.starts] = 0x0101
    keep[stays_plain] = 0x0001
    return slots.compress(keep.ravel().view(np.bool_))


def _streams(layout: Layout, payload: memoryview) -> Iterator[Streams]:
    table = _lengths(layout, payload)
    rest = np.frombuffer(payload, layout.word, offset=_table_bytes(layout))
    for filters in layout.blocks():
        lengths = table[filters].astype(np.intp)
        bounds = np.concatenate(([0], lengths.cumsum()))
        words, rest = rest[: bounds[-1]], rest[bounds[-1] :]
        is_zero = words == layout.zeros(filters).view(layout.word).repeat(lengths)
        yield Streams(filters, words, bounds, is_zero, is_zero & (lengths < layout.filter_size).repeat(lengths))


def _lengths(layout: Layout, payload: memoryview) -> Array:
    return np.frombuffer(payload, _length_type(layout), count=layout.filters)


def _length_type(layout: Layout) -> np.dtype[Any]:
    return np.min_scalar_type(layout.filter_size).newbyteorder("<")


def _table_bytes(layout: Layout) -> int:
    return padded(layout.filters * _length_type(layout).itemsize, layout.dtype.itemsize)
