"""One walk over the source graph, in which each node is kept, planned as a layer, or said in the builder's verbs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from convlower.build import Joined, Tensor, View
from convlower.device.cost import node_cost, ranking
from convlower.errors import BudgetError, Decline, TooManyNodes
from convlower.graph.forms import inverse
from convlower.graph.ir import Graph, Node, Value, is_static
from convlower.layers import Conv, Epilogue, Layer, windows
from convlower.layers.quantization import quant_params, rounded_from
from convlower.lowering.search import KEEP, Choice, GraphBuilder, Planner
from convlower.onnx_io.io_layout import IoLayout, Layout
from convlower.rules import OperatorPass

SYMBOLIC = "some of its sizes are symbolic: give them with --input-shape"
_DATA_DEPENDENT = "some of its sizes are known only at run time"
_ACTIVATIONS = ("Relu", "Clip", "LeakyRelu")


@dataclass
class Outcome:
    """What became of the source's nodes and values. Nodes go by name."""

    tensors: dict[Value, Tensor] = field(default_factory=dict)
    rewritten: dict[Value, Node] = field(default_factory=dict)  # Values that verification should compare.
    choices: dict[str, Sequence[Choice]] = field(default_factory=dict)  # The best first.
    passes: dict[str, str] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)
    pending_scales: dict[int, Value] = field(default_factory=dict)


