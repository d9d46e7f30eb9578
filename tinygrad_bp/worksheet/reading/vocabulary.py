"""The names of a whole sheet. They decide whether `a(1 - a)` is a call and `dE/dw` a derivative."""

from __future__ import annotations

import copy
import sys
from collections import Counter
from collections.abc import Container, Iterator

from tinygrad_bp.worksheet.reading.tokens import Token


class Vocabulary:
    def __init__(self, builtins: Container[str], obscure: Container[str]) -> None:
        self.builtins = builtins
        self.obscure = obscure  # builtins that give way to a variable of their name
        self.mentions: Counter[str] = Counter()
        self.assigned: dict[
            str, int
        ] = {}  # each variable, and the offset from which it has a value
        self.functions: dict[str, int] = {}  # the author's own, and where each is defined
        self._ignoring_case: dict[str, str] = {}
        self.raised: dict[str, tuple[str, str]] = {}  # σ² is a name where a line defines it

    def learn(self, statement: list[Token]) -> None:
        """Take note of what a statement defines. Statements come in the order of the sheet."""
        kinds = [token.type for token in statement]
        if kinds[0] not in ("NAME", "COMMAND") or "EQUALS" not in kinds:
            return
        head, equals = statement[0], kinds.index("EQUALS")
        if self._defines_function(statement, kinds[1:equals]):
            self.functions.setdefault(head.value, head.start)
            self._ignoring_case.setdefault(head.value.lower(), head.value)
        elif kinds[0] == "NAME":
            self.assign(statement[:equals], statement[-1].end)

    def assign(self, target: list[Token], offset: int) -> str | None:
        """Record a variable, and give its key; None if the tokens are not one name."""
        key = target[0].value
        if len(target) > 1:
            exponent, length = _exponent(target, 1)
            if length != len(target) - 1 or (key in self.assigned and not self._is_layer(key)):
                return None
            self.raised[key + exponent] = (key, exponent)
            key += exponent
        self.assigned.setdefault(key, offset)
        return key

    def _is_layer(self, key: str) -> bool:
        return any(stem == key for stem, _ in self.raised.values())

    def _defines_function(self, statement: list[Token], head: list[str]) -> bool:
        key = statement[0].value
        parameter_list = ["LPAR", *["NAME", "COMMA"] * (len(head) // 2)]
        parameter_list[-1] = "RPAR"
        if len(head) < 3 or head != parameter_list or key in self.assigned:
            return False
        # `log(p) = z - c` says something about p, and does not redefine the logarithm.
        parameters = {token.value for token in statement[1 : len(head) + 1]}
        body = {t.value for t in statement[len(head) + 1 :] if t.type == "NAME"} - parameters
        outside = [word for word in body if word != "e" and word.lower() not in self.builtins]
        return key.lower() not in self.builtins or not outside

    def function(self, key: str) -> str | None:
        """The function that a word stands for, ignoring case."""
        if key in self.functions:
            return key
        if key.lower() in self._ignoring_case and key not in self.assigned:
            return self._ignoring_case[key.lower()]
        if key.lower() in self.obscure and key in self.assigned:
            return None
        return key.lower() if key.lower() in self.builtins else None

    def seen_from(self, offset: int) -> Vocabulary:
        """This vocabulary, for a text of its own that would stand at this offset."""
        shifted = copy.copy(self)
        shifted.assigned = {k: 0 if at < offset else sys.maxsize for k, at in self.assigned.items()}
        return shifted

    def __contains__(self, key: object) -> bool:
        return key in self.mentions or key in self.assigned

    def with_raised_names(self, tokens: list[Token]) -> Iterator[Token]:
        """Join `σ`, `^` and `2` where the sheet uses σ² as a name."""
        position = 0
        while position < len(tokens):
            token = tokens[position]
            position += 1
            if token.type == "NAME" and self.raised:
                exponent, length = _exponent(tokens, position)
                key = token.value + exponent
                if length and (key in self.raised or key.removeprefix("d") in self.raised):
                    position += length
                    token = Token("NAME", key, token.start, tokens[position - 1].end)
            yield token


def _exponent(tokens: list[Token], start: int) -> tuple[str, int]:
    """A short exponent at this position, as part of a key, and the number of its tokens."""
    kinds = [token.type for token in tokens[start : start + 6]]
    if kinds[:2] in (["POWER", "NUMBER"], ["POWER", "NAME"]) and tokens[start].value == "^":
        return tokens[start + 1].value, 2
    bracketed = kinds[:2] in (["POWER", "LBRACE"], ["POWER", "LPAR"])
    first = 2 if bracketed else 1
    if bracketed or kinds[:1] == ["RAISED"]:
        for last in (first + 1, first + 3):
            if kinds[last : last + 1] in (["RBRACE"], ["RPAR"]):
                words = (token.value for token in tokens[start + first : start + last])
                return "".join({"+": "plus", "-": "minus"}.get(w, w) for w in words), last + 1
    return "", 0


def order_mark(tokens: list[Token], start: int) -> tuple[int, int]:
    """The order written after ∂ or its variable, as in ∂²f/∂x², and the number of its tokens."""
    exponent, length = _exponent(tokens, start)
    return (int(exponent), length) if exponent in ("2", "3") else (1, 0)
