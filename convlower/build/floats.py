"""Which constant factors a tensor can be multiplied by, in the floats that the device computes it in."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from convlower.graph.forms import Tensor
from convlower.graph.ir import Array

if TYPE_CHECKING:
    from convlower.build.builder import Builder


def is_single_or_half(x: Tensor) -> bool:
    """Rewrites bring other operators for these types only. Runtimes have few for float64, and Conv is not one."""
    return x.dtype in (np.float16, np.float32)


def is_half(b: Builder, x: Tensor) -> bool:
    """Whether the device computes with it in float16, and not in integers or in a wider float."""
    return x.quant is None and b.device.computes_in_half(x.dtype)


def keeps_digits(b: Builder, x: Tensor, factors: Array | float) -> bool:
    """Whether all these factors are normal numbers: neither zero or subnormal, nor past the largest."""
    in_half = x.dtype == np.float16 or is_half(b, x)
    floats, sizes = np.finfo(np.float16 if in_half else np.float32), np.abs(factors, dtype=np.float64)
    return bool(sizes.min() >= float(floats.smallest_normal) and sizes.max() <= float(floats.max))


def inverse_factors(b: Builder, x: Tensor, divisors: Array | float) -> Array | None:
    """Those that can stand in for a division of `x`, if there are any.

    The product may differ from the quotient in its last bit, which counts before a Floor: 49 * (1 / 49) is under 1.
    """
    with np.errstate(divide="ignore"):
        inverses = np.asarray(1 / np.asarray(divisors, np.float64))
    return inverses if keeps_digits(b, x, inverses) and (not b.site.jumps_next or are_powers_of_two(inverses)) else None


def are_powers_of_two(factors: Array | float) -> bool:
    """A product by one of those is exact."""
    return bool((np.abs(np.frexp(factors)[0]) == 0.5).all())
