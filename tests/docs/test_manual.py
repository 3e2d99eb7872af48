"""The manual's examples run, its links resolve, and its lists are whole."""

import inspect
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli.cli_samples import noise, video
from cli.test_docs import DOCS, blocks
from lowering.test_onnx_cases import DISPUTED, WITH_INDICES
from support.harness import lowered, ops
from support.targets import target

import convlower
from convlower import rules
from convlower.passes import PASSES
from convlower.profile import json_schema
from convlower.rules import OperatorPass, WindowPass

ROOT = DOCS.parent
PAGES = [*ROOT.glob("*.md"), *DOCS.glob("*.md"), ROOT / "models/README.md", ROOT / "benchmarks/vendor/README.md"]


def text(page):
    return (DOCS / page).read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", text(page), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", prose(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def run_python(page):
    """The page's blocks as one program; gives its names."""
    code = "\n".join(blocks(page, "python"))
    exec(compile(f"from collections.abc import Iterator\n{code}", page, "exec"), names := {})
    return names


@pytest.fixture
def samples():
    onnx.save(video(), "model.onnx")
    np.savez("data.npz", **{"conv.in": noise(2, 1, 4, 3, 8, 8)})


def test_the_verifying_example_runs(samples, run_all):
    script = "".join(blocks("verification.md", "sh"))
    assert run_all(script) == len(script.splitlines()) > 0


def test_the_api_examples_run(samples, capsys):
    run_python("api.md")
    assert re.fullmatch(r"\d+\n", capsys.readouterr().out)
    assert convlower.check("model.npu.onnx", "npu") == []


def test_the_example_of_the_stages_runs(samples, capsys):
    run_python("architecture.md")
    assert re.search(r"in all: \d+ nodes.*\n$", capsys.readouterr().out)


def test_the_operator_pass_of_the_manual_works(monkeypatch):
    own = run_python("passes.md")["tanh_by_sigmoid"]
    passes = (own, *rules.installed_passes())
    monkeypatch.setattr(rules, "installed_passes", lambda: passes)
    assert "Tanh" not in ops(lowered(video(activation="Tanh"), target(ops={"Tanh": False}), tolerance=1e-4).model)
    assert "Sigmoid" not in ops(lowered(video(activation="Tanh"), "npu", tolerance=1e-4).model)


def test_the_manual_quotes_the_example_package_truly():
    example = ROOT / "examples/vendor_pass"
    assert blocks("passes.md", "python")[1] in (example / "wide_chip_passes.py").read_text()
    assert blocks("passes.md", "toml")[0] in (example / "pyproject.toml").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        assert not anchor or anchor in anchors(linked), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in text("../README.md")] == []


def test_every_built_in_pass_has_its_entry():
    manual = text("rewrites.md")
    for each in PASSES:
        function = getattr(each, {WindowPass: "propose", OperatorPass: "lower"}.get(type(each), "edit"))
        assert f"(../{Path(*function.__module__.split('.')[1:]).as_posix()}.py)" in manual
        assert isinstance(each, OperatorPass) or re.search(rf"\b{function.__name__}\b", manual), function.__name__


def test_every_public_name_and_option_is_in_the_manual():
    options = list(inspect.signature(convlower.compile).parameters)[2:]
    assert [name for name in (*convlower.__all__, *options) if not re.search(rf"`{name}\b", text("api.md"))] == []


def test_every_key_of_a_profile_is_in_the_manual():
    schema = json_schema()
    fitted = {"Timing", "OpRate", "Prices", "Tile"}  # A script writes these.
    sections = [schema, *(section for name, section in schema["$defs"].items() if name not in fitted)]
    keys = [key for section in sections for key in section.get("properties", ())]
    assert [key for key in keys if f"`{key}`" not in text("profiles.md")] == []


def test_the_excluded_onnx_cases_are_those_named():
    assert re.findall(r"`(test_\w+)`", text("verification.md")) == WITH_INDICES + DISPUTED


def test_the_changelog_has_this_version():
    assert f"## {convlower.__version__}\n" in text("../CHANGELOG.md")
