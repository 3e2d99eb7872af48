"""Giving memory back to the system."""

from __future__ import annotations

import ctypes
import gc
import platform


def release_freed_memory() -> None:
    """Graphs are cycles, so their weights outlive them; and glibc keeps what is freed, of no use to a large buffer."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
