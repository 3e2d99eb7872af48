"""Putting models before a vendor's compiler.

with Judge(target.vendor) as judge:
    verdict = judge.verdict("model.onnx")
"""

from __future__ import annotations

import hashlib
import json
import re
import signal
import textwrap
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from convlower.errors import InputError
from convlower.onnx_io.reading import read_graph, true_inputs
from convlower.onnx_io.stored import ModelLike, StoredModel, load_model
from convlower.profile.schema import Vendor
from convlower.support.files import StrPath
from convlower.vendors.backends import backend_named
from convlower.vendors.drivers import worker
from convlower.vendors.environments import cache_folder, python_for
from convlower.vendors.memory import Memory
from convlower.vendors.process import ToolProcess, read_log
from convlower.vendors.simulation import compared
from convlower.vendors.verdict import VendorLayer, Verdict
from convlower.verification.feeds import Feed, noise_feeds, spread_over_ranges

_SECONDS = 600
_ERROR_LENGTH = 300
_FAULTS_OF_THE_MACHINE = ("MemoryError", "bad_alloc", "No space left on device")


class Judge:
    """One process takes all the models, so the tool is loaded once. Verdicts are remembered by the model's content."""

    def __init__(self, vendor: Vendor, python: StrPath | None = None) -> None:
        self.vendor, self.backend = vendor, backend_named(vendor.name)
        self.memory = Memory(cache_folder() / "verdicts")
        self._process = ToolProcess(self.backend, python_for(self.backend, python))
        self.version = self._process.version
        self._driver = self.backend.driver.read_bytes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.close()

    def calibrates(self, model: StoredModel) -> bool:
        """Whether the tool has to find 8-bit scales for the model."""
        has_scales = any(node.op_type == "DequantizeLinear" for node in model.skeleton.graph.node)
        return not self.backend.reads_scales or (self.vendor.quantize and not has_scales)

    def verdict(
        self,
        model: ModelLike | StoredModel,
        feeds: Sequence[Feed] = (),
        *,
        simulate: bool = False,
        seconds: float = _SECONDS,
    ) -> Verdict:
        """`feeds` are what the tool calibrates and simulates on. The default is one sample of seeded noise."""
        model = load_model(model)
        key = self._key(model, feeds, simulate)
        return self._costed(self.memory.recall(key, seconds) or self._ask(key, model, feeds, simulate, seconds)[0])

    def build(
        self, model: StoredModel, feeds: Sequence[Feed] = (), *, simulate: bool = False, seconds: float = _SECONDS
    ) -> tuple[Verdict, bytes]:
        """A fresh verdict, and the file that the device loads."""
        verdict, built = self._ask(self._key(model, feeds, simulate), model, feeds, simulate, seconds)
        return self._costed(verdict), built

    def _costed(self, verdict: Verdict) -> Verdict:
        if verdict.cycles is None:
            return replace(verdict, cost=verdict.milliseconds)
        moving = round((verdict.uncosted_bytes or 0) / self.backend.bytes_per_cycle)
        return replace(verdict, cost=verdict.cycles + moving)

    def _key(self, model: StoredModel, feeds: Sequence[Feed], simulate: bool) -> str:
        calibrates = self.calibrates(model)
        asked = self.backend.package, self.version, self.vendor.platform, calibrates, simulate
        digest = hashlib.sha256(f"{asked}{fingerprint(model)}".encode() + self._driver)
        for feed in feeds if calibrates or simulate else ():
            for name in sorted(feed):
                digest.update(feed[name].tobytes())
        return digest.hexdigest()[:32]

    def _ask(
        self, key: str, model: StoredModel, feeds: Sequence[Feed], simulate: bool, seconds: float
    ) -> tuple[Verdict, bytes]:
        if not feeds and (simulate or self.calibrates(model)):
            graph = read_graph(model)
            feeds = [spread_over_ranges(next(noise_feeds(graph.inputs)), graph)]
        with TemporaryDirectory(dir=self._process.scratch, ignore_cleanup_errors=True) as name:
            folder = Path(name)
            job = self._prepare(folder, model, feeds, simulate)
            self._process.load()
            start = time.monotonic()
            status = self._process.run(folder, job, seconds)
            taken, log = seconds if status is None else time.monotonic() - start, read_log(folder / worker.LOG)
            verdict = replace(_findings(folder), timed_out=status is None, seconds=taken, log=f"{key}.log")
            if not verdict.builds:
                error = ": ".join(filter(None, [verdict.error, _failure(status, log, seconds)]))
                verdict = replace(verdict, error=error)
            elif simulate and status != 0:
                verdict = replace(verdict, simulator_error=_failure(status, log, seconds))
            elif simulate and not (folder / worker.SIMULATED).exists():
                verdict = replace(verdict, simulator_error="the tool has no simulator")
            elif simulate:
                # The tool takes an input that has a default as that constant.
                simulated = [{name: feed[name] for name in job.inputs} for feed in feeds[: worker.SIMULATED_SAMPLES]]
                verdict = compared(verdict, model, simulated, folder / worker.SIMULATED)
            # The system kills a process when memory runs out. That says nothing of the model.
            is_chance = status == -signal.SIGKILL or any(words in log for words in _FAULTS_OF_THE_MACHINE)
            self.memory.keep(key, None if is_chance else verdict, log)
            return verdict, (folder / worker.OUTPUT).read_bytes() if verdict.builds else b""

    def _prepare(self, folder: Path, model: StoredModel, feeds: Sequence[Feed], simulate: bool) -> worker.Job:
        inputs = [each.name for each in true_inputs(model)]
        outputs = {
            each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim]
            for each in model.skeleton.graph.output
        }
        arrays: dict[str, Any] = {
            f"{sample}_{index}": feed[name] for sample, feed in enumerate(feeds) for index, name in enumerate(inputs)
        }
        model.save(folder / worker.MODEL)
        try:
            np.savez(folder / worker.SAMPLES, **arrays)
        except OSError as error:
            raise InputError(f"cannot write the samples to {folder}: {error.strerror}") from error
        return worker.Job(self.vendor.platform, self.calibrates(model), simulate, inputs, outputs, len(feeds))


