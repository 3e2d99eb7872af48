"""A step goes before the vendor's compiler like any model."""

from streaming.steps import assert_streams, looking_ahead

import convlower


def test_a_step_is_judged_and_built():
    result = convlower.compile(looking_ahead(), "fake.yaml", stream="x:2", split=True, build="step.bin")
    assert result.report.vendor.result.builds and result.report.stream.verification.passed and result.builds
    result.save("step")
    assert_streams(looking_ahead(), "step", [9])
