"""The JSON Schema, and the page made from it."""

import re
import runpy
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from convlower.profile import builtin_names, builtin_text, json_schema

DOCS = Path(__file__).parents[2] / "docs"
FIXTURES = [path.read_text() for path in sorted(Path(__file__).parent.glob("format_1*.yaml"))]
SCHEMA = json_schema()
EDITOR = Draft202012Validator(SCHEMA)


def test_the_generated_files_are_current():
    for name, text in runpy.run_path(str(DOCS / "generate_profiles.py"))["render"]().items():
        assert (DOCS / name).read_text(encoding="utf-8") == text, "run `python docs/generate_profiles.py`"


def test_the_examples_on_the_page_load(load):
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / "profiles.md").read_text(encoding="utf-8"), re.DOTALL)
    assert [load(example).name for example in examples] == ["device", "device", "device"]


def test_every_key_is_described_and_in_the_fixture():
    Draft202012Validator.check_schema(SCHEMA)
    for section in (SCHEMA, *SCHEMA["$defs"].values()):
        for key, value in section.get("properties", {}).items():
            assert value["description"]
            assert re.search(rf"(?<!\w){re.escape(key)}:", "".join(FIXTURES)), key


def test_an_editor_accepts_good_profiles():
    for text in (*FIXTURES, "extends: npu\narray: {zero_skip: true}", *map(builtin_text, builtin_names())):
        assert not list(EDITOR.iter_errors(yaml.safe_load(text)))


@pytest.mark.parametrize(
    "text",
    [
        "conv: {kernel: 3}",
        "conv: {kernel: []}",
        "conv: [{kernal: [3]}]",
        "conv: {require: [square]}",
        "average_pool: null",
        "array: {zero_skip: true}",
        "array: {input_lanes: 0, output_lanes: 8}",
        "memory: {input_bytes: 512 KB}",
        "ops: {Relu: {step: [1]}}",
        "ops: {Pad: {modes: [linear]}}",
        "format: 2",
    ],
)
def test_an_editor_marks_what_the_loader_refuses(refusal, text):
    assert refusal(text)
    assert not EDITOR.is_valid(yaml.safe_load(text))
