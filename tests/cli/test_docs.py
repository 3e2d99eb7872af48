import re
from pathlib import Path

import onnx
import pytest
import yaml
from cli.cli_samples import video

from convlower.cli import main

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_every_command_and_option_is_in_the_manual():
    manual = (DOCS / "commands.md").read_text(encoding="utf-8")
    for name, command in main.commands.items():
        assert f"convlower {name}" in manual
        for option in (each.opts[-1] for each in command.params if each.param_type_name == "option"):
            assert re.search(rf"{option}\b", manual), option


@pytest.fixture
def run_all(run):
    onnx.save(video(), "model.onnx")

    def run_all(script):
        lines = re.findall(r"^convlower (.*?)(?: > (\S+))?(?: +#.*)?$", script, re.MULTILINE)
        for line, redirected in lines:
            shown = run(line).stdout
            if redirected:
                Path(redirected).write_text(shown)
        return len(lines)

    return run_all


def test_the_manuals_examples_run(run_all):
    assert run_all("".join(blocks("commands.md", "sh"))) >= 7


def test_the_ci_snippets_run_and_keep_the_files_they_name(run, run_all):
    Path("npu.yaml").write_text(run("targets npu").stdout)
    github, gitlab = map(yaml.safe_load, blocks("ci.md", "yaml"))
    steps, job = github["jobs"]["compile"]["steps"], gitlab["compile"]
    for script, kept in [
        ([step.get("run", "") for step in steps], steps[-1]["with"]["path"].split()),
        (job["script"], job["artifacts"]["paths"]),
    ]:
        assert run_all("\n".join(script)) == 1
        assert kept
        for name in kept:
            Path(name).unlink()


def test_the_help_of_compile_lists_each_option_once_under_its_job(run):
    shown = run("compile --help").stdout
    options = [each.opts[-1] for each in main.commands["compile"].params if each.param_type_name == "option"]
    assert sorted(re.findall(r"^  (?:-\w, )?(--[\w-]+)", shown, re.MULTILINE)) == sorted([*options, "--help"])
    assert re.search(r"\nSplit between NPU and host:\n  --split .*\n  --cut-at ", shown)
