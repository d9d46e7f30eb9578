"""A formula as LaTeX, for the typeset report. Nothing of the author's own markup passes through."""

from __future__ import annotations

import re

from tinygrad_bp.worksheet.model.sheet import Sheet
from tinygrad_bp.worksheet.reading import names
from tinygrad_bp.worksheet.reading.syntax import DIVIDED, ONES, Node, bare, factors, product_of
from tinygrad_bp.worksheet.writing.notation import LATEX
from tinygrad_bp.worksheet.writing.printer import ATOM, SUM, Printer

_GREEK = "|".join(sorted(set(names.GREEK.values()), key=len, reverse=True))
_PARTS = re.compile(rf"(d??)({_GREEK}|[a-zA-Z])(hat|bar|tilde)?(\d*)")
_SIGNS = {"<=": r"\le", ">=": r"\ge", "==": "=", "!=": r"\ne"}
_SPECIAL = {ONES: r"\mathbf{1}", "inf": r"\infty", "Ellipsis": r"\dots"}


def _word(key: str) -> str:
    if parts := _PARTS.fullmatch(key):
        differential, letter, accent, digits = parts.groups()
        letter = letter if len(letter) == 1 else f"\\{letter} "
        letter = f"\\{accent}{{{letter}}}" if accent else letter
        return differential + letter + (f"_{{{digits}}}" if digits else "")
    stem, digits = re.fullmatch(r"(.*?)(\d*)", key).groups()  # type: ignore[union-attr]
    return rf"\mathrm{{{stem}}}_{{{digits}}}" if stem and digits else rf"\mathrm{{{key}}}"


class _Typesetter(Printer):
    copies_source = False

    def _name(self, node: Node) -> str:
        key = node.text
        if key in _SPECIAL:
            return _SPECIAL[key]
        if raised := self.sheet.reading.vocabulary.raised.get(key):
            return f"{{{_word(raised[0])}}}^{{{_word(raised[1])}}}"
        stem, _, subscript = map(names.key_of, self.sheet.spelled(key).partition("_"))
        if subscript and stem + subscript == key and not _PARTS.fullmatch(key):
            subscript = subscript.replace("minus", "-").replace("plus", "+")
            return f"{{{_word(stem)}}}_{{{subscript if len(subscript) == 1 else _word(subscript)}}}"
        return _word(key)

    def _number(self, node: Node) -> str:
        digits, _, exponent = node.text.lower().partition("e")
        return rf"{digits} \times 10^{{{exponent}}}" if exponent else digits

    def _string(self, node: Node) -> str:
        return rf"\text{{{node.text}}}"

    def _product(self, node: Node) -> str:
        *rest, (operator, last) = factors(node)
        if operator.kind == DIVIDED and len(rest) == 1:
            return self._fraction(Node("fraction", (product_of(rest), last)))
        return super()._product(node)

    def _over(self, above: Node, below: Node) -> str:
        return f"{self.text(above, SUM + 1)} / {self.text(below, ATOM)}"

    def operator_kind(self, node: Node, position: int) -> str:
        kind = super().operator_kind(node, position)
        return "@" if kind == "outer" else kind

    def _comparison(self, node: Node) -> str:
        sign = _SIGNS.get(node.text, node.text)
        return f" {sign} ".join(self.text(bare(side), SUM) for side in node.args)

    def _keyword(self, node: Node) -> str:
        return rf"\mathrm{{{node.text}}}{{=}}{self.text(node.args[0])}"

    def function(self, key: str) -> str:
        is_symbol = key in self.sheet.functions and _PARTS.fullmatch(key)
        return _word(key) if is_symbol else super().function(key)


def typeset(sheet: Sheet, subject: Node, formula: Node) -> str:
    printer = _Typesetter(sheet, LATEX)
    return f"{printer.text(subject)} = {printer.text(formula)}"
