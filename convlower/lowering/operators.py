"""The plans that operator passes give for one node.

Its own passes are asked first. If they leave it off the NPU, they are asked again with every tensor in four axes, and
then the substitutes, which bring other operators.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from convlower.build import Joined, Tensor
from convlower.build.declines import DoesNotApply
from convlower.device import Device
from convlower.device.cost import Cost
from convlower.errors import Decline, NeedsSizes
from convlower.graph.ir import Node, conforms, is_static
from convlower.graph.ops import is_standard, qualified_name
from convlower.lowering import basic
from convlower.lowering.annotate import Annotation
from convlower.lowering.plans import Choice
from convlower.lowering.pricing import Pricing, nothing_left
from convlower.lowering.search import Search
from convlower.profile import Limit
from convlower.rules import OperatorPass, Plan


class OperatorPlans:
    def __init__(self, search: Search, passes: Sequence[OperatorPass]) -> None:
        self._search, self._device = search, search.device
        self._passes = sorted(passes, key=lambda each: each.last_resort)

    def priced(
        self, node: Node, annotation: Annotation, xs: Sequence[Tensor], avoiding: Collection[str]
    ) -> tuple[list[Choice], list[Decline]]:
        """The plans, and why the others were declined, with the most telling first."""
        op = qualified_name(node)
        own = [each for each in self._passes if op in each.ops and not each.substitute]
        substitutes = [each for each in self._passes if op in each.ops and each.substitute]
        refused, npu_has_it = annotation.objection is not None, self._device.runs(op)
        # What a result leaves to its readers matters only where there is another plan to compare it with.
        has_rivals = not refused or len(own) > 1 or self._device.is_conditional or not npu_has_it
        asking = _Asking(self._search, node, annotation, xs, avoiding, has_rivals)
        settled = False  # A pass that the user brought is there to be used: no substitute takes its place on the NPU.
        for rule in own:
            if not (rule.last_resort and asking.choices):
                found = asking.ask(rule, self._own_plans(rule, node, annotation, xs))
                settled |= not rule.built_in and any(not each.full_cost.host_ops for each in found)
        asking.declines.reverse()  # An operator's most general pass is listed last, and its reason tells the most.
        none_on_npu = all(each.full_cost.host_ops for each in asking.choices)
        stranded = (refused or annotation.off_npu) and none_on_npu
        if stranded and npu_has_it and any(len(x.shape) != 4 for x in xs) and self._four_axes:
            for rule in (each for each in own if not each.last_resort):
                asking.ask(rule, [basic.in_four_axes(basic.by_pass(rule, annotation.site), self._four_axes)])
        if not settled and (stranded or annotation.off_npu or not npu_has_it):
            for rule in substitutes:
                asking.ask(rule, [basic.by_pass(rule, annotation.site)])
        return asking.choices, asking.declines

    def _own_plans(
        self, rule: OperatorPass, node: Node, annotation: Annotation, xs: Sequence[Tensor]
    ) -> Iterator[Plan]:
        """On a tensor in parts, an operator becomes one for each part. On the host it is better to join them first."""
        yield basic.by_pass(rule, annotation.site, gives_an_output=None in annotation.readers)
        if any(isinstance(x, Joined) for x in xs) and not self._device.always_runs(qualified_name(node)):
            yield basic.by_pass(rule, annotation.site, joined_first=True)

    @cached_property
    def _four_axes(self) -> Device | None:
        """The device as if it took no other rank. Many operators are on the NPU only so."""
        target = self._device.target
        if 4 not in target.tensor.rank:
            return None
        tensor = target.tensor.model_copy(update={"rank": Limit((4,))})
        return Device(target.model_copy(update={"tensor": tensor}), self._device.settings)


class _Asking:
    """Gathers the priced plans of one node, and the reasons of those that decline."""

    def __init__(
        self,
        search: Search,
        node: Node,
        annotation: Annotation,
        xs: Sequence[Tensor],
        avoiding: Collection[str],
        has_rivals: bool,
    ) -> None:
        self._search, self._node, self._xs, self._avoiding = search, node, xs, avoiding
        self._elementwise_after, self._left = annotation.elementwise_after, _moves_left if has_rivals else nothing_left
        self.choices, self.declines = list[Choice](), list[Decline]()

    def ask(self, rule: OperatorPass, plans: Iterable[Plan]) -> list[Choice]:
        """Gives the choices that it adds."""
        known = len(self.choices)
        for plan in (each for each in plans if each.label not in self._avoiding):
            try:
                self.choices.append(self._priced(rule, plan))
            except DoesNotApply:
                continue
            except Decline as decline:
                self.declines.append(decline)
        return self.choices[known:]

    def _priced(self, rule: OperatorPass, plan: Plan) -> Choice:
        """Substitutes can be long, so one is given up once it is dearer than a plan that is known."""
        node, search = self._node, self._search
        _require_known(node, sizes=not rule.any_size)
        bound = min(map(search.objective.score_of, self.choices), default=None) if rule.substitute else None
        search.effort.restart()
        pricing = Pricing(search, node.name, elementwise_after=self._elementwise_after, bound=bound)
        choice = pricing.price(plan, node, self._xs, self._left)
        for value, result in zip(node.outputs, choice.results, strict=False):
            unchecked = not value.name or result.dynamic
            assert unchecked or conforms(result.shape, value.shape), f"{rule.label} misshapes {node.name}"
        return choice


def _moves_left(pricing: Pricing, results: Sequence[Tensor]) -> Cost:
    """Their nodes do not count, so a lazy result wins a tie: the next layer may cancel its moves."""
    try:
        return pricing.cost_of_reading(results)._replace(nodes=0)
    except Decline:
        return Cost()  # Whether any reader needs them is seen when one does.


def _require_known(node: Node, sizes: bool) -> None:
    """Nothing can infer the results of a custom operator, so its pass is trusted to know them."""
    for value in (*node.operands, *(node.outputs if is_standard(node) else ())):
        if value.name and value.dtype is None:
            raise Decline(f"the type of {value.name!r} is not known")
        if value.name and sizes and not is_static(value.shape):
            raise Decline(f"{value.name!r} is empty") if 0 in (value.shape or ()) else NeedsSizes()
