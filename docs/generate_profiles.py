"""Write profiles.md and profile.schema.json from the profile format: `python docs/generate_profiles.py`."""

import json
from collections.abc import Iterable
from pathlib import Path

from convlower.profile import Target, builtin_names, json_schema, load_target
from convlower.profile.document import MAX_BYTES, MAX_DEPTH
from convlower.profile.loader import MAX_EXTENDS, NOT_INHERITED

HEADINGS = {
    "WindowRule": "Window rules",
    "Product": "Products",
    "TensorLimits": "Tensors",
    "OpLimits": "Operators",
    "Memory": "Memory",
    "MacArray": "Array",
}
INTRODUCED = ("WindowRule", "Product", "MacArray")  # The row that links to each other section says all there is.
# Keys that differ only in an axis or an operator share a row.
SHARED_ROWS = {
    ("conv_transpose", "conv1d", "conv3d", "conv_transpose1d", "pool1d", "conv_transpose3d", "pool3d"): (
        "2-D ConvTranspose, and the 1-D and 3-D operators. Left out: unsupported."
    ),
    ("kernel", "kernel_d", "kernel_h", "kernel_w"): "The kernel's size before dilation, on every axis or on one.",
    ("stride", "stride_h", "stride_w"): "The stride.",
    ("dilation", "dilation_h", "dilation_w"): "The dilation; `[1]` allows none.",
    ("pad", "pad_begin", "pad_end"): "The padding on each side, at the top and left, and at the bottom and right.",
    ("in_channels", "out_channels"): "Input and output channels, over all groups.",
    ("input_h", "input_w", "output_h", "output_w"): "The input's sizes without padding, and the output's.",
    ("batch", "channels", "height", "width"): "Axes 0 to 3 of every rank-4 tensor that is not constant.",
}
TYPE_NAMES = {"string": "text", "integer": "whole number", "number": "number", "boolean": "`true`, `false`"}
SCHEMA = json_schema()
PAGE = Path(__file__).with_name("profiles.template").read_text(encoding="utf-8")


def spell(value: dict) -> str:
    """What may be written for a key."""
    if "$ref" in value:
        return spell_section(value["$ref"].rpartition("/")[2])
    if "anyOf" in value and (words := [each for each in value["anyOf"] if "enum" in each or "const" in each]):
        return ", ".join(map(spell, [each for each in value["anyOf"] if each not in words] + words))
    if value.get("anyOf", [{}])[0].get("type") == "object":
        return "[conditions](#conditions)"
    if "anyOf" in value:
        return "size" if "pattern" in value["anyOf"][-1] else spell(value["anyOf"][0])
    if "enum" in value or "const" in value:
        return listed(value.get("enum") or [value["const"]])
    if "items" in value:
        return f"list of {spell(value['items'])}".replace("of mapping", "of mappings")
    if "additionalProperties" in value:
        return spell(value["additionalProperties"])
    return TYPE_NAMES[value["type"]] if isinstance(value["type"], str) else "text"


def spell_section(name: str) -> str:
    """A section that has no table of its own is left to the schema."""
    if heading := HEADINGS.get(name):
        return f"[{heading.lower()}](#{heading.lower().replace(' ', '-')})"
    if name == "Timing":  # A script writes it.
        return "[fitted](cost-model.md#fitted-cycles) mapping"
    keys = SCHEMA["$defs"][name].get("properties")
    return f"mapping of {listed(keys)}" if keys else "limit"


def listed(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def table(section: dict) -> str:
    keys, rows = section["properties"], ["| Key | Value | Meaning |", "|---|---|---|"]
    for key, value in keys.items():
        names = next((names for names in SHARED_ROWS if key in names), (key,))
        if key != names[0] or key == "$schema":  # "In an editor" has that one.
            continue
        meaning = SHARED_ROWS.get(names, value["description"])
        meaning = meaning.replace("\n\n", "\n").replace("\n- ", "<br>").replace("\n", " ")
        written = spell(value)
        if "<br>" in meaning:  # It explains each word, so they need no list of their own.
            written = "list of words" if "items" in value else "word"
        if key in section.get("required", ()):
            meaning += " Required."
        if "default" in value:
            meaning += ("<br>" if "<br>" in meaning else " ") + f"Default: `{str(value['default']).lower()}`."
        rows.append(f"| {listed(names)} | {written} | {meaning} |")
    return "\n".join(rows)


def evidence(target: Target) -> str:
    if target.sweep:
        return f"{target.sweep.agreed} of {target.sweep.probes} probes agree with {target.sdk_version}"
    return f"Documents: {target.sdk_version}" if target.evidence == "documents" else "None"


def render() -> dict[str, str]:
    """The text of each generated file, by name."""
    keys = [table(SCHEMA)]
    for name, heading in HEADINGS.items():
        section = SCHEMA["$defs"][name]
        keys += [f"### {heading}", *([section["description"]] if name in INTRODUCED else []), table(section)]
    builtins = [
        f"| `{target.name}` | {target.description} | {evidence(target)} |"
        for target in map(load_target, builtin_names())
    ]
    page = PAGE.format(
        builtins="\n".join(builtins),
        kib=MAX_BYTES // 1024,
        depth=MAX_DEPTH,
        own_keys=listed(NOT_INHERITED),
        chain=MAX_EXTENDS,
        keys="\n\n".join(keys),
    )
    return {"profiles.md": page, "profile.schema.json": json.dumps(SCHEMA, indent=2) + "\n"}


if __name__ == "__main__":
    for file_name, text in render().items():
        Path(__file__).with_name(file_name).write_text(text, encoding="utf-8", newline="\n")
