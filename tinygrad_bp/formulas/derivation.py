"""The chain rule for one output, as data: the forward steps, then one gradient per named node."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tinygrad_bp import ops
from tinygrad_bp.formulas import algebra
from tinygrad_bp.formulas.naming import is_leaf
from tinygrad_bp.formulas.simplify import substitute
from tinygrad_bp.formulas.steps import Step, Steps
from tinygrad_bp.formulas.term import ONE, ZERO, Term, delta, post_order, spread, subterms, unspread
from tinygrad_bp.graph import Node, gradients

MOST_MERGED = 8  # uses of one name within one step that are written as one summand


class Path(NamedTuple):
    through: Term  # the name of a node that uses the variable
    share: Term


class Gradient(NamedTuple):
    """∂output/∂variable, as a sum over paths."""

    node: Node
    variable: Term
    paths: list[Path]
    cancelled: Term | None  # a shorter form, where a slope cancels a denominator
    is_wanted: bool
    abbreviations: dict[Term, Term]  # for the long parts that it is the first to use

    @property
    def summands(self) -> list[Term]:
        return [path.share for path in self.paths] or [spread(ZERO, self.variable.shape)]


class Derivation:
    """`names` must hold `output`, and list each node after its inputs."""

    def __init__(self, output: Node, names: Mapping[Node, str], wanted: Collection[Node]) -> None:
        steps = Steps(names, abbreviate=True)
        self.output = steps.symbol(output)
        self.values: dict[Term, Any] = {self.output: output.out}
        self.definitions: dict[Term, Term] = {}
        self._undefined = steps.scope.abbreviations
        paths: dict[Node, list[Path]] = {}  # of the nodes from `wanted` on, in the order first used
        for node in names:
            if not is_leaf(node):
                step = steps[node]
                self.definitions |= self._abbreviations([step.formula])
                self.definitions[step.symbol] = step.formula
                self.values |= {steps.symbol(x): value for x, value in step.inputs.items()}
                for source in reversed(step.inputs):
                    if source in wanted:
                        paths.setdefault(source, [])
                if any(source in paths for source in step.inputs):
                    _add_paths(step, ONE if node is output else None, paths)
                    paths[node] = []
        self.values |= {term: term.value for term in steps.scope.constants}
        self.inputs = sorted(self.values.keys() - self.definitions.keys(), key=_natural_order)
        paths.pop(output, None)
        if output in wanted:
            paths[output] = [Path(self.output, ONE)]

        self.gradients: list[Gradient] = []
        fractions: dict[Term, Term] = {}
        for node, own in reversed(paths.items()):
            variable = steps.symbol(node)
            cancelled = _cancelled(own[0], fractions) if len(own) == 1 else None
            if len(own) == 1 and not cancelled and _divides_by_a_variable(own[0].share):
                fractions[delta(variable)] = own[0].share
            short = self._abbreviations([path.share for path in own])
            self.gradients.append(Gradient(node, variable, own, cancelled, node in wanted, short))

        found = gradients(output)  # now, as the user may change a value before asking for the text
        self.deltas: dict[Term, Any] = {
            delta(x.variable): found[x.node] if x.node in found else ops.zeros_like(x.node.value)
            for x in self.gradients
        }

    def _abbreviations(self, terms: list[Term]) -> dict[Term, Term]:
        """Those that `terms` need and no earlier line has defined, each after those it uses."""
        undefined = self._undefined

        def needed(term: Term) -> list[Term]:
            return [x for x in subterms(undefined.get(term, term)) if x in undefined]

        found = [x for term in terms for x in post_order(term, needed)] if undefined else []
        return {x: undefined.pop(x) for x in found if x in undefined}


def _add_paths(step: Step, upstream: Term | None, paths: dict[Node, list[Path]]) -> None:
    shares: dict[Node, list[Term]] = {}
    for source, share in step.backward(upstream):
        if source in paths:
            shares.setdefault(source, []).append(share)
    for source, parts in shares.items():
        if len(parts) > 1:
            shape = parts[0].shape
            parts = list(map(algebra.written, algebra.summands(*[(unspread(x), 1) for x in parts])))
            if len(parts) <= MOST_MERGED:
                parts = [algebra.add(*[(part, 1) for part in parts])]
            parts = [spread(part, shape) for part in parts]
        paths[source] += [Path(step.symbol, part) for part in parts]


def _natural_order(name: Term) -> list[str]:
    """w2 before w10."""
    return [part.rjust(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.text)]


def _cancelled(path: Path, fractions: dict[Term, Term]) -> Term | None:
    """The share with its δ written out, if that ends every division by a variable.

    This is how the cross-entropy's 1/a and the sigmoid's a(1 − a) come to a − t.
    """
    upstream = delta(path.through)
    before = fractions.get(upstream, path.share)
    if before.size > 40 or path.share.size > 60 or not _divides_by_a_variable(before):
        return None
    term = substitute(path.share, {upstream: before}) if upstream in fractions else path.share
    term = algebra.expand(term)
    is_simpler = term.size < before.size + 2 and not _divides_by_a_variable(term)
    return term if is_simpler and term.shape == path.share.shape else None


def _divides_by_a_variable(term: Term) -> bool:
    if "divide(" not in term.key:
        return False
    below = [part.args[1] for part in subterms(term) if part.op is ops.divide]
    return any(not x.args and x.value is None for part in below for x in subterms(part))
