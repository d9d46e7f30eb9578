"""For a claim that fails: one sentence on the mistake, and a formula that holds in its place."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from tinygrad_bp.worksheet import limits
from tinygrad_bp.worksheet.blame import Finding
from tinygrad_bp.worksheet.diagnosis import assumptions
from tinygrad_bp.worksheet.diagnosis.case import Phrase, say
from tinygrad_bp.worksheet.diagnosis.search import Repair, Search
from tinygrad_bp.worksheet.model import values
from tinygrad_bp.worksheet.model.point import Scope
from tinygrad_bp.worksheet.model.sampling import Points
from tinygrad_bp.worksheet.model.sheet import Assertion
from tinygrad_bp.worksheet.reading import syntax
from tinygrad_bp.worksheet.reading.source import WorksheetError
from tinygrad_bp.worksheet.reading.syntax import (
    DIVIDED,
    ELEMENTWISE,
    MATMUL,
    SCALED,
    Node,
    Operator,
)
from tinygrad_bp.worksheet.verdicts import (
    Outcome,
    Trial,
    decimals_in,
    is_bare_number,
    is_worked_number,
    last_place,
)
from tinygrad_bp.worksheet.writing.notation import PLAIN, notation_of
from tinygrad_bp.worksheet.writing.printer import Printer

_IMPLIED = ("broadcastto", "keepdims", "reshape")


@dataclass(frozen=True)
class Diagnosis:
    mistake: str
    formula: Node | None = None  # what holds in the claim's place
    text: str | None = None  # the same, in the author's notation
    cost: float = math.inf  # of the edit; infinite for the graph's own formula


class Writer:
    """Writes formulas and sentences as the author of one line would."""

    def __init__(self, points: Points, claim: Assertion) -> None:
        self.sheet, self.claim = points.sheet, claim
        self.printer = Printer(self.sheet, notation_of(self.sheet, claim.span, claim.formula))
        self.scope = Scope(points.random[0], points.meanings, values.Work(limits.MAX_SEARCH_WORK))
        self.scope.notes_all_products = True

    def _with_scalars(self, node: Node) -> Node:
        """A new product with a scalar needs no sign for entrywise products."""
        if node.span:
            return node
        node = node.with_args([self._with_scalars(arg) for arg in node.args]) if node.args else node
        if node.kind != "product":
            return node
        scalars = [not self._shape(arg) for arg in node.args]
        operators = [
            Operator(SCALED)
            if op == (ELEMENTWISE, None) and (scalars[i] or all(scalars[:i]))
            else op
            for i, op in enumerate(node.ops)
        ]
        if self.printer.notation.is_matlab:
            divides = (
                i for i, op in enumerate(operators) if op == (DIVIDED, None) and not scalars[i]
            )
            for i in list(divides):
                operators[i] = Operator(DIVIDED, " ./ ")
        args = list(node.args)
        if self.printer.notation.operators[MATMUL] == " ":  # side by side, vectors need their xᵀy
            for i in (i for i, op in enumerate(operators) if op == (MATMUL, None)):
                if len(self._shape(args[i - 1])) == len(self._shape(args[i])) == 1:
                    args[i - 1] = (
                        args[i - 1]
                        if args[i - 1].kind == "transpose"
                        else syntax.transposed(args[i - 1])
                    )
        return replace(node, args=tuple(args), ops=tuple(operators))

    def _shape(self, node: Node) -> values.Shape:
        try:
            return values.shape_of(self.scope.value(node))
        except (WorksheetError, KeyError):
            return (0, 0)

    def words(self, phrase: Phrase | Node | str) -> str:
        if isinstance(phrase, Phrase):
            return phrase.template.format(*map(self.words, phrase.parts))
        if isinstance(phrase, Node):
            text = self.printer.text(self._with_scalars(_without(syntax.bare(phrase), _IMPLIED)))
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
        formula = syntax.bare(formula)
        forms = [_without(formula, _IMPLIED[:count]) for count in (3, 2, 1, 0)]
        texts = [self.printer.text(self._with_scalars(form)) for form in dict.fromkeys(forms)]
        for text in dict.fromkeys([*texts, plain.text(syntax.unplaced(formula))]):
            try:
                read = reading.formula(text, reading.is_matlab, self.claim.offset)
                edited = [
                    t.of(syntax.transform(t.formula, {place or t.formula: read}.get))
                    for t in trials
                ]
                if all(trial.holds() and _holds_afresh(trial) for trial in edited):
                    self._shape(formula)  # so that it is typeset with the right products
                    return text
            except values.TooMuchWork:
                raise
            except (WorksheetError, KeyError):
                continue
        return None


def _without(formula: Node, implied: tuple[str, ...]) -> Node:
    """The formula without the graph's explicit steps that broadcasting mostly implies."""

    def stripped(node: Node) -> Node | None:
        if node.kind != "call" or node.place or (node is formula and node.text == "reshape"):
            return None
        if node.text in implied:
            return _without(node.args[0], implied)
        if "keepdims" in implied and [arg.text for arg in node.args[1:]] == ["keepdims"]:
            return syntax.call(node.text, _without(node.args[0], implied))
        return None

    return syntax.transform(formula, stripped)


def _holds_afresh(trial: Trial) -> bool:
    if is_worked_number(trial.points.sheet, trial.formula):
        return True
    points = itertools.chain(trial.points.random, trial.points.extra())
    is_seen_to_hold = any(trial.at(point) is not Outcome.SILENT for point in points)
    return is_seen_to_hold and trial.holds_at(trial.points.fresh)


def settled(formula: Node) -> Node:
    """The formula with the first of any two readings, which were found to agree."""
    return syntax.transform(formula, lambda n: settled(n.args[0]) if n.kind == "either" else None)


def diagnose(finding: Finding, tainted: Container[str]) -> Diagnosis:
    trial, claim = finding.trial.of(settled(finding.claim.formula)), finding.claim
    writer = Writer(trial.points, claim)
    if is_worked_number(writer.sheet, claim.formula) and (figure := _right_figure(trial, writer)):
        return figure
    zeros = syntax.filled("zeros", values.shape_of(trial.true(trial.points.random[0])))
    search, found = _searched(trial, writer, tainted)
    # Many edits give zero by accident; only one that mends the shape says more than this does.
    is_mended = found is not None and found[0].cost < 1.2 and _misfit(trial) is not None
    if search and search.case.is_zero and not is_mended:
        if text := writer.confirmed(zeros, [trial]):
            return Diagnosis(
                _misfit(trial) or "the true value is zero at every point", zeros, text, 1.0
            )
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
        return Diagnosis(mistake, repair.formula, text, repair.cost)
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
        return Diagnosis(cause, found[0].formula, found[1], found[0].cost)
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
    return Diagnosis(mistake, formula, text, cost=1.0)


def _literal(value: np.ndarray, decimals: int, with_exponent: bool) -> Node:
    if value.ndim:
        return Node("array", tuple(_literal(part, decimals, with_exponent) for part in value), ",")
    text = f"{abs(value):.{decimals}f}"
    if with_exponent and float(text):
        text = f"{float(text):.{len(text.replace('.', '').lstrip('0')) - 1}e}"
    return syntax.negated(syntax.number(text)) if value < 0 else syntax.number(text)
