import json
import sys
from pathlib import Path

import pytest
from cli.conftest import folder, run  # noqa: F401

from convlower.vendors import Backend, installed_backends

FAKE = Backend(
    name="fake",
    package="onnx",
    description="tests",
    driver=Path(__file__).with_name("fake_driver.py"),
    licence="the Fake Licence",
    bytes_per_cycle=4,
)


@pytest.fixture(autouse=True)
def tool(folder, monkeypatch):  # noqa: F811
    """Sets the fake tool's rules. The profiles fake.yaml and fake8.yaml name it."""
    if sys.platform == "win32":
        pytest.skip("vendors' tools run in forks")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin.
    monkeypatch.setenv("FAKE_JOURNAL", str(folder / "journal"))
    monkeypatch.setitem(installed_backends(), "fake", FAKE)
    Path("journal").touch()
    Path("fake.yaml").write_text("extends: npu\nname: fake\nvendor: {name: fake, platform: chip}\n")
    Path("fake8.yaml").write_text("extends: fake.yaml\nvendor: {name: fake, platform: chip, quantize: true}\n")

    def tool(**rules):
        monkeypatch.setenv("FAKE_TOOL", json.dumps(rules))

    tool()
    return tool


@pytest.fixture
def journal(folder):  # noqa: F811
    """What the tool was asked to build so far."""
    return lambda: list(map(json.loads, (folder / "journal").read_text().splitlines()))
