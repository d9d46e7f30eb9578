"""The graph's own formulas for a gradient, and the paths that a claim leaves out."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from tinygrad_bp.check.closeness import close
from tinygrad_bp.check.wording import listed
from tinygrad_bp.formulas import chain_rule
from tinygrad_bp.worksheet.diagnosis.case import Edit, Phrase, say
from tinygrad_bp.worksheet.diagnosis.linear import Batch, added
from tinygrad_bp.worksheet.diagnosis.pool import Piece, Pool, size
from tinygrad_bp.worksheet.model import differentiation, values
from tinygrad_bp.worksheet.model.point import Point, Scope
from tinygrad_bp.worksheet.reading import names, syntax
from tinygrad_bp.worksheet.reading.source import WorksheetError
from tinygrad_bp.worksheet.reading.syntax import Node, bare, name

_SHORT = 16  # nodes: a gradient this short is written out, and a longer one stays dE/dz
_LONGEST = 60
_MOST_PATHS = 24
_UNNAMED = "differentiated"


class Paths:
    """The chain rule for the claim's subject, one step for each named quantity on the way."""

    def __init__(self, pool: Pool) -> None:
        self.pool, self.case, self.sheet = pool, pool.case, pool.sheet
        subject = self.sheet.resolved(self.case.trial.subject)
        if subject.kind == "slope" and subject.text == "'":
            subject = Node("derivative", (subject.args[0], bare(subject.args[0].args[0])))
        self.subject = subject
        self.is_known = subject.kind == "derivative" and self.sheet.order_of(subject) == 1
        self.is_known = self.is_known and subject.args[1].kind in ("name", "index")
        self.variable = syntax.names_in(subject.args[1])[0] if self.is_known else ""
        self._gradients: dict[str, Node] = {}

    @cached_property
    def output(self) -> str:
        of = bare(self.subject.args[0])
        return of.text if of.kind == "name" else _UNNAMED

    @cached_property
    def steps(self) -> dict[str, list[tuple[str, Node]]]:
        """For the variable and all it feeds, consumers first: each consumer, and its term."""
        if not self.is_known:
            return {}
        try:
            point = Point(self.sheet, self.case.point.inputs, for_formulas=True)
            output = point.recorded(bare(self.subject.args[0]))
            if not differentiation.is_tracked(output):
                return {}
            output.label = output.label or _UNNAMED
            rules = {names.key_of(label): parts for label, parts in chain_rule(output).items()}
            fed = {self.variable}
            for key in self.sheet.definitions:
                fed |= {key} if not fed.isdisjoint(self.sheet.inputs_of[key]) else set()
            keys = [key for key in [self.variable, *self.sheet.definitions] if key in fed]
            return {
                key: [(names.key_of(label), self._read(text)) for label, text in rules[key]]
                for key in reversed(dict.fromkeys(keys[:200]))
                if key in rules
            }
        except WorksheetError:
            return {}

    def _read(self, text: str) -> Node:
        """A term of the engine's, with the sheet's symbols for sizes such as m."""
        term = self.sheet.reading.formula(text, is_matlab=False, offset=0)
        sizes = {
            f"{found.given:g}": name(key)
            for key, found in self.sheet.inputs.items()
            if found.fixed and found.given is not None and not found.shape and found.given > 2
        }

        def with_symbols(node: Node) -> Node | None:
            if node.kind in ("keyword", "index", "array"):
                return node
            if node.kind == "call" and (key := self._defined_as.get(syntax.outline(node))):
                return name(key)
            return sizes.get(node.text) if node.kind == "number" else None

        return syntax.transform(term, with_symbols)

    @cached_property
    def _defined_as(self) -> dict[str, str]:
        model = (d for key, d in self.sheet.definitions.items() if key in self.sheet.graph_names)
        return {syntax.outline(d.formula): d.key for d in model if bare(d.formula).kind == "call"}

    def _with(self, term: Node, gradient: Node) -> Node:
        """A term with its consumer's gradient filled in."""
        return _tidied(
            syntax.transform(term, lambda n: gradient if n.kind == "derivative" else None)
        )

    def gradient(self, key: str) -> Node:
        """The output's gradient by a quantity: by the author's name for it, or written out."""
        if not self._gradients:
            self._gradients[self.output] = syntax.filled(
                "ones", self.case.shape(self.subject.args[0]) or ()
            )
            for known, parts in self.steps.items():
                symbol = Node("derivative", (self.subject.args[0], name(known)))
                written = self._sum(parts)
                named = self._authors_name(symbol)
                # A quantity that the author got wrong above would make the fix inherit that.
                most = _LONGEST if self.sheet.quantity(symbol) in self.pool.tainted else _SHORT
                self._gradients[known] = named or (written if size(written) <= most else symbol)
        return self._gradients.get(key) or Node("derivative", (self.subject.args[0], name(key)))

    def _sum(self, parts: list[tuple[str, Node]]) -> Node:
        filled = (self._with(term, self.gradient(consumer)) for consumer, term in parts)
        return _total(filled)

    def _authors_name(self, symbol: Node) -> Node | None:
        sheet, value = self.sheet, self.case.value(symbol)
        if not isinstance(value, np.ndarray | float):
            return None
        other = Scope(self.case.trial.points.random[-1], self.case.trial.points.meanings)
        for piece in self.pool.quantities:
            node = piece.node
            if sheet.quantity(node) in self.pool.tainted or node.text in sheet.graph_names:
                continue
            if piece.cost < 0.3 and sheet.quantity(node) == sheet.quantity(symbol):
                return node
            if node.text in sheet.helpers and np.any(value) and close(piece.value, value):
                if close(other.value(node), other.value(symbol)):
                    return node
        return None

    def formulas(self) -> Iterator[Node]:
        """The graph's own formula for the subject, the most readable first."""
        subject, definitions = self.subject, self.sheet.definitions
        if subject.kind == "name" and subject.text in definitions:
            yield syntax.unplaced(definitions[subject.text].formula)
        if not self.is_known:
            return
        if self.variable not in self.steps:
            yield syntax.number(1)  # of a quantity by itself
            return
        self.gradient(self.output)
        formula = self._sum(self.steps[self.variable])
        by = subject.args[1]
        yield Node("index", (formula, *by.args[1:])) if by.kind == "index" else formula
        if values.size_of(self.case.value(subject.args[0])) > 1:
            out = subject.args[0]  # if it is a softmax, this is its Jacobian:
            yield syntax.plus(
                syntax.call("diag", out), syntax.MINUS, syntax.call("outer", out, out)
            )
            yield from (p.node for p in self.pool.pieces if abs(self.case.gap(p.node)) < 1e-9)
            yield from self._jacobians()

    def _jacobians(self) -> Iterator[Node]:
        """A Jacobian as the gradients of its entries: all at once, or one below the other."""
        shape = self.case.shape(self.subject.args[0]) or ()
        count = int(np.prod(shape))
        identity = syntax.call("eye", syntax.number(count))
        if len(shape) == 1 and (formula := self._pulled_back(self.output, identity)):
            yield _tidied(_for_each_row(formula, identity))
        seeds = [Node("index", (identity, syntax.number(row))) for row in range(min(count, 13))]
        seeds = [syntax.call("reshape", seed, syntax.sizes(shape)) for seed in seeds]
        rows = [self._pulled_back(self.output, seed) for seed in seeds]
        if len(rows) == count and all(rows):
            stacked = syntax.call("stack", Node("array", tuple(filter(None, rows)), ","))
            yield stacked
            yield syntax.call("reshape", stacked, syntax.sizes(values.shape_of(self.case.true)))

    def _pulled_back(self, start: str, gradient: Node) -> Node | None:
        """What this gradient of a quantity contributes to the variable's; None if that is long."""
        found = {start: gradient}
        for key, parts in self.steps.items():
            filled = [self._with(term, found[c]) for c, term in parts if c in found]
            if filled and key not in found:
                found[key] = _total(filled)
                if size(found[key]) > 3 * _LONGEST:
                    return None
        return found.get(self.variable)

    @cached_property
    def branches(self) -> list[Piece]:
        """The terms of every quantity that has several, each with the consumer as its remark."""
        pieces: list[Piece] = []
        for parts in self.steps.values():
            for consumer, term in parts if len(parts) > 1 else ():
                is_one_of_several = [c for c, _ in parts].count(consumer) > 1
                filled = self._with(term, self.gradient(consumer))
                pieces += self.pool.piece(
                    filled, 0.002 * size(filled), consumer + "*" * is_one_of_several
                )
        return pieces[: 4 * _MOST_PATHS]

    @cached_property
    def factors(self) -> list[Piece]:
        """The factors in the graph's own formulas, such as cos(z) for the slope of a sine."""
        own = [self._with(term, self.gradient(c)) for c, term in self.steps.get(self.variable, [])]
        local = [term for parts in self.steps.values() for _, term in parts]
        products = (n for term in own + local for n in syntax.walk(term) if n.kind == "product")
        found = {
            syntax.outline(f): f
            for n in products
            for f in n.args
            if f.kind in ("sum", "call", "power")
        }
        chosen = list(found.values())[: 2 * _MOST_PATHS]
        return [
            piece for node in chosen for piece in self.pool.piece(node, 0.2 + 0.02 * size(node))
        ]

    def describe(self, *pieces: Piece) -> Phrase:
        whole = [piece.remark for piece in pieces if piece.remark[-1] != "*"]
        if len(whole) == len(pieces) and self.output not in whole:
            places = [self._best_known(key) for key in whole]
            if len(places) == 1:
                return say("the path through {} is missing", places[0])
            return say("the paths through {} are missing", listed(places, most=8))
        keys = dict.fromkeys(piece.remark.rstrip("*") for piece in pieces)
        places = [self.sheet.label(key) if key != _UNNAMED else "the formula" for key in keys]
        terms = _total(piece.node for piece in pieces)
        way = "straight to" if list(keys) == [self.output] else "through"
        return say(f"the term {{}} is missing: it is a path {way} {{}}", terms, listed(places))

    def _best_known(self, key: str) -> str:
        """A path runs through a row of quantities. Name the one that the claim mentions, if any."""
        row = [key]
        while len(parts := self.steps.get(row[-1], [])) == 1 and parts[0][0] != self.output:
            feeders = [k for k, others in self.steps.items() if parts[0][0] in dict(others)]
            if len(feeders) > 1:
                break
            row.append(parts[0][0])
        mentioned = [key for key in row if key in self.sheet.uses(self.case.focus)]
        first, last = (self.sheet.label(key) for key in (row[0], row[:2][-1]))
        if mentioned:
            return self.sheet.label(mentioned[0])
        return first if len(row) == 1 else f"{first} (then {last})"

    def missing(self) -> Iterator[Batch]:
        """Any set of the variable's own terms, or up to two paths that part further on."""
        case, own = self.case, self.steps.get(self.variable, [])
        gap = case.gap(case.formula)
        if (
            np.isnan(gap)
            or case.focus is not case.formula
            or self.subject.args[1:2]
            != tuple(node for node in self.subject.args[1:2] if node.kind == "name")
        ):
            return
        direct = self.branches[len(self.branches) - len(own) :] if len(own) > 1 else []
        forks = [
            c
            for key, parts in self.steps.items()
            if key != self.variable and len(parts) > 1
            for c, _ in parts
        ]
        further = [
            piece
            for key in list(dict.fromkeys(forks))[:_MOST_PATHS]
            if key != self.output
            and (term := self._pulled_back(key, self.gradient(key))) is not None
            for piece in self.pool.piece(term, 0.1, key)
        ]
        sets = [
            s
            for n in range(1, min(len(direct), 10))
            for s in itertools.combinations(direct[:10], n)
        ]
        sets += [s for n in (1, 2) for s in itertools.combinations(further + direct, n)]
        effects = {
            id(piece): case.gap(case.edited(self._adding(piece))) - gap
            for piece in direct + further
        }
        gaps = np.array([gap + sum(effects[id(piece)] for piece in chosen) for chosen in sets])
        costs = np.array([1.25 + sum(0.02 + piece.cost for piece in chosen) for chosen in sets])
        yield Batch.at(
            case.focus, gaps, costs, lambda index: self._adding(*sets[index], cost=costs[index])
        )

    def _adding(self, *pieces: Piece, cost: float = 0.0) -> Edit:
        terms = _total(piece.node for piece in pieces)
        return added(self.case.focus, terms, cost, self.describe(*pieces))


