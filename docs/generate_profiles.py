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
    "Values": "Values of a condition",
    "Pattern": "Patterns",
    "Memory": "Memory",
    "MacArray": "Array",
    "Overheads": "Cost",
    "Weights": "Weights",
    "Sweep": "Sweep",
    "Vendor": "Vendor",
}
TYPE_NAMES = {"string": "text", "integer": "whole number", "number": "number", "boolean": "`true`, `false`"}

PAGE = Path(__file__).with_name("profiles.template").read_text(encoding="utf-8")


def spell(value: dict) -> str:
    """What may be written for a key."""
    if value.get("$ref", "").endswith("/Timing"):  # A script writes it, so its keys are left to the schema.
        return "[fitted](cost-model.md#fitted-cycles); its keys are in the [schema](profile.schema.json)"
    if "$ref" in value:
        heading = HEADINGS.get(value["$ref"].rpartition("/")[2])
        return f"[{heading.lower()}](#{heading.lower().replace(' ', '-')})" if heading else "limit"
    if "anyOf" in value and (words := [each for each in value["anyOf"] if "enum" in each or "const" in each]):
        return ", ".join(map(spell, [each for each in value["anyOf"] if each not in words] + words))
    if value.get("anyOf", [{}])[0].get("type") == "object":
        return "[conditions](#conditions)"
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
        meaning = value["description"].replace("\n\n", "\n").replace("\n- ", "<br>").replace("\n", " ")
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
