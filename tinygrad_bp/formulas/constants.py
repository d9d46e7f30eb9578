"""The terms for what a graph holds without a name: plain numbers and arrays."""

from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.formulas.naming import Names
from tinygrad_bp.formulas.simplify import spread
from tinygrad_bp.formulas.term import ONE, Term, name, number


class Constants:
    """Numbers stand for themselves. Arrays get names, and equal ones in one role the same name."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.named: list[Term] = []
        self._known: dict[Any, Term] = {}

    def __call__(self, value: Any, role: str | None = None) -> Term:
        """The term for `value`. A new name is `role`, or follows from the dtype."""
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
                return Term(ops.negative, (self(0 - array),))
        text = self.names.fresh(role) if role else self.names.numbered("c")
        return self._remember(_key(array, role), name(text, array.shape, array))

    def examples(self, count: int) -> Term:
        """m, the number of examples that a cost averages over."""
        known = self._known.get(count)
        return known or self._remember(count, name(self.names.fresh("m"), (), float(count)))

    def recognise(self, labelled: Term) -> None:
        """Let an array that equals a labelled constant go by its label."""
        self._known.setdefault(_key(labelled.value, None), labelled)

    def _remember(self, key: Any, term: Term) -> Term:
        self._known[key] = term
        self.named.append(term)
        return term


def _key(array: Any, role: str | None) -> Any:
    return role, array.shape, array.dtype.str, array.tobytes()
