"""Which source nodes keep a lowered model from being legal and wholly on the NPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from convlower.compiler.attempts import Attempt
from convlower.graph.ir import Node
from convlower.graph.ops import Trait, has, ops_with
from convlower.lowering.plans import Step, Treatment
from convlower.onnx_io.signatures import obstacle
from convlower.report import Report
from convlower.report.refusals import broken_limit

_MOVES = ops_with(Trait.SELECTS)


class Fault(NamedTuple):
    node: Node  # Of the graph that was lowered.
    reason: str
    # Otherwise it lies in what was made around the node, such as a reshape for a neighbour, and may go with that one.
    in_itself: bool


def faults(report: Report, attempt: Attempt, opset: int) -> Iterator[Fault]:
    """`opset` is the one that the model should have been written at."""
    steps, source = {step.node.name: step for step in attempt.plan.walk()}, attempt.plan.source
    readers = {value.name: nodes for value, nodes in source.readers().items() if value in source.inputs}
    for broken in report.violations:
        reason = f"illegal on the NPU: {broken_limit(broken.limit, broken.allowed, broken.observed)}"
        if broken.op == "input":
            yield from (Fault(node, reason, False) for node in readers.get(broken.node, ()) if node)
        elif broken.op != "model" and (step := steps.get(broken.node)):
            nodes = [step.node] if step.refusal else _culprits(step, None, steps)
            yield from (Fault(node, reason, step.refusal is not None) for node in nodes)
    for off in (*report.host, *report.unknown_place):
        if (step := steps.get(off.node)) is None:
            continue
        if step.treatment is Treatment.KEPT and step.node.op == off.op:
            yield Fault(step.node, off.reason, True)
        else:
            for node in _culprits(step, off.op, steps):
                yield Fault(node, off.reason if node.op == off.op else f"it needs a {off.op}; {off.reason}", False)
    for node in attempt.lowered.graph.walk() if attempt.opset != opset else ():
        if (why := obstacle(node, attempt.opset, opset)) and node.origin in steps:
            yield Fault(steps[node.origin].node, f"illegal on the NPU: {why}", True)


def _culprits(step: Step, op: str | None, steps: Mapping[str, Step]) -> list[Node]:
    """A move is put off until a node needs its result, and is then made in that node's name. It is the move's fault."""
    if op == step.node.op or (op is not None and op not in _MOVES):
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
    moves = [node for node in (step.node, *put_off) if has(node, Trait.SELECTS) and node.op != "MaxPool"]
    return [node for node in moves if node.op == op] or moves or [step.node]
