import subprocess
import sys

import pytest

from convlower.errors import ProfileError
from convlower.profile import builtin_names, builtin_text, load_target


@pytest.mark.parametrize("name", builtin_names())
def test_a_printed_built_in_loads_the_same_from_a_file(load, name):
    # As a file, it also has its operators checked against ONNX's.
    assert load(builtin_text(name)) == load_target(name)


@pytest.mark.parametrize("name", builtin_names())
def test_a_built_in_says_what_it_rests_on_and_takes_float_models(name):
    target = load_target(name)
    assert target.name == target.file_name == name
    assert target.description
    assert target.evidence == "example" or (target.evidence and target.sources and target.sdk_version)
    assert target.dtypes is None


def test_unknown_name():
    with pytest.raises(ProfileError, match="did you mean 'ethos-u55'"):
        builtin_text("ethos")


def test_built_ins_load_without_onnx():
    script = "import sys, convlower.profile as p; list(map(p.load_target, p.builtin_names())); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "convlower.profile" in modules
    assert "onnx" not in modules
