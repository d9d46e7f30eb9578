"""The matrix product, with NumPy's rules for vectors and stacks."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tinygrad_bp.ops.arithmetic import chain
from tinygrad_bp.ops.elementwise import align_batched
from tinygrad_bp.ops.linear import reshape, transpose
from tinygrad_bp.ops.op import Op, Rule, has_nan

_SMALL = range(2, 4096)


def swap(x: Any) -> Any:
    """The transpose of a matrix, or of each matrix in a stack."""
    if type(x) is np.ndarray:
        return x.mT
    return transpose(x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _column(x: Any) -> Any:
    return reshape(x, shape=(*x.shape, 1))


def _row(x: Any) -> Any:
    return reshape(x, shape=(*x.shape[:-1], 1, x.shape[-1]))


def _rows(x: Any) -> Any:
    return reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))


def _left_rule(product: Rule, g: Any, out: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1:
        return chain(g if a.ndim == 1 else _column(g), b)
    if a.ndim > 1:
        return product(g, swap(b))
    return product(b, g) if b.ndim == 2 else reshape(product(b, _column(g)), shape=b.shape[:-1])


def _right_rule(product: Rule, g: Any, out: Any, a: Any, b: Any) -> Any:
    if a.ndim == 1:
        return chain(g, a) if b.ndim == 1 else chain(_column(a), _row(g))
    if a.ndim > 2 and b.ndim <= 2:  # one large product, not a stack of them to be summed
        a, g = _rows(a), _rows(g if b.ndim == 2 else _column(g))
        return reshape(product(swap(a), g), shape=b.shape)
    return product(swap(a), g)


class Product(Op):
    def __init__(self, name: str, forward: Rule) -> None:
        both = (_left_rule, _right_rule)
        rules = [partial(rule, lambda a, b: chain_matmul(a, b)) for rule in both]
        super().__init__(name, forward, *rules, batch=self._batch, notation="{} @ {}")
        self.bare_rules = [partial(rule, _matmul) for rule in both]

    def jvp(self, tangents: Sequence[Any], out: Any, *inputs: Any, **params: Any) -> Any:
        (a, b), (da, db) = inputs, tangents
        if da is None or db is None:
            return chain_matmul(a, db) if da is None else chain_matmul(da, b)
        return chain_matmul(da, b) + chain_matmul(a, db)

    def _batch(self, batched: Sequence[bool], a: Any, b: Any) -> Any:
        a_is_vector, b_is_vector = a.ndim - batched[0] == 1, b.ndim - batched[1] == 1
        if not batched[1] and b.ndim <= 2:
            return self(a, b)
        if not batched[0] and a.ndim <= 2 and b_is_vector:
            return self(b, a if a_is_vector else swap(a))
        matrices = (_row(a) if a_is_vector else a, _column(b) if b_is_vector else b)
        result = self(*align_batched(batched, matrices))
        *stack, rows, columns = result.shape
        kept = [rows] * (not a_is_vector) + [columns] * (not b_is_vector)
        return reshape(result, shape=(*stack, *kept))


def _matmul(a: Any, b: Any) -> Any:
    if type(a) is type(b) is np.ndarray and b.ndim == 2:
        if a.ndim > 2:  # NumPy would call BLAS once per matrix
            return np.matmul(_rows(a), b).reshape(*a.shape[:-1], b.shape[1])
        if a.size in _SMALL and b.size in _SMALL:
            return a.dot(b)  # a third of matmul's overhead
    return np.matmul(a, b)


@np.errstate(invalid="ignore", over="ignore")
def _chain_matmul(a: Any, b: Any) -> Any:
    result = _matmul(a, b)
    return _without_zero_terms(a, b) if has_nan(result) else result


def _without_zero_terms(a: Any, b: Any) -> Any:
    """The finite terms' sum, plus each kind of infinity or NaN that a nonzero factor meets."""

    def meet(left: Any, right: Any) -> Any:
        return np.matmul(left.astype(np.float32), right.astype(np.float32)) > 0

    result = np.matmul(np.where(np.isfinite(a), a, 0), np.where(np.isfinite(b), b, 0))
    for sign_a, sign_b in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        left, right = a * sign_a, b * sign_b
        infinite = meet(left == np.inf, right > 0) | meet(left > 0, right == np.inf)
        result = np.where(infinite, result + sign_a * sign_b * np.inf, result)
    return np.where(meet(np.isnan(a), b != 0) | meet(a != 0, np.isnan(b)), np.nan, result)


matmul = Product("matmul", _matmul)
# The chain rule's matrix product: as in `chain`, a zero factor makes its term zero.
chain_matmul = Product("chain_matmul", _chain_matmul)
