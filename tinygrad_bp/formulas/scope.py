"""The names that formulas add to those of the nodes: for plain arrays, and for long parts."""

from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.formulas.naming import Names
from tinygrad_bp.formulas.term import ONE, Term, name, number, spread

ELIDED = "…"
# In names, numbers and ops.
LONGEST_UNNAMED = 100
LONGEST_UNCUT = 2000


class Scope:
    """With `abbreviate`, a long part of a formula gets a name. Without, a very long one is cut."""

    def __init__(self, names: Names, abbreviate: bool) -> None:
        self.names, self.abbreviate = names, abbreviate
        self.constants: list[Term] = []
        self.abbreviations: dict[Term, Term] = {}
        self._known: dict[Any, Term] = {}

    def constant(self, value: Any, role: str | None = None) -> Term:
        """A number stands for itself. Equal arrays in one role get one name, by default c1, c2."""
        if type(value) in (int, float) or not np.ndim(value):
            return number(value)
        array = np.asarray(value)
        role = role or {"b": "mask", "i": "i", "u": "i"}.get(array.dtype.kind)
        if term := self._known.get(_key(array, role)):
            return term
        if role is None and array.size:
            if np.all(array == array.flat[0]):
                return spread(number(array.flat[0]), array.shape)
            # NumPy has worked out the −y and the 1 − y of a cross-entropy before the graph saw y.
            if term := self._known.get(_key(1 - array, role)):
                return Term(ops.subtract, (ONE, term))
            if np.all((array == 0) | (array == -1)):
                return Term(ops.negative, (self.constant(0 - array),))
        text = self.names.fresh(role) if role else self.names.numbered("c")
        return self._remember(_key(array, role), name(text, array.shape, array))

    def examples(self, count: int) -> Term:
        """m, the number of examples that a cost averages over."""
        known = self._known.get(count)
        return known or self._remember(count, name(self.names.fresh("m"), (), float(count)))

    def recognise(self, labelled: Term) -> None:
        """Let an array that equals a labelled constant go by its label."""
        self._known.setdefault(_key(labelled.value, None), labelled)

    def shortened(self, term: Term) -> Term:
        """A rule that uses its own results twice would otherwise grow exponentially."""
        if not self.abbreviate:
            return term if term.size <= LONGEST_UNCUT else name(ELIDED, term.shape)
        if term.size <= LONGEST_UNNAMED:
            return term
        if term not in self._known:
            self._known[term] = name(self.names.numbered("r"), term.shape)
            self.abbreviations[self._known[term]] = term
        return self._known[term]

    def _remember(self, key: Any, term: Term) -> Term:
        self._known[key] = term
        self.constants.append(term)
        return term


def _key(array: Any, role: str | None) -> Any:
    return role, array.shape, array.dtype.str, array.tobytes()
