"""The profile format as a JSON Schema, for editors. It describes files as people write them."""

from __future__ import annotations

import re
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from convlower.profile.conditions import Values
from convlower.profile.loader import FORMAT
from convlower.profile.operators import MODES, OPERATORS_WITH_KEY, OpLimits
from convlower.profile.schema import Target, WindowRule
from convlower.profile.values import WrittenLimit

_FILE_KEYS = {
    "$schema": {"type": "string", "description": "Where an editor finds this schema. The compiler ignores it."},
    "format": {
        "const": FORMAT,
        "default": FORMAT,
        "description": "The version of the profile format. A newer one is refused.",
    },
    "extends": {
        "type": "string",
        "description": "The profile to start from: a built-in name, or a path relative to this file.",
    },
}


class _AsWritten(GenerateJsonSchema):
    """A file has no nulls, and only scalar defaults are worth showing."""

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        shown = isinstance(default := schema.get("default"), int | float | str) and default != ""
        return super().default_schema(schema) if shown else self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        section = super().model_schema(schema)
        for key in section.get("properties", {}).values():
            # A line break stays only before a paragraph or a list item.
            key["description"] = re.sub(r"(?<=\S)\n(?=[^\n-])", " ", key["description"]).strip()
        return section

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a profile file. The loader checks more, such as operator names and `min` against `max`."""
    # Older pydantic loses the definition of a model that only a validator's input type names.
    models: list[type[BaseModel]] = [Target, WindowRule, OpLimits, Values, WrittenLimit]
    _, generated = models_json_schema([(model, "validation") for model in models], schema_generator=_AsWritten)
    sections = generated["$defs"]
    keys = sections.pop("Target")["properties"]
    keys["sdk_version"]["type"] = ["string", "number"]
    keys["ops"] |= _operator_rules()
    # A profile that extends another may inherit these.
    array_keys = sections["MacArray"].pop("required")
    return {
        "$schema": _AsWritten.schema_dialect,
        "title": "convlower target profile",
        "type": "object",
        "properties": _FILE_KEYS | keys,
        "additionalProperties": False,
        "if": {"required": ["extends"]},
        "else": {"properties": {"array": {"required": array_keys}}},
        "$defs": sections,
    }


def _operator_rules() -> dict[str, Any]:
    def rule(op: str | None) -> dict[str, Any]:
        keys: dict[str, Any] = {key: False for key, operators in OPERATORS_WITH_KEY.items() if op not in operators}
        if op in MODES:
            keys["modes"] = {"items": {"enum": list(MODES[op])}}
        return {
            "anyOf": [
                {"$ref": "#/$defs/OpLimits", "properties": keys},
                {"type": "boolean"},
                {"enum": ["host", "unknown"]},
            ]
        }

    special = sorted({op for operators in OPERATORS_WITH_KEY.values() for op in operators})
    return {"properties": {op: rule(op) for op in special}, "additionalProperties": rule(None)}
