"""CONVLOWER_MUTATIONS=5000 makes this the long run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from bad_input.originals import ORIGINALS

import convlower

COUNT = int(os.environ.get("CONVLOWER_MUTATIONS", 60))


@pytest.mark.parametrize("original", ORIGINALS)
def test_the_originals_compile(original):
    assert convlower.compile(original(), "npu").report.verification.passed


def test_no_mutant_crashes_hangs_or_is_saved_unverified():
    command = [sys.executable, "-m", "bad_input.fuzz", "0", str(COUNT)]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True)
    statuses = json.loads(result.stdout)
    assert {"0", "2"} <= statuses.keys() <= {"0", "1", "2", "3"}, result.stderr
    assert sum(statuses.values()) == COUNT
