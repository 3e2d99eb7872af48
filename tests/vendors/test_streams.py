"""A step goes before the vendor's compiler like any model."""

import pytest
from streaming.steps import assert_streams, looking_ahead

import convlower


@pytest.mark.parametrize("split", [False, True])
def test_a_step_is_judged_and_built(split):
    result = convlower.compile(looking_ahead(), "fake.yaml", stream="x:2", split=split, build="step.bin")
    assert result.report.vendor.result.builds and result.report.stream.verification.passed and result.builds
    result.save("step")
    assert_streams(looking_ahead(), "step", [9])
