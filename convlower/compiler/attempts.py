"""Running the stages of lowering: again where the result is over the node budget, or cannot be written at the opset."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from convlower.compiler.options import Options
from convlower.device import Device
from convlower.errors import BudgetError, Decline, NeedsOperator, NeedsSizes, TooManyNodes
from convlower.graph.ir import Graph, is_static
from convlower.lowering import Chooser, GraphPlan, Lowered, Objective, annotate, clean_up, emit
from convlower.lowering.schedule import delay_slices
from convlower.onnx_io.opsets import obstacle
from convlower.profile import OpLimits
from convlower.rules import Pass

_OBSTACLES_SHOWN = 5
_OPERATORS_TRIED = 3


@dataclass(frozen=True)
class Attempt:
    plan: GraphPlan
    lowered: Lowered
    opset: int
    refusals: dict[str, Decline]  # Why a limit stays broken, by the name of the source's node, input or graph.

    @property
    def origins(self) -> dict[str, str]:
        """The source's node behind each lowered one, by their names."""
        return {node.name: node.origin for node in self.lowered.graph.walk()}


def lower(graph: Graph, device: Device, passes: Sequence[Pass], options: Options) -> Attempt:
    """If some node cannot be written at the device's opset, the model stays at its own, and the audit says why."""
    own, wanted = device.settings.source_opset, device.settings.opset
    attempt = _within_budget(graph, device, passes, options, "lowering")
    nodes = attempt.lowered.graph.walk() if wanted != own else ()
    obstacles = (f"{node.origin}: {why}" for node in nodes if (why := obstacle(node, own, wanted)))
    if reason := "; ".join(islice(obstacles, _OBSTACLES_SHOWN)):
        device = Device(device.target, replace(device.settings, opset=own))
        attempt = _within_budget(graph, device, passes, options, f"lowering again at opset {own}")
        attempt.refusals[graph.name] = Decline(reason)
    _name_unlocking_operators(attempt, graph, device, passes, options)
    return attempt


def _name_unlocking_operators(
    attempt: Attempt, graph: Graph, device: Device, passes: Sequence[Pass], options: Options
) -> None:
    """A rewrite stops at the first operator that it lacks. Choosing again with it tells whether that was all."""
    lacking = dict.fromkeys(each.op for each in attempt.refusals.values() if isinstance(each, NeedsOperator))
    for op in islice(lacking, _OPERATORS_TRIED):
        target = device.target.model_copy(update={"ops": device.target.ops | {op: OpLimits()}})
        richer = Device(target, device.settings)
        chooser = Chooser(graph, annotate(graph, richer), richer, passes, Objective(target, options.max_nodes))
        with suppress(TooManyNodes):
            for step in chooser.choose().walk():
                refusal = attempt.refusals.get(step.node.name)
                if step.refusal is None and isinstance(refusal, NeedsOperator) and refusal.op == op:
                    attempt.refusals[step.node.name] = Decline(f"it could be rewritten if the target had {op}")


def _within_budget(graph: Graph, device: Device, passes: Sequence[Pass], options: Options, doing: str) -> Attempt:
    """The cheapest graph; or, if that has too many nodes, the one with the fewest."""
    recipe = options.recipe
    annotations = {  # A node that is to be kept is left alone, as those in a body that the host runs are.
        node: replace(each, in_host_body=True) if node.name in recipe.keeping else each
        for node, each in annotate(graph, device).items()
    }

    def attempt(objective: Objective, doing: str) -> Attempt:
        chooser = Chooser(graph, annotations, device, passes, objective, options.io_layout)
        plan = chooser.choose(recipe.avoided_by_node, lambda done: options.progress(doing, done, len(graph.nodes)))
        lowered = emit(plan, device)
        clean_up(lowered, device)
        delay_slices(lowered.graph)
        return Attempt(plan, lowered, device.settings.opset, _refusals(plan, device))

    cheapest = Objective(device.target, options.max_nodes, fewest_nodes=recipe.fewest_nodes)
    try:
        first = attempt(cheapest, doing)
        nodes = sum(1 for _ in first.lowered.graph.walk())
        if nodes <= options.max_nodes and not any(isinstance(each, TooManyNodes) for each in first.refusals.values()):
            return first
    except TooManyNodes:
        pass
    try:
        return attempt(replace(cheapest, fewest_nodes=True), "lowering again with fewer nodes")
    except TooManyNodes as error:
        raise BudgetError(f"{error}; --max-nodes raises the budget") from error


def _refusals(plan: GraphPlan, device: Device) -> dict[str, Decline]:
    symbolic = [value.name for value in plan.source.inputs if not is_static(value.shape)]
    if symbolic:
        unknown_sizes: Decline = NeedsSizes("some of its sizes are symbolic: give them with --input-shape")
    else:
        unknown_sizes = Decline("some of its sizes are known only at run time")
    refusals = dict.fromkeys(symbolic, unknown_sizes)
    for step in plan.walk():
        for body in step.bodies.values():
            for value in body.source.outputs:
                if value.producer and value.shape and is_static(value.shape) and not device.fits(value.shape):
                    reason = "the outputs of an If, Loop or Scan body must keep their shapes"
                    refusals[value.producer.name] = Decline(reason)
        if step.refusal is not None:
            refusals[step.node.name] = unknown_sizes if isinstance(step.refusal, NeedsSizes) else step.refusal
    return refusals
