"""For a claim that fails: one sentence on the mistake, and a formula that holds in its place."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from tinygrad_bp.worksheet.blame import Finding
from tinygrad_bp.worksheet.diagnosis import assumptions
from tinygrad_bp.worksheet.diagnosis.case import Phrase, say
from tinygrad_bp.worksheet.diagnosis.search import Repair, Search
from tinygrad_bp.worksheet.model import values
from tinygrad_bp.worksheet.model.point import Scope
from tinygrad_bp.worksheet.model.sheet import Assertion, Sheet
from tinygrad_bp.worksheet.reading import syntax
from tinygrad_bp.worksheet.reading.source import WorksheetError
from tinygrad_bp.worksheet.reading.syntax import Node
from tinygrad_bp.worksheet.verdicts import (
    Trial,
    decimals_in,
    is_bare_number,
    is_worked_number,
    last_place,
)
from tinygrad_bp.worksheet.writing.notation import PLAIN, notation_of
from tinygrad_bp.worksheet.writing.printer import Printer


@dataclass(frozen=True)
class Diagnosis:
    mistake: str
    formula: Node | None = None  # what holds in the claim's place
    text: str | None = None  # the same, in the author's notation
    is_small: bool = False  # an edit of the claim, and not the graph's own formula


class Writer:
    """Writes formulas and sentences as the author of one line would."""

    def __init__(self, sheet: Sheet, claim: Assertion) -> None:
        self.sheet, self.claim = sheet, claim
        self.printer = Printer(sheet, notation_of(sheet, claim.span, claim.formula))

    def words(self, phrase: Phrase | Node | str) -> str:
        if isinstance(phrase, Phrase):
            return phrase.template.format(*map(self.words, phrase.parts))
        if isinstance(phrase, Node):
            text = self.printer.text(_unspread(syntax.bare(phrase)))
            text = " ".join(text.replace("&", "").replace("\\\\", "").split())
            is_constant = text.startswith(("1 / ", "1 ./ ")) and phrase.kind == "product"
            return text.replace(" ./ ", "/", 1).replace(" / ", "/", 1) if is_constant else text
        return phrase

    def confirmed(
        self, formula: Node, trials: list[Trial], place: Node | None = None
    ) -> str | None:
        """The formula's text, if that holds when it is read again in the claim's place."""
        reading = self.sheet.reading
        plain = Printer(self.sheet, self.printer.notation.unambiguous())
        texts = [self.printer.text(form) for form in (_unspread(formula), formula)]
        for text in dict.fromkeys([*texts, plain.text(syntax.unplaced(formula))]):
            try:
                read = reading.formula(text, reading.is_matlab, self.claim.offset)
                edited = [
                    t.of(syntax.transform(t.formula, {place or t.formula: read}.get))
                    for t in trials
                ]
                if all(trial.holds() and _holds_afresh(trial) for trial in edited):
                    return text
            except values.TooMuchWork:
                raise
            except (WorksheetError, KeyError):
                continue
        return None


def _unspread(node: Node) -> Node:
    """Without the graph's explicit broadcasts, which the operation around them mostly implies."""
    is_spread = lambda n: (n.kind, n.text, n.place) == ("call", "broadcastto", None)  # noqa: E731
    return syntax.transform(node, lambda n: _unspread(n.args[0]) if is_spread(n) else None)


def _holds_afresh(trial: Trial) -> bool:
    return is_worked_number(trial.points.sheet, trial.formula) or trial.holds_at(trial.points.fresh)


def settled(formula: Node) -> Node:
    """The formula with the first of any two readings, which were found to agree."""
    return syntax.transform(formula, lambda n: settled(n.args[0]) if n.kind == "either" else None)


