"""convlower's end of the process that holds a vendor's tool. drivers/worker.py is the other."""

from __future__ import annotations

import json
import os
import re
import select
import signal
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from convlower.errors import InputError
from convlower.vendors.backends import DRIVERS, Backend
from convlower.vendors.drivers.worker import Job

_SECONDS_TO_START = 300
_SECONDS_TO_STOP = 2
_LOG_BYTES = 1 << 20


class ToolProcess:
    """The tool is loaded apart, before the first job, so that remembered verdicts need not wait for it."""

    def __init__(self, backend: Backend, python: Path) -> None:
        if not hasattr(os, "fork"):
            raise InputError("vendors' compilers run on Linux only")
        self._backend, self._python, self._loaded = backend, python, False
        with ExitStack() as stack:
            self.scratch = Path(
                stack.enter_context(TemporaryDirectory(prefix="convlower-", ignore_cleanup_errors=True))
            )
            self._worker = self._started()
            stack.callback(self._stop)
            self.version: str = self._answer(_SECONDS_TO_START)["version"]
            self.close = stack.pop_all().close

    def load(self) -> None:
        if not self._loaded:
            self._ask({}, _SECONDS_TO_START)
            self._loaded = True

    def run(self, folder: Path, job: Job, seconds: float) -> int | None:
        """The job's exit status, or None if it ran out of time."""
        request = {"folder": str(folder), "job": asdict(job), "seconds": seconds}
        status: int | None = self._ask(request, seconds + _SECONDS_TO_START)["status"]
        return status

    def _started(self) -> subprocess.Popen[bytes]:
        # -E, since PYTHONPATH is meant for convlower's environment.
        command = [self._python, "-EBu", DRIVERS / "worker.py", self._backend.driver, self._backend.package]
        try:
            with (self.scratch / "log").open("ab") as log:
                return subprocess.Popen(
                    list(map(str, command)), bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log,
                    cwd=self.scratch, start_new_session=True,
                )  # fmt: skip
        except OSError as error:
            raise InputError(f"cannot run {self._python}: {error.strerror}") from error

    def _ask(self, request: dict[str, Any], seconds: float) -> dict[str, Any]:
        assert self._worker.stdin
        with suppress(BrokenPipeError):  # Then there is no answer either.
            self._worker.stdin.write(json.dumps(request).encode() + b"\n")
        return self._answer(seconds)

    def _answer(self, seconds: float) -> dict[str, Any]:
        assert self._worker.stdout
        while select.select([self._worker.stdout], [], [], seconds)[0] and (line := self._worker.stdout.readline()):
            if line.startswith(b"{"):  # An environment may print as it starts.
                return dict(json.loads(line))
        backend, lines = self._backend, read_log(self.scratch / "log").strip().splitlines()
        why = f"{lines[-1] if lines else 'it gives no answer'}{f'; it needs {backend.needs}' * bool(backend.needs)}"
        raise InputError(f"{self._python} cannot run {backend.package}: {why}")

    def _stop(self) -> None:
        """At the end of its input the worker stops its job, and leaves."""
        with self._worker as worker:
            assert worker.stdin
            worker.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                worker.wait(_SECONDS_TO_STOP)
            with suppress(OSError):
                os.killpg(worker.pid, signal.SIGKILL)


def read_log(path: Path) -> str:
    """Without colours. A tool that loops may print without end, so only the last of it."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LOG_BYTES))
        return re.sub(r"\x1b\[[\d;]*m", "", file.read().decode(errors="replace"))
    return ""
