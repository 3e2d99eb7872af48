"""The arguments and options that several subcommands share."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

import click
from click.shell_completion import CompletionItem

# Whether a file is there, and usable, is the library's to say.
FILE = click.Path(path_type=Path, readable=False)
Shapes = dict[str, tuple[int, ...]]
Values = dict[str, float | list[float]]


def complete_builtin(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    from convlower.profile import builtin_names

    return [CompletionItem(name) for name in builtin_names() if name.startswith(incomplete)]


def _complete_target(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    """A shell takes either words or a request for files. So the words include the profiles in this folder."""
    if not (names := complete_builtin(ctx, param, incomplete)):
        return [CompletionItem(incomplete, type="file")]
    return names + [CompletionItem(path.name) for path in sorted(Path().glob(f"{incomplete}*.yaml"))]


def _parse_shapes(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> Shapes | None:
    shapes: Shapes = {}
    for value in values:
        name, _, sizes = value.rpartition(":")  # TensorFlow's names hold colons.
        if not name or not re.fullmatch(r" *[1-9][0-9]{0,17} *(, *[1-9][0-9]{0,17} *)*", sizes):
            raise click.BadParameter(f"{value!r} is not a name and positive sizes, such as input:1,3,224,224")
        if name in shapes:
            raise click.BadParameter(f"{name!r} is given twice")
        shapes[name] = tuple(map(int, sizes.split(",")))
    return shapes or None


def _parse_values(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Values | None:
    values: Values = {}
    for text in texts:
        name, _, listed = text.rpartition(":")
        numbers = [number for word in listed.split(",") if (number := _number(word)) is not None]
        if not name or len(numbers) <= listed.count(","):
            raise click.BadParameter(f"{text!r} is not a name and values, such as rate:16000, size:480,640 or on:true")
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice")
        values[name] = numbers if numbers[1:] else numbers[0]
    return values or None


def _number(word: str) -> float | None:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(word)
    return {"true": True, "false": False}.get(word.strip().lower())


model = click.argument("model", type=FILE)
target = click.option(
    "-t",
    "--target",
    required=True,
    metavar="T",
    shell_complete=_complete_target,
    help="The chip: a name from `convlower targets`, or a YAML profile.",
)
input_shapes = click.option(
    "--input-shape",
    "input_shapes",
    multiple=True,
    metavar="NAME:1,3,...",
    callback=_parse_shapes,
    help="Fix an input's symbolic sizes. Once for each input.",
)
input_values = click.option(
    "--input-value",
    "input_values",
    multiple=True,
    metavar="NAME:V[,V...]",
    callback=_parse_values,
    help="Make an input a constant. Once for each input.",
)
inputs = click.option(
    "--inputs",
    type=FILE,
    metavar="DATA.npz",
    help="Real data to use instead of noise: an array for each input, by name.",
)
tolerance = click.option(
    "--tolerance",
    type=float,
    metavar="X",
    help="The largest error allowed, as a share of a channel's largest value. Default: by data type.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and nothing else.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
verbose = click.option("-v", "--verbose", is_flag=True, help="List every layer and every violation.")
