"""What people get wrong in the rule for one op: its slope, and what that is taken of."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.check.diagnosis.names import Formula, Path, Sentence
from tinygrad_bp.check.flow import Edge, SoftmaxCall
from tinygrad_bp.functions.activations import SIGMOID
from tinygrad_bp.graph import Node
from tinygrad_bp.ops import Elementwise, shape_of

MISSING_PATH = "the path through {} is missing"
MISSING_FACTOR = "the factor {} is missing"
EXTRA_FACTOR = "extra factor {}"
MISPLACED = "{} stands where {} belongs"


class Slip(NamedTuple):
    """A wrong rule for an edge, and what to call it."""

    edge: Edge
    rule: Callable[[Any], Any]
    sentence: Sentence
    is_local: bool = True  # whether it makes sense to say which path it lies on


def slope(edge: Edge) -> Formula | None:
    """The slope of an elementwise edge, unless it is a bare number."""
    op = edge.op
    if not isinstance(op, Elementwise):
        return None
    inputs = zip(edge.inputs, edge.values, strict=True)
    others = [(node, value) for index, (node, value) in enumerate(inputs) if index != edge.index]
    scales = op in (ops.multiply, ops.chain) or (op is ops.divide and edge.index == 0)
    if scales and not shape_of(others[0][1]):
        other = others[0][0]
        if other is None or not (other.flags or other.label):
            return None
    if all(type(x) is int for x in op.specialised.slopes(len(edge.values))[edge.index]):
        return None
    return Formula(edge, partial(_slope, edge))


def _slope(edge: Edge, out: Any, *inputs: Any) -> Any:
    op: Any = edge.op
    if op.display and edge.index == 0 and len(inputs) == 1:
        return op.display(out, *inputs)
    if op in (ops.maximum, ops.minimum):  # as people write it, without the share of a tie
        own, rival = inputs[edge.index], inputs[1 - edge.index]
        return ops.indicator(own > rival if op is ops.maximum else own < rival, out)
    return reduce(ops.multiply, op.factors(edge.index, out, *inputs))


def is_activation(edge: Edge) -> bool:
    """Also one that is written as maximum(z, 0)."""
    if not isinstance(edge.op, Elementwise) or edge.op.notation or edge.op.name == "log_loss":
        return False
    varying = [source for source in edge.inputs if source is not None and source.flags]
    return len(varying) == 1 and slope(edge) is not None


def dropped(edge: Edge) -> Slip:
    return Slip(edge, lambda g: 0.0 * edge(g), (MISSING_PATH, Path(edge)))


def omitted(edge: Edge) -> Iterator[Slip]:
    if factor := slope(edge):
        if is_activation(edge):
            sentence = ("the factor {}, the slope of {}, is missing", factor, edge.op.name)
            yield Slip(edge, edge.unbroadcast, sentence)
        else:
            yield Slip(edge, edge.unbroadcast, (MISSING_FACTOR, factor))


def _times(edge: Edge, factor: Formula) -> Callable[[Any], Any]:
    return lambda g: edge.unbroadcast(g * factor.value)


def slope_slips(edge: Edge) -> Iterator[Slip]:
    right = slope(edge)
    if right is None:
        return
    twice = ("extra factor {}: it is counted twice", right)
    yield Slip(edge, lambda g: edge(g * right.value), twice)
    as_matrices = ("a matrix product with {} stands where the elementwise product belongs", right)
    yield Slip(edge, lambda g: g @ right.value, as_matrices)
    if is_activation(edge):
        yield from _activation_slips(edge, right)
    for function in (lambda *values: 1 / right.function(*values), *_near_misses(edge)):
        wrong = Formula(edge, function)
        yield Slip(edge, _times(edge, wrong), (MISPLACED, wrong, right))


def _activation_slips(edge: Edge, right: Formula) -> Iterator[Slip]:
    op, index, values = edge.op, edge.index, edge.values

    def at(x: Any) -> list[Any]:
        return [*values[:index], x, *values[index + 1 :]]

    sentence = (MISPLACED, edge.source, edge.consumer)
    yield Slip(edge, lambda g: g * right.function(values[index], *values), sentence)
    twice = MISPLACED + ", so {} is applied twice"
    sentence_twice = (twice, edge.consumer, edge.source, op.name)
    yield Slip(edge, lambda g: g * right.function(op(*at(edge.out)), *at(edge.out)), sentence_twice)
    applied = ("{} is applied to the gradient, which should be multiplied by {}", op.name, right)
    yield Slip(edge, lambda g: op(*at(g)), applied)


def _near_misses(edge: Edge) -> list[Callable[..., Any]]:
    """Formulas that are taken for an op's slope, as functions of (out, *inputs)."""
    if edge.op is ops.power and edge.index == 0:
        return [lambda out, x, y: y * out, lambda out, x, y: y * x ** (y + 1), lambda out, x, y: y]
    if edge.op is ops.divide and edge.index == 1:
        return [lambda out, x, y: -out, lambda out, x, y: x, lambda out, x, y: -1 / y**2]
    if edge.op is ops.divide:
        return [lambda out, x, y: 1 / y**2]
    if not is_activation(edge):
        return []
    return [
        lambda out, *inputs: out,
        lambda out, *inputs: inputs[edge.index],
        lambda out, *inputs: 1 - out,
        lambda out, *inputs: 1 / out,
        lambda out, *inputs: out * (1 + out),
        lambda out, *inputs: 1 + out**2,
        lambda out, *inputs: (1 - out) ** 2,
        lambda out, *inputs: ops.indicator(out <= 0, out),
        *[partial(_slope_of, op) for op in (SIGMOID, ops.tanh, ops.relu) if op is not edge.op],
    ]


def _slope_of(op: Any, out: Any, *inputs: Any) -> Any:
    return op.display(out, out) if op.display else op.factors(0, out, out)[0]


def operand(edge: Edge, index: int) -> Formula:
    return Formula(edge, lambda out, *inputs: inputs[index])


def substituted(edge: Edge, others: Sequence[Node | Formula]) -> Iterator[Slip]:
    """The right rule on the wrong quantity."""
    op, right = edge.op, slope(edge)
    if isinstance(op, ops.Linear | SoftmaxCall) or (isinstance(op, Elementwise) and not right):
        return
    for index, value in enumerate(edge.values):
        is_unused = op in (ops.multiply, ops.matmul) and index == edge.index
        if is_unused or (edge.inputs[index] is None and not shape_of(value)):
            continue
        for other in others:
            if shape_of(other.value) == shape_of(value):
                values = (*edge.values[:index], other.value, *edge.values[index + 1 :])
                out = op(*values) if isinstance(op, Elementwise) else edge.out
                wrong = replace(edge, values=values, out=out)
                yield Slip(edge, wrong, (MISPLACED, other, operand(edge, index)))
    for other in others if right and is_activation(edge) else ():
        if right and shape_of(other.value) == shape_of(edge.out):
            wrong_slope = right._replace(edge=replace(edge, out=other.value))
            yield Slip(edge, _times(edge, wrong_slope), (MISPLACED, other, edge.consumer))


def unchained(edge: Edge) -> Slip:
    """The local derivative alone, without the gradient that comes from above."""
    template = "only the local derivative is used: the gradient of {} is missing as a factor"
    return Slip(edge, lambda g: edge(np.ones_like(g)[()]), (template, edge.consumer))
