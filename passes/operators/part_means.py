"""The mean of a clip that lies in frames is the mean of their means, for which the frames need not be joined."""

from __future__ import annotations

from functools import partial

from convlower.build import Builder, Joined, Tensor, View
from convlower.build.declines import DoesNotApply
from convlower.graph.ir import Node
from convlower.rules import operator_pass

from .reductions import reduced_axes
from .shapes import out_shape


@operator_pass("GlobalAveragePool", "ReduceMean")
def mean_of_parts(b: Builder, node: Node, xs: list[Tensor]) -> Tensor:
    """It takes more nodes, so it is offered only where joining has been measured to cost more than they do."""
    x, axes = xs[0], reduced_axes(node)
    if b.device.target.timing is None or b.site.quantized or x.dtype.kind != "f" or not isinstance(x, Joined):
        raise DoesNotApply
    if x.axis not in axes or len({part.shape for part in x.parts}) > 1:
        raise DoesNotApply
    by_pools = set(axes) == set(range(2, len(x.shape))) and b.device.runs("GlobalAveragePool")

    def mean(y: Tensor) -> Tensor:
        return b.per_sample(y, partial(_pooled, b)) if by_pools else b.reduce("ReduceMean", y, axes)

    return b.reshape(mean(b.concat(list(map(mean, x.parts)), x.axis)), out_shape(node))


def _pooled(b: Builder, maps: Tensor) -> Tensor:
    return View.of(b.emit("GlobalAveragePool", [b.value(maps)], (*maps.shape[:2], 1, 1)))
