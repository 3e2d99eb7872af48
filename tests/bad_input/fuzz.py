"""Compile the mutants of a range of seeds, each in a capped process of its own, and print every fault.

cd tests && python -m bad_input.fuzz FIRST COUNT
"""

import faulthandler
import json
import os
import resource
import signal
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import onnxruntime  # noqa: F401  Loaded once here, and not in each child.
from bad_input.mutations import mutant
from click.testing import CliRunner

import convlower
from convlower.cli import main, summary  # noqa: F401
from convlower.rules import installed_passes

MEMORY_CAP = 6 << 30
HANG_SECONDS = 30
FAULT = 99


def compiled(seed):
    """The exit status, once all that must hold of it has been asserted."""
    for name, content in zip(("m.onnx", "t.yaml"), mutant(seed), strict=True):
        Path(name).write_bytes(content)
    options = ["", "--html r.html", "--pack w.clw", "--allow-violations", "-v"][seed % 5]
    result = CliRunner().invoke(main, f"compile m.onnx -t t.yaml -o out.onnx --report r.json {options}")
    assert result.exit_code in range(4) and "out of memory" not in result.stderr, result.stderr
    assert Path("out.onnx").exists() == (result.exit_code == 0)
    if result.exit_code:
        assert result.stderr.startswith("error: "), result.stderr
    else:
        assert result.stderr == "", result.stderr
        report = json.loads(Path("r.json").read_bytes())
        assert report["verification"]["passed"]
        assert convlower.verify("m.onnx", "out.onnx").passed
        assert len(convlower.check("out.onnx", "t.yaml")) == len(report["violations"])
    return result.exit_code


def isolated(seed):
    with tempfile.TemporaryDirectory() as folder:
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os.chdir(folder)
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        faulthandler.enable()
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(HANG_SECONDS)
        try:
            os._exit(compiled(seed))
        except BaseException:
            traceback.print_exc()
            os._exit(FAULT)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    installed_passes()
    mutant(0), convlower.compile, convlower.load_target("npu")  # Fills caches for the children.
    statuses = Counter()
    for seed in range(first, first + count):
        statuses[status := isolated(seed)] += 1
        if status not in range(4):
            print(f"seed {seed} ended with {status}", file=sys.stderr, flush=True)
    print(json.dumps(statuses))
