"""Which source nodes keep a lowered model from being legal and wholly on the NPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from convlower.compiler.attempts import Attempt
from convlower.graph.ir import Node
from convlower.graph.ops import Trait, is_standard, ops_with
from convlower.lowering.plans import Step, Treatment
from convlower.onnx_io.opsets import obstacle
from convlower.report import Report
from convlower.report.refusals import broken_limit

_MOVES = set(ops_with(Trait.SELECTS)) - {"MaxPool"}


class Doubt(IntEnum):
    """How likely a fault is to go away once others have. The surest are dealt with first."""

    NONE = 0  # It lies in what the node computes.
    A_MOVE = 1  # The node is a move, which may have to be made only because of a layout or a neighbour.
    AROUND_IT = 2  # It lies in moves that were made around the node's own work.


class Fault(NamedTuple):
    node: Node  # Of the graph that was lowered.
    reason: str
    doubt: Doubt


def faults(report: Report, attempt: Attempt, opset: int) -> Iterator[Fault]:
    """`opset` is the one that the model should have been written at."""
    source = attempt.plan.source
    # The report names a node that a pass made by the source node that it stands for.
    steps = {step.node.origin: step for step in attempt.plan.walk()}
    steps |= {step.node.name: step for step in attempt.plan.walk()}
    readers = {value.name: nodes for value, nodes in source.readers().items() if value in source.inputs}
    ops_before_passes = {layer.name: layer.op for layer in report.layers}

    def source_op(node: Node) -> str:
        return ops_before_passes.get(node.origin, node.op)

    for broken in report.violations:
        reason = f"illegal on the NPU: {broken_limit(broken.limit, broken.allowed, broken.observed)}"
        of_rewrite = f"its rewrite would be {reason}"
        if broken.op == "input":
            yield from (_doubtful(node, reason) for node in readers.get(broken.node, ()) if node)
        elif broken.op != "model" and (step := steps.get(broken.node)):
            if step.refusal:
                yield Fault(step.node, reason if source_op(step.node) == step.node.op else of_rewrite, Doubt.NONE)
            else:
                yield from (_doubtful(node, of_rewrite) for node in _culprits(step, None, steps))
    for off in (*report.host, *report.unknown_place):
        if (step := steps.get(off.node)) is None:
            continue
        is_own = off.op not in _MOVES or (step.treatment is Treatment.KEPT and step.node.op == off.op)
        for node in [step.node] if is_own else _culprits(step, off.op, steps):
            reason = off.reason if source_op(node) == off.op else f"its rewrite would need {off.op}; {off.reason}"
            yield Fault(node, reason, Doubt.NONE) if is_own else _doubtful(node, reason)
    for node in attempt.lowered.graph.walk() if attempt.opset != opset else ():
        if (why := obstacle(node, attempt.opset, opset)) and node.origin in steps:
            yield Fault(steps[node.origin].node, f"illegal on the NPU: {why}", Doubt.NONE)


def is_move(node: Node) -> bool:
    return node.op in _MOVES and is_standard(node)


def _doubtful(node: Node, reason: str) -> Fault:
    return Fault(node, reason, Doubt.A_MOVE if is_move(node) else Doubt.AROUND_IT)


def _culprits(step: Step, op: str | None, steps: Mapping[str, Step]) -> list[Node]:
    """A move is put off until a node needs its result, and is then made in that node's name. It is the move's fault."""
    if op == step.node.op:
        return [step.node]
    put_off: dict[Node, None] = {}
    pending = [step]
    while pending:
        for value in pending.pop().reads:
            before = steps.get(value.producer.name) if value.producer else None
            if before is None or before.node in put_off or before.treatment in (Treatment.KEPT, Treatment.LAYER):
                continue
            if not all(result.materialised for result in before.choice.results):
                put_off[before.node] = None
                pending.append(before)
    moves = list(filter(is_move, (step.node, *put_off)))
    return [node for node in moves if node.op == op] or moves or [step.node]
