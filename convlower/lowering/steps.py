"""Choosing for one source node, given the forms that its operands were left in."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from convlower.build import Joined, Tensor
from convlower.errors import Decline, NeedsSizes, TooManyNodes
from convlower.graph.ir import Node, Value
from convlower.graph.ops import qualified_name
from convlower.layers import Layer, Pool
from convlower.layers.quantization import rounded_from
from convlower.lowering import basic
from convlower.lowering.annotate import Annotation, Annotations, only_rounds
from convlower.lowering.emit import built_cost
from convlower.lowering.operators import OperatorPlans
from convlower.lowering.plans import Choice, Step, Treatment
from convlower.lowering.pricing import Pricing
from convlower.lowering.search import AS_IT_IS, Search, most_telling
from convlower.lowering.signatures import Signature
from convlower.rules import OperatorPass, Plan


class StepChooser:
    """`tensors` and `steps` hold what has been chosen for the nodes before."""

    def __init__(
        self,
        search: Search,
        passes: Sequence[OperatorPass],
        annotations: Annotations,
        tensors: basic.Tensors,
        steps: Mapping[Node, Step],
        only_if_needed: bool = False,
    ) -> None:
        self._only_if_needed = only_if_needed  # Whether a layer that runs on the NPU is left as it is.
        self._search, self._device, self._objective = search, search.device, search.objective
        self._annotations, self._tensors, self._steps = annotations, tensors, steps
        self._operators = OperatorPlans(search, passes)

    def step(self, node: Node, avoiding: Collection[str]) -> Step:
        """The best step whose plan has none of these labels. Raises CannotMaterialise if there is none."""
        annotation = self._annotations[node]
        self._search.effort.restart()
        stays_on_host = annotation.off_npu and annotation.objection is None and not self._device.settings.optimize
        if annotation.in_host_body or stays_on_host:
            return self._kept(node)
        try:
            if annotation.layer is not None:
                return self._for_window(node, annotation, avoiding)
            return self._absorbed(node) or self._for_rounding(node) or self._for_operator(node, annotation, avoiding)
        except basic.CannotMaterialise:
            raise
        except Decline as decline:
            self._search.effort.restart()
            return replace(self._kept(node), refusal=None if annotation.objection is None else decline)

    def _step(self, node: Node, treatment: Treatment, plan: Plan, reads: Sequence[Value]) -> Step:
        choice = Pricing(self._search, node.name).price(plan, node, [self._tensors[value] for value in reads])
        return Step(node, treatment, choice, node, reads)

    def _kept(self, node: Node) -> Step:
        return self._step(node, Treatment.KEPT, basic.KEEP, node.operands)

    def _before(self, value: Value) -> Step | None:
        return self._steps.get(value.producer) if value.producer else None

    # Windows

    def _for_window(self, node: Node, annotation: Annotation, avoiding: Collection[str]) -> Step:
        if not isinstance(annotation.layer, Layer):
            raise annotation.layer or Decline()
        if self._only_if_needed and runs_as_it_is(annotation) and (kept := self._kept_if_possible(node)):
            return kept
        x = self._tensors[node.operands[0]]
        layer = replace(annotation.layer, quantized=x.quant is not None)
        if layer.quantized and layer.op != "MaxPool":
            layer = replace(layer, epilogue=annotation.site.epilogue)
        best, *_ = considered = self._layer_choices(layer, x, annotation, avoiding)
        if best.plan is AS_IT_IS and annotation.objection is None:
            return replace(self._kept(node), considered=considered)
        if annotation.off_npu and annotation.objection is None:
            kept = self._kept_if_possible(node)
            if kept and not self._objective.is_worth_it(best, kept.choice):
                return replace(kept, considered=[kept.choice, best])
        self._require_data(best)
        step = Step(node, Treatment.LAYER, best, layer, node.operands[:1], considered)
        return replace(step, rounded_next=annotation.site.epilogue is not None, finished=layer.epilogue is not None)

    def _layer_choices(
        self, layer: Layer, x: Tensor, annotation: Annotation, avoiding: Collection[str]
    ) -> list[Choice]:
        try:
            found, solved_for = self._search.two_best(
                layer, x, annotation.elementwise_after, avoiding, annotation.next_layers
            )
        except Decline as decline:
            if layer.dynamic and not isinstance(decline, TooManyNodes):
                raise NeedsSizes from decline
            raise
        signature = Signature(x, layer.epilogue)
        choices = [replace(each, results=[solved_for.translated(each.results[0], signature)]) for each in found]
        if self._device.array is None or not self._device.array.zero_skip:
            return choices
        # The search prices weights as dense. Where zeros are free, the finalists and the source meet with their own.
        if self._device.takes(layer) and all(each.plan is not AS_IT_IS for each in choices):
            choices.append(Pricing(self._search).price(AS_IT_IS, layer.without_weights(), [x]))
        choices = [replace(each, cost=built_cost(each, layer, x, self._device)) for each in choices]
        return sorted(choices, key=self._objective.score_of)[:2]

    def _require_data(self, choice: Choice) -> None:
        if choice.calibrated and not self._device.settings.has_data:
            raise Decline("no exact form is legal, and the scales of its partial sums need real data: pass --inputs")

    # Quantization

    def _absorbed(self, node: Node) -> Step | None:
        """An activation that the layer before applies to each of its parts."""
        before = self._before(node.operands[0]) if node.operands else None
        while before is not None and before.choice.plan is basic.ALREADY_APPLIED:
            before = self._before(before.reads[0])
        if before is None or not before.finished or node not in self._annotations[before.node].activations:
            return None
        return self._step(node, Treatment.ABSORBED, basic.ALREADY_APPLIED, node.operands)

    def _for_rounding(self, node: Node) -> Step | None:
        """After a rewrite, a QuantizeLinear and DequantizeLinear pair is one step, which the second of them takes."""
        readers = self._annotations[node].readers
        if only_rounds(node, self._annotations[node]) and all(each and self._rounding(each) for each in readers):
            return self._step(node, Treatment.ABSORBED, basic.LEFT_TO_THE_DEQUANTIZE, [])
        before = self._before(node.operands[0]) if node.operands else None
        return self._rounding(node) if before and before.choice.plan is basic.LEFT_TO_THE_DEQUANTIZE else None

    def _rounding(self, dequantize: Node) -> Step | None:
        source, quant = rounded_from(dequantize), dequantize.outputs[0].quant
        if source is None or quant is None:
            return None
        x, before = self._tensors[source], self._before(source)
        rewritten = not x.materialised or (before is not None and before.treatment is not Treatment.KEPT)
        if x.quant != quant and (x.dynamic or not rewritten):
            return None
        operators = set()
        while before is not None and before.treatment is Treatment.OPERATOR:
            operators.add(before.node.name)
            before = self._before(before.reads[0])
        try:
            return self._step(dequantize, Treatment.ROUNDING, basic.rounding(quant, operators), [source])
        except Decline:
            return None

    # Other operators

    def _for_operator(self, node: Node, annotation: Annotation, avoiding: Collection[str]) -> Step:
        """Passes are asked if the node is illegal or on the host, or if keeping it would materialise an operand."""
        xs = [self._tensors[value] for value in node.operands]
        legal = annotation.objection is None
        if node.outputs[0].constant or (legal and not annotation.off_npu and all(x.materialised for x in xs)):
            return self._kept(node)
        choices, declines = self._operators.priced(node, annotation, xs, avoiding)
        if legal and not choices:
            return self._kept(node)
        if not choices:
            no_rewrite = Decline(f"there is no rewrite for {qualified_name(node)}")
            symbolic = [annotation.objection] if isinstance(annotation.objection, NeedsSizes) else []
            # A pass that only fails to make the same operator again has nothing to add to the violation.
            telling = [each for each in declines if str(each) != str(annotation.objection)]
            raise most_telling([*telling, *symbolic, no_rewrite])
        keeps_tiles = any(map(self._is_too_long_for_a_layer, xs)) and not all(each.cost.host_ops for each in choices)
        if legal and not keeps_tiles and (kept := self._kept_if_possible(node)):
            if annotation.off_npu:
                choices = [each for each in choices if self._objective.is_worth_it(each, kept.choice)]
            choices.append(kept.choice)
        best, *_ = considered = sorted(choices, key=self._objective.score_of)[:2]
        if best.plan is basic.KEEP:
            return Step(node, Treatment.KEPT, best, node, node.operands, considered)
        self._require_data(best)
        step = Step(node, Treatment.OPERATOR, best, node, node.operands, considered)
        return replace(step, rounded_next=annotation.site.epilogue is not None, finished=best.plan.finishes)

    def _is_too_long_for_a_layer(self, x: Tensor) -> bool:
        """Whether it is a sequence in tiles, which the next layer would only have to cut again."""
        return isinstance(x, Joined) and x.tiles and len(x.shape) == 3 and not self._device.fits((1, 1, 1, x.shape[2]))

    def _kept_if_possible(self, node: Node) -> Step | None:
        try:
            return self._kept(node)
        except Decline:
            return None


def runs_as_it_is(annotation: Annotation) -> bool:
    """Whether the node is legal and on the NPU, so that a rewrite of it is optional."""
    disputed = isinstance(annotation.layer, Pool) and annotation.layer.disputed
    return annotation.objection is None and not annotation.off_npu and not disputed
