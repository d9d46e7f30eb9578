"""What people get wrong in the rules that move entries: sums, products, layouts and softmax."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.check.diagnosis.slips import MISSING_FACTOR, Slip, operand
from tinygrad_bp.check.flow import Edge, SoftmaxCall
from tinygrad_bp.ops import Elementwise, shape_of
from tinygrad_bp.ops.product import swap


def array_slips(edge: Edge) -> Iterator[Slip]:
    if isinstance(edge.op, Elementwise):
        return _sum_slips(edge)
    if edge.op in (ops.matmul, ops.chain_matmul):
        return _product_slips(edge)
    return _softmax_slips(edge) if isinstance(edge.op, SoftmaxCall) else _layout_slips(edge)


def axes_text(axes: Sequence[int]) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {tuple(axes)}"


def _sum_slips(edge: Edge) -> Iterator[Slip]:
    """Slips in summing back what was broadcast."""
    rank, shape = len(shape_of(edge.out)), shape_of(edge.source.value)
    right = tuple(axis + rank for axis in edge.repeated_axes)
    if not right:
        return

    def summed(reduction: Any, axes: tuple[int, ...], g: Any) -> Any:
        part = reduction(edge.op.vjp(edge.index, g, edge.out, *edge.values), axes)
        if part.size == np.size(edge.source.value):
            return part.reshape(shape)
        return np.expand_dims(part, axes) if len(shape) == rank else part

    def one_row(row: int, x: Any, axes: tuple[int, ...]) -> Any:
        return x[tuple(row if axis in axes else slice(None) for axis in range(rank))]

    for row, which in ((0, "first"), (-1, "last")):
        sentence = (f"the sum over {axes_text(right)} is missing: it has only the {which} term",)
        yield Slip(edge, partial(summed, partial(one_row, row), right), sentence)
    for axes in combinations(range(rank), len(right)):
        if axes != right:
            sentence = (f"the sum is over {axes_text(axes)} and belongs over {axes_text(right)}",)
            yield Slip(edge, partial(summed, np.sum, axes), sentence)
    everything = (f"the sum is over all entries and belongs over {axes_text(right)}",)
    yield Slip(edge, lambda g: np.sum(edge(g)) + np.zeros(shape), everything)
    unsummed = (f"the sum over {axes_text(right)} is missing",)
    yield Slip(edge, lambda g: edge.op.vjp(edge.index, g, edge.out, *edge.values), unsummed)


def _product_slips(edge: Edge) -> Iterator[Slip]:
    other = edge.values[1 - edge.index]
    factor = operand(edge, 1 - edge.index)

    def product(g: Any, x: Any, in_order: bool = True) -> Any:
        return g @ x if (edge.index == 0) == in_order else x @ g

    if other.ndim > 1:
        untransposed = ("the transpose of {} is missing", factor)
        order = ("the product with {} is in the wrong order", factor)
        yield Slip(edge, lambda g: product(g, other), untransposed)
        # The gradient of xᵀAx is Ax + Aᵀx, and either may be counted in the other's place.
        symmetric = ("right only if {} is symmetric", factor)
        yield Slip(edge, lambda g: 2 * edge(g) - product(g, other), symmetric, is_local=False)
        yield Slip(edge, lambda g: product(g, swap(other), False), order)
        both = ("the product with {} is in the wrong order and lacks its transpose", factor)
        yield Slip(edge, lambda g: product(g, other, False), both)
        turned = ("the gradient of {} is transposed in the product", edge.consumer)
        yield Slip(edge, lambda g: product(swap(g), swap(other)), turned)
        moved = ("the transpose is on the gradient of {} and belongs on {}", edge.consumer, factor)
        yield Slip(edge, lambda g: product(swap(g), other), moved)
    is_outer = other.ndim == 1 or 1 in other.shape
    right = "the outer product" if is_outer else "the matrix product"
    if is_outer:
        inner = ("an inner product stands where the outer product belongs",)
        yield Slip(edge, lambda g: np.vdot(g, other), inner)
    for x in (other, other.T):
        entrywise = (f"an elementwise product with {{}} stands where {right} belongs", factor)
        yield Slip(edge, partial(np.multiply, x), entrywise)
    yield Slip(edge, lambda g: g, (MISSING_FACTOR, factor))


def _layout_slips(edge: Edge) -> Iterator[Slip]:
    op, x = edge.op, edge.values[0]
    if op is ops.transpose:
        yield Slip(edge, lambda g: g, ("the transpose in {} is not undone", edge.consumer))
    elif op is ops.reshape:
        sentence = ("the reshape in {} is undone in the wrong order of entries", edge.consumer)
        yield Slip(edge, lambda g: np.reshape(g, shape_of(x), order="F"), sentence)
        yield Slip(edge, lambda g: np.transpose(g).reshape(shape_of(x)), sentence)
    elif op is ops.reduce_sum:
        spread = ("the gradient of {} is spread along the wrong axis", edge.consumer)
        yield Slip(edge, lambda g: swap(edge(g)), spread)
    elif op is ops.gather:

        def assigned(g: Any) -> Any:
            result = np.zeros_like(x)
            result[edge.values[1:]] = g
            return result

        repeated = "a repeated index in {} overwrites where it should add up: use np.add.at"
        yield Slip(edge, assigned, (repeated, edge.consumer))
    elif op in (ops.reduce_max, ops.reduce_min):
        summed = replace(edge, op=ops.reduce_sum)
        everywhere = (
            "the gradient of {} goes to every entry, not only to the winner",
            edge.consumer,
        )
        yield Slip(edge, summed, everywhere)


def _softmax_slips(edge: Edge) -> Iterator[Slip]:
    name, s = edge.op.name, edge.out
    through_sum = (f"the path through the sum in {name} is missing",)
    if name == "log_softmax":
        yield Slip(edge, lambda g: g, through_sum)
        yield Slip(
            edge, lambda g: edge(g) - g, (f"only the path through the sum in {name} is used",)
        )
    elif name == "softmax":
        diagonal = "only the diagonal of softmax's Jacobian is used"
        between = (f"{diagonal}: the paths between entries are missing",)
        yield Slip(edge, lambda g: g * s * (1 - s), between)
        yield Slip(edge, lambda g: g * s, through_sum)
        yield Slip(edge, lambda g: g, ("the Jacobian of softmax is missing",))
        for axis in (None, *range(np.ndim(s))):
            rule = partial(lambda a, g: s * (g - np.sum(g * s, a, keepdims=True)), axis)
            yield Slip(edge, rule, ("the sum in softmax's rule is over the wrong axis",))
