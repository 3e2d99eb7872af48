"""Which taps of a kernel hold any weight."""

import numpy as np

from convlower.geometry import Axis
from convlower.layers.taps import TapMask


def test_a_blocking_that_is_met_again_is_not_worked_out_again():
    tables = [Axis(16, 5).blocked(2, 2).table() for _ in range(2)]
    masks = [TapMask.of(np.arange(5) == 0).rearranged([table]) for table in tables]
    assert tables[0] is tables[1] and masks[0] is masks[1]
    assert masks[0].used.tolist() == [True, False, False]
