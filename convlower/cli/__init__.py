"""The `convlower` command. Each subcommand imports what it needs as it runs, so that `--help` answers at once."""

import click

from convlower import __version__
from convlower.cli.compiling import compile_command
from convlower.cli.inspecting import check, simulate, verify
from convlower.cli.program import Program
from convlower.cli.utilities import schema, targets, unpack
from convlower.cli.vendors import vendors


@click.group(
    "convlower",
    cls=Program,
    commands=[compile_command, check, verify, simulate, targets, vendors, unpack, schema],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="convlower %(version)s")
def main() -> None:
    """Rewrite a trained ONNX network so that an NPU can run it, in fewer cycles.

    \b
      convlower targets
      convlower check model.onnx --target rk3588
      convlower compile model.onnx --target rk3588

    \b
    Exit status:
      0  done
      1  the model breaks a limit of the target, or a budget
      2  bad usage or input
      3  verification failed or could not run
    """
