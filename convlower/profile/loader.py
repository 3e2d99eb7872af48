"""Finding a profile, applying `extends`, and turning the result into a `Target`."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from importlib import resources
from pathlib import Path

from pydantic import ValidationError

from convlower.errors import ProfileError
from convlower.profile.document import MAX_BYTES, Entry, parse
from convlower.profile.schema import BUILT_IN, Target
from convlower.profile.values import BadEntry, show, suggest

FORMAT = 1
MAX_EXTENDS = 16
NOT_INHERITED = ("name", "description", "evidence", "sweep")
"""These speak of one profile, and would be untrue of another that changes it."""

Source = str | Path
"""A built-in's name, or a file."""

_EXPECTED = {
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "tuple_type": "a list, such as [a, b]",
    "string_type": "text",
}


def builtin_names() -> list[str]:
    """The names of the built-in profiles, in order."""
    files = resources.files("convlower.targets").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def builtin_text(name: str) -> str:
    """A built-in profile's YAML, comments included."""
    if name not in (names := builtin_names()):
        raise ProfileError(f"no built-in target is named {show(name)}{suggest(name, names)}")
    return resources.files("convlower.targets").joinpath(f"{name}.yaml").read_text(encoding="utf-8")


def load_target(target: Target | str | os.PathLike[str]) -> Target:
    """Load a built-in profile by name, or a YAML or JSON file by path. A `Target` is returned as it is."""
    if isinstance(target, Target):
        return target
    source = _locate(target, Path())
    profile = _resolve(source, _read(source), ())
    keys = {"name": Path(source).stem} | profile.plain()
    try:
        return Target.model_validate(keys, context=BUILT_IN if isinstance(source, str) else None)
    except ValidationError as error:
        raise _explain(error, profile) from None


def profile_files(target: str | os.PathLike[str]) -> list[Path]:
    """The files that a profile which loads is read from: its own, and those that it extends."""
    source = _locate(target, Path())
    if isinstance(source, str):
        return []
    extends = parse(_read(source), _label(source)).children.get("extends")
    return [source, *(profile_files(_locate(str(extends.value), source.parent)) if extends else ())]


def _locate(reference: str | os.PathLike[str], folder: Path) -> Source:
    return reference if isinstance(reference, str) and reference in builtin_names() else folder / reference


def _read(source: Source) -> bytes:
    if isinstance(source, str):
        return builtin_text(source).encode()
    try:
        with source.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise ProfileError(_describe_missing(source)) from None
    except OSError as error:
        raise ProfileError(f"cannot read the profile {_label(source)}: {error.strerror}") from None
    except ValueError:
        raise ProfileError(f"{_label(source)} is not a possible file name") from None


def _describe_missing(path: Path) -> str:
    names = builtin_names()
    if not path.suffix and path.name not in names:
        return f"{_label(path)}: no such file or built-in target{suggest(path.name, names)}"
    start = path.stem if path.stem in names else "npu"
    return f"{_label(path)}: no such file; to start from a built-in, run `convlower targets {start} > {_label(path)}`"


def _label(source: Source) -> str:
    if isinstance(source, str):
        return f"built-in {source}"
    return str(source) if str(source).isprintable() else repr(str(source))


def _resolve(source: Source, data: bytes, extenders: tuple[Source, ...]) -> Entry:
    """The profile with all that it extends merged in, and without the keys that are about the file itself."""
    root = parse(data, _label(source))
    entries = dict(root.children)
    entries.pop("$schema", None)
    if version := entries.pop("format", None):
        _check_format(version)
    extends = entries.pop("extends", None)
    own = replace(root, value=entries)
    if extends is None:
        return own
    base = _load_base(extends, (*extenders, source))
    inherited = {key: entry for key, entry in base.children.items() if key not in NOT_INHERITED}
    return _merge(replace(base, value=inherited), own)


def _check_format(version: Entry) -> None:
    written = version.plain()
    if not isinstance(written, str) or not re.fullmatch(r"[1-9][0-9]{0,8}", written):
        raise version.error(f"expected {FORMAT}, not {show(written)}", ("format",))
    if int(written) > FORMAT:
        raise version.error(f"this convlower reads format {FORMAT}; upgrade it to read format {written}", ("format",))


def _load_base(extends: Entry, chain: tuple[Source, ...]) -> Entry:
    try:
        if not isinstance(extends.value, str):
            raise ProfileError(f"expected one built-in name or path, not {show(extends.plain())}")
        base = _locate(extends.value, Path(chain[-1]).parent)
        data = _read(base)
        if _identity(base) in map(_identity, chain):
            raise ProfileError(f"profiles extend each other in a cycle: {' -> '.join(map(_label, (*chain, base)))}")
        if len(chain) > MAX_EXTENDS:
            raise ProfileError(f"more than {MAX_EXTENDS} profiles are extended in a row")
    except ProfileError as error:
        raise extends.error(str(error), ("extends",)) from None
    return _resolve(base, data, chain)


def _identity(source: Source) -> Source:
    return source if isinstance(source, str) else source.resolve()


def _merge(base: Entry, change: Entry) -> Entry:
    if not isinstance(change.value, dict):
        return change
    if isinstance(base.value, list) and any(isinstance(item.value, dict) for item in base.value):
        # Replacing them with what looks like a small change would drop every other limit unnoticed.
        return replace(base, value=[_merge(alternative, change) for alternative in base.value])
    if not isinstance(base.value, dict):
        return change
    changed = {
        key: _merge(base.value[key], entry) if key in base.value else entry for key, entry in change.value.items()
    }
    return replace(change, value=base.value | changed)


def _explain(error: ValidationError, profile: Entry) -> ProfileError:
    fault = error.errors()[0]
    path, cause = fault["loc"], fault.get("ctx", {}).get("error")
    if cause is not None:
        message = str(cause)
        path += cause.path if isinstance(cause, BadEntry) else ()
    elif fault["type"] == "missing":
        message = f"the key '{path[-1]}' is missing"
    elif fault["type"] in _EXPECTED:
        message = f"expected {_EXPECTED[fault['type']]}, not {show(fault['input'])}"
    elif fault["type"].endswith("too_short"):
        message = "must not be empty"
    else:
        message = fault["msg"].replace("Input should", "must")
    entry, found = profile.find(path)
    return entry.error(message, found)
