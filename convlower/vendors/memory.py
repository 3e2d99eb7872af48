"""Verdicts that are remembered between runs, each with the tool's log. Losing one costs only time."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from convlower.errors import InputError
from convlower.support.files import staged
from convlower.vendors.verdict import Verdict


@dataclass(frozen=True)
class _Entry:
    version: Literal[1]
    verdict: Verdict


class Memory:
    def __init__(self, folder: Path) -> None:
        self.folder, self._format = folder, TypeAdapter(_Entry)

    def recall(self, key: str, seconds: float) -> Verdict | None:
        """A tool that ran out of time gets another chance if there is more now."""
        try:
            verdict = self._format.validate_json((self.folder / f"{key}.json").read_bytes()).verdict
        except (OSError, ValueError):
            return None
        return None if verdict.timed_out and seconds > verdict.seconds else verdict

    def keep(self, key: str, verdict: Verdict | None, log: str) -> None:
        files = {self.folder / f"{key}.log": log.encode()}
        if verdict:
            files[self.folder / f"{key}.json"] = self._format.dump_json(_Entry(1, verdict))
        with suppress(OSError, InputError):
            self.folder.mkdir(parents=True, exist_ok=True)
            with staged(files):
                pass
