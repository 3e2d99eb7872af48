"""All that is printed passes through here, so that a name from a model can never act on the terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TextIO

import click

from convlower.errors import InputError
from convlower.support.text import printable

_COLOURS = {"good": "green", "caution": "yellow", "bad": "red"}
_WIDEST_COLUMN = 56  # A longer cell pushes its own row along, and is never cut.


class Toned(NamedTuple):
    text: str
    tone: str  # "good", "caution", "bad", "strong", "faint" or "plain".


Piece = str | Toned
Line = Sequence[Piece]


def show(lines: Iterable[Line]) -> None:
    _write("".join(map(_styled, lines)), sys.stdout)


def emit(document: str) -> None:
    """Print JSON or YAML, which is data for another program."""
    _write(document, sys.stdout)


def warning(message: str) -> None:
    _write(_styled([Toned("warning: ", "caution"), message]), sys.stderr)


def error(message: str) -> None:
    first, *rest = message.rstrip("\n").split("\n")
    indented = "".join(_styled(["  ", line.removeprefix("  ")]) for line in rest)
    _write(_styled([Toned("error: ", "bad"), first]) + indented, sys.stderr)


def table(rows: Sequence[Line], right: Container[int] = ()) -> Iterator[Line]:
    """Indented rows, in columns. The columns in `right` hold numbers."""
    lengths = [[len(printable(cell if isinstance(cell, str) else cell.text)) for cell in row] for row in rows]
    widths = [min(max(column), _WIDEST_COLUMN) for column in zip(*lengths, strict=True)]
    for row, own in zip(rows, lengths, strict=True):
        line: list[Piece] = []
        for column, cell in enumerate(row):
            gap = " " * (widths[column] - own[column])
            line += ["  ", gap, cell] if column in right else ["  ", cell, gap]
        yield line


@contextmanager
def progress(doing: str, quiet: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """A bar on stderr, if that is a terminal. It leaves no trace."""
    if quiet or not sys.stderr.isatty():
        yield lambda doing, done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description:<12}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None)

        def advance(now: str, done: int, total: int) -> None:
            nonlocal doing, task
            if now != doing:
                bar.remove_task(task)
                doing, task = now, bar.add_task(now, total=total or None)
            bar.update(task, completed=done)

        yield advance


def _styled(line: Line) -> str:
    return "".join(printable(each) if isinstance(each, str) else _in_tone(*each) for each in line).rstrip(" ") + "\n"


def _in_tone(text: str, tone: str) -> str:
    if not text or tone == "plain":
        return printable(text)
    return click.style(printable(text), _COLOURS.get(tone), bold=tone == "strong" or None, dim=tone == "faint" or None)


def _write(text: str, stream: TextIO) -> None:
    try:
        click.echo(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding), stream, nl=False)
    except OSError as failure:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Or the flush at exit would fail again.
        # A reader that has seen enough, as `head` does, changes neither the work nor the exit status.
        if stream is sys.stdout and not isinstance(failure, BrokenPipeError):
            raise InputError(f"cannot write to standard output: {failure.strerror}") from failure
