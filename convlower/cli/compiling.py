"""`convlower compile`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import convlower
from convlower.cli import parameters, terminal
from convlower.cli.outputs import refuse_harmful, refuse_harmful_to_chain
from convlower.cli.parameters import FILE
from convlower.errors import ConvlowerError, InputError
from convlower.support.files import replacing, staged
from convlower.support.memory import release_freed_memory

if TYPE_CHECKING:
    from convlower.report import Report

_BUDGET = click.IntRange(min=1)


@click.command("compile")
@parameters.model
@parameters.target
@click.option("-o", "--output", type=FILE, metavar="OUT", help="Default: MODEL's stem + .<target>.onnx, beside it.")
@click.option("--split", type=FILE, metavar="DIR", help="Write NPU and host parts, with a manifest, to this folder.")
@click.option("--cut-at", multiple=True, metavar="NAME", help="With --split: cut at this tensor, or behind this node.")
@click.option(
    "--stream",
    multiple=True,
    metavar="INPUT:AXIS[:CHUNK]",
    help="Write a step that takes CHUNK positions of this axis, and carries state. Once for each such input.",
)
@click.option("--stream-window", type=_BUDGET, metavar="N", help="Lossy: let means over time slide over N positions.")
@click.option("--stream-head", type=FILE, metavar="FILE", help="Cut off what cannot stream, and write it to this file.")
@click.option("--vendor", is_flag=True, help="Let the target's own compiler choose among the source and its lowerings.")
@click.option("--vendor-python", metavar="PATH", help="A Python that has that compiler. Implies --vendor.")
@click.option("--vendor-time", type=float, metavar="SECONDS", help="The time budget of --vendor. Default: 600.")
@click.option("--build", type=FILE, metavar="FILE", help="Write what the device loads. Implies --vendor.")
@click.option("--report", "json_path", type=FILE, metavar="R.json", help="Write the report as JSON.")
@click.option("--html", "html_path", type=FILE, metavar="R.html", help="Write the report as one offline page.")
@click.option("--pack", type=FILE, metavar="W.clw", help="Write the Conv weights in the profile's format.")
@click.option("--external-data", is_flag=True, help="Keep the weights in a file beside OUT, as is done past 2 GB.")
@parameters.input_shapes
@parameters.input_values
@click.option(
    "--io-layout",
    type=click.Choice(["same-bytes", "frames"]),
    help="The 4-D form of 5-D inputs and outputs: [N,C,D*H,W] (the default) or [N,D*C,H,W].",
)
@click.option(
    "--conv3d",
    type=click.Choice(["auto", "slices", "channels", "batch"]),
    help="How a 3-D Conv becomes 2-D. The default, auto, takes the cheapest.",
)
@click.option(
    "--pass",
    "passes",
    type=FILE,
    multiple=True,
    metavar="FILE.py",
    help="Run the passes in this Python file first, such as a graphsurgeon edit(graph). Once for each file.",
)
@click.option("--no-optimize", is_flag=True, help="Only legalise: leave legal layers as they are.")
@click.option("--allow-violations", is_flag=True, help="Lower what can be lowered, list what remains, and exit 0.")
@parameters.inputs
@parameters.tolerance
@click.option("--no-verify", is_flag=True, help="Do not compare the result with its source.")
@click.option("--prune-below", type=float, metavar="X", help="Lossy: zero the Conv weights smaller than X.")
@click.option("--sparsity", metavar="S", help="Lossy: zero a share (0.5) or a pattern (2:4) of the Conv weights.")
@click.option("--max-nodes", type=_BUDGET, metavar="N", help="Fail if the result needs more nodes.")
@click.option("--max-cycles", type=_BUDGET, metavar="N", help="Fail on more estimated cycles, data movement included.")
@click.option("--max-weight-bytes", type=_BUDGET, metavar="N", help="Fail on more bytes of weights.")
@click.option("--max-host-ops", type=click.IntRange(min=0), metavar="N", help="Fail on more operators on the host.")
@parameters.quiet
@parameters.verbose
def compile_command(
    model: Path,
    target: str,
    output: Path | None,
    split: Path | None,
    stream_head: Path | None,
    build: Path | None,
    json_path: Path | None,
    html_path: Path | None,
    pack: Path | None,
    external_data: bool,
    no_optimize: bool,
    no_verify: bool,
    quiet: bool,
    verbose: bool,
    **options: Any,
) -> None:
    """Lower MODEL for a target, verify it, and save it.

    Unless the exit status is 0, no model is written and an existing one is untouched.
    """
    from convlower.cli import summary
    from convlower.onnx_io.stored import load_model
    from convlower.profile import profile_files
    from convlower.report import wording

    def tell(report: Report) -> dict[Path, bytes]:
        """Print the report, and return its files."""
        if not quiet:
            terminal.show(summary.of_compile(report, model.name, verbose))
        elif report.status == "done":
            for caveat in wording.caveats(report):
                terminal.warning(caveat)
        return _report_files(report, model.name, json_path, html_path)

    def refuse_harm(others: dict[str, Path | None]) -> None:
        if split:
            refuse_harmful_to_chain(split, output, others)
        refuse_harmful({"--output": None if split else destination} | others, read)

    if options["vendor_time"] is not None and not (options["vendor"] or options["vendor_python"] or build):
        raise InputError("--vendor-time needs --vendor")
    profile = convlower.load_target(target)
    try:
        with terminal.progress("reading", quiet) as progress:
            source = load_model(model)
            others = {"--report": json_path, "--html": html_path, "--pack": pack, "--build": build}
            others["--stream-head"] = stream_head
            destination = split or output or model.with_name(f"{model.stem}.{profile.file_name}.onnx")
            read = [
                *(("the source model's data", path) for path in source.files),
                ("the source model", model),
                *(("the profile", path) for path in profile_files(target)),
                ("the file of --inputs", options["inputs"]),
                *(("the file of --pass", path) for path in options["passes"]),
            ]
            refuse_harm(others)
            given = {name: value for name, value in options.items() if value is not None}
            given |= {"optimize": not no_optimize, "verify": not no_verify, "split": split is not None}
            given |= {"build": build is not None, "stream_head": stream_head is not None}
            result = convlower.compile(source, profile, progress=progress, **given)
    except ConvlowerError as error:
        for path, content in tell(error.report).items() if error.report else ():
            with replacing(path) as file:
                file.write(content)
        raise
    del source
    release_freed_memory()  # To save, protobuf needs three times the model's size.
    builds = result.build_files(build) if build else {}
    if len(builds) > 1:  # Their names are known only now.
        refuse_harm(others | {f"--build, part {number},": path for number, path in enumerate(builds, 1)})
    files = builds | ({pack: result.packed_weights()} if pack else {}) | tell(result.report)
    if stream_head and result.head:
        files[stream_head] = result.head.SerializeToString()
    with staged(files):
        written = result.save(destination, external_data=external_data)
    if not quiet:
        terminal.show(summary.of_files([*written, *files]))


def _report_files(report: Report, title: str, json_path: Path | None, html_path: Path | None) -> dict[Path, bytes]:
    files = {json_path: report.to_json().encode()} if json_path else {}
    if html_path:
        from convlower.report.html import render_html

        files[html_path] = render_html(report, title).encode()
    return files
