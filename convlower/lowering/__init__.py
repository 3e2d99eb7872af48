"""Lowering, in four stages with data between them.

annotations = annotate(graph, device)                   facts about each source node
plan = Chooser(graph, annotations, ...).choose()        a priced plan for the whole graph
lowered = emit(plan, device)                            exactly the nodes that were priced
clean_up(lowered, device)                               without duplicates, and moves that cancel
"""

from convlower.lowering.annotate import annotate
from convlower.lowering.choose import Chooser
from convlower.lowering.cleanup import clean_up
from convlower.lowering.emit import Lowered, emit
from convlower.lowering.plans import Choice, GraphPlan, Step
from convlower.lowering.pricing import DEFAULT_MAX_NODES, Objective

__all__ = [
    "DEFAULT_MAX_NODES",
    "Choice",
    "Chooser",
    "GraphPlan",
    "Lowered",
    "Objective",
    "Step",
    "annotate",
    "clean_up",
    "emit",
]
