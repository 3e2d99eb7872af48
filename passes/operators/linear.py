"""Linear operators as convolutions.

Resize, sums, means, and picks by constant indices each apply a matrix along some axes. `_matrices` finds those, and
every way of applying a matrix is then a plan for all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from math import prod

import numpy as np

from convlower.build import Builder, Tensor
from convlower.build.declines import DoesNotApply
from convlower.build.quantization import apply_epilogue, quantize_between_steps
from convlower.build.windows import crop_to
from convlower.geometry import Axis, TransposedAxis
from convlower.graph.forms import resized
from convlower.graph.ir import Array, Node
from convlower.layers import Epilogue
from convlower.layers.filters import Filters
from convlower.rules import operator_pass

from .matrices import Window, convolve, dense, filters_of, require_small_matrix
from .reductions import reduced_axes
from .resize import resize_matrices
from .shapes import known, out_shape, sliced_runs

Matrices = Mapping[int, Array]  # By axis, each `[outputs, inputs]`.
Step = Callable[[Tensor, Matrices, Epilogue | None], Tensor]

_ALONG_AXES = ("CumSum", "Gather", "GlobalAveragePool", "ReduceMean", "ReduceSum", "Resize", "Slice")
_MOST_TAPS_AT_ONCE = 256  # Over all the phases of a window of several axes. With more, each axis takes its own turn.


def _matrices(b: Builder, node: Node) -> Matrices:
    shape = node.operands[0].shape or ()
    if node.op == "Resize":
        return resize_matrices(node, b.device.settings.source_opset)
    if node.op == "Gather":
        axis = node.attrs.get("axis", 0) % len(shape)
        return {axis: _picking(known(node, 1).ravel(), shape[axis])}
    if node.op == "Slice":
        return {axis: _picking(np.array(run), shape[axis]) for axis, run in sliced_runs(node).items()}
    if node.op == "CumSum":
        axis = int(known(node, 1).item()) % len(shape)
        require_small_matrix(shape[axis], shape[axis])
        earlier = np.tri(shape[axis], k=-node.attrs.get("exclusive", 0))
        return {axis: earlier.T if node.attrs.get("reverse") else earlier}
    share = (lambda size: 1.0) if node.op == "ReduceSum" else (lambda size: 1 / size)
    return {axis: np.full((1, shape[axis]), share(shape[axis])) for axis in reduced_axes(node) if shape[axis] > 1}


def _picking(positions: Array, size: int) -> Array:
    require_small_matrix(len(positions), size)
    return np.asarray(positions[:, None] % size == np.arange(size), np.float32)


def _only_picks(matrix: Array) -> bool:
    return bool((np.count_nonzero(matrix, axis=1) == 1).all() and (matrix.max(axis=1) == 1).all())


def _in_turns(b: Builder, node: Node, x: Tensor, turns: Sequence[Matrices], step: Step) -> Tensor:
    """What is picked keeps its quantization. What is mixed on the way needs one of its own, which data must give."""
    for turn in turns[:-1]:
        picks = x.quant is not None and all(map(_only_picks, turn.values()))
        y = step(x, turn, Epilogue(x.quant) if x.quant and picks else None)
        x = y if picks else quantize_between_steps(b, y, x.quant)
    y = step(x, turns[-1], b.site.epilogue) if turns else apply_epilogue(b, x, b.site.epilogue)
    return b.reshape(y, out_shape(node))


def _one_by_one(matrices: Matrices) -> list[Matrices]:
    """The axes that shrink the most go first, and leave the least work."""
    return [{axis: matrices[axis]} for axis in sorted(matrices, key=lambda each: np.divide(*matrices[each].shape))]


@operator_pass("Resize", substitute=True)
def by_copies(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """Where each output is one input. Equal runs of copies take one Concat."""
    x, matrices = xs[0], _matrices(b, node)
    if not all(map(_only_picks, matrices.values())):
        raise DoesNotApply
    for axis, matrix in sorted(matrices.items(), reverse=True):
        (outputs, size), picks = matrix.shape, matrix.argmax(axis=1)
        if outputs % size or (picks != np.arange(outputs) // (outputs // size)).any():
            x = b.take(x, axis, picks.tolist())
        else:
            lines = b.reshape(b.contiguous(x), (1, prod(x.shape[: axis + 1]), 1, -1))
            x = b.reshape(b.concat_now([lines] * (outputs // size), 2), resized(x.shape, axis, outputs))
    return x


@operator_pass(*_ALONG_AXES, substitute=True, finishes=True)
def as_dense_conv(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    def step(x: Tensor, turn: Matrices, epilogue: Epilogue | None) -> Tensor:
        ((axis, matrix),) = turn.items()
        return dense(b, x, axis, filters_of(matrix, x), epilogue)

    return _in_turns(b, node, xs[0], _one_by_one(_matrices(b, node)), step)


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
    def step(x: Tensor, turn: Matrices, epilogue: Epilogue | None) -> Tensor:
        shape = tuple(len(turn[axis]) if axis in turn else size for axis, size in enumerate(x.shape))
        if min(turn) < 2:  # A window lies on spatial axes only, so this one becomes a map's rows.
            ((axis, matrix),) = turn.items()
            maps = b.reshape(x, (1, prod(x.shape[:axis]), x.shape[axis], -1))
            return b.reshape(step(maps, {2: matrix}, epilogue), shape)
        windows = [Window.of(turn[at]) if at in turn else _unchanged(x.shape[at]) for at in range(2, len(shape))]
        edges = {at: each.axis.pads for at, each in enumerate(windows, 2) if each.border == "edge"}
        unpadded = [Window(w.axis.unpadded(), w.taps, "constant") if w.border == "edge" else w for w in windows]
        return crop_to(b, apply(b, b.pad(x, edges, "edge"), unpadded, epilogue), shape)

    matrices = _matrices(b, node)
    taps = prod(Window.of(matrix).taps.size for matrix in matrices.values())
    at_once = min(matrices, default=0) >= 2 and (taps <= _MOST_TAPS_AT_ONCE or node.op != "Resize")
    return _in_turns(b, node, x, [matrices] if at_once else _one_by_one(matrices), step)


def _unchanged(size: int) -> Window:
    return Window(Axis(size), np.ones((1, 1)), "constant")


def _depthwise(x: Tensor, kernels: Sequence[Array]) -> Filters:
    """The same filters for every channel: the products of each axis's `[phases, taps]`."""
    require_small_matrix(x.shape[1], *(each.size for each in kernels))
    values = reduce(np.multiply.outer, kernels)
    values = values.transpose(*range(0, values.ndim, 2), *range(1, values.ndim, 2))
    return filters_of(values.reshape(-1, 1, *values.shape[len(kernels) :]), x).repeated(x.shape[1])


def _with_phases_as_filters(b: Builder, x: Tensor, windows: list[Window], epilogue: Epilogue | None) -> Tensor:
    axes, periods = [each.axis for each in windows], [len(each.taps) for each in windows]
    y = convolve(b, x, axes, _depthwise(x, [each.taps for each in windows]), epilogue)
    return b.unfold(y, periods, (*x.shape[:2], *(axis.out * n for axis, n in zip(axes, periods, strict=True))))


def _spread(b: Builder, x: Tensor, windows: list[Window], epilogue: Epilogue | None) -> Tensor:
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
    return convolve(b, x, axes, _depthwise(x, kernels), epilogue)
