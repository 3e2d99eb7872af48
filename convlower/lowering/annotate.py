"""The first stage: what can be known of each source node before any plan is chosen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from convlower.build import Site
from convlower.device import Device
from convlower.errors import Decline, NeedsSizes
from convlower.graph.intervals import Range
from convlower.graph.ir import Graph, Node, Readers, is_static
from convlower.graph.ops import Trait, has
from convlower.layers import Conv, Epilogue, Layer, windows
from convlower.layers.quantization import quant_params, rounded_from
from convlower.lowering.ranges import Ranges

_EXACT = ("Abs", "Add", "Cast", "Clip", "Max", "Min", "Mul", "Neg", "Relu", "Sub")  # On whole numbers.


@dataclass(frozen=True)
class Annotation:
    objection: Decline | None  # Why the target refuses the node as it is.
    off_npu: bool  # Whether, as it is, it runs on the host or nobody knows where.
    in_host_body: bool  # Whether it is in an If, Loop or Scan that the host runs. Then it is left alone.
    readers: Sequence[Node | None]  # Of its first result.
    elementwise_after: int  # How many elementwise operators will run on that result, in whatever form it is left.
    next_layers: tuple[Layer, ...]  # The few that then follow in turn, if the form matters to their cost.
    site: Site  # What its plans may know of it.
    activations: Sequence[Node]  # The nodes of the activations in the site's epilogue.
    layer: Layer | Decline | None  # Of a window: its description with its weights, or why rules cannot have one.


Annotations = Mapping[Node, Annotation]


def annotate(graph: Graph, device: Device) -> Annotations:
    """For every node, those of If, Loop and Scan bodies included."""
    ranges, annotations = Ranges(graph, device), {}
    for each, in_host_body in _graphs(graph, device, on_host=False):
        readers = each.readers()
        elementwise_after, before_jumps = _elementwise_after(each, readers), _before_jumps(each, readers)
        for node in each.nodes:
            epilogue, activations = _epilogue(node, readers)
            annotations[node] = Annotation(
                objection=None if in_host_body else _objection(node, device),
                off_npu=device.off_npu(node) is not None,
                in_host_body=in_host_body,
                readers=readers[node.outputs[0]],
                elementwise_after=elementwise_after[node],
                next_layers=(),
                site=_site(node, ranges, epilogue, node in before_jumps),
                activations=activations,
                layer=_layer_or_why_not(node, ranges, device) if windows.is_window(node) else None,
            )
        for node in reversed(each.nodes) if device.settings.optimize else ():
            annotations[node] = replace(annotations[node], next_layers=_next_layers(node, annotations, device))
    return annotations


def _next_layers(node: Node, annotations: Annotations, device: Device) -> tuple[Layer, ...]:
    """Past elementwise operators, which keep any form. A residual sum may read the result too."""
    y, readers = node.outputs[0], annotations[node].readers
    if y.shape is None or not is_static(y.shape):
        return ()
    keeping = [each for each in readers if each and has(each, Trait.ELEMENTWISE) and each.outputs[0].shape == y.shape]
    others = [each for each in readers if each not in keeping]
    if not others:
        runs = {annotations[each].next_layers for each in keeping}
        return runs.pop() if len(runs) == 1 else ()
    reader, *rivals = others
    if rivals or reader is None or not isinstance(layer := annotations[reader].layer, Layer):
        return ()
    return (layer.without_weights(), *annotations[reader].next_layers)[: device.lookahead(y.shape)]


def _graphs(graph: Graph, device: Device, on_host: bool) -> Iterator[tuple[Graph, bool]]:
    """The graph and all bodies within it, each with whether the host runs it whole."""
    yield graph, on_host
    for node in graph.nodes:
        for body in node.bodies:
            yield from _graphs(body, device, on_host or not device.bodies_on_npu(node))


def _objection(node: Node, device: Device) -> Decline | None:
    if objection := device.objection(node):
        return objection
    broken = [each for value in (*node.operands, *node.outputs) for each in device.tensor_violations(value)]
    if layer := windows.describe(node):
        broken += device.window_violations(layer)
    if not broken:
        return None
    if all(each.symbolic for each in broken):
        return NeedsSizes()
    return Decline(f"{broken[0].limit} allows {broken[0].allowed}")


def _elementwise_after(graph: Graph, readers: Readers) -> dict[Node, int]:
    """For each node, the longest chain of elementwise operators that starts at its result."""
    lengths: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        followers = (each for each in readers[node.outputs[0]] if each and has(each, Trait.ELEMENTWISE))
        lengths[node] = max((1 + lengths[each] for each in followers), default=0)
    return lengths


def _site(node: Node, ranges: Ranges, epilogue: Epilogue | None, jumps_next: bool) -> Site:
    computed = [value for value in node.operands if not value.constant]
    data = ranges[computed[0]] if computed else Range()
    for each in (ranges[value] for value in node.operands):
        data = data if each.finite else data | each
    return Site(
        data=data,
        quantized=epilogue is not None or any(value.quant for value in computed),
        epilogue=epilogue,
        jumps_next=jumps_next,
    )


def _before_jumps(graph: Graph, readers: Readers) -> set[Node]:
    """The nodes whose results reach an operator that jumps: at once, or through moves and exact arithmetic."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        after = filter(None, (each for value in node.outputs for each in readers[value]))
        if any(_jumps(each) or (each in found and (has(each, Trait.SELECTS) or each.op in _EXACT)) for each in after):
            found.add(node)
    return found


