"""The subcommands that take no model."""

from __future__ import annotations

import json
from pathlib import Path

import click

import convlower
from convlower.cli import parameters, terminal
from convlower.cli.outputs import refuse_harmful
from convlower.cli.parameters import FILE
from convlower.cli.terminal import Piece, Toned

_EVIDENCE_TONES: dict[str | None, str] = {"vendor_compiler": "good", "documents": "caution"}


@click.command()
@click.argument("name", required=False, shell_complete=parameters.complete_builtin)
def targets(name: str | None) -> None:
    """List the built-in profiles, or print one as YAML."""
    from convlower.profile import builtin_names, builtin_text

    if name is not None:
        terminal.emit(builtin_text(name))
        return
    rows: list[list[Piece]] = [[Toned(heading, "faint") for heading in ("name", "limits", "device")]]
    for profile in map(convlower.load_target, builtin_names()):
        evidence = Toned(profile.stated_evidence, _EVIDENCE_TONES.get(profile.evidence, "plain"))
        rows.append([Toned(profile.name, "strong"), evidence, profile.description])
    terminal.show([*terminal.table(rows), [], ["To start your own: convlower targets npu > npu.yaml"]])


@click.command()
@click.argument("weights", type=FILE, metavar="W.clw")
@click.option("-o", "--output", type=FILE, required=True, metavar="W.npz", help="One array for each tensor.")
@parameters.quiet
def unpack(weights: Path, output: Path, quiet: bool) -> None:
    """Expand packed weights into a NumPy archive."""
    from convlower.packing import save_npz

    refuse_harmful({"--output": output}, [("the packed weights", weights)])
    arrays = convlower.unpack(weights)
    save_npz(arrays, output)
    if not quiet:
        terminal.show([[f"wrote {output} (tensors: {len(arrays):,})"]])


@click.command()
@click.argument("kind", type=click.Choice(["profile", "report"]))
def schema(kind: str) -> None:
    """Print the JSON Schema of profiles or of --report."""
    from convlower.profile import json_schema
    from convlower.report.schema import report_schema

    terminal.emit(json.dumps(json_schema() if kind == "profile" else report_schema(), indent=1) + "\n")
