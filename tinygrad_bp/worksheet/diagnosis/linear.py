"""Edits that bring in a factor or a term, tried by the thousand in one matrix product.

At most places a formula is linear in what stands there. One backward pass through the formula
gives the slope of its gap by each such place, and with that the gap after any replacement.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np

from tinygrad_bp.worksheet.diagnosis import rewrites
from tinygrad_bp.worksheet.diagnosis.case import Case, Edit, Phrase, change, replace, say
from tinygrad_bp.worksheet.diagnosis.pool import Constant, Piece, Pool, ratio, size
from tinygrad_bp.worksheet.model import differentiation, values
from tinygrad_bp.worksheet.model.point import Scope
from tinygrad_bp.worksheet.reading import syntax
from tinygrad_bp.worksheet.reading.source import WorksheetError
from tinygrad_bp.worksheet.reading.syntax import DIVIDED, ELEMENTWISE, SCALED, Node, bare, times

_LINEAR_CALLS = {
    "sum",
    "mean",
    "dot",
    "matmul",
    "mm",
    "inner",
    "outer",
    "multiply",
    "diag",
    "trace",
}
_LINEAR_CALLS |= {"tr", "transpose", "reshape", "ravel", "einsum", "array", "tensordot", "kron"}
_MOST_ENTRIES = 2_000_000  # of the pool, spread to one place's shape
_MOST_IN_PRODUCTS = 70  # pieces that are tried in products of two


@dataclass
class Batch:
    """Many edits, of which only the gaps and costs exist until one is asked for."""

    gaps: np.ndarray
    costs: np.ndarray
    edit: Callable[[int], Edit]
    places: np.ndarray  # the id of the node that each edit changes

    @classmethod
    def at(cls, node: Node, gaps: Any, costs: Any, edit: Callable[[int], Edit]) -> Batch:
        return cls(gaps, np.asarray(costs), edit, np.full(len(gaps), id(node)))

    def only(self, chosen: np.ndarray) -> Batch:
        return Batch(
            self.gaps[chosen],
            self.costs[chosen],
            lambda i: self.edit(chosen[i]),
            self.places[chosen],
        )


class _Probed(Scope):
    """Adds a zero of the engine at each place, so that its gradient is the slope there."""

    def __init__(self, case: Case, places: set[Node]) -> None:
        super().__init__(case.point, case.trial.meanings, case.work)
        self.case, self.places = case, places
        self.probes: dict[Node, Any] = {}

    def computed(self, node: Node, value: Any) -> Any:
        if node not in self.places or type(value) is values.Jacobian:
            return value
        # A term is probed in the shape of its sum: the factor that it lacks may be that large.
        parent = self.case.parent(node)
        is_term = parent is not None and parent.kind == "sum" and len(parent.args) > 1
        is_plain = parent is not None and type(self.case.value(parent)) is not values.Jacobian
        shape = self.case.shape(parent) if parent and is_term and is_plain else None
        self.probes[node] = differentiation.leaf(np.zeros(shape or values.shape_of(value)))
        return self.probes[node] + value


def _linear_places(formula: Node) -> Iterator[Node]:
    stack = [formula]
    while stack:
        yield (node := stack.pop())
        if node.kind == "product":
            stack += [arg for op, arg in syntax.factors(node) if op.kind != DIVIDED]
        elif node.kind in ("fraction", "index"):
            stack.append(node.args[0])
        elif (node.kind, node.text) == ("call", "where"):
            stack += node.args[1:]
        elif node.kind in ("sum", "group", "transpose"):
            stack += node.args
        elif node.kind == "call" and node.text in _LINEAR_CALLS:
            takes_one = node.text in ("sum", "mean", "reshape", "transpose")
            stack += [arg for arg in node.args[: 1 if takes_one else None] if arg.kind != "keyword"]


class Linear:
    def __init__(self, case: Case, pool: Pool) -> None:
        self.case, self.pool = case, pool
        self.gap = case.gap(case.formula)
        self._spread: dict[tuple[int, values.Shape], tuple[list[Piece], np.ndarray]] = {}

    @cached_property
    def slopes(self) -> dict[Node, np.ndarray]:
        """For each place where the formula is linear, how its gap moves with what stands there."""
        case = self.case
        if np.isnan(self.gap):
            return {}
        places = set(_linear_places(case.formula)).intersection(case.nodes)
        scope = _Probed(
            case, {node for node in places if node.kind != "group" and case.shape(node) is not None}
        )
        try:
            pair = values.comparable(scope.value(case.formula), case.true)
        except WorksheetError:
            return {}
        assert pair is not None
        found = differentiation.backward(np.sum(pair[0] * case.weights(pair[1])), case.work)
        probes = [(node, scope.probes[node]) for node in case.nodes if node in scope.probes]
        return {node: differentiation.gradient_in(found, probe) for node, probe in probes}

    @cached_property
    def wholes(self) -> list[Node]:
        """The places where a further factor means something of its own: not a in a * b."""
        return [node for node in self.slopes if self._is_whole(node)]

    def _is_whole(self, node: Node) -> bool:
        parent = self.case.parent(node)
        if node.kind == "sum" and len(node.args) == 1:
            return False
        if parent is None or parent.kind not in ("product", "transpose", "fraction"):
            return True
        if parent.kind == "transpose":
            return self._is_whole(parent)
        kinds = [self.case.sheet.products.get((parent, i)) for i in range(len(parent.args))]
        mixes = any(op.kind == syntax.MATMUL for op in parent.ops) or {"@", "outer"} & set(kinds)
        return bool(mixes and self.case.shape(node))

    def spread(self, pieces: Sequence[Piece], node: Node) -> tuple[list[Piece], np.ndarray]:
        """The pieces that broadcast to this place's shape, each as one row."""
        shape = np.shape(self.slopes[node])
        if (id(pieces), shape) not in self._spread:
            fitting = [piece for piece in pieces if _broadcasts(np.shape(piece.value), shape)]
            fitting = fitting[: _MOST_ENTRIES // values.size_of(self.slopes[node])]
            rows = np.empty((len(fitting), *shape))
            for row, piece in enumerate(fitting):
                rows[row] = piece.value
            self._spread[id(pieces), shape] = (
                fitting,
                rows.reshape(len(fitting), int(np.prod(shape))),
            )
        return self._spread[id(pieces), shape]

    def _weights(self, node: Node, kept: Any = None) -> tuple[float, np.ndarray]:
        """The gap with nothing at this place, and the weights of a factor on `kept` there."""
        slope, value = self.slopes[node], self.case.value(node)
        self.case.work.add(50 * np.size(slope), operations=50)
        return self.gap - np.sum(slope * value), np.ravel(slope * (value if kept is None else kept))

    def _kind(self, piece: Piece) -> str:
        return ELEMENTWISE if np.ndim(piece.value) else SCALED

    @cached_property
    def _factors(self) -> list[Piece]:
        """Each piece, and its reciprocal as a division of 1."""
        divisors = [p for p in self.pool.pieces if not p.remark and np.all(p.value)]
        one = syntax.number(1)
        return sorted(
            self.pool.pieces
            + [Piece(times(one, DIVIDED, p.node), p.cost + 0.1, 1 / p.value) for p in divisors],
            key=lambda piece: piece.cost,
        )

    @cached_property
    def _with_constants(self) -> list[Piece]:
        simple = sorted(self.pool.constants, key=lambda constant: constant.cost)[:6]
        return [Piece(c.node, c.cost, c.value) for c in simple] + self._factors

    def _multiplied(self, pieces: Sequence[Piece], node: Node) -> Node:
        """The factors go before a closing `/ m`, as one would write them."""
        for piece in pieces:
            items, (first, *rest) = syntax.factors(node), syntax.factors(piece.node)
            cut = len(items) - (items[-1][0].kind == DIVIDED)
            added = (
                rest
                if first[1].text == "1"
                else [(syntax.Operator(self._kind(piece)), first[1]), *rest]
            )
            if any(op.kind not in (ELEMENTWISE, SCALED, DIVIDED) for op, _ in added):
                added = [(syntax.Operator(self._kind(piece)), piece.node)]
            if node.text == "1" and node.kind == "number":
                node = piece.node
            elif piece.node.kind == "number":
                node = syntax.product_of(
                    [(syntax.FIRST, piece.node), (syntax.Operator(SCALED), items[0][1]), *items[1:]]
                )
            else:
                node = syntax.product_of([*items[:cut], *added, *items[cut:]])
        return node

    def _missing(self, node: Node, cost: float, *pieces: Piece) -> Edit:
        factor = self._multiplied(pieces, syntax.number(1))
        remark = f" ({pieces[0].remark})" if len(pieces) == 1 and pieces[0].remark else ""
        mistake = say("the factor {} is missing{}{}", factor, self.case.where(node), remark)
        return change(node, partial(self._multiplied, pieces), cost, mistake)

    def factors(self, candidates: Sequence[Piece] | None = None) -> Iterator[Batch]:
        for node in self.wholes:
            empty, weights = self._weights(node)
            pieces, rows = self.spread(self._factors if candidates is None else candidates, node)
            costs = np.array(
                [1.05 + self._depth(node) + self._cost(piece, node) for piece in pieces]
            )
            make = lambda i, n=node, p=pieces, c=costs: self._missing(n, c[i], p[i])  # noqa: E731
            yield Batch.at(node, empty + rows @ weights, costs, make)

    def _cost(self, piece: Piece, node: Node) -> float:
        """A slope belongs on the vector of its own shape, not spread over a matrix beside it."""
        return piece.cost + 0.1 * (np.shape(piece.value) not in ((), np.shape(self.slopes[node])))

    def _depth(self, node: Node) -> float:
        """Of two places that mend a formula alike, the outer one is preferred."""
        if self.case.parent(node) is None:
            return 0.0
        return 0.6 if node.kind == "number" else 0.02

    def factor_pairs(self) -> Iterator[Batch]:
        for node in self.wholes:
            empty, weights = self._weights(node)
            pieces, rows = self.spread(self._with_constants, node)
            pieces, rows = pieces[:_MOST_IN_PRODUCTS], rows[:_MOST_IN_PRODUCTS]
            first, second = np.triu_indices(len(pieces))
            own = np.array([piece.cost for piece in pieces])
            costs = 1.6 + self._depth(node) + own[first] + own[second]
            pairs = np.stack([first, second], axis=1)
            make = lambda i, n=node, p=pieces, c=costs, at=pairs: self._missing(  # noqa: E731
                n, c[i], *(p[j] for j in at[i])
            )
            yield Batch.at(node, empty + ((rows * weights) @ rows.T)[first, second], costs, make)

    def constants(self) -> Iterator[Batch]:
        for node in self.wholes:
            empty, weights = self._weights(node)
            share = weights.sum()
            needed = -empty / share
            constants = [*self.pool.constants, *_as_ratio(abs(needed))]
            costs = np.array([1.0 + self._depth(node) + constant.cost for constant in constants])
            amounts = np.array([constant.value for constant in constants])
            make = lambda i, n=node, k=constants, c=costs: scaled(self.case, n, k[i], c[i])  # noqa: E731
            yield Batch.at(node, empty + share * amounts, costs, make)
            if needed < 0:
                sign = change(
                    node,
                    syntax.negated,
                    0.7,
                    say("the sign{} is wrong", self.case.where(node, "of")),
                )
                turned = lambda i, make=make, sign=sign: sign + make(i)  # noqa: E731
                yield Batch.at(node, empty - share * amounts, costs + sign.cost, turned)

    def other_constants(self) -> Iterator[Batch]:
        """A number or a size in place of another, as in / d for / sqrt(d)."""
        amounts = np.array([constant.value for constant in self.pool.constants])
        costs = np.array([1.06 + constant.cost / 2 for constant in self.pool.constants])
        for node in (node for node in self.slopes if node.kind in ("product", "fraction")):
            empty, weights = self._weights(node)
            divides = [op.kind == DIVIDED for op in node.ops] or [False, True]
            for factor, is_divisor in zip(map(bare, node.args), divides, strict=True):
                value = self.case.value(factor)
                is_constant = (
                    self.pool.fixed.issuperset(syntax.names_in(factor)) and factor.text != "1"
                )
                if is_constant and isinstance(value, float) and value > 0:
                    ratios = value / amounts if is_divisor else amounts / value
                    make = partial(self._other_constant, factor, costs)
                    yield Batch.at(factor, empty + weights.sum() * ratios, costs, make)

    def _other_constant(self, old: Node, costs: np.ndarray, index: int) -> Edit:
        new = self.pool.constants[index].node
        return replace(old, new, costs[index], say(rewrites.STANDS_FOR, old, new))

    def replacements(self) -> Iterator[Batch]:
        for node in self.slopes:
            shape, cost = np.shape(self.slopes[node]), rewrites.cost_of_replacing(node)
            cost += 0.4 * (node is self.case.focus and size(node) > 1)
            yield self._replacing(node, node, None, cost, shape)
            for run, rest, length in (
                rewrites.runs(self.case, node) if node.kind == "product" else ()
            ):
                if (length > 1 or (run.args[:1] and run.args[0].text == "1")) and self.case.shape(
                    rest
                ) is not None:
                    if _broadcasts(self.case.shape(rest) or (), shape):
                        yield self._replacing(
                            node, run, rest, rewrites.cost_of_replacing(run), shape
                        )
            if node.kind == "call" and node.text in (
                "relu",
                "max",
                "maximum",
                "sigmoid",
                "sigma",
                "tanh",
            ):
                for inner in (arg for arg in node.args if self.case.shape(arg) == shape):
                    yield self._replacing(node, node, inner, 1.3, shape)

    def _replacing(
        self, node: Node, old: Node, rest: Node | None, cost: float, shape: Any
    ) -> Batch:
        """`old` gives way to a piece; `rest` is what remains of the node beside it."""
        kept = 1.0 if rest is None else values.as_array(self.case.value(rest))
        empty, weights = self._weights(node, kept)
        pieces, rows = self.spread(self.pool.pieces if rest is None else self._factors, node)
        costs = np.array(
            [
                cost + p.cost + 0.2 * (rest is None and np.shape(p.value) != self.case.shape(node))
                for p in pieces
            ]
        )

        if not syntax.names_in(old):  # a number is seldom a slip for a quantity
            costs = costs + 0.72 * np.array(
                [p.node.text not in self.pool.fixed and not p.remark for p in pieces]
            )
        if size(old) == 1:  # h for h * (1 - h) is a missing factor
            costs = costs + 0.2 * np.array([p.node.kind == "product" for p in pieces])
        if size(old) > 1:  # nor does it help to be told that another gradient would do
            costs = costs + np.array([0.8 * self.pool.is_gradient(p.node) for p in pieces])

        def make(index: int) -> Edit:
            piece = pieces[index]
            new = piece.node if rest is None else self._multiplied([piece], bare(rest))
            mistake = rewrites.stands_for(self.case, old, piece.node)
            if piece.remark and size(old) > 1:
                mistake = say("{} ({})", mistake, piece.remark)
            if old is node and rest is not None:
                slope = "the mask" if piece.node.kind == "comparison" else "the factor"
                mistake = say(
                    f"{node.text} is applied to {{}}, where {slope} {{}} belongs", rest, piece.node
                )
            return replace(node, new, costs[index], mistake)

        return Batch.at(node, empty + rows @ weights, costs, make)

    def terms(
        self, pieces: Sequence[Piece], describe: Callable[[Piece], Phrase], cost: float
    ) -> Iterator[Batch]:
        """A further term, with a plus, in any sum or beside any factor."""
        for node in self.slopes:
            parent = self.case.parent(node)
            if parent is None or parent.kind != "sum" or len(parent.args) == 1:
                fitting, rows = self.spread(pieces, node)
                is_sum = parent is None or node.kind == "sum"
                costs = np.array([cost + 0.15 * (not is_sum) + piece.cost for piece in fitting])
                make = lambda i, n=node, p=fitting, c=costs: added(
                    n, p[i].node, c[i], describe(p[i])
                )
                yield Batch.at(node, self.gap + rows @ np.ravel(self.slopes[node]), costs, make)

    @cached_property
    def signed_pieces(self) -> list[Piece]:
        pieces = [Piece(syntax.number(1), 0.0, 1.0), *self.pool.pieces]
        return pieces + [Piece(syntax.negated(p.node), p.cost + 0.01, -p.value) for p in pieces]


def added(node: Node, term: Node, cost: float, mistake: Phrase) -> Edit:
    return change(
        node, lambda old: syntax.sum_of([*syntax.terms(old), *syntax.terms(term)]), cost, mistake
    )


def scaled(case: Case, node: Node, constant: Constant, cost: float) -> Edit:
    def apply(old: Node) -> Node:
        if old.kind == "sum" and len(old.args) == 1:
            return old.with_args([constant.applied_to(old.args[0])])
        return constant.applied_to(old)

    return change(
        node, apply, cost, say("the factor {} is missing{}", constant.node, case.where(node))
    )


def _as_ratio(value: float) -> list[Constant]:
    if not 1e-6 < value < 1e6:
        return []
    fraction = Fraction(value).limit_denominator(1000) or 1 / Fraction(1 / value).limit_denominator(
        9
    )
    return [ratio(fraction, 0.6)] if abs(fraction - value) < 1e-10 * value and fraction != 1 else []


def _broadcasts(shape: values.Shape, to: values.Shape) -> bool:
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return shape == to or (len(shape) <= len(to) and all(n in (1, m) for n, m in pairs))
