"""What an edit may bring into a formula: the sheet's own quantities, slopes and parts."""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.worksheet.diagnosis.case import Case
from tinygrad_bp.worksheet.model import library, values
from tinygrad_bp.worksheet.model.point import quantities_in
from tinygrad_bp.worksheet.model.sheet import Sheet
from tinygrad_bp.worksheet.reading import syntax
from tinygrad_bp.worksheet.reading.syntax import (
    ELEMENTWISE,
    MINUS,
    Node,
    bare,
    call,
    name,
    number,
    size,
    walk,
)

_MOST_QUANTITIES = 120  # of a large sheet, those nearest to the claim
_LINK = 0.045  # the cost of dy/dz in a formula that is a chain of such
_MOST_PARTS = 150
_LARGEST_PART = 14  # nodes
_PARTS = ("sum", "product", "fraction", "power", "call", "comparison", "slope", "index")


class Piece(NamedTuple):
    node: Node
    cost: float
    value: Any
    remark: str = ""  # what it is, such as "the slope of tanh"


def _one_minus(node: Node) -> Node:
    return syntax.plus(number(1), MINUS, node)


class Pool:
    """`offset` is where the formula stands: it may use only what the sheet has by then."""

    def __init__(self, case: Case, offset: int, tainted: Container[str]) -> None:
        self.case, self.sheet, self.offset, self.tainted = case, case.sheet, offset, tainted

    def piece(self, node: Node, cost: float, remark: str = "") -> Iterator[Piece]:
        value = self.case.value(node)
        if isinstance(value, values.Jacobian):
            value = value.compact
        if isinstance(value, np.ndarray | float) and np.isfinite(value).all():
            yield Piece(node, cost, value, remark)

    @cached_property
    def distances(self) -> dict[str, int]:
        """How many definitions lie between each name and those of the claim, nearest first."""
        sheet, trial = self.sheet, self.case.trial
        links: dict[str, list[str]] = {}
        for key, used in sheet.inputs_of.items():
            links.setdefault(key, []).extend(used)
            for other in used:
                links.setdefault(other, []).append(key)
        own = [*sheet.uses(sheet.resolved(trial.subject))[::-1], *sheet.uses(self.case.focus)]
        distances = dict.fromkeys(own, 0)
        for key in (queue := list(distances)):
            for other in links.get(key, []):
                if other not in distances:
                    distances[other] = distances[key] + 1
                    queue.append(other)
        others = (key for key in [*sheet.inputs, *sheet.definitions] if key not in distances)
        return distances | dict.fromkeys(others, 20)

    def is_gradient(self, node: Node) -> bool:
        """Whether this is a result of the derivation, and no part of the model."""
        is_later = node.text in self.sheet.definitions and node.text not in self.sheet.graph_names
        return node.kind == "derivative" or (node.kind == "name" and is_later)

    def _is_available(self, key: str) -> bool:
        if key in self.sheet.definitions:
            return self.sheet.definitions[key].span.end <= self.offset
        return key in self.sheet.inputs

    @cached_property
    def quantities(self) -> list[Piece]:
        """The names, and the derivatives that the author has written."""
        sheet, subject = self.sheet, self.case.trial.subject
        keys = list(filter(self._is_available, self.distances))[:_MOST_QUANTITIES]
        costs = {name(key): 0.01 * min(self.distances[key], 20) for key in keys}
        earlier = [claim.subject for claim in sheet.assertions if claim.offset < self.offset]
        written = [node for node in earlier[-40:] if node.kind == "derivative"]
        costs |= {syntax.unplaced(node): 0.1 for node in written}
        costs |= dict(self._local_derivatives(keys))
        used = {sheet.quantity(node) for node in quantities_in(sheet, self.case.formula)}
        found: dict[str, Piece] = {}
        for node, cost in sorted(costs.items(), key=lambda item: item[1]):
            key, meaning = sheet.quantity(node), sheet.resolved(node)
            if (
                meaning.kind == "derivative"
                and meaning.args[1].text in sheet.inputs
                and cost != _LINK
            ):
                cost += 0.4  # a weight's gradient is a result; later steps seldom build on it
            if key != sheet.quantity(subject) and (key not in found or node.kind == "name"):
                cost += 0.4 * (key in self.tainted and key not in used)
                for piece in self.piece(node, cost):
                    found[key] = piece
        return list(found.values())

    def _local_derivatives(self, keys: list[str]) -> Iterator[tuple[Node, float]]:
        """The links of a chain rule, for an author who writes it as dE/dy * dy/dz."""
        if links := sum(node.kind == "derivative" for node in walk(self.case.formula)):
            point, subject = self.case.point, self.sheet.resolved(self.case.trial.subject)
            for key in [key for key in keys if key in point.nodes][:30]:
                inner = [used for used in self.sheet.inputs_of.get(key, []) if used in point.nodes]
                small = [
                    used for used in inner if point.nodes[used].size * point.nodes[key].size < 999
                ]
                yield from (
                    (syntax.derivative(key, used), _LINK if links > 1 else 0.5) for used in small
                )
                if subject.kind == "derivative" and inner:
                    yield Node("derivative", (subject.args[0], name(key))), 0.25

    @cached_property
    def model(self) -> list[tuple[str, Node]]:
        """The definitions near the claim, and what it differentiates if that has no name."""
        keys = [piece.node.text for piece in self.quantities if piece.node.kind == "name"]
        definitions = self.sheet.definitions
        found = [(key, definitions[key].formula) for key in keys if key in definitions]
        subject = self.case.trial.subject
        differentiated = subject.args[:1] if subject.kind in ("derivative", "slope") else ()
        return found + [("", node) for node in differentiated if node.kind != "name"]

    @cached_property
    def slopes(self) -> list[Piece]:
        """The activations' slopes, as textbooks write them. Numbers decide whether one fits."""
        found: list[Piece] = []
        for key, formula in self.model:
            if key and key not in self.sheet.graph_names:
                continue
            for node in walk(formula, stop_at=("derivative",)):
                is_whole = bool(key) and node is bare(formula)
                if is_whole or node.kind == "call":
                    out = name(key) if is_whole else syntax.unplaced(node)
                    remark = f"the slope of {function_name(self.sheet, node)}" * (
                        node.kind == "call"
                    )
                    for form, cost in self._slope_forms(node, out):
                        found += self.piece(form, cost + 0.2 * (not is_whole), remark)
        return found

    def _slope_forms(self, node: Node, out: Node) -> Iterator[tuple[Node, float]]:
        function = library.ALIASES.get(node.text, node.text) if node.kind == "call" else ""
        value = self.case.value(out)
        is_own = function in self.sheet.functions or node.kind in ("product", "fraction", "power")
        if function == "sigmoid" or (is_own and _lies_within(value, 0, 1)):
            yield syntax.times(out, ELEMENTWISE, _one_minus(out)), 0.05
        if function == "tanh" or (is_own and _lies_within(value, -1, 1)):
            yield _one_minus(syntax.power(out, number(2))), 0.05
        if function in ("relu", "max", "maximum") and node.args:
            *arguments, last = [syntax.unplaced(arg) for arg in node.args if arg.kind != "keyword"]
            sides = sorted([*arguments[:1], last], key=lambda side: side.kind == "number")
            yield Node("comparison", (sides[0], (sides[1:] or [number(0)])[0]), ">"), 0.05
        if function in ("max", "amax", "min", "amin") and node.args:
            yield Node("comparison", (syntax.unplaced(node.args[0]), out), "=="), 0.06
        if function in ("abs", "bars", "fabs"):
            yield call("sign", syntax.unplaced(node.args[0])), 0.05
        if function in library.ELEMENTWISE or function in self.sheet.functions:
            writes_primes = any(part.kind == "slope" for part in walk(self.case.formula))
            yield Node("slope", (syntax.unplaced(node),), "'"), 0.0 if writes_primes else 0.45

    @cached_property
    def parts(self) -> list[Piece]:
        """The small formulas inside the model and inside the claim, and a few near them."""
        nodes = [
            (node, 0.3)
            for formula in [self.case.focus, *(formula for _, formula in self.model)]
            for node in walk(formula, stop_at=("derivative", "keyword"))
            if node.kind in _PARTS and size(node) <= _LARGEST_PART
        ]
        nodes += [(self._reversed(node), 0.35) for node, _ in nodes if _is_difference(node)]
        for piece in self.quantities:
            if piece.node.kind == "name" and _lies_within(piece.value, 0, 1):
                nodes.append((_one_minus(piece.node), 0.1))
            if piece.node.text in self.sheet.inputs and np.ndim(piece.value) in (1, 2):
                # What p - y lacks where the targets do not sum to 1.
                along_rows = {"axis": number(1), "keepdims": name("True")}
                is_vector = np.size(piece.value) in np.shape(piece.value)
                nodes.append((call("sum", piece.node, **({} if is_vector else along_rows)), 0.35))
            if np.ndim(piece.value) == 2:
                nodes.append((syntax.transposed(piece.node), 0.3))
            if type(self.case.true) is values.Jacobian and np.size(piece.value) in np.shape(
                piece.value
            ):
                nodes += [(call("diag", piece.node), 0.2), (call("outer", *[piece.node] * 2), 0.2)]
        if type(self.case.true) is values.Jacobian:
            nodes += [(call("diag", piece.node), piece.cost) for piece in self.slopes]
        unique: dict[str, tuple[Node, float]] = {}
        for node, cost in sorted(nodes, key=lambda pair: pair[1]):
            unique.setdefault(syntax.outline(node), (node, cost))
        chosen = [
            (syntax.unplaced(node), cost) for node, cost in list(unique.values())[:_MOST_PARTS]
        ]
        return [
            piece for node, cost in chosen for piece in self.piece(node, cost + 0.02 * size(node))
        ]

    @staticmethod
    def _reversed(difference: Node) -> Node:
        return syntax.plus(difference.args[1], MINUS, difference.args[0])

    @cached_property
    def pieces(self) -> list[Piece]:
        return sorted([*self.quantities, *self.slopes, *self.parts], key=lambda piece: piece.cost)


def function_name(sheet: Sheet, call: Node) -> str:
    key = call.text if call.text in sheet.functions else library.ALIASES.get(call.text, call.text)
    return "relu" if key in ("max", "maximum") else library.SPELLINGS.get(key, key)


def _is_difference(node: Node) -> bool:
    return node.kind == "sum" and [op.kind for op in node.ops] == ["", "-"]


def _lies_within(value: Any, low: float, high: float) -> bool:
    return isinstance(value, np.ndarray | float) and bool(np.all((low <= value) & (value <= high)))
