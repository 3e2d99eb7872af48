"""A profile file as a tree of text, in which every value knows its file and line."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from convlower.errors import ProfileError
from convlower.profile.values import show

MAX_BYTES = 256 * 1024
"""The size of a file, and of its content once aliases are expanded."""
MAX_DEPTH = 32

_NULLS = ("", "~", "null", "Null", "NULL")

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Entry:
    """A scalar, list or mapping. In a mapping, its line is that of its key."""

    value: str | list[Entry] | dict[str, Entry]
    file: str
    line: int

    @property
    def children(self) -> dict[Any, Entry]:
        if isinstance(self.value, list):
            return dict(enumerate(self.value))
        return self.value if isinstance(self.value, dict) else {}

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        return [child.plain() for child in self.value] if isinstance(self.value, list) else self.value

    def find(self, path: Iterable[str | int]) -> tuple[Entry, KeyPath]:
        """Follow `path`, passing over steps that the file does not have, such as the index of a lone rule."""
        entry, found = self, []
        for step in path:
            if step in (children := entry.children):
                entry = children[step]
                found.append(step)
        return entry, tuple(found)

    def error(self, message: str, path: KeyPath = ()) -> ProfileError:
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{_show_key(step)}" for step in path)
        parts = (f"{self.file}, line {self.line}", key.removeprefix("."), message)
        return ProfileError(": ".join(filter(None, parts)))


def _show_key(key: str) -> str:
    return key if re.fullmatch(r"[\w$<-]{1,60}|[\w.]{1,60}::\w{1,60}", key) else show(key)


def parse(data: bytes, file: str) -> Entry:
    """Read YAML or JSON. `file` is the name that errors give."""
    if len(data) > MAX_BYTES:
        raise ProfileError(f"{file}: too large for a profile; the limit is {MAX_BYTES // 1024} KiB")
    try:
        # libyaml, unlike PyYAML's own scanner, takes the tabs that JSON may be indented with.
        return _Reader(yaml.parse(data, yaml.CBaseLoader), file).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, file) from None
    except yaml.reader.ReaderError as error:
        raise ProfileError(f"{file}: not UTF-8 or UTF-16 text: {error.reason} at byte {error.position}") from None


def _syntax_error(error: yaml.MarkedYAMLError, file: str) -> ProfileError:
    message = f"not valid YAML: {error.problem}"
    if error.context_mark:
        message += f" {error.context} from line {error.context_mark.line + 1}"
    if "cannot start any token" in message:
        message += "; indent with spaces, not tabs, and quote text that starts with a symbol"
    return Entry("", file, error.problem_mark.line + 1 if error.problem_mark else 1).error(message)


class _Reader:
    """Builds the tree from the parser's events, so that a file past a limit is dropped where it passes it."""

    def __init__(self, events: Iterator[Any], file: str) -> None:
        self._events = events
        self._file = file
        self._anchors: dict[str, Entry] = {}
        self._size = 0

    def document(self) -> Entry:
        root = None
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent) or _is_null(event):
                continue
            if root is not None:
                raise self._at(event).error("a second document starts here; a file holds one profile")
            root = self._read(event, ())
        if root is None:
            raise ProfileError(
                f"{self._file}: the file is empty; `convlower targets npu` prints a profile to start from"
            )
        if not isinstance(root.value, dict):
            raise root.error(f"a profile is a mapping of keys such as `name` and `conv`, not {show(root.plain())}")
        return root

    def _at(self, event: Any) -> Entry:
        return Entry("", self._file, event.start_mark.line + 1)

    def _read(self, event: Any, path: KeyPath) -> Entry:
        here = self._at(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise here.error(f"the alias {show(event.anchor)} has no complete anchor before it", path)
            self._charge_copy(self._anchors[event.anchor], len(path), here)
            return self._anchors[event.anchor]
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise here.error(f"a profile takes no tags, and this is {show(event.tag)}", path)
        if _is_null(event):
            raise here.error("has no value; give it one, or leave it out", path)
        self._charge(getattr(event, "value", ""), len(path), here)
        if isinstance(event, yaml.ScalarEvent):
            entry = replace(here, value=event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            entry = replace(here, value=[self._read(item, (*path, n)) for n, item in enumerate(self._members())])
        else:
            entry = replace(here, value=self._read_mapping(path))
        if event.anchor:
            self._anchors[event.anchor] = entry
        return entry

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _read_mapping(self, path: KeyPath) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        for event in self._members():
            here = self._at(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise here.error("a key must be a plain word", path)
            key = event.value
            if ":" in key.replace("::", "") and not event.style:
                raise here.error(f"{show(key)} needs a space after the colon", path)
            if key in entries:
                raise here.error(f"repeated key; it is first given on line {entries[key].line}", (*path, key))
            self._charge(key, len(path), here)
            entries[key] = replace(here, value=self._read(next(self._events), (*path, key)).value)
        if merge := entries.pop("<<", None):
            for source in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(source.value, dict):
                    raise merge.error("`<<` merges a mapping or a list of mappings", path)
                entries = source.value | entries
        return entries

    def _charge(self, text: str, depth: int, here: Entry) -> None:
        self._size += len(text) or 1
        if self._size > MAX_BYTES:
            raise here.error(f"aliases expand the profile past the limit of {MAX_BYTES // 1024} KiB")
        if depth > MAX_DEPTH:
            raise here.error(f"nested more than {MAX_DEPTH} levels deep")

    def _charge_copy(self, entry: Entry, depth: int, here: Entry) -> None:
        self._charge(entry.value if isinstance(entry.value, str) else "", depth, here)
        for key, child in entry.children.items():
            self._charge(str(key), depth, here)
            self._charge_copy(child, depth + 1, here)


def _is_null(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.style and event.value in _NULLS
