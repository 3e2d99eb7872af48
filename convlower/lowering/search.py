"""The search for a layer's plan. Rules propose, and cost chooses.

A plan may derive layers that are still illegal, and those are searched for in turn. It is branch and bound: a plan is
dropped as soon as it has cost more than the best so far. What is learnt of each distinct problem is kept.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from convlower.build import Builder, Tensor
from convlower.device import Device
from convlower.device.cost import Cost, least_cost
from convlower.errors import Decline, NeedsSizes, TooManyNodes
from convlower.layers import Layer, Pool
from convlower.lowering.plans import Choice
from convlower.lowering.pricing import Effort, Objective, Outpriced, Pricing, Score
from convlower.lowering.signatures import Signature
from convlower.rules import Plan, Stage, WindowPass

AS_IT_IS = Plan("kept", Builder.place)
MAX_DEPTH = 48  # Of plans within plans.


class _Problem(NamedTuple):
    layer: Layer  # Without its weights.
    stage: int  # The first whose rules it may meet.
    elementwise_after: int
    is_source: bool = False  # Otherwise a plan derived it.
    wanted: int = 1  # How many of the best plans.
    by_weights: tuple[Plan, ...] = ()  # Offered by rules that have seen the weights.
    avoiding: frozenset[str] = frozenset()  # Labels.
    next_layers: tuple[Layer, ...] = ()  # Their best plans for each result's form count as left to the readers.


class _Offer(NamedTuple):
    plans: Sequence[Plan]
    next_stage: int  # At which the layers that they derive go on.
    decisive: bool = False  # If one of them is legal, no later rule is asked.


class _Outcome(NamedTuple):
    """What is known of a problem: its best plans, or why it has none, or that all cost more than some bound."""

    signature: Signature  # That the plans were priced for.
    best: Sequence[Choice] = ()
    why_not: Decline | None = None
    dearer_than: Score | None = None

    def settles(self, bound: Score | None) -> bool:
        return self.dearer_than is None or (bound is not None and bound <= self.dearer_than)


class Search:
    def __init__(self, device: Device, rules: Sequence[WindowPass], objective: Objective) -> None:
        self.device, self.objective, self.effort = device, objective, Effort(objective)
        self._rules = rules
        self._rules_by_stage: dict[int, list[tuple[int, WindowPass]]] = {}
        self._outcomes: dict[Hashable, _Outcome] = {}
        self._depth = 0

    def two_best(
        self,
        layer: Layer,
        x: Tensor,
        elementwise_after: int,
        avoiding: Collection[str],
        next_layers: tuple[Layer, ...] = (),
    ) -> tuple[Sequence[Choice], Signature]:
        """For a source layer: its best plan and the runner-up, and the signature that they were priced for.

        Raises Decline if it has no plan.
        """
        rules = (rule for stage, rule in self._rules_from(Stage.WEIGHTS) if stage == Stage.WEIGHTS)
        by_weights = tuple(plan for rule in rules for plan in self._proposed(rule, layer))
        problem = self._problem(layer, Stage.FORM, elementwise_after)
        if self.device.stopwatch and elementwise_after and not problem.elementwise_after:
            problem = problem._replace(elementwise_after=1)  # Its last node decides whether they are fused.
        problem = problem._replace(is_source=True, wanted=2, by_weights=by_weights, avoiding=frozenset(avoiding))
        signature = Signature(x, layer.epilogue)
        if next_layers:
            try:
                return self._solution(problem._replace(next_layers=next_layers), x, signature)
            except TooManyNodes:
                self.effort.restart()  # The next layer may have used it up, and has a limit of its own.
        return self._solution(problem, x, signature)

    def best(
        self, layer: Layer, x: Tensor, stage: int, elementwise_after: int, bound: Score | None
    ) -> tuple[Choice, Tensor]:
        """For a derived layer: its best plan, and the result that this leaves. Raises Outpriced past `bound`."""
        signature = Signature(x, layer.epilogue)
        (choice,), solved_for = self._solution(self._problem(layer, stage, elementwise_after), x, signature, bound)
        return choice, solved_for.translated(choice.results[0], signature)

    def cost_of_run(self, layers: tuple[Layer, ...], x: Tensor) -> Cost:
        """That of the best plans that need no weights, for layers that follow one another from this form."""
        problem = self._problem(layers[0], Stage.FORM, 0)._replace(is_source=True, next_layers=layers[1:])
        (choice,), _ = self._solution(problem, x, Signature(x, None))
        return choice.full_cost

    def _problem(self, layer: Layer, stage: int, elementwise_after: int) -> _Problem:
        # A result that the target can hold is one value to its readers, however many they are.
        in_parts = not self.device.holds(layer.out_shape)
        return _Problem(layer.without_weights(), stage, elementwise_after if in_parts else 0)

    def _solution(
        self, problem: _Problem, x: Tensor, signature: Signature, bound: Score | None = None
    ) -> tuple[Sequence[Choice], Signature]:
        key = problem, signature.key
        outcome = self._outcomes.get(key)
        if outcome is None or not outcome.settles(bound):
            if self._depth == MAX_DEPTH:
                raise Decline(f"it would take more than {MAX_DEPTH} rewrites, one within another")
            self._depth += 1
            try:
                outcome = self._solve(problem, x, signature, bound)
            finally:
                self._depth -= 1
            if not self.effort.exhausted:  # Otherwise some plans were never tried.
                self._outcomes[key] = outcome
        if not outcome.best:
            raise Outpriced if outcome.why_not is None else outcome.why_not.with_traceback(None)
        return outcome.best, outcome.signature

    def _solve(self, problem: _Problem, x: Tensor, signature: Signature, bound: Score | None) -> _Outcome:
        least = least_cost(problem.layer, self.device.target, may_regroup=problem.stage <= Stage.REGROUP)
        if bound is not None and self.objective.score(least, 0) > bound:
            return _Outcome(signature, dearer_than=bound)
        best: list[Choice] = []
        declines: list[Decline] = []
        outpriced, least_of_parts = False, least_cost(problem.layer, self.device.target, may_regroup=True)
        left_to_readers = partial(Pricing.cost_of_reading, next_layers=problem.next_layers)
        for plan, offer in self._plans(problem):
            to_beat = self.objective.score_of(best[-1]) if len(best) == problem.wanted else bound
            # A plan that has seen the weights may skip some of the work.
            ahead = None if plan is AS_IT_IS or offer.plans is problem.by_weights else least_of_parts
            keeps_source = plan is AS_IT_IS and problem.is_source
            pricing = Pricing(self, "", offer.next_stage, problem.elementwise_after, to_beat, ahead, keeps_source)
            try:
                best.append(pricing.price(plan, problem.layer, [x], left_to_readers))
            except Outpriced:
                outpriced = True
            except Decline as decline:
                declines.append(decline.with_traceback(None))
                continue
            # Of two that cost the same, the simpler is easier to explain.
            best.sort(key=lambda each: (self.objective.score_of(each), len(each.labels)))
            del best[problem.wanted :]
            if offer.decisive:
                break
        if best:
            return _Outcome(signature, best)
        if outpriced:
            return _Outcome(signature, dearer_than=bound)
        return _Outcome(signature, why_not=self._why_not(problem.layer, declines))

    def _plans(self, problem: _Problem) -> Iterator[tuple[Plan, _Offer]]:
        for offer in self._offers(problem):
            yield from ((plan, offer) for plan in offer.plans if plan.label not in problem.avoiding)

    def _offers(self, problem: _Problem) -> Iterator[_Offer]:
        layer, device = problem.layer, self.device
        legal = device.takes(layer) and not (isinstance(layer, Pool) and layer.disputed)
        if legal:
            yield _Offer([AS_IT_IS], problem.stage, decisive=not device.settings.optimize)
        yield _Offer(problem.by_weights, Stage.FORM)
        if legal and len(layer.axes) > 2 and device.array is None:
            return  # Frames would save the multiplications on padding, at a price in traffic that nothing here weighs.
        in_form = layer.ordinary and (layer.dynamic or layer.batch in device.target.tensor.batch)
        for stage, rule in self._rules_from(problem.stage):
            if stage > Stage.FORM and not in_form:
                return
            yield _Offer(self._proposed(rule, layer), stage if rule.again else stage + 1, rule.decisive)

    def _proposed(self, rule: WindowPass, layer: Layer) -> list[Plan]:
        try:
            return list(rule.propose(layer, self.device)) if rule.suits(layer) else []
        except Decline:
            return []

    def _rules_from(self, first: int) -> list[tuple[int, WindowPass]]:
        """The rules that a layer at this stage has yet to meet, each with its stage, in the order they are asked."""
        if first not in self._rules_by_stage:
            staged = [(stage, rule) for rule in self._rules if (stage := rule.stage_from(first)) is not None]
            self._rules_by_stage[first] = sorted(staged, key=lambda each: (each[0], not each[1].decisive))
        return self._rules_by_stage[first]

    def _why_not(self, layer: Layer, declines: Sequence[Decline]) -> Decline:
        if declines:
            return most_telling(declines)
        broken = self.device.layer_violations(layer) or self.device.unmet_conditions(layer)
        limits = "; ".join(f"{each.limit} allows {each.allowed}, not {each.observed}" for each in broken)
        return Decline(f"no rewrite gets past this: {limits or 'the limits on tensor shapes'}")


def most_telling(declines: Sequence[Decline]) -> Decline:
    """The first that the user can do something about, or else the first."""
    return max(declines, key=lambda each: (isinstance(each, TooManyNodes), isinstance(each, NeedsSizes)))
