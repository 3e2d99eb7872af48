"""Linear operators as convolutions.

Resize, sums, means, and picks by constant indices each apply a matrix along some axes. `_bands` finds those, and
every way of applying a matrix is then a plan for all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from convlower.build import Builder, Tensor
from convlower.build.declines import DoesNotApply
from convlower.build.floats import is_half, keeps_digits
from convlower.build.quantization import apply_epilogue, quantize_between_steps
from convlower.build.windows import crop_to
from convlower.errors import Decline
from convlower.geometry import Axis, TransposedAxis
from convlower.graph.forms import resized
from convlower.graph.ir import Array, Node
from convlower.layers import Epilogue
from convlower.layers.filters import Filters
from convlower.rules import operator_pass

from .bands import Band, Window
from .matrices import convolve, dense, filters_of, require_small_matrix
from .reductions import reduced_axes
from .resize import resize_bands
from .shapes import constant_operand, out_shape, sliced_runs

Bands = Mapping[int, Band]  # By axis.
Step = Callable[[Tensor, Bands, Epilogue | None], Tensor]

_ALONG_AXES = ("CumSum", "Gather", "GlobalAveragePool", "ReduceMean", "ReduceSum", "Resize", "Slice")
_MOST_TAPS_AT_ONCE = 256  # Over all the phases of a window of several axes. With more, each axis takes its own turn.


def _bands(b: Builder, node: Node) -> Bands:
    shape = node.operands[0].shape or ()
    if node.op == "Resize":
        return resize_bands(node, b.device.settings.source_opset)
    if node.op == "Gather":
        axis = node.attrs.get("axis", 0) % len(shape)
        return {axis: Band.picking(constant_operand(node, 1).ravel(), shape[axis])}
    if node.op == "Slice":
        return {axis: Band.picking(np.array(run), shape[axis]) for axis, run in sliced_runs(node).items()}
    if node.op == "CumSum":
        axis = int(constant_operand(node, 1).item()) % len(shape)
        require_small_matrix(shape[axis], shape[axis])
        earlier = np.tri(shape[axis], k=-node.attrs.get("exclusive", 0))
        return {axis: Band.of(earlier.T if node.attrs.get("reverse") else earlier)}
    sizes = {axis: shape[axis] for axis in reduced_axes(node) if shape[axis] > 1}
    return {axis: Band.of(np.full((1, n), 1 if node.op == "ReduceSum" else 1 / n)) for axis, n in sizes.items()}


def _matrix(band: Band) -> Array:
    require_small_matrix(band.outputs, band.inputs)
    return band.matrix()


def _filters(b: Builder, x: Tensor, weights: Array) -> Filters:
    if weights.any() and not keeps_digits(b, x, np.abs(weights).max()):
        raise Decline("its weights would be too small for float16")
    return filters_of(weights, x)


def _in_turns(b: Builder, node: Node, x: Tensor, turns: Sequence[Bands], step: Step) -> Tensor:
    """What is picked keeps its quantization. What is mixed on the way needs one of its own, which data must give."""
    if node.op == "ReduceSum" and len(turns) > 1 and is_half(b, x):
        raise Decline("its sums along one axis could overflow float16 where the whole sum does not")
    for turn in turns[:-1]:
        if x.quant is not None and all(band.picks is not None for band in turn.values()):
            x = step(x, turn, Epilogue(x.quant))
        else:
            x = quantize_between_steps(b, step(x, turn, None), x.quant)
    y = step(x, turns[-1], b.site.epilogue) if turns else apply_epilogue(b, x, b.site.epilogue)
    return b.reshape(y, out_shape(node))


def _one_by_one(bands: Bands) -> list[Bands]:
    """The axes that shrink the most go first, and leave the least work."""
    return [{axis: bands[axis]} for axis in sorted(bands, key=lambda each: bands[each].outputs / bands[each].inputs)]


@operator_pass("Resize", substitute=True)
def by_copies(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Where each output is one input."""
    x = xs[0]
    for axis, band in sorted(_bands(b, node).items(), reverse=True):
        if band.picks is None:
            raise DoesNotApply
        x = _copied(b, x, axis, band.picks)
    return x


def _copied(b: Builder, x: Tensor, axis: int, picks: Array) -> Tensor:
    """Equal runs of copies take one Concat, and inputs at equal distances one Slice."""
    copies, gaps = len(picks) // x.shape[axis], np.unique(np.diff(picks))
    if np.array_equal(picks, np.arange(x.shape[axis]).repeat(copies)):
        lines = b.reshape(b.contiguous(x), (1, prod(x.shape[: axis + 1]), 1, -1))
        return b.reshape(b.concat_now([lines] * copies, 2), resized(x.shape, axis, len(picks)))
    if len(gaps) == 1 and gaps[0] > 0:
        return b.slice(x, {axis: range(int(picks[0]), int(picks[-1]) + 1, int(gaps[0]))})
    return b.take(x, axis, picks.tolist())