def diagnose(finding: Finding, tainted: Container[str]) -> Diagnosis:
    trial, claim = finding.trial.of(settled(finding.claim.formula)), finding.claim
    writer = Writer(trial.points.sheet, claim)
    if is_worked_number(writer.sheet, claim.formula) and (figure := _right_figure(trial, writer)):
        return figure
    search, found = _searched(trial, writer, tainted)
    if finding.as_authored and (found is None or found[0].cost > 2):
        # The step may build on the author's earlier slip, and have one of its own besides.
        _, other = _searched(finding.as_authored.of(trial.formula), writer, ())
        found = min(filter(None, [found, other]), key=lambda pair: pair[0].cost, default=None)
    assumed = assumptions.assumed_domain(trial, thorough=found is None)
    condition = assumed and f"right only if {assumed}"
    if finding.verdict == "conditional":
        condition = f"right only at {assumptions.needed_values(trial)}"
        condition += f", or wherever {assumed}" if assumed else ""
    diagonal = (
        search
        and (found is None or found[0].cost > 1.5)
        and assumptions.diagonal_only(search.paths)
    )
    if diagonal:
        condition = (
            f"this uses only the diagonal of the Jacobian of {diagonal}: "
            "the paths between its entries are missing"
        )
    elif found is not None:
        repair, text = found
        mistake = writer.words(
            say("{}: {}", condition, repair.mistake) if condition else repair.mistake
        )
        return Diagnosis(mistake, repair.formula, text, is_small=True)
    return _from_the_graph(trial, writer, search, condition or _misfit(trial), found)


def _searched(
    trial: Trial, writer: Writer, tainted: Container[str]
) -> tuple[Search | None, tuple[Repair, str] | None]:
    texts: dict[Node, str | None] = {}

    def accept(formula: Node) -> bool:
        texts[formula] = writer.confirmed(formula, [trial])
        return texts[formula] is not None

    search = Search.start(trial, writer.claim.span.start, tainted, accept)
    repair = search and search.best()
    return search, (repair, str(texts[repair.formula])) if repair else None


def _from_the_graph(
    trial: Trial,
    writer: Writer,
    search: Search | None,
    cause: str | None,
    found: tuple[Repair, str] | None,
) -> Diagnosis:
    formulas = search.paths.formulas() if search else ()
    for formula in formulas:
        if text := writer.confirmed(formula, [trial]):
            ending = "no small edit repairs it, so the fix is the graph's own formula"
            return Diagnosis(f"{cause}; {ending}" if cause else ending, formula, text)
    if found is not None and cause:
        return Diagnosis(cause, found[0].formula, found[1], is_small=True)
    ending = "no small edit repairs it, and the graph gives no formula for it"
    return Diagnosis(f"{cause}; {ending}" if cause else ending)


def _misfit(trial: Trial) -> str | None:
    point = trial.points.random[0]
    if trial.pair(point) is not None:
        return None
    try:
        have = values.shape_of(Scope(point, trial.meanings).whole(trial.formula))
    except values.Misfit as misfit:
        return f"the shapes do not fit: {misfit.cause}"
    want = values.shape_of(trial.true(point))
    return f"the shape is wrong: it is {values.shape_text(have)} and should be {values.shape_text(want)}"


def _right_figure(trial: Trial, writer: Writer) -> Diagnosis | None:
    """The true value to as many digits as were written; None if no one value is true."""
    if not trial.points.given:
        return None
    point = trial.points.given[0]
    pair = trial.pair(point)
    true = np.asarray(values.as_array(trial.true(point)) if pair is None else pair[1])
    if true.size > 100:
        return None
    place = min(last_place(node.text) for node in decimals_in(trial.formula))
    if not is_bare_number(trial.formula) or np.any((true != 0) & (np.abs(true) < 10.0**place)):
        place = min(
            place, int(np.floor(np.log10(np.min(np.abs(true), where=true != 0, initial=1)))) - 3
        )
    formula = _literal(true, max(-place, 1), "e" in decimals_in(trial.formula)[0].text.lower())
    text = writer.confirmed(formula, [trial])
    if text is None:
        return None
    is_negated = trial.of(syntax.negated(trial.formula)).holds()
    mistake = (
        "the sign is wrong: " * is_negated
        + f"the value is {Printer(writer.sheet, PLAIN).text(formula)}"
    )
    return Diagnosis(mistake, formula, text, is_small=True)


def _literal(value: np.ndarray, decimals: int, with_exponent: bool) -> Node:
    if value.ndim:
        return Node("array", tuple(_literal(part, decimals, with_exponent) for part in value), ",")
    text = f"{abs(value):.{decimals}f}"
    if with_exponent and float(text):
        text = f"{float(text):.{len(text.replace('.', '').lstrip('0')) - 1}e}"
    return syntax.negated(syntax.number(text)) if value < 0 else syntax.number(text)
