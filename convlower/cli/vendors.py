"""`convlower vendors`."""

from __future__ import annotations

import click

import convlower
from convlower.cli import terminal
from convlower.cli.terminal import Line, Toned
from convlower.errors import InputError


@click.group(invoke_without_command=True)
@click.pass_context
def vendors(ctx: click.Context) -> None:
    """List or install the vendors' compilers that --vendor uses."""
    if ctx.invoked_subcommand:
        return
    from convlower.profile import builtin_names
    from convlower.vendors import installed_backends
    from convlower.vendors.environments import installed_python

    profiles = list(map(convlower.load_target, builtin_names()))
    rows: list[Line] = [[Toned(heading, "faint") for heading in ("name", "tool", "installed", "targets", "for")]]
    for name, backend in installed_backends().items():
        installed = Toned("yes", "good") if installed_python(backend) else Toned("no", "plain")
        targets = ", ".join(each.name for each in profiles if each.vendor and each.vendor.name == name)
        rows.append([Toned(name, "strong"), backend.package, installed, targets, backend.description])
    terminal.show([*terminal.table(rows), [], ["To install one: convlower vendors install NAME"]])


@vendors.command()
@click.argument("name")
@click.option("--python", metavar="PATH", help="The Python to make the environment from, if none suitable is found.")
@click.option("-y", "--yes", is_flag=True, help="Accept the tool's licence without being asked.")
def install(name: str, python: str | None, yes: bool) -> None:
    """Install a compiler with pip, in an environment of its own."""
    from convlower.vendors import backend_named, environments

    backend = backend_named(name)
    folder = environments.environment_of(backend)
    if environments.has_environment(backend):
        terminal.show([[f"{backend.package} is installed already, in {folder}"]])
        return
    python = python or environments.base_python(backend)
    terminal.show([[f"{backend.package} is not part of convlower. It is under {backend.licence}"]])
    terminal.show([[f"pip will download it, and all that it needs, into {folder}"]])
    if not yes and not _is_accepted():
        raise InputError("nothing was installed, since the licence was not accepted; --yes accepts it")
    environments.install(backend, python)
    terminal.show([[Toned(f"installed {backend.package}", "good")]])
    if backend.needs:
        terminal.warning(f"it also needs {backend.needs}")


def _is_accepted() -> bool:
    try:
        return click.confirm("Do you accept that licence?")
    except click.Abort:
        return False
