"""Kendryte's nncase, which always quantizes to 8 bits. Placement comes from the IR that it dumps after fusion."""
# mypy: disable-error-code="import-not-found"

from __future__ import annotations

import os
import re
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convlower.vendors.drivers.worker import Job

_DUMP = Path("dump")


def start() -> None:
    if subprocess.run([sys.executable, "-c", "import nncase"]).returncode:  # Its .NET runtime would not survive a fork.
        sys.exit("it cannot be imported")
    os.environ["PATH"] += os.pathsep + sysconfig.get_path("purelib")  # The simulator's executable is installed there.


def build(job: Job) -> bytes:
    import nncase

    options = nncase.CompileOptions()
    options.target, options.dump_ir, options.dump_dir = job.platform, True, str(_DUMP)
    compiler = nncase.Compiler(options)
    compiler.import_onnx(Path(job.model).read_bytes(), nncase.ImportOptions())
    samples, calibration = job.samples(), nncase.PTQTensorOptions()
    calibration.samples_count = len(samples)
    calibration.set_tensor_data([[each[name] for each in samples] for name in job.inputs])
    compiler.use_ptq(calibration)
    compiler.compile()
    kmodel: bytes = compiler.gencode_tobytes()
    Path(job.output).write_bytes(kmodel)
    main = next(_DUMP.glob("*AfterQuantPass/*_Fusion/main/End_main.il")).read_text()
    job.record(cpu_ops=cpu_ops(main), weight_bytes=len(kmodel), milliseconds=_milliseconds())
    return kmodel


def simulate(job: Job, kmodel: bytes) -> list[Any]:
    import nncase

    simulator, results = nncase.Simulator(), []
    simulator.load_model(kmodel)
    for sample in job.samples():
        for index, array in enumerate(sample.values()):
            simulator.set_input_tensor(index, nncase.RuntimeTensor.from_numpy(array))
        simulator.run()
        results.append([simulator.get_output_tensor(index).to_numpy() for index in range(simulator.outputs_size)])
    return results


def cpu_ops(main: str) -> Counter[str]:
    """A call to a `%Tile...` fusion runs on the NPU, and a call by name on the CPU. GetItem only picks a result."""
    return Counter(re.findall(r"^  %\d+ = (?!GetItem)(\w+)\(", main, re.M))


def _milliseconds() -> float | None:
    """The compiler leaves its roofline estimate as a script, unless nothing is on the NPU."""
    for script in _DUMP.glob("*AfterQuantPass/*/estimate_fps.py"):
        done = subprocess.run([sys.executable, script.name], cwd=script.parent, text=True, stdout=subprocess.PIPE)
        if found := re.search(r"Estimate Exec Time: ([\d.]+)", done.stdout):
            return float(found[1])
    return None
