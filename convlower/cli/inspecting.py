"""The subcommands that judge a model and write nothing."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import convlower
from convlower.cli import parameters, terminal
from convlower.cli.parameters import FILE
from convlower.errors import NotLegalError, VerificationError

JSON_VERSION = 1


@click.command()
@parameters.model
@parameters.target
@parameters.input_shapes
@parameters.input_values
@parameters.as_json
@parameters.quiet
@parameters.verbose
def check(model: Path, target: str, as_json: bool, quiet: bool, verbose: bool, **fixed: Any) -> None:
    """List the limits that MODEL breaks, and what runs on the CPU.

    Says which of the limits `compile` can meet. Exits with 1 if any is broken.
    """
    from convlower.cli import summary
    from convlower.onnx_io.stored import load_model

    profile = convlower.load_target(target)
    with terminal.progress("checking", quiet):
        source = load_model(model)
        found = convlower.check(source, profile, try_compile=as_json or not quiet, **fixed)
        placement = convlower.place(source, profile, **fixed)
    if as_json:
        lists: dict[str, Sequence[Any]] = {
            "violations": found,
            "host": placement.host,
            "unknown_place": placement.unknown,
        }
        fields = {key: list(map(asdict, entries)) for key, entries in lists.items()}
        _emit_json({"target": profile.name, "legal": not found} | fields)
    elif not quiet:
        terminal.show(summary.of_check(found, placement, model.name, profile.name, verbose))
    if found:
        raise click.exceptions.Exit(NotLegalError.exit_status)


@click.command()
@click.argument("source", type=FILE)
@click.argument("lowered", type=FILE)
@parameters.input_values
@parameters.inputs
@parameters.tolerance
@parameters.as_json
@parameters.quiet
@parameters.verbose
def verify(source: Path, lowered: Path, as_json: bool, quiet: bool, verbose: bool, **options: Any) -> None:
    """Check that LOWERED computes what SOURCE does.

    LOWERED is a model, or a folder from --split. Runs both in onnxruntime. Exits with 3 if they differ, or if either
    cannot be run.
    """
    from convlower.cli import summary

    def tell(verification: convlower.Verification) -> None:
        if as_json:
            _emit_json(asdict(verification))
        elif not quiet:
            terminal.show(summary.of_verify(verification, source.name, lowered.name, verbose))

    try:
        with terminal.progress("verifying", quiet):
            verification = convlower.verify(source, lowered, **options)
    except VerificationError as error:
        if error.verification:
            tell(error.verification)
        raise
    tell(verification)


@click.command()
@parameters.model
@parameters.target
@click.option("--weights", type=FILE, metavar="W.clw", help="Stream the Conv weights from this packed file.")
@parameters.inputs
@parameters.input_shapes
@parameters.input_values
@parameters.as_json
@parameters.quiet
@parameters.verbose
def simulate(model: Path, target: str, as_json: bool, quiet: bool, verbose: bool, **options: Any) -> None:
    """Run MODEL on a simulated NPU, and count the work.

    Exits with 3 if a result differs from onnxruntime's.
    """
    from convlower.cli import summary

    with terminal.progress("simulating", quiet):
        simulation = convlower.simulate(model, target, **options)
    if as_json:
        terminal.emit(simulation.to_json())
    elif not quiet:
        terminal.show(summary.of_simulation(simulation, model.name, verbose))


def _emit_json(fields: dict[str, Any]) -> None:
    terminal.emit(json.dumps({"version": JSON_VERSION} | fields, indent=1, allow_nan=False) + "\n")
