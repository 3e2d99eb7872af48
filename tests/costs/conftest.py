import pytest
from support.targets import target

FREE_TO_MOVE = {"cycles": {"read": 0.01}}


@pytest.fixture
def timed():
    """A 32x16 array that takes a cycle for each pass of a Conv, and little for anything else."""

    def make(*rates, error=0, tensor=None, sections=None, **timing):
        conv = {"ops": ["Conv", "ConvTranspose"], "cycles": {"compute": 1}}
        return target(
            array={"input_lanes": 32, "output_lanes": 16, "depthwise": "channels"},
            cost={"node_penalty": 0, "error": error, "stacked_channels": 8},
            timing={"tile": {"channels": 8}, "rates": [*rates, conv, FREE_TO_MOVE]} | timing,
            conv_transpose={},
            tensor=tensor or {"rank": {"max": 4}},
            **sections or {},
        )

    return make
