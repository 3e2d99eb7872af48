"""The tensors that the files in fixtures/ hold. Those files are version 1 as released: never write them again."""

import numpy as np

from convlower.packing import WeightTensor

FORMATS = ("dense", "zero_run", "bitmask")
WORKED = np.array([[0, 0, 0, 0, 4, 0, 0, 0, 0], [5, 0, 0, 0, 7, 0, 0, 2, 0]], np.int8).reshape(2, 1, 3, 3)

SAMPLES = [
    WeightTensor("worked", WORKED),
    WeightTensor("/stem/W", np.array([[128] * 299 + [0], [7] + [128] * 299], np.uint8), np.array(128, np.uint8)),
    WeightTensor("per filter", np.array([[4, 4, 4, 4, 0], [1, -3, -3, -3, -3]], np.int8), np.array([4, -3], np.int8)),
    WeightTensor("half", np.array([[0, 0, 0, 0, 1.5], [np.inf, 0, -2, 0, 65504], [0] * 5], np.float16)),
    WeightTensor("größe", np.array([[[0, 0, 0, -np.inf, 0, 0, 0, 0.1, 1e-45]]], np.float32)),
]