def fingerprint(model: StoredModel) -> str:
    """Equal for two models that differ at most in their metadata."""
    skeleton = model.fork().skeleton
    skeleton.ClearField("metadata_props")
    digest = hashlib.sha256(skeleton.SerializeToString(deterministic=True))
    for name in sorted(model.weights):
        digest.update(model.weights[name].tobytes())
    return digest.hexdigest()


def _findings(folder: Path) -> Verdict:
    found: dict[str, Any] = {}
    if (file := folder / worker.FINDINGS).exists():
        for line in file.read_text().split("\n")[:-1]:  # A line that a crash cut short has no end.
            found |= json.loads(line)
    found["layers"] = [VendorLayer(**each) for each in found.get("layers", ())]
    return Verdict(**found)


def _failure(status: int | None, log: str, seconds: float) -> str:
    """The first error in the log, since later ones only wrap it."""
    if status is None:
        return f"no answer in {round(seconds, 1):,g} s"
    if error := re.search(r"(?:\w*(?:Error|Exception)|\.Fail): (?!Traceback)\S.*", log):
        # A bare IndexError says little. The function that raised it is named after the tool's rule.
        functions = re.findall(r'^  File ".*, in (?:\w+\.)*(\w+)$', log[: error.start()], re.MULTILINE)
        message = textwrap.shorten(error[0].lstrip("."), _ERROR_LENGTH, placeholder=" ...")
        return f"{message} (in {functions[-1]})" if functions else message
    return f"it aborts ({signal.strsignal(-status)})" if status < 0 else f"it exits with status {status}"
