"""`convlower compile`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import convlower
from convlower.cli import parameters, terminal
from convlower.cli.outputs import refuse_harmful, refuse_harmful_to_chain
from convlower.cli.parameters import FILE
from convlower.cli.sections import SectionedCommand
from convlower.errors import ConvlowerError, InputError
from convlower.support.files import replacing, staged
from convlower.support.memory import release_freed_memory

if TYPE_CHECKING:
    from convlower.report import Report

_POSITIVE = click.IntRange(min=1)
_SECTIONS = {
    "Target and inputs": "--target --input-shape --input-value --inputs",
    "Files to write": "--output --report --html --pack --external-data",
    "Split between NPU and host": "--split --cut-at",
    "Ask the vendor's compiler": "--vendor --build --vendor-python --vendor-time",
    "Stream video or audio": "--stream --stream-head --stream-window",
    "Steer the rewrites": "--io-layout --conv3d --pass --no-optimize --allow-violations",
    "Verify": "--tolerance --no-verify",
    "Prune (changes the results)": "--prune-below --sparsity",
    "Budgets (exit 1 if exceeded)": "--max-cycles --max-weight-bytes --max-host-ops --max-nodes",
    "Messages": "--quiet --verbose --help",
}


@click.command("compile", cls=SectionedCommand, sections=_SECTIONS)
@parameters.model
@parameters.target
@click.option("-o", "--output", type=FILE, metavar="OUT", help="The model. Default: <stem>.<target>.onnx.")
@click.option("--split", type=FILE, metavar="DIR", help="Write NPU models, CPU models and a manifest to this folder.")
@click.option("--cut-at", multiple=True, metavar="NAME", help="Cut at this tensor, or after this node. Repeatable.")
@click.option(
    "--stream",
    multiple=True,
    metavar="INPUT:AXIS[:CHUNK]",
    help="Write a model that takes CHUNK frames of this time axis in each call, and carries state between calls. "
    "Once for each such input.",
)
@click.option("--stream-window", type=_POSITIVE, metavar="N", help="Lossy: average the last N frames, not the clip.")
@click.option("--stream-head", type=FILE, metavar="FILE", help="Move the nodes that need a whole clip to this file.")
@click.option("--vendor", is_flag=True, help="Build the source and several rewrites of it, and keep the best.")
@click.option("--vendor-python", metavar="PATH", help="A Python that has the compiler installed. Implies --vendor.")
@click.option("--vendor-time", type=float, metavar="SECONDS", help="The time budget of --vendor. Default: 600.")
@click.option("--build", type=FILE, metavar="FILE", help="Write the file that the board loads. Implies --vendor.")
@click.option("--report", "json_path", type=FILE, metavar="R.json", help="The report, as JSON.")
@click.option("--html", "html_path", type=FILE, metavar="R.html", help="The report, as one offline page.")
@click.option("--pack", type=FILE, metavar="W.clw", help="The Conv weights, packed without their zeros.")
@click.option("--external-data", is_flag=True, help="Keep the weights in a file beside OUT, as is done past 2 GB.")
@parameters.input_shapes
@parameters.input_values
@click.option(
    "--io-layout",
    type=click.Choice(["same-bytes", "frames"]),
    help="How a 5-D input or output becomes 4-D: with its bytes in order (the default), or as [N,D*C,H,W].",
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
@click.option("--no-optimize", is_flag=True, help="Rewrite only what the target does not allow.")
@click.option("--allow-violations", is_flag=True, help="Save the model even if it still breaks limits.")
@parameters.inputs
@parameters.tolerance
@click.option("--no-verify", is_flag=True, help="Do not compare the result with its source.")
@click.option("--prune-below", type=float, metavar="X", help="Zero the Conv weights of magnitude below X.")
@click.option("--sparsity", metavar="S", help="Zero a share (0.5) or a pattern (2:4) of the Conv weights.")
@click.option("--max-nodes", type=_POSITIVE, metavar="N", help="Nodes in the result. Default: 200,000.")
@click.option("--max-cycles", type=_POSITIVE, metavar="N", help="Estimated cycles, data movement included.")
@click.option("--max-weight-bytes", type=_POSITIVE, metavar="N", help="Bytes of weights, as the model stores them.")
@click.option("--max-host-ops", type=click.IntRange(min=0), metavar="N", help="Operators left to the host's CPU.")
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
    """Rewrite MODEL for a target, verify the result, and save it.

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
