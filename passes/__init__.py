"""The built-in rewrites. Window rules run in the order of their stages; an operator's passes are tried as listed."""

from convlower.rules import Pass

from .operators import (
    elementwise,
    expansions,
    indexing,
    norms,
    products,
    recurrent,
    reductions,
    resize,
    shapes,
    simplify,
)
from .pruning import channels as idle_channels
from .pruning import gaps
from .surgery import batch_norm
from .windows import (
    axes,
    borders,
    channels,
    depth,
    fit,
    groups,
    kernel,
    means,
    pools,
    regroup,
    strides,
    strips,
    transposed,
)

_MODULES = (
    *(batch_norm, simplify, idle_channels, gaps),
    *(axes, depth, transposed, means, pools, regroup, strides, kernel, fit, borders, groups, channels, strips),
    *(elementwise, expansions, shapes, indexing, reductions, products, recurrent, norms, resize),
)
PASSES = tuple(dict.fromkeys(each for module in _MODULES for each in vars(module).values() if isinstance(each, Pass)))