def _jumps(node: Node) -> bool:
    to_a_float = node.op == "Cast" and node.outputs[0].dtype is not None and node.outputs[0].dtype.kind == "f"
    return has(node, Trait.ELEMENTWISE) and not has(node, Trait.CONTINUOUS) and not to_a_float


def _epilogue(node: Node, readers: Readers) -> tuple[Epilogue | None, list[Node]]:
    after, activations = readers[node.outputs[0]], []
    while len(after) == 1 and (reader := after[0]) and has(reader, Trait.ACTIVATION) and len(reader.inputs) == 1:
        activations.append(reader)
        after = readers[reader.outputs[0]]
    quants = {quant_params(each) if each and _quantizes(each) else None for each in after}
    if len(quants) != 1 or (quant := quants.pop()) is None:
        return None, []
    return Epilogue(quant, tuple((each.op, each.attrs) for each in activations)), activations


def only_rounds(quantize: Node, annotation: Annotation) -> bool:
    """Whether the node is a QuantizeLinear whose integers only go straight back through DequantizeLinear."""
    return _quantizes(quantize) and all(each and rounded_from(each) for each in annotation.readers)


def _quantizes(node: Node) -> bool:
    return node.op == "QuantizeLinear" and has(node, Trait.QDQ)


def _layer_or_why_not(node: Node, ranges: Ranges, device: Device) -> Layer | Decline:
    try:
        layer, x = _rewritable(node), node.operands[0]
        layer = replace(layer, finite_input=ranges[x].finite)
        if not isinstance(layer, Conv):
            return layer
        conv = windows.with_filters(node, layer)
    except Decline as decline:
        return decline
    if not conv.finite_input:
        conv = replace(conv, tap_mask=None)  # The source's own zeros make NaN of an infinity, so they stay.
    if x.quant is None and device.computes_in_half(x.dtype):
        return conv.with_headroom(ranges[x])
    return conv


def _rewritable(node: Node) -> Layer:
    """The node's description. Raises Decline for a format that rules cannot take."""
    layer, x = windows.describe(node), node.operands[0]
    if layer is None:
        raise Decline("the shape of its weights is not known")
    if windows.pads_need_sizes(node, layer):
        raise NeedsSizes
    if node.op not in windows.LOWERABLE:
        raise Decline(f"{node.op} is not a format that can be rewritten; quantize to QDQ, or use a float Conv or pool")
    if any(value.name for value in node.outputs[1:]):
        raise Decline("a MaxPool that gives indices cannot be rewritten")
    if x.dtype is None or (x.shape is not None and 0 in x.shape):
        raise Decline("its input is empty, or of a type that is not known")
    if layer.groups < 0:
        raise NeedsSizes
    if x.quant is None and x.producer is not None and x.producer.op == "DequantizeLinear":
        raise Decline("activations with a scale per channel, a computed scale or a float8 type are not handled")
    return layer
