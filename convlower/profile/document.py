"""A profile file as a tree of text, in which every value knows its file and line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import yaml

from convlower.errors import ProfileError
from convlower.profile import pasted
from convlower.profile.values import show

MAX_BYTES = 256 * 1024
"""The size of a file, and of its content once aliases are expanded."""
MAX_DEPTH = 32

_NULLS = ("", "~", "null", "Null", "NULL")
_UNTAGGED = ("tag:yaml.org,2002:str", "tag:yaml.org,2002:seq", "tag:yaml.org,2002:map")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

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
        text = pasted.cleaned(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        raise ProfileError(f"{file}: not UTF-8 or UTF-16 text: {error.reason} at byte {error.start}") from None
    try:
        return _parse_text(text, file)
    except ProfileError:
        if line := pasted.first_fence_line(text):
            raise _error_at(file, line, "a Markdown code fence; remove it, and any text outside it") from None
        if line := pasted.first_tab_line(text):
            return _parse_with_tabs(text, file, line)
        raise


def _parse_with_tabs(text: str, file: str, line: int) -> Entry:
    """YAML forbids indenting with tabs. They are taken where their width makes no difference to the meaning."""
    readings, errors = [], []
    for width in pasted.TAB_WIDTHS:
        try:
            readings.append(_parse_text(pasted.with_tabs_expanded(text, width), file))
        except ProfileError as error:
            errors.append(error)
    if readings and all(reading == readings[0] for reading in readings):
        return readings[0]
    if not readings and len(set(map(str, errors))) == 1:
        raise ProfileError(f"{errors[0]}; also, line {line} is indented with a tab, and YAML takes spaces")
    raise _error_at(file, line, "the meaning depends on how wide a tab is; indent with spaces, not tabs")


def _parse_text(text: str, file: str) -> Entry:
    try:
        documents = [node for node in yaml.compose_all(text, _Loader) if not _is_null(node)]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except yaml.reader.ReaderError as error:
        raise ProfileError(f"{file}: not text: {error.reason}, as at byte {error.position}") from None
    except RecursionError:
        raise ProfileError(f"{file}: {_TOO_DEEP}") from None
    if not documents:
        raise ProfileError(f"{file}: the file is empty; `convlower targets npu` prints a profile to start from")
    if len(documents) > 1:
        raise _error_at(file, documents[1].start_mark.line + 1, "a second document; a file holds one profile")
    root = _Expander(file).entry(documents[0], ())
    if not isinstance(root.value, dict):
        raise root.error(f"a profile is a mapping of keys such as `name` and `conv`, not {show(root.plain())}")
    return root


def _error_at(file: str, line: int, message: str) -> ProfileError:
    return Entry("", file, line).error(message)


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> ProfileError:
    message = f"not valid YAML: {error.problem}"
    if error.context_mark:
        message += f" {error.context} from line {error.context_mark.line + 1}"
    if "cannot start any token" in message:
        message += "; quote text that starts with a symbol"
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if pasted.has_curly_quotes(text, line):
        message += "; this line has curly quotes, and YAML takes only straight ones"
    return _error_at(file, line, message)


class _Loader(yaml.composer.Composer, yaml.CBaseLoader):
    """libyaml's parser under Python's composer: the one in C would overflow the stack on a deeply nested file."""

    def __init__(self, text: str) -> None:
        yaml.CBaseLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets an anchor be given again, and PyYAML would not.
        return super().compose_node(parent, index)


class _Expander:
    """Turns YAML nodes into entries. Each alias becomes a copy, so this is where size and depth are bounded."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._size = 0

    def entry(self, node: yaml.Node, path: KeyPath) -> Entry:
        here = self._visit(node, path)
        if node.tag not in _UNTAGGED:
            raise here.error(f"a profile takes no tags, and this is {show(node.tag)}", path)
        if _is_null(node):
            raise here.error("has no value; give it one, or leave it out", path)
        if isinstance(node, yaml.MappingNode):
            return replace(here, value=self._mapping(node, path))
        if isinstance(node, yaml.SequenceNode):
            return replace(here, value=[self.entry(item, (*path, index)) for index, item in enumerate(node.value)])
        return replace(here, value=node.value)

    def _mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        for key_node, value_node in node.value:
            here, key = self._visit(key_node, path), key_node.value
            if not isinstance(key_node, yaml.ScalarNode):
                raise here.error("a key must be a plain word", path)
            if ":" in key.replace("::", "") and not key_node.style:
                raise here.error(f"{show(key)} needs a space after the colon", path)
            if key in entries:
                raise here.error(f"repeated key; it is first given on line {entries[key].line}", (*path, key))
            entries[key] = replace(here, value=self.entry(value_node, (*path, key)).value)
        if merge := entries.pop("<<", None):
            for source in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(source.value, dict):
                    raise merge.error("`<<` merges a mapping or a list of mappings", path)
                entries = source.value | entries
        return entries

    def _visit(self, node: yaml.Node, path: KeyPath) -> Entry:
        """Count the node against the limits, and return an empty entry at its line."""
        here = Entry("", self._file, node.start_mark.line + 1)
        self._size += max(len(node.value), 1) if isinstance(node, yaml.ScalarNode) else 1
        if self._size > MAX_BYTES:
            raise here.error(f"aliases expand the profile past the limit of {MAX_BYTES // 1024} KiB")
        if len(path) > MAX_DEPTH:
            raise here.error(_TOO_DEEP)
        return here


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NULLS
