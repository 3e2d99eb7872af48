"""The caller's own passes, from `--pass FILE.py` and `passes=`."""

from __future__ import annotations

import inspect
import os
import runpy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

from convlower.errors import ConvlowerError, InputError
from convlower.profile import Target
from convlower.rules import Pass, SurgeonPass
from convlower.support.files import StrPath
from convlower.support.tracebacks import described, file_of, place_of

PassLike = Pass | StrPath | Callable[..., Any]  # A function is `edit(graph)` or `edit(graph, target)`.


def load_passes(items: Iterable[PassLike] | PassLike) -> tuple[Pass, ...]:
    """The passes that the items are or hold, in order. A file is run as Python."""
    passes: list[Pass] = []
    for item in _listed(items):
        passes += _from_file(os.fspath(item)) if isinstance(item, str | os.PathLike) else [_as_pass(item, "passes")]
    return tuple(passes)


@contextmanager
def faults_named(passes: Iterable[Pass]) -> Iterator[None]:
    """An exception that comes through the code of these passes is bad input, not a fault of the compiler."""
    files = {file for each in passes for file in _files_of(each)}
    try:
        yield
    except ConvlowerError:
        raise
    except (Exception, SystemExit) as error:
        if place_of(error, files) is None:
            raise
        raise InputError(f"a pass failed: {described(error, files)}") from error


def _from_file(path: str) -> list[Pass]:
    if not os.path.isfile(path):
        raise InputError(f"cannot load passes from {path}: {'not a file' if os.path.exists(path) else 'no such file'}")
    try:
        names = runpy.run_path(path, run_name="convlower_user_pass")
    except (Exception, SystemExit) as error:  # A script that exits must not end the compile with its own status.
        raise InputError(f"cannot load passes from {path}: {described(error, [path])}") from error
    if "PASSES" in names:
        found = _listed(names["PASSES"])
    else:
        # Passes that the file only imports are not its own.
        defined = {id(each): each for each in names.values() if isinstance(each, Pass) and path in _files_of(each)}
        found = list(defined.values()) or ([names["edit"]] if "edit" in names else [])
    if not found:
        raise InputError(f"{path} has no pass: define a function edit(graph), a pass, or a sequence PASSES of them")
    return [_as_pass(each, path) for each in found]


def _as_pass(item: object, owner: str) -> Pass:
    if isinstance(item, Pass):
        return item
    if not callable(item):
        raise InputError(f"{owner}: an object of type {type(item).__name__} is neither a pass nor a function")
    if _accepts(item, "graph", "target") and not _accepts(item, "graph"):
        return SurgeonPass(item)
    if not _accepts(item, "graph"):
        name = getattr(item, "__name__", "the function")
        raise InputError(f"{owner}: {name} must take (graph) or (graph, target)")

    @wraps(item)
    def edit(graph: Any, target: Target) -> Any:
        # An optional second parameter, as in `edit(graph, epsilon=1e-5)`, is the function's own.
        return item(graph, target=target) if "target" in inspect.signature(item).parameters else item(graph)

    return SurgeonPass(edit)


def _accepts(function: Callable[..., Any], *arguments: str) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError):
        return False
    return True


def _listed(items: Any) -> Sequence[Any]:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _files_of(each: Pass) -> set[str]:
    functions = (field for _, field in inspect.getmembers(each, inspect.isfunction))
    return {file_of(function) for function in functions if not str(function.__module__).startswith("convlower.")}
