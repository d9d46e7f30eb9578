"""Edits to signs, extra factors and terms, brackets, exponents and indices."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tinygrad_bp.worksheet.diagnosis.case import Case
from tinygrad_bp.worksheet.diagnosis.edit import (
    STANDS_FOR,
    Edit,
    Phrase,
    change,
    replace,
    say,
)
from tinygrad_bp.worksheet.reading import syntax
from tinygrad_bp.worksheet.reading.syntax import (
    DIVIDED,
    ELEMENTWISE,
    FIRST,
    MINUS,
    Node,
    Operator,
    bare,
    factors,
    negated,
    number,
    product_of,
)

_OPPOSITE = {">": "<", "<": ">", ">=": "<", "<=": ">", "==": "!=", "!=": "=="}


def sign_edits(case: Case) -> Iterator[Edit]:
    wrong_sign = say("the sign is wrong")
    yield change(case.focus, negated, 1.0 - 0.2 * _starts_with_minus(case.focus), wrong_sign)
    for node in case.nodes:
        parent = case.parent(node)
        if node.kind == "sum":
            yield from _sign_edits_in_sum(case, node)
        is_argument = parent is not None and parent.kind == "call" and parent.args[0] is node
        if is_argument or (
            parent is not None and parent.kind == "power" and parent.args[1] is node
        ):
            inner = bare(node)
            yield change(inner, negated, 1.15, say("the sign of {} is wrong", inner))
        if node.kind == "comparison":
            turned = node.rewritten(text=_OPPOSITE[node.text])
            yield replace(node, turned, 1.1, say(STANDS_FOR, node, turned))


def _starts_with_minus(node: Node) -> bool:
    return node.kind == "sum" and len(node.args) == 1


def _sign_edits_in_sum(case: Case, node: Node) -> Iterator[Edit]:
    signs = [operator.kind for operator in node.ops]
    if signs == ["", "-"]:
        turned = node.with_args(node.args[::-1])
        ones = [syntax.is_number(term, 1) for term in node.args]  # 1 - a is seldom the slip
        cost = 0.9 + 0.12 * ones[0] - 0.05 * ones[1]
        yield replace(node, turned, cost, say("the sign is wrong: " + STANDS_FOR, node, turned))
    elif node is not case.focus:
        yield change(node, negated, 1.05, say("the sign of {} is wrong", node))
    for term in node.args if len(signs) > 1 else ():
        yield change(term, negated, 1.1, say("the sign of the term {} is wrong", term))
        yield replace(term, number(0), 1.5, say("extra term {}", term))


def runs(product: Node) -> Iterator[tuple[Node, Node, int]]:
    """Each short run of factors: the run, the product without it, and its length."""
    items = factors(product)
    spans = [
        range(i, i + n) for n in (1, 2, 3) for i in range(len(items) - n + 1) if n < len(items)
    ]
    pairs = itertools.combinations(range(min(len(items), 10)), 2)
    apart = [pair for pair in pairs if pair[1] > pair[0] + 1]
    for chosen in [*spans, *apart]:
        taken = [
            items[i] if items[i][0].kind else (Operator(ELEMENTWISE), items[i][1]) for i in chosen
        ]
        kept = [item for i, item in enumerate(items) if i not in chosen]
        yield product_of(taken), product_of(kept), len(taken)


def factor_edits(case: Case) -> Iterator[Edit]:
    for node in case.nodes:
        if node.kind == "product":
            yield from _edits_in_product(case, node)
        elif node.kind == "sum":
            yield from _edits_between_terms(node)
        elif node.kind == "fraction":
            above, below = map(bare, node.args)
            yield replace(
                node, above, 1.0, _extra(case, node, product_of([(Operator(DIVIDED), below)]))
            )
            yield replace(
                node, node.with_args(node.args[::-1]), 1.4, say("{} is upside down", node)
            )
        elif node.kind == "power":
            yield from _exponent_edits(node)
        elif node.kind == "index":
            for entry in (
                arg for arg in node.args[1:] if arg.kind == "number" and arg.text.isdecimal()
            ):
                for other in {max(int(entry.text[:9]) - 1, 0), int(entry.text[:9]) + 1}:
                    mistake = say("index {} stands where {} belongs", entry, number(other))
                    yield replace(entry, number(other), 1.3, mistake)
            if len(node.args) == 3:
                turned = node.with_args([node.args[0], *node.args[:0:-1]])
                yield replace(node, turned, 1.2, say(STANDS_FOR, node, turned))


def _extra(case: Case, node: Node, run: Node) -> Phrase:
    return say("extra factor {}{}", run, case.where(node, "in"))


def _edits_in_product(case: Case, node: Node) -> Iterator[Edit]:
    for run, rest, length in runs(node):
        is_number = not syntax.names_in(run)
        yield replace(
            node, rest, 0.95 if is_number else 0.95 + 0.03 * length, _extra(case, node, run)
        )
    items = factors(node)
    for position, (operator, factor) in enumerate(items[1:], 1):
        divides = operator.kind == DIVIDED
        turned = (Operator(ELEMENTWISE if divides else DIVIDED), factor)
        does, should = ("divides", "multiply") if divides else ("multiplies", "divide")
        mistake = say(f"it {does} by {{}} where it should {should}", factor)
        yield replace(
            node, product_of([*items[:position], turned, *items[position + 1 :]]), 1.25, mistake
        )
    parent = case.parent(node)
    if parent is not None and parent.kind == "sum" and len(parent.args) > 1:
        # a*b + c for a*(b + c), and the like
        yield from _bracket_edits(parent, node)
    for position, (operator, factor) in enumerate(items):
        if (
            bare(factor).kind == "sum"
            and len(inner := bare(factor).args) > 1
            and operator.kind != DIVIDED
        ):
            for lone in (inner[0], inner[-1]):
                yield from _moved_out(node, position, lone)


def _edits_between_terms(total: Node) -> Iterator[Edit]:
    """a*1 - a*x for a*(1 - a)*x, and a + b for a * b."""
    items = syntax.terms(total)
    for position, ((sign, first), (between, second)) in enumerate(itertools.pairwise(items[:8])):
        before, after = items[:position], items[position + 2 :]
        left, right = factors(first), factors(second)
        for start, stop in itertools.product(range(len(left))[-3:], range(len(right))[:3]):
            inner = syntax.plus(product_of(left[start:]), between, product_of(right[: stop + 1]))
            joined = product_of([*left[:start], (left[start][0], inner), *right[stop + 1 :]])
            mistake = say("brackets are missing around {}", inner)
            yield replace(total, syntax.sum_of([*before, (sign, joined), *after]), 1.56, mistake)
        joined = product_of([*left, (Operator(ELEMENTWISE), right[0][1]), *right[1:]])
        mistake = say("{} and {} are added where they should be multiplied", first, second)
        yield replace(total, syntax.sum_of([*before, (sign, joined), *after]), 1.56, mistake)


def _bracket_edits(total: Node, product: Node) -> Iterator[Edit]:
    """A factor of one term that belongs to all of them."""
    items = factors(product)
    for cut, is_leading in itertools.product(range(1, len(items)), (True, False)):
        common, own = (items[:cut], items[cut:]) if is_leading else (items[cut:], items[:cut])
        inner = total.with_args([product_of(own) if arg is product else arg for arg in total.args])
        whole = [*common, (own[0][0], inner)] if is_leading else [(FIRST, inner), *common]
        mistake = say(
            "brackets are missing: the factor {} belongs to every term", product_of(common)
        )
        yield replace(total, product_of(whole), 1.55, mistake)


def _moved_out(product: Node, position: int, lone: Node) -> Iterator[Edit]:
    """A term inside the brackets that the factors around them should not reach."""
    items = factors(product)
    inner = syntax.terms(bare(items[position][1]))
    sign = next(operator for operator, term in inner if term is lone)
    rest = syntax.sum_of([item for item in inner if item[1] is not lone])
    without = product_of([*items[:position], (items[position][0], rest), *items[position + 1 :]])
    moved = syntax.plus(without, MINUS if sign.kind == "-" else syntax.PLUS, lone)
    yield replace(product, moved, 1.55, say("the term {} belongs outside the brackets", lone))


def _exponent_edits(node: Node) -> Iterator[Edit]:
    base, exponent = node.args[0], bare(node.args[1])
    yield replace(node, base, 1.2, say("the power in {} is extra", node))
    options = [syntax.plus(exponent, sign, number(1)) for sign in (MINUS, syntax.PLUS)]
    if not syntax.names_in(exponent):
        options = [number(n) for n in (2, 3, 4, 0.5, 1.5)]
        options += [negated(option) for option in (number(1), *options)]
    for option in options:
        mistake = say("the exponent " + STANDS_FOR, exponent, option)
        yield replace(exponent, option, 1.15, mistake)
