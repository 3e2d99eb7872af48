"""`--stream INPUT:AXIS[:CHUNK]`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from convlower.errors import InputError

MAX_CHUNK = 1 << 16
_NUMBERS = re.compile(r"(-?[0-9]{1,9})(?::([0-9]{1,9}))?")


@dataclass(frozen=True)
class Request:
    axis: int
    chunk: int | None = None  # By default, the fewest positions that the strides allow.


def parse_requests(texts: Iterable[str], ranks: Mapping[str, int]) -> dict[str, Request]:
    """`ranks` has the number of axes of each of the model's inputs."""
    requests: dict[str, Request] = {}
    for text in texts:
        name, axis, chunk = _parts(text, ranks)
        if name in requests:
            raise InputError(f"--stream: {name!r} is given twice")
        if not -ranks[name] <= axis < ranks[name]:
            raise InputError(f"--stream: {name!r} has {ranks[name]} axes, so it has no axis {axis}")
        if chunk is not None and not 0 < chunk <= MAX_CHUNK:
            raise InputError(f"--stream: the chunk of {name!r} must be positive, and the limit is {MAX_CHUNK:,}")
        requests[name] = Request(axis % ranks[name], chunk)
    return requests


def _parts(text: str, names: Mapping[str, int]) -> tuple[str, int, int | None]:
    """TensorFlow's names hold colons, so the longest name that fits is taken."""
    for name in sorted(names, key=len, reverse=True):
        if text.startswith(f"{name}:") and (numbers := _NUMBERS.fullmatch(text, len(name) + 1)):
            return name, int(numbers[1]), None if numbers[2] is None else int(numbers[2])
    raise InputError(f"--stream: {text!r} is not INPUT:AXIS or INPUT:AXIS:CHUNK; the model's inputs are {list(names)}")


def settle_chunks(
    requests: Mapping[str, Request], least: Mapping[str, int], groups: Iterable[Sequence[str]]
) -> dict[str, int]:
    """The chunks of a group of inputs are all one multiple of the `least`."""
    chunks: dict[str, int] = {}
    for group in groups:
        given = {name: chunk for name in group if (chunk := requests[name].chunk)}
        for name, chunk in given.items():
            if chunk % least[name]:
                raise InputError(
                    f"--stream: the model's strides need a chunk of {name!r} that is a multiple of {least[name]}, "
                    f"not {chunk}"
                )
        if len(multiples := {chunk // least[name] for name, chunk in given.items()}) > 1:
            ratio = " : ".join(str(least[name]) for name in group)
            raise InputError(f"--stream: the chunks of {list(group)} must be as {ratio}, since they meet in the model")
        chunks |= {name: least[name] * min(multiples, default=1) for name in group}
    return chunks
