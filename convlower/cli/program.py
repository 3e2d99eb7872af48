"""How a run ends: each error and signal becomes one message and an exit status."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from convlower.cli import terminal
from convlower.errors import ConvlowerError, InputError

_INTERNAL_ERROR = 70  # EX_SOFTWARE. Python's own status for a crash is 1, which would read as "not legal".
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        if os.environ.get("NO_COLOR"):
            ctx.color = False
        # onnxruntime reads this when it is first imported: see its Privacy.md. A library must leave that to its host.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            with _unwinding_on_signals(), _collecting_seldom():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except ConvlowerError as error:
            terminal.error(str(error))
            ctx.exit(error.exit_status)
        except MemoryError:
            terminal.error("out of memory")
            ctx.exit(InputError.exit_status)
        except Exception:
            terminal.error(f"this is a bug in convlower; please report it\n{traceback.format_exc()}")
            ctx.exit(_INTERNAL_ERROR)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A graph is many small objects that live to the end, and searching them for garbage only costs time."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Ctrl-C and SIGTERM unwind the stack, which removes scratch files, and exit as a shell expects."""
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except BaseException:
        # An extension module that is interrupted while it loads raises ImportError instead.
        if not received:
            raise
        terminal.error("interrupted")
        sys.exit(128 + received[0])
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
