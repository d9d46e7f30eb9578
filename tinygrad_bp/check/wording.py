"""What the terminal and the page both show: users' text made safe, and the extent of an edit."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

Pieces = list[tuple[str, bool]]  # text, and whether the edit changes it

# Control characters, line separators, lone surrogates and overrides of the writing direction.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_TOKEN = re.compile(r"\\?\w+|\s+|.", re.DOTALL)
_LONGEST_DIFF = 400  # tokens; matching takes quadratic time


def printable(text: str) -> str:
    """One line of text, with anything that would steer a terminal written as its escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\t", " "))


def changed_tokens(old: Sequence[str], new: Sequence[str]) -> tuple[list[bool], list[bool]]:
    """For each token of both sequences, whether it is outside what they have in common."""
    shortest = min(len(old), len(new))
    head = next((i for i in range(shortest) if old[i] != new[i]), shortest)
    tail = next((i for i in range(shortest - head) if old[~i] != new[~i]), shortest - head)
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    removed, added = [True] * len(before), [True] * len(after)
    if max(len(before), len(after)) <= _LONGEST_DIFF:
        for i, j, size in SequenceMatcher(None, before, after, False).get_matching_blocks():
            removed[i : i + size] = added[j : j + size] = [False] * size
    same_head, same_tail = [False] * head, [False] * tail
    return same_head + removed + same_tail, same_head + added + same_tail


def edit_pieces(text: str, fix: str) -> tuple[Pieces, Pieces]:
    """A line and its fix, printable, each cut into what the edit keeps and what it changes."""
    old, new = _TOKEN.findall(printable(text)), _TOKEN.findall(printable(fix))
    removed, added = changed_tokens(*[[t for t in line if t.strip()] for line in (old, new)])
    return _joined(old, removed), _joined(new, added)


def _joined(tokens: list[str], changed: list[bool]) -> Pieces:
    pieces: Pieces = [("", False)]
    flags, space = iter(changed), ""
    for token in tokens:
        if not token.strip():
            space = token
        elif (flag := next(flags)) == pieces[-1][1]:
            pieces[-1], space = (pieces[-1][0] + space + token, flag), ""
        else:
            pieces += [(space, False), (token, flag)]
            space = ""
    return [piece for piece in pieces if piece[0]]


def listed(names: Sequence[str], most: int = 4) -> str:
    """Such as "a, b and c", or "a, b, c and 5 more"."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
