"""The terms for what a graph holds without a name: plain numbers and arrays."""

from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.formulas.naming import Names
from tinygrad_bp.formulas.simplify import spread
from tinygrad_bp.formulas.term import ONE, Term, name, number


class Constants:
    """Numbers stand for themselves. Arrays get names, and equal arrays the same one."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.known: dict[Any, Term] = {}

    def __call__(self, value: Any, role: str | None = None) -> Term:
        """The term for `value`. A new name is `role`, or follows from the dtype."""
        if type(value) in (int, float) or not np.ndim(value):
            return number(value)
        array = np.asarray(value)
        if (
            array.dtype.kind == "f"
            and array.size > 1
            and not role
            and np.all(array == array.flat[0])
        ):
            return spread(number(array.flat[0]), array.shape)
        if term := self._find(array):
            return term
        if array.dtype.kind == "f" and role != "t":
            # NumPy has worked out the −y and the 1 − y of a cross-entropy before the graph saw y.
            if term := self._find(1 - array):
                return Term(ops.subtract, (ONE, term))
            if np.any(array < 0) and np.all((array <= 0) & (array >= -1)):
                return Term(ops.negative, (self(0 - array, role),))
        role = {"b": "mask", "i": "i", "u": "i"}.get(array.dtype.kind, role)
        text = self.names.fresh(role) if role else self.names.numbered("c")
        return self.add(name(text, array.shape, array))

    def examples(self, count: int) -> Term:
        """m, the number of examples that a cost averages over."""
        if count not in self.known:
            self.known[count] = name(self.names.fresh("m"), (), float(count))
        return self.known[count]

    def add(self, term: Term) -> Term:
        return self.known.setdefault(_key(np.asarray(term.value)), term)

    def _find(self, array: Any) -> Term | None:
        return self.known.get(_key(array))


def _key(array: Any) -> Any:
    return array.shape, array.dtype.str, array.tobytes()
