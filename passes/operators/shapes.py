"""Operators that only move data."""

from __future__ import annotations

from convlower.build import Builder, Tensor
from convlower.build.declines import DoesNotApply
from convlower.errors import Decline
from convlower.geometry import consecutive
from convlower.graph.ir import Array, Node, Shape
from convlower.rules import operator_pass


def out_shape(node: Node) -> Shape:
    shape = node.outputs[0].shape
    assert shape is not None
    return shape


def constant_operand(node: Node, position: int) -> Array:
    if (data := node.operands[position].data) is None:
        raise Decline(f"{node.operands[position].name!r} is computed at run time")
    return data


def require_no_computed_operands(node: Node) -> None:
    """Constant operands are attributes by now, so any that is left is computed."""
    if len(node.operands) > 1:
        constant_operand(node, 1)
        raise Decline("some of its operands are computed at run time")


@operator_pass("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
def reshape(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.reshape(xs[0], out_shape(node))


@operator_pass("Transpose")
def transpose(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.transpose(xs[0], node.attrs.get("perm") or range(len(xs[0].shape))[::-1])


@operator_pass("SpaceToDepth")
def space_to_depth(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.fold(xs[0], [node.attrs["blocksize"]] * 2, groups=xs[0].shape[1] if node.attrs.get("mode") == "CRD" else 1)


@operator_pass("DepthToSpace")
def depth_to_space(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.unfold(xs[0], [node.attrs["blocksize"]] * 2, out_shape(node), phases_first=node.attrs.get("mode") != "CRD")


@operator_pass("Concat")
def concat(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.concat(xs, node.attrs["axis"] % len(xs[0].shape))


@operator_pass("Split")
def split(b: Builder, node: Node, xs: list[Tensor]) -> list[Tensor]:
    require_no_computed_operands(node)
    return b.split(xs[0], node.attrs.get("axis", 0) % len(xs[0].shape), consecutive(node.attrs["split"]))


@operator_pass("Slice")
def slice_(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.slice(xs[0], sliced_runs(node))


def sliced_runs(node: Node) -> dict[int, range]:
    """The positions that a Slice keeps of each axis that it changes."""
    require_no_computed_operands(node)
    shape, starts = node.operands[0].shape or (), node.attrs["starts"]
    axes, steps = node.attrs.get("axes") or range(len(starts)), node.attrs.get("steps") or [1] * len(starts)
    runs = {}
    for axis, start, step in zip(axes, starts, steps, strict=True):
        first = min(max(start + shape[axis] * (start < 0), 0), shape[axis] - 1)
        runs[axis % len(shape)] = range(first, first + out_shape(node)[axis] * step, step)
    return {axis: run for axis, run in runs.items() if run != range(shape[axis])}


@operator_pass("Pad")
def pad(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    if _fill_is_off_the_grid(node, xs[0]):
        raise Decline("its input's quantization cannot represent the value that it pads with")
    return _padded(b, node, xs[0])


@operator_pass("Pad", finishes=True)
def requantize_and_pad(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """The rounding that follows goes first, and then holds the fill as the source's result does."""
    epilogue = b.site.epilogue
    if not _fill_is_off_the_grid(node, xs[0]) or epilogue is None or epilogue.activations:
        raise DoesNotApply
    return _padded(b, node, b.fake_quantize(xs[0], epilogue.quant))


def _fill_is_off_the_grid(node: Node, x: Tensor) -> bool:
    fill = node.attrs.get("value", 0) if node.attrs.get("mode", "constant") == "constant" else 0
    return x.quant is not None and not x.quant.holds(fill)


def _padded(b: Builder, node: Node, x: Tensor) -> Tensor:
    require_no_computed_operands(node)
    pads, rank = node.attrs["pads"], len(x.shape)
    sides = {axis: (pads[axis], pads[axis + rank]) for axis in range(rank)}
    return b.pad(x, sides, node.attrs.get("mode", "constant"), node.attrs.get("value", 0))


@operator_pass("Tile", "Expand")
def tile(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    return b.tile(xs[0], out_shape(node), node.op)
