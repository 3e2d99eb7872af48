"""The options of a compile."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from convlower.compiler.recipes import DEFAULT, Recipe
from convlower.device import Conv3dForm
from convlower.errors import InputError
from convlower.onnx_io.io_layout import IoLayout
from convlower.rules import Pass
from convlower.verification import Inputs
from convlower.verification.comparison import require_valid_tolerance

Progress = Callable[[str, int, int], None]  # What is being done, how much of it is done, and of how much (or 0).
DEFAULT_VENDOR_TIME = 600
_MOST_VENDOR_TIME = 7 * 24 * 3600


@dataclass(frozen=True)
class Options:
    input_shapes: Mapping[str, Sequence[int]] | None
    inputs: Inputs | None
    io_layout: IoLayout
    conv3d: Conv3dForm
    optimize: bool
    allow_violations: bool
    verify: bool
    tolerance: float | None
    prune_below: float | None
    sparsity: float | str | None
    max_nodes: int
    max_cycles: int | None
    max_weight_bytes: int | None
    max_host_ops: int | None
    cut_at: tuple[str, ...]
    passes: tuple[Pass, ...]  # The caller's own.
    progress: Progress
    vendor_time: float = DEFAULT_VENDOR_TIME
    build: bool = False  # Whether the file that the device loads is wanted.
    recipe: Recipe = DEFAULT  # The vendor's compiler is shown others too.

    def __post_init__(self) -> None:
        for name, allowed in (("io_layout", get_args(IoLayout)), ("conv3d", get_args(Conv3dForm))):
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} must be one of {', '.join(allowed)}, not {getattr(self, name)!r}")
        for name in ("max_nodes", "max_cycles", "max_weight_bytes"):
            if (budget := getattr(self, name)) is not None and budget < 1:
                raise InputError(f"{name} must be positive, not {budget}")
        if not 0 < self.vendor_time <= _MOST_VENDOR_TIME:
            raise InputError(f"--vendor-time must be positive, and at most a week in seconds, not {self.vendor_time}")
        if self.max_host_ops is not None and self.max_host_ops < 0:
            raise InputError(f"max_host_ops must not be negative, not {self.max_host_ops}")
        if self.verify:  # Now, and not after minutes of work.
            require_valid_tolerance(self.tolerance)
