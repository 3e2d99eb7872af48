"""A convolution's weights as the array takes them: from the model, or from a .clw file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from convlower.errors import Decline, WeightFileError
from convlower.graph.ir import Array, Graph, Node
from convlower.layers import Conv, windows
from convlower.packing import PackedTensor, read_packed
from convlower.packing.weights import conv_weights, stored_weights
from convlower.support.files import StrPath

Packed = Mapping[str, PackedTensor]


@dataclass(frozen=True, eq=False)
class Stream:
    """The weights that are not zero, and the place of each. They are in order of tap, then of filter."""

    taps: Array
    filters: Array
    channels: Array  # Within the filter's group.
    values: Array

    def at(self, tap: int) -> tuple[Array, Array, Array]:
        """The filters, channels and values of one tap."""
        run = slice(*np.searchsorted(self.taps, (tap, tap + 1)))
        return self.filters[run], self.channels[run], self.values[run]

    def expanded(self, conv: Conv) -> Array:
        """As `[out, in/groups, taps]`, for an array that multiplies zeros too."""
        weights = np.zeros((conv.out_channels, conv.group_in, prod(conv.kernel)), self.values.dtype)
        weights[self.filters, self.channels, self.taps] = self.values
        return weights


def read_weights(source: bytes | StrPath, graph: Graph) -> Packed:
    """The tensors of a .clw file, which must be those of the graph's convolutions."""
    packed, own = read_packed(source), {tensor.name: tensor for tensor in conv_weights(graph)}
    for name in (*own, *(packed.keys() - own.keys())):
        if name not in packed:
            fault = "is missing"
        elif name not in own:
            fault = "is the weight of no Conv"
        elif (packed[name].dtype, packed[name].shape) != ((values := own[name].values).dtype, values.shape):
            fault = f"is {packed[name].dtype} {list(packed[name].shape)}, not {values.dtype} {list(values.shape)}"
        elif not np.array_equal(packed[name].dense(), values, equal_nan=True):
            fault = "holds other values"
        elif not np.array_equal(np.asarray(packed[name].zero_points), np.asarray(own[name].zero_points)):
            fault = "has other zero points"
        else:
            continue
        raise WeightFileError(
            f"the packed weights do not belong to this model: tensor {name!r} {fault}; "
            "a .clw file goes with the lowered model of the compile that wrote it"
        )
    return packed


def weight_stream(node: Node, conv: Conv, packed: Packed) -> Stream | None:
    """None where a device cannot know the zeros beforehand, as with weights that are computed at run time."""
    try:
        stored = windows.with_filters(node, conv).filters if node.op in windows.LOWERABLE else None
    except Decline:
        return None
    if stored is None or (initializer := stored_weights(node)) is None:
        return None
    scales, tensor = stored.scales, packed.get(initializer.name)
    zero = 0 if scales is None else scales.zero
    # A file cannot hold zero points that go by a ConvTranspose's filters, so its stream does not mark those zeros.
    if tensor is not None and np.all(zero == (0 if tensor.zero_points is None else tensor.zero_points)):
        positions, values = tensor.nonzeros()
        filters, channels, taps = _places(positions, conv, conv.transposed)
        values = values.astype(np.float32) - (0 if scales is None else scales.select(filters).zero)
    else:
        positions = np.flatnonzero(stored.values)
        filters, channels, taps = _places(positions, conv, by_input=False)
        values = stored.values.take(positions).astype(np.float32)
    if scales is not None:
        values = values * scales.select(filters).scale
    order = np.argsort(taps * conv.out_channels + filters, kind="stable")
    return Stream(taps[order], filters[order], channels[order], values[order].astype(np.float32))


def _places(positions: Array, conv: Conv, by_input: bool) -> tuple[Array, Array, Array]:
    """The filter, channel and tap of each position in `[out, in/groups, taps]`, or in `[in, out/groups, taps]`."""
    pairs, taps = np.divmod(positions, prod(conv.kernel))
    if not by_input:
        return pairs // conv.group_in, pairs % conv.group_in, taps
    groups, channels, filters = np.unravel_index(pairs, (conv.groups, conv.group_in, conv.group_out))
    return groups * conv.group_out + filters, channels, taps
