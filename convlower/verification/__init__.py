"""Checking with onnxruntime that a lowered model computes what its source does."""

from convlower.verification.comparison import Difference
from convlower.verification.feeds import Inputs
from convlower.verification.verifier import Verification, verify

__all__ = ["Difference", "Inputs", "Verification", "verify"]