@operator_pass(*_ALONG_AXES, substitute=True, finishes=True)
def as_dense_conv(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    def step(x: Tensor, turn: Bands, epilogue: Epilogue | None) -> Tensor:
        ((axis, band),) = turn.items()
        return dense(b, x, axis, _filters(b, x, _matrix(band)), epilogue)

    return _in_turns(b, node, xs[0], _one_by_one(_bands(b, node)), step)


@operator_pass(*_ALONG_AXES, substitute=True, finishes=True)
def as_depthwise_conv(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return _by_windows(b, node, xs[0], _with_phases_as_filters)


@operator_pass("Resize", substitute=True, finishes=True)
def as_transposed_conv(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """For a whole factor, on a device that has ConvTranspose. It needs no operator to interleave the phases."""
    if not b.device.target.conv_transpose:
        raise DoesNotApply
    return _by_windows(b, node, xs[0], _spread)


def _by_windows(
    b: Builder, node: Node, x: Tensor, apply: Callable[[Builder, Tensor, list[Window], Epilogue | None], Tensor]
) -> Tensor:
    def step(x: Tensor, turn: Bands, epilogue: Epilogue | None) -> Tensor:
        shape = tuple(turn[axis].outputs if axis in turn else size for axis, size in enumerate(x.shape))
        if min(turn) < 2:  # A window lies on spatial axes only, so this one becomes a map's rows.
            ((axis, band),) = turn.items()
            maps = b.reshape(x, (1, prod(x.shape[:axis]), x.shape[axis], -1))
            return b.reshape(step(maps, {2: band}, epilogue), shape)
        windows = [_window(turn[at]) if at in turn else _unchanged(x.shape[at]) for at in range(2, len(shape))]
        if not b.device.runs("Slice") and not b.device.runs("Split"):
            windows = [each.uncropped() for each in windows]
        edges = {at: each.axis.pads for at, each in enumerate(windows, 2) if each.border == "edge"}
        unpadded = [replace(each, axis=each.axis.unpadded()) if each.border == "edge" else each for each in windows]
        return crop_to(b, apply(b, b.pad(x, edges, "edge"), unpadded, epilogue), shape)

    bands = _bands(b, node)
    too_many_taps = (
        node.op == "Resize" and prod(_window(each).taps.size for each in bands.values()) > _MOST_TAPS_AT_ONCE
    )
    at_once = min(bands, default=0) >= 2 and not too_many_taps
    return _in_turns(b, node, x, [bands] if at_once else _one_by_one(bands), step)


def _window(band: Band) -> Window:
    """If its rows do not repeat, the whole matrix in one step."""
    return band.window or Window(Axis(band.inputs, band.inputs), _matrix(band))


def _unchanged(size: int) -> Window:
    return Window(Axis(size), np.ones((1, 1)))


def _depthwise(b: Builder, x: Tensor, kernels: Sequence[Array]) -> Filters:
    """The same filters for every channel: the products of each axis's `[phases, taps]`."""
    require_small_matrix(x.shape[1], *(each.size for each in kernels))
    values = reduce(np.multiply.outer, kernels)
    values = values.transpose(*range(0, values.ndim, 2), *range(1, values.ndim, 2))
    return _filters(b, x, values.reshape(-1, 1, *values.shape[len(kernels) :])).repeated(x.shape[1])


def _with_phases_as_filters(b: Builder, x: Tensor, windows: list[Window], epilogue: Epilogue | None) -> Tensor:
    """Each phase of a period is a filter, and the results are interleaved."""
    axes, periods = [each.axis for each in windows], [len(each.taps) for each in windows]
    y = convolve(b, x, axes, _depthwise(b, x, [each.taps for each in windows]), epilogue)
    return b.unfold(y, periods, (*x.shape[:2], *(axis.out * n for axis, n in zip(axes, periods, strict=True))))


def _spread(b: Builder, x: Tensor, windows: list[Window], epilogue: Epilogue | None) -> Tensor:
    """The phases' taps, interleaved and last first, are the kernel of a ConvTranspose whose stride is the period."""
    axes, kernels = [], []
    for window in windows:
        axis, period = window.axis, len(window.taps)
        if axis.stride > 1 or axis.out == 1:
            raise DoesNotApply
        taps = window.taps.T[::-1].ravel()
        first, last = (int(each) for each in np.flatnonzero(taps)[[0, -1]])
        begin = (axis.kernel - 1 - axis.pad_begin) * period - first
        end = (axis.size - 1) * period + last - first + 1 - begin - axis.out * period
        if min(begin, end) < 0:
            raise DoesNotApply
        axes.append(TransposedAxis(axis.size, last - first + 1, period, 1, begin, end))
        kernels.append(taps[None, first : last + 1])
    return convolve(b, x, axes, _depthwise(b, x, kernels), epilogue)
