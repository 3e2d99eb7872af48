"""The pipeline: read, edit, lower, write, audit, verify."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from convlower.compiler.attempts import Attempt, lower
from convlower.compiler.calibration import calibrate
from convlower.compiler.enforcement import refuse_mendable_by_options, refuse_overspending, refuse_violations
from convlower.compiler.options import Options
from convlower.compiler.result import Result
from convlower.compiler.sparsify import measured, sparsified
from convlower.device import Device, Settings
from convlower.device.legality import Constraints
from convlower.device.placement import Placer
from convlower.errors import BudgetError, ConvlowerError, InputError, NotLegalError, VerificationError
from convlower.graph.ir import Graph, is_static
from convlower.lowering.probes import find_probes
from convlower.onnx_io.control_flow import Resolution, resolved
from convlower.onnx_io.input_values import VALUES_KEY, recorded_values
from convlower.onnx_io.io_layout import Layout, record_layouts, to_source
from convlower.onnx_io.pinning import with_sizes_of
from convlower.onnx_io.reading import OLDEST_OPSET, frozen_inputs, read_graph
from convlower.onnx_io.standard_form import mark_counterparts, standardised
from convlower.onnx_io.stored import StoredModel
from convlower.onnx_io.surgeon import operated
from convlower.onnx_io.writing import write_graph
from convlower.profile import Target
from convlower.report import CoarseJoin, Report
from convlower.report.figures import History, Ledger, io_changes, layer_reports
from convlower.report.model import ControlFlow, Status
from convlower.rules import GraphPass, Pass, SurgeonPass, all_passes
from convlower.verification import Verification, verify
from convlower.verification.feeds import load_feeds
from convlower.verification.probes import Record
from convlower.verification.verifier import through_resolution

STAMP_KEY = "convlower.compiled_for"
_STATUSES: dict[type[ConvlowerError], Status] = {
    BudgetError: "over_budget",
    NotLegalError: "not_legal",
    VerificationError: "not_verified",
}


class Compilation:
    """One compile. `report` grows as it goes, and an error that stops it carries what there is."""

    def __init__(self, original: StoredModel, target: Target, options: Options) -> None:
        self._original, self._target, self._options = original, target, options
        if options.max_cycles is not None and target.array is None:
            raise InputError(f"--max-cycles needs a profile with an `array`, and {target.name} has none")
        options.progress("reading", 0, 0)
        settled = original.metadata.get(STAMP_KEY) == self._stamp and not options.input_shapes
        self._resolution = Resolution(original, original, {}) if settled else resolved(original, options.input_shapes)
        source, pruning = self._resolution.model, None
        if options.prune_below is not None or options.sparsity is not None:
            source, pruning = sparsified(source, options.prune_below, options.sparsity)
        self.source = source  # What the result must equal.
        self._compiled_already = self._is_compiled_already()
        self._read()
        self.feeds = [] if options.inputs is None else load_feeds(options.inputs, self.graph.inputs)
        self.before = Ledger(self.graph, target)
        if options.max_cycles is not None and self.before.uncounted:
            raise InputError("--max-cycles cannot be checked while sizes are symbolic; give them with --input-shape")
        self.report = Report(
            status="done",
            message="",
            target=target.name,
            weight_format=target.weights.format,
            source_opset=source.opset,
            opset=source.opset,
            before=self.before.figures(),
            lossy_pruning=pruning,
            uncounted_layers=self.before.uncounted,
            frozen_inputs=frozen_inputs(source),
            input_values=recorded_values(source),
            control_flow=control_flow_report(self._resolution),
            coarse_joins=_coarse_joins(self.graph),
            source_violations=len(self._broken),
        )

    def run(self) -> Result:
        options = self._options
        with self.reporting():
            model, audited, attempt = self.lower_and_audit()
            if not options.allow_violations:
                refuse_mendable_by_options(self.report, attempt.refusals if attempt else {}, self.symbolic_inputs)
                refuse_violations(self.report)
            refuse_overspending(self.report, options)
            del attempt  # Its plans hold copies of weights, and verification needs the room.
            self.verify_model(model)
        return Result(model, [audited], self._target, self.report, self._original.files)

    def lower_and_audit(self) -> tuple[StoredModel, Graph, Attempt | None]:
        """The model whether or not it is legal, the graph that was read back from it, and how it came about."""
        options = self._options
        if self._compiled_already or not options.recipe.lowered:
            model = with_sizes_of(self.graph, self.source)
            return model, self._audit(model, None), None
        optimize = options.optimize and options.recipe.optimize
        model, attempt = self._lower(optimize)
        audited = self._audit(model, attempt)
        if optimize and self.report.violations and not self._broken:
            # An optional rewrite broke a limit that the source keeps, such as that on all the weights together.
            self._read()
            model, attempt = self._lower(optimize=False)
            audited = self._audit(model, attempt)
        return model, audited, attempt

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """A verdict that is raised in the block gets the report as it is then."""
        try:
            yield
        except (NotLegalError, VerificationError) as error:
            error.report = replace(self.report, status=_STATUSES[type(error)], message=str(error))
            raise

    @property
    def symbolic_inputs(self) -> list[str]:
        return [value.name for value in self.graph.inputs if not is_static(value.shape)]

    @property
    def _stamp(self) -> str:
        values = self._original.metadata.get(VALUES_KEY, "")
        settings = f"{self._target.model_dump_json()}{self._options.optimize}{values}"
        return hashlib.sha256(settings.encode()).hexdigest()[:16]

    def _is_compiled_already(self) -> bool:
        """A model that this target gave is only audited, so that a second compile changes nothing."""
        if self.source.metadata.get(STAMP_KEY) != self._stamp or self._options.passes:
            return False
        graph = read_graph(self.source, self._options.input_shapes)
        return not io_changes(graph, {}) and not Constraints(self._target).violations(graph, self.source.opset)

    def _read(self) -> None:
        """Start from the source's graph, which no pass has edited."""
        source, input_shapes = self.source, self._options.input_shapes
        self._template = source if self._compiled_already else standardised(source, input_shapes)
        self.graph = read_graph(self._template, input_shapes)
        if self._template is not source:
            mark_counterparts(self.graph, source)
        self._broken = Constraints(self._target).violations(self.graph, source.opset)
        self.graph.sweep()
        self._edits: dict[str, str] = {}  # What passes on the whole graph did, by the source node's name.

    def _lower(self, optimize: bool) -> tuple[StoredModel, Attempt]:
        options = self._options
        passes = all_passes(options.passes)
        opset = nearest_opset(self._template.opset, self._target)
        recipe = options.recipe
        settings = Settings(
            source_opset=self._template.opset,
            opset=opset,
            optimize=optimize,
            conv3d=recipe.conv3d or options.conv3d,
            has_data=bool(self.feeds),
            cautious=recipe.cautious,
        )
        device = Device(self._target, settings)
        self._edit(passes, device)
        attempt = lower(self.graph, device, passes, options)
        model = self._write(attempt)
        if scales := attempt.lowered.pending_scales:
            options.progress("calibrating", 0, 0)
            calibrate(attempt.lowered.graph, model, scales, [to_source(self.source, feed) for feed in self.feeds])
            model = self._write(attempt)
        model.annotate(STAMP_KEY, self._stamp)
        return model, attempt

    def _edit(self, passes: Sequence[Pass], device: Device) -> None:
        """Run the passes on the whole graph."""
        for each in passes:
            if isinstance(each, GraphPass):
                _run_graph_pass(each, self.graph, device)
            elif isinstance(each, SurgeonPass) and each.applies(self.graph, device):
                self.graph, self._template, folded = operated(self.graph, self._template, each.edit, self._target)
                self._edits |= folded
        self._edits = {node.origin: node.rule for node in self.graph.walk() if node.rule} | self._edits

    def _write(self, attempt: Attempt) -> StoredModel:
        lowered = attempt.lowered
        model = write_graph(lowered.graph, self._template, attempt.opset)
        record_layouts(model, _layouts(attempt))
        Record(find_probes(lowered), [scale.name for scale in lowered.pending_scales]).write(model)
        return model

    def _audit(self, model: StoredModel, attempt: Attempt | None) -> Graph:
        """Judge the model as it will be saved, with shapes inferred afresh. Gives the graph that was read back."""
        self._options.progress("auditing", 0, 0)
        origins = attempt.origins if attempt else {}
        steps = {step.node.name: step for step in attempt.plan.walk()} if attempt else {}
        reasons = {name: str(refusal) for name, refusal in attempt.refusals.items()} if attempt else {}
        audited = read_graph(model)
        placer, remaining = Placer(self._target), []
        for violation in placer.violations(audited, model.opset):
            origin = origins.get(violation.node, violation.node)
            op = steps[origin].node.op if origin in steps else violation.op
            remaining.append(replace(violation, node=origin, op=op, mendable=False, reason=reasons.get(origin, "")))
        placement = placer.placement(audited)
        host, unknown = (
            [replace(each, node=origins.get(each.node, each.node)) for each in operators]
            for operators in (placement.host, placement.unknown)
        )
        after = Ledger(audited, self._target, origins)
        self.report = replace(
            self.report,
            opset=model.opset,
            after=after.figures(source=self.before),
            io=io_changes(self.graph, _layouts(attempt) if attempt else {}),
            layers=layer_reports(self.before, after, History(self._broken, self._edits, steps, reasons), self._target),
            violations=remaining,
            host=host,
            unknown_place=unknown,
        )
        return audited

    def verify_model(self, model: StoredModel) -> None:
        options = self._options
        if options.verify:
            self.verify(lambda: verify(self.source, model, inputs=options.inputs, tolerance=options.tolerance))

    def verify(self, comparison: Callable[[], Verification]) -> None:
        options = self._options
        options.progress("verifying", 0, 0)
        try:
            self._note(through_resolution(self._resolution, comparison, options.inputs, options.tolerance))
        except VerificationError as error:
            self._note(error.verification)
            raise
        if (pruning := self.report.lossy_pruning) is not None:
            pruning = measured(self._resolution.model, self.source, pruning, options.inputs)
            self.report = replace(self.report, lossy_pruning=pruning)

    def _note(self, verification: Verification | None) -> None:
        differences = (*verification.layers, *verification.calibrated) if verification else ()
        by_layer = {each.layer: each for each in differences}
        layers = [replace(layer, difference=by_layer.get(layer.name)) for layer in self.report.layers]
        self.report = replace(self.report, verification=verification, layers=layers)


