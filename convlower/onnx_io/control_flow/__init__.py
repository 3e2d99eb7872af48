"""Control flow whose course is known: an If becomes its branch, a Loop or Scan its trips, a sequence its tensors."""

from convlower.onnx_io.control_flow.hindsight import read_unresolved
from convlower.onnx_io.control_flow.resolver import Outcome, Resolution, resolved, resolved_at

__all__ = ["Outcome", "Resolution", "read_unresolved", "resolved", "resolved_at"]
