from pathlib import Path

import pytest

from convlower.errors import ProfileError
from convlower.profile import load_target


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Save text or bytes as device.yaml in an empty working folder, and load it."""
    monkeypatch.chdir(tmp_path)

    def load(content):
        Path("device.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_target("device.yaml")

    return load


@pytest.fixture
def refusal(load):
    """The message with which a profile is refused."""

    def refusal(content):
        with pytest.raises(ProfileError) as error:
            load(content)
        return str(error.value)

    return refusal
