"""A derivation as rows of equations under headings, in any printer's notation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.formulas.derivation import Derivation, Gradient
from tinygrad_bp.formulas.printing import PRODUCT, Piece, Printer
from tinygrad_bp.formulas.term import DELTA, NAME, Term, delta, subterms

MOST_SHOWN = 6  # rows or columns of an array
SCALARS_IN_A_ROW = 4


class Row(NamedTuple):
    """`left = side = side`, where each side is a sum."""

    left: str
    sides: list[list[Piece]]
    shape: tuple[int, ...] = ()  # of a formula for an array
    table: list[list[str]] | None = None  # the last side, if that is an array's numbers


class Section(NamedTuple):
    title: str
    remark: str  # in the printer's notation
    rows: Iterator[Row]


def sections(derivation: Derivation, printer: Printer) -> list[Section]:
    v = Term(NAME, shape=(), text="v")
    convention = f"{printer.delta(v).text} = {printer.derivative(derivation.output, v).text}"
    has_deltas = any(not gradient.is_wanted for gradient in derivation.gradients)
    backward = (_chain_rule(x, derivation.output, printer) for x in derivation.gradients)
    return [
        Section("Forward", "", _forward(derivation, printer)),
        Section("Backward", convention if has_deltas else "", backward),
        Section("Numbers", "", _numbers(derivation, printer)),
    ]


def _forward(derivation: Derivation, printer: Printer) -> Iterator[Row]:
    for variable, formula in derivation.definitions.items():
        yield Row(printer(variable), [[printer.piece(formula)]], variable.shape)


def _chain_rule(gradient: Gradient, output: Term, printer: Printer) -> Row:
    variable = gradient.variable
    left, sides = _left(gradient, output, printer), []
    through = list(dict.fromkeys(path.through for path in gradient.paths))
    if gradient.is_wanted and _is_used(gradient, output):
        sides.append([printer.delta(variable)])
    # A matrix's derivative by a matrix would only obscure the formula that follows.
    if not variable.shape and not any(x.shape for x in through) and through not in ([], [output]):
        sides.append([_link(output, x, variable, printer) for x in through])
    sides.append([printer.piece(share) for share in gradient.summands])
    if gradient.cancelled:
        sides.append([printer.piece(gradient.cancelled)])
    return Row(left, sides, variable.shape)


def _is_used(gradient: Gradient, output: Term) -> bool:
    """Whether later rows may refer to the gradient as a δ."""
    return gradient.node.op is not None and gradient.variable != output


def _left(gradient: Gradient, output: Term, printer: Printer) -> str:
    if gradient.is_wanted:
        return printer.derivative(output, gradient.variable).text
    return printer.delta(gradient.variable).text


def _link(output: Term, through: Term, variable: Term, printer: Printer) -> Piece:
    local = printer.derivative(through, variable)
    if through == output:
        return local
    return printer.product("times", [printer.delta(through), local], PRODUCT)


def _numbers(derivation: Derivation, printer: Printer) -> Iterator[Row]:
    values = derivation.values | derivation.deltas
    for names in (derivation.inputs, derivation.definitions):
        yield from _listed([(printer(x), values[x]) for x in names if not x.shape], printer)
        yield from (_value(printer(x), [], values[x], printer) for x in names if x.shape)
    for gradient in derivation.gradients:
        terms = [gradient.cancelled] if gradient.cancelled else gradient.summands
        parts = [part for term in terms for part in subterms(term)]
        worked = []
        if len(parts) > 1 and not any(part.shape for part in parts):
            known = {x.key: printer.number(values[x]) for x in parts if x.op in (NAME, DELTA)}
            worked.append([printer.piece(term, known) for term in terms])
        left = _left(gradient, derivation.output, printer)
        yield _value(left, worked, values[delta(gradient.variable)], printer)


def _listed(scalars: list[tuple[str, Any]], printer: Printer) -> Iterator[Row]:
    for start in range(0, len(scalars), SCALARS_IN_A_ROW):
        (left, value), *others = scalars[start : start + SCALARS_IN_A_ROW]
        rest = [f"{name} = {printer.number(value).text}" for name, value in others]
        yield Row(left, [[Piece(printer.signs["gap"].join([printer.number(value).text, *rest]))]])


def _value(left: str, sides: list[list[Piece]], value: Any, printer: Printer) -> Row:
    if not getattr(value, "shape", ()):
        return Row(left, [*sides, [printer.number(value)]])
    array = np.asarray(value)
    matrix = array.reshape(-1, array.shape[-1]) if array.size else array.reshape(1, 0)
    rows, columns = map(_shown, matrix.shape)

    def entry(i: int | None, j: int | None) -> str:
        if i is None or j is None:
            return printer.signs["more rows" if i is None else "more columns"]
        return printer.number(matrix[i, j]).text

    table = [[entry(i, j) for j in columns] for i in rows]
    is_plain = array.ndim <= 2 and max(array.shape) <= MOST_SHOWN
    return Row(left, sides, () if is_plain else array.shape, table)


def _shown(length: int) -> list[int | None]:
    return [*range(length)] if length <= MOST_SHOWN else [0, 1, 2, None, length - 2, length - 1]


def wrapped(row: Row, printer: Printer, width: int) -> list[str]:
    """The right of a row in lines, each starting with = or, within a long sum, with its sign."""
    lines = [""]
    for side in row.sides:
        first, *rest = printer.signed(side)
        length = sum(map(printer.width, (first, *rest))) + 3
        if lines[-1] and printer.width(lines[-1]) + length > width:
            lines.append("")
        lines[-1] += f" = {first}"
        for part in rest:
            if printer.width(lines[-1] + part) > width:
                lines.append("")
            lines[-1] += part
    return [line.lstrip() for line in lines]
