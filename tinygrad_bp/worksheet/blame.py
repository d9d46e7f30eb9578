"""Goes through the claims in order, and lays each failure on the step that caused it."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass, field

from tinygrad_bp.check.report import Verdict
from tinygrad_bp.worksheet.model.point import Binding, Meanings, bind, quantities_in
from tinygrad_bp.worksheet.model.sampling import Points
from tinygrad_bp.worksheet.model.sheet import Assertion, Definition
from tinygrad_bp.worksheet.model.values import Misfit
from tinygrad_bp.worksheet.reading.syntax import Node, bare, name
from tinygrad_bp.worksheet.verdicts import Trial, is_worked_number


@dataclass
class Finding:
    claim: Assertion
    verdict: Verdict
    trial: Trial  # with the true values
    as_authored: Trial | None = None  # with the author's earlier slips, if it uses any
    sources: list[Assertion] = field(default_factory=list)  # the failed steps that it uses


def as_claim(definition: Definition) -> Assertion:
    subject = Node("name", text=definition.key)
    return Assertion(subject, definition.formula, definition.span, definition.span.start)


class Blame:
    """`faulty` names the helper definitions that are known to be wrong; `points` has them right."""

    def __init__(self, points: Points, faulty: frozenset[str] = frozenset()) -> None:
        self.points, self.sheet, self.faulty = points, points.sheet, faulty
        self.slips: dict[str, Binding] = {}  # the author's formulas, where they are not true
        self.sources: dict[str, list[Assertion]] = {}
        self.findings: dict[Assertion, Finding] = {}

    def run(self) -> list[Finding]:
        helpers = [self.sheet.definitions[key] for key in self.sheet.helpers]
        steps: list[Assertion | Definition] = [*helpers, *self.sheet.assertions]
        for step in sorted(steps, key=lambda step: step.span.start):
            if isinstance(step, Assertion):
                self._record(self._judge(step))
            elif step.key in self.faulty:
                claim = as_claim(step)
                self._record(Finding(claim, "wrong", self._trial(claim, self.points.meanings)))
            elif sources := self._sources(step.formula):
                self._note_slip(name(step.key), step.formula, sources)
        return list(self.findings.values())

    def _trial(self, claim: Assertion, meanings: Meanings) -> Trial:
        return Trial(self.points, claim.subject, claim.formula, meanings)

    def _sources(self, formula: Node) -> list[Assertion]:
        used = map(self.sheet.quantity, quantities_in(self.sheet, formula))
        return list(dict.fromkeys(step for key in used for step in self.sources.get(key, [])))[:5]

    def _judge(self, claim: Assertion) -> Finding:
        trial, sources = self._trial(claim, self.points.meanings), self._sources(claim.formula)
        finding = Finding(claim, "wrong", trial, sources=sources)
        if sources:
            finding.as_authored = self._trial(claim, {**self.points.meanings, **self.slips})
        if (finding.as_authored or trial).holds():
            finding.verdict = "holds"
        elif sources and trial.holds():
            finding.verdict = "inherited"
        elif claim.previous and self._follows(claim, self.findings[claim.previous]):
            finding.verdict, finding.sources = "inherited", [claim.previous]
        elif trial.holds_as_given():
            finding.verdict = "conditional"
        return finding

    def _follows(self, claim: Assertion, before: Finding) -> bool:
        """In `a = b = c`, whether c is a sound rewriting of a b that was already wrong."""
        if before.verdict not in ("wrong", "inherited"):
            return False
        try:
            return Trial(
                self.points, before.claim.formula, claim.formula, self.points.meanings
            ).holds()
        except Misfit:
            return False

    def _record(self, finding: Finding) -> None:
        claim = finding.claim
        self.findings[claim] = finding
        if bare(claim.subject).kind not in ("name", "derivative"):
            return
        if finding.verdict in ("wrong", "inherited"):
            self._note_slip(claim.subject, claim.formula, [claim])
        elif not is_worked_number(self.sheet, claim.formula):  # a later, right version replaces it
            self.slips.pop(self.sheet.quantity(claim.subject), None)
            self.sources.pop(self.sheet.quantity(claim.subject), None)

    def _note_slip(self, subject: Node, formula: Node, sources: list[Assertion]) -> None:
        key, meanings = self.sheet.quantity(subject), ChainMap(self.slips, self.points.meanings)
        self.slips[key] = bind(self.sheet, formula, meanings, subject)
        self.sources[key] = sources