def _total(formulas: Iterable[Node]) -> Node:
    """Their sum. The two equal terms that w * w gives are written as one."""
    counted: dict[tuple[bool, str], list[tuple[syntax.Operator, Node]]] = {}
    for sign, term in (item for formula in formulas for item in syntax.terms(formula)):
        counted.setdefault((sign.kind == "-", syntax.outline(term)), []).append((sign, term))
    items = []
    for (sign, term), *others in counted.values():
        *rest, (operator, last) = syntax.factors(term)
        if others and (operator.kind, last.text) == (syntax.DIVIDED, str(len(others) + 1)):
            term = syntax.product_of(rest)
        elif others:
            term = _tidied(syntax.times(syntax.number(len(others) + 1), syntax.SCALED, term))
        items.append((sign, term))
    return syntax.sum_of(items)


def _for_each_row(node: Node, rows: Node) -> Node:
    """A formula for one vector, made to take a matrix of such vectors in place of `rows`."""
    if syntax.outline(rows) not in syntax.outline(node):
        return node
    node = node.with_args([_for_each_row(arg, rows) for arg in node.args])
    if (node.kind, node.text) == ("call", "sum"):
        return syntax.call("sum", node.args[0], axis=syntax.number(1), keepdims=name("True"))
    items = syntax.factors(node)
    for position, (operator, factor) in enumerate(items):
        if operator.kind == syntax.MATMUL and syntax.outline(rows) in syntax.outline(factor):
            matrix = syntax.transposed(syntax.product_of(items[:position]))
            return syntax.product_of(
                [(operator, factor), (operator, matrix), *items[position + 1 :]]
            )
    return node


