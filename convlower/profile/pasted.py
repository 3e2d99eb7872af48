"""What a chat window, a web page or an editor does to a profile's text. Every line keeps its number."""

from __future__ import annotations

import re

TAB_WIDTHS = (2, 4, 8)

_FENCE = re.compile(r"^ *(?:```|~~~)[`~]* *\w*[ \t]*$", re.MULTILINE)
_TYPOGRAPHIC_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f]")
_CURLY_QUOTE = re.compile("[\u2018-\u201f]")
_INDENT_WITH_TAB = re.compile(r"^[ -]*\t[ \t-]*", re.MULTILINE)


def cleaned(text: str) -> str:
    """With plain spaces and line ends, and without a Markdown code fence around the whole of it."""
    text = _TYPOGRAPHIC_SPACE.sub(" ", re.sub(r"\r\n?", "\n", text))
    match _FENCE.split(text):
        case [before, inside, after] if not (before + after).strip():
            return before + inside
    return text


def with_tabs_expanded(text: str, width: int) -> str:
    return _INDENT_WITH_TAB.sub(lambda indent: indent[0].expandtabs(width), text)


def first_tab_line(text: str) -> int | None:
    return _first_line(_INDENT_WITH_TAB, text)


def first_fence_line(text: str) -> int | None:
    return _first_line(_FENCE, text)


def has_curly_quotes(text: str, line: int) -> bool:
    return any(map(_CURLY_QUOTE.search, text.split("\n")[line - 1 : line]))


def _first_line(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return text.count("\n", 0, found.start()) + 1 if found else None