def control_flow_report(resolution: Resolution) -> list[ControlFlow]:
    return [ControlFlow(each.node, each.op, each.resolved, each.branch, each.reason) for each in resolution.outcomes]


def nearest_opset(own: int, target: Target) -> int:
    """The source's own, or else the nearest below it, or else the nearest above."""
    below = target.opset.at_most(own)
    if below is not None and below >= OLDEST_OPSET:
        return below
    return target.opset.at_least(own) or below or own


def _run_graph_pass(graph_pass: GraphPass, graph: Graph, device: Device) -> None:
    """A value that the pass has changed gets a new name, since verification takes tensors of one name to be equal."""
    unchanged = {value.name for node in graph.walk() for value in node.outputs if value.counterpart}
    graph_pass.edit(graph, device)
    graph.sweep()
    for value in (value for node in graph.walk() for value in node.outputs):
        if value.counterpart is None and value.name in unchanged and value not in graph.outputs:
            value.name += "/edited"


def _coarse_joins(graph: Graph) -> list[CoarseJoin]:
    if not any(node.op == "QuantizeLinear" for node in graph.nodes):
        return []
    from convlower.partition.joins import quantized_coarse

    return list(quantized_coarse(graph))


def _layouts(attempt: Attempt) -> dict[str, Layout]:
    return {value.name: layout for value, layout in attempt.plan.layouts.items()}