class Lowering:
    def __init__(self, planner: Planner, passes: Sequence[OperatorPass], outer: Lowering | None = None) -> None:
        self._planner, self._device, self._passes = planner, planner.device, passes
        self._b: GraphBuilder = GraphBuilder(planner, outer._b if outer else None)
        self.outcome: Outcome = outer.outcome if outer else Outcome(pending_scales=self._b.constants.pending)
        self._readers: defaultdict[Value, list[Node | None]] = defaultdict(list)
        self._open_sizes: str = outer._open_sizes if outer else SYMBOLIC  # Why a size may not be known.
        self._finished: set[Node] = set()  # Activations that went into the layer before them.

    def graph(self, source: Graph, style: IoLayout | None, step: Callable[[], None] = lambda: None) -> Graph:
        """A body, whose inputs and outputs must keep their shapes, has no `style`."""
        self._readers = source.readers()
        if style is not None and all(is_static(value.shape) for value in source.inputs):
            self._open_sizes = _DATA_DEPENDENT
        inputs = [self._input(value, style) for value in source.inputs]
        for node in source.nodes:
            self._b.origin, self._b.rule = node.name, ""
            try:
                self._node(node)
            except TooManyNodes as error:
                raise BudgetError(f"{node.name} ({node.op}): {error}; --max-nodes raises the budget") from error
            step()
        self._b.rule = "output"
        outputs = {value: self._output(value, style, inputs) for value in dict.fromkeys(source.outputs)}
        lowered = Graph(self._b.nodes, inputs, [outputs[value] for value in source.outputs], source.name)
        lowered.sweep()
        return lowered

    def _tensor(self, value: Value) -> Tensor:
        return self.outcome.tensors.get(value) or View.of(value)

    def _layout(self, value: Value, style: IoLayout | None) -> Layout | None:
        if style is None or value.shape is None or not is_static(value.shape):
            return None
        if layout := Layout.choose(value.shape, style, self._device.fits):
            self.outcome.layouts[value.name] = layout
        return layout

    def _input(self, source: Value, style: IoLayout | None) -> Value:
        value, layout = replace(source), self._layout(source, style)
        self.outcome.tensors[source] = View.of(value)
        if layout is not None:
            value.shape = layout.shape
            self.outcome.tensors[source] = self._b.transpose(View(value, layout.permuted_shape), inverse(layout.perm))
        elif source.shape is not None and not is_static(source.shape):
            self.outcome.refusals[source.name] = SYMBOLIC
        return value

    def _output(self, source: Value, style: IoLayout | None, inputs: Sequence[Value]) -> Value:
        b, x = self._b, self._tensor(source)
        b.origin = source.producer.name if source.producer else source.name
        try:
            layout = self._layout(source, style)
            value = b.forced(b.reshape(b.plain(b.transpose(x, layout.perm)), layout.shape) if layout else x)
        except Decline as decline:
            raise Decline(f"output {source.name!r} cannot be put together: {decline}") from decline
        if style is None and not self._device.fits(x.shape):
            self.outcome.refusals.setdefault(b.origin, "the outputs of an If, Loop or Scan body must keep their shapes")
        if style is not None and value in inputs and value.name == source.name:
            return value
        if value.declared is not None or value.data is not None or value.producer not in b.nodes:
            value = b.unchecked("Identity", value, value.shape)
        value.name, value.declared = source.name, source.declared
        return value

    def _node(self, node: Node) -> None:
        if node in self._finished:
            self.outcome.tensors[node.outputs[0]] = self._tensor(node.operands[0])
            self.outcome.passes[node.name] = "applied to each part of the layer before"
            return
        try:
            results = self._rounding(node) or (self._layer(node) if windows.is_window(node) else self._operator(node))
        except TooManyNodes:
            raise
        except Decline as decline:
            self.outcome.refusals[node.name], results = str(decline), None
        if results is None:
            self._keep(node)
            return
        for value, result in zip(node.outputs, results, strict=False):
            assert value.shape is None or not is_static(value.shape) or result.shape == value.shape, node.name
            self.outcome.tensors[value] = result
            if self._comparable(node, value, result):
                self.outcome.rewritten[value] = node
                if isinstance(result, View) and result.materialised and _made_for(node, result):
                    result.value.name = value.name

    def _comparable(self, node: Node, value: Value, result: Tensor) -> bool:
        """Rounded values that stand for an unrounded one are compared where the source rounds them."""
        rounded = [view for view in result.views() if view.quant is not None]
        if value.quant is not None or not rounded:
            return True
        return all(_made_for(node, view) for view in rounded) and not self._epilogue(node)

    def _keep(self, node: Node) -> None:
        b, attrs = self._b, dict(node.attrs)
        b.rule = "back to the source's shape"
        try:
            inputs = [value and b.forced(self._tensor(value)) for value in node.inputs]
        except Decline as decline:
            raise Decline(f"the inputs of {node.name} ({node.op}) cannot be put together: {decline}") from decline
        for name, body in attrs.items():
            if isinstance(body, Graph):
                attrs[name] = Lowering(self._planner, self._passes, self).graph(body, None)
        if (layer := windows.describe(node)) is not None and not windows.pads_need_sizes(node, layer):
            attrs = windows.explicit_attributes(node, layer)
        outputs = [
            replace(value, declared=value.declared if node.domain or value.dtype is None else None)
            for value in node.outputs
        ]
        b.record(replace(node, inputs=inputs, outputs=outputs, attrs=attrs))
        self.outcome.tensors |= {source: View.of(value) for source, value in zip(node.outputs, outputs, strict=True)}
        self.outcome.rewritten |= {value: node for value in node.outputs if value.quant is not None or node.rule}
        if node.rule:
            self.outcome.passes.setdefault(node.origin, node.rule)

    def _rounding(self, node: Node) -> list[Tensor] | None:
        """A QuantizeLinear and DequantizeLinear pair is one step, and none at all after a layer that has taken it."""
        if (source := rounded_from(node)) is None or (quant := node.outputs[0].quant) is None:
            return None
        x = self._tensor(source)
        self._b.rule = "rounded"
        if x.quant == quant:
            return [x]
        rewritten = not x.materialised or any(view.value.producer and view.value.producer.rule for view in x.views())
        return [self._b.round_early(x, quant)] if rewritten and is_static(x.shape) else None

    def _epilogue(self, node: Node) -> tuple[Epilogue, list[Node]] | None:
        """The activations and the rounding that follow a node, if nothing else reads what lies between."""
        value, chain = node.outputs[0], list[Node]()
        while len(readers := self._readers[value]) == 1 and (reader := readers[0]) and _is_activation(reader):
            value, chain = reader.outputs[0], [*chain, reader]
        grids = {quant_params(reader) if reader and reader.op == "QuantizeLinear" else None for reader in readers}
        if len(grids) != 1 or (grid := grids.pop()) is None:
            return None
        return Epilogue(grid, tuple((each.op, each.attrs) for each in chain)), chain

    def _layer(self, node: Node) -> list[Tensor] | None:
        layer, x = windows.describe(node), self._tensor(node.operands[0])
        if layer is None:
            raise Decline("the shape of its weights is not known")
        if windows.pads_need_sizes(node, layer):
            raise Decline(self._open_sizes)
        legal = self._device.takes(layer) and self._device.objection(node) is None
        try:
            layer, absorbed = self._rewritable(node, layer, x)
            stand_in = Value(node.operands[0].name, x.dtype, layer.in_shape, quant=x.quant)
            choices = self._planner.two_best(layer, View.of(stand_in) if layer.dynamic else x)
        except Decline as decline:
            if legal:
                return None
            raise Decline(f"{decline}; {self._open_sizes}") if layer.dynamic else decline from None
        self.outcome.choices[node.name] = choices = self._weighed_with_zeros(node, legal, choices)
        if choices[0].plan is KEEP and legal:
            return None
        self._b.reserve(choices[0].cost.nodes)
        self._b.rule = "rewritten"
        if layer.dynamic:
            y: Tensor = self._b.carry_out_open(choices[0], layer, self._b.value(x), stand_in, node.outputs[0].shape)
        else:
            y = self._b.carry_out(choices[0], layer, x)
        self._finished.update(absorbed)
        return [y]

    def _rewritable(self, node: Node, layer: Layer, x: Tensor) -> tuple[Layer, list[Node]]:
        """The layer with its weights and what follows it. Raises Decline for a format that rules cannot take."""
        if node.op not in windows.LOWERABLE:
            raise Decline(
                f"{node.op} is not a format that can be rewritten; quantize to QDQ, or use a float Conv or pool"
            )
        if any(value.name for value in node.outputs[1:]):
            raise Decline("a MaxPool that gives indices cannot be rewritten")
        before = node.operands[0]
        if before.dtype is None or (before.shape is not None and 0 in before.shape):
            raise Decline("its input is empty, or of a type that is not known")
        if not isinstance(layer, Conv) and (before.shape is None or before.shape[1] < 0):
            raise Decline("the number of its channels is not known")
        if before.quant is None and before.producer is not None and before.producer.op == "DequantizeLinear":
            raise Decline("activations with a scale per channel, a computed scale or a float8 type are not handled")
        layer = replace(layer, quantized=x.quant is not None)
        if isinstance(layer, Conv):
            layer = windows.with_filters(node, layer)
        if x.quant is None or node.op == "MaxPool" or (found := self._epilogue(node)) is None:
            return layer, []
        return replace(layer, epilogue=found[0]), found[1]

    def _weighed_with_zeros(self, node: Node, legal: bool, choices: list[Choice]) -> list[Choice]:
        """Plans are priced as if dense, which skipping zeros can only beat. The source's own zeros are known."""
        if self._device.array is None or not self._device.array.zero_skip or not legal:
            return choices
        actual = node_cost(node, self._device.target)
        priced = [each for each in choices if each.plan is not KEEP]
        priced += [Choice(KEEP, 0, actual, choices[0].result, ())]
        return sorted(priced, key=lambda each: ranking(each.cost, self._device.target))

    def _operator(self, node: Node) -> list[Tensor] | None:
        """None keeps the node: it is legal, and its operands are at hand or no pass can use them as they are."""
        xs, objection = [self._tensor(value) for value in node.operands], self._objection(node)
        if node.outputs[0].constant or (objection is None and all(x.materialised for x in xs)):
            return None
        reason = f"there is no rewrite for {node.op}"
        for rule in self._passes:
            if node.op not in rule.ops or (node.domain and quant_params(node) is None):
                continue
            try:
                self._require_known(node, sizes=not rule.any_size)
                return self._by_pass(rule, node, xs)
            except TooManyNodes:
                raise
            except Decline as decline:
                reason = str(decline)
        if objection is not None:
            raise Decline(reason)
        return None

    def _objection(self, node: Node) -> str | None:
        misses = (miss for value in (*node.operands, *node.outputs) for miss in self._device.tensor_violations(value))
        return self._device.objection(node) or next((f"{miss.limit} allows {miss.allowed}" for miss in misses), None)

    def _require_known(self, node: Node, sizes: bool) -> None:
        for value in filter(lambda each: each.name, (*node.operands, *node.outputs)):
            if value.dtype is None:
                raise Decline(f"the type of {value.name!r} is not known")
            if sizes and not is_static(value.shape):
                raise Decline(f"{value.name!r} is empty" if 0 in (value.shape or ()) else self._open_sizes)

    def _by_pass(self, rule: OperatorPass, node: Node, xs: list[Tensor]) -> list[Tensor]:
        self._b.rule = rule.lower.__name__.strip("_").replace("_", " ")
        if None in self._readers[node.outputs[0]]:
            # The parts of an output have to be joined, and here that can still be done in integers.
            xs = [self._b.plain(x) if isinstance(x, Joined) and x.quant else x for x in xs]
        results = rule.lower(self._b, node, xs)
        self.outcome.passes[node.name] = self._b.rule
        return list(results) if isinstance(results, Sequence) else [results]


def _is_activation(node: Node) -> bool:
    return node.op in _ACTIVATIONS and len(node.inputs) == 1


def _made_for(node: Node, view: View) -> bool:
    return view.value.producer is not None and view.value.producer.origin == node.name
