"""The pipeline: load, normalise, prune, lower, audit, verify."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from itertools import count

from convlower.calibration import calibrate
from convlower.device import Device, Settings
from convlower.errors import BudgetError, ConvlowerError, Decline, InputError, NotLegalError, VerificationError
from convlower.graph.ir import Graph, Value, is_static
from convlower.graph.qlinear import as_qdq, match_integers
from convlower.graph.reading import OLDEST_OPSET, modernised, read_graph
from convlower.graph.signatures import obstacle
from convlower.graph.stored import Stored
from convlower.graph.surgeon import operated
from convlower.graph.writing import write_graph
from convlower.io_layout import record_layouts, to_source
from convlower.legality import Constraints, Violation
from convlower.lowering import SYMBOLIC, Lowering, Outcome
from convlower.options import Options
from convlower.planning import Planner
from convlower.profile import Target
from convlower.report import Report
from convlower.report.figures import Ledger, io_changes, layer_reports
from convlower.report.model import Status
from convlower.result import Result
from convlower.rules import GraphPass, OperatorPass, SurgeonPass, WindowPass, installed_passes
from convlower.sparsify import measured, sparsified
from convlower.text import printable
from convlower.verification import verify
from convlower.verification.feeds import load_feeds
from convlower.verification.probes import Record, find_probes

STAMP_KEY = "convlower.compiled_for"
_STATUSES: dict[type[ConvlowerError], Status] = {
    BudgetError: "over_budget",
    NotLegalError: "not_legal",
    VerificationError: "not_verified",
}
_VIOLATIONS_SHOWN = 5


class Compilation:
    """One compile. `report` grows as it goes, and an error that stops it carries what there is."""

    def __init__(self, source: Stored, target: Target, options: Options) -> None:
        self._original, self._target, self._options = source, target, options
        if options.max_cycles is not None and target.array is None:
            raise InputError(f"--max-cycles needs a profile with an `array`, and {target.name} has none")
        options.progress("reading", 0, 0)
        pruning = None
        if options.prune_below is not None or options.sparsity is not None:
            source, pruning = sparsified(source, options.prune_below, options.sparsity)
        self._source = source
        self._template = modernised(qdq := as_qdq(source))
        self._graph = read_graph(self._template, options.input_shapes)
        if qdq is not source:
            match_integers(self._graph, source)
        self._broken = Constraints(target).violations(self._graph, source.opset)
        self._graph.sweep()
        self._feeds = [] if options.inputs is None else load_feeds(options.inputs, self._graph.inputs)
        self._before = Ledger(self._graph, target)
        self.report = Report(
            "done",
            "",
            target.name,
            target.weights.format,
            source.opset,
            source.opset,
            self._before.figures(),
            lossy_pruning=pruning,
        )

    def run(self) -> Result:
        try:
            model, audited = self.lower()
            self._enforce()
            if self._options.verify:
                self._verify(model)
            if self._options.verify and (pruning := self.report.lossy_pruning):
                pruning = measured(self._original, self._source, pruning, self._options.inputs)
                self.report = replace(self.report, lossy_pruning=pruning)
        except (NotLegalError, VerificationError) as error:
            error.report = self.report = replace(self.report, status=_STATUSES[type(error)], message=str(error))
            raise
        return Result(model, audited, self._target, self.report, self._original.files)

    def lower(self) -> tuple[Stored, Graph]:
        """The lowered model, and the graph that the audit read back from it."""
        # A model that this target and these options already gave is only audited, so a second compile changes nothing.
        stamp = hashlib.sha256(f"{self._target.model_dump_json()}{self._options.optimize}".encode()).hexdigest()[:16]
        if self._source.metadata.get(STAMP_KEY) == stamp and not self._broken and not self._options.input_shapes:
            return self._source, self._audit(self._source, self._graph, Outcome(), [])
        for each in installed_passes():
            if isinstance(each, SurgeonPass):
                self._graph, self._template = operated(self._graph, self._template, each.edit, self._target)
        device = self._device(self._allowed_opset())
        for each in installed_passes():
            if isinstance(each, GraphPass):
                each.edit(self._graph, device)
                self._graph.sweep()
        lowered, outcome = self._within_budget(device)
        stuck = {
            n.origin: why for n in lowered.walk() if (why := obstacle(n, self._template.opset, device.settings.opset))
        }
        if stuck and device.settings.opset != self._template.opset:
            device = self._device(self._template.opset)
            lowered, outcome = self._within_budget(device)
            outcome.refusals[lowered.name] = "; ".join(
                f"{name}: {why}" for name, why in list(stuck.items())[:_VIOLATIONS_SHOWN]
            )
        used = {value for node in lowered.walk() for value in node.operands}
        scales = [scale for scale in outcome.pending_scales.values() if scale in used]
        model = self._write(lowered, outcome, device, scales)
        if scales:
            self._options.progress("calibrating", 0, 0)
            calibrate(lowered, model, scales, [to_source(self._source, feed) for feed in self._feeds])
            model = self._write(lowered, outcome, device, scales)
        model.annotate(STAMP_KEY, stamp)
        return model, self._audit(model, lowered, outcome, scales)

    def _allowed_opset(self) -> int:
        own, limit = self._template.opset, self._target.opset
        lower = limit.at_most(own)
        return (lower if lower is not None and lower >= OLDEST_OPSET else limit.at_least(own) or lower) or own

    def _device(self, opset: int) -> Device:
        options = self._options
        return Device(
            self._target, Settings(self._template.opset, opset, options.optimize, options.conv3d, bool(self._feeds))
        )

    def _within_budget(self, device: Device) -> tuple[Graph, Outcome]:
        try:
            return self._lowered(device, frugal=False)
        except BudgetError:
            return self._lowered(device, frugal=True)

    def _lowered(self, device: Device, frugal: bool) -> tuple[Graph, Outcome]:
        passes, options, done = installed_passes(), self._options, count(1)
        planner = Planner(device, [each for each in passes if isinstance(each, WindowPass)], options.max_nodes, frugal)
        lowering = Lowering(planner, [each for each in passes if isinstance(each, OperatorPass)])
        try:
            graph = lowering.graph(
                self._graph, options.io_layout, lambda: options.progress("lowering", next(done), len(self._graph.nodes))
            )
        except Decline as decline:
            raise NotLegalError(str(decline)) from decline
        return graph, lowering.outcome

    def _write(self, lowered: Graph, outcome: Outcome, device: Device, scales: list[Value]) -> Stored:
        model = write_graph(lowered, self._template, device.settings.opset)
        record_layouts(model, outcome.layouts)
        Record(find_probes(outcome.rewritten, outcome.tensors, lowered), [scale.name for scale in scales]).write(model)
        return model

    def _audit(self, model: Stored, lowered: Graph, outcome: Outcome, scales: list[Value]) -> Graph:
        """Judge the model as it will be saved, with shapes inferred afresh."""
        self._options.progress("auditing", 0, 0)
        origins = {node.name: node.origin for node in lowered.walk()}
        audited = read_graph(model)
        remaining = Constraints(self._target).violations(audited, model.opset)
        after = Ledger(audited, self._target, origins)
        calibrated = {node.origin for node in lowered.walk() if node.input(1) in scales} if scales else set()
        self.report = replace(
            self.report,
            opset=model.opset,
            after=after.figures(source=self._before),
            io=io_changes(self._graph, outcome.layouts),
            layers=layer_reports(self._before, after, outcome, self._broken, calibrated, self._target),
            violations=[_explained(each, origins.get(each.node, each.node), outcome) for each in remaining],
        )
        return audited

    def _enforce(self) -> None:
        options, after, remaining = self._options, self.report.after, self.report.violations
        assert after is not None
        if remaining and not options.allow_violations:
            symbolic = [value.name for value in self._graph.inputs if not is_static(value.shape)]
            if symbolic and any(SYMBOLIC in each.reason for each in remaining):
                first = next(each for each in remaining if SYMBOLIC in each.reason)
                raise InputError(f"{first} (symbolic inputs: {', '.join(symbolic)})")
            lines = [
                f"  {printable(str(each))}"
                for each in sorted(remaining, key=lambda each: not each.reason)[:_VIOLATIONS_SHOWN]
            ]
            lines += [f"  and {len(remaining) - len(lines)} more"] * (len(remaining) > len(lines))
            raise NotLegalError("\n".join([f"the model cannot be made legal for {self._target.name}:", *lines]))
        for name, figure, budget in (
            ("cycles", after.cycles, options.max_cycles),
            ("weight-bytes", after.weight_bytes, options.max_weight_bytes),
        ):
            if budget is not None and figure is not None and figure > budget:
                raise BudgetError(
                    f"the lowered model takes {figure:,} {name.replace('-', ' ')}, and --max-{name} is {budget:,}"
                )

    def _verify(self, model: Stored) -> None:
        self._options.progress("verifying", 0, 0)
        verification = None
        try:
            verification = verify(self._source, model, inputs=self._options.inputs, tolerance=self._options.tolerance)
        except VerificationError as error:
            verification = error.verification
            raise
        finally:
            found = (
                {each.layer: each for each in (*verification.layers, *verification.calibrated)} if verification else {}
            )
            layers = [replace(layer, difference=found.get(layer.name)) for layer in self.report.layers]
            self.report = replace(self.report, verification=verification, layers=layers)


def _explained(violation: Violation, origin: str, outcome: Outcome) -> Violation:
    return replace(violation, node=origin, mendable=False, reason=outcome.refusals.get(origin, ""))
