"""ConvTranspose as Conv. The outputs of one phase, `y[r::stride]`, are an ordinary convolution of the input.

apart     one Conv for each phase, with just the taps that reach it, then interleave
together  one Conv with the phases as extra filters, whose kernels are filled with zeros
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.geometry import TransposedAxis, plain_table
from convlower.layers import Conv
from convlower.rules import Plan, Stage, plan, window_pass


@window_pass(Conv, Stage.FORM, again=True)
def transposed_by_phases(conv: Conv, device: Device) -> Iterator[Plan]:
    axes = [axis for axis in conv.axes if isinstance(axis, TransposedAxis)]
    if len(axes) == 2 and conv.batch in device.target.tensor.batch:
        yield plan("a Conv for each output phase", _apart, axes)
        yield plan("output phases as filters", _together, axes)


def _apart(b: Builder, conv: Conv, x: Tensor, axes: list[TransposedAxis]) -> Tensor:
    results = []
    for phase in product(*([axis.phase(first) for first in range(axis.stride)] for axis in axes)):
        results.append(
            b.apply(conv.rearranged([axis for axis, _ in phase], [plain_table(taps) for _, taps in phase]), x)
        )
    return b.unfold(b.concat(results, 1), [axis.stride for axis in axes], conv.out_shape, phases_first=True)


def _together(b: Builder, conv: Conv, x: Tensor, axes: list[TransposedAxis]) -> Tensor:
    windows, tables = zip(*(axis.all_phases() for axis in axes), strict=True)
    return b.unfold(b.apply(conv.rearranged(windows, tables), x), [axis.stride for axis in axes], conv.out_shape)
