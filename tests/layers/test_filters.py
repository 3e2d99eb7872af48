"""A convolution's weights, apart from any node."""

import numpy as np

from convlower.layers.filters import Filters, Scales


def test_the_lowest_int8_counts_with_its_magnitude():
    scales = Scales(np.array(0.5, np.float32), np.array(0, np.int8))
    assert Filters("w", np.array([[[-128, 127, -1]]], np.int8), scales).gain == 128


def test_parts_that_are_asked_for_by_keyword_are_told_apart():
    filters = Filters("w", np.arange(2.0).reshape(2, 1, 1))
    assert [filters.select(filters=range(at, at + 1), channels=range(1)).values.item() for at in (0, 1)] == [0, 1]
