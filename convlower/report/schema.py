"""The JSON Schema of the report, made from its dataclasses."""

from __future__ import annotations

import inspect
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from convlower.report.model import REPORT_VERSION, Report


class _AsWritten(GenerateJsonSchema):
    """Every field is always written. One that has a default may be newer than a stored report, so it is optional."""

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        # Older pydantic leaves the docstring out. A dataclass that has none gets its signature for one.
        cls, section = schema["cls"], super().dataclass_schema(schema)
        if not cls.__doc__.startswith(f"{cls.__name__}("):
            section["description"] = inspect.cleandoc(cls.__doc__)
        return section

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        return {"additionalProperties": True} | super().dict_schema(schema)  # Older pydantic leaves that out.

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def report_schema() -> dict[str, Any]:
    """Other keys are allowed: new ones may be added within a version."""
    schema = TypeAdapter(Report).json_schema(schema_generator=_AsWritten)
    schema["properties"]["version"] = {"const": REPORT_VERSION}
    schema["required"].append("version")
    return {"$schema": _AsWritten.schema_dialect} | schema | {"title": "convlower compile report"}
