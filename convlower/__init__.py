"""convlower: an ONNX-to-ONNX compiler that makes a trained network legal and cheap on an NPU."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from convlower.errors import (
    BudgetError,
    ConvlowerError,
    InputError,
    ModelError,
    NotLegalError,
    ProfileError,
    VerificationError,
    WeightFileError,
)

if TYPE_CHECKING:
    from convlower.api import check, compile, place, simulate, verify
    from convlower.compiler.result import Result
    from convlower.device.legality import Violation
    from convlower.device.placement import HostOperator, Placement
    from convlower.onnx_io.io_layout import Layout, io_layouts, to_lowered, to_source
    from convlower.packing import unpack
    from convlower.partition.chain import Chain, load_chain
    from convlower.profile import Target, load_target
    from convlower.report import Report
    from convlower.simulator import Simulation
    from convlower.streaming.runner import Runner
    from convlower.verification import Verification

__version__ = "0.2.0"
__all__ = [
    "BudgetError", "Chain", "ConvlowerError", "HostOperator", "InputError", "Layout", "ModelError", "NotLegalError",
    "Placement", "ProfileError", "Report", "Result", "Runner", "Simulation", "Target", "Verification",
    "VerificationError", "Violation", "WeightFileError", "check", "compile", "io_layouts", "load_chain", "load_target",
    "place", "simulate", "to_lowered", "to_source", "unpack", "verify",
]  # fmt: skip

# `passes/` and `targets/` are installed inside this package. In a checkout they lie beside it.
if (_checkout := Path(__file__).parents[1]).joinpath("passes", "windows").is_dir():
    __path__.append(str(_checkout))

# onnx and pydantic take most of a second to import, which `convlower --help` should not pay.
_HOMES = {
    "api": ("check", "compile", "place", "simulate", "verify"),
    "device.placement": ("HostOperator", "Placement"),
    "onnx_io.io_layout": ("Layout", "io_layouts", "to_lowered", "to_source"),
    "device.legality": ("Violation",),
    "packing": ("unpack",),
    "partition.chain": ("Chain", "load_chain"),
    "profile": ("Target", "load_target"),
    "report": ("Report",),
    "compiler.result": ("Result",),
    "simulator": ("Simulation",),
    "streaming.runner": ("Runner",),
    "verification": ("Verification",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"convlower.{module}"), name)
        raise AttributeError(f"module 'convlower' has no attribute {name!r}")
