"""The mean of a clip that lies in frames is the mean of their means, for which the frames need not be joined."""

from __future__ import annotations

from convlower.build import Builder, Joined, Tensor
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
    means = b.concat([b.reduce("ReduceMean", part, axes) for part in x.parts], x.axis)
    return b.reshape(b.reduce("ReduceMean", means, [x.axis]), out_shape(node))
