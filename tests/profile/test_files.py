"""Profiles as people save them, and files that are no profile."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from convlower.errors import ProfileError
from convlower.profile import Limit, Target, builtin_text, load_target
from convlower.profile.document import MAX_BYTES

NPU = builtin_text("npu")
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(NPU.encode("utf-8-sig"), id="bom"),
        pytest.param(NPU.replace("\n", "\r\n"), id="crlf"),
        pytest.param(("\ufeff" + NPU.replace("\n", "\r\n")).encode("utf-16-le"), id="utf-16-le"),
        pytest.param(("\ufeff" + NPU).encode("utf-16-be"), id="utf-16-be"),
        pytest.param(f"---\n{NPU}---\n", id="document-marks"),
        pytest.param(f"\n```yaml\n{NPU}```\n\n", id="fence"),
        pytest.param(f"~~~\n{NPU}~~~".replace("\n", "\r\n").encode("utf-16"), id="fence-from-windows"),
        pytest.param(NPU.replace(" ", "\u00a0"), id="no-break-spaces"),
        pytest.param(NPU.replace(": ", ":\u202f"), id="narrow-spaces"),
        pytest.param(NPU.replace("\n  ", "\n\t"), id="tabs"),
        pytest.param(NPU.replace("\n  stride", "\n\tstride"), id="some-tabs"),
        pytest.param(NPU.replace(": ", ":\t").replace("\n\n", "\n\t\n"), id="tabs-between"),
        pytest.param(json.dumps(yaml.safe_load(NPU), separators=(",", ":")), id="json"),
        pytest.param(json.dumps(yaml.safe_load(NPU), indent="\t"), id="json-with-tabs"),
    ],
)
def test_saved_forms_load_the_same(load, content):
    assert load(content) == load_target("npu")


@pytest.mark.parametrize("rule", ["\t- kernel: [1]\n\t\tpad: [0]", "-\tkernel: [1]\n\tpad: [0]"])
def test_tabs_in_a_list_of_rules(load, rule):
    assert load(f"conv:\n{rule}") == load("conv: {kernel: [1], pad: [0]}")


def test_a_fence_or_a_tab_inside_text_is_text(load):
    assert load("description: |\n  ```\n  \ta\n  ```\n").description == "```\n\ta\n```\n"


def test_an_anchor_may_be_given_again(load):
    target = load("conv: &a {kernel: [1]}\npool: &a {kernel: [2]}\ndepthwise: *a")
    assert target.depthwise == target.pool != target.conv


def test_own_keys_and_earlier_merges_win(load):
    target = load(
        "conv: &a {kernel: [1], stride: [1]}\n"
        "pool: &b {kernel: [2], pad: [2]}\n"
        "depthwise: {stride: [3], <<: [*a, *b]}\n"
    )
    (rule,) = target.depthwise
    assert (rule.kernel, rule.stride, rule.pad) == (Limit((1,)), Limit((3,)), Limit((2,)))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is empty"),
        ("# only a comment\n---\n", "is empty"),
        ("- conv\n", "a profile is a mapping"),
        ("conv:\n  kernel: [1]\n  kernel: [3]\n", "line 3: conv.kernel: repeated key; it is first given on line 2"),
        ('{"name": "a", "name": "b"}', "name: repeated key"),
        ("name: a\n---\nname: b\n", "line 3: a second document"),
        ("ops:\n  Pad:\n    axis: [1]\n\thost: true\n", "line 4: the meaning depends on how wide a tab is"),
        ("conv:\n   kernel: [1]\n\tpad: [0]\n", "not tabs"),
        ("conv:\n\tpad: [0]\n\tpad: [1]\n", "line 3: conv.pad: repeated key"),
        ("```yaml\nname: a\n", "line 1: a Markdown code fence"),
        ("Here it is:\n```yaml\nname: a\n```\n", "line 2: a Markdown code fence"),
        ("```yaml\nname: a\n```\nopset: [11]\n", "line 1: a Markdown code fence"),
        ("```yaml\nname: a\nopset: 3\n```", "line 3: opset: "),
        ("conv:\r\tpad: [0]\r\tpad: [1]\r", "line 3: conv.pad: repeated key"),
        ("ops:\n  Div: {npu_if: {\u201cinput[1].constant\u201d: true}}\n", "this line has curly quotes"),
        ("name: a\x07b\n", "control characters"),
        ("opset: [1\nname: a\n", "from line 1"),
        ("name: !custom a\n", "no tags"),
        ("conv: *rule\n", "line 1: not valid YAML: found undefined alias"),
        ("conv: &rule [*rule]\n", "nested more than 32"),
        ("conv: {<<: 3}\n", "merges a mapping"),
        ("[a]: 1\n", "a key must be"),
        ("opset: {max:19}\n", "a space after the colon"),
        ("name: café\n".encode("latin-1"), "not UTF-8 or UTF-16 text"),
        pytest.param("#" * (MAX_BYTES + 1), "the limit is 256 KiB", id="large"),
        pytest.param("conv: " + "[" * 33 + "]" * 33, "nested more than 32", id="deep"),
        pytest.param("- " * 100_000, "nested more than 32", id="deeper-than-the-stack"),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)),
            "nested more than 32",
            id="deep-by-aliases",
        ),
        pytest.param(ALIAS_BOMB, "aliases expand", id="many-aliases"),
        pytest.param(f"sources: [&a {'x' * 100_000}, *a, *a]", "aliases expand", id="long-aliases"),
    ],
)
def test_refusals(refusal, content, expected):
    message = refusal(content)
    assert message.startswith("device.yaml")
    assert expected in message


def test_a_file_at_the_size_limit_loads(load):
    assert load(NPU.ljust(MAX_BYTES, "#")) == load_target("npu")


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_refusals_fit_in_little_memory(tmp_path):
    (tmp_path / "aliases.yaml").write_text(ALIAS_BOMB)
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(2**30)
    script = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
from convlower.errors import ProfileError
from convlower.profile import load_target
for name in "aliases.yaml", "huge.yaml":
    try:
        load_target(name)
    except ProfileError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    aliases, huge = run.stdout.splitlines()
    assert "aliases expand" in aliases
    assert "too large" in huge


def test_mutations_load_or_are_refused(load):
    clean = Path(__file__).with_name("format_1.yaml").read_bytes()
    pieces = [*clean.split(), b"", b"\n", b"\t", b"\xff", b"\0", b"-", b"~", b"[]", b"{}", b"? ", b"!", b'"', b"0"]
    rng = random.Random(0)
    outcomes = set()
    for _ in range(500):
        start = rng.randrange(len(clean))
        try:
            outcomes.add(type(load(clean[:start] + rng.choice(pieces) + clean[start + rng.randrange(12) :])))
        except ProfileError:
            outcomes.add(ProfileError)
    assert outcomes == {Target, ProfileError}


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("npu.yaml", "`convlower targets npu > npu.yaml`"),
        ("k230.yml", "`convlower targets k230 > k230.yml`"),
        ("mine.yaml", "`convlower targets npu > mine.yaml`"),
        ("rk3589", "did you mean 'rk3588'?"),
        (Path("npu"), "`convlower targets npu > npu`"),
        (".", "cannot read"),
        ("a\0b", "not a possible file name"),
    ],
)
def test_a_missing_file_never_becomes_a_built_in(tmp_path, monkeypatch, target, expected):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ProfileError) as error:
        load_target(target)
    assert expected in str(error.value)


def test_a_target_is_returned_as_it_is():
    target = Target(name="mine")
    assert load_target(target) is target
