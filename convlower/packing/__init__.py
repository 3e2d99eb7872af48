"""The .clw file of packed weights, which docs/weight-format.md specifies to the byte."""

from convlower.packing.container import WeightFormat
from convlower.packing.npz import save_npz
from convlower.packing.reader import PackedTensor, read_packed, unpack
from convlower.packing.tensor import WeightTensor
from convlower.packing.writer import pack, packed_size

__all__ = ["PackedTensor", "WeightFormat", "WeightTensor", "pack", "packed_size", "read_packed", "save_npz", "unpack"]
