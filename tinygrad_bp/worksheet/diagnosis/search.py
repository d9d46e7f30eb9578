"""The search for the smallest edit that makes a wrong formula hold."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinygrad_bp.check.closeness import close
from tinygrad_bp.worksheet import limits
from tinygrad_bp.worksheet.diagnosis import arrays, rewrites
from tinygrad_bp.worksheet.diagnosis.case import Case, Edit, Phrase, change, say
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
_MOST_CANDIDATES = 60  # of one round
_MOST_REPAIRED_SHAPES = 12
_PLAIN_MISTAKE = 1.25  # no path or term costs less, so a cheaper edit ends the search early
_ONE_MISTAKE = 2.0  # two edits cost more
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

    failing = (point for point in trial.points.random if trial.at(point) is Outcome.DIFFERS)
    if trial.points.sheet.is_piecewise:
        return min(itertools.islice(failing, 4), key=score, default=None) or trial.counterexample()
    return next(failing, None) or trial.counterexample()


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
        try:
            return self._one_edit() or self._two_edits() or self._an_edit_in_each_term()
        except values.TooMuchWork:
            return None
        finally:
            self.case.work.done = 0  # the graph's own formula is still to be found

    def _tried(self, edits: Iterable[Edit]) -> Batch:
        listed = list(edits)
        gaps = np.array([self.case.gap(self.case.edited(edit)) for edit in listed])
        return Batch(gaps, np.array([edit.cost for edit in listed]), listed.__getitem__)

    @cached_property
    def _simple(self) -> list[Batch]:
        case, linear = self.case, self.linear
        edits = [*rewrites.sign_edits(case), *rewrites.factor_edits(case)]
        edits += arrays.array_edits(case, self.pool)
        edits += rewrites.substitutions(case, self.pool, set(linear.slopes))
        return [self._tried(edits), *linear.constants(), *linear.factors(), *linear.replacements()]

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
            *linear.terms(paths.branches, paths.describe, 1.26),
            *linear.terms(linear.signed_pieces, missing_term, 1.6),
        ]

    @cached_property
    def _singles(self) -> Batch:
        return _joined(self._simple + self._further)

    def _one_edit(self) -> Repair | None:
        plain = self._first(self._matches(_joined(self._simple)), below=_PLAIN_MISTAKE)
        return plain or self._first(self._matches(self._singles), below=_ONE_MISTAKE)

    def _two_edits(self) -> Repair | None:
        if np.isnan(self.linear.gap):
            return self._after_repairing_the_shape()
        doubles = _joined(list(self.linear.factor_pairs()))
        both = _joined([doubles, self._singles])
        found = [
            *self._matches(both),
            *self._rescaled(),
            *self._pairs(self._singles, self._singles),
        ]
        repair = self._first(found) or self._first(self._pairs(doubles, both))
        return repair or self._after(self._cheapest(self._simple[0]))

    def _after_repairing_the_shape(self) -> Repair | None:
        rescaled = self._first([*self._matches(self._singles), *self._rescaled()])
        return rescaled or self._after(self._cheapest(_joined([self._simple[0], self._further[0]])))

    def _cheapest(self, batch: Batch) -> list[Edit]:
        """The cheapest edits that give the right shape, and differ in what they give."""
        fitting = np.flatnonzero(self._has_effect(batch.gaps))
        order = fitting[np.argsort(batch.costs[fitting], kind="stable")]
        distinct = {f"{batch.gaps[index]:.9e}": index for index in order[::-1]}
        chosen = sorted(distinct.values(), key=batch.costs.__getitem__)
        return [batch.edit(index) for index in chosen[:_MOST_REPAIRED_SHAPES]]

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
                mistake = say("{}, and {}", edit.mistake, second.mistake)
                best = Repair(edit.cost + second.cost, mistake, second.formula)
        return best

    def _is_near(self, gaps: np.ndarray, target: float = 0.0) -> np.ndarray:
        scale = max(1.0, abs(self.linear.gap)) if np.isfinite(self.linear.gap) else 1.0
        return np.abs(gaps - target) < _TOLERANCE * scale

    def _has_effect(self, gaps: np.ndarray) -> np.ndarray:
        """Worth combining: it fits, changes something, and does not just wipe the formula out."""
        return np.isfinite(gaps) & ~self._is_near(gaps, self.linear.gap) & ~self._is_near(gaps, -1)

    def _matches(self, batch: Batch) -> list[Edit]:
        hits = np.flatnonzero(self._is_near(batch.gaps))
        hits = hits[np.argsort(batch.costs[hits], kind="stable")]
        return [batch.edit(index) for index in hits[:_MOST_CANDIDATES]]

    def _pairs(self, first: Batch, second: Batch) -> list[Edit]:
        """Two edits whose effects add up to what is lacking."""
        gap = self.linear.gap
        ones, others = (np.flatnonzero(self._has_effect(batch.gaps)) for batch in (first, second))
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
        usable = np.flatnonzero(np.isfinite(needed))
        logs, costs = np.log([c.value for c in constants]), np.array([c.cost for c in constants])
        left, right = _meeting(-needed[usable], logs, 0.0, costs)
        total = singles.costs[usable[left]] + costs[right]
        for i in np.argsort(total, kind="stable")[:_MOST_CANDIDATES]:
            factor = scaled(case, case.focus, constants[right[i]], 1.0 + costs[right[i]])
            found.append(singles.edit(usable[left[i]]) + factor)
        return found

    def _an_edit_in_each_term(self) -> Repair | None:
        """Three or four terms that each lack a factor of their own."""
        for node in self.linear.slopes:
            terms = [term for term in node.args if term in self.linear.slopes]
            if node.kind != "sum" or len(terms) not in (3, 4):
                continue
            batches = [_cheapest_part(batch, 80) for batch in self.linear.factors(terms)]
            halves = [self._all_pairs(batches[:2]), self._all_pairs(batches[2:])]
            found = [replace(edit, cost=_DEAREST - 1 / edit.cost) for edit in self._pairs(*halves)]
            if repair := self._first(found):
                return repair
        return None

    def _all_pairs(self, batches: list[Batch]) -> Batch:
        if len(batches) == 1:
            return batches[0]
        one, other = batches
        gaps = np.add.outer(one.gaps, other.gaps).ravel() - self.linear.gap
        count = len(other.gaps)
        costs = np.add.outer(one.costs, other.costs).ravel()
        return Batch(gaps, costs, lambda i: one.edit(i // count) + other.edit(i % count))

    def _first(self, edits: list[Edit], below: float = _DEAREST) -> Repair | None:
        """The cheapest candidate that is right at a second point too, and is then accepted."""
        case = self.case
        others = [point for point in case.trial.points.random if point is not case.point][:2]
        for edit in sorted(edits, key=lambda edit: edit.cost):
            if edit.cost >= below:
                break
            trial = case.trial.of(case.edited(edit))
            if self._cancels_itself(trial.formula):
                continue
            if all(self._is_roughly_right(trial, point) for point in (case.point, *others)):
                focus = case.edited(edit, case.focus)
                if self.accept(focus):
                    return Repair(edit.cost, edit.mistake, focus)
        return None

    def _cancels_itself(self, formula: Node) -> bool:
        """Turning 1 - y into y - y makes room for anything, and explains nothing."""
        differences = (n for n in syntax.walk(formula) if n.kind == "sum" and len(n.args) == 2)
        return any(
            syntax.outline(node.args[0]) == syntax.outline(node.args[1]) and node.ops[1].kind == "-"
            for node in differences
            if node.span is None
        )

    def _is_roughly_right(self, trial: Trial, point: Point) -> bool:
        try:
            pair = trial.pair(point)
        except values.TooMuchWork:
            raise
        except WorksheetError:
            return False
        if pair is None:
            return False
        return self.case.is_zero or close(*pair, noise=1e-6 * float(np.max(np.abs(pair[1]))))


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

    gaps = np.concatenate([np.zeros(0), *(batch.gaps for batch in batches)])
    return Batch(gaps, np.concatenate([np.zeros(0), *(batch.costs for batch in batches)]), edit)


def _cheapest_part(batch: Batch, count: int) -> Batch:
    return Batch(batch.gaps[:count], batch.costs[:count], batch.edit)
