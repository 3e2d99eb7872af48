"""Target profiles: what a device allows, and what work costs on it."""

from convlower.profile.export import json_schema
from convlower.profile.limit import Limit
from convlower.profile.loader import builtin_names, builtin_text, load_target, profile_files
from convlower.profile.operators import OpLimits
from convlower.profile.performance import MacArray
from convlower.profile.schema import DEFAULT_NODE_CYCLES, Target, WindowRule

__all__ = [
    "DEFAULT_NODE_CYCLES",
    "Limit",
    "MacArray",
    "OpLimits",
    "Target",
    "WindowRule",
    "builtin_names",
    "builtin_text",
    "json_schema",
    "load_target",
    "profile_files",
]