def _tidied(node: Node) -> Node:
    """Without the factors 1, the double signs and the inner brackets that filling in leaves."""
    node = node.with_args([_tidied(arg) for arg in node.args]) if node.args else node
    if node.kind == "transpose" and node.args[0].text == "eye":
        return node.args[0]
    if node.kind == "transpose" and node.args[0].kind == "transpose":
        return node.args[0].args[0]
    if node.kind != "product":
        return node
    reshaped = [
        arg.args[1].args for arg in node.args if (arg.kind, arg.text) == ("call", "reshape")
    ]
    ones = [[length.text == "1" for length in shape] for shape in reshaped]
    if ones == [[False, True], [True, False]] and len(node.args) == 2:  # a column times a row
        return syntax.call("outer", *(arg.args[0] for arg in node.args))
    items, is_negative = [], False
    entrywise = (syntax.ELEMENTWISE, syntax.SCALED, syntax.DIVIDED, "")
    for position, (operator, factor) in enumerate(syntax.factors(node)):
        if factor.kind == "sum" and len(factor.args) == 1:
            factor, is_negative = factor.args[0], not is_negative
        is_joined = syntax.MATMUL in (
            operator.kind,
            *(op.kind for op in node.ops[1:2] if not position),
        )
        if is_joined and (factor.kind, factor.text) == ("call", "eye"):
            continue
        first, *rest = syntax.factors(factor)
        merges = operator.kind != syntax.DIVIDED and all(
            op.kind in entrywise for op in (operator, *factor.ops)
        )
        items += [(operator, first[1]), *rest] if position == 0 or merges else [(operator, factor)]
    if (
        len(items) > 1
        and (items[0][1].kind, items[0][1].text) == ("number", "1")
        and items[1][0].kind in entrywise
    ):
        items = items[1:]
    product = syntax.product_of(items)
    return syntax.negated(product) if is_negative else product
