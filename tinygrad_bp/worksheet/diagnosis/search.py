"""The search for the smallest edit that makes a wrong formula hold."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinygrad_bp.worksheet import limits
from tinygrad_bp.worksheet.diagnosis import arrays, rewrites
from tinygrad_bp.worksheet.diagnosis.case import Case, Edit, Phrase, both, change, say
from tinygrad_bp.worksheet.diagnosis.linear import Batch, Linear, scaled
from tinygrad_bp.worksheet.diagnosis.paths import Paths
from tinygrad_bp.worksheet.diagnosis.pool import Pool
from tinygrad_bp.worksheet.model import values
from tinygrad_bp.worksheet.model.point import Point
from tinygrad_bp.worksheet.reading import syntax
from tinygrad_bp.worksheet.reading.source import WorksheetError
from tinygrad_bp.worksheet.reading.syntax import Node
from tinygrad_bp.worksheet.verdicts import Outcome, Trial

_TOLERANCE = 1e-8  # of a gap: what passes is only a candidate, and is then checked in full
_SHARP = 1e-10  # rounding error, as measured with a disturbance far larger than real rounding
_MOST_CANDIDATES = 60  # of one round
_MOST_REPAIRED_SHAPES = 12
_MOST_REJECTIONS = 25  # of candidates that passed at three points; each costs a full check
_MOST_IN_A_TERM = 120
_PLAIN_MISTAKE = 1.25  # no path or term costs less, so a cheaper edit ends the search early
_FAR_FETCHED = 1.7  # with two edits this dear, anything can be made to fit
ONE_MISTAKE = 2.0  # two edits cost more
_DEAREST = 4.2


@dataclass(frozen=True)
class Repair:
    cost: float
    mistake: Phrase
    formula: Node  # what the focus becomes


def telling_point(trial: Trial) -> Point | None:
    """Of the points at which the formula fails, one with few zeros to cause coincidences."""

    def score(point: Point) -> tuple[bool, float]:
        pair = trial.pair(point)
        is_finite = pair is not None and bool(np.isfinite(pair[0]).all())
        zeros = np.mean([np.mean(value == 0) for value in point.values.values()] or [0])
        return not is_finite, float(zeros + (pair is not None and 1 - np.mean(pair[1] != 0)))

    points = itertools.chain(trial.points.random, trial.points.extra())
    failing = (point for point in points if trial.at(point) is Outcome.DIFFERS)
    sharp = (point for point in failing if trial.blur(point) < _SHARP)
    wanted = 4 if trial.points.sheet.is_piecewise else 1
    found = list(itertools.islice(sharp, wanted))
    return min(found, key=score, default=None) or trial.counterexample()


class Search:
    """`accept` has the last word on what the focus becomes: it tries that at fresh points."""

    def __init__(self, case: Case, pool: Pool, accept: Callable[[Node], bool]) -> None:
        self.case, self.pool, self.accept = case, pool, accept
        self.linear = Linear(case, pool)

    @classmethod
    def start(
        cls,
        trial: Trial,
        offset: int,
        tainted: Container[str],
        accept: Callable[[Node], bool],
        focus: Node | None = None,
    ) -> Search | None:
        point = telling_point(trial)
        if point is None:
            return None
        case = Case(trial, point, values.Work(limits.MAX_SEARCH_WORK), focus)
        return cls(case, Pool(case, offset, tainted), accept)

    @cached_property
    def paths(self) -> Paths:
        return Paths(self.pool)

    def best(self) -> Repair | None:
        if len(self.case.nodes) > limits.MAX_SEARCHED_SIZE:
            return None
        try:
            return self._one_edit() or self._two_edits() or self._an_edit_in_each_term()
        except values.TooMuchWork:
            return None
        finally:
            self.case.work.done = 0  # the graph's own formula is still to be found

    def _tried(self, edits: Iterable[Edit]) -> Batch:
        listed = list(edits)
        self.case.work.add(0, operations=10 * len(listed))
        gaps = np.array([self.case.gap(self.case.edited(edit)) for edit in listed])
        places = np.array([id(edit.changes[0][0]) for edit in listed], int)
        return Batch(gaps, np.array([edit.cost for edit in listed]), listed.__getitem__, places)

    @cached_property
    def _simple(self) -> list[Batch]:
        case, linear = self.case, self.linear
        edits = [*rewrites.sign_edits(case), *rewrites.factor_edits(case)]
        edits += arrays.array_edits(case, self.pool)
        edits += rewrites.substitutions(case, self.pool, set(linear.slopes))
        constants = [*linear.constants(), *linear.other_constants()]
        return [self._tried(edits), *constants, *linear.factors(), *linear.replacements()]

    @cached_property
    def _further(self) -> list[Batch]:
        case, linear, paths = self.case, self.linear, self.paths
        edits = [
            *rewrites.function_edits(case, self.pool),
            *arrays.missing_matrices(case, self.pool),
        ]
        missing_term = lambda piece: say("the term {} is missing", piece.node)  # noqa: E731
        return [
            self._tried(edits),
            *paths.missing(),
            *linear.factors(paths.factors),
            *linear.terms(paths.branches, paths.describe, 1.26),
            *linear.terms(linear.signed_pieces, missing_term, 1.6),
        ]

    @cached_property
    def _singles(self) -> Batch:
        return _joined(self._simple + self._further)

    def _one_edit(self) -> Repair | None:
        plain = self._first(self._matches(_joined(self._simple)), below=_PLAIN_MISTAKE)
        return plain or self._first(self._matches(self._singles), below=ONE_MISTAKE)

    def _two_edits(self) -> Repair | None:
        if np.isnan(self.linear.gap):
            return self._after_repairing_the_shape()
        doubles = _joined(list(self.linear.factor_pairs()))
        either = _joined([doubles, self._singles])
        found = [
            *self._matches(either),
            *self._rescaled(),
            *self._pairs(self._singles, self._singles),
        ]
        repair = self._first(found) or self._first(self._pairs(doubles, either, most=ONE_MISTAKE))
        return repair or self._after(self._cheapest(self._simple[0]))

    def _after_repairing_the_shape(self) -> Repair | None:
        rescaled = self._first([*self._matches(self._singles), *self._rescaled()])
        return rescaled or self._after(self._cheapest(_joined([self._simple[0], self._further[0]])))

    def _cheapest(self, batch: Batch) -> list[Edit]:
        """The cheapest edits that give the right shape, and differ in what they give."""
        return [batch.edit(index) for index in self._distinct(batch)[:_MOST_REPAIRED_SHAPES]]

    def _distinct(self, batch: Batch) -> np.ndarray:
        """For each effect that the batch can have, its cheapest edit; the cheapest first."""
        fitting = np.flatnonzero(self._has_effect(batch.gaps))
        order = fitting[np.argsort(batch.costs[fitting], kind="stable")]
        _, firsts = np.unique(batch.gaps[order].astype(np.float32), return_index=True)
        return order[np.sort(firsts)]

    def _after(self, edits: list[Edit]) -> Repair | None:
        """A second search in the formula that each of these edits leaves."""
        best = None
        for edit in edits:
            if best is not None and best.cost <= edit.cost + 1.1:
                break
            focus = self.case.edited(edit, self.case.focus)
            formula = syntax.transform(self.case.formula, {self.case.focus: focus}.get)
            case = Case(self.case.trial.of(formula), self.case.point, self.case.work, focus)
            case.scope = self.case.scope
            inner = Search(case, self.pool, self.accept)
            second = inner._first(
                inner._matches(_joined(inner._simple)), below=_DEAREST - edit.cost
            )
            if second is not None and (best is None or edit.cost + second.cost < best.cost):
                best = Repair(
                    edit.cost + second.cost, both(edit.mistake, second.mistake), second.formula
                )
        return best

    def _is_near(self, gaps: np.ndarray, target: float = 0.0) -> np.ndarray:
        scale = max(1.0, abs(self.linear.gap)) if np.isfinite(self.linear.gap) else 1.0
        return np.abs(gaps - target) < max(_TOLERANCE * scale, self._blur)

    @cached_property
    def _blur(self) -> float:
        return 0.0 if self.case.is_zero else min(self.case.trial.blur(self.case.point), 1e-2)

    def _has_effect(self, gaps: np.ndarray) -> np.ndarray:
        """Worth combining: it fits, changes something, and does not just wipe the formula out."""
        return np.isfinite(gaps) & ~self._is_near(gaps, self.linear.gap) & ~self._is_near(gaps, -1)

    def _matches(self, batch: Batch) -> list[Edit]:
        hits = np.flatnonzero(self._is_near(batch.gaps))
        hits = hits[np.argsort(batch.costs[hits], kind="stable")]
        return [batch.edit(index) for index in hits[:_MOST_CANDIDATES]]

    def _pairs(self, first: Batch, second: Batch, most: float = _FAR_FETCHED) -> list[Edit]:
        """Two edits whose effects add up to what is lacking."""
        gap = self.linear.gap
        ones, others = (
            np.flatnonzero(self._has_effect(batch.gaps) & (batch.costs < most))
            for batch in (first, second)
        )
        left, right = _meeting(first.gaps[ones], second.gaps[others], gap, second.costs[others])
        costs = first.costs[ones[left]] + second.costs[others[right]]
        chosen = np.argsort(costs, kind="stable")[: 3 * _MOST_CANDIDATES]
        pairs = [(first.edit(ones[left[i]]), second.edit(others[right[i]])) for i in chosen]
        return [one + other for one, other in map(self._in_reading_order, pairs)]

    def _in_reading_order(self, edits: Iterable[Edit]) -> list[Edit]:
        order = {node: position for position, node in enumerate(self.case.nodes)}
        return sorted(edits, key=lambda edit: order.get(edit.changes[0][0], 0))

    def _rescaled(self) -> list[Edit]:
        """Any edit, and then a sign or a constant on the whole."""
        case, singles, constants = self.case, self._singles, self.pool.constants
        sign = change(case.focus, syntax.negated, 1.0, say("the sign is wrong"))
        found = [
            sign + singles.edit(i) for i in np.flatnonzero(self._is_near(singles.gaps, -2))[:30]
        ]
        found = [replace(edit, changes=edit.changes[::-1]) for edit in found]
        needed = -np.log(1 + singles.gaps)
        usable = np.flatnonzero(np.isfinite(needed) & (singles.costs < _FAR_FETCHED))
        logs, costs = np.log([c.value for c in constants]), np.array([c.cost for c in constants])
        left, right = _meeting(-needed[usable], logs, 0.0, costs)
        total = singles.costs[usable[left]] + costs[right]
        for i in np.argsort(total, kind="stable")[:_MOST_CANDIDATES]:
            factor = scaled(case, case.focus, constants[right[i]], 1.1 + costs[right[i]])
            found.append(singles.edit(usable[left[i]]) + factor)
        return found

    def _an_edit_in_each_term(self) -> Repair | None:
        """Three or four terms that each have a mistake of their own."""
        singles = self._singles
        for node in self.linear.slopes:
            if node.kind != "sum" or len(node.args) not in (3, 4):
                continue
            batches = []
            for term in node.args:
                is_inside = np.isin(singles.places, [id(inner) for inner in syntax.walk(term)])
                inside = singles.only(np.flatnonzero(is_inside & (singles.costs < 1.5)))
                batches.append(inside.only(self._distinct(inside)[:_MOST_IN_A_TERM]))
            groups = [batches] + (len(batches) == 4) * list(itertools.combinations(batches, 3))
            for group in groups:
                pairs = self._pairs(
                    self._all_pairs(*group[:2]), self._all_pairs(*group[2:]), most=np.inf
                )
                if repair := self._first(pairs, below=np.inf):
                    return repair
        return None

    def _all_pairs(self, one: Batch, other: Batch | None = None) -> Batch:
        if other is None:
            return one
        gaps = np.add.outer(one.gaps, other.gaps).ravel() - self.linear.gap
        costs, count = np.add.outer(one.costs, other.costs).ravel(), len(other.gaps)
        edit = lambda i: one.edit(i // count) + other.edit(i % count)  # noqa: E731
        return Batch(gaps, costs, edit, np.repeat(one.places, count))

    def _first(self, edits: list[Edit], below: float = _DEAREST) -> Repair | None:
        """The cheapest candidate that is right at a second point too, and is then accepted."""
        case = self.case
        others = [point for point in case.trial.points.random if point is not case.point][:2]
        for edit in sorted(edits, key=lambda edit: edit.cost):
            if edit.cost >= below:
                break
            trial = case.trial.of(case.edited(edit))
            if all(self._is_right_at(trial, point) for point in (*others, case.point)):
                focus = case.edited(edit, case.focus)
                if not self._cancels_itself(focus) and self.accept(focus):
                    return Repair(edit.cost, edit.mistake, focus)
                case.work.add(0, operations=limits.MAX_SEARCH_WORK // _MOST_REJECTIONS)
        return None

    def _cancels_itself(self, formula: Node) -> bool:
        """Turning 1 - y into y - y makes room for anything, and explains nothing."""
        sums = (node for node in syntax.walk(formula) if node.kind == "sum" and not node.span)
        return not self.case.is_zero and any(
            self._largest(node) < 1e-12 * self._largest(node.args[0]) for node in sums
        )

    def _largest(self, node: Node) -> float:
        return np.max(np.abs(values.as_array(self.case.value(node))))

    def _is_right_at(self, trial: Trial, point: Point) -> bool:
        try:
            return trial.at(point) is not Outcome.DIFFERS
        except values.TooMuchWork:
            raise
        except WorksheetError:
            return False


def _meeting(
    first: np.ndarray, second: np.ndarray, total: float, costs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of positions with first + second = total; of equal seconds, the few cheapest."""
    order = np.lexsort((costs, second.astype(np.float32)))
    keys = second[order].astype(np.float32)
    starts = np.searchsorted(keys, (total - first).astype(np.float32))
    tolerance = 1e-3 * _TOLERANCE * np.maximum(np.abs(first), max(1.0, abs(total)))
    lefts, rights = [], []
    for step in range(4 if len(order) else 0):
        partners = order[np.minimum(starts + step, len(order) - 1)]
        (hits,) = np.nonzero(np.abs(first + second[partners] - total) < tolerance)
        lefts.append(hits)
        rights.append(partners[hits])
    empty = [np.zeros(0, int)]
    return np.concatenate(lefts or empty), np.concatenate(rights or empty)


def _joined(batches: list[Batch]) -> Batch:
    starts = np.cumsum([0, *(len(batch.gaps) for batch in batches)])

    def edit(index: int) -> Edit:
        which = int(np.searchsorted(starts, index, side="right")) - 1
        return batches[which].edit(index - starts[which])

    gaps, costs, places = (
        np.concatenate([np.zeros(0, kind), *(getattr(batch, field) for batch in batches)])
        for field, kind in (("gaps", float), ("costs", float), ("places", int))
    )
    return Batch(gaps, costs, edit, places)
