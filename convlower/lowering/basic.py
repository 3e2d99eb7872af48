"""The plans that need no rule: to keep a node, to hand a tensor on, and to meet a graph's inputs and outputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from convlower.build import Builder, Joined, Site, Tensor, View
from convlower.build.layouts import materialise
from convlower.build.nodes import emit_unchecked
from convlower.build.quantization import fake_quantize_early
from convlower.device import Device
from convlower.errors import Decline, TooManyNodes
from convlower.graph.forms import inverse
from convlower.graph.ir import Node, QuantParams, Value, is_static
from convlower.graph.ops import Trait, has
from convlower.layers import windows
from convlower.onnx_io.io_layout import Layout
from convlower.rules import OperatorPass, Plan


class Tensors(dict[Value, Tensor]):
    """What each source value has become. A constant stays itself."""

    def __missing__(self, value: Value) -> Tensor:
        return View.of(value)


class CannotMaterialise(Decline):
    """The target has no way to put a source value together from the form that it was left in."""

    def __init__(self, value: Value, why: Decline) -> None:
        super().__init__(f"its result cannot be put together: {why}")
        self.value = value


def _keep(b: Builder, node: Node, xs: Sequence[Tensor]) -> list[Tensor]:
    values = {value: _materialised(b, value, x, None) for value, x in zip(node.operands, xs, strict=True)}
    layer, attrs = windows.describe(node), dict(node.attrs)
    if layer is not None and not windows.pads_need_sizes(node, layer):
        attrs = windows.explicit_attributes(node, layer)
    # A declaration is worth keeping only where nothing can infer it again.
    outputs = [
        replace(each, declared=each.declared if node.domain or not each.dtype else None) for each in node.outputs
    ]
    b.sink.record(replace(node, inputs=[each and values[each] for each in node.inputs], outputs=outputs, attrs=attrs))
    return list(map(View.of, outputs))


KEEP = Plan("kept", _keep)
ALREADY_APPLIED = Plan("applied to each part of the layer before", lambda b, node, xs: xs)
LEFT_TO_THE_DEQUANTIZE = Plan("rounded", lambda b, node, xs: [])


def by_pass(rule: OperatorPass, site: Site, gives_an_output: bool = False, joined_first: bool = False) -> Plan:
    def is_to_be_joined(x: Tensor) -> bool:
        # The parts of an output have to be joined, and here that can still be done in integers.
        return isinstance(x, Joined) and (joined_first or (gives_an_output and x.quant is not None))

    def build(b: Builder, node: Node, xs: Sequence[Tensor]) -> Tensor | Sequence[Tensor]:
        b.site = site if rule.finishes else replace(site, epilogue=None)
        return rule.lower(b, node, [b.contiguous(x) if is_to_be_joined(x) else x for x in xs])

    return Plan(f"joined, then {rule.label}" if joined_first else rule.label, build, rule.finishes)


def in_four_axes(plan: Plan, narrower: Device) -> Plan:
    """The plan as it is spelled for a device that takes no other rank."""

    def build(b: Builder, node: Node, xs: Sequence[Tensor]) -> Tensor | Sequence[Tensor]:
        return plan.build(Builder(narrower, b.sink), node, xs)

    return replace(plan, label=f"{plan.label} in four axes", build=build)


def rounding(quant: QuantParams, rewritten_before: Collection[str]) -> Plan:
    """A QuantizeLinear and DequantizeLinear pair. It goes before the moves that were made for these source nodes."""

    def is_such_a_move(node: Node) -> bool:
        only_moves_data = has(node, Trait.SELECTS) and node.op not in ("Gather", "MaxPool", "Split")
        return only_moves_data and node.origin in rewritten_before

    return Plan("rounded", lambda b, node, xs: fake_quantize_early(b, xs[0], quant, is_such_a_move))


def as_input(source: Value, layout: Layout | None) -> View:
    """The lowered graph's input, read in the source's shape."""
    if layout is None:
        return View.of(replace(source))
    default = None if source.default is None else layout.lower(source.default)
    stored = View(replace(source, shape=layout.shape, default=default), layout.permuted_shape)
    view = stored.transposed(inverse(layout.perm))
    assert view is not None
    return view


def as_output(source: Value, layout: Layout | None) -> Plan:
    """It ends in a copy that bears the output's name. The clean-up drops that where the name can go further up."""

    def build(b: Builder, node: Node, xs: Sequence[Tensor]) -> Tensor:
        value = _materialised(b, source, xs[0], layout)
        if b.device.op_limits("Identity") or not b.device.op_limits("Reshape") or not is_static(value.shape):
            copy = emit_unchecked(b, "Identity", [value], value.shape or ())
        else:
            copy = emit_unchecked(b, "Reshape", [value], value.shape or (), shape=value.shape)
        copy.name, copy.shape, copy.declared = source.name, value.shape, source.declared
        return View.of(copy)

    return Plan("output", build)


def _materialised(b: Builder, source: Value, x: Tensor, layout: Layout | None) -> Value:
    try:
        if layout is not None:
            x = b.reshape(b.contiguous(b.transpose(x, layout.perm)), layout.shape)
        return materialise(b, x)
    except TooManyNodes:
        raise
    except Decline as decline:
        raise CannotMaterialise(source, decline) from decline
