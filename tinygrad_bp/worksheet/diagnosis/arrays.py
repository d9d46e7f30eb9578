"""Edits that only arrays need: transposes, the order and kind of a product, sums and axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tinygrad_bp.worksheet.diagnosis.case import (
    Case,
    Edit,
    Phrase,
    change,
    replace,
    same_nodes,
    say,
)
from tinygrad_bp.worksheet.diagnosis.pool import Pool
from tinygrad_bp.worksheet.model import library
from tinygrad_bp.worksheet.model.values import Jacobian, Shape, shape_of, shape_text
from tinygrad_bp.worksheet.reading import syntax
from tinygrad_bp.worksheet.reading.syntax import (
    DIVIDED,
    ELEMENTWISE,
    FIRST,
    MATMUL,
    Node,
    Operator,
    bare,
    call,
    factors,
    number,
    product_of,
    times,
    transposed,
)

_CALLED = {"dot": MATMUL, "matmul": MATMUL, "mm": MATMUL, "inner": MATMUL, "outer": "outer"}
_CALLED["multiply"] = ELEMENTWISE
_TRUE = syntax.name("True")


def array_edits(case: Case, pool: Pool) -> Iterator[Edit]:
    for node in case.nodes:
        if node.kind == "product":
            yield from _products(case, node)
        elif node.kind == "call" and node.text in _CALLED and len(node.args) == 2:
            yield from _recombined(
                case, node, *node.args, _CALLED[node.text], partial(_called, node)
            )
        elif node.kind == "call" and node.text in (*library.REDUCTIONS, "softmax", "max"):
            yield from _reductions(case, node)
        if node.kind != "group":
            yield from _transposes(case, node)
            yield from _missing_sums(case, node)
    yield from _reshaped(case)
    yield from _repeated(case)


def _repeated(case: Case) -> Iterator[Edit]:
    """One slip made throughout: every sum along the wrong axis, every use of A untransposed."""
    sums = [n for n in case.nodes if n.kind == "call" and n.text in ("sum", "mean") and n.args]
    arrays = [n for n in case.nodes if n.kind in ("name", "power") and case.shape(n)]
    for group, edits in [
        (sums, _reductions),
        *((same, _transposes) for same in same_nodes(arrays)),
    ]:
        for alike in zip(*(edits(case, node) for node in group if len(group) > 1), strict=False):
            if len({edit.mistake.template for edit in alike}) == 1:
                changes = tuple(change for edit in alike for change in edit.changes)
                yield Edit(alike[0].cost + 0.1, say("{}, throughout", alike[0].mistake), changes)


def _transposes(case: Case, node: Node) -> Iterator[Edit]:
    shape, parent = case.shape(node) or (), case.parent(node)
    if node.kind == "transpose":
        whole = say("it is transposed") if _is_all_arrays(case, node) else None
        mistake = whole or say("{} should not be transposed", node.args[0])
        yield change(
            node, lambda edited: _outside_brackets(case, node, edited.args[0]), 0.95, mistake
        )
    elif len(shape) == 2 and (parent is None or parent.kind != "transpose"):
        is_whole = parent is None
        mistake = (
            say("it is transposed") if is_whole else say("the transpose of {} is missing", node)
        )
        yield change(
            node,
            transposed,
            1.2 if is_whole or node.kind == "product" or node.text in _CALLED else 1.0,
            mistake,
        )
    if node.kind == "name" and len(shape) == 2 and shape[0] == shape[1]:
        both = syntax.plus(node, syntax.PLUS, transposed(node))
        mistake = say("the term with {} is missing", transposed(node))
        yield replace(node, times(both, DIVIDED, number(2)), 1.4, mistake)
        yield replace(node, both, 1.4, mistake)
        if parent is not None and parent.kind == "product" and parent.args[0].text == "2":
            rest = [(op, both if arg is node else arg) for op, arg in factors(parent)[1:]]
            yield replace(parent, product_of(rest), 1.3, mistake)


def _is_all_arrays(case: Case, node: Node) -> bool:
    """Whether the node is the whole formula, but for scalar factors."""
    others = [factor for _, factor in factors(case.focus) if factor is not node]
    return node is case.focus or all(case.shape(factor) == () for factor in others)


def _outside_brackets(case: Case, old: Node, new: Node) -> Node:
    leads = factors(case.focus)[0][1] is old and bare(new).kind == "product"
    return bare(new) if leads or case.parent(old) is None else new


def _kind_name(kind: str, left: Shape, right: Shape) -> str:
    if kind == ELEMENTWISE:
        return "elementwise"
    if kind == "outer" or (left[1:] == (1,) and len(right) == 2 and right[0] == 1):
        return "outer"
    is_inner = len(left) == len(right) == 1 or (left[:-1] == (1,) and right[1:] == (1,))
    return "inner" if is_inner else "matrix"


def _a(kind: str) -> str:
    return f"a {kind}" if kind == "matrix" else f"an {kind}"


def _products(case: Case, node: Node) -> Iterator[Edit]:
    items = factors(node)
    if sum(operator.kind not in ("", ELEMENTWISE, DIVIDED) for operator in node.ops) > 1:
        entrywise = [(op if op.kind == DIVIDED else Operator(ELEMENTWISE), x) for op, x in items]
        mistake = say("matrix products stand where elementwise products belong")
        yield replace(node, product_of(entrywise), 1.15, mistake)
    for position, (operator, right) in enumerate(items[1:], 1):
        if operator.kind == DIVIDED or case.shape(right) == ():
            continue
        was = case.sheet.products.get((node.origin or node, position))
        kind = {"*": ELEMENTWISE, "outer": "outer"}.get(was or "", MATMUL)
        kind = ELEMENTWISE if operator.kind == ELEMENTWISE else kind
        before, after = items[:position], items[position + 1 :]
        scalars = len(list(itertools.takewhile(lambda item: case.shape(item[1]) == (), before)))
        for start in sorted({scalars, position - 1} - {position}):
            left = product_of(before[start:])

            def build(a: Node, b: Node, new: str, start: int = start, at: int = position) -> Node:
                written = items[at][0]
                is_same = (written.kind == ELEMENTWISE) == (
                    new == ELEMENTWISE
                ) and written.kind != " "
                joined = [*factors(a), (written if is_same else Operator(new), b)]
                joined = [(FIRST, call("outer", a, b))] if new == "outer" else joined
                first = (items[start][0], joined[0][1])
                return product_of([*items[:start], first, *joined[1:], *items[at + 1 :]])

            yield from _recombined(case, node, left, right, kind, build)
            if len(case.shape(right) or ()) == 2 and type(case.true) is Jacobian:
                scaling = build(call("diag", left), right, MATMUL)
                yield replace(
                    node, scaling, 1.2, say("{} must scale rows, as a diagonal matrix", left)
                )
        if after and after[0][0].kind != DIVIDED:  # A @ b * c for A @ (b * c)
            for length in range(1, len(after) + 1):
                inner = product_of([(FIRST, right), *after[:length]])
                grouped = product_of([*before, (operator, inner), *after[length:]])
                yield replace(node, grouped, 1.3, say("brackets are missing around {}", inner))
        if bare(right).kind == "product":  # and the reverse
            first, *rest = factors(bare(right))
            opened = product_of([*before, (operator, first[1]), *rest, *after])
            yield replace(
                node, opened, 1.3, say("the brackets around {} are misplaced", bare(right))
            )


def _called(node: Node, left: Node, right: Node, kind: str) -> Node:
    if kind == _CALLED[node.text]:
        return node.with_args([left, right])
    return call("outer", left, right) if kind == "outer" else times(left, kind, right)


def _recombined(
    case: Case, node: Node, left: Node, right: Node, kind: str, build: Callable[..., Node]
) -> Iterator[Edit]:
    """Every other way to multiply two arrays: in either order, transposed or not, of any kind."""
    shapes = case.shape(left), case.shape(right)
    if not shapes[0] or not shapes[1]:
        return
    was = _kind_name(kind, shapes[0], shapes[1])
    if len(shapes[0]) == len(shapes[1]) == 1:
        left, right = (side.args[0] if side.kind == "transpose" else side for side in (left, right))
        kinds, flips = (MATMUL, ELEMENTWISE, "outer"), [(False, False)]
    else:
        kinds = (MATMUL, ELEMENTWISE)  # type: ignore[assignment]
        flips = list(itertools.product(*[(False, True)[: len(shape or ())] for shape in shapes]))
    for new, is_swapped, flipped in itertools.product(kinds, (False, True), flips):
        if (new, is_swapped) == (kind, False) and sum(flipped) == 0:
            continue
        sides = [
            transposed(x) if flip else x for x, flip in zip((left, right), flipped, strict=True)
        ]
        first, second = sides[::-1] if is_swapped else sides
        sizes = case.shape(first) or (), case.shape(second) or ()
        becomes = _kind_name(new, *sizes)
        if becomes != was and (new != kind or "matrix" not in (was, becomes)):
            mistake = say(f"{_a(was)} product stands where the {becomes} product belongs")
            if (was, becomes) == ("elementwise", "inner"):
                mistake = say("the sum is missing: {}", mistake)
        elif is_swapped and all(flipped):
            mistake = say("the product is transposed, so its factors are in the wrong order")
        elif is_swapped:
            mistake = say("the factors {} and {} are in the wrong order", left, right)
            mistake = say("{}, and a transpose is misplaced", mistake) if any(flipped) else mistake
        elif all(flipped):
            mistake = say("the transpose is on the wrong factor of {} and {}", left, right)
        else:
            side = left if flipped[0] else right
            mistake = say("the transpose of {} is missing", side)
            if side.kind == "transpose":
                mistake = say("{} should not be transposed", side.args[0])
        steps = (new != kind) + is_swapped + 0.6 * sum(flipped)
        cost = 0.9 if becomes != was and "matrix" not in (was, becomes) else 1.0
        yield replace(node, build(first, second, new), cost + 0.05 * steps, mistake)


def _axis_options(shape: Shape) -> Iterator[tuple[dict[str, Node], str]]:
    """The ways to reduce an array of this shape, as keywords and in words."""
    yield {}, "all entries"
    if len(shape) > 1:
        for count in range(1, len(shape)):
            for axes in itertools.combinations(range(min(len(shape), 4)), count):
                numbers = tuple(map(number, axes))
                axis = numbers[0] if count == 1 else Node("tuple", numbers)
                words = f"axis {axes[0]}" if count == 1 else f"axes {axes}"
                yield {"axis": axis}, words
                yield {"axis": axis, "keepdims": _TRUE}, words


def _missing_sums(case: Case, node: Node) -> Iterator[Edit]:
    shape, parent = case.shape(node), case.parent(node)
    if not shape or (parent is not None and parent.kind == "transpose"):
        return
    inside = say("") if parent is None else say(" of {}", node)
    for (keywords, words), function in itertools.product(_axis_options(shape), ("sum", "mean")):
        cost = 1.1 + 0.02 * len(keywords) + 0.1 * (function == "mean") + 0.03 * (parent is not None)
        mistake = say(f"the {function}{{}} over {words} is missing", inside)
        yield change(node, partial(call, function, **keywords), cost, mistake)


def _reductions(case: Case, node: Node) -> Iterator[Edit]:
    if not node.args:
        return
    function, argument = node.text, node.args[0]
    shape, own = case.shape(argument) or (), case.shape(node)
    for keywords, words in _axis_options(shape):
        if function == "softmax" and len(keywords) != 1:
            continue
        other = call(function, argument, **keywords)
        if function != "softmax" and own is not None and _same_entries(case, node, other):
            has_kept = "keepdims" in keywords
            mistake = say(
                f"the {function} must {'keep' if has_kept else 'drop'} its axis (keepdims)"
            )
        else:
            mistake = say(f"the {function} is over the wrong axis: it belongs over {words}")
        yield replace(node, other, 1.0 + 0.01 * abs(len(keywords) - len(node.args) + 1), mistake)
    if function not in ("sum", "mean"):
        return
    yield replace(node, bare(argument), 1.05, say(f"the {function} of {{}} is extra", argument))
    twin = "mean" if function == "sum" else "sum"
    mistake = say(f"a {function} stands where the {twin} belongs")
    yield replace(node, node.rewritten(text=twin), 0.98, mistake)
    yield from _moved_sums(case, node)


def _same_entries(case: Case, first: Node, second: Node) -> bool:
    return case.shape(second) is not None and np.array_equal(
        np.ravel(case.value(first)), np.ravel(case.value(second))
    )


def _moved_sums(case: Case, node: Node) -> Iterator[Edit]:
    """The sum around more, or less, than it should be."""

    def around(inner: Node) -> Node:
        return node.with_args([inner, *node.args[1:]])

    def misplaced(inner: Node) -> Phrase:
        return say(f"the {node.text} is misplaced: it belongs around {{}}", inner)

    argument, parent = bare(node.args[0]), case.parent(node)
    for part in syntax.walk(argument, stop_at=("derivative", "call")):
        if part is not argument and part.kind != "group" and case.shape(part):
            inner = syntax.transform(
                argument, lambda n, part=part: around(n) if n is part else None
            )  # type: ignore[misc]
            yield replace(node, inner, 1.3, misplaced(part))
    items = factors(argument)
    for cut in range(1, len(items)):
        head, tail = (
            product_of(items[:cut]),
            product_of([(FIRST, items[cut][1]), *items[cut + 1 :]]),
        )
        yield replace(node, product_of([(FIRST, around(head)), *items[cut:]]), 1.3, misplaced(head))
        yield replace(
            node, product_of([*items[:cut], (items[cut][0], around(tail))]), 1.3, misplaced(tail)
        )
    outer = parent
    while outer is not None:
        whole = syntax.transform(outer, lambda n: argument if n is node else None)
        yield replace(outer, around(whole), 1.3, misplaced(whole))
        outer = case.parent(outer)
    if parent is not None and parent.kind == "product":
        for position, (_, factor) in enumerate(factors(parent)):
            if factor is not node and case.shape(factor):
                inner = times(
                    argument,
                    DIVIDED if parent.ops[position].kind == DIVIDED else ELEMENTWISE,
                    factor,
                )
                kept = [(op, around(inner) if arg is node else arg) for op, arg in factors(parent)]
                del kept[position]
                yield replace(parent, product_of(kept), 1.35, misplaced(inner))


def _reshaped(case: Case) -> Iterator[Edit]:
    """Right numbers in the wrong shape."""
    have, want = case.shape(case.formula), shape_of(case.true)
    if have is None or have == want or case.focus is not case.formula:
        return
    if type(case.true) is Jacobian:
        yield change(case.focus, partial(call, "diag"), 1.5, say("diag is missing"))
        return
    mistake = say(f"the shape is wrong: it is {shape_text(have)} and should be {shape_text(want)}")
    if math.prod(have) == math.prod(want):
        yield change(
            case.focus, lambda node: call("reshape", node, syntax.sizes(want)), 1.45, mistake
        )
    else:
        ones = syntax.filled("ones", want)
        is_one = case.focus.text == "1"
        yield change(
            case.focus, lambda x: ones if is_one else times(x, ELEMENTWISE, ones), 1.45, mistake
        )


def missing_matrices(case: Case, pool: Pool) -> Iterator[Edit]:
    """A factor that joins by a matrix or outer product, or that changes the shape."""
    arrays = [piece for piece in (*pool.quantities, *pool.slopes) if np.ndim(piece.value)]
    arrays += [
        piece
        for piece in pool.parts
        if np.ndim(piece.value)
        and (piece.node.kind in ("transpose", "sum") or piece.node.text == "diag")
    ]
    fits = not np.isnan(case.gap(case.formula))
    for node in case.nodes:
        shape, parent = case.shape(node), case.parent(node)
        is_part = parent is not None and parent.kind not in ("sum", "product", "call")
        if shape is None or node.kind in ("group", "number") or is_part:
            continue
        for piece in arrays:
            other, factor = np.shape(piece.value), piece.node
            joins: list[Callable[[Node], Node]] = []
            if (
                shape
                and shape[-1] == other[-min(2, len(other))]
                and (not fits or other[-1] == shape[-1] or parent)
            ):
                joins.append(partial(_after, factor, MATMUL))
            if (
                shape
                and other[-1] == shape[-min(2, len(shape))]
                and (not fits or other[0] == shape[0] or parent)
            ):
                joins.append(partial(_before, factor))
            if not fits and len(shape) == len(other) == 1:
                joins += [partial(call, "outer", factor), lambda n, f=factor: call("outer", n, f)]  # type: ignore[misc]
            if not fits and len(other) >= len(shape):
                joins.append(partial(_after, factor, ELEMENTWISE))
            mistake = say("the factor {} is missing{}", factor, case.where(node))
            for join in joins:  # `W.T @ d` is more usual than `d @ W`
                is_unusual = len(shape) == 1 and getattr(join, "args", ())[1:] == (MATMUL,)
                yield change(
                    node,
                    join,
                    1.25 + piece.cost + 0.02 * (parent is not None) + 0.4 * is_unusual,
                    mistake,
                )


def _after(factor: Node, kind: str, node: Node) -> Node:
    return times(node, kind, factor)


def _before(factor: Node, node: Node) -> Node:
    return times(factor, MATMUL, node)
