"""Vendors' compilers as judges of a written model. Each runs in a process and an environment of its own."""

from convlower.vendors.backends import Backend, backend_named, installed_backends
from convlower.vendors.judge import Judge
from convlower.vendors.verdict import VendorLayer, Verdict

__all__ = ["Backend", "Judge", "VendorLayer", "Verdict", "backend_named", "installed_backends"]
