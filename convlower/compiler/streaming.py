"""`--stream`: the source becomes a step, which is compiled like any model and then held to the source itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace

from onnx import helper

from convlower.compiler.options import Options
from convlower.compiler.pipeline import STAMP_KEY, Compilation, control_flow_report
from convlower.compiler.recipes import BOLD, DEFAULT
from convlower.compiler.result import Result
from convlower.compiler.sparsify import measured, sparsified
from convlower.device import Device, Settings
from convlower.errors import ConvlowerError, InputError, NotLegalError, VerificationError
from convlower.lowering import DEFAULT_MAX_NODES
from convlower.onnx_io.io_layout import IO_KEY, Layout, io_layouts, record_layouts
from convlower.onnx_io.reading import frozen_inputs
from convlower.onnx_io.stored import StoredModel
from convlower.partition.chain import Chain
from convlower.profile import Target
from convlower.report import Figures, IoChange, Report
from convlower.report.model import StreamReport, StreamTensor, StreamVerification
from convlower.streaming.sequences import Sequences
from convlower.streaming.step import make_step
from convlower.streaming.tracing import trace
from convlower.streaming.verifying import StreamCheck


class Streaming:
    def __init__(
        self,
        source: StoredModel,
        target: Target,
        options: Options,
        stream: Sequence[str],
        window: int | None,
        head: bool,
    ) -> None:
        if window is not None and window < 1:
            raise InputError(f"--stream-window must be positive, not {window}")
        if window is not None and head:
            raise InputError("--stream-window and --stream-head are two ways to treat a mean; give one or the other")
        options.progress("making the step", 0, 0)
        self._original, self._target, self._pruning = source, target, None
        if options.prune_below is not None or options.sparsity is not None:
            source, self._pruning = sparsified(source, options.prune_below, options.sparsity)
        self._trace = trace(source, stream, options.input_shapes, window, head)
        opset = self._trace.template.opset
        made = make_step(self._trace, Device(target, Settings(opset, opset)))
        self._step, self._record = made.model, made.record
        self._sequences, self._head = Sequences(self._trace, made.record, options.inputs), self._trace.head()
        feeds = self._sequences.feeds_of_steps(self._step) if options.inputs is not None else None
        # Where a gain is in doubt, the default keeps a layer as its author wrote it. A step has no such form to keep.
        self._options = replace(options, input_shapes=None, inputs=feeds, prune_below=None, sparsity=None, recipe=BOLD)
        self._report = StreamReport(
            inputs=[StreamTensor(name, x.axis, x.chunk, 0) for name, x in made.record.inputs.items()],
            outputs=[StreamTensor(name, y.axis, y.chunk, y.delay) for name, y in made.record.outputs.items()],
            state_tensors=len(made.record.state),
            state_bytes=made.state_bytes,
            end_flags=list(made.record.ended.values()),
            clip_length=next(iter(self._sequences.usual_lengths.values())),
            window=window,
            head_nodes=self._trace.head_nodes,
        )

    def run(self, lower: Callable[[StoredModel, Options], Result]) -> Result:
        step = _without(self._step, IO_KEY, STAMP_KEY)  # The source may have been compiled already. The step has not.
        try:
            result = lower(replace(step, files=self._original.files), self._options)
        except ConvlowerError as error:
            error.report = error.report and self._of_stream(error.report)
            raise
        result = result.as_step(self._with_records(result.stored), self._head)
        self._report = replace(self._report, clip=self._cost_of_clip())
        try:
            if self._options.verify:
                self._verify(result)
        except VerificationError as error:
            if isinstance(error.verification, StreamVerification):
                self._report = replace(self._report, verification=error.verification)
            error.report = replace(self._of_stream(result.report), status="not_verified", message=str(error))
            raise
        result.report = self._of_stream(result.report)
        return result

    def _with_records(self, lowered: StoredModel | Chain) -> StoredModel | Chain:
        """The step's own layouts come before those of lowering. A model has kept its stream record; a chain has not."""
        if isinstance(lowered, StoredModel):
            return _with_layouts(lowered, io_layouts(self._step))
        models = [_with_layouts(model, io_layouts(self._step)) for model in lowered.models]
        layouts = {
            name: each for model in models for name, each in io_layouts(model).items() if name in self._record.clip
        }
        manifest = replace(lowered.manifest, io={**lowered.manifest.io, **layouts}, stream=asdict(self._record))
        return replace(lowered, manifest=manifest, models=models)

    def _verify(self, result: Result) -> None:
        self._options.progress("verifying the stream", 0, 0)
        check = StreamCheck(self._sequences, result.stored, self._options.tolerance)
        self._report = replace(self._report, verification=check.verdict())
        if self._record.window:
            self._report = replace(self._report, window_effect=check.effect_of_window())
        if self._pruning:
            clip = self._sequences.of_lengths(self._sequences.usual_lengths)
            self._pruning = measured(self._original, self._trace.source, self._pruning, clip)

    def _cost_of_clip(self) -> Figures | None:
        """What a compile without `--stream` would give, if it gives anything."""
        options = replace(
            self._options,
            input_shapes=self._trace.question.at(self._sequences.usual_lengths).shapes,
            inputs=None,
            recipe=DEFAULT,
            max_nodes=DEFAULT_MAX_NODES,
            progress=lambda doing, done, total: self._options.progress("estimating the whole clip", done, total),
        )
        clip = Compilation(self._trace.source, self._target, options)
        try:
            clip.lower_and_audit()
        except NotLegalError:
            return None
        return None if clip.report.violations else clip.report.after

    def _of_stream(self, report: Report) -> Report:
        layouts = io_layouts(self._step).items()
        own = [IoChange(name, "input", x.source_shape, x.source_shape, x.perm, x.shape) for name, x in layouts]
        return replace(
            report,
            io=[*own, *report.io],
            stream=self._report,
            source_opset=self._original.opset,
            lossy_pruning=self._pruning,
            frozen_inputs=frozen_inputs(self._original),
            control_flow=control_flow_report(self._trace.resolution),
        )


def _without(model: StoredModel, *keys: str) -> StoredModel:
    """A copy that lacks these entries of its metadata."""
    model = model.fork()
    helper.set_model_props(model.skeleton, {key: text for key, text in model.metadata.items() if key not in keys})
    return model


def _with_layouts(model: StoredModel, earlier: Mapping[str, Layout]) -> StoredModel:
    later, model = io_layouts(model), _without(model, IO_KEY)
    record_layouts(
        model, {info.name: earlier[info.name] for info in model.skeleton.graph.input if info.name in earlier}
    )
    record_layouts(model, later)
    return model
