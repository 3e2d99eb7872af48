"""Saying where a user's own code failed."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Collection
from typing import Any


def file_of(function: Callable[..., Any]) -> str:
    """The file that defines a function, seen through its decorators. Empty for other callables."""
    function = inspect.unwrap(function)
    return function.__code__.co_filename if inspect.isroutine(function) and hasattr(function, "__code__") else ""


def place_of(error: BaseException, files: Collection[str]) -> str | None:
    """`FILE, line N`: the last line of these files that ran before the error."""
    if isinstance(error, SyntaxError) and error.filename in files:
        return f"{error.filename}, line {error.lineno}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else None


def described(error: BaseException, files: Collection[str]) -> str:
    what = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    place = place_of(error, files)
    return f"{what} ({place})" if place else what
