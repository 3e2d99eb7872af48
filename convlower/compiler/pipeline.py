"""The pipeline: load, normalise, prune, lower, audit, verify."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from itertools import count, islice

from convlower.compiler.calibration import calibrate
from convlower.compiler.enforcement import refuse_overspending, refuse_violations
from convlower.compiler.options import Options
from convlower.compiler.result import Result
from convlower.compiler.sparsify import measured, sparsified
from convlower.device import Device, Settings
from convlower.device.legality import Constraints, Violation
from convlower.errors import BudgetError, ConvlowerError, Decline, InputError, NotLegalError, VerificationError
from convlower.graph.ir import Graph, Value, is_static
from convlower.lowering.probes import find_probes
from convlower.lowering.search import Planner
from convlower.lowering.walk import Lowering, Outcome
from convlower.onnx_io.io_layout import record_layouts, to_source
from convlower.onnx_io.qlinear import as_qdq, match_integers
from convlower.onnx_io.reading import OLDEST_OPSET, modernised, read_graph
from convlower.onnx_io.signatures import obstacle
from convlower.onnx_io.stored import StoredModel
from convlower.onnx_io.surgeon import operated
from convlower.onnx_io.writing import write_graph
from convlower.profile import Target
from convlower.report import Report
from convlower.report.figures import Ledger, io_changes, layer_reports
from convlower.report.model import Status
from convlower.rules import GraphPass, OperatorPass, SurgeonPass, WindowPass, installed
from convlower.verification import Verification, verify
from convlower.verification.feeds import load_feeds
from convlower.verification.probes import Record

STAMP_KEY = "convlower.compiled_for"
_STATUSES: dict[type[ConvlowerError], Status] = {
    BudgetError: "over_budget",
    NotLegalError: "not_legal",
    VerificationError: "not_verified",
}
_OBSTACLES_SHOWN = 5


class Compilation:
    """One compile. `report` grows as it goes, and an error that stops it carries what there is."""

    def __init__(self, original: StoredModel, target: Target, options: Options) -> None:
        self._original, self._target, self._options = original, target, options
        if options.max_cycles is not None and target.array is None:
            raise InputError(f"--max-cycles needs a profile with an `array`, and {target.name} has none")
        options.progress("reading", 0, 0)
        lossy = options.prune_below is not None or options.sparsity is not None
        source, pruning = sparsified(original, options.prune_below, options.sparsity) if lossy else (original, None)
        self._source = source  # What the result must equal.
        self._template = modernised(qdq := as_qdq(source))
        self._graph = read_graph(self._template, options.input_shapes)
        if qdq is not source:
            match_integers(self._graph, source)
        self._broken = Constraints(target).violations(self._graph, source.opset)
        self._graph.sweep()
        self._feeds = [] if options.inputs is None else load_feeds(options.inputs, self._graph.inputs)
        self._before = Ledger(self._graph, target)
        if options.max_cycles is not None and self._before.uncounted:
            raise InputError("--max-cycles cannot be checked while sizes are symbolic; give them with --input-shape")
        self.report = Report(
            status="done",
            message="",
            target=target.name,
            weight_format=target.weights.format,
            source_opset=source.opset,
            opset=source.opset,
            before=self._before.figures(),
            lossy_pruning=pruning,
            uncounted_layers=self._before.uncounted,
        )

    def run(self) -> Result:
        try:
            model, audited = self._lower()
            if not self._options.allow_violations:
                symbolic = [value.name for value in self._graph.inputs if not is_static(value.shape)]
                refuse_violations(self.report.violations, self._target.name, symbolic)
            assert self.report.after is not None
            refuse_overspending(self.report.after, self._options)
            if self._options.verify:
                self._verify(model)
        except (NotLegalError, VerificationError) as error:
            error.report = replace(self.report, status=_STATUSES[type(error)], message=str(error))
            raise
        return Result(model, audited, self._target, self.report, self._original.files)

    def _lower(self) -> tuple[StoredModel, Graph]:
        """The lowered model, and the graph that the audit read back from it."""
        # A model that this target already gave is only audited, so a second compile changes nothing.
        stamp = hashlib.sha256(f"{self._target.model_dump_json()}{self._options.optimize}".encode()).hexdigest()[:16]
        compiled = self._source.metadata.get(STAMP_KEY) == stamp and not self._options.passes
        if compiled and not self._broken and not io_changes(self._graph, {}):
            return self._source, self._audit(self._source, self._graph, Outcome(), [])
        folded = self._edit()
        lowered, outcome, opset = self._at_nearest_opset()
        outcome.passes |= folded
        used = {value for node in lowered.walk() for value in node.operands}
        scales = [scale for scale in outcome.pending_scales.values() if scale in used]
        model = self._write(lowered, outcome, opset, scales)
        if scales:
            self._options.progress("calibrating", 0, 0)
            calibrate(lowered, model, scales, [to_source(self._source, feed) for feed in self._feeds])
            model = self._write(lowered, outcome, opset, scales)
        model.annotate(STAMP_KEY, stamp)
        return model, self._audit(model, lowered, outcome, scales)

    def _edit(self) -> dict[str, str]:
        """Run the passes on the whole graph, the caller's first. Gives the outcomes of the nodes that they fold."""
        device, outcomes = self._device(self._allowed_opset()), dict[str, str]()
        for each in (*self._options.passes, *installed(SurgeonPass), *installed(GraphPass)):
            if isinstance(each, GraphPass):
                each.edit(self._graph, device)
                self._graph.sweep()
            elif isinstance(each, SurgeonPass) and each.applies(self._graph, device):
                self._graph, self._template, folded = operated(self._graph, self._template, each.edit, self._target)
                outcomes |= folded
        return outcomes

    def _allowed_opset(self) -> int:
        """The source's own, or else the nearest below it, or else the nearest above."""
        own, limit = self._template.opset, self._target.opset
        below = limit.at_most(own)
        return below if below is not None and below >= OLDEST_OPSET else limit.at_least(own) or below or own

    def _device(self, opset: int) -> Device:
        options = self._options
        settings = Settings(self._template.opset, opset, options.optimize, options.conv3d, bool(self._feeds))
        return Device(self._target, settings)

    def _at_nearest_opset(self) -> tuple[Graph, Outcome, int]:
        """If some node cannot be written at an allowed opset, the model stays at its own, and the audit says why."""
        own, opset = self._template.opset, self._allowed_opset()
        lowered, outcome = self._within_budget(opset)
        obstacles = (f"{node.origin}: {why}" for node in lowered.walk() if (why := obstacle(node, own, opset)))
        if opset == own or not (reason := "; ".join(islice(obstacles, _OBSTACLES_SHOWN))):
            return lowered, outcome, opset
        lowered, outcome = self._within_budget(own)
        outcome.refusals[lowered.name] = reason
        return lowered, outcome, own

    def _within_budget(self, opset: int) -> tuple[Graph, Outcome]:
        try:
            return self._lowered(opset, frugal=False)
        except BudgetError:
            return self._lowered(opset, frugal=True)

    def _lowered(self, opset: int, frugal: bool) -> tuple[Graph, Outcome]:
        options, done, total = self._options, count(1), len(self._graph.nodes)
        planner = Planner(self._device(opset), installed(WindowPass, options.passes), options.max_nodes, frugal)
        lowering = Lowering(planner, installed(OperatorPass, options.passes))
        try:
            graph = lowering.graph(
                self._graph, options.io_layout, lambda: options.progress("lowering", next(done), total)
            )
        except Decline as decline:
            raise NotLegalError(str(decline)) from decline
        return graph, lowering.outcome

    def _write(self, lowered: Graph, outcome: Outcome, opset: int, scales: list[Value]) -> StoredModel:
        model = write_graph(lowered, self._template, opset)
        record_layouts(model, outcome.layouts)
        Record(find_probes(outcome.rewritten, outcome.tensors, lowered), [scale.name for scale in scales]).write(model)
        return model

    def _audit(self, model: StoredModel, lowered: Graph, outcome: Outcome, scales: list[Value]) -> Graph:
        """Judge the model as it will be saved, with shapes inferred afresh."""
        self._options.progress("auditing", 0, 0)
        origins, pending = {node.name: node.origin for node in lowered.walk()}, set(scales)
        audited = read_graph(model)
        remaining = Constraints(self._target).violations(audited, model.opset)
        after = Ledger(audited, self._target, origins)
        calibrated = {node.origin for node in lowered.walk() if node.input(1) in pending}
        self.report = replace(
            self.report,
            opset=model.opset,
            after=after.figures(source=self._before),
            io=io_changes(self._graph, outcome.layouts),
            layers=layer_reports(self._before, after, outcome, self._broken, calibrated, self._target),
            violations=[_explained(each, origins.get(each.node, each.node), outcome) for each in remaining],
        )
        return audited

    def _verify(self, model: StoredModel) -> None:
        options = self._options
        options.progress("verifying", 0, 0)
        try:
            self._note(verify(self._source, model, inputs=options.inputs, tolerance=options.tolerance))
        except VerificationError as error:
            self._note(error.verification)
            raise
        if (pruning := self.report.lossy_pruning) is not None:
            pruning = measured(self._original, self._source, pruning, options.inputs)
            self.report = replace(self.report, lossy_pruning=pruning)

    def _note(self, verification: Verification | None) -> None:
        differences = (*verification.layers, *verification.calibrated) if verification else ()
        by_layer = {each.layer: each for each in differences}
        layers = [replace(layer, difference=by_layer.get(layer.name)) for layer in self.report.layers]
        self.report = replace(self.report, verification=verification, layers=layers)


def _explained(violation: Violation, origin: str, outcome: Outcome) -> Violation:
    return replace(violation, node=origin, mendable=False, reason=outcome.refusals.get(origin, ""))
