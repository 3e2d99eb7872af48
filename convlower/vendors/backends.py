"""The back ends: what each tool is, whose licence it is under, and how it is installed.

A package offers another through the entry-point group `convlower.vendors`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from math import inf
from pathlib import Path

from convlower.errors import InputError

DRIVERS = Path(__file__).with_name("drivers")


@dataclass(frozen=True)
class Backend:
    name: str  # As a profile's `vendor` gives it.
    package: str  # The tool's distribution. Its version is the tool's.
    description: str
    driver: Path  # Runs in the tool's environment. drivers/worker.py says what it must define.
    licence: str
    installs: tuple[tuple[str, ...], ...] = ()  # The arguments of each `pip install`.
    pythons: tuple[str, ...] = ("3.11", "3.12")  # The versions that those packages exist for.
    needs: str = ""  # What pip cannot install.
    reads_scales: bool = True  # Whether it takes a quantized model's own scales. If not, it calibrates again.
    bytes_per_cycle: float = inf  # For the traffic that the tool reports and gives no cycles.


RKNN = Backend(
    name="rknn",
    package="rknn-toolkit2",
    description="Rockchip's NPUs",
    driver=DRIVERS / "rknn_driver.py",
    licence="Rockchip's RKNN SDK License, which is proprietary and binds you once you download the toolkit: "
    "https://github.com/airockchip/rknn-toolkit2/blob/master/LICENSE",
    installs=(
        ("torch==2.13.0", "numpy==1.26.4", "protobuf==4.25.4", "onnx==1.18.0", "onnxruntime==1.26.0", "setuptools<81",
         "psutil", "ruamel.yaml", "scipy", "tqdm", "opencv-python-headless", "fast-histogram"),
        ("--no-deps", "rknn-toolkit2==2.5.0"),  # For ONNX it only imports torch, so its cap on that can be passed.
    ),
    bytes_per_cycle=23.6,  # As its layer table has it for the convolutions of an RK3588.
)  # fmt: skip
QNN = Backend(
    name="qnn",
    package="onnxruntime-qnn",
    description="Qualcomm's Hexagon",
    driver=DRIVERS / "qnn_driver.py",
    licence="Qualcomm's licence for its libraries, which is proprietary and is installed with them as "
    "Qualcomm_LICENSE.pdf, and the MIT licence for the rest: https://github.com/onnxruntime/onnxruntime-qnn",
    installs=(("onnxruntime==1.32.0", "onnxruntime-qnn==2.7.0", "onnx"),),
)
VELA = Backend(
    name="vela",
    package="ethos-u-vela",
    description="Arm's Ethos-U, through onnx2tf",
    driver=DRIVERS / "vela_driver.py",
    licence="the Apache License 2.0 for Arm's Vela and for TensorFlow, and the MIT licence for onnx2tf",
    installs=(("ethos-u-vela==5.2.0", "onnx2tf[tensorflow]==2.6.9"),),
    pythons=("3.12",),
    reads_scales=False,
)
NNCASE = Backend(
    name="nncase",
    package="nncase",
    description="Kendryte's K230",
    driver=DRIVERS / "nncase_driver.py",
    licence="the Apache License 2.0 for Canaan's nncase and nncase-kpu",
    installs=(("nncase==2.11.0", "nncase-kpu==2.11.0", "onnxruntime", "pandas", "bokeh"),),
    needs="the .NET 7 runtime, with DOTNET_ROOT set to its folder",
    reads_scales=False,
)


@cache
def installed_backends() -> dict[str, Backend]:
    """By name. Another package's back end takes the place of a built-in one of its name."""
    from importlib.metadata import entry_points

    found = [RKNN, QNN, VELA, NNCASE]
    for entry in sorted(entry_points(group="convlower.vendors"), key=lambda each: each.name):
        try:
            found.append(entry.load())
        except Exception as error:
            raise InputError(f"cannot load the back end {entry.value}: {error}") from error
        if not isinstance(found[-1], Backend):
            raise InputError(f"{entry.value} is not a convlower back end")
    return {each.name: each for each in found}


def backend_named(name: str) -> Backend:
    backends = installed_backends()
    if name not in backends:
        raise InputError(f"there is no back end called {name!r}; there are {', '.join(backends)}")
    return backends[name]
