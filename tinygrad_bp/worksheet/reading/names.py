"""One name has many spellings: `w_{15}`, `w₁₅` and `w15` all have the key `w15`."""

from __future__ import annotations

import re
import unicodedata

from tinygrad_bp.formulas.naming import GREEK

_LETTER_COMMANDS = {name: name for name in GREEK.values()} | {
    **{f"var{name}": name for name in ("epsilon", "theta", "phi", "rho")},
    "ell": "l",
}
_ACCENTS = {"hat": "hat", "widehat": "hat", "bar": "bar", "overline": "bar"} | {
    "tilde": "tilde",
    "widetilde": "tilde",
}
_MARKS = {"\u0302": "hat", "\u0304": "bar", "\u0305": "bar", "\u0303": "tilde", "\u20d7": ""}
_FONTS = (
    "mathbf|mathrm|mathit|mathsf|mathtt|mathcal|mathscr|mathbb|boldsymbol|bm|pmb|vec|"
    r"text|textrm|textbf|textit|texttt|operatorname\*?"
)

SUBSCRIPTS = "₀₁₂₃₄₅₆₇₈₉₊₋ₐₑₒₓₕₖₗₘₙₚₛₜᵢⱼᵣᵤᵥ"
SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿⁱˡᴸᵗᵏˣᶻ"
_LETTER = rf"[^\W\d_{SUBSCRIPTS}{SUPERSCRIPTS}ᵀ½¼¾⅓Σ]"
_ALPHANUMERIC = rf"(?:{_LETTER}|[0-9{''.join(_MARKS)}])"
_BRACED = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,60}\}){0,60}\}){1,80}\}"
_GREEK_COMMAND = rf"\\(?:{'|'.join(_LETTER_COMMANDS)})(?![a-zA-Z])"
_DECORATION = rf"\\(?:{'|'.join(_ACCENTS)}|{_FONTS})(?![a-zA-Z]) *"
_DECORATED = rf"(?:{_DECORATION}){{1,3}}(?:{_BRACED}|{_GREEK_COMMAND}|{_LETTER})"
_COMMAND = rf"{_DECORATED}|{_GREEK_COMMAND}"
_LAYER = r"(?:\d+|[lLtik]|\\ell)(?:[ ]?[-+][ ]?\d)?"

_STEM = re.compile(rf"d?(?:{_COMMAND}|Σ\d*)|{_LETTER}{_ALPHANUMERIC}*")
_SUBSCRIPT = re.compile(rf"\\?_+(?:{_BRACED}|{_COMMAND}|{_ALPHANUMERIC}+)|[{SUBSCRIPTS}]+")
_LAYER_NUMBER = re.compile(
    rf"""\^\{{[ ]*(?:\\left)?[(\[](?P<braced>{_LAYER})(?:\\right)?[)\]][ ]*
         (?:\}}|(?=\^?(?:T|\\top|\\intercal|\d)[ ]*\}}))
    | \^\[(?P<bare>{_LAYER})\] | ⁽(?P<raised>[{SUPERSCRIPTS}]+)⁾""",
    re.VERBOSE,
)


def scan_name(text: str, start: int, end: int) -> tuple[str, int] | None:
    """The key of the name that starts here, and where the name ends."""
    stem = _STEM.match(text, start, end)
    if stem is None:
        return None
    layer, subscript, position = "", "", stem.end()
    while True:
        if part := _SUBSCRIPT.match(text, position, end):
            subscript += key_of(part[0])
        elif not layer and stem[0] != "e" and (part := _LAYER_NUMBER.match(text, position, end)):
            layer = key_of(part["braced"] or part["bare"] or part["raised"])
        else:
            return key_of(stem[0]) + layer + subscript, position
        position = part.end()


def key_of(spelling: str) -> str:
    """Drop all that does not tell two names apart."""
    if spelling.isascii() and spelling.isalnum():
        return spelling
    accent = re.search(rf"\\({'|'.join(_ACCENTS)})(?![a-zA-Z])", spelling)
    spelling = re.sub(r"\\([a-zA-Z]+)", lambda word: _LETTER_COMMANDS.get(word[1], ""), spelling)
    if accent:  # it belongs to the letter: \hat{y_1} is \hat{y}_1
        stem, _, rest = spelling.partition("_")
        spelling = stem + _ACCENTS[accent[1]] + rest
    replaced = GREEK | _MARKS | {"-": "minus", "−": "minus", "+": "plus"}
    characters = unicodedata.normalize("NFKD", spelling)
    return "".join(replaced.get(c, c if c.isalnum() else "") for c in characters)
