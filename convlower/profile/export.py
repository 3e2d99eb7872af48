"""The profile format as a JSON Schema, for editors. It describes files as people write them."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, cast

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from convlower.profile.loader import FORMAT
from convlower.profile.schema import MODES, OPERATORS_WITH_KEY, Target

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
        for key, text in _field_docstrings(schema["cls"]):
            section["properties"][key]["description"] = text
        return section

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _field_docstrings(model: Any) -> Iterator[tuple[str, str]]:
    # pydantic can do this itself, but only by parsing the source at every start of the program.
    for statements in pairwise(cast(ast.ClassDef, ast.parse(inspect.getsource(model)).body[0]).body):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                yield key, re.sub(r"(?<=\S)\n(?=[^\n-])", " ", inspect.cleandoc(text)).strip()


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a profile file. The loader checks more, such as operator names and `min` against `max`."""
    generated = Target.model_json_schema(schema_generator=_AsWritten)
    sections, keys = generated["$defs"], generated["properties"]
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
        return {"anyOf": [{"$ref": "#/$defs/OpLimits", "properties": keys}, {"type": "boolean"}]}

    special = sorted({op for operators in OPERATORS_WITH_KEY.values() for op in operators})
    return {"properties": {op: rule(op) for op in special}, "additionalProperties": rule(None)}
