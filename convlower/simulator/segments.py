"""Grouping a graph's nodes into the parts that onnxruntime runs between convolutions.

A segment is every node that has the same longest chain of convolutions behind it, so no node in it reads one of its
own convolutions. onnxruntime runs those too, which gives each a reference on exactly the input that the array gets.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convlower.graph.ir import Graph, Node, Value
from convlower.graph.ops import QDQ
from convlower.layers import windows
from convlower.onnx_io.cutting import Cutter
from convlower.verification.stepper import cut_to_run, run


@dataclass
class Segment:
    nodes: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)  # What is asked of onnxruntime.
    spent: list[Value] = field(default_factory=list)  # What no later segment needs.

    def run(self, cutter: Cutter, live: Mapping[Value, Any]) -> dict[Value, Any]:
        """The results. Their values take the types and shapes that the arrays turn out to have."""
        known, names = {value.name: array for value, array in live.items()}, [value.name for value in self.results]
        if not names:
            return {}
        part, feed = cut_to_run(cutter, cutter.between(known, names), names, known)
        # A pool of threads for each of many small sessions would cost more than it saves.
        arrays = run(part, "model", names, feed, threads=1)
        for value in self.results:
            if isinstance(array := arrays[value.name], np.ndarray):
                value.dtype, value.shape = array.dtype, array.shape
        return {value: arrays[value.name] for value in self.results}


def is_convolution(node: Node) -> bool:
    return windows.weight_of(node) is not None


def segments_of(graph: Graph) -> list[Segment]:
    segments: list[Segment] = []
    ready: dict[Value, int] = {}  # The first segment that may read each value.
    last: dict[Value, int] = {}  # The last that holds it.
    crossing = set(graph.outputs)
    for node in graph.nodes:
        reads = [value for value in node.reads() if value.data is None]
        index = max((ready.get(value, 0) for value in reads), default=0)
        segments += [Segment() for _ in range(len(segments), index + 1)]
        segments[index].nodes.append(node)
        crossing.update(value for value in reads if is_convolution(node) or ready.get(value, 0) < index)
        last |= {value: max(last.get(value, 0), index) for value in (*reads, *node.outputs)}
        ready |= dict.fromkeys(node.outputs, index + is_convolution(node))
    for segment in segments:
        # Roundings are not counted, and some have types that NumPy lacks.
        made = (value for node in segment.nodes for value in node.outputs if node.op not in QDQ or value in crossing)
        segment.results = [value for value in made if value.name]
    for value in last.keys() - set(graph.outputs):
        segments[last[value]].spent.append(value)
    return segments


def peak_elements(graph: Graph, segments: Sequence[Segment]) -> int:
    """The most that are held at once."""
    held = most = sum(value.size for value in graph.inputs)
    for segment in segments:
        held += sum(value.size for node in segment.nodes for value in node.outputs)
        most = max(most, held)
        held -= sum(value.size for value in segment.spent)
    return most
