"""Sentences about a graph, in its author's labels."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.check.flow import Edge, Flow
from tinygrad_bp.formulas import Steps, as_text, name_nodes
from tinygrad_bp.formulas.naming import is_leaf
from tinygrad_bp.formulas.scope import Scope
from tinygrad_bp.formulas.simplify import Symbol
from tinygrad_bp.formulas.term import Term, name
from tinygrad_bp.graph import Node, Variable
from tinygrad_bp.ops import shape_of

LONGEST_FORMULA = 12  # in names, numbers and ops


class Formula(NamedTuple):
    """`function(out, *inputs)` of the op at an edge. It runs on its values and on symbols."""

    edge: Edge
    function: Callable[..., Any]

    @property
    def value(self) -> Any:
        values = (self.edge.out, *self.edge.values)  # Python's floats raise where NumPy's do not
        return self.function(*[np.float64(x) if type(x) is float else x for x in values])


class Path(NamedTuple):
    """The paths that run along an edge."""

    edge: Edge


# A template, then a node, a formula, a path or a text for each of its {}.
Sentence = tuple[Any, ...]


def variable_names(variables: Mapping[str, Any]) -> dict[Node, str]:
    """The nodes among `locals()` that have no label, each by its first name."""
    pairs = [(x.node, key) for key, x in variables.items() if isinstance(x, Variable)]
    return {node: key for node, key in pairs[::-1] if not (node.label or key.startswith("_"))}


class _Variables(Scope):
    """A plain array goes by the name of a variable that holds it, or its transpose."""

    def __init__(self, scope: Scope, variables: Mapping[str, Any]) -> None:
        super().__init__(scope.names, abbreviate=False)
        self.arrays = {k: x for k, x in variables.items() if isinstance(x, np.ndarray) and x.ndim}
        self.names.taken.update(variables)

    def constant(self, value: Any, role: str | None = None) -> Term:
        for key, x in self.arrays.items():
            if np.array_equal(x, value):
                return name(key, x.shape, x)
            if x.ndim == 2 and np.array_equal(x.T, value):
                return Term(ops.transpose, [name(key, x.shape, x)], {"axes": (1, 0)})
        return super().constant(value, role)


class Names:
    """A node goes by its label. Without one it is written out, or named as `explain` names it."""

    def __init__(self, flow: Flow, claimed: Collection[Node], variables: Mapping[str, Any]) -> None:
        self.flow, self.claimed, self.variables = flow, claimed, variables
        self.labels = variable_names(variables)

    @cached_property
    def numbers(self) -> dict[float, str]:
        """The plain numbers that exactly one variable holds."""
        pairs = [(x, key) for key, x in self.variables.items() if isinstance(x, int | float)]
        counts = Counter(x for x, _ in pairs)
        return {x: key for x, key in pairs if counts[x] == 1}

    def label(self, node: Node) -> str | None:
        return self.labels.get(node) or node.label

    @cached_property
    def _names(self) -> dict[Node, str]:
        return {
            node: text
            for node, text in name_nodes(self.flow.output, self.labels, self.claimed).items()
            if self.label(node) or is_leaf(node) or node in self.claimed
        }

    @cached_property
    def _steps(self) -> Steps:
        steps = Steps(self._names)
        steps.scope = _Variables(steps.scope, self.variables)
        return steps

    def of(self, node: Node) -> str:
        """The name of a claimed node."""
        return self.label(node) or self._names.get(node, "an unlabelled node")

    def path(self, edge: Edge) -> str:
        return self._text(Path(edge))

    def say(self, sentence: Sentence) -> str:
        template, *subjects = sentence
        return template.format(*map(self._text, subjects))

    def _text(self, subject: Any) -> str:
        if isinstance(subject, Path):
            subject = self._landmark(subject.edge)
        if isinstance(subject, Node):
            if subject in self._names:
                return self._names[subject]
            term = self._term(subject, subject.value)
            return as_text(term) if term.args else term.text
        if isinstance(subject, Formula):
            return as_text(self._formula(subject))
        return str(subject)

    def _formula(self, formula: Formula) -> Term:
        edge = formula.edge
        role = "x" if edge.op is ops.matmul else "t" if edge.op.name == "log_loss" else None
        inputs = zip(edge.inputs, edge.values, strict=True)
        terms = [self._term(edge.consumer, edge.out), *[self._term(*x, role) for x in inputs]]
        symbols = [Symbol(term, self._steps.scope) for term in terms]
        term = symbols[0].lift(formula.function(*symbols)).term
        return term.args[0] if term.op is ops.broadcast_to else term

    def _term(self, node: Node | None, value: Any, role: str | None = None) -> Term:
        if node in self._names:
            return self._steps.symbol(node)
        if node is None or node.op is None or is_leaf(node):
            return self._steps.scope.constant(value, role)
        self._names[node] = ""  # a step must end in a named node
        term = self._steps[node].formula
        del self._names[node]
        if term.size <= LONGEST_FORMULA:
            return term
        return name(f"the result of {(node.group or node.op).name}", shape_of(value))

    def _landmark(self, edge: Edge) -> Node:
        """The first named node on a path, unless that does not tell it from the source's others."""
        first = self._next_named(edge.consumer)
        rivals = [
            self._next_named(e.consumer) for e in self.flow.uses[edge.source] if e is not edge
        ]
        if first is self.flow.output or any(first is rival for rival in rivals):
            return edge.consumer
        return first

    def _next_named(self, node: Node) -> Node:
        while node not in self._names and self.flow.uses[node]:
            node = self.flow.uses[node][0].consumer
        return node
