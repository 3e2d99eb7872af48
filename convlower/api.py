"""`compile`, `check`, `place`, `verify` and `simulate`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, cast

from convlower.compiler.options import DEFAULT_VENDOR_TIME, Options, Progress
from convlower.compiler.pipeline import Compilation
from convlower.compiler.result import Result
from convlower.compiler.user_passes import PassLike, faults_named, load_passes
from convlower.device import Conv3dForm
from convlower.device.legality import Constraints, Violation
from convlower.device.placement import Placement, Placer
from convlower.errors import InputError, NotLegalError
from convlower.lowering import DEFAULT_MAX_NODES
from convlower.onnx_io.control_flow import read_unresolved, resolved, resolved_at
from convlower.onnx_io.input_values import InputValues, recorded_values, with_values
from convlower.onnx_io.io_layout import IoLayout
from convlower.onnx_io.stored import ModelLike, StoredModel, load_model
from convlower.profile import Target, load_target
from convlower.support.files import StrPath
from convlower.verification import Inputs, Verification, verifier
from convlower.verification.comparison import require_valid_tolerance
from convlower.verification.feeds import without_fixed
from convlower.verification.reference import compiled_shapes

if TYPE_CHECKING:
    from convlower.partition.chain import Chain
    from convlower.simulator import Simulation


def compile(
    model: ModelLike | StoredModel,
    target: Target | StrPath,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: InputValues | None = None,
    inputs: Inputs | None = None,
    io_layout: IoLayout = "same-bytes",
    conv3d: Conv3dForm = "auto",
    optimize: bool = True,
    allow_violations: bool = False,
    verify: bool = True,
    tolerance: float | None = None,
    prune_below: float | None = None,
    sparsity: float | str | None = None,
    max_nodes: int = DEFAULT_MAX_NODES,
    max_cycles: int | None = None,
    max_weight_bytes: int | None = None,
    max_host_ops: int | None = None,
    split: StrPath | bool = False,
    cut_at: str | Iterable[str] = (),
    stream: str | Iterable[str] = (),
    stream_window: int | None = None,
    stream_head: StrPath | bool = False,
    vendor: bool = False,
    vendor_python: StrPath | None = None,
    vendor_time: float = DEFAULT_VENDOR_TIME,
    build: StrPath | bool = False,
    passes: Iterable[PassLike] = (),
    progress: Progress | None = None,
) -> Result:
    """Lower `model` for `target`, and verify the result. The caller's ModelProto is not changed.

    With `split`, the result is a chain of NPU and host parts. If `split` is a folder, the chain is saved there.
    With `stream`, as "INPUT:AXIS[:CHUNK]", the result is a step that takes a chunk and carries state. `stream_head`
    cuts off what cannot stream; if it is a file, that is saved there.
    With `vendor`, the target's own compiler chooses between the source and several lowerings. `vendor_python` and
    `build` imply it. `build` keeps what the device loads; if it is a file, that is saved there.

    Raises NotLegalError, VerificationError (both carry a `report`) or InputError.
    """
    options = Options(
        input_shapes=input_shapes,
        inputs=inputs,
        io_layout=io_layout,
        conv3d=conv3d,
        optimize=optimize,
        allow_violations=allow_violations,
        verify=verify,
        tolerance=tolerance,
        prune_below=prune_below,
        sparsity=sparsity,
        max_nodes=max_nodes,
        max_cycles=max_cycles,
        max_weight_bytes=max_weight_bytes,
        max_host_ops=max_host_ops,
        cut_at=(cut_at,) if isinstance(cut_at, str) else tuple(cut_at),
        passes=load_passes(passes),
        progress=progress or (lambda doing, done, total: None),
        vendor_time=vendor_time,
        build=bool(build),
    )
    profile, source = load_target(target), with_values(load_model(model), input_values, input_shapes)
    options = replace(options, inputs=without_fixed(inputs, recorded_values(source)))
    if options.cut_at and not split:
        raise InputError("--cut-at needs --split, which names the folder for the parts")
    data = [Path(inputs).resolve()] if isinstance(inputs, str | PathLike) else []  # Saving spares it too.
    source = replace(source, files=(*source.files, *data))
    requests = [stream] if isinstance(stream, str) else list(stream)
    if not requests and (stream_window is not None or stream_head):
        raise InputError("--stream-window and --stream-head need --stream, which names the input and its time axis")
    if split and split is not True:
        from convlower.partition.folder import require_usable

        require_usable(Path(split))
    lower = partial(_lower, profile, bool(split), vendor or vendor_python is not None or bool(build), vendor_python)
    with faults_named(options.passes):
        if requests:
            from convlower.compiler.streaming import Streaming

            result = Streaming(source, profile, options, requests, stream_window, bool(stream_head)).run(lower)
        else:
            result = lower(source, options)
    for wanted, save in ((split, result.save), (stream_head, result.save_head), (build, result.save_build)):
        if wanted and wanted is not True:
            save(wanted)
    return result


def _lower(
    target: Target, split: bool, vendor: bool, vendor_python: StrPath | None, model: StoredModel, options: Options
) -> Result:
    with ExitStack() as stack:
        referee = None
        if vendor:
            from convlower.compiler.contest.referee import Referee

            referee = stack.enter_context(Referee.of(target, vendor_python, options))
        if split:
            from convlower.compiler.splitting import Splitting

            return Splitting(model, target, options, referee).run()
        return referee.compile(model, target) if referee else Compilation(model, target, options).run()


def place(
    model: ModelLike | StoredModel,
    target: Target | StrPath,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: InputValues | None = None,
) -> Placement:
    """The operators of `model`, as it is, that are legal on `target` but not known to run on its NPU."""
    graph = read_unresolved(with_values(load_model(model), input_values, input_shapes), input_shapes)
    graph.sweep()
    return Placer(load_target(target)).placement(graph)


def check(
    model: ModelLike | StoredModel,
    target: Target | StrPath,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: InputValues | None = None,
    try_compile: bool = False,
) -> list[Violation]:
    """Every limit of `target` that `model` breaks. With `try_compile`, each says whether `compile` mends it."""
    profile, source = load_target(target), with_values(load_model(model), input_values, input_shapes)
    found = Constraints(profile).violations(read_unresolved(source, input_shapes), source.opset)
    if not found or not try_compile:
        return found
    try:
        # With the defaults of `compile`, since an optimisation too can mend a layer: it may prune it until it fits.
        remaining = compile(
            source, profile, input_shapes=input_shapes, allow_violations=True, verify=False
        ).report.violations
    except NotLegalError as error:
        return [replace(each, mendable=False, reason=str(error)) for each in found]
    left = {(each.node, each.limit): each.reason for each in remaining}
    return [
        replace(each, mendable=(each.node, each.limit) not in left, reason=left.get((each.node, each.limit), ""))
        for each in found
    ]


def verify(
    source: ModelLike | StoredModel,
    lowered: ModelLike | StoredModel | Chain,
    *,
    input_values: InputValues | None = None,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
) -> Verification:
    """Raises VerificationError, which holds the `verification`, unless both ran and agree. A folder is a chain.

    An input that `lowered` was compiled without gets the value that it records, unless `input_values` has another.
    A step is run over whole sequences, which is what `inputs` then holds.
    """
    from convlower.partition.chain import Chain
    from convlower.partition.verifying import verify_chain
    from convlower.streaming.runner import load_model_or_chain, record_of
    from convlower.streaming.verifying import verify_step

    require_valid_tolerance(tolerance)
    original, lowered = load_model(source), load_model_or_chain(lowered)
    models = lowered.models if isinstance(lowered, Chain) else [lowered]
    names = {info.name for info in original.skeleton.graph.input}
    recorded = {name: value for model in models for name, value in recorded_values(model).items() if name in names}
    fixed = with_values(original, {**recorded, **(input_values or {})})
    data = without_fixed(inputs, recorded_values(fixed))
    if (record := record_of(lowered)) and not record_of(original):
        return replace(verify_step(fixed, lowered, record, data, tolerance), input_values=recorded_values(fixed))
    resolution = resolved_at(fixed, compiled_shapes(fixed, models))
    if isinstance(lowered, Chain):
        comparison = partial(verify_chain, resolution.model, lowered, data, tolerance)
    else:
        comparison = partial(verifier.verify, resolution.model, lowered, inputs=data, tolerance=tolerance)
    return verifier.through_resolution(resolution, comparison, data, tolerance)


def simulate(
    model: ModelLike,
    target: Target | StrPath,
    *,
    weights: StrPath | bytes | None = None,
    inputs: Inputs | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: InputValues | None = None,
) -> Simulation:
    """Run `model` once, with every convolution computed by the dataflow of `target`, and count the work.

    `weights` is the model's .clw file. The first sample of `inputs` is used; without any, seeded noise is.
    Raises VerificationError if a result differs from onnxruntime's, or InputError.
    """
    from convlower import simulator

    profile, fixed = load_target(target), with_values(load_model(model), input_values, input_shapes)
    stored, data = cast(ModelLike, resolved(fixed, input_shapes).model), without_fixed(inputs, recorded_values(fixed))
    return simulator.simulate(stored, profile, weights=weights, inputs=data, input_shapes=input_shapes)
