"""Runs a driver: `python worker.py DRIVER PACKAGE`. A driver is a file that defines these:

    start()               Load the tool, once. It must leave a process that can fork.
    build(job)            Write `job.output`, and `job.record` fields of a verdict. Give what `simulate` needs.
    simulate(job, built)  Optional. For each of `job.samples()`, give the outputs in the model's order and shapes.

A tool takes longer to load than to build a small model, and may abort or never return. So each job runs in a fork,
within a folder of its own. The requests on stdin and the answers on stdout are lines of JSON.
"""

from __future__ import annotations

import json
import os
import runpy
import select
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

MODEL, SAMPLES, LOG, FINDINGS, OUTPUT, SIMULATED = (
    "model.onnx", "samples.npz", "log", "findings.jsonl", "built", "simulated.npz"
)  # fmt: skip
SIMULATED_SAMPLES = 4  # Calibration takes them all, but simulators are slow.
_POLL_SECONDS = 0.005


@dataclass
class Job:
    """Its paths are relative to the working folder, where the tool may leave what it likes."""

    platform: str
    quantize: bool  # Whether to make the model 8-bit, calibrated on the samples.
    simulate: bool
    inputs: list[str]
    outputs: dict[str, list[int]]  # With their shapes. A size that is not fixed is 0.
    sample_count: int
    model = MODEL
    output = OUTPUT  # For the file that the device loads.

    def samples(self) -> list[dict[str, Any]]:
        import numpy as np

        with np.load(SAMPLES) as arrays:
            return [
                {name: arrays[f"{sample}_{index}"] for index, name in enumerate(self.inputs)}
                for sample in range(self.sample_count)
            ]

    def log(self) -> str:
        """All that the tool has printed so far."""
        return Path(LOG).read_text(errors="replace")

    def record(self, **findings: object) -> None:
        """They are kept even if the next call into the tool aborts."""
        with open(FINDINGS, "a") as file:
            print(json.dumps(findings), file=file)


def _carry_out(driver: dict[str, Any], folder: str, job: Job) -> None:
    os.chdir(folder)
    os.environ["TMPDIR"] = tempfile.tempdir = folder
    log = os.open(LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(descriptor, stream)  # The tools print from native code too.
    built = driver["build"](job)
    if not os.path.isfile(OUTPUT):
        raise RuntimeError("the tool wrote no model")
    job.record(builds=True)
    if job.simulate and "simulate" in driver:
        import numpy as np

        job.sample_count = min(job.sample_count, SIMULATED_SAMPLES)
        results = enumerate(driver["simulate"](job, built))
        np.savez(SIMULATED, **{f"{sample}_{index}": y for sample, ys in results for index, y in enumerate(ys)})


def _run(driver: dict[str, Any], folder: str, job: Job, seconds: float) -> int | None:
    """The job's exit status, or None if it was stopped. Whatever programs it started end with it."""
    if not (child := os.fork()):
        status = 1
        try:
            os.setpgid(0, 0)
            signal.alarm(2 * int(seconds + 1))  # In case this process's parent is killed. It ends native code too.
            _carry_out(driver, folder, job)
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    with suppress(OSError):  # Either process may get there first.
        os.setpgid(child, child)
    deadline, ended = time.monotonic() + seconds, 0
    # During a job, stdin is readable only at its end: convlower was interrupted, or killed.
    while not ended and time.monotonic() < deadline and not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
        ended, status = os.waitpid(child, os.WNOHANG)
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    if ended:
        return os.waitstatus_to_exitcode(status)
    os.waitpid(child, 0)
    return None


def serve(driver_file: str, package: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    # As if the environment were active, since the tools start programs that they installed.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    driver = runpy.run_path(driver_file)
    print(json.dumps({"version": version(package)}), file=answers)
    for line in sys.stdin:
        if request := json.loads(line):
            status = _run(driver, request["folder"], Job(**request["job"]), request["seconds"])
            print(json.dumps({"status": status}), file=answers)
        else:
            driver["start"]()
            print("{}", file=answers)


if __name__ == "__main__":
    serve(*sys.argv[1:])
    os._exit(0)  # Unloading a tool takes longer than a small build.
