"""The verdict on each hand gradient of one graph, and the reason for it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from tinygrad_bp.check.closeness import (
    MARGIN,
    RELATIVE,
    RELATIVE_SINGLE,
    agreement,
    close,
    decimals,
    is_symmetric,
)
from tinygrad_bp.check.diagnosis.constants import Constants, ratio
from tinygrad_bp.check.diagnosis.names import Names
from tinygrad_bp.check.diagnosis.search import Standard, explanations
from tinygrad_bp.check.diagnosis.shapes import reshapings
from tinygrad_bp.check.diagnosis.step import Budget, Step
from tinygrad_bp.check.flow import Flow, Gradients
from tinygrad_bp.check.kinks import other_conventions
from tinygrad_bp.check.report import Verdict
from tinygrad_bp.check.rounding import measure_noise
from tinygrad_bp.graph import Node
from tinygrad_bp.ops import dtype_of, shape_of

MOST_SOURCES = 8  # earlier failures that one step is tried with
NARROW_MARGIN = 3  # on the largest noise of an array, which is measured well
WORK_PER_CLAIM, WORK_IN_ALL = 30_000, 300_000


def judge(
    output: Node,
    hands: Gradients,
    variables: Mapping[str, Any],
    hand_noise: Gradients | None = None,
) -> "Judge":
    """The verdicts, under the convention for kinks that suits the hand gradients best.

    `variables` gives names to nodes and plain arrays. `hand_noise` is known rounding in `hands`.
    """

    def judged(flow: Flow) -> Judge:
        return Judge(flow, hands, Names(flow, hands, variables), hand_noise or {})

    best = judged(Flow(output))
    if best.all_hold:
        return best
    return max([best, *map(judged, other_conventions(best.flow))], key=lambda x: x.score)


class Judge:
    def __init__(self, flow: Flow, hands: Gradients, names: Names, hand_noise: Gradients) -> None:
        self.flow, self.hands, self.names, self.hand_noise = flow, hands, names, hand_noise
        single = flow.is_single or any(dtype_of(x) == np.float32 for x in hands.values())
        self.precision = np.finfo(np.float32 if single else np.float64)
        self.relative = RELATIVE_SINGLE if single else RELATIVE
        self.budget = Budget(WORK_IN_ALL)
        self.verdicts: dict[Node, Verdict] = {}
        self.rounded: dict[Node, int] = {}  # the decimals of a claim that is right to no more
        self.sources: dict[Node, list[Node]] = {}  # what an inherited claim builds on
        self._doubts: dict[Node, list[Node]] = {}  # the failed or rounded claims before a node
        for node in (*flow.order, *[node for node in hands if node not in flow.place]):
            self._doubts[node] = self._doubts_before(node)
            if node in hands:
                self.verdicts[node] = self._verdict(node)

    @property
    def all_hold(self) -> bool:
        return not any(map(self._fails, self.verdicts))

    @property
    def score(self) -> int:
        return sum({"holds": 2, "inherited": 1}.get(x, 0) for x in self.verdicts.values())

    def true(self, node: Node) -> Any:
        return self.flow.true[node] if node in self.flow.uses else np.zeros_like(node.value)[()]

    def _doubts_before(self, node: Node) -> list[Node]:
        consumers = [edge.consumer for edge in self.flow.uses.get(node, ())]
        found = {x for x in consumers if x in self.rounded or self._fails(x)}
        found.update(x for consumer in consumers for x in self._doubts[consumer])
        return sorted(found, key=self.flow.place.__getitem__, reverse=True)[:MOST_SOURCES]

    def _fails(self, node: Node) -> bool:
        return self.verdicts.get(node, "holds") != "holds"

    def _verdict(self, node: Node) -> Verdict:
        hand, true = self.hands[node], self.true(node)
        if close(hand, true, 0.0, self.relative):
            return "holds"
        if shape_of(hand) == shape_of(true):
            if close(hand, true, self.noise(node), self.relative):
                return "wrong" if self._is_hidden_by_noise(node) else "holds"
            if self.flow.needs_symmetry and is_symmetric(node.value) and self._holds_in_pairs(node):
                return "holds"
            if places := decimals(hand, true):
                self.rounded[node] = places
                return "holds"
        for given, expected in self._from_hand_values(node):
            if self._follows(node, expected):
                used = self._used(node, given)
                if any(map(self._fails, used)):
                    self.sources[node] = list(filter(self._fails, used))
                    return "inherited"
                if any(x in self.rounded for x in used):
                    self.rounded[node] = 0
                    return "holds"
        return "wrong"

    def _holds_in_pairs(self, node: Node) -> bool:
        """Mirrored entries of a symmetric matrix move together, so only their sum is defined."""
        hand, true, noise = self.hands[node], self.true(node), np.max(self.noise(node))
        return close(hand + hand.mT, true + true.mT, noise, self.relative)

    @cached_property
    def _noises(self) -> list[dict[Node, Any]]:
        feeding = {node: self.hands[node] for node in self._true_intermediates}
        starts = [{}, feeding] if feeding else [{}]
        return measure_noise(self.flow, list(self.hands), starts, self.precision, textbook=True)

    @cached_property
    def _engine_noise(self) -> dict[Node, Any]:
        return measure_noise(self.flow, list(self.hands), [{}], self.precision, textbook=False)[0]

    def noise(self, node: Node) -> Any:
        return self._noises[0][node] + self.hand_noise.get(node, 0.0)

    def _step_noise(self, node: Node, expected: Any) -> Any:
        parts = [noise[node] for noise in self._noises]
        return sum(x if shape_of(x) == shape_of(expected) else np.max(x, initial=0) for x in parts)

    def _is_hidden_by_noise(self, node: Node) -> bool:
        """A right formula may lose every digit, as a(1 − a) does at z = 40. Where the engine's
        own digits are good, the generous margin for single entries must not excuse a wrong one.
        """
        hand, true = self.hands[node], self.true(node)
        size, gap = np.max(np.abs(true)), np.max(np.abs(hand - true))
        if not gap > 0.01 * size or np.max(self._engine_noise[node]) > 1e-4 * size:
            return False
        own = MARGIN * np.max(self.hand_noise.get(node, 0.0))
        if gap > NARROW_MARGIN * np.max(self._noises[0][node]) + own:
            return True
        likely = self._constants.nearest(ratio(hand, true))
        return likely is not None and close(hand, likely[0] * true, 0.0, self.relative)

    @cached_property
    def _arrivals(self) -> Gradients:
        return self.flow.arrivals(self.hands, {})

    def _from_hand_values(self, node: Node) -> Iterator[tuple[Gradients, Any]]:
        """What the step would give from all earlier hand values, and then from some of them:
        its author may have gone around one, or have made up for its shape.
        """
        doubts = self._doubts[node]
        if not doubts:
            return
        yield self.hands, self._arrivals.get(node)
        for given in self._selections(doubts):
            if not self.budget:
                return
            nodes = self.flow.between(node, given)
            self.budget.spend(len(nodes))
            yield given, self.flow.arrivals(given, {}, nodes).get(node)

    def _selections(self, doubts: list[Node]) -> Iterator[Gradients]:
        for doubt in doubts:
            hand = self.hands[doubt]
            yield {doubt: hand}
            if len(doubts) > 1:
                yield {x: self.hands[x] for x in doubts if x is not doubt}
            if shape_of(hand) != shape_of(doubt.value):
                for repaired, _ in islice(reshapings(hand, shape_of(doubt.value)), 3):
                    yield {x: self.hands[x] for x in doubts} | {doubt: repaired}

    def _follows(self, node: Node, expected: Any) -> bool:
        hand = self.hands[node]
        if expected is None or shape_of(hand) != shape_of(expected):
            return False
        agrees = agreement(hand, expected, self._step_noise(node, expected), self.relative)
        if not all(np.all(np.isfinite(self.hands[x])) for x in self._doubts[node]):
            agrees |= ~np.isfinite(hand)  # NumPy spreads a NaN further than the chain rule does
        return bool(np.all(agrees) or decimals(hand, expected))

    def _used(self, node: Node, given: Gradients) -> list[Node]:
        """The doubtful claims that `node` is nearest to."""
        doubts = [x for x in self._doubts[node] if x in given]
        if not self.budget:
            return doubts[:1]
        nodes = self.flow.between(node, given)
        self.budget.spend(len(nodes))
        ends = {edge.consumer for x in nodes for edge in self.flow.uses[x]}
        return [x for x in doubts if x in ends] or doubts[:1]

    @cached_property
    def _constants(self) -> Constants:
        return Constants(self.flow.edges, self.names.numbers)

    @cached_property
    def _true_intermediates(self) -> Gradients:
        return {node: self.true(node) for node in self.hands if node.op is not None}

    def explanations(self, node: Node) -> Iterator[str]:
        """Sentences that each account for all of a wrong claim's numbers, the simplest first."""
        budget = Budget(WORK_PER_CLAIM, self.budget)
        steps = [Step(self.flow, node, self._true_intermediates, {}, budget)]
        if self._doubts[node] and self._arrivals.get(node) is not None:
            steps.insert(0, Step(self.flow, node, self.hands, self._arrivals, budget))
        if self._true_intermediates:  # its author may have gone around them
            steps.append(Step(self.flow, node, {}, {}, budget))
        for step in steps:
            noise = float(np.max(self._step_noise(node, step.expected), initial=0))
            standard = Standard(noise, self.relative)
            yield from explanations(self.hands[node], step, self.names, self._constants, standard)
