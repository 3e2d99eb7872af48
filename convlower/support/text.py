"""Showing text that came from a user's file."""


def printable(text: str) -> str:
    """With control characters and escape sequences spelled out, so that they cannot act on a terminal or a page."""
    return text if text.isprintable() else repr(text)[1:-1]
