"""How conditions on an operator are written: a quantity of the node, and the values that it may have."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema, field_validator

from convlower.profile.values import BadEntry, Real, Section, as_switch, show, suggest

OF_THE_NODE = ("axes", "axis_size", "broadcast", "computed_inputs", "defaults", "input_count", "output_count", "scale")
OF_A_TENSOR = ("constant", "maker", "positions", "producer", "rank", "shape", "size", "type", "value")
_INDEX = r"(?:\[(-?\d{1,4})\])?"
_QUANTITY = re.compile(rf"(?:(inputs?|output){_INDEX}\.)?([A-Za-z_]\w*){_INDEX}")


@dataclass(frozen=True)
class Quantity:
    """`input[1].shape[0]` is the `name` shape, of the `side` input at `position` 1, and of that the `item` 0."""

    name: str
    side: str | None = None  # "input", "inputs" for every input, or "output". None for the node itself.
    position: int = 0
    item: int | None = None

    @classmethod
    def parse(cls, text: str) -> Quantity:
        if not (match := _QUANTITY.fullmatch(text)) or (match[1] == "inputs" and match[2]):
            raise BadEntry("expected an attribute's name, or a quantity such as input[1].shape[0]", text)
        side, position, name, item = match.groups()
        if side and name not in OF_A_TENSOR:
            raise BadEntry(f"a tensor has no quantity {show(name)}{suggest(name, OF_A_TENSOR)}", text)
        return cls(name, side, int(position or 0), None if item is None else int(item))


def _word_or_number(written: object) -> str | float:
    if isinstance(written, list | dict):
        raise ValueError(f"expected a number or a word, not {show(written)}")
    if isinstance(written, bool) or str(written).lower() in ("true", "false"):
        return float(bool(as_switch(written)))
    try:
        return float(str(written))
    except ValueError:
        return str(written)


_Item = Annotated[str | float, PlainValidator(_word_or_number), WithJsonSchema({"type": ["string", "number"]})]


class Values(Section):
    """The values that a quantity may have. Every key that is given must hold."""

    one_of: Annotated[tuple[_Item, ...], Field(min_length=1)] | None = None
    """These numbers or words. A bare list means the same, and so do `true` and `false` for 1 and 0."""
    none_of: tuple[_Item, ...] = ()
    """Not these."""
    min: Real | None = None
    """At least this."""
    max: Real | None = None
    """At most this."""
    multiple_of: Annotated[Real, Field(gt=0)] | None = None
    """A whole multiple of this."""
    same_as: str | None = None
    """Equal to another quantity."""

    @field_validator("same_as")
    @classmethod
    def _names_a_quantity(cls, text: str) -> str:
        try:
            Quantity.parse(text)
        except BadEntry as error:
            raise ValueError(str(error)) from None
        return text

    def __str__(self) -> str:
        def listed(items: tuple[str | float, ...]) -> str:
            return ", ".join(item if isinstance(item, str) else f"{item:g}" for item in items)

        parts = [
            self.one_of and f"{'one of' if self.one_of[1:] else 'only'} {listed(self.one_of)}",
            self.none_of and f"anything but {listed(self.none_of)}",
            self.min is not None and f"at least {self.min:.10g}",
            self.max is not None and f"at most {self.max:.10g}",
            self.multiple_of and f"a multiple of {self.multiple_of:.10g}",
            self.same_as and f"the same as {self.same_as}",
        ]
        return " and ".join(part for part in parts if isinstance(part, str)) or "any"


def _as_values(written: object) -> object:
    if isinstance(written, list | tuple):
        return {"one_of": written}
    if isinstance(written, dict | Values):
        return written
    if (switch := as_switch(written)) is not None:
        return {"one_of": [switch]}
    raise ValueError(f"expected a list such as [1, 3] or a range such as {{min: 1, max: 3}}, not {show(written)}")


def _as_alternatives(written: Any) -> object:
    alternatives = [written] if isinstance(written, dict) else written
    if not isinstance(alternatives, list | tuple) or not all(isinstance(each, dict) for each in alternatives):
        raise ValueError(f"expected a mapping of conditions, or a list of them, not {show(written)}")
    for quantity in (quantity for each in alternatives for quantity in each):
        Quantity.parse(quantity)
    return alternatives


_WrittenValues = Values | Annotated[list[_Item], Field(min_length=1)] | bool
Conditions = dict[str, Annotated[Values, BeforeValidator(_as_values, json_schema_input_type=_WrittenValues)]]
Alternatives = Annotated[
    tuple[Conditions, ...], BeforeValidator(_as_alternatives, json_schema_input_type=Conditions | list[Conditions])
]
