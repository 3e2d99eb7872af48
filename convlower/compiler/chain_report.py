"""The report of a split: its parts' reports as one, so that figures and budgets are of the whole chain."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from convlower.compiler.pipeline import Compilation
from convlower.device.placement import HostOperator
from convlower.graph.ops import Trait, has
from convlower.onnx_io.io_layout import Layout
from convlower.onnx_io.reading import read_graph
from convlower.partition.chain import Chain
from convlower.partition.source import Source
from convlower.partition.stages import Partition, Stage
from convlower.profile import Target
from convlower.report import Cut, Figures, LayerReport, PartReport, Report
from convlower.report.figures import Ledger, io_changes

_ADAPTING = "it converts a tensor to or from the NPU's shape"
_COPIED = "a node on the host reads its result"


def cuts_of(source: Source, stages: Sequence[Stage], layouts: Mapping[str, Layout]) -> Iterator[Cut]:
    for index, stage in enumerate(stages):
        own = set(stage.nodes)
        for name in filter(source.makers.__contains__, stage.outputs):
            readers = [source.names[reader] for reader in source.readers.get(name, ()) if reader not in own]
            if readers or name not in source.outputs:
                value = source.values[name]
                shape = layouts[name].shape if name in layouts else value.shape or ()
                yield Cut(name, source.names[source.makers[name]], readers, index, str(value.dtype), list(shape))


def chain_report(
    whole: Compilation, source: Source, found: Partition, chain: Chain, on_npu: Mapping[Stage, Report], target: Target
) -> Report:
    parts, host, layers = list[PartReport](), list[HostOperator](), list[LayerReport]()
    for stage, part, model in zip(found.stages, chain.manifest.parts, chain.models, strict=True):
        if report := on_npu.get(stage):
            assert report.after is not None
            figures = report.after
            layers += (each for each in report.layers if each.name in whole.before.ops)
        else:
            graph = read_graph(model, pin_batch=False)
            graph.sweep()
            ledger = Ledger(graph, target, on_host=True)
            figures = ledger.figures()
            for node in (each for each in graph.nodes if not each.outputs[0].constant):
                position = source.positions.get(node.name)
                reason = _ADAPTING if position is None else found.reasons.get(position, _COPIED)
                # Roundings and copies do no work of their own, unless they are why there is a host part.
                if not has(node, Trait.FREE) or position in found.needed:
                    host.append(HostOperator(node.name, node.op, reason))
                if position is not None:
                    before, after = whole.before.figures(node.name), ledger.figures(node.name)
                    layers.append(LayerReport(node.name, node.op, f"on the host: {reason}", [], before, after))
        parts.append(PartReport(part.file, part.runs_on, part.inputs, part.outputs, model.opset, figures))
    order = {name: position for position, name in enumerate(whole.before.ops)}
    by_name = {layer.name: layer for layer in reversed(layers)}  # A node that was copied is listed once.
    return replace(
        whole.report,
        opset=next((report.opset for report in on_npu.values()), whole.report.opset),
        after=_total([part.figures for part in parts]),
        io=io_changes(whole.graph, chain.manifest.io),
        layers=sorted(by_name.values(), key=lambda layer: order.get(layer.name, len(order))),
        violations=[each for report in on_npu.values() for each in report.violations],
        host=[*host, *(each for report in on_npu.values() for each in report.host)],
        unknown_place=[each for report in on_npu.values() for each in report.unknown_place],
        parts=parts,
        cuts=chain.manifest.cuts,
    )


def _total(parts: Sequence[Figures]) -> Figures:
    timed, computing = parts[0].cycles is not None, sum(each.compute_cycles or 0 for each in parts)
    busy = sum((each.utilisation or 0) * (each.compute_cycles or 0) for each in parts)
    return Figures(
        nodes=sum(each.nodes for each in parts),
        multiplications=sum(each.multiplications for each in parts),
        compute_cycles=computing if timed else None,
        cycles=sum(each.cycles or 0 for each in parts) if timed else None,
        bytes_moved=sum(each.bytes_moved for each in parts),
        utilisation=busy / computing if computing else None,
        weight_bytes=sum(each.weight_bytes for each in parts),
        peak_memory=max(each.peak_memory for each in parts),
    )
