"""How values are spelt in a profile.

A file's scalars arrive as text, and the key decides what they mean. So `name: no` and `sdk_version: 2.10` stay as they
were typed, and `010` is refused rather than read as 8. Values built in Python pass through the same checks.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    RootModel,
    model_validator,
)

from convlower.profile.limit import ANY, Limit

_LARGEST = 2**63 - 1
_BYTE_SIZE = re.compile(r"(?P<count>(?:0|[1-9]\d{0,18})(?:\.\d{1,9})?) *(?P<unit>B|[KMG]iB|(?i:[KMG]i?B?))")
_BYTE_UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class BadEntry(ValueError):
    """A fault that lies at `path` below the value being checked."""

    def __init__(self, message: str, *path: str) -> None:
        super().__init__(message)
        self.path = path


def show(value: object) -> str:
    """Quote a user's value in a message: short, and with no control character."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    return f"{value[:60]!r}..." if isinstance(value, str) and len(value) > 60 else repr(value)


def suggest(word: object, choices: Iterable[str]) -> str:
    """The nearest spelling as a question, or else the choices if they are few."""
    spellings = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(str(word).lower(), spellings, n=1):
        return f"; did you mean '{spellings[nearest[0]]}'?"
    return f"; choose from {', '.join(spellings.values())}" if len(spellings) <= 30 else ""


def one_of(words: Any) -> BeforeValidator:
    """A check against the strings of a `Literal` that suggests the nearest."""

    def check(word: object) -> object:
        if word not in get_args(words):
            raise ValueError(f"{show(word)} is not known{suggest(word, get_args(words))}")
        return word

    return BeforeValidator(check)


def as_switch(value: object) -> bool | None:
    """What a spelling of true or false means; None for anything else."""
    return _SWITCHES.get(str(value).lower()) if isinstance(value, str | bool) else None


def _switch(value: object) -> bool:
    if (switch := as_switch(value)) is None:
        raise ValueError(f"expected true or false, not {show(value)}")
    return switch


def _refuse_octal(value: object) -> None:
    if isinstance(value, str) and re.fullmatch(r"[-+]?0[\d_]+", value):
        raise ValueError(f"{show(value)} could be octal or decimal; write it without the leading zero")


def _whole_number(value: object, expected: str = "a whole number in plain digits") -> int:
    _refuse_octal(value)
    try:
        number = int(str(value), 0)
    except ValueError:
        raise ValueError(f"expected {expected}, not {show(value)}") from None
    if abs(number) > _LARGEST:
        raise ValueError(f"{show(value)} is too large")
    return number


def _real_number(value: object) -> float:
    _refuse_octal(value)
    try:
        number = float(str(value))
    except ValueError:
        raise ValueError(f"expected a number such as 16 or 0.5, not {show(value)}") from None
    if number != 0 and not 1 / _LARGEST <= abs(number) <= _LARGEST:
        raise ValueError(f"{show(value)} is out of range")
    return number


def _byte_size(value: object) -> int:
    if not (size := _BYTE_SIZE.fullmatch(" ".join(str(value).split()))):
        return _whole_number(value, "a size such as 524288 or 512 KiB")
    count, unit = size["count"], size["unit"]
    if unit not in _BYTE_UNITS:
        prefix = unit[0].upper()
        decimal = int(Fraction(count) * 1000 ** ("KMG".index(prefix) + 1))
        raise ValueError(f"{show(value)} is ambiguous; write '{count} {prefix}iB' for powers of 1024, or {decimal}")
    total = Fraction(count) * _BYTE_UNITS[unit]
    if total.denominator != 1:
        raise ValueError(f"{show(value)} is not a whole number of bytes")
    return _whole_number(total.numerator)


Switch = Annotated[bool, BeforeValidator(_switch)]
Integer = Annotated[int, BeforeValidator(_whole_number)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole_number)]
Cycles = Annotated[int, Field(ge=0), BeforeValidator(_whole_number)]
Real = Annotated[float, BeforeValidator(_real_number)]
Price = Annotated[float, Field(ge=0.0), BeforeValidator(_real_number)]
Rate = Annotated[float, Field(gt=0.0), BeforeValidator(_real_number)]
_WrittenSize = Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)? *([KMG]i)?B$")]
ByteSize = Annotated[int, Field(ge=1), BeforeValidator(_byte_size, json_schema_input_type=Count | _WrittenSize)]


class Section(BaseModel):
    """A mapping in a profile."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)
    file_keys: ClassVar[tuple[str, ...]] = ()
    """Keys that the loader has taken out already, and that are worth suggesting."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, written: object) -> object:
        for key in written if isinstance(written, dict) else ():
            if key not in cls.model_fields:
                raise BadEntry(f"unknown key{suggest(key, [*cls.model_fields, *cls.file_keys])}", key)
        return written


class Range(Section):
    """Every whole number from `min` to `max`."""

    min: Integer | None = None
    """The smallest number allowed."""
    max: Integer | None = None
    """The largest number allowed."""


def _limit_reader(lowest: int) -> Callable[[object], Limit]:
    def read(written: object) -> Limit:
        limit = written if isinstance(written, Limit) else _read_limit(written)
        for number in (*(limit.values or ()), limit.max):
            if number is not None and number < lowest:
                raise ValueError(f"{number} is too small: this quantity is at least {lowest}")
        if limit.min is not None and limit.min < min(lowest, 0):
            raise BadEntry("must not be negative", "min")
        return limit

    return read


def _read_limit(written: object) -> Limit:
    if isinstance(written, list | tuple):
        if not written:
            raise ValueError("an empty list allows nothing; list the allowed values, or leave the key out")
        return Limit(tuple(sorted({_whole_number(value) for value in written})))
    if isinstance(written, dict):
        bounds = Range.model_validate(written)
        if bounds.min is not None and bounds.max is not None and bounds.min > bounds.max:
            raise ValueError(f"min {bounds.min} is above max {bounds.max}")
        return Limit(min=bounds.min, max=bounds.max)
    if written == "any":
        return ANY
    if re.fullmatch(r"-?\d{1,19}", number := str(written)):
        raise ValueError(
            f"a bare number is ambiguous; write [{number}] for only that, or {{max: {number}}} for at most"
        )
    raise ValueError(f"expected a list such as [1, 3] or a range such as {{min: 1, max: 3}}, not {show(written)}")


def _write_limit(limit: Limit) -> list[int] | dict[str, int]:
    if limit.values is not None:
        return list(limit.values)
    return {key: bound for key, bound in (("min", limit.min), ("max", limit.max)) if bound is not None}


class WrittenLimit(RootModel[Annotated[list[int], Field(min_length=1)] | Range | Literal["any"]]):
    """A list of the allowed values, a range, or `any`."""


def _limit_from(lowest: int) -> PlainValidator:
    return PlainValidator(_limit_reader(lowest), json_schema_input_type=WrittenLimit)


PositiveLimit = Annotated[Limit, _limit_from(1), PlainSerializer(_write_limit)]
NaturalLimit = Annotated[Limit, _limit_from(0), PlainSerializer(_write_limit)]
SignedLimit = Annotated[Limit, _limit_from(-_LARGEST), PlainSerializer(_write_limit)]
