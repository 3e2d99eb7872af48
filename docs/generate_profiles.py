"""Write profiles.md and profile.schema.json from the profile format: `python docs/generate_profiles.py`."""

import json
from pathlib import Path

from convlower.profile import builtin_names, json_schema, load_target
from convlower.profile.document import MAX_BYTES, MAX_DEPTH
from convlower.profile.loader import MAX_EXTENDS, NOT_INHERITED

HEADINGS = {
    "WindowRule": "Window rules",
    "Product": "Products",
    "TensorLimits": "Tensors",
    "OpLimits": "Operators",
    "Memory": "Memory",
    "MacArray": "Array",
    "Overheads": "Cost",
    "Weights": "Weights",
}
TYPE_NAMES = {"string": "text", "integer": "whole number", "number": "number", "boolean": "`true`, `false`"}

PAGE = """\
<!-- Written by generate_profiles.py. Edit that, or the docstrings in convlower/profile/schema.py. -->
# Target profiles

A profile says what a device allows and what work costs on it. `--target` takes a built-in name, or a YAML or JSON file.
To start your own, run `convlower targets npu > npu.yaml`, or write only what you know:

```yaml
name: my-npu
tensor: {{rank: {{max: 4}}, batch: [1]}}
conv:
  - {{kernel: [1, 3], stride: [1, 2], dilation: [1], groups: [1]}}
  - {{kernel: [5], stride: [1], dilation: [1], groups: [1]}}
ops:
  Slice: {{step: [1]}}
  SpaceToDepth: false
memory: {{input_bytes: 512 KiB}}
```

## Built-in profiles

`convlower targets NAME` prints one, with its sources, the limits that are unknown, and those that it cannot express.

| Name | Device | Evidence | Tools |
|---|---|---|---|
{builtins}

## Writing values

| Value | Write | Refused |
|---|---|---|
| limit | the allowed values, `[1, 3]`; a range, `{{min: 2, max: 7}}`, with either end optional; or `any`, which is \
the same as leaving it out | `3`, which could mean `[3]` or `{{max: 3}}`; `[]` |
| window rules | one rule; a list of rules, of which one must hold; `true` for no limits; `false` for unsupported | |
| whole number | `4096`, `4_096`, `0x1000` | `010`, `1e6`, `1:30`, `2.0` |
| size | bytes, or `512 KiB`, `1.5 MiB`, `1 GiB` | `512 KB` and `512K`, which could count in 1000s or 1024s |
| text | anything: `name: no` and `sdk_version: 2.10` stay as typed | |

An unknown key, a repeated key and a key with no value are errors, which name the file and the line. Anchors and `<<`
merges work. A file may be UTF-8, or UTF-16 with a byte order mark. It may hold {kib} KiB, also once its aliases are
expanded, and nest {depth} levels deep.

Pasted text loads as the clean file does: no-break spaces count as spaces, and a code fence around the whole profile is
ignored. Indenting with tabs is an error only where the meaning depends on a tab's width.

## Extending a profile

```yaml
extends: npu
conv:
  kernel: {{max: 5}}   # the other limits of npu's conv stay
  dilation: any      # lifts an inherited limit
ops:
  SpaceToDepth: true
```

Mappings merge key by key. Lists and single values replace what was there, so a list of window rules can only be
replaced by another list. {own_keys} are not inherited. Up to {chain} profiles may be extended in a row.

## In an editor

[profile.schema.json](profile.schema.json) gives completion and checks as you type. Put a copy beside the profile, and
name it in the first line, or under the key `$schema` in JSON:

```yaml
# yaml-language-server: $schema=profile.schema.json
extends: npu
```

## Keys

{keys}
"""


def spell(value: dict) -> str:
    """What may be written for a key."""
    if "$ref" in value:
        heading = HEADINGS.get(value["$ref"].rpartition("/")[2])
        return f"[{heading.lower()}](#{heading.lower().replace(' ', '-')})" if heading else "limit"
    if "anyOf" in value:
        return "size" if "pattern" in value["anyOf"][-1] else spell(value["anyOf"][0])
    if "enum" in value or "const" in value:
        return ", ".join(f"`{word}`" for word in value.get("enum") or [value["const"]])
    if "items" in value:
        return f"list of {spell(value['items'])}"
    if "additionalProperties" in value:
        return spell(value["additionalProperties"])
    return TYPE_NAMES[value["type"]] if isinstance(value["type"], str) else "text"


def table(section: dict) -> str:
    rows = ["| Key | Value | Meaning |", "|---|---|---|"]
    for key, value in section["properties"].items():
        meaning = value["description"].replace("\n\n", "\n").replace("\n- ", "<br>")
        if key in section.get("required", ()):
            meaning += " Required."
        if "default" in value:
            meaning += ("<br>" if "<br>" in meaning else " ") + f"Default: `{str(value['default']).lower()}`."
        rows.append(f"| `{key}` | {spell(value)} | {meaning} |")
    return "\n".join(rows)


def render() -> dict[str, str]:
    """The text of each generated file, by name."""
    schema = json_schema()
    keys = [table(schema)]
    for name, heading in HEADINGS.items():
        keys += [f"### {heading}", schema["$defs"][name]["description"], table(schema["$defs"][name])]
    builtins = [
        f"| `{target.name}` | {target.description} | `{target.evidence}` | {target.sdk_version or ''} |"
        for target in map(load_target, builtin_names())
    ]
    page = PAGE.format(
        builtins="\n".join(builtins),
        kib=MAX_BYTES // 1024,
        depth=MAX_DEPTH,
        own_keys=", ".join(f"`{key}`" for key in NOT_INHERITED),
        chain=MAX_EXTENDS,
        keys="\n\n".join(keys),
    )
    return {"profiles.md": page, "profile.schema.json": json.dumps(schema, indent=2) + "\n"}


if __name__ == "__main__":
    for file_name, text in render().items():
        Path(__file__).with_name(file_name).write_text(text, encoding="utf-8", newline="\n")
